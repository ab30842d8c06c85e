"""Keeping nodes inside the Enter-and-Exit loops that they are meant for."""

import numpy as np

from graphlab.core.columns import NONE
from graphlab.core.graph import Graph
from graphlab.core.source import Source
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


def crossed_frames(graph: Graph, source: Source) -> tuple[int, int, int] | None:
    """Return a node and two of its inputs that are in different loops, if there is such a node.

    A value gets into a loop through an Enter alone, and out through an Exit.
    """
    enters, exits = graph.has(Trait.ENTER).tolist(), graph.has(Trait.EXIT).tolist()
    if not any(enters):
        return None
    edges, forward = graph.edges, graph.edges[~back_edges(graph)]
    any_input = np.full(graph.size, NONE)
    any_input[forward.dst] = forward.src
    frames: dict[int, tuple[object, ...]] = {}  # The names of the loops around a node's outputs.
    order = execution_order(graph)
    for node, src in zip(order.tolist(), any_input[order].tolist(), strict=True):
        frame = frames.get(src, ())
        if enters[node]:
            frame = (*frame, source.attributes(graph, node).get("frame_name"))
        frames[node] = frame[:-1] if exits[node] else frame
    for dst, src, other in zip(
        *(ids.tolist() for ids in (edges.dst, edges.src, any_input[edges.dst])), strict=True
    ):
        if frames.get(src, ()) != frames.get(other, ()):
            return dst, src, other
    return None
