"""Where control edges rise, and which removals would multiply them."""

import numpy as np
import pandas as pd

from graphlab.analysis.control import edge_turnover
from graphlab.analysis.removal_cost import removal_costs
from graphlab.core.model import Model
from graphlab.pipeline.trace import Trace
from graphlab.plots import theme
from graphlab.plots.theme import StepRows, with_changes
from graphlab.support.arguments import takes, whole_number
from graphlab.support.wording import counted, signed

NO_CONTROL_EDGES = "This format has no control edges: data edges alone order its nodes."
_MOST_POINTS = 2000


@takes("Trace")
def control_edges_by_step(trace: Trace) -> theme.Figure:
    """The control edges after each step, with those that the step added set apart."""
    title, rows = "Control edges by step", StepRows(trace)
    if not trace.model.source.has_control_edges:
        return theme.message(title, NO_CONTROL_EDGES)
    table = pd.DataFrame([edge_turnover(trace, step.index) for step in rows.steps])
    if not table["control_edges"].any():
        return theme.message(title, "The graph has no control edges at any step.")
    plot = rows.figure(title, "control edges", legend=3)
    parts = {
        "already there": (table["control_edges"] - table["added"], theme.BLUE),
        "inherited from<br>a removed node": (table["inherited"], theme.ORANGE),
        "otherwise added": (table["added"] - table["inherited"], theme.PINK),
    }
    for name, (values, colour) in parts.items():
        if values.any():
            theme.add_bars(plot, name, values.tolist(), colour, customdata=rows.clicks)
    totals = table["control_edges"].tolist()
    theme.add_totals(plot, totals, with_changes(totals))
    return plot


@takes("Model")
def fan_in_out(model: Model) -> theme.Figure:
    """Each removable node's fan-in against its fan-out, with the break-even curve."""
    title = "Fan-in against fan-out of removable nodes"
    if not model.source.has_control_edges:
        return theme.message(title, NO_CONTROL_EDGES)
    costs = _worst_first(model)
    costs = costs[(costs["fan_in"] > 0) & (costs["fan_out"] > 0)]
    if costs.empty:
        return theme.message(title, "No Identity or NoOp has both inputs and consumers.")
    spot = ["fan_in", "fan_out"]
    costs["alike"] = costs.groupby(spot)["op"].transform("size")
    points = costs.drop_duplicates(spot).head(_MOST_POINTS)

    ends = {axis: 1.6 * max(points[axis].max(), 4) for axis in spot}
    plot = theme.figure(
        title,
        "A larger point stands for more nodes. Data and control edges both count.",
        xaxis=_log_axis("edges in", ends["fan_in"]),
        yaxis=_log_axis("edges out", ends["fan_out"]),
    )
    fan_in = 1 + np.geomspace(1 / (ends["fan_out"] - 1), ends["fan_in"], 80)
    plot.add_scatter(
        name="in \N{MULTIPLICATION SIGN} out = in + out",
        x=fan_in.tolist(),
        y=(fan_in / (fan_in - 1)).tolist(),
        mode="lines",
        line={"color": theme.GREY, "dash": "dash"},
        hoverinfo="skip",
    )
    grows = points["edge_change"] > 0
    for name, some, colour, symbol in (
        ("a bypass adds no edges", points[~grows], theme.BLUE, "circle"),
        ("a bypass adds edges", points[grows], theme.RED, "diamond"),
    ):
        size = (9 + 2.5 * np.log(some["alike"].to_numpy())).round(1).tolist()
        plot.add_scatter(
            name=name,
            x=some["fan_in"].tolist(),
            y=some["fan_out"].tolist(),
            mode="markers",
            marker={"color": colour, "symbol": symbol, "size": size, "opacity": 0.8},
            **_pointing_at(some),
        )
    return plot


