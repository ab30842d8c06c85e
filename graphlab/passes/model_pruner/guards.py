"""The guards that only the pruner has."""

from collections.abc import Callable

import numpy as np

from graphlab.analysis.control import removal_cost
from graphlab.core.columns import Ids, Mask
from graphlab.core.graph import Graph, Tensor
from graphlab.core.model import Model
from graphlab.core.reasons import Guard
from graphlab.core.traits import RUNS_FUNCTIONS, Trait
from graphlab.rewriting.known_values import KnownValues
from graphlab.rewriting.shared_guards import anchors_control, distinct_inputs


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
    values = [
        known.of(mode).value for mode in map(Tensor, modes.src.tolist(), modes.src_port.tolist())
    ]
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
