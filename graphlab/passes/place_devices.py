from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, replace
from os import PathLike

import numpy as np

from graphlab.core.columns import NONE, Ids, Labels, Mask
from graphlab.core.devices import Device, canonical_device
from graphlab.core.editing.edit import Edit
from graphlab.core.model import Model
from graphlab.core.reasons import Reason
from graphlab.placement.scheduling.bounds import find_bounds
from graphlab.placement.scheduling.extraction import Problem, extract
from graphlab.placement.scheduling.freedom import Freed, Freedom, Pins, find_freedom, node_list
from graphlab.placement.scheduling.layout import lay_out
from graphlab.placement.scheduling.search import Search, Trial
from graphlab.placement.scheduling.simulation import simulate
from graphlab.placement.scheduling.times import (
    Seconds,
    given_times,
    profiled_names,
    require_same_nodes,
)
from graphlab.placement.scheduling.units import Units, find_units
from graphlab.placement.scheduling.wording import caveats, describe_bases, duration, time_change
from graphlab.rewriting.base import Pass
from graphlab.support.arguments import whole_number
from graphlab.support.wording import byte_size, counted
from graphlab.workloads.machine import Machine, as_machine
from graphlab.workloads.types import Shapes

_MOST_EFFORT = 1_000_000

PINNED = Reason("pinned", "You pinned it, or a node that it must share a device with.")
COLOCATED = Reason("colocated", "It must share a device with a node that moved.")
MAKES_ROOM = Reason("makes_room", "Its device had too little memory for all that was on it.")
FASTER_DEVICE = Reason("faster_device", "It takes less time on this device.")
JOINS_NEIGHBOURS = Reason("joins_neighbours", "Most of what it reads or feeds is on this device.")
RUNS_ALONGSIDE = Reason("runs_alongside", "Here it runs while its old device does other work.")
DEVICE_STATED = Reason("device_stated", "It stays, and now names its device so as not to drift.")
STATEFUL = Reason("stateful", "It has state, or shares a device with state, and was not freed.")
NEEDS_CPU = Reason("needs_cpu", "It has no GPU kernel, or calls or must stay with such a node.")
FOLLOWS_VALUE = Reason("follows_value", "It only steers a value, and runs wherever that now is.")


