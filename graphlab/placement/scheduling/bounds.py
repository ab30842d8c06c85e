"""Times that no placement can beat."""

from typing import NamedTuple

import numpy as np

from graphlab.core.columns import Ids
from graphlab.placement.scheduling.arrays import Tasks
from graphlab.placement.scheduling.simulation import earliest_times
from graphlab.workloads.machine import Hardware


class Bounds(NamedTuple):
    """With each task on the device that runs it fastest, and with free transfers."""

    work: float
    longest_path: float
    devices: int

    @property
    def seconds(self) -> float:
        return max(self.longest_path, self.work / self.devices)

    @property
    def parallelism(self) -> float:
        return self.work / self.longest_path if self.longest_path else np.nan


def find_bounds(tasks: Tasks, hardware: Hardware, device: Ids) -> Bounds:
    """An unlisted CPU counts as a device only if it has work."""
    least = tasks.work.on(hardware, device)
    has_work = np.bincount(device, least, len(hardware.names)) > 0
    usable = np.flatnonzero(hardware.is_listed | has_work)
    for other in np.flatnonzero(hardware.is_listed).tolist():
        least = np.minimum(least, tasks.work.on(hardware, other))
    longest = earliest_times(tasks.links, least)[1].max(initial=0)
    return Bounds(float(least.sum()), float(longest), len(usable))
