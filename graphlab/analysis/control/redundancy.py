"""Control edges that a longer path already implies."""

import numpy as np

from graphlab.core.columns import Edges, Ids, Mask, pair_keys
from graphlab.core.editing.forwarding import crosses_a_body
from graphlab.core.model import Model
from graphlab.core.traits import CHANGES_FRAME, Trait
from graphlab.core.walks import back_edges, components, marks_above, reach, topological_rank

_SOURCES_PER_SWEEP = 4096  # Each is one bit of the integer that a sweep keeps for a node.


def ordering_edges(model: Model) -> Mask:
    """Select the edges that surely make `dst` run after `src`, and be dead whenever `src` is."""
    graph, edges = model._graph, model._graph.edges
    fed = model._fed & model._port_sensitive
    loose_start = graph.has(CHANGES_FRAME | Trait.MERGE | Trait.CONTROL_TRIGGER)
    loose_end = graph.has(CHANGES_FRAME | Trait.UNKNOWN | Trait.FUNCTION_OP) | fed
    # A Merge needs only one data input, and reading a fed tensor does not run its node.
    loose_data = edges.data & (graph.has(Trait.MERGE)[edges.dst] | fed[edges.src])
    loose_data |= crosses_a_body(graph, edges)
    return ~(loose_start[edges.src] | loose_end[edges.dst] | loose_data)


def implied_controls(model: Model) -> Mask:
    """Select the control edges whose ends a longer path of ordering edges also joins.

    All of them can go at once, and every node still runs after the same nodes.
    """
    graph = model._graph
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
    edges = Edges.of(position[edges.src], 0, position[edges.dst], 0)[order]
    implied[rows[order][_has_longer_path(edges, suspect[order])]] = True
    return implied


def _has_longer_path(edges: Edges, suspect: Mask) -> Ids:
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
        for src, dst in zip(edges.src[span].tolist(), edges.dst[span].tolist(), strict=True):
            if inherited := above.get(src):
                above[dst] = above[dst] | inherited if dst in above else inherited
                if dst in ends:
                    far[dst] = far.get(dst, 0) | inherited ^ bit.get(src, 0)
        pairs = zip(
            asked.tolist(), edges.src[asked].tolist(), edges.dst[asked].tolist(), strict=True
        )
        found += [row for row, src, dst in pairs if far[dst] & bit[src]]
    return np.array(found, np.intp)


def needless_merge_controls(model: Model) -> Mask:
    """Select a Merge's control edges from its own data inputs, where they await no effect.

    A Merge fires on its first live input, so a data edge does not imply the control edge. The
    control edge is still needless if every input already follows all effects that it follows.
    """
    graph, edges = model._graph, model._graph.edges
    into_merge = graph.has(Trait.MERGE)[edges.dst]
    keys = pair_keys(edges.dst, edges.src)
    needless = into_merge & edges.control
    if not needless.any():
        return needless
    needless &= np.isin(keys, keys[into_merge & edges.data]) & ~model._port_sensitive[edges.src]
    effects = graph.has(Trait.EFFECT)
    between = reach(graph.consumers(needless), edges.dst, edges.src)[edges.dst]
    between &= reach(effects, edges.src, edges.dst)[edges.src]
    may_follow, must_follow = marks_above(
        effects, edges[between & ~back_edges(graph)], edges[between & ordering_edges(model)]
    )
    for row in np.flatnonzero(needless).tolist():
        source = int(edges.src[row])
        others = [node for node, _ in graph.inputs(int(edges.dst[row])) if node != source]
        needless[row] = not any(may_follow.get(source, 0) & ~must_follow.get(n, 0) for n in others)
    return needless
