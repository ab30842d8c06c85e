from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

import numpy as np

from graphlab import ops
from graphlab.core.columns import Mask
from graphlab.core.dataflow import HANDS_ON_INPUT
from graphlab.core.graph import Tensor
from graphlab.core.model import Model
from graphlab.core.reasons import Guard
from graphlab.core.traits import Trait
from graphlab.core.types import Array
from graphlab.core.walks import reach
from graphlab.passes.fold_batch_norms.moves import MOVERS, Move, before_move, moves_before
from graphlab.rewriting.driver import RulePass, rewrites
from graphlab.rewriting.match import Match, NoMatch
from graphlab.rewriting.rule_guards import TOO_LARGE, with_meaning

TRAINING = Guard("training", "It normalizes by the batch's own statistics.", required=True)
ACTIVATION = Guard("activation", "The layer before it ends in an activation.", required=True)
NOT_BY_CHANNEL = Guard(
    "not_by_channel",
    "Its constant is not one number for each of the layer's outputs.",
    required=True,
)
NOT_FINITE = Guard("not_finite", "The folded weights would hold an infinity or a NaN.")
UNDERFLOWS = Guard("underflows", "The folded weights would be too small for their dtype.")
NO_LAYER = Guard(
    "no_layer", "No convolution or matrix product comes directly before it.", required=True
)

Layer: TypeAlias = ops.Conv | ops.MatMul | ops.BatchNorm
_LAYERS = (ops.Conv, ops.MatMul, ops.BatchNorm)
_FLOATS = ("float16", "float32", "float64")
_BIAS_ADD = "BiasAdd"  # With channels first, TensorFlow's op does not broadcast as `ops.Add` does.


class _Affine(NamedTuple):
    """x * scale + shift, with both as they broadcast against x. None leaves a part out."""

    x: Tensor
    scale: Array | None
    shift: Array | None


class _SeparateBias(NamedTuple):
    layer: Tensor
    bias: Tensor
    channels_first: bool = False  # The bias is a vector that runs along axis 1.
    sign: int = 1


@rewrites(ops.BatchNorm, exact=False)
def batch_norm_folded(norm: ops.BatchNorm, match: Match) -> ops.Op:
    """The layer before it now scales and shifts as it did, and stands in its place."""
    match.unless(norm.training, TRAINING)
    moves = _moves_from_layer(norm.x, match)
    match.unless(not (moves or _follows_layer(norm.x, match)), NO_LAYER, norm.x)
    scale, offset, mean, variance = map(
        _exact, match.constants(norm.scale, norm.offset, norm.mean, norm.variance)
    )
    shapes = {part.shape for part in (scale, offset, mean, variance)} - {()}
    match.unless(len(shapes) > 1, NOT_BY_CHANNEL)
    with np.errstate(all="ignore"):
        factor = scale / np.sqrt(variance + norm.epsilon)
        shift = offset - mean * factor
    if norm.channel_axis == 1:
        factor, shift = (_along_axis_1(part, norm.x, match) for part in (factor, shift))
    affine = _Affine(norm.x, factor, shift)
    if not moves:
        return _fold(affine, match)
    _check_fold(affine, moves, match)
    like = np.empty((), match.type(norm.x).dtype)
    _check_underflow(factor, like, match)  # On its way to the layer it has the dtype of x.
    factor, shift = (_finite(_before(p, moves[:1], match), like, match) for p in (factor, shift))
    return moves[0].after(ops.Add(ops.Mul(moves[0].op.x, factor), shift))


@rewrites(ops.Mul, ops.Div, exact=False)
def scale_folded(op: ops.Binary, match: Match) -> ops.Op | None:
    """The layer before it now scales as it did, and stands in its place."""
    if not _follows_layer(op.a, match) or (value := match.value(op.b)) is None:
        return None
    return _fold(_as_affine(op, value), match)


@rewrites(ops.Add, ops.Sub, exact=False)
def shift_folded(op: ops.Binary, match: Match) -> ops.Op | None:
    """The layer before it now has its constant in the bias, and stands in its place."""
    if not _follows_layer(op.a, match) or (value := match.value(op.b)) is None:
        return None
    layer = match.peek(op.a, ops.Conv) or match.peek(op.a, ops.MatMul)
    if layer and layer.bias is None and not match.is_one_node(replace(layer, bias=op.b)):
        return None  # In this format it is the bias.
    return _fold(_as_affine(op, value), match)


