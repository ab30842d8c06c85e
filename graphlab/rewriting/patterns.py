"""The parts of a pattern, besides the classes of `gl.ops`.

A pattern is written as the formula that it matches, as in `x * Sigmoid(x * near(1.702))`. Sums and
products match in any order and grouping. A field that is not given must have its default.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields
from itertools import product
from typing import Literal, TypeAlias

from graphlab import ops
from graphlab.ops import Node, Op, Operand
from graphlab.ops.base import Arithmetic
from graphlab.support.errors import UsageError

__all__ = ["constants", "either", "named", "near", "numbers", "optional", "variables"]

_MOST_POWER = 4  # That is read as a product.


@dataclass(frozen=True, eq=False)
class Variable(Arithmetic):
    name: str
    kind: Literal["any", "constant", "number"] = "any"


@dataclass(frozen=True, eq=False)
class Near(Arithmetic):
    value: float
    tolerance: float


@dataclass(frozen=True, eq=False)
class Optional(Arithmetic):
    pattern: Operand


@dataclass(frozen=True, eq=False)
class Either(Arithmetic):
    patterns: tuple[Operand, ...]


@dataclass(frozen=True, eq=False)
class Named(Arithmetic):
    name: str
    pattern: Operand


def variables(names: str) -> tuple[Variable, ...]:
    """Return a variable for each name, as in `x, y = variables("x y")`.

    One matches any tensor or, in a field such as `axis`, any value: the same wherever it stands.
    """
    return tuple(Variable(name) for name in names.split())


def constants(names: str) -> tuple[Variable, ...]:
    """Return variables that match constant tensors only."""
    return tuple(Variable(name, "constant") for name in names.split())


def numbers(names: str) -> tuple[Variable, ...]:
    """Return variables that match one constant number, which the rule gets as a number.

    In a sum, one stands for all its numbers together, or for 0. In a product, for them or for 1.
    """
    return tuple(Variable(name, "number") for name in names.split())


def near(value: float, tolerance: float = 1e-5) -> Near:
    """Match a number within a relative tolerance. A plain number must be equal, after rounding."""
    return Near(float(value), tolerance)


def optional(pattern: Operand) -> Optional:
    """Match a term of a sum or a product that may be missing. Its variables are then None."""
    return Optional(pattern)


def either(*patterns: Operand) -> Either:
    """Match any of the patterns, tried in order. The variables of the others are None."""
    return Either(patterns)


def named(name: str, pattern: Operand) -> Named:
    """Match a pattern, and give the rule its tensor under this name."""
    return Named(name, pattern)


# Sums and products, which patterns and graphs are both taken apart into.

Term: TypeAlias = tuple[Operand, int]
"""An operand, with -1 if it is subtracted or divided by, and else 1."""
NumberOf: TypeAlias = Callable[[Operand], float | None]


def _summands(op: object, number_of: NumberOf) -> list[Term] | None:
    match op:
        case ops.Add() | ops.Sub():
            return [(op.a, 1), (op.b, 1 if isinstance(op, ops.Add) else -1)]
        case ops.AddN():
            return [(part, 1) for part in op.parts]
        case ops.Neg():
            return [(op.x, -1)]
    return None


def _factors(op: object, number_of: NumberOf) -> list[Term] | None:
    match op:
        case ops.Mul() | ops.Div():
            return [(op.a, 1), (op.b, 1 if isinstance(op, ops.Mul) else -1)]
        case ops.Neg():
            return [(op.x, 1), (-1, 1)]
        case ops.Reciprocal():
            return [(op.x, -1)]
        case ops.Rsqrt():
            return [(ops.Sqrt(op.x), -1)]
        case ops.Square():
            return [(op.x, 1)] * 2
        case ops.SquaredDifference():
            return [(ops.Sub(op.a, op.b), 1)] * 2
        case ops.Pow() if power := number_of(op.b):
            sign = 1 if power > 0 else -1
            if abs(power) == 0.5:
                return [(ops.Sqrt(op.a), sign)]
            if abs(power) in range(1, _MOST_POWER + 1):
                return [(op.a, sign)] * int(abs(power))
    return None


@dataclass(frozen=True)
class Operation:
    """Adding or multiplying, with the words for a near miss."""

    kinds: tuple[type[Op], ...]
    terms: Callable[[object, NumberOf], list[Term] | None]
    neutral: int
    noun: str
    verbs: dict[int, str]

    def combine(self, total: float, number: float, sign: int) -> float:
        if self.neutral == 0:
            return total + sign * number
        return total * number if sign > 0 else total / number if number else float("nan")


SUM = Operation((ops.Add, ops.Sub, ops.AddN), _summands, 0, "term", {1: "adds", -1: "subtracts"})
PRODUCT = Operation(
    (
        ops.Mul,
        ops.Div,
        ops.Neg,
        ops.Reciprocal,
        ops.Rsqrt,
        ops.Square,
        ops.SquaredDifference,
        ops.Pow,
    ),
    _factors,
    1,
    "factor",
    {1: "multiplies by", -1: "divides by"},
)


@dataclass(frozen=True, eq=False)
class Chain:
    """A pattern's sum or product without its brackets, and with its numbers taken together."""

    operation: Operation
    terms: list[Term]  # Variables last, since the other terms say more.
    number: Near
    rest: Term | None  # The variable that stands for whatever number there is.


