"""Guards and reasons that several passes need."""

import numpy as np

from graphlab.core.columns import Ids, Mask, pair_keys
from graphlab.core.editing.forwarding import data_sources
from graphlab.core.graph import Graph
from graphlab.core.model import Model
from graphlab.core.reasons import Guard, Reason
from graphlab.core.traits import Kind, Trait
from graphlab.core.walks import reach

REPEATED_CONTROL = Reason("repeated_control", "It waited for a node that is already an input.")

RECEIVES_REF = Guard(
    "receives_ref", "It reads a variable by reference, so its readers could see a later write."
)
FEEDS_MERGE = Guard("feeds_merge", "It feeds a Merge, which treats control inputs differently.")
INCREASES_EDGE_COUNT = Guard(
    "increases_edge_count", "Joining its inputs to its consumers would take more edges than it has."
)
FEEDS_RESULT = Guard(
    "feeds_result",
    "It waits for other nodes and is its function's result, which can only name a value.",
    required=True,
)
NAMES_OUTPUT = Guard(
    "names_output",
    "It gives an output its name, and the value it hands on already has a name that must stay.",
    required=True,
)
ANCHORS_CONTROL = Guard(
    "anchors_control",
    "Other nodes wait for it, and a control edge cannot name the branch or fed value it reads.",
)


def carries_control(graph: Graph, going: Mask) -> Mask:
    """Select the nodes whose readers would inherit control inputs if all of `going` went."""
    edges = graph.edges
    is_ready = graph.has(Trait.CONSTANT) & ~graph.mask(edges.dst)
    waits = graph.consumers(edges.control | ((edges.dst_port > 0) & ~is_ready[edges.src]))
    return _along(graph, going, waits & going)


def reads_through(graph: Graph, going: Mask, producers: Mask) -> Mask:
    """Select the nodes of `going` that get a value from the producers, maybe through each other."""
    edges = graph.edges
    return _along(graph, going, graph.consumers(producers[edges.src] & edges.data) & going)


def _along(graph: Graph, going: Mask, first: Mask) -> Mask:
    if not first.any():
        return first
    inner = graph.edges[going[graph.edges.src] & going[graph.edges.dst]]
    return reach(first, inner.src, inner.dst)


def feeds(graph: Graph, consumers: Mask) -> Mask:
    return graph.producers(consumers[graph.edges.dst] & graph.edges.data)


def feeds_result(graph: Graph, going: Mask) -> Mask:
    return feeds(graph, graph.of_kind(Kind.RESULT)) & carries_control(graph, going)


def names_output(model: Model, going: Mask) -> Mask:
    """Select the nodes that a named output needs as its producer, if all of `going` went.

    Such an output renames the tensor that it reads. That tensor must come from an op of the same
    body, and no other output or root may have claimed it.
    """
    graph, edges = model._graph, model._graph.edges
    outputs = np.flatnonzero(graph.has(Trait.NAMED_OUTPUT)[edges.dst])
    if not outputs.size:
        return np.zeros_like(going)
    # An output cannot claim a tensor through the node that names another output.
    is_behind = reads_through(graph, going, graph.mask(edges.src[outputs]))
    outputs = outputs[np.lexsort((is_behind[edges.src[outputs]], going[edges.src[outputs]]))]
    source: Ids = data_sources(graph, edges, going)[outputs]
    producer = edges.src[source]
    _, first = np.unique(pair_keys(producer, edges.src_port[source]), return_index=True)
    is_free = graph.ops[producer] & (graph.scope[producer] == graph.scope[edges.dst[outputs]])
    is_free &= np.isin(np.arange(len(outputs)), first) & ~graph.mask(model._roots["id"])[producer]
    return graph.mask(edges.src[outputs[~is_free]]) & going
