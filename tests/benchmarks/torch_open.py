"""Opening a .pt2 file beside `torch.export.load`: `python -m tests.benchmarks.torch_open FILE`.

Each side has a fresh interpreter, whose start and imports count.
"""

import argparse
import os
import subprocess
import sys

SIDES = {
    "graphlab": "import graphlab as gl; model = gl.load(sys.argv[1]); model.nodes, model.edges",
    "torch.export.load": "import torch; torch.export.load(sys.argv[1])",
}


def measure(code, path):
    """Return the process's processor time, and its peak of resident memory in MB."""
    process = subprocess.Popen([sys.executable, "-c", f"import sys; {code}", path])
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    assert process.returncode == 0
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    parser.add_argument("--turns", type=int, default=3)
    options = parser.parse_args()
    turns = [[measure(code, options.file) for code in SIDES.values()] for _ in range(options.turns)]
    ours, theirs = ([*map(min, zip(*side, strict=True))] for side in zip(*turns, strict=True))
    print(f"| | {' | '.join(SIDES)} | Ratio |\n|---|--:|--:|--:|")
    for label, unit, own, other in zip(("Time", "Memory"), ("s", "MB"), ours, theirs, strict=True):
        print(f"| {label} | {own:,.3g} {unit} | {other:,.4g} {unit} | {other / own:.1f}x |")
