"""All that is known about the selected node, and what would free it."""

import reprlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from graphlab.analysis.outputs import keepers
from graphlab.core.columns import NONE
from graphlab.core.devices import short_device
from graphlab.core.graph import MAIN, Graph, Tensor
from graphlab.core.model import Model
from graphlab.core.reasons import Action, Guard, Reason
from graphlab.core.traits import Kind, Trait
from graphlab.passes import DropTrainingRoots, FreezeVariables, Pass, PruneUnreachable
from graphlab.pipeline.ablation import handle
from graphlab.pipeline.runner import Pipeline, run
from graphlab.pipeline.step import Step, cause_of
from graphlab.pipeline.trace import Trace
from graphlab.reporting.fates import target_words
from graphlab.rewriting.base import PRESERVED, GuardedPass
from graphlab.support.errors import GraphlabError
from graphlab.support.notes import join_notes
from graphlab.support.wording import byte_size, counted, duration, short_count
from graphlab.widgets.controls import Widget
from graphlab.widgets.elements import Markup
from graphlab.widgets.export import losses
from graphlab.widgets.session import Session
from graphlab.widgets.view import View

# What would free a node. A remedy is only offered once it has been tried, and the node went.


class Remedy(NamedTuple):
    sentence: str
    passes: Pipeline
    fetch: list[str] | None = None  # If given, the passes start at the input, with these fetches.


class Advice(NamedTuple):
    remedies: list[Remedy]
    dead_ends: list[str]
    is_whole: bool  # False if freezing, which starts a runtime, is still to be tried.


def advise(trace: Trace, node: int, *, may_freeze: bool = False) -> Advice:
    """Try dropping the node's root, each pass whose guards last held it, and freezing."""
    found: list[Remedy | str] = [*_by_pruning(trace, node)]
    for step in {step.name: step for step in trace}.values():
        was_held = any(reason in step.guards for reason in _kept_for(step, node))
        needs_runtime = isinstance(step.pass_, FreezeVariables)  # Selecting must not start one.
        if was_held and isinstance(step.pass_, GuardedPass) and not needs_runtime:
            found.append(_by_guards(trace.model, step.pass_, node))
    can_freeze = _can_freeze(trace)
    if can_freeze and may_freeze:
        found.append(_by_freezing(trace.model, node))
    return Advice(
        [entry for entry in found if isinstance(entry, Remedy)],
        [entry for entry in found if isinstance(entry, str)],
        is_whole=may_freeze or not can_freeze,
    )


def _can_freeze(trace: Trace) -> bool:
    model, was_tried = trace.model, any(isinstance(step.pass_, FreezeVariables) for step in trace)
    has_variables = bool(model.graph.has(Trait.VARIABLE).any())
    return has_variables and not was_tried and model.source.variables(model, None) is not None


def _by_freezing(model: Model, node: int) -> Remedy | str:
    try:
        trial = run(model, "inference")
    except GraphlabError as error:
        return join_notes("`inference` cannot remove it.", cause_of(error))
    if not trial.model.graph.holds(node):
        return _with_losses("`inference` removes it.", "inference", trial)
    if trial.model.graph.op[node] != model.graph.op[node]:
        return _with_losses(
            f"`inference` makes it a {trial.model.graph.op[node]}.", "inference", trial
        )
    return "`inference` does not remove it."


def _with_losses(sentence: str, passes: Pipeline, trial: Trace) -> Remedy:
    return Remedy(" ".join([sentence, *losses(trial)]), passes)


def _by_pruning(trace: Trace, node: int) -> Iterator[Remedy]:
    model, prune = trace.model, PruneUnreachable()
    keeper, is_shared = keepers(model)
    if keeper[node] == NONE:
        if _frees(model, [prune], node):
            yield Remedy("`prune_unreachable` removes it.", [prune])
        return
    if _frees(model, [DropTrainingRoots(), prune], node):
        yield _with_losses(
            "Only training needs it: `drop_training_roots`, then `prune_unreachable`.",
            [DropTrainingRoots(), prune],
            run(model, DropTrainingRoots()),
        )

    first = trace[0].model
    fetches = first.roots[first.roots["role"] == "fetch"]
    is_keeper = fetches["id"] == keeper[node]
    others = fetches["name"][~is_keeper].unique().tolist()
    can_drop = is_keeper.any() and others and not is_shared[node] and first.graph.holds(node)
    if can_drop and _frees(first, [prune], node, fetch=others):
        sentence = "Do without that fetch, then `prune_unreachable`. This starts a branch."
        yield Remedy(sentence, [prune], others)


