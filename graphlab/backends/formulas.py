"""The ways to count an op's arithmetic that all formats share.

A multiply-add is two operations. Any other function of one element is one, be it `+` or `exp`.
"""

import math
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, TypeAlias

from graphlab import ops
from graphlab.core.graph import Tensor
from graphlab.core.meaning.dialect import NotPlainError
from graphlab.core.meaning.draft import Draft

Sizes: TypeAlias = tuple[int, ...]


class OpenShapeError(Exception):
    """A formula needs a shape that is not known in full."""


class Operands:
    """The shapes and attributes of one node."""

    def __init__(self, draft: Draft, node: int) -> None:
        self.draft, self.node = draft, node

    @cached_property
    def attributes(self) -> Mapping[str, Any]:
        return self.draft.source.attributes(self.draft.graph, self.node)

    @cached_property
    def inputs(self) -> list[Tensor | None]:
        return list(self.draft.inputs(self.node))

    def has(self, port: int) -> bool:
        return port < len(self.inputs) and self.inputs[port] is not None

    def shape(self, tensor: Tensor | None) -> Sizes:
        if tensor is None:
            raise NotPlainError
        if (sizes := self.draft.type(tensor).fixed_shape) is None:
            raise OpenShapeError
        return sizes

    def input(self, port: int) -> Sizes:
        return self.shape(self.inputs[port])

    def output(self, port: int = 0) -> Sizes:
        return self.shape(Tensor(self.node, port))

    def read(self, port: int) -> int:
        """Count the elements of an input."""
        return math.prod(self.input(port))

    def written(self, port: int = 0) -> int:
        """Count the elements of an output."""
        return math.prod(self.output(port))


Formula: TypeAlias = Callable[[Operands], int]


def each(names: str, formula: Formula) -> dict[str, Formula]:
    return dict.fromkeys(names.split(), formula)


def free(node: Operands) -> int:
    """It moves, converts or describes data, and computes nothing."""
    return 0


def per_output(operations: int) -> Formula:
    return lambda node: operations * node.written()


def per_input(operations: int, port: int = 0) -> Formula:
    return lambda node: operations * node.read(port)


ELEMENTWISE = per_output(1)
REDUCTION = per_input(1)
SOFTMAX = per_input(5)  # Maximum, difference, exponential, sum and quotient.
NORMALIZATION = per_input(7)  # Mean, difference, square, variance, quotient, scale and offset.
ROOT_MEAN_SQUARE = per_input(4)  # Square, mean, quotient and scale.
QUANTIZATION = per_input(2)  # Scale and zero point.
LINEAR_RESIZE = per_output(9)  # Three interpolations, each a difference and a multiply-add.


def variadic(node: Operands) -> int:
    return (len(node.inputs) - 1) * node.written()


def pooling(window: Callable[[Operands], Any]) -> Formula:
    return lambda node: node.written() * math.prod(map(int, window(node)))


def local_response(window: Callable[[Operands], int]) -> Formula:
    """A sum of squares over the window, then a scale, an offset, a power and a quotient."""
    return lambda node: node.read(0) * (2 * window(node) + 4)


def without_axis(shape: Sizes, axis: int) -> int:
    """Count the positions in a tensor, given the axis of its channels."""
    return math.prod(shape[:axis]) * math.prod(shape[axis:][1:])


def convolution(image: Sizes, channel_axis: int, kernel: Sizes) -> int:
    """Every weight is used once at each position of the output, or if transposed, of the input."""
    return 2 * without_axis(image, channel_axis) * math.prod(kernel)


def matrix_product(node: Operands, a: Sizes, transpose_a: bool = False) -> int:
    return 2 * node.written() * a[-2 if transpose_a else -1]


def einsum(node: Operands) -> int:
    """With more than two operands, the count depends on the order that the runtime picks."""
    terms = str(node.attributes["equation"]).replace(" ", "").partition("->")[0].split(",")
    if len(terms) > 2:
        raise NotPlainError
    sizes: dict[str | int, int] = {}
    for port, term in enumerate(terms):
        shape = node.input(port)
        before, _, after = term.partition("...")
        unnamed = range(len(before) + len(after) - len(shape), 0)  # They align at the right.
        for axis, size in zip([*before, *unnamed, *after], shape, strict=True):
            if sizes.get(axis, 1) == 1:
                sizes[axis] = size
    return len(terms) * math.prod(sizes.values())


def recurrent(*weight_ports: int) -> Formula:
    """Every weight is used once for each vector of input 0. The gates are left out."""
    return lambda node: (
        2 * without_axis(node.input(0), -1) * sum(map(node.read, filter(node.has, weight_ports)))
    )


def _decoded(node: Operands) -> int:
    match op := node.draft.op(node.node):
        case ops.Conv():
            image = node.shape(op.x) if op.transposed else node.output()
            return convolution(image, op.channel_axis, node.shape(op.kernel))
        case ops.MatMul():
            return matrix_product(node, node.shape(op.a), op.transpose_a)
        case ops.BatchNorm():  # With known statistics, it is one multiply-add.
            return NORMALIZATION(node) if op.training else 2 * node.read(0)
    raise NotPlainError


_MOVES_DATA = (
    *(ops.Reshape, ops.Flatten, ops.Squeeze, ops.Unsqueeze, ops.Transpose, ops.Concat, ops.Stack),
    *(ops.Slice, ops.Gather, ops.Pad, ops.Expand, ops.Tile, ops.Fill, ops.Cast),
)
BY_MEANING: dict[type, Formula] = {
    **dict.fromkeys((ops.Conv, ops.MatMul, ops.BatchNorm), _decoded),
    **dict.fromkeys((ops.Unary, ops.Binary, ops.Where, ops.Range, ops.RandomUniform), ELEMENTWISE),
    **dict.fromkeys((*_MOVES_DATA, ops.Shape, ops.Size, ops.Rank), free),
    ops.Product: REDUCTION,
}
