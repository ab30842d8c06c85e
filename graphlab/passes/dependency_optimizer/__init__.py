from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from graphlab.analysis.control import implied_controls, needless_merge_controls
from graphlab.core.columns import Mask, pair_keys
from graphlab.core.devices import Device, canonical_device
from graphlab.core.editing.absorption import ANCHOR_ADDED
from graphlab.core.editing.edit import Edit
from graphlab.core.editing.forwarding import repeated_controls
from graphlab.core.editing.proposal import ForAnotherFormat
from graphlab.core.model import Model
from graphlab.core.ordering import after_effects, always_ready
from graphlab.core.reasons import Reason
from graphlab.core.traits import CONTROL_FLOW, RUNS_FUNCTIONS, Trait
from graphlab.core.walks import upstream
from graphlab.passes.dependency_optimizer import bypass_worklist
from graphlab.rewriting.anchors import Anchors
from graphlab.rewriting.base import PRESERVED, GuardedPass, Stage
from graphlab.rewriting.shared_guards import REPEATED_CONTROL, note_lost_gradients
from graphlab.support.errors import UsageError

IMPLIED_CONTROL = Reason(
    "implied_control", "It waited for a node that a longer path already awaits."
)
CONSTANT_CONTROL = Reason("constant_control", "It waited for a constant, which is always ready.")
VALUE_UNREAD = Reason(
    "value_unread", "Nothing reads its value, so only its place in the order stays."
)
ONLY_ORDERS = Reason("only_orders", "It only passes on order, which its consumers now inherit.")
PASSES_THROUGH = Reason("passes_through", "It hands on its input; consumers inherit its waits.")
GROUPED = Reason("grouped_controls", "Control edges from one other device now cross as one.")

_STAGES = ("reduce", "convert", "bypass", "group")
_ROUNDS = 2  # As in Grappler: bypassing makes new implied edges, and reducing new candidates.


