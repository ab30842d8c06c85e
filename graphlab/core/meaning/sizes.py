"""Arithmetic on shapes that are only partly known.

A small tensor of whole numbers or booleans is an object array of `Size`s. With x of the shape
(N, 6, 4), `Concat([Shape(x)[:1], [24]])` is `["N", 24]`, and `Size(x)` is `"24*N"`.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable
from typing import TypeAlias

import numpy as np

from graphlab import ops
from graphlab.core.graph import Tensor
from graphlab.core.meaning.dialect import Facts
from graphlab.core.types import Array, Shape, Size, TensorType, numpy_dtype

MOST_ELEMENTS = 64  # numpy's limit on axes, so enough for any shape.

Partial: TypeAlias = Callable[[Tensor], Array | None]
"""Gives what has been worked out for the tensors before the op at hand."""


def holds_sizes(known: TensorType) -> bool:
    """Tell whether a tensor of this type could be a shape, a part of one, or a test of one."""
    if known.dtype not in ("int32", "int64", "bool") or known.is_quantized:
        return False
    return known.elements is not None and known.elements <= MOST_ELEMENTS


def as_constant(sizes: Array, known: TensorType) -> Array | None:
    """Return the sizes as a plain array, if they are all numbers."""
    if not all(isinstance(size, int) for size in sizes.flat):
        return None
    return sizes.astype(numpy_dtype(known.dtype))


def product(sizes: Iterable[Size]) -> Size:
    number, symbols = 1, []
    for size in sizes:
        if size is None:
            return None
        factor, more = _factors(size)
        number *= factor
        symbols += more
    if not symbols or number == 0:
        return number
    if number < 0:  # A symbol is never negative.
        return None
    return "*".join(sorted(symbols) if number == 1 else [str(number), *sorted(symbols)])


def quotient(whole: Size, part: Size) -> Size:
    """Divide, where that leaves no remainder."""
    if whole is None or part is None:
        return None
    (number, symbols), (divisor, others) = _factors(whole), _factors(part)
    if divisor == 0 or number % divisor or Counter(others) - Counter(symbols):
        return None
    return product([number // divisor, *(Counter(symbols) - Counter(others)).elements()])


def _factors(size: int | str) -> tuple[int, list[str]]:
    if isinstance(size, int):
        return size, []
    parts = size.split("*")
    numbers = [int(part) for part in parts if part.isdigit()]
    return math.prod(numbers), [part for part in parts if not part.isdigit()]


def sizes_of(operand: ops.Operand, facts: Facts, partial: Partial) -> Array | None:
    """Return what is known of each element, or None for a tensor that cannot hold sizes."""
    if not isinstance(operand, Tensor):
        return np.asarray(operand).astype(object)
    if (found := partial(operand)) is not None:
        return found
    if not holds_sizes(known := facts.type(operand)):
        return None
    value = facts.value(operand)
    return np.full(known.fixed_shape or (), None) if value is None else value.astype(object)


def evaluate(op: ops.Op, result: TensorType, facts: Facts, partial: Partial) -> Array | None:
    """Return the elements of an op's output, which `holds_sizes`, or None if none is known."""

    def read(operand: ops.Operand) -> Array:
        if (sizes := sizes_of(operand, facts, partial)) is None:
            raise ValueError("It holds no sizes.")
        return sizes

    try:
        sizes = np.array(_elements(op, result, facts, read), object).reshape(result.fixed_shape)
    except (ValueError, IndexError, TypeError):  # As when the op would fail at run time.
        return None
    if result.dtype != "bool":
        limits = np.iinfo(str(result.dtype))
        if any(isinstance(n, int) and not limits.min <= n <= limits.max for n in sizes.flat):
            return None
    return sizes if any(size is not None for size in sizes.flat) or not sizes.size else None


def _elements(
    op: ops.Op, result: TensorType, facts: Facts, read: Callable[[ops.Operand], Array]
) -> object:
    match op:
        case ops.Shape():
            return _shape(facts.type(op.x))[op.start : op.stop]
        case ops.Size():
            return product(_shape(facts.type(op.x)))
        case ops.Rank():
            return len(_shape(facts.type(op.x)))
        case ops.Reshape() | ops.Flatten() | ops.Squeeze() | ops.Unsqueeze():
            return read(op.x)
        case ops.Transpose():
            return read(op.x).transpose(op.order)
        case ops.Slice():
            return read(op.x)[op.index]
        case ops.Gather():
            return np.take(read(op.x), read(op.indices).astype(int), op.axis)
        case ops.Concat():
            return np.concatenate([read(part) for part in op.parts], op.axis)
        case ops.Stack():
            return np.stack([read(part) for part in op.parts], op.axis)
        case ops.Fill():
            return np.full(result.fixed_shape or (), read(op.value).item(), object)
        case ops.Expand():
            return np.broadcast_to(read(op.x), result.fixed_shape or ())
        case ops.Product():
            return product(read(op.x).flat)
        case ops.Cast():
            return _each(_as_flag if op.dtype == "bool" else _as_number, read(op.x))
        case ops.Not():
            return _each(lambda flag: None if flag is None else not flag, read(op.x))
        case ops.Where():
            return _each(_choose, read(op.condition), read(op.a), read(op.b))
        case ops.Binary() if type(op) in _BINARY:
            return _each(_BINARY[type(op)], read(op.a), read(op.b))
    raise ValueError("It is no arithmetic on sizes.")


