"""`benchmark`: did it get faster?"""

import statistics
import tempfile
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import pandas as pd

from graphlab.backends.registry import format_of
from graphlab.backends.running.child import RunError, call
from graphlab.backends.running.node_times import NodeTimes, time_kernels
from graphlab.backends.running.program import Lap, library_for, race
from graphlab.core.columns import TEXT
from graphlab.core.model import Model
from graphlab.core.tables import SentenceTable
from graphlab.measuring import latency
from graphlab.measuring.candidates import Candidate, Preparer, candidates_of
from graphlab.measuring.profile import node_table
from graphlab.measuring.timing import (
    checked_seconds,
    engine_for,
    provider_notes,
    what_was_timed,
)
from graphlab.pipeline.trace import Trace
from graphlab.support.errors import listing
from graphlab.support.notes import Note, join_notes
from graphlab.support.progress import showing
from graphlab.verification import checkpoint_of
from graphlab.workloads.shapes import Shapes
from graphlab.workloads.workload import Workload

COLUMNS = {
    "step": "Int64",
    "name": TEXT,
    "seconds": "Float64",
    "low": "Float64",
    "high": "Float64",
    "change": TEXT,
    "ratio": "Float64",
    "ratio_low": "Float64",
    "ratio_high": "Float64",
    "load_seconds": "Float64",
    "peak_bytes": "Int64",
    "file_bytes": "Int64",
    "detail": object,
}
_NO_REFERENCE = Note("no_reference", "The first row has no time to compare with.")
_LEAST_LOADS, _MOST_LOADS = 6, 15
_MOST_BYTES_AT_ONCE = 1 << 30  # Of the files that are loaded beside the first.


def benchmark(
    models: Trace | Model | Mapping[str, Any],
    inputs: Mapping[str, Any] | None = None,
    shapes: Shapes | None = None,
    *,
    seconds: float = 1.5,
    runtime_optimizer: bool = True,
    threads: int = 1,
    providers: Sequence[Any] | None = None,
    device: str = "cpu",
    timeout: float = 60,
    allow_side_effects: bool = False,
    progress: bool | Callable[[float], object] = True,
) -> pd.DataFrame:
    """Time models side by side on the same inputs. One row a model, or a step that changed.

    `seconds` is the time of one run, and `ratio` that time relative to the first row's. Each has a
    95% interval. `change` is `faster` or `slower` if all of the ratio's interval is more than 2%
    from 1, and else `same`. A model that does not run has no times, and `detail` says why.
    It also says if a provider left nodes to another, or a step cost the runtime one of its fusions.

    Args:
        models: A trace, or a dict of models or paths by name.
        inputs: Values by feed name. Others are made up.
        shapes: Sizes for those, by input or by name, such as `{"batch": 8}`.
        seconds: About how long to spend on each model. More gives narrower intervals.
        runtime_optimizer: Keep the runtime's own optimizer on, as deployed.
        threads: How many threads the runtime may use.
        providers: ONNX Runtime's execution providers. The default is the CPU.
        device: Where PyTorch runs the model, such as "cuda:0".
        timeout: Seconds that one model may take to load and to make a few runs.
        allow_side_effects: Also run ops that write files, call Python or use the network.
        progress: False shows none. A function is called with the share that is done.
    """
    seconds = checked_seconds("seconds", seconds)
    candidates = candidates_of(models)
    for candidate in candidates:
        format_of(candidate.model).runtime.library.require(f"Timing {candidate.model.name}")
    engine = engine_for([each.model for each in candidates], runtime_optimizer, threads, providers)
    workload = Workload(
        inputs,
        shapes,
        engine=engine,
        timeout=checked_seconds("timeout", timeout),
        allow_side_effects=allow_side_effects,
        device=device,
    )
    workload.input_types(candidates[0].model)  # A name that it lacks is an error.
    checkpoint = checkpoint_of(models) if isinstance(models, Trace) else None

    with (
        showing("benchmark", progress) as advance,
        tempfile.TemporaryDirectory(prefix="graphlab-") as folder,
    ):
        preparer = Preparer(workload, Path(folder), checkpoint)
        for share in _measure(candidates, preparer, seconds, workload.timeout):
            advance(share)
        timed = [candidate for candidate in candidates if candidate.laps]
        kernels_of = cache(partial(_kernels, timeout=workload.timeout))
        for candidate in timed if engine.providers else ():
            for note in provider_notes(engine, kernels_of(candidate).kernels):
                candidate.remarks.append(note)
                warnings.warn(note, stacklevel=2)
        if isinstance(models, Trace) and engine.optimizes and len(timed) > 1:
            timed[-1].remarks += _lost_fusion_notes(timed, kernels_of)

    rows = [_row(candidate, candidates[0]) for candidate in candidates]
    table = SentenceTable(rows, columns=list(COLUMNS), dtype=object).astype(COLUMNS)
    first = next((candidate for candidate in candidates if candidate.laps), None)
    table.attrs = what_was_timed(
        workload, (first or candidates[0]).model, first.calls if first else ()
    )
    table.attrs["loads"] = len(first.laps) if first else 0
    return table


