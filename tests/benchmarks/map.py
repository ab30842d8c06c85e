"""The map: its first picture and the opening of a box, as shares of the load time.

Times are the kernel's processor time. Boxes are opened from the largest down to a node, and the
slowest counts. The trace is prune_unreachable and model_pruner.
"""

import json
import tempfile
import time
from pathlib import Path

import graphlab as gl
from tests.benchmarks.tiling import tiled

SIZES = (9_000, 90_000, 900_000)
FIRST_TARGET, OPEN_TARGET = 2, 0.1


def rows():
    gl.widgets.GraphView(gl.datasets.load("frozen_dropout"))  # Imports, and compiles templates.
    return [_measure(size) for size in SIZES]


def _measure(size):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "tiled.meta")
        path.write_bytes(tiled(size))
        load_seconds, model = min((_timed(gl.load, path) for _ in range(2)), key=lambda r: r[0])
    trace = gl.run(model, "prune_unreachable,model_pruner")
    first_seconds, view = _timed(gl.widgets.GraphView, trace)
    outline, opening, sent = view._map.outline, [], []
    for box in outline.children(outline.root):
        while outline.opens(box):
            if not view._map.is_open(box):
                opening.append(_timed(view.handle_click, f"toggle:{box.key}")[0])
            sent.append(len(json.dumps(view._canvas.picture)))
            box = max(outline.children(box), key=lambda inner: len(inner.nodes))
    assert not view.session.status.text, view.session.status.text
    first, slowest = first_seconds / load_seconds, max(opening) / load_seconds
    row = {
        "nodes": len(model.nodes),
        "load, s": load_seconds,
        "first map / load": first,
        "open a box / load": slowest,
        "largest message, kB": max(sent) / 1000,
    }
    if size == SIZES[-1]:
        is_met = first <= FIRST_TARGET and slowest <= OPEN_TARGET
        row[f"under {FIRST_TARGET} and {OPEN_TARGET}"] = "met" if is_met else "missed"
    return row


def _timed(function, *arguments):
    started = time.process_time()
    result = function(*arguments)
    return time.process_time() - started, result


if __name__ == "__main__":
    for row in rows():
        print(row)
