"""Where each colocation group may go, given its state, its kernels and the user's pins."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow.compute as pc

from graphlab.core.columns import NONE, Ids, Mask, look_up
from graphlab.core.graph import MAIN, Graph
from graphlab.core.model import Model
from graphlab.core.names import ids_of_rows, select
from graphlab.core.traits import Trait
from graphlab.core.walks import reach
from graphlab.placement.tasks import Scenario
from graphlab.support.errors import UsageError, listing
from graphlab.workloads.machine import full_name

Pins: TypeAlias = Sequence[str | int] | Mapping[str | int, str] | None
Freed: TypeAlias = Sequence[str | int] | bool


class Constraints(NamedTuple):
    """Columns by node id, alike within a group."""

    start: Ids  # The model's own placement, with the pins applied.
    is_pinned: Mask
    is_stateful: Mask  # And not freed.
    needs_cpu: Mask

    @property
    def is_fixed(self) -> Mask:
        return self.is_pinned | self.is_stateful


def find_constraints(scenario: Scenario, pin: Pins, free: Freed) -> Constraints:
    model, placed, tasks = scenario.model, scenario.placed, scenario.tasks
    graph, group, hardware = model.graph, placed.group, scenario.hardware
    is_pinned, is_stateful = held_groups(model, group, pin, free)

    start, asked = placed.assigned.copy(), np.full(graph.size, NONE)
    for name, members in _pins_by_device(graph, pin).items():
        device = full_name(name, scenario.machine.devices[0])
        if device not in hardware.names:
            raise UsageError(f"pin names {name!r}, but the machine has {listing(hardware.names)}.")
        code, joined = hardware.names.index(device), graph.mask(group[members])[group]
        for node in np.flatnonzero(members & (asked != NONE) & (asked != code))[:1]:
            raise UsageError(
                f"pin puts {graph.label(node)!r} on {device}, but it must share a device with a "
                f"node that is pinned to {hardware.names[asked[node]]}."
            )
        for node in np.flatnonzero(members & placed.needs_cpu & ~hardware.is_cpu[code])[:1]:
            raise UsageError(
                f"pin puts {graph.label(node)!r} on {device}, but it needs a CPU: it has no GPU "
                "kernel, or must share a device with a node that has none."
            )
        start[joined] = asked[joined] = code

    # GPU kernels do not compute on strings, so such a node is not moved off a CPU. Nor is a call
    # whose body needs one.
    types, index = scenario.run.value_types(tasks.node[tasks.tensors.task], tasks.tensors.port)
    is_text = np.r_[np.array([known.dtype == "string" for known in types], bool)[index], False]
    with_text = np.r_[
        tasks.tensors.task[is_text[:-1]], tasks.links.dst[is_text[tasks.links.tensor]]
    ]
    with_text = tasks.node[with_text[tasks.is_op[with_text]]]
    bound = np.r_[with_text, _callers_of(graph, placed.needs_cpu)]
    stays_on_cpu = graph.mask(group[bound])[group] & hardware.is_cpu[start]
    return Constraints(start, is_pinned, is_stateful, placed.needs_cpu | stays_on_cpu)


@dataclass(frozen=True, eq=False)
class Units:
    """The colocation groups that have tasks. Columns are by unit, but for the first three."""

    of_task: Ids
    of_node: Ids  # NONE for a node whose group has no task.
    home: Ids  # By node: its device before the search.
    group: Ids  # NONE for the client's tasks.
    start: Ids  # Its device before the search.
    allowed: Mask  # By unit and device.

    def __len__(self) -> int:
        return len(self.start)

    @property
    def is_free(self) -> Mask:
        return np.asarray(self.allowed.sum(axis=1) > 1)

    def by_node(self, placement: Ids) -> Ids:
        return np.where(self.of_node == NONE, self.home, placement[self.of_node])

    def where_allowed(self, wanted: Ids | int, otherwise: Ids) -> Ids:
        return np.where(self.allowed[np.arange(len(self)), wanted], wanted, otherwise)


def find_units(scenario: Scenario, constraints: Constraints) -> Units:
    """An unlisted CPU keeps its nodes, but is given no others."""
    tasks, hardware, group = scenario.tasks, scenario.hardware, scenario.placed.group
    keys = np.where(tasks.anchor == NONE, NONE, group[tasks.anchor])
    groups, first, of_task = np.unique(keys, return_index=True, return_inverse=True)
    member, home = tasks.anchor[first], tasks.devices(hardware, constraints.start)[first]
    allowed = hardware.is_listed & (hardware.is_cpu | ~constraints.needs_cpu[member][:, None])
    has_op = np.bincount(of_task[tasks.is_op], minlength=len(groups)) > 0
    allowed[constraints.is_fixed[member] | (groups == NONE) | ~has_op] = False
    allowed[np.arange(len(groups)), home] = True
    return Units(of_task, look_up(groups, group), constraints.start, groups, home, allowed)


def _callers_of(graph: Graph, nodes: Mask) -> Ids:
    """Return the calls, branches and loops that run any of these nodes, at any depth."""
    calls, inner = graph.calls, nodes & (graph.scope != MAIN)
    nested = calls[graph.scope[calls.dst] != MAIN]
    holds = reach(graph.mask(graph.scope[inner]), nested.src, graph.scope[nested.dst])
    return calls.dst[holds[calls.src]]


def held_groups(model: Model, group: Ids, pin: Pins, free: Freed) -> tuple[Mask, Mask]:
    """Select the groups with a pinned node, and those with state of which no node is freed."""
    graph = model.graph
    pinned = _select(graph, node_list("pin", list(pin) if isinstance(pin, Mapping) else pin))
    is_bool = isinstance(free, bool)
    freed = np.full(graph.size, free) if is_bool else _select(graph, node_list("free", free))
    stateful = graph.has(Trait.STATEFUL | Trait.VARIABLE | Trait.SEND | Trait.RECEIVE)

    def whole_groups(nodes: Mask) -> Mask:
        return graph.mask(group[nodes])[group]

    return whole_groups(pinned), whole_groups(stateful) & ~whole_groups(freed)


def node_list(option: str, given: Any) -> list[str | int]:
    nodes = ids_of_rows([] if given is None else given)
    nodes = nodes.tolist() if hasattr(nodes, "tolist") else nodes
    nodes = list(nodes) if isinstance(nodes, list | tuple | set | range) else [nodes]
    nodes = [node.item() if isinstance(node, np.generic) else node for node in nodes]
    if not all(isinstance(node, str | int) and not isinstance(node, bool) for node in nodes):
        raise UsageError(f"{option} takes names, scopes or ids of nodes, not {given!r:.100}.")
    return nodes


def _pins_by_device(graph: Graph, pin: Pins) -> dict[str, Mask]:
    by_device: dict[str, list[str | int]] = {}
    for node, device in pin.items() if isinstance(pin, Mapping) else ():
        by_device.setdefault(device, []).append(node)
    return {device: _select(graph, nodes) for device, nodes in by_device.items()}


def _select(graph: Graph, names: list[str | int]) -> Mask:
    """Select nodes by name or id, and whole scopes by a name that ends in a slash."""
    scopes = [name for name in names if isinstance(name, str) and name.endswith("/")]
    selected = select(graph, [name for name in names if name not in scopes])
    for scope in scopes:
        inside = np.asarray(pc.starts_with(graph.name, scope)) & graph.ops & (graph.scope == MAIN)
        if not inside.any():
            raise UsageError(f"No node is in the scope {scope!r}. model.nodes lists the names.")
        selected |= inside
    return selected
