"""Check `gl.costs` against real runs and onnx-tool, and measure how it grows.

    GRAPHLAB_CORPUS=... python -m tests.benchmarks.costs runs [part of a file name]...
    GRAPHLAB_CORPUS=... python -m tests.benchmarks.costs onnx-tool
    python -m tests.benchmarks.costs growth [nodes]

Each exits with 1 if it misses its target.
"""

import contextlib
import io
import math
import sys
import tempfile
import time
import tracemalloc
import warnings
from pathlib import Path

import numpy as np
import onnx
import pandas as pd

import graphlab as gl
from graphlab.costing.tensors import measure_shapes
from graphlab.workloads.shapes import infer_types
from graphlab.workloads.workload import Workload
from tests import corpus
from tests.benchmarks.tiling import tiled
from tests.benchmarks.verify_corpus import FOLDERS, HUGE

OPEN_SIZE = 3  # Not 1, so that a formula that forgets the batch is caught.
SHAPES = {
    "silero": {"input": (3, 512), "state": (2, 3, 128)},
    "lstm-unrolled": {"X": (3, 784), "keep_prob": ()},
}
INPUTS = {"silero": {"sr": np.array(16000)}}
MOST_GROWTH = 15


def _inner(a, transposed):
    return a[-2] if transposed else a[-1]


# By op: the multiply-adds, from the inputs' shapes, the output's, and the attributes. Each is the
# outputs times the products that go into one, which is not how graphlab counts.
MULTIPLY_ADDS = {
    "Conv": lambda i, o, a: math.prod(o) * math.prod(i[1][1:]),
    "ConvTranspose": lambda i, o, a: math.prod(i[0]) * math.prod(i[1][1:]),
    "Gemm": lambda i, o, a: math.prod(o) * _inner(i[0], a.get("transA")),
    "MatMul": lambda i, o, a: math.prod(o) * _inner(i[0], a.get("transpose_a")),
    "Conv2D": lambda i, o, a: math.prod(o) * math.prod(i[1][:3]),
    "DepthwiseConv2dNative": lambda i, o, a: math.prod(o) * math.prod(i[1][:2]),
    "Conv2DBackpropInput": lambda i, o, a: math.prod(i[2]) * math.prod(i[1][:3]),
    "Conv2DBackpropFilter": lambda i, o, a: math.prod(i[2]) * math.prod(o[:3]),
    "CONV_2D": lambda i, o, a: math.prod(o) * math.prod(i[1][1:]),
    "DEPTHWISE_CONV_2D": lambda i, o, a: math.prod(o) * math.prod(i[1][1:3]),
    "FULLY_CONNECTED": lambda i, o, a: math.prod(i[0]) * i[1][0],
    **dict.fromkeys(
        ("BatchMatMul", "BatchMatMulV2", "BATCH_MATMUL"),
        lambda i, o, a: math.prod(o) * _inner(i[0], a.get("adj_x")),
    ),
}


def shapes_for(model):
    for part, shapes in SHAPES.items():
        if part in model.name:
            return shapes
    feeds = model.root_table[model.root_table["role"] == "feed"]
    types = {f.name: model.types(gl.Tensor(f.id, f.port)) for f in feeds.itertuples()}
    return {
        name: tuple(OPEN_SIZE if size is None else size for size in known.numbers)
        for name, known in types.items()
        if known.shape is not None and known.fixed_shape is None
    }


def inputs_for(model):
    return next((inputs for part, inputs in INPUTS.items() if part in model.name), None)


def against_a_run(model, shapes):
    """Return `flops` and `measured` for the products whose shapes a real run shows."""
    costs = gl.costs(model, shapes)
    products = costs[costs["op"].isin(MULTIPLY_ADDS) & (costs["calls"].fillna(1) > 0)]
    operands = {node: [*model.inputs(node), gl.Tensor(node)] for node in products.index}
    wanted = {tensor for tensors in operands.values() for tensor in tensors}
    seen = measure_shapes(model, Workload(inputs_for(model), shapes), set(wanted)) if wanted else {}

    def shape(tensor):
        if model.nodes["op"][tensor.node] in ("Const", "Constant", "Initializer", "Weight"):
            return model.types(tensor).fixed_shape
        return seen[tensor].fixed_shape if tensor in seen else None

    measured = {}
    for node, tensors in operands.items():
        *inputs, output = map(shape, tensors)
        with contextlib.suppress(TypeError):  # The run did not show one of the shapes.
            count = MULTIPLY_ADDS[products["op"][node]]
            measured[node] = 2 * count(inputs, output, model.attributes(node))
    return products[["name", "flops"]].assign(measured=pd.Series(measured, dtype="Int64"))


def runs(*wanted):
    misses = 0
    for entry in corpus.entries(*FOLDERS):
        name, path = entry.id, entry.values[0]["path"]
        if any(part in name for part in HUGE) or not any(part in name for part in wanted or [""]):
            continue
        try:
            model = gl.load(path)
            if not model.nodes["op"].isin(MULTIPLY_ADDS).any():
                continue
            if "local-functions" in name:  # A run shows no shapes inside ONNX's functions.
                model = gl.run(model, "inline_functions").model
            table = against_a_run(model, shapes_for(model))
        except gl.GraphlabError as error:
            print(f"{name}: does not run: {str(error)[:140]}", flush=True)
            continue
        shown = table[table["measured"].notna()]
        left_open = shown["flops"].isna().sum()
        if left_open:
            measured = gl.costs(model, shapes_for(model), measure=True, inputs=inputs_for(model))
            shown = shown.assign(flops=shown["flops"].fillna(measured["flops"]))
        wrong = shown[(shown["flops"] != shown["measured"]).fillna(True)]
        misses += len(wrong)
        print(
            f"{name}: the run shows {len(shown)} of {len(table)} products, with "
            f"{shown['measured'].sum():,} FLOPs; {left_open} need measure=True, "
            f"{len(wrong)} differ",
            flush=True,
        )
        if len(wrong):
            print(wrong.head().to_string())
    return misses


