"""How times and their origins are put to people."""

import math

import numpy as np

from graphlab.core.graph import MAIN
from graphlab.core.model import Model
from graphlab.core.roots import INFERRED
from graphlab.placement.scheduling.extraction import Problem
from graphlab.placement.scheduling.simulation import Timeline
from graphlab.placement.scheduling.times import BASES
from graphlab.support.errors import listing
from graphlab.support.wording import counted


def time_unit(seconds: float) -> tuple[str, float]:
    units = (("s", 1.0), ("ms", 1e-3))
    return next((unit for unit in units if seconds >= unit[1]), ("\N{MICRO SIGN}s", 1e-6))


def duration(seconds: float) -> str:
    unit, scale = time_unit(seconds)
    value = seconds / scale
    return f"{value:,.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}"


def time_change(before: float, after: float) -> str:
    """Say how two times differ, also where their rounded figures look alike."""
    if math.isclose(before, after):
        return "the same"
    word = "shorter" if after < before else "longer"
    if not before:
        return word
    share = abs(after - before) / before
    return f"under 1% {word}" if share < 0.01 else f"{share:,.0%} {word}"


def count_bases(problem: Problem) -> dict[str, int]:
    counts = np.bincount(problem.times.basis[problem.counted], minlength=len(BASES))
    return dict(zip(BASES, counts.tolist(), strict=True))


def describe_bases(problem: Problem) -> str:
    counts = [f"{count:,} {basis}" for basis, count in count_bases(problem).items() if count]
    return f"Times of nodes: {', '.join(counts) or 'none'}."


def caveats(problem: Problem, timeline: Timeline) -> list[str]:
    """Say what makes the simulated time less than the whole truth."""
    graph, layout, tasks = problem.model.graph, problem.layout, problem.tasks
    notes = []
    if unknown := count_bases(problem)["unknown"]:
        notes.append(
            f"The time of {counted(unknown, 'node')} is unknown in part or whole, so the run "
            "may take longer. Give shapes=, or seconds=gl.profile(model)."
        )
    notes += problem.times.notes
    if unsized := int(np.isnan(timeline.pairs.bytes).sum()):
        notes.append(
            f"The size of {counted(unsized, 'transfer')} is unknown, so only latency counts."
        )
        notes += problem.sizes.notes
    ops = tasks.node[tasks.is_op]
    if len(displaced := ops[layout.is_displaced[ops]]):
        hosts = [layout.hardware.names[code] for code in np.unique(layout.device[displaced])]
        notes.append(
            f"The machine does not list the device of {counted(len(displaced), 'node')}, such as "
            f"{graph.label(displaced[0])!r}. They count as on {listing(hosts)}."
        )
    if np.isfinite(layout.hardware.memory).any() and (unsized := _count_unsized(problem)):
        notes.append(
            f"Memory limits are checked without {counted(unsized, 'tensor')} of unknown size."
        )
        notes += problem.sizes.notes
    if inside := int((problem.counted & (graph.scope != MAIN)).sum()):
        notes.append(
            f"The work of {counted(inside, 'node')} in functions counts as their callers', one "
            "node after another. Run inline_functions first to schedule them singly."
        )
    return list(dict.fromkeys(notes)) + unnamed_fetches(problem.model)


def unnamed_fetches(model: Model) -> list[str]:
    """Return a note if one run takes in all that the graph can do."""
    fetches = model.root_table.query("role == 'fetch'")
    if len(fetches) < 2 or not (fetches["source"] == INFERRED).all():
        return []
    return [
        f"The model names no fetch, so all {len(fetches):,} of its ends run together. "
        "Choose fetches to leave out any that save, initialize or summarize."
    ]


def _count_unsized(problem: Problem) -> int:
    tensors = problem.tasks.tensors
    return int(np.isnan(tensors.sizes(np.arange(len(tensors.task)))).sum())
