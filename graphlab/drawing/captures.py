"""An ONNX body may read a value of the graph around it. On the map, its caller reads it."""

from dataclasses import replace

import numpy as np

from graphlab.core.columns import NONE
from graphlab.core.graph import MAIN, Graph


def lift_captures(graph: Graph) -> Graph:
    """Return the graph with each edge into a body ending at the node, outside, that runs it."""
    edges, scope = graph.edges, graph.scope
    rows = np.flatnonzero(scope[edges.src] != scope[edges.dst])
    if not len(rows):
        return graph
    caller = np.full(graph.size, NONE)
    caller[graph.calls.src] = graph.calls.dst
    dst = edges.dst.copy()
    for _ in range(len(graph.calls)):  # Each round lifts them out of one body.
        body = scope[dst[rows]]
        rows = rows[(body != scope[edges.src[rows]]) & (body != MAIN) & (caller[body] != NONE)]
        if not len(rows):
            break
        dst[rows] = caller[scope[dst[rows]]]
    return replace(graph, edges=replace(edges, dst=dst).in_input_order())
