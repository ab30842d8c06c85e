"""What crosses between devices in one run of the fetches: edges, Send/Recv pairs and bytes."""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from graphlab.core.columns import CONTROL, NONE, Edges, Ids, Labels, Mask, pair_keys, text_column
from graphlab.core.devices import Device
from graphlab.core.graph import MAIN, Graph, Tensor
from graphlab.core.meaning.dialect import Types
from graphlab.core.model import Model
from graphlab.core.tables import describe_nodes
from graphlab.core.traits import Kind, Trait
from graphlab.core.types import UNKNOWN
from graphlab.core.walks import fan_in, follow
from graphlab.support.arguments import takes, whole_number
from graphlab.workloads.placer import DEFAULT_DEVICE, Placed, host_of, place, steered_values
from graphlab.workloads.signatures import roots_of_one_run
from graphlab.workloads.types import infer_types

MOST_NODES_TO_INFER = 20_000  # A plot or a report should not wait longer for TensorFlow.
_LARGEST_COPIED_CONSTANT = 16  # Elements.


@dataclass(frozen=True, eq=False)
class Deliveries(Edges):
    """The edges that a run uses, each with its two devices. A fetch has no `dst`."""

    src_device: Ids
    dst_device: Ids
    parcel: Ids  # Deliveries of one parcel to one device share a Send/Recv pair.


class Run(NamedTuple):
    """What one run of the fetches uses, wherever its nodes are."""

    nodes: Mask  # Function bodies included.
    edges: Edges  # A fetch has no `dst`.
    is_fed: Mask  # By edge.
    is_handle: Mask  # By edge. A handle only names its state, and is not sent.


@takes("Model")
def transfers(
    model: Model, *, batch_size: int | None = None, default_device: str = DEFAULT_DEVICE
) -> pd.DataFrame:
    """Return one row for each Send/Recv pair in one run of the fetches.

    `edges` counts the edges that share the pair. `bytes` comes from stated or inferred shapes,
    with `batch_size` for an unknown first dimension, and is NA where that is not enough.

    Where one Switch reads straight from another, TensorFlow's own count can change from session
    to session. This is then the count in which each is on the device of the first one's input.
    """
    return _transfer_table(model, place(model, default_device), batch_size)


@takes("Model")
def traffic(
    model: Model, *, batch_size: int | None = None, default_device: str = DEFAULT_DEVICE
) -> pd.DataFrame:
    """Return the crossing edges, Send/Recv pairs and bytes from each device to each other one.

    `bytes` sums the pairs of known size, and `unknown_size` counts the others.
    """
    placed, ends = place(model, default_device), ["src_device", "dst_device"]
    crossing = model.graph.edges[crossing_edges(model, placed)]
    edges = pd.DataFrame(
        {
            end: text_column(placed.device.take(nodes))
            for end, nodes in zip(ends, (crossing.src, crossing.dst), strict=True)
        }
    )
    pairs = _transfer_table(model, placed, batch_size).groupby(ends)["bytes"]
    counts = {
        "crossing_edges": edges.groupby(ends).size(),
        "transfers": pairs.size(),
        "bytes": pairs.sum(),
        "unknown_size": pairs.size() - pairs.count(),
    }
    table = pd.concat(counts, axis="columns").fillna(0).astype("int64").sort_index()
    nothing_known = (table["bytes"] == 0) & (table["unknown_size"] > 0)
    return table.assign(bytes=table["bytes"].astype("Int64").mask(nothing_known)).reset_index()


def crossing_edges(model: Model, placed: Placed) -> Mask:
    """Select the edges between ops on two devices, whether or not a run needs them."""
    graph, edges, device = model.graph, model.graph.edges, placed.device.codes
    crossing: Mask = device[edges.src] != device[edges.dst]
    return crossing & graph.ops[edges.src] & graph.ops[edges.dst]


def count_transfers(model: Model, placed: Placed) -> int:
    return (
        len(distinct_pairs(deliveries(model, placed)[0])[0]) if len(placed.device.values) > 1 else 0
    )


