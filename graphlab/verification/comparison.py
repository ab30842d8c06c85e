"""When two values that a runtime returned count as the same.

1. Two floats agree if they differ by at most the tolerance times the earlier one's size.
2. A sum that cancels keeps the rounding of its terms, so no size counts as less than the lower
   quartile of its tensor.
3. They also agree if the earlier one moves a tenth as far when inputs and weights are nudged.
   Where rounding has already built up, the tensor's largest move counts for each element.

All three ask only the earlier model, so no element's allowance depends on another's error.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from graphlab.backends.running.base import Failure, Value
from graphlab.backends.running.samples import Condensed, Drift
from graphlab.core.types import Array
from graphlab.support.notes import join_notes

_EPSILONS = 8  # The least tolerance, unless the user asks for none.
_NUDGE_FACTOR = 10  # A step rounds in many places, and a nudge in few.
_MOST_MAGNIFIED = 100  # Times the tolerance and the tensor's largest size, in one step.
_SIZES_SORTED = 1 << 16


class Tolerance(NamedTuple):
    relative: float
    epsilon: float = 0  # Of the narrowest float that the value was computed in, if that is known.
    quantile: float = 0.25
    is_magnified: bool = False
    """Rounding has built up before the value, so a nudge may excuse any error in any element."""


class Gap(NamedTuple):
    """How a value differs from the expected one."""

    error: float | None  # The largest absolute error, where there is such a thing.
    complaint: str = ""  # A clause to follow the tensor's name. Empty if the two agree.
    is_of_kind: bool = False  # The type or shape differs, so that no values were compared.
    may_be_rounding: bool = False  # A nudge could still excuse it.
    is_flat: bool = False  # Both were one and the same number throughout.


def compare(
    expected: Value, actual: Value, tolerance: Tolerance, nudged: Sequence[Value] = ()
) -> Gap:
    """`nudged` has what the earlier model gave in place of `expected` after each nudge."""
    if isinstance(actual, Failure):
        return Gap(None, join_notes("can no longer be computed:", actual.message))
    if expected is None:
        return Gap(None)
    if type(expected) is not type(actual):
        return Gap(None, "is no longer the same kind of value", is_of_kind=True)
    nudged = [value for value in nudged if type(value) is type(expected)]
    if isinstance(expected, Drift):
        return _compare_drifts(expected, actual, tolerance, nudged)
    if isinstance(expected, Condensed) and not np.array_equal(expected[0], actual[0]):
        return _other_shape(expected[0].tolist(), actual[0].tolist())
    if isinstance(expected, list):
        if len(expected) != len(actual):
            return Gap(None, f"has {len(actual):,} elements instead of {len(expected):,}")
        whole = [value for value in nudged if len(value) == len(expected)]
        parts = zip(expected, actual, *whole, strict=True)
        return worst([compare(old, new, tolerance, moved) for old, new, *moved in parts])
    if expected.dtype.kind in "OSU" and actual.dtype.kind in "OSU":
        is_same = expected.shape == actual.shape and expected.tolist() == actual.tolist()
        return Gap(None, "" if is_same else "holds other strings")
    if expected.dtype != actual.dtype or expected.shape != actual.shape:
        return Gap(None, f"is {_describe(actual)} instead of {_describe(expected)}", True)
    return _compare_numbers(expected, actual, tolerance, nudged)


def worst(gaps: Sequence[Gap]) -> Gap:
    return max(gaps, key=severity, default=Gap(None))


def severity(gap: Gap) -> tuple[bool, bool, float]:
    return bool(gap.complaint), not gap.may_be_rounding, -1 if gap.error is None else gap.error


def is_flat(values: Sequence[Value]) -> bool:
    """Tell whether several numbers are all one and the same, as behind a dead ReLU."""
    arrays = [value[1] if isinstance(value, Condensed) else value for value in values]
    if not all(isinstance(each, np.ndarray) and each.dtype.kind in "biuf" for each in arrays):
        return False
    arrays = [each for each in arrays if each.size]
    is_one = all((each == arrays[0].flat[0]).all() for each in arrays)
    return is_one and sum(each.size for each in arrays) > 1


def _compare_drifts(
    expected: Drift, actual: Drift, tolerance: Tolerance, nudged: Sequence[Drift]
) -> Gap:
    """State is judged by its change, which a small learning rate makes far smaller than it."""
    if expected.shape != actual.shape:
        return _other_shape(list(expected.shape), list(actual.shape))
    slack = 2 * np.maximum(expected.rounding, actual.rounding)
    old, new, slack = np.broadcast_arrays(expected.change, actual.change, slack)
    return _compare_numbers(old, new, tolerance, [each.change for each in nudged], slack)


def _compare_numbers(
    expected: Array,
    actual: Array,
    tolerance: Tolerance,
    nudged: Sequence[Array],
    slack: Array | float = 0,
) -> Gap:
    if fields := expected.dtype.names:  # TensorFlow's quantized types are records of one integer.
        expected, actual = expected[fields[0]], actual[fields[0]]
    differs = expected != actual
    if not differs.any():
        return Gap(0.0)
    if expected.dtype.kind in "biu":  # Python's integers are exact, where floats are not.
        errors = abs(expected[differs].astype(object) - actual[differs].astype(object))
        return Gap(float(errors.max()), f"differs by up to {errors.max():,}")
    if (np.isnan(expected) != np.isnan(actual)).any():
        return Gap(None, "has NaN in other places")

    # numpy does not take TensorFlow's bfloat16 for a float.
    epsilon = float(np.finfo(expected.dtype).eps) if expected.dtype.kind in "fc" else 2.0**-7
    wide = np.result_type(expected.dtype if expected.dtype.kind in "fc" else np.float32, np.float32)
    old = expected.astype(wide, copy=False)
    errors = _distance(old, actual)
    error = float(errors.max())
    gap = Gap(error, f"differs by up to {error:.3g}" if error else "")
    if not (tolerance.relative and np.isfinite(error)):
        return gap
    relative = max(tolerance.relative, _EPSILONS * max(epsilon, tolerance.epsilon))
    sizes = np.where(np.isfinite(old), np.abs(old), 0)
    allowed = relative * _raised(sizes, tolerance.quantile) + slack
    if (errors <= allowed).all():
        return Gap(error)
    if not tolerance.is_magnified and error > _MOST_MAGNIFIED * relative * sizes.max() > 0:
        return gap
    if moves := [_distance(old, each) for each in nudged if each.shape == old.shape]:
        moved = np.nan_to_num(np.maximum.reduce(moves), posinf=0)
        allowed = np.maximum(allowed, _NUDGE_FACTOR * _likely_moves(moved, tolerance))
    return Gap(error) if (errors <= allowed).all() else gap._replace(may_be_rounding=True)


def _likely_moves(moved: Array, tolerance: Tolerance) -> Array:
    """An element may hardly move by chance. So its row counts too, such as a cache's newest."""
    if tolerance.is_magnified:
        return np.asarray(moved.max())
    rows = np.atleast_1d(moved)
    in_row = np.quantile(rows, tolerance.quantile, axis=-1, keepdims=True, method="lower")
    return np.asarray(np.maximum(_raised(moved, tolerance.quantile), in_row))


def _distance(old: Array, new: Array) -> Array:
    """An infinity is at no distance from itself, nor is NaN from anything."""
    with np.errstate(all="ignore"):
        return np.asarray(np.nan_to_num(np.abs(old - new.astype(old.dtype)), posinf=np.inf))


def _raised(sizes: Array, quantile: float) -> Array:
    """Zeros do not count for the quantile, and a repeated size, such as a mask's, counts once."""
    sample = np.unique(sizes.flat[:: sizes.size // _SIZES_SORTED | 1])
    sample = sample[sample > 0]
    return np.maximum(sizes, sample[int(quantile * (sample.size - 1))]) if sample.size else sizes


def _other_shape(expected: list[int], actual: list[int]) -> Gap:
    return Gap(None, f"has the shape {actual} instead of {expected}", is_of_kind=True)


def _describe(value: Array) -> str:
    return f"{value.dtype}{list(value.shape)}"
