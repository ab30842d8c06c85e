"""Pipelines and models side by side: their sizes, and their latencies."""

from collections.abc import Mapping, Sequence

import pandas as pd

from graphlab.pipeline.trace import Trace
from graphlab.plots import theme
from graphlab.plots.theme import with_changes
from graphlab.support.errors import UsageError
from graphlab.support.wording import counted, percent, shared_scope

_MOST_MODELS, _MOST_PIPELINES = 48, 24  # As many as fit on a printed page.
_HEADING_CHARACTERS = 72
_NEEDED = ("step", "name", "seconds", "low", "high", "change", "ratio", "ratio_low", "ratio_high")
_COLOURS = {"faster": theme.GREEN, "slower": theme.RED}
_UNITS = (("s", 1.0), ("ms", 1e-3), ("µs", 1e-6))
_MOST_ROWS = 40


def compare(traces: Mapping[str, Trace], figure: str = "nodes") -> theme.Figure:
    """One column of `steps` for the input, and after each named pipeline."""
    given = list(traces.values()) if isinstance(traces, Mapping) else []
    if not (given and all(isinstance(trace, Trace) for trace in given)):
        raise UsageError("compare takes a dict of traces by name, such as {'a': gl.run(model)}.")
    unit = _unit(figure, list(given[0].steps.select_dtypes("integer").columns))
    title = f"{unit[0].upper()}{unit[1:]} after each pipeline"
    first = given[0].steps[figure].iloc[0]
    values = [first, *(trace.steps[figure].iloc[-1] for trace in given)]
    if pd.isna(values).any() or not any(values):
        return theme.message(title, "Unknown." if pd.isna(values).any() else "There are none.")
    values = [int(value) for value in values]
    names = [f"{theme.text(name, 48)} · {number}" for number, name in enumerate(traces, 1)]
    plot = theme.rows(title, "", ["input", *names], unit)
    theme.add_bars(plot, "", values, [theme.GREY] + [theme.BLUE] * len(traces))
    theme.add_totals(plot, values, [with_changes([values[0], value])[1] for value in values])
    return plot


def sweep(table: pd.DataFrame, figure: str = "nodes") -> theme.Figure:
    """The share of a figure that each pipeline removed from each model. Takes `gl.sweep`'s table.

    The models that changed most come first. Pipelines are numbered from 1 in the table's order.
    """
    if not (isinstance(table, pd.DataFrame) and {"model", "pipeline"} <= set(table)):
        raise UsageError("plots.sweep takes the table that gl.sweep returned.")
    known = [
        column.removesuffix("_after") for column in map(str, table) if column.endswith("_after")
    ]
    title = f"Share of {_unit(figure, known)} removed"
    before, after = (table[f"{figure}_{end}"].astype("Float64") for end in ("before", "after"))
    table = table.assign(
        model=without_common_folder(table["model"]),
        share=(1 - after / before.where(before > 0)).astype(float),
    )
    if table["share"].isna().all():
        return theme.message(title, "No model that ran has any.")
    pipelines = table["pipeline"].unique()
    shares = table.pivot_table("share", "model", "pipeline", sort=False)
    ranked = shares.abs().max(axis="columns").sort_values(ascending=False, kind="stable").index
    shares = shares.reindex(index=ranked[:_MOST_MODELS], columns=pipelines[:_MOST_PIPELINES])
    subtitle = (
        f"{len(shares)} of {counted(table['model'].nunique(), 'model')}, "
        f"{shares.shape[1]} of {counted(len(pipelines), 'pipeline')}."
    )
    if (shares < 0).any(axis=None):
        subtitle += " Orange is growth."
    if shares.isna().any(axis=None):
        subtitle += " A gap is an error, or unknown."
    measured = table.assign(before=before, after=after).dropna(subset="share")
    cells = {
        (row["model"], row["pipeline"]): _removed(int(row["before"]), int(row["after"]))
        for row in measured.to_dict("records")
    }
    labels = theme.texts(shares.index, 52)
    plot = theme.rows(title, subtitle, labels, "", pitch=18)
    numbers = list(range(1, shares.shape[1] + 1))
    room = _HEADING_CHARACTERS // len(numbers)
    headings = [
        f"{number}. {theme.text(name, room)}" if room > 12 else str(number)
        for number, name in zip(numbers, shares.columns, strict=True)
    ]
    plot.update_xaxes(tickvals=numbers, ticktext=headings, tickangle=0, side="top", ticks="")
    plot.update_xaxes(showgrid=False, zeroline=False, range=[0.5, len(numbers) + 0.5])
    plot.update_yaxes(ticks="").update_layout(margin_t=104)
    return plot.add_heatmap(
        x=numbers,
        z=shares.to_numpy().tolist(),
        zmin=-1,
        zmax=1,
        text=[
            [cells.get((model, pipeline), "") for pipeline in shares.columns]
            for model in shares.index
        ],
        hovertext=[
            [f"{theme.text(model)}<br>{theme.text(pipeline)}" for pipeline in shares.columns]
            for model in shares.index
        ],
        hovertemplate="%{hovertext}<br>%{z:.2%}<extra></extra>",
        **theme.CELLS | {"colorscale": [[0, theme.ORANGE], [0.5, "#EEF3F7"], [1, theme.SKY]]},
    )


