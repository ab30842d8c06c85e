"""Input forwarding: what a node reads and waits for once some of its producers are bypassed."""

from collections import Counter
from dataclasses import replace
from itertools import chain

import numpy as np

from graphlab.core.columns import CONTROL, NONE, Edges, Ids, Mask, TracedEdges, each_row, pair_keys
from graphlab.core.graph import Graph
from graphlab.core.ordering import implies_waiting
from graphlab.core.traits import Trait
from graphlab.core.walks import follow, topological_rank
from graphlab.support.errors import EdgeLimitError, PassError
from graphlab.support.limits import MAX_NEW_EDGES

_Output = tuple[int, int]  # A node and its port. Plain, since making a Tensor takes longer.


def data_sources(graph: Graph, edges: Edges, bypassed: Mask) -> Ids:
    """For each edge, return the row of the edge that brings its value from a node that stays."""
    through = np.flatnonzero(bypassed.take(edges.src) & edges.data)
    inputs = edges.find_inputs(edges.src[through], edges.src_port[through])
    if (inputs == NONE).any():
        row = through[inputs == NONE][0]
        raise PassError(
            f"{graph.label(edges.src[row])!r} cannot be bypassed: its output "
            f"{edges.src_port[row]} is read, and it has no input to stand in for that."
        )
    pointer = np.arange(len(edges))
    pointer[through] = inputs
    sources = follow(pointer)
    if (cyclic := bypassed[edges.src[sources[through]]]).any():
        node = edges.src[through[cyclic][0]]
        raise PassError(f"{graph.label(node)!r} cannot be bypassed: its value comes from a cycle.")
    return sources


def forward(
    graph: Graph, edges: TracedEdges, bypassed: Mask, *, inherit: bool, budget: int
) -> tuple[TracedEdges, Ids]:
    """Route the edges around bypassed nodes. `graph.alive` says which consumers remain.

    A data edge moves to the origin of its value. With `inherit`, a consumer also waits for all
    else that the bypassed nodes waited for. Also returns, by node, where a bypassed node went.
    """
    sources = data_sources(graph, edges, bypassed)
    went_to = _skip(graph, edges, bypassed)
    stays, cut = graph.alive.take(edges.dst), bypassed.take(edges.src)
    moved = replace(edges, src=edges.src.take(sources), src_port=edges.src_port.take(sources))
    moved = moved[stays & (edges.data | ~cut)]
    if not inherit:
        return moved, went_to
    inherited = _inherit(graph, edges, bypassed, np.flatnonzero(stays & cut), budget)
    return TracedEdges.concat([moved, inherited]), went_to


def _skip(graph: Graph, edges: Edges, nodes: Mask) -> Ids:
    """By node: the first node along input 0 that is not one of `nodes`."""
    pointer = np.arange(graph.size, dtype=np.int32)
    first = np.flatnonzero(nodes.take(edges.dst) & (edges.dst_port == 0))
    pointer[edges.dst[first]] = edges.src[first]
    return follow(pointer)


def _inherit(graph: Graph, edges: Edges, bypassed: Mask, cut: Ids, budget: int) -> TracedEdges:
    """Return the control edges that stand in for the `cut` rows."""
    in_degree = graph.count(edges.dst)
    # Nearly all bypassed nodes have one data input and nothing else. Whole chains of them are
    # skipped at once, which leaves only the junctions for the walk below.
    plain = bypassed & (in_degree == 1) & ~graph.mask(edges.dst[edges.control])
    src = _skip(graph, edges, plain).take(edges.src)

    direct = cut[edges.control[cut] & ~bypassed[src[cut]]]
    parts = [TracedEdges.of(src[direct], CONTROL, edges.dst[direct], CONTROL, edges.src[direct])]
    cut = cut[bypassed[src[cut]]]
    if cut.size:
        port = edges.src_port.take(data_sources(graph, edges, plain))
        # A side input that is a free-standing constant, such as a count, is always ready.
        ready = (graph.has(Trait.CONSTANT) & (in_degree == 0))[src] & (edges.dst_port > 0)
        junctions = Edges(src, port, edges.dst, edges.dst_port)[
            (bypassed & ~plain)[edges.dst] & ~ready
        ]
        entries = list(each_row(src[cut], port[cut]))
        waits = _waits(graph, junctions, bypassed, Counter(entries), budget)
        counts = [len(waits[entry]) for entry in entries]
        awaited = np.fromiter(chain.from_iterable(map(waits.__getitem__, entries)), np.int32)
        rows = np.repeat(cut, counts)
        parts.append(TracedEdges.of(awaited, CONTROL, edges.dst[rows], CONTROL, edges.src[rows]))
    return TracedEdges.concat(parts)


def _waits(
    graph: Graph, junctions: Edges, bypassed: Mask, readers: Counter[_Output], budget: int
) -> dict[_Output, list[int]]:
    """For each output of a junction that is read, return the nodes that its readers wait for."""
    inputs: dict[int, list[tuple[int, int, int, bool]]] = {}
    for src, src_port, dst, dst_port, gone in each_row(*junctions.columns, bypassed[junctions.src]):
        inputs.setdefault(dst, []).append((src, src_port, dst_port, gone))

    rank = topological_rank(graph.size, junctions.src, junctions.dst)
    waits: dict[_Output, list[int]] = {}
    predicted = stored = 0
    for entry in sorted(readers, key=lambda output: rank[output[0]]):  # Reuses earlier results.
        awaited: dict[int, None] = {}
        seen, pending = {entry}, [entry]
        while pending:
            node, port = current = pending.pop()
            if current in waits:
                awaited.update(dict.fromkeys(waits[current]))
                continue
            for src, src_port, dst_port, gone in inputs.get(node, ()):
                carries_value = port == dst_port != CONTROL
                if not gone:
                    if not carries_value:
                        awaited[src] = None
                elif (earlier := (src, src_port if carries_value else CONTROL)) not in seen:
                    seen.add(earlier)
                    pending.append(earlier)
        waits[entry] = list(awaited)
        predicted += len(awaited) * readers[entry]
        stored += len(awaited)
        if stored > max(budget, MAX_NEW_EDGES):
            break  # Even the prediction is too large to finish.
    if predicted > budget:
        raise EdgeLimitError(predicted, budget)
    return waits


def repeated_controls(graph: Graph, edges: Edges, port_sensitive: Mask) -> Mask:
    """Select control edges from a node that is already an input. The first of equals stays."""
    control = edges.control
    if not control.any():
        return control
    rows = np.flatnonzero(graph.mask(edges.dst[control]).take(edges.dst))
    some = edges[rows]
    counts = some.control | implies_waiting(graph, some.src, some.dst, port_sensitive)
    rows, some = rows[counts], some[counts]
    keys = pair_keys(some.dst, some.src)
    order = np.lexsort((some.control, keys))
    later = order[1:][keys[order[1:]] == keys[order[:-1]]]
    repeated = np.zeros(len(edges), bool)
    repeated[rows[later]] = True
    return repeated & control
