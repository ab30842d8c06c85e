"""Computing some rows of a tensor without the others: those that are used, or a few at a time."""

from collections import defaultdict
from dataclasses import replace
from typing import TypeAlias

from graphlab import ops
from graphlab.core.graph import Tensor
from graphlab.ops import Op, Operand
from graphlab.rewriting.layouts import reshape_to
from graphlab.rewriting.match import Match
from graphlab.rewriting.rules import rule

_Cuts: TypeAlias = dict[str, int]
"""By the field of an op: the axis along which that operand is cut when the output is."""
_Region: TypeAlias = dict[Tensor, tuple[Op, int, _Cuts]]
"""By output: its op, the axis along which it is cut, and the cuts of its operands."""

_ROW_WISE = (
    *(ops.Unary, ops.Binary, ops.Where, ops.Cast, ops.MatMul, ops.Attention),
    *(ops.LayerNorm, ops.RMSNorm, ops.Softmax, ops.Reduce, ops.Transpose, ops.Reshape),
)
_MOST_NODES, _MOST_HEADS = 200, 32
_INNER_ROW = slice(1, 2)


@rule(ops.Gather, ops.Slice, exact=False)
def rows_taken_first(lookup: ops.Gather | ops.Slice, match: Match) -> Op | None:
    """Its rows are now taken before the products that lead to it, which skip the other rows."""
    if (found := _rows(lookup, match)) is None or not match.is_only_reader(lookup.x):
        return None
    axis, rows = found
    region = _region(lookup.x, axis, rows, match)
    if not any(isinstance(op, ops.MatMul | ops.Attention) for op, _, _ in region.values()):
        return None
    match.absorb_all([match.node, *(tensor.node for tensor in region)], ())
    few = _rebuilt(region, rows)
    is_scalar = isinstance(lookup, ops.Gather) and match.type(lookup.indices).rank == 0
    return ops.Squeeze(few, (axis,)) if is_scalar else few


@rule(ops.MatMul, ops.Attention, exact=False)
def head_by_head(last: ops.MatMul | ops.Attention, match: Match) -> Op | None:
    """The attention now does one head at a time, whose scores may fit in the processor's cache."""
    shape = match.type(match.output).numbers or ()
    if len(shape) not in (3, 4) or not 1 < (heads := shape[-3] or 0) <= _MOST_HEADS:
        return None
    axis, output = len(shape) - 3, match.output
    if (found := _cut(last, output, axis, _INNER_ROW, match)) is None:
        return None
    region = {output: (found[0], axis, found[1])}
    if isinstance(last, ops.MatMul):
        region |= _region(last.a, axis, _INNER_ROW, match, ends=(ops.MatMul,))
        kinds = {type(op) for op, _, _ in list(region.values())[1:]}
        if not {ops.Softmax, ops.MatMul} <= kinds or match.type(last.a).rank != len(shape):
            return None
    match.absorb_all([tensor.node for tensor in region], ())
    return ops.Concat([_rebuilt(region, slice(at, at + 1)) for at in range(heads)], axis)


def _rebuilt(region: _Region, rows: slice) -> Op:
    """Return the region's last op, computed for these rows alone."""
    built: dict[tuple[Tensor, int], Op] = {}

    def cut(tensor: Tensor, along: int) -> Operand:
        index = (*[slice(None)] * along, rows)
        return built.setdefault((tensor, along), ops.Slice(tensor, index))

    for tensor, (op, along, cuts) in reversed(region.items()):
        operands = {name: cut(getattr(op, name), each) for name, each in cuts.items()}
        last = built[tensor, along] = replace(op, **operands)
    return last


def _rows(lookup: ops.Gather | ops.Slice, match: Match) -> tuple[int, slice] | None:
    """Return the one axis that a lookup cuts, and the rows that it keeps."""
    if not (rank := match.type(lookup.x).rank):
        return None
    if isinstance(lookup, ops.Gather):
        index = match.value(lookup.indices)
        if index is None or index.shape not in ((), (1,)):
            return None
        return lookup.axis % rank, slice(index.item(), index.item() + 1 or None)
    cuts = [(axis, part) for axis, part in enumerate(lookup.index) if part != slice(None)]
    if len(cuts) != 1 or not isinstance(rows := cuts[0][1], slice):
        return None
    return (cuts[0][0], rows) if (rows.step or 1) > 0 else None


