"""Placements built in one sweep: each task in turn goes where it would finish first."""

from functools import cached_property

import numpy as np

from graphlab.core.columns import NONE, Floats, Ids, Mask
from graphlab.core.walks import follow, reach, topological_rank
from graphlab.placement.constraints import Units
from graphlab.placement.simulation import earliest_times, run_jobs
from graphlab.placement.tasks import Tasks, grouped
from graphlab.workloads.machine import Hardware


class ListScheduler:
    def __init__(self, tasks: Tasks, hardware: Hardware, units: Units) -> None:
        self._tasks, self._hardware, self._units = tasks, hardware, units
        links, count = tasks.links, len(hardware.names)
        self._durations = np.array([tasks.work.on(hardware, code) for code in range(count)])
        self._least = np.where(units.allowed[units.of_task].T, self._durations, np.inf).min(axis=0)
        self._bytes = np.r_[tasks.tensors.known_sizes(), 0][links.tensor] * tasks.calls[links.src]
        self._depth = topological_rank(len(tasks), links.src, links.dst)

    @cached_property
    def in_file_order(self) -> Ids:
        return np.argsort(self._depth)

    @cached_property
    def by_earliest_start(self) -> Ids:
        """Nearly the order in which a runtime gets to the tasks."""
        return np.lexsort((self._depth, earliest_times(self._tasks.links, self._least)[0]))

    @cached_property
    def by_work_ahead(self) -> Ids:
        """Tasks with the longest path after them go first."""
        links, count = self._tasks.links, len(self._tasks)
        _, ahead, _ = run_jobs(
            links.dst, links.src, np.full(count, NONE), self._least, np.zeros(count)
        )
        return np.lexsort((self._depth, -ahead))

    @cached_property
    def followers(self) -> Mask:
        """Select the constants and what is quickly made of them. They belong with their readers."""
        tasks, units, links = self._tasks, self._units, self._tasks.links
        is_alone = (np.bincount(units.of_task) == 1) & units.is_free
        is_light = is_alone[units.of_task] & (self._least <= self._least.mean() / 10)
        is_read = np.bincount(links.src, minlength=len(tasks)) > 0
        carries = links.tensor != NONE
        return is_read & ~reach(~is_light, links.src[carries], links.dst[carries])

    def place(
        self, order: Ids, *, aversion: float = 0, room: float = 1, plain: bool = False
    ) -> Ids:
        """Return a device for each unit. `order` has producers before their readers.

        Args:
            aversion: How many times a transfer counts again, for the replies that it will need.
            room: The share of a device's memory that the stored tensors may fill.
            plain: Treat `followers` like any other task, and links as never busy.
        """
        tasks, units, hardware = self._tasks, self._units, self._hardware
        follows = np.zeros(len(tasks), bool) if plain else self.followers
        rows = np.flatnonzero(~follows[tasks.links.src])
        links, count = tasks.links[rows], len(hardware.names)
        starts, inputs = grouped(links.dst, np.arange(len(rows)), len(tasks))
        src, message, size = links.src.tolist(), links.message.tolist(), self._bytes[rows].tolist()
        latency, bandwidth = hardware.latency.tolist(), hardware.bandwidth.tolist()
        durations, calls, unit_of = (
            self._duration_lists,
            tasks.calls.tolist(),
            units.of_task.tolist(),
        )
        needs, left = self._stored_bytes(follows).tolist(), (hardware.memory * room).tolist()
        chosen = np.where(units.is_free, NONE, units.start).tolist()
        for unit in np.flatnonzero(~units.is_free).tolist():
            left[chosen[unit]] -= needs[unit]
        choices, kind_of = self._choices
        device, end, free_at = [0] * len(tasks), [0.0] * len(tasks), [0.0] * count
        link_free_at = [[0.0] * count for _ in range(count)]
        arrived: list[dict[int, float]] = [{} for _ in range(count)]

        for task in order[~follows[order]].tolist():
            unit, own_inputs = unit_of[task], inputs[starts[task] : starts[task + 1]]
            options = choices[kind_of[unit]] if chosen[unit] == NONE else [chosen[unit]]
            if needs[unit] and chosen[unit] == NONE:
                roomy = [option for option in options if left[option] >= needs[unit]]
                options = roomy or [max(options, key=left.__getitem__)]
            best: tuple[float, float] | None = None
            for option in options:
                ready, sending, sent = free_at[option], 0.0, []
                for link in own_inputs:
                    maker = src[link]
                    home, time = device[maker], end[maker]
                    if home != option and message[link] != NONE:
                        if message[link] in arrived[option]:
                            time = arrived[option][message[link]]
                        else:
                            wire = size[link] / bandwidth[home][option]
                            delay = latency[home][option] * calls[maker]
                            if wire and not plain:
                                time = max(time, link_free_at[home][option])
                            sent.append((message[link], home, time + wire, time + wire + delay))
                            time, sending = time + wire + delay, sending + wire + delay
                    if time > ready:
                        ready = time
                finish = ready + durations[option][task]
                score = finish + aversion * sending, sending
                if best is None or score < best:
                    best, device[task], end[task], best_sent = score, option, finish, sent
            home = device[task]
            if chosen[unit] == NONE:
                chosen[unit] = home
                left[home] -= needs[unit]
            free_at[home] = end[task]
            for key, sender, released, arrival in best_sent:
                arrived[home][key] = arrival
                link_free_at[sender][home] = max(link_free_at[sender][home], released)
        return self.join_readers(np.where(np.array(chosen) == NONE, units.start, chosen), follows)

    def join_readers(self, placement: Ids, follows: Mask) -> Ids:
        """Move each follower to the device of the first task that needs it."""
        units, joined = self._units, placement.copy()
        own = units.of_task[follows]
        joined[own] = placement[units.of_task[self._first_reader[follows]]]
        return units.where_allowed(joined, units.start)

    @cached_property
    def _first_reader(self) -> Ids:
        """By task: itself, or for a follower a reader that is none."""
        links, leader = self._tasks.links, np.arange(len(self._tasks))
        links = links[self.followers[links.src]]
        links = links[np.lexsort((-self._depth[links.dst], ~links.is_control))]
        leader[links.src] = links.dst  # The last write wins: the earliest reader of its value.
        return follow(leader)

    @cached_property
    def _duration_lists(self) -> list[list[float]]:
        """Devices that are alike share a list."""
        lists: dict[bytes, list[float]] = {}
        for row in self._durations:
            if row.tobytes() not in lists:
                lists[row.tobytes()] = row.tolist()
        return [lists[row.tobytes()] for row in self._durations]

    @cached_property
    def _choices(self) -> tuple[list[list[int]], list[int]]:
        """Return the distinct lists of allowed devices, and which one each unit has."""
        allowed = self._units.allowed
        packed = np.ascontiguousarray(np.packbits(allowed, axis=1))
        keys = packed.view(f"V{packed.shape[1]}").ravel()
        _, first, kind_of = np.unique(keys, return_index=True, return_inverse=True)
        return [np.flatnonzero(row).tolist() for row in allowed[first]], kind_of.tolist()

    def _stored_bytes(self, follows: Mask) -> Floats:
        """By unit: the constants and variables that go where it goes."""
        tensors, links, units = self._tasks.tensors, self._tasks.links, self._units
        if np.isinf(self._hardware.memory).all():
            return np.zeros(len(units))
        holder = np.where(follows, self._first_reader, np.arange(len(follows)))[tensors.task]
        reads_weight = np.r_[tensors.is_weight, False][links.tensor]
        holder[links.tensor[reads_weight]] = links.dst[reads_weight]
        stored = np.where(tensors.is_stored, tensors.known_sizes(), 0)
        return np.bincount(units.of_task[holder], stored, len(units)).astype(float)
