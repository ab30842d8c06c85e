"""The search for a placement: a few list schedules, then seeded moves from the best of them.

Every candidate is judged by the simulation. Effort is counted in tasks, never in time, so that
a seed always gives the same result.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from graphlab.core.columns import NONE, Floats, Ids, Mask
from graphlab.core.walks import follow, reach, topological_rank
from graphlab.placement.constraints import Units
from graphlab.placement.simulation import (
    SimulatedRun,
    earliest_times,
    excess_bytes,
    find_bounds,
    simulate,
)
from graphlab.placement.tasks import Tasks, grouped
from graphlab.workloads.machine import Hardware

_TASKS_TO_SIMULATE = 600_000  # In all moves together.
_MOST_MOVES = 1500
_MOVES_A_UNIT = 40
_MOST_TASKS_FOR_VARIANTS = 20_000
_ROUNDING = 1e-9


# Placements built in one sweep: each task in turn goes where it would finish first.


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
        links = self._tasks.links
        return np.lexsort((self._depth, earliest_times(links.src, links.dst, self._least)[0]))

    @cached_property
    def by_work_ahead(self) -> Ids:
        """Tasks with the longest path after them go first."""
        links = self._tasks.links
        return np.lexsort((self._depth, -earliest_times(links.dst, links.src, self._least)[1]))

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
        src, size = links.src.tolist(), self._bytes[rows].tolist()
        message = np.r_[tasks.routes.message, NONE][links.route].tolist()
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


class TriedPlacement(NamedTuple):
    placement: Ids  # By unit.
    simulated: SimulatedRun
    excess: Floats  # By device: the bytes that do not fit.

    def beats(self, other: "TriedPlacement", longest: float) -> bool:
        """Fitting comes first, then time, then fewer transfers. No run may pass `longest`.

        A gain must also pay for the `risk` that it adds.
        """
        if self.excess.sum() != other.excess.sum():
            return bool(self.excess.sum() < other.excess.sum())
        if self.simulated.seconds > longest:
            return False
        mine, theirs = (each.simulated.seconds + each.simulated.risk for each in (self, other))
        has_fewer = len(self.simulated.pairs.link) < len(other.simulated.pairs.link)
        return mine < theirs * (1 - _ROUNDING) or (mine <= theirs and has_fewer)


class PlacementSearch:
    def __init__(self, tasks: Tasks, hardware: Hardware, units: Units, seed: int) -> None:
        self._tasks, self._hardware, self._units = tasks, hardware, units
        self._random = np.random.default_rng(seed)
        self._listed = np.flatnonzero(hardware.is_listed)

    def attempt(self, placement: Ids, rival: TriedPlacement | None = None) -> TriedPlacement:
        """One that is sure to lose to its `rival` is not simulated to the end."""
        to_beat, assigned = np.inf, self._units.by_node(placement)
        if rival is not None and not rival.excess.any():
            to_beat = (rival.simulated.seconds + rival.simulated.risk) * (1 + _ROUNDING)
        simulated = simulate(self._tasks, self._hardware, assigned, to_beat=to_beat)
        return TriedPlacement(
            placement, simulated, excess_bytes(self._tasks, self._hardware, simulated)
        )

    def improve(self, best: TriedPlacement, effort: float) -> TriedPlacement:
        if not self._units.is_free.any():
            return best
        scheduler = ListScheduler(self._tasks, self._hardware, self._units)
        longest = np.inf if best.excess.any() else best.simulated.seconds
        for placement in self._fresh_placements(scheduler):
            if (trial := self.attempt(placement, best)).beats(best, longest):
                best = trial
        free = int(self._units.is_free.sum())
        has_servers = len(np.unique(self._hardware.cpu)) > 1  # Two orders, and more jobs in each.
        tasks = len(self._tasks) * (3 if has_servers else 1)
        moves = min(_TASKS_TO_SIMULATE // tasks, _MOST_MOVES, _MOVES_A_UNIT * free)
        if len(self._tasks) > _MOST_TASKS_FOR_VARIANTS and effort <= 1:
            return best  # So few moves would gain nothing on so many tasks.
        return self._move_about(best, round(moves * effort), longest)

    def _fresh_placements(self, scheduler: ListScheduler) -> Iterator[Ids]:
        units, hardware = self._units, self._hardware
        totals = [self._tasks.work.on(hardware, device).sum() for device in self._listed.tolist()]
        yield units.where_allowed(int(self._listed[np.argmin(totals)]), units.start)
        yield scheduler.place(scheduler.by_earliest_start)
        yield scheduler.place(scheduler.in_file_order, aversion=4)
        if np.isfinite(hardware.memory).any():
            for room in (0.8, 0.5):
                yield scheduler.place(scheduler.in_file_order, aversion=4, room=room)
        if len(self._tasks) > _MOST_TASKS_FOR_VARIANTS:
            yield scheduler.place(scheduler.in_file_order, plain=True)
            return
        yield units.where_allowed(int(np.bincount(units.start).argmax()), units.start)
        for order in (
            scheduler.by_earliest_start,
            scheduler.by_work_ahead,
            scheduler.in_file_order,
        ):
            yield scheduler.place(order, plain=True)
            for aversion in (0, 1, 16):
                yield scheduler.place(order, aversion=aversion)

    def _move_about(self, best: TriedPlacement, moves: int, longest: float) -> TriedPlacement:
        """Move connected patches of units. Only a gain is kept."""
        units, links = self._units, self._tasks.links
        links = links[links.tensor != NONE]
        src, dst = units.of_task[links.src], units.of_task[links.dst]
        joins = (src != dst) & units.is_free[src] & units.is_free[dst]
        src, dst = src[joins], dst[joins]
        directions = [
            grouped(src, dst, len(units)),
            grouped(dst, src, len(units)),
            grouped(np.r_[src, dst], np.r_[dst, src], len(units)),
        ]
        bound = find_bounds(self._tasks, self._hardware, best.simulated.device).seconds
        for _ in range(moves):
            if best.simulated.seconds <= bound * (1 + _ROUNDING) and not best.excess.any():
                break
            placement = best.placement.copy()
            unit = self._culprit(best)
            home = int(placement[unit])
            targets = self._listed[units.allowed[unit, self._listed] & (self._listed != home)]
            if not len(targets):
                continue
            target = int(self._random.choice(targets))
            placement[self._patch(unit, best.placement, directions)] = target
            others = np.flatnonzero((best.placement == target) & units.is_free)
            if len(others) and self._random.random() < 0.3:  # A swap keeps the balance.
                other = int(self._random.choice(others))
                placement[self._patch(other, best.placement, directions)] = home
            trial = self.attempt(units.where_allowed(placement, best.placement), best)
            if trial.beats(best, longest):
                best = trial
        return best

    def _culprit(self, trial: TriedPlacement) -> int:
        """Pick a free unit on a device that overflows, or else by its critical time."""
        units, simulated = self._units, trial.simulated
        if trial.excess.any():
            weights = (trial.excess > 0)[simulated.device].astype(float)
        else:
            weights = simulated.critical_seconds(self._tasks.links)
        by_unit = np.bincount(units.of_task, weights, len(units)) * units.is_free
        if not by_unit.any() or self._random.random() < 0.2:
            by_unit = units.is_free.astype(float)
        return int(self._random.choice(len(units), p=by_unit / by_unit.sum()))

    def _patch(
        self, first: int, placement: Ids, directions: list[tuple[list[int], list[int]]]
    ) -> list[int]:
        """Grow a patch on one device: downstream, upstream or both. Small sizes are likelier."""
        starts, neighbours = directions[self._random.integers(len(directions))]
        size = int(min(len(placement), 256) ** self._random.random())
        patch, seen = [first], {first}
        for unit in patch:
            for other in neighbours[starts[unit] : starts[unit + 1]]:
                if len(patch) >= size:
                    return patch
                if other not in seen and placement[other] == placement[first]:
                    seen.add(other)
                    patch.append(other)
        return patch
