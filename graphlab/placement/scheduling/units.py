"""The placer's choices: a device for each unit, which is a colocation group that has tasks."""

from dataclasses import dataclass

import numpy as np

from graphlab.core.columns import NONE, Ids, Mask
from graphlab.placement.scheduling.arrays import Tasks
from graphlab.workloads.machine import Hardware


@dataclass(frozen=True, eq=False)
class Units:
    """Columns by unit, but for `of_task`."""

    of_task: Ids
    group: Ids  # NONE for the client's tasks.
    start: Ids  # Its device before the search.
    allowed: Mask  # By unit and device.

    def __len__(self) -> int:
        return len(self.start)

    @property
    def is_free(self) -> Mask:
        return np.asarray(self.allowed.sum(axis=1) > 1)

    def where_allowed(self, wanted: Ids | int, otherwise: Ids) -> Ids:
        return np.where(self.allowed[np.arange(len(self)), wanted], wanted, otherwise)


def find_units(
    tasks: Tasks, hardware: Hardware, group: Ids, start: Ids, is_fixed: Mask, needs_cpu: Mask
) -> Units:
    """The last four are by node id. An unlisted CPU keeps its nodes, but is given no others."""
    keys = np.where(tasks.anchor == NONE, NONE, group[tasks.anchor])
    groups, first, of_task = np.unique(keys, return_index=True, return_inverse=True)
    member, home = tasks.anchor[first], tasks.devices(hardware, start)[first]
    allowed = hardware.is_listed & (hardware.is_cpu | ~needs_cpu[member][:, None])
    has_op = np.bincount(of_task[tasks.is_op], minlength=len(groups)) > 0
    allowed[is_fixed[member] | (groups == NONE) | ~has_op] = False
    allowed[np.arange(len(groups)), home] = True
    return Units(of_task, groups, home, allowed)
