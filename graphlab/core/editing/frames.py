"""Keeping a node without inputs inside the Enter-and-Exit loop that it is meant for."""

from graphlab.core.columns import NONE
from graphlab.core.graph import Graph
from graphlab.core.traits import Trait
from graphlab.core.walks import back_edges, execution_order


def frame_anchors(graph: Graph) -> dict[int, int]:
    """By node in a loop: a node of its frame that runs in every turn, and that it follows.

    That is a Merge at the loop's head, or else an Enter.
    """
    if not graph.has(Trait.ENTER).any():
        return {}
    closes_loop = back_edges(graph)
    edges = graph.edges[~closes_loop]
    heads = set(graph.edges.dst[closes_loop].tolist())
    anchors: dict[int, int] = {}
    outside: dict[int, int] = {}  # By anchor: an anchor of the frame around its own.
    for node in execution_order(graph).tolist():
        found = [anchors[src] for src in edges.src[edges.into(node)].tolist() if src in anchors]
        anchor = next((each for each in found if each in heads), found[0] if found else NONE)
        if graph.node_has(node, Trait.ENTER):
            outside[node], anchor = anchor, node
        elif node in heads:
            outside[node], anchor = outside.get(anchor, NONE), node
        elif graph.node_has(node, Trait.EXIT):
            anchor = outside.get(anchor, NONE)
        if anchor != NONE:
            anchors[node] = anchor
    return anchors
