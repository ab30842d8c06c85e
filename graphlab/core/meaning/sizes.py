"""Arithmetic on shapes that are only partly known.

A small tensor of whole numbers or booleans is an object array of `Size`s. With x of the shape
(N, 6, 4), `Concat([Shape(x)[:1], [24]])` is `["N", 24]`, and `Size(x)` is `"24*N"`.

Sums and products stay right when they wrap round, but for a multiple of the dtype's range. Nothing
else does, so a size that may have wrapped is not divided, compared or widened.
"""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from graphlab import ops
from graphlab.core.graph import Tensor
from graphlab.core.meaning import symbols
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
    known = [size for size in sizes.flat if size is not None]
    if result.dtype != "bool":
        limit = 2**63 if result.dtype == "int64" else 2**31
        sums = (symbols.at_ones(size) for size in known if isinstance(size, int | str))
        if not all(-limit <= number < limit for number in sums):
            return None
    return sizes if known or not sizes.size else None


def _elements(
    op: ops.Op, result: TensorType, facts: Facts, read: Callable[[ops.Operand], Array]
) -> object:
    def unwrapped(operand: ops.Operand) -> Array:
        dtype = facts.type(operand).dtype if isinstance(operand, Tensor) else result.dtype
        limit = np.iinfo(np.int64 if dtype == "int64" else np.int32).max
        return _each(
            lambda size: (
                None if isinstance(size, str) and symbols.may_exceed(size, limit) else size
            ),
            read(operand),
        )

    match op:
        case ops.Shape():
            return _shape(facts.type(op.x))[op.start : op.stop]
        case ops.Size():
            return symbols.product(_shape(facts.type(op.x)))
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
            return symbols.product(read(op.x).flat)
        case ops.Cast(dtype="bool"):
            return _each(lambda size: _negated(_equal(size, 0)), unwrapped(op.x))
        case ops.Cast():
            return _each(_as_number, read(op.x) if op.dtype == "int32" else unwrapped(op.x))
        case ops.Not():
            return _each(_negated, read(op.x))
        case ops.Where():
            return _each(_choose, read(op.condition), read(op.a), read(op.b))
        case ops.Binary() if type(op) in _WRAPPING:
            return _each(_WRAPPING[type(op)], read(op.a), read(op.b))
        case ops.Binary() if type(op) in _BINARY:
            return _each(_BINARY[type(op)], unwrapped(op.a), unwrapped(op.b))
    raise ValueError("It is no arithmetic on sizes.")


def _shape(known: TensorType) -> Shape:
    if known.shape is None:
        raise ValueError("Its rank is unknown.")
    return known.shape


def _each(function: Callable[..., object], *operands: Array) -> Array:
    return np.array(np.frompyfunc(function, len(operands), 1)(*operands), object)


def _negated(flag: Size) -> bool | None:
    return None if flag is None else not flag


def _as_number(size: Size) -> Size:
    return int(size) if isinstance(size, int) else size


def _choose(condition: Size, a: Size, b: Size) -> Size:
    if condition is None:
        return a if a == b else None
    return a if condition else b


def _divide(a: Size, b: Size) -> Size:
    if not (isinstance(b, int) and b > 0 and symbols.is_length(a)):
        return None
    return a // b if isinstance(a, int) else symbols.quotient(a, b)


def _at_least(a: Size, b: Size) -> bool | None:
    if symbols.is_length(symbols.subtract(a, b)):
        return True
    return False if symbols.is_length(symbols.subtract(b, symbols.add(a, 1))) else None


def _equal(a: Size, b: Size) -> bool | None:
    if a is not None and a == b:
        return True
    return False if False in (_at_least(a, b), _at_least(b, a)) else None


_WRAPPING: dict[type[ops.Op], Callable[[Size, Size], Size]] = {
    ops.Add: symbols.add,
    ops.Sub: symbols.subtract,
    ops.Mul: symbols.multiply,
}
_BINARY: dict[type[ops.Op], Callable[[Size, Size], Size]] = {
    ops.Div: _divide,
    ops.Equal: _equal,
    ops.GreaterEqual: _at_least,
    ops.LessEqual: lambda a, b: _at_least(b, a),
    ops.Less: lambda a, b: _negated(_at_least(a, b)),
    ops.Greater: lambda a, b: _negated(_at_least(b, a)),
    ops.Maximum: lambda a, b: _choose(_at_least(a, b), a, b),
    ops.Minimum: lambda a, b: _choose(_at_least(a, b), b, a),
}
