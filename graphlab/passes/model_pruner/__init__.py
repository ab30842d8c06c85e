from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from graphlab.analysis.control import removal_cost
from graphlab.core.columns import Mask
from graphlab.core.dataflow import only_hands_on
from graphlab.core.editing.edit import Edit
from graphlab.core.editing.forwarding import repeated_controls
from graphlab.core.model import Model
from graphlab.core.reasons import Guard, Reason
from graphlab.core.traits import Trait
from graphlab.passes.model_pruner.guards import (
    CONNECTED_TO_FUNCTION,
    DRIVEN_BY_ANOTHER_DEVICE,
    DRIVEN_BY_CALL,
    DRIVEN_BY_CONTROL,
    DRIVEN_BY_FEED,
    DRIVEN_BY_SWITCH,
    DRIVES_CONTROL,
    EXPLICITLY_PLACED,
    MASK_READ,
    MAY_TRAIN,
    STOPS_GRADIENT,
    driven_by_call,
    driven_by_control,
    driven_by_feed,
)
from graphlab.passes.model_pruner.unread_ports import (
    AWAITED,
    PORT_DROPPED,
    PORT_INPUT_UNUSED,
    drop_unread_ports,
)
from graphlab.rewriting import shared_guards
from graphlab.rewriting.base import PRESERVED, GuardedPass, Stage, UntilStable
from graphlab.rewriting.shared_guards import (
    CUSTOM_GRADIENT,
    FEEDS_BODY,
    FEEDS_MERGE,
    FEEDS_RESULT,
    GRADIENTS_DIFFER,
    INCREASES_EDGE_COUNT,
    NAMES_OUTPUT,
    RECEIVES_REF,
    REPEATED_CONTROL,
)
from graphlab.support.notes import join_notes

IDENTITY = Reason("identity", "It hands on its input unchanged.")
STOP_GRADIENT = Reason("stop_gradient", "It hands on its input, and only matters to gradients.")
INFERENCE_DROPOUT = Reason("inference_dropout", "Outside training, a dropout hands on its input.")
IDLE = Reason("idle", "It has no inputs, and nothing reads a value from it.")

_GRADIENT_NOTE = join_notes("Gradient stops were removed.", GRADIENTS_DIFFER)