def _by_guards(model: Model, original: GuardedPass, node: int) -> Remedy | str:
    """Switch guards off until the node goes. Some only speak once the others are off."""
    name, off = original.name, list[str]()
    while True:
        pass_ = replace(original, only=[handle(model, node)], disable=off)
        try:
            step = run(model, pass_)[-1]
        except GraphlabError as error:
            return join_notes(f"`{name}` cannot remove it.", cause_of(error))
        # A node that is folded keeps its row, as a constant.
        if not step.model.graph.holds(node) or _was_rewritten(step, node):
            guards = ", ".join(f"`{guard}`" for guard in off)
            unsafe = f"`{name}` with {guards} off, which is unsafe."
            verb = "rewrite" if step.model.graph.holds(node) else "remove"
            return Remedy(unsafe if off else f"`{name}` can now {verb} it.", [pass_])
        holding = [reason for reason in _kept_for(step, node) if reason.name not in off]
        if fixed := [reason for reason in holding if not _can_be_off(reason)]:
            return f"No option of `{name}` gets past `{fixed[0].name}`. {fixed[0].sentence}"
        if not holding:
            return f"`{name}` does not remove it alone, even with its guards off."
        off += dict.fromkeys(reason.name for reason in holding)


def _frees(model: Model, passes: list[Pass], node: int, fetch: list[str] | None = None) -> bool:
    try:
        start = model.with_roots(fetch) if fetch else model
        return not run(start, passes).model.graph.holds(node)
    except GraphlabError:
        return False


def _can_be_off(reason: Reason) -> bool:
    return isinstance(reason, Guard) and not reason.required and reason != PRESERVED


def _was_rewritten(step: Step, node: int) -> bool:
    return any(d.action is Action.REWRITTEN and node in d.nodes for d in step.decided)


def _kept_for(step: Step, node: int) -> list[Reason]:
    kept = (d for d in step.decided if d.action is Action.KEPT and node in d.nodes)
    return [reason for decision in kept for reason in decision.reasons]


# All that is known about the selected node.


_MOST_NEIGHBOURS, _MOST_ATTRIBUTES, _MOST_ROOTS = 8, 24, 3
_MORE_NEIGHBOURS = 200
_ADVISED_AT_ONCE = 20_000  # Advice runs passes, so on larger graphs it waits for a click.
_ESTIMATED_AT_ONCE = 2_000


class Inspector(View):
    """The selection's attributes, neighbours and history, what holds it and what would free it."""

    def _build(self) -> Sequence[Widget]:
        self._card = Markup(self.handle_click)
        self._subject: tuple[Step, int] | None = None
        self._first_listed: dict[str, int] = {}
        self._advice: Advice | None = None
        self._holder: Model | None = None  # The model that the card describes.
        self._inferred: dict[Model, tuple[str, ...]] = {}  # With what inference had to say.
        return [self._card]

    def _follow(self, node: int | None) -> None:
        if node is None:
            self._card.say("Select a node on the map, in a table or in a plot to inspect it.")
            return
        trace, so_far = self.session.trace, self.session.so_far
        having = [step for step in trace if step.model.graph.holds(node)]
        earlier = [step for step in having if step.index <= self.session.step]
        model = (earlier[-1] if earlier else having[0] if having else trace[-1]).model
        graph, is_alive = model.graph, bool(earlier) and earlier[-1] is so_far[-1]
        scope, self._holder = int(graph.scope[node]), model
        if self._subject != (so_far[-1], node):
            self._subject, self._first_listed, self._advice = (so_far[-1], node), {}, None
        if is_alive and self._advice is None and graph.size <= _ADVISED_AT_ONCE:
            self._advice = advise(so_far, node)
        output_count = (model.source.output_count(graph, node) or 0) if having else 0
        namesake = _namesake(graph, node)
        self._card.fill(
            "inspector",
            id=node,
            branch=self.session.branch,
            name=graph.name_of(namesake),
            fusion=_fusion(so_far.model.graph, node),
            op=graph.op[node],
            kind=Kind(graph.kind[node]).name.lower(),
            device=graph.device[node],
            module=model.provenance.module[namesake].as_py(),
            source=model.provenance.source[namesake].as_py(),
            function=None if scope in (MAIN, node) else (scope, graph.name_of(scope)),
            is_alive=is_alive,
            is_to_come=bool(having) and not earlier,
            was_ever_alive=bool(having),
            attributes=_attributes(model, node) if having else [],
            outputs=_outputs(model, node, min(output_count, _MOST_NEIGHBOURS)),
            output_count=output_count,
            shape_notes=self._inferred.get(model, ()),
            can_infer=model.types.asks_runtime and model not in self._inferred,
            cost=node_cost(self.session, node) if is_alive else None,
            neighbours=_neighbours(graph, node, self._first_listed),
            history=_history(so_far, node),
            advice=self._advice,
            need=_need(model, node) if is_alive else None,
        )

    def _clicked_more(self, where: str) -> None:
        title, _, first = where.partition(":")
        self._first_listed[title] = int(first)
        self._redraw()

    def _clicked_advise(self, _: str) -> None:
        if (node := self.session.state.node) is not None:
            self._advice = advise(self.session.so_far, node, may_freeze=True)
            self._redraw()

    def _clicked_infer(self, _: str) -> None:
        if self._holder is not None:
            self._inferred[self._holder] = self._holder.types.expected().notes
            self._redraw()

    def _clicked_estimate(self, _: str) -> None:
        self.session.performance.costs(self.model)
        self._redraw()

    def _clicked_free(self, which: str) -> None:
        node, _, sentence = which.partition(":")
        is_current = self._advice is not None and int(node) == self.session.state.node
        offered = self._advice.remedies if self._advice and is_current else []
        if (remedy := next((r for r in offered if r.sentence == sentence), None)) is None:
            return  # The card has changed since the click.
        if remedy.fetch:
            self.session.set_roots(remedy.fetch, self.session.named_roots["feed"] or None)
        self.session.apply(remedy.passes)


