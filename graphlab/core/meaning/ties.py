"""What a run must satisfy to succeed, and what follows from that for the sizes before it.

A sweep only looks forward. But if `Reshape(x, [n, -1, 64])` is later joined to a tensor of 3 heads,
then its -1 was 3. And a mask that is added to the scores of `past + seq` keys is as long as they.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from fractions import Fraction
from math import prod
from typing import NamedTuple

from graphlab import ops
from graphlab.core.graph import Tensor
from graphlab.core.meaning import shapes, symbols
from graphlab.core.meaning.dialect import Facts
from graphlab.core.meaning.sizes import Partial, sizes_of
from graphlab.core.types import BROADCAST, UNNAMED, Shape, Size

TYING = (ops.Concat, ops.Stack, ops.MatMul, ops.Attention, ops.Reshape)
BROADCASTING = (ops.Binary, ops.Where, ops.AddN, ops.Expand)


class Decoded(NamedTuple):
    """Ops that every run goes through, producers first."""

    ops: Sequence[ops.Op]
    facts: Facts
    partial: Partial


class _Reshape(NamedTuple):
    before: Shape
    target: Shape
    after: Shape
    zero_copies: bool


def inner_sizes(graph: Decoded) -> dict[str, Size]:
    """Return what the sizes that a sweep left open are in every run that succeeds."""
    found: dict[str, Size] = {}
    for op in graph.ops:
        for sizes in _equal_sizes(op, graph.facts):
            number = next((size for size in sizes if isinstance(size, int)), None)
            found |= {str(size): number for size in sizes if is_inner(size) and number is not None}

    reshapes = list(_reshapes(graph))
    ratios: dict[object, Fraction] = {}
    for kind, factor, size in map(_stretch, reshapes):
        if kind and isinstance(length := found.get(str(size)), int):
            ratios[kind] = length / factor
    for kind, factor, size in map(_stretch, reshapes):
        if kind in ratios and is_inner(size):
            found[str(size)] = int(ratios[kind] * factor)

    nonzero = {size for reshape in reshapes for size in _never_zero(reshape)}
    for reshape in reshapes:
        before, target = (
            tuple(symbols.substitute(size, found) for size in sizes) for sizes in reshape[:2]
        )
        better = shapes.reshaped(
            before, target, reshape.zero_copies, tuple(size for size in target if size in nonzero)
        )
        for own, size in zip(reshape.after, better, strict=True):
            if is_inner(own) and size not in (None, own) and own not in reshape.target:
                found.setdefault(str(own), size)
    return found


def input_sizes(
    graph: Decoded, names: Sequence[str], lookups: Iterable[tuple[Shape, Shape]]
) -> dict[str, Size]:
    """Solve for those of the inputs' symbols that the others decide, later ones first.

    Sizes that broadcast are made equal, which is one of the ways in which they run. So is an
    axis that is read at a sum of positions. `lookups` has the shapes before and after each reading.
    """
    solved: dict[str, Size] = {}
    for a, b in dict.fromkeys([*_pairs(graph), *_read_whole(lookups, names)]):
        a, b = (symbols.substitute(_without_broadcasts(size), solved) for size in (a, b))
        difference = symbols.subtract(a, b)
        for name in symbols.symbols_in(difference):  # Of batch * seq = batch'2 * seq, seq cancels.
            difference = symbols.quotient(difference, name) or difference
        unknowns = symbols.symbols_in(difference)
        if not unknowns.issubset(names):
            continue
        for name in sorted(unknowns, key=names.index, reverse=True):
            value = symbols.solved_for(difference, name)
            if value and symbols.is_length(value):
                solved = {k: symbols.substitute(v, {name: value}) for k, v in solved.items()}
                solved[name] = value
                break
    return solved


def completed(ties: Collection[tuple[str, Size]], numbers: Mapping[str, int]) -> dict[str, int]:
    """Add the sizes that follow from these numbers, by reading each tie in either direction."""
    found, count = dict(numbers), -1
    while count < len(found):
        count = len(found)
        for name, size in ties:
            size = symbols.substitute(size, found)
            if name in found and len(open_ones := symbols.symbols_in(size)) == 1:
                zero, name = symbols.subtract(size, found[name]), open_ones.pop()
                size = symbols.solved_for(zero, name)
            if isinstance(size, int) and size >= 0:
                found.setdefault(name, size)
    return found


def _pairs(graph: Decoded) -> Iterator[tuple[Size, Size]]:
    for op in graph.ops:
        for first, *others in _equal_sizes(op, graph.facts):
            yield from ((first, other) for other in others)
        known = [graph.facts.type(x).shape or () for x in shapes.broadcast_operands(op)]
        if isinstance(op, ops.MatMul):
            known = [(graph.facts.type(x).shape or ())[:-2] for x in (op.a, op.b)]
        elif isinstance(op, ops.Expand):
            known = [graph.facts.type(op.x).shape or (), _vector(op.shape, graph) or ()]
        for other in known[1:]:
            yield from (p for p in zip(known[0][::-1], other[::-1], strict=False) if 1 not in p)
    for reshape in _reshapes(graph):
        yield symbols.product(reshape.before), symbols.product(reshape.after)


def _read_whole(
    lookups: Iterable[tuple[Shape, Shape]], names: Sequence[str]
) -> Iterator[tuple[Size, Size]]:
    """Pair a mask's length with the `past + seq` positions that are gathered from it."""
    for before, after in lookups:
        for own, read in zip(before[::-1], after[::-1], strict=False):
            if own in names and own not in after and " + " in str(read):
                yield own, read


