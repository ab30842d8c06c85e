"""Tables of where nodes run, and of what crosses between their devices."""

import numpy as np
import pandas as pd

from graphlab.core.columns import NONE, Labels, int32, strings, text_column
from graphlab.core.model import Model
from graphlab.core.tables import describe_nodes, names_or_blank
from graphlab.costing.run import Run
from graphlab.placement.sends import crossing_edges, deliveries, distinct_pairs, tensor_bytes
from graphlab.support.arguments import takes
from graphlab.workloads.machine import Machine
from graphlab.workloads.placer import DEFAULT_DEVICE, WHYS, Placed, place
from graphlab.workloads.shapes import Shapes
from graphlab.workloads.workload import Values, Workload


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
