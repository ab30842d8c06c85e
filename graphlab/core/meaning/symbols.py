"""Arithmetic on sizes that are not numbers.

Such a size is a sum of products of symbols, written in one way only, so that `==` compares two:
"24*N", "past + seq". A symbol is the length of an axis. It may be 0 or 1, and is never negative.
"""

import hashlib
import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache, reduce
from typing import TypeAlias

from graphlab.core.types import BROADCAST, UNNAMED, Size

_Terms: TypeAlias = Mapping[tuple[str, ...], int]
"""By the sorted symbols of a product, its factor."""

_MOST_CHARACTERS = 200  # A longer size is unknown. Squaring again and again would grow for ever.
_LONGEST_AXIS = 2**31 - 1
_SIGN = re.compile(r" ([+-]) ")
_FORMULA = re.compile(r"\w+(?:(?: [+-] |\*)\w+)*")
_remembered = lru_cache(maxsize=4096, typed=True)  # A model has few sizes, and many nodes.


@_remembered
def _terms(size: int | str) -> _Terms:
    if isinstance(size, int):
        return {(): size} if size else {}
    parts = _SIGN.split(f" - {size[1:]}" if size.startswith("-") else f" + {size}")
    terms: Counter[tuple[str, ...]] = Counter()
    for sign, term in zip(parts[1::2], parts[2::2], strict=True):
        factors = term.split("*")
        number = math.prod(int(factor) for factor in factors if factor.isdecimal())
        names = tuple(sorted(factor for factor in factors if not factor.isdecimal()))
        terms[names] += number if sign == "+" else -number
    return terms


def _size(terms: _Terms) -> Size:
    listed = sorted((not names, names, number) for names, number in terms.items() if number)
    if not any(names for _, names, _ in listed):
        return terms.get((), 0)
    text = ""
    for _, names, number in listed:
        factors = names if names and abs(number) == 1 else (str(abs(number)), *names)
        text += f" {'+' if number > 0 else '-'} {'*'.join(factors)}"
    text = text[3:] if text.startswith(" +") else f"-{text[3:]}"
    return text if len(text) <= _MOST_CHARACTERS else None


def formula(text: str) -> Size:
    """Read a size as a file writes it, such as "seq + past". Any other text is unknown."""
    is_plain = len(text) <= _MOST_CHARACTERS and text != "None" and _FORMULA.fullmatch(text)
    return _size(_terms(text)) if is_plain and not text.isdecimal() else None


def symbols_in(*sizes: Size) -> set[str]:
    products = (names for size in sizes if isinstance(size, str) for names in _terms(size))
    return {name for names in products for name in names}


@_remembered
def add(a: Size, b: Size) -> Size:
    if a is None or b is None:
        return None
    terms = Counter(_terms(a))
    terms.update(_terms(b))
    return _size(terms)


def subtract(a: Size, b: Size) -> Size:
    return add(a, multiply(b, -1))


@_remembered
def multiply(a: Size, b: Size) -> Size:
    if isinstance(a, int) and isinstance(b, int):
        return a * b
    if a is None or b is None:
        return 0 if 0 in (a, b) else None
    terms: Counter[tuple[str, ...]] = Counter()
    for names, number in _terms(a).items():
        for others, factor in _terms(b).items():
            terms[tuple(sorted(names + others))] += number * factor
    return _size(terms)


def total(sizes: Iterable[Size]) -> Size:
    zero: Size = 0
    return reduce(add, sizes, zero)


def product(sizes: Iterable[Size]) -> Size:
    one: Size = 1
    return reduce(multiply, sizes, one)


@_remembered
def quotient(whole: Size, part: Size) -> Size:
    """Divide by a size that is not 0, where that leaves no remainder. It is long division."""
    if whole is None or part is None or part == 0:
        return None
    divisors, divisor = _leading(part)
    found: Size = 0
    while whole and found is not None:
        names, number = _leading(whole)
        if number % divisor or divisors - names:
            return None
        term = _size({tuple(sorted((names - divisors).elements())): number // divisor})
        found, whole = add(found, term), subtract(whole, multiply(term, part))
    return None if whole is None else found


def _leading(size: int | str) -> tuple[Counter[str], int]:
    names = max(_terms(size), key=lambda names: (len(names), names))
    return Counter(names), _terms(size)[names]


def substitute(size: Size, numbers: Mapping[str, Size]) -> Size:
    if not isinstance(size, str):
        return size
    if all(numbers.get(name, 0) == 0 for names in _terms(size) for name in names):
        return _size({k: n for k, n in _terms(size).items() if numbers.keys().isdisjoint(k)})
    return total(
        product([number, *(numbers.get(name, name) for name in names)])
        for names, number in _terms(size).items()
    )


def solved_for(zero: Size, name: str) -> Size:
    """Return the value of a symbol at which a size is 0, if a plain number multiplies it there."""
    rest = substitute(zero, {name: 0})
    factor = quotient(subtract(rest, zero), name)
    return quotient(rest, factor) if isinstance(factor, int) else None


@_remembered
def least(size: Size) -> int | None:
    """Return a number that the size is never below, or None if there is none."""
    if size is None or any(names and number < 0 for names, number in _terms(size).items()):
        return None
    return _terms(size).get((), 0)


def is_length(size: Size) -> bool:
    """Tell whether a size is sure not to be negative, so that an axis can have it."""
    lowest = least(size)
    return lowest is not None and lowest >= 0


def at_ones(size: int | str) -> int:
    """Return the size for which every symbol is 1."""
    return sum(_terms(size).values())


def may_exceed(size: Size, limit: int) -> bool:
    """No axis is taken to be longer than an int32 can count."""
    terms = {} if size is None else _terms(size)
    return sum(abs(n) * _LONGEST_AXIS ** len(names) for names, n in terms.items()) > limit


def outcome(operation: str, size: Size) -> Size:
    """Return a symbol for a length that no sum describes. Like operations give like symbols."""
    return None if size is None else f"{UNNAMED}{_digest(f'{operation} {size}')}"


def _digest(text: str) -> str:
    return hashlib.blake2b(text.encode(), digest_size=8).hexdigest()


@_remembered
def broadcast_size(a: Size, b: Size) -> Size:
    """Return what two sizes broadcast to, if they do. Two open ones may differ, as one may be 1.

    The result is then a symbol that lists them, so that it is the same in any order and grouping.
    """
    if a == b or b == 1:
        return a
    if a == 1:
        return b
    if not (isinstance(a, str) and isinstance(b, str)):
        return next((size for size in (a, b) if isinstance(size, int)), None)
    text = BROADCAST + "|".join(sorted(broadcast_parts(a) | broadcast_parts(b)))
    return text if len(text) <= _MOST_CHARACTERS else None


def broadcast_parts(size: str) -> set[str]:
    """Return the symbols that a size was broadcast from. A sum or a product gets one of its own."""
    if symbols_in(size) != {size}:
        return {str(outcome("broadcast", size))}
    return set(size.removeprefix(BROADCAST).split("|")) if size.startswith(BROADCAST) else {size}


def plainest(sizes: Sequence[Size]) -> Size:
    """Choose among sizes that are equal: a number, or else the last that comes from the inputs."""
    known = [size for size in reversed(sizes) if size is not None]

    def is_unnamed(size: Size) -> bool:
        return UNNAMED in str(size).replace(BROADCAST, "")

    return min(known, key=lambda size: (isinstance(size, str), is_unnamed(size)), default=None)
