"""Figures that must not depend on how a format spells or stores a layer."""

import numpy as np
import onnx
import pytest

import graphlab as gl
from tests.backends.onnx.models import parse

CONV = "g (float[1,4,8,8] x) => (float[1,6,6,6] y) { c = Conv(x, w, b) y = Relu(c) }"
WEIGHTS = {"w": np.ones((6, 4, 3, 3), "f"), "b": np.ones(6, "f")}


def parameters(model):
    """Return the count, on which the summary, the costs and their column must agree."""
    costs = gl.costs(model)
    assert gl.analysis.summary(model).parameters == costs.attrs["parameters"]
    assert costs["parameters"].sum() == costs.attrs["parameters"]
    return costs.attrs["parameters"]


@pytest.mark.parametrize(
    ("equation", "flops"),
    [
        ("ij,jk->ik", 2 * 27),
        ("ij,jk", 2 * 27),
        ("ij,kl->ik", 9 + 9 + 2 * 9),
        ("ij,jk->k", 9 + 2 * 9),
        ("...j,...j->...", 2 * 9),
    ],
)
def test_an_einsum_sums_first_what_only_one_operand_has(equation, flops):
    text = f'g (float[3,3] a) => (float y) {{ y = Einsum<equation="{equation}">(a, a) }}'
    proto = parse(text)
    proto.graph.output[0].ClearField("type")
    assert gl.costs(gl.load(proto)).attrs["flops"] == flops


def test_tensorflows_conv_has_its_own_word_for_channels_first():
    tf = pytest.importorskip("tensorflow")
    with tf.Graph().as_default() as graph:
        x, kernel = tf.compat.v1.placeholder("float32", (1, 3, 8, 8)), np.ones((3, 3, 3, 5), "f")
        options = {"strides": [1] * 4, "padding": "SAME", "data_format": "CHANNELS_FIRST"}
        tf.raw_ops.Conv(input=x, filter=kernel, name="y", **options)
    assert gl.costs(gl.load(graph, fetch="y")).attrs["flops"] == 2 * 64 * kernel.size


def test_an_embedding_lookup_reads_only_its_rows():
    flatbuffers = pytest.importorskip("flatbuffers")
    s = pytest.importorskip("ai_edge_litert.schema_py_generated")
    code, floats = s.BuiltinOperator.EMBEDDING_LOOKUP, s.TensorType.FLOAT32
    tensors = [s.TensorT([3], s.TensorType.INT32, 0, b"ids"), s.TensorT([50, 4], floats, 1, b"w")]
    tensors.append(s.TensorT([3, 4], floats, 0, b"y"))
    subgraph = s.SubGraphT(tensors, [0], [2], [s.OperatorT(0, [0, 1], [2])])
    buffers = [s.BufferT(), s.BufferT(np.zeros(800, "u1"))]
    builder = flatbuffers.Builder()
    model = s.ModelT(3, [s.OperatorCodeT(code, builtinCode=code)], [subgraph], buffers=buffers)
    builder.Finish(model.Pack(builder), b"TFL3")
    costs = gl.costs(gl.load(bytes(builder.Output())))
    assert (costs["bytes_read"].sum(), costs.attrs["parameters"]) == (4 * (3 + 12), 200)


def test_weights_that_are_also_inputs_are_parameters():
    text = CONV.replace("] x)", "] x, float[6,4,3,3] w, float[6] b)")
    assert parameters(gl.load(parse(text, **WEIGHTS))) == 222


def test_a_weight_that_no_fetch_uses_is_counted_apart():
    text = CONV.replace("y = Relu(c)", "y = Relu(c) z = Mul(c, spare)")
    model = gl.load(parse(text, spare=np.ones(6, "f"), unread=np.ones(5, "f"), **WEIGHTS))
    assert (parameters(model), gl.analysis.summary(model).unused_parameters) == (222, 11)
    assert "222, and 11 that no fetch uses" in repr(gl.analysis.summary(model))


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    """A residual block and a dense layer."""
    rng = np.random.default_rng(0)
    shapes = {"w1": (16, 3, 3, 3), "b1": 16, "w2": (16, 16, 1, 1), "w3": (16, 10), "b3": 10}
    proto = parse(
        """<ir_version: 10, opset_import: ["": 18]> g (float[1,3,8,8] x) => (float[1,10] y) {
            a = Conv<pads=[1,1,1,1]>(x, w1, b1)  r = Relu(a)  c = Conv(r, w2)  s = Add(r, c)
            m = MaxPool<kernel_shape=[2,2], strides=[2,2]>(s)  p = GlobalAveragePool(m)
            f = Flatten(p)  y = Gemm(f, w3, b3)
        }""",
        **{name: rng.normal(size=shape).astype("f") for name, shape in shapes.items()},
    )
    path = tmp_path_factory.mktemp("network") / "float.onnx"
    onnx.save(proto, path)
    return path


@pytest.mark.parametrize("step", ["model_pruner", "onnx_runtime(extended)", "onnx_runtime(all)"])
@pytest.mark.parametrize("form", [None, "QOperator", "QDQ"])
def test_quantizing_and_fusing_keep_the_products_and_the_parameters(network, form, step, tmp_path):
    quantization = pytest.importorskip("onnxruntime.quantization")

    class OneImage(quantization.CalibrationDataReader):
        def get_next(self):
            return next(images, None)

    images = iter([{"x": np.ones((1, 3, 8, 8), "f")}])
    path = tmp_path / "int8.onnx" if form else network
    if form:
        quantization.quantize_static(
            network, path, OneImage(), quantization.QuantFormat[form], per_channel=True
        )
    model = gl.run(gl.load(path), step).model
    costs = gl.costs(model)
    layers = costs[costs["op"].str.contains("Conv|Gemm")]
    assert layers["flops"].sum() == 2 * (64 * (432 + 256) + 160)
    assert (costs.attrs["flops_share"], parameters(model)) == (1, 432 + 16 + 256 + 170)


def test_the_scales_of_dynamic_quantization_are_no_parameters(network, tmp_path):
    quantization = pytest.importorskip("onnxruntime.quantization")
    quantization.quantize_dynamic(network, tmp_path / "int8.onnx", per_channel=True)
    assert parameters(gl.load(tmp_path / "int8.onnx")) == 432 + 16 + 256 + 170


def test_a_sum_without_most_layers_is_no_total():
    text = """g (float[4,4] x) => (float[4,4] y) {
        a = Neg(x)  b = Abs(a)  c = Exp(b)  d = Relu(c)  e = custom.Own(d)  y = MatMul(e, e)
    }"""
    costs = gl.costs(gl.load(parse(text.replace("=> (float[4,4] y)", "=> (float[?,?] y)"))))
    assert (costs["flops"].sum(), costs.attrs["flops"]) == (64, None)
