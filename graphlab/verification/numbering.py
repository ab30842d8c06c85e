"""Telling, without a run, that a step only replaced a value by a copy or a repeat of it."""

from collections.abc import Hashable, Sequence

import numpy as np

from graphlab.backends.running.base import Inlet
from graphlab.core.columns import Mask
from graphlab.core.graph import Tensor
from graphlab.core.model import Model
from graphlab.core.traits import CONTROL_FLOW, Kind, Trait
from graphlab.core.walks import execution_order, reach
from graphlab.verification.changes import Changes

_COPIES = Trait.IDENTITY | Trait.STOP_GRADIENT | Trait.DEBUG_TAP
_OPAQUE = Trait.STATEFUL | Trait.PLACEHOLDER | Trait.OPTIONAL_INPUT | Trait.REF_OUTPUT
_OPAQUE |= CONTROL_FLOW & ~(Trait.SWITCH | Trait.ENTER)


def self_evident(changes: Changes, inlets: Sequence[Inlet]) -> set[Inlet]:
    """Return the inlets whose old and new tensors apply the same pure ops to the same values."""
    before, after = changes.before, changes.step.model
    olds, news = ([inlet.source(model.graph) for inlet in inlets] for model in (before, after))
    new_part = _upstream(after, news)
    # A node that was not rebuilt keeps its number: its own inlets answer for its inputs.
    kept = [Tensor(node) for node in np.flatnonzero(new_part & ~changes.rebuilt).tolist()]
    numbers = _Numbers()
    numbers.assign(before, _upstream(before, olds + kept))
    expected = list(map(numbers.of, olds))
    numbers.assign(after, new_part & changes.rebuilt)
    pairs = zip(inlets, expected, map(numbers.of, news), strict=True)
    return {inlet for inlet, old, new in pairs if old == new}


def _upstream(model: Model, tensors: Sequence[Tensor]) -> Mask:
    graph = model.graph
    edges = graph.edges[graph.edges.data]
    return reach(graph.mask([node for node, _ in tensors]), edges.dst, edges.src)


class _Numbers:
    """Value numbering: tensors get one number if they must hold the same value."""

    def __init__(self) -> None:
        self._known: dict[Hashable, int] = {}
        self._by_node: dict[int, int] = {}
        self._copied: dict[int, list[Tensor]] = {}  # The numbers that a node hands on, by port.

    def of(self, tensor: Tensor) -> Tensor:
        if tensor.port < len(copied := self._copied.get(tensor.node, [])):
            return copied[tensor.port]
        return Tensor(self._by_node.get(tensor.node, -1 - tensor.node), tensor.port)

    def assign(self, model: Model, nodes: Mask) -> None:
        graph = model.graph
        order = execution_order(graph)
        order = order[nodes[order]]
        # What a reader of a mutable buffer gets depends on when it reads.
        is_open = ~model.fed & ~graph.consumers(graph.ref_edges())
        is_pure = is_open & graph.of_kind(Kind.OP, Kind.WEIGHT) & ~graph.has(_OPAQUE)
        pure = order[is_pure[order]]
        keys = dict(zip(pure.tolist(), model.source.attribute_keys(graph, pure), strict=True))
        callers = graph.mask(graph.calls.dst)
        for node in order.tolist():
            inputs = list(map(self.of, graph.inputs(node)))
            self._copied.pop(node, None)
            key: Hashable = object()
            if is_open[node] and graph.node_has(node, _COPIES | Trait.IDENTITY_N):
                self._copied[node] = inputs[: None if graph.node_has(node, Trait.IDENTITY_N) else 1]
            elif node in keys:
                ports = graph.edges.dst_port[graph.edges.into(node)][: len(inputs)].tolist()
                # TensorFlow's Add also joins strings, which is not commutative.
                if graph.node_has(node, Trait.COMMUTATIVE) and not _is_text(model, node):
                    inputs.sort()
                bodies = tuple(graph.callees(node).items()) if callers[node] else ()
                key = (graph.op[node], keys[node], tuple(ports), tuple(inputs), bodies)
            self._by_node[node] = self._known.setdefault(key, len(self._known))


def _is_text(model: Model, node: int) -> bool:
    return model.source.output_type(model.graph, Tensor(node)).dtype == "string"
