"""Rotary embedding, in which one half of a head's features is paired with the other."""

import numpy as np

from graphlab import ops
from graphlab.core.graph import Tensor
from graphlab.core.reasons import Guard
from graphlab.core.types import Shape, Size
from graphlab.ops import Op, Operand
from graphlab.passes.fuse.formulas import PRECISION, check_precision
from graphlab.rewriting.match import Match
from graphlab.rewriting.patterns import either, variables
from graphlab.rewriting.rule_guards import OPEN_SIZE
from graphlab.rewriting.rules import rule

NOT_HALVES = Guard(
    "not_halves", "What it rotates are not the two halves of one tensor's last axis.", required=True
)
UNPAIRED_ANGLES = Guard(
    "unpaired_angles",
    "Nothing proves that both halves are turned by the same angles, and all heads alike.",
    required=True,
)
LAYOUT = Guard(
    "layout", "Its operands' axes are not known to be those that the fused op takes.", required=True
)
_MOST_DEPTH = 12  # Of the ops through which a table is followed back.

x, first, second, cos, sin = variables("x first second cos sin")


@rule(
    either(
        x * cos + ops.Concat([-second, first], -1) * sin,
        ops.Concat([first * cos - second * sin, second * cos + first * sin], -1),
    ),
    exact=False,
    guards=[PRECISION, NOT_HALVES, UNPAIRED_ANGLES, LAYOUT, OPEN_SIZE],
)
def rotary_embedding(
    x: Tensor | None, first: Tensor, second: Tensor, cos: Tensor, sin: Tensor, match: Match
) -> Op | None:
    """It is a rotary embedding."""
    whole = _whole(first, second, match)
    if x and whole == cos != x:
        return None  # The product's other order fits.
    match.unless(whole is None or x not in (None, whole), NOT_HALVES, first)
    assert whole is not None
    check_precision(match, whole, cos, sin)
    shape, result = match.type(whole).shape or (), match.type(match.output).shape or ()
    match.unless(len(shape) not in (3, 4) or len(result) != len(shape), LAYOUT, whole)
    half = int(shape[-1] or 0) // 2
    tables = {table: match.type(table).shape or () for table in (cos, sin)}
    for table, sizes in tables.items():
        match.unless(sizes[-1:] != (2 * half if x else half,), UNPAIRED_ANGLES, table)
        match.unless(x and not _has_equal_halves(table, match), UNPAIRED_ANGLES, table)
    heads_axis = None
    if len(shape) == 4:
        alike = [a for a in (-3, -2) if all(s[a : a + 1] in ((), (1,)) for s in tables.values())]
        match.unless(not alike, UNPAIRED_ANGLES, cos)
        heads_axis = alike[0]
    rows = [size for axis, size in enumerate(result[:-1], -len(result)) if axis != heads_axis]

    def prepared(table: Tensor) -> Operand:
        operand: Operand = table
        sizes = list(tables[table])
        if heads_axis and len(sizes) >= -heads_axis:
            operand = ops.Squeeze(table, (heads_axis,))
            del sizes[heads_axis]
        if x:
            operand = ops.Slice(operand, (*[slice(None)] * (len(sizes) - 1), slice(half)))
        return stretched(operand, (*sizes[:-1], half), (*rows, half), match, [whole, *tables])

    turned = stretched(whole, shape, result, match, [whole, *tables])
    angles = prepared(cos), prepared(sin)
    if heads_axis != -2:
        return ops.RotaryEmbedding(turned, *angles, heads=None if heads_axis else 1)
    match.unless(not isinstance(heads := shape[2], int), LAYOUT, whole)
    assert isinstance(heads, int)
    joined = ops.Reshape(turned, [0, 0, heads * 2 * half], zero_copies=True)
    rotated = ops.RotaryEmbedding(joined, *angles, heads=heads)
    return ops.Reshape(rotated, [0, 0, heads, 2 * half], zero_copies=True)


def stretched(
    operand: Operand, shape: Shape, wanted: Shape, match: Match, among: list[Tensor]
) -> Operand:
    """Broadcast an operand unless it is proved to have its sizes, for an op that would not."""
    padded = (*[1] * (len(wanted) - len(shape)), *shape)
    if len(shape) >= len(wanted) and shape[-len(wanted) :] == wanted:
        return operand
    at_hand = [size for tensor in among for size in match.type(tensor).shape or ()]

    def lacking(own: Size, goal: Size) -> Size:
        """Of two open sizes that give the goal, the operand needs only the other."""
        if own == goal or not isinstance(own, str) or isinstance(goal, int):
            return 1 if own == goal else goal
        others = (size for size in at_hand if size != goal and match.broadcast(own, size) == goal)
        return next(others, goal)

    target = list(map(lacking, padded[-len(wanted) :], wanted))
    return ops.Expand(operand, match.shape(target, among))


def _whole(first: Tensor, second: Tensor, match: Match) -> Tensor | None:
    """Return the tensor whose last axis has these two halves."""
    parts = [match.peek(half, ops.Slice) or match.peek(half, ops.Split) for half in (first, second)]
    if parts[0] is None:
        return None
    whole: Tensor = parts[0].x
    shape = match.type(whole).shape or (None,)
    if not isinstance(size := shape[-1], int) or size % 2 or not size:
        return None
    if any(match.type(half).shape != (*shape[:-1], size // 2) for half in (first, second)):
        return None
    if isinstance(parts[0], ops.Split):
        return whole if second == Tensor(first.node, 1) else None
    for part, taken in zip(parts, (range(size // 2), range(size // 2, size)), strict=True):
        if not isinstance(part, ops.Slice) or part.x != whole:
            return None
        last = part.index[-1]
        if not (
            all(map(_is_forwards, part.index))
            and isinstance(last, slice)
            and range(size)[last] == taken
        ):
            return None
    return whole


def _has_equal_halves(table: Tensor, match: Match, depth: int = _MOST_DEPTH) -> bool:
    """Tell whether the second half of the last axis repeats the first."""
    if not (depth and (shape := match.type(table).shape) and isinstance(size := shape[-1], int)):
        return False
    if (value := match.value(table)) is not None:
        return size > 1 and np.array_equal(value[..., : size // 2], value[..., size // 2 :])
    kinds = (ops.Concat, ops.Binary, ops.Unary, ops.Cast, ops.Movement)
    op, last = match.peek(table, *kinds), (-1, len(shape) - 1)
    match op:
        case ops.Concat(parts=[a, b]) if op.axis in last:
            return bool(a == b)
        case ops.Binary():
            wide = [t for t in (op.a, op.b) if not _is_narrow(match.type(t).shape)]
            return all(_has_equal_halves(each, match, depth - 1) for each in wide)
        case ops.Gather() if (rank := match.type(op.x).rank) and op.axis not in (-1, rank - 1):
            pass
        case ops.Transpose() if op.order[-1] in last:
            pass
        case ops.Slice() if all(map(_is_forwards, op.index)):
            pass
        case (
            ops.Unary()
            | ops.Cast()
            | ops.Expand()
            | ops.Reshape()
            | ops.Squeeze()
            | ops.Unsqueeze()
        ):
            pass
        case _:
            return False
    keeps_last = (match.type(op.x).shape or ())[-1:] == (size,)
    return keeps_last and _has_equal_halves(op.x, match, depth - 1)


def _is_narrow(shape: Shape | None) -> bool:
    return shape is not None and shape[-1:] in ((), (1,))


def _is_forwards(part: object) -> bool:
    return part is ... or (isinstance(part, slice) and part.step in (None, 1))
