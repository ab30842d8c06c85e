"""Rotary embedding, which pairs the two halves of a head's features, or their neighbours."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from graphlab import ops
from graphlab.core.graph import Tensor
from graphlab.core.reasons import Guard
from graphlab.core.types import Shape, Size
from graphlab.ops import Op, Operand
from graphlab.passes.fuse.formulas import PRECISION, check_precision
from graphlab.rewriting.match import Match
from graphlab.rewriting.patterns import either, named, variables
from graphlab.rewriting.rule_guards import OPEN_SIZE
from graphlab.rewriting.rules import rule

NOT_HALVES = Guard(
    "not_halves",
    "What it rotates are not the two halves, or the even and odd features, of one tensor.",
    required=True,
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

_GUARDS = [PRECISION, NOT_HALVES, UNPAIRED_ANGLES, LAYOUT, OPEN_SIZE]

x, first, second, cos, sin = variables("x first second cos sin")
target, zero_copies = variables("target zero_copies")
_TURNED = [first * cos - second * sin, second * cos + first * sin]


@rule(
    either(x * cos + ops.Concat([-second, first], -1) * sin, ops.Concat(_TURNED, -1)),
    exact=False,
    guards=_GUARDS,
)
def rotary_embedding(
    x: Tensor | None, first: Tensor, second: Tensor, cos: Tensor, sin: Tensor, match: Match
) -> Op | None:
    """It is a rotary embedding."""
    whole = _of_halves(first, second, match)
    if x and whole == cos != x:
        return None  # The product's other order fits.
    match.unless(whole is None or x not in (None, whole), NOT_HALVES, first)
    assert whole is not None
    result = match.type(match.output).shape or ()
    return _rotation(whole, cos, sin, result, match, has_doubled_tables=x is not None)


def _interleaved(parts: list[Op]) -> Operand:
    pairs = named("pairs", ops.Concat([ops.Unsqueeze(part, (-1,)) for part in parts], -1))
    return named("flat", ops.Reshape(pairs, target, zero_copies))  # type: ignore[arg-type]


@rule(
    either(x * cos + _interleaved([-second, first]) * sin, _interleaved(_TURNED)),  # type: ignore[list-item]
    exact=False,
    guards=_GUARDS,
)
def interleaved_rotary_embedding(
    *,
    x: Tensor | None,
    first: Tensor,
    second: Tensor,
    cos: Tensor,
    sin: Tensor,
    pairs: Tensor,
    flat: Tensor,
    match: Match,
) -> Op | None:
    """It is a rotary embedding that pairs each even feature with the next."""
    whole = _of_neighbours(first, second, match)
    if x and whole == cos != x:
        return None  # The product's other order fits.
    match.unless(whole is None or x not in (None, whole), NOT_HALVES, first)
    assert whole is not None
    own, stacked, joined, result = (
        match.type(each).shape or () for each in (whole, pairs, flat, match.output)
    )
    is_joined = len(joined) == len(own) and joined[-1] == own[-1]
    match.unless(not is_joined or stacked[-2:] != (int(own[-1] or 0) // 2, 2), LAYOUT, flat)
    if x:
        # The two have as many elements, so one size that is spelled otherwise is still the same.
        match.unless(sum(a != b for a, b in zip(own, joined, strict=True)) > 1, LAYOUT, flat)
        return _rotation(whole, cos, sin, result, match, has_doubled_tables=True, interleaved=True)
    rotated = _rotation(whole, cos, sin, (*stacked[:-2], own[-1]), match, interleaved=True)
    reshape = match.peek(flat, ops.Reshape)
    assert reshape is not None
    return ops.Reshape(rotated, reshape.shape, reshape.zero_copies)


def _rotation(
    whole: Tensor,
    cos: Tensor,
    sin: Tensor,
    result: Shape,
    match: Match,
    *,
    has_doubled_tables: bool = False,
    interleaved: bool = False,
) -> Op:
    """Doubled tables have each angle once for either feature of its pair."""
    check_precision(match, whole, cos, sin)
    shape = match.type(whole).shape or ()
    match.unless(len(shape) not in (3, 4) or len(result) != len(shape), LAYOUT, whole)
    half = int(shape[-1] or 0) // 2
    tables = {table: match.type(table).shape or () for table in (cos, sin)}
    for table, sizes in tables.items():
        is_paired = not has_doubled_tables or _is_doubled(table, interleaved, match)
        width = 2 * half if has_doubled_tables else half
        match.unless(sizes[-1:] != (width,) or not is_paired, UNPAIRED_ANGLES, table)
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
        if has_doubled_tables:
            once = slice(None, None, 2) if interleaved else slice(half)
            operand = ops.Slice(operand, (*[slice(None)] * (len(sizes) - 1), once))
        return stretched(operand, (*sizes[:-1], half), (*rows, half), match, [whole, *tables])

    turned = stretched(whole, shape, result, match, [whole, *tables])
    rotation = ops.RotaryEmbedding(turned, prepared(cos), prepared(sin), interleaved=interleaved)
    if heads_axis != -2:
        return replace(rotation, heads=None if heads_axis else 1)
    match.unless(not isinstance(heads := shape[2], int), LAYOUT, whole)
    assert isinstance(heads, int)
    joined = ops.Reshape(turned, [0, 0, heads * 2 * half], zero_copies=True)
    rotated = replace(rotation, x=joined, heads=heads)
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


def _of_halves(first: Tensor, second: Tensor, match: Match) -> Tensor | None:
    """Return the tensor whose last axis has these two halves."""
    return _divided(first, second, match, lambda half: (slice(half), slice(half, None)))


def _of_neighbours(first: Tensor, second: Tensor, match: Match) -> Tensor | None:
    """Return the tensor whose last axis has these features at its even and its odd places."""
    if whole := _divided(first, second, match, lambda _: (slice(0, None, 2), slice(1, None, 2))):
        return whole
    pairs = _unstacked(first, second, match)
    split = pairs and match.peek(pairs, ops.Reshape)
    if not (pairs and split):
        return None
    *rows, half, two = match.type(pairs).shape or (None, None)
    is_split = isinstance(half, int) and match.type(split.x).shape == (*rows, 2 * half)
    return split.x if is_split and half and two == 2 else None


def _unstacked(first: Tensor, second: Tensor, match: Match) -> Tensor | None:
    """Return the tensor that has these two at the places 0 and 1 of its last axis."""
    a, b = (match.peek(each, ops.Gather, ops.Squeeze) for each in (first, second))
    last = (-1, match.type(first).rank)
    if isinstance(a, ops.Gather) and isinstance(b, ops.Gather):
        places = [value.tolist() for op in (a, b) if (value := match.value(op.indices)) is not None]
        is_last = a.axis in last and b.axis in last
        return a.x if a.x == b.x and places == [0, 1] and is_last else None
    if isinstance(a, ops.Squeeze) and isinstance(b, ops.Squeeze):
        is_last = all(op.axes and len(op.axes) == 1 and op.axes[0] in last for op in (a, b))
        return _of_halves(a.x, b.x, match) if is_last else None
    return None


def _divided(
    first: Tensor, second: Tensor, match: Match, parts: Callable[[int], tuple[slice, slice]]
) -> Tensor | None:
    """Return the tensor of whose last axis these are the `parts`, given half its length."""
    ops_of = [
        match.peek(half, ops.Slice) or match.peek(half, ops.Split) for half in (first, second)
    ]
    if ops_of[0] is None:
        return None
    whole: Tensor = ops_of[0].x
    shape = match.type(whole).shape or (None,)
    if not isinstance(size := shape[-1], int) or size % 2 or not size:
        return None
    if any(match.type(half).shape != (*shape[:-1], size // 2) for half in (first, second)):
        return None
    places = range(size)
    if isinstance(ops_of[0], ops.Split):
        taken = [places[: size // 2], places[size // 2 :]] * (second == Tensor(first.node, 1))
    else:
        taken = [
            places[op.index[-1]]
            for op in ops_of
            if isinstance(op, ops.Slice) and op.x == whole and isinstance(op.index[-1], slice)
            if all(map(_is_forwards, op.index[:-1]))
        ]
    return whole if taken == [places[part] for part in parts(size // 2)] else None


def _is_doubled(table: Tensor, interleaved: bool, match: Match, depth: int = _MOST_DEPTH) -> bool:
    """Tell whether the last axis has each number twice: side by side, or in its two halves."""
    if not (depth and (shape := match.type(table).shape) and isinstance(size := shape[-1], int)):
        return False
    if (value := match.value(table)) is not None:
        parts = (value[..., ::2], value[..., 1::2]) if interleaved else np.array_split(value, 2, -1)
        return np.array_equal(*parts)
    kinds = (ops.Concat, ops.Binary, ops.Unary, ops.Cast, ops.Movement)
    op, last = match.peek(table, *kinds), (-1, len(shape) - 1)
    match op:
        case ops.Concat(parts=[a, b]) if op.axis in last:
            return bool(a == b) and (size == 2 or not interleaved)
        case ops.Reshape() if interleaved and (match.type(op.x).shape or ())[-1:] == (2,):
            return size % 2 == 0 and _is_doubled(op.x, interleaved, match, depth - 1)
        case ops.Expand() | ops.Tile() if _is_narrow(match.type(op.x).shape):
            return True
        case ops.Binary():
            wide = [t for t in (op.a, op.b) if not _is_narrow(match.type(t).shape)]
            return all(_is_doubled(each, interleaved, match, depth - 1) for each in wide)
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
    return keeps_last and _is_doubled(op.x, interleaved, match, depth - 1)


def _is_narrow(shape: Shape | None) -> bool:
    return shape is not None and shape[-1:] in ((), (1,))


def _is_forwards(part: object) -> bool:
    return part is ... or (isinstance(part, slice) and part.step in (None, 1))


RULES = (rotary_embedding, interleaved_rotary_embedding)