@rewrites(ops.Mul, ops.Div, ops.Add, ops.Sub)
def moved_to_layer(op: ops.Binary, match: Match) -> ops.Op | None:
    """It now comes before the node that only moved a layer's output, to fold into that layer."""
    moves = _moves_from_layer(op.a, match)
    if not moves or (value := match.value(op.b)) is None:
        return None
    _check_fold(_as_affine(op, value), moves, match)
    x, moved = moves[0].op.x, _before(value, moves[:1], match)
    if isinstance(op, ops.Add) and (moved.ndim != 1 or match.type(x).rank == 1):
        op = replace(op, node=None)  # It may have been a BiasAdd, which takes no such shapes.
    return moves[0].after(replace(op, a=x, b=op.b if moved.shape == value.shape else moved))


def _as_affine(op: ops.Binary, constant: Array) -> _Affine:
    value = _exact(constant)
    if isinstance(op, ops.Add | ops.Sub):
        return _Affine(op.a, None, value if isinstance(op, ops.Add) else -value)
    with np.errstate(all="ignore"):
        return _Affine(op.a, value if isinstance(op, ops.Mul) else 1 / value, None)


def _moves_from_layer(x: Tensor, match: Match) -> list[Move]:
    moves = moves_before(x, match)
    return moves if moves and _follows_layer(moves[-1].op.x, match) else []


def _before(value: Array, moves: list[Move], match: Match) -> Array:
    for move in moves:
        moved = before_move(value, move, match)
        match.unless(moved is None, NOT_BY_CHANNEL)
        assert moved is not None
        value = moved
    return value


def _check_fold(affine: _Affine, moves: list[Move], match: Match) -> None:
    """Move a node only if it then folds. It goes a move a round, so that all shapes stay known."""
    parts = (None if part is None else _before(part, moves, match) for part in affine[1:])
    folded = _fold(_Affine(moves[-1].op.x, *parts), match)
    new = [value for value in vars(folded).values() if isinstance(value, np.ndarray)]
    match.unless(match.is_too_large(sum(value.nbytes for value in new)), TOO_LARGE)
    for move in moves:
        match.absorb(move.output, *MOVERS)


def _exact(value: Array) -> Array:
    return value.astype(np.float64)


def _separate_bias(x: Tensor, match: Match) -> _SeparateBias | None:
    """Return the layer and the constant, if x adds the two or subtracts the constant."""
    ways = []
    if add := match.peek(x, ops.Add):
        ways = [_SeparateBias(add.a, add.b), _SeparateBias(add.b, add.a)]
    elif sub := match.peek(x, ops.Sub):
        ways = [_SeparateBias(sub.a, sub.b, sign=-1)]
    elif (node := match.peek(x, _BIAS_ADD)) and node.attributes.get("data_format") == "NCHW":
        ways = [_SeparateBias(node.inputs[0], node.inputs[-1], channels_first=True)]
    for way in ways:
        has_layer = match.peek(way.layer, ops.Conv, ops.MatMul) is not None
        if has_layer and match.draft.constant(way.bias) is not None:
            return way
    return None


def _along_axis_1(value: Array, x: Tensor, match: Match) -> Array:
    """Return one number a channel, shaped to broadcast against x, whose channels come first."""
    rank = match.type(x).rank or _layer_rank(x, match)
    match.unless(rank is None, NOT_BY_CHANNEL)
    return value.reshape(-1, *[1] * ((rank or 0) - 2))


def _follows_layer(x: Tensor, match: Match) -> bool:
    has_layer = match.peek(x, *_LAYERS) is not None or _separate_bias(x, match) is not None
    return has_layer and match.type(x).dtype in _FLOATS


def _layer_rank(x: Tensor, match: Match) -> int | None:
    conv = match.peek(x, ops.Conv)
    return match.type(conv.kernel).rank if conv else match.type(x).rank


def _fold(affine: _Affine, match: Match) -> ops.Op:
    x, scale, shift = affine
    if parts := _separate_bias(x, match):
        match.absorb(x, match.draft.op_name(x.node))
        x, (bias,) = parts.layer, map(_exact, match.constants(parts.bias))
        bias = parts.sign * (_along_axis_1(bias, x, match) if parts.channels_first else bias)
        shift = bias * (1 if scale is None else scale) + (0 if shift is None else shift)
    layer = match.absorb(x, *_LAYERS)
    assert isinstance(layer, _LAYERS)
    if isinstance(layer, ops.BatchNorm):
        match.unless(layer.training, TRAINING, x)
        weights, bias_operand, axis = layer.scale, layer.offset, layer.channel_axis
    else:
        match.unless(layer.activation, ACTIVATION, x)
        weights = layer.kernel if isinstance(layer, ops.Conv) else layer.b
        bias_operand, axis = layer.bias, layer.channel_axis if isinstance(layer, ops.Conv) else -1
    if isinstance(layer, ops.MatMul) and match.value(weights) is None:
        raise NoMatch  # A product of two activations, as in attention, is no layer.
    (kernel,) = match.constants(weights)
    if (
        kernel.dtype.kind != "f"
        or kernel.size == 0
        or kernel.ndim <= max(_output_axes(layer, kernel))
    ):
        raise NoMatch  # As for a batch norm that has no scale.
    channels = _channels(layer, kernel)
    rank = _layer_rank(x, match)
    scale, shift = (_by_channel(part, channels, axis, rank, match) for part in (scale, shift))

    if bias_operand is not None:
        (old,) = map(_exact, match.constants(bias_operand))
        old = old * layer.beta if isinstance(layer, ops.MatMul) else old
        shift = old * (1 if scale is None else scale) + (0 if shift is None else shift)
    with np.errstate(all="ignore"):
        if scale is not None:
            scaled = _scaled(layer, kernel, scale)
            _check_underflow(scaled, kernel, match)
            weights = _finite(scaled, kernel, match)
        new_bias = None if shift is None else _finite(shift, kernel, match)
    if isinstance(layer, ops.BatchNorm):
        return replace(layer, scale=weights, offset=new_bias)
    if isinstance(layer, ops.Conv):
        return replace(layer, kernel=weights, bias=new_bias)
    return replace(layer, b=weights, bias=new_bias, beta=1.0)


