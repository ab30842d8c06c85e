"""Which single change of placement would save the most transfers, bytes or time."""

from collections.abc import Callable
from dataclasses import replace
from typing import Literal

import numpy as np
import pandas as pd

from graphlab.core.columns import NONE, TEXT, Edges, Ids, Mask, pair_keys
from graphlab.core.devices import Device
from graphlab.core.model import Model
from graphlab.core.traits import Trait
from graphlab.placement.scheduling.extraction import Problem, extract
from graphlab.placement.scheduling.freedom import Freed, Pins, held_groups
from graphlab.placement.scheduling.layout import lay_out, needs_cpu
from graphlab.placement.scheduling.search import excess_bytes
from graphlab.placement.scheduling.simulation import simulate
from graphlab.placement.scheduling.sizes import Sizes
from graphlab.placement.scheduling.times import Seconds
from graphlab.placement.sends import deliveries, distinct_pairs
from graphlab.support.arguments import takes, whole_number
from graphlab.support.errors import UsageError
from graphlab.workloads.machine import Machine, as_machine
from graphlab.workloads.placer import DEFAULT_DEVICE, Placed, place
from graphlab.workloads.types import Shapes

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
) -> pd.DataFrame:
    """Rank the moves of one colocation group to another device by what they save.

    `SetDevices(move_to, only=ids)` makes a move. Up to 100 moves are shortlisted, whatever `most`
    is, and each is then judged exactly, by placing the whole graph again.

    Args:
        objective: Send/Recv pairs, their bytes, or the time of `gl.schedule`.
        pin: Nodes that stay: names, ids, or scopes that end in a slash.
        free: Stateful nodes that may move, or True for all.
        machine, seconds, shapes: As for `gl.schedule`. A machine's first device is the default.
    """
    most, graph = whole_number("most", most), model.graph
    if not isinstance(objective, str) or objective not in _SAVED:
        raise UsageError(f"objective takes one of {', '.join(_SAVED)}, not {objective!r}.")
    if objective != "time" and not (machine is None and seconds is None):
        raise UsageError('machine= and seconds= only count with objective="time".')
    problem = None
    if objective == "time":
        given = None if default_device == DEFAULT_DEVICE else default_device
        machine = Machine.of(model, given) if machine is None else as_machine(machine)
        problem, default_device = extract(model, machine, seconds, shapes), machine.devices[0]
    placed = place(model, default_device)
    weigh = _by_bytes(model, shapes) if objective == "bytes" else lambda edges: np.ones(len(edges))

    def costs(model: Model) -> dict[str, float]:
        pairs = distinct_pairs(deliveries(model, place(model, default_device))[0])[0]
        own = weigh(pairs).sum() if problem is None else _seconds(problem, model)
        return {"transfers_saved": len(pairs), _SAVED[objective]: own}

    moves = _by_traffic(model, placed, weigh) if problem is None else _by_time(problem)
    tries = int(np.clip(_NODES_TO_PLACE // max(graph.size, 1), _LEAST_TRIED, _MOST_TRIED))
    is_held = np.logical_or(*held_groups(model, placed.group, pin, free))
    moves = _permitted(model, placed.group, moves, is_held).head(tries)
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


def _permitted(model: Model, group: Ids, moves: pd.DataFrame, is_held: Mask) -> pd.DataFrame:
    to_cpu = [name for name in moves["move_to"].unique() if Device.parse(name).type == "CPU"]
    lacks_kernel = moves["group"].isin(group[needs_cpu(model, group)])
    return moves[
        ~moves["group"].isin(group[is_held]) & (moves["move_to"].isin(to_cpu) | ~lacks_kernel)
    ]


def _by_bytes(model: Model, shapes: Shapes | None) -> Weigh:
    """A tensor of unknown size weighs nothing."""
    edges = deliveries(model, place(model))[0]
    keys = np.unique(pair_keys(edges.src, edges.src_port)[edges.data])
    sizes = Sizes(model, shapes, keys >> 32, keys & 0xFFFFFFFF)

    def weigh(edges: Edges) -> np.ndarray:
        weights, wanted = np.zeros(len(edges)), pair_keys(edges.src, edges.src_port)[edges.data]
        weights[edges.data] = np.nan_to_num(sizes(keys.searchsorted(wanted)))
        return weights

    return weigh


def _seconds(problem: Problem, moved: Model) -> float:
    """A move that leaves a device short of memory saves nothing."""
    tasks, hardware = problem.tasks, problem.layout.hardware
    device = tasks.devices(hardware, lay_out(moved, problem.machine, hardware).device)
    timeline = simulate(tasks, hardware, device)
    overflows = moved is not problem.model and excess_bytes(tasks, hardware, timeline).any()
    return np.inf if overflows else timeline.seconds


def _by_time(problem: Problem) -> pd.DataFrame:
    """List each group's moves, by its time on the critical path, its transfers included."""
    tasks, hardware, device = problem.tasks, problem.layout.hardware, problem.device
    spent = simulate(tasks, hardware, device).critical_seconds(tasks.links)
    movable = tasks.is_op & (tasks.anchor != NONE)
    group = problem.layout.group[tasks.anchor]
    table = pd.DataFrame({"group": group, "home": device, "spent": spent})[movable]
    table = table.groupby(["group", "home"], as_index=False).sum()
    table = table.sort_values("spent", ascending=False, kind="stable")
    targets = pd.DataFrame({"move_to": problem.machine.devices}).reset_index(names="device")
    moves: pd.DataFrame = table.merge(targets, how="cross")
    return moves.query("home != device")


def _by_traffic(model: Model, placed: Placed, weigh: Weigh) -> pd.DataFrame:
    """List moves, best first, supposing that no other node moves with them."""
    found, _ = deliveries(model, placed)
    # Feeds, fetches and copied constants are not where their node is, and do not move with it.
    stays = model.fed[found.src] | (found.src_device != placed.device.codes[found.src])
    table = pd.DataFrame(
        {
            "parcel": found.parcel,
            "home": found.src_device,
            "device": found.dst_device,
            "sender": np.where(stays, NONE, placed.group[found.src]),
            "group": np.where(found.dst == NONE, NONE, placed.group[found.dst]),
            "weight": weigh(found),
        }
    )
    table = table[(table["sender"] != table["group"]) | (table["group"] == NONE)].drop_duplicates()
    is_remote = table["home"] != table["device"]
    is_alone = ~table.duplicated(["parcel", "device"], keep=False)
    stops = table.drop_duplicates(["parcel", "device"])

    # Leaving a device frees the pairs that only this group needs, and cuts its local edges.
    freed = (table["weight"] * (is_remote & is_alone)).groupby(table["group"]).sum()
    cut = stops[stops["home"] == stops["device"]].groupby("sender")["weight"].sum()
    needed = table.groupby("group")["weight"].sum()
    leaving = freed.sub(cut, fill_value=0).sub(needed, fill_value=0)

    # Arriving, it finds the parcels that are there already, and meets some of its own consumers.
    sites = pd.concat([stops, stops.assign(device=stops["home"])])[["parcel", "device"]]
    present = table[["group", "parcel", "weight"]].merge(sites.drop_duplicates())
    met = stops[["sender", "device", "weight"]].rename(columns={"sender": "group"})
    moves = pd.concat([present, met]).groupby(["group", "device"], as_index=False)["weight"].sum()
    moves["gain"] = moves["weight"] + moves["group"].map(leaving).fillna(0)

    home = np.full(model.graph.size, NONE)
    home[placed.group[model.graph.ops]] = placed.device.codes[model.graph.ops]
    is_move = (moves["group"] != NONE) & (moves["device"] < len(placed.device.values))
    is_move &= (home[moves["group"]] != NONE) & (home[moves["group"]] != moves["device"])
    best: pd.DataFrame = moves[is_move].sort_values(["gain", "group"], ascending=[False, True])
    return best.assign(move_to=np.array(placed.device.values, object)[best["device"]])
