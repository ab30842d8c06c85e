"""The processor time of a schedule and of a placement on four GPUs, against that of loading."""

import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import graphlab as gl
from tests.benchmarks.__main__ import markdown
from tests.benchmarks.tiling import tiled

MACHINE = gl.Machine([f"/gpu:{index}" for index in range(4)])


def timed(function, *arguments):
    """The child process that infers shapes is not counted."""
    before = time.process_time()
    return function(*arguments), time.process_time() - before


def rows():
    found = []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "tiled.meta")
        for size in (9_000, 90_000):
            path.write_bytes(tiled(size))
            gl.load(path)
            model, loading = timed(gl.load, path)
            ids = model.nodes.index
            seconds = pd.Series(np.random.default_rng(0).exponential(1e-4, len(ids)), ids)
            works = {
                "schedule, times given": (gl.schedule, MACHINE, seconds),
                "placement, times given": (gl.run, gl.passes.PlaceDevices(MACHINE, seconds)),
                "schedule, times estimated": (gl.schedule, MACHINE),
            }
            for work, (function, *arguments) in works.items():
                spent = timed(function, gl.load(path), *arguments)[1]
                row = {"work": work, "nodes": len(ids), "seconds": spent, "loads": spent / loading}
                found.append(row)
    return found


if __name__ == "__main__":
    print(markdown(rows()))
