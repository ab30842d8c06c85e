"""Control edges: where they come from, where they go, and which a longer path implies."""

from __future__ import annotations

from collections import defaultdict
from functools import reduce
from operator import and_
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import scipy

from graphlab.core.columns import NONE, Edges, Ids, Mask, each_row, look_up, pair_keys, text_column
from graphlab.core.graph import Graph
from graphlab.core.model import Model
from graphlab.core.ordering import ordering_edges, port_sensitive, read_early, state_reads
from graphlab.core.tables import edge_table, names_or_blank
from graphlab.core.traits import Kind, Trait
from graphlab.core.walks import (
    adjacency,
    back_edges,
    components,
    longest_paths,
    marks_above,
    reach,
    reach_when,
    topological_rank,
)
from graphlab.support.arguments import takes
from graphlab.support.errors import UsageError

_SOURCES_PER_SWEEP = 4096  # Each is one bit of the integer that a sweep keeps for a node.
_INTO_MERGE = -1
if TYPE_CHECKING:
    from graphlab.pipeline.trace import Trace

_ENDS = ["src", "dst", "src_name", "dst_name", "function"]


# Control edges that a longer path already implies.


def implied_controls(model: Model) -> Mask:
    """Select the control edges whose ends a longer path of ordering edges also joins.

    Past a Merge, each of its data inputs needs such a path.
    All of the edges can go at once, and every node still runs after the same nodes.
    """
    graph = model.graph
    implied = np.zeros(len(graph.edges), bool)
    if not graph.edges.control.any():
        return implied
    rows = np.flatnonzero(ordering_edges(model))
    edges = graph.edges[rows]
    rank = topological_rank(graph.size, edges.src, edges.dst)

    # A longer path must leave the source for an earlier node, and reach the end from a later one.
    first_consumer, last_producer = np.full(graph.size, graph.size), np.full(graph.size, -1)
    np.minimum.at(first_consumer, edges.src, rank[edges.dst].astype(first_consumer.dtype))
    np.maximum.at(last_producer, edges.dst, rank[edges.src].astype(last_producer.dtype))
    suspect = edges.control & (first_consumer[edges.src] < rank[edges.dst])
    suspect &= last_producer[edges.dst] > rank[edges.src]
    if not suspect.any():
        return implied

    after = reach(graph.mask(edges.src[suspect]), edges.src, edges.dst)
    before = reach(graph.mask(edges.dst[suspect]), edges.dst, edges.src)
    between = np.flatnonzero(
        after[edges.src] & before[edges.dst] & (rank[edges.src] < rank[edges.dst])
    )
    edges, rows, suspect = edges[between], rows[between], suspect[between]

    # Renumber so that each connected part is one topologically sorted run.
    position = np.empty(graph.size, np.int32)
    position[np.lexsort((rank, components(graph.size, edges.src, edges.dst)))] = np.arange(
        graph.size
    )
    order = np.argsort(position[edges.dst], kind="stable")
    # By edge: how many data inputs its Merge has, _INTO_MERGE for a control edge, and otherwise 0.
    into_merge = graph.has(Trait.MERGE)[edges.dst]
    data_inputs = graph.count(graph.edges.dst[graph.edges.data])[edges.dst]
    quorum = np.where(into_merge, np.where(edges.data, data_inputs, _INTO_MERGE), 0)[order]
    edges = Edges.of(position[edges.src], 0, position[edges.dst], 0)[order]
    implied[rows[order][_has_longer_path(edges, suspect[order], quorum)]] = True
    return implied


def _has_longer_path(edges: Edges, suspect: Mask, quorum: Ids) -> Ids:
    """Return the suspect rows whose source is also an ancestor of another input of their end."""
    found = []
    sources = np.unique(edges.src[suspect])
    suspects = np.flatnonzero(suspect)
    for start in range(0, len(sources), _SOURCES_PER_SWEEP):
        some = sources[start : start + _SOURCES_PER_SWEEP]
        asked = suspects[(edges.src[suspects] >= some[0]) & (edges.src[suspects] <= some[-1])]
        last_end = edges.dst[asked[-1]]
        span = slice(edges.dst.searchsorted(some[0]), edges.dst.searchsorted(last_end, "right"))
        bit = {node: 1 << index for index, node in enumerate(some.tolist())}
        above = dict(bit)  # By node: the sources among its ancestors and itself.
        far: dict[int, int] = {}  # By node: the sources that are two or more edges away.
        ends = set(edges.dst[asked].tolist())
        offered: dict[int, list[int]] = defaultdict(list)  # By Merge: `above` of its data inputs.
        columns = (column[span].tolist() for column in (edges.src, edges.dst, quorum))
        for src, dst, needed in zip(*columns, strict=True):
            if not (inherited := above.get(src)):
                continue
            if not needed:
                above[dst] = above[dst] | inherited if dst in above else inherited
            elif needed != _INTO_MERGE:
                offered[dst].append(inherited)
                if len(offered[dst]) == needed:
                    shared = reduce(and_, offered.pop(dst))
                    above[dst], far[dst] = above.get(dst, 0) | shared, far.get(dst, 0) | shared
                continue
            if dst in ends:
                far[dst] = far.get(dst, 0) | inherited ^ bit.get(src, 0)
        pairs = each_row(asked, edges.src[asked], edges.dst[asked])
        found += [row for row, src, dst in pairs if far[dst] & bit[src]]
    return np.array(found, np.intp)


def needless_merge_controls(model: Model) -> Mask:
    """Select a Merge's control edges from its own data inputs, where they await no state.

    A Merge fires on its first live input, so a data edge does not imply the control edge. The
    control edge is still needless if every input already follows all the reads, side effects and
    arguments that it follows.
    """
    graph, edges = model.graph, model.graph.edges
    into_merge = graph.has(Trait.MERGE)[edges.dst]
    keys = pair_keys(edges.dst, edges.src)
    needless = into_merge & edges.control
    if not needless.any():
        return needless
    sensitive = port_sensitive(model)
    needless &= np.isin(keys, keys[into_merge & edges.data]) & ~sensitive[edges.src]
    needless &= ~graph.consumers(edges.data & read_early(graph, sensitive)[edges.src])[edges.dst]
    if not needless.any():
        return needless
    marked = graph.has(Trait.EFFECT) | state_reads(graph) | graph.of_kind(Kind.ARGUMENT)
    between = reach(graph.consumers(needless), edges.dst, edges.src)[edges.dst]
    between &= reach(marked, edges.src, edges.dst)[edges.src]
    sure = ordering_edges(model) & ~into_merge
    may_follow, must_follow = marks_above(
        marked, edges[between & ~back_edges(graph)], edges[between & sure]
    )
    for row in np.flatnonzero(needless).tolist():
        source = int(edges.src[row])
        others = [node for node, _ in graph.inputs(int(edges.dst[row])) if node != source]
        needless[row] = not any(may_follow.get(source, 0) & ~must_follow.get(n, 0) for n in others)
    return needless


# Where control edges come from, where they go, and which are not needed.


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
    _, earlier = scipy.sparse.csgraph.breadth_first_order(
        adjacency(graph.size, edges.src, edges.dst), start
    )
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
