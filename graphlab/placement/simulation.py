"""One run in simulated time.

A job is a task or a Send/Recv pair. Each device, and each direction of each link between two
devices, serves one job at a time, in the order in which they become ready.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from heapq import heappop, heappush
from typing import NamedTuple

import numpy as np

from graphlab.core.columns import NONE, Floats, Ids, Mask, look_up, pair_keys
from graphlab.core.walks import follow
from graphlab.placement.tasks import Links, Tasks, grouped
from graphlab.support.errors import MalformedGraphError
from graphlab.workloads.machine import Hardware


class Pairs(NamedTuple):
    """Columns by Send/Recv pair, but for `of_link`."""

    link: Ids  # The first that uses it.
    src_device: Ids
    dst_device: Ids
    bytes: Floats  # NaN if unknown.
    of_link: Ids  # By link: its pair, or NONE.


@dataclass(frozen=True, eq=False)
class SimulatedRun:
    """Columns by job: the tasks, then the pairs."""

    device: Ids  # By task.
    pairs: Pairs
    start: Floats
    end: Floats  # For a pair, when it arrives.
    cause: Ids  # The job that it waited for last, as an input or for its turn, or NONE.

    @property
    def seconds(self) -> float:
        return float(self.end.max(initial=0))

    @cached_property
    def critical(self) -> Mask:
        """Select the chain of jobs, each held up by the one before it, that ends the run."""
        chain, cause = [], self.cause.tolist()
        last = np.flatnonzero(self.end == self.seconds)
        last = np.setdiff1d(last, self.cause[last])  # A job that takes no time may follow another.
        job = int(last[-1]) if len(last) else NONE
        while job != NONE:
            chain.append(job)
            job = cause[job]
        critical = np.zeros(len(cause), bool)
        critical[chain] = True
        return critical

    def critical_seconds(self, links: Links) -> Floats:
        """By task: its time on the critical path, with that of the transfers at its ends."""
        count, sent = len(self.device), links[self.pairs.link]
        spent = np.where(self.critical, self.end - self.start, 0)
        ends = np.r_[np.arange(count), sent.src, sent.dst]
        return np.bincount(ends, np.r_[spent, spent[count:]], count).astype(float)

    def senders(self, links: Links) -> Ids:
        """By link: the job whose end its `dst` waits for."""
        return _senders(links, self.pairs, len(self.device))


def simulate(tasks: Tasks, hardware: Hardware, device: Ids) -> SimulatedRun:
    links, pairs = tasks.links, find_pairs(tasks, hardware, device)
    route, maker = (pairs.src_device, pairs.dst_device), links.src[pairs.link]
    sending = np.nan_to_num(pairs.bytes) / hardware.bandwidth[route] * tasks.calls[maker]
    _, wire = np.unique(pair_keys(*route), return_inverse=True)
    start, end, cause = run_jobs(
        src=np.r_[_senders(links, pairs, len(tasks)), maker],
        dst=np.r_[links.dst, len(tasks) + np.arange(len(maker))],
        server=np.r_[
            np.where(tasks.is_op, device, NONE),
            np.where(sending > 0, len(hardware.names) + wire, NONE),
        ],
        duration=np.r_[tasks.work.on(hardware, device), sending],
        delay=np.r_[np.zeros(len(tasks)), hardware.latency[route] * tasks.calls[maker]],
    )
    return SimulatedRun(device, pairs, start, end, cause)


def find_pairs(tasks: Tasks, hardware: Hardware, device: Ids) -> Pairs:
    links = tasks.links
    sender, receiver = device[links.src], device[links.dst]
    if tasks.tensors.is_copied.any():
        sender = _from_copies(tasks, hardware, sender, receiver)
    rows = np.flatnonzero((sender != receiver) & (links.message != NONE))
    keys = pair_keys(links.message[rows], receiver[rows])
    _, first, pair = np.unique(keys, return_index=True, return_inverse=True)
    of_link = np.full(len(links), NONE)
    of_link[rows] = pair
    sent, size = links[rows[first]], np.zeros(len(first))
    size[~sent.is_control] = tasks.tensors.sizes(sent.tensor[~sent.is_control])
    return Pairs(rows[first], sender[rows[first]], receiver[rows[first]], size, of_link)


def _from_copies(tasks: Tasks, hardware: Hardware, sender: Ids, receiver: Ids) -> Ids:
    """Return each link's sender, once a small constant that several CPUs need is on each."""
    links = tasks.links
    is_small = np.r_[tasks.tensors.is_copied, False][links.tensor]
    rows = np.flatnonzero(is_small & hardware.is_cpu[sender])
    reader = receiver[rows]
    nearest = np.where(hardware.is_cpu[reader], reader, hardware.cpu[reader])
    copies = np.bincount(np.unique(pair_keys(links.src[rows], nearest)) >> 32, minlength=len(tasks))
    found = sender.copy()
    found[rows] = np.where(copies[links.src[rows]] > 1, nearest, sender[rows])
    return found