def _namesake(graph: Graph, node: int) -> int:
    fusion = graph.fusions.get(node)
    return fusion.namesake if fusion and fusion.parts else node


def _fusion(graph: Graph, node: int) -> dict[str, Any]:
    """Tell what a fused node absorbed, or in which node a layer that went lives on."""
    if not graph.holds(node):
        heirs = (n for n, fusion in graph.fusions.items() if fusion.namesake == node)
        return {"heirs": [(heir, graph.name_of(heir)) for heir in heirs if graph.alive[heir]]}
    absorbed = graph.fusions[node].absorbed if node in graph.fusions else []
    return {
        "absorbed": [(part.op, (part.node, graph.name_of(part.node))) for part in absorbed],
        "own_name": graph.name_of(node),
    }


def _outputs(model: Model, node: int, count: int) -> list[dict[str, Any]]:
    types = (model.types.at_hand(Tensor(node, port)).for_people() for port in range(count))
    return [
        {"type": str(known), "bytes": known.bytes, "has_rank": known.rank is not None}
        for known in types
    ]


def _attributes(model: Model, node: int) -> list[tuple[str, str]]:
    graph = model.graph
    if graph.kind[node] == Kind.FUNCTION:
        return []
    found = list(model.source.attributes(graph, node).items())
    rows = [(name, _value_text(value)) for name, value in found[:_MOST_ATTRIBUTES]]
    if len(found) > len(rows):
        rows.append(("…", f"{len(found) - len(rows):,} more"))
    return rows


def _value_text(value: object) -> str:
    if isinstance(value, np.ndarray):
        first = reprlib.repr(value.flat[:7].tolist()) if value.ndim else reprlib.repr(value.item())
        return f"{value.dtype}{list(value.shape)}: {first}"
    return value if isinstance(value, str) else reprlib.repr(value)


def _neighbours(graph: Graph, node: int, first_listed: dict[str, int]) -> list[dict[str, Any]]:
    """A few of each kind, or a long page of those that the user asked more of."""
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
    lists = []
    for title, nodes in groups.items():
        first = first_listed.get(title, 0)
        shown = nodes[first:][: _MORE_NEIGHBOURS if title in first_listed else _MOST_NEIGHBOURS]
        names = [graph.name_of(_namesake(graph, other)) for other in shown.tolist()]
        lists.append(
            {
                "title": title,
                "total": len(nodes),
                "nodes": list(zip(shown.tolist(), names, strict=True)),
                "first": first,
                "next": first + len(shown) if title in first_listed else 0,
            }
        )
    return [entry for entry in lists if entry["total"]]


