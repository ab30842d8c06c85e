"""From TensorFlow nodes to their meanings."""

from collections.abc import Sequence
from typing import Any

from graphlab import ops
from graphlab.core.meaning.dialect import (
    Decoder,
    Facts,
    NotPlainError,
    inputs,
    integers,
    required,
)
from graphlab.ops import Node

ELEMENTWISE: dict[type[ops.Op], str] = {
    ops.Neg: "Neg",
    ops.Relu: "Relu",
    ops.Sigmoid: "Sigmoid",
    ops.Tanh: "Tanh",
    ops.Floor: "Floor",
    ops.Not: "LogicalNot",
    ops.Add: "AddV2",
    ops.Sub: "Sub",
    ops.Mul: "Mul",
    ops.Div: "Div",
    ops.Pow: "Pow",
    ops.Equal: "Equal",
    ops.GreaterEqual: "GreaterEqual",
}
_Fields = Sequence[Any]


def channel_axis(node: Node) -> int:
    layout = node.attributes.get("data_format", "NHWC")
    if layout not in ("NHWC", "NDHWC", "NCHW", "NCDHW"):
        raise NotPlainError
    return 1 if layout[1] == "C" else -1


def _bias_add(node: Node, facts: Facts) -> _Fields:
    if channel_axis(node) != -1:
        raise NotPlainError
    return inputs(2)(node, facts)


def _equal(node: Node, facts: Facts) -> _Fields:
    if not node.attributes.get("incompatible_shape_error", True):
        raise NotPlainError
    return inputs(2)(node, facts)


def _select(node: Node, facts: Facts) -> _Fields:
    """The old Select takes a vector of conditions for rows, where numpy would take columns."""
    condition, a, b = inputs(3)(node, facts)
    rank = facts.type(condition).rank
    if rank is None or (rank == 1 and facts.type(a).rank != 1):
        raise NotPlainError
    return condition, a, b


def _matmul(node: Node, facts: Facts) -> _Fields:
    names = ("transpose_a", "transpose_b") if node.op == "MatMul" else ("adj_x", "adj_y")
    flags = [bool(node.attributes.get(name)) for name in names]
    if node.op != "MatMul" and any(flags) and str(node.attributes.get("T")).startswith("complex"):
        raise NotPlainError
    return *inputs(2)(node, facts), None, *flags


def _conv(*output_axes: int) -> Decoder:
    return Decoder(
        ops.Conv, lambda n, facts: (*inputs(2)(n, facts), None, channel_axis(n), output_axes)
    )


def _conv_transpose(output_axis: int) -> Decoder:
    """Its inputs are the output's shape, the kernel and x."""
    return Decoder(
        ops.Conv,
        lambda n, _: (required(n, 2), required(n, 1), None, channel_axis(n), (output_axis,), True),
    )


def _batch_norm(node: Node, facts: Facts) -> _Fields:
    found = node.attributes
    epsilon, training = found.get("epsilon", 1e-4), found.get("is_training", True)
    return *inputs(5)(node, facts), epsilon, channel_axis(node), training


def _old_batch_norm(node: Node, facts: Facts) -> _Fields:
    x, mean, variance, offset, scale = inputs(5)(node, facts)
    scale = scale if node.attributes["scale_after_normalization"] else 1.0
    return x, scale, offset, mean, variance, node.attributes["variance_epsilon"], -1


def _concat(node: Node, facts: Facts) -> _Fields:
    return node.inputs[:-1], integers(node, len(node.inputs) - 1, facts)[0]


def slice_by_size(node: Node, facts: Facts) -> _Fields:
    bounds = zip(integers(node, 1, facts), integers(node, 2, facts), strict=True)
    index = (slice(start, None if size == -1 else start + size) for start, size in bounds)
    return required(node, 0), tuple(index)


def strided_slice(node: Node, facts: Facts) -> _Fields:
    """Bit i of each mask is about entry i of the index."""
    if node.attributes.get("offset"):
        raise NotPlainError
    index: list[Any] = []
    bounds = zip(*(integers(node, port, facts) for port in (1, 2, 3)), strict=True)
    for bit, (start, stop, step) in enumerate(bounds):
        ellipsis, new_axis, shrink, open_start, open_stop = (
            node.attributes.get(f"{mask}_mask", 0) >> bit & 1
            for mask in ("ellipsis", "new_axis", "shrink_axis", "begin", "end")
        )
        if ellipsis:
            index.append(...)
        elif new_axis:
            index.append(None)
        elif shrink:
            if open_start and start:  # The two runtimes differ on which of them counts.
                raise NotPlainError
            index.append(start)
        else:
            index.append(slice(None if open_start else start, None if open_stop else stop, step))
    return required(node, 0), tuple(index)


