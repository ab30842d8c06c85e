"""Where nodes run, and what crosses between devices."""

from collections.abc import Collection
from typing import Any, Literal

import pandas as pd

from graphlab.core.devices import short_device
from graphlab.core.model import Model
from graphlab.drawing.colouring import device_colours
from graphlab.pipeline.step import device_figures
from graphlab.pipeline.trace import Trace
from graphlab.placement import accelerators
from graphlab.placement.tables import traffic
from graphlab.plots import theme
from graphlab.plots.theme import StepRows, with_changes
from graphlab.support.arguments import takes
from graphlab.support.errors import UsageError
from graphlab.support.wording import byte_size, counted
from graphlab.workloads.machine import Machine
from graphlab.workloads.placer import DEFAULT_DEVICE
from graphlab.workloads.shapes import Shapes
from graphlab.workloads.workload import Workload

_MEASURES = {"transfers": "Send/Recv pairs", "crossing_edges": "Crossing edges", "bytes": "Bytes"}
_MOST_DEVICES = 16
_MOST_PARTITIONS = 200


def no_devices(model: Model) -> str:
    if model.source.has_devices:
        return "No node names a device, so all run on the default one."
    return "This format has no device strings."


@takes("Trace")
def device_load(
    trace: Trace, *, default_device: str = DEFAULT_DEVICE, machine: Machine | None = None
) -> theme.Figure:
    """The nodes on each device after each step, as the placer would put them."""
    title, rows = "Nodes per device by step", StepRows(trace)
    if not any(step.model.has_devices for step in rows.steps):
        return theme.message(title, no_devices(trace.model))
    placed = [Workload(machine=machine).place(step.model, default_device) for step in rows.steps]
    devices = [each.device.map(short_device) for each in placed]
    colours = device_colours(machine) if machine else {}
    return rows.stacked(title, devices, others="other device", colours=colours)


@takes("Trace")
def transfers_by_step(
    trace: Trace, *, default_device: str = DEFAULT_DEVICE, machine: Machine | None = None
) -> theme.Figure:
    """Crossing edges and Send/Recv pairs after each step, with the change that it made."""
    title, rows = "What crosses devices by step", StepRows(trace)
    if not any(step.model.has_devices for step in rows.steps):
        return theme.message(title, no_devices(trace.model))
    if default_device == DEFAULT_DEVICE and machine is None:
        table = trace.steps.iloc[[step.index for step in rows.steps]]
    else:
        place = Workload(machine=machine).place
        models = [step.model for step in rows.steps]
        table = pd.DataFrame([device_figures(m, place(m, default_device)) for m in models])
    columns = {"cross_device_edges": "crossing edges", "transfers": "Send/Recv pairs"}
    if not table[list(columns)].any(axis=None):
        return theme.message(title, "Nothing crosses between devices at any step.")
    plot = rows.figure(title, "edges, or pairs in one run of the fetches", legend=2, pitch=38)
    for (column, name), colour in zip(columns.items(), theme.COLOURS, strict=False):
        values = table[column].tolist()
        theme.add_bars(
            plot, name, values, colour, text=with_changes(values), customdata=rows.clicks
        )
    labels = [label for bars in plot.data for label in bars.text]
    theme.leave_room(plot, table[list(columns)].to_numpy().max(), labels)
    return plot


@takes("Model")
def device_matrix(
    model: Model,
    measure: Literal["transfers", "crossing_edges", "bytes"] = "transfers",
    *,
    batch_size: int | None = None,
    default_device: str = DEFAULT_DEVICE,
    machine: Machine | None = None,
    shapes: Shapes | None = None,
) -> theme.Figure:
    """What each device sends to each other one."""
    if measure not in _MEASURES:
        raise UsageError(f"measure takes one of {', '.join(_MEASURES)}, not {measure!r}.")
    title = f"{_MEASURES[measure]} from device to device"
    table, names, note = _busiest(
        model, batch_size=batch_size, default_device=default_device, machine=machine, shapes=shapes
    )
    devices = theme.texts(names, 28)
    if table.empty:
        return theme.message(title, note)
    size = range(len(devices))
    values: list[list[int | None]] = [[None for _ in size] for _ in size]
    cells = [["" for _ in size] for _ in size]
    for row in table.to_dict("records"):
        value, cell = row[measure], f"{row[measure] or 0:,}"
        if measure == "bytes":
            cell = ("≥ " if value and row["unknown_size"] else "") + byte_size(value)
        values[row["src"]][row["dst"]], cells[row["src"]][row["dst"]] = value or 0, cell
    if measure == "bytes" and (unknown := table["unknown_size"].sum()):
        note += (
            f"The size of {unknown:,} of {counted(table['transfers'].sum(), 'pair')} is unknown."
        )

    most = max(value or 1 for row in values for value in row)
    ticks = {"tickvals": list(size), "ticktext": devices, "showgrid": False, "zeroline": False}
    plot = theme.figure(
        title,
        note,
        height=150 + 36 * len(devices),
        xaxis={"title": "to", "autotickangles": [0, 90], **ticks},
        yaxis={"title": "from", "autorange": "reversed", **ticks},
    )
    return plot.add_heatmap(
        z=values, text=cells, hoverinfo="skip", zmin=0, zmax=most, **theme.CELLS
    )


