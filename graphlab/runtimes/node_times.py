"""In the child process: from a profiler's spans to the time of each kernel."""

import math
import statistics
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from graphlab.runtimes.program import NoProfilerError, Program, Span, profiled_runs

_QUICKEST_SHARE = 0.25  # The other runs were disturbed more.


class KernelTime(NamedTuple):
    node: int | None
    op: str
    seconds: float
    calls: int


class NodeTimes(NamedTuple):
    seconds: float  # Of the run as a whole.
    kernels: list[KernelTime]
    runs: int
    notes: list[str]


def measure(program: Program) -> NodeTimes:
    """Average the quickest of some profiled runs."""
    try:
        recordings = program.record()
    except NoProfilerError as error:
        return _whole_runs(program, str(error))
    kept = sorted(recordings, key=lambda recording: recording.seconds)
    del kept[math.ceil(len(kept) * _QUICKEST_SHARE) :]
    seconds: dict[tuple[int | None, str], float] = defaultdict(float)
    calls: Counter[tuple[int | None, str]] = Counter()
    for recording in kept:
        for span, own in zip(recording.spans, own_times(recording.spans), strict=True):
            seconds[span.node, span.op] += own / len(kept)
            calls[span.node, span.op] += 1
    kernels = [KernelTime(*key, seconds[key], math.ceil(calls[key] / len(kept))) for key in calls]
    return NodeTimes(statistics.mean(r.seconds for r in kept), kernels, len(kept), [])


def own_times(spans: Sequence[Span]) -> list[float]:
    """Give each instant to the open span that began last, so that a loop excludes its body."""
    own = [0.0] * len(spans)
    open_spans: list[int] = []
    now = -math.inf

    def advance(until: float) -> None:
        nonlocal now
        while open_spans and now < until:
            end = spans[open_spans[-1]].end
            if end > now:
                own[open_spans[-1]] += min(end, until) - now
                now = min(end, until)
            if end <= until:
                open_spans.pop()
        now = until

    for index in sorted(range(len(spans)), key=lambda i: (spans[i].start, -spans[i].end)):
        advance(spans[index].start)
        open_spans.append(index)
    advance(math.inf)
    return own


def _whole_runs(program: Program, why: str) -> NodeTimes:
    times = []
    with program.load() as run:
        for _ in profiled_runs():
            start = time.perf_counter()
            run()
            times.append(time.perf_counter() - start)
    return NodeTimes(min(times), [], 1, [why])
