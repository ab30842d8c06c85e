"""Finding where a pattern matches, or where it misses by one thing.

The search backtracks: each step yields every way in which its part can match. Looking for near
misses is the same search, which may then get past one difference.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from graphlab import ops
from graphlab.core.graph import Tensor
from graphlab.core.meaning.draft import Draft
from graphlab.core.traits import Trait
from graphlab.core.types import bits_of
from graphlab.ops import Node, Op, Operand
from graphlab.rewriting.patterns import (
    PRODUCT,
    Chain,
    Either,
    Named,
    Near,
    Optional,
    Term,
    Variable,
    chains_of,
    field_values,
    plain_number,
)
from graphlab.support.notes import Note

_EVERYDAY_OPS = (ops.Binary, ops.MatMul, ops.Movement, ops.Where, ops.Cast)
_TELLING = 3  # The weight of any other op, in judging how near a miss is.
_MOST_SPARE_NODES = 4  # Of a sum or a product, beyond two for each term.
_ROUNDING = {"float16": 1e-3, "float32": 2e-7, "float64": 1e-15}

_chains_of = lru_cache(maxsize=1024)(chains_of)


class Miss(NamedTuple):
    node: int
    what: Note
    weight: int  # Of the part of the pattern that is not there.


class Found(NamedTuple):
    """A match, or as much of one as the search has so far."""

    bound: Mapping[Any, Any] = {}  # By a variable's name, or by a part that has matched already.
    nodes: tuple[int, ...] = ()
    weight: int = 0
    miss: Miss | None = None

    def binding(self, key: object, value: object) -> "Found":
        return Found({**self.bound, key: value}, self.nodes, self.weight, self.miss)

    def adding(self, weight: int, nodes: tuple[int, ...] = ()) -> "Found":
        return Found(self.bound, self.nodes + nodes, self.weight + weight, self.miss)


class _Cut(NamedTuple):
    """One way to read nodes as a sum or a product."""

    terms: tuple[Term, ...]
    numbers: tuple[tuple[float, int, int], ...]  # Each with its sign, and the node that reads it.
    nodes: tuple[int, ...]


class Reading:
    """A draft's ops and numbers, decoded once for all the searches of a round."""

    def __init__(self, draft: Draft) -> None:
        self.draft = draft
        self.op = lru_cache(maxsize=None)(self._op)
        self.number = lru_cache(maxsize=None)(self._number)

    def _op(self, tensor: Tensor) -> Op | None:
        return None if tensor.port else self.draft.op(tensor.node)

    def _number(self, tensor: Tensor) -> float | None:
        draft = self.draft
        if draft.constant(tensor) is None or draft.type(tensor).elements != 1:
            return None
        value = draft.value(tensor)
        return None if value is None or value.dtype.kind not in "iuf" else value.item()


