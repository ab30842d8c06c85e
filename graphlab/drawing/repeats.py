"""Cutting a row of siblings into few enough parts: repeated blocks first, then even runs."""

import re
from math import ceil
from typing import NamedTuple

import numpy as np

from graphlab.core.columns import Ids, Mask
from graphlab.support.wording import shorten_apart

MOST_SIBLINGS = 48
_RUNS = 12  # Into how many runs a row that is too long is cut.
_LONGEST_PERIOD = 40
_LEAST_REPEATS = 3
_LONG_STRETCH = 9
_LONGEST_END = 15


class Span(NamedTuple):
    """Siblings `start` to `stop`. With a `period`, they repeat after that many."""

    start: int
    stop: int
    period: int = 0
    is_loose: bool = False


def fold(signatures: Ids, is_loose: Mask) -> list[Span]:
    """Cover the siblings with at most MOST_SIBLINGS spans.

    The signatures `a b c b c b c d` give `a`, `b c` three times, and `d`. Among scopes, a long
    stretch of loose nodes shares a span too.
    """
    shared = _repeats(signatures)
    if not is_loose.all():
        stretches = _stretches(is_loose)
        long = stretches[np.diff(stretches).ravel() >= _LONG_STRETCH][: MOST_SIBLINGS + 1]
        shared += [Span(start, stop, is_loose=True) for start, stop in long.tolist()]
    shared = _apart(shared)
    alone = len(signatures) - sum(span.stop - span.start for span in shared)
    if alone + len(shared) > MOST_SIBLINGS:
        return even_runs(len(signatures))
    spans, at = [], 0
    for span in [*shared, Span(len(signatures), len(signatures))]:
        spans += [Span(index, index + 1) for index in range(at, span.start)]
        spans.append(span)
        at = span.stop
    return spans[:-1]


def range_name(first: str, last: str) -> str:
    return " … ".join(shorten_apart([first, last], _LONGEST_END))


def series_name(first: list[str], last: list[str]) -> str:
    """Name a repeat by its first and last round: `layer_0` and `layer_11` give `layer_*`."""
    if "*" in (whole := _starred(first[0], last[-1])):
        return whole
    names = [_starred(a, b) or a for a, b in zip(first, last, strict=True)]
    return ", ".join(names if len(names) <= 2 else [*names[:2], "…"])


def _starred(first: str, last: str) -> str:
    """Return the words that two names start with, with a star for each number that differs."""
    name = ""
    pieces = zip(*(re.split(r"([0-9]+)", text) for text in (first, last)), strict=False)
    for position, (ours, theirs) in enumerate(pieces):
        is_number = position % 2 == 1
        if ours != theirs and not is_number:
            break
        name += ours if ours == theirs else "*"
    return name


def even_runs(count: int, period: int = 0) -> list[Span]:
    """Cover the siblings singly if there is room, or else with runs of whole periods."""
    if count <= MOST_SIBLINGS:
        return [Span(index, index + 1) for index in range(count)]
    unit = period or 1
    rounds = ceil(count / unit)
    length = unit if rounds <= MOST_SIBLINGS else unit * ceil(rounds / _RUNS)
    return [Span(start, min(start + length, count), period) for start in range(0, count, length)]


def _repeats(signatures: Ids) -> list[Span]:
    """Find the longest repeats of each period. They may overlap."""
    found = []
    for period in range(1, min(_LONGEST_PERIOD, len(signatures) // _LEAST_REPEATS) + 1):
        starts, stops = _stretches(signatures[period:] == signatures[:-period]).T
        counts = (stops - starts) // period + 1
        enough = np.flatnonzero(counts >= _LEAST_REPEATS)
        for run in enough[np.argsort(-counts[enough], kind="stable")[:MOST_SIBLINGS]]:
            found.append(Span(int(starts[run]), int(starts[run] + counts[run] * period), period))
    return found


def _stretches(mask: Mask) -> Ids:
    """Return one row, start and stop, for each stretch of true values."""
    return np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)


def _apart(spans: list[Span]) -> list[Span]:
    """Choose spans that do not overlap, those that hide most first."""
    chosen: list[Span] = []
    for span in sorted(spans, key=lambda span: span.start - span.stop):
        if all(span.stop <= other.start or other.stop <= span.start for other in chosen):
            chosen.append(span)
    return sorted(chosen)
