"""The types and values of tensors, and fitting a user's value to a type."""

import math
import re
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, Protocol, Self, TypeAlias

import numpy as np
import numpy.typing as npt

from graphlab.support.errors import LimitError, UsageError
from graphlab.support.limits import MAX_TENSOR_BYTES

Array = npt.NDArray[Any]
Size: TypeAlias = int | str | None
"""A number, unknown, or a sum of products of symbols, each of which is one number in a run."""
Shape: TypeAlias = tuple[Size, ...]

UNNAMED = "?"
"""Is in the symbol of a size that inference tells apart from others, but nobody has named."""
BROADCAST = "?|"
"""Starts the symbol of what several sizes broadcast to, which then lists them."""

_TWIN = re.compile(r"'\d+")  # Tells apart the axes of inputs that a file gives one name: N, N'2.
_BITS_IN_NAME = re.compile(r"(?:q?u?int|b?float|complex)(\d+)")


class ArrayOnDisk(Protocol):
    """The value of a new weight that is kept out of memory."""

    def read(self) -> Array: ...


def in_memory(value: Array | ArrayOnDisk | None) -> Array | None:
    return value if value is None or isinstance(value, np.ndarray) else value.read()


class Quantization(NamedTuple):
    """A stored number q stands for `scale * (q - zero_point)`: one pair, or one along `axis`."""

    scale: tuple[float, ...]
    zero_point: tuple[int, ...]
    axis: int = 0


@dataclass(frozen=True)
class TensorType:
    """A dtype by its numpy name (or "string", "resource"...) and a shape. None is unknown."""

    dtype: str | None = None
    shape: Shape | None = None
    quantization: Quantization | None = None
    native: Any = field(default=None, compare=False, repr=False)
    """The format's own record of the type, which may say more, as of a sequence's items."""

    def __str__(self) -> str:
        if self.shape is None:
            return f"{self.dtype or 'unknown'}[...]"
        sizes = ", ".join("?" if size is None else str(size) for size in self.shape)
        return f"{self.dtype or 'unknown'}[{sizes}]"

    @property
    def rank(self) -> int | None:
        return None if self.shape is None else len(self.shape)

    @property
    def numbers(self) -> tuple[int | None, ...] | None:
        """The shape, with None for each symbol."""
        if self.shape is None:
            return None
        return tuple(size if isinstance(size, int) else None for size in self.shape)

    @cached_property
    def fixed_shape(self) -> tuple[int, ...] | None:
        """The shape, if every size is a number."""
        sizes = [size for size in self.shape or () if isinstance(size, int)]
        return tuple(sizes) if len(sizes) == self.rank else None

    @cached_property
    def elements(self) -> int | None:
        sizes = self.fixed_shape
        return None if sizes is None else math.prod(sizes)

    @property
    def bytes(self) -> int | None:
        bits, elements = bits_of(self.dtype), self.elements
        return None if bits is None or elements is None else (elements * bits + 7) // 8

    @property
    def is_quantized(self) -> bool:
        return self.quantization is not None or (self.dtype or "").startswith("q")

    def with_shape(self, shape: Shape | None) -> Self:
        if shape == self.shape:
            return self
        return type(self)(self.dtype, shape, self.quantization, self.native)

    def for_people(self) -> Self:
        """Return the type with only the names that the model's inputs have for their sizes."""
        return self.with_shape(self.shape and tuple(map(_by_input_names, self.shape)))

    def contradicts(self, other: "TensorType") -> bool:
        """Tell whether no tensor can have both types."""
        if self.dtype and other.dtype and self.dtype != other.dtype:
            return True
        if self.shape is None or other.shape is None:
            return False
        return self.rank != other.rank or any(
            isinstance(mine, int) and isinstance(theirs, int) and mine != theirs
            for mine, theirs in zip(self.shape, other.shape, strict=True)
        )

    def either(self, other: "TensorType") -> Self:
        """Return what is known of a tensor that has one of the two types."""
        if self == other:
            return self
        shape = None
        if self.shape is not None and other.shape is not None and self.rank == other.rank:
            pairs = zip(self.shape, other.shape, strict=True)
            shape = tuple(mine if mine == theirs else None for mine, theirs in pairs)
        return replace(self, dtype=self.dtype if self.dtype == other.dtype else None, shape=shape)

    def completed_by(self, other: "TensorType") -> Self:
        """Fill in what is unknown from another type of the same tensor, unless they disagree."""
        if self == other or self.contradicts(other):
            return self
        shape = other.shape if self.shape is None else self.shape
        if self.shape is not None and other.shape is not None:
            pairs = zip(self.shape, other.shape, strict=True)
            shape = tuple(theirs if mine is None else mine for mine, theirs in pairs)
        return replace(self, dtype=self.dtype or other.dtype, shape=shape)


UNKNOWN = TensorType()


def _by_input_names(size: Size) -> Size:
    if not isinstance(size, str):
        return size
    name, *others = set(_TWIN.sub("", size).removeprefix(BROADCAST).split("|"))
    return None if others or UNNAMED in name else name


def numpy_dtype(dtype: str | None) -> np.dtype[Any] | None:
    """Return the dtype of an array that holds such values, or None if numpy has none."""
    if dtype == "string":
        return np.dtype(object)
    stored_as = (dtype or "").removeprefix("q")  # TensorFlow's qint8 is an int8, and so on.
    return np.dtype(stored_as) if stored_as in np.sctypeDict else None


def bits_of(dtype: str | None) -> int | None:
    """Return the width of one element, or None for strings, handles and the like."""
    if dtype == "bool":
        return 8
    named = _BITS_IN_NAME.match(dtype or "")
    return int(named[1]) if named else None


def bfloat16_bits(values: npt.ArrayLike) -> Array:
    """numpy has no bfloat16. It is the upper half of a float32, rounded to even."""
    wide = np.asarray(values, np.float32).view(np.uint32)
    return np.asarray((wide + 0x7FFF + (wide >> 16 & 1)) >> 16).astype(np.uint16)


def from_bfloat16_bits(bits: Array) -> Array:
    return np.asarray(bits.astype(np.uint32) << 16).view(np.float32)


def type_of_array(value: Array) -> TensorType:
    return _type_of(value.dtype, value.shape)


@lru_cache(maxsize=1024)  # numpy works out a dtype's name anew each time.
def _type_of(dtype: np.dtype[Any], shape: Shape) -> TensorType:
    return TensorType("string" if dtype.kind in "OSU" else dtype.name, shape)


# Giving a value from the user the type of the tensor that it is meant for.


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
