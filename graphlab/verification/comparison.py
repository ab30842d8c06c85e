"""Comparing two values that a runtime returned."""

from typing import NamedTuple

import numpy as np

from graphlab.backends.running.base import Failure, Value
from graphlab.backends.running.samples import Condensed, Drift
from graphlab.core.types import Array

_EPSILONS = 8  # The least tolerance, for types such as float16, unless the user asks for none.
_NOISE_SPREAD = 8  # Rounding errors in one tensor are within this factor of each other.
_LARGE = 100.0  # Sizes this large, and this many times the next below, are masks or markers.


class Gap(NamedTuple):
    """How a value differs from the expected one."""

    error: float | None  # The largest absolute error, where there is such a thing.
    complaint: str = ""  # A clause to follow the tensor's name. Empty if within the tolerance.
    is_of_kind: bool = False  # The type or shape differs, so that no values were compared.
    is_faint: bool = False  # It would pass as rounding, if the rest of the tensor showed any.


def compare(expected: Value, actual: Value, tolerance: float) -> Gap:
    if isinstance(actual, Failure):
        return Gap(None, f"can no longer be computed: {actual.message}")
    if expected is None:
        return Gap(None)
    if type(expected) is not type(actual):
        return Gap(None, "is no longer the same kind of value", is_of_kind=True)
    if isinstance(expected, Drift):
        return _compare_drifts(expected, actual, tolerance)
    if isinstance(expected, Condensed) and not np.array_equal(expected[0], actual[0]):
        return _other_shape(expected[0].tolist(), actual[0].tolist())
    if isinstance(expected, list):
        if len(expected) != len(actual):
            return Gap(None, f"has {len(actual):,} elements instead of {len(expected):,}")
        return worst([compare(*pair, tolerance) for pair in zip(expected, actual, strict=True)])
    if expected.dtype.kind in "OSU" and actual.dtype.kind in "OSU":
        is_same = expected.shape == actual.shape and expected.tolist() == actual.tolist()
        return Gap(None, "" if is_same else "holds other strings")
    if expected.dtype != actual.dtype or expected.shape != actual.shape:
        return Gap(None, f"is {_describe(actual)} instead of {_describe(expected)}", True)
    return _compare_numbers(expected, actual, tolerance)


def worst(gaps: list[Gap]) -> Gap:
    return max(gaps, key=severity, default=Gap(None))


def severity(gap: Gap) -> tuple[bool, bool, float]:
    return bool(gap.complaint), not gap.is_faint, -1 if gap.error is None else gap.error


def says_nothing(value: Value) -> bool:
    """Tell whether a value is all NaN, as it would be whatever the model computed."""
    value = value[1] if isinstance(value, Condensed) else value
    is_float = isinstance(value, np.ndarray) and value.dtype.kind in "fc"
    return is_float and value.size > 0 and bool(np.isnan(value).all())


def is_blank(value: Value) -> bool:
    """Tell whether a value is empty or has nothing finite, so that agreeing on it shows little."""
    if not isinstance(value, np.ndarray):
        return False
    return not value.size or (value.dtype.kind in "fc" and not np.isfinite(value).any())


def _compare_drifts(expected: Drift, actual: Drift, tolerance: float) -> Gap:
    """State is judged by its change, which a small learning rate makes far smaller than it."""
    if expected.shape != actual.shape:
        return _other_shape(list(expected.shape), list(actual.shape))
    rounding = 2 * np.maximum(expected.rounding, actual.rounding)
    old, new, rounding = np.broadcast_arrays(expected.change, actual.change, rounding)
    return _compare_numbers(old, new, tolerance, rounding if tolerance else None)


def _compare_numbers(
    expected: Array, actual: Array, tolerance: float, slack: Array | None = None
) -> Gap:
    if fields := expected.dtype.names:  # TensorFlow's quantized types are records of one integer.
        expected, actual = expected[fields[0]], actual[fields[0]]
    differs = (expected != actual) & ~((expected != expected) & (actual != actual))
    if not differs.any():
        return Gap(0.0)
    if expected.dtype.kind in "biu":  # Python's integers are exact, where floats are not.
        errors = abs(expected[differs].astype(object) - actual[differs].astype(object))
        return Gap(float(errors.max()), f"differs by up to {errors.max():,}")

    wide = np.complex128 if expected.dtype.kind == "c" else np.float64
    old, new = expected[differs].astype(wide), actual[differs].astype(wide)
    if np.isnan(old).any() or np.isnan(new).any():
        return Gap(None, "has NaN in other places")
    with np.errstate(all="ignore"):
        errors = np.abs(old - new)
    error = float(errors.max())
    if slack is not None:
        errors = np.maximum(errors - slack[differs], 0)
    gap = Gap(error, f"differs by up to {error:.3g}")
    if not (tolerance and np.isfinite(error)):
        return gap
    tolerance, sizes = max(tolerance, _EPSILONS * _epsilon(expected)), np.abs(old)
    is_close = errors <= tolerance * sizes
    if is_close.all():
        return Gap(error)
    if not _is_cancellation(expected, sizes, errors, tolerance):
        return gap
    is_normal = sizes >= np.finfo(np.float32).tiny
    if not is_close.any() and is_normal.any() and _is_mostly_exact(expected, differs):
        return gap._replace(is_faint=True)
    return Gap(error)


def _epsilon(tensor: Array) -> float:
    return float(np.finfo(tensor.dtype).eps) if tensor.dtype.kind in "fc" else 2.0**-7


def _is_mostly_exact(tensor: Array, differs: Array) -> bool:
    """Rounding would not spare so many values. Repeats count once: they may be saturated."""
    agreeing = int(np.count_nonzero(np.unique(tensor[~differs])))
    return agreeing >= max(2, int(np.count_nonzero(differs)))


def _is_cancellation(tensor: Array, sizes: Array, errors: Array, tolerance: float) -> bool:
    """Tell whether the differing elements, given their sizes and errors, may be rounded sums.

    A sum that cancels is small but keeps the rounding error of its terms. So an element may also
    be off by as much as the tensor's larger elements show rounding to be, and by a few epsilons.
    """
    is_close = errors <= tolerance * sizes
    ordinary = _ordinary_sizes(tensor)
    typical, largest = ordinary[(len(ordinary) - 1) // 2], ordinary[-1]
    noise = _NOISE_SPREAD * errors[is_close & (sizes <= largest)].max(initial=0)
    least = max(_EPSILONS * _epsilon(tensor), tolerance / 100) * min(typical, _LARGE)
    floor = max(noise, least)
    return bool((errors <= tolerance * sizes + floor).all())


def _ordinary_sizes(tensor: Array) -> Array:
    """Return the distinct sizes in order, less zeros and masks such as -1e9."""
    sizes: Array = np.unique(
        np.abs(tensor if tensor.dtype.kind == "c" else tensor.astype(np.float64))
    )
    sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
    # A large tensor may well have one lone element near zero, below a gap.
    least = 1 if len(sizes) < 8 else 2
    is_leap = (sizes[least:] > _LARGE) & (sizes[least:] > _LARGE * sizes[least - 1 : -1])
    if is_leap.any():
        return sizes[: least + int(is_leap.argmax())]
    return sizes if sizes.size else np.array([1 / _LARGE])


def _other_shape(expected: list[int], actual: list[int]) -> Gap:
    return Gap(None, f"has the shape {actual} instead of {expected}", is_of_kind=True)


def _describe(value: Array) -> str:
    return f"{value.dtype}{list(value.shape)}"
