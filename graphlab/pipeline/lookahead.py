"""Trying passes without committing to them."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd

from graphlab.core.editing.proposal import join
from graphlab.core.model import Model
from graphlab.core.names import find_all
from graphlab.core.reasons import Action
from graphlab.core.walks import execution_order
from graphlab.passes import FreezeVariables, Pass
from graphlab.pipeline.runner import Pipeline, resolve, run
from graphlab.pipeline.step import cause_of
from graphlab.pipeline.text import built_in_passes
from graphlab.rewriting.base import GuardedPass
from graphlab.rewriting.declarations import options
from graphlab.rewriting.external import ExternalPass
from graphlab.support.errors import GraphlabError, UsageError

_MOST_TRIES = 25
_FIGURES = ["nodes_removed", "nodes_added", "nodes_rewritten", "control_edges_added"]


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
        rows.append({"pass": name, **dict(zip(_FIGURES, figures, strict=True)), "note": note})
    table = pd.DataFrame(rows, columns=["pass", *_FIGURES])
    table["note"] = pd.Series([row["note"] for row in rows], dtype=object)  # They stay notes.
    return table.astype(dict.fromkeys(_FIGURES, "Int64"))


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
