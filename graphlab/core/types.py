"""The types and values of tensors."""

import math
import re
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol, Self, TypeAlias

import numpy as np
import numpy.typing as npt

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

    @property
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
        return self if shape == self.shape else replace(self, shape=shape)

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


def type_of_array(value: Array) -> TensorType:
    return TensorType("string" if value.dtype.kind in "OSU" else value.dtype.name, value.shape)
