"""From a profiler's spans to the time of each kernel."""

import math
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

from graphlab.backends.running.child import ChildLostError, TimeLimitError, call
from graphlab.backends.running.program import (
    NoProfilerError,
    Plan,
    Program,
    Recording,
    Span,
    TimedCall,
    whole_run_times,
)
from graphlab.support.notes import Note

_Key: TypeAlias = tuple[int | None, str, str, str]

_LONGEST_HANDOVER_SECONDS = 5e-6  # Most take under 1 µs. A longer pause has another cause.


class KernelTime(NamedTuple):
    node: int | None
    op: str
    seconds: float
    calls: int
    name: str = ""
    provider: str = ""


class NodeTimes(NamedTuple):
    seconds: float  # Of the run as a whole.
    kernels: list[KernelTime]
    notes: list[str]
    plan: Plan | None = None


def time_kernels(program: Program, timeout: float) -> NodeTimes:
    """Profile in a child process. If the profiler gives nothing or crashes, time whole runs."""
    try:
        return call(program.library, timeout, _measure, program)
    except TimeLimitError:
        raise
    except ChildLostError as error:
        text = "There are no times by node: under its profiler, {error}."
        why = Note("no_profiler", text, error=str(error))
        return call(program.library, timeout, _whole_runs, program, why)


def _measure(program: Program) -> NodeTimes:
    try:
        times = undisturbed(program.record())._replace(plan=program.plan)
    except NoProfilerError as error:
        return _whole_runs(program, Note("no_profiler", "{why}", why=str(error)))
    if not program.unprofiled_seconds:
        return times
    # Time between kernels that goes when the profiler does was the profiler's own.
    in_kernels = sum(kernel.seconds for kernel in times.kernels)
    unprofiled = _lower_quartile(program.unprofiled_seconds)
    return times._replace(seconds=min(times.seconds, max(in_kernels, unprofiled)))


def undisturbed(recordings: Sequence[Recording]) -> NodeTimes:
    """On a busy machine every run is held up somewhere, so judge each kernel and gap by itself."""
    count = len(recordings)
    seconds: dict[_Key, list[float]] = defaultdict(lambda: [0.0] * count)
    gaps: dict[_Key, list[float]] = defaultdict(lambda: [0.0] * count)
    calls: Counter[_Key] = Counter()
    for run, recording in enumerate(recordings):
        for timed in recording:
            for span, own in zip(timed.spans, own_times(timed.spans), strict=True):
                seconds[_key(span)][run] += own
                calls[_key(span)] += 1
            for key, gap in _gaps(timed):
                gaps[key][run] += gap
    kernels = [
        KernelTime(*key[:2], _lower_quartile(seconds[key]), math.ceil(calls[key] / count), *key[2:])
        for key in calls
    ]
    whole = sum(map(_lower_quartile, [*seconds.values(), *gaps.values()]))
    return NodeTimes(whole, kernels, [])


def _key(span: Span) -> _Key:
    return span.node, span.op, span.name, span.provider


def _lower_quartile(times: Sequence[float]) -> float:
    return sorted(times)[(len(times) - 1) // 4]


def _gaps(timed: TimedCall) -> Iterator[tuple[_Key, float]]:
    """Yield the times in which no kernel runs, each under the kernel that follows it."""
    reached = timed.start
    for span in sorted(timed.spans, key=lambda span: span.start):
        yield _key(span), max(span.start - reached, 0)
        reached = max(reached, span.end)
    yield (None, "", "", ""), max(timed.end - reached, 0)


def with_handovers(spans: Sequence[Span]) -> list[Span]:
    """Return the spans by start, each one lasting until the next if that follows at once.

    TensorFlow stops a node's clock before it records the node and schedules its readers. That work
    is done once for each node and goes when the node goes, so it is part of the node's time.
    """
    spans = sorted(spans, key=lambda span: span.start)
    starts = [*(span.start for span in spans), math.inf]
    following = (starts[bisect_left(starts, span.end)] for span in spans)
    return [
        span._replace(end=start) if start - span.end <= _LONGEST_HANDOVER_SECONDS else span
        for span, start in zip(spans, following, strict=True)
    ]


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
    with program.load() as run:
        times = whole_run_times(program, run)
    return NodeTimes(_lower_quartile(times), [], [why])
