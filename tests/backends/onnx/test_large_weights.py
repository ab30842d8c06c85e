"""Large initializers stay in the file's bytes, and must behave as if they had been parsed."""

import tracemalloc

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper

import graphlab as gl
from graphlab.backends.protobuf import field_header
from tests.backends.onnx.models import assert_same, names, optimize, parse

SIDE = 128
W, V = np.random.default_rng(0).normal(size=(2, SIDE, SIDE)).astype(np.float32)
FEED = {"x": np.ones((1, SIDE), np.float32)}
LAYERS = """g (float[1,128] x) => (float[1,128] y)
    { a = MatMul(x, w) b = MatMul(a, twin) c = MatMul(b, v) i = Identity(c) y = Neg(i) }"""


def layers(ir_version=10, listed=False):
    proto = parse(LAYERS, unused=-W, w=W, twin=W, v=V)
    proto.ir_version = ir_version
    proto.graph.initializer[3].doc_string = "Follows the raw data in the file."
    for weight in proto.graph.initializer if listed else ():
        proto.graph.input.append(onnx.helper.make_tensor_value_info(weight.name, 1, W.shape))
    return proto


def with_tensor(encoded):
    """Return a model whose one initializer has exactly these bytes."""
    proto = parse("g () => (float[128,128] y) { y = Neg(w) }")
    graph = proto.graph.SerializeToString() + field_header(5, len(encoded)) + encoded
    proto.ClearField("graph")
    return proto.SerializeToString() + field_header(7, len(graph)) + graph


def left_in_file(model):
    return sorted(model.source.payload.raw_data)


@pytest.mark.parametrize(("ir_version", "listed"), [(10, False), (10, True), (3, True)])
def test_weights_survive_every_way_out(tmp_path, ir_version, listed):
    proto = layers(ir_version, listed)
    model = gl.load(proto)
    assert left_in_file(model) == [0, 1, 2, 3]
    key = "default" if (ir_version, listed) == (10, True) else "value"
    np.testing.assert_array_equal(model.attributes("v")[key], V)
    assert onnx.load(gl.save(model, tmp_path / "same.onnx")) == proto

    trace, result = optimize(proto, "cleanup", tmp_path)
    stored = {weight.name: weight for weight in proto.graph.initializer}
    assert all(weight == stored[weight.name] for weight in result.graph.initializer)
    assert onnx.load(gl.save(trace.model, tmp_path / "result.json")) == result
    assert_same(proto, result, FEED)


def test_equal_weights_merge_and_one_that_differs_at_its_end_does_not(tmp_path):
    large = np.tile(W, (4, 1))
    other = large.copy()
    other[-1, -1] += 1
    text = "g () => (float[512,128] y) { y = Sum(w, twin, other) }"
    _, result = optimize(parse(text, w=large, twin=large, other=other), "cleanup", tmp_path)
    assert names(result.graph.initializer) == ["w", "other"]


def test_a_weight_is_folded_and_a_changed_one_is_saved_as_changed(tmp_path):
    text = """g (float[1,128] x) => (float[1,128] y) <float two = {2}>
        { t = Transpose(w) a = MatMul(x, t) b = MatMul(a, v) y = Mul(b, two) }"""
    trace, result = optimize(parse(text, w=W, v=V), "simplify", tmp_path)
    assert left_in_file(trace[0].model) == [1, 2]
    first, second = map(numpy_helper.to_array, result.graph.initializer)
    np.testing.assert_array_equal(first, W.T)
    np.testing.assert_array_equal(second, 2 * V)


def test_a_weight_takes_a_new_value(tmp_path):
    trace = gl.run(gl.load(layers()), [gl.passes.SetConstants({"v": W})])
    np.testing.assert_array_equal(trace.model.constant("v"), W)
    result = onnx.load(gl.save(trace.model, tmp_path / "result.onnx"))
    assert_same(parse(LAYERS, w=W, twin=W, v=W), result, FEED)


def test_the_last_raw_data_of_a_tensor_counts_as_in_protobuf():
    twice = numpy_helper.from_array(W, "w").SerializeToString()
    twice += TensorProto(raw_data=V.tobytes()).SerializeToString()
    np.testing.assert_array_equal(gl.load(with_tensor(twice)).constant("w"), V)


def test_raw_data_of_the_wrong_size_has_no_value():
    tensor = TensorProto(name="w", data_type=1, dims=[SIDE, SIDE + 1], raw_data=W.tobytes())
    with pytest.raises(gl.UsageError, match="holds no constant value"):
        gl.load(with_tensor(tensor.SerializeToString())).constant("w")


@pytest.mark.parametrize("tail", [b"\xff", b"\x0f", b"\x62\x7f"])
def test_a_damaged_tensor_is_refused(tail):
    with pytest.raises(gl.FormatError, match="damaged"):
        gl.load(with_tensor(numpy_helper.from_array(W, "w").SerializeToString() + tail))


def test_loading_cleaning_and_saving_hold_the_weights_once(tmp_path):
    large = np.tile(W, (128, 1))
    text = "g () => (float[16384,128] y) { i = Identity(w) y = Add(i, v) }"
    onnx.save(parse(text, w=large, v=-large), path := tmp_path / "large.onnx")
    optimize(layers(), "cleanup", tmp_path)  # For the imports.
    tracemalloc.start()
    try:
        gl.save(gl.run(gl.load(path)).model, tmp_path / "result.onnx")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 1.2 * path.stat().st_size
