"""Finding where a pattern matches, or where it misses by one thing.

The search backtracks: each step yields every way in which its part can match. Looking for near
misses is the same search, which may then get past one difference.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from graphlab import ops
from graphlab.core.graph import Tensor
from graphlab.core.traits import Trait
from graphlab.ops import Node, Op, Operand
from graphlab.ops.base import Arithmetic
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
from graphlab.rewriting.reading import ROUNDING, Cut, FormulaReader
from graphlab.support.notes import Note

_EVERYDAY_OPS = (ops.Binary, ops.MatMul, ops.Reshape, ops.Transpose, ops.Where, ops.Cast)
_TELLING = 3  # The weight of any other op, in judging how near a miss is.

_chains_of = lru_cache(maxsize=1024)(chains_of)


class Miss(NamedTuple):
    node: int
    what: Callable[[], Note]  # Most misses are never told.
    weight: int  # Of the part of the pattern that is not there.


class PartialMatch(NamedTuple):
    """A match, or as much of one as the search has so far."""

    bound: Mapping[Any, Any] = {}  # By a variable's name, or by a part that has matched already.
    nodes: tuple[int, ...] = ()
    weight: int = 0
    miss: Miss | None = None

    def binding(self, key: object, value: object) -> "PartialMatch":
        return PartialMatch({**self.bound, key: value}, self.nodes, self.weight, self.miss)

    def adding(self, weight: int, nodes: tuple[int, ...] = ()) -> "PartialMatch":
        return PartialMatch(self.bound, self.nodes + nodes, self.weight + weight, self.miss)


class MatchSearch:
    """The matches that end at one node."""

    def __init__(self, reading: FormulaReader) -> None:
        self._read, self._draft, self._last = reading, reading.draft, reading.last
        self._may_miss = False

    def matches(self, pattern: Operand) -> Iterator[PartialMatch]:
        self._may_miss = False
        return self._match(pattern, self._last, PartialMatch(), self._last.node)

    def near_miss(self, pattern: Operand) -> PartialMatch | None:
        """Return the best match but for one thing, if more of the pattern is there than not."""
        self._may_miss = True
        near = (
            found
            for found in self._match(pattern, self._last, PartialMatch(), self._last.node)
            if found.miss and found.weight > max(found.miss.weight, _TELLING - 1)
        )
        return max(near, key=nearness, default=None)

    def _missing(
        self, found: PartialMatch, node: int, weight: int, code: str, text: str, **facts: object
    ) -> Iterator[PartialMatch]:
        if self._may_miss and found.miss is None:
            miss = Miss(node, lambda: Note(code, text, **facts), weight)
            yield PartialMatch(found.bound, found.nodes, found.weight, miss)

    def _match(
        self, pattern: Any, subject: Any, found: PartialMatch, reader: int
    ) -> Iterator[PartialMatch]:
        """`subject` is a part of the formula, and `reader` the node that reads it."""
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
                subject, skipped = self._read.behind_copies(subject)
                found = found.adding(0, skipped)
                if found.bound.get(pattern) == subject:
                    yield found
                else:
                    for each in self._computed(pattern, subject, found, reader):
                        yield each.binding(pattern, subject)
            case Near() | int() | float():
                if (number := self._read.number(subject)) is None:
                    yield from self._other_op(pattern, subject, found, reader, "a number")
                elif self._read.is_near(number, pattern):
                    yield found.adding(1)
                else:
                    yield from self._other_number(
                        found, reader, "has", number, plain_number(pattern)
                    )

    def _variable(
        self, pattern: Variable, subject: Any, found: PartialMatch, at: int
    ) -> Iterator[PartialMatch]:
        if not isinstance(subject, Tensor):
            return
        value = (
            self._read.number(subject) if pattern.kind == "number" else self._read.uncast(subject)
        )
        if value is None or (pattern.kind == "constant" and self._draft.constant(subject) is None):
            yield from self._other_op(pattern, subject, found, at, f"a {pattern.kind}")
        elif pattern.name not in found.bound:
            yield found.binding(pattern.name, value)
        elif found.bound[pattern.name] == value:
            yield found.adding(1)
        else:
            text = "two different tensors stand for {name}"
            yield from self._missing(found, at, 2, "other_tensor", text, name=pattern.name)

    def _computed(
        self, pattern: Op | Node, subject: Any, found: PartialMatch, at: int
    ) -> Iterator[PartialMatch]:
        op = self._read.op(subject)
        chains = _chains_of(pattern) if isinstance(pattern, Op) else []
        if chains and self._read.can_regroup(pattern, subject):
            for chain in chains:
                yield from self._chain(chain, subject, found, at)
                yield from self._other_power(chain, subject, found)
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
                yield from self._fields(list(self._pairs(pattern, each, node)), found, node)
            return
        if subject != self._last:
            yield from self._other_op(pattern, subject, found, at, _name(pattern))

    def _pairs(self, pattern: Op, op: Op, node: int) -> Iterator[tuple[str, Any, Any]]:
        for name, wanted in field_values(pattern).items():
            given = getattr(op, name)
            if name in ("axis", "axes"):
                given = self._read.from_the_end(given, op, node)
                is_plain = isinstance(wanted, int | tuple | list)
                wanted = self._read.from_the_end(wanted, op, node) if is_plain else wanted
            yield name, wanted, given

    def _both_ways(self, op: Op, node: int) -> list[Op]:
        if isinstance(op, ops.Binary) and self._draft.traits(node) & Trait.COMMUTATIVE.value:
            return [op, type(op)(op.b, op.a)] if self._read.dtype(op.a) != "string" else [op]
        return [op]

    def _native(self, pattern: Node, node: int, found: PartialMatch) -> Iterator[PartialMatch]:
        given = self._draft.node(node)
        pairs = [(key, each, given.attributes.get(key)) for key, each in pattern.attributes.items()]
        return self._fields([("inputs", pattern.inputs, given.inputs), *pairs], found, node)

    def _fields(
        self, pairs: list[tuple[str, Any, Any]], found: PartialMatch, at: int
    ) -> Iterator[PartialMatch]:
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
        if isinstance(wanted, Optional) and given is None:
            wanted = None
        if isinstance(wanted, Variable):
            found = found if wanted.name in found.bound else found.binding(wanted.name, given)
            wanted = found.bound[wanted.name]
        if self._is_same(given, wanted):
            yield from self._fields(rest, found, at)
            return
        text, weight = "{name} is {given}, not {wanted}", 1 + _total_weight([wanted])
        words = {"name": name, "given": _in_words(given), "wanted": _in_words(wanted)}
        for each in self._missing(found, at, weight, "other_field", text, **words):
            yield from self._fields(rest, each, at)

    def _is_same(self, given: Any, wanted: Any) -> bool:
        if isinstance(given, float) and plain_number(wanted) is not None:
            tolerance = ROUNDING["float32"] + getattr(wanted, "tolerance", 0)
            return math.isclose(given, plain_number(wanted) or 0, rel_tol=tolerance)
        if isinstance(given, list | tuple) and isinstance(wanted, list | tuple):
            return list(given) == list(wanted)
        return bool(np.all(given == wanted))

    def _other_op(
        self, pattern: Any, subject: Any, found: PartialMatch, at: int, wanted: str
    ) -> Iterator[PartialMatch]:
        """Try the op as one that stands in the wanted one's place, in its way, or for all of it."""
        if not (self._may_miss and found.miss is None and isinstance(subject, Tensor)):
            return
        node, op = subject.node, self._read.op(subject)
        inputs = self._draft.inputs(node)

        def missing(weight: int, code: str, text: str) -> PartialMatch:
            given = self._draft.op_name(node)
            return next(self._missing(found, node, weight, code, text, given=given, wanted=wanted))

        instead = "{given} stands where {wanted} should"
        yield missing(_weight(pattern), "other_op", instead)
        if isinstance(pattern, ops.Unary) and isinstance(op, ops.Unary):
            swapped = missing(_own_weight(pattern), "other_op", instead).adding(0, (node,))
            yield from self._match(pattern.x, op.x, swapped, node)
        if isinstance(pattern, Op | Node) and inputs and inputs[0]:
            extra = missing(_TELLING, "extra_op", "an extra {given} follows {wanted}")
            yield from self._match(pattern, inputs[0], extra.adding(0, (node,)), node)

    def _other_number(
        self, found: PartialMatch, node: int, verb: str, given: float, wanted: Any
    ) -> Iterator[PartialMatch]:
        digits = next(n for n in (4, 6, 9, 17) if f"{given:.{n}g}" != f"{wanted:.{n}g}" or n == 17)
        facts = {"verb": verb, "given": f"{given:.{digits}g}", "wanted": f"{wanted:.{digits}g}"}
        text = "it {verb} {given}, not {wanted}"
        return self._missing(found, node, 1, "other_number", text, **facts)

    # Sums and products

    def _chain(
        self, chain: Chain, subject: Any, found: PartialMatch, at: int
    ) -> Iterator[PartialMatch]:
        spare = self._may_miss and found.miss is None
        fewest = sum(not isinstance(term, Optional) for term, _ in chain.terms) - spare
        most = len(chain.terms) + spare
        for cut in self._read.cuts(chain.operation, [(subject, 1, at)], Cut(), most):
            is_bare = not cut.nodes and isinstance(subject, Tensor)
            if len(cut.terms) < fewest or (is_bare and subject == self._last and _is_any(chain)):
                continue
            node = next(iter(cut.nodes), at)
            for each in self._chain_number(chain, cut, found.adding(not is_bare, cut.nodes), node):
                yield from self._terms(chain, chain.terms, cut.terms, each, node)

    def _other_power(
        self, chain: Chain, subject: Any, found: PartialMatch
    ) -> Iterator[PartialMatch]:
        op, wanted = self._read.op(subject), sum(sign for _, sign in chain.terms)
        is_power = chain.operation is PRODUCT and len({id(term) for term, _ in chain.terms}) == 1
        if is_power and abs(wanted) > 1 and isinstance(op, ops.Pow):
            given, node = self._read.number(op.b), subject.node
            found = found.adding(1, (node,))
            if given is not None and given != wanted:
                for each in self._other_number(found, node, "raises to the power", given, wanted):
                    yield from self._match(chain.terms[0][0], op.a, each, node)

    def _chain_number(
        self, chain: Chain, cut: Cut, found: PartialMatch, node: int
    ) -> Iterator[PartialMatch]:
        operation, wanted = chain.operation, chain.number.value
        total: float = operation.neutral
        for number, sign, _ in cut.numbers:
            total = operation.combine(total, number, sign)
        if chain.rest is not None:
            variable, sign = chain.rest
            value = operation.combine(operation.neutral, operation.combine(total, wanted, -1), sign)
            if found.bound.get(variable.name, value) == value:
                yield found.binding(variable.name, value)
        elif self._read.is_near(total, chain.number):
            yield found.adding(wanted != operation.neutral)
        else:
            _, sign, node = cut.numbers[0] if len(cut.numbers) == 1 else (0, 1, node)
            given, wanted = (operation.combine(operation.neutral, n, sign) for n in (total, wanted))
            yield from self._other_number(found, node, operation.verbs[sign], given, wanted)

    def _terms(
        self,
        chain: Chain,
        wanted: Sequence[Term],
        given: Sequence[Term],
        found: PartialMatch,
        at: int,
    ) -> Iterator[PartialMatch]:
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


def nearness(found: PartialMatch) -> int:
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


def _in_words(field: object) -> object:
    if isinstance(field, Tensor | Arithmetic):
        return field.value if isinstance(field, Near) else "a tensor"
    if isinstance(field, list | tuple) and any(isinstance(p, Tensor | Arithmetic) for p in field):
        return f"a list of {len(field)}"
    return field


def _own_weight(pattern: object) -> int:
    return 1 if isinstance(pattern, _EVERYDAY_OPS + PRODUCT.kinds) else _TELLING


@lru_cache(maxsize=1024)
def _weight(pattern: object) -> int:
    """Return how much it tells that the least which a pattern needs is there."""
    match pattern:
        case Op():
            return _own_weight(pattern) + _total_weight(field_values(pattern).values())
        case Node():
            return _TELLING + _total_weight(pattern.inputs)
        case Named():
            return _weight(pattern.pattern)
        case Either():
            return min(map(_weight, pattern.patterns))
    return 0


def _total_weight(parts: Iterable[object]) -> int:
    return sum(
        _total_weight(part) if isinstance(part, list | tuple) else _weight(part)
        for part in parts
        if isinstance(part, Arithmetic | list | tuple)
    )
