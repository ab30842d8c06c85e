"""One graph with every node that a trace ever held, so that all its steps share a layout."""

from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from graphlab.core.columns import NONE, Edges, Ids, Labels, Strings, int32
from graphlab.core.graph import Graph
from graphlab.core.provenance import Provenance
from graphlab.pipeline.trace import Trace


class Known(NamedTuple):
    """A graph in which each fused node has taken the row of its namesake, and so its box."""

    graph: Graph
    row_of: Ids  # By node.
    node_at: Ids  # By row.


def as_known(graph: Graph, size: int) -> Known:
    """`size` is that of the largest graph of the trace."""
    row_of, node_at = np.arange(size), np.arange(size)
    fusions = {node: fusion for node, fusion in graph.fusions.items() if graph.alive[node]}
    if not fusions:
        return Known(graph, row_of, node_at)
    nodes, namesakes = list(fusions), [fusion.namesake for fusion in fusions.values()]
    row_of[nodes], node_at[namesakes] = namesakes, nodes
    taken = node_at[: graph.size]

    def moved(links: Edges) -> Edges:
        src, dst = int32(row_of[links.src]), int32(row_of[links.dst])
        return replace(links, src=src, dst=dst).in_input_order()

    known = replace(
        graph,
        op=Labels(graph.op.codes[taken], graph.op.values),
        kind=graph.kind[taken],
        traits=graph.traits[taken],
        alive=graph.mask(row_of[np.flatnonzero(graph.alive)]),
        edges=moved(graph.edges),
        calls=moved(graph.calls),
        fusions=dict(zip(namesakes, fusions.values(), strict=True)),
    )
    return Known(known, row_of, node_at)


def every_node(trace: Trace) -> Graph:
    """Return the input's graph, with each added node as it was when its step added it."""
    first = trace[0].model.graph
    whole = as_known(first, first.size).graph
    for before, after in pairwise(step.model.graph for step in trace):
        if after.size > before.size:
            whole = _with_added(whole, as_known(after, after.size).graph)
    return whole


def every_provenance(trace: Trace) -> Provenance:
    """Return where each node came from, as the first step that has it tells."""
    parts: list[list[Strings]] = []
    known = 0
    for step in trace:
        if step.model.graph.size > known or not parts:
            parts.append([column[known:] for column in step.model.provenance])
            known = step.model.graph.size
    return Provenance(*map(pa.concat_arrays, zip(*parts, strict=True)))


def heirs(trace: Trace, since: int, before: Graph, after: Graph, whole: Graph) -> Ids:
    """By node of step `since`: the copy that inlining put in its place, or else itself.

    A copy's fate is then its original's, so that an inlined layer shows what it lost.
    """
    source = trace[since].model.source
    # Another optimizer's result has origins of its own.
    origin = [s.model for s in trace if s.model.source is source][-1].graph.origin
    has_origin = np.flatnonzero(origin != NONE)
    old, copies = np.split(has_origin, [has_origin.searchsorted(before.size)])
    gone = old[before.alive[old] & ~after.alive[old]]
    copies = copies[whole.alive[copies]]  # One that went in the step that made it has no box.
    copies = copies[np.argsort(after.alive[copies], kind="stable")][::-1]  # One that stayed first.
    _, theirs, ours = np.intersect1d(origin[gone], origin[copies], return_indices=True)
    found = np.arange(whole.size)
    found[gone[theirs]] = copies[ours]
    return found


def _with_added(graph: Graph, later: Graph) -> Graph:
    first = graph.size

    def with_new(old: Edges, new: Edges) -> Edges:
        return Edges.concat([old, new[(new.src >= first) | (new.dst >= first)]]).in_input_order()

    ops = graph.op.extended(later.op.values)  # Another optimizer's result numbers its ops anew.
    added = ops.codes[first:][later.op.codes[first:]]
    return replace(
        later,
        op=Labels(np.r_[graph.op.codes, added], ops.values),
        kind=np.r_[graph.kind, later.kind[first:]],
        traits=np.r_[graph.traits, later.traits[first:]],
        alive=np.r_[graph.alive, later.alive[first:]],
        edges=with_new(graph.edges, later.edges),
        calls=with_new(graph.calls, later.calls),
        fusions=graph.fusions,
    )
