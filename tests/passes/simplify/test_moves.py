"""Scales and shifts fold through the nodes that only move a layer's output."""

import numpy as np
import pytest

import graphlab as gl
from tests import formats_alike as alike
from tests.backends.onnx import models as onnx_models
from tests.passes.simplify.test_passes import held_by

RANDOM = np.random.default_rng(0)
NORM = "y = BatchNormalization(m, v, v, v, v)"


def floats(*shape):
    return RANDOM.uniform(0.5, 2, shape).astype(np.float32)


@pytest.mark.parametrize(
    ("rest", "left"),
    [
        ("m = Transpose<perm=[0,2,3,1]>(c) s = Mul(m, v) y = Sub(s, v)", ["Transpose"]),
        (f"m = Reshape(c, keeps) {NORM}", ["Reshape"]),
        ("r = Reshape(c, keeps) m = Transpose(r) y = Div(m, column)", ["Reshape", "Transpose"]),
        ("m = Flatten(c) y = Mul(m, scalar)", ["Flatten"]),
        (f"m = Transpose<perm=[0,2,1,3]>(c) {NORM}", "not_by_channel"),
        (f"m = Reshape(c, mixes) {NORM}", "not_by_channel"),
        ("m = Transpose<perm=[0,2,3,1]>(c) y = Mul(m, column)", "not_by_channel"),
        ("m = Transpose<perm=[0,2,3,1]>(c) y = Div(m, zero)", "not_finite"),
        ("m = Transpose<perm=[0,2,3,1]>(c) z = Neg(m) y = Mul(m, v)", "shared"),
    ],
)
def test_a_constant_folds_if_its_axis_is_the_layers_channels(rest, left, tmp_path):
    """All axes have one size, so a fold along the wrong one would still run."""
    proto = onnx_models.parse(
        f"g (float[3,3,3,3] x) => (y) {{ c = Conv(x, k) {rest} }}",
        k=floats(3, 3, 1, 1),
        v=floats(3),
        column=floats(3, 1),
        scalar=floats(),
        keeps=np.int64([3, 3, 9]),
        mixes=np.int64([9, 3, 3]),
        zero=np.float32(0),
    )
    trace, saved = onnx_models.optimize(proto, "fold_batch_norms", tmp_path, check=False)
    if isinstance(left, str):
        assert (trace[1].status, held_by(trace, "y")) == ("unchanged", {left})
        return
    x = floats(3, 3, 3, 3)
    assert onnx_models.ops(saved) == ["Conv", *left]
    found, expected = (onnx_models.run(each, x=x)["y"] for each in (saved, proto))
    np.testing.assert_allclose(found, expected, rtol=1e-4)


@pytest.mark.parametrize("format", ["tensorflow", "tflite"])
@pytest.mark.parametrize("layer", ["dilated", "dilated 1-D", "dense"])
def test_a_batch_norm_folds_into_the_layers_that_tensorflow_wraps(layer, format, tmp_path):
    tf = pytest.importorskip("tensorflow")
    shape = [None, 6, 3] if layer != "dilated" else [None, None, None, 3]
    with tf.Graph().as_default() as graph, tf.compat.v1.Session() as session:
        x = tf.compat.v1.placeholder("float32", shape, "x")
        if layer == "dense":
            h = tf.tensordot(x, floats(3, 3), 1)
        else:
            h = tf.nn.convolution(x, floats(*[2] * (len(shape) - 2), 3, 3), 1, "SAME", dilations=2)
        h = tf.nn.bias_add(h, floats(3))
        if layer == "dilated":
            h = tf.compat.v1.nn.fused_batch_norm(h, *floats(4, 3), is_training=False)[0]
        y = tf.negative(tf.nn.batch_normalization(h, *floats(4, 3), 0.1), "y")
        if format == "tflite":
            converter = tf.compat.v1.lite.TFLiteConverter.from_session(session, [x], [y])
            model = gl.load(converter.convert())
        else:
            model = gl.load(graph, fetch="y")
    result = gl.run(model, "simplify").model
    assert not result.nodes["op"].str.contains("^mul|BatchNorm", case=False).any()
    given = floats(*(size or 1 for size in shape))
    found, expected = (alike.run(each, tmp_path, given) for each in (result, model))
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4)


def test_a_batch_norm_stays_whole_if_its_layers_weights_are_too_large_to_copy(tmp_path):
    proto = onnx_models.parse(
        f"""g (float[2,600] x) => (y, z) {{
            z = MatMul(x, k) n = Neg(x) c = MatMul(n, k) m = Reshape(c, wider) {NORM} }}""",
        k=floats(600, 600),
        v=floats(600),
        wider=np.int64([2, 600, 1]),
    )
    trace, _ = onnx_models.optimize(proto, "fold_batch_norms", tmp_path, check=False)
    assert (trace[1].status, held_by(trace, "y")) == ("unchanged", {"too_large"})


def test_a_batch_norm_stays_if_its_factor_is_too_small_for_half_precision(tmp_path):
    proto = onnx_models.parse(
        """g (float16[2,3] x) => (y) { c = MatMul(x, k) m = Reshape(c, wider)
            y = BatchNormalization(m, scale, zero, zero, variance) }""",
        k=np.float16(floats(3, 3) * 3000),
        wider=np.int64([2, 3, 1]),
        scale=floats(3) / 1000,
        zero=np.zeros(3, np.float32),
        variance=floats(3) * 1e8,
    )
    trace, _ = onnx_models.optimize(proto, "fold_batch_norms", tmp_path, check=False)
    assert (trace[1].status, held_by(trace, "y")) == ("unchanged", {"underflows"})


@pytest.mark.parametrize(
    ("start", "left"),
    [("Sub(c, v)", ["Add", "MatMul"]), ("Sub(v, c)", ["Add", "Div", "MatMul", "Sub"])],
)
def test_a_subtracted_mean_counts_as_the_layers_bias(start, left, tmp_path):
    proto = onnx_models.parse(
        f"g (float[3,3,3] x) => (y) {{ c = MatMul(x, k) s = {start} d = Div(s, v) y = Add(d, v) }}",
        k=floats(3, 3),
        v=floats(3),
    )
    _, saved = onnx_models.optimize(proto, "fold_batch_norms", tmp_path, check=False)
    assert onnx_models.ops(saved) == left
    x = floats(3, 3, 3)
    found, expected = (onnx_models.run(each, x=x)["y"] for each in (saved, proto))
    np.testing.assert_allclose(found, expected, atol=1e-4)
