"""The figures that `trace.steps` gives for each step. None is unknown."""

from graphlab.core.model import Model
from graphlab.placement.sends import count_transfers, crossing_edges
from graphlab.workloads.placer import DEFAULT_DEVICE, place


def step_figures(model: Model) -> dict[str, int | None]:
    graph = model.graph
    return {
        "nodes": int(graph.ops.sum()),
        "data_edges": int(graph.edges.data.sum()),
        "control_edges": int(graph.edges.control.sum()),
        **device_figures(model),
        "weight_bytes": model.source.weight_bytes(graph),
    }


def device_figures(model: Model, default_device: str = DEFAULT_DEVICE) -> dict[str, int]:
    placed = place(model, default_device) if model.has_devices else None
    return {
        "cross_device_edges": int(crossing_edges(model, placed).sum()) if placed else 0,
        "transfers": count_transfers(model, placed) if placed else 0,
    }
