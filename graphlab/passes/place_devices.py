from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, replace
from os import PathLike

import numpy as np

from graphlab.core.columns import NONE, Ids, Labels, Mask
from graphlab.core.devices import Device, canonical_device
from graphlab.core.editing.edit import Edit
from graphlab.core.model import Model
from graphlab.core.reasons import Reason
from graphlab.placement.constraints import (
    Constraints,
    Freed,
    Pins,
    Units,
    find_constraints,
    find_units,
    node_list,
)
from graphlab.placement.schedule import caveats, describe_bases, too_little_is_known
from graphlab.placement.search import PlacementSearch, TriedPlacement
from graphlab.placement.simulation import find_bounds, simulate
from graphlab.placement.tasks import Scenario, prepare
from graphlab.placement.times import Seconds, given_times, profiled_names, require_same_nodes
from graphlab.rewriting.base import Pass
from graphlab.support.arguments import whole_number
from graphlab.support.notes import Note, Option, join_notes
from graphlab.support.wording import byte_size, counted, duration, time_change
from graphlab.workloads.machine import Machine, as_machine
from graphlab.workloads.shapes import Shapes
from graphlab.workloads.workload import Workload

_MOST_EFFORT = 1_000_000
_NOTABLE_SHARE = 0.1  # Of the run's time.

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
    breaks a pin or a memory limit. If nothing fits, or most times are unknown, the step is skipped.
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
    """Sizes by input or by name."""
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
        workload = Workload(shapes=self.shapes, machine=self.machine)
        scenario, edit = prepare(model, workload, self.seconds), Edit(model)
        tasks, hardware = scenario.tasks, scenario.hardware
        constraints = find_constraints(scenario, self.pin, self.free)
        # Whoever gives times has chosen which nodes count.
        if self.seconds is None and (refusal := too_little_is_known(scenario.run, scenario.times)):
            return edit.skip(join_notes("Nothing moved.", refusal))
        units = find_units(scenario, constraints)
        search = PlacementSearch(tasks, hardware, units, self.seed)
        given = search.attempt(units.start)
        before = given.simulated
        if (constraints.start != scenario.placed.assigned).any():  # Pins have moved some already.
            before = simulate(tasks, hardware, scenario.placed.assigned)
        best = search.improve(given, self.effort)
        if best.excess.any():
            return edit.skip(_nothing_fits(scenario, constraints, best))

        device = units.by_node(best.placement)
        moved = (device != scenario.placed.assigned) & model.graph.ops
        stated = np.zeros_like(moved)
        if moved.any():
            stated, device = _to_state(scenario, constraints, units, device)
            moved = (device != scenario.placed.assigned) & model.graph.ops
            for reason, nodes in _explain(
                scenario, constraints, given, best, moved, stated
            ).items():
                for code in np.unique(device[nodes]).tolist():
                    name = _spelling(model, hardware.names[code])
                    # A node that asked for this device all along, in vain, has moved too.
                    is_news = moved | model.graph.device.where(name.__ne__)
                    ids = np.flatnonzero(nodes & (device == code) & is_news)
                    edit.set_node(ids, reason, device=name)
        held = model.graph.mask(tasks.node[tasks.is_op]) & ~moved & ~stated
        is_elsewhere = tasks.is_op & (best.simulated.device != before.device)
        follows = held & model.graph.mask(tasks.node[is_elsewhere])
        held &= ~follows
        edit.keep(follows, FOLLOWS_VALUE)
        edit.keep(held & constraints.is_pinned, PINNED)
        edit.keep(held & ~constraints.is_pinned & constraints.is_stateful, STATEFUL)
        edit.keep(
            held & ~constraints.is_fixed & constraints.needs_cpu & ~hardware.is_cpu.all(), NEEDS_CPU
        )
        edit.note(_outcome(scenario, before.seconds, given, best, moved))
        for note in _holding_back(scenario, constraints, best) + caveats(scenario, best.simulated):
            edit.note(note)
        if moved.any() and not model.source.has_devices:
            edit.note("This format stores no devices: the placement is not saved with the model.")
        return edit


def _holding_back(scenario: Scenario, constraints: Constraints, best: TriedPlacement) -> list[str]:
    """Name the pins and the state that hold much of the critical path in place."""
    tasks, simulated = scenario.tasks, best.simulated
    sent = tasks.links[simulated.pairs.link]
    holds = {
        "held_by_pins": (constraints.is_pinned, "pinned nodes and their transfers."),
        "held_by_state": (
            constraints.is_stateful & ~constraints.is_pinned,
            "stateful nodes, which stayed, and their transfers. With {free} they may move.",
        ),
    }
    notes: list[str] = []
    for code, (is_held, what) in holds.items():
        held = (tasks.anchor != NONE) & is_held[tasks.anchor]
        jobs = np.r_[held, held[sent.src] | held[sent.dst]] & simulated.critical
        share = _covered(simulated.start[jobs], simulated.end[jobs]) / (simulated.seconds or 1)
        if share >= _NOTABLE_SHARE and len(scenario.machine.devices) > 1:
            template = "{share:.0%} of the critical path is in " + what
            notes.append(Note(code, template, share=float(share), free=Option("free", True)))
    return notes


