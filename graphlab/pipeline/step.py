"""One step of a trace: how a pass becomes one, and its figures."""

from __future__ import annotations

import time
from dataclasses import dataclass, field
from functools import cached_property
from html import escape

import numpy as np
import pandas as pd

from graphlab.core.columns import NONE, TracedEdges, int32, strings, system_allocator, text_column
from graphlab.core.editing.apply import Outcome, apply
from graphlab.core.editing.edit import Edit
from graphlab.core.editing.proposal import ForAnotherFormat, WhyTheyStay, join
from graphlab.core.graph import Graph
from graphlab.core.model import Model
from graphlab.core.problems import refuse
from graphlab.core.reasons import Action, Decision, Guard, Measured
from graphlab.core.tables import describe_nodes, kind_column, names_or_blank
from graphlab.pipeline.fusions import with_fusions
from graphlab.placement.tables import count_transfers, crossing_edges
from graphlab.rewriting.base import Pass, UntilStable
from graphlab.support.errors import GraphlabError, PassError
from graphlab.support.lazy import collector_paused
from graphlab.support.notes import Note, remark_of
from graphlab.support.terminal import printable_lines
from graphlab.workloads.placer import Placed, place

_MOST_ROUNDS = 10_000  # Of one stage. Branches nested n deep take n, and real graphs a few.


@dataclass(frozen=True, eq=False, repr=False)
class Step:
    """The model after one pass, and what the pass decided. Step 0 is the input.

    It has the fields `index`, `model`, `pass_`, `status`, `seconds` and `notes`.
    """

    __all__ = ("decisions", "index", "model", "name", "notes", "pass_", "safe", "seconds", "status")

    index: int
    model: Model
    pass_: Pass | None = None
    status: str = "input"  # Or "changed", "unchanged" or "skipped".
    seconds: float | None = None
    notes: tuple[str, ...] = ()
    decided: tuple[Decision, ...] = ()
    new_control_edges: TracedEdges = field(default_factory=TracedEdges.none)
    """Each with its cause. A step of several stages may have removed some of them again."""
    edge_budget: int = 0
    tuning: pd.DataFrame | None = None  # On the step that ends a search by `tune`.

    @property
    def name(self) -> str:
        """The name of the pass, or "input"."""
        return "input" if self.pass_ is None else self.pass_.name

    @property
    def safe(self) -> bool:
        """False if the options of the pass allow the outputs to change."""
        return self.pass_ is None or self.pass_.safe

    @property
    def decisions(self) -> pd.DataFrame:
        """One row for each node that the pass changed or considered."""
        return decision_table(self, self.decided)

    @property
    def guards(self) -> tuple[Guard, ...]:
        return () if self.pass_ is None else self.pass_.guards

    def warnings(self, result: Model) -> list[str]:
        """Return the notes that still call for attention in this or a later step's model."""
        return [
            note
            for note in self.notes
            if not isinstance(note, ForAnotherFormat)
            and (not isinstance(note, WhyTheyStay) or result.graph.alive[note.nodes].any())
        ]

    @cached_property
    def figures(self) -> dict[str, int | None]:
        return step_figures(self.model)

    def __repr__(self) -> str:
        status = self.status if self.safe else f"{self.status}, unsafe"
        title = "input" if self.pass_ is None else f"{self.pass_!r} ({status})"
        lines = [f"Step {self.index}: {title}, {self.model.graph.ops.sum():,} nodes"]
        counts: dict[tuple[str, str], int] = {}
        for decision in self.decided:
            key = (decision.action, _reason_text(decision))
            counts[key] = counts.get(key, 0) + len(decision.nodes)
        lines += [f"  {count:>9,} {action}: {reason}" for (action, reason), count in counts.items()]
        return printable_lines(lines + [f"  note: {note}" for note in self.notes])

    def _repr_html_(self) -> str:
        return f'<pre style="white-space: pre-wrap">{escape(repr(self))}</pre>'


def in_step(index: int, name: str, remark: str) -> Note:
    return Note("in_step", "Step {step}, {name}: {cause}", step=index, name=name, cause=remark)


def cause_of(error: Exception) -> str:
    """Return the message of a pass's error, without the step that it happened in."""
    remark = remark_of(error)
    return (
        remark.facts["cause"] if isinstance(remark, Note) and remark.code == "in_step" else remark
    )


