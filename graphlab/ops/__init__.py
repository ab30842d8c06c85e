"""Ops that mean the same in every format, for rules to match and to return.

Each is a view of one node, which its format decodes on demand. Made by hand, it describes a node
to add, and its operands may be arrays or further ops: `Mul(Add(a, b), 0.5)`.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from types import EllipsisType
from typing import Any, TypeAlias

import numpy as np

__all__ = [
    "Add",
    "BatchNorm",
    "BatchToSpace",
    "Cast",
    "Concat",
    "Conv",
    "Div",
    "Dropout",
    "Equal",
    "Expand",
    "Fill",
    "Flatten",
    "Floor",
    "Gather",
    "GreaterEqual",
    "MatMul",
    "Mul",
    "Neg",
    "Node",
    "Not",
    "Pad",
    "Pow",
    "Product",
    "RandomUniform",
    "Range",
    "Rank",
    "Relu",
    "Reshape",
    "Shape",
    "Sigmoid",
    "Size",
    "Slice",
    "Squeeze",
    "Stack",
    "Sub",
    "Tanh",
    "Tile",
    "Transpose",
    "Unsqueeze",
    "Where",
]

Operand: TypeAlias = Any
"""A `Tensor`. In an op that is to be added: also an array, a number, an `Op` or a `Node`."""


@dataclass(frozen=True, eq=False)
class Node:
    """A node in its format's own terms. An input that is left out is None."""

    op: str
    inputs: Sequence[Operand] = ()
    attributes: Mapping[str, Any] = field(default_factory=dict)
    id: int = field(default=-1, kw_only=True)
    outputs: int = field(default=1, kw_only=True)
    """How many it has, where the op and its attributes leave that open."""


@dataclass(frozen=True, eq=False)
class Op:
    node: Node | None = field(default=None, kw_only=True, repr=False)
    """The node that it was read from, which has the format's other attributes."""


# Element by element. Operands broadcast as in numpy.


@dataclass(frozen=True, eq=False)
class Unary(Op):
    x: Operand


@dataclass(frozen=True, eq=False)
class Binary(Op):
    a: Operand
    b: Operand


class Neg(Unary):
    """-x"""


class Relu(Unary):
    """max(x, 0)"""


class Sigmoid(Unary):
    """1 / (1 + exp(-x))"""


class Tanh(Unary):
    """tanh(x)"""


class Floor(Unary):
    """The largest whole number that is not above x."""


class Not(Unary):
    """Logical negation."""


class Add(Binary):
    """a + b"""


class Sub(Binary):
    """a - b"""


class Mul(Binary):
    """a * b"""


class Div(Binary):
    """a / b. Whole numbers are rounded towards zero."""


class Pow(Binary):
    """a ** b"""


class Equal(Binary):
    """a == b"""


class GreaterEqual(Binary):
    """a >= b"""


@dataclass(frozen=True, eq=False)
class Where(Op):
    """`a` where the condition holds, and else `b`."""

    condition: Operand
    a: Operand
    b: Operand


@dataclass(frozen=True, eq=False)
class Cast(Op):
    """x as another dtype."""

    x: Operand
    dtype: str

    def __post_init__(self) -> None:
        if isinstance(self.dtype, type | np.dtype):
            object.__setattr__(self, "dtype", np.dtype(self.dtype).name)


# Layers


@dataclass(frozen=True, eq=False)
class MatMul(Op):
    """activation(alpha * a @ b + beta * bias), over the last two axes."""

    a: Operand
    b: Operand
    bias: Operand | None = None
    transpose_a: bool = False
    transpose_b: bool = False
    alpha: float = 1.0
    beta: float = 1.0
    activation: str | None = None


