"""Ops that move data, and ops on sizes."""

from collections.abc import Sequence
from dataclasses import dataclass
from types import EllipsisType
from typing import TypeAlias

from graphlab.ops import counting as count
from graphlab.ops.base import Bookkeeping, Family, Op, Operand

Index: TypeAlias = tuple[slice | int | EllipsisType | None, ...]


class Movement(Bookkeeping):
    """Any rearranging, joining or parting of elements."""

    family = Family.MOVEMENT


@dataclass(frozen=True, eq=False)
class View(Movement):
    """The elements of x, in any other shape."""

    x: Operand

    is_view = True


class Lookup(Movement):
    """Some of the elements of its `x`. It reads no others."""


@dataclass(frozen=True, eq=False)
class Reshape(View):
    """x in another shape, in which -1 takes up the rest."""

    shape: Operand
    zero_copies: bool = False
    """A size of 0 stands for x's own size on that axis, as in ONNX."""


@dataclass(frozen=True, eq=False)
class Flatten(View):
    """x as a matrix, whose rows run over the axes before `axis`."""

    axis: int


@dataclass(frozen=True, eq=False)
class Squeeze(View):
    """x without these axes of size 1. None means all of them."""

    axes: tuple[int, ...] | None


@dataclass(frozen=True, eq=False)
class Unsqueeze(View):
    """x with axes of size 1 at these places of the result."""

    axes: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Transpose(Movement):
    """Axis i of the result is axis `order[i]` of x."""

    x: Operand
    order: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class BatchToSpace(Movement):
    """x with its batch dealt out over the next axes, one for each of `blocks`, and cropped."""

    x: Operand
    blocks: Operand
    crops: Operand


@dataclass(frozen=True, eq=False)
class Concat(Movement):
    """The parts, joined along an axis."""

    parts: Sequence[Operand]
    axis: int


@dataclass(frozen=True, eq=False)
class Stack(Movement):
    """The parts, joined along a new axis."""

    parts: Sequence[Operand]
    axis: int


@dataclass(frozen=True, eq=False)
class Split(Movement):
    """x in parts along an axis, one for each output."""

    x: Operand
    axis: int
    parts: int | tuple[int, ...]
    """Their sizes, or their number. Then they are equal, but the last may be smaller."""


@dataclass(frozen=True, eq=False)
class Slice(Lookup):
    """x[index], as in numpy."""

    x: Operand
    index: Index


@dataclass(frozen=True, eq=False)
class Gather(Lookup):
    """numpy's take."""

    x: Operand
    indices: Operand
    axis: int


@dataclass(frozen=True, eq=False)
class Pad(Movement):
    """x with a border. `widths` has the format's own layout."""

    x: Operand
    widths: Operand


@dataclass(frozen=True, eq=False)
class Expand(Movement):
    """x, broadcast against a shape."""

    x: Operand
    shape: Operand


@dataclass(frozen=True, eq=False)
class Tile(Movement):
    """x, repeated along each axis."""

    x: Operand
    repeats: Operand


@dataclass(frozen=True, eq=False)
class Fill(Bookkeeping):
    """One value, in a shape."""

    shape: Operand
    value: Operand


@dataclass(frozen=True, eq=False)
class Measure(Bookkeeping):
    """Any op that reads only the shape of x."""

    x: Operand


@dataclass(frozen=True, eq=False)
class Shape(Measure):
    """x.shape[start:stop]"""

    start: int | None = None
    stop: int | None = None


@dataclass(frozen=True, eq=False)
class Shapes(Measure):
    """The shape of x and of each of the others, one for each output."""

    others: Sequence[Operand]
    dtype: str


class Size(Measure):
    """The number of elements."""


class Rank(Measure):
    """The number of axes."""


@dataclass(frozen=True, eq=False)
class Range(Op):
    """numpy's arange."""

    start: Operand
    stop: Operand
    step: Operand

    flops = count.per_output(1)
