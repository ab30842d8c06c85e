"""Tables of where nodes run, and of what crosses between their devices."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from graphlab.core.columns import (
    NONE,
    Edges,
    Ids,
    Labels,
    Mask,
    int32,
    pair_keys,
    strings,
    text_column,
)
from graphlab.core.devices import Device
from graphlab.core.graph import Graph, Tensor
from graphlab.core.model import Model
from graphlab.core.tables import describe_nodes, names_or_blank
from graphlab.core.traits import Trait
from graphlab.core.types import TensorType
from graphlab.core.walks import follow
from graphlab.costing.run import Run, as_floats
from graphlab.support.arguments import takes, whole_number
from graphlab.workloads.machine import Machine
from graphlab.workloads.placer import DEFAULT_DEVICE, WHYS, Placed, host_of, place, steered_values
from graphlab.workloads.shapes import Shapes
from graphlab.workloads.workload import Values, Workload

_LARGEST_COPIED_CONSTANT = 16  # Elements.


# What crosses between devices in one run of the fetches: edges, Send/Recv pairs and bytes.


@dataclass(frozen=True, eq=False)
class Deliveries(Edges):
    """The edges that a run uses, each with its two devices. A fetch has no `dst`."""

    src_device: Ids
    dst_device: Ids
    message: Ids  # Deliveries of one message to one device share a Send/Recv pair.


def crossing_edges(model: Model, placed: Placed) -> Mask:
    """Select the edges between ops on two devices, whether or not a run needs them."""
    graph, edges, device = model.graph, model.graph.edges, placed.device.codes
    crossing: Mask = device[edges.src] != device[edges.dst]
    return crossing & graph.ops[edges.src] & graph.ops[edges.dst]


def count_transfers(model: Model, placed: Placed) -> int:
    if len(placed.device.values) == 1:
        return 0
    return len(distinct_pairs(deliveries(Run(model), placed)[0])[0])


def number_messages(graph: Graph, edges: Edges, is_fed: Mask) -> Ids:
    """Give one number to the edges that can share a Send/Recv pair. A ref is read each time."""
    _, tensor = np.unique(pair_keys(edges.src, edges.src_port), return_inverse=True)
    is_ref = graph.has(Trait.REF_OUTPUT)[edges.src] & edges.data & ~is_fed
    return np.where(is_ref, len(edges) + np.arange(len(edges)), tensor)


def small_constants(model: Model, nodes: Ids) -> Mask:
    """Select those of the constants that TensorFlow would copy rather than send."""
    graph = model.graph
    counts = [model.source.output_type(graph, Tensor(node)).elements for node in nodes.tolist()]
    small = [count is not None and count <= _LARGEST_COPIED_CONSTANT for count in counts]
    return graph.mask(np.compress(small, nodes))


def deliveries(run: Run, placed: Placed) -> tuple[Deliveries, tuple[str, ...]]:
    """Return what one run delivers, and the device names that its codes stand for."""
    graph = run.model.graph
    delivered = (graph.ops[run.edges.src] | run.is_fed) & ~run.is_handle
    edges, is_fed = run.edges[delivered], run.is_fed[delivered]
    leaves = (edges.dst == NONE) | ~graph.ops[edges.dst]
    has_client = placed.host != NONE  # Else feeds and fetches are wherever their nodes are.
    from_client = is_fed & has_client
    found = Deliveries.of(
        *edges.columns,
        np.where(from_client, placed.host, placed.assigned[edges.src]),
        np.where(leaves, max(placed.host, 0), placed.assigned[edges.dst]),
        number_messages(graph, edges, is_fed),
    )
    names, is_copied, waits = _copy_constants(run.model, found, placed.device.values, ~is_fed)

    is_elsewhere = from_client | is_copied  # The value is not on its node's device.
    device = _move_control_flow(graph, placed.assigned, found, is_elsewhere & ~leaves)
    found.src_device[~is_elsewhere] = device[found.src[~is_elsewhere]]
    found.dst_device[~leaves] = device[found.dst[~leaves]]
    if not has_client:
        found.dst_device[leaves] = found.src_device[leaves]

    repeated = found[waits["row"].to_numpy()]
    repeated.dst_device[:] = waits["cpu"]
    once = np.setdiff1d(np.arange(len(found)), waits["row"])
    return Deliveries.concat([found[once], repeated]), names


def _move_control_flow(graph: Graph, assigned: Ids, found: Deliveries, is_elsewhere: Mask) -> Ids:
    """Return each node's device once control flow has moved next to the values that it steers.

    A Switch on a fed value, or on a copy of a constant, goes where that value is.
    """
    device, neighbour = assigned.copy(), steered_values(graph, found)
    inputs = found[is_elsewhere & (found.dst_port == 0)]
    steered = inputs[neighbour[inputs.dst] == inputs.src]
    device[steered.dst] = steered.src_device
    neighbour[steered.dst] = steered.dst
    return device[follow(neighbour)]


def _copy_constants(
    model: Model, found: Deliveries, names: tuple[str, ...], is_computed: Mask
) -> tuple[tuple[str, ...], Mask, pd.DataFrame]:
    """Deliver a small CPU constant that several CPUs need from a copy on each.

    Returns the device names, the rows that changed, and the control inputs of each copy.
    """
    graph, devices = model.graph, [Device.parse(name) for name in names]
    is_cpu = np.array([device.type == "CPU" for device in devices])
    nearest = [str(device if device.type == "CPU" else host_of(device)) for device in devices]
    labels = Labels(np.arange(len(names), dtype=np.int32), names).extended(nearest)
    cpu = labels.codes[len(names) :][found.dst_device]

    eligible = graph.has(Trait.CONSTANT) & ~graph.mask(found.src[found.control])
    rows = eligible[found.src] & is_cpu[found.src_device] & is_computed
    copies = np.unique(pair_keys(found.src[rows], cpu[rows]))
    copied = small_constants(model, np.flatnonzero(graph.count(copies >> 32) > 1))
    rows &= copied[found.src]
    found.src_device[rows] = cpu[rows]

    waiting = copied[found.dst] & (found.dst != NONE)
    waits = pd.DataFrame({"row": np.flatnonzero(waiting), "node": found.dst[waiting]})
    waits = waits.merge(pd.DataFrame({"node": copies >> 32, "cpu": copies & 0xFFFFFFFF}))
    return labels.values, rows, waits


def distinct_pairs(found: Deliveries) -> tuple[Deliveries, Ids]:
    """Return one delivery for each Send/Recv pair, and how many share it."""
    crossing = found[found.src_device != found.dst_device]
    keys = pair_keys(crossing.message, crossing.dst_device)
    _, first, counts = np.unique(keys, return_index=True, return_counts=True)
    return crossing[first], counts


def tensor_bytes(run: Run, edges: Edges, batch_size: int | None) -> object:
    """Return the size of what each edge carries, or NA. `batch_size` fills an open first size."""
    batch_size = None if batch_size is None else whole_number("batch_size", batch_size)

    def size(known: TensorType) -> int | None:
        if (sizes := known.numbers) and sizes[0] is None:
            known = known.with_shape((batch_size, *sizes[1:]))
        return known.bytes if known.bytes is None or known.bytes < 2**53 else None

    types, index = run.value_types(edges.src[edges.data], edges.src_port[edges.data])
    carried = np.zeros(len(edges))
    carried[edges.data] = as_floats(map(size, types))[index]
    return pd.array(carried, "Float64").astype("Int64")


# Tables of where nodes run, and of what crosses between their devices.


@takes("Model")
def placement(
    model: Model, *, default_device: str = DEFAULT_DEVICE, machine: Machine | None = None
) -> pd.DataFrame:
    """Return the device that each node runs on, and why.

    `because` names the node that decided it. Nodes with one `group` number must share a device.
    With a `machine`, its first device is the default, and its own stand in for any that it lacks.
    """
    graph, placed = model.graph, Workload(machine=machine).place(model, default_device)
    nodes = np.flatnonzero(graph.ops)
    why = placed.why[nodes]
    return pd.DataFrame(
        {
            **describe_nodes(graph, nodes),
            "requested": text_column(graph.device.take(nodes)),
            "device": text_column(placed.device.take(nodes)),
            "why": text_column(strings([reason.name for reason in WHYS]).take(why)),
            "because": text_column(names_or_blank(graph, placed.because[nodes])),
            "group": placed.group[nodes].astype(np.int64),
        },
        index=pd.Index(nodes, name="id"),
    )


@takes("Model")
def placement_conflicts(model: Model, *, default_device: str = DEFAULT_DEVICE) -> pd.DataFrame:
    """Return the requests that cannot be met, each with the request that it contradicts.

    TensorFlow refuses those marked `error` unless soft placement is on. Across a ref or resource
    edge it silently lets the producer win.
    """
    graph, placed = model.graph, place(model, default_device)
    nodes = int32([conflict.node for conflict in placed.conflicts])
    others = int32([conflict.other for conflict in placed.conflicts])
    rival_requests = ["" if other == NONE else graph.device[other] for other in others]
    return pd.DataFrame(
        {
            **describe_nodes(graph, nodes),
            "requested": text_column(graph.device.take(nodes)),
            "other": text_column(names_or_blank(graph, others)),
            "other_requested": text_column(strings(rival_requests)),
            "device": text_column(placed.device.take(nodes)),
            "error": np.array([conflict.is_error for conflict in placed.conflicts], bool),
        },
        index=pd.Index(nodes, name="id"),
    )


@takes("Model")
def transfers(
    model: Model,
    *,
    shapes: Shapes | None = None,
    inputs: Values | None = None,
    machine: Machine | None = None,
    batch_size: int | None = None,
    default_device: str = DEFAULT_DEVICE,
) -> pd.DataFrame:
    """Return one row for each Send/Recv pair in one run of the fetches.

    `edges` counts the edges that share the pair. `bytes` is NA where a shape is unknown.

    Where one Switch reads straight from another, TensorFlow's own count can change from session
    to session. This is then the count in which each is on the device of the first one's input.

    Args:
        shapes: Sizes by input or by name, such as `{"x": (8, 224, 224, 3)}` or `{"batch": 8}`.
        inputs: Values by feed name. The model is run on them once, for its tensors' shapes.
        machine: As for `gl.schedule`, which then has the same pairs in the main graph.
        batch_size: Stands for every first size that is still unknown.
    """
    workload = Workload(inputs, shapes, machine)
    return _transfer_table(Run(model, workload), workload.place(model, default_device), batch_size)


@takes("Model")
def traffic(
    model: Model,
    *,
    shapes: Shapes | None = None,
    inputs: Values | None = None,
    machine: Machine | None = None,
    batch_size: int | None = None,
    default_device: str = DEFAULT_DEVICE,
) -> pd.DataFrame:
    """Return the crossing edges, Send/Recv pairs and bytes from each device to each other one.

    `bytes` sums the pairs of known size, and `unknown_size` counts the others. The arguments are
    those of `transfers`.
    """
    workload = Workload(inputs, shapes, machine)
    placed, ends = workload.place(model, default_device), ["src_device", "dst_device"]
    crossing = model.graph.edges[crossing_edges(model, placed)]
    edges = pd.DataFrame(
        {
            end: text_column(placed.device.take(nodes))
            for end, nodes in zip(ends, (crossing.src, crossing.dst), strict=True)
        }
    )
    pairs = _transfer_table(Run(model, workload), placed, batch_size).groupby(ends)["bytes"]
    counts = {
        "crossing_edges": edges.groupby(ends).size(),
        "transfers": pairs.size(),
        "bytes": pairs.sum(),
        "unknown_size": pairs.size() - pairs.count(),
    }
    table = pd.concat(counts, axis="columns").fillna(0).astype("int64").sort_index()
    nothing_known = (table["bytes"] == 0) & (table["unknown_size"] > 0)
    table = table.assign(bytes=table["bytes"].astype("Int64").mask(nothing_known)).reset_index()
    table.attrs = {"workload": workload.describe()}
    return table


def _transfer_table(run: Run, placed: Placed, batch_size: int | None) -> pd.DataFrame:
    found, names = deliveries(run, placed)
    pairs, counts = distinct_pairs(found)
    every_pair = np.arange(len(pairs))
    table = pd.DataFrame(
        {
            **describe_nodes(run.model.graph, pairs.src),
            "port": pairs.src_port.astype(np.int64),
            "control": pairs.control,
            "src_device": text_column(Labels(pairs.src_device, names).take(every_pair)),
            "dst_device": text_column(Labels(pairs.dst_device, names).take(every_pair)),
            "edges": counts,
            "bytes": tensor_bytes(run, pairs, batch_size),
            "id": pairs.src.astype(np.int64),
        }
    )
    table.attrs = {"workload": run.workload.describe()}
    return table
