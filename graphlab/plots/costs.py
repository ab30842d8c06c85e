"""Where the arithmetic, the time and the memory go."""

from collections.abc import Callable
from textwrap import wrap
from typing import NamedTuple

import numpy as np
import pandas as pd

from graphlab.core.columns import strings
from graphlab.core.provenance import paths_in_modules, scopes_of
from graphlab.measuring.profile import ops_as_run
from graphlab.plots import theme
from graphlab.support.arguments import whole_number
from graphlab.support.errors import UsageError
from graphlab.support.wording import byte_size, counted, short_count, without_tracing_prefix

_DEEPEST_SCOPE = 16
_LARGEST_SHARE = 0.5  # A scope with more is split into its parts.
_MOST_POINTS = 2000
_MOST_TENSORS = 3
_UNKNOWN = {"fillcolor": "rgba(128, 128, 128, 0.16)", "line_width": 0, "layer": "below"}
_ROOM_FOR_LABELS = 1.55


def _duration(seconds: float) -> str:
    for unit, scale in (("s", 1.0), ("ms", 1e-3)):
        if seconds >= scale:
            return f"{seconds / scale:,.1f} {unit}"
    return f"{seconds * 1e6:,.1f} µs"


class _Measure(NamedTuple):
    title: str
    unit: str
    symbol: str
    text: Callable[[float], str]
    colour: str


_MEASURES = {
    "flops": _Measure("FLOPs", "FLOPs in one run", "", short_count, theme.BLUE),
    "seconds": _Measure("Time", "time in one run", "s", _duration, theme.ORANGE),
}


def cost_by_op(table: pd.DataFrame, *, most: int = 12) -> theme.Figure:
    """The op types with the most FLOPs in a table of `gl.costs`, or time in one of `gl.profile`."""
    return _bars(table, "op type", most, lambda amounts: ops_as_run(table)[amounts.index])


def cost_by_scope(table: pd.DataFrame, *, most: int = 12) -> theme.Figure:
    """The name scopes with the most FLOPs or time. One with over half is shown by its parts."""
    return _bars(table, "scope", most, lambda amounts: _scopes(table, amounts))


