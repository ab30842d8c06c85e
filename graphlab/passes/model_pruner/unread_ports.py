"""The pruner's first stage: an IdentityN loses the ports that nothing reads."""

import numpy as np

from graphlab.core.columns import Edges, Mask, pair_keys
from graphlab.core.editing.edit import Edit
from graphlab.core.graph import Graph, Tensor
from graphlab.core.model import Model
from graphlab.core.ordering import order_matters
from graphlab.core.reasons import Guard, Reason
from graphlab.core.traits import Kind, Trait
from graphlab.core.walks import fan_in
from graphlab.passes.prune_unreachable import remove_with_functions
from graphlab.rewriting.base import PRESERVED, GuardedPass
from graphlab.rewriting.shared_guards import CUSTOM_GRADIENT, note_lost_gradients

PORT_DROPPED = Reason("unread_ports", "It handed on several values, and some were never read.")
PORT_INPUT_UNUSED = Reason("fed_unread_port", "It was only needed for a port that is never read.")


def _awaits_unread_port(model: Model) -> Mask:
    graph = model.graph
    return graph.consumers(_unread_inputs(graph) & order_matters(graph))


AWAITED = Guard(
    "awaits_unread_port",
    "An unread input follows a Switch or an access to state, so its consumers must still wait.",
    _awaits_unread_port,
)


def drop_unread_ports(pruner: GuardedPass, model: Model) -> Edit:
    graph, edges, edit = model.graph, model.graph.edges, Edit(model)
    unread = _unread_inputs(graph)
    if not unread.any():
        return edit
    going = pruner.screen_candidates(
        edit, graph.consumers(unread), (PRESERVED, AWAITED, CUSTOM_GRADIENT)
    )
    unread &= going[edges.dst]
    if not unread.any():
        return edit

    edit.proposal.keeps_repeats = True  # As in Grappler, the next stage still counts them.
    upstream = fan_in(graph, graph.producers(unread)) & ~model.entry_points
    in_functions = graph.inside(upstream & graph.of_kind(Kind.FUNCTION))
    removable = upstream & (pruner.chosen_nodes(model) | in_functions)
    orphans = removable & ~fan_in(graph, graph.alive & ~removable, edges[~unread])
    gone = orphans | graph.inside(orphans)
    for node in np.flatnonzero(going & ~gone).tolist():
        rows = edges.into(node)
        kept = edges[rows][edges[rows].data & ~unread[rows]]
        _renumber(edit, node, kept)
    note_lost_gradients(edit, going)
    return remove_with_functions(edit, orphans, PORT_INPUT_UNUSED)


def _unread_inputs(graph: Graph) -> Mask:
    """Select the inputs at whose port no edge leaves an IdentityN that has other ports in use."""
    edges, bundles = graph.edges, graph.has(Trait.IDENTITY_N)
    if not bundles.any():
        return np.zeros(len(edges), bool)
    bundles &= graph.consumers(edges.dst_port > 0) & graph.producers(edges.data)
    leaving = edges[bundles[edges.src] & edges.data]
    is_read = np.isin(
        pair_keys(edges.dst, edges.dst_port), pair_keys(leaving.src, leaving.src_port)
    )
    return bundles[edges.dst] & edges.data & ~is_read


def _renumber(edit: Edit, node: int, kept: Edges) -> None:
    graph = edit.model.graph
    old_ports = kept.dst_port.tolist()
    edit.replace_with(
        [node], edit.model.source.without_inputs(graph, node, old_ports), PORT_DROPPED
    )
    rows = graph.edges.into(node)
    edit.disconnect(rows.start + np.flatnonzero(graph.edges[rows].data))
    edit.connect(kept.src, kept.src_port, node, np.arange(len(kept)))
    for new, old in enumerate(old_ports):
        edit.redirect(Tensor(node, old), Tensor(node, new))
