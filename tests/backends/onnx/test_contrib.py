"""ONNX Runtime's own ops: their types are those of a real run, and their costs their twins'."""

import numpy as np
import onnx
import pytest

import graphlab as gl

ort = pytest.importorskip("onnxruntime")

SCALE, ZERO = np.float32(0.1), np.uint8(3)
Q = (SCALE, ZERO)


def floats(*shape):
    return np.ones(shape, np.float32)


def bytes_(*shape):
    return np.ones(shape, np.uint8)


def ints(*shape):
    return np.zeros(shape, np.int32)


def case(op, inputs, flops, parameters, outputs=1, fed=(0,), **attributes):
    """The inputs at the ports `fed` are the model's, and the others its weights."""
    domain, _, name = op.rpartition("::") if "::" in op else ("com.microsoft", "", op)
    names = ["" if value is None else f"in{port}" for port, value in enumerate(inputs)]
    results = [f"out{port}" if port in np.r_[outputs] or outputs == 1 else "" for port in range(4)]
    results = results[: np.max(outputs) + 1 if outputs != 1 else 1]
    tensors = {
        n: onnx.numpy_helper.from_array(np.array(v), n)
        for n, v in zip(names, inputs, strict=True)
        if n
    }
    feeds = {names[port]: np.array(inputs[port]) for port in fed}
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node(name, names, results, "node", domain=domain, **attributes)],
        "g",
        [
            onnx.helper.make_tensor_value_info(n, tensors[n].data_type, tensors[n].dims)
            for n in feeds
        ],
        [onnx.ValueInfoProto(name=result) for result in results if result],
        [tensor for n, tensor in tensors.items() if n not in feeds],
    )
    versions = {"": 16, "com.microsoft": 1, "com.microsoft.nchwc": 1}
    imports = [onnx.helper.make_opsetid(*entry) for entry in versions.items()]
    model = onnx.helper.make_model(graph, opset_imports=imports, ir_version=10)
    return pytest.param(model, feeds, flops, parameters, id=op)


