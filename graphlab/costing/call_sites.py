"""Costing a function whose shapes or attributes differ from call to call, by inlining it."""

from dataclasses import replace

import numpy as np
import pandas as pd

from graphlab.core.editing.apply import apply
from graphlab.core.editing.edit import Edit
from graphlab.core.editing.inliner import inline
from graphlab.core.editing.inlining_guards import obstacles
from graphlab.core.graph import MAIN
from graphlab.core.model import Model
from graphlab.core.reasons import Reason
from graphlab.core.tables import sum_by
from graphlab.core.traits import Kind, Trait
from graphlab.core.walks import fan_in
from graphlab.costing.run import Run
from graphlab.support.errors import GraphlabError

_MOST_COPIES_A_NODE = 20  # Nested calls can multiply a graph exponentially.
_SPARE_COPIES = 20_000
_FOR_COSTS = Reason("for_costs", "Each call is costed by itself.")
_PER_CALL = ("flops", "bytes_read", "bytes_written")


def inlining_helps(run: Run, unknown: list[int]) -> bool:
    """Tell whether single calls may say more of these nodes, and are few enough to be copied."""
    graph = run.model.graph
    if not graph.has(Trait.CALL).any() or (graph.scope[unknown] == MAIN).all():
        return False
    if run.open_inputs or run.model.flaws:
        return False
    execution = run.execution
    copies: dict[int, int] = {}
    for function in execution.rows:
        around = graph.scope[execution.callers[function]].tolist()
        copies[function] = sum(copies.get(outer, 1) for outer in around) or 1
    size = sum(copies[function] * len(rows) for function, rows in execution.rows.items())
    return size <= _MOST_COPIES_A_NODE * graph.size + _SPARE_COPIES


def inlined(run: Run) -> Run | None:
    model = run.model
    # A function that the file also keeps for other callers would keep its open sizes.
    roots = model.root_table
    is_fetched = (roots["role"] == "fetch") & run.fetched[roots["id"]]
    roots = roots[is_fetched | (roots["role"] == "feed")]
    try:
        flat = _inline_calls(replace(model, root_table=roots))
    except GraphlabError:  # The other costs still hold.
        return None
    return Run(flat, replace(run.workload, inputs=None, shapes=run.input_shapes), infers=True)


def _inline_calls(model: Model) -> Model:
    graph = model.graph
    unused = graph.alive & ~fan_in(graph, model.entry_points)
    functions = unused & graph.of_kind(Kind.FUNCTION)
    removal = Edit(model).remove(functions | (unused & ~graph.inside(functions)), _FOR_COSTS)
    model = apply(removal).model
    while True:
        calls = np.flatnonzero(model.graph.has(Trait.CALL) & ~model.fed).tolist()
        callees = {call: model.graph.callees(call).get(0) for call in calls}
        is_held = np.any(list(obstacles(model, callees).values()), axis=0)
        targets = {call: f for call, f in callees.items() if f is not None and not is_held[call]}
        before, model = model, apply(inline(Edit(model), targets, _FOR_COSTS)).model
        if model is before:
            return model


def fold_back(table: pd.DataFrame, model: Model, flat_table: pd.DataFrame, flat: Model) -> None:
    """Give each node the mean of its copies' costs, and their highest live memory."""
    graph = model.graph
    in_bodies = table.index[graph.scope[table.index] != MAIN]
    by_origin = pd.Series(in_bodies, graph.origin[in_bodies])
    by_origin = by_origin[~by_origin.index.duplicated(keep=False) & (by_origin.index >= 0)]
    ids = flat_table.index.to_numpy()
    copied_from = by_origin.reindex(flat.graph.origin[ids]).fillna(-1).to_numpy(np.int64)
    original = pd.Series(np.where(ids < graph.size, ids, copied_from), ids)

    copies = flat_table.assign(node=original)[original.isin(table.index)]
    runs = copies["calls"].fillna(1)
    copies = copies[(runs > 0) | (runs.groupby(copies["node"]).transform("sum") == 0)]
    weights, nodes = copies["calls"].fillna(1).clip(lower=1).astype("Float64"), copies["node"]
    for column in _PER_CALL:
        total = sum_by(copies[column] * weights, nodes)
        mean = (total / weights.groupby(nodes).sum()).round().astype("Int64")
        table.loc[mean.index, column] = mean
    calls = sum_by(copies["calls"], nodes)
    calls = calls[calls.index.isin(in_bodies)]  # A call still needs what its body ignores.
    table.loc[calls.index, "calls"] = calls
    parameters = sum_by(copies["parameters"], nodes)
    table["parameters"] = parameters.reindex(table.index, fill_value=0)
    fullest = copies.sort_values("live_bytes", ascending=False, kind="stable")
    fullest = fullest.drop_duplicates("node").set_index("node").reindex(table.index)
    table["live_bytes"] = fullest["live_bytes"]
    table["order"] = (fullest["order"].astype(float).rank() - 1).astype("Int64")

    peak = original.get(flat_table.attrs["peak_node"], -1)
    table.attrs = {**flat_table.attrs, "peak_node": int(peak) if peak in table.index else None}
