"""A nested call is inlined without being copied first, and its tensors still get unique names."""

import numpy as np
import pytest

import graphlab as gl

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")

MODEL = """
<ir_version: 10, opset_import: ["": 21, "local": 1]>
main (float[2] x, bool p) => (float[2] y) {
    t = local.outer(x, p)
    u = local.outer(t, p)
    y = Add(t, u)
}
<domain: "local", opset_import: ["": 21, "local": 1]>
outer (a, p) => (y) {
    t = local.inner(a)
    x = local.inner(t)
    y = If(p) <
        then_branch = yes () => (float[2] r) { u = local.inner(x)  r = Sub(u, t) },
        else_branch = no () => (float[2] r) { r = local.inner(t) }
    >
}
<domain: "local", opset_import: ["": 21]>
inner (a) => (b) { b = Add(a, a) }
"""


@pytest.mark.parametrize(("p", "factor"), [(True, 6), (False, 4)])
def test_nested_calls_with_clashing_names(tmp_path, p, factor):
    flat = gl.run(gl.load(onnx.parser.parse_model(MODEL)), "inline_functions").model
    saved = onnx.load(gl.save(flat, tmp_path / "flat.onnx"))
    assert not saved.functions
    onnx.checker.check_model(saved, full_check=True)
    x = np.array([1, 2], np.float32)
    (y,) = onnxruntime.InferenceSession(saved.SerializeToString()).run(
        None, {"x": x, "p": np.array(p)}
    )
    assert y.tolist() == (x * (factor + factor**2)).tolist()