def _output_axes(layer: Layer, kernel: Array) -> tuple[int, ...]:
    if isinstance(layer, ops.Conv):
        return layer.output_axes
    if isinstance(layer, ops.BatchNorm):
        return (0,)
    if kernel.ndim != 2:
        raise NoMatch
    return (0,) if layer.transpose_b else (1,)


def _groups(layer: Layer) -> int:
    return layer.transposed_groups if isinstance(layer, ops.Conv) else 1


def _channels(layer: Layer, kernel: Array) -> int:
    sizes = [kernel.shape[axis] for axis in _output_axes(layer, kernel)]
    return int(np.prod(sizes)) * _groups(layer)


def _by_channel(
    value: Array | None, channels: int, axis: int, rank: int | None, match: Match
) -> Array | None:
    """Return one number a channel, from a constant as it broadcasts against the layer's output."""
    if value is None:
        return None
    from_end = 1 if axis == -1 else (rank or 0) - axis
    is_along_channels = (
        0 < from_end <= value.ndim and value.shape[-from_end] == value.size == channels
    )
    fits = value.ndim <= (rank or 1) and (value.size == 1 or is_along_channels)
    match.unless(not fits, NOT_BY_CHANNEL)
    return np.broadcast_to(value.reshape(-1), channels)


def _scaled(layer: Layer, kernel: Array, scale: Array) -> Array:
    axes, groups = _output_axes(layer, kernel), _groups(layer)
    sizes = [size if axis in axes else 1 for axis, size in enumerate(kernel.shape)]
    by_group = kernel.reshape(groups, -1, *kernel.shape[1:])
    factors = scale.reshape(groups, *sizes).astype(np.promote_types(kernel.dtype, np.float32))
    return np.reshape(by_group * factors, kernel.shape)


def _check_underflow(value: Array, like: Array, match: Match) -> None:
    largest = max(value.max(), -value.min())
    match.unless(0 < largest < np.finfo(like.dtype).smallest_normal, UNDERFLOWS)


def _finite(value: Array, like: Array, match: Match) -> Array:
    with np.errstate(all="ignore"):
        result = value.astype(like.dtype, copy=False)
    match.unless(not np.isfinite(result).all(), NOT_FINITE)
    return result


@dataclass(frozen=True, repr=False)
class FoldBatchNorms(RulePass):
    """Fold batch norms, and constant scales and shifts, into the layer before them.

    That is a convolution (depthwise, grouped and transposed too), a matrix product with constant
    weights, or a batch norm that has no such layer before it. Reshapes and transposes may lie
    between the two. Outputs can differ by rounding.
    """

    _rules = (batch_norm_folded, scale_folded, shift_folded, moved_to_layer)
    _own_guards = (TRAINING, NO_LAYER, ACTIVATION, NOT_BY_CHANNEL, NOT_FINITE, UNDERFLOWS)

    def _candidates(self, model: Model) -> Mask:
        """Arithmetic folds only with a constant, and in a chain that starts at a layer."""
        graph, edges = model.graph, model.graph.edges
        handed_on = edges[edges.data & graph.has(HANDS_ON_INPUT)[edges.dst]]
        constants = reach(graph.has(Trait.CONSTANT), handed_on.src, handed_on.dst)
        arithmetic = with_meaning(model, ops.Binary) & graph.consumers(
            constants[edges.src] & edges.data
        )
        links = edges[edges.data & (arithmetic | with_meaning(model, *MOVERS))[edges.dst]]
        return super()._candidates(model) & reach(
            with_meaning(model, *_LAYERS), links.src, links.dst
        )
