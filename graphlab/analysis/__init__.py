"""Questions about a model that change nothing. Most answers are DataFrames."""

from typing import TYPE_CHECKING

from graphlab.support.lazy import on_first_use

if TYPE_CHECKING:
    from graphlab.analysis.control import (
        control_edge_changes,
        implying_path,
        new_control_edges,
        redundant_control_edges,
    )
    from graphlab.analysis.items import fan_in, item
    from graphlab.analysis.outputs import kept_alive, likely_outputs
    from graphlab.analysis.removal_cost import joint_cost, predicates, removal_costs
    from graphlab.analysis.summaries import summary
    from graphlab.placement.accelerators import partition_transfers, partitions, unsupported_costs
    from graphlab.placement.moves import best_moves
    from graphlab.placement.schedule import parallelism
    from graphlab.placement.tables import placement, placement_conflicts, traffic, transfers

__all__ = [
    "best_moves",
    "control_edge_changes",
    "fan_in",
    "implying_path",
    "item",
    "joint_cost",
    "kept_alive",
    "likely_outputs",
    "new_control_edges",
    "parallelism",
    "partition_transfers",
    "partitions",
    "placement",
    "placement_conflicts",
    "predicates",
    "redundant_control_edges",
    "removal_costs",
    "summary",
    "traffic",
    "transfers",
    "unsupported_costs",
]

__getattr__, __dir__ = on_first_use(__name__)
