"""How far one tensor's values are from another's, as the numbers that they stand for."""

import math
from collections.abc import Iterator, Sequence
from itertools import accumulate
from operator import mul
from typing import NamedTuple

import numpy as np

from graphlab.core.types import Array, Quantization

_CHUNK = 1 << 14  # Elements that are widened to float64 at a time. More would need new pages.
_LOWEST, _MASK = -1e30, -1e8  # Masks are a float32's lowest number, minus infinity, or -1e9.
_HUGE = 1e308  # A float64's own lowest number is a mask too.
_CLIPPED_MASK = -1e5, -1e3  # For float16 they are cut to -65504 or -1e4, and a score is added.


class Values(NamedTuple):
    """What a tensor held in each call."""

    arrays: Sequence[Array]
    quantization: Quantization | None = None

    def real(self) -> Iterator[Array]:
        for array in self.arrays:
            if self.quantization is not None:
                scale, zero_point = _along_axis(self.quantization, array.ndim)
                array = (array.astype(np.float32) - zero_point) * scale
            yield array

    def is_like(self, other: "Values") -> bool:
        """Converters join leading axes and add ones. Any other shape means another order."""
        return all(map(_has_same_order, self.arrays, other.arrays))

    def stored_like(self, other: "Values") -> list[Array]:
        """Return these values in the shape, dtype and quantization of the others."""
        stored = []
        for array, like in zip(self.real(), other.arrays, strict=True):
            stored.append(stored_as(array.reshape(like.shape), like.dtype, other.quantization))
        return stored


def stored_as(array: Array, dtype: np.dtype, quantization: Quantization | None) -> Array:
    """What is finite stays so, as it does when a model is converted."""
    if quantization is not None:
        scale, zero_point = _along_axis(quantization, array.ndim)
        limits = np.iinfo(dtype)
        array = np.clip(np.nan_to_num(np.rint(array / scale)) + zero_point, limits.min, limits.max)
    elif array.dtype.kind == dtype.kind == "f" and array.itemsize > dtype.itemsize:
        largest = float(np.finfo(dtype).max)
        array = np.where(np.isfinite(array), np.clip(array, -largest, largest), array)
    with np.errstate(invalid="ignore"):
        return np.asarray(array).astype(dtype, copy=False)


class Distance(NamedTuple):
    error: float  # Relative L2. It is infinite if only one side has a NaN or an infinity.
    cosine: float | None
    max_error: float
    non_finite: str  # Which have a NaN or an infinity: "before", "after", "both", or none.


@np.errstate(all="ignore")
def distance(expected: Values, actual: Values) -> Distance:
    """Elements that both mask out do not count."""
    sums, largest, unit = np.zeros(4), 0.0, _unit([*expected.arrays, *actual.arrays])
    in_old = in_new = False
    for old, new in zip(_chunks(expected), _chunks(actual), strict=True):
        products = _products(old, new)
        if not (unit == 1 and products[1] + products[2] < _MASK**2):  # A mask, NaN or infinity?
            is_mask = _is_mask(old, new)
            old, new = old[~is_mask], new[~is_mask]
            is_finite = np.isfinite(old), np.isfinite(new)
            in_old, in_new = in_old or not is_finite[0].all(), in_new or not is_finite[1].all()
            counts = is_finite[0] & is_finite[1]
            if not np.array_equal(old[~counts], new[~counts], equal_nan=True):
                largest = math.inf
            products = _products(old[counts] / unit, new[counts] / unit)
        sums, largest = sums + products[:4], max(largest, products[4] * unit)
    non_finite = ["", "before", "after", "both"][in_old + 2 * in_new]
    gap_size, old_size, new_size = map(math.sqrt, sums[:3])
    if math.isinf(largest):
        return Distance(math.inf, None, math.inf, non_finite)
    if not largest:
        return Distance(0.0, None if non_finite and not old_size else 1.0, 0.0, non_finite)
    cosine = min(max(sums[3] / old_size / new_size, -1), 1) if old_size and new_size else None
    # Where the earlier values are all zero, the later ones are all error.
    return Distance(gap_size / (old_size or gap_size), cosine, largest, non_finite)


def _products(old: Array, new: Array) -> list[float]:
    """Return the squared sizes of the gap and of both, their dot product, and the largest gap."""
    gap = old - new
    pairs = ((gap, gap), (old, old), (new, new), (old, new))  # BLAS would start threads for each.
    return [*(np.einsum("i,i", *pair) for pair in pairs), float(np.abs(gap).max(initial=0))]


def _is_mask(old: Array, new: Array) -> Array:
    """Minus infinity in place of a number that is no mask is an overflow."""
    low, high = np.minimum(old, new), np.maximum(old, new)
    is_clipped = (_CLIPPED_MASK[0] < high) & (high < _CLIPPED_MASK[1]) & np.isfinite(new)
    return np.asarray(((low <= _LOWEST) & (high <= _MASK)) | ((low <= _MASK) & is_clipped))


def _unit(arrays: Sequence[Array]) -> float:
    """Return a power of two near the largest float64, whose square might not be one."""
    wide = [np.abs(array) for array in arrays if array.dtype in (np.float64, np.complex128)]
    largest = max((each.max(initial=0, where=each < _HUGE) for each in wide), default=0)
    return math.ldexp(1, math.frexp(largest)[1] - 1) if largest else 1


def _chunks(values: Values) -> Iterator[Array]:
    for array in values.real():
        flat = np.ascontiguousarray(array).reshape(-1)
        flat = flat.view(flat.real.dtype) if flat.dtype.kind == "c" else flat
        for start in range(0, flat.size, _CHUNK):
            yield flat[start : start + _CHUNK].astype(np.float64)


def _along_axis(quantization: Quantization, rank: int) -> list[Array]:
    scale, zero_point, axis = quantization
    shape = () if len(scale) == 1 else [-1 if at == axis % rank else 1 for at in range(rank)]
    return [np.array(part, np.float32).reshape(shape) for part in (scale, zero_point or [0])]


def _has_same_order(one: Array, other: Array) -> bool:
    """The last axis is as long in both, and one has all the strides of the other."""
    sizes = [[size for size in reversed(each.shape) if size != 1] for each in (one, other)]
    fewer, more = sorted((set(accumulate(each, mul)) for each in sizes), key=len)
    return one.size == other.size and sizes[0][:1] == sizes[1][:1] and fewer <= more