@dataclass(frozen=True, repr=False)
class DependencyOptimizer(GuardedPass):
    """Thin out control edges, and the nodes that exist only to carry them.

    `reduce` drops control edges that are repeated or implied. `convert` turns pure nodes whose
    value is unread into NoOps. `bypass` removes NoOps and identities where that adds no edges.
    `group` bundles control edges that cross between the same two devices.
    """

    stages: Sequence[str] = _STAGES
    """The stages to run."""

    reasons = (
        REPEATED_CONTROL,
        IMPLIED_CONTROL,
        CONSTANT_CONTROL,
        VALUE_UNREAD,
        ANCHOR_ADDED,
        ONLY_ORDERS,
        PASSES_THROUGH,
        GROUPED,
    )
    guards = bypass_worklist.GUARDS

    def __post_init__(self) -> None:
        super().__post_init__()
        self._as_tuple("stages", str)
        self._require(
            "stages", bool(self.stages) and set(self.stages) <= set(_STAGES), f"some of {_STAGES}"
        )

    def step_stages(self) -> Iterator[Stage]:
        by_name: dict[str, list[Callable[[Model], Edit]]] = {
            "reduce": [self._reduce],
            "convert": [self._convert],
            "bypass": [self._bypass],
            "group": [
                partial(self._group, site=canonical_device),
                partial(self._group, site=_task),
            ],
        }
        stages = [stage for name in _STAGES if name in self.stages for stage in by_name[name]]
        settled: dict[Stage, Model] = {}

        def run(stage: Stage, model: Model) -> Edit:
            if not model.source.has_control_edges:
                return Edit(model).skip(ForAnotherFormat("This format has no control edges."))
            if settled.get(stage) is model:  # It has already seen exactly this graph.
                return Edit(model)
            settled[stage] = model
            return stage(model)  # type: ignore[return-value]

        return (partial(run, stage) for stage in stages * _ROUNDS)

    def _reduce(self, model: Model) -> Edit:
        graph, edges, edit = model.graph, model.graph.edges, Edit(model)
        droppable = edges.control & self.chosen_nodes(model)[edges.dst]
        for reason, rows in (
            (CONSTANT_CONTROL, always_ready(graph)[edges.src]),
            (REPEATED_CONTROL, repeated_controls(graph, edges, model.port_sensitive)),
            (REPEATED_CONTROL, needless_merge_controls(model)),
            (IMPLIED_CONTROL, implied_controls(model)),
        ):
            edit.disconnect(rows & droppable, reason)
            droppable &= ~rows
        return edit

    def _convert(self, model: Model) -> Edit:
        graph, edges, edit = model.graph, model.graph.edges, Edit(model)
        is_pure = ~graph.has(Trait.STATEFUL | Trait.NO_OP | CONTROL_FLOW)
        is_pure |= graph.has(Trait.VARIABLE_READ)
        if (runners := is_pure & graph.has(RUNS_FUNCTIONS)).any():
            # As a NoOp it would await, and so run, side effects that its body may never need.
            is_pure &= ~(runners & graph.consumers(edges.data & after_effects(graph)[edges.src]))
        # These identities are anchors or shared copies. The bypass stage judges them.
        special = model.port_sensitive | graph.has(Trait.VARIABLE | Trait.RECEIVE)
        special |= graph.has(RUNS_FUNCTIONS) & ~is_pure
        is_pure &= graph.ops & ~(
            graph.has(Trait.IDENTITY) & graph.consumers(special[edges.src] & edges.data)
        )
        convertible = is_pure & self.chosen_nodes(model)
        if self.is_guard_on(PRESERVED):
            convertible &= ~model.preserved
        unused = convertible & ~graph.producers(edges.data)
        if not unused.any():
            return edit
        for node in np.flatnonzero(unused).tolist():
            convertible[node] = model.source.output_count(graph, node) != 0

        read = upstream(graph, graph.alive & ~convertible)
        if runners.any():  # One that stays needs its anchors after all.
            anchors = graph.consumers((runners & read)[edges.src] & edges.data)
            anchors &= graph.has(Trait.IDENTITY) & ~read
            read |= anchors
        unread = convertible & ~read
        if unread.any():
            Anchors(edit, unavailable=unread).demote(unread[edges.dst] & edges.data)
            edit.replace_with(unread, model.source.make_no_op(), VALUE_UNREAD)
        return edit

    def _bypass(self, model: Model) -> Edit:
        graph, edit = model.graph, Edit(model)
        candidates = bypass_worklist.candidates_of(graph) & self.chosen_nodes(model)
        if not candidates.any():
            return edit
        verdicts = bypass_worklist.BypassWorklist(model, candidates, self.is_guard_on).run()
        going = self.screen_candidates(edit, candidates, verdicts)
        no_ops = graph.has(Trait.NO_OP)
        note_lost_gradients(edit, going & ~no_ops)
        return edit.bypass(going & no_ops, ONLY_ORDERS).bypass(going & ~no_ops, PASSES_THROUGH)

    def _group(self, model: Model, site: Callable[[str], str]) -> Edit:
        graph, edges, edit = model.graph, model.graph.edges, Edit(model)
        sites, rows = graph.device.map(site), np.flatnonzero(edges.control)
        src, dst = edges.src[rows], edges.dst[rows]
        crossing: Mask = sites.codes[src] != sites.codes[dst]
        crossing &= (sites.where(bool) & ~graph.has(Trait.NEXT_ITERATION))[src]
        crossing &= (graph.device.where(bool) & self.chosen_nodes(model))[dst]
        rows = rows[crossing]
        keys = pair_keys(edges.dst[rows], sites.codes[edges.src[rows]])
        order = np.argsort(keys, kind="stable")
        bundles = np.split(rows[order], np.flatnonzero(np.diff(keys[order])) + 1)
        grouped = [bundle for bundle in bundles if len(bundle) > 1]
        for bundle in grouped:
            consumer, awaited = int(edges.dst[bundle[0]]), edges.src[bundle]
            gate = edit.add_node(
                f"GroupCrossDeviceControlEdges_0/{graph.name_of(consumer)}",
                model.source.make_no_op(),
                GROUPED,
                scope=int(graph.scope[consumer]),
                device=graph.device[awaited[1]],
            )
            edit.wait(gate, on=awaited, cause=gate).wait(consumer, on=gate, cause=gate)
        return edit.disconnect(np.concatenate(grouped), GROUPED) if grouped else edit


def _task(device: str) -> str:
    try:
        return str(replace(Device.parse(device), type=None, index=None))
    except UsageError:
        return ""
