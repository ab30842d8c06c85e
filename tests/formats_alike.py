"""One small program in each format, in the main graph or in a body, and its real runtime.

A program reads the float32[2] `x` and gives `y`, as in "a = Neg(x); y = Add(a, half)".
"""

import re

import numpy as np
import pytest

import graphlab as gl
from tests.backends.onnx import models as onnx_models
from tests.backends.tflite import models as tflite_models

FORMATS = ("tensorflow", "tflite", "onnx")
X = np.array([-1.5, 2.0], np.float32)
CONSTANTS = {"half": np.float32([0.5, 0.5]), "count": np.int32([3, 4])}
_RENAMED = {
    "tensorflow": {"Add": "AddV2"},
    "tflite": {"Sigmoid": "LOGISTIC", "MatMul": "BATCH_MATMUL", "LeakyRelu": "LEAKY_RELU"},
    "onnx": {},
}


def native(format, op):
    return _RENAMED[format].get(op, op.upper() if format == "tflite" else op)


def build(format, text, *, in_body=False):
    lines = [re.fullmatch(r"(\w+) = (\w+)\((.*)\)", line.strip()) for line in text.split(";")]
    steps = [(line[1], native(format, line[2]), line[3].split(", ")) for line in lines]
    return _BUILDERS[format](steps, in_body)


def node(model, name):
    """Return the id of an op or a weight, whichever body it is in."""
    nodes = model.nodes
    return int(nodes.index[(nodes["name"] == name) & nodes["kind"].isin(["op", "weight"])][-1])


def _tensorflow(steps, in_body):
    tf = pytest.importorskip("tensorflow")

    def program(x):
        known = {"x": x} | {name: tf.constant(v, name=name) for name, v in CONSTANTS.items()}
        graph = tf.compat.v1.get_default_graph()
        for name, op, inputs in steps:
            known[name] = graph.create_op(op, [known[i] for i in inputs], name=name).outputs[0]
        return known["y"]

    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, [2], "x")
        if in_body:
            tf.identity(tf.function(program, autograph=False)(x), "out")
        else:
            program(x)
    return gl.load(graph.as_graph_def(), fetch="out" if in_body else "y")


def _onnx(steps, in_body):
    lines = " ".join(f"{name} = {op}({', '.join(inputs)})" for name, op, inputs in steps)
    text = f"main (float[2] x) => (float[2] y) {{ {lines} }}"
    if in_body:
        text = f"""main (float[2] x) => (float[2] out) <bool yes = {{1}}> {{
            out = If(yes) <then_branch = taken () => (float[2] y) {{ {lines} }},
                else_branch = other () => (float[2] z) {{ z = Identity(x) }}> }}"""
    return gl.load(onnx_models.parse(text, **CONSTANTS))


def _tflite(steps, in_body):
    file = tflite_models.File()
    graph = file.subgraph("taken") if in_body else file.main
    known = {"x": graph.input("x")}
    known |= {name: graph.weight(name, v, v.dtype.name) for name, v in CONSTANTS.items()}
    for name, op, inputs in steps:
        known[name] = graph.op(op, [known[i] for i in inputs], name)
    graph.returns(known["y"])
    if in_body:
        main, options = file.main, tflite_models.schema.IfOptionsT(graph.index, graph.index)
        inputs = [main.weight("yes", [True], "bool"), main.input("x")]
        main.returns(main.op("IF", inputs, "out", options))
    return gl.load(file.bytes())


_BUILDERS = {"tensorflow": _tensorflow, "tflite": _tflite, "onnx": _onnx}


def save_and_reload(model, folder):
    suffix = {"tensorflow": ".pb", "tflite": ".tflite", "onnx": ".onnx"}[model.format]
    fetch = model.roots.query("role == 'fetch'")["name"].tolist()
    path = gl.save(model, folder / f"saved{suffix}")
    return gl.load(path, fetch=fetch if model.format == "tensorflow" else None)


def run(model, folder, x=X):
    """Save, reload, save again, and run that file without graphlab."""
    reloaded = save_and_reload(save_and_reload(model, folder), folder)
    if model.format == "onnx":
        onnx_models.onnx.checker.check_model(reloaded.path, full_check=True)
        return next(iter(onnx_models.run(reloaded.path, x=x).values()))
    if model.format == "tflite":
        interpreter = tflite_models.litert.Interpreter(str(reloaded.path))
        interpreter.allocate_tensors()
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], x)
        interpreter.invoke()
        return interpreter.get_tensor(interpreter.get_output_details()[0]["index"])
    v1 = pytest.importorskip("tensorflow").compat.v1
    fetch = reloaded.roots.query("role == 'fetch'")["name"].iloc[0]
    with v1.Graph().as_default(), v1.Session() as session:
        v1.import_graph_def(v1.GraphDef.FromString(reloaded.path.read_bytes()), name="")
        return session.run(f"{fetch}:0", {"x:0": x})