def _measure(
    candidates: Sequence[Candidate], preparer: Preparer, seconds: float, timeout: float
) -> Iterator[float]:
    """Fill in the candidates' laps, and yield the share that is done."""
    preparing = 1 / (_LEAST_LOADS + 1)  # It takes about as long as one load of each.
    for count, candidate in enumerate(candidates, 1):
        preparer.prepare(candidate)
        yield preparing * count / len(candidates)

    budget, spent = seconds * len(candidates), 0.0
    for load in range(1, _MOST_LOADS + 1):
        start = time.perf_counter()
        _race_all(candidates, seconds / _MOST_LOADS, timeout, load)
        spent += time.perf_counter() - start
        done = max(load / _MOST_LOADS, min(load / _LEAST_LOADS, spent / budget))
        if done >= 1:
            break
        yield preparing + (1 - preparing) * done
    yield 1.0


def _race_all(candidates: Sequence[Candidate], seconds: float, timeout: float, seed: int) -> None:
    """Give each model that runs one more lap. If a race fails, find out which are to blame."""

    def laps_of(group: Sequence[Candidate]) -> list[Lap]:
        programs = [candidate.program for candidate in group if candidate.program]
        limit = (timeout + seconds) * len(programs)
        return call(library_for(programs), limit, race, programs, seconds, seed)

    def fails_by_itself(candidate: Candidate) -> bool:
        try:
            laps_of([candidate])
        except RunError as error:
            candidate.withdraw(error)
        return candidate.program is None

    first = candidates[0]
    pending = _groups([candidate for candidate in candidates[1:] if candidate.program])
    is_first_timed = False
    forgiven: set[Candidate] = set()
    while pending:
        others = pending.pop(0)
        group = [first, *others] if first.program else others
        try:
            laps = dict(zip(group, laps_of(group), strict=True)) if group else {}
        except RunError as error:
            if len(group) > 1 and any(list(map(fails_by_itself, group))):
                pending.append([candidate for candidate in others if candidate.program])
            elif len(others) > 1:  # They fail only together, as when memory runs out.
                pending += [[candidate] for candidate in others]
            elif len(group) > 1 and group[-1] not in forgiven:
                forgiven.add(group[-1])  # The child may have been killed from outside.
                pending.append(others)
            else:
                group[-1].withdraw(error)
                pending.append([])
            continue
        for candidate in others:
            candidate.laps.append(laps[candidate])
            if first in laps:
                candidate.reference_laps.append(laps[first])
        if first in laps and not is_first_timed:
            first.laps.append(laps[first])
            is_first_timed = True


def _groups(candidates: Sequence[Candidate]) -> list[list[Candidate]]:
    """Divide the models so that a long trace of a large model is not all in memory at once."""
    groups: list[list[Candidate]] = [[]]
    held = 0
    for candidate in candidates:
        size = candidate.file_bytes or 0
        if groups[-1] and held + size > _MOST_BYTES_AT_ONCE:
            groups.append([])
            held = 0
        groups[-1].append(candidate)
        held += size
    return groups


def _kernels(candidate: Candidate, timeout: float) -> NodeTimes:
    assert candidate.program is not None
    try:
        return time_kernels(candidate.program, timeout)
    except RunError:  # Its times stand without a profile.
        return NodeTimes(0, [], [])


def _lost_fusion_notes(
    steps: Sequence[Candidate], kernels_of: Callable[[Candidate], NodeTimes]
) -> list[str]:
    """A fusion is lost if nodes that were one kernel in the input are now in several."""
    if not (steps[0].program and steps[0].program.reports_fusions):
        return []

    @cache
    def table_of(step: Candidate) -> pd.DataFrame:
        return node_table(step.model, kernels_of(step), step.calls)[0]

    def lost_at(step: Candidate) -> set[int]:
        pieces = table_of(step)["kernel"].reindex(fused.index).groupby(fused["kernel"]).nunique()
        return set(pieces.index[pieces > 1])

    fused = table_of(steps[0]).query("fate == 'fused'")
    if fused.empty or not (lost := lost_at(steps[-1])):
        return []
    culprit = next(step for step in steps[1:] if lost & lost_at(step))
    counts = Counter(fused["ran_as"][sorted(lost)]).most_common()
    text = (
        "The runtime no longer makes some of its own fusions: {kernels}, as at {node!r}. "
        "That begins at step {step} ({name})."
    )
    return [
        Note(
            "lost_fusions",
            text,
            kernels=listing([f"{count:,} {op}" for op, count in counts]),
            node=fused["name"][min(lost & lost_at(culprit))],
            step=culprit.step,
            name=culprit.name,
        )
    ]


def _row(candidate: Candidate, first: Candidate) -> dict[str, object]:
    row: dict[str, object] = dict.fromkeys(COLUMNS)
    row |= {"step": candidate.step, "name": candidate.name, "file_bytes": candidate.file_bytes}
    row["detail"] = join_notes(*candidate.remarks)
    if not candidate.laps:
        return row
    times = [lap.seconds for lap in candidate.laps]
    row |= zip(("seconds", "low", "high"), latency.latency(times), strict=True)
    row["load_seconds"] = statistics.median(lap.load_seconds for lap in candidate.laps)
    if peaks := [lap.peak_bytes for lap in candidate.laps if lap.peak_bytes is not None]:
        row["peak_bytes"] = statistics.median_low(peaks)
    if not first.laps:
        row["detail"] = join_notes(*candidate.remarks, _NO_REFERENCE)
        return row
    reference = first.laps if candidate is first else candidate.reference_laps
    ratio = latency.ratio(times, [lap.seconds for lap in reference])
    row |= zip(("ratio", "ratio_low", "ratio_high"), ratio, strict=True)
    return row | {"change": latency.change(ratio)}
