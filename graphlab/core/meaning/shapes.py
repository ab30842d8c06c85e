"""The shape of an op's result, from its meaning. It holds in every run in which the op succeeds."""

from collections.abc import Sequence
from functools import lru_cache, reduce
from itertools import combinations

import numpy as np

from graphlab import ops
from graphlab.core.graph import Tensor
from graphlab.core.meaning import symbols
from graphlab.core.meaning.dialect import Facts
from graphlab.core.meaning.sizes import Partial, sizes_of
from graphlab.core.types import Shape, Size, TensorType
from graphlab.ops.movement import Index
from graphlab.support.errors import PassError, listing

BEYOND_ANY_AXIS = 2**31 - 1
_MOST_SYMBOLS = 6  # Of a reshape, which is tried with each choice of them at 0.
_KEEPS_SHAPE = (
    *(ops.Unary, ops.Cast, ops.Dropout, ops.Softmax, ops.RotaryEmbedding),
    *(ops.BatchNorm, ops.LayerNorm, ops.RMSNorm),
)


def plain_shape(op: ops.Op, facts: Facts, partial: Partial = lambda _: None) -> Shape | None:
    """Return the shape of output 0, or None. Raises `PassError` if the inputs do not fit."""

    def vector(operand: ops.Operand) -> list[Size] | None:
        sizes = sizes_of(operand, facts, partial)
        return list(sizes) if sizes is not None and sizes.ndim == 1 else None

    if isinstance(op, _KEEPS_SHAPE):
        return facts.type(op.x).shape
    if operands := broadcast_operands(op):
        return _broadcast_shape([facts.type(operand) for operand in operands])
    match op:
        case ops.Size() | ops.Rank():
            return ()
        case ops.Shape():
            shape = facts.type(op.x).shape
            return (None if shape is None else len(shape[op.start : op.stop]),)
        case ops.MatMul():
            return _product_shape(op, facts)
        case ops.Conv(transposed=False) if kernel := facts.type(op.kernel).shape:
            return _convolved_shape(op, facts.type(op.x).shape, kernel)
        case ops.Concat():
            return _joined_shape(op, facts)
        case ops.Stack():
            return _stacked_shape(op, facts)
        case ops.Range():
            found = [sizes_of(each, facts, partial) for each in (op.start, op.stop, op.step)]
            start, stop, step = (None if s is None or s.size != 1 else s.item() for s in found)
            return _lengths([symbols.subtract(stop, start) if step == 1 else None])
        case ops.Fill() | ops.RandomUniform() if (target := vector(op.shape)) is not None:
            return _lengths(target)
        case ops.Reshape() if (target := vector(op.shape)) is not None:
            given = facts.type(op.x)
            result = TensorType(None, reshaped(given.shape, tuple(target), op.zero_copies))
            if None not in (result.elements, given.elements) and result.elements != given.elements:
                raise PassError(f"{given} cannot be reshaped to {list(result.shape or ())}.")
            return result.shape
    x = getattr(op, "x", None)
    if not isinstance(x, Tensor) or (shape := facts.type(x).shape) is None:
        return None
    match op:
        case ops.Squeeze() | ops.Unsqueeze() | ops.Transpose():
            return rearranged(op, shape)
        case ops.Flatten():
            return symbols.product(shape[: op.axis]), symbols.product(shape[op.axis :])
        case ops.Expand() if (target := vector(op.shape)) is not None:
            return broadcast(shape, _lengths(target))
        case ops.Tile() if (repeats := vector(op.repeats)) and len(repeats) == len(shape):
            return _lengths(list(map(symbols.multiply, shape, repeats)))
        case ops.Pad() if (widths := sizes_of(op.widths, facts, partial)) is not None:
            if widths.shape == (len(shape), 2):
                pairs = zip(shape, widths, strict=True)
                return _lengths([symbols.total([size, *ends]) for size, ends in pairs])
        case ops.Slice():
            return _sliced_shape(shape, op.index)
        case ops.Gather() if (indices := facts.type(op.indices).shape) is not None:
            return _with_axis(shape, op.axis, indices)
        case ops.Split():
            return part_shapes(op, shape)[0]
        case ops.Reduce():
            return reduced(shape, op.axes, op.keep_dims)
        case ops.BatchToSpace() if (blocked := facts.type(op.blocks).elements) is not None:
            return tuple(size if axis > blocked else None for axis, size in enumerate(shape))
    return None


def _convolved_shape(op: ops.Conv, shape: Shape | None, kernel: Shape) -> Shape | None:
    """An input of unknown rank must have the kernel's."""
    shape = shape or (None,) * len(kernel)
    if not len(kernel) == len(shape) > max(op.output_axes):
        return None
    channels = symbols.product(kernel[axis] for axis in op.output_axes)
    return _with_axis((shape[0], *[None] * (len(shape) - 1)), op.channel_axis, (channels,))


