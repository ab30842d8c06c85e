"""The values that a child sends back. Large ones are shrunk, with no element ignored."""

from typing import NamedTuple

import numpy as np

from graphlab.backends.running.base import Failure, Value
from graphlab.core.types import Array

_MOST_ELEMENTS = 1 << 12


class Drift(NamedTuple):
    """What one call did to a variable of floats."""

    shape: tuple[int, ...]
    change: Array  # A scalar zero if there was none.
    rounding: Array  # How finely the variable can hold each change.


def condensed(value: Value) -> Value:
    """Stand in for a large tensor: its shape, a sample, and sums that take in every element."""
    if not isinstance(value, np.ndarray) or value.size <= _MOST_ELEMENTS:
        return value
    sample = value.flat[:: value.size // _MOST_ELEMENTS | 1]
    sums = [_run_sums(value)] if value.dtype.kind in "biufc" else []
    return Condensed([np.array(value.shape), sample, *sums])


class Condensed(list[Array]):
    """The parts of a large tensor. The first is its shape."""


def tells_something(value: Value) -> bool:
    """A failure, an empty tensor or one with no finite number comes out alike from any model."""
    value = value[1] if isinstance(value, Condensed) else value
    if isinstance(value, list):
        return any(map(tells_something, value))
    if not isinstance(value, np.ndarray):
        return not isinstance(value, Failure)
    return value.size > 0 and (value.dtype.kind not in "fc" or bool(np.isfinite(value).any()))


def is_empty(value: Value) -> bool:
    return (
        not value.size if isinstance(value, np.ndarray) else isinstance(value, list) and not value
    )


def drift(value: Value, previous: Value) -> Value:
    """Describe a float by its change. One without an earlier value has changed from zero."""
    if not (isinstance(value, np.ndarray) and value.dtype.kind == "f"):
        return value
    if not (isinstance(previous, np.ndarray) and previous.shape == value.shape):
        previous = np.zeros_like(value)
    has_moved = value != previous
    if not has_moved.any():
        return Drift(value.shape, np.zeros((), value.dtype), np.zeros((), value.dtype))
    with np.errstate(all="ignore"):
        change, rounding = np.zeros_like(value), np.zeros_like(value)
        np.subtract(value, previous, out=change, where=has_moved)
        np.abs(value, out=rounding, where=has_moved & np.isfinite(value))
        rounding *= np.finfo(value.dtype).eps
    if value.size > _MOST_ELEMENTS:
        change, rounding = _run_sums(change), _run_sums(rounding)
    return Drift(value.shape, change, rounding)


def _run_sums(value: Array) -> Array:
    """Sum runs of neighbours, weighted by position so that a swap shows too."""
    flat = value.reshape(-1)
    length = -(-flat.size // _MOST_ELEMENTS)
    runs = np.pad(flat, (0, -flat.size % length)).reshape(-1, length)
    with np.errstate(all="ignore"):
        if flat.dtype.kind in "biu":
            return np.asarray(runs @ np.arange(1, length + 1))
        weights = np.linspace(0.5, 1.5, length, dtype=np.float32) / length
        return np.asarray(runs @ weights, flat.dtype)