def _history(trace: Trace, node: int) -> list[dict[str, Any]]:
    """One entry a decision. A verdict that later steps only repeat is listed once."""
    entries: dict[object, dict[str, Any]] = {}
    for step in trace:
        for decision in step.decided:
            for at in np.flatnonzero(decision.nodes == node)[:1]:
                target = NONE if decision.targets is None else int(decision.targets[at])
                entry = entries.setdefault(
                    (step.name, decision.action, decision.reasons, target),
                    {"steps": [], "pass": step.name, "decision": decision, "target": None},
                )
                entry["steps"].append(step.index)
                if target != NONE:
                    entry["target"] = target, step.model.graph.name_of(target)
                    entry["relation"] = target_words(decision.action)
    return list(entries.values())


def _need(model: Model, node: int) -> dict[str, Any]:
    keeper, is_shared = keepers(model)
    root, roots = int(keeper[node]), model.roots
    roles = roots[roots["id"] == root].drop_duplicates(["role", "source"]).head(_MOST_ROOTS)
    return {
        "root": None if root == NONE else (root, model.graph.name_of(root)),
        "roles": ", ".join(roles["role"] + " from " + roles["source"]),
        "is_root": root == node,
        "is_shared": bool(is_shared[node]),
    }


class NodeCost(NamedTuple):
    facts: dict[str, str]
    waits: bool  # The estimate would take long, so it waits for a click.
    fused_with: list[tuple[int, str]]  # The other nodes of its kernel.


def node_cost(session: Session, node: int) -> NodeCost | None:
    """Return the estimate, and whatever the session has already measured or simulated."""
    known, trace, step, model = session.performance, session.trace, session.step, session.model
    if model.graph.kind[node] != Kind.OP:
        return None
    facts: dict[str, str] = {}
    fused_with: list[int] = []
    waits = not (known.has_costs(model) or _is_quick(model))
    if not waits:
        facts["Estimated"] = _estimated(known.costs(model).loc[node])
    if (times := known.profile(trace, step)) is not None:
        facts |= _as_deployed(times, node)
        is_fused = times["kernel"].isin(times["kernel"][[node]].dropna())
        fused_with = times.index[is_fused].drop([node], errors="ignore").tolist()
    if known.has_schedule(trace, step) and node in (run := known.schedule(trace, step)).index:
        facts["Simulated"] = _simulated(
            run.loc[node], node in set(run.transfers.query("critical")["id"])
        )
    return NodeCost(facts, waits, [(other, model.graph.label(other)) for other in fused_with])


def _is_quick(model: Model) -> bool:
    may_wait = model.types.asks_runtime or model.flaws
    return not may_wait and model.graph.size <= _ESTIMATED_AT_ONCE


def _estimated(row: Any) -> str:
    flops, read, written, calls = (
        None if pd.isna(row[column]) else int(row[column])
        for column in ("flops", "bytes_read", "bytes_written", "calls")
    )
    words = f"{short_count(flops)} FLOPs\nreads {byte_size(read)}\nwrites {byte_size(written)}"
    if calls is None:
        return f"{words}\nin each of an unknown number of calls"
    if calls == 0:
        return f"{words}\nin a call, but the fetches make none"
    return words if calls == 1 else f"{words}\nin each of {calls:,} calls"


def _as_deployed(times: pd.DataFrame, node: int) -> dict[str, str]:
    row, total = times.loc[node].dropna(), times["seconds"].sum()
    if row.get("fate") == "folded":
        return {"Measured": "no time: the runtime folds it away when it loads the model"}
    if "kernel" not in row:
        return {"Measured": "unknown: the profiler did not see it"}
    whose = " for the whole kernel" if row["fate"] == "fused" else ""
    return {
        "Measured": _measured(times.loc[row["kernel"]], total, whose),
        "Ran as": str(row["ran_as"]) + (f" on {row['provider']}" if "provider" in row else ""),
    }


def _measured(row: Any, total: float, whose: str) -> str:
    calls = f" in {counted(row['calls'], 'call')}" if row["calls"] > 1 else ""
    share = f", {row['seconds'] / total:.1%} of all nodes' time" if total else ""
    return f"{duration(row['seconds'])}{calls}{whose}{share}"


def _simulated(row: Any, sends_on_path: bool) -> str:
    length = duration(row["end"] - row["start"])
    length = "an unknown time" if row["basis"] == "unknown" else length
    words = f"{length} on {short_device(row['device'])}, from {duration(row['start'])}"
    if row["critical"]:
        return f"{words}, on the critical path"
    return f"{words}. Its transfer is on the critical path" if sends_on_path else words
