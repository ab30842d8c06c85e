from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from graphlab.core.columns import NONE, Ids, Mask, pair_keys
from graphlab.core.editing.edit import Edit
from graphlab.core.graph import Graph, Tensor
from graphlab.core.model import Model
from graphlab.core.reasons import Guard, Reason
from graphlab.core.traits import Kind, Trait
from graphlab.core.walks import back_edges, execution_order, upstream
from graphlab.rewriting.base import PRESERVED, GuardedPass
from graphlab.rewriting.shared_guards import NAMES_OUTPUT

DUPLICATE = Reason("duplicate", "An earlier node has the same op, device, attributes and inputs.")

_PRIME = 2**31 - 1


STATEFUL = Guard(
    "stateful",
    "It reads or changes state, so running it once is not the same as twice.",
    lambda model: model.graph.has(Trait.STATEFUL) & ~model.graph.has(Trait.ASSERTION),
)
CHANGES_FRAME = Guard(
    "changes_frame",
    "It enters or leaves a loop, whose structure must stay as it is.",
    lambda model: model.graph.has(Trait.ENTER | Trait.EXIT),
)
FEEDS_IN_PLACE = Guard(
    "feeds_in_place",
    "An op may overwrite its output, which a twin must not see.",
    lambda model: upstream(model.graph, model.graph.has(Trait.IN_PLACE)),
)


@dataclass(frozen=True, repr=False)
class CommonSubgraphElimination(GuardedPass):
    """Merge nodes that compute the same value into the first of them.

    Constants compare by value, and the two inputs of a commutative op in either order.
    Colocation and inferred shapes are not compared.
    """

    reasons = (DUPLICATE,)
    guards = (PRESERVED, STATEFUL, CHANGES_FRAME, FEEDS_IN_PLACE, NAMES_OUTPUT)

    def propose(self, model: Model) -> Edit:
        graph, edit = model.graph, Edit(model)
        verdicts = self.judge_guards(model, PRESERVED, STATEFUL, CHANGES_FRAME, FEEDS_IN_PLACE)
        held = np.logical_or.reduce([graph.mask([]), *verdicts.values()])
        comparable = graph.ops | (graph.of_kind(Kind.WEIGHT) & graph.has(Trait.CONSTANT))
        # What a nested body computes and captures shows in neither its node's key nor its inputs.
        comparable &= ~graph.mask(graph.calls.dst[graph.has(Trait.NESTED)[graph.calls.src]])
        comparable &= ~graph.has(Trait.PLACEHOLDER | Trait.VARIABLE)

        # Decoding attributes is the slow part. So do it at first only for the nodes without data
        # inputs, and then for the few others that look like another node.
        kinds, is_leaf = _kinds(graph), ~graph.consumers(graph.edges.data)
        kinds = _split_by_attributes(model, kinds, np.flatnonzero(comparable & is_leaf))
        order = execution_order(graph)
        looks = _fingerprints(graph, order, kinds, unique=held | ~comparable)
        order = _sharing_a_label(looks, order[comparable[order]])
        kinds = _split_by_attributes(model, kinds, order[~is_leaf[order]])
        twin = _first_twins(model, order, kinds, held)
        order = _sharing_a_label(twin, order)

        survivor = _survivors(graph, twin, order, held)
        has_twin = graph.mask(order)
        duplicates = has_twin & (held | (survivor != np.arange(graph.size)))
        verdicts[NAMES_OUTPUT] = _would_share_an_output(model, survivor, duplicates & ~held)
        going = np.flatnonzero(self.screen_candidates(edit, duplicates, verdicts))
        edit.proposal.merges_twins = True
        edit.proposal.growth -= _saved_bytes(edit, going, twin)  # So folds may part them again.
        return edit.merge(going, survivor[going], DUPLICATE)


def _saved_bytes(edit: Edit, going: Ids, twin: Ids) -> int:
    """An inlined copy of a constant was never counted as growth, and so saves none."""
    graph, origins = edit.model.graph, edit.model.graph.origin[going]
    constants = going[graph.has(Trait.CONSTANT)[going] & ((origins == going) | (origins == NONE))]
    _, first, counts = np.unique(twin[constants], return_index=True, return_counts=True)
    return int(counts @ list(map(edit.builder.draft.stored_bytes, constants[first].tolist())))


def _kinds(graph: Graph) -> Ids:
    """By node: a number for its function, device and op."""
    places, _ = pd.factorize(pair_keys(graph.scope, graph.device.codes))
    return pd.factorize(pair_keys(places, graph.op.codes))[0]


def _split_by_attributes(model: Model, kinds: Ids, nodes: Ids) -> Ids:
    """Give the nodes new kinds, which are equal only where their attributes are too."""
    numbers: dict[Hashable, int] = {}
    meanings = np.zeros_like(kinds)
    keys = model.source.attribute_keys(model.graph, nodes)
    meanings[nodes] = [numbers.setdefault(key, len(numbers) + 1) for key in keys]
    return pd.factorize(pair_keys(kinds, meanings))[0]


