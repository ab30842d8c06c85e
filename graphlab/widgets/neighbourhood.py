"""Choosing the few nodes around one that a drawing has room for."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from graphlab.core.columns import Ids, Mask
from graphlab.core.editing.edit import join
from graphlab.core.graph import Graph
from graphlab.core.traits import Kind

Side = Literal["input", "consumer"]
_SIDES: tuple[Side, ...] = ("input", "consumer")
_AROUND_NODE = (6, 7)  # The most nodes at each distance, on each side.
_INTO_FUNCTION = (4, 4, 5, 5, 5, 5)
_MOST_STAND_INS = 3


class Link(NamedTuple):
    src: int
    dst: int
    kind: str  # "data", "control" or "call"


@dataclass
class Neighbourhood:
    """`folded` counts, in each graph, the neighbours of a node that were left out."""

    nodes: list[int]
    links: list[set[Link]] = field(default_factory=list)
    folded: dict[tuple[int, Side], list[int]] = field(default_factory=dict)


def neighbourhood(graphs: Sequence[Graph], centre: int, changed: Mask) -> Neighbourhood:
    """Walk outwards in all the graphs at once. Functions and changed nodes are left out last."""
    chosen = [centre]
    opened: dict[tuple[int, Side], list[Ids]] = {}
    is_function = graphs[-1].kind[centre] == Kind.FUNCTION
    for side in _SIDES:
        front = [centre]
        for room in _INTO_FUNCTION if is_function and side == "input" else _AROUND_NODE:
            offers = []
            for node in front:
                opened[node, side] = [neighbours(graph, node, side) for graph in graphs]
                found = np.setdiff1d(np.concatenate(opened[node, side]), chosen)
                is_plain = ~changed[found] & (graphs[-1].kind[found] != Kind.FUNCTION)
                offers.append(found[np.argsort(is_plain, kind="stable")][:room].tolist())
            in_turn = [o[turn] for turn in range(room) for o in offers if turn < len(o)]
            front = list(dict.fromkeys(in_turn))[:room]
            chosen += front
            front = [node for node in front if graphs[-1].kind[node] != Kind.FUNCTION]
    chosen += _stand_ins(graphs, centre, chosen)
    found_here = Neighbourhood(chosen, [_links(graph, chosen) for graph in graphs])
    for key, by_graph in opened.items():
        if any(counts := [len(np.setdiff1d(nodes, chosen)) for nodes in by_graph]):
            found_here.folded[key] = counts
    return found_here


def _stand_ins(graphs: Sequence[Graph], centre: int, chosen: list[int]) -> list[int]:
    """Return what the centre's consumers read instead of it, such as the twin it merged into."""
    gained = [
        np.setdiff1d(neighbours(graphs[-1], node, "input"), neighbours(graphs[0], node, "input"))
        for node in np.intersect1d(neighbours(graphs[0], centre, "consumer"), chosen)
    ]
    return list(np.setdiff1d(join(gained), chosen)[:_MOST_STAND_INS].tolist())


def neighbours(graph: Graph, node: int, side: Side) -> Ids:
    """A function is an input of its callers, and the ends of its body are its own inputs."""
    if not graph.holds(node):
        return np.array([], np.int32)
    edges, calls = graph.edges, graph.calls
    if side == "consumer":
        found = [edges.dst[edges.src == node], calls.dst[calls.src == node]]
        return np.unique(np.concatenate([*found, graph.scope[[node] * _is_result(graph, node)]]))
    if graph.kind[node] == Kind.FUNCTION:
        body = np.flatnonzero((graph.scope == node) & graph.alive)
        return np.setdiff1d(body, np.r_[edges.src[graph.scope[edges.src] == node], node])
    return np.unique(np.r_[edges.src[edges.into(node)], calls.src[calls.dst == node]])


def _is_result(graph: Graph, node: int) -> bool:
    return bool(graph.kind[node] == Kind.RESULT and graph.scope[node] >= 0)


def _links(graph: Graph, chosen: list[int]) -> set[Link]:
    alive = [node for node in chosen if graph.holds(node)]
    links = set()
    for node in alive:
        edges = graph.edges[graph.edges.into(node)]
        edges = edges[np.isin(edges.src, alive)]
        for src, is_control in zip(edges.src.tolist(), edges.control, strict=True):
            links.add(Link(src, node, "control" if is_control else "data"))
        is_function = graph.kind[node] == Kind.FUNCTION
        implicit = neighbours(graph, node, "input") if is_function else graph.callees(node).values()
        links |= {Link(int(src), node, "call") for src in set(alive).intersection(implicit)}
    return links
