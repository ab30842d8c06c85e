import math
from dataclasses import dataclass, replace

import numpy as np

from graphlab import ops
from graphlab.core.columns import Mask
from graphlab.core.dataflow import HANDS_ON_INPUT
from graphlab.core.graph import Tensor
from graphlab.core.model import Model
from graphlab.core.reasons import Guard
from graphlab.core.traits import Trait
from graphlab.core.types import Array
from graphlab.core.walks import downstream
from graphlab.passes.fold_batch_norms.paths import (
    MOVERS,
    NOT_BY_CHANNEL,
    TRAINING,
    Affine,
    Move,
    Path,
    arithmetic_before,
    compose,
    of_arithmetic,
    of_batch_norm,
    output_rank,
    path_from_layer,
    widens,
)
from graphlab.rewriting.match import Match, NoMatch
from graphlab.rewriting.rule_guards import with_meaning
from graphlab.rewriting.rules import RulePass, rewrites

NO_LAYER = Guard(
    "no_layer", "No convolution or matrix product comes directly before it.", required=True
)
# Rounding a term of this size errs by about 0.01, 0.0001 and 0.0000000002.
_LARGEST_TERM = {"float16": 16, "float32": 1024, "float64": 1 << 20}

ACTIVATION = Guard("activation", "The layer before it ends in an activation.", required=True)
NOT_FINITE = Guard("not_finite", "The folded weights would hold an infinity or a NaN.")
OVERFLOWS = Guard(
    "overflows", "A channel's weights would grow so large that their products may overflow."
)
UNDERFLOWS = Guard("underflows", "A channel's weights would be too small for their dtype.")
CANCELS = Guard(
    "cancels",
    "A mean or bias is so large that rounding it anew would cost the digits that it leaves: "
    "past 1,024 in float32, or 16 in float16.",
)
GUARDS = (ACTIVATION, NOT_FINITE, OVERFLOWS, UNDERFLOWS, CANCELS)


@rewrites(ops.BatchNorm, exact=False)
def batch_norm_folded(norm: ops.BatchNorm, match: Match) -> ops.Op:
    """The layer before it now scales and shifts as it did, and stands in its place."""
    match.unless(norm.training, TRAINING)
    path = path_from_layer(norm.x, match)
    match.unless(path is None, NO_LAYER, norm.x)
    assert path is not None
    return _towards_layer(of_batch_norm(norm, match), path, match)


@rewrites(ops.Mul, ops.Div, exact=False)
def scale_folded(op: ops.Binary, match: Match) -> ops.Op | None:
    """The layer before it now scales as it did, and stands in its place."""
    path = path_from_layer(op.a, match)
    if path is None or path.moves or (affine := of_arithmetic(op, match)) is None:
        return None
    return _folded(affine, path, match)


@rewrites(ops.Add, ops.Sub, exact=False)
def shift_folded(op: ops.Binary, match: Match) -> ops.Op | None:
    """The layer before it now has its constant in the bias, and stands in its place."""
    path = path_from_layer(op.a, match)
    if path is None or path.moves or (affine := of_arithmetic(op, match)) is None:
        return None
    layer = match.peek(op.a, ops.Conv) or match.peek(op.a, ops.MatMul)
    if layer and layer.bias is None and not match.is_one_node(replace(layer, bias=op.b)):
        return None  # In this format it is the bias.
    return _folded(affine, path, match)


@rewrites(ops.Mul, ops.Div, ops.Add, ops.Sub, exact=False)
def moved_to_layer(op: ops.Binary, match: Match) -> ops.Op | None:
    """It now comes before the node that only moved a layer's output, to fold into that layer."""
    path = path_from_layer(op.a, match)
    if path is None or not path.moves or (affine := of_arithmetic(op, match)) is None:
        return None
    return _towards_layer(affine, path, match, op)


@rewrites(ops.Cast, exact=False)
def folded_through_casts(cast: ops.Cast, match: Match) -> ops.Op | None:
    """A layer's output was widened, scaled, shifted and cast back. Now the layer does all that."""
    relu = match.peek(cast.x, ops.Relu)
    steps, x = arithmetic_before(relu.x if relu else cast.x, match, with_batch_norms=True)
    inner = match.peek(x, ops.Cast)
    if not (steps and inner and match.type(inner.x).dtype == cast.dtype and widens(inner, match)):
        return None
    if (path := path_from_layer(inner.x, match)) is None:
        return None
    match.absorb(x, ops.Cast)
    if relu:
        match.absorb(cast.x, ops.Relu)
    folded = _towards_layer(compose(Affine(), steps, match), path, match)
    return ops.Relu(folded) if relu else folded


