"""Rules on ops that only move data."""

from dataclasses import replace
from typing import TypeAlias, get_args

from graphlab import ops
from graphlab.core.meaning.shapes import takes_all
from graphlab.core.meaning.symbols import least
from graphlab.core.reasons import Guard
from graphlab.ops import Operand
from graphlab.passes.simplify_arithmetic.algebra import holds_only
from graphlab.rewriting.layouts import keeps_order, rearrange
from graphlab.rewriting.match import Match
from graphlab.rewriting.rules import rewrites

DYNAMIC_LAYOUT = Guard(
    "dynamic_layout",
    "It could be joined with the reshaping node before it, if fewer sizes were dynamic.",
    required=True,
)

_Reshaping: TypeAlias = ops.Reshape | ops.Flatten | ops.Squeeze | ops.Unsqueeze | ops.Transpose
_RESHAPING = get_args(_Reshaping)


def _only_reshapes(op: _Reshaping, match: Match) -> bool:
    return not isinstance(op, ops.Transpose) or keeps_order(op, match)


@rewrites(*_RESHAPING, ops.Expand, ops.Tile)
def idle_reshape(op: _Reshaping | ops.Expand | ops.Tile, match: Match) -> Operand | None:
    """Its input already had that shape and order."""
    if isinstance(op, ops.Transpose) and op.order == tuple(range(len(op.order))):
        return op.x
    if isinstance(op, ops.Transpose) and not keeps_order(op, match):
        return None
    before, after = match.type(op.x).shape, match.type(match.output).shape
    if before is None or after is None or len(before) != len(after):
        return None
    kept = [size for size, other in zip(before, after, strict=True) if size == other]
    # Beside numbers other than 0, the number of elements settles one more size.
    is_settled = isinstance(op, ops.Reshape) and all(isinstance(n, int) and n for n in kept)
    return op.x if len(before) - len(kept) <= (1 if is_settled else 0) else None


@rewrites(ops.Transpose)
def transposes_joined(outer: ops.Transpose, match: Match) -> Operand | None:
    """It now also does the work of the transpose before it."""
    inner = match.peek(outer.x, ops.Transpose)
    if inner is None or len(inner.order) != len(outer.order):
        return None
    order = tuple(inner.order[axis] % len(inner.order) for axis in outer.order)
    return inner.x if order == tuple(range(len(order))) else ops.Transpose(inner.x, order)


@rewrites(*_RESHAPING)
def reshapes_joined(outer: _Reshaping, match: Match) -> Operand | None:
    """It now also does the work of the reshaping node before it."""
    inner = match.peek(outer.x, *_RESHAPING)
    if not (inner and _only_reshapes(inner, match) and _only_reshapes(outer, match)):
        return None
    wanted = match.type(match.output).shape
    if wanted is not None and (joined := rearrange(inner.x, wanted, match)) is not None:
        return joined
    if isinstance(outer, ops.Reshape) and _keeps_its_meaning(outer, match):
        return replace(outer, x=inner.x)
    match.unless(True, DYNAMIC_LAYOUT, outer.x)
    return None


@rewrites(ops.Reshape)
def stack_restored(outer: ops.Reshape, match: Match) -> ops.Op | None:
    """The transpose now keeps its leading axes apart, so nothing has to split them again."""
    swap = match.peek(outer.x, ops.Transpose)
    if swap is None or swap.order[:1] != (0,) or not match.peek(swap.x, ops.Reshape):
        return None
    before, swapped, after = (match.type(t).fixed_shape for t in (swap.x, outer.x, match.output))
    if not (before and swapped and after) or 0 in after:
        return None
    added = len(after) - len(swapped)
    if added < 1 or len(after) > _MOST_AXES or after[added + 1 :] != swapped[1:]:
        return None
    match.absorb(outer.x, ops.Transpose)
    apart = ops.Reshape(match.absorb(swap.x, ops.Reshape).x, [*after[: added + 1], *before[1:]])
    order = (*range(added), *(axis % len(before) + added for axis in swap.order))
    return ops.Transpose(apart, order)


