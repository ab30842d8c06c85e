"""Made-up values for one input: the ways to draw them that suit it, and the drawing."""

import math
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from graphlab.core.types import Array, TensorType, numpy_dtype
from graphlab.workloads.landmarks import CriticalValue

PLAIN_CHOICES = 3
"""Every input has at least so many. The first is the one that a model is likeliest to accept."""

_MOST_AIMS = 12
_FEW_ELEMENTS = 4  # So few random values may all fall on one side of a threshold.
_USUAL_RANGE = 6  # More than a few values reach this far by chance.
_LARGEST_AIM, _LARGEST_COUNT = 1e9, 1e5  # A few integers may be a size, or a loop's trip count.
_NEAR_ZERO = 1e-3  # Its square is about the size of the usual epsilons.
_WORDS = ([b""], [b"0", b"1", b"2"], [b"one", b"two words", b"Three more words."])


class Choice(NamedTuple):
    """A way to draw values: the name of a branch of `draw`, and its range."""

    how: str
    low: float = 0
    high: float = 0


OMITTED = Choice("omitted")
_ONES = Choice("between", 1, 1)
_UNIT = Choice("between", 0, 1)
_BY_NAME = {  # No graph says that other values are senseless for these, though they would run.
    r"mask": [_ONES, Choice("padded"), Choice("padded")],
    r"position|(^|_)pos(_ids)?$": [Choice("counting"), Choice("counting"), Choice("between", 0, 9)],
    r"lengths?$|(^|_)lens?$": [Choice("length"), Choice("shorter"), Choice("shorter")],
}


def stored_dtype(known: TensorType) -> np.dtype[Any] | None:
    """numpy has no bfloat16, so runtimes take and give it as float32."""
    return np.dtype(np.float32) if known.dtype == "bfloat16" else numpy_dtype(known.dtype)


def choices_for(
    name: str, known: TensorType, landmarks: Sequence[CriticalValue], *, sets_a_size: bool = False
) -> list[Choice]:
    """Return plain ranges, and then those that reach what the model holds the values against."""
    if (dtype := stored_dtype(known)) is None:
        return [OMITTED] * PLAIN_CHOICES
    if dtype.kind == "O":
        return [Choice("words", at) for at in range(len(_WORDS))]
    is_few = known.shape is None or (known.elements or math.inf) <= _FEW_ELEMENTS
    is_quantized = dtype.kind in "iu" and dtype.itemsize <= 2
    if dtype.kind in "biu" and not is_quantized:
        for pattern, choices in _BY_NAME.items():
            if re.search(pattern, name.lower().removesuffix(":0")) and (
                dtype.kind != "b" or "mask" in pattern
            ):
                return choices
    plain = _plain(dtype, landmarks, is_few=is_few, sets_a_size=sets_a_size)
    if dtype.kind not in "iuf" or dtype.itemsize == 1:
        return plain
    limits = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
    largest = _LARGEST_COUNT if is_few and dtype.kind != "f" else _LARGEST_AIM
    low, high = max(float(limits.min), -largest), min(float(limits.max), largest)
    if sets_a_size and dtype.kind == "f":
        return plain
    aims = _aims([mark for mark in landmarks if low <= mark.number <= high], dtype, is_few)
    return [*plain, *list(dict.fromkeys(aims))[:_MOST_AIMS]]


def _plain(
    dtype: np.dtype[Any], landmarks: Sequence[CriticalValue], *, is_few: bool, sets_a_size: bool
) -> list[Choice]:
    if dtype.kind == "b":
        return [_UNIT] * PLAIN_CHOICES
    if dtype.kind in "fc":
        if sets_a_size:  # A scale of nine may mean a tensor of e to the ninth.
            return [_UNIT, *[_UNIT if is_few else Choice("normal", 0, 1)] * 2]
        return [_UNIT, Choice("normal", 0, 1), Choice("negative" if is_few else "normal", 0, 9)]
    limits = np.iinfo(dtype)
    if rows := [mark.number for mark in landmarks if mark.kind == "rows"]:
        row = Choice("rows", 0, min(rows[0] - 1, limits.max))
        return [row, _UNIT, row]
    if dtype.itemsize <= 2 and not sets_a_size:  # Quantized values use their whole range.
        whole = Choice("between", limits.min, limits.max)
        return [whole, Choice("between", 1, 2), whole]
    plain = [_ONES, Choice("between", 0, 2 if is_few else 1), Choice("between", -3, 9)]
    return plain if is_few or sets_a_size else [*plain, Choice("between", -1000, 1000)]


def _aims(
    landmarks: Sequence[CriticalValue], dtype: np.dtype[Any], is_few: bool
) -> Iterator[Choice]:
    is_float = dtype.kind == "f"
    if is_float and CriticalValue("pole") in landmarks:
        yield Choice("normal", 0, _NEAR_ZERO)
    for kind, number in landmarks:
        if kind == "match" and (is_few or is_float or number not in (0, 1)):
            yield Choice("between", number, number)
        elif kind == "threshold" and (is_few or abs(number) > _USUAL_RANGE):
            nearest, furthest = np.array([0.01, 1]) * (1 + abs(number)) if is_float else (1, 3)
            yield Choice("between", number + nearest, number + furthest)
            yield Choice("between", number - furthest, number - nearest)
            yield Choice("between", number, number)


def draw(
    choice: Choice,
    known: TensorType,
    shape: tuple[int, ...],
    generator: np.random.Generator,
    length: int,
) -> Array:
    """`length` is that of the whole sequence, with the part that a cache holds."""
    dtype, (how, low, high) = stored_dtype(known), choice
    assert dtype is not None
    own = shape[-1] if shape else 1
    values: Any
    if how == "words":
        words = np.array(_WORDS[int(low)], object)
        values = words[generator.integers(len(words), size=shape)]
    elif how == "padded":  # Padding at the end leaves every token one to attend to.
        kept = generator.integers(1, max(own, 2), (*shape[:-1], 1))
        values = (np.arange(own) < kept).reshape(shape)
    elif how == "counting":
        values = np.broadcast_to(np.arange(own) + max(length - own, 0), shape or (1,)).reshape(
            shape
        )
    elif how in ("length", "shorter"):
        values = generator.integers(length if how == "length" else 1, length, shape, endpoint=True)
        values.flat[:1] = length
    elif how in ("normal", "negative"):
        values = generator.normal(low, high, shape)
        values = -np.abs(values) if how == "negative" else values
    elif dtype.kind in "fc":
        values = generator.uniform(low, high, shape)
    else:
        least, most = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        low, high = (min(max(int(end), least), most) for end in (low, high))
        values = generator.integers(low, high, shape, endpoint=True)
        if how == "rows":
            values.flat[-1:] = high
    if dtype.kind == "c":
        values = values + 1j * generator.normal(size=shape)
    with np.errstate(over="ignore"):
        return np.array(values, dtype)
