"""Tables of where nodes run, and of what crosses between their devices."""

import numpy as np
import pandas as pd

from graphlab.core.columns import NONE, Edges, Labels, Mask, int32, strings, text_column
from graphlab.core.devices import Device
from graphlab.core.model import Model
from graphlab.core.tables import describe_nodes, names_or_blank
from graphlab.core.types import TensorType
from graphlab.costing.run import Run, as_floats
from graphlab.placement.pairs import Deliveries, Routes
from graphlab.support.arguments import takes, whole_number
from graphlab.workloads.machine import Machine
from graphlab.workloads.placer import DEFAULT_DEVICE, WHYS, Placed, host_of, place
from graphlab.workloads.shapes import Shapes
from graphlab.workloads.workload import Values, Workload


def crossing_edges(model: Model, placed: Placed) -> Mask:
    """Select the edges between ops on two devices, whether or not a run needs them."""
    graph, edges, device = model.graph, model.graph.edges, placed.device.codes
    crossing: Mask = device[edges.src] != device[edges.dst]
    return crossing & graph.ops[edges.src] & graph.ops[edges.dst]


def count_transfers(model: Model, placed: Placed) -> int:
    if len(placed.device.values) == 1:
        return 0
    routes = Routes(Run(model))
    return len(routes.pairs(deliveries(routes, placed)[0]).row)


def deliveries(routes: Routes, placed: Placed) -> tuple[Deliveries, tuple[str, ...]]:
    """Also return the names of the devices, with those of the CPUs that copy a constant."""
    names = placed.device.values
    nearest = [str(d if d.type == "CPU" else host_of(d)) for d in map(Device.parse, names)]
    labels = Labels(np.arange(len(names), dtype=np.int32), names).extended(nearest)
    return routes.deliveries(
        placed.assigned, placed.host, labels.codes[len(names) :]
    ), labels.values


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
    routes = Routes(run)
    found, names = deliveries(routes, placed)
    pairs = routes.pairs(found)
    sent, every_pair = routes.edges[pairs.row], np.arange(len(pairs.row))
    table = pd.DataFrame(
        {
            **describe_nodes(run.model.graph, sent.src),
            "port": sent.src_port.astype(np.int64),
            "control": sent.control,
            "src_device": text_column(Labels(pairs.src_device, names).take(every_pair)),
            "dst_device": text_column(Labels(pairs.dst_device, names).take(every_pair)),
            "edges": pairs.edges,
            "bytes": tensor_bytes(run, sent, batch_size),
            "id": sent.src.astype(np.int64),
        }
    )
    table.attrs = {"workload": run.workload.describe()}
    return table
