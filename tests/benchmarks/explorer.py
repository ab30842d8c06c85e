"""The explorer: a gesture's time as a share of the load time, and what it sends to the browser.

Times are the kernel's, for the slowest of several nodes or pages, the first one included.
"""

import json
import tempfile
import time
from pathlib import Path
from unittest import mock

import ipywidgets
import numpy as np

import graphlab as gl
from tests.benchmarks.tiling import tiled

SIZES = (9_000, 90_000, 900_000)
TARGET = 0.1


def rows():
    return [_measure(size) for size in SIZES]


def _measure(size):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "tiled.meta")
        path.write_bytes(tiled(size))
        load_seconds = min(_seconds(gl.load, path) for _ in range(2))
        model = gl.load(path)
    explorer = gl.explore(gl.run(model, "prune_unreachable,model_pruner"))
    nodes = np.random.default_rng(0).choice(model.nodes.index, 8).tolist()
    selecting, sent = [], []

    def record(_, message, buffers=None):
        sent.append(len(json.dumps(message, default=str)))

    with mock.patch.object(ipywidgets.Widget, "_send", record):
        for explorer.tab in ("Graph", "Tables"):
            selecting += [_seconds(setattr, explorer, "selection", node) for node in nodes]
        table = explorer._views["Tables"]._menu.table
        table.sort("name")
        paging = [_seconds(table.turn, pages) for pages in (1, 1, 10**9, -1)]
    assert not explorer.status.text, explorer.status.text
    select, page = max(selecting) / load_seconds, max(paging) / load_seconds
    verdict = "met" if max(select, page) < TARGET else "missed"
    return {
        "nodes": len(model.nodes),
        "load, s": load_seconds,
        "select / load": select,
        "page / load": page,
        "largest message, kB": max(sent) / 1000,
        f"under {TARGET}": verdict if size == SIZES[-1] else "",
    }


def _seconds(function, *arguments):
    started = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - started
