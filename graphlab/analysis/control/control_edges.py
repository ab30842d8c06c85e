"""Where control edges come from, where they go, and which are not needed."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.sparse import csgraph

from graphlab.analysis.control.redundancy import implied_controls
from graphlab.core.columns import NONE, Edges, Ids, Mask, look_up, pair_keys, text_column
from graphlab.core.graph import Graph
from graphlab.core.model import Model
from graphlab.core.ordering import ordering_edges
from graphlab.core.tables import edge_table, names_or_blank
from graphlab.core.traits import Trait
from graphlab.core.walks import adjacency, back_edges, longest_paths, reach_when
from graphlab.support.arguments import takes
from graphlab.support.errors import UsageError

if TYPE_CHECKING:
    from graphlab.pipeline.trace import Trace

_ENDS = ["src", "dst", "src_name", "dst_name", "function"]


@takes("Trace")
def control_edge_changes(trace: Trace) -> pd.DataFrame:
    """Return, by step, the control edges that were `added` and `removed`.

    `inherited` counts those of the added ones that stand in for a node that the step took away.
    `longest_chain` is the most nodes that must run one after another, within one body.
    """
    rows, chains = [], {}
    for step in trace:
        graph = step.model.graph
        if graph.edges not in chains:
            chains[graph.edges] = _longest_chain(graph)
        turnover = edge_turnover(trace, step.index)
        rows.append({"pass": step.name, **turnover, "longest_chain": chains[graph.edges]})
    return pd.DataFrame(rows).rename_axis("step")


def edge_turnover(trace: Trace, index: int) -> dict[str, int]:
    graph, (new, cause) = trace[index].model.graph, _new_edges(trace, index)
    before = int(trace[max(index - 1, 0)].model.graph.edges.control.sum())
    count = int(graph.edges.control.sum())
    return {
        "control_edges": count,
        "added": len(new),
        "inherited": int((~graph.alive[cause[cause != NONE]]).sum()),
        "removed": before + len(new) - count,
    }


@takes("Trace")
def new_control_edges(trace: Trace) -> pd.DataFrame:
    """Return each control edge that a step added, with the node whose removal or rewrite did it."""
    tables = []
    for step in trace:
        graph = step.model.graph
        new, cause = _new_edges(trace, step.index)
        table = edge_table(graph, new)[_ENDS]
        table.insert(0, "step", step.index)
        tables.append(table.assign(cause=text_column(names_or_blank(graph, cause))))
    return pd.concat(tables, ignore_index=True)


@takes("Model")
def redundant_control_edges(model: Model) -> pd.DataFrame:
    """Return the control edges that a longer path implies. All of them can go at once."""
    graph = model.graph
    return edge_table(graph, graph.edges[implied_controls(model)])[_ENDS]


@takes("Model")
def implying_path(model: Model, src: str | int, dst: str | int) -> list[str]:
    """Return the nodes of a shortest path from `src` to `dst`, other than a direct edge."""
    graph, start, end = model.graph, model.find(src), model.find(dst)
    edges = graph.edges[ordering_edges(model)]
    is_merge = graph.has(Trait.MERGE)
    edges = edges[~(edges.control & is_merge[edges.dst] & (edges.dst != end))]
    is_direct = (edges.src == start) & (edges.dst == end)
    onward = edges[edges.data | ~is_merge[edges.dst]]
    needed = np.where(is_merge, graph.count(onward.dst), 1)
    follows: Mask = reach_when(needed, onward.dst[onward.src == start], onward.src, onward.dst)
    follows[start] = True
    edges = edges[~is_direct & follows[edges.src] & (follows[edges.dst] | edges.control)]
    _, earlier = csgraph.breadth_first_order(adjacency(graph.size, edges.src, edges.dst), start)
    if earlier[end] < 0:
        raise UsageError(
            f"No other path makes {graph.label(end)!r} wait for {graph.label(start)!r}. "
            "redundant_control_edges lists the pairs that have one."
        )
    path = [end]
    while path[-1] != start:
        path.append(earlier[path[-1]])
    return graph.names_of(np.array(path[::-1]))


def _new_edges(trace: Trace, index: int) -> tuple[Edges, Ids]:
    """Return the control edges that are there after a step and not before, and their causes."""
    before, after = (trace[i].model.graph.edges for i in (max(index - 1, 0), index))
    if after is before:
        return after[:0], after.src[:0]
    before, after = before[before.control], after[after.control]
    new = after[~np.isin(pair_keys(after.dst, after.src), pair_keys(before.dst, before.src))]
    traced = trace[index].new_control_edges
    keys, first = np.unique(pair_keys(traced.dst, traced.src), return_index=True)
    return new, np.r_[traced.cause[first], NONE][look_up(keys, pair_keys(new.dst, new.src))]


def _longest_chain(graph: Graph) -> int:
    edges = graph.edges[~back_edges(graph)]
    return int(longest_paths(graph.ops, edges, graph.ops[edges.dst]).max(initial=0))
