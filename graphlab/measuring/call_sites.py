"""Costing a function whose shapes or attributes differ from call to call, by inlining it."""

from dataclasses import replace

import numpy as np
import pandas as pd

from graphlab.core.graph import MAIN
from graphlab.core.model import Model
from graphlab.core.tables import sum_by
from graphlab.core.traits import Trait
from graphlab.costing.execution import Execution
from graphlab.passes.inline_functions import InlineFunctions
from graphlab.passes.prune_unreachable import PruneUnreachable
from graphlab.pipeline.runner import run
from graphlab.support.errors import GraphlabError

_MOST_COPIES_A_NODE = 20  # Nested calls can multiply a graph exponentially.
_SPARE_COPIES = 20_000
_PER_CALL = ("flops", "bytes_read", "bytes_written")


def inlined_if_it_helps(model: Model, execution: Execution, unknown: list[int]) -> Model | None:
    """Return the model with its calls inlined, if each call may tell more of the unknown nodes."""
    graph = model.graph
    if not graph.has(Trait.CALL).any() or (graph.scope[unknown] == MAIN).all():
        return None
    copies: dict[int, int] = {}
    for function in execution.rows:
        around = graph.scope[execution.callers[function]].tolist()
        copies[function] = sum(copies.get(outer, 1) for outer in around) or 1
    size = sum(copies[function] * len(rows) for function, rows in execution.rows.items())
    if size > _MOST_COPIES_A_NODE * graph.size + _SPARE_COPIES:
        return None
    # A function that the file also keeps for other callers would keep its open sizes.
    roots = model.root_table
    is_fetched = (roots["role"] == "fetch") & execution.fetched[roots["id"]]
    roots = roots[is_fetched | (roots["role"] == "feed")]
    passes = PruneUnreachable(), InlineFunctions(disable=("custom_gradient",))
    try:
        return run(replace(model, root_table=roots), passes).model
    except GraphlabError:  # Such as a malformed graph, whose other costs still hold.
        return None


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
    table.loc[calls.index, "calls"] = calls
    parameters = sum_by(copies["parameters"], nodes)
    table["parameters"] = parameters.reindex(table.index, fill_value=0)
    fullest = copies.sort_values("live_bytes", ascending=False, kind="stable")
    fullest = fullest.drop_duplicates("node").set_index("node").reindex(table.index)
    table["live_bytes"] = fullest["live_bytes"]
    table["order"] = (fullest["order"].astype(float).rank() - 1).astype("Int64")

    peak = original.get(flat_table.attrs["peak_node"], -1)
    table.attrs = {**flat_table.attrs, "peak_node": int(peak) if peak in table.index else None}
