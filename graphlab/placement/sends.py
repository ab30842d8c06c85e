"""What crosses between devices in one run of the fetches: edges, Send/Recv pairs and bytes."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from graphlab.core.columns import NONE, Edges, Ids, Labels, Mask, pair_keys
from graphlab.core.devices import Device
from graphlab.core.graph import Graph, Tensor
from graphlab.core.model import Model
from graphlab.core.traits import Trait
from graphlab.core.types import TensorType
from graphlab.core.walks import follow
from graphlab.costing.run import Run, as_floats
from graphlab.support.arguments import whole_number
from graphlab.workloads.placer import Placed, host_of, steered_values

_LARGEST_COPIED_CONSTANT = 16  # Elements.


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