def broadcast_operands(op: ops.Op) -> Sequence[ops.Operand]:
    match op:
        case ops.Binary():
            return op.a, op.b
        case ops.Where():
            return op.condition, op.a, op.b
        case ops.AddN():
            return op.parts
    return ()


def broadcast(first: Shape, second: Shape) -> Shape:
    """Return the shape of an element-wise op's result."""
    rank = max(len(first), len(second))
    first, second = ((1,) * (rank - len(shape)) + shape for shape in (first, second))
    return tuple(map(symbols.broadcast_size, first, second))


def _broadcast_shape(operands: Sequence[TensorType]) -> Shape | None:
    shapes = [known.shape for known in operands if known.shape is not None]
    if len(shapes) < len(operands):
        return None
    result = reduce(broadcast, shapes)
    if any(any(map(_clash, result[::-1], shape[::-1])) for shape in shapes):
        raise PassError(f"The shapes of {' and '.join(map(str, operands))} do not broadcast.")
    return result


def _lengths(sizes: Sequence[Size]) -> Shape:
    return tuple(size if symbols.is_length(size) else None for size in sizes)


def _with_axis(shape: Shape, axis: int, sizes: Shape) -> Shape | None:
    """Put some sizes in the place of one."""
    is_there = -len(shape) <= axis < len(shape)
    return (*shape[:axis], *sizes, *shape[axis:][1:]) if is_there else None


def reduced(shape: Shape, axes: Sequence[int] | None, keep_dims: bool) -> Shape:
    gone = [axes is None or a in axes or a - len(shape) in axes for a in range(len(shape))]
    pairs = zip(shape, gone, strict=True)
    return tuple(1 if is_gone else size for size, is_gone in pairs if keep_dims or not is_gone)


def part_shapes(op: ops.Split, shape: Shape) -> list[Shape | None]:
    if not isinstance(op.parts, int):
        return [_with_axis(shape, op.axis, _lengths([size])) for size in op.parts]
    whole = shape[op.axis] if -len(shape) <= op.axis < len(shape) else None
    return [_with_axis(shape, op.axis, (symbols.quotient(whole, op.parts),))] * max(op.parts, 1)


def _product_shape(op: ops.MatMul, facts: Facts) -> Shape | None:
    first, second = facts.type(op.a), facts.type(op.b)
    if first.shape is None or second.shape is None or min(len(first.shape), len(second.shape)) < 2:
        return None
    rows, inner = first.shape[-2:][:: -1 if op.transpose_a else 1]
    other, columns = second.shape[-2:][:: -1 if op.transpose_b else 1]
    if isinstance(inner, int) and isinstance(other, int) and inner != other:
        raise PassError(f"The shapes of {first} and {second} do not fit a matrix product.")
    return (*broadcast(first.shape[:-2], second.shape[:-2]), rows, columns)


def _joined_shape(op: ops.Concat, facts: Facts) -> Shape | None:
    parts = [facts.type(part) for part in op.parts]
    known = [part.shape for part in parts if part.shape is not None]
    if not known or len(known) < len(parts) or not all(known):  # Old graphs join scalars.
        return None
    rests = [TensorType(None, _with_axis(shape, op.axis, (None,))) for shape in known]
    if any(rest.shape is None or rest.contradicts(rests[0]) for rest in rests):
        raise PassError(f"{listing(list(map(str, parts)))} cannot be joined on axis {op.axis}.")
    length = symbols.total(shape[op.axis] for shape in known)
    return _with_axis(tuple(map(symbols.plainest, zip(*known, strict=True))), op.axis, (length,))


def _stacked_shape(op: ops.Stack, facts: Facts) -> Shape | None:
    known = [shape for part in op.parts if (shape := facts.type(part).shape) is not None]
    if len(set(map(len, known))) != 1:
        return None
    item = tuple(map(symbols.plainest, zip(*known, strict=True)))
    axis = op.axis % (len(item) + 1)
    return (*item[:axis], len(op.parts), *item[axis:])


def takes_all(part: object, size: Size) -> bool:
    """Tell whether one entry of an index leaves its axis as it is."""
    if not isinstance(part, slice) or part.step not in (None, 1):
        return False
    if isinstance(size, int):
        return part.indices(size)[:2] == (0, size)
    return not part.start and (part.stop is None or part.stop >= BEYOND_ANY_AXIS)


