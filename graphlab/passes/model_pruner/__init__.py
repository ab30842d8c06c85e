from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from graphlab.analysis.control import connectivity
from graphlab.core.columns import Mask
from graphlab.core.editing.edit import Edit
from graphlab.core.editing.forwarding import repeated_controls
from graphlab.core.graph import Graph, Tensor
from graphlab.core.model import Model
from graphlab.core.reasons import Guard, Reason
from graphlab.core.traits import Kind, Trait
from graphlab.passes.framework import shared_guards
from graphlab.passes.framework.base import PRESERVED, GuardedPass, Stage, UntilStable
from graphlab.passes.framework.known_values import KnownValues
from graphlab.passes.framework.shared_guards import (
    FEEDS_MERGE,
    FEEDS_RESULT,
    INCREASES_EDGE_COUNT,
    NAMES_OUTPUT,
    RECEIVES_REF,
    REPEATED_CONTROL,
)
from graphlab.passes.model_pruner.unread_ports import (
    AWAITED,
    PORT_DROPPED,
    PORT_INPUT_UNUSED,
    drop_unread_ports,
)

IDENTITY = Reason("identity", "It hands on its input unchanged.")
STOP_GRADIENT = Reason("stop_gradient", "It hands on its input, and only matters to gradients.")
INFERENCE_DROPOUT = Reason("inference_dropout", "Outside training, a dropout hands on its input.")
IDLE = Reason("idle", "It has no inputs, and nothing reads a value from it.")

EXPLICITLY_PLACED = Guard("explicitly_placed", "It names a device (2017 rules only).")
DRIVES_CONTROL = Guard("drives_control", "Another node has it as a control input.")
DRIVEN_BY_CONTROL = Guard("driven_by_control", "It has a control input.")
CONNECTED_TO_FUNCTION = Guard(
    "connected_to_function", "It reads or feeds a call whose op is the function's name."
)
DRIVEN_BY_ANOTHER_DEVICE = Guard(
    "driven_by_another_device",
    "An input has another device string, so this node may hold the copy that its readers share.",
)
DRIVEN_BY_SWITCH = Guard(
    "driven_by_switch", "It stands for one branch of a Switch, which a control edge cannot name."
)
DRIVEN_BY_FEED = Guard(
    "driven_by_feed", "Other nodes wait for it, and waiting for the fed node would make that run."
)
STOPS_GRADIENT = Guard(
    "stops_gradient", "It stops a gradient, and the model was loaded to stay differentiable."
)
MAY_TRAIN = Guard("may_train", "It is a dropout whose training mode may be on.", required=True)
MASK_READ = Guard("mask_read", "It is a dropout whose mask is read.", required=True)

