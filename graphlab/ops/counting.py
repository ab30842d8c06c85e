"""Ways to count a node's arithmetic, for meanings and for the rows of a format's op table.

A multiply-add is two operations. Any other function of one element is one, be it `+` or `exp`.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

Sizes: TypeAlias = tuple[int, ...]


class NotPlainError(Exception):
    """The node cannot be put in the shared terms, as when its axes are no constant."""


class OpenShapeError(Exception):
    """A formula needs a shape that is not known in full."""


class Operands(ABC):
    """What a formula may ask about one node."""

    @property
    @abstractmethod
    def attributes(self) -> Mapping[str, Any]: ...

    @property
    @abstractmethod
    def inputs(self) -> Sequence[Any]:
        """The tensors, with None for one that is left out."""

    @property
    @abstractmethod
    def op(self) -> Any:
        """The node as an instance of its meaning, even if it only resembles that."""

    @abstractmethod
    def shape(self, tensor: Any) -> Sizes: ...

    @abstractmethod
    def dtype(self, port: int) -> str | None: ...

    @abstractmethod
    def value(self, tensor: Any) -> Any:
        """Return a constant's array."""

    @abstractmethod
    def output(self, port: int = 0) -> Sizes: ...

    def has(self, port: int) -> bool:
        return port < len(self.inputs) and self.inputs[port] is not None

    def input(self, port: int) -> Sizes:
        return self.shape(self.inputs[port])

    def read(self, port: int) -> int:
        """Count the elements of an input."""
        return math.prod(self.input(port))

    def written(self, port: int = 0) -> int:
        """Count the elements of an output."""
        return math.prod(self.output(port))


Formula: TypeAlias = Callable[[Operands], int]


def unknown(node: Operands) -> int:
    raise NotPlainError


def free(node: Operands) -> int:
    """It moves, converts or describes data, and computes nothing."""
    return 0


def per_output(operations: int) -> Formula:
    return lambda node: operations * node.written()


def per_input(operations: int, port: int = 0) -> Formula:
    return lambda node: operations * node.read(port)


linear_resize = per_output(9)  # Three interpolations, each a difference and a multiply-add.


def resize(node: Operands) -> int:
    """By the attribute `mode`."""
    formulas = {"nearest": free, "linear": linear_resize, "bilinear": linear_resize}
    return formulas[node.attributes.get("mode", "nearest")](node)


def variadic(node: Operands) -> int:
    return (len(node.inputs) - 1) * node.written()


def pooling(window: Callable[[Operands], Iterable[int]]) -> Formula:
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


def einsum(node: Operands) -> int:
    """An axis that only one operand has, and the result lacks, is summed before the product.

    With more than two operands, the count depends on the order that the runtime picks.
    """
    given, arrow, result = str(node.attributes["equation"]).replace(" ", "").partition("->")
    if len(terms := given.split(",")) > 2:
        raise NotPlainError
    if len(terms) == 1:
        return node.read(0) if node.read(0) > node.written() else 0
    first, second = (_by_label(term, node.input(port)) for port, term in enumerate(terms))
    sums, sizes = 0, dict[str | int, int]()
    for own, other in ((first, second), (second, first)):
        summed = [a for a in own if arrow and isinstance(a, str) and a not in {*other, *result}]
        sums += math.prod(own.values()) if summed else 0
        sizes |= {a: size for a, size in own.items() if a not in summed and size != 1}
    return sums + 2 * math.prod(sizes.values())


def _by_label(term: str, shape: Sizes) -> dict[str | int, int]:
    before, _, after = term.partition("...")
    unnamed = range(len(before) + len(after) - len(shape), 0)  # They align at the right.
    return dict(zip([*before, *unnamed, *after], shape, strict=True))


def recurrent(*weight_ports: int) -> Formula:
    """Every weight is used once for each vector of input 0. The gates are left out."""
    return lambda node: (
        2 * without_axis(node.input(0), -1) * sum(map(node.read, filter(node.has, weight_ports)))
    )
