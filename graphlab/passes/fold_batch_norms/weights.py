"""Putting a scale and a shift into a layer's weights, if each channel keeps its accuracy."""

import math

import numpy as np

from graphlab import ops
from graphlab.core.graph import Tensor
from graphlab.core.reasons import Guard
from graphlab.core.types import Array
from graphlab.passes.fold_batch_norms.paths import NOT_BY_CHANNEL, TRAINING, Affine, output_rank
from graphlab.rewriting.match import Match, NoMatch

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