def run_step(index: int, model: Model, pass_: Pass, edge_budget: int) -> Step:
    """Run one pass. Whatever goes wrong in it is an error that names it."""
    started = time.perf_counter()
    flaws = [problem for problem in model.flaws if problem.flaw not in pass_.tolerated_flaws]
    refuse(model.graph, flaws, pass_.name)
    try:
        with collector_paused(), system_allocator():
            outcomes = _run_stages(model, pass_, edge_budget)
    except GraphlabError as error:
        if type(error).__str__ is GraphlabError.__str__:
            error.args = (in_step(index, pass_.name, remark_of(error)),)
        raise
    except Exception as error:
        raise PassError(
            f"Step {index}, {pass_.name}, failed: {type(error).__name__}: {error}"
        ) from error

    result = outcomes[-1].model if outcomes else model
    skipped = any(outcome.skipped for outcome in outcomes)
    is_changed = result.graph is not model.graph or result.root_table is not model.root_table
    return Step(
        index,
        result,
        pass_,
        "changed" if is_changed else "skipped" if skipped else "unchanged",
        time.perf_counter() - started,
        tuple(dict.fromkeys(note for outcome in outcomes for note in outcome.notes)),
        _final_decisions(result.graph, [outcome.decisions for outcome in outcomes]),
        TracedEdges.concat([outcome.new_control_edges for outcome in outcomes]),
        edge_budget,
    )


def _run_stages(model: Model, pass_: Pass, edge_budget: int) -> list[Outcome]:
    protect_roots = "preserved" not in getattr(pass_, "disable", ())
    outcomes = []
    for stage in pass_.step_stages():
        for _ in range(_MOST_ROUNDS):
            outcome = stage(model)
            if isinstance(outcome, Edit) and outcome.model is model:
                outcome = apply(outcome, protect_roots=protect_roots, edge_budget=edge_budget)
            elif not isinstance(outcome, Outcome):
                raise PassError(
                    f"It must return an Edit of the model it was given, not {outcome!r}."
                )
            outcomes.append(outcome := with_fusions(model, outcome))
            is_stable, model = outcome.model is model, outcome.model
            if is_stable or not isinstance(stage, UntilStable):
                break
        else:
            raise PassError(f"It still changed the model after {_MOST_ROUNDS:,} rounds.")
    return outcomes


def _final_decisions(graph: Graph, stages: list[tuple[Decision, ...]]) -> tuple[Decision, ...]:
    """Join the stages' decisions. Of a node's "kept" verdicts, only the last can still be true."""
    settled = ~graph.alive
    final: list[Decision] = []
    for decisions in reversed(stages):
        for decision in reversed(decisions):
            if decision.action is Action.KEPT and (stale := settled[decision.nodes]).any():
                decision = decision.only(~stale)
            if len(decision.nodes):
                final.append(decision)
        settled[join([d.nodes for d in decisions if d.action is Action.KEPT])] = True
    final.reverse()
    return tuple(sorted(final, key=lambda decision: decision.action is Action.KEPT))


@system_allocator()
def decision_table(step: Step, decisions: tuple[Decision, ...]) -> pd.DataFrame:
    graph = step.model.graph
    nodes = join([decision.nodes for decision in decisions])
    targets = join(
        [np.full_like(d.nodes, NONE) if d.targets is None else d.targets for d in decisions]
    )
    entry = np.repeat(int32(np.arange(len(decisions))), int32([len(d.nodes) for d in decisions]))

    def by_decision(values: list[str]) -> object:
        return text_column(strings(values).take(entry))

    table = pd.DataFrame(
        {
            "step": np.full(len(nodes), step.index),
            "pass": by_decision([step.name] * len(decisions)),
            **describe_nodes(graph, nodes),
            "action": by_decision([decision.action.value for decision in decisions]),
            "reason": by_decision([_reason_text(decision) for decision in decisions]),
            "target": text_column(names_or_blank(graph, targets)),
            "kind": kind_column(graph, nodes),
            "id": nodes.astype(np.int64),
        },
        copy=False,
    )
    ratios = [
        next((r.ratio for r in d.reasons if isinstance(r, Measured)), None) for d in decisions
    ]
    return table.assign(ratio=pd.array(ratios, "Float64").take(entry)) if any(ratios) else table


def _reason_text(decision: Decision) -> str:
    return ", ".join(reason.name for reason in decision.reasons)


# The figures that `trace.steps` gives for each step. None is unknown.


def step_figures(model: Model) -> dict[str, int | None]:
    graph = model.graph
    return {
        "nodes": int(graph.ops.sum()),
        "data_edges": int(graph.edges.data.sum()),
        "control_edges": int(graph.edges.control.sum()),
        **device_figures(model, place(model) if model.has_devices else None),
        "weight_bytes": model.source.weight_bytes(graph),
    }


def device_figures(model: Model, placed: Placed | None) -> dict[str, int]:
    return {
        "cross_device_edges": int(crossing_edges(model, placed).sum()) if placed else 0,
        "transfers": count_transfers(model, placed) if placed else 0,
    }