@takes("Model")
def device_flow(
    model: Model, *, default_device: str = DEFAULT_DEVICE, machine: Machine | None = None
) -> theme.Figure:
    """Send/Recv pairs as bands, from the senders on the left to the receivers on the right."""
    title = "Flow of Send/Recv pairs"
    table, names, note = _busiest(model, default_device=default_device, machine=machine)
    devices = theme.texts(names, 28)
    if not (table := table[table["transfers"] > 0]).size:
        return theme.message(title, note or "One run of the fetches sends nothing.")
    by_name = (
        device_colours(machine) if machine else {n: theme.colour(at) for at, n in enumerate(names)}
    )
    colours = [by_name.get(name, theme.GREY) for name in names]
    plot = theme.figure(
        title, f"{note}Senders are on the left.", height=200 + 24 * len(devices), margin_b=16
    )
    return plot.add_sankey(
        node={"label": devices * 2, "color": colours * 2, "line_width": 0, "pad": 14},
        link={
            "source": table["src"].tolist(),
            "target": (table["dst"] + len(devices)).tolist(),
            "value": table["transfers"].tolist(),
            "color": [theme.translucent(colours[src]) for src in table["src"]],
        },
        valueformat=",d",
        textfont_shadow="none",
    )


@takes("Model")
def partitions(model: Model, supported: Collection[str]) -> theme.Figure:
    """The partitions that an accelerator with these op types would leave, in order."""
    title, table = "Partitions", accelerators.partitions(model, supported)
    if table.empty:
        return theme.message(title, "The model computes nothing.")
    crossing = counted(len(accelerators.partition_transfers(model, supported)), "tensor")
    count = table["partition"].nunique()
    subtitle = f"{counted(count, 'partition')}, with {crossing} crossing between the sides."
    if count > _MOST_PARTITIONS:
        subtitle += f" The first {_MOST_PARTITIONS} are shown."
    plot = theme.figure(
        title,
        subtitle,
        height=280,
        xaxis={"title": "partition", "dtick": 1 if count < 20 else None},
        yaxis={"title": "nodes", "tickformat": ",~r"},
        barmode="stack",
        showlegend=True,
    )
    shown = table[table["partition"] < _MOST_PARTITIONS].reset_index()
    for side, colour in (("accelerator", theme.BLUE), ("cpu", theme.ORANGE)):
        groups = shown[shown["side"] == side].groupby("partition")
        plot.add_bar(
            name=side,
            x=list(groups.groups),
            y=groups.size().tolist(),
            marker_color=colour,
            hovertext=[theme.text(", ".join(ops), 80) for ops in groups["op"].unique()],
            customdata=[f"node:{node}" for node in groups["id"].first()],
        )
    return plot


def _busiest(model: Model, **workload: Any) -> tuple[pd.DataFrame, list[str], str]:
    """Return the traffic with numbered ends, the devices' labels, and what a reader must know."""
    table = traffic(model, **workload)
    if table.empty:
        why = "Nothing crosses between devices." if model.has_devices else no_devices(model)
        return table, [], why
    ends = table.melt("transfers", ["src_device", "dst_device"])
    load = ends.groupby("value")["transfers"].sum().sort_values(ascending=False, kind="stable")
    devices = pd.Index(sorted(load.index[:_MOST_DEVICES]))
    table = table.assign(
        src=devices.get_indexer(pd.Index(table["src_device"])),
        dst=devices.get_indexer(pd.Index(table["dst_device"])),
    )
    note = (
        f"The busiest {len(devices)} of {len(load):,} devices. " if len(load) > len(devices) else ""
    )
    labels = list(map(short_device, devices))
    return table[(table["src"] >= 0) & (table["dst"] >= 0)], labels, note