def _region(
    last: Tensor, axis: int, rows: slice, match: Match, ends: tuple[type[Op], ...] = ()
) -> _Region:
    """Return the ops of whose output only these rows are read, each before those that it reads."""
    region: _Region = {}
    asked: dict[Tensor, set[int | None]] = defaultdict(set, {last: {axis}})  # None is all of it.
    pending = [last]
    while pending and len(region) < _MOST_NODES:
        tensor = pending.pop()
        is_inner = all(each in region or each == match.output for each in match.readers(tensor))
        if tensor in region or not is_inner or len(asked[tensor]) > 1:
            continue
        op, (along,) = match.peek(tensor, *_ROW_WISE), asked[tensor]
        if op is None or along is None or not (found := _cut(op, tensor, along, rows, match)):
            continue
        op, cuts = found
        region[tensor] = op, along, cuts
        for name, operand in vars(op).items():
            if isinstance(operand, Tensor):
                asked[operand].add(None if isinstance(op, ends) else cuts.get(name))
                pending.append(operand)
    return region


def _cut(op: Op, output: Tensor, axis: int, rows: slice, match: Match) -> tuple[Op, _Cuts] | None:
    """Return the op for some rows of its output, and what it needs of its operands."""
    if (shape := match.type(output).shape) is None or shape[axis] == 1:
        return None
    rank = len(shape)

    def broadcast(*names: str) -> _Cuts | None:
        """An operand of one row stays whole. An open size might be either one row or all."""
        cuts = {}
        for name in names:
            if (operand := getattr(op, name)) is None:
                continue
            if (own := match.type(operand).shape) is None:
                return None
            if (along := axis - rank + len(own)) < 0 or own[along] == 1:
                continue
            is_whole = own[along] == shape[axis] is not None or isinstance(own[along], int)
            if not (isinstance(operand, Tensor) and (is_whole or _is_an_end(rows))):
                return None
            cuts[name] = along
        return cuts

    cuts: _Cuts | None = None
    match op:
        case ops.Unary() | ops.Cast():
            cuts = {"x": axis}
        case ops.Binary():
            cuts = broadcast("a", "b")
        case ops.Where():
            cuts = broadcast("condition", "a", "b")
        case ops.Softmax() if axis != op.axis % rank:
            cuts = {"x": axis}
        case ops.LayerNorm() if axis < op.axis % rank:
            cuts = broadcast("x", "scale", "offset")
        case ops.RMSNorm() if axis < op.axis % rank:
            cuts = broadcast("x", "scale")
        case ops.Reduce(keep_dims=True, axes=tuple()):
            cuts = {"x": axis}  # A reduced axis has one row, and was turned away above.
        case ops.Transpose():
            cuts = {"x": op.order[axis] % rank}
        case ops.MatMul(transpose_a=False) if min(_ranks(match, op.a, op.b)) > 1:
            if axis == rank - 2:
                cuts = broadcast("a", "bias")
            elif axis < rank - 2:
                cuts = broadcast("a", "b", "bias")
        case ops.Attention(causal=False, past_key=None) if axis == rank - 2 and not op.heads:
            cuts = broadcast("query", "mask")
        case ops.Attention(past_key=None, heads=None) if axis == 1:
            is_grouped = (match.type(op.key).shape or (None,) * 2)[1] != shape[1]
            cuts = None if is_grouped else broadcast("query", "key", "value", "mask")
        case ops.Reshape():
            return _cut_reshape(op, shape, axis, rows, match)
    return (op, cuts) if cuts else None


def _is_an_end(rows: slice) -> bool:
    """The first row, or the last, is the same whether or not an operand is broadcast."""
    stop = None if (rows.stop or 0) >= 2**31 - 1 else rows.stop
    return (rows.start or 0, stop) in ((0, 1), (-1, None))


def _ranks(match: Match, *operands: Operand) -> list[int]:
    return [match.type(operand).rank or 0 for operand in operands]


def _cut_reshape(
    op: ops.Reshape, shape: tuple[int | str | None, ...], axis: int, rows: slice, match: Match
) -> tuple[Op, _Cuts] | None:
    """Rows pass a reshape that regroups only the axes behind them."""
    outer, inner = shape[: axis + 1], shape[axis + 1 :]
    if None in outer or (match.type(op.x).shape or ())[: axis + 1] != outer:
        return None
    if not all(isinstance(size, int) for size in inner):
        return None
    length = len(range(size)[rows]) if isinstance(size := shape[axis], int) else size
    reshape = reshape_to(op.x, (*outer[:-1], length, *inner), match)
    if reshape is None and 0 not in inner:
        reshape = ops.Reshape(op.x, [*[0] * len(outer), *inner], zero_copies=True)
    return (reshape, {"x": axis}) if reshape and match.is_one_node(reshape) else None