def _covered(starts: np.ndarray, ends: np.ndarray) -> float:
    """Return the time in which any job runs. Critical jobs overlap where paths are equally long."""
    order = np.argsort(starts)
    reached = np.maximum.accumulate(np.r_[0, ends[order]])
    return float((reached[1:] - np.maximum(starts[order], reached[:-1])).sum())


def _to_state(
    scenario: Scenario, constraints: Constraints, units: Units, device: Ids
) -> tuple[Mask, Ids]:
    """Select the nodes to write a device on: all that could move, and any other that would drift.

    A node that names no device may follow its neighbours, and so change the simulated run.
    A constant that names no job follows its readers to another host all the same, so this also
    returns where each node ends up.
    """
    model, placed = scenario.model, scenario.placed
    graph, hardware = model.graph, scenario.hardware
    matters = graph.mask(units.group[units.group != NONE])[placed.group]
    stated: Mask = graph.ops & ((device != placed.assigned) | (matters & ~constraints.is_fixed))
    matters = graph.ops & (matters | constraints.is_fixed)
    names = (*graph.device.values, *hardware.names)
    while True:
        codes = np.where(stated, len(graph.device.values) + device, graph.device.codes)
        result = replace(model, graph=replace(graph, device=Labels(codes, names)))
        now = scenario.machine.place(result, hardware)[0].assigned
        drifts = matters & ~stated & (now != device)
        if not drifts.any():
            return stated, np.where(stated, now, device)
        stated |= drifts


def _explain(
    scenario: Scenario,
    constraints: Constraints,
    given: TriedPlacement,
    best: TriedPlacement,
    moved: Mask,
    stated: Mask,
) -> dict[Reason, Mask]:
    """Give each node the first reason that holds for it."""
    graph, tasks, hardware = scenario.model.graph, scenario.tasks, scenario.hardware
    old, new, links = given.simulated.device, best.simulated.device, tasks.links
    before, after = tasks.work.on(hardware, old), tasks.work.on(hardware, new)
    ends, others = np.r_[links.src, links.dst], np.r_[links.dst, links.src]
    is_near = np.bincount(ends, new[ends] == new[others], len(tasks))
    was_near = np.bincount(ends, old[ends] == new[others], len(tasks))
    had_to_queue = given.simulated.start[: len(tasks)] > best.simulated.start[: len(tasks)]
    is_major = (before > 0) & (before >= before.mean())

    def nodes(chosen: Mask) -> Mask:
        return graph.mask(tasks.node[chosen & tasks.is_op])

    tests = {
        DEVICE_STATED: ~moved,
        PINNED: constraints.is_pinned,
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


def _outcome(
    scenario: Scenario, old: float, given: TriedPlacement, best: TriedPlacement, moved: Mask
) -> str:
    bound = find_bounds(scenario.tasks, scenario.hardware, best.simulated.device).seconds
    new = best.simulated.seconds
    if moved.any():
        outcome = Note(
            "placed",
            "Moving {nodes} takes the estimated run from {before} to {after} ({change}).",
            nodes=counted(int(moved.sum()), "node"),
            before=duration(old),
            after=duration(new),
            change=time_change(old, new),
        )
    else:
        template = "Nothing was found that beats the estimated run of {before}."
        outcome = Note("nothing_better", template, before=duration(old))
    overflowed = "The earlier placement did not fit in memory." if given.excess.any() else ""
    bounded = f"The lower bound is {duration(bound)}."
    return join_notes(outcome, overflowed, bounded, describe_bases(scenario))


def _nothing_fits(scenario: Scenario, constraints: Constraints, best: TriedPlacement) -> str:
    hardware, device = scenario.hardware, int(best.excess.argmax())
    has = int(hardware.memory[device])
    there = scenario.tasks.node[scenario.tasks.is_op & (best.simulated.device == device)]
    outcome = Note(
        "nothing_fits",
        "No placement was found that fits in memory, so nothing moved. The closest needs "
        "{needs} on {device}, which has {has}.",
        needs=byte_size(has + int(best.excess[device])),
        device=hardware.names[device],
        has=byte_size(has),
    )
    pins = Note("held_by_pins", "Pinned nodes stay there.")
    state = Note(
        "held_by_state", "Stateful nodes move only with {free}.", free=Option("free", True)
    )
    held = {pins: constraints.is_pinned, state: constraints.is_stateful & ~constraints.is_pinned}
    return join_notes(outcome, *(why for why, nodes in held.items() if nodes[there].any()))
