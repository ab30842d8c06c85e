"""Taking a constant back through the nodes that only move a layer's output.

TensorFlow ends a 1-D convolution with a Squeeze, a dilated one with a BatchToSpaceND, and a dense
layer on more than two axes with a Reshape.
"""

from dataclasses import replace
from typing import NamedTuple, TypeAlias, get_args

from graphlab import ops
from graphlab.core.graph import Tensor
from graphlab.core.meaning import sizes
from graphlab.core.types import Array, Shape, Size
from graphlab.rewriting.match import Match

_Mover: TypeAlias = (
    ops.Reshape | ops.Flatten | ops.Squeeze | ops.Unsqueeze | ops.Transpose | ops.BatchToSpace
)
MOVERS = get_args(_Mover)
_MOST_MOVES = 4


class Move(NamedTuple):
    op: _Mover
    output: Tensor

    def after(self, new: ops.Op) -> ops.Op:
        return replace(self.op, x=new)


def moves_before(x: Tensor, match: Match) -> list[Move]:
    """Return the chain of moves that ends in x, the last one first."""
    moves: list[Move] = []
    while len(moves) < _MOST_MOVES and (op := match.peek(x, *MOVERS)):
        moves.append(Move(op, x))
        x = op.x
    return moves


def before_move(value: Array, move: Move, match: Match) -> Array | None:
    """Return the constant that does to a move's input what this one does to its output.

    None if it runs along several axes, or along one that the move cuts or joins.
    """
    op = move.op
    before, after = match.type(op.x).shape, match.type(move.output).shape
    if before is None or after is None or value.ndim > len(after):
        return None
    if value.size == 1:
        return value.reshape(())
    axis = next((a for a, size in enumerate(value.shape, -value.ndim) if size == value.size), None)
    if axis is None or after[axis] != value.size:
        return None
    found: int | None
    if isinstance(op, ops.Transpose):
        found = op.order[axis] % len(before) - len(before)
    elif isinstance(op, ops.BatchToSpace):
        blocked = match.type(op.blocks).elements
        found = axis if blocked is not None and len(after) + axis > blocked else None
    else:
        found = _axis_before_reshaping(axis, before, after)
    return None if found is None else value.reshape(-1, *[1] * (-found - 1))


def _axis_before_reshaping(axis: int, before: Shape, after: Shape) -> int | None:
    """An axis survives if one before had its size, and as many elements in each of its entries."""

    def layout(shape: Shape, at: int) -> tuple[Size, Size]:
        return shape[at], sizes.product(shape[len(shape) + at + 1 :])

    wanted = layout(after, axis)
    found = (at for at in range(-len(before), 0) if layout(before, at) == wanted)
    return None if None in wanted else next(found, None)
