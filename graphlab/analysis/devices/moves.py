"""Which single change of placement would save the most transfers."""

from dataclasses import replace

import numpy as np
import pandas as pd

from graphlab.analysis.devices.placer import DEFAULT_DEVICE, Placed, place
from graphlab.analysis.devices.sends import count_transfers, deliveries
from graphlab.core.columns import NONE, TEXT
from graphlab.core.model import Model
from graphlab.core.traits import Trait
from graphlab.support.arguments import takes, whole_number

_COLUMNS = {
    "name": TEXT,
    "op": TEXT,
    "nodes": "int64",
    "device": TEXT,
    "move_to": TEXT,
    "transfers_saved": "int64",
    "ids": "object",
}


@takes("Model")
def best_moves(
    model: Model, *, most: int = 10, default_device: str = DEFAULT_DEVICE
) -> pd.DataFrame:
    """Rank the moves of one colocation group to another device by the Send/Recv pairs saved.

    `SetDevices(move_to, only=ids)` makes a move. Moves are shortlisted by their own edges, and
    each is then counted exactly, by placing the whole graph again.
    """
    most = whole_number("most", most)
    graph, placed = model._graph, place(model, default_device)
    before = count_transfers(model, placed)
    rows = []
    for group, code in _shortlist(model, placed, 2 * most) if before else []:
        members, target = np.flatnonzero(placed.group == group), placed.device.values[code]
        devices = graph.device.assigned(members, [target] * len(members))
        moved = replace(model, _graph=replace(graph, device=devices))
        saved = before - count_transfers(moved, place(moved, default_device))
        named = int(members[graph.has(Trait.VARIABLE)[members].argmax()])
        if saved > 0:
            about = graph.label(named), graph.op[named], len(members), placed.device[named]
            rows.append((*about, target, saved, members.tolist()))
    table = pd.DataFrame(rows, columns=list(_COLUMNS)).astype(_COLUMNS)
    order = table.sort_values("transfers_saved", ascending=False, kind="stable", ignore_index=True)
    return order.head(most)


def _shortlist(model: Model, placed: Placed, count: int) -> list[tuple[int, int]]:
    """Return (group, device) pairs, best first, supposing that no other node moves with them."""
    found, _ = deliveries(model, placed)
    # Feeds, fetches and copied constants are not where their node is, and do not move with it.
    stays = model._fed[found.src] | (found.src_device != placed.device.codes[found.src])
    table = pd.DataFrame(
        {
            "parcel": found.parcel,
            "home": found.src_device,
            "device": found.dst_device,
            "sender": np.where(stays, NONE, placed.group[found.src]),
            "group": np.where(found.dst == NONE, NONE, placed.group[found.dst]),
        }
    )
    table = table[(table["sender"] != table["group"]) | (table["group"] == NONE)].drop_duplicates()
    is_remote = table["home"] != table["device"]
    is_alone = ~table.duplicated(["parcel", "device"], keep=False)
    stops = table.drop_duplicates(["parcel", "device"])

    # Leaving a device frees the pairs that only this group needs, and cuts its local edges.
    freed = (is_remote & is_alone).groupby(table["group"]).sum()
    cut = stops[stops["home"] == stops["device"]].groupby("sender").size()
    needed = table.groupby("group").size()
    leaving = freed.sub(cut, fill_value=0).sub(needed, fill_value=0)

    # Arriving, it finds the parcels that are there already, and meets some of its own consumers.
    sites = pd.concat([stops, stops.assign(device=stops["home"])])[["parcel", "device"]]
    present = table[["group", "parcel"]].merge(sites.drop_duplicates())
    met = stops[["sender", "device"]].set_axis(["group", "device"], axis=1)
    moves = pd.concat([present[["group", "device"]], met]).value_counts().reset_index(name="gain")
    moves["gain"] = moves["gain"] + moves["group"].map(leaving).fillna(0)

    home = np.full(model._graph.size, NONE)
    home[placed.group[model._graph.ops]] = placed.device.codes[model._graph.ops]
    is_move = (moves["group"] != NONE) & (moves["device"] < len(placed.device.values))
    is_move &= (home[moves["group"]] != NONE) & (home[moves["group"]] != moves["device"])
    best = moves[is_move].sort_values(["gain", "group"], ascending=[False, True]).head(count)
    return list(zip(best["group"].tolist(), best["device"].tolist(), strict=True))
