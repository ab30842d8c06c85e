"""All that is known about the selected node."""

import reprlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from graphlab.analysis.retention import keepers
from graphlab.core.columns import NONE
from graphlab.core.graph import MAIN, Graph
from graphlab.core.model import Model
from graphlab.core.reasons import Action, Guard, Reason
from graphlab.core.traits import Kind
from graphlab.passes.framework.base import PRESERVED, GuardedPass
from graphlab.pipeline.lookahead import handle
from graphlab.pipeline.step import Step
from graphlab.pipeline.trace import Trace
from graphlab.widgets.controls import Widget
from graphlab.widgets.elements import Markup
from graphlab.widgets.view import View

_MOST_NEIGHBOURS, _MOST_ATTRIBUTES, _MOST_ROOTS = 8, 24, 3


class Inspector(View):
    """The selection's attributes, neighbours and history, what holds it and what would free it."""

    def _build(self) -> Sequence[Widget]:
        self._card = Markup(self._click)
        return [self._card]

    def _follow(self, node: int | None) -> None:
        if node is None:
            self._card.say("Select a node in a table, a plot or the drawing to inspect it.")
            return
        trace, so_far = self.session.trace, self.session._so_far
        having = [step for step in trace if step.model._graph.holds(node)]
        earlier = [step for step in having if step.index <= self.session.step]
        model = (earlier[-1] if earlier else having[0] if having else trace[-1]).model
        graph, is_alive = model._graph, bool(earlier) and earlier[-1] is so_far[-1]
        scope = int(graph.scope[node])
        self._card.fill(
            "inspector",
            name=graph.name_of(node),
            op=graph.op[node],
            kind=Kind(graph.kind[node]).name.lower(),
            device=graph.device[node],
            function=None if scope in (MAIN, node) else (scope, graph.name_of(scope)),
            is_alive=is_alive,
            is_to_come=not earlier,
            attributes=_attributes(model, node),
            neighbours=_neighbours(graph, node),
            history=_history(so_far, node),
            holds=_holds(so_far, node) if is_alive else [],
            need=_need(model, node) if is_alive else None,
        )

    def _clicked_free(self, step: str) -> None:
        node, held = self.session._state.node, self.session.trace[int(step)]
        assert node is not None
        assert isinstance(held.pass_, GuardedPass)
        guards = [*held.pass_.disable, *(reason.name for reason in _kept_for(held, node))]
        self.session.apply(replace(held.pass_, only=[handle(self._model, node)], disable=guards))


def _attributes(model: Model, node: int) -> list[tuple[str, str]]:
    graph = model._graph
    if graph.kind[node] == Kind.FUNCTION:
        return []
    found = list(model._source.attributes(graph, node).items())
    rows = [(name, _value_text(value)) for name, value in found[:_MOST_ATTRIBUTES]]
    return rows + [("…", f"{len(found) - len(rows):,} more")] * (len(found) > len(rows))


def _value_text(value: object) -> str:
    if isinstance(value, np.ndarray):
        first = reprlib.repr(value.flat[:7].tolist()) if value.ndim else reprlib.repr(value.item())
        return f"{value.dtype}{list(value.shape)}: {first}"
    return value if isinstance(value, str) else reprlib.repr(value)


def _neighbours(graph: Graph, node: int) -> dict[str, tuple[int, list[tuple[int, str]]]]:
    edges, calls = graph.edges, graph.calls
    inputs, outputs = edges[edges.into(node)], edges[edges.src == node]
    groups = {
        "Inputs": inputs.src[inputs.data],
        "Control inputs": inputs.src[inputs.control],
        "Calls": calls.src[calls.dst == node],
        "Consumers": np.unique(outputs.dst[outputs.data]),
        "Control consumers": outputs.dst[outputs.control],
        "Callers": np.unique(calls.dst[calls.src == node]),
    }
    return {
        title: (len(nodes), [(n, graph.name_of(n)) for n in nodes[:_MOST_NEIGHBOURS].tolist()])
        for title, nodes in groups.items()
        if len(nodes)
    }


def _history(trace: Trace, node: int) -> list[dict[str, Any]]:
    """One entry a decision. A verdict that later steps only repeat is listed once."""
    entries: dict[object, dict[str, Any]] = {}
    for step in trace:
        for decision in step._decisions:
            for at in np.flatnonzero(decision.nodes == node)[:1]:
                target = NONE if decision.targets is None else int(decision.targets[at])
                entry = entries.setdefault(
                    (step.name, decision.action, decision.reasons, target),
                    {"steps": [], "pass": step.name, "decision": decision, "target": None},
                )
                entry["steps"].append(step.index)
                if target != NONE:
                    entry["target"] = target, step.model._graph.name_of(target)
    return list(entries.values())


def _kept_for(step: Step, node: int) -> list[Reason]:
    kept = (d for d in step._decisions if d.action is Action.KEPT and node in d.nodes)
    return [reason for decision in kept for reason in decision.reasons]


def _holds(trace: Trace, node: int) -> list[dict[str, Any]]:
    """The guards that held the node in each pass's last run, and whether they can be off."""
    holds = []
    for step in {step.name: step for step in trace}.values():
        reasons = _kept_for(step, node)
        if any(reason in step._guards for reason in reasons):
            fixed = [r for r in reasons if not isinstance(r, Guard) or r.required or r == PRESERVED]
            can_free = not fixed and isinstance(step.pass_, GuardedPass)
            holds.append({"step": step, "guards": reasons, "fixed": fixed, "can_free": can_free})
    return holds


def _need(model: Model, node: int) -> dict[str, Any]:
    keeper, is_shared = keepers(model)
    root, roots = int(keeper[node]), model.roots
    roles = roots[roots["id"] == root].drop_duplicates(["role", "source"]).head(_MOST_ROOTS)
    return {
        "root": None if root == NONE else (root, model._graph.name_of(root)),
        "roles": ", ".join(roles["role"] + " from " + roles["source"]),
        "is_root": root == node,
        "is_shared": bool(is_shared[node]),
    }