def _folded(affine: Affine, path: Path, match: Match) -> ops.Op:
    return folded(compose(affine, path.steps, match), path.layer, match)


def _towards_layer(
    affine: Affine, path: Path, match: Match, op: ops.Binary | None = None
) -> ops.Op:
    """Fold, or else go before the last move, if all then folds. `op` is the node, if it can stay.

    It goes one move a round, so that all shapes stay known. It takes up the arithmetic that waits
    there, so a chain of any length needs no more rounds.
    """
    folded = _folded(affine, path, match)
    if not path.moves:
        return folded
    match.check_growth(*_new_bytes_and_inputs(folded))
    steps, x = path.as_far_as_next_move()
    move, moved = path.moves[0], compose(affine, steps, match)
    dtype = match.type(x).dtype
    if op is None or len(steps) > 1 or isinstance(move.op, ops.Cast):
        return move.after(spelled_out(moved, x, dtype, match))
    (value,) = match.constants(op.b)
    constant = _before(value, move, match)
    if isinstance(op, ops.Add) and (constant.ndim != 1 or match.type(x).rank == 1):
        op = replace(op, node=None)  # It may have been a BiasAdd, which takes no such shapes.
    return move.after(replace(op, a=x, b=op.b if constant.shape == value.shape else constant))


def _before(value: Array, move: Move, match: Match) -> Array:
    moved = move.before(Affine(scale=value), match).scale
    assert moved is not None
    return moved


def _new_bytes_and_inputs(layer: ops.Op) -> tuple[int, list[Tensor]]:
    operands = vars(layer).values()
    inputs = [operand for operand in operands if isinstance(operand, Tensor)]
    return sum(getattr(operand, "nbytes", 0) for operand in operands), inputs


@dataclass(frozen=True, repr=False)
class FoldBatchNorms(RulePass):
    """Fold batch norms, and constant scales and shifts, into the layer before them.

    That is a convolution (depthwise, grouped and transposed too), a matrix product with constant
    weights, or a batch norm that has no such layer before it. Reshapes, transposes and the casts of
    mixed precision may lie between the two. Outputs can differ by rounding.
    """

    _rules = (batch_norm_folded, scale_folded, shift_folded, moved_to_layer, folded_through_casts)
    _own_guards = (TRAINING, NO_LAYER, NOT_BY_CHANNEL, *GUARDS)

    def _candidates(self, model: Model) -> Mask:
        """Arithmetic folds only with a constant, and in a chain that starts at a layer."""
        graph, edges = model.graph, model.graph.edges
        constants = downstream(graph, graph.has(Trait.CONSTANT), graph.has(HANDS_ON_INPUT))
        passable = with_meaning(model, *MOVERS, ops.Relu) | (
            with_meaning(model, ops.Binary) & graph.consumers(constants[edges.src] & edges.data)
        )
        after_layers = downstream(graph, with_meaning(model, ops.Weighted), passable)
        return super()._candidates(model) & after_layers


# Putting a scale and a shift into a layer's weights, if each channel keeps its accuracy.


def folded(affine: Affine, output: Tensor, match: Match) -> ops.Op:
    """Return the layer that gives `output`, with weights and a bias that also do `affine`."""
    layer = match.absorb(output, ops.Weighted)
    channels = layer.channels
    match.unless(channels.is_training, TRAINING, output)
    match.unless(channels.activation, ACTIVATION, output)
    kernel = _kernel(layer, match)
    count = math.prod(kernel.shape[axis] for axis in channels.weight_axes) * channels.groups
    rank = output_rank(output, match)
    affine = affine.map(lambda part: _by_channel(part, count, channels.axis, rank, match))
    if channels.bias is not None:
        (bias,) = match.constants(channels.bias)
        match.unless(bias.shape[-1:] not in ((), (1,), (count,)), NOT_BY_CHANNEL)
        affine = Affine(shift=bias.astype(np.float64) * channels.bias_factor).then(affine)
    dtype = kernel.dtype.name
    weights = channels.weights
    if affine.scale is not None:
        weights = _scaled(kernel, channels, affine, match)
    shift = None if affine.shift is None else _rounded(affine.shift, dtype, match)
    match.unless(affine.largest_term > _LARGEST_TERM[dtype], CANCELS)
    return layer.with_weights(weights, shift)


