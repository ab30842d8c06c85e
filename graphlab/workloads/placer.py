"""Where each node runs, by the rules of TensorFlow's placer.

Every device that is asked for counts as present. `Machine.place` knows which are.
"""

from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, reduce
from typing import NamedTuple

import numpy as np
import scipy

from graphlab import ops
from graphlab.backends.registry import format_of
from graphlab.core.columns import NONE, Edges, Ids, Labels, Mask, pair_keys
from graphlab.core.devices import Device
from graphlab.core.graph import Graph
from graphlab.core.model import Model
from graphlab.core.reasons import Reason
from graphlab.core.traits import Trait
from graphlab.core.walks import adjacency, components, execution_order, follow, forward_edges
from graphlab.support.errors import UsageError

DEFAULT_DEVICE = "/device:CPU:0"
_LOCAL_CPU = Device.parse(DEFAULT_DEVICE)
_PARAMETER_SERVERS = "ps"  # The job that TensorFlow gives them. No client connects to one.

WHYS = (
    Reason("default", "Nothing asks for a device, so it goes to the default one."),
    Reason("requested", "It asks for this device."),
    Reason("colocated", "It must share a device with another node."),
    Reason("overruled", "It asks for another device, but must share one with another node."),
    Reason("follows_input", "It reads only a shape, or hands on a value, so it joins its input."),
    Reason("joins_consumers", "It has no data input, and all its consumers are on this device."),
    Reason("control_flow", "It only steers a value, so it is moved next to that value."),
    Reason("needs_cpu", "It has no GPU kernel, or must share a device with a node that has none."),
    Reason("not_listed", "The machine lacks the device that it would run on."),
)
_DEFAULT, _REQUESTED, _COLOCATED, _OVERRULED, _FOLLOWS_INPUT, _JOINS_CONSUMERS, _STEERS = range(7)
_NEEDS_CPU, NOT_LISTED = 7, 8


class Conflict(NamedTuple):
    node: int
    other: int  # The node whose request it contradicts, or NONE if its own cannot be read.
    is_error: bool  # TensorFlow refuses it, unless soft placement is on.


@dataclass(frozen=True, eq=False)
class Placed:
    """Columns by node id."""

    device: Labels  # Complete names.
    assigned: Ids  # The codes before control flow moved next to its values.
    host: int  # The code of the device through which feeds enter and fetches leave, or NONE.
    group: Ids  # Nodes of one group share a device.
    needs_cpu: Mask  # Its group holds an op without a GPU kernel.
    why: Ids  # Indexes WHYS.
    because: Ids  # The node that decided it, or NONE.
    conflicts: tuple[Conflict, ...]


def colocation_groups(model: Model) -> Ids:
    graph = model.graph
    return _groups(graph, _binding_edges(model), graph.colocations)


def find_default_device(model: Model, name: str = DEFAULT_DEVICE) -> Device:
    """Complete the default device's name. Without a job it is on the host with the most nodes."""
    if not isinstance(name, str):
        raise UsageError(f'default_device takes a name such as "/gpu:0", not {name!r}.')
    asked = Device.parse(name)
    return complete(asked, _LOCAL_CPU if asked.job else _busiest_host(model.graph))


def _busiest_host(graph: Graph) -> Device:
    counts, nodes = np.bincount(graph.device.codes[graph.ops]), Counter[Device]()
    for name, count in zip(graph.device.values, counts.tolist(), strict=False):
        with suppress(UsageError):
            if count and (asked := Device.parse(name)).job not in (None, _PARAMETER_SERVERS):
                nodes[host_of(complete(asked, _LOCAL_CPU))] += count
    return max(nodes, key=nodes.__getitem__, default=_LOCAL_CPU)


def place(model: Model, default_device: str = DEFAULT_DEVICE) -> Placed:
    return place_around(model, find_default_device(model, default_device))


