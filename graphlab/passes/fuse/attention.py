"""Attention, from the product of queries and keys to the product with the values.

The fused op broadcasts less than the nodes that it replaces. So an operand is expanded, unless it
is proved to have the sizes of the others.
"""

import math
from dataclasses import replace
from typing import NamedTuple

from graphlab import ops
from graphlab.core.graph import Tensor
from graphlab.core.reasons import Guard
from graphlab.core.types import Shape
from graphlab.ops import Op, Operand
from graphlab.passes.fuse.formulas import PRECISION, check_precision
from graphlab.passes.fuse.masks import WEAK_MASK, Masking
from graphlab.passes.fuse.rotary import LAYOUT, stretched
from graphlab.rewriting.match import Match
from graphlab.rewriting.patterns import either, named, numbers, optional, variables
from graphlab.rewriting.rule_guards import OPEN_SIZE
from graphlab.rewriting.rules import rule

EMPTY = Guard("empty", "An operand is always empty, which the fused op refuses.", required=True)

query, key, value, is_transposed = variables("query key value is_transposed")
bias, mask, keep, drop = variables("bias mask keep drop")
scale, fill = numbers("scale fill")

_SCORES = ops.MatMul(query, key, transpose_b=is_transposed) * scale + optional(bias)  # type: ignore[arg-type]
_FILLED = either(ops.Where(keep, _SCORES, fill), ops.Where(drop, fill, _SCORES))
_WEIGHTS = ops.Softmax(either(_SCORES + optional(mask), _FILLED + optional(mask)), -1)
_WITHOUT_NAN = named("without_nan", ops.Where(ops.IsNaN(_WEIGHTS), 0, _WEIGHTS))


class _Heads(NamedTuple):
    """Queries, keys or values: a tensor, with its axes in an order, times a factor."""

    tensor: Tensor
    order: tuple[int, ...]
    factor: float = 1.0

    def shape(self, match: Match) -> Shape:
        sizes = match.type(self.tensor).shape or ()
        return tuple(sizes[axis] for axis in self.order)

    @property
    def is_in_order(self) -> bool:
        return self.order == tuple(range(len(self.order)))

    @property
    def operand(self) -> Operand:
        return self.tensor if self.is_in_order else ops.Transpose(self.tensor, self.order)


@rule(
    ops.MatMul(either(_WITHOUT_NAN, _WEIGHTS), value),
    exact=False,
    guards=[PRECISION, LAYOUT, WEAK_MASK, OPEN_SIZE, EMPTY],
)
def attention(
    *,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    is_transposed: bool,
    scale: float,
    bias: Tensor | None,
    mask: Tensor | None,
    keep: Tensor | None,
    drop: Tensor | None,
    fill: float | None,
    without_nan: Tensor | None,
    match: Match,
) -> Op | None:
    """It is an attention. Keys and values keep their own number of heads."""
    check_precision(match, query, key, value, bias, mask)
    masking = Masking(bias, keep, drop, fill, mask, gives_nan=without_nan is None)
    ranks = {match.type(each).rank for each in (query, key, value, match.output)}
    is_ranked = all(match.type(each).rank is not None for each in masking.tensors)
    match.unless(ranks not in ({3}, {4}) or not is_ranked, LAYOUT)
    match.unless(any(0 in (match.type(each).shape or ()) for each in (query, key, value)), EMPTY)
    axes = tuple(range(ranks.pop() or 0))
    q = _unwrapped(_Heads(query, axes), match)
    k = _unwrapped(_Heads(key, axes if is_transposed else (*axes[:-2], axes[-1], axes[-2])), match)
    if not 0 < (scale := scale * q.factor * k.factor) < math.inf:
        return None
    return replace(_fitted(q, k, _Heads(value, axes), masking, match), scale=scale)


def _fitted(q: _Heads, k: _Heads, v: _Heads, masking: Masking, match: Match) -> ops.Attention:
    """Return an attention whose operands have the sizes that the fused op asks for."""
    rank, given = len(q.order), masking.shape(match)
    shapes = [*(each.shape(match) for each in (q, k, v)), (*[1] * rank, *given)[-rank:]]
    outer = [match.broadcast(*(shape[axis] for shape in shapes)) for axis in range(rank - 2)]
    grouped = _ungrouped(k.tensor, v.tensor, match) if k.is_in_order else None
    if grouped:
        k, v = (_Heads(each, q.order) for each in grouped)
    of_q, of_k, of_v = (each.shape(match) for each in (q, k, v))
    rows, width = match.broadcast(of_q[-2], shapes[-1][-2]), shapes[-1][-1]
    for_q, for_k, for_v = [*outer, rows, of_q[-1]], [*outer, *of_k[-2:]], [*outer, *of_v[-2:]]
    if rank == 4 and of_k[1] == of_v[1] and (grouped or of_k[1] == 1):
        for_k[1] = for_v[1] = of_k[1]
    if _is_cache(k.tensor, match):
        # To broadcast a cache is to copy it in every run. The runtime refuses sizes that differ.
        for wanted, shape in ((for_q, of_q), (for_k, of_k), (for_v, of_v)):
            wanted[0] = wanted[0] if shape[0] == 1 else shape[0]
        for_q[1] = of_q[1] if isinstance(of_q[1], str) and of_k[1] != 1 else for_q[1]
        steps = of_k[-2] if width == 1 else width
    else:
        steps = for_k[-2] = of_k[-2] if width in (1, of_k[-2]) else of_v[-2]

    among = [q.tensor, k.tensor, v.tensor, *masking.tensors]
    query, key, value = (
        stretched(each.operand, each.shape(match), tuple(wanted), match, among)
        for each, wanted in ((q, for_q), (k, for_k), (v, for_v))
    )
    mask = None
    if masking.tensors:
        mask = stretched(masking.operand(match), given, (rows, steps), match, among)
        mask = ops.Unsqueeze(mask, (1,)) if len(given) == rank == 3 else mask
    heads = 1 if rank == 3 else None
    return ops.Attention(query, key, value, mask, heads=heads, key_heads=heads)


