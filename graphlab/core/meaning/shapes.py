"""The shape of a node that an edit has just made, for formats whose inference needs a runtime."""

import numpy as np

from graphlab import ops
from graphlab.core.meaning.dialect import Facts
from graphlab.core.meaning.sizes import broadcast, shape_from_sizes
from graphlab.core.types import Shape, Size, TensorType
from graphlab.support.errors import PassError, listing


def plain_shape(op: ops.Op, facts: Facts) -> Shape | None:
    """Return the shape of an op that only combines or rearranges its inputs' shapes, or None."""
    match op:
        case ops.Size() | ops.Rank():
            return ()
        case ops.Shape():
            return (facts.type(op.x).rank,)
        case ops.Unary() | ops.Cast() | ops.BatchNorm():
            return facts.type(op.x).shape
        case ops.Binary():
            first, second = facts.type(op.a), facts.type(op.b)
            if first.shape is None or second.shape is None:
                return None
            if any(map(_clash, first.shape[::-1], second.shape[::-1])):
                raise PassError(f"The shapes of {first} and {second} do not broadcast.")
            return broadcast(first.shape, second.shape)
        case ops.MatMul():
            return _product_shape(op, facts)
        case ops.Concat():
            return _joined_shape(op, facts)
        case ops.Reshape():
            result = TensorType(None, shape_from_sizes(op, facts, lambda tensor: None))
            given = facts.type(op.x)
            if None not in (result.elements, given.elements) and result.elements != given.elements:
                raise PassError(f"{given} cannot be reshaped to {list(result.shape or ())}.")
            return result.shape
        case ops.Squeeze() | ops.Unsqueeze() | ops.Transpose():
            shape = facts.type(op.x).shape
            return None if shape is None else rearranged(op, shape)
    return shape_from_sizes(op, facts, lambda tensor: None)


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
    rank, rests = len(known[0]), []
    for shape in known:
        if len(shape) == rank and -rank <= op.axis < rank:
            rests.append(TensorType(None, (*shape[: op.axis], None, *shape[op.axis :][1:])))
    if len(rests) < len(parts) or any(map(rests[0].contradicts, rests)):
        raise PassError(f"{listing(list(map(str, parts)))} cannot be joined on axis {op.axis}.")
    sizes = list(rests[0].shape or ())
    lengths = [size for shape in known if isinstance(size := shape[op.axis], int)]
    sizes[op.axis] = sum(lengths) if len(lengths) == len(parts) else None
    return tuple(sizes)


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
