"""Cutting a row of siblings into few enough parts: by repeats, by names, or else evenly."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import pairwise
from math import ceil
from typing import NamedTuple

import numpy as np

from graphlab.core.columns import NONE, Ids, Mask
from graphlab.support.wording import shorten_apart

MOST_SIBLINGS = 48
_RUNS = 12  # Into how many runs a row that is too long is cut.
_LONGEST_PERIOD = 40
_LEAST_REPEATS = 3
_LONG_STRETCH = 9
_LONGEST_END = 15
_CROWD = 24  # Past so many boxes, names are read for a better grouping.
_MOST_NAMES = 4000  # A longer row's names are not read.
_LEAST_BLOCK = 3
_NUMBER = re.compile(r"[0-9]+(?=[^0-9])|(?<=[0-9])[a-z](?=_)")  # Those of `block2a_conv`: 2 and a.
_WORD_END = re.compile(r"[^_](?=_)")


class SiblingRange(NamedTuple):
    """Siblings `start` to `stop`. With a `period`, they repeat after that many."""

    start: int
    stop: int
    period: int = 0
    is_loose: bool = False
    prefix: str = ""  # What their names start with, if that is why they are together.


def fold(
    signatures: Ids, is_loose: Mask, name_of: Callable[[int], str], lists: list[SiblingRange]
) -> list[SiblingRange]:
    """Cover the siblings with at most MOST_SIBLINGS spans.

    The signatures `a b c b c b c d` give `a`, `b c` three times, and `d`. Among scopes, a long
    stretch of loose nodes shares a span too. `lists` are known to be repeats, and stay whole.
    """
    shared = _repeats(signatures)
    if not is_loose.all():
        stretches = _stretches(is_loose)
        long = stretches[np.diff(stretches).ravel() >= _LONG_STRETCH][: MOST_SIBLINGS + 1]
        shared += [SiblingRange(start, stop, is_loose=True) for start, stop in long.tolist()]
    count = len(signatures)
    spans = with_the_rest(_apart(shared, lists), count)
    if not 0 < len(spans) <= _CROWD and count <= _MOST_NAMES:
        blocks = with_the_rest(_blocks([name_of(index) for index in range(count)]), count)
        spans = min(filter(None, (spans, blocks)), key=len, default=[])
    return spans or even_runs(count)


def with_the_rest(shared: list[SiblingRange], count: int) -> list[SiblingRange]:
    """Give each other sibling a span of its own. Return none if that makes too many."""
    if count - sum(span.stop - span.start - 1 for span in shared) > MOST_SIBLINGS:
        return []
    spans, at = [], 0
    for span in [*shared, SiblingRange(count, count)]:
        spans += [SiblingRange(index, index + 1) for index in range(at, span.start)]
        spans.append(span)
        at = span.stop
    return spans[:-1]


def _blocks(names: list[str]) -> list[SiblingRange]:
    """Find the blocks that only names tell of, as Keras has: `conv2_block1_add` is in `conv2`.

    If those hold most of the row, the names between them are grouped by their first words.
    """
    blocks = _sharing_a_start(dict(enumerate(names)), _NUMBER, len(names))
    if 2 * sum(block.stop - block.start for block in blocks) <= len(names):
        return []
    for before, after in pairwise(
        [SiblingRange(0, 0), *blocks, SiblingRange(len(names), len(names))]
    ):
        between = {index: names[index] for index in range(before.stop, after.start)}
        blocks += _sharing_a_start(between, _WORD_END, len(names))
    return sorted(blocks)


def _sharing_a_start(names: dict[int, str], end: re.Pattern[str], total: int) -> list[SiblingRange]:
    """Span the names that are alike up to an `end`, with any few strangers between them."""
    members = defaultdict(list)
    for index, name in names.items():
        for found in end.finditer(name):
            members[name[: found.end()]].append(index)
    spans = [
        SiblingRange(found[0], found[-1] + 1, prefix=prefix)
        for prefix, found in reversed(members.items())  # Of two for one span, the longer wins.
        if len(found) >= _LEAST_BLOCK and found[-1] - found[0] + 1 < min(3 * len(found), total)
    ]
    return _apart(spans)


def range_name(first: str, last: str) -> str:
    start, end = shorten_apart([first, last], _LONGEST_END)
    return f"{start.removesuffix('…')} … {end.removeprefix('…')}"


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


def even_runs(count: int, period: int = 0) -> list[SiblingRange]:
    """Cover the siblings singly if there is room, or else with runs of whole periods."""
    if count <= MOST_SIBLINGS:
        return [SiblingRange(index, index + 1) for index in range(count)]
    unit = period or 1
    rounds = ceil(count / unit)
    length = unit if rounds <= MOST_SIBLINGS else unit * ceil(rounds / _RUNS)
    return [
        SiblingRange(start, min(start + length, count), period) for start in range(0, count, length)
    ]


def _repeats(signatures: Ids) -> list[SiblingRange]:
    """Find the longest repeats of each period. They may overlap."""
    found = []
    for period in range(1, min(_LONGEST_PERIOD, len(signatures) // _LEAST_REPEATS) + 1):
        starts, stops = _stretches(signatures[period:] == signatures[:-period]).T
        counts = (stops - starts) // period + 1
        enough = np.flatnonzero(counts >= _LEAST_REPEATS)
        for run in enough[np.argsort(-counts[enough], kind="stable")[:MOST_SIBLINGS]]:
            found.append(
                SiblingRange(int(starts[run]), int(starts[run] + counts[run] * period), period)
            )
    return found


def equal_neighbours(labels: Ids) -> list[SiblingRange]:
    """Span each stretch of siblings with one label, other than NONE."""
    stretches = _stretches((labels[1:] == labels[:-1]) & (labels[1:] != NONE))
    return [SiblingRange(start, stop + 1, 1) for start, stop in stretches.tolist()]


def _stretches(mask: Mask) -> Ids:
    """Return one row, start and stop, for each stretch of true values."""
    return np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)


def _apart(spans: list[SiblingRange], given: Sequence[SiblingRange] = ()) -> list[SiblingRange]:
    """Add spans to the given ones so that none overlap, those that hide most first."""
    chosen = [*given]
    for span in sorted(spans, key=lambda span: span.start - span.stop):
        if all(span.stop <= other.start or other.stop <= span.start for other in chosen):
            chosen.append(span)
    return sorted(chosen)
