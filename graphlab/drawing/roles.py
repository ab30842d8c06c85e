"""What a node is on the map: its op's family, a weight to fold away, or a chore to set aside."""

from collections.abc import Sequence

import numpy as np
import pyarrow.compute as pc

from graphlab import ops
from graphlab.core.columns import NONE, Ids, Mask
from graphlab.core.graph import MAIN, Graph, Tensor
from graphlab.core.model import Model
from graphlab.core.roots import INFERRED
from graphlab.core.traits import CONTROL_FLOW, RUNS_FUNCTIONS, Kind, Trait
from graphlab.core.walks import follow, reach
from graphlab.drawing.paths import Paths

CHORES = ("Training", "Initializers", "Saving", "Summaries", "Assignments", "Unread")
_MOST_READERS = 4  # Of a node that belongs to one layer.
_UNARY_STEPS = 2  # As in weight, read, Cast.
_SHAPE_STEPS = 4  # As in Shape, Gather, Mul, Unsqueeze, Concat.


def families(model: Model, graph: Graph) -> Ids:
    """By node: its position in `ops.Family`, or NONE. A call has its body's most telling."""
    table, places = model.source.dialect.table, {f: n for n, f in enumerate(ops.Family)}
    found = [table[op].meaning.family if op in table else None for op in graph.op.values]
    codes: Ids = np.array([places[f] if f else NONE for f in found], np.int8)[graph.op.codes]
    codes[graph.has(Trait.BRANCH | Trait.LOOP | Trait.SWITCH | Trait.MERGE)] = places[
        ops.Family.CONTROL_FLOW
    ]
    is_call = graph.has(Trait.CALL)
    codes[is_call | ~graph.ops] = NONE
    if is_call.any():
        inner, calls = (
            np.flatnonzero(graph.scope != MAIN),
            graph.calls[is_call[graph.calls.dst]],
        )
        src, dst = np.r_[inner, calls.src], np.r_[graph.scope[inner], calls.dst]
        for place in reversed(places.values()):
            codes[reach((codes == place) & ~is_call, src, dst) & is_call] = place
    return codes


def weights(model: Model, graph: Graph) -> Mask:
    """Select constants, weights and variables, and the unary ops that prepare them."""
    edges = graph.edges[graph.edges.data]
    found = graph.has(Trait.CONSTANT | Trait.VARIABLE) | graph.of_kind(Kind.WEIGHT)
    original = model.graph
    for node in np.flatnonzero(original.of_kind(Kind.ARGUMENT)).tolist():
        found[node] = model.source.output_type(original, Tensor(node)).dtype == "resource"
    is_handle = graph.mask(edges.src[graph.has(Trait.VARIABLE_READ)[edges.dst]])
    found |= graph.has(Trait.PLACEHOLDER) & (is_handle | ~graph.mask(graph.edges.src))
    unary = _only_computes(graph) & (graph.count(edges.dst) == 1)
    for _ in range(_UNARY_STEPS):
        found |= unary & graph.mask(edges.dst[found[edges.src]])
    return found & ~_interface(model, graph)


def glue(model: Model, graph: Graph, is_weight: Mask) -> Mask:
    """Select the arithmetic on shapes, and the Identity and NoOp that lead up to a result.

    An Identity that a pass added, as inlining does where a result was, counts as one of those.
    """
    edges = graph.edges[graph.edges.data]
    found, computes = _meaning(model, graph, ops.Measure), _only_computes(graph)
    for _ in range(_SHAPE_STEPS):
        reads_more = graph.mask(edges.dst[~(found | is_weight)[edges.src]])
        found |= computes & graph.mask(edges.dst[found[edges.src]]) & ~reads_more
    before_result = graph.mask(edges.src[graph.of_kind(Kind.RESULT)[edges.dst]])
    before_result[model.graph.size :] = True
    hands_on = graph.has(Trait.IDENTITY) & before_result & (graph.count(edges.src) == 1)
    found |= hands_on | (graph.has(Trait.NO_OP) & graph.producers(hands_on[graph.edges.dst]))
    return found & ~_interface(model, graph)


