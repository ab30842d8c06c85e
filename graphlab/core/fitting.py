"""Giving a value from the user the type of the tensor that it is meant for."""

import math

import numpy as np

from graphlab.core.types import Array, TensorType, numpy_dtype
from graphlab.support.errors import LimitError, UsageError
from graphlab.support.limits import MAX_TENSOR_BYTES


def fit(name: str, value: object, wanted: TensorType) -> Array:
    """Convert a value, unless that changes its meaning. A scalar fills a known shape."""
    try:
        array = _strings(value) if wanted.dtype == "string" else _numbers(value, wanted.dtype)
    except (TypeError, ValueError) as error:
        raise UsageError(
            f"{name!r} is {wanted}, which cannot hold {value!r:.100}. Give it such a value."
        ) from error
    if array.ndim == 0 and (sizes := wanted.fixed_shape) is not None:
        if math.prod(sizes) * array.itemsize > MAX_TENSOR_BYTES:
            raise LimitError(
                f"{name!r} is {wanted}, which is past the limit of {MAX_TENSOR_BYTES >> 30} GiB."
            )
        return np.full(sizes, array)
    if wanted.contradicts(TensorType(shape=array.shape)):
        raise UsageError(
            f"{name!r} is {wanted}, but its value has the shape {list(array.shape)}. Reshape it."
        )
    return array


def _strings(value: object) -> Array:
    items = np.asarray(value, object)  # numpy's own strings would drop trailing zero bytes.
    if not all(isinstance(item, str | bytes) for item in items.flat):
        raise TypeError("not a string")
    encoded = [item.encode() if isinstance(item, str) else item for item in items.flat]
    return np.array(encoded, object).reshape(items.shape)


def _numbers(value: object, dtype: str | None) -> Array:
    given = np.asarray(value)
    if given.dtype.kind in "OSU":
        raise TypeError("not a number")
    target = numpy_dtype(dtype) or given.dtype
    if given.dtype.kind == "c" and target.kind != "c":
        raise TypeError("not real")
    with np.errstate(all="ignore"):
        array = given.astype(target)
    if (np.isfinite(given) & ~np.isfinite(array)).any():
        raise ValueError("too large")
    if array.dtype.kind in "biu" and (array != given).any():
        raise ValueError("not exact")
    return array
