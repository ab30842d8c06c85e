"""What each of TFLite's operators means. A quantized one counts as its float twin does."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphlab import ops
from graphlab.backends.tensorflow import op_table as tensorflow
from graphlab.core.graph import Tensor
from graphlab.core.meaning.dialect import (
    Facts,
    Fields,
    NotPlainError,
    inputs,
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
_LSTM_WEIGHTS = (*range(1, 9), 16)  # Four gates, from the input and the state; the projection.
_BACKWARD_LSTM_WEIGHTS = tuple(port + 17 for port in _LSTM_WEIGHTS)


def _activation(node: Node) -> str | None:
    name = node.attributes.get("fused_activation_function", "NONE")
    return None if name == "NONE" else str(name)


def _unfused(node: Node, facts: Facts) -> _Fields:
    if _activation(node):
        raise NotPlainError
    return inputs(2)(node, facts)


def _fully_connected(node: Node, facts: Facts) -> _Fields:
    """It first flattens its input to rows, which is no matrix product unless nothing changes."""
    x, weights = inputs(2)(node, facts)
    shape, kernel = facts.type(x).shape, facts.type(weights).shape
    keeps_axes = shape and (len(shape) == 2 or node.attributes.get("keep_num_dims"))
    if not (shape and kernel and keeps_axes and shape[-1] == kernel[-1]):
        raise NotPlainError
    if node.attributes.get("weights_format", "DEFAULT") != "DEFAULT":
        raise NotPlainError
    return x, weights, optional(node, 2), False, True, 1.0, 1.0, _activation(node)


def _batch_matmul(node: Node, facts: Facts) -> _Fields:
    flags = (bool(node.attributes.get(name)) for name in ("adj_x", "adj_y"))
    return *inputs(2)(node, facts), None, *flags


def _conv(output_axis: int) -> Fields:
    def fields(node: Node, facts: Facts) -> _Fields:
        layout = -1, (output_axis,), False, 1
        return *inputs(2)(node, facts), optional(node, 2), *layout, _activation(node)

    return fields


def _transpose_conv(node: Node, facts: Facts) -> _Fields:
    operands = required(node, 2), required(node, 1), optional(node, 3)
    return *operands, -1, (0,), True, 1, _activation(node)


def _reshape(node: Node, facts: Facts) -> _Fields:
    """Without a vector of int32 for an input, the shape is among the options."""
    shape = optional(node, 1)
    if shape is None or (facts.type(shape).dtype, facts.type(shape).rank) != ("int32", 1):
        shape = np.array(node.attributes["new_shape"], np.int32)
        if not shape.all():
            raise NotPlainError
    return required(node, 0), shape


def _cast(node: Node, facts: Facts) -> _Fields:
    return required(node, 0), facts.type(Tensor(node.id)).dtype


def _concatenation(node: Node, facts: Facts) -> _Fields:
    if _activation(node):
        raise NotPlainError
    return node.inputs, node.attributes.get("axis", 0)


def _gather(node: Node, facts: Facts) -> _Fields:
    if node.attributes.get("batch_dims"):
        raise NotPlainError
    return *inputs(2)(node, facts), node.attributes.get("axis", 0)


def _softmax(node: Node, facts: Facts) -> _Fields:
    if node.attributes.get("beta") != 1:
        raise NotPlainError
    return [required(node, 0)]


def _lstm_flops(node: Operands) -> int:
    """The basic kernel has all of its weights in one matrix."""
    is_basic = node.attributes.get("kernel_type") in ("BASIC", 1)
    return (count.recurrent(2) if is_basic else count.recurrent(*_LSTM_WEIGHTS))(node)


def _window(node: Operands) -> tuple[int, int]:
    return node.attributes["filter_height"], node.attributes["filter_width"]


TABLE = op_table(
    {
        **{f"Flex{op}": row._replace(is_exact=False) for op, row in tensorflow.TABLE.items()},
        **named_alike("Neg Abs Floor Square Sqrt Rsqrt Exp Log Sin Cos Relu Tanh Pow", str.upper),
        **named_alike("Maximum Minimum Equal Greater Less Pad Tile Fill Shape Rank", str.upper),
        "ADD": means(ops.Add, _unfused),
        "SUB": means(ops.Sub, _unfused),
        "MUL": means(ops.Mul, _unfused),
        "DIV": means(ops.Div, _unfused),
        "ADD_N": means(ops.AddN, lambda node, _: [node.inputs]),
        "SQUARED_DIFFERENCE": means(ops.SquaredDifference),
        "GREATER_EQUAL": means(ops.GreaterEqual),
        "LESS_EQUAL": means(ops.LessEqual),
        "LOGICAL_NOT": means(ops.Not),
        "LOGICAL_AND": means(ops.And),
        "LOGICAL_OR": means(ops.Or),
        "SELECT_V2": means(ops.Where),
        "CAST": means(ops.Cast, _cast),
        "RANDOM_UNIFORM": means(ops.RandomUniform),
        "RANGE": means(ops.Range),
        "CEIL ROUND SIGN": like(ops.Unary),
        "ATAN2": like(ops.Binary),
        "BITWISE_XOR FLOOR_DIV RIGHT_SHIFT": like(ops.Bitwise),
        "CUMSUM RANDOM_STANDARD_NORMAL SELECT": like(ops.Elementwise),
        "FLOOR_MOD": like(ops.Remainder),
        "NOT_EQUAL": like(ops.NotEqual),
        "LOGISTIC": means(ops.Sigmoid),
        "GELU": means(ops.Gelu, inputs(1, approximate=False)),
        "ELU HARD_SWISH LEAKY_RELU PRELU RELU6 RELU_0_TO_1 RELU_N1_TO_1": like(ops.Activation),
        "QUANTIZE": like(ops.Quantize),
        "DEQUANTIZE": like(ops.Dequantize),
        "FAKE_QUANT": like(ops.FakeQuantize),
        "BITCAST": like(ops.Bitcast),
        "DENSIFY": like(ops.Densify),
        # Layers. FULLY_CONNECTED flattens its input, so only the weights tell the length of a row.
        "FULLY_CONNECTED": means(
            ops.MatMul, _fully_connected, flops=lambda n: 2 * n.written() * n.input(1)[-1]
        ),
        "BATCH_MATMUL": means(ops.MatMul, _batch_matmul),
        "CONV_2D": means(ops.Conv, _conv(0)),
        "CONV_3D": means(ops.Conv, _conv(4)),
        "DEPTHWISE_CONV_2D": means(ops.Conv, _conv(3)),
        "TRANSPOSE_CONV": means(ops.Conv, _transpose_conv),
        "CONV_3D_TRANSPOSE": like(ops.Conv, _transpose_conv),
        "RNN UNIDIRECTIONAL_SEQUENCE_RNN SVDF": like(ops.Layer, flops=count.recurrent(1, 2)),
        "BIDIRECTIONAL_SEQUENCE_RNN": like(ops.Layer, flops=count.recurrent(1, 2, 5, 6)),
        "LSTM UNIDIRECTIONAL_SEQUENCE_LSTM": like(ops.Layer, flops=_lstm_flops),
        "BIDIRECTIONAL_SEQUENCE_LSTM": like(
            ops.Layer, flops=count.recurrent(*_LSTM_WEIGHTS, *_BACKWARD_LSTM_WEIGHTS)
        ),
        "L2_NORMALIZATION": like(ops.Normalization, flops=ops.RMSNorm.flops),
        "LOCAL_RESPONSE_NORMALIZATION": like(
            ops.Normalization, flops=count.local_response(lambda n: 2 * n.attributes["radius"] + 1)
        ),
        "SOFTMAX": means(ops.Softmax, _softmax),
        "LOG_SOFTMAX": like(ops.Softmax),
        # Reductions
        "SUM": means(ops.ReduceSum, tensorflow.reduce),
        "MEAN": means(ops.ReduceMean, tensorflow.reduce),
        "REDUCE_MAX": means(ops.ReduceMax, tensorflow.reduce),
        "REDUCE_MIN": means(ops.ReduceMin, tensorflow.reduce),
        "REDUCE_PROD": means(ops.Product, tensorflow.product),
        "REDUCE_ALL REDUCE_ANY ARG_MAX ARG_MIN WHERE SEGMENT_SUM UNSORTED_SEGMENT_SUM": like(
            ops.Reduction
        ),
        "AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D": like(ops.Reduction, flops=count.pooling(_window)),
        # Moving data
        "RESHAPE": means(ops.Reshape, _reshape),
        "SQUEEZE": means(ops.Squeeze, tensorflow.squeeze),
        "EXPAND_DIMS": means(ops.Unsqueeze, tensorflow.with_integers),
        "TRANSPOSE": means(ops.Transpose, tensorflow.with_integers),
        "BATCH_TO_SPACE_ND": means(ops.BatchToSpace),
        "CONCATENATION": means(ops.Concat, _concatenation),
        "PACK": means(ops.Stack, tensorflow.stack),
        "SPLIT": means(ops.Split, tensorflow.split),
        "SPLIT_V": means(ops.Split, tensorflow.split_by_size),
        "SLICE": means(ops.Slice, tensorflow.slice_by_size),
        "STRIDED_SLICE": means(ops.Slice, tensorflow.strided_slice),
        "GATHER": means(ops.Gather, _gather),
        "GATHER_ND": like(ops.Lookup),
        "EMBEDDING_LOOKUP": like(ops.Lookup, weights=[1]),
        "PADV2 MIRROR_PAD": means(ops.Pad),
        "BROADCAST_TO": means(ops.Expand),
        "DEPTH_TO_SPACE DYNAMIC_UPDATE_SLICE RESIZE_NEAREST_NEIGHBOR REVERSE_SEQUENCE REVERSE_V2 "
        "SPACE_TO_BATCH_ND SPACE_TO_DEPTH UNPACK": like(ops.Movement),
        "RESIZE_BILINEAR": like(ops.Movement, flops=count.linear_resize),
        "SCATTER_ND": like(ops.Op, flops=count.per_input(1, port=1)),
        "READ_VARIABLE": like(ops.ReadVariable),
        "ASSIGN_VARIABLE": like(ops.Assign),
        "CALL_ONCE": like(ops.CallOnLoading),
        "BROADCAST_ARGS MATRIX_DIAG MATRIX_SET_DIAG ONE_HOT SPARSE_TO_DENSE "
        "VAR_HANDLE ZEROS_LIKE": like(ops.Bookkeeping),
    }
)