@dataclass(frozen=True, repr=False)
class ModelPruner(GuardedPass):
    """Bypass nodes that only hand on their input, and remove idle NoOps and constants.

    All candidates are judged at once, on the graph as it is before any of them goes.
    """

    rules: Literal["current", "2017"] = "current"
    """With "2017", Grappler's first pruner: unsound, and it leaves bypassed nodes in place."""

    reasons = (
        IDENTITY,
        STOP_GRADIENT,
        INFERENCE_DROPOUT,
        IDLE,
        REPEATED_CONTROL,
        PORT_DROPPED,
        PORT_INPUT_UNUSED,
    )
    guards = (
        PRESERVED,
        EXPLICITLY_PLACED,
        DRIVES_CONTROL,
        DRIVEN_BY_CONTROL,
        CONNECTED_TO_FUNCTION,
        DRIVEN_BY_ANOTHER_DEVICE,
        RECEIVES_REF,
        DRIVEN_BY_SWITCH,
        FEEDS_MERGE,
        INCREASES_EDGE_COUNT,
        DRIVEN_BY_FEED,
        DRIVEN_BY_CALL,
        FEEDS_BODY,
        STOPS_GRADIENT,
        CUSTOM_GRADIENT,
        AWAITED,
        FEEDS_RESULT,
        NAMES_OUTPUT,
        MAY_TRAIN,
        MASK_READ,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "rules", str(self.rules))
        self._require("rules", self.rules in ("current", "2017"), '"current" or "2017"')

    @property
    def safe(self) -> bool:
        return super().safe and self.rules == "current"

    def step_stages(self) -> Iterator[Stage]:
        if self.rules == "2017":
            yield self._propose_2017
        else:
            yield UntilStable(lambda model: drop_unread_ports(self, model))
            yield self.propose

    def propose(self, model: Model) -> Edit:
        graph, edit = model.graph, Edit(model)
        edges = graph.edges
        repeated = repeated_controls(graph, edges, model.port_sensitive)
        fan_in = shared_guards.distinct_inputs(model, repeated)

        dropouts = graph.has(Trait.DROPOUT) & graph.consumers(edges.dst_port == 0)
        forwarders = only_hands_on(graph) | dropouts
        identities = forwarders & graph.has(Trait.IDENTITY | Trait.IDENTITY_N)
        stops = forwarders & graph.has(Trait.STOP_GRADIENT)
        unread = graph.has(Trait.NO_OP | Trait.CONSTANT) & graph.ops & ~graph.producers(edges.data)
        idle = unread & (fan_in == 0)

        verdicts = self.judge_guards(model, PRESERVED, DRIVES_CONTROL)
        verdicts[DRIVEN_BY_CONTROL] = driven_by_control(model, fan_in)
        verdicts |= self.judge_guards(
            model, CONNECTED_TO_FUNCTION, DRIVEN_BY_ANOTHER_DEVICE, RECEIVES_REF, DRIVEN_BY_SWITCH
        )
        verdicts[FEEDS_MERGE] = removal_cost.feeds_merge(graph)
        verdicts[INCREASES_EDGE_COUNT] = shared_guards.increases_edge_count(model, fan_in)
        verdicts |= self.judge_guards(model, MAY_TRAIN, MASK_READ, STOPS_GRADIENT, CUSTOM_GRADIENT)
        # Grappler asks these of identities alone.
        for guard in verdicts.keys() & {
            DRIVES_CONTROL,
            DRIVEN_BY_CONTROL,
            DRIVEN_BY_SWITCH,
            FEEDS_MERGE,
        }:
            verdicts[guard] &= identities
        going = self.screen_candidates(
            edit, forwarders | idle, self._with_soundness(model, forwarders, verdicts)
        )

        edit.disconnect(repeated & (self.chosen_nodes(model) & ~going)[edges.dst], REPEATED_CONTROL)
        edit.bypass(going & idle, IDLE).bypass(going & stops, STOP_GRADIENT)
        edit.bypass(going & dropouts, INFERENCE_DROPOUT)
        edit.bypass(going & ~idle & ~stops & ~dropouts, IDENTITY)
        shared_guards.note_lost_gradients(edit, going & ~idle)
        return edit.note(_GRADIENT_NOTE) if (going & stops).any() else edit

    def _with_soundness(
        self, model: Model, forwarders: Mask, verdicts: dict[Guard, Mask]
    ) -> dict[Guard, Mask]:
        """Add the rules that Grappler lacks. They look through chains of nodes that would go."""
        graph = model.graph
        held = [mask for guard, mask in verdicts.items() if self.is_guard_on(guard)]
        going = forwarders & self.chosen_nodes(model) & ~np.logical_or.reduce(held, initial=False)
        if not going.any():
            return verdicts
        if DRIVEN_BY_SWITCH in verdicts:
            switches = graph.has(Trait.SWITCH)
            verdicts[DRIVEN_BY_SWITCH] |= shared_guards.anchors_control(model, going, of=switches)
        return verdicts | {
            FEEDS_MERGE: verdicts[FEEDS_MERGE] | shared_guards.feeds_merge(model, going),
            DRIVEN_BY_FEED: driven_by_feed(model, going),
            DRIVEN_BY_CALL: driven_by_call(model, going),
            FEEDS_BODY: shared_guards.feeds_body(model, going),
            FEEDS_RESULT: shared_guards.feeds_result(model, going),
            NAMES_OUTPUT: shared_guards.names_output(model, going),
        }

    def _propose_2017(self, model: Model) -> Edit:
        graph, edit = model.graph, Edit(model)
        # The original went by op name, so it passed over RefIdentity and PreventGradient.
        stops = graph.has(Trait.STOP_GRADIENT) & graph.op.where(lambda op: op == "StopGradient")
        identities = graph.has(Trait.IDENTITY) & ~graph.has(Trait.TAKES_REF)
        candidates = only_hands_on(graph) & (stops | identities)
        verdicts = {
            PRESERVED: model.in_role("fetch", "init") | graph.has(Trait.MUST_RUN),
            **self.judge_guards(model, EXPLICITLY_PLACED, DRIVES_CONTROL),
            DRIVEN_BY_CONTROL: removal_cost.driven_by_control(graph),
            NAMES_OUTPUT: shared_guards.names_output(model, candidates),
        }
        if not self.is_guard_on(DRIVEN_BY_CONTROL):
            verdicts[FEEDS_RESULT] = shared_guards.feeds_result(model, candidates)
        going = self.screen_candidates(edit, candidates, verdicts)
        edit.bypass_in_place(going & stops, STOP_GRADIENT).bypass_in_place(going & ~stops, IDENTITY)
        return edit.note(_GRADIENT_NOTE) if (going & stops).any() else edit