def against_onnx_tool(model, shapes):
    """Return `flops` and `theirs` for each product. onnx-tool counts a bias as a multiply-add."""
    import onnx_tool

    with tempfile.TemporaryDirectory() as folder:
        gl.save(model, path := Path(folder, "model.onnx"))
        proto = onnx.load(path)
    for index, node in enumerate(proto.graph.node):
        node.name = f"node_{index}"
        if node.op_type in MULTIPLY_ADDS:
            del node.input[2:]
    outputs = {node.name: node.output[0] for node in proto.graph.node}
    with contextlib.redirect_stdout(io.StringIO()):
        graph = onnx_tool.Model(proto).graph
        graph.shape_infer({name: np.zeros(shape, "float32") for name, shape in shapes.items()})
        graph.profile()
    theirs = {
        outputs[name]: 2 * int(node.macs[0])
        for name, node in graph.nodemap.items()
        if node.op_type in MULTIPLY_ADDS
    }
    costs, tensors = gl.costs(model, shapes), gl.tensors(model, shapes).drop_duplicates("id")
    products = costs[costs["op"].isin(MULTIPLY_ADDS)]
    return products[["flops"]].assign(theirs=tensors.set_index("id")["name"].map(theirs))


def onnx_tool_agrees():
    misses = 0
    for entry in corpus.entries("onnx"):
        model = gl.load(entry.values[0]["path"])
        if not model.nodes["op"].isin(MULTIPLY_ADDS).any():
            continue
        try:
            if "local-functions" in entry.id:
                model = gl.run(model, "inference,simplify").model
            table = against_onnx_tool(model, shapes_for(model)).dropna(subset="theirs")
        except Exception as error:  # onnx-tool has no error class of its own.
            print(f"{entry.id}: no comparison: {error!r:.140}")
            continue
        misses += (wrong := (table["flops"] != table["theirs"]).fillna(True).sum())
        print(f"{entry.id}: {len(table)} products, {table['theirs'].sum():,.0f}; {wrong} differ")
    return misses


def onnx_chain(nodes):
    """Residual blocks of a MatMul, a Relu and an Add."""
    make = onnx.helper
    steps = []
    for at in range(nodes // 3):
        steps += [
            make.make_node("MatMul", [f"x{at}", "w"], [f"m{at}"]),
            make.make_node("Relu", [f"m{at}"], [f"r{at}"]),
            make.make_node("Add", [f"r{at}", f"x{at}"], [f"x{at + 1}"]),
        ]
    x, y = (make.make_tensor_value_info(f"x{at}", 1, [4, 8]) for at in (0, nodes // 3))
    weight = make.make_tensor("w", 1, [8, 8], [0.0] * 64)
    return gl.load(make.make_model(make.make_graph(steps, "chain", [x], [y], [weight])))


def tensorflow_open_batch(nodes):
    """Each layer takes its batch from the one before, and TensorFlow would search back for it."""
    import tensorflow as tf

    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder("float32", [None, 4], "x")
        with tf.name_scope("layer"):
            tf.tanh(tf.reshape(tf.reshape(x, [tf.shape(x)[0], 2, 2]), [-1, 4]), "y")
    first, *layer = graph.as_graph_def().node
    chain = tf.compat.v1.GraphDef(node=[first])
    for number in range(nodes // len(layer)):
        last = chain.node[-1].name
        for node in layer:
            chain.node.append(node)
            chain.node[-1].name = f"{number}{node.name}"
            chain.node[-1].input[:] = [last if i == "x" else f"{number}{i}" for i in node.input]
    return gl.load(chain)


def tensorflow_training(nodes):
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "tiled.meta")).write_bytes(tiled(nodes))
        return gl.load(path)


def _processor_seconds():
    """With those of the child in which TensorFlow infers shapes."""
    import psutil

    children = psutil.Process().children(recursive=True)
    return time.process_time() + sum(sum(child.cpu_times()[:2]) for child in children)


def growth(nodes="3000"):
    misses = 0
    for build in (onnx_chain, tensorflow_open_batch, tensorflow_training):
        infer_types(build(30))  # Starts what there is to start.
        figures = []
        for size in (int(nodes), 10 * int(nodes)):
            model, started = build(size), _processor_seconds()
            gl.costs(model)
            seconds, model = _processor_seconds() - started, build(size)
            tracemalloc.start()
            gl.costs(model)
            figures.append((seconds, tracemalloc.get_traced_memory()[1]))
            tracemalloc.stop()
            print(f"{build.__name__}, {size:,} nodes: {seconds:.2f} s, {figures[-1][1]:,} bytes")
        ratios = [large / small for small, large in zip(*figures, strict=True)]
        print("Ten times the nodes: {:.1f} times the time, {:.1f} the memory".format(*ratios))
        misses += max(ratios) > MOST_GROWTH
    return misses


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    check = {"runs": runs, "onnx-tool": onnx_tool_agrees, "growth": growth}[sys.argv[1]]
    sys.exit(1 if check(*sys.argv[2:]) else 0)