def _shape(known: TensorType) -> Shape:
    if known.shape is None:
        raise ValueError("Its rank is unknown.")
    return known.shape


def _each(function: Callable[..., object], *operands: Array) -> object:
    return np.frompyfunc(function, len(operands), 1)(*operands)


def _as_flag(size: Size) -> bool | None:
    return bool(size) if isinstance(size, int) else None


def _as_number(size: Size) -> Size:
    """A symbol survives a cast to int32: no axis is taken to have 2**31 elements."""
    return int(size) if isinstance(size, int) else size


def _choose(condition: Size, a: Size, b: Size) -> Size:
    if condition is None:
        return a if a == b else None
    return a if condition else b


def _add(a: Size, b: Size) -> Size:
    if isinstance(a, int) and isinstance(b, int):
        return a + b
    if a == 0:
        return b
    return a if b == 0 else None


def _subtract(a: Size, b: Size) -> Size:
    if isinstance(b, int):
        return _add(a, -b)
    return 0 if a is not None and a == b else None


def _divide(a: Size, b: Size) -> Size:
    if isinstance(a, int) and isinstance(b, int) and a >= 0 and b > 0:
        return a // b
    return quotient(a, b) if isinstance(b, int) else None


def _equal(a: Size, b: Size) -> bool | None:
    if a is None or b is None:
        return None
    if a == b:
        return True
    numbers = [size for size in (a, b) if isinstance(size, int)]
    return False if len(numbers) == 2 or any(number < 0 for number in numbers) else None


def _at_least(a: Size, b: Size) -> bool | None:
    return a >= b if isinstance(a, int) and isinstance(b, int) else None


_BINARY: dict[type[ops.Op], Callable[[Size, Size], Size]] = {
    ops.Add: _add,
    ops.Sub: _subtract,
    ops.Mul: lambda a, b: product([a, b]),
    ops.Div: _divide,
    ops.Equal: _equal,
    ops.GreaterEqual: _at_least,
}


def shape_from_sizes(op: ops.Op, facts: Facts, partial: Partial) -> Shape | None:
    """Return the shape of an op that takes it from the values of an input.

    A format's own inference reads constants only, and gives up if one size is dynamic.
    """
    match op:
        case ops.Range(start=start, stop=stop, step=step):
            found = [sizes_of(operand, facts, partial) for operand in (start, stop, step)]
            first, last, stride = (None if part is None else part.item() for part in found)
            return (last,) if (first, stride) == (0, 1) and isinstance(last, str) else None
        case ops.Flatten() if (shape := facts.type(op.x).shape) is not None:
            return product(shape[: op.axis]), product(shape[op.axis :])
        case ops.Reshape() | ops.Fill() | ops.Expand():
            target = sizes_of(op.shape, facts, partial)
            if target is None or target.ndim != 1:
                return None
            if isinstance(op, ops.Fill):
                return tuple(target)
            shape = facts.type(op.x).shape
            if isinstance(op, ops.Reshape):
                return reshaped(shape, list(target), op.zero_copies)
            return None if shape is None else broadcast(shape, tuple(target))
    return None


def reshaped(shape: Shape | None, target: list[Size], zero_copies: bool) -> Shape:
    for axis, size in enumerate(target):
        if size == 0 and zero_copies:
            target[axis] = shape[axis] if shape and axis < len(shape) else None
    open_axes = [axis for axis, size in enumerate(target) if size in (-1, None)]
    rest = None
    if len(open_axes) == 1 and shape is not None:
        others = product(size for size in target if size not in (-1, None))
        if -1 in target or isinstance(others, int):  # Beside a size that is 0, any other will do.
            rest = quotient(product(shape), others)
    return tuple(rest if axis in open_axes else size for axis, size in enumerate(target))


def broadcast(first: Shape, second: Shape) -> Shape:
    """Return the shape of an element-wise op's result, if the op succeeds."""
    rank = max(len(first), len(second))
    first, second = ((1,) * (rank - len(shape)) + shape for shape in (first, second))
    return tuple(map(_broadcast_size, first, second))


def _broadcast_size(a: Size, b: Size) -> Size:
    if a == b or b == 1:
        return a
    if a == 1:
        return b
    return next((size for size in (a, b) if isinstance(size, int)), None)
