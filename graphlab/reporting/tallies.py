"""A trace's decisions, counted. Every count of a report rests on `standing`, so all agree."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from graphlab.core.reasons import Action, Decision
from graphlab.pipeline.step import Step
from graphlab.pipeline.trace import Trace
from graphlab.rewriting.base import PRESERVED


def reasons(trace: Trace) -> list[dict[str, Any]]:
    """Count the nodes by pass, action and reason. A node held by two guards counts for both."""
    counts: Counter[tuple[str, str, str, str]] = Counter()
    for step, decision in standing(trace):
        for reason in decision.reasons:
            key = step.name, decision.action.value, reason.name, reason.sentence
            counts[key] += _nodes(step, decision)
    ranked = sorted(counts.most_common(), key=lambda entry: entry[0][1] == Action.KEPT)
    columns = ("pass", "action", "reason", "sentence", "nodes")
    return [dict(zip(columns, (*key, count), strict=True)) for key, count in ranked if count]


def blockers(trace: Trace) -> list[dict[str, Any]]:
    """Count the nodes of the result that each guard holds, and those that it holds `alone`."""
    found: dict[tuple[str, str], dict[str, Any]] = {}
    for step, decision in standing(trace):
        nodes = _nodes(step, decision)
        if nodes and decision.action is Action.KEPT and PRESERVED not in decision.reasons:
            for guard in filter(step.guards.__contains__, decision.reasons):
                blank = {"pass": step.name, "guard": guard.name, "nodes": 0, "alone": 0}
                row = found.setdefault(
                    (step.name, guard.name), blank | {"sentence": guard.sentence}
                )
                row["nodes"] += nodes
                row["alone"] += nodes if len(decision.reasons) == 1 else 0
    return sorted(found.values(), key=lambda row: (-row["nodes"], -row["alone"]))


def standing(trace: Trace) -> Iterator[tuple[Step, Decision]]:
    """Yield every change, and the "kept" verdicts of each pass's last run that still hold.

    A root would stay whatever the other guards said, so it counts as `preserved` alone.
    """
    last_runs, alive = {step.name: step for step in trace}, trace.model.graph.alive
    for step in trace:
        for decision in step.decided:
            if decision.action is not Action.KEPT:
                yield step, decision
            elif last_runs[step.name] is step and alive[decision.nodes].any():
                held = decision.only(alive[decision.nodes])
                is_root = PRESERVED in held.reasons
                yield step, replace(held, reasons=(PRESERVED,), targets=None) if is_root else held


def _nodes(step: Step, decision: Decision) -> int:
    return int(step.model.graph.is_op(decision.nodes).sum())
