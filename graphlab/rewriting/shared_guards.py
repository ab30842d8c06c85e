"""Guards and reasons that several passes need.

Some verdicts depend on which other nodes go at the same time. Their predicates take those as
`going`, which by default is every node that only hands on a value.
"""

import numpy as np

from graphlab.analysis import removal_cost
from graphlab.core.columns import Ids, Mask, pair_keys
from graphlab.core.dataflow import only_hands_on
from graphlab.core.editing.edit import Edit
from graphlab.core.editing.forwarding import data_sources, repeated_controls
from graphlab.core.graph import Graph
from graphlab.core.model import Model
from graphlab.core.ordering import always_ready, port_sensitive
from graphlab.core.reasons import Guard, Reason
from graphlab.core.traits import RUNS_FUNCTIONS, Kind, Trait
from graphlab.core.walks import reach
from graphlab.support.notes import Note, Option

REPEATED_CONTROL = Reason("repeated_control", "It waited for a node that is already an input.")

GRADIENTS_DIFFER = Note(
    "gradients_differ",
    "Outputs are the same, but gradients taken from this graph afterwards differ. Load with {keep} "
    "to keep them.",
    keep=Option("non_differentiable_rewrites", False),
)
_CUSTOM_GRADIENT_NOTE = Note(
    "gradients_removed", "Custom gradients were removed. {effect}", effect=GRADIENTS_DIFFER
)


def keeps_gradient(model: Model) -> Mask:
    return model.graph.has(Trait.CUSTOM_GRADIENT) & (not model.non_differentiable_rewrites)


def note_lost_gradients(edit: Edit, going: Mask) -> Edit:
    lost = going & edit.model.graph.has(Trait.CUSTOM_GRADIENT)
    return edit.note(_CUSTOM_GRADIENT_NOTE) if lost.any() else edit


def distinct_inputs(model: Model, repeated: Mask | None = None) -> Ids:
    """By node: the number of its inputs, without the control inputs that are `repeated`."""
    graph = model.graph
    if repeated is None:
        repeated = repeated_controls(graph, graph.edges, model.port_sensitive)
    return graph.count(graph.edges.dst[~repeated])


def increases_edge_count(model: Model, fan_in: Ids | None = None) -> Mask:
    """Like Grappler, count a node's inputs without repeats, but its consumers with them."""
    graph = model.graph
    if not model.source.has_control_edges:
        return graph.mask([])
    fan_in = distinct_inputs(model) if fan_in is None else fan_in
    return removal_cost.edge_growth(fan_in, graph.count(graph.edges.src)) > 0


def anchors_control(model: Model, going: Mask | None = None, of: Mask | None = None) -> Mask:
    """Select the awaited nodes that stand for one output `of` a port-sensitive node."""
    graph = model.graph
    producers = port_sensitive(model) if of is None else of
    if not (producers.any() and graph.edges.control.any()):
        return graph.mask([])
    return removal_cost.drives_control(graph) & _reads_through(
        graph, _or_all(graph, going), producers
    )


def hands_waits_to(model: Model, consumers: Mask, going: Mask | None = None) -> Mask:
    """Select the nodes from which one of the consumers would inherit control inputs."""
    graph, edges = model.graph, model.graph.edges
    if not (model.source.has_control_edges and consumers.any()):
        return graph.mask([])
    going = _or_all(graph, going)
    waits = graph.consumers(
        edges.control | ((edges.dst_port > 0) & ~always_ready(graph).take(edges.src))
    )
    feeding = graph.producers(consumers.take(edges.dst) & edges.data)
    return _along(graph, going, waits & going) & feeding


def feeds_merge(model: Model, going: Mask | None = None) -> Mask:
    return hands_waits_to(model, model.graph.has(Trait.MERGE), going)


def feeds_body(model: Model, going: Mask | None = None) -> Mask:
    return hands_waits_to(model, model.graph.has(RUNS_FUNCTIONS), going)


def feeds_result(model: Model, going: Mask | None = None) -> Mask:
    return hands_waits_to(model, model.graph.of_kind(Kind.RESULT), going)


def _or_all(graph: Graph, going: Mask | None) -> Mask:
    return only_hands_on(graph) if going is None else going


def _reads_through(graph: Graph, going: Mask, producers: Mask) -> Mask:
    """Select the nodes of `going` that get a value from the producers, maybe through each other."""
    edges = graph.edges
    return _along(graph, going, graph.consumers(producers.take(edges.src) & edges.data) & going)


def _along(graph: Graph, going: Mask, first: Mask) -> Mask:
    if not first.any():
        return first
    inner = graph.edges[going.take(graph.edges.src) & going.take(graph.edges.dst)]
    return reach(first, inner.src, inner.dst)


def names_output(model: Model, going: Mask | None = None) -> Mask:
    """Select the nodes that a named output needs as its producer, if all of `going` went.

    Such an output renames the tensor that it reads. That tensor must come from an op of the same
    body, and no other output or root may have claimed it.
    """
    graph, edges = model.graph, model.graph.edges
    if not (is_output := graph.has(Trait.NAMED_OUTPUT)).any():
        return is_output
    outputs = np.flatnonzero(is_output[edges.dst])
    going = _or_all(graph, going)
    # An output cannot claim a tensor through the node that names another output.
    is_behind = _reads_through(graph, going, graph.mask(edges.src[outputs]))
    outputs = outputs[np.lexsort((is_behind[edges.src[outputs]], going[edges.src[outputs]]))]
    source: Ids = data_sources(graph, edges, going)[outputs]
    producer = edges.src[source]
    _, first = np.unique(pair_keys(producer, edges.src_port[source]), return_index=True)
    is_free = graph.ops[producer] & (graph.scope[producer] == graph.scope[edges.dst[outputs]])
    is_free &= ~model.rooted[producer]
    return graph.mask(edges.src[np.delete(outputs, first[is_free[first]])]) & going


RECEIVES_REF = Guard(
    "receives_ref",
    "It reads a variable by reference, so its readers could see a later write.",
    lambda model: removal_cost.receives_ref(model.graph),
)
FEEDS_MERGE = Guard(
    "feeds_merge", "It feeds a Merge, which treats control inputs differently.", feeds_merge
)
FEEDS_BODY = Guard(
    "feeds_body",
    "Its waits hold back one input of a call, branch or loop, and would hold back the whole body.",
    feeds_body,
)
INCREASES_EDGE_COUNT = Guard(
    "increases_edge_count",
    "Joining its inputs to its consumers would take more edges than it has.",
    increases_edge_count,
)
FEEDS_RESULT = Guard(
    "feeds_result",
    "It waits for other nodes and is its function's result, which can only name a value.",
    feeds_result,
    required=True,
)
NAMES_OUTPUT = Guard(
    "names_output",
    "It gives an output its name, and the value it hands on already has a name that must stay.",
    names_output,
    required=True,
)
ANCHORS_CONTROL = Guard(
    "anchors_control",
    "Others wait for it, and a control edge cannot name the branch, feed or call output it reads.",
    anchors_control,
)
CUSTOM_GRADIENT = Guard(
    "custom_gradient",
    "It has a gradient of its own, and the model was loaded to stay differentiable.",
    keeps_gradient,
)
