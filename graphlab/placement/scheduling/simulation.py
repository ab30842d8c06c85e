"""One run in simulated time.

A job is a task or a Send/Recv pair. Each device, and each direction of each link between two
devices, serves one job at a time, in the order in which they become ready.
"""

from dataclasses import dataclass
from functools import cached_property
from heapq import heappop, heappush
from typing import NamedTuple

import numpy as np

from graphlab.core.columns import NONE, Floats, Ids, Mask, pair_keys
from graphlab.placement.scheduling.arrays import Links, Tasks, grouped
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
class Timeline:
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


def simulate(tasks: Tasks, hardware: Hardware, device: Ids) -> Timeline:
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
    return Timeline(device, pairs, start, end, cause)


def find_pairs(tasks: Tasks, hardware: Hardware, device: Ids) -> Pairs:
    links = tasks.links
    crosses = (device[links.src] != device[links.dst]) & (links.parcel != NONE)
    if crosses.any():
        crosses &= ~_is_copied(tasks, hardware, device)
    rows = np.flatnonzero(crosses)
    keys = pair_keys(links.parcel[rows], device[links.dst[rows]])
    _, first, pair = np.unique(keys, return_index=True, return_inverse=True)
    of_link = np.full(len(links), NONE)
    of_link[rows] = pair
    sent, size = links[rows[first]], np.zeros(len(first))
    size[~sent.is_control] = tasks.tensors.sizes(sent.tensor[~sent.is_control])
    return Pairs(rows[first], device[sent.src], device[sent.dst], size, of_link)


def _is_copied(tasks: Tasks, hardware: Hardware, device: Ids) -> Mask:
    """Select the links from a small constant on a CPU to a CPU, if several CPUs need it."""
    links = tasks.links
    is_small = np.r_[tasks.tensors.is_copied, False][links.tensor]
    rows = np.flatnonzero(is_small & hardware.is_cpu[device[links.src]])
    reader = device[links.dst[rows]]
    nearest = np.where(hardware.is_cpu[reader], reader, hardware.cpu[reader])
    copies = np.bincount(np.unique(pair_keys(links.src[rows], nearest)) >> 32, minlength=len(tasks))
    copied = np.zeros(len(links), bool)
    copied[rows] = (copies[links.src[rows]] > 1) & hardware.is_cpu[reader]
    return copied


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