BLOCKED = "com.microsoft.nchwc::"
IMAGE, LAST, STEPS = bytes_(1, 4, 6, 6), bytes_(1, 6, 6, 4), floats(2, 5, 16)
WINDOW = {"kernel_shape": [2, 2], "strides": [2, 2]}
ALL = (0, 1, 2)
CASES = [
    case(
        "FusedConv",
        [floats(1, 4, 6, 6), floats(5, 4, 3, 3), floats(5)],
        2 * 4 * 180,
        185,
        activation="Relu",
        strides=[2, 2],
    ),
    case(
        "QLinearConv",
        [LAST, *Q, bytes_(5, 4, 3, 3), floats(5), bytes_(5), *Q, ints(5)],
        2 * 16 * 180,
        185,
        channels_last=1,
    ),
    case(
        "::QLinearConv",
        [IMAGE, *Q, bytes_(5, 4, 3, 3), floats(5), bytes_(5), *Q, ints(5)],
        2 * 16 * 180,
        185,
    ),
    case(
        "FusedGemm",
        [floats(7, 3), floats(5, 7)],
        2 * 105,
        35,
        transA=1,
        transB=1,
        activation="Relu",
    ),
    case("QGemm", [bytes_(3, 7), *Q, bytes_(7, 5), floats(5), bytes_(5), ints(5), *Q], 2 * 105, 40),
    case("QGemm", [bytes_(3, 7), *Q, bytes_(5, 7), *Q], 2 * 105, 35, transB=1),
    case("FusedMatMul", [floats(2, 3, 7), floats(5, 7)], 4 * 105, 35, transB=1),
    case("FusedMatMul", [floats(3, 2, 7), floats(2, 7, 5)], 4 * 105, 70, transBatchA=1),
    case(
        "FusedMatMul",
        [floats(7, 2, 3), floats(5, 2, 7)],
        4 * 105,
        70,
        transBatchA=1,
        transA=1,
        transBatchB=1,
        transB=1,
    ),
    case(
        "DynamicQuantizeMatMul",
        [floats(2, 3, 7), bytes_(7, 5), floats(5), bytes_(5), floats(5)],
        4 * 105,
        40,
    ),
    case(
        "MatMulIntegerToFloat",
        [bytes_(3, 7), bytes_(7, 5), SCALE, floats(5), ZERO, bytes_(5)],
        2 * 105,
        35,
    ),
    case(
        "MatMulNBits",
        [floats(4, 64), bytes_(32, 2, 16), floats(32, 2), bytes_(32, 1)],
        8 * 2048,
        2048,
        K=64,
        N=32,
        bits=4,
        block_size=32,
    ),
    case(
        "GatherBlockQuantized",
        [bytes_(10, 16), ints(2, 3), floats(10, 1)],
        2 * 192,
        320,
        fed=[1],
        block_size=32,
    ),
    case(
        "DynamicQuantizeLSTM",
        [
            floats(5, 2, 3),
            bytes_(1, 3, 16),
            bytes_(1, 4, 16),
            *[None] * 5,
            floats(1),
            bytes_(1),
            floats(1),
            bytes_(1),
        ],
        20 * 112,
        112,
        ALL,
        hidden_size=4,
    ),
    case(
        "Attention",
        [STEPS, floats(16, 40), floats(40)],
        20 * (640 + 5 * 24),
        680,
        num_heads=2,
        qkv_hidden_sizes=[16, 16, 8],
    ),
    case(
        "Attention",
        [STEPS, floats(16, 48), floats(48), None, floats(2, 2, 2, 3, 8)],
        20 * (768 + 8 * 32),
        816,
        (0, 1),
        (0, 4),
        num_heads=2,
    ),
    case(
        "QAttention",
        [STEPS.astype("u1"), bytes_(16, 48), floats(48), SCALE, floats(48)],
        20 * (768 + 5 * 32),
        816,
        num_heads=2,
    ),
    case(
        "MultiHeadAttention",
        [STEPS, floats(2, 7, 16), floats(2, 7, 8)],
        20 * 7 * 24,
        0,
        fed=ALL,
        num_heads=2,
    ),
    case(
        "MultiHeadAttention",
        [STEPS, *[floats(2, 2, 7, 8)] * 2],
        20 * 7 * 32,
        0,
        fed=ALL,
        num_heads=2,
    ),
    case(
        "MultiHeadAttention",
        [*[STEPS] * 3, *[None] * 3, *[floats(2, 2, 3, 8)] * 2],
        20 * 8 * 32,
        0,
        ALL,
        (*ALL, 6, 7),
        num_heads=2,
    ),
    case(
        "GroupQueryAttention",
        [
            floats(1, 1, 32),
            *[floats(1, 1, 16)] * 2,
            *[floats(1, 2, 3, 8)] * 2,
            ints(1) + 3,
            np.int32(4),
        ],
        2 * 4 * 64,
        0,
        ALL,
        range(6),
        num_heads=4,
        kv_num_heads=2,
    ),
    case(
        "GroupQueryAttention",
        [floats(1, 5, 64), *[None] * 4, ints(1) + 4, np.int32(5)],
        10 * 5 * 64,
        0,
        ALL,
        (0, 5),
        num_heads=4,
        kv_num_heads=2,
    ),
    case(
        "RotaryEmbedding", [STEPS, np.zeros((2, 5), "i8"), floats(9, 4), floats(9, 4)], 3 * 160, 72
    ),
    case("::LayerNormalization", [STEPS, floats(16)], 7 * 160, 16),
    case("::SimplifiedLayerNormalization", [STEPS, floats(16)], 4 * 160, 16),
    case(
        "SkipLayerNormalization",
        [STEPS, STEPS, floats(16), floats(16)],
        8 * 160,
        32,
        (0, 3),
        (0, 1),
    ),
    case(
        "SkipSimplifiedLayerNormalization", [STEPS, STEPS, floats(16)], 5 * 160, 16, (0, 3), (0, 1)
    ),
    case(
        "EmbedLayerNormalization",
        [ints(2, 5), None, floats(9, 16), floats(8, 16), None, floats(16), floats(16)],
        9 * 160,
        19 * 16,
        ALL,
    ),
    case("BiasGelu", [STEPS, floats(16)], 160, 16),
    case("QuickGelu", [STEPS], 160, 0),
    case("QLinearAdd", [bytes_(4, 1), *Q, bytes_(3), *Q, *Q], 12, 3),
    case("QLinearSigmoid", [IMAGE, *Q, *Q], 144, 0),
    case("QLinearSoftmax", [IMAGE, *Q, *Q], 5 * 144, 0, opset=13),
    case("QLinearWhere", [np.ones((4, 1), bool), bytes_(3), *Q, bytes_(3), *Q, *Q], 12, 6),
    case("QLinearConcat", [*Q, IMAGE, *Q, IMAGE, *Q], 0, 0, fed=(2, 5), axis=1),
    case("QLinearAveragePool", [LAST, *Q, *Q], 144, 0, channels_last=1, **WINDOW),
    case("QLinearGlobalAveragePool", [IMAGE, *Q, *Q], 144, 0),
    case("NhwcMaxPool", [LAST], 144, 0, **WINDOW),
    case("QuantizeLinear", [STEPS, SCALE], 2 * 160, 0),
    case("DequantizeLinear", [IMAGE, floats(4), bytes_(4)], 2 * 144, 0, axis=1),
    case(f"{BLOCKED}Conv", [floats(1, 16, 6, 6), floats(32, 16, 3, 3)], 2 * 16 * 4608, 4608),
    case(f"{BLOCKED}MaxPool", [floats(1, 16, 6, 6)], 576, 0, **WINDOW),
    case(f"{BLOCKED}GlobalAveragePool", [floats(1, 16, 6, 6)], 576, 0),
    case(f"{BLOCKED}ReorderInput", [floats(1, 6, 6, 16)], 0, 0, channels_last=1),
    case(f"{BLOCKED}ReorderOutput", [floats(1, 16, 6, 6)], 0, 0, channels=10, channels_last=1),
    case(f"{BLOCKED}Upsample", [floats(1, 16, 6, 6)], 0, 0, scales=[1, 1, 2, 3]),
]


@pytest.mark.parametrize(("proto", "feeds", "flops", "parameters"), CASES)
def test_types_and_costs(proto, feeds, flops, parameters):
    model = gl.load(proto)
    totals = gl.costs(model).attrs
    assert (totals["flops"], totals["parameters"]) == (flops, parameters)
    assert gl.analysis.summary(model).parameters == parameters

    node = proto.graph.node[0]
    if not any(k.domain == node.domain for k in ort.capi._pybind_state.get_all_opkernel_def()):
        pytest.skip("This processor has no such kernels.")
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    values = ort.InferenceSession(proto.SerializeToString(), options).run(None, feeds)
    types = gl.tensors(model).set_index("name").loc[[name for name in node.output if name]]
    assert list(zip(types["dtype"], types["shape"], strict=True)) == [
        (value.dtype.name, value.shape) for value in values
    ]


def test_a_malformed_node_has_unknown_costs():
    proto = case("Attention", [STEPS, floats(16)], 0, 0, num_heads=0).values[0]
    assert gl.costs(gl.load(proto)).attrs["flops"] is None
