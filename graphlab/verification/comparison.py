"""Comparing two values that a runtime returned."""

from typing import NamedTuple

import numpy as np

from graphlab.core.types import Array
from graphlab.runtimes.base import Failure, Value

_EPSILONS = 8  # The least tolerance, for types such as float16, unless the user asks for none.


class Gap(NamedTuple):
    """How a value differs from the expected one."""

    error: float | None  # The largest absolute error, where there is such a thing.
    complaint: str = ""  # A clause to follow the tensor's name. Empty if within the tolerance.


def compare(expected: Value, actual: Value, tolerance: float) -> Gap:
    if isinstance(actual, Failure):
        return Gap(None, f"can no longer be computed: {actual.message}")
    if expected is None:
        return Gap(None)
    if type(expected) is not type(actual):
        return Gap(None, "is no longer the same kind of value")
    if isinstance(expected, list):
        if len(expected) != len(actual):
            return Gap(None, f"has {len(actual):,} elements instead of {len(expected):,}")
        return worst([compare(*pair, tolerance) for pair in zip(expected, actual, strict=True)])
    if expected.dtype.kind in "OSU" and actual.dtype.kind in "OSU":
        is_same = expected.shape == actual.shape and expected.tolist() == actual.tolist()
        return Gap(None, "" if is_same else "holds other strings")
    if expected.dtype != actual.dtype or expected.shape != actual.shape:
        return Gap(None, f"is {_describe(actual)} instead of {_describe(expected)}")
    return _compare_numbers(expected, actual, tolerance)


def worst(gaps: list[Gap]) -> Gap:
    return max(gaps, key=severity, default=Gap(None))


def severity(gap: Gap) -> tuple[bool, float]:
    return bool(gap.complaint), -1 if gap.error is None else gap.error


def says_nothing(value: Value) -> bool:
    """Tell whether a value is all NaN, as it would be whatever the model computed."""
    is_float = isinstance(value, np.ndarray) and value.dtype.kind in "fc"
    return is_float and value.size > 0 and bool(np.isnan(value).all())


def _compare_numbers(expected: Array, actual: Array, tolerance: float) -> Gap:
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
    if tolerance:
        epsilon = np.finfo(expected.dtype).eps if expected.dtype.kind in "fc" else 2.0**-7
        tolerance = max(tolerance, _EPSILONS * float(epsilon))
    sizes = np.abs(expected.astype(wide)).reshape(-1)
    sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
    typical = np.median(sizes) if sizes.size else tolerance
    with np.errstate(all="ignore"):
        errors = np.abs(old - new)
        is_close = (np.isfinite(errors) & (errors <= tolerance * (np.abs(old) + typical))).all()
    error = float(errors.max())
    return Gap(error, "" if is_close else f"differs by up to {error:.3g}")


def _describe(value: Array) -> str:
    return f"{value.dtype}{list(value.shape)}"