@rule(ops.Attention)
def grouped_heads(op: ops.Attention, match: Match) -> Op | None:
    """It reads keys and values as they were before their heads were repeated."""
    if op.heads or op.past_key or not (grouped := _ungrouped(op.key, op.value, match)):
        return None
    return replace(op, key=grouped[0], value=grouped[1])


def _unwrapped(heads: _Heads, match: Match) -> _Heads:
    """Look behind scaling by numbers, and behind transposes that the fused op does itself."""
    while True:
        tensor, order, factor = heads
        op = match.peek(tensor, ops.Mul, ops.Div, ops.Transpose, ops.Reshape)
        if isinstance(op, ops.Transpose) and not heads.is_in_order:
            heads = _Heads(op.x, tuple(op.order[axis] % len(order) for axis in order), factor)
        elif isinstance(op, ops.Reshape) and (inner := _swapped_as_matrices(op, tensor, match)):
            heads = _Heads(inner, tuple((0, 1, 3, 2)[axis] for axis in order), factor)
        elif isinstance(op, ops.Binary) and (scaled := _scaled(op, len(order), match)):
            heads = _Heads(scaled[0], order, factor * scaled[1])
        else:
            return heads


def _scaled(op: ops.Binary, rank: int, match: Match) -> tuple[Tensor, float] | None:
    for x, factor in [(op.a, op.b)] + [(op.b, op.a)] * isinstance(op, ops.Mul):
        is_number = match.type(factor).elements == 1 and match.type(x).rank == rank
        if is_number and (number := match.value(factor)) is not None and number.item() > 0:
            return x, number.item() if isinstance(op, ops.Mul) else 1 / number.item()
    return None


def _swapped_as_matrices(outer: ops.Reshape, result: Tensor, match: Match) -> Tensor | None:
    """PyTorch swaps the last two of four axes by way of a stack of matrices. Return its input."""
    swap = match.peek(outer.x, ops.Transpose)
    inner = swap and swap.order == (0, 2, 1) and match.peek(swap.x, ops.Reshape)
    if not (swap and inner) or len(shape := match.type(inner.x).shape or ()) != 4:
        return None
    is_swap = _reshaped(outer, result, match)[1:] == (shape[1], shape[3], shape[2])
    return inner.x if is_swap and _reshaped(inner, swap.x, match)[1:] == shape[2:] else None


def _reshaped(op: ops.Reshape, result: Tensor, match: Match) -> Shape:
    """Return the shape of a result that is not empty. A size of 0 would mean something else."""
    known, target = match.type(result).shape or (), match.sizes(op.shape)
    if target is None or target.shape != (len(known),):
        return known
    return tuple(
        a if isinstance(a, str) and "-" not in a else b for a, b in zip(target, known, strict=True)
    )


def _ungrouped(key: Tensor, value: Tensor, match: Match) -> tuple[Tensor, Tensor] | None:
    """Return keys and values from before each of their heads was repeated, if both were alike."""
    keys, values = _unrepeated(key, match), _unrepeated(value, match)
    if not (keys and values):
        return None
    heads = [(match.type(each).shape or ())[1] for each in (key, value, keys, values)]
    return (keys, values) if heads[::2] == heads[1::2] else None


def _unrepeated(tensor: Tensor, match: Match) -> Tensor | None:
    join = match.peek(tensor, ops.Reshape)
    repeat = join and (match.peek(join.x, ops.Expand) or match.peek(join.x, ops.Tile))
    lift = repeat and match.peek(repeat.x, ops.Unsqueeze)
    if not (join and repeat and lift) or lift.axes not in ((2,), (-3,)):
        return None
    own, wide = (match.type(each).shape or () for each in (lift.x, join.x))
    joined = _reshaped(join, tensor, match)
    if (len(own), len(wide), len(joined)) != (4, 5, 4):
        return None
    if not (isinstance(heads := own[1], int) and isinstance(copies := wide[2], int)):
        return None
    if (wide[1], wide[4], joined[1], joined[3]) != (heads, own[3], heads * copies, own[3]):
        return None
    # The two have as many elements. So if neither of these sizes has grown, both are the same.
    is_joined = tuple(map(match.broadcast, joined[::2], wide[::3])) == wide[::3]
    is_broadcast = isinstance(repeat, ops.Expand) and _is_cache(lift.x, match) and own[0] != 1
    return lift.x if is_joined and (own[::2] == wide[::3] or is_broadcast) else None


def _is_cache(tensor: Tensor, match: Match) -> bool:
    joined = match.peek(tensor, ops.Concat)
    return joined is not None and match.type(tensor).rank == 4 and joined.axis in (2, -2)


RULES = (attention, grouped_heads)
