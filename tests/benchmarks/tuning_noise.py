"""How often `tune` claims a gain where there is none: ONNX Runtime runs each form as the input."""

import numpy as np
import onnx.numpy_helper
import onnx.parser

import graphlab as gl

TRIES, SECONDS = 20, 6
TEXT = """<ir_version: 10, opset_import: ["": 18]> g (float[64,256] x) => (float[64,256] y)
    { a = MatMul(x, w) b = Identity(a) c = Tanh(b) d = MatMul(c, w) y = Add(d, x) }"""


@gl.rule("Add", exact=False)
def larger_id_last(add, match):
    """It has its operands in the other order."""
    return gl.ops.Add(*sorted(add.inputs))


def rows():
    message = onnx.parser.parse_model(TEXT)
    weights = np.random.default_rng(0).normal(size=(256, 256)).astype(np.float32) / 16
    message.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    model = gl.load(message)
    tables = [
        gl.tune(model, seconds=SECONDS, rules=larger_id_last, progress=False).tuning
        for _ in range(TRIES)
    ]
    timed = sum(int(table["ratio"].notna().sum()) for table in tables)
    claims = sum(table.attrs["change"] != "same" for table in tables)
    return [{"Tries": TRIES, "Forms timed": timed, "Gains claimed": claims}]