def run_of_fetches(model: Model) -> Run:
    graph, edges, roots = model.graph, model.graph.edges, roots_of_one_run(model)
    feeds, fetches = (roots[roots["role"] == role] for role in ("feed", "fetch"))
    # A training op is run for its effect; the value of any other fetch goes to the caller.
    read = fetches[~fetches["training"] & graph.ops[fetches["id"]]].drop_duplicates(["id", "port"])
    read = read[np.array([model.source.output_count(graph, n) != 0 for n in read["id"]], bool)]
    edges = Edges.concat([edges, Edges.of(read["id"], read["port"], NONE, 0)])

    is_fed = np.isin(pair_keys(edges.src, edges.src_port), pair_keys(feeds["id"], feeds["port"]))
    is_fed |= (graph.mask(feeds["id"]) & graph.has(Trait.PLACEHOLDER))[edges.src]
    leaves = edges.dst == NONE
    targets = graph.mask(fetches["id"]) & ~graph.mask(edges.src[is_fed & leaves])
    runs = fan_in(graph, targets, edges[~is_fed & ~leaves])
    in_main = graph.scope == MAIN
    is_reader = (graph.ops | (in_main & graph.of_kind(Kind.RESULT))) & runs
    is_handle = np.r_[model.source.handle_edges(graph), np.zeros(len(read), bool)]
    used = leaves | is_reader[edges.dst]
    return Run(runs, edges[used], is_fed[used], is_handle[used])


def number_parcels(graph: Graph, edges: Edges, is_fed: Mask) -> Ids:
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


def deliveries(model: Model, placed: Placed) -> tuple[Deliveries, tuple[str, ...]]:
    """Return what one run delivers, and the device names that its codes stand for."""
    graph, run = model.graph, run_of_fetches(model)
    delivered = (graph.ops[run.edges.src] | run.is_fed) & ~run.is_handle
    edges, is_fed = run.edges[delivered], run.is_fed[delivered]
    leaves = edges.dst == NONE

    device = np.where(graph.ops, placed.assigned, placed.host)
    found = Deliveries.of(
        *edges.columns,
        np.where(is_fed, placed.host, device[edges.src]),
        np.where(leaves, placed.host, device[edges.dst]),
        number_parcels(graph, edges, is_fed),
    )
    names, is_copied, waits = _copy_constants(model, found, placed.device.values, ~is_fed)

    # A fed value or a copy is not where its node is, so control flow joins the delivery itself.
    is_apart = is_fed | is_copied
    neighbour = steered_values(graph, found)
    joins = is_apart & ~leaves & (neighbour[found.dst] == found.src) & (found.dst_port == 0)
    neighbour[found.dst[joins]], device[found.dst[joins]] = (
        found.dst[joins],
        found.src_device[joins],
    )
    device = device[follow(neighbour)]
    found.src_device[~is_apart] = device[found.src[~is_apart]]
    found.dst_device[~leaves] = device[found.dst[~leaves]]

    repeated = found[waits["row"].to_numpy()]
    repeated.dst_device[:] = waits["cpu"]
    once = np.setdiff1d(np.arange(len(found)), waits["row"])
    return Deliveries.concat([found[once], repeated]), names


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
    keys = pair_keys(crossing.parcel, crossing.dst_device)
    _, first, counts = np.unique(keys, return_index=True, return_counts=True)
    return crossing[first], counts


def _transfer_table(model: Model, placed: Placed, batch_size: int | None) -> pd.DataFrame:
    found, names = deliveries(model, placed)
    pairs, counts = distinct_pairs(found)
    every_pair = np.arange(len(pairs))
    return pd.DataFrame(
        {
            **describe_nodes(model.graph, pairs.src),
            "port": pairs.src_port.astype(np.int64),
            "control": pairs.control,
            "src_device": text_column(Labels(pairs.src_device, names).take(every_pair)),
            "dst_device": text_column(Labels(pairs.dst_device, names).take(every_pair)),
            "edges": counts,
            "bytes": tensor_bytes(model, pairs, batch_size),
            "id": pairs.src.astype(np.int64),
        }
    )


def tensor_bytes(model: Model, edges: Edges, batch_size: int | None) -> "pd.arrays.IntegerArray":
    """Return the size of what each edge carries, or NA."""
    batch_size = None if batch_size is None else whole_number("batch_size", batch_size)

    def size(node: int, port: int) -> int | None:
        if port == CONTROL:
            return 0
        known = model.source.output_type(model.graph, Tensor(node, port))
        if known.shape is None or None in known.shape[1:]:
            known = known.completed_by(inferred()(Tensor(node, port)))
        if (sizes := known.numbers) and sizes[0] is None:
            known = known.with_shape((batch_size, *sizes[1:]))
        return known.bytes if known.bytes is None or known.bytes < 2**53 else None

    @cache
    def inferred() -> Types:
        is_quick = model.graph.alive.sum() <= MOST_NODES_TO_INFER
        return infer_types(model).of if is_quick else lambda tensor: UNKNOWN

    return pd.array(list(map(size, edges.src.tolist(), edges.src_port.tolist())), "Int64")
