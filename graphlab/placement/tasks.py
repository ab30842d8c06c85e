"""One run on one machine, as the arrays that the simulation and the search work on."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from graphlab.core.columns import NONE, Edges, Floats, Ids, Mask, look_up, pair_keys
from graphlab.core.graph import Graph
from graphlab.core.model import Model
from graphlab.core.problems import refuse
from graphlab.core.traits import Kind, Trait
from graphlab.core.walks import back_edges, follow
from graphlab.costing.buffers import stored, views
from graphlab.costing.run import Run
from graphlab.placement.pairs import Routes
from graphlab.placement.times import Seconds, Times, Work, time_nodes
from graphlab.workloads.machine import Hardware, Machine, machine_for
from graphlab.workloads.placer import Placed
from graphlab.workloads.workload import Workload


@dataclass(frozen=True, eq=False)
class Links:
    """Columns by link. Task `dst` starts after task `src` has ended."""

    src: Ids
    dst: Ids
    tensor: Ids  # NONE if it carries no value.
    route: Ids  # Its row in the edges of the routes. NONE is never sent.
    is_control: Mask

    def __getitem__(self, rows: Ids | Mask) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))

    def __len__(self) -> int:
        return len(self.src)


@dataclass(frozen=True, eq=False)
class Tensors:
    """Columns by tensor."""

    task: Ids
    port: Ids
    view_of: Ids  # The tensor whose buffer it shares, or itself.
    is_stored: Mask  # A constant or variable, which holds its memory throughout.
    is_weight: Mask  # Stored on every device that reads it.
    look_up_sizes: Callable[[Ids], Floats]

    def sizes(self, rows: Ids | None = None) -> Floats:
        """Return the bytes of some tensors or of all, or NaN. Asking for few is quicker."""
        rows = np.arange(len(self.task)) if rows is None else rows
        if len(new := np.unique(rows[self._bytes[rows] == NONE])):
            self._bytes[new] = self.look_up_sizes(new)
        return self._bytes[rows]

    def known_sizes(self) -> Floats:
        return np.nan_to_num(self.sizes())

    @cached_property
    def _bytes(self) -> Floats:
        return np.full(len(self.task), float(NONE))


@dataclass(frozen=True, eq=False)
class Tasks:
    """One run without cycles: the main graph's ops by id, then its sources and sinks of values."""

    node: Ids
    is_op: Mask  # The others take no time and no turn on a device.
    anchor: Ids  # The node whose device it gets, or NONE for the client's.
    calls: Floats  # How often it runs, and so how often its outputs are sent.
    work: Work
    links: Links
    tensors: Tensors
    routes: Routes

    def __len__(self) -> int:
        return len(self.node)

    def devices(self, hardware: Hardware, by_node: Ids) -> Ids:
        return np.where(self.anchor == NONE, hardware.client, by_node[self.anchor])


def grouped(keys: Ids, values: Ids, count: int) -> tuple[list[int], list[int]]:
    """Return lists for quick loops: the values of key k are `values[starts[k] : starts[k + 1]]`."""
    starts = np.r_[0, np.cumsum(np.bincount(keys, minlength=count))]
    return starts.tolist(), values[np.argsort(keys, kind="stable")].tolist()


class Scenario(NamedTuple):
    """A run on a machine, ready to be simulated."""

    run: Run
    machine: Machine
    hardware: Hardware
    placed: Placed  # Its codes index the hardware.
    times: Times
    tasks: Tasks

    @property
    def model(self) -> Model:
        return self.run.model

    @property
    def timed(self) -> Mask:
        """The ops whose time counts, in bodies too."""
        return self.run.executed & self.model.graph.ops


def prepare(model: Model, workload: Workload, seconds: Seconds) -> Scenario:
    refuse(model.graph, list(model.flaws), "A schedule")
    machine, run = machine_for(model, workload.machine), Run(model, workload)
    placed, hardware = machine.place(model)
    times = time_nodes(run, seconds)
    return Scenario(run, machine, hardware, placed, times, _tasks(run, hardware, times))


