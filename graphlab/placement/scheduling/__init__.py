"""One run of a model in simulated time, and the search for a placement that shortens it.

`machine`, `layout`, `times`, `sizes` and `extraction` turn a model into arrays. `simulation`,
`memory`, `list_scheduling` and `search` know only those. `result` turns them into tables.
"""

from graphlab.placement.scheduling.result import Schedule, schedule
from graphlab.workloads.machine import Machine

__all__ = ["Machine", "Schedule", "schedule"]
