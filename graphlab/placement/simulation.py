"""One run in simulated time.

A job is a task or a Send/Recv pair. Each device, and each direction of each link between two
devices, serves one job at a time, in the order in which they become ready.

A device with a finite `copy_bandwidth` that deals with another host works as a TensorFlow server
with one thread does:

1. It is busy while it copies a value to the link or from it. It copies in before all else.
2. It carries on with a reader of what it has just made, and sends that value only afterwards. Then
   come its own earlier jobs, newest first, and last those that an arrival made ready.
3. The other host asks for each value, and that thread takes the requests. So nothing leaves before
   it first runs out of work.
4. No file tells the order of jobs that become ready together. The slower of two opposite orders
   counts, so that a search does not rely on luck.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from heapq import heappop, heappush
from typing import NamedTuple

import numpy as np

from graphlab.core.columns import NONE, Floats, Ids, Mask, look_up, pair_keys
from graphlab.core.walks import follow
from graphlab.placement.tasks import Links, Scenario, Tasks, grouped
from graphlab.support.errors import MalformedGraphError
from graphlab.workloads.machine import Hardware


class Jobs(NamedTuple):
    """Job `dst` starts after job `src` has ended. The other columns are by job."""

    src: Ids
    dst: Ids
    server: Ids  # NONE if it needs none.
    duration: Floats
    delay: Floats  # From when it frees its server until it ends.


class Copies(NamedTuple):
    """Columns by end of a pair at which the device itself copies."""

    pair: Ids  # A job, as `maker` is.
    maker: Ids
    is_outgoing: Mask
    device: Ids
    seconds: Floats


class Sent(NamedTuple):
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
    pairs: Sent
    start: Floats
    end: Floats  # For a pair, when it arrives.
    cause: Ids  # The job that it waited for last, as an input or for its turn, or NONE.
    # What the busiest server would lose if each of its exchanges took its time once more, and
    # waited behind a node. Real ones often do, as threads race.
    risk: float = 0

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


def simulate(
    tasks: Tasks, hardware: Hardware, assigned: Ids, *, to_beat: float = np.inf
) -> SimulatedRun:
    """`assigned` has each node's device.

    A run whose time and risk together pass `to_beat` may really be slower still.
    """
    device, pairs = _devices_and_pairs(tasks, hardware, assigned)
    links, ends = tasks.links, (pairs.src_device, pairs.dst_device)
    maker = links.src[pairs.link]
    size = np.nan_to_num(pairs.bytes) * tasks.calls[maker]
    sending = size / hardware.bandwidth[ends]
    _, wire = np.unique(pair_keys(*ends), return_inverse=True)
    jobs = Jobs(
        src=np.r_[_senders(links, pairs, len(tasks)), maker],
        dst=np.r_[links.dst, len(tasks) + np.arange(len(maker))],
        server=np.r_[
            np.where(tasks.is_op, device, NONE),
            np.where(sending > 0, len(hardware.names) + wire, NONE),
        ],
        duration=np.r_[tasks.work.on(hardware, device), sending],
        delay=np.r_[np.zeros(len(tasks)), hardware.latency[ends] * tasks.calls[maker]],
    )
    is_remote = hardware.cpu[pairs.src_device] != hardware.cpu[pairs.dst_device]
    speed = hardware.copy_bandwidth[np.array(ends)]
    side, own = np.nonzero(is_remote & np.isfinite(speed))
    if not len(own):
        return SimulatedRun(device, pairs, *run_jobs(jobs))
    copying = np.minimum(sending[own], size[own] / speed[side, own])
    copies = Copies(len(tasks) + own, maker[own], side == 0, np.array(ends)[side, own], copying)
    work = jobs.duration[: len(tasks)]
    one_node = work.sum() / max(np.count_nonzero(work), 1)
    risk = np.bincount(copies.device, copying + jobs.delay[copies.pair] + one_node).max()
    return SimulatedRun(device, pairs, *_run_with_copies(jobs, copies, to_beat - risk), float(risk))


def _devices_and_pairs(tasks: Tasks, hardware: Hardware, assigned: Ids) -> tuple[Ids, Sent]:
    routes, links = tasks.routes, tasks.links
    cpu = np.where(hardware.is_cpu, np.arange(len(hardware.cpu)), hardware.cpu)
    found = routes.deliveries(assigned, hardware.client, cpu)
    link_of_row = np.full(len(routes.edges) + 1, NONE)
    link_of_row[links.route] = np.arange(len(links))
    pairs = routes.pairs(found, link_of_row != NONE)
    link = link_of_row[pairs.row]
    size, has_value = np.zeros(len(link)), ~links.is_control[link]
    size[has_value] = tasks.tensors.sizes(links.tensor[link[has_value]])
    device = np.where(tasks.anchor == NONE, hardware.client, found.device[tasks.node])
    of_link = np.r_[pairs.of_row, NONE][links.route]
    return device, Sent(link, pairs.src_device, pairs.dst_device, size, of_link)


def _run_with_copies(jobs: Jobs, copies: Copies, to_beat: float) -> tuple[Floats, Floats, Ids]:
    """Add a job for each copy, and one for the requests to each thread."""
    (threads, thread), out = np.unique(copies.device, return_inverse=True), copies.is_outgoing
    count, instant = len(jobs.server), np.zeros(len(threads))
    copy = count + np.arange(len(thread))
    requests = count + len(copy) + np.arange(len(threads))
    source, copy_in = np.full(count, NONE), np.full(count, NONE)  # By pair.
    source[copies.pair] = copies.maker
    source[copies.pair[out]], copy_in[copies.pair[~out]] = copy[out], copy[~out]
    reads = copy_in[jobs.src] != NONE
    edges = [
        (copies.maker[out], copy[out]),
        (requests[thread[out]], copy[out]),
        (copy[out], copies.pair[out]),
        (source[copies.pair[~out]], copy[~out]),
        (copy_in[jobs.src[reads]], jobs.dst[reads]),
    ]
    overlap = np.where(out, -copies.seconds, 0)  # The link and the receiver start with the sender.
    src, dst = np.concatenate(edges, axis=1)
    more = Jobs(
        src,
        dst,
        np.r_[copies.device, threads],
        np.r_[copies.seconds, instant],
        np.r_[overlap, instant],
    )

    every = Jobs._make(map(np.concatenate, zip(jobs, more, strict=True)))

    def in_order(step: int) -> tuple[Floats, Floats, Ids]:
        rank = np.r_[np.arange(count)[::step], np.where(out, copy[::step], -1), requests]
        return run_jobs(every, threads.tolist(), rank.tolist())

    start, end, cause = times = in_order(1)
    if end[:count].max() <= to_beat:
        start, end, cause = max(times, in_order(-1), key=lambda times: times[1].max())
    shown = follow(np.r_[np.arange(count), cause[count:] % (len(cause) + 1), len(cause)])
    cause = shown[cause[:count]]  # What waited for an added job waited for that one's cause.
    return start[:count], end[:count], np.where(cause < count, cause, NONE)


def _senders(links: Links, pairs: Sent, task_count: int) -> Ids:
    return np.where(pairs.of_link == NONE, links.src, task_count + pairs.of_link)


def earliest_times(src: Ids, dst: Ids, duration: Floats) -> tuple[Floats, Floats]:
    """Return starts and ends if no task ever waited for a device or a transfer."""
    count = len(duration)
    return run_jobs(Jobs(src, dst, np.full(count, NONE), duration, np.zeros(count)))[:2]


def run_jobs(
    jobs: Jobs, threads: Sequence[int] = (), rank: Sequence[int] = ()
) -> tuple[Floats, Floats, Ids]:
    """Return each job's start, end and cause.

    The servers in `threads` keep to rule 2. `rank` orders equals, and a negative one goes first.
    """
    count = len(jobs.server)
    starts, followers = grouped(jobs.src, jobs.dst, count)
    inputs = np.bincount(jobs.dst, minlength=count)
    missing, servers = inputs.tolist(), jobs.server.tolist()
    durations, delays = jobs.duration.tolist(), jobs.delay.tolist()
    start, cause = [0.0] * count, [NONE] * count
    free_at = [0.0] * (int(jobs.server.max(initial=0)) + 1)
    last_served = [NONE] * len(free_at)
    queues: dict[int, list[tuple[bool, float, int, int]]] = {thread: [] for thread in threads}
    readers = {thread: set[int]() for thread in threads}  # Of what it has just made.

    # A thread with a queue has one entry here too, `count + thread`, for when it next chooses.
    ready: list[tuple[float, int]] = []
    at_once = np.flatnonzero(inputs == 0)[::-1].tolist()  # Kept apart, so the heap stays small.
    while at_once or ready:
        time, job = (0.0, at_once.pop()) if at_once else heappop(ready)
        if job >= count:
            job = heappop(queues[own := job - count])[-1]
            if queues[own]:
                heappush(ready, (time + durations[job], count + own))
            if rank[job] >= 0:
                readers[own] = set(followers[starts[job] : starts[job + 1]])
            time = start[job]
        elif (own := servers[job]) in queues:
            if not queues[own]:
                heappush(ready, (max(time, free_at[own]), count + own))
            turn = -time if job in readers[own] else time
            heappush(queues[own], (rank[job] >= 0, turn, rank[job], job))
            continue
        if own != NONE:
            if free_at[own] > time:
                time = start[job] = free_at[own]
                cause[job] = last_served[own]
            free_at[own], last_served[own] = time + durations[job], job
        end = time + (durations[job] + delays[job])
        for follower in followers[starts[job] : starts[job + 1]]:
            if end > start[follower] or cause[follower] == NONE:
                start[follower], cause[follower] = end, job
            missing[follower] -= 1
            if not missing[follower]:
                heappush(ready, (start[follower], follower))
    if any(missing):
        raise MalformedGraphError("The run would never end: some nodes wait for each other.")
    began = np.array(start)
    return began, began + (jobs.duration + jobs.delay), np.array(cause, np.int64)


def peak_bytes(tasks: Tasks, hardware: Hardware, simulated: SimulatedRun) -> Floats:
    """A buffer lives from its making or sending until its last use on its device, by any view."""
    tensors, device, start, end = tasks.tensors, simulated.device, simulated.start, simulated.end
    carries = tasks.links.tensor != NONE
    links, sender = tasks.links[carries], simulated.senders(tasks.links)[carries]
    is_sent = sender >= len(tasks)
    is_kept = tensors.is_stored[links.tensor] & ~is_sent
    is_fetched = ~tasks.is_op[links.dst]
    is_handle = (links.route == NONE) & ~tensors.is_weight[links.tensor]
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
    longest = earliest_times(tasks.links.src, tasks.links.dst, least)[1].max(initial=0)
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


def seconds_without(scenario: Scenario, dropped: Ids) -> float:
    """Simulate without some links. Every task still runs."""
    links = scenario.tasks.links
    tasks = replace(scenario.tasks, links=links[np.delete(np.arange(len(links)), dropped)])
    return simulate(tasks, scenario.hardware, scenario.placed.assigned).seconds
