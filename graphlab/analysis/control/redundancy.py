"""Control edges that a longer path already implies."""

from collections import defaultdict
from functools import reduce
from operator import and_

import numpy as np

from graphlab.core.columns import Edges, Ids, Mask, pair_keys
from graphlab.core.model import Model
from graphlab.core.ordering import ordering_edges, port_sensitive, read_early, state_reads
from graphlab.core.traits import Kind, Trait
from graphlab.core.walks import back_edges, components, marks_above, reach, topological_rank

_SOURCES_PER_SWEEP = 4096  # Each is one bit of the integer that a sweep keeps for a node.
_INTO_MERGE = -1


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
        pairs = zip(
            asked.tolist(), edges.src[asked].tolist(), edges.dst[asked].tolist(), strict=True
        )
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
