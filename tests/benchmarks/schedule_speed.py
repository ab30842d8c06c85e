"""The time of a schedule and of a placement on four GPUs, against that of loading.

Times are wall time, so TensorFlow's shape inference in its child process counts, but not its start.
"""

import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import graphlab as gl
from tests import corpus
from tests.benchmarks.__main__ import markdown
from tests.benchmarks.tiling import SAMPLE, tiled

MACHINE = gl.Machine([f"/gpu:{index}" for index in range(4)])
BERT = corpus.FOLDER / "metagraph/bert-train-17k.meta"
REPEATS = 3


def least_time(work, path):
    """Each try has a fresh model, since a model remembers its shapes."""
    times = []
    for _ in range(REPEATS):
        model, start = gl.load(path), time.perf_counter()
        work(model)
        times.append(time.perf_counter() - start)
    return min(times)


def measure(path):
    """Yield the name and the seconds of each kind of work, loading first."""
    model = gl.load(path)
    ids = model.nodes.index
    seconds = pd.Series(np.random.default_rng(0).exponential(1e-4, len(ids)), ids)
    placer = gl.passes.PlaceDevices(MACHINE, seconds)
    placed = gl.save(gl.run(model, placer).model, path.with_name("placed.meta"))
    feeds = model.roots.query("role == 'feed'")
    stated = {name: model.attributes(name).get("shape") for name in feeds["name"]}
    shapes = {name: [size or 32 for size in shape] for name, shape in stated.items() if shape}
    works = {
        "load": (lambda _: gl.load(path), path),
        "schedule, times given": (lambda m: gl.schedule(m, MACHINE, seconds), path),
        "schedule, times estimated": (lambda m: gl.schedule(m, MACHINE), path),
        "the same, once placed": (lambda m: gl.schedule(m, MACHINE), placed),
        "placement, times given": (lambda m: gl.run(m, placer), path),
        "placement, times estimated": (lambda m: gl.run(m, gl.passes.PlaceDevices(MACHINE)), path),
    }
    if shapes:
        works["schedule, with shapes="] = (lambda m: gl.schedule(m, MACHINE, None, shapes), path)
    for name, (work, file) in works.items():
        yield name, least_time(work, file)


def rows():
    graphs = [(SAMPLE, None, 9_000), (SAMPLE, None, 90_000)]
    if corpus.IS_PRESENT:
        graphs.append((BERT.stem, BERT, 90_000))
    found = []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "tiled.meta")
        for tile, source, size in graphs:
            path.write_bytes(tiled(size, source))
            times, graph = dict(measure(path)), {"tile": tile, "nodes": len(gl.load(path).nodes)}
            found += [
                graph | {"work": work, "seconds": spent, "loads": spent / times["load"]}
                for work, spent in times.items()
            ]
    return found


if __name__ == "__main__":
    print(markdown(rows()))
