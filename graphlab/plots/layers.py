"""Where along two models the error arises, and where their times differ."""

import numpy as np
import pandas as pd

from graphlab.plots import theme
from graphlab.support.arguments import whole_number
from graphlab.support.errors import UsageError
from graphlab.support.wording import counted, duration, time_unit

_MOST_POINTS = 2000
_DECADES = 6  # Below the largest error. Smaller ones are rounding, and would flatten the rest.


def error_by_depth(table: pd.DataFrame) -> theme.Figure:
    """The error that has built up, and each layer's own, along a table of `gl.compare`."""
    title = "Error along the depth"
    if not (isinstance(table, pd.DataFrame) and {"name", "error", "own_error"} <= set(table)):
        raise UsageError("This plot takes the table of gl.compare(before, after).")
    rows = table.reset_index(drop=True).rename(lambda place: place + 1)
    errors = rows[["error", "own_error"]].astype(float)
    drawn = errors.where(np.isfinite(errors) & (errors > 0))
    broken = rows.index[np.isinf(errors["error"])]
    if drawn.isna().all(axis=None):
        why = "Every matched tensor holds the same values."
        if len(broken):
            why = f"No error comes before the NaN or infinity in {rows['name'][broken[0]]}."
        return theme.message(title, theme.text(why))
    top = np.log10(drawn.max().max())
    bottom = max(np.log10(drawn.min().min()), top - _DECADES)
    plot = theme.figure(
        title,
        "Relative L2 error. A layer's own is what it adds, given the first model's values.",
        height=400,
        xaxis={"title": f"{counted(len(rows), 'tensor')}, in order", "showgrid": False},
        yaxis={"type": "log", "range": [bottom - 0.2, top + 0.25 + (top - bottom) / 10]},
        legend={"orientation": "h", "x": 0, "y": 1, "yanchor": "top"},
    )
    plot.update_yaxes(tickformat="~g", dtick=1 if top - bottom > 1.5 else "D2")
    plot.update_xaxes(range=[0.5 - len(rows) / 100, len(rows) * 1.01 + 0.5], tickformat=",d")
    plot.update_xaxes(dtick=1 if len(rows) < 10 else None, zeroline=False)
    styles: dict[str, dict[str, object]] = {
        "error": {"name": "built up", "mode": "lines", "line": {"color": theme.BLUE, "width": 1.5}},
        "own_error": {"name": "own", "mode": "markers", "marker_color": theme.RED},
    }
    for column, style in styles.items():
        values = drawn[column].dropna()
        shown = rows.loc[values.groupby(values.index * _MOST_POINTS // len(rows)).idxmax()]
        plot.add_scatter(
            x=shown.index.tolist(),
            y=values[shown.index].tolist(),
            text=[theme.text(name) for name in shown["name"]],
            hovertemplate="%{text}<br>%{y:.3g}",
            customdata=["" if pd.isna(n) else f"node:{n}" for n in shown.get("id", ())],
            marker_size=7 if len(rows) < 100 else 4,
            **style,
        )
    if drawn["own_error"].notna().any():
        worst = drawn.index[int(drawn["own_error"].argmax())]
        label = rows["module"][worst] if "module" in rows and rows["module"][worst] else None
        plot.add_annotation(
            x=worst,
            y=np.log10(drawn["own_error"][worst]),
            text=theme.text(label or rows["name"][worst], 48),
            xanchor="left" if worst <= len(rows) / 2 else "right",
            ax=12 if worst <= len(rows) / 2 else -12,
            ayref="y",  # Above the line, wherever that runs.
            ay=top + 0.12 + (top - bottom) / 20,
            arrowcolor=theme.GREY,
            standoff=5,
        )
    for place in broken[:1].tolist():
        plot.add_vline(place, line={"color": theme.RED, "dash": "dot", "width": 1})
        side = "left" if place <= len(rows) / 2 else "right"
        where = {"x": place, "y": 0, "yref": "paper", "yanchor": "bottom", "xanchor": side}
        plot.add_annotation(text="first NaN or infinity", showarrow=False, **where)
    return plot


def time_by_module(table: pd.DataFrame, *, most: int = 12) -> theme.Figure:
    """The modules whose time changed most, from a table of `gl.compare(..., timing=True)`."""
    title = "Time gained and lost"
    if not (isinstance(table, pd.DataFrame) and "timing" in table.attrs):
        raise UsageError("This plot takes the table of gl.compare(before, after, timing=True).")
    times = pd.DataFrame(table.attrs["timing"], columns=["module", "before", "after", "change"])
    times = times.dropna()
    if times.empty:
        return theme.message(title, "The runtime gave no times by node for one of the models.")
    largest = times["change"].abs().nlargest(whole_number("most", most)).index
    shown = times.loc[largest].sort_values("change", ascending=False)
    unit, scale = time_unit(shown["change"].abs().max())
    totals = f"{duration(times['before'].sum())} to {duration(times['after'].sum())}"
    labels = theme.texts([module or "top level" for module in shown["module"]], 44)
    subtitle = f"From {totals} in all nodes. {len(shown):,} of {counted(len(times), 'module')}."
    plot = theme.rows(title, subtitle, labels, f"change in one run, {unit}")
    theme.add_bars(
        plot,
        "change",
        (shown["change"] / scale).tolist(),
        [theme.RED if change > 0 else theme.GREEN for change in shown["change"]],
        hovertext=[
            f"{duration(before)} to {duration(after)}"
            for before, after in zip(shown["before"], shown["after"], strict=True)
        ],
        hovertemplate="%{hovertext}<extra></extra>",
    )
    return plot
