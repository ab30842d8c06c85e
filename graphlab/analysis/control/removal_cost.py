"""What removing a node would do to the number of edges, without removing it."""

from typing import NamedTuple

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