@dataclass(frozen=True, repr=False)
class PlaceDevices(Pass):
    """Search for the placement with the shortest simulated run on a machine.

    It keeps colocation, pins and memory limits. Stateful nodes stay unless they are freed, and ops
    without a GPU kernel stay on a CPU. The result is slower than the input only where the input
    breaks a pin or a memory limit. If nothing fits, the step is skipped.
    """

    machine: Machine
    """A gl.Machine, a list of devices, or a dict of a Machine's arguments."""
    seconds: Seconds = None
    """Times by node id, the table of gl.profile, or its CSV file. The others are estimated."""
    pin: Pins = None
    """Nodes that stay, or a dict from nodes to devices. A name that ends in / is a scope."""
    _: KW_ONLY
    free: Freed = False
    """Stateful nodes that may move, or true for all."""
    shapes: Shapes | None = None
    """Sizes for inputs, by name."""
    seed: int = 0
    """Chooses the moves that are tried."""
    effort: float = 1.0
    """Multiplies the number of moves that are tried."""

    reasons = (
        *(RUNS_ALONGSIDE, JOINS_NEIGHBOURS, FASTER_DEVICE, MAKES_ROOM, COLOCATED, PINNED),
        *(DEVICE_STATED, FOLLOWS_VALUE, STATEFUL, NEEDS_CPU),
    )

    def __post_init__(self) -> None:
        checked: dict[str, object] = {
            "machine": as_machine(self.machine),
            "seed": whole_number("seed", self.seed, least=0),
            "_profiled": profiled_names(self.seconds),
        }
        if not isinstance(self.seconds, str | PathLike | None):
            columns = given_times(self.seconds).to_dict()
            checked["seconds"] = columns if "calls" in columns else columns["seconds"]
        if isinstance(self.pin, Mapping):
            devices = list(self.pin.values())
            self._require("pin", all(isinstance(name, str) for name in devices), "device names")
            for name in devices:
                Device.parse(name)
            checked["pin"] = dict(zip(node_list("pin", list(self.pin)), devices, strict=True))
        elif self.pin is not None:
            checked["pin"] = tuple(node_list("pin", self.pin))
        if not isinstance(self.free, bool):
            checked["free"] = tuple(node_list("free", self.free))
        self._require("shapes", isinstance(self.shapes, Mapping | None), "a dict of sizes by input")
        is_factor = isinstance(self.effort, int | float) and 0 <= self.effort <= _MOST_EFFORT
        self._require("effort", is_factor, f"a number of 0 or more, up to {_MOST_EFFORT:,}")
        for option, value in checked.items():
            object.__setattr__(self, option, value)

    def propose(self, model: Model) -> Edit:
        require_same_nodes(model.graph, vars(self)["_profiled"])
        problem, edit = extract(model, self.machine, self.seconds, self.shapes), Edit(model)
        tasks, layout, hardware = problem.tasks, problem.layout, problem.layout.hardware
        freedom = find_freedom(problem, self.pin, self.free)
        units = find_units(
            tasks, hardware, layout.group, freedom.start, freedom.is_fixed, freedom.needs_cpu
        )
        search = Search(tasks, hardware, units, self.seed)
        given = search.attempt(units.start)
        best = search.improve(given, self.effort)
        if best.excess.any():
            return edit.skip(_nothing_fits(problem, freedom, best))

        device = _by_node(problem, freedom, units, best.placement)
        moved = (device != layout.device) & model.graph.ops
        stated = np.zeros_like(moved)
        if moved.any():
            stated = _to_state(problem, freedom, units, device)
            for reason, nodes in _explain(problem, freedom, given, best, moved, stated).items():
                for code in np.unique(device[nodes]).tolist():
                    name = _spelling(model, hardware.names[code])
                    # A node that asked for this device all along, in vain, has moved too.
                    is_news = moved | model.graph.device.where(name.__ne__)
                    ids = np.flatnonzero(nodes & (device == code) & is_news)
                    edit.set_node(ids, reason, device=name)
        held = model.graph.mask(tasks.node[tasks.is_op]) & ~moved & ~stated
        is_elsewhere = tasks.is_op & (best.timeline.device != problem.device)
        follows = held & model.graph.mask(tasks.node[is_elsewhere])
        held &= ~follows
        edit.keep(follows, FOLLOWS_VALUE)
        edit.keep(held & freedom.is_pinned, PINNED)
        edit.keep(held & ~freedom.is_pinned & freedom.is_stateful, STATEFUL)
        edit.keep(held & ~freedom.is_fixed & freedom.needs_cpu & ~hardware.is_cpu.all(), NEEDS_CPU)
        for note in [_outcome(problem, given, best, moved), *caveats(problem, best.timeline)]:
            edit.note(note)
        if moved.any() and not model.source.has_devices:
            edit.note("This format stores no devices: the placement is not saved with the model.")
        return edit


def _by_node(problem: Problem, freedom: Freedom, units: Units, placement: Ids) -> Ids:
    by_group = np.full(problem.model.graph.size, NONE)
    by_group[units.group[units.group != NONE]] = placement[units.group != NONE]
    chosen = by_group[problem.layout.group]
    return np.where(chosen == NONE, freedom.start, chosen)


