"""Plots of measured time."""

import pandas as pd

from graphlab.plots import theme
from graphlab.support.errors import UsageError
from graphlab.support.wording import counted

_NEEDED = ("step", "name", "seconds", "low", "high", "change", "ratio", "ratio_low", "ratio_high")
_COLOURS = {"faster": theme.GREEN, "slower": theme.RED}
_UNITS = (("s", 1.0), ("ms", 1e-3), ("µs", 1e-6))
_MOST_ROWS = 40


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