def chains_of(op: Op) -> list[Chain]:
    """Return a sum or a product, once for each choice among its alternatives. Else nothing."""
    operation = next((each for each in (SUM, PRODUCT) if isinstance(op, each.kinds)), None)
    if operation is None or operation.terms(op, plain_number) is None:
        return []
    return [_chain(operation, terms) for terms in _opened(operation, op, 1)]


def _opened(operation: Operation, part: Operand, sign: int) -> list[list[Term]]:
    if isinstance(part, Either):
        return [terms for each in part.patterns for terms in _opened(operation, each, sign)]
    if (inner := operation.terms(part, plain_number)) is None:
        return [[(part, sign)]]
    choices = product(*(_opened(operation, each, sign * own) for each, own in inner))
    return [[term for terms in choice for term in terms] for choice in choices]


def _chain(operation: Operation, parts: list[Term]) -> Chain:
    terms, rests, total, tolerance = [], [], float(operation.neutral), 0.0
    for part, sign in parts:
        if (number := plain_number(part)) is not None:
            total = operation.combine(total, number, sign)
            tolerance += part.tolerance if isinstance(part, Near) else 0
        elif isinstance(part, Variable) and part.kind == "number":
            rests.append((part, sign))
        else:
            terms.append((part, sign))
    if len(rests) > 1:
        raise UsageError("A sum or a product can have only one variable of `numbers`.")
    terms.sort(key=lambda term: (isinstance(term[0], Optional), isinstance(term[0], Variable)))
    return Chain(operation, terms, Near(total, tolerance), next(iter(rests), None))


def plain_number(pattern: object) -> float | None:
    if isinstance(pattern, Near):
        return pattern.value
    return pattern if isinstance(pattern, int | float) and not isinstance(pattern, bool) else None


def field_values(op: Op) -> dict[str, object]:
    return {field.name: getattr(op, field.name) for field in fields(op) if field.name != "node"}


def parts_of(pattern: object) -> Iterator[object]:
    """Yield a pattern, or a rule's answer, and all that is in it."""
    yield pattern
    inner: object
    match pattern:
        case Op():
            inner = list(field_values(pattern).values())
        case Node():
            inner = [*pattern.inputs, *pattern.attributes.values()]
        case Optional() | Named():
            inner = [pattern.pattern]
        case Either():
            inner = pattern.patterns
        case _:
            inner = pattern if type(pattern) in (list, tuple) else ()
    for part in inner:  # type: ignore[attr-defined]
        yield from parts_of(part)


def last_ops(pattern: object) -> tuple[type[Op] | str, ...]:
    """Return the kinds of node at which a match can end."""
    match pattern:
        case Named():
            return last_ops(pattern.pattern)
        case Either():
            return tuple(kind for each in pattern.patterns for kind in last_ops(each))
        case Node():
            return (pattern.op,)
        case Op() if chains := chains_of(pattern):
            kinds: list[type[Op] | str] = [*chains[0].operation.kinds]
            for chain in chains:  # All but one term may be missing, and with them the operation.
                needed = [term for term, _ in chain.terms if not isinstance(term, Optional)]
                if len(needed) == 1 and isinstance(needed[0], Op | Node | Named):
                    can_vanish = chain.rest or chain.number.value == chain.operation.neutral
                    kinds += last_ops(needed[0]) if can_vanish else ()
            return tuple(kinds)
        case Op():
            return (type(pattern),)
    raise UsageError("A pattern must end in an op, as in @gl.rule(ops.Relu(x) * y).")
