"""Functions from models, traces and tables to plotly figures.

Where a plot does not apply to a model, the figure says why instead of showing empty axes.
"""

from graphlab.plots.comparisons import compare, latency, sweep
from graphlab.plots.control_edges import (
    ablation,
    control_edges_by_step,
    fan_in_out,
    worst_offenders,
)
from graphlab.plots.costs import cost_by_op, cost_by_scope, memory_curve
from graphlab.plots.layers import error_by_depth, time_by_module
from graphlab.plots.placement import (
    device_flow,
    device_load,
    device_matrix,
    partitions,
    transfers_by_step,
)
from graphlab.plots.reductions import name_scopes, nodes_by_op, nodes_by_step
from graphlab.plots.schedule import timeline

__all__ = [
    "ablation",
    "compare",
    "control_edges_by_step",
    "cost_by_op",
    "cost_by_scope",
    "device_flow",
    "device_load",
    "device_matrix",
    "error_by_depth",
    "fan_in_out",
    "latency",
    "memory_curve",
    "name_scopes",
    "nodes_by_op",
    "nodes_by_step",
    "partitions",
    "sweep",
    "time_by_module",
    "timeline",
    "transfers_by_step",
    "worst_offenders",
]
