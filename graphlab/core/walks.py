"""Graph walks, in linear time and without recursion."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import scipy

from graphlab.core.columns import Edges, Ids, Mask, each_row, pair_keys, position_in_group
from graphlab.core.graph import MAIN, Graph
from graphlab.core.traits import Kind, Trait

# Nodes and edges. All of a pipeline's walks on fewer take less time than SciPy takes to import.
_WORTH_SCIPY = 8_000


def adjacency(size: int, src: Ids, dst: Ids) -> Any:
    """Return a sparse matrix in the form that `csgraph` takes without a copy."""
    return _pairs(size, src, dst).tocsr()


def _pairs(size: int, src: Ids, dst: Ids) -> Any:
    ends = (src.astype(np.int32, copy=False), dst.astype(np.int32, copy=False))
    return scipy.sparse.coo_array((np.ones(len(src)), ends), shape=(size, size))


def reach(seeds: Mask, src: Ids, dst: Ids) -> Mask:
    """Select the seeds, and all that follows from them along `src` to `dst`."""
    if not (seeds.any() and seeds.take(src).any()):
        return seeds.copy()
    if len(seeds) + len(src) < _WORTH_SCIPY:
        found = np.zeros(len(seeds), bool)
        found[_depth_first(len(seeds), np.flatnonzero(seeds).tolist(), src, dst)] = True
        return found
    start = len(seeds)  # One extra vertex leads to every seed.
    first = np.flatnonzero(seeds).astype(np.int32)
    src, dst = np.concatenate([src, np.full_like(first, start)]), np.concatenate([dst, first])
    pairs = _pairs(start + 1, src, dst)
    pairs.has_canonical_format = True  # Skips sorting: this search takes repeats in any order.
    reached = np.zeros(start + 1, bool)
    reached[
        scipy.sparse.csgraph.breadth_first_order(pairs.tocsr(), start, return_predecessors=False)
    ] = True
    return reached[:start]


def _depth_first(size: int, starts: Iterable[int], src: Ids, dst: Ids) -> list[int]:
    """List what the starts lead to as the search leaves it. Like SciPy, it takes high ids first."""
    order = np.argsort(pair_keys(src, dst))
    bounds, targets = src[order].searchsorted(np.arange(size + 1)).tolist(), dst[order].tolist()
    seen, left, pending = [False] * size, [], [*starts][::-1]
    while pending:
        if (node := pending.pop()) < 0:
            left.append(~node)
        elif not seen[node]:
            seen[node] = True
            pending.append(~node)
            pending += targets[bounds[node] : bounds[node + 1]]
    return left


def reach_along(seeds: Mask, *steps: tuple[Ids, Ids]) -> Mask:
    """Do as `reach`, along several pairs of `src` and `dst`."""
    return reach(seeds, *(np.concatenate(ends) for ends in zip(*steps, strict=True)))


def downstream(graph: Graph, seeds: Mask, through: Mask | None = None) -> Mask:
    """Select the seeds and all that is computed from them, or only that which is `through`."""
    edges = _data_into(graph, through)
    return reach(seeds, edges.src, edges.dst)


def upstream(graph: Graph, seeds: Mask, through: Mask | None = None) -> Mask:
    """Select the seeds and all that they are computed from. Only nodes `through` lead further."""
    edges = _data_into(graph, through)
    return reach(seeds, edges.dst, edges.src)


def _data_into(graph: Graph, nodes: Mask | None) -> Edges:
    edges = graph.edges
    return edges[edges.data if nodes is None else edges.data & nodes[edges.dst]]


def reach_when(needed: Ids, first: Ids, src: Ids, dst: Ids) -> Mask:
    """Select the nodes that are reached `needed` times, by `first` or from a selected node."""
    order = np.argsort(src, kind="stable")
    starts = src[order].searchsorted(np.arange(len(needed) + 1)).tolist()
    missing, consumers, pending = needed.tolist(), dst[order].tolist(), first.tolist()
    reached = np.zeros(len(needed), bool)
    while pending:
        node = pending.pop()
        missing[node] -= 1
        if missing[node] == 0:
            reached[node] = True
            pending += consumers[starts[node] : starts[node + 1]]
    return reached


def components(size: int, src: Ids, dst: Ids) -> Ids:
    """Number the groups of nodes that the edges join, ignoring direction."""
    labels: Ids = scipy.sparse.csgraph.connected_components(
        adjacency(size, src, dst), connection="weak"
    )[1]
    return labels


def topological_rank(size: int, src: Ids, dst: Ids) -> Ids:
    """Rank producers before their consumers. The nodes of a cycle share a rank."""
    if (src < dst).all():
        return np.arange(size)
    if size + len(src) < _WORTH_SCIPY:
        rank = np.argsort(_depth_first(size, range(size), dst, src))
        if (rank[src] < rank[dst]).all():
            return rank
    # Strong components are numbered as a depth-first search leaves them: here, producers first.
    labels: Ids = scipy.sparse.csgraph.connected_components(
        adjacency(size, dst, src), connection="strong"
    )[1]
    return labels


def on_cycle(size: int, src: Ids, dst: Ids) -> Mask:
    rank = topological_rank(size, src, dst)
    cyclic = np.zeros(size, bool)
    cyclic[src[rank.take(src) == rank.take(dst)]] = True
    return cyclic


def longest_paths(start: Ids | Mask, edges: Edges, weight: Ids | Mask) -> Ids:
    """By node: the heaviest path that ends there, counting `start` at the path's first node."""
    order = np.argsort(topological_rank(len(start), edges.src, edges.dst)[edges.dst])
    total = start.astype(np.int64).tolist()
    for src, dst, step in each_row(edges.src[order], edges.dst[order], weight[order]):
        if (reached := total[src] + step) > total[dst]:
            total[dst] = reached
    return np.array(total, np.int64)


