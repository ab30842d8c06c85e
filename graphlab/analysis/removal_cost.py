"""What removing a node would do to the number of edges, without removing it."""

from typing import NamedTuple, TypeVar

import numpy as np
import pandas as pd

from graphlab.core.columns import NONE, Ids, Mask, look_up, pair_keys, spans
from graphlab.core.dataflow import only_hands_on
from graphlab.core.editing.apply import apply
from graphlab.core.editing.edit import Edit, Nodes
from graphlab.core.graph import Graph
from graphlab.core.model import Model
from graphlab.core.ordering import implies_waiting
from graphlab.core.tables import describe_nodes
from graphlab.core.traits import Kind, Trait
from graphlab.support.arguments import takes, whole_number
from graphlab.support.errors import EdgeLimitError, UsageError
from graphlab.support.limits import MAX_NEW_EDGES

_Count = TypeVar("_Count", int, Ids)


# Facts about each node's neighbours, which decide whether it can be bypassed.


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


# What removing a node would do to the number of edges, without removing it.


class JointCost(NamedTuple):
    """Changes in the number of edges."""

    separately: int  # The sum of the nodes' own costs.
    together: int
    exact: bool  # False past the budget, where `together` is a prediction before deduplication.


@takes("Model")
def removal_costs(model: Model) -> pd.DataFrame:
    """Return each removable node's edges, and the exact change if it alone were bypassed.

    Removable nodes are the NoOps and those that hand on one value, whatever guards hold them.
    """
    graph = model.graph
    removable = _removable(graph)
    nodes = np.flatnonzero(removable)
    degrees = model.nodes.loc[nodes, ["data_in", "control_in", "data_out", "control_out"]]
    control_change = _control_change(model, removable)[nodes]
    return pd.DataFrame(describe_nodes(graph, nodes), index=degrees.index).assign(
        **{str(column): degrees[column] for column in degrees},
        fan_in=degrees["data_in"] + degrees["control_in"],
        fan_out=degrees["data_out"] + degrees["control_out"],
        control_change=control_change,
        edge_change=control_change - degrees["data_in"],
    )


@takes("Model")
def joint_cost(model: Model, nodes: Nodes, *, edge_budget: int = MAX_NEW_EDGES) -> JointCost:
    """Compare bypassing nodes together with the sum of their own costs. Chains compound."""
    edge_budget = whole_number("edge_budget", edge_budget, least=0)
    edit, costs = Edit(model), removal_costs(model)["edge_change"]
    ids = edit.ids(nodes)
    if len(others := np.setdiff1d(ids, costs.index)):
        raise UsageError(
            f"{model.graph.label(others[0])!r} does work, so it cannot be bypassed. "
            "Choose rows of removal_costs."
        )
    separately = int(costs.reindex(ids).sum())
    try:
        outcome = apply(edit.bypass(ids, "cost"), protect_roots=False, edge_budget=edge_budget)
    except EdgeLimitError as error:
        return JointCost(separately, error.predicted, exact=False)
    return JointCost(separately, len(outcome.model.graph.edges) - len(model.graph.edges), True)


def _removable(graph: Graph) -> Mask:
    edges = graph.edges
    forwards: Mask = only_hands_on(graph) & (graph.count(edges.dst[edges.data]) == 1)
    # A function's result can only name a value, so it cannot inherit a control input.
    is_returned = graph.producers(graph.of_kind(Kind.RESULT)[edges.dst] & edges.data)
    forwards &= ~(is_returned & graph.consumers(edges.control))
    return forwards | (graph.has(Trait.NO_OP) & ~graph.producers(edges.data))


def _control_change(model: Model, removable: Mask) -> Ids:
    """By node: the change in control edges, counted without listing the new ones."""
    graph, edges = model.graph, model.graph.edges

    def orders(src: Ids, dst: Ids) -> Mask:
        return implies_waiting(graph, src, dst, model.port_sensitive)

    def keys(rows: Mask) -> Ids:
        return np.unique(pair_keys(edges.dst[rows], edges.src[rows]))

    def has(sorted_keys: Ids, dst: Ids, src: Ids) -> Mask:
        found: Mask = look_up(sorted_keys, pair_keys(dst, src)) != NONE
        return found

    value = np.full(graph.size, NONE)
    value[edges.dst[edges.dst_port == 0]] = edges.src[edges.dst_port == 0]
    awaits, reads = keys(edges.control), keys(edges.data)
    implied = keys(edges.data & orders(edges.src, edges.dst))
    follows, needed = np.union1d(awaits, implied), np.setdiff1d(awaits, implied)
    control_in = graph.count(edges.dst[edges.control])

    uses = keys(removable[edges.src])  # One entry for each node and each of its consumers.
    consumer, node = uses >> 32, uses & 0xFFFFFFFF
    source = value[node]
    side_waits = keys(edges.control & removable[edges.dst] & (edges.src != value[edges.dst]))
    inherited = graph.count(side_waits >> 32)[node] - _shared(side_waits, node, follows, consumer)

    is_covered = has(reads, consumer, node) & orders(source, consumer)
    waits_for_source = (source != NONE) & (has(awaits, consumer, node) | has(awaits, node, source))
    change = (
        (graph.count(needed >> 32) - control_in)[consumer]  # Its old repeats go too.
        - has(needed, consumer, node)
        + inherited
        + (waits_for_source & ~is_covered & ~has(follows, consumer, source))
        - (is_covered & has(needed, consumer, source))
    )
    return np.bincount(node, change, graph.size).astype(np.int64) - control_in


def _shared(left: Ids, left_owner: Ids, right: Ids, right_owner: Ids) -> Ids:
    """For pairs of owners in two sorted key lists, count the members that both have.

    Each pair scans its shorter list, so a hub with many small neighbours stays linear.
    """
    sides = [(left, left_owner), (right, right_owner)]
    bounds = [[keys.searchsorted(owner + end << 32) for end in (0, 1)] for keys, owner in sides]
    left_is_shorter = bounds[0][1] - bounds[0][0] <= bounds[1][1] - bounds[1][0]
    shared = np.zeros(len(left_owner), np.int64)
    for side, chosen in enumerate((left_is_shorter, ~left_is_shorter)):
        (keys, _), (other_keys, other_owner) = sides[side], sides[1 - side]
        starts, stops = (bound[chosen] for bound in bounds[side])
        pair = np.repeat(np.flatnonzero(chosen), stops - starts)
        wanted = pair_keys(other_owner[pair], keys[spans(starts, stops)])
        shared += np.bincount(pair[look_up(other_keys, wanted) != NONE], minlength=len(shared))
    return shared