def _gather(node: Node, facts: Facts) -> _Fields:
    if node.attributes.get("batch_dims"):
        raise NotPlainError
    return *inputs(2)(node, facts), integers(node, 2, facts)[0]


def product(node: Node, facts: Facts) -> _Fields:
    if facts.type(required(node, 0)).rank != 1 or len(integers(node, 1, facts)) != 1:
        raise NotPlainError
    return [required(node, 0)]


def with_integers(node: Node, facts: Facts) -> _Fields:
    return required(node, 0), integers(node, 1, facts)


def squeeze(node: Node, facts: Facts) -> _Fields:
    return required(node, 0), tuple(node.attributes.get("squeeze_dims", ())) or None


def stack(node: Node, facts: Facts) -> _Fields:
    return node.inputs, node.attributes.get("axis", 0)


def _each(names: str, decoder: Decoder) -> dict[str, Decoder]:
    return dict.fromkeys(names.split(), decoder)


DECODERS = {
    **{
        name: Decoder(meaning, inputs(1 if issubclass(meaning, ops.Unary) else 2))
        for meaning, name in ELEMENTWISE.items()
    },
    "Add": Decoder(ops.Add, inputs(2)),
    "BiasAdd": Decoder(ops.Add, _bias_add),
    "RealDiv": Decoder(ops.Div, inputs(2)),
    "Equal": Decoder(ops.Equal, _equal),
    "Select": Decoder(ops.Where, _select),
    "SelectV2": Decoder(ops.Where, inputs(3)),
    "Cast": Decoder(ops.Cast, lambda node, _: (required(node, 0), node.attributes["DstT"])),
    **_each("MatMul BatchMatMul BatchMatMulV2 BatchMatMulV3", Decoder(ops.MatMul, _matmul)),
    "Conv2D": _conv(3),
    "Conv3D": _conv(4),
    "DepthwiseConv2dNative": _conv(2, 3),
    "Conv2DBackpropInput": _conv_transpose(2),
    "Conv3DBackpropInputV2": _conv_transpose(3),
    **_each(
        "FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3", Decoder(ops.BatchNorm, _batch_norm)
    ),
    "BatchNormWithGlobalNormalization": Decoder(ops.BatchNorm, _old_batch_norm),
    "RandomUniform": Decoder(ops.RandomUniform, inputs(1)),
    "StatelessRandomUniformV2": Decoder(ops.RandomUniform, inputs(1)),
    "Reshape": Decoder(ops.Reshape, inputs(2)),
    "Squeeze": Decoder(ops.Squeeze, squeeze),
    "ExpandDims": Decoder(ops.Unsqueeze, with_integers),
    "Transpose": Decoder(ops.Transpose, with_integers),
    "BatchToSpaceND": Decoder(ops.BatchToSpace, inputs(3)),
    "ConcatV2": Decoder(ops.Concat, _concat),
    "Pack": Decoder(ops.Stack, stack),
    "Slice": Decoder(ops.Slice, slice_by_size),
    "StridedSlice": Decoder(ops.Slice, strided_slice),
    "Gather": Decoder(ops.Gather, lambda node, facts: (*inputs(2)(node, facts), 0)),
    "GatherV2": Decoder(ops.Gather, _gather),
    **_each("Pad PadV2 MirrorPad", Decoder(ops.Pad, inputs(2))),
    "BroadcastTo": Decoder(ops.Expand, inputs(2)),
    "Tile": Decoder(ops.Tile, inputs(2)),
    "Fill": Decoder(ops.Fill, inputs(2)),
    "Shape": Decoder(ops.Shape, inputs(1)),
    "Size": Decoder(ops.Size, inputs(1)),
    "Rank": Decoder(ops.Rank, inputs(1)),
    "Prod": Decoder(ops.Product, product),
    "Range": Decoder(ops.Range, inputs(3)),
}
