"""GELU, layer norm and RMS norm."""

from math import pi, sqrt

import numpy as np

from graphlab.core.graph import Tensor
from graphlab.core.reasons import Guard
from graphlab.ops import Erf, Gelu, LayerNorm, Op, Operand, ReduceMean, RMSNorm, Sqrt, Tanh
from graphlab.rewriting.match import Match
from graphlab.rewriting.patterns import either, near, numbers, optional, variables
from graphlab.rewriting.rules import rule

PRECISION = Guard(
    "precision", "The fused op takes float32 or float16, the same for all operands.", required=True
)
INNER_AXES = Guard(
    "inner_axes", "A norm's axes must be the last ones, and have fixed sizes.", required=True
)

x, axes, scale, offset = variables("x axes scale offset")
(epsilon,) = numbers("epsilon")


@rule(x * either((Erf(x / near(sqrt(2))) + 1) / 2, Erf(x / near(sqrt(2))) / 2 + 0.5), exact=False)
def gelu(x: Tensor) -> Op:
    """It is the exact GELU."""
    return Gelu(x)


_SLOPE, _CUBIC = near(sqrt(2 / pi)), near(0.044715)
_POLYNOMIAL = either(
    _SLOPE * (x + _CUBIC * x**3),
    _SLOPE * x * (1 + _CUBIC * x**2),
    _SLOPE * x + _SLOPE * _CUBIC * x**3,
    x * (_SLOPE + _SLOPE * _CUBIC * x**2),
)


@rule(x * (Tanh(_POLYNOMIAL) + 1) / 2, exact=False)
def gelu_tanh(x: Tensor) -> Op:
    """It is GELU's approximation by tanh."""
    return Gelu(x, approximate=True)


def _normalized(x: Operand) -> Operand:
    return x / Sqrt(ReduceMean(x * x, axes, keep_dims=True) + epsilon) * optional(scale)  # type: ignore[arg-type]


_CENTRED = x - ReduceMean(x, axes, keep_dims=True)  # type: ignore[arg-type]


@rule(_normalized(_CENTRED) + optional(offset), exact=False, guards=[PRECISION, INNER_AXES])
def layer_norm(
    x: Tensor,
    axes: tuple[int, ...],
    epsilon: float,
    scale: Operand,
    offset: Operand,
    match: Match,
) -> Op | None:
    """It is a layer norm."""
    if (ones := _ones(x, axes, [scale, offset], match)) is None:
        return None
    return LayerNorm(x, scale or ones, offset, -ones.ndim, epsilon)


@rule(_normalized(x), exact=False, guards=[PRECISION, INNER_AXES])
def rms_norm(
    x: Tensor, axes: tuple[int, ...], epsilon: float, scale: Operand, match: Match
) -> Op | None:
    """It is an RMS norm."""
    ones = _ones(x, axes, [scale], match)
    return None if ones is None else RMSNorm(x, scale or ones, -ones.ndim, epsilon)


def _ones(
    x: Tensor, axes: tuple[int, ...] | None, weights: list[Operand], match: Match
) -> np.ndarray | None:
    """Return the scale of a norm that has none. None means that a weight is not by feature."""
    known = match.type(x)
    match.unless(known.shape is None, INNER_AXES, x)
    assert known.shape is not None
    count = len(known.shape if axes is None else axes)
    features = known.shape[-count:]
    is_last = axes in (None, tuple(range(-count, 0))) and count > 0
    match.unless(not is_last or not all(isinstance(size, int) for size in features), INNER_AXES)
    for shape in (match.type(weight).shape for weight in weights if weight):
        if shape is None or shape[-count:] != features or set(shape[:-count]) - {1}:
            return None
    check_precision(match, x, *weights)
    return np.broadcast_to(np.ones((), known.dtype), features)  # type: ignore[arg-type]


def check_precision(match: Match, *operands: Operand) -> None:
    dtypes = {match.type(operand).dtype for operand in (match.output, *operands) if operand}
    match.unless(dtypes not in ({"float32"}, {"float16"}), PRECISION)


RULES = (gelu, gelu_tanh, layer_norm, rms_norm)