def memory_curve(costs: pd.DataFrame) -> theme.Figure:
    """The activations alive at each node of one run, from a table of `gl.costs`."""
    title = "Live activations"
    _check(costs, {"live_bytes", "order"}, "gl.costs(model)")
    run = costs[costs["order"].notna() & (costs["kind"] == "op")].sort_values("order")
    live = run["live_bytes"].astype("float64").to_numpy()
    if not (live > 0).any():
        return _why_nothing(title, costs, "No node has only activations of known size.")
    places = _highest_of_each_stretch(live)
    shown, top = run.iloc[places], int(np.nanargmax(live))
    peak, unknown = int(live[top]), int(np.isnan(live).sum())
    # Even where a node's whole is unknown, the tensors of known size can make the peak.
    if (costs.attrs.get("peak_bytes") or 0) > peak and costs.attrs["peak_node"] in run.index:
        peak, top = costs.attrs["peak_bytes"], run.index.tolist().index(costs.attrs["peak_node"])
    is_partial = bool(unknown) or costs.attrs.get("peak_share", 1) < 1
    subtitle = f"Estimated from shapes. The peak is {'at least ' * is_partial}{byte_size(peak)}"
    if unknown:
        subtitle += f". Unknown for {counted(unknown, 'node')}, in grey"
    plot = theme.figure(
        title,
        f"{subtitle}.",
        xaxis={
            "title": "nodes, in the order of the run",
            "tickformat": ",d",
            "dtick": 1 if len(run) < 8 else None,
            "showgrid": False,
            "range": [0.5, len(run) + 0.5],
        },
        yaxis={"tickformat": "~s", "ticksuffix": "B", "range": [0, peak * 1.4]},
        showlegend=False,
    )
    # Bars, since a filled line would be drawn across the nodes that are unknown.
    stretch = _stretch(live)
    plot.add_bar(
        x=(places // stretch * stretch + (stretch + 1) / 2).tolist(),
        y=live[places].tolist(),
        width=stretch,
        marker={"color": theme.SKY, "line": {"color": theme.SKY, "width": 0.5}},
        customdata=[f"node:{node}" for node in shown.index],
        hovertext=[
            f"{theme.text(name)} ({theme.text(op)})<br>{byte_size(size)}"
            for name, op, size in zip(shown["name"], shown["op"], shown["live_bytes"], strict=True)
        ],
        hoverinfo="text",
    )
    if unknown:  # A gap would read as zero.
        plot.add_shape(path=_over_gaps(live), yref="paper", type="path", **_UNKNOWN)
    plot.add_scatter(x=[top + 1], y=[peak], marker_color=theme.RED, hoverinfo="skip")
    is_early = 2 * top < len(run)
    plot.add_annotation(
        x=min(top / len(run), 0.2) if is_early else max(top / len(run), 0.8),  # It may be long.
        xref="paper",
        y=peak,
        text=_peak_label(costs, run.iloc[top], peak),
        align="left",
        showarrow=False,
        xanchor="left" if is_early else "right",
        yanchor="bottom",
        xshift=8 if is_early else -8,
        yshift=4,
    )
    return plot


def _check(table: object, columns: set[str], source: str) -> None:
    if not (isinstance(table, pd.DataFrame) and {"name", "op", *columns} <= set(table.columns)):
        raise UsageError(f"This plot takes a table from {source}, with all of its columns.")


def _why_nothing(title: str, table: pd.DataFrame, otherwise: str) -> theme.Figure:
    lines = wrap(next(iter(table.attrs.get("notes", ())), otherwise), 90, max_lines=3)
    plot = theme.message(title, "<br>".join(map(theme.text, lines)))
    height = plot.layout.height + 16 * len(lines)
    return plot.update_layout(height=height, title={"y": 1 - 20 / height, "yanchor": "top"})


def _bars(
    table: pd.DataFrame, group: str, most: int, labels_of: Callable[[pd.Series], pd.Series]
) -> theme.Figure:
    column = "seconds" if "seconds" in getattr(table, "columns", ()) else "flops"
    _check(table, {column, "calls", "function"}, "gl.costs(model) or gl.profile(model)")
    measure, most = _MEASURES[column], whole_number("most", most)
    title = f"{measure.title} by {group}"
    amounts = table[column].astype("float64")
    if column == "flops":
        amounts *= table["calls"].astype("float64").fillna(1)
    amounts = amounts[amounts > 0]
    if amounts.empty or table.attrs.get(column, 0) is None:
        return _why_nothing(title, table, "No node has any.")

    groups = amounts.groupby(labels_of(amounts).to_numpy())
    sums = pd.DataFrame(
        {"amount": groups.sum(), "nodes": groups.size(), "dearest": groups.idxmax()}
    )
    sums = sums.sort_values("amount", ascending=False, kind="stable")
    shown, rest, total = sums.head(most), sums.iloc[most:], amounts.sum()
    labels, values = theme.texts(shown.index, 40), shown["amount"].tolist()
    hovers = [
        f"{theme.text(label)}<br>{counted(nodes, 'node')}"
        for label, nodes in shown["nodes"].items()
    ]
    examples, colours = shown["dearest"].tolist(), [measure.colour] * len(shown)
    if len(rest):
        labels.append(f"{len(rest):,} more")
        values.append(rest["amount"].sum())
        hovers.append(counted(rest["nodes"].sum(), "node"))
        examples.append(rest["dearest"].iloc[0])
        colours.append(theme.GREY)

    subtitle = _subtitle(table, column, measure.text(total))
    plot = theme.rows(title, subtitle, labels, measure.unit, pitch=22)
    ends = [f"{measure.text(value)} ({_share(value / total)})" for value in values]
    theme.add_bars(
        plot,
        measure.title,
        values,
        colours,
        text=ends,
        hovertext=hovers,
        hovertemplate="%{hovertext}<extra></extra>",
        customdata=[f"node:{node}" for node in examples],
    )
    whole_counts = column == "flops" and max(values) < 8
    return plot.update_xaxes(
        range=[0, _ROOM_FOR_LABELS * max(values)],
        tickformat="~s",
        ticksuffix=measure.symbol,
        dtick=1 if whole_counts else None,
    )


def _share(share: float) -> str:
    if share < 0.005:
        return "under 1%"
    return "over 99%" if 0.995 <= share < 1 - 1e-12 else f"{share:.0%}"


def _subtitle(table: pd.DataFrame, column: str, total: str) -> str:
    if column == "seconds":
        whole = table.attrs.get("seconds")
        return f"Measured: {total} in these nodes" + (
            f", of a run of {_duration(whole)}." if whole else "."
        )
    sentences = [f"Estimated from shapes: {total}."]
    if unknown := int((table["flops"].isna() & (table["calls"].fillna(1) > 0)).sum()):
        sentences.append(f"Unknown for {counted(unknown, 'node')}.")
    if (table["calls"].isna() & (table["flops"] > 0)).any():
        sentences.append("Branches and loops count once.")
    return " ".join(sentences)


def _scopes(table: pd.DataFrame, amounts: pd.Series) -> pd.Series:
    """Label each node with its outermost scope that has at most half of the whole."""
    rows = table.loc[amounts.index]
    functions = rows["function"].map(lambda name: name and f"{without_tracing_prefix(name)}()/")
    named = inside = rows["name"].str.lstrip("/")
    if "module" in rows:  # A user's own table may have only names.
        names, modules = (strings(rows[column].tolist()) for column in ("name", "module"))
        inside = paths_in_modules(names, scopes_of(modules)).to_pylist()
    # A name tells a node's place in its function, and a stated module its place in the model.
    paths = (functions.astype(str).where(named == inside, "") + inside).str.split("/")
    labels = paths.map(lambda parts: parts[0])
    for depth in range(2, _DEEPEST_SCOPE):
        is_large = amounts.groupby(labels).transform("sum") > _LARGEST_SHARE * amounts.sum()
        labels[is_large] = ["/".join(parts[:depth]) for parts in paths[is_large]]
    return labels


def _stretch(live: np.ndarray) -> int:
    return -(-len(live) // _MOST_POINTS)


def _highest_of_each_stretch(live: np.ndarray) -> np.ndarray:
    """Thin a long curve without losing any of its peaks."""
    known = pd.Series(live).dropna()
    return known.groupby(known.index // _stretch(live)).idxmax().to_numpy()


def _over_gaps(live: np.ndarray) -> str:
    """Return an SVG path that covers, at full height, each stretch in which nothing is known."""
    stretch = _stretch(live)
    is_gap = np.logical_and.reduceat(np.isnan(live), np.arange(0, len(live), stretch))
    ends = np.flatnonzero(np.diff(np.r_[False, is_gap, False])) * stretch + 0.5
    return "".join(f"M{left},0H{right}V1H{left}Z" for left, right in ends.reshape(-1, 2))


def _peak_label(costs: pd.DataFrame, node: pd.Series, peak: int) -> str:
    lines = [f"<b>{theme.text(node['name'], 44)}</b> ({theme.text(node['op'], 24)})"]
    if peak == costs.attrs.get("peak_bytes"):
        tensors = list(costs.attrs["peak_tensors"].items())
        largest, rest = dict(tensors[:_MOST_TENSORS]), dict(tensors[_MOST_TENSORS:])
        names = theme.texts(largest, 44)
        lines += [
            f"{byte_size(n)}  {name}" for name, n in zip(names, largest.values(), strict=True)
        ]
        if rest:
            lines[-1] += f", and {len(rest):,} more with {byte_size(sum(rest.values()))}"
    return "<br>".join(lines)
