"""What control edges cost in time."""

from dataclasses import replace

import numpy as np

from graphlab.core.columns import Floats, Ids, Mask
from graphlab.placement.scheduling.arrays import Tasks
from graphlab.placement.scheduling.simulation import Timeline, simulate
from graphlab.workloads.machine import Hardware


def waits(tasks: Tasks, timeline: Timeline) -> tuple[Ids, Mask, Floats]:
    """Return the control links, which are critical, and how long each is the last one awaited."""
    links, sender = tasks.links, timeline.senders(tasks.links)
    arrival = timeline.end[sender]
    order = np.lexsort((arrival, links.dst))
    reader, time = links.dst[order], arrival[order]
    is_first, is_last = np.diff(reader, prepend=-1) != 0, np.diff(reader, append=-1) != 0
    waited = np.zeros(len(links))
    waited[order] = np.where(is_last, time - np.where(is_first, 0, np.roll(time, 1)), 0)
    critical = timeline.critical[links.dst] & (timeline.cause[links.dst] == sender)
    rows = np.flatnonzero(links.is_control)
    return rows, critical[rows], waited[rows]


def seconds_without(tasks: Tasks, hardware: Hardware, device: Ids, dropped: Ids) -> float:
    """Simulate without some links. Every task still runs."""
    kept = np.delete(np.arange(len(tasks.links)), dropped)
    return simulate(replace(tasks, links=tasks.links[kept]), hardware, device).seconds
