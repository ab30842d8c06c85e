from dataclasses import dataclass

import numpy as np

from graphlab.analysis.removal_cost import drives_control, receives_ref
from graphlab.core.editing.absorption import ANCHOR_ADDED
from graphlab.core.editing.edit import Edit
from graphlab.core.graph import Tensor
from graphlab.core.model import Model
from graphlab.core.reasons import Reason
from graphlab.core.traits import Trait
from graphlab.rewriting.anchors import Anchors
from graphlab.rewriting.base import GuardedPass
from graphlab.rewriting.shared_guards import CUSTOM_GRADIENT, note_lost_gradients

DEBUG_SINK = Reason(
    "debug_sink", "It only asserted or printed. Where others may wait for it, a NoOp stays."
)
DEBUG_TAP = Reason("debug_tap", "It only checked or printed the value that it hands on.")


@dataclass(frozen=True, repr=False)
class DebugStripper(GuardedPass):
    """Remove assertions, prints and numeric checks.

    A check that is a root, or that takes part in the order of execution, becomes an identity.
    """

    reasons = (DEBUG_SINK, DEBUG_TAP, ANCHOR_ADDED)
    guards = (CUSTOM_GRADIENT,)

    def propose(self, model: Model) -> Edit:
        graph, edges, source, edit = model.graph, model.graph.edges, model.source, Edit(model)
        chosen = self.screen_candidates(edit, graph.has(Trait.DEBUG_SINK | Trait.DEBUG_TAP))
        sinks, taps = graph.has(Trait.DEBUG_SINK) & chosen, graph.has(Trait.DEBUG_TAP) & chosen
        if not (sinks | taps).any():
            return edit

        if not source.has_control_edges:  # Then nothing waits for a sink.
            edit.remove(sinks, DEBUG_SINK)
            sinks = graph.mask([])
        in_the_way = model.preserved | drives_control(graph) | receives_ref(graph)
        demoted = (sinks[edges.dst] & edges.data) | (taps[edges.dst] & (edges.dst_port > 0))
        plain = taps & (graph.count(edges.dst) == 1) & ~in_the_way & ~graph.producers(demoted)
        Anchors(edit, unavailable=plain).demote(demoted)
        for node in np.flatnonzero(taps & ~plain).tolist():
            edit.replace_with([node], source.make_identity(graph, [Tensor(node)]), DEBUG_TAP)
        if sinks.any():
            edit.replace_with(sinks, source.make_no_op(), DEBUG_SINK)
        return note_lost_gradients(edit, taps).bypass(plain, DEBUG_TAP)