def _sliced_shape(shape: Shape, index: Index) -> Shape | None:
    spare = len(shape) - sum(part is not None and part is not ... for part in index)
    if spare < 0 or index.count(...) > 1:
        return None
    at = index.index(...) if ... in index else len(index)
    sizes, found = iter(shape), list[Size]()
    for part in (*index[:at], *[slice(None)] * spare, *index[at + 1 :]):
        size = 1 if part is None else next(sizes)
        if part is None or takes_all(part, size):
            found.append(size)
        elif isinstance(part, slice) and isinstance(size, int) and part.step != 0:
            found.append(len(range(size)[part]))
        elif isinstance(part, slice):
            found.append(symbols.outcome(str(part), size))
    return tuple(found)


@lru_cache(maxsize=4096)  # Each step asks about the same reshapes again.
def reshaped(
    shape: Shape | None, target: Sequence[Size], zero_copies: bool, nonzero: Shape = ()
) -> Shape:
    """Return the sizes of a reshape's result that hold for empty tensors too.

    A target size that turns out to be 0 changes what the target means. So each size is worked out
    as if no symbol were 0, and kept if it is also right for every choice of them that is.
    """
    target = [size if size == -1 or symbols.is_length(size) else None for size in target]
    if zero_copies and shape is not None:
        copied = [
            a for a, (own, size) in enumerate(zip(shape, target, strict=False)) if own == size
        ]
        target = [0 if a in copied and size is not None else size for a, size in enumerate(target)]
    numbers = tuple(size if isinstance(size, int) and size > 0 else None for size in target)
    usual = _reshaped_once(shape, target, zero_copies)
    if usual is None:
        return numbers
    is_plain = 0 not in target or (zero_copies and None not in target)
    if is_plain and not symbols.symbols_in(*target):
        return usual
    names = sorted(symbols.symbols_in(*target, *(shape or ())))
    if len(names) > _MOST_SYMBOLS:
        return numbers
    found = list(usual)
    for zeros in _choices_of_zeros(names):
        if any(symbols.substitute(size, zeros) == 0 for size in target if size in nonzero):
            continue
        before, asked, expected = (
            tuple(symbols.substitute(size, zeros) for size in sizes)
            for sizes in (shape or (), target, usual)
        )
        result = _reshaped_once(None if shape is None else before, asked, zero_copies)
        for axis, size in enumerate(result or ()):
            found[axis] = found[axis] if size == expected[axis] else None
    return tuple(found)


def _choices_of_zeros(names: Sequence[str]) -> list[dict[str, int]]:
    """What is broadcast from a size of 0 is 0 as well."""
    parts = {name: symbols.broadcast_parts(name) for name in names}
    return [
        dict.fromkeys(zeros, 0)
        for count in range(1, len(names) + 1)
        for zeros in combinations(names, count)
        if not any(parts[zero] < parts[n] for zero in zeros for n in names if n not in zeros)
    ]


def _reshaped_once(shape: Shape | None, target: Sequence[Size], zero_copies: bool) -> Shape | None:
    """Return the result if no symbol is 0, or None if the reshape then fails."""
    sizes = list(target)
    for axis, size in enumerate(target):
        if size == 0 and zero_copies:
            if shape is not None and axis >= len(shape):
                return None
            sizes[axis] = None if shape is None else shape[axis]
    others = [size for size in sizes if size not in (-1, None)]
    whole, part = None if shape is None else symbols.product(shape), symbols.product(others)
    rest = None
    if part == 0 and (whole or (zero_copies and -1 in sizes)):
        return None
    if len(others) == len(sizes):
        return None if whole == 0 and part else tuple(sizes)
    if len(others) == len(sizes) - 1 and part != 0:
        rest = symbols.quotient(whole, part)
    elif len(others) == len(sizes) - 1 and -1 in sizes and shape is not None:
        # Every runtime leaves the sizes of 0 out, on both sides.
        whole, part = (symbols.product(n for n in side if n != 0) for side in (shape, others))
        rest = symbols.quotient(whole, part)
    return tuple(rest if size in (-1, None) else size for size in sizes)


def _clash(a: Size, b: Size) -> bool:
    return isinstance(a, int) and isinstance(b, int) and a != b and 1 not in (a, b)


def rearranged(op: ops.Squeeze | ops.Unsqueeze | ops.Transpose, shape: Shape) -> Shape | None:
    sizes = np.array(shape, object)
    try:
        if isinstance(op, ops.Transpose):
            return tuple(sizes[list(op.order)])
        if isinstance(op, ops.Unsqueeze):
            result = np.ones(len(shape) + len(op.axes), object)
            result[np.delete(np.arange(len(result)), op.axes)] = sizes
            return tuple(result)
        if op.axes is not None:
            return tuple(np.delete(sizes, op.axes))
    except (IndexError, ValueError) as error:
        raise PassError(f"{op} does not fit a tensor with {len(shape)} axes.") from error
    is_fixed = all(isinstance(size, int) for size in shape)
    return tuple(size for size in shape if size != 1) if is_fixed else None
