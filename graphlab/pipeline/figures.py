"""The figures that `trace.steps` gives for each step. None is unknown."""

from graphlab.core.model import Model
from graphlab.placement.sends import count_transfers, crossing_edges
from graphlab.workloads.placer import Placed, place


def step_figures(model: Model) -> dict[str, int | None]:
    graph = model.graph
    return {
        "nodes": int(graph.ops.sum()),
        "data_edges": int(graph.edges.data.sum()),
        "control_edges": int(graph.edges.control.sum()),
        **device_figures(model, place(model) if model.has_devices else None),
        "weight_bytes": model.source.weight_bytes(graph),
    }


def device_figures(model: Model, placed: Placed | None) -> dict[str, int]:
    return {
        "cross_device_edges": int(crossing_edges(model, placed).sum()) if placed else 0,
        "transfers": count_transfers(model, placed) if placed else 0,
    }