def place_around(model: Model, default: Device) -> Placed:
    """Place with a default device whose name is complete."""
    graph = model.graph
    binding = _binding_edges(model)
    group = _groups(graph, binding, graph.colocations)
    requests = _Requests(graph)
    requests.unite(_groups(graph, binding), graph.mask(binding.dst), producer_wins=True)
    requests.unite(group, np.zeros(graph.size, bool), producer_wins=False)

    devices = {host_of(default): 0}
    homes = [devices.setdefault(complete(asked, default), len(devices)) for asked in requests.known]
    codes = np.array(homes, np.int32)[requests.code]
    why = np.select(
        [requests.overruled(), requests.own != 0, requests.code != 0],
        [_OVERRULED, _REQUESTED, _COLOCATED],
        _DEFAULT,
    )
    because = np.where((why == _OVERRULED) | (why == _COLOCATED), requests.asker, NONE)
    if len(devices) > 1:
        fits = np.array([[_fits(asked, home) for home in devices] for asked in requests.known])
        _follow_neighbours(model, group, fits, requests.code, (codes, why, because))

    lacks_kernel = graph.op.where(format_of(model).cpu_only_ops().__contains__) & graph.ops
    needs_cpu = graph.mask(group[lacks_kernel])[group]
    for code, device in enumerate(list(devices)):
        if device.type != "CPU" and (refused := needs_cpu & (codes == code)).any():
            cpu = devices.setdefault(host_of(device), len(devices))
            codes[refused], why[refused], because[refused] = cpu, _NEEDS_CPU, NONE

    neighbour = follow(steered_values(graph, graph.edges))
    moved = codes[neighbour] != codes
    why[moved], because[moved] = _STEERS, neighbour[moved]
    labels = Labels(codes[neighbour], tuple(map(str, devices)))
    return Placed(labels, codes, 0, group, needs_cpu, why, because, tuple(requests.conflicts))


def steered_values(graph: Graph, edges: Edges) -> Ids:
    """By node: the neighbour whose device it gets when the graph is partitioned, or itself.

    A Switch or Exit joins its input, and an Enter or NextIteration its first reader.
    """
    neighbour, edges = np.arange(graph.size), edges[edges.data & (edges.dst != NONE)]
    into = edges[graph.has(Trait.SWITCH | Trait.EXIT)[edges.dst] & (edges.dst_port == 0)]
    enters = graph.has(Trait.ENTER | Trait.NEXT_ITERATION) & ~graph.has(Trait.REF_OUTPUT)
    out_of = edges[enters[edges.src]]
    if len(out_of):  # The last write wins.
        order, position = _import_order(graph), np.zeros(graph.size, np.int64)
        position[order] = np.arange(len(order))
        out_of = out_of[np.argsort(-position[out_of.dst])]
    neighbour[into.dst], neighbour[out_of.src] = into.src, out_of.dst
    is_joined_by_input = (neighbour[neighbour] == np.arange(graph.size)) & ~enters
    return np.where(is_joined_by_input, np.arange(graph.size), neighbour)


@cache
def complete(request: Device, default: Device) -> Device:
    """Return the first device that a request allows, spelt without what goes without saying."""
    if request.job not in (None, default.job) and request.job != "localhost":
        default = replace(default, replica=None, task=None)
    if request.type not in (None, default.type):
        default = replace(default, index=0)
    full = request.filled_from(default)
    job = None if full.job == "localhost" else full.job
    task = full.task or (0 if job else None)
    return replace(full, job=job, replica=full.replica or None, task=task)


def host_of(device: Device) -> Device:
    return replace(device, type="CPU", index=0)


def _fits(request: Device, device: Device) -> bool:
    return complete(request, device) == device


def _binding_edges(model: Model) -> Edges:
    return model.graph.edges[model.source.colocating_edges(model.graph)]


def _groups(graph: Graph, *links: Edges) -> Ids:
    joined = Edges.concat(links)
    return components(graph.size, joined.src, joined.dst)


class _Requests:
    """What each node asks for, as an index into `known`. Index 0 asks for nothing."""

    def __init__(self, graph: Graph) -> None:
        self.known = {Device(): 0}
        self.conflicts: list[Conflict] = []
        codes = []
        for code, name in enumerate(graph.device.values):
            try:
                codes.append(self._code(Device.parse(name)))
            except UsageError:
                codes.append(0)
                unreadable = np.flatnonzero((graph.device.codes == code) & graph.alive)
                self.conflicts += [Conflict(node, NONE, True) for node in unreadable.tolist()]
        self.own = np.where(graph.alive, np.array(codes, np.int32)[graph.device.codes], 0)
        self.code = self.own
        self.asker = np.where(self.own != 0, np.arange(graph.size), NONE)

    def unite(self, group: Ids, yields: Mask, *, producer_wins: bool) -> None:
        """Give each group one request. The first in the file wins, but one that `yields` loses."""
        askers = np.flatnonzero(self.code)
        askers = askers[np.argsort(yields[askers], kind="stable")]
        _, first = np.unique(pair_keys(group[askers], self.code[askers]), return_index=True)
        askers = askers[np.sort(first)]
        code, asker = np.zeros_like(self.code), np.full_like(self.asker, NONE)
        code[group[askers[::-1]]] = self.code[askers[::-1]]
        asker[group[askers[::-1]]] = self.asker[askers[::-1]]

        divided = defaultdict(list)
        for node in askers[np.bincount(group[askers])[group[askers]] > 1].tolist():
            divided[group[node]].append(node)
        for key, nodes in divided.items():
            code[key] = self._code(self._settle(nodes, producer_wins))
        self.code, self.asker = code[group], asker[group]

    def overruled(self) -> Mask:
        known = list(self.known)
        pairs, inverse = np.unique(pair_keys(self.own, self.code), return_inverse=True)
        lost = [
            known[pair >> 32].filled_from(known[pair & 0xFFFFFFFF]) != known[pair & 0xFFFFFFFF]
            for pair in pairs.tolist()
        ]
        return np.array(lost, bool)[inverse]

    def _settle(self, nodes: list[int], producer_wins: bool) -> Device:
        known = list(self.known)

        def add(united: Device, node: int) -> Device:
            asked = known[self.code[node]]
            if not (fields := united.conflicts(asked)):
                return united.merged(asked)
            pair = int(self.asker[node]), int(self.asker[nodes[0]])
            self.conflicts.append(Conflict(*pair, is_error=not producer_wins))
            can_soften = not producer_wins and set(fields) <= {"type", "index"}
            return united.merged(asked, soft=True) if can_soften else united

        return reduce(add, nodes, Device())

    def _code(self, request: Device) -> int:
        return self.known.setdefault(request, len(self.known))


