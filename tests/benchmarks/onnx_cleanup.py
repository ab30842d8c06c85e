"""`cleanup` against onnx-ir's unused-node, identity and common-subexpression passes.

Run it as `python -m tests.benchmarks.onnx_cleanup`. GRAPHLAB_CORPUS adds the public models.
A ratio is onnx-ir's time over graphlab's, so above 1 graphlab is faster. Times are processor
time. Loading may hash a file on a second core, so the whole is also given by wall time.
"""

import gc
import sys
import tempfile
import time
from pathlib import Path

import onnx
import onnx_ir
import pandas as pd
from onnx import helper
from onnx_ir.passes import common

import graphlab as gl
from tests import corpus

LARGE_NODES = 100_000
REPEATS = 3
REPEATS_IF_SMALL = 9  # One slow moment weighs more in a few milliseconds.
TARGET_FROM_NODES = 200  # Above it, loading and cleaning up must take no longer than in onnx-ir.


def run_onnx_ir(model):
    common.RemoveUnusedNodesPass()(model)
    common.IdentityEliminationPass()(model)
    common.CommonSubexpressionEliminationPass()(model)


def count(model):
    bodies = [model.graph, *model.functions.values()]
    return sum(1 for body in bodies for _ in onnx_ir.traversal.RecursiveGraphIterator(body))


def onnx_ir_nodes(proto):
    """Return the nodes that onnx-ir's three passes leave, bodies included."""
    copy = onnx.ModelProto()
    copy.CopyFrom(proto)  # onnx-ir writes tensor names through to the message.
    model = onnx_ir.from_proto(copy)
    run_onnx_ir(model)
    return count(model)


def large_model(nodes=LARGE_NODES):
    """Residual blocks of ten nodes, of which one is an identity, one a twin and one unused."""
    made, x = [], "x"
    for block in range(nodes // 10):
        a, b, c, d, e, f, g, h, i, j = (f"block{block}/{name}" for name in "abcdefghij")
        made += [
            helper.make_node("MatMul", [x, "w"], [a], a),
            helper.make_node("Identity", [a], [b], b),
            helper.make_node("LeakyRelu", [b], [c], c, alpha=0.1),
            helper.make_node("LeakyRelu", [b], [d], d, alpha=0.1),
            helper.make_node("Mul", [c, d], [e], e),
            helper.make_node("Softmax", [e], [f], f, axis=-1),
            helper.make_node("Neg", [f], [g], g),
            helper.make_node("Tanh", [f], [h], h),
            helper.make_node("Add", [h, x], [i], i),
            helper.make_node("Sigmoid", [i], [j], j),
        ]
        x = j
    first, last = (
        helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, [1, 4]) for n in ("x", x)
    )
    weight = helper.make_tensor("w", onnx.TensorProto.FLOAT, [4, 4], [0.25] * 16)
    graph = helper.make_graph(made, "large", [first], [last], [weight])
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 18)])


def _timed(function, *arguments):
    """Return a function's result, its processor time and its wall time."""
    gc.collect()
    started = time.process_time(), time.perf_counter()
    result = function(*arguments)
    return result, time.process_time() - started[0], time.perf_counter() - started[1]


def _graphlab(path):
    model, loading, loading_wall = _timed(gl.load, path)
    trace, passes, passes_wall = _timed(gl.run, model)
    nodes = trace.steps["nodes"]
    seconds = passes, loading + passes, loading_wall + passes_wall
    return int(nodes.iloc[0]), int(nodes.iloc[-1]), *seconds


def _onnx_ir(path):
    model, loading, loading_wall = _timed(onnx_ir.load, path)
    _, passes, passes_wall = _timed(run_onnx_ir, model)
    return count(model), passes, loading + passes, loading_wall + passes_wall


def measure(name, path, repeats):
    """Take the least time of a few runs, in turns, each on a freshly loaded model."""
    runs = [(*_graphlab(path), *_onnx_ir(path)) for _ in range(repeats)]
    nodes, left, passes, total, wall, their_left, their_passes, their_total, their_wall = map(
        min, zip(*runs, strict=True)
    )
    verdict = "met" if total <= their_total and wall <= their_wall else "**missed**"
    return {
        "model": name,
        "nodes": nodes,
        "graphlab_nodes": left,
        "onnx_ir_nodes": their_left,
        "graphlab_seconds": passes,
        "onnx_ir_seconds": their_passes,
        "ratio": their_passes / passes,
        "ratio_with_loading": their_total / total,
        "by_wall_time": their_wall / wall,
        "target": verdict if nodes > TARGET_FROM_NODES else "",
    }


def rows() -> list[dict]:
    paths = {
        entry.values[0]["path"].name: entry.values[0]["path"] for entry in corpus.entries("onnx")
    }
    try:
        from huggingface_hub import hf_hub_download

        name = "Xenova/all-MiniLM-L6-v2"
        paths[name] = hf_hub_download(name, "onnx/model.onnx")
    except Exception as error:
        print(f"Left out all-MiniLM-L6-v2: {error}", file=sys.stderr)
    found = [measure(name, path, REPEATS_IF_SMALL) for name, path in paths.items()]
    with tempfile.TemporaryDirectory() as folder:
        large = Path(folder, "large.onnx")
        onnx.save(large_model(), large)
        return [*found, measure("generated", large, REPEATS)]


if __name__ == "__main__":
    print(pd.DataFrame(rows()).to_string(index=False, float_format="{:.3g}".format))