def _keeps_its_meaning(reshape: ops.Reshape, match: Match) -> bool:
    """Tell whether a target gives one shape, whatever the shape of the elements before it.

    It does not if a 0 copies a size, or stands beside a -1: runtimes then look at the input's axes.
    """
    target = match.sizes(reshape.shape)
    if target is None:
        return False
    lowest = [least(size) for size in target.flat if size != -1]
    needed = 1 if reshape.zero_copies or len(lowest) < target.size else 0
    return all(size is not None and size >= needed for size in lowest)


@rewrites(ops.Slice)
def idle_slice(op: ops.Slice, match: Match) -> Operand | None:
    """It took the whole of its input."""
    sizes = dict(enumerate(match.type(op.x).shape or ()))
    if ... in op.index:  # The entries after it are about other axes than their own number says.
        sizes = {}
    is_whole = all(
        part is ... or takes_all(part, sizes.get(axis)) for axis, part in enumerate(op.index)
    )
    return op.x if is_whole else None


@rewrites(ops.Slice)
def slices_joined(outer: ops.Slice, match: Match) -> ops.Op | None:
    """It now also cuts the axes that the slice before it did."""
    inner = match.peek(outer.x, ops.Slice)
    if inner is None or not all(isinstance(part, slice) for part in inner.index + outer.index):
        return None
    rank, whole = max(len(inner.index), len(outer.index)), slice(None)
    first, second = (
        (*index, *[whole] * (rank - len(index))) for index in (inner.index, outer.index)
    )
    if not all(whole in parts for parts in zip(first, second, strict=True)):
        return None
    index = tuple(b if a == whole else a for a, b in zip(first, second, strict=True))
    joined = ops.Slice(inner.x, index)
    if not match.is_one_node(joined):
        return None
    match.absorb(outer.x, ops.Slice)
    return joined


@rewrites(ops.Pad)
def idle_pad(pad: ops.Pad, match: Match) -> Operand | None:
    """Its border had no width."""
    return pad.x if holds_only(0, pad.widths, match) else None


@rewrites(ops.Concat)
def idle_concat(concat: ops.Concat, match: Match) -> Operand | None:
    """It had only one part, or parts that are empty."""

    def is_empty(part: Operand) -> bool:
        shape = match.type(part).shape
        return (
            shape is not None
            and -len(shape) <= concat.axis < len(shape)
            and shape[concat.axis] == 0
        )

    parts = [part for part in concat.parts if not is_empty(part)] or [concat.parts[0]]
    if len(parts) == 1:
        return parts[0]
    return replace(concat, parts=parts) if len(parts) < len(concat.parts) else None


@rewrites(ops.Concat)
def concats_joined(concat: ops.Concat, match: Match) -> ops.Op | None:
    """It now takes the parts of a concatenation along the same axis, which only it read."""
    parts: list[Operand] = []
    for part in concat.parts:
        inner = match.peek(part, ops.Concat)
        is_joined = inner is not None and inner.axis == concat.axis and match.is_only_reader(part)
        is_small = inner is not None and len(inner.parts) <= _MOST_PARTS
        parts += match.absorb(part, ops.Concat).parts if is_joined and is_small else [part]
    return replace(concat, parts=parts) if parts != list(concat.parts) else None


@rewrites(ops.Range)
def scalar_bounds(op: ops.Range, match: Match) -> ops.Op | None:
    """Its bounds are now scalars. ONNX runs with vectors of one, but refuses them as constants."""
    values = [match.value(bound) for bound in (op.start, op.stop, op.step)]
    bounds = [value for value in values if value is not None and value.size == 1]
    if len(bounds) < len(values) or not any(bound.ndim for bound in bounds):
        return None
    return ops.Range(*(bound.reshape(()) for bound in bounds))


_MOST_AXES = 5  # Of a transpose. LiteRT refuses one with many, and older versions allow fewer.
_MOST_PARTS = 64  # Joining a long chain part by part would take quadratic time.

RULES = (
    *(idle_reshape, transposes_joined, reshapes_joined, stack_restored),
    *(idle_slice, slices_joined, idle_pad, idle_concat, concats_joined, scalar_bounds),
)
