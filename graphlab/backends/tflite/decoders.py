"""From TFLite operators to their meanings."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphlab import ops
from graphlab.backends.tensorflow import decoders as tensorflow
from graphlab.core.graph import Tensor
from graphlab.core.meaning.dialect import Decoder, Facts, NotPlainError, inputs, optional, required
from graphlab.ops import Node

ELEMENTWISE: dict[type[ops.Op], str] = {
    ops.Neg: "NEG",
    ops.Relu: "RELU",
    ops.Sigmoid: "LOGISTIC",
    ops.Tanh: "TANH",
    ops.Floor: "FLOOR",
    ops.Not: "LOGICAL_NOT",
    ops.Add: "ADD",
    ops.Sub: "SUB",
    ops.Mul: "MUL",
    ops.Div: "DIV",
    ops.Pow: "POW",
    ops.Equal: "EQUAL",
    ops.GreaterEqual: "GREATER_EQUAL",
}
_Fields = Sequence[Any]


def _activation(node: Node) -> str | None:
    name = node.attributes.get("fused_activation_function", "NONE")
    return None if name == "NONE" else str(name)


def _without_activation(count: int) -> Any:
    def fields(node: Node, facts: Facts) -> _Fields:
        if _activation(node):
            raise NotPlainError
        return inputs(count)(node, facts)

    return fields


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


def _conv(output_axis: int) -> Decoder:
    def fields(node: Node, facts: Facts) -> _Fields:
        layout = -1, (output_axis,), False, 1
        return *inputs(2)(node, facts), optional(node, 2), *layout, _activation(node)

    return Decoder(ops.Conv, fields)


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


DECODERS = {
    **{
        name: Decoder(meaning, _without_activation(1 if issubclass(meaning, ops.Unary) else 2))
        for meaning, name in ELEMENTWISE.items()
    },
    "SELECT_V2": Decoder(ops.Where, inputs(3)),
    "CAST": Decoder(ops.Cast, _cast),
    "FULLY_CONNECTED": Decoder(ops.MatMul, _fully_connected),
    "BATCH_MATMUL": Decoder(ops.MatMul, _batch_matmul),
    "CONV_2D": _conv(0),
    "CONV_3D": _conv(4),
    "DEPTHWISE_CONV_2D": _conv(3),
    "TRANSPOSE_CONV": Decoder(ops.Conv, _transpose_conv),
    "RANDOM_UNIFORM": Decoder(ops.RandomUniform, inputs(1)),
    "RESHAPE": Decoder(ops.Reshape, _reshape),
    "SQUEEZE": Decoder(ops.Squeeze, tensorflow.squeeze),
    "EXPAND_DIMS": Decoder(ops.Unsqueeze, tensorflow.with_integers),
    "TRANSPOSE": Decoder(ops.Transpose, tensorflow.with_integers),
    "BATCH_TO_SPACE_ND": Decoder(ops.BatchToSpace, inputs(3)),
    "CONCATENATION": Decoder(ops.Concat, _concatenation),
    "PACK": Decoder(ops.Stack, tensorflow.stack),
    "SLICE": Decoder(ops.Slice, tensorflow.slice_by_size),
    "STRIDED_SLICE": Decoder(ops.Slice, tensorflow.strided_slice),
    "GATHER": Decoder(ops.Gather, _gather),
    **dict.fromkeys(("PAD", "PADV2", "MIRROR_PAD"), Decoder(ops.Pad, inputs(2))),
    "BROADCAST_TO": Decoder(ops.Expand, inputs(2)),
    "TILE": Decoder(ops.Tile, inputs(2)),
    "FILL": Decoder(ops.Fill, inputs(2)),
    "SHAPE": Decoder(ops.Shape, inputs(1)),
    "RANK": Decoder(ops.Rank, inputs(1)),
    "REDUCE_PROD": Decoder(ops.Product, tensorflow.product),
    "RANGE": Decoder(ops.Range, inputs(3)),
}