@takes("Model")
def worst_offenders(model: Model, *, most: int = 10) -> theme.Figure:
    """The nodes whose bypass would add the most edges."""
    title = "Costliest nodes to bypass"
    if not model.source.has_control_edges:
        return theme.message(title, NO_CONTROL_EDGES)
    costs = _worst_first(model)
    costs = costs[costs["edge_change"] > 0]
    if costs.empty:
        return theme.message(title, "No single bypass would add edges.")
    shown = costs.head(whole_number("most", most)).assign(alike=1)
    subtitle = f"{len(shown)} of {counted(len(costs), 'node')} whose bypass would add edges."
    names = theme.texts(map(model.graph.label, shown.index), 48)
    plot = theme.rows(title, subtitle, names, "edges added if it alone went", pitch=22)
    changes = shown["edge_change"].tolist()
    theme.add_bars(plot, "", changes, theme.RED, hovertemplate=None, **_pointing_at(shown))
    degrees = zip(changes, shown["fan_in"], shown["fan_out"], strict=True)
    theme.add_totals(plot, changes, [f"{signed(c)} ({i:,} in, {o:,} out)" for c, i, o in degrees])
    return plot


def ablation(table: pd.DataFrame) -> theme.Figure:
    """What each guard costs in nodes and saves in edges. Takes `gl.ablate`'s table."""
    title = "Switching each guard off"
    panels = {
        "extra_nodes_removed": ("extra nodes removed", theme.BLUE),
        "edges_added": ("edges added", theme.RED),
        "transfers_added": ("Send/Recv pairs added", theme.ORANGE),
    }
    shown = table[(table["status"] != "ran") | table[list(panels)].fillna(0).any(axis="columns")]
    if shown.empty:
        return theme.message(title, "No guard makes a difference here, even with all of them off.")
    idle = len(table) - len(shown)
    subtitle = f"Not shown: {counted(idle, 'guard')} with no effect alone." if idle else ""
    plot = theme.rows(title, subtitle, [theme.text(guard) for guard in shown.index], "")
    drawn = list(panels)[: 3 if shown["transfers_added"].fillna(0).any() else 2]
    for number, column in enumerate(drawn):
        (unit, colour), axis = panels[column], str(number + 1).replace("1", "")
        values = shown[column].fillna(0).tolist()
        labels = [_outcome(row, column) for _, row in shown.iterrows()]
        theme.add_bars(plot, unit, values, colour, text=labels, xaxis=f"x{axis}")
        low, high = min(0, *values), max(1, *values)
        room = 0.14 * len(drawn) * (high - low)
        plot.layout[f"xaxis{axis}"] = {
            "title": unit,
            "domain": [number / len(drawn), (number + 0.92) / len(drawn)],
            "range": [low - room if low < 0 else low, high + room],
            "showticklabels": False,
            "showgrid": False,
            "anchor": "y",
        }
    return plot


def _outcome(row: "pd.Series[object]", column: str) -> str:  # type: ignore[type-var]
    if row["status"] == "ran":
        return f"{row[column]:,}".replace("-", "\N{MINUS SIGN}")
    if row["status"] == "over_budget" and column == "edges_added":
        return f"over budget: about {row['predicted_edges']:,}"
    return "refused" if row["status"] == "refused" else "unknown"


def _worst_first(model: Model) -> pd.DataFrame:
    return removal_costs(model).sort_values("edge_change", ascending=False, kind="stable")


def _pointing_at(costs: pd.DataFrame) -> dict[str, object]:
    hover = [
        f"{theme.text(row['name'])}<br>{theme.text(row['op'])}: {row['fan_in']:,} in, "
        f"{row['fan_out']:,} out. Edges if it goes: {signed(row['edge_change'])}."
        + (f"<br>{row['alike'] - 1:,} more here." if row["alike"] > 1 else "")
        for row in costs.to_dict("records")
    ]
    return {
        "hovertext": hover,
        "hoverinfo": "text",
        "customdata": [f"node:{n}" for n in costs.index],
    }


def _log_axis(title: str, end: float) -> dict[str, object]:
    ticks = [
        digit * 10**power for power in range(8) for digit in ((1, 2, 5) if end < 500 else (1,))
    ]
    return {"title": title, "type": "log", "range": [-0.1, float(np.log10(end))], "tickvals": ticks}
