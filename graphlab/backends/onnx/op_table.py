"""What each of ONNX's ops means."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from graphlab import ops
from graphlab.backends.onnx import contrib
from graphlab.backends.onnx.values import DTYPE_NAMES
from graphlab.core.meaning.dialect import (
    Facts,
    Fields,
    NotPlainError,
    Row,
    inputs,
    integers,
    like,
    means,
    named_alike,
    op_table,
    optional,
    required,
)
from graphlab.ops import Node
from graphlab.ops import counting as count
from graphlab.ops.counting import Operands

_Fields = Sequence[Any]
_FIRST_WITH_BROADCASTING = 7  # Before it, attributes chose broadcasting and test mode.
_FIRST_WITH_SOFTMAX_AXIS = 13


def _listed(node: Node, name: str, port: int, facts: Facts) -> tuple[int, ...] | None:
    """Read numbers that older opsets give as an attribute, and newer ones as an input."""
    if name in node.attributes:
        return tuple(node.attributes[name])
    return None if optional(node, port) is None else integers(node, port, facts)


def _rank(node: Node, facts: Facts) -> int:
    if (rank := facts.type(required(node, 0)).rank) is None:
        raise NotPlainError
    return rank


def _gemm(node: Node, facts: Facts) -> _Fields:
    found = node.attributes
    transposed = (bool(found.get(name)) for name in ("transA", "transB"))
    factors = (found.get(name, 1.0) for name in ("alpha", "beta"))
    return *inputs(2)(node, facts), optional(node, 2), *transposed, *factors


def _conv(node: Node, facts: Facts) -> _Fields:
    return *inputs(2)(node, facts), optional(node, 2), 1, (0,)


def _conv_transpose(node: Node, facts: Facts) -> _Fields:
    groups = node.attributes.get("group", 1)
    return *inputs(2)(node, facts), optional(node, 2), 1, (1,), True, groups


def _batch_norm(node: Node, facts: Facts) -> _Fields:
    found = node.attributes
    if not found.get("spatial", 1):
        raise NotPlainError
    training = bool(found.get("training_mode")) or node.outputs > 1
    return *inputs(5)(node, facts), found.get("epsilon", 1e-5), 1, training


def _dropout(node: Node, facts: Facts) -> _Fields:
    return required(node, 0), optional(node, 1) or np.array(node.attributes.get("ratio", 0.5))


def _reshape(node: Node, facts: Facts) -> _Fields:
    return *inputs(2)(node, facts), not node.attributes.get("allowzero")


def _squeeze(node: Node, facts: Facts) -> _Fields:
    if (axes := _listed(node, "axes", 1, facts)) == ():  # Runtimes disagree on an empty list.
        raise NotPlainError
    return required(node, 0), axes


def _unsqueeze(node: Node, facts: Facts) -> _Fields:
    if (axes := _listed(node, "axes", 1, facts)) is None:
        raise NotPlainError
    return required(node, 0), axes


def _transpose(node: Node, facts: Facts) -> _Fields:
    order = node.attributes.get("perm") or range(_rank(node, facts))[::-1]
    return required(node, 0), tuple(order)


def _slice(node: Node, facts: Facts) -> _Fields:
    starts, ends, axes, steps = (
        _listed(node, name, port, facts)
        for port, name in enumerate(("starts", "ends", "axes", "steps"), start=1)
    )
    if starts is None or ends is None:
        raise NotPlainError
    axes, steps = axes or tuple(range(len(starts))), steps or (1,) * len(starts)
    rank = _rank(node, facts) if min(axes, default=0) < 0 else max(axes, default=0) + 1
    if rank > 64:
        raise NotPlainError
    index = [slice(None)] * rank
    for start, end, axis, step in zip(starts, ends, axes, steps, strict=True):
        if step < 0 and (start < -1 or end >= 2**31 - 1):  # Here ONNX does not clamp as numpy does.
            raise NotPlainError
        index[axis] = slice(start, end, step)
    return required(node, 0), tuple(index)


def _pad(node: Node, facts: Facts) -> _Fields:
    return required(node, 0), optional(node, 1) or np.array(node.attributes["pads"])


def _fill(node: Node, facts: Facts) -> _Fields:
    value = node.attributes.get("value", np.zeros((), np.float32))
    return required(node, 0), np.reshape(value, ())


def _product(node: Node, facts: Facts) -> _Fields:
    if _rank(node, facts) != 1 or node.attributes.get("noop_with_empty_axes"):
        raise NotPlainError
    return [required(node, 0)]


def _two(node: Node, facts: Facts) -> _Fields:
    if len(node.inputs) != 2:
        raise NotPlainError
    return inputs(2)(node, facts)


def _silu(node: Node, facts: Facts) -> _Fields:
    if node.attributes.get("alpha", 1) != 1:
        raise NotPlainError
    return [required(node, 0)]


def _gelu(node: Node, facts: Facts) -> _Fields:
    return required(node, 0), {"none": False, "tanh": True}[
        node.attributes.get("approximate", "none")
    ]


def _reduce(node: Node, facts: Facts) -> _Fields:
    of_no_axes = () if node.attributes.get("noop_with_empty_axes") else None
    axes = _listed(node, "axes", 1, facts) or of_no_axes
    return required(node, 0), axes, bool(node.attributes.get("keepdims", 1))


def _old_softmax(node: Node, facts: Facts) -> _Fields:
    """It runs over all axes from its `axis` on."""
    if (axis := node.attributes.get("axis", 1)) != -1 and axis != _rank(node, facts) - 1:
        raise NotPlainError
    return required(node, 0), axis


def _norm(has_offset: bool) -> Fields:
    def fields(node: Node, facts: Facts) -> _Fields:
        found = node.attributes
        if found.get("stash_type", 1) != 1:
            raise NotPlainError
        offset = [optional(node, 2)] if has_offset else []
        return *inputs(2)(node, facts), *offset, found.get("axis", -1), found.get("epsilon", 1e-5)

    return fields


def _rotary_embedding(node: Node, facts: Facts) -> _Fields:
    found = node.attributes
    sizes = (found.get(name) or None for name in ("num_heads", "rotary_embedding_dim"))
    return *inputs(3)(node, facts), optional(node, 3), bool(found.get("interleaved")), *sizes


def _attention(node: Node, facts: Facts) -> _Fields:
    found = node.attributes
    has_window = any(found.get(f"{side}_window_size", -1) >= 0 for side in ("left", "right"))
    if has_window or found.get("softcap") or "softmax_precision" in found or optional(node, 6):
        raise NotPlainError
    operands = *inputs(3)(node, facts), *(optional(node, port) for port in (3, 4, 5))
    heads = found.get("q_num_heads"), found.get("kv_num_heads")
    if any(heads) and facts.type(required(node, 0)).rank == 4:
        heads = None, None  # They only repeat what the operands' own axes say.
    return *operands, found.get("scale"), bool(found.get("is_causal")), *heads


def _attention_flops(node: Operands) -> int:
    """It also counts the variants that `_attention` refuses. Input 4 has the earlier keys."""
    keys = node.input(1)[-2] + (node.input(4)[-2] if node.has(4) else 0)
    return 2 * keys * (node.read(0) + node.written())


def _split(node: Node, facts: Facts) -> _Fields:
    parts = _listed(node, "split", 1, facts) or node.outputs
    return required(node, 0), node.attributes.get("axis", 0), parts


def _dropout_flops(node: Operands) -> int:
    """Outside training it hands on its input. In training it draws, compares and scales."""
    return 3 * node.written() if node.has(2) and node.value(node.inputs[2]).any() else 0


def _scatter_flops(node: Operands) -> int:
    return 0 if node.attributes.get("reduction", "none") == "none" else node.read(2)


def _scan(node: Node, facts: Facts) -> _Fields:
    if None in node.inputs:  # Opset 8 leaves out input 0, and scans by batch.
        raise NotPlainError
    return node.inputs[-1], (node.attributes.get("scan_input_axes") or [0])[-1]


TABLE = op_table(
    {
        **named_alike("Neg Abs Floor Sqrt Reciprocal Exp Log Sin Cos Erf IsNaN Not Relu Sigmoid"),
        **named_alike("Tanh Add Sub Mul Div Pow Equal Greater Less And Or Where MatMul"),
        **named_alike("Expand Tile Size Range"),
        "GreaterOrEqual": means(ops.GreaterEqual),
        "LessOrEqual": means(ops.LessEqual),
        "Max": means(ops.Maximum, _two, flops=count.variadic),
        "Min": means(ops.Minimum, _two, flops=count.variadic),
        "Sum": means(ops.AddN, lambda node, _: [node.inputs]),
        "Mean": like(ops.Elementwise, flops=lambda node: len(node.inputs) * node.written()),
        "Acos Acosh Asin Asinh Atan Atanh Ceil Cosh Expm1 IsInf Log1p Round Sign "
        "Sinh Tan Xor CumProd CumSum "
        "Bernoulli RandomNormal RandomNormalLike RandomUniform RandomUniformLike": like(
            ops.Elementwise
        ),
        "BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor": like(ops.Bitwise),
        "Clip": like(ops.Bounded),
        "Mod": like(ops.Remainder),
        "BitCast": like(ops.Bitcast),
        "Swish": means(ops.Silu, _silu),
        "Gelu": means(ops.Gelu, _gelu),
        "Celu Elu HardSigmoid HardSwish LeakyRelu Mish PRelu Selu Softplus Softsign "
        "Shrink ThresholdedRelu": like(ops.Activation),
        "Cast": means(ops.Cast, lambda n, _: (required(n, 0), DTYPE_NAMES[n.attributes["to"]])),
        "CastLike": means(ops.Cast, lambda n, f: (required(n, 0), f.type(required(n, 1)).dtype)),
        "QuantizeLinear": like(ops.Quantize, weights=[0]),
        # It first finds the minimum and the maximum.
        "DynamicQuantizeLinear": like(ops.Quantize, flops=count.per_input(4)),
        "DequantizeLinear": like(ops.Dequantize, weights=[0]),
        "Dropout": means(ops.Dropout, _dropout, flops=_dropout_flops),
        # Layers
        "Gemm": means(ops.MatMul, _gemm),
        "MatMulInteger": like(ops.MatMul, weights=[0, 1]),
        "QLinearMatMul": like(ops.MatMul, weights=[0, 3]),
        "Conv": means(ops.Conv, _conv),
        "ConvTranspose": means(ops.Conv, _conv_transpose),
        "ConvInteger": like(ops.Conv, weights=[1]),
        "DeformConv": like(ops.Conv),
        "QLinearConv": like(ops.Conv, lambda n, _: (n.inputs[0], n.inputs[3]), weights=[3, 8]),
        "Einsum": like(ops.Layer, flops=count.einsum),
        "LSTM GRU RNN": like(ops.Layer, flops=count.recurrent(1, 2)),
        "Attention": means(ops.Attention, _attention, flops=_attention_flops),
        "RotaryEmbedding": means(ops.RotaryEmbedding, _rotary_embedding),
        "BatchNormalization": means(ops.BatchNorm, _batch_norm),
        "LayerNormalization": means(ops.LayerNorm, _norm(has_offset=True)),
        "RMSNormalization": means(ops.RMSNorm, _norm(has_offset=False)),
        "InstanceNormalization GroupNormalization MeanVarianceNormalization": like(
            ops.Normalization
        ),
        "LpNormalization": like(ops.RMSNorm),
        "LRN": like(ops.Normalization, flops=count.local_response(lambda n: n.attributes["size"])),
        "Softmax": means(ops.Softmax, inputs(1, axis=-1)),
        "LogSoftmax SoftmaxCrossEntropyLoss": like(ops.Softmax),
        # Reductions
        "ReduceSum": means(ops.ReduceSum, _reduce),
        "ReduceMean": means(ops.ReduceMean, _reduce),
        "ReduceMax": means(ops.ReduceMax, _reduce),
        "ReduceMin": means(ops.ReduceMin, _reduce),
        "ReduceProd": means(ops.Product, _product),
        "ArgMax ArgMin ReduceLogSum GlobalAveragePool GlobalMaxPool Hardmax NonZero": like(
            ops.Reduction
        ),
        "ReduceL1 ReduceL2 ReduceSumSquare ReduceLogSumExp GlobalLpPool": like(
            ops.Reduction, flops=count.per_input(2)
        ),
        "AveragePool MaxPool LpPool": like(
            ops.Reduction, flops=count.pooling(lambda node: node.attributes["kernel_shape"])
        ),
        "MaxRoiPool RoiAlign": like(ops.Reduction, flops=count.unknown),
        # Moving data
        "Reshape": means(ops.Reshape, _reshape),
        "Flatten": means(ops.Flatten, inputs(1, axis=1)),
        "Squeeze": means(ops.Squeeze, _squeeze),
        "Unsqueeze": means(ops.Unsqueeze, _unsqueeze),
        "Transpose": means(ops.Transpose, _transpose),
        "Concat": means(ops.Concat, lambda node, _: (node.inputs, node.attributes["axis"])),
        "Split": means(ops.Split, _split),
        "Slice": means(ops.Slice, _slice),
        "Gather": means(ops.Gather, inputs(2, axis=0)),
        "GatherElements GatherND": like(ops.Lookup),
        "Pad": means(ops.Pad, _pad),
        "DepthToSpace SpaceToDepth Compress ReverseSequence CenterCropPad MaxUnpool TensorScatter "
        "SplitToSequence ConcatFromSequence": like(ops.Movement),
        "Scatter ScatterElements ScatterND": like(ops.Movement, flops=_scatter_flops),
        "Resize Upsample": like(ops.Movement, flops=count.resize, weights=[0]),
        "ConstantOfShape": means(ops.Fill, _fill),
        "Shape": means(ops.Shape, inputs(1, start=None, end=None)),
        "Loop": like(ops.Loop),
        "Scan": like(ops.Scan, _scan),
        "OneHot EyeLike Trilu SequenceAt SequenceConstruct SequenceEmpty SequenceErase "
        "SequenceInsert SequenceLength Optional OptionalGetElement OptionalHasElement "
        "ZipMap": like(ops.Bookkeeping),
    }
)


@cache
def table_at(opset: int) -> dict[str, Row]:
    table = contrib.rows() | TABLE
    if opset < _FIRST_WITH_BROADCASTING:
        return {op: row._replace(is_exact=False) for op, row in table.items()}
    if opset < _FIRST_WITH_SOFTMAX_AXIS:
        table["Softmax"] = means(ops.Softmax, _old_softmax)
    return table
