"""The search for a placement: a few list schedules, then seeded moves from the best of them.

Every candidate is judged by the simulation. Effort is counted in tasks, never in time, so that
a seed always gives the same result.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from graphlab.core.columns import NONE, Floats, Ids
from graphlab.placement.constraints import Units
from graphlab.placement.list_scheduling import ListScheduler
from graphlab.placement.simulation import SimulatedRun, excess_bytes, find_bounds, simulate
from graphlab.placement.tasks import Tasks, grouped
from graphlab.workloads.machine import Hardware

_TASKS_TO_SIMULATE = 600_000  # In all moves together.
_MOST_MOVES = 1500
_MOVES_A_UNIT = 40
_MOST_TASKS_FOR_VARIANTS = 20_000
_ROUNDING = 1e-9


class Trial(NamedTuple):
    placement: Ids  # By unit.
    simulated: SimulatedRun
    excess: Floats  # By device: the bytes that do not fit.

    def beats(self, other: "Trial") -> bool:
        """Fitting comes first, then time, then fewer transfers."""
        if self.excess.sum() != other.excess.sum():
            return bool(self.excess.sum() < other.excess.sum())
        mine, theirs = self.simulated, other.simulated
        if mine.seconds < theirs.seconds * (1 - _ROUNDING):
            return True
        return mine.seconds <= theirs.seconds and len(mine.pairs.link) < len(theirs.pairs.link)


class Search:
    def __init__(self, tasks: Tasks, hardware: Hardware, units: Units, seed: int) -> None:
        self._tasks, self._hardware, self._units = tasks, hardware, units
        self._random = np.random.default_rng(seed)
        self._listed = np.flatnonzero(hardware.is_listed)

    def attempt(self, placement: Ids) -> Trial:
        simulated = simulate(self._tasks, self._hardware, placement[self._units.of_task])
        return Trial(placement, simulated, excess_bytes(self._tasks, self._hardware, simulated))

    def improve(self, best: Trial, effort: float) -> Trial:
        if not self._units.is_free.any():
            return best
        scheduler = ListScheduler(self._tasks, self._hardware, self._units)
        for placement in self._fresh_placements(scheduler):
            if (trial := self.attempt(placement)).beats(best):
                best = trial
        free = int(self._units.is_free.sum())
        moves = min(_TASKS_TO_SIMULATE // len(self._tasks), _MOST_MOVES, _MOVES_A_UNIT * free)
        if len(self._tasks) > _MOST_TASKS_FOR_VARIANTS and effort <= 1:
            return best  # So few moves would gain nothing on so many tasks.
        return self._move_about(best, round(moves * effort))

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

    def _move_about(self, best: Trial, moves: int) -> Trial:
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
            trial = self.attempt(units.where_allowed(placement, best.placement))
            if trial.beats(best):
                best = trial
        return best

    def _culprit(self, trial: Trial) -> int:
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