def marks_above(marked: Mask, edges: Edges, fewer: Edges) -> list[dict[int, int]]:
    """By node: the marked nodes among it and its ancestors, as bits that can be compared.

    The first result follows `edges`, and the second only `fewer`, a part of them.
    """
    # Bits need only be distinct within a connected part, which keeps the integers short.
    part = components(len(marked), edges.src, edges.dst)
    nodes = np.unique(edges.src[marked[edges.src]])
    nodes = nodes[np.argsort(part[nodes], kind="stable")]
    own = zip(nodes.tolist(), position_in_group(part[nodes]).tolist(), strict=True)
    results = [{node: 1 << bit for node, bit in own}]
    results.append(dict(results[0]))
    for bits, some in zip(results, (edges, fewer), strict=True):
        order = np.argsort(topological_rank(len(marked), some.src, some.dst)[some.dst])
        for src, dst in each_row(some.src[order], some.dst[order]):
            bits[dst] = bits.get(dst, 0) | bits.get(src, 0)
    return results


def follow(pointer: Ids) -> Ids:
    """Follow each chain of pointers to the entry that points at itself.

    An entry that leads into a cycle ends somewhere on that cycle.
    """
    pointer = pointer.copy()
    moving = np.flatnonzero(pointer.take(pointer) != pointer)
    for _ in range(len(pointer).bit_length()):
        if not len(moving):
            break
        pointer[moving] = pointer[pointer[moving]]
        moving = moving[pointer[pointer[moving]] != pointer[moving]]
    return pointer


def back_edges(graph: Graph) -> Mask:
    """Select the edges that close a loop. Without them a well-formed graph has no cycle."""
    edges = graph.edges
    return graph.has(Trait.NEXT_ITERATION).take(edges.src) & graph.has(Trait.MERGE).take(edges.dst)


def forward_edges(graph: Graph) -> tuple[Ids, Ids]:
    """Return both ends of the edges that close no loop."""
    forward = ~back_edges(graph)
    return graph.edges.src[forward], graph.edges.dst[forward]


def execution_order(graph: Graph) -> Ids:
    """Return the alive nodes, producers first, ignoring the edges that close loops."""
    order = np.argsort(topological_rank(graph.size, *forward_edges(graph)), kind="stable")
    return order[graph.alive[order]]


def dependencies(graph: Graph, edges: Edges | None = None) -> tuple[Ids, Ids]:
    """Return (needed, needer) pairs: the edges, and the dependencies that have no edge."""
    edges = graph.edges if edges is None else edges
    contract = np.flatnonzero(graph.has(Trait.MUST_RUN | Trait.PINNED) & (graph.scope != MAIN))
    contract = contract[graph.scope[contract] != contract].astype(np.int32)
    needed = np.concatenate([edges.src, graph.calls.src, graph.channels.src, contract])
    needer = np.concatenate([edges.dst, graph.calls.dst, graph.channels.dst, graph.scope[contract]])
    return needed, needer


def fan_in(graph: Graph, nodes: Mask, edges: Edges | None = None) -> Mask:
    """Select the nodes and all that they need, function bodies included."""
    needed, needer = dependencies(graph, edges)
    return reach(nodes, needer, needed)


def fan_out(graph: Graph, nodes: Mask) -> Mask:
    """Select the nodes and all that needs them, callers included."""
    return reach(nodes, *dependencies(graph))


def with_callers(graph: Graph, nodes: Mask, calls: Edges | None = None) -> Mask:
    """Select the nodes, the functions that hold them, and whatever names those, at any depth."""
    calls = graph.calls if calls is None else calls
    inner = np.flatnonzero(graph.scope != MAIN)
    return reach_along(nodes, (inner, graph.scope[inner]), (calls.src, calls.dst))


def rows_in_order(graph: Graph) -> dict[int, list[int]]:
    """Return each scope's rows in the file's order, with whatever a row needs moved before it.

    A node needs all that its bodies capture. A cycle is cut where the walk meets it.
    """
    owned = graph.calls[graph.has(Trait.NESTED)[graph.calls.src]]
    rows = np.flatnonzero(graph.alive & (graph.kind != Kind.FUNCTION))
    inner = rows[graph.scope[rows] != MAIN]
    needed = np.r_[graph.edges.src, owned.src, inner]
    needer = np.r_[graph.edges.dst, owned.dst, graph.scope[inner]]
    order = np.lexsort((needed, needer))
    needs = needed[order].tolist()
    bounds = needer[order].searchsorted(np.arange(graph.size + 1)).tolist()

    scopes, cursor, seen = graph.scope.tolist(), bounds[:-1], [False] * graph.size
    by_scope: dict[int, list[int]] = {}
    for start in rows.tolist():
        path = [] if seen[start] else [start]
        seen[start] = True
        while path:
            row = path[-1]
            if cursor[row] == bounds[row + 1]:
                if scopes[path.pop()] != row:
                    by_scope.setdefault(scopes[row], []).append(row)
                continue
            need = needs[cursor[row]]
            cursor[row] += 1
            if not seen[need]:
                seen[need] = True
                path.append(need)
    return by_scope
