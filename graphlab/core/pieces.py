"""A piece: the part of a graph that computes some tensors, cut out to run by itself."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from graphlab.core.columns import Mask
from graphlab.core.graph import MAIN, Graph, Tensor
from graphlab.core.traits import Trait
from graphlab.core.walks import fan_in


class Piece(NamedTuple):
    scope: int  # The body that it was cut from.
    nodes: Mask  # They form its main graph.
    bodies: Mask  # The functions that they call, with their rows.
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]


def cut_piece(graph: Graph, scope: int, outputs: Sequence[Tensor], stops: Mask) -> Piece:
    """Follow data edges back from tensors that `scope` can read, as far as the stops."""
    visible = np.isin(graph.scope, _enclosing(graph, scope))
    stops, edges = stops & visible, graph.edges
    edges = edges[~stops[edges.dst] & (edges.data | ~visible[edges.dst])]
    # A stop may have bodies of its own, which are no part of the piece.
    edges, cut = edges[~stops[edges.src]], edges[stops[edges.src]]
    reached = fan_in(graph, graph.mask([node for node, _ in outputs]) & ~stops, edges)
    cut = cut[reached[cut.dst]]
    inputs = {*map(Tensor, cut.src.tolist(), cut.src_port.tolist())}
    inputs |= {tensor for tensor in outputs if stops[tensor.node]}
    bodies = graph.inside(reached & (graph.scope == np.arange(graph.size)))
    return Piece(scope, reached & visible, bodies, sorted(inputs), outputs)


def _enclosing(graph: Graph, scope: int) -> list[int]:
    """Return the scope, and those around it whose values it may capture."""
    scopes = [scope]
    while scope != MAIN and graph.node_has(scope, Trait.NESTED):
        scope = int(graph.scope[graph.calls.dst[graph.calls.src == scope][0]])
        scopes.append(scope)
    return scopes