def _senders(links: Links, pairs: Pairs, task_count: int) -> Ids:
    return np.where(pairs.of_link == NONE, links.src, task_count + pairs.of_link)


def earliest_times(links: Links, duration: Floats) -> tuple[Floats, Floats]:
    """Return starts and ends if no task ever waited for a device or a transfer."""
    count = len(duration)
    return run_jobs(links.src, links.dst, np.full(count, NONE), duration, np.zeros(count))[:2]


def run_jobs(
    src: Ids, dst: Ids, server: Ids, duration: Floats, delay: Floats
) -> tuple[Floats, Floats, Ids]:
    """Return each job's start, end and cause. It frees its server `delay` before it ends."""
    count = len(server)
    starts, followers = grouped(src, dst, count)
    inputs = np.bincount(dst, minlength=count)
    missing, servers = inputs.tolist(), server.tolist()
    durations, delays = duration.tolist(), delay.tolist()
    start, cause = [0.0] * count, [NONE] * count
    free_at = [0.0] * (int(server.max(initial=0)) + 1)
    last_served = [NONE] * len(free_at)

    ready: list[tuple[float, int]] = []
    at_once = np.flatnonzero(inputs == 0)[::-1].tolist()  # Kept apart, so the heap stays small.
    while at_once or ready:
        time, job = (0.0, at_once.pop()) if at_once else heappop(ready)
        own = servers[job]
        if own != NONE:
            if free_at[own] > time:
                time = start[job] = free_at[own]
                cause[job] = last_served[own]
            free_at[own], last_served[own] = time + durations[job], job
        end = time + durations[job] + delays[job]
        for follower in followers[starts[job] : starts[job + 1]]:
            if end > start[follower] or cause[follower] == NONE:
                start[follower], cause[follower] = end, job
            missing[follower] -= 1
            if not missing[follower]:
                heappush(ready, (start[follower], follower))
    if any(missing):
        raise MalformedGraphError("The run would never end: some nodes wait for each other.")
    began = np.array(start)
    return began, began + duration + delay, np.array(cause, np.int64)


def peak_bytes(tasks: Tasks, hardware: Hardware, simulated: SimulatedRun) -> Floats:
    """A buffer lives from its making or sending until its last use on its device, by any view."""
    tensors, device, start, end = tasks.tensors, simulated.device, simulated.start, simulated.end
    carries = tasks.links.tensor != NONE
    links, sender = tasks.links[carries], simulated.senders(tasks.links)[carries]
    is_sent = sender >= len(tasks)
    is_kept = tensors.is_stored[links.tensor] & ~is_sent
    is_fetched = ~tasks.is_op[links.dst]
    is_handle = (links.message == NONE) & ~tensors.is_weight[links.tensor]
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


def excess_bytes(tasks: Tasks, hardware: Hardware, simulated: SimulatedRun) -> Floats:
    if np.isinf(hardware.memory).all():
        return np.zeros(len(hardware.names))
    return np.maximum(peak_bytes(tasks, hardware, simulated) - hardware.memory, 0)


class Bounds(NamedTuple):
    """Times that no placement beats: with each task on its fastest device, and free transfers."""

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


def waits(tasks: Tasks, simulated: SimulatedRun) -> tuple[Ids, Mask, Floats]:
    """Return the control links, which are critical, and how long each is the last one awaited."""
    links, sender = tasks.links, simulated.senders(tasks.links)
    arrival = simulated.end[sender]
    order = np.lexsort((arrival, links.dst))
    reader, time = links.dst[order], arrival[order]
    is_first, is_last = np.diff(reader, prepend=-1) != 0, np.diff(reader, append=-1) != 0
    waited = np.zeros(len(links))
    waited[order] = np.where(is_last, time - np.where(is_first, 0, np.roll(time, 1)), 0)
    critical = simulated.critical[links.dst] & (simulated.cause[links.dst] == sender)
    rows = np.flatnonzero(links.is_control)
    return rows, critical[rows], waited[rows]


def seconds_without(tasks: Tasks, hardware: Hardware, device: Ids, dropped: Ids) -> float:
    """Simulate without some links. Every task still runs."""
    kept = np.delete(np.arange(len(tasks.links)), dropped)
    return simulate(replace(tasks, links=tasks.links[kept]), hardware, device).seconds
