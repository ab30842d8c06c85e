"""Cutting a row of siblings into few enough parts: repeated blocks first, then even runs."""

from math import ceil
from typing import NamedTuple

import numpy as np

from graphlab.core.columns import Ids

MOST_SIBLINGS = 48
_RUNS = 12  # Into how many runs a row that is too long is cut.
_LONGEST_PERIOD = 40
_LEAST_REPEATS = 3


class Span(NamedTuple):
    """Siblings `start` to `stop`. With a `period`, they repeat after that many."""

    start: int
    stop: int
    period: int = 0


def fold_repeats(signatures: Ids) -> list[Span]:
    """Cover the siblings with at most MOST_SIBLINGS spans.

    The signatures `a b c b c b c d` give `a`, `b c` three times, and `d`.
    """
    repeats = _repeats(signatures)
    alone = len(signatures) - sum(span.stop - span.start for span in repeats)
    if alone + len(repeats) > MOST_SIBLINGS:
        return even_runs(len(signatures))
    spans, at = [], 0
    for repeat in [*repeats, Span(len(signatures), len(signatures))]:
        spans += [Span(index, index + 1) for index in range(at, repeat.start)]
        spans.append(repeat)
        at = repeat.stop
    return spans[:-1]


def even_runs(count: int, period: int = 0) -> list[Span]:
    """Cover the siblings singly if there is room, or else with runs of whole periods."""
    if count <= MOST_SIBLINGS:
        return [Span(index, index + 1) for index in range(count)]
    unit = period or 1
    length = unit * ceil(count / unit / _RUNS)
    return [Span(start, min(start + length, count), period) for start in range(0, count, length)]


def _repeats(signatures: Ids) -> list[Span]:
    """Find repeats that do not overlap, those that hide most first."""
    found = []
    for period in range(1, min(_LONGEST_PERIOD, len(signatures) // _LEAST_REPEATS) + 1):
        same = np.r_[False, signatures[period:] == signatures[:-period], False]
        starts, stops = np.flatnonzero(same[1:] != same[:-1]).reshape(-1, 2).T
        counts = (stops - starts) // period + 1
        enough = np.flatnonzero(counts >= _LEAST_REPEATS)
        for run in enough[np.argsort(-counts[enough], kind="stable")[:MOST_SIBLINGS]]:
            found.append(Span(int(starts[run]), int(starts[run] + counts[run] * period), period))
    taken = np.zeros(len(signatures), bool)
    chosen = []
    for span in sorted(found, key=lambda span: span.start - span.stop):
        if not taken[span.start : span.stop].any():
            taken[span.start : span.stop] = True
            chosen.append(span)
    return sorted(chosen)
