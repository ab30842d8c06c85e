"""The most memory that each device holds during a simulated run."""

import numpy as np

from graphlab.core.columns import NONE, Floats, look_up, pair_keys
from graphlab.core.walks import follow
from graphlab.placement.scheduling.arrays import Tasks
from graphlab.placement.scheduling.simulation import Timeline
from graphlab.workloads.machine import Hardware


def peak_bytes(tasks: Tasks, hardware: Hardware, timeline: Timeline) -> Floats:
    """A buffer lives from its making or sending until its last use on its device, by any view."""
    tensors, device, start, end = tasks.tensors, timeline.device, timeline.start, timeline.end
    carries = tasks.links.tensor != NONE
    links, sender = tasks.links[carries], timeline.senders(tasks.links)[carries]
    is_sent = sender >= len(tasks)
    is_kept = tensors.is_stored[links.tensor] & ~is_sent
    is_fetched = ~tasks.is_op[links.dst]
    is_handle = (links.parcel == NONE) & ~tensors.is_weight[links.tensor]
    reader = np.where(is_handle, device[links.src], device[links.dst])
    made = np.flatnonzero(~tensors.is_weight)
    maker, is_stored = tensors.task[made], tensors.is_stored[made]

    # A use needs a tensor on a device for a span of time: to make it, to read it, or to send it.
    tensor = np.r_[made, links.tensor, links.tensor[is_sent]]
    where = np.r_[device[maker], reader, device[links.src[is_sent]]]
    since = np.r_[
        np.where(is_stored, 0, start[maker]),
        np.where(is_kept, 0, start[sender]),
        start[sender[is_sent]],
    ]
    until = np.r_[
        np.where(is_stored, np.inf, end[maker]),
        np.where(is_kept | is_fetched, np.inf, end[links.dst]),
        end[sender[is_sent]],
    ]

    copies, copy_of_use = np.unique(pair_keys(tensor, where), return_inverse=True)
    tensor, where = copies >> 32, copies & 0xFFFFFFFF
    viewed = look_up(copies, pair_keys(tensors.view_of[tensor], where))
    is_view = (where == device[tensors.task[tensor]]) & (viewed != NONE)
    buffer_of_use = follow(np.where(is_view, viewed, np.arange(len(copies))))[copy_of_use]
    first, last = np.full(len(copies), np.inf), np.zeros(len(copies))
    np.minimum.at(first, buffer_of_use, since)
    np.maximum.at(last, buffer_of_use, until)
    size = np.where(last > first, tensors.known_sizes()[tensor], 0)

    # Each device's changes sum to zero, so one running total serves them all.
    change, time, where = np.r_[-size, size], np.r_[last, first], np.r_[where, where]
    order = np.lexsort((time, where))  # At one instant, what is freed goes first.
    peaks = np.zeros(len(hardware.names))
    np.maximum.at(peaks, where[order], np.cumsum(change[order]))
    return peaks
