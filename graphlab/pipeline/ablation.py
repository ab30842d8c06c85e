"""Trying passes without committing to them: with guards off, without devices, in every order."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import permutations
from typing import TypeVar

import numpy as np
import pandas as pd

from graphlab.core.columns import TEXT
from graphlab.core.editing.proposal import join
from graphlab.core.model import Model
from graphlab.core.names import find_all
from graphlab.core.reasons import Action
from graphlab.core.tables import describe_nodes
from graphlab.core.walks import execution_order
from graphlab.passes import ClearDevices, FreezeVariables, Pass
from graphlab.pipeline.catalog import built_in_passes, options
from graphlab.pipeline.presets import Preset
from graphlab.pipeline.runner import Pipeline, resolve, run
from graphlab.pipeline.step import cause_of
from graphlab.rewriting.base import PRESERVED, GuardedPass
from graphlab.rewriting.external import ExternalPass
from graphlab.support.arguments import takes
from graphlab.support.errors import EdgeLimitError, GraphlabError, LimitError, PassError, UsageError

_EDGE_BUDGET = 2_000_000
_FIGURES = ["extra_nodes_removed", "edges_added", "control_edges_added", "transfers_added"]
_MOST_TRIES = 25
_PREVIEWED = ["nodes_removed", "nodes_added", "nodes_rewritten", "control_edges_added"]
Named = TypeVar("Named")

_MOST_PERMUTED = 7  # 5,040 orders.


@takes("Model")
def ablate(
    model: Model, pass_: Pass | str = "model_pruner", *, edge_budget: int = _EDGE_BUDGET
) -> pd.DataFrame:
    """Run a pass with each guard off in turn, and with all off, and compare with all on.

    `status` is "ran", "refused" where the result would be a broken graph, or "over_budget". Such
    a row has only `predicted_edges`: the control edges that bypassing would add.
    """
    variants = guard_variants(pass_)
    baseline = run(model, variants.pop("none"))[-1].figures
    rows = {}
    for guard, variant in variants.items():
        try:
            figures = run(model, variant, edge_budget=edge_budget)[-1].figures
        except EdgeLimitError as error:
            rows[guard] = {"status": "over_budget", "predicted_edges": error.predicted}
        except PassError as error:
            rows[guard] = {"status": "refused", "detail": str(error)}
        else:
            more = {key: (figures[key] or 0) - (baseline[key] or 0) for key in figures}
            edges = more["data_edges"] + more["control_edges"]
            values = -more["nodes"], edges, more["control_edges"], more["transfers"]
            rows[guard] = {"status": "ran", **dict(zip(_FIGURES, values, strict=True))}
    dtypes = {"status": TEXT} | dict.fromkeys([*_FIGURES, "predicted_edges"], "Int64")
    table = pd.DataFrame(list(rows.values()), pd.Index(rows, name="guard"), [*dtypes, "detail"])
    return table.astype(dtypes | {"detail": TEXT})


def guard_variants(pass_: Pass | str) -> dict[str, Pass]:
    """Return the pass with "none" of its guards off, each one off, and "all".

    Roots stay protected: a result without them could not be compared.
    """
    chosen = resolve(pass_)
    if len(chosen) != 1 or not isinstance(original := chosen[0], GuardedPass):
        raise UsageError(f"Name one pass that has guards, such as model_pruner, not {pass_!r}.")
    if not (names := ablatable_guards(type(original))):
        raise UsageError(f"{original.name} has no guard to switch off.")
    choices = {"none": [], **{name: [name] for name in names}, "all": names}
    return {
        label: replace(original, disable=list(dict.fromkeys([*original.disable, *guards])))
        for label, guards in choices.items()
    }


def ablatable_guards(pass_type: type[Pass]) -> list[str]:
    return [guard.name for guard in pass_type.guards if not guard.required and guard != PRESERVED]


@takes("Model")
def blocked_by_placement(model: Model, pipeline: Pipeline = "cleanup") -> pd.DataFrame:
    """Return the nodes that a pipeline keeps, but would remove if no node named a device.

    `reason` has the guards that last held the node. Where none did, it is "twin_elsewhere" for a
    node that devices keep from being merged, and otherwise "needed_by_blocked".
    """
    entries, graph = resolve(pipeline), model.graph
    placed, cleared = run(model, entries), run(model, [ClearDevices(), *entries])
    blocked = graph.ops & placed.model.graph.alive[: graph.size]
    blocked &= ~cleared.model.graph.alive[: graph.size]
    reason = np.full(placed.model.graph.size, "needed_by_blocked", object)
    for step in cleared:
        merged = join([d.nodes for d in step.decided if d.action is Action.MERGED])
        reason[merged[merged < graph.size]] = "twin_elsewhere"
    for step in placed:
        for decision in step.decided:
            guards = [found.name for found in decision.reasons if found in step.guards]
            if decision.action is Action.KEPT and guards:
                reason[decision.nodes] = ", ".join(guards)
    nodes = np.flatnonzero(blocked)
    table = pd.DataFrame(describe_nodes(graph, nodes), index=pd.Index(nodes, name="id"))
    return table.assign(
        device=model.nodes["device"].reindex(nodes), reason=pd.array(reason[nodes], TEXT)
    )


# Trying passes without committing to them.


def preview(model: Model, on_pass: Callable[[str], object] | None = None) -> pd.DataFrame:
    """Return what each pass would do alone, but for those that need options or a runtime."""
    rows, before = [], model.graph
    for name, cls in built_in_passes().items():
        if issubclass(cls, ExternalPass | FreezeVariables) or any(o.required for o in options(cls)):
            continue
        if on_pass is not None:
            on_pass(name)
        try:
            step = run(model, cls)[-1]
        except GraphlabError as error:
            rows.append({"pass": name, "note": cause_of(error)})
            continue
        after = step.model.graph
        rewritten = join([d.nodes for d in step.decided if d.action is Action.REWRITTEN])
        figures = (
            (before.ops & ~after.alive[: before.size]).sum(),
            after.ops[before.size :].sum(),
            (after.mask(rewritten) & after.ops).sum(),
            after.edges.control.sum() - before.edges.control.sum(),
        )
        note = step.notes[0] if step.notes else ""
        rows.append({"pass": name, **dict(zip(_PREVIEWED, figures, strict=True)), "note": note})
    table = pd.DataFrame(rows, columns=["pass", *_PREVIEWED])
    table["note"] = pd.Series([row["note"] for row in rows], dtype=object)  # They stay notes.
    return table.astype(dict.fromkeys(_PREVIEWED, "Int64"))


def on_one_node(model: Model, pipeline: Pipeline, preferred: int | None) -> tuple[Pass, int]:
    """Narrow a pass to one node that it can change alone. Consumers go before their producers."""
    entries, graph = resolve(pipeline), model.graph
    if len(entries) != 1 or not isinstance(pass_ := entries[0], GuardedPass):
        raise UsageError("Only a single pass with the option `only` can go one node at a time.")
    decisions = run(model, pass_)[-1].decided
    order = execution_order(graph)[::-1]
    candidates = []
    for actions in ({Action.REMOVED, Action.BYPASSED, Action.MERGED}, {Action.REWRITTEN}):
        changed = join([decision.nodes for decision in decisions if decision.action in actions])
        first = [preferred] if preferred is not None and preferred in changed else []
        candidates += first + order[np.isin(order, changed)][:_MOST_TRIES].tolist()
    for node in candidates:
        narrowed = replace(pass_, only=[handle(model, node)])
        if run(model, narrowed)[-1].status == "changed":
            return narrowed, node
    if candidates:
        raise UsageError(f"What {pass_.name} would change can only go together. Apply it whole.")
    raise UsageError(f"{pass_.name} has nothing more to change.")


def handle(model: Model, node: int) -> str | int:
    """Return the name by which users can reach exactly this node, or else its id."""
    label = model.graph.label(node)
    return label if find_all(model.graph, label).tolist() == [node] else node


# The usual sets of pipelines for a sweep, by name.


def every_order(passes: Pipeline) -> dict[str, Pipeline]:
    """Return every order of up to seven passes, by its pipeline text."""
    entries = resolve(passes)
    if len(entries) > _MOST_PERMUTED:
        raise LimitError(
            f"{len(entries)} passes have too many orders to run. Give at most {_MOST_PERMUTED}."
        )
    return dict(by_text(map(list, permutations(entries))))


def every_ablation(pass_: Pass | str = "model_pruner") -> dict[str, Pipeline]:
    """Return the pass as it is, with each guard off, and with all off, by its pipeline text."""
    return {repr(variant): variant for variant in guard_variants(pass_).values()}


def by_text(pipelines: Iterable[list[Pass | Preset]]) -> dict[str, list[Pass | Preset]]:
    """Name pipelines by their text. A repeat is dropped; one that only prints alike is numbered."""
    alike: dict[str, list[list[Pass | Preset]]] = {}
    distinct = []
    for entries in pipelines:
        text = ",".join(map(repr, entries))
        if not any(_same(earlier, entries) for earlier in alike.setdefault(text, [])):
            alike[text].append(entries)
            distinct.append((text, entries))
    return numbered(distinct)


def numbered(by_pipeline: Iterable[tuple[str, Named]]) -> dict[str, Named]:
    """Key values by their pipeline text. Text that comes again gets (2), (3) and so on."""
    named: dict[str, Named] = {}
    seen: Counter[str] = Counter()
    for text, value in by_pipeline:
        seen[text] += 1
        name = text or "no passes"
        named[name if seen[text] == 1 else f"{name} ({seen[text]})"] = value
    return named


def _same(first: list[Pass | Preset], second: list[Pass | Preset]) -> bool:
    try:
        return first == second
    except ValueError:  # An option is an array.
        return False
