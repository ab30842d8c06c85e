"""One graph with every node that a trace ever held, so that all its steps share a layout."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from graphlab.core.columns import Edges, Labels
from graphlab.core.graph import Graph
from graphlab.pipeline.trace import Trace


def every_node(trace: Trace) -> Graph:
    """Return the input's graph, with each added node as it was when its step added it."""
    whole = trace[0].model._graph
    for before, after in pairwise(step.model._graph for step in trace):
        if after.size > before.size:
            whole = _with_added(whole, after)
    return whole


def _with_added(graph: Graph, later: Graph) -> Graph:
    first = graph.size

    def with_new(old: Edges, new: Edges) -> Edges:
        return Edges.concat([old, new[(new.src >= first) | (new.dst >= first)]]).in_input_order()

    return replace(
        later,
        op=Labels(np.r_[graph.op.codes, later.op.codes[first:]], later.op.values),
        kind=np.r_[graph.kind, later.kind[first:]],
        traits=np.r_[graph.traits, later.traits[first:]],
        alive=np.r_[graph.alive, later.alive[first:]],
        edges=with_new(graph.edges, later.edges),
        calls=with_new(graph.calls, later.calls),
    )