class Search:
    """The matches that end at one node."""

    def __init__(self, reading: Reading, node: int, *, exact: bool) -> None:
        self._reading, self._draft, self._last = reading, reading.draft, Tensor(node)
        self._type = self._draft.type(self._last)
        self._skips_casts = not exact and self._type.dtype in _ROUNDING
        self._may_miss = False

    def matches(self, pattern: Operand) -> Iterator[Found]:
        self._may_miss = False
        return self._match(pattern, self._last, Found(), self._last.node)

    def near_miss(self, pattern: Operand) -> Found | None:
        """Return the best match but for one thing, if more of the pattern is there than not."""
        self._may_miss = True
        near = (
            found
            for found in self._match(pattern, self._last, Found(), self._last.node)
            if found.miss and found.weight > max(found.miss.weight, _TELLING - 1)
        )
        return max(near, key=nearness, default=None)

    def _missing(
        self, found: Found, node: int, weight: int, code: str, text: str, **facts: object
    ) -> Iterator[Found]:
        if self._may_miss and found.miss is None:
            miss = Miss(node, Note(code, text, **facts), weight)
            yield Found(found.bound, found.nodes, found.weight, miss)

    def _match(self, pattern: Any, subject: Any, found: Found, reader: int) -> Iterator[Found]:
        """`subject` is a tensor, or a part of an op, as the Sqrt in an Rsqrt. `reader` reads it."""
        match pattern:
            case Variable():
                yield from self._variable(pattern, subject, found, reader)
            case Either():
                for each in pattern.patterns:
                    yield from self._match(each, subject, found, reader)
            case Optional():
                yield from self._match(pattern.pattern, subject, found, reader)
            case Named() if isinstance(subject, Tensor):
                for each in self._match(pattern.pattern, subject, found, reader):
                    yield each.binding(pattern.name, subject)
            case Op() | Node():
                subject, skipped = self._behind_copies(subject)
                found = found.adding(0, skipped)
                if found.bound.get(pattern) == subject:
                    yield found
                else:
                    for each in self._computed(pattern, subject, found, reader):
                        yield each.binding(pattern, subject)
            case Near() | int() | float():
                if (number := self._number(subject)) is None:
                    yield from self._other_op(pattern, subject, found, reader, "a number")
                elif self._is_near(number, pattern):
                    yield found.adding(1)
                else:
                    yield from self._other_number(
                        found, reader, "has", number, plain_number(pattern)
                    )

    def _variable(self, pattern: Variable, subject: Any, found: Found, at: int) -> Iterator[Found]:
        if not isinstance(subject, Tensor):
            return
        value = self._number(subject) if pattern.kind == "number" else self._uncast(subject)
        if value is None or (pattern.kind == "constant" and self._draft.constant(subject) is None):
            yield from self._other_op(pattern, subject, found, at, f"a {pattern.kind}")
        elif pattern.name not in found.bound:
            yield found.binding(pattern.name, value)
        elif found.bound[pattern.name] == value:
            yield found.adding(1)
        else:
            text = "two different tensors stand for {name}"
            yield from self._missing(found, at, 2, "other_tensor", text, name=pattern.name)

    def _computed(self, pattern: Op | Node, subject: Any, found: Found, at: int) -> Iterator[Found]:
        op = self._op(subject)
        chains = _chains_of(pattern) if isinstance(pattern, Op) else []
        is_other_power = (
            isinstance(pattern, ops.Pow)
            and isinstance(op, ops.Pow)
            and self._number(op.b) != plain_number(pattern.b)
        )
        # A quotient of whole numbers is no product.
        is_regrouped = self._type.dtype in _ROUNDING or type(pattern) in (ops.Add, ops.Mul)
        if chains and is_regrouped and not is_other_power:
            for chain in chains:
                yield from self._chain(chain, subject, found, at)
            return
        is_tensor = isinstance(subject, Tensor)
        node, own = (subject.node, (subject.node,)) if is_tensor else (at, ())
        if isinstance(pattern, Node):
            if is_tensor and not subject.port and self._draft.op_name(node) == pattern.op:
                yield from self._native(pattern, node, found.adding(_TELLING, own))
                return
        elif isinstance(op, type(pattern)):
            found = found.adding(_own_weight(pattern), own)
            for each in self._both_ways(op, node):
                pairs = [(k, v, getattr(each, k)) for k, v in field_values(pattern).items()]
                yield from self._fields(pairs, found, node)
            return
        if subject != self._last:
            yield from self._other_op(pattern, subject, found, at, _name(pattern))

    def _both_ways(self, op: Op, node: int) -> list[Op]:
        if isinstance(op, ops.Binary) and self._draft.traits(node) & Trait.COMMUTATIVE.value:
            return [op, type(op)(op.b, op.a)] if self._type.dtype != "string" else [op]
        return [op]

    def _native(self, pattern: Node, node: int, found: Found) -> Iterator[Found]:
        given = self._draft.node(node)
        pairs = [(key, each, given.attributes.get(key)) for key, each in pattern.attributes.items()]
        return self._fields([("inputs", pattern.inputs, given.inputs), *pairs], found, node)

    def _fields(self, pairs: list[tuple[str, Any, Any]], found: Found, at: int) -> Iterator[Found]:
        if not pairs:
            yield found
            return
        (name, wanted, given), *rest = pairs
        if type(given) in (list, tuple) and any(isinstance(part, Tensor) for part in given):
            if isinstance(wanted, list | tuple) and len(wanted) == len(given):
                parts = [(name, *pair) for pair in zip(wanted, given, strict=True)]
                yield from self._fields(parts + rest, found, at)
                return
        elif isinstance(given, Tensor | Op) and wanted is not None:
            for each in self._match(wanted, given, found, at):
                yield from self._fields(rest, each, at)
            return
        if name in ("axis", "axes"):
            given = self._from_the_end(given, at)
            wanted = wanted if isinstance(wanted, Variable) else self._from_the_end(wanted, at)
        if isinstance(wanted, Optional) and given is None:
            wanted = None
        if isinstance(wanted, Variable):
            found = found if wanted.name in found.bound else found.binding(wanted.name, given)
            wanted = found.bound[wanted.name]
        if self._is_same(given, wanted):
            yield from self._fields(rest, found, at)
            return
        text, given = (
            "{name} is {given}, not {wanted}",
            "given" if isinstance(given, Tensor) else given,
        )
        wanted = "given" if isinstance(wanted, Op | Node) else wanted
        for each in self._missing(
            found, at, 1, "other_field", text, name=name, given=given, wanted=wanted
        ):
            yield from self._fields(rest, each, at)

    def _from_the_end(self, axes: Any, node: int) -> Any:
        """Count axes backwards, so that 2 of 3 is -1 as well."""
        tensors = [Tensor(node), *self._draft.inputs(node)[:1]]
        ranks = [self._draft.type(tensor).rank for tensor in tensors if tensor]
        if axes is None or None in ranks:
            return axes
        rank = max(filter(None, ranks), default=0)
        if isinstance(axes, int):
            return axes - rank if axes >= 0 else axes
        return tuple(sorted(axis - rank if axis >= 0 else axis for axis in axes))

    def _is_same(self, given: Any, wanted: Any) -> bool:
        if isinstance(given, float) and plain_number(wanted) is not None:
            tolerance = _ROUNDING["float32"] + getattr(wanted, "tolerance", 0)
            return math.isclose(given, plain_number(wanted) or 0, rel_tol=tolerance)
        if isinstance(given, list | tuple) and isinstance(wanted, list | tuple):
            return list(given) == list(wanted)
        return bool(np.all(given == wanted))

    def _other_op(
        self, pattern: Any, subject: Any, found: Found, at: int, wanted: str
    ) -> Iterator[Found]:
        """Try the op as one that stands in the wanted one's place, in its way, or for all of it."""
        if not (self._may_miss and found.miss is None and isinstance(subject, Tensor)):
            return
        node, op = subject.node, self._op(subject)
        inputs = self._draft.inputs(node)

        def missing(weight: int, code: str, text: str) -> Found:
            given = self._draft.op_name(node)
            return next(self._missing(found, node, weight, code, text, given=given, wanted=wanted))

        instead = "{given} stands where {wanted} should"
        yield missing(_weight(pattern), "other_op", instead)
        if isinstance(pattern, ops.Unary) and isinstance(op, ops.Unary):
            swapped = missing(_own_weight(pattern), "other_op", instead).adding(0, (node,))
            yield from self._match(pattern.x, op.x, swapped, node)
        if isinstance(pattern, Op | Node) and inputs and inputs[0]:
            extra = missing(_TELLING, "extra_op", "{given} stands in the way, behind {wanted}")
            yield from self._match(pattern, inputs[0], extra.adding(0, (node,)), node)

    def _other_number(
        self, found: Found, node: int, verb: str, given: float, wanted: Any
    ) -> Iterator[Found]:
        digits = next(n for n in (4, 6, 9, 17) if f"{given:.{n}g}" != f"{wanted:.{n}g}" or n == 17)
        facts = {"verb": verb, "given": f"{given:.{digits}g}", "wanted": f"{wanted:.{digits}g}"}
        text = "it {verb} {given}, not {wanted}"
        return self._missing(found, node, 1, "other_number", text, **facts)

    # Sums and products

    def _chain(self, chain: Chain, subject: Any, found: Found, at: int) -> Iterator[Found]:
        spare = self._may_miss and found.miss is None
        fewest = sum(not isinstance(term, Optional) for term, _ in chain.terms) - spare
        start = _Cut((), (), ())
        for cut in self._cuts(chain, [(subject, 1, at)], start, len(chain.terms) + spare):
            is_bare = not cut.nodes and isinstance(subject, Tensor)
            if len(cut.terms) < fewest or (is_bare and subject == self._last and _is_any(chain)):
                continue
            node = next(iter(cut.nodes), at)
            for each in self._chain_number(chain, cut, found.adding(not is_bare, cut.nodes), node):
                yield from self._terms(chain, chain.terms, cut.terms, each, node)

    def _cuts(
        self, chain: Chain, pending: list[tuple[Any, int, int]], cut: _Cut, most_terms: int
    ) -> Iterator[_Cut]:
        """Yield each way to open brackets, most first. `pending` has terms with their readers."""
        numbers = [(self._number(part), sign, at) for part, sign, at in pending]
        pending = [term for term, (n, _, _) in zip(pending, numbers, strict=True) if n is None]
        if len(pending) < len(numbers):
            known = tuple((n, sign, at) for n, sign, at in numbers if n is not None)
            cut = _Cut(cut.terms, cut.numbers + known, cut.nodes)
        if len(cut.terms) + len(pending) > most_terms:
            return
        if not pending:
            yield cut
            return
        (part, sign, at), *rest = pending
        inner, skipped = self._behind_copies(part)
        terms = chain.operation.terms(op := self._op(inner), self._number)
        is_exact = self._type.dtype in _ROUNDING or isinstance(op, ops.Add | ops.Sub | ops.Mul)
        is_text = self._type.dtype == "string"
        if (
            terms
            and is_exact
            and not is_text
            and len(cut.nodes) < 2 * most_terms + _MOST_SPARE_NODES
        ):
            own = (inner.node,) if isinstance(inner, Tensor) else ()
            opened = [(each, sign * its, own[0] if own else at) for each, its in terms]
            wider = _Cut(cut.terms, cut.numbers, cut.nodes + own + skipped)
            yield from self._cuts(chain, opened + rest, wider, most_terms)
        closed = _Cut((*cut.terms, (part, sign)), cut.numbers, cut.nodes)
        yield from self._cuts(chain, rest, closed, most_terms)

    def _chain_number(self, chain: Chain, cut: _Cut, found: Found, node: int) -> Iterator[Found]:
        operation, wanted = chain.operation, chain.number.value
        total: float = operation.neutral
        for number, sign, _ in cut.numbers:
            total = operation.combine(total, number, sign)
        if chain.rest is not None:
            variable, sign = chain.rest
            value = operation.combine(operation.neutral, operation.combine(total, wanted, -1), sign)
            if found.bound.get(variable.name, value) == value:
                yield found.binding(variable.name, value)
        elif self._is_near(total, chain.number):
            yield found.adding(wanted != operation.neutral)
        else:
            _, sign, node = cut.numbers[0] if len(cut.numbers) == 1 else (0, 1, node)
            given, wanted = (operation.combine(operation.neutral, n, sign) for n in (total, wanted))
            yield from self._other_number(found, node, operation.verbs[sign], given, wanted)

    def _terms(
        self, chain: Chain, wanted: Sequence[Term], given: Sequence[Term], found: Found, at: int
    ) -> Iterator[Found]:
        noun, verbs = chain.operation.noun, chain.operation.verbs
        if not wanted:
            if not given:
                yield found
            elif len(given) == 1:
                text = "it has a {noun} too many"
                yield from self._missing(found, at, _TELLING, "extra_term", text, noun=noun)
            return
        (pattern, sign), *rest = wanted
        for index, (subject, its_sign) in enumerate(given):
            others = [*given[:index], *given[index + 1 :]]
            text = "it {given} what the pattern {wanted}"
            words = {"given": verbs[its_sign], "wanted": verbs[sign]}
            signed = self._missing(found, at, 2, "other_sign", text, **words)
            for start in [found] if its_sign == sign else signed:
                for each in self._match(pattern, subject, start, at):
                    yield from self._terms(chain, rest, others, each, at)
        if isinstance(pattern, Optional):
            yield from self._terms(chain, rest, given, found, at)
        elif len(given) < len(wanted):
            weight, text = _weight(pattern) + 1, "it lacks the {noun} {wanted}"
            for each in self._missing(
                found, at, weight, "missing_term", text, noun=noun, wanted=_name(pattern)
            ):
                yield from self._terms(chain, rest, given, each, at)

    # Reading the graph

    def _op(self, subject: Any) -> Op | None:
        return self._reading.op(subject) if isinstance(subject, Tensor) else subject

    def _number(self, subject: Any) -> float | None:
        """A number with axes may raise the result's rank, which only a known rank would show."""
        if not isinstance(subject, Tensor):
            return plain_number(subject)
        number = self._reading.number(subject)
        is_safe = (
            number is None or self._type.rank is not None or not self._draft.type(subject).rank
        )
        return number if is_safe else None

    def _is_near(self, number: float, pattern: Any) -> bool:
        tolerance = getattr(pattern, "tolerance", 0) + _ROUNDING.get(self._type.dtype or "", 0)
        return math.isclose(number, plain_number(pattern) or 0, rel_tol=tolerance)

    def _cast_from(self, tensor: Tensor) -> Tensor | None:
        """Return what a cast converts, if it only changes the precision of work in between."""
        op = self._reading.op(tensor) if self._skips_casts else None
        if not isinstance(op, ops.Cast) or tensor.node in self._draft.fed:
            return None
        dtypes, least = (op.dtype, self._draft.type(op.x).dtype), bits_of(self._type.dtype) or 0
        is_wide = all(dtype in _ROUNDING and (bits_of(dtype) or 0) >= least for dtype in dtypes)
        return op.x if is_wide else None

    def _behind_copies(self, subject: Any) -> tuple[Any, tuple[int, ...]]:
        skipped: tuple[int, ...] = ()
        while (
            isinstance(subject, Tensor)
            and subject != self._last
            and len(skipped) < _MOST_SPARE_NODES
        ):
            is_identity = self._draft.traits(subject.node) & Trait.IDENTITY.value
            source = (
                self._draft.inputs(subject.node)[0] if is_identity else self._cast_from(subject)
            )
            if source is None:
                break
            subject, skipped = source, (*skipped, subject.node)
        return subject, skipped

    def _uncast(self, tensor: Tensor) -> Tensor:
        """Return a tensor as it was before it was widened."""
        is_wider = self._skips_casts and self._draft.type(tensor).dtype != self._type.dtype
        source = self._cast_from(tensor) if is_wider else None
        return source if source and self._draft.type(source).dtype == self._type.dtype else tensor


def nearness(found: Found) -> int:
    return found.weight - (found.miss.weight if found.miss else 0)


def _is_any(chain: Chain) -> bool:
    """Tell whether a chain without its numbers and optional terms would match any tensor."""
    return all(isinstance(term, Variable | Optional) for term, _ in chain.terms)


def _name(pattern: object) -> str:
    match pattern:
        case Variable() | Named():
            return pattern.name
        case Either():
            return " or ".join(dict.fromkeys(map(_name, pattern.patterns)))
    return pattern.op if isinstance(pattern, Node) else type(pattern).__name__


def _own_weight(pattern: object) -> int:
    return 1 if isinstance(pattern, _EVERYDAY_OPS + PRODUCT.kinds) else _TELLING


def _weight(pattern: object) -> int:
    """Return how much it tells that the least which a pattern needs is there."""
    match pattern:
        case Op():
            return _own_weight(pattern) + sum(map(_weight, field_values(pattern).values()))
        case Node():
            return _TELLING + _weight(pattern.inputs)
        case Named():
            return _weight(pattern.pattern)
        case Either():
            return min(map(_weight, pattern.patterns))
        case list() | tuple():
            return sum(map(_weight, pattern))
    return 0