def _follow_neighbours(
    model: Model, group: Ids, fits: Mask, request: Ids, columns: tuple[Ids, Ids, Ids]
) -> None:
    """Let the first node of each group follow a neighbour, where the group's request allows it."""
    graph, edges = model.graph, model.graph.edges
    codes, why, because = columns
    is_generator = ~graph.consumers(edges.data) & ~graph.has(Trait.REF_OUTPUT | Trait.NO_OP)
    is_generator &= ~graph.producers(edges.src_port > 0)
    order = _import_order(graph)
    order = order[np.argsort(is_generator[order], kind="stable")]  # Generators go last.
    leader = np.zeros(graph.size, np.int64)
    leader[group[order[::-1]]] = order[::-1]
    leader = leader[group]
    is_leader = graph.mask(leader[graph.alive]) & graph.ops
    followed = np.full(graph.size, NONE)

    first = edges[_follows_input(model)[edges.dst] & (edges.dst_port == 0)]
    followed[first.dst] = np.where(is_generator[first.src], NONE, first.src)
    for node in order[(is_leader & (followed != NONE))[order]].tolist():
        home = codes[leader[followed[node]]]
        if fits[request[node], home] and home != codes[node]:
            codes[node], why[node], because[node] = home, _FOLLOWS_INPUT, followed[node]

    # A consumer that is itself a generator has no device yet.
    homes = np.where(is_generator[edges.dst], NONE, codes[leader[edges.dst]])
    lowest, highest = np.full(graph.size, fits.shape[1]), np.full(graph.size, NONE)
    np.minimum.at(lowest, edges.src, homes.astype(lowest.dtype))
    np.maximum.at(highest, edges.src, homes.astype(lowest.dtype))
    joins = is_leader & is_generator & (lowest == highest) & (highest != NONE) & (highest != codes)
    joins &= fits[request, highest]
    followed[edges.src] = edges.dst
    codes[joins], why[joins], because[joins] = highest[joins], _JOINS_CONSUMERS, followed[joins]

    led = (codes != codes[leader]) & graph.alive
    codes[led], why[led], because[led] = codes[leader[led]], _COLOCATED, leader[led]


def _import_order(graph: Graph) -> Ids:
    """TensorFlow takes nodes in file order, but puts one off until the last of its ancestors."""
    order, (src, dst), size = execution_order(graph), forward_edges(graph), graph.size
    if (src < dst).all():
        return order
    # Paths start at one more vertex. Only their first step costs, and less for a later node.
    steps = adjacency(size + 1, np.r_[src, np.full(size, size)], np.r_[dst, np.arange(size)])
    steps.data[:] = 0
    steps.data[-size:] = size - np.arange(size)
    last_ancestor = size - scipy.sparse.csgraph.dijkstra(steps, indices=[size])[0]
    return order[np.argsort(last_ancestor[order], kind="stable")]


def _follows_input(model: Model) -> Mask:
    graph = model.graph
    edges, written = graph.edges, graph.device.codes
    unplaced = ~graph.device.where(bool)
    before = np.full(graph.size, NONE)
    before[edges.dst] = edges.src
    is_between_equals = unplaced[before]  # Nothing after it counts as asking for nothing.
    is_between_equals[edges.src] = written[before[edges.src]] == written[edges.dst]
    is_link = (graph.count(edges.dst) == 1) & (graph.count(edges.src) <= 1) & is_between_equals
    reads_shape = model.source.dialect.select(graph, ops.Shape, ops.Size, ops.Rank)
    follows: Mask = reads_shape | (graph.has(Trait.IDENTITY) & unplaced & is_link)
    return follows
