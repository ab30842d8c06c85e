"""The ops that ONNX Runtime fuses and quantizes to: their rows in the op table, and their types.

ONNX's inference does not know them. Most have the shape of a standard op on some of their inputs.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from onnx import NodeProto, defs

from graphlab import ops
from graphlab.backends.onnx.node_types import REFUSALS, infer_outputs
from graphlab.backends.onnx.ops import op_label
from graphlab.backends.onnx.protos import domain_of
from graphlab.backends.onnx.values import decode_attribute, encode_attribute
from graphlab.core.meaning.dialect import BROKEN, Facts, NotPlainError, Row, like
from graphlab.core.types import UNKNOWN, Array, Shape, Size, TensorType
from graphlab.ops import Node
from graphlab.ops import counting as count
from graphlab.ops.counting import Formula, Operands

_TWINS_OPSET = 17  # The last in which a ReduceMean has its axes as an attribute.
_WIDEST_BLOCK = 16  # NCHWc pads the channels to blocks of 8 or 16, depending on the processor.


class _Call(NamedTuple):
    attributes: Mapping[str, Any]
    inputs: Sequence[TensorType | None]
    values: Sequence[Array | None]

    def type(self, port: int) -> TensorType | None:
        return self.inputs[port] if port < len(self.inputs) else None

    def shape(self, port: int) -> Shape:
        if (known := self.type(port)) is None or known.shape is None:
            raise NotPlainError
        return known.shape


_Shapes: TypeAlias = Callable[[_Call], Sequence[Shape | None]]


class _Contrib(NamedTuple):
    row: Row
    shapes: _Shapes
    dtype_port: int = 0
    """The input whose dtype the outputs have. If it is left out, they are float32."""


def _same(call: _Call) -> list[Shape]:
    return [call.shape(0)]


def _twin(op: str, ports: Sequence[int] | slice = (0,)) -> _Shapes:
    """It has the shape of a standard op on these inputs, with the attributes that both have."""

    def shapes(call: _Call) -> list[Shape | None]:
        chosen = range(len(call.inputs))[ports] if isinstance(ports, slice) else ports
        given = [call.shape(port) for port in chosen]
        if is_last := call.attributes.get("channels_last"):
            given[0] = _channels_first(given[0])
        shape = _standard_shape(op, given, call.attributes)
        return [_channels_last(shape) if shape and is_last else shape]

    return shapes


def _standard_shape(op: str, given: list[Shape], attributes: Mapping[str, Any]) -> Shape | None:
    known = defs.get_schema(op, _TWINS_OPSET).attributes.keys() & attributes.keys()
    node = NodeProto(op_type=op, attribute=[encode_attribute(k, attributes[k]) for k in known])
    types = [TensorType("float32", shape) for shape in given]
    if op == "Where":
        types[0] = TensorType("bool", given[0])
    values = [None] * len(types)
    (output,) = infer_outputs(node, {"": _TWINS_OPSET}, types, values, 1)
    return output.shape


def _channels_first(shape: Shape) -> Shape:
    return shape[0], shape[-1], *shape[1:-1]


def _channels_last(shape: Shape) -> Shape:
    return shape[0], *shape[2:], shape[1]


def _numbers(function: Callable[..., int], *sizes: Size) -> Size:
    return function(*sizes) if all(isinstance(size, int) for size in sizes) else None


# Products


def _fused_product(call: _Call) -> list[Shape | None]:
    operands = []
    for port, side in enumerate("AB"):
        shape = call.shape(port)
        if call.attributes.get(f"transBatch{side}"):
            shape = *shape[1:-1], shape[0], shape[-1]
        if call.attributes.get(f"trans{side}") and len(shape) > 1:
            shape = *shape[:-2], shape[-1], shape[-2]
        operands.append(shape)
    return [_standard_shape("MatMul", operands, {})]


def _product_flops(node: Operands) -> int:
    shape, found = node.input(0), node.attributes
    is_transposed = found.get("transA") and len(shape) > 1
    inner = shape[(0 if found.get("transBatchA") else -2) if is_transposed else -1]
    return 2 * node.written() * inner


def _product(*weights: int) -> Row:
    return like(ops.MatMul, flops=_product_flops, weights=weights or None)


def _conv(kernel: int, *weights: int) -> Row:
    def fields(node: Node, facts: Facts) -> Sequence[Any]:
        channel_axis = -1 if node.attributes.get("channels_last") else 1
        return node.inputs[0], node.inputs[kernel], None, channel_axis

    return like(ops.Conv, fields, weights=weights or None)


def _packed_matrix(node: Operands) -> int:
    return int(node.attributes["K"] * node.attributes["N"])


def _per_byte(dtype: str | None, attributes: Mapping[str, Any]) -> int:
    return 8 // int(attributes.get("bits", 4)) if dtype == "uint8" else 1


def _packed_table(node: Operands) -> int:
    return node.read(0) * _per_byte(node.dtype(0), node.attributes)


def _packed_lookup(call: _Call) -> list[Shape | None]:
    *rows, width = call.shape(0)
    per_byte = _per_byte((call.type(0) or UNKNOWN).dtype, call.attributes)
    table = *rows, _numbers(lambda stored: stored * per_byte, width)
    axis = call.attributes.get("gather_axis", 0) % len(table)
    return [(*table[:axis], *call.shape(1), *table[axis + 1 :])]


def _lstm(call: _Call) -> list[Shape]:
    steps, batch, _ = call.shape(0)
    state = call.shape(1)[0], batch, call.attributes["hidden_size"]
    return [(steps, *state), state, state]


# Attention. Its FLOPs are those of its matrix products, as for the standard op.


def _widths(attributes: Mapping[str, Any], total: Size) -> Sequence[Size]:
    """Of the queries, keys and values that one matrix projects to."""
    return attributes.get("qkv_hidden_sizes") or [_numbers(lambda n: n // 3, total)] * 3


def _projecting_attention(past: int, *weights: int) -> _Contrib:
    def shapes(call: _Call) -> list[Shape | None]:
        (batch, steps, _), heads = call.shape(0), call.attributes["num_heads"]
        width = _widths(call.attributes, call.shape(1)[1])[2]
        keys = _numbers(int.__add__, call.shape(past)[3], steps) if call.type(past) else steps
        present = 2, batch, heads, keys, _numbers(int.__floordiv__, width, heads)
        is_shared = call.attributes.get("past_present_share_buffer")
        return [(batch, steps, width), call.shape(past) if is_shared else present]

    def flops(node: Operands) -> int:
        if node.attributes.get("past_present_share_buffer"):  # The data says how much is filled.
            raise NotPlainError
        (batch, steps, _), widths = node.input(0), _widths(node.attributes, node.input(1)[1])
        keys = steps + (node.input(past)[3] if node.has(past) else 0)
        return 2 * batch * steps * (node.read(1) + keys * (int(widths[0] or 0) + node.output()[2]))

    return _Contrib(
        like(ops.Layer, flops=flops, weights=weights or None), shapes, 2 if weights else 0
    )


def _multi_head_attention(call: _Call) -> list[Shape | None]:
    """Keys and values are (batch, steps, width), or (batch, heads, steps, size), or packed."""
    query, heads = call.shape(0), call.attributes["num_heads"]
    key, value = (call.shape(max(p for p in range(last + 1) if call.type(p))) for last in (1, 2))
    steps = key[2 if len(key) == 4 else 1]
    if call.type(6):
        steps = None if call.type(8) else _numbers(int.__add__, call.shape(6)[2], steps)
    sizes = [s[-1] if len(s) > 3 else _numbers(int.__floordiv__, s[2], heads) for s in (key, value)]
    output = query[0], query[1], _numbers(int.__mul__, sizes[1], heads)
    return [output, *((query[0], heads, steps, size) for size in sizes)]


def _multi_head_flops(node: Operands) -> int:
    query, key = node.input(0), node.input(1 if node.has(1) else 0)
    if node.has(8):  # The past is a buffer, and the data says how much is filled.
        raise NotPlainError
    keys = key[2 if len(key) == 4 else 1] + (node.input(6)[2] if node.has(6) else 0)
    return 2 * keys * (math.prod(query) // (3 if len(query) == 5 else 1) + node.written())


def _group_query_attention(call: _Call) -> list[Shape | None]:
    """Without input 1, the queries, keys and values are packed in input 0."""
    batch, steps, width = call.shape(0)
    heads, key_heads = call.attributes["num_heads"], call.attributes["kv_num_heads"]
    size = _numbers(int.__floordiv__, width, heads if call.type(1) else heads + 2 * key_heads)
    total = None if (given := call.values[6]) is None else int(given.item())
    keys = _numbers(max, total, call.shape(3)[2] if call.type(3) else 0)
    is_plain = not {"kv_cache_bit_width", "sliding_window_cache"} & call.attributes.keys()
    present = (batch, key_heads, keys, size) if is_plain else None
    return [(batch, steps, _numbers(int.__mul__, size, heads)), present, present]


# Others


def _with_sum(call: _Call) -> list[Shape | None]:
    return [call.shape(0), None, None, call.shape(0)]


def _embeddings(call: _Call) -> list[Shape | None]:
    embedded = *call.shape(0), call.shape(2)[1]
    return [embedded, call.shape(0)[:1], embedded]


def _to_blocks(call: _Call) -> list[Shape]:
    shape = call.shape(0)
    batch, channels, *image = (
        _channels_first(shape) if call.attributes.get("channels_last") else shape
    )
    is_whole = isinstance(channels, int) and channels % _WIDEST_BLOCK == 0
    return [(batch, channels if is_whole else None, *image)]


def _from_blocks(call: _Call) -> list[Shape]:
    batch, _, *image = call.shape(0)
    shape = batch, call.attributes["channels"], *image
    return [_channels_last(shape) if call.attributes.get("channels_last") else shape]


def _upsampled(call: _Call) -> list[Shape]:
    pairs = zip(call.shape(0), call.attributes["scales"], strict=True)
    return [
        tuple(size if scale == 1 else _numbers(int.__mul__, size, scale) for size, scale in pairs)
    ]


def _normalization(flops: Formula, *weights: int) -> Row:
    return like(ops.Normalization, flops=flops, weights=weights or None)


_POOL = like(ops.Reduction, flops=count.pooling(lambda node: node.attributes["kernel_shape"]))
_CONV = _Contrib(_conv(1), _twin("Conv", (0, 1)))
_OPS: dict[str, dict[str, _Contrib]] = {
    "": {
        "LayerNormalization": _Contrib(like(ops.Normalization), _same, 1),  # Before opset 17.
        "SimplifiedLayerNormalization": _Contrib(like(ops.RMSNorm), _same, 1),
        "MemcpyFromHost MemcpyToHost": _Contrib(like(ops.Bookkeeping), _same),
    },
    "com.microsoft": {
        "FusedConv": _CONV,
        "QLinearConv": _Contrib(_conv(3, 3, 8), _twin("Conv", (0, 3)), 7),
        "FusedGemm": _Contrib(_product(), _twin("Gemm", (0, 1))),
        "QGemm": _Contrib(_product(0, 3, 6), _twin("Gemm", (0, 3)), 8),
        "FusedMatMul FusedMatMulActivation TransposeMatMul": _Contrib(_product(), _fused_product),
        "DynamicQuantizeMatMul": _Contrib(_product(0, 1, 4), _fused_product),
        "MatMulIntegerToFloat": _Contrib(_product(0, 1, 6), _fused_product, 2),
        "MatMulNBits MatMulBnb4": _Contrib(
            like(ops.MatMul, weights={1: _packed_matrix, 5: None}),
            lambda call: [(*call.shape(0)[:-1], call.attributes["N"])],
        ),
        "GatherBlockQuantized": _Contrib(
            like(ops.Lookup, flops=count.per_output(2), weights={0: _packed_table}),
            _packed_lookup,
            2,
        ),
        "DynamicQuantizeLSTM": _Contrib(
            like(ops.Layer, flops=count.recurrent(1, 2), weights=[1, 2, 3, 7]), _lstm
        ),
        "Attention": _projecting_attention(4),
        "QAttention": _projecting_attention(8, 1, 2),
        "MultiHeadAttention": _Contrib(
            like(ops.Layer, flops=_multi_head_flops), _multi_head_attention
        ),
        "GroupQueryAttention": _Contrib(
            like(ops.Layer, flops=lambda node: 4 * node.output(1)[2] * node.written()),
            _group_query_attention,
        ),
        "MoE QMoE": _Contrib(like(ops.Layer), _same),
        "RotaryEmbedding": _Contrib(like(ops.RotaryEmbedding), _same),
        "SkipLayerNormalization": _Contrib(_normalization(count.per_input(8)), _with_sum),
        "SkipSimplifiedLayerNormalization": _Contrib(_normalization(count.per_input(5)), _with_sum),
        "GroupNorm": _Contrib(like(ops.Normalization), _same),
        "EmbedLayerNormalization": _Contrib(_normalization(count.per_output(9)), _embeddings, 2),
        "QEmbedLayerNormalization": _Contrib(
            _normalization(count.per_output(9), 2, 3, 4, 5, 6), _embeddings, 8
        ),
        "Gelu FastGelu BiasGelu QuickGelu": _Contrib(like(ops.Activation), _same),
        "QLinearSigmoid QLinearLeakyRelu": _Contrib(like(ops.Activation, weights=[0]), _same),
        "BiasSoftmax": _Contrib(like(ops.Softmax), _same),
        "QLinearSoftmax": _Contrib(like(ops.Softmax, weights=[0]), _same),
        "BiasAdd": _Contrib(like(ops.Elementwise, flops=count.per_output(2)), _same),
        "QLinearAdd QLinearMul": _Contrib(
            like(ops.Elementwise, weights=[0, 3]), _twin("Add", (0, 3))
        ),
        "QLinearWhere": _Contrib(
            like(ops.Elementwise, weights=[1, 4]), _twin("Where", (0, 1, 4)), 1
        ),
        "QLinearConcat": _Contrib(like(ops.Movement), _twin("Concat", slice(2, None, 3)), 1),
        "QLinearAveragePool": _Contrib(_POOL._replace(weights={}), _twin("AveragePool")),
        "QLinearGlobalAveragePool": _Contrib(
            like(ops.Reduction, weights=[]), _twin("GlobalAveragePool")
        ),
        "NhwcMaxPool": _Contrib(
            _POOL,
            lambda call: _twin("MaxPool")(
                call._replace(attributes={**call.attributes, "channels_last": 1})
            ),
        ),
        "QuantizeLinear": _Contrib(like(ops.Quantize, weights=[0]), _same, 2),
        "DequantizeLinear": _Contrib(like(ops.Dequantize, weights=[0]), _same, 1),
    },
    "com.microsoft.nchwc": {
        "Conv": _CONV,
        **{op: _Contrib(_POOL, _twin(op)) for op in ("AveragePool", "MaxPool")},
        "GlobalAveragePool GlobalMaxPool": _Contrib(like(ops.Reduction), _twin("GlobalMaxPool")),
        "ReorderInput": _Contrib(like(ops.Movement), _to_blocks),
        "ReorderOutput": _Contrib(like(ops.Movement), _from_blocks),
        "Upsample": _Contrib(like(ops.Movement, flops=count.resize), _upsampled),
    },
}
_BY_NAME = {
    (domain, op): contrib
    for domain, listed in _OPS.items()
    for names, contrib in listed.items()
    for op in names.split()
}


def rows() -> dict[str, Row]:
    return {op_label(*name): contrib.row for name, contrib in _BY_NAME.items()}


def output_types(
    node: NodeProto, inputs: Sequence[TensorType | None], values: Sequence[Array | None], count: int
) -> tuple[TensorType, ...] | None:
    """Return the types of a node's outputs, or None if it is none of these ops."""
    if (contrib := _BY_NAME.get((domain_of(node.domain), node.op_type))) is None:
        return None
    call = _Call({item.name: decode_attribute(item) for item in node.attribute}, inputs, values)
    try:
        shapes = list(contrib.shapes(call))
    except (*BROKEN, *REFUSALS, ZeroDivisionError):
        shapes = []
    left_out = TensorType("uint8" if node.op_type == "QuantizeLinear" else "float32")
    types = [
        TensorType((call.type(contrib.dtype_port) or left_out).dtype, s) for s in shapes or [None]
    ]
    if contrib.shapes is _embeddings and shapes:
        types[1] = TensorType("int32", shapes[1])
    return tuple([*types, *[UNKNOWN] * count][:count])
