"""Facts about each node's neighbours, which decide whether it can be bypassed."""

from typing import TypeVar

import numpy as np
import pandas as pd

from graphlab.core.columns import Ids, Mask
from graphlab.core.graph import Graph
from graphlab.core.model import Model
from graphlab.core.tables import describe_nodes
from graphlab.core.traits import Trait
from graphlab.support.arguments import takes

_Count = TypeVar("_Count", int, Ids)


def drives_control(graph: Graph) -> Mask:
    return graph.producers(graph.edges.control)


def driven_by_control(graph: Graph) -> Mask:
    return graph.consumers(graph.edges.control)


def connected_to_function(graph: Graph) -> Mask:
    """Only a call whose op is the function's name counts, not a PartitionedCall."""
    edges, is_call = graph.edges, graph.has(Trait.FUNCTION_OP)
    if not is_call.any():
        return is_call
    return graph.consumers(is_call[edges.src] & edges.data) | graph.producers(
        is_call[edges.dst] & edges.data
    )


def driven_by_another_device(graph: Graph) -> Mask:
    """Device strings are compared as written, as TensorFlow's passes do."""
    device = graph.device.codes
    if len(graph.device.values) == 1:
        return graph.mask([])
    return graph.consumers(device[graph.edges.src] != device[graph.edges.dst])


def receives_ref(graph: Graph) -> Mask:
    return graph.consumers(graph.ref_edges())


def driven_by_switch(graph: Graph) -> Mask:
    return graph.consumers(graph.has(Trait.SWITCH)[graph.edges.src] & graph.edges.data)


def feeds_merge(graph: Graph) -> Mask:
    return graph.producers(graph.has(Trait.MERGE)[graph.edges.dst])


def increases_edge_count(graph: Graph) -> Mask:
    return edge_growth(graph.count(graph.edges.dst), graph.count(graph.edges.src)) > 0


def edge_growth(fan_in: _Count, fan_out: _Count) -> _Count:
    """Return how many more edges it takes to join a node's inputs straight to its consumers."""
    return fan_in * fan_out - fan_in - fan_out


_PREDICATES = (
    drives_control,
    driven_by_control,
    connected_to_function,
    driven_by_another_device,
    receives_ref,
    driven_by_switch,
    feeds_merge,
    increases_edge_count,
)


@takes("Model")
def predicates(model: Model) -> pd.DataFrame:
    """Return the eight predicates of Grappler's graph rewriter, one row a node."""
    graph = model.graph
    nodes = np.flatnonzero(graph.ops)
    verdicts = {predicate.__name__: predicate(graph)[nodes] for predicate in _PREDICATES}
    return pd.DataFrame(describe_nodes(graph, nodes) | verdicts, index=pd.Index(nodes, name="id"))
