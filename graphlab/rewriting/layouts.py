"""Saying with one op how a tensor gets from its shape to another, with its elements in order."""

from graphlab import ops
from graphlab.core.graph import Tensor
from graphlab.core.meaning.symbols import broadcast_size
from graphlab.core.types import Shape, Size
from graphlab.rewriting.match import Match


def reshape_to(x: Tensor, wanted: Shape, match: Match) -> ops.Reshape | None:
    """Return a Reshape with a constant target, or None if the dynamic sizes allow none.

    A -1 is only safe beside numbers: beside a dynamic size that turns out to be 0, it could stand
    for anything.
    """
    shape = match.type(x).shape or ()
    dynamic = [axis for axis, size in enumerate(wanted) if not isinstance(size, int)]
    if 0 in wanted:
        return None
    if len(dynamic) <= 1:
        return ops.Reshape(x, [-1 if axis in dynamic else size for axis, size in enumerate(wanted)])
    if not all(
        axis < len(shape) and wanted[axis] is not None and wanted[axis] == shape[axis]
        for axis in dynamic
    ):
        return None
    target = [0 if axis in dynamic else size for axis, size in enumerate(wanted)]
    reshape = ops.Reshape(x, target, zero_copies=True)
    return reshape if match.is_one_node(reshape) else None


def rearrange(x: Tensor, wanted: Shape, match: Match) -> ops.Op | Tensor | None:
    """Return the simplest way to the wanted shape, or None if no single op can be trusted to."""
    shape = match.type(x).shape
    if shape == wanted:
        return x
    if shape is not None:
        for kind, axes in (
            (ops.Unsqueeze, _extra_ones(wanted, shape)),
            (ops.Squeeze, _extra_ones(shape, wanted)),
        ):
            if axes and match.is_one_node(op := kind(x, axes)):
                return op
    return reshape_to(x, wanted, match)


def _extra_ones(longer: Shape, shorter: Shape) -> tuple[int, ...] | None:
    """Return the axes of size 1 without which one shape is the other."""
    axes: list[int] = []
    for axis, size in enumerate(longer):
        position = axis - len(axes)
        if position < len(shorter) and size is not None and size == shorter[position]:
            continue
        if size != 1:
            return None
        axes.append(axis)
    return tuple(axes) if len(longer) - len(axes) == len(shorter) else None


def keeps_order(transpose: ops.Transpose, match: Match) -> bool:
    """Tell whether a transpose only moves axes of size 1, and so is a reshape."""
    shape = match.type(transpose.x).shape
    if shape is None or len(shape) != len(transpose.order):
        return False
    moved = [axis % len(shape) for axis in transpose.order if shape[axis] != 1]
    return moved == sorted(moved)


def fits_within(inner: Shape | None, outer: Shape | None) -> bool:
    """Tell whether broadcasting the first shape against the second is sure to give the second."""
    if inner == ():
        return True
    if inner is None or outer is None or len(inner) > len(outer):
        return False
    pairs = zip(inner[::-1], outer[::-1], strict=False)
    return all(size == 1 or _is_part_of(size, other) for size, other in pairs)


def _is_part_of(size: Size, other: Size) -> bool:
    is_alike = size is not None and type(size) is type(other)
    return is_alike and (
        size == other if isinstance(size, int) else broadcast_size(size, other) == other
    )