def shared_helpers(final: Graph) -> Mask:
    """Select what rewrites added for many layers at once, such as a mask. It is of none of them."""
    edges = final.edges[final.edges.data]
    is_helper = final.mask(list(final.made_for)) & _only_computes(final)
    is_shared = is_helper & (final.count(edges.src) > _MOST_READERS)
    edges = edges[is_helper[edges.src]]
    return reach(is_shared, edges.dst, edges.src)


def _only_computes(graph: Graph) -> Mask:
    acts = graph.has((CONTROL_FLOW & ~Trait.ENTER) | RUNS_FUNCTIONS | Trait.OPTIONAL_INPUT)
    acts |= graph.has(Trait.STATEFUL) & ~graph.has(Trait.VARIABLE_READ)
    return graph.ops & ~acts


def hosts(graph: Graph, folds: Mask, chore: Ids, last_resort: Mask | None = None) -> Ids:
    """By node: the reader that it folds into, or itself. The network's first reader has it."""
    edges, nodes = graph.edges, np.arange(graph.size)
    rows = folds[edges.src] & (edges.data | graph.has(Trait.NO_OP)[edges.src])
    rows &= graph.scope[edges.src] == graph.scope[edges.dst]
    rows &= chore[edges.src] == chore[edges.dst]
    if last_resort is not None:
        has_another = graph.mask(edges.src[rows & ~last_resort[edges.dst]])
        rows &= ~(last_resort[edges.dst] & has_another[edges.src])
    first = np.full(graph.size, graph.size)
    np.minimum.at(first, edges.src[rows], edges.dst[rows].astype(first.dtype))
    host = follow(np.where(first < graph.size, first, nodes))
    return np.where(host[host] == host, host, nodes)  # Weights in a cycle have no reader to end at.


def first_uses(graph: Graph, is_weight: Mask, chore: Ids) -> Ids:
    """By node: itself, or for arithmetic on weights alone, the node where that meets the data."""
    edges = graph.edges[graph.edges.data]
    is_data = reach(~is_weight & ~graph.mask(edges.dst), edges.src, edges.dst)
    use = hosts(graph, ~is_data, chore)
    return np.where(is_data[use], use, np.arange(graph.size))


def chores(model: Model, graph: Graph, paths: Paths, is_weight: Mask) -> Ids:
    """By node: its position in CHORES, or NONE for a part of the network."""
    in_main = graph.alive & (graph.scope == MAIN)
    edges = graph.edges[in_main[graph.edges.dst]]
    data = edges[edges.data]
    seeds = [seed & in_main for seed in _seeds(model, graph, paths, is_weight)]
    is_seed = np.logical_or.reduce(seeds)
    inputs = graph.has(Trait.PLACEHOLDER) | graph.of_kind(Kind.INPUT)
    inputs |= _meaning(model, graph, ops.NextBatch)
    from_input = reach(inputs & in_main & ~is_seed & ~is_weight, data.src, data.dst)

    # What follows from a chore is part of it, but the network may wait for one or read its result.
    chore = np.full(graph.size, NONE, np.int8)
    for index, seed in enumerate(seeds):
        is_training = CHORES[index] == "Training"
        onward = edges[~from_input[edges.dst] | (edges.data & is_training)]
        onward = onward[~is_weight[onward.dst]]
        chore[reach(seed, onward.src, onward.dst) & (chore == NONE) & (seed | ~is_seed)] = index

    # So is what only chores need, unless it follows from the model's inputs.
    rest = in_main & (chore == NONE)
    is_value = graph.has(Trait.CONSTANT | Trait.VARIABLE | Trait.VARIABLE_READ | Trait.IDENTITY)
    unread = is_weight & (is_value | graph.has(Trait.PLACEHOLDER) | graph.of_kind(Kind.WEIGHT))
    ends = (~graph.mask(edges.src) & ~unread) | _interface(model, graph)
    ends |= from_input if from_input.any() else ~is_weight & (chore == 0).any()
    within = edges[rest[edges.src]]
    network = reach(rest & ends, within.dst, within.src)
    if not network.any():
        return np.full(graph.size, NONE, np.int8)
    spare = rest & ~network
    within = edges[spare[edges.src]]
    for index in range(len(seeds)):
        chore[reach(chore == index, within.dst, within.src) & (chore == NONE)] = index
    chore[spare & (chore == NONE)] = CHORES.index("Unread")
    return chore


