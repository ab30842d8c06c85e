"""Writes that a step lost, or no longer orders. A run shows those only if the race goes badly."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from graphlab.core.columns import Ids, Mask, each_row
from graphlab.core.graph import Graph, Tensor
from graphlab.core.model import Model
from graphlab.core.reasons import Action
from graphlab.core.state import HANDS_ON_HANDLE
from graphlab.core.traits import RUNS_FUNCTIONS, Kind, Trait
from graphlab.core.walks import back_edges, components, reach, topological_rank, with_callers
from graphlab.verification.change import Change


class Race(NamedTuple):
    """Two later nodes that use the same state, and at least one of which writes it."""

    first: int
    second: int


def writers(graph: Graph) -> Mask:
    """Select the nodes that have an effect other than checking or printing, or calling one."""
    direct = graph.has(Trait.EFFECT) & ~graph.has(Trait.DEBUG_SINK | Trait.DEBUG_TAP)
    return with_callers(graph, direct & ~graph.mask(graph.calls.dst))


def lost_writes(change: Change, needed_before: Mask, needed_after: Mask) -> Ids:
    """Return the writes that the fetches caused and no longer do, though the state is still there.

    A write that was removed from the main graph, or with its body, may have been in a dead branch.
    """
    old, new = change.before.graph, change.after.graph
    still_needed = change.in_earlier(needed_after)
    lost = writers(old) & needed_before & ~still_needed & ~old.has(RUNS_FUNCTIONS)
    bypassed = change.decided(Action.BYPASSED)[: old.size] if change.decisions else False
    lost &= change.in_earlier(new.alive) | bypassed | old.inside(still_needed)
    intact = change.in_earlier(new.alive & ~change.redefined)
    if not lost.any():
        return np.flatnonzero(lost)
    holders, users = _state_users(change.before, lost)
    return np.unique(users[intact[holders] & lost[users]])


def lost_orders(change: Change, needed_before: Mask, needed_after: Mask) -> Iterator[Race]:
    """Yield the pairs of which the second had to wait for the first, and no longer has to."""
    old, new = change.before.graph, change.after.graph
    stays = needed_before & change.in_earlier(needed_after & ~change.redefined)
    writes = writers(old) & stays
    if not writes.any():
        return
    holders, users = _state_users(change.before, writes)
    holders, users = holders[stays[users]], users[stays[users]]
    nodes = np.unique(users).tolist()
    bit = {node: 1 << place for place, node in enumerate(nodes)}
    sharing: dict[int, int] = {}
    for holder, user in each_row(holders, users):
        sharing[holder] = sharing.get(holder, 0) | bit[user]
    writing = sum(bit[node] for node in nodes if writes[node])
    partner = change.difference.partner.tolist()
    above_old, above_new = _above(old, bit), _above(new, {partner[n]: bit[n] for n in nodes})
    for holder, user in each_row(holders, users):
        rivals = sharing[holder] if writes[user] else sharing[holder] & writing
        if lost := above_old[user] & ~above_new[partner[user]] & rivals:
            yield Race(partner[nodes[lost.bit_length() - 1]], partner[user])


def _state_users(model: Model, writes: Mask) -> tuple[Ids, Ids]:
    """Return (holder, user) pairs, for the variables and resources that these nodes are given."""
    graph, edges = model.graph, model.graph.edges
    is_ref = graph.ref_edges()
    may_hold = graph.has(Trait.STATEFUL) | graph.of_kind(Kind.ARGUMENT)
    may_hold &= graph.producers(edges.data) & ~graph.consumers(edges.data)
    handles = [
        node
        for node in np.flatnonzero(may_hold).tolist()
        if model.source.output_type(graph, Tensor(node)).dtype == "resource"
    ]
    holders = graph.mask(handles) | (may_hold & graph.producers(is_ref))
    # An identity of a mutable buffer is a read of it. One of a handle is the same handle.
    passes = graph.has(HANDS_ON_HANDLE)[edges.dst] & (edges.dst_port == 0)
    passes &= ~is_ref | ~graph.has(Trait.IDENTITY)[edges.dst]
    links = edges[passes]
    carries = reach(holders, links.src, links.dst)
    links, uses = links[carries[links.src]], edges[edges.data & carries[edges.src] & ~passes]
    group = components(graph.size, links.src, links.dst)
    holder_of = np.zeros(graph.size, int)
    holder_of[group[holders]] = np.flatnonzero(holders)
    held = holder_of[group[uses.src]]
    is_written = np.isin(held, held[writes[uses.dst]])
    return held[is_written], uses.dst[is_written]


def _above(graph: Graph, bit: dict[int, int]) -> list[int]:
    """By node: the bits of itself and of all that it waits for."""
    edges = graph.edges[~back_edges(graph)]
    edges = edges[np.argsort(topological_rank(graph.size, edges.src, edges.dst)[edges.dst])]
    bits = [bit.get(node, 0) for node in range(graph.size)]
    for src, dst in each_row(edges.src, edges.dst):
        bits[dst] |= bits[src]
    return bits