_GRADIENT_NOTE = (
    "Gradient stops were removed. Outputs are the same, but gradients taken from this graph "
    "afterwards differ. Load with non_differentiable_rewrites=False to keep them."
)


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
        STOPS_GRADIENT,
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

    def _stages(self) -> Iterator[Stage]:
        if self.rules == "2017":
            yield self._propose_2017
        else:
            yield UntilStable(lambda model: drop_unread_ports(self, model))
            yield self.propose

    def propose(self, model: Model) -> Edit:
        graph, edit = model._graph, Edit(model)
        edges = graph.edges
        repeated = repeated_controls(graph, edges, model._port_sensitive)
        data_in = graph.count(edges.dst[edges.data])
        fan_in = graph.count(edges.dst[~repeated])

        identities = graph.has(Trait.IDENTITY | Trait.IDENTITY_N) & _hands_on_one(graph, data_in)
        stops = graph.has(Trait.STOP_GRADIENT) & (data_in == 1)
        dropouts = graph.has(Trait.DROPOUT) & graph.consumers(edges.dst_port == 0)
        forwarders = identities | stops | dropouts | (graph.has(Trait.SUM) & (data_in == 1))
        unread = graph.has(Trait.NO_OP | Trait.CONSTANT) & graph.ops & ~graph.producers(edges.data)
        idle = unread & (fan_in == 0)

        # Like Grappler, count a node's inputs without repeats, but its consumers with them.
        fan_out, inherits_waits = graph.count(edges.src), model._source.has_control_edges
        verdicts = {
            PRESERVED: model._preserved,
            DRIVES_CONTROL: identities & connectivity.drives_control(graph),
            DRIVEN_BY_CONTROL: identities & (fan_in > data_in),
            CONNECTED_TO_FUNCTION: forwarders & connectivity.connected_to_function(graph),
            DRIVEN_BY_ANOTHER_DEVICE: connectivity.driven_by_another_device(graph),
            RECEIVES_REF: connectivity.receives_ref(graph),
            DRIVEN_BY_SWITCH: identities & connectivity.driven_by_switch(graph),
            FEEDS_MERGE: identities & connectivity.feeds_merge(graph),
            INCREASES_EDGE_COUNT: (fan_in * fan_out > fan_in + fan_out) & inherits_waits,
            MAY_TRAIN: _may_train(model, dropouts),
            MASK_READ: dropouts & graph.producers(edges.src_port > 0),
            STOPS_GRADIENT: stops & (not model.non_differentiable_rewrites),
        }
        going = self._screen(
            edit, forwarders | idle, self._with_soundness(model, forwarders, verdicts)
        )

        edit._disconnect(repeated & (self._chosen(model) & ~going)[edges.dst], REPEATED_CONTROL)
        edit.bypass(going & idle, IDLE).bypass(going & stops, STOP_GRADIENT)
        edit.bypass(going & dropouts, INFERENCE_DROPOUT)
        edit.bypass(going & ~idle & ~stops & ~dropouts, IDENTITY)
        return edit.note(_GRADIENT_NOTE) if (going & stops).any() else edit

    def _with_soundness(
        self, model: Model, forwarders: Mask, verdicts: dict[Guard, Mask]
    ) -> dict[Guard, Mask]:
        """Add the rules that Grappler lacks. They look through chains of nodes that would go."""
        graph = model._graph
        held = [mask for guard, mask in verdicts.items() if self._enabled(guard)]
        going = forwarders & self._chosen(model) & ~np.logical_or.reduce(held, initial=False)
        awaited, switches = connectivity.drives_control(graph), graph.has(Trait.SWITCH)
        carries_control = shared_guards.carries_control(graph, going)
        carries_control &= model._source.has_control_edges

        def anchors(producers: Mask) -> Mask:
            return awaited & shared_guards.reads_through(graph, going, producers)

        def feeds(consumers: Mask) -> Mask:
            return carries_control & shared_guards.feeds(graph, consumers)

        return verdicts | {
            DRIVEN_BY_SWITCH: verdicts[DRIVEN_BY_SWITCH] | anchors(switches),
            FEEDS_MERGE: verdicts[FEEDS_MERGE] | feeds(graph.has(Trait.MERGE)),
            DRIVEN_BY_FEED: anchors(model._port_sensitive & ~switches),
            FEEDS_RESULT: feeds(graph.of_kind(Kind.RESULT)),
            NAMES_OUTPUT: shared_guards.names_output(model, going),
        }

    def _propose_2017(self, model: Model) -> Edit:
        graph, edit = model._graph, Edit(model)
        single = _hands_on_one(graph, graph.count(graph.edges.dst[graph.edges.data]))
        # The original went by op name, so it passed over RefIdentity and PreventGradient.
        stops = graph.has(Trait.STOP_GRADIENT) & graph.op.where(lambda op: op == "StopGradient")
        candidates = single & (stops | (graph.has(Trait.IDENTITY) & ~graph.has(Trait.TAKES_REF)))
        verdicts = {
            PRESERVED: model._role("fetch", "init") | graph.has(Trait.MUST_RUN),
            EXPLICITLY_PLACED: graph.device.where(bool),
            DRIVES_CONTROL: connectivity.drives_control(graph),
            DRIVEN_BY_CONTROL: connectivity.driven_by_control(graph),
            NAMES_OUTPUT: shared_guards.names_output(model, candidates),
        }
        if not self._enabled(DRIVEN_BY_CONTROL):
            verdicts[FEEDS_RESULT] = shared_guards.feeds_result(graph, candidates)
        going = self._screen(edit, candidates, verdicts)
        edit._bypass_in_place(going & stops, STOP_GRADIENT)._bypass_in_place(
            going & ~stops, IDENTITY
        )
        return edit.note(_GRADIENT_NOTE) if (going & stops).any() else edit


def _may_train(model: Model, dropouts: Mask) -> Mask:
    graph, known = model._graph, KnownValues(model)
    modes = graph.edges[dropouts[graph.edges.dst] & (graph.edges.dst_port == 2)]
    values = [
        known.of(mode).value for mode in map(Tensor, modes.src.tolist(), modes.src_port.tolist())
    ]
    return graph.mask(modes.dst[np.array([value is None or value.any() for value in values], bool)])


def _hands_on_one(graph: Graph, data_in: np.ndarray) -> Mask:
    """Select nodes with one value to hand on. An IDENTITY may have settings as further inputs."""
    has_first = graph.consumers(graph.edges.dst_port == 0)
    single: Mask = has_first & ((data_in == 1) | graph.has(Trait.IDENTITY))
    return single & ~graph.producers(graph.edges.src_port > 0)