def spelled_out(affine: Affine, x: Tensor, dtype: str | None, match: Match) -> ops.Operand:
    """Return a product and a sum, for a scale and a shift that are on their way to a layer."""
    assert dtype is not None
    result: ops.Operand = x
    if affine.scale is not None:
        sizes = np.abs(affine.scale)
        match.unless(((sizes > 0) & (sizes < np.finfo(dtype).smallest_normal)).any(), UNDERFLOWS)
        result = ops.Mul(result, _rounded(affine.scale, dtype, match))
    return result if affine.shift is None else ops.Add(result, _rounded(affine.shift, dtype, match))


def _kernel(layer: ops.Weighted, match: Match) -> Array:
    channels = layer.channels
    if isinstance(layer, ops.MatMul) and match.draft.constant(channels.weights) is None:
        raise NoMatch  # A product of two activations, as in attention, is no layer.
    (kernel,) = match.constants(channels.weights)
    fits = kernel.ndim > max(channels.weight_axes) and channels.weight_rank in (None, kernel.ndim)
    if kernel.dtype.name not in _LARGEST_TERM or kernel.size == 0 or not fits:
        raise NoMatch  # As for a batch norm that has no scale.
    return kernel


def _by_channel(value: Array, channels: int, axis: int, rank: int | None, match: Match) -> Array:
    """Return one number a channel, from a constant as it broadcasts against the layer's output."""
    from_end = 1 if axis == -1 else (rank or 0) - axis
    is_along_channels = (
        0 < from_end <= value.ndim and value.shape[-from_end] == value.size == channels
    )
    fits = value.ndim <= (rank or 1) and (value.size == 1 or is_along_channels)
    match.unless(not fits, NOT_BY_CHANNEL)
    return np.broadcast_to(value.reshape(-1), channels)


def _scaled(kernel: Array, channels: ops.Channels, affine: Affine, match: Match) -> Array:
    assert affine.scale is not None
    by_group = kernel.reshape(channels.groups, -1, *kernel.shape[1:])
    within = tuple(axis + 1 for axis in range(kernel.ndim) if axis not in channels.weight_axes)
    largest = np.maximum(by_group.max(within, keepdims=True), -by_group.min(within, keepdims=True))
    working = np.promote_types(kernel.dtype, np.float32)
    factors = _rounded(affine.scale, working.name, match).reshape(largest.shape)
    with np.errstate(all="ignore"):
        scaled = np.multiply(by_group, factors, out=np.empty_like(by_group), casting="same_kind")
    match.unless(not np.isfinite(scaled).all(), NOT_FINITE)
    _check_range(largest.reshape(-1), affine, match)
    return np.reshape(scaled, kernel.shape)


def _check_range(largest: Array, affine: Affine, match: Match) -> None:
    """Judge each channel by its largest weight. Inputs may take the other half of the range."""
    assert affine.scale is not None
    limits = np.finfo(largest.dtype)
    largest_input = math.sqrt(limits.max)
    with np.errstate(all="ignore"):
        after = largest.astype(np.float64) * np.abs(affine.scale)
    match.unless(((after > largest) & (after > largest_input)).any(), OVERFLOWS)
    is_lost = (after < limits.smallest_normal) & (affine.scale != 0)
    # Training leaves dead channels, which runtimes flush to zero, or in which the bias is all.
    is_lost &= largest >= np.finfo(np.promote_types(largest.dtype, np.float32)).smallest_normal
    if affine.shift is not None and affine.shift.ndim == 1:
        is_lost &= float(limits.smallest_normal) * largest_input > np.abs(affine.shift)
    match.unless(is_lost.any(), UNDERFLOWS)


def _rounded(value: Array, dtype: str, match: Match) -> Array:
    with np.errstate(all="ignore"):
        result = value.astype(dtype)
    match.unless(not np.isfinite(result).all(), NOT_FINITE)
    return result
