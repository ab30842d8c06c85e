"""Which single change of placement would save the most transfers, bytes or time."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Literal

import numpy as np
import pandas as pd

from graphlab.core.columns import NONE, TEXT, Edges, Floats, Mask
from graphlab.core.devices import Device
from graphlab.core.model import Model
from graphlab.core.traits import Trait
from graphlab.costing.run import Run
from graphlab.placement.constraints import Freed, Pins, held_groups
from graphlab.placement.pairs import Routes
from graphlab.placement.simulation import excess_bytes, simulate
from graphlab.placement.tables import deliveries
from graphlab.placement.tasks import Scenario, prepare
from graphlab.placement.times import Seconds
from graphlab.support.arguments import takes, whole_number
from graphlab.support.errors import UsageError
from graphlab.workloads.machine import Machine
from graphlab.workloads.placer import DEFAULT_DEVICE, Placed, find_default_device, place_around
from graphlab.workloads.shapes import Shapes
from graphlab.workloads.workload import Values, Workload

_SAVED = {"pairs": "transfers_saved", "bytes": "bytes_saved", "time": "seconds_saved"}
_COLUMNS = {"name": TEXT, "op": TEXT, "nodes": "int64", "device": TEXT, "move_to": TEXT}
_MOST_TRIED, _LEAST_TRIED = 100, 20
_NODES_TO_PLACE = 200_000  # In all tries together.
_ROUNDING = 1e-12

Weigh = Callable[[Edges], np.ndarray]


@takes("Model")
def best_moves(
    model: Model,
    *,
    most: int = 10,
    default_device: str = DEFAULT_DEVICE,
    objective: Literal["pairs", "bytes", "time"] = "pairs",
    pin: Pins = None,
    free: Freed = False,
    machine: Machine | None = None,
    seconds: Seconds = None,
    shapes: Shapes | None = None,
    inputs: Values | None = None,
) -> pd.DataFrame:
    """Rank the moves of one colocation group to another device by what they save.

    `SetDevices(move_to, only=ids)` makes a move. Up to 100 moves are shortlisted, whatever `most`
    is, and each is then judged exactly, by placing the whole graph again.

    Args:
        objective: Send/Recv pairs, their bytes, or the time of `gl.schedule`.
        pin: Nodes that stay: names, ids, or scopes that end in a slash.
        free: Stateful nodes that may move, or True for all.
        machine, seconds, shapes, inputs: As for `gl.schedule`.
    """
    most, graph = whole_number("most", most), model.graph
    if not isinstance(objective, str) or objective not in _SAVED:
        raise UsageError(f"objective takes one of {', '.join(_SAVED)}, not {objective!r}.")
    if objective != "time" and seconds is not None:
        raise UsageError('seconds= only counts with objective="time".')
    if objective == "time" and machine is None:
        machine, default_device = Machine.of(model, default_device), DEFAULT_DEVICE
    workload = Workload(inputs, shapes, machine)
    scenario = prepare(model, workload, seconds) if objective == "time" else None
    run = scenario.run if scenario else Run(model, workload)
    placed, routes = workload.place(model, default_device), Routes(run)
    default = find_default_device(model, default_device)  # A move must not change it.
    weigh = partial(_bytes, run) if objective == "bytes" else lambda edges: np.ones(len(edges))

    def costs(moved: Model) -> dict[str, float]:
        now = place_around(moved, default) if machine is None else workload.place(moved)
        pairs = routes.edges[routes.pairs(deliveries(routes, now)[0]).row]
        own = weigh(pairs).sum() if scenario is None else _seconds(scenario, moved)
        return {"transfers_saved": len(pairs), _SAVED[objective]: own}

    moves = _by_traffic(model, routes, placed, weigh) if scenario is None else _by_time(scenario)
    tries = int(np.clip(_NODES_TO_PLACE // max(graph.size, 1), _LEAST_TRIED, _MOST_TRIED))
    is_held = np.logical_or(*held_groups(model, placed.group, pin, free))
    moves = _permitted(placed, moves, is_held).head(tries)
    before, rows = costs(model), []
    for group, target in zip(moves["group"], moves["move_to"], strict=True):
        members = np.flatnonzero(placed.group == group)
        devices = graph.device.assigned(members, [target] * len(members))
        after = costs(replace(model, graph=replace(graph, device=devices)))
        named = int(members[graph.has(Trait.VARIABLE)[members].argmax()])
        if before[_SAVED[objective]] - after[_SAVED[objective]] > _ROUNDING:
            about = graph.label(named), graph.op[named], len(members), placed.device[named], target
            rows.append((*about, *(before[key] - after[key] for key in before), members.tolist()))
    savings = {key: "float64" if key == "seconds_saved" else "int64" for key in before}
    columns = _COLUMNS | savings | {"ids": "object"}
    table = pd.DataFrame(rows, columns=list(columns)).astype(columns)
    table = table.sort_values(_SAVED[objective], ascending=False, kind="stable", ignore_index=True)
    return table.head(most)


def _permitted(placed: Placed, moves: pd.DataFrame, is_held: Mask) -> pd.DataFrame:
    group = placed.group
    to_cpu = [name for name in moves["move_to"].unique() if Device.parse(name).type == "CPU"]
    lacks_kernel = moves["group"].isin(group[placed.needs_cpu])
    return moves[
        ~moves["group"].isin(group[is_held]) & (moves["move_to"].isin(to_cpu) | ~lacks_kernel)
    ]


def _bytes(run: Run, edges: Edges) -> Floats:
    """A tensor of unknown size weighs nothing."""
    weights = np.zeros(len(edges))
    weights[edges.data] = run.sizes(edges.src[edges.data], edges.src_port[edges.data])
    return np.nan_to_num(weights)


def _seconds(scenario: Scenario, moved: Model) -> float:
    """A move that leaves a device short of memory saves nothing."""
    tasks, hardware = scenario.tasks, scenario.hardware
    simulated = simulate(tasks, hardware, scenario.machine.place(moved, hardware)[0].assigned)
    overflows = moved is not scenario.model and excess_bytes(tasks, hardware, simulated).any()
    return np.inf if overflows else simulated.seconds


def _by_time(scenario: Scenario) -> pd.DataFrame:
    """List each group's moves, by its time on the critical path, its transfers included."""
    tasks, hardware = scenario.tasks, scenario.hardware
    simulated = simulate(tasks, hardware, scenario.placed.assigned)
    device, spent = simulated.device, simulated.critical_seconds(tasks.links)
    movable = tasks.is_op & (tasks.anchor != NONE)
    group = scenario.placed.group[tasks.anchor]
    table = pd.DataFrame({"group": group, "home": device, "spent": spent})[movable]
    table = table.groupby(["group", "home"], as_index=False).sum()
    table = table.sort_values("spent", ascending=False, kind="stable")
    targets = pd.DataFrame({"move_to": scenario.machine.devices}).reset_index(names="device")
    moves: pd.DataFrame = table.merge(targets, how="cross")
    return moves.query("home != device")


