"""Guessing a model's outputs, for files that name none."""

import re

import numpy as np
import pyarrow.compute as pc

from graphlab.core.columns import Ids, Mask
from graphlab.core.graph import MAIN, Graph, Tensor
from graphlab.core.model import Model
from graphlab.core.traits import CONTROL_FLOW, RUNS_FUNCTIONS, Kind, Trait
from graphlab.core.walks import fan_out, reach
from graphlab.support.arguments import takes

_SUGGESTIONS = 10
_OUTPUT_WORDS = re.compile(
    r"(output|predict|prob|logit|softmax|score|loss|accuracy)[^/]*$", re.IGNORECASE
)
_BOOKKEEPING_WORDS = re.compile(
    r"(^|/)(gradients|save|report_uninitialized_\w+)(_\d+)?/|/Initializer/", re.IGNORECASE
)
_NOT_AN_OUTPUT = (
    Trait.CONSTANT
    | Trait.NO_OP
    | Trait.PLACEHOLDER
    | Trait.VARIABLE
    | Trait.DEBUG_SINK
    | Trait.SHAPE
    | CONTROL_FLOW
) & ~(Trait.MERGE | Trait.EXIT)


@takes("Model")
def likely_outputs(model: Model) -> list[str]:
    """Suggest tensors to fetch, best first: the ends of the forward computation."""
    graph, edges = model._graph, model._graph.edges
    if (results := graph.of_kind(Kind.RESULT) & (graph.scope == MAIN)).any():
        return _tensor_names(model, np.flatnonzero(results)[:_SUGGESTIONS])

    in_main = graph.ops & (graph.scope == MAIN)
    in_use = in_main & ~bookkeeping(graph)
    forward = in_use & ~graph.has(_NOT_AN_OUTPUT)
    continues = graph.producers(
        in_use[edges.dst] & edges.data & ~graph.has(Trait.DEBUG_SINK)[edges.dst]
    )
    from_input = fan_out(graph, graph.has(Trait.PLACEHOLDER | Trait.OPTIONAL_INPUT))
    is_named = _matching(graph, _OUTPUT_WORDS)
    ends = np.flatnonzero(forward & ((~continues & ~_by_products(graph)) | is_named))
    # Ends of what the inputs feed come first, then telling names, then later nodes.
    order = np.lexsort((-ends, continues[ends], ~is_named[ends], ~from_input[ends]))
    shortlist = ends[order][: 5 * _SUGGESTIONS]
    if from_input[shortlist].any():
        shortlist = shortlist[from_input[shortlist]]
    has_value = [model._source.output_count(graph, node) != 0 for node in shortlist.tolist()]
    return _tensor_names(model, shortlist[np.array(has_value, bool)][:_SUGGESTIONS])


def bookkeeping(graph: Graph) -> Mask:
    """Select what trains, initializes, saves or summarizes, by structure and by customary name."""
    named = _matching(graph, _BOOKKEEPING_WORDS) | graph.op.where(re.compile("Summary").search)
    return named | fan_out(graph, _variable_writers(graph))


def _by_products(graph: Graph) -> Mask:
    """Select a cond's markers of its branches, and the new values of variables."""
    edges = graph.edges
    pivots = graph.has(Trait.IDENTITY) & graph.consumers(graph.has(Trait.SWITCH)[edges.src])
    return pivots | graph.producers(_variable_writers(graph)[edges.dst] & edges.data)


def _variable_writers(graph: Graph) -> Mask:
    """Select the nodes that write a variable: those that train or initialize it."""
    edges = graph.edges
    handed_on = edges[graph.has(Trait.SWITCH | Trait.ENTER)[edges.dst] & (edges.dst_port == 0)]
    handles = reach(graph.has(Trait.VARIABLE), handed_on.src, handed_on.dst)
    is_writer = graph.has(Trait.EFFECT) & ~graph.has(RUNS_FUNCTIONS | Trait.UNKNOWN)
    is_writer &= ~graph.has(Trait.DEBUG_SINK | Trait.DEBUG_TAP)
    return is_writer & graph.consumers(handles[edges.src] & (edges.dst_port == 0))


def _matching(graph: Graph, pattern: re.Pattern[str]) -> Mask:
    return np.asarray(pc.match_substring_regex(graph.name, pattern.pattern, ignore_case=True))


def _tensor_names(model: Model, nodes: Ids) -> list[str]:
    return [model._source.tensor_name(model._graph, Tensor(node)) for node in nodes.tolist()]
