"""From a model and a machine to the tasks of one run."""

from typing import NamedTuple

import numpy as np

from graphlab.core.columns import NONE, Edges, Ids, Mask, pair_keys
from graphlab.core.dataflow import HANDS_ON_INPUT
from graphlab.core.graph import MAIN, Graph
from graphlab.core.model import Model
from graphlab.core.problems import refuse
from graphlab.core.traits import Kind, Trait
from graphlab.core.walks import back_edges, follow
from graphlab.placement.scheduling.arrays import Links, Tasks, Tensors, Work
from graphlab.placement.scheduling.layout import Layout, lay_out
from graphlab.placement.scheduling.sizes import Sizes
from graphlab.placement.scheduling.times import Seconds, Times, time_nodes
from graphlab.placement.sends import Run, number_parcels, run_of_fetches, small_constants
from graphlab.workloads.machine import Machine
from graphlab.workloads.placer import steered_values
from graphlab.workloads.shapes import input_types
from graphlab.workloads.types import Shapes

_VIEWS = {"Reshape", "Squeeze", "ExpandDims", "Unsqueeze", "Flatten", "ReadVariableOp"}
_VIEWS |= {"RESHAPE", "SQUEEZE", "EXPAND_DIMS", "READ_VARIABLE"}


class Problem(NamedTuple):
    """A model on a machine."""

    model: Model
    machine: Machine
    layout: Layout
    times: Times
    tasks: Tasks
    sizes: Sizes
    counted: Mask  # The ops whose time counts, in bodies too.

    @property
    def device(self) -> Ids:
        """By task."""
        return self.tasks.devices(self.layout.hardware, self.layout.device)


def extract(model: Model, machine: Machine, seconds: Seconds, shapes: Shapes | None) -> Problem:
    graph = model.graph
    refuse(graph, list(model.flaws), "A schedule")
    input_types(model, shapes)  # Wrong shapes are an error even if no size is needed.
    layout, run = lay_out(model, machine), run_of_fetches(model)
    runs = run.nodes | (graph.mask(run.edges.src) & graph.has(Trait.PLACEHOLDER))
    times = time_nodes(model, runs, seconds, shapes)
    edges, is_fed, is_handle = _main_edges(graph, run)

    # Tasks: the ops, then a source for each input or weight, then a sink for each output.
    ops = np.flatnonzero(runs & graph.ops & (graph.scope == MAIN))
    from_outside = (is_fed & ~graph.has(Trait.PLACEHOLDER)[edges.src]) | ~graph.ops[edges.src]
    sources = np.unique(edges.src[from_outside])
    leaves = (edges.dst == NONE) | ~graph.ops[edges.dst]
    node = np.r_[ops, sources, edges.src[leaves]]
    is_op = np.arange(len(node)) < len(ops)
    task_of = np.full(graph.size, NONE)
    task_of[ops] = np.arange(len(ops))
    src = np.where(from_outside, len(ops) + sources.searchsorted(edges.src), task_of[edges.src])
    dst = np.where(leaves, len(ops) + len(sources) + np.cumsum(leaves) - 1, task_of[edges.dst])

    anchor = follow(steered_values(graph, run.edges))[node]
    if layout.hardware.client != NONE:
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
    is_sent = ~is_handle & ~is_weight[edges.src]
    parcel = np.where(is_sent, number_parcels(graph, edges, is_fed), NONE)
    first_input = np.full(len(node), NONE)
    first_input[dst[edges.dst_port == 0]] = tensor[edges.dst_port == 0]
    is_view = _is_view(graph, node[maker], port) & is_op[maker] & (first_input[maker] != NONE)
    is_stored = graph.has(Trait.CONSTANT | Trait.VARIABLE) & ~model.fed
    sizes = Sizes(model, shapes, node[maker], port, times.has_inferred)
    tensors = Tensors(
        task=maker,
        port=port,
        view_of=np.where(is_view, first_input[maker], np.arange(len(keys))),
        is_stored=(is_stored | is_weight)[node[maker]],
        is_weight=is_weight[node[maker]],
        is_copied=_copied_constants(model, edges, layout)[node[maker]] & is_op[maker],
        sizes=sizes,
    )

    before, after = (task_of[ends] for ends in _order_without_edges(graph, graph.mask(ops)))
    nothing = np.full(len(before), NONE)
    links = Links(
        src=np.r_[src, before],
        dst=np.r_[dst, after],
        tensor=np.r_[tensor, nothing],
        parcel=np.r_[parcel, nothing],
        is_control=np.r_[edges.control, np.zeros(len(before), bool)],
    )
    work = Work(*(np.where(is_op, column[node], 0) for column in vars(times.work).values()))
    tasks = Tasks(node, is_op, anchor, times.calls[node], work, links, tensors)
    return Problem(model, machine, layout, times, tasks, sizes, runs & graph.ops)


def _main_edges(graph: Graph, run: Run) -> tuple[Edges, Mask, Mask]:
    """Drop the edges that close loops, and let a caller read what its bodies capture."""
    edges, is_fed, is_handle = run.edges, run.is_fed, run.is_handle
    closes_loop = graph.has(Trait.NEXT_ITERATION)[edges.src] & graph.has(Trait.MERGE)[edges.dst]
    kept = (graph.scope[edges.src] == MAIN) & ~(closes_loop & (edges.dst != NONE))
    edges, is_fed, is_handle = edges[kept], is_fed[kept], is_handle[kept]
    is_captured = (graph.scope[edges.dst] != MAIN) & (edges.dst != NONE)
    if is_captured.any():
        outward = np.where(graph.scope == MAIN, np.arange(graph.size), graph.scope)
        calls = graph.calls[run.nodes[graph.calls.dst]]
        outward[calls.src] = calls.dst
        edges.dst[is_captured] = follow(outward)[edges.dst[is_captured]]
        edges.dst_port[is_captured] = NONE
    return edges, is_fed, is_handle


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


def _is_view(graph: Graph, nodes: Ids, ports: Ids) -> Mask:
    shares = graph.has(HANDS_ON_INPUT | Trait.MERGE | Trait.REF_OUTPUT)
    shares |= graph.op.where(_VIEWS.__contains__)
    is_view: Mask = shares[nodes] & ((ports == 0) | graph.has(Trait.SWITCH)[nodes])
    return is_view


def _copied_constants(model: Model, edges: Edges, layout: Layout) -> Mask:
    graph = model.graph
    if layout.hardware.is_cpu.sum() < 2:
        return graph.mask([])
    shared = graph.has(Trait.CONSTANT) & graph.ops & (graph.count(edges.src) > 1)
    return small_constants(model, np.flatnonzero(shared & ~graph.mask(edges.src[edges.control])))
