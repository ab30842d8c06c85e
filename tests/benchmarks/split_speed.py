"""The processor time of a split into four, against that of loading. No runtime is started."""

import tempfile
import time
from pathlib import Path

import graphlab as gl
from tests.benchmarks.__main__ import markdown
from tests.splitting.test_split import layers

REPEATS = 3
GRAPHS = {
    "ONNX, a chain of products": (lambda nodes: layers([4] * (nodes + 1)), {"n": 32}),
    "TensorFlow, four towers": (lambda nodes: gl.datasets.towers(4, nodes // 9), {"x": (32, 8)}),
}


def least_times(path, shapes):
    """Each split has a fresh model, since a model remembers its shapes."""
    loads, splits = [], []
    for _ in range(REPEATS):
        start = time.process_time()
        model = gl.load(path)
        loads.append(time.process_time() - start)
        gl.split(model, 4, shapes)
        splits.append(time.process_time() - start - loads[-1])
    return min(loads), min(splits)


def rows():
    with tempfile.TemporaryDirectory() as folder:
        for name, (make, shapes) in GRAPHS.items():
            (_, tenth), (load, split) = (
                least_times(gl.save(model, Path(folder, f"model{model.source.suffix}")), shapes)
                for model in map(make, (9_000, 90_000))
            )
            yield {
                "90,000 nodes": name,
                "load, s": load,
                "split, s": split,
                "load times (target: at most 30)": split / load,
                "over 9,000 nodes (target: at most 15)": split / tenth,
            }


if __name__ == "__main__":
    print(markdown(list(rows())))
