"""From ONNX nodes to their meanings."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphlab import ops
from graphlab.backends.onnx.values import DTYPE_NAMES
from graphlab.core.meaning.dialect import (
    Decoder,
    Facts,
    NotPlainError,
    inputs,
    integers,
    optional,
    required,
)
from graphlab.ops import Node

ELEMENTWISE: dict[type[ops.Op], str] = {
    ops.Neg: "Neg",
    ops.Relu: "Relu",
    ops.Sigmoid: "Sigmoid",
    ops.Tanh: "Tanh",
    ops.Floor: "Floor",
    ops.Not: "Not",
    ops.Add: "Add",
    ops.Sub: "Sub",
    ops.Mul: "Mul",
    ops.Div: "Div",
    ops.Pow: "Pow",
    ops.Equal: "Equal",
    ops.GreaterEqual: "GreaterOrEqual",
}
_Fields = Sequence[Any]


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


def _with(count: int, attribute: str, default: object = None) -> Any:
    return lambda node, facts: (
        *inputs(count)(node, facts),
        node.attributes.get(attribute, default),
    )


DECODERS = {
    **{
        name: Decoder(meaning, inputs(1 if issubclass(meaning, ops.Unary) else 2))
        for meaning, name in ELEMENTWISE.items()
    },
    "Where": Decoder(ops.Where, inputs(3)),
    "Cast": Decoder(ops.Cast, lambda n, _: (required(n, 0), DTYPE_NAMES[n.attributes["to"]])),
    "CastLike": Decoder(ops.Cast, lambda n, f: (required(n, 0), f.type(required(n, 1)).dtype)),
    "MatMul": Decoder(ops.MatMul, inputs(2)),
    "Gemm": Decoder(ops.MatMul, _gemm),
    "Conv": Decoder(ops.Conv, _conv),
    "ConvTranspose": Decoder(ops.Conv, _conv_transpose),
    "BatchNormalization": Decoder(ops.BatchNorm, _batch_norm),
    "Dropout": Decoder(ops.Dropout, _dropout),
    "Reshape": Decoder(ops.Reshape, _reshape),
    "Flatten": Decoder(ops.Flatten, _with(1, "axis", 1)),
    "Squeeze": Decoder(ops.Squeeze, _squeeze),
    "Unsqueeze": Decoder(ops.Unsqueeze, _unsqueeze),
    "Transpose": Decoder(ops.Transpose, _transpose),
    "Concat": Decoder(ops.Concat, lambda node, _: (node.inputs, node.attributes["axis"])),
    "Slice": Decoder(ops.Slice, _slice),
    "Gather": Decoder(ops.Gather, _with(2, "axis", 0)),
    "Pad": Decoder(ops.Pad, _pad),
    "Expand": Decoder(ops.Expand, inputs(2)),
    "Tile": Decoder(ops.Tile, inputs(2)),
    "ConstantOfShape": Decoder(ops.Fill, _fill),
    "Shape": Decoder(
        ops.Shape, lambda n, _: (required(n, 0), n.attributes.get("start"), n.attributes.get("end"))
    ),
    "Size": Decoder(ops.Size, inputs(1)),
    "ReduceProd": Decoder(ops.Product, _product),
    "Range": Decoder(ops.Range, inputs(3)),
}