def _by_traffic(model: Model, routes: Routes, placed: Placed, weigh: Weigh) -> pd.DataFrame:
    """List moves, best first, supposing that no other node moves with them."""
    found = deliveries(routes, placed)[0]
    edges = routes.edges[found.row]
    # Feeds, fetches and copied constants are not where their node is, and do not move with it.
    stays = model.fed[edges.src] | (found.src_device != placed.device.codes[edges.src])
    table = pd.DataFrame(
        {
            "message": routes.message[found.row],
            "home": found.src_device,
            "device": found.dst_device,
            "sender": np.where(stays, NONE, placed.group[edges.src]),
            "group": np.where(edges.dst == NONE, NONE, placed.group[edges.dst]),
            "weight": weigh(edges),
        }
    )
    table = table[(table["sender"] != table["group"]) | (table["group"] == NONE)].drop_duplicates()
    is_remote = table["home"] != table["device"]
    is_alone = ~table.duplicated(["message", "device"], keep=False)
    stops = table.drop_duplicates(["message", "device"])

    # Leaving a device frees the pairs that only this group needs, and cuts its local edges.
    freed = (table["weight"] * (is_remote & is_alone)).groupby(table["group"]).sum()
    cut = stops[stops["home"] == stops["device"]].groupby("sender")["weight"].sum()
    needed = table.groupby("group")["weight"].sum()
    leaving = freed.sub(cut, fill_value=0).sub(needed, fill_value=0)

    # Arriving, it finds the messages that are there already, and meets some of its own consumers.
    sites = pd.concat([stops, stops.assign(device=stops["home"])])[["message", "device"]]
    present = table[["group", "message", "weight"]].merge(sites.drop_duplicates())
    met = stops[["sender", "device", "weight"]].rename(columns={"sender": "group"})
    moves = pd.concat([present, met]).groupby(["group", "device"], as_index=False)["weight"].sum()
    moves["gain"] = moves["weight"] + moves["group"].map(leaving).fillna(0)

    home = np.full(model.graph.size, NONE)
    home[placed.group[model.graph.ops]] = placed.device.codes[model.graph.ops]
    is_move = (moves["group"] != NONE) & (moves["device"] < len(placed.device.values))
    is_move &= (home[moves["group"]] != NONE) & (home[moves["group"]] != moves["device"])
    best: pd.DataFrame = moves[is_move].sort_values(["gain", "group"], ascending=[False, True])
    return best.assign(move_to=np.array(placed.device.values, object)[best["device"]])