def _without_broadcasts(size: Size) -> Size:
    """The sizes that were broadcast have been made equal, so any of them will do."""
    lists = (name for name in symbols.symbols_in(size) if name.startswith(BROADCAST))
    chosen = {name: symbols.plainest(sorted(symbols.broadcast_parts(name))) for name in lists}
    return symbols.substitute(size, chosen)


def _equal_sizes(op: ops.Op, facts: Facts) -> list[Shape]:
    """Return the groups of sizes that must be equal."""
    if isinstance(op, ops.Concat | ops.Stack):
        known = [shape for part in op.parts if (shape := facts.type(part).shape)]
        axes = list(zip(*known, strict=True)) if len(set(map(len, known))) == 1 else []
        if isinstance(op, ops.Stack):
            return axes
        return [sizes for at, sizes in enumerate(axes) if op.axis not in (at, at - len(axes))]
    if isinstance(op, ops.MatMul):
        a, b = (facts.type(x).shape or () for x in (op.a, op.b))
        if min(len(a), len(b)) >= 2:
            return [(a[-2 if op.transpose_a else -1], b[-1 if op.transpose_b else -2])]
    if isinstance(op, ops.Attention):  # There is a value for each key.
        keys, values = (facts.type(x).shape or () for x in (op.key, op.value))
        return [(keys[-2], values[-2])] if min(len(keys), len(values)) >= 2 else []
    return []


def is_inner(size: Size) -> bool:
    """Tell whether a size is the plain symbol of one computed tensor's axis."""
    return isinstance(size, str) and size[0] == UNNAMED and size[1:].replace(".", "").isdecimal()


def _vector(operand: ops.Operand, graph: Decoded) -> Shape | None:
    sizes = sizes_of(operand, graph.facts, graph.partial)
    return tuple(sizes) if sizes is not None and sizes.ndim == 1 else None


def _reshapes(graph: Decoded) -> Iterator[_Reshape]:
    for op in graph.ops:
        if isinstance(op, ops.Reshape) and op.node and (target := _vector(op.shape, graph)):
            before, after = (graph.facts.type(x).shape for x in (op.x, Tensor(op.node.id)))
            if before is not None and after is not None and len(after) == len(target):
                yield _Reshape(before, target, after, op.zero_copies)


def _stretch(reshape: _Reshape) -> tuple[object, Fraction, Size]:
    """Describe the size that a -1 stands for: its symbols, a factor, and the size itself.

    Between reshapes with the same symbols on each side, those sizes are as their factors.
    """
    before, target, after, zero_copies = reshape
    others = [size for size in target if size != -1]
    is_plain = all(size and symbols.is_length(size) for size in (*before, *others))
    if zero_copies or not is_plain or len(others) != len(target) - 1:
        return None, Fraction(1), None
    kind = tuple(tuple(sorted(n for n in side if isinstance(n, str))) for side in (before, others))
    numbers = (prod(n for n in side if isinstance(n, int)) for side in (before, others))
    return kind, Fraction(*numbers), after[target.index(-1)]


def _never_zero(reshape: _Reshape) -> Shape:
    """A 0 would copy the size of an axis, and past the input's rank there is none."""
    beyond = reshape.target[len(reshape.before) :] if reshape.zero_copies else ()
    return tuple(size for size in beyond if isinstance(size, str))
