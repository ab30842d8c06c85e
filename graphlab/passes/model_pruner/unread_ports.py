"""The pruner's first stage: an IdentityN loses the ports that nothing reads."""

import numpy as np

from graphlab.core.columns import Edges, Mask, pair_keys
from graphlab.core.editing.edit import Edit
from graphlab.core.graph import Graph, Tensor
from graphlab.core.model import Model
from graphlab.core.reasons import Guard, Reason
from graphlab.core.traits import Kind, Trait
from graphlab.core.walks import fan_in, fan_out
from graphlab.passes.framework.base import PRESERVED, GuardedPass
from graphlab.passes.prune_unreachable import remove_with_functions

PORT_DROPPED = Reason("unread_ports", "It handed on several values, and some were never read.")
PORT_INPUT_UNUSED = Reason("fed_unread_port", "It was only needed for a port that is never read.")
AWAITED = Guard(
    "awaits_unread_port",
    "An unread input follows a side effect or a Switch, so its consumers must still wait for it.",
)


def drop_unread_ports(pruner: GuardedPass, model: Model) -> Edit:
    graph, edit = model._graph, Edit(model)
    edges = graph.edges
    bundles = graph.has(Trait.IDENTITY_N) & graph.consumers(edges.dst_port > 0)
    if not bundles.any():
        return edit

    unread = _unread_inputs(graph, bundles & graph.producers(edges.data))
    if not unread.any():
        return edit
    matters = fan_out(graph, graph.has(Trait.EFFECT | Trait.SWITCH))
    verdicts = {PRESERVED: model._preserved, AWAITED: graph.consumers(unread & matters[edges.src])}
    unread &= pruner._screen(edit, graph.consumers(unread), verdicts)[edges.dst]
    if not unread.any():
        return edit

    edit._proposal.keeps_repeats = True  # As in Grappler, the next stage still counts them.
    upstream = fan_in(graph, graph.producers(unread)) & ~model._entry_points
    in_functions = graph.inside(upstream & graph.of_kind(Kind.FUNCTION))
    removable = upstream & (pruner._chosen(model) | in_functions)
    orphans = removable & ~fan_in(graph, graph.alive & ~removable, edges[~unread])
    for node in np.unique(edges.dst[unread]).tolist():
        rows = edges.into(node)
        kept = edges[rows][edges[rows].data & ~unread[rows]]
        if not orphans[node]:
            _renumber(edit, node, kept)
    return remove_with_functions(edit, orphans, PORT_INPUT_UNUSED)


def _unread_inputs(graph: Graph, bundles: Mask) -> Mask:
    """Select the bundles' inputs at whose port no edge leaves."""
    edges = graph.edges
    leaving = edges[bundles[edges.src] & edges.data]
    is_read = np.isin(
        pair_keys(edges.dst, edges.dst_port), pair_keys(leaving.src, leaving.src_port)
    )
    return bundles[edges.dst] & edges.data & ~is_read


def _renumber(edit: Edit, node: int, kept: Edges) -> None:
    graph = edit.model._graph
    old_ports = kept.dst_port.tolist()
    edit._replace([node], edit.model._source.without_inputs(graph, node, old_ports), PORT_DROPPED)
    rows = graph.edges.into(node)
    edit._disconnect(rows.start + np.flatnonzero(graph.edges[rows].data))
    edit._connect(kept.src, kept.src_port, node, np.arange(len(kept)))
    for new, old in enumerate(old_ports):
        edit._redirect(Tensor(node, old), Tensor(node, new))
