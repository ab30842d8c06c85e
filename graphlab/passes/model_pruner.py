from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from graphlab.analysis import removal_cost
from graphlab.core.columns import Edges, Ids, Mask, each_row, pair_keys
from graphlab.core.dataflow import only_hands_on
from graphlab.core.editing.edit import Edit
from graphlab.core.editing.forwarding import repeated_controls
from graphlab.core.graph import Graph, Tensor
from graphlab.core.model import Model
from graphlab.core.ordering import order_matters
from graphlab.core.reasons import Guard, Reason
from graphlab.core.traits import RUNS_FUNCTIONS, Kind, Trait
from graphlab.core.walks import fan_in
from graphlab.passes.unused import remove_with_functions
from graphlab.rewriting import shared_guards
from graphlab.rewriting.base import PRESERVED, GuardedPass, Stage, UntilStable
from graphlab.rewriting.known_values import KnownValues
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
    anchors_control,
    distinct_inputs,
    note_lost_gradients,
)
from graphlab.support.notes import join_notes

PORT_DROPPED = Reason("unread_ports", "It handed on several values, and some were never read.")
PORT_INPUT_UNUSED = Reason("fed_unread_port", "It was only needed for a port that is never read.")
IDENTITY = Reason("identity", "It hands on its input unchanged.")
STOP_GRADIENT = Reason("stop_gradient", "It hands on its input, and only matters to gradients.")
INFERENCE_DROPOUT = Reason("inference_dropout", "Outside training, a dropout hands on its input.")
IDLE = Reason("idle", "It has no inputs, and nothing reads a value from it.")

_GRADIENT_NOTE = join_notes("Gradient stops were removed.", GRADIENTS_DIFFER)


# The guards that only the pruner has.


def _of_graph(predicate: Callable[[Graph], Mask]) -> Callable[[Model], Mask]:
    return lambda model: predicate(model.graph)


def driven_by_control(model: Model, fan_in: Ids | None = None) -> Mask:
    """A control input that repeats another input does not count."""
    graph = model.graph
    fan_in = distinct_inputs(model) if fan_in is None else fan_in
    return fan_in > graph.count(graph.edges.dst[graph.edges.data])


def driven_by_feed(model: Model, going: Mask | None = None) -> Mask:
    return anchors_control(model, going, of=model.port_sensitive & ~model.graph.has(Trait.SWITCH))


def driven_by_call(model: Model, going: Mask | None = None) -> Mask:
    return anchors_control(model, going, of=model.graph.has(RUNS_FUNCTIONS))


def _may_train(model: Model) -> Mask:
    graph, dropouts = model.graph, model.graph.has(Trait.DROPOUT)
    if not dropouts.any():
        return dropouts
    known = KnownValues(model)
    modes = graph.edges[dropouts[graph.edges.dst] & (graph.edges.dst_port == 2)]
    values = [known.of(Tensor(*mode)).value for mode in each_row(modes.src, modes.src_port)]
    return graph.mask(modes.dst[np.array([value is None or value.any() for value in values], bool)])


def _mask_read(graph: Graph) -> Mask:
    dropouts = graph.has(Trait.DROPOUT)
    return dropouts & graph.producers(graph.edges.src_port > 0) if dropouts.any() else dropouts


EXPLICITLY_PLACED = Guard(
    "explicitly_placed",
    "It names a device (2017 rules only).",
    lambda model: model.graph.device.where(bool),
)
DRIVES_CONTROL = Guard(
    "drives_control",
    "Another node has it as a control input.",
    _of_graph(removal_cost.drives_control),
)
DRIVEN_BY_CONTROL = Guard("driven_by_control", "It has a control input.", driven_by_control)
CONNECTED_TO_FUNCTION = Guard(
    "connected_to_function",
    "It reads or feeds a call whose op is the function's name.",
    _of_graph(removal_cost.connected_to_function),
)
DRIVEN_BY_ANOTHER_DEVICE = Guard(
    "driven_by_another_device",
    "An input has another device string, so this node may hold the copy that its readers share.",
    _of_graph(removal_cost.driven_by_another_device),
)
DRIVEN_BY_SWITCH = Guard(
    "driven_by_switch",
    "It stands for one branch of a Switch, which a control edge cannot name.",
    _of_graph(removal_cost.driven_by_switch),
)
DRIVEN_BY_FEED = Guard(
    "driven_by_feed",
    "Other nodes wait for it, and waiting for the fed node would make that run.",
    driven_by_feed,
)
DRIVEN_BY_CALL = Guard(
    "driven_by_call",
    "Other nodes wait for it, and waiting for a call, branch or loop does not await its outputs.",
    driven_by_call,
)
STOPS_GRADIENT = Guard(
    "stops_gradient",
    "It stops a gradient, and the model was loaded to stay differentiable.",
    lambda model: model.graph.has(Trait.STOP_GRADIENT) & (not model.non_differentiable_rewrites),
)
MAY_TRAIN = Guard(
    "may_train", "It is a dropout whose training mode may be on.", _may_train, required=True
)
MASK_READ = Guard(
    "mask_read", "It is a dropout whose mask is read.", _of_graph(_mask_read), required=True
)


# The pruner's first stage: an IdentityN loses the ports that nothing reads.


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
        of_identities = {DRIVES_CONTROL, DRIVEN_BY_CONTROL, DRIVEN_BY_SWITCH, FEEDS_MERGE}
        for guard in verdicts.keys() & of_identities:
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
