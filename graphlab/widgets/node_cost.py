"""What the inspector says of one node's cost."""

from typing import Any, NamedTuple

import pandas as pd

from graphlab.core.devices import short_device
from graphlab.core.model import Model
from graphlab.core.traits import Kind
from graphlab.measuring.totals import short_count
from graphlab.placement.scheduling.wording import duration
from graphlab.support.wording import byte_size, counted
from graphlab.widgets.session import Session

_ESTIMATED_AT_ONCE = 2_000


class NodeCost(NamedTuple):
    facts: dict[str, str]
    waits: bool  # The estimate would take long, so it waits for a click.


def node_cost(session: Session, node: int) -> NodeCost | None:
    """Return the estimate, and whatever the session has already measured or simulated."""
    known, trace, step, model = session._performance, session.trace, session.step, session.model
    if model.graph.kind[node] != Kind.OP:
        return None
    facts: dict[str, str] = {}
    waits = not (known.has_costs(model) or _is_quick(model))
    if not waits:
        facts["Estimated"] = _estimated(known.costs(model).loc[node])
    if (times := known.profile(trace, step)) is not None:
        facts["Measured"] = _measured(times.loc[node], times["seconds"].sum())
    if known.has_schedule(trace, step) and node in (run := known.schedule(trace, step)).index:
        facts["Simulated"] = _simulated(
            run.loc[node], node in set(run.transfers.query("critical")["id"])
        )
    return NodeCost(facts, waits)


def _is_quick(model: Model) -> bool:
    """The other formats' shapes may take a child process."""
    return model.format == "onnx" and not model.flaws and model.graph.size <= _ESTIMATED_AT_ONCE


def _estimated(row: Any) -> str:
    flops, read, written, calls = (
        None if pd.isna(row[column]) else int(row[column])
        for column in ("flops", "bytes_read", "bytes_written", "calls")
    )
    words = f"{short_count(flops)} FLOPs\nreads {byte_size(read)}\nwrites {byte_size(written)}"
    if calls is None:
        return f"{words}\nin each of an unknown number of calls"
    if calls == 0:
        return f"{words}\nin a call, but the fetches make none"
    return words if calls == 1 else f"{words}\nin each of {calls:,} calls"


def _measured(row: Any, total: float) -> str:
    if pd.isna(row["seconds"]):
        return "unknown: the profiler did not see it"
    calls = f" in {counted(row['calls'], 'call')}" if row["calls"] > 1 else ""
    share = f", {row['seconds'] / total:.1%} of all nodes' time" if total else ""
    return f"{duration(row['seconds'])}{calls}{share}"


def _simulated(row: Any, sends_on_path: bool) -> str:
    length = duration(row["end"] - row["start"])
    length = "an unknown time" if row["basis"] == "unknown" else length
    words = f"{length} on {short_device(row['device'])}, from {duration(row['start'])}"
    if row["critical"]:
        return f"{words}, on the critical path"
    return f"{words}. Its transfer is on the critical path" if sends_on_path else words
