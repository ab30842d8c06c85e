"""A trace's decisions, counted and sampled."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from graphlab.core.reasons import Action, Decision
from graphlab.passes.framework.base import PRESERVED
from graphlab.pipeline.step import Step, decision_table
from graphlab.pipeline.trace import Trace


def reasons(trace: Trace) -> list[dict[str, Any]]:
    """Count the nodes by pass, action and reason. A node held by two guards counts for both."""
    counts: Counter[tuple[str, str, str, str]] = Counter()
    for step, decision in _standing(trace):
        for reason in decision.reasons:
            key = step.name, decision.action.value, reason.name, reason.sentence
            counts[key] += int(step.model._graph.is_op(decision.nodes).sum())
    ranked = sorted(counts.most_common(), key=lambda entry: entry[0][1] == Action.KEPT)
    columns = ("pass", "action", "reason", "sentence", "nodes")
    return [dict(zip(columns, (*key, count), strict=True)) for key, count in ranked if count]


def blockers(trace: Trace) -> list[dict[str, Any]]:
    """Count the nodes of the result that each guard holds, and those that it holds `alone`."""
    found: dict[tuple[str, str], dict[str, Any]] = {}
    for step, decision in _standing(trace):
        if decision.action is Action.KEPT and PRESERVED not in decision.reasons:
            for guard in filter(step._guards.__contains__, decision.reasons):
                blank = {"pass": step.name, "guard": guard.name, "nodes": 0, "alone": 0}
                row = found.setdefault(
                    (step.name, guard.name), blank | {"sentence": guard.sentence}
                )
                row["nodes"] += len(decision.nodes)
                row["alone"] += len(decision.nodes) * (len(decision.reasons) == 1)
    return sorted(found.values(), key=lambda row: (-row["nodes"], -row["alone"]))


def sample(trace: Trace, most: int) -> tuple[pd.DataFrame, int]:
    """Return at most so many decisions, and the number of all. Rare reasons are kept whole."""
    standing = list(_standing(trace))
    sizes = np.array([len(decision.nodes) for _, decision in standing], np.int64)
    allowance = np.arange(most + 1)
    fits = sum((np.minimum(size, allowance) for size in sizes), 0 * allowance) <= most
    each = max(int(fits.sum()) - 1, 1)
    chosen: dict[Step, list[Decision]] = {trace[0]: []}
    for step, decision in standing:
        chosen.setdefault(step, []).append(decision.only(np.arange(len(decision.nodes)) < each))
    tables = [decision_table(step, tuple(some)) for step, some in chosen.items()]
    return pd.concat(tables, ignore_index=True).head(most), int(sizes.sum())


def _standing(trace: Trace) -> Iterator[tuple[Step, Decision]]:
    """Yield every change, and the "kept" verdicts of each pass's last run that still hold."""
    last_runs, alive = {step.name: step for step in trace}, trace.model._graph.alive
    for step in trace:
        for decision in step._decisions:
            if decision.action is not Action.KEPT:
                yield step, decision
            elif last_runs[step.name] is step and alive[decision.nodes].any():
                yield step, decision.only(alive[decision.nodes])