def _to_state(problem: Problem, freedom: Freedom, units: Units, device: Ids) -> Mask:
    """Select the nodes to write a device on: all that could move, and any other that would drift.

    A node that names no device may follow its neighbours, and so change the simulated run.
    """
    model, layout = problem.model, problem.layout
    graph, hardware = model.graph, layout.hardware
    matters = graph.mask(units.group[units.group != NONE])[layout.group]
    stated: Mask = graph.ops & ((device != layout.device) | (matters & ~freedom.is_fixed))
    matters = graph.ops & (matters | freedom.is_fixed)
    names = (*graph.device.values, *hardware.names)
    while True:
        codes = np.where(stated, len(graph.device.values) + device, graph.device.codes)
        result = replace(model, graph=replace(graph, device=Labels(codes, names)))
        drifts = matters & ~stated & (lay_out(result, problem.machine, hardware).device != device)
        if not drifts.any():
            return stated
        stated |= drifts


def _explain(
    problem: Problem, freedom: Freedom, given: Trial, best: Trial, moved: Mask, stated: Mask
) -> dict[Reason, Mask]:
    """Give each node the first reason that holds for it."""
    graph, tasks, hardware = problem.model.graph, problem.tasks, problem.layout.hardware
    old, new, links = given.timeline.device, best.timeline.device, tasks.links
    before, after = tasks.work.on(hardware, old), tasks.work.on(hardware, new)
    ends, others = np.r_[links.src, links.dst], np.r_[links.dst, links.src]
    is_near = np.bincount(ends, new[ends] == new[others], len(tasks))
    was_near = np.bincount(ends, old[ends] == new[others], len(tasks))
    had_to_queue = given.timeline.start[: len(tasks)] > best.timeline.start[: len(tasks)]
    is_major = (before > 0) & (before >= before.mean())

    def nodes(chosen: Mask) -> Mask:
        return graph.mask(tasks.node[chosen & tasks.is_op])

    tests = {
        DEVICE_STATED: ~moved,
        PINNED: freedom.is_pinned,
        COLOCATED: ~nodes(tasks.is_op),
        MAKES_ROOM: nodes(given.excess[old] > 0),
        FASTER_DEVICE: nodes(after < before),
        JOINS_NEIGHBOURS: nodes((is_near > was_near) & ~(is_major & had_to_queue)),
        RUNS_ALONGSIDE: moved,
    }
    first = np.argmax(list(tests.values()), axis=0)
    return {reason: stated & (first == index) for index, reason in enumerate(tests)}


def _spelling(model: Model, device: str) -> str:
    """Passes compare device strings as written, so keep to the graph's."""
    return next((n for n in model.graph.device.values if canonical_device(n) == device), device)


def _outcome(problem: Problem, given: Trial, best: Trial, moved: Mask) -> str:
    tasks, hardware, before = problem.tasks, problem.layout.hardware, given.timeline
    if (before.device != problem.device).any():  # Pins have moved some nodes already.
        before = simulate(tasks, hardware, problem.device)
    bound = find_bounds(tasks, hardware, best.timeline.device).seconds
    if moved.any():
        change = (
            f"Moving {counted(int(moved.sum()), 'node')} takes the estimated run from "
            f"{duration(before.seconds)} to {duration(best.timeline.seconds)} "
            f"({time_change(before.seconds, best.timeline.seconds)})."
        )
    else:
        change = f"Nothing was found that beats the estimated run of {duration(before.seconds)}."
    if given.excess.any():
        change += " The earlier placement did not fit in memory."
    return f"{change} The lower bound is {duration(bound)}. {describe_bases(problem)}"


def _nothing_fits(problem: Problem, freedom: Freedom, best: Trial) -> str:
    hardware, device = problem.layout.hardware, int(best.excess.argmax())
    has = int(hardware.memory[device])
    there = problem.tasks.node[problem.tasks.is_op & (best.timeline.device == device)]
    held = {
        "Pinned nodes stay there.": freedom.is_pinned,
        "Stateful nodes move only with free=True.": freedom.is_stateful & ~freedom.is_pinned,
    }
    outcome = (
        "No placement was found that fits in memory, so nothing moved. The closest needs "
        f"{byte_size(has + int(best.excess[device]))} on {hardware.names[device]}, which has "
        f"{byte_size(has)}."
    )
    return " ".join([outcome, *(why for why, nodes in held.items() if nodes[there].any())])