def without_common_folder(paths: pd.Series) -> pd.Series:
    return paths.str[len(shared_scope(paths.unique())) :]


def _unit(figure: str, known: Sequence[str]) -> str:
    if figure not in known:
        raise UsageError(f"figure takes one of {', '.join(known)}, not {figure!r}.")
    return "Send/Recv pairs" if figure == "transfers" else figure.replace("_", " ")


def _removed(before: int, after: int) -> str:
    share = percent(abs(before - after), before, under="&lt;", over="&gt;")
    return share if after <= before else f"\N{MINUS SIGN}{share}"


def latency(table: pd.DataFrame) -> theme.Figure:
    """The time of one run with its interval, for each row of what `gl.benchmark` returned."""
    if not (isinstance(table, pd.DataFrame) and set(_NEEDED) <= set(table.columns)):
        raise UsageError(
            f"latency takes the table that gl.benchmark returns, not this {type(table).__name__}."
        )
    by_step = bool(table["step"].notna().any())
    title = "Latency by step" if by_step else "Latency by model"
    if table["seconds"].isna().all():
        why = table["detail"].iloc[0] if len(table) and "detail" in table else ""
        return theme.message(title, f"No model was timed. {theme.text(why)}")

    shown = pd.concat([table.iloc[:1], table.iloc[1:].tail(_MOST_ROWS - 1)])
    rows = [row for _, row in shown.iterrows()]
    labels = theme.texts(shown["name"], 30)
    if by_step:
        labels = [f"{label} · {step}" for label, step in zip(labels, shown["step"], strict=True)]
    subtitle = "With 95% intervals. Each change is against the first row."
    if hidden := len(table) - len(shown):
        subtitle += f" {counted(hidden, 'early row')} not shown."
    longest = shown["seconds"].max()
    unit, scale = next((pair for pair in _UNITS if longest >= pair[1]), _UNITS[-1])
    value, low, high = (shown[name].astype(float) / scale for name in ("seconds", "low", "high"))

    plot = theme.rows(title, subtitle, labels, f"{unit} a run")
    theme.add_bars(
        plot,
        "latency",
        value.tolist(),
        [_COLOURS.get(change, theme.GREY) for change in shown["change"]],
        error_x={
            "array": (high - value).tolist(),
            "arrayminus": (value - low).tolist(),
            "color": theme.INK,
            "thickness": 1.2,
        },
        hovertext=[_hover(row, scale, unit) for row in rows],
        hovertemplate="%{hovertext}<extra></extra>",
        customdata=[f"step:{step}" for step in shown["step"]] if by_step else None,
    )
    texts = [_label(row, scale, unit, is_first=not n) for n, row in enumerate(rows)]
    theme.add_totals(plot, high.fillna(0).tolist(), texts)
    plot.update_xaxes(dtick=None)
    return plot


def _label(row: pd.Series, scale: float, unit: str, *, is_first: bool) -> str:
    if pd.isna(row["seconds"]):
        return "did not run"
    time = f"{row['seconds'] / scale:.3g} {unit}"
    if is_first or pd.isna(row["change"]):
        return time
    if row["change"] == "same":
        return f"{time}, same"
    return f"{time}, {row['change']} ({_difference(row['ratio'])})"


def _hover(row: pd.Series, scale: float, unit: str) -> str:
    lines = []
    if pd.notna(row["seconds"]):
        lines.append(f"{row['low'] / scale:.3g} to {row['high'] / scale:.3g} {unit}")
    if pd.notna(row["ratio"]) and row["ratio_low"] != row["ratio_high"]:
        low, high = _difference(row["ratio_low"]), _difference(row["ratio_high"])
        lines.append(f"{low} to {high} against the first row")
    return "<br>".join(filter(None, [*lines, theme.text(row.get("detail", ""))]))


def _difference(ratio: float) -> str:
    return f"{ratio - 1:+.0%}".replace("-", "\N{MINUS SIGN}")
