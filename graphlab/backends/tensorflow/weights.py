"""How much a graph's constants and variables hold, and which variables only an optimizer uses."""

import re
from functools import cached_property

import numpy as np

from graphlab.backends.tensorflow.op_table import TABLE
from graphlab.backends.tensorflow.payload import Payload
from graphlab.backends.tensorflow.savers import ASSIGN_OPS, restored_entries
from graphlab.backends.tensorflow.schema import Message
from graphlab.backends.tensorflow.values import array_bytes, dtype_name, tensor_bytes
from graphlab.core.columns import NONE, Ids, Mask
from graphlab.core.graph import MAIN, Graph
from graphlab.core.traits import Trait
from graphlab.core.types import Array
from graphlab.core.variables import FROZEN_SUFFIX
from graphlab.ops import OptimizerStep

_WITHOUT_FIXED_SIZE = ("string", "variant")
_OPTIMIZER_KEY = re.compile(r"\.OPTIMIZER_SLOT/|(^|/)optimizer/")


class Weights:
    def __init__(self, payload: Payload, original: Graph) -> None:
        self._payload, self._original = payload, original

    def total_bytes(self, graph: Graph) -> int | None:
        """Count each weight once: as its variable, and not again as first value or frozen copy."""
        counted = graph.has(Trait.CONSTANT)
        if (variables := graph.has(Trait.VARIABLE) & (graph.scope == MAIN)).any():
            variables &= np.append(self._stored_bytes != 0, True)[graph.origin]  # Not strings.
            counted |= variables & ~_frozen_beside(graph, variables)
            counted &= ~_first_values(graph, variables)
        nodes = np.flatnonzero(counted)
        changed = graph.mask(list(graph.changes))[nodes] | (graph.origin[nodes] == NONE)
        sizes = self._stored_bytes[graph.origin[nodes[~changed]]].tolist()
        sizes += [_bytes_of(self._payload.node(graph, node)) for node in nodes[changed].tolist()]
        return None if None in sizes else sum(sizes)

    def parameters_and_slots(self, graph: Graph) -> tuple[Mask, Mask]:
        variables = graph.has(Trait.VARIABLE)
        variables &= ~_first_values(graph, variables)
        is_slot = np.append(self._stored_slots, False)[graph.origin]  # The last entry serves NONE.
        return variables & ~is_slot, variables & is_slot

    @cached_property
    def _stored_bytes(self) -> Array:
        sizes = np.full(self._original.size, None, object)
        for origin in np.flatnonzero(self._original.has(Trait.CONSTANT | Trait.VARIABLE)).tolist():
            sizes[origin] = _bytes_of(self._payload.stored_node(origin))
        return sizes

    @cached_property
    def _stored_slots(self) -> Mask:
        graph, edges = self._original, self._original.edges
        variables = graph.has(Trait.VARIABLE)
        updates = graph.op.where(lambda op: op in TABLE and TABLE[op].meaning is OptimizerStep)
        trained = graph.producers(updates[edges.dst] & (edges.dst_port == 0))
        beside_trained = graph.producers(updates[edges.dst] & (edges.dst_port > 0))
        entries = restored_entries(graph, self._payload, graph.alive)
        by_key = [node for node, entry in entries.items() if _OPTIMIZER_KEY.search(entry.key)]
        by_name = self._named_after_another(np.flatnonzero(variables))
        return (beside_trained | graph.mask(by_key + by_name)) & variables & ~trained

    def _named_after_another(self, variables: Ids) -> list[int]:
        """TF1 calls a slot `kernel/Adam`, sometimes below a scope, and gives it the same shape."""
        names = self._original.names_of(variables)
        shapes = {
            name: self._payload.stored_node(node).attr["shape"].shape
            for name, node in zip(names, variables.tolist(), strict=True)
        }

        def is_slot(name: str) -> bool:
            parts = name.split("/")[:-1]
            owners = ("/".join(parts[start:]) for start in range(len(parts)))
            return any(owner in shapes and shapes[owner] == shapes[name] for owner in owners)

        return [node for name, node in zip(names, variables.tolist(), strict=True) if is_slot(name)]


def _first_values(graph: Graph, variables: Mask) -> Mask:
    """Select the constants and variables that only serve to give a variable its value."""
    edges = graph.edges
    assigns = graph.op.where(ASSIGN_OPS.__contains__)
    assigns &= graph.consumers(variables[edges.src] & (edges.dst_port == 0))
    assigned = graph.producers(assigns[edges.dst] & (edges.dst_port == 1))
    # TF1's `initialized_value()` also hands the first value to a Switch.
    read_elsewhere = graph.producers(edges.data & ~(assigns | graph.has(Trait.SWITCH))[edges.dst])
    constants = graph.has(Trait.CONSTANT) & assigned & ~read_elsewhere
    # Keras 3 exports some variables twice. One handle is never set, and initializes the other.
    reads = graph.op.where("ReadVariableOp".__eq__)
    copied = graph.producers((reads & assigned)[edges.dst] & edges.data)
    never_set = ~graph.producers(edges.data & ~reads[edges.dst])
    return constants | (variables & copied & never_set)


def _frozen_beside(graph: Graph, variables: Mask) -> Mask:
    """Select the variables that are frozen, and stay only because the saver names them."""
    added = set(graph.names_of(np.flatnonzero(graph.has(Trait.CONSTANT) & (graph.origin == NONE))))
    nodes = np.flatnonzero(variables)
    return graph.mask(nodes[[name + FROZEN_SUFFIX in added for name in graph.names_of(nodes)]])


def _bytes_of(node: Message) -> int | None:
    if "value" in node.attr:
        return tensor_bytes(node.attr["value"].tensor)
    dtype = dtype_name(node.attr["dtype"].type)
    return 0 if dtype in _WITHOUT_FIXED_SIZE else array_bytes(dtype, node.attr["shape"].shape)