def _fingerprints(graph: Graph, order: Ids, kinds: Ids, unique: Mask) -> Ids:
    """By node: a hash of its kind and of all that it reads. Twins have the same one.

    It only narrows the search, so a collision costs time and nothing else. A `unique` node counts
    as itself for its readers, whatever it reads.
    """
    edges = graph.edges[graph.edges.data & ~back_edges(graph)]
    slots = np.where(graph.has(Trait.COMMUTATIVE)[edges.dst], 0, edges.dst_port)
    weights = _scrambled(pair_keys(slots, edges.src_port) ^ _scrambled(kinds)[edges.dst])
    prints, is_fixed = _scrambled(kinds), unique[edges.src]
    np.add.at(prints, edges.dst[is_fixed], _scrambled(edges.src[is_fixed] ^ weights[is_fixed]))

    position = np.empty(graph.size, np.int64)
    position[order] = np.arange(len(order))
    rows = np.flatnonzero(~is_fixed)
    rows = rows[np.argsort(position[edges.dst[rows]], kind="stable")]
    sums = prints.data  # A memoryview indexes as fast as a list, and holds no objects.
    columns = (column[rows].data for column in (edges.src, edges.dst, weights))
    for src, dst, weight in zip(*columns, strict=True):
        sums[dst] = (sums[dst] + sums[src] * weight) % _PRIME
    return prints % _PRIME


def _scrambled(numbers: Ids) -> Ids:
    hashes = pd.util.hash_array(numbers.astype(np.int64) + 1)
    return (hashes % np.uint64(_PRIME)).astype(np.int64)


def _sharing_a_label(labels: Ids, nodes: Ids) -> Ids:
    """Return the nodes whose label another of them has too."""
    return nodes[pd.Index(labels[nodes]).duplicated(keep=False)]


def _first_twins(model: Model, order: Ids, kinds: Ids, held: Mask) -> Ids:
    """By node: the first node in `order` of the same kind, and with the same inputs.

    A held node gets a twin too, for its decision, but stands only for itself as an input.
    """
    graph = model.graph
    edges = graph.edges[graph.mask(order)[graph.edges.dst]]
    src, port, slot = (column.data for column in (edges.src, edges.src_port, edges.dst_port))
    starts, stops = (edges.dst.searchsorted(order, side) for side in ("left", "right"))
    middles = starts + graph.count(edges.dst[edges.data])[order]
    # With more than two inputs, another order would change rounding.
    commutes = graph.has(Trait.COMMUTATIVE)[order] & (middles - starts == 2)

    twins: list[int] = []
    first: dict[Hashable, int] = {}
    first_free: dict[int, int] = {}
    stands_for = np.arange(graph.size, dtype=np.int32).data
    columns = (order, kinds[order], starts, middles, stops, commutes, held[order])
    for node, kind, start, middle, stop, can_swap, is_held in zip(
        *(column.data for column in columns), strict=True
    ):
        inputs = [(stands_for[src[row]], port[row]) for row in range(start, middle)]
        awaited = sorted({stands_for[other] for other in src[middle:stop]}) if stop > middle else ()
        key = (kind, tuple(awaited), *slot[start:middle])
        found = first.get((key, *inputs))
        if found is None and can_swap and (key, *reversed(inputs)) in first:
            is_text = model.source.output_type(graph, Tensor(node)).dtype == "string"
            found = None if is_text else first[key, *reversed(inputs)]
        if found is None:
            found = first[key, *inputs] = node
        twins.append(found)
        if not is_held:
            stands_for[node] = first_free.setdefault(found, node)
    twin = np.arange(graph.size)
    twin[order] = twins
    return twin


def _survivors(graph: Graph, twin: Ids, nodes: Ids, held: Mask) -> Ids:
    """By node: the twin that comes first in the file, among those that no guard holds."""
    free = nodes[~held[nodes]]
    earliest = np.full(graph.size, graph.size)
    np.minimum.at(earliest, twin[free], free)
    survivor = np.arange(graph.size)
    survivor[free] = earliest[twin[free]]
    return survivor


def _would_share_an_output(model: Model, survivor: Ids, going: Mask) -> Mask:
    """Two named outputs cannot be one tensor, so only one twin that feeds them can be merged."""
    graph = model.graph
    feeders = np.flatnonzero(graph.producers(graph.has(Trait.NAMED_OUTPUT)[graph.edges.dst]))
    feeders = feeders[np.argsort(going[feeders], kind="stable")]
    _, first = np.unique(survivor[feeders], return_index=True)
    is_weight = graph.kind[survivor[feeders]] != Kind.OP
    return (graph.mask(np.delete(feeders, first)) | graph.mask(feeders[is_weight])) & going
