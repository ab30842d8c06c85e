"""Forwards to the new home of this name."""

from typing import Any

from graphlab.costing import costs
from graphlab.workloads.workload import Workload


def cost_table(model: Any, shapes: Any = None) -> Any:
    return costs.cost_table(model, Workload(shapes=shapes))