@dataclass(frozen=True, eq=False)
class Conv(Op):
    """A convolution of any kind. Strides and padding stay in its `node`, so change one that was
    read from a graph, with `dataclasses.replace`.
    """

    x: Operand
    kernel: Operand
    bias: Operand | None = None
    channel_axis: int = 1
    """Of the input and the output: 1 or -1."""
    output_axes: tuple[int, ...] = (0,)
    """The kernel's axes that run over the output channels."""
    transposed: bool = False
    transposed_groups: int = 1
    """Above 1, the kernel's axis 0 runs over these groups, and `output_axes` within one."""
    activation: str | None = None


@dataclass(frozen=True, eq=False)
class BatchNorm(Op):
    """(x - mean) / sqrt(variance + epsilon) * scale + offset, by channel."""

    x: Operand
    scale: Operand
    offset: Operand
    mean: Operand
    variance: Operand
    epsilon: float = 1e-5
    channel_axis: int = 1
    training: bool = False
    """It uses the batch's own mean and variance, or may do so."""


@dataclass(frozen=True, eq=False)
class Dropout(Op):
    """Zeroes a share `rate` of x when training, and scales up the rest."""

    x: Operand
    rate: Operand


@dataclass(frozen=True, eq=False)
class RandomUniform(Op):
    """Draws from [0, 1)."""

    shape: Operand


# Moving data


@dataclass(frozen=True, eq=False)
class Reshape(Op):
    """x in another shape, in which -1 takes up the rest."""

    x: Operand
    shape: Operand
    zero_copies: bool = False
    """A size of 0 stands for x's own size on that axis, as in ONNX."""


@dataclass(frozen=True, eq=False)
class Flatten(Op):
    """x as a matrix, whose rows run over the axes before `axis`."""

    x: Operand
    axis: int


@dataclass(frozen=True, eq=False)
class Squeeze(Op):
    """x without these axes of size 1. None means all of them."""

    x: Operand
    axes: tuple[int, ...] | None


@dataclass(frozen=True, eq=False)
class Unsqueeze(Op):
    """x with axes of size 1 at these places of the result."""

    x: Operand
    axes: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Transpose(Op):
    """Axis i of the result is axis `order[i]` of x."""

    x: Operand
    order: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class BatchToSpace(Op):
    """x with its batch dealt out over the next axes, one for each of `blocks`, and cropped."""

    x: Operand
    blocks: Operand
    crops: Operand


@dataclass(frozen=True, eq=False)
class Concat(Op):
    """The parts, joined along an axis."""

    parts: Sequence[Operand]
    axis: int


@dataclass(frozen=True, eq=False)
class Stack(Op):
    """The parts, joined along a new axis."""

    parts: Sequence[Operand]
    axis: int


Index: TypeAlias = tuple[slice | int | EllipsisType | None, ...]


@dataclass(frozen=True, eq=False)
class Slice(Op):
    """x[index], as in numpy."""

    x: Operand
    index: Index


@dataclass(frozen=True, eq=False)
class Gather(Op):
    """numpy's take."""

    x: Operand
    indices: Operand
    axis: int


@dataclass(frozen=True, eq=False)
class Pad(Op):
    """x with a border. `widths` has the format's own layout."""

    x: Operand
    widths: Operand


@dataclass(frozen=True, eq=False)
class Expand(Op):
    """x, broadcast against a shape."""

    x: Operand
    shape: Operand


@dataclass(frozen=True, eq=False)
class Tile(Op):
    """x, repeated along each axis."""

    x: Operand
    repeats: Operand


@dataclass(frozen=True, eq=False)
class Fill(Op):
    """One value, in a shape."""

    shape: Operand
    value: Operand


# Sizes


@dataclass(frozen=True, eq=False)
class Shape(Op):
    """x.shape[start:stop]"""

    x: Operand
    start: int | None = None
    stop: int | None = None


class Size(Unary):
    """The number of elements."""


class Rank(Unary):
    """The number of axes."""


@dataclass(frozen=True, eq=False)
class Product(Op):
    """The product of all elements of a vector."""

    x: Operand


@dataclass(frozen=True, eq=False)
class Range(Op):
    """numpy's arange."""

    start: Operand
    stop: Operand
    step: Operand