def _seeds(model: Model, graph: Graph, paths: Paths, is_weight: Mask) -> list[Mask]:
    """Select, for each of the CHORES but the last, the nodes that surely belong to it."""
    roots = model.root_table

    def with_role(*roles: str) -> Mask:
        return graph.mask(roots["id"][roots["role"].isin(roles)])

    def in_scope(pattern: str) -> Mask:
        """Without variables, a scope named "save" is just a name."""
        return paths.having(pattern) if graph.has(Trait.VARIABLE).any() else graph.mask([])

    training = in_scope("gradients|gradient_tape") | _meaning(model, graph, ops.OptimizerStep)
    saving = in_scope("save") | with_role("save", "restore")
    starting = in_scope("Initializer|checkpoint_initializer|report_uninitialized_[a-z]+")
    starting |= _meaning(model, graph, ops.IsInitialized) | _first_assignments(model, graph)
    starting |= with_role("init") | (paths.having("init") & graph.has(Trait.NO_OP))
    seeds = [training, starting & ~saving, saving, _meaning(model, graph, ops.WriteSummary)]
    return [*seeds, _copies_into_variables(model, graph, is_weight, np.logical_or.reduce(seeds))]


def _copies_into_variables(model: Model, graph: Graph, is_weight: Mask, is_chore: Mask) -> Mask:
    """Select the assignments of a fed value or of a weight, and the placeholders that feed them."""
    edges = graph.edges[graph.edges.data]
    is_given = graph.has(Trait.PLACEHOLDER) & ~_interface(model, graph)
    copies = _meaning(model, graph, ops.Assign) & ~_interface(model, graph)
    copies &= ~graph.mask(edges.dst[~(is_given | is_weight)[edges.src]])
    is_given &= graph.mask(edges.src[copies[edges.dst]])
    is_given &= ~graph.mask(edges.src[~copies[edges.dst]])
    # What another chore waits for is a part of that.
    edges = graph.edges[(copies | is_given | graph.has(Trait.NO_OP))[graph.edges.src]]
    return (copies | is_given) & ~reach(is_chore, edges.dst, edges.src)


def _first_assignments(model: Model, graph: Graph) -> Mask:
    """Select each `v/Assign` that writes the variable `v`."""
    edges = graph.edges
    writes = _meaning(model, graph, ops.Assign)[edges.dst] & (edges.dst_port == 0)
    variables, writers = edges.src[writes], edges.dst[writes]
    scopes = pc.replace_substring_regex(graph.name.take(writers), "/Assign$", "")
    return graph.mask(writers[np.asarray(pc.equal(scopes, graph.name.take(variables)))])


def outputs(model: Model, graph: Graph) -> Mask:
    return _interface(model, graph, ["fetch"])


def _interface(model: Model, graph: Graph, roles: Sequence[str] = ("feed", "fetch")) -> Mask:
    roots = model.root_table
    named = roots["role"].isin(roles) & (roots["source"] != INFERRED)
    return graph.mask(roots["id"][named])


def _meaning(model: Model, graph: Graph, kind: type[ops.Op]) -> Mask:
    return model.source.dialect.select(graph, kind) & graph.alive
