"""A simulated run in the JSON trace format of Chrome and Perfetto."""

import json
from collections.abc import Iterator
from heapq import heappush, heapreplace
from os import PathLike
from typing import Any

import pandas as pd

from graphlab.core.tables import records
from graphlab.support.files import require_ending, user_path, write_atomically


def save_chrome_trace(
    nodes: pd.DataFrame, transfers: pd.DataFrame, summary: str, path: str | PathLike[str]
) -> None:
    target = user_path(path)
    require_ending(target, ".json")
    trace = {"traceEvents": list(_events(nodes, transfers)), "otherData": {"summary": summary}}
    write_atomically(target, [json.dumps(trace).encode()])


def _events(nodes: pd.DataFrame, transfers: pd.DataFrame) -> Iterator[dict[str, Any]]:
    """A device is a process. Its first thread runs nodes, and the others receive transfers."""
    threads = 0
    for process, device in enumerate(sorted({*nodes["device"], *transfers["dst_device"]}), 1):
        yield {"ph": "M", "name": "process_name", "pid": process, "args": {"name": device}}
        own = nodes[nodes["device"] == device].reset_index().sort_values(["start", "end"])
        tracks = [("nodes", records(own.drop(columns="device")))]
        received = records(transfers[transfers["dst_device"] == device])
        tracks += [("transfers in", lane) for lane in _lanes(received)]
        for label, rows in tracks:
            threads += 1
            track = {"pid": process, "tid": threads}
            yield {"ph": "M", "name": "thread_name", **track, "args": {"name": label}}
            yield from (_slice(row) | track for row in rows)


def _lanes(rows: list[dict[str, Any]]) -> list[list[dict[str, Any]]]:
    """Spread rows that are sorted by start over few lanes: slices of a thread may not overlap."""
    lanes: list[list[dict[str, Any]]] = []
    ends: list[tuple[float, int]] = []
    for row in rows:
        if ends and ends[0][0] <= row["start"]:
            lane = ends[0][1]
            heapreplace(ends, (row["end"], lane))
            lanes[lane].append(row)
        else:
            heappush(ends, (row["end"], len(lanes)))
            lanes.append([row])
    return lanes


def _slice(row: dict[str, Any]) -> dict[str, Any]:
    start, end = (round(row.pop(key) * 1e9) for key in ("start", "end"))  # Perfetto counts in ns.
    return {
        "ph": "X",
        "name": row.pop("name"),
        "cat": "critical" if row["critical"] else "other",
        "ts": start / 1000,
        "dur": (end - start) / 1000,
        "args": row,
    }