def _tasks(run: Run, hardware: Hardware, times: Times) -> Tasks:
    model, graph = run.model, run.model.graph
    routes = Routes(run, run.is_outermost)
    is_kept = run.is_outermost[run.edges.src] & ~_closes_loop(graph, run.edges)
    edges, is_fed = run.edges[is_kept], run.is_fed[is_kept]
    route = np.where(routes.is_used, np.cumsum(routes.is_used) - 1, NONE)[is_kept]

    # Tasks: the ops, then a source for each input or weight, then a sink for each output.
    ops = np.flatnonzero(run.executed & graph.ops & run.is_outermost)
    from_outside = (is_fed & ~graph.has(Trait.PLACEHOLDER)[edges.src]) | ~graph.ops[edges.src]
    sources = np.unique(edges.src[from_outside])
    leaves = (edges.dst == NONE) | ~graph.ops[edges.dst]
    node = np.r_[ops, sources, edges.src[leaves]]
    is_op = np.arange(len(node)) < len(ops)
    task_of = np.full(graph.size, NONE)
    task_of[ops] = np.arange(len(ops))
    src = np.where(from_outside, len(ops) + sources.searchsorted(edges.src), task_of[edges.src])
    dst = np.where(leaves, len(ops) + len(sources) + np.cumsum(leaves) - 1, task_of[edges.dst])

    anchor = follow(routes.neighbour)[node]
    if hardware.client != NONE:
        anchor[~is_op | (model.fed & graph.has(Trait.PLACEHOLDER))[anchor]] = NONE

    # Tensors: each output that is read, and output 0 of the ops of which none is.
    unread = np.flatnonzero(is_op & (np.bincount(src[edges.data], minlength=len(node)) == 0))
    unread = unread[~graph.has(Trait.NO_OP | Trait.DEBUG_SINK | Trait.EFFECT)[node[unread]]]
    keys = np.r_[pair_keys(src, edges.src_port)[edges.data], pair_keys(unread, 0)]
    keys, numbers = np.unique(keys, return_inverse=True)
    tensor = np.full(len(edges), NONE)
    tensor[edges.data] = numbers[: edges.data.sum()]
    maker, port = keys >> 32, keys & 0xFFFFFFFF

    is_weight = graph.of_kind(Kind.WEIGHT) & ~model.fed
    viewed_port = _viewed_port(model, node[maker], port)
    inlets = pair_keys(dst, edges.dst_port)
    by_inlet = np.argsort(inlets)
    viewed = np.r_[tensor[by_inlet], NONE][look_up(inlets[by_inlet], pair_keys(maker, viewed_port))]
    is_view = is_op[maker] & (viewed_port != NONE) & (viewed != NONE)
    tensors = Tensors(
        task=maker,
        port=port,
        view_of=np.where(is_view, viewed, np.arange(len(keys))),
        is_stored=(stored(model) | is_weight)[node[maker]],
        is_weight=is_weight[node[maker]],
        look_up_sizes=lambda rows: run.sizes(node[maker[rows]], port[rows]),
    )

    before, after = (task_of[ends] for ends in _order_without_edges(graph, graph.mask(ops)))
    nothing = np.full(len(before), NONE)
    links = Links(
        src=np.r_[src, before],
        dst=np.r_[dst, after],
        tensor=np.r_[tensor, nothing],
        route=np.r_[route, nothing],
        is_control=np.r_[edges.control, np.zeros(len(before), bool)],
    )
    work = Work(*(np.where(is_op, column[node], 0) for column in vars(times.work).values()))
    return Tasks(node, is_op, anchor, times.calls[node], work, links, tensors, routes)


def _closes_loop(graph: Graph, edges: Edges) -> Mask:
    repeats = graph.has(Trait.NEXT_ITERATION)[edges.src] & graph.has(Trait.MERGE)[edges.dst]
    return np.asarray(repeats & (edges.dst != NONE))


def _order_without_edges(graph: Graph, is_task: Mask) -> tuple[Ids, Ids]:
    """An Exit follows its loop's one iteration, and a Recv that is in the file follows its Send."""
    edges, back = graph.edges, graph.edges[back_edges(graph)]
    iteration, first_input = np.full(graph.size + 1, NONE), np.full(graph.size + 1, NONE)
    iteration[back.dst] = back.src
    first_input[edges.dst[edges.dst_port == 0]] = edges.src[edges.dst_port == 0]
    exits = np.flatnonzero(graph.has(Trait.EXIT))
    merges = first_input[first_input[exits]]  # Merge -> Switch -> Exit
    before, after = np.r_[iteration[merges], graph.channels.src], np.r_[exits, graph.channels.dst]
    both_run = (before != NONE) & is_task[before] & is_task[after]
    return before[both_run], after[both_run]


def _viewed_port(model: Model, nodes: Ids, ports: Ids) -> Ids:
    """Return for some tensors the input whose buffer each one shares, or NONE."""
    graph = model.graph
    shares = (views(model) | graph.has(Trait.REF_OUTPUT))[nodes]
    of_first = shares & ((ports == 0) | graph.has(Trait.SWITCH)[nodes])
    return np.select([graph.has(Trait.IDENTITY_N)[nodes], of_first], [ports, 0], NONE)
