"""What a model is kept for: its likely outputs, and which root keeps which node alive."""

from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
import pyarrow.compute as pc
import scipy

from graphlab import ops
from graphlab.core.columns import NONE, Ids, Mask, int32
from graphlab.core.graph import MAIN, Graph, Tensor
from graphlab.core.model import Model
from graphlab.core.roots import INFERRED, USER
from graphlab.core.traits import CONTROL_FLOW, RUNS_FUNCTIONS, Kind, Trait
from graphlab.core.walks import (
    adjacency,
    back_edges,
    dependencies,
    fan_out,
    follow,
    longest_paths,
    reach,
)
from graphlab.support.arguments import takes

_SUGGESTIONS = 10
_OUTPUT_WORDS = r"(output|predict|prob|logit|softmax|score|loss|accuracy)[^/]*$"
_HANDLES = ("resource", "variant")
_NOT_AN_OUTPUT = (
    Trait.CONSTANT
    | Trait.NO_OP
    | Trait.PLACEHOLDER
    | Trait.VARIABLE
    | Trait.DEBUG_SINK
    | CONTROL_FLOW
) & ~(Trait.MERGE | Trait.EXIT)
DEFAULT_SIGNATURE = "serving_default"

# What TensorFlow's own libraries call the nodes that they add around a model.
_BOOKKEEPING = r"(^|/)(gradients|save|report_uninitialized_\w+)(_\d+)?/|/Initializer/"
_KNOWN: WeakKeyDictionary[Model, tuple[Ids, Mask]] = WeakKeyDictionary()


@takes("Model")
def likely_outputs(model: Model) -> list[str]:
    """Suggest tensors to fetch, best first: the file's outputs, then the forward pass's ends."""
    graph, roots = model.graph, model.root_table
    if (results := graph.of_kind(Kind.RESULT) & (graph.scope == MAIN)).any():
        return _tensor_names(model, np.flatnonzero(results)[:_SUGGESTIONS])
    stated = roots[(roots["role"] == "fetch") & ~roots["source"].isin([USER, INFERRED])]
    stated = stated[~stated["training"]]
    stated = stated.iloc[np.argsort(stated["source"] != DEFAULT_SIGNATURE, kind="stable")]
    names = [*stated["name"], *_tensor_names(model, _forward_ends(model))]
    return list(dict.fromkeys(names))[:_SUGGESTIONS]


def _forward_ends(model: Model) -> Ids:
    graph, edges = model.graph, model.graph.edges
    in_use = graph.ops & (graph.scope == MAIN) & ~bookkeeping(model)
    in_use &= ~model.in_role("init", "save", "restore", "queue")
    forward = in_use & ~graph.has(_NOT_AN_OUTPUT) & ~_inside_control_flow(graph)
    forward &= ~model.source.dialect.select(graph, ops.Measure)
    continues = graph.producers(
        in_use[edges.dst] & edges.data & ~graph.has(Trait.DEBUG_SINK)[edges.dst]
    )
    from_input = fan_out(graph, graph.has(Trait.PLACEHOLDER | Trait.OPTIONAL_INPUT))
    is_named = np.asarray(pc.match_substring_regex(graph.name, _OUTPUT_WORDS, ignore_case=True))
    ends = np.flatnonzero(forward & ((~continues & ~_by_products(graph)) | is_named))
    # Ends of what the inputs feed come first, then telling names, then later nodes.
    order = np.lexsort((-ends, continues[ends], ~is_named[ends], ~from_input[ends]))
    shortlist = ends[order][: 5 * _SUGGESTIONS]
    if from_input[shortlist].any():
        shortlist = shortlist[from_input[shortlist]]
    return int32([node for node in shortlist.tolist() if _has_value(model, node)])


def bookkeeping(model: Model) -> Mask:
    """Select what trains, initializes, saves or summarizes, by structure and by customary name."""
    graph = model.graph
    named: Mask = np.asarray(pc.match_substring_regex(graph.name, _BOOKKEEPING, ignore_case=True))
    summaries = model.source.dialect.select(graph, ops.WriteSummary)
    return named | summaries | fan_out(graph, _variable_writers(graph))


def _inside_control_flow(graph: Graph) -> Mask:
    """Select the nodes in a loop, which cannot be fetched, and in a branch, which may not run."""
    outside = np.zeros(graph.size, bool)
    if not graph.has(Trait.SWITCH).any():
        return outside
    closes_loop = back_edges(graph)
    edges, loop_merges = graph.edges[~closes_loop], graph.consumers(closes_loop)
    loop_switches = graph.consumers(loop_merges[graph.edges.src] & (graph.edges.dst_port == 0))
    opens = graph.has(Trait.ENTER) | (graph.has(Trait.SWITCH) & ~loop_switches)
    closes = graph.has(Trait.EXIT) | (graph.has(Trait.MERGE) & ~loop_merges)
    return longest_paths(outside, edges, (opens.astype(int) - closes)[edges.dst]) > 0


def _has_value(model: Model, node: int) -> bool:
    graph, source = model.graph, model.source
    if source.output_count(graph, node) == 0:
        return False
    return source.output_type(graph, Tensor(node)).dtype not in _HANDLES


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


def _tensor_names(model: Model, nodes: Ids) -> list[str]:
    return [model.source.tensor_name(model.graph, Tensor(node)) for node in nodes.tolist()]


# Which root keeps which node alive.


@takes("Model")
def kept_alive(model: Model) -> pd.DataFrame:
    """Return `roots` with `alone`: the nodes that this root's node needs, and no other root."""
    graph, (keeper, is_shared) = model.graph, keepers(model)
    alone = graph.count(keeper[(keeper != NONE) & ~is_shared & graph.ops])
    return model.roots.assign(alone=alone[model.roots["id"]])


def keepers(model: Model) -> tuple[Ids, Mask]:
    """By node: the nearest root that needs it, or NONE; and whether another root does too."""
    if model not in _KNOWN:
        size, roots = model.graph.size, np.flatnonzero(model.entry_points)
        needed, needer = dependencies(model.graph)
        walk = adjacency(size + 1, np.r_[needer, np.full_like(roots, size)], np.r_[needed, roots])
        parent = scipy.sparse.csgraph.breadth_first_order(walk, size)[1][:size]
        keeper = follow(np.where((parent < 0) | (parent == size), np.arange(size), parent))
        keeper[parent < 0] = NONE
        # A second root's path to a node must cross from one keeper's nodes to another's.
        crosses = (keeper[needer] != NONE) & (keeper[needer] != keeper[needed])
        _KNOWN[model] = keeper, reach(model.graph.mask(needed[crosses]), needer, needed)
    return _KNOWN[model]
