"""A simulated run as a timeline."""

from typing import Any

import numpy as np
import pandas as pd

from graphlab.core.devices import short_device
from graphlab.placement.schedule import Schedule
from graphlab.plots import theme
from graphlab.support.errors import UsageError
from graphlab.support.wording import byte_size, counted, duration, time_unit

_MOST_BARS = 1500  # Past this, short neighbours share a bar.
_MOST_DEVICES = 16
_SEAM = "rgba(0, 0, 0, 0.45)"  # Between neighbouring bars, on a light or a dark page.
_KINDS = {  # By whether it is a transfer, and whether it is critical. The last is drawn on top.
    (False, False): ("node", theme.SKY),
    (True, False): ("transfer", theme.GREY),
    (False, True): ("critical node", theme.RED),
    (True, True): ("critical transfer", theme.ORANGE),
}


def timeline(
    schedule: Schedule,
    *,
    before: Schedule | None = None,
    window: tuple[float, float] | None = None,
) -> theme.Figure:
    """What each device runs and receives over time, with the critical path.

    Args:
        schedule: The result of `gl.schedule`.
        before: Another schedule to draw above it, for a what-if.
        window: The seconds to show, from and to. Fewer nodes then have to share a bar.
    """
    runs = {"": schedule} if before is None else {"before: ": before, "after: ": schedule}
    if not all(isinstance(run, Schedule) for run in runs.values()):
        raise UsageError("timeline takes the whole result of gl.schedule(model).")
    title, longest = "Estimated timeline of one run", max(run.seconds for run in runs.values())
    if not longest:
        return theme.message(title, "Nothing in the run takes any time.")
    first, last = _checked(window) if window is not None else (0, longest)
    jobs = pd.concat([_jobs(run, prefix) for prefix, run in runs.items()], ignore_index=True)
    jobs["row"], labels = pd.factorize(jobs["lane"])
    jobs = jobs[(jobs["end"] > jobs["start"]) & (jobs["end"] > first) & (jobs["start"] < last)]
    bars = _merged(jobs, (last - first) * len(labels) / _MOST_BARS)

    unit, scale = time_unit(last)
    plot = theme.rows(
        title, _subtitle(schedule, before), theme.texts(labels, 40), unit, pitch=24, legend=4
    )
    plot.update_layout(barmode="overlay", xaxis_range=[first / scale, last / scale])
    for (is_transfer, is_critical), (name, colour) in _KINDS.items():
        own = bars[(bars["transfer"] == is_transfer) & (bars["critical"] == is_critical)]
        if own.empty:
            continue
        is_wide = own["end"] - own["start"] > (last - first) / 150
        plot.add_bar(
            name=name,
            orientation="h",
            base=(own["start"] / scale).tolist(),
            x=((own["end"] - own["start"]) / scale).tolist(),
            y=own["row"].tolist(),
            width=0.4 if is_transfer else 0.8,
            marker={"color": colour, "line": {"color": _SEAM, "width": (is_wide * 0.5).tolist()}},
            unselected={"marker": {"opacity": 0.55}},  # The rest must stay legible.
            hovertext=list(map(_hover, own.to_dict("records"))),
            hoverinfo="text",
            customdata=[f"node:{node}" for node in own["id"]],
        )
    return plot


def _checked(window: tuple[float, float]) -> tuple[float, float]:
    match window:
        case (int() | float() as first, int() | float() as last) if 0 <= first < last < np.inf:
            return first, last
    raise UsageError(f"window takes seconds from and to, such as (0, 0.002), not {window!r}.")


def _jobs(run: Schedule, prefix: str) -> pd.DataFrame:
    """Return the nodes and transfers of the busiest devices, in the order of their lanes."""
    nodes = run.as_made.reset_index().assign(transfer=False)
    received = run.transfers.rename(columns={"dst_device": "device"}).assign(transfer=True)
    jobs = pd.concat([nodes, received], ignore_index=True)
    jobs["seconds"] = jobs["end"] - jobs["start"]
    busiest = jobs.groupby("device")["seconds"].sum().nlargest(_MOST_DEVICES).index
    jobs = jobs[jobs["device"].isin(busiest)].sort_values(["device", "transfer"])
    device = jobs["device"].map({name: short_device(name) for name in busiest})
    return jobs.assign(lane=prefix + device.mask(jobs["transfer"], "to " + device))


def _merged(jobs: pd.DataFrame, pitch: float) -> pd.DataFrame:
    """Join the short jobs of one kind that start within one `pitch`, under the longest's name."""
    if len(jobs) <= _MOST_BARS:
        return jobs.assign(count=1)
    is_long = (jobs["seconds"] > pitch) & ~jobs["transfer"]  # Long transfers can overlap.
    jobs = jobs.assign(slot=np.where(is_long, -1 - jobs.index, jobs["start"] // pitch))
    groups = jobs.sort_values("seconds", ascending=False).groupby(["row", "critical", "slot"])
    spans = groups.agg(start=("start", "min"), end=("end", "max"), count=("id", "size"))
    longest = groups.head(1).drop(columns=["start", "end"])
    return longest.join(spans, on=["row", "critical", "slot"])


def _hover(bar: dict[Any, Any]) -> str:
    lines = [
        theme.text(bar["name"], 80),
        f"{theme.text(bar['op'], 40)}: {duration(bar['seconds'])}",
    ]
    if bar["transfer"]:
        size = byte_size(None if pd.isna(bar["bytes"]) else int(bar["bytes"]))
        load = "control edge" if bar["control"] else f"size {size}"
        source = theme.text(short_device(bar["src_device"]))
        lines[1] = f"from {source}, {load}: {duration(bar['seconds'])}"
    if bar["count"] > 1:
        lines.append(f"and {bar['count'] - 1:,} shorter")
    return "<br>".join(lines)


def _subtitle(schedule: Schedule, before: Schedule | None) -> str:
    words = f"{duration(schedule.seconds)}, with {counted(len(schedule.transfers), 'transfer')}."
    if before is not None:
        words = f"From {duration(before.seconds)} to {words}"
    words += f" {schedule.describe_bases()}"
    if (count := len(np.unique(schedule.simulated.device))) > _MOST_DEVICES:
        words += f" The busiest {_MOST_DEVICES} of {count:,} devices."
    return words
