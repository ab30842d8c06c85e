"""What the scheduler and the placer know of a model and a machine."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from graphlab.core.columns import NONE, Floats, Ids, Mask
from graphlab.workloads.machine import Hardware


@dataclass(frozen=True, eq=False)
class Work:
    """Columns by task. Its time on a device is linear in them, so a call's is its body's sum."""

    seconds: Floats
    flops: Floats
    bytes: Floats

    def on(self, hardware: Hardware, device: Ids | int) -> Floats:
        computing = self.flops / hardware.flops[device]
        moving = self.bytes / hardware.memory_bandwidth[device]
        return (self.seconds + computing + moving) / hardware.speed[device]


@dataclass(frozen=True, eq=False)
class Links:
    """Columns by link. Task `dst` starts after task `src` has ended."""

    src: Ids
    dst: Ids
    tensor: Ids  # NONE if it carries no value.
    parcel: Ids  # Links of one parcel to one device share a Send/Recv pair. NONE is never sent.
    is_control: Mask

    def __getitem__(self, rows: Ids | Mask) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))

    def __len__(self) -> int:
        return len(self.src)


@dataclass(frozen=True, eq=False)
class Tensors:
    """Columns by tensor."""

    task: Ids
    port: Ids
    view_of: Ids  # The tensor whose buffer it shares, or itself.
    is_stored: Mask  # A constant or variable, which holds its memory throughout.
    is_weight: Mask  # Stored on every device that reads it.
    is_copied: Mask  # A small constant, which each CPU that needs it makes for itself.
    sizes: Callable[[Ids], Floats]  # In bytes, or NaN. Asking for few is quicker.

    def known_sizes(self) -> Floats:
        return np.nan_to_num(self.sizes(np.arange(len(self.task))))


@dataclass(frozen=True, eq=False)
class Tasks:
    """One run without cycles: the main graph's ops by id, then its sources and sinks of values."""

    node: Ids
    is_op: Mask  # The others take no time and no turn on a device.
    anchor: Ids  # The node whose device it gets, or NONE for the client's.
    calls: Floats  # How often it runs, and so how often its outputs are sent.
    work: Work
    links: Links
    tensors: Tensors

    def __len__(self) -> int:
        return len(self.node)

    def devices(self, hardware: Hardware, by_node: Ids) -> Ids:
        return np.where(self.anchor == NONE, max(hardware.client, 0), by_node[self.anchor])


def grouped(keys: Ids, values: Ids, count: int) -> tuple[list[int], list[int]]:
    """Return lists for quick loops: the values of key k are `values[starts[k] : starts[k + 1]]`."""
    starts = np.r_[0, np.cumsum(np.bincount(keys, minlength=count))]
    return starts.tolist(), values[np.argsort(keys, kind="stable")].tolist()
