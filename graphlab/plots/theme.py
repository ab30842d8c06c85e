"""What all plots share: their look, their frames, and how a model's text gets into them."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import Any, TypeAlias

import numpy as np
import plotly.graph_objects as go

from graphlab.core.columns import Labels
from graphlab.drawing.colouring import PLOT_COLOURS
from graphlab.pipeline.step import Step
from graphlab.pipeline.trace import Trace
from graphlab.plots import browser
from graphlab.support.wording import counted, shorten, shorten_apart, signed

Figure: TypeAlias = Any  # plotly ships no types.

BLUE, ORANGE, GREEN, RED, SKY, PINK, YELLOW = COLOURS = PLOT_COLOURS
GREY = "#A3A9B0"
INK = "#24292F"
CELLS = {  # For heatmaps. Dark text is legible on every shade.
    "colorscale": [[0, "#EEF3F7"], [1, SKY]],
    "texttemplate": "%{text}",
    "textfont": {"color": INK, "size": 11},
    "showscale": False,
    "hoverongaps": False,
    "xgap": 2,
    "ygap": 2,
}

_GRID = "rgba(128, 128, 128, 0.22)"
_AXIS = {"gridcolor": _GRID, "zerolinecolor": _GRID, "automargin": True, "title_standoff": 8}
_TEMPLATE = go.layout.Template(
    layout={
        "font": {"family": "system-ui, sans-serif", "size": 12, "color": INK},
        "title": {"x": 0, "xref": "container", "pad_l": 8, "font": {"size": 15, "weight": 600}},
        "colorway": COLOURS,
        "paper_bgcolor": "white",
        "plot_bgcolor": "rgba(0, 0, 0, 0)",
        "margin": {"l": 8, "r": 16, "t": 72, "b": 8},
        "xaxis": _AXIS,
        "yaxis": _AXIS,
        "legend": {"traceorder": "normal", "bgcolor": "rgba(0, 0, 0, 0)"},
        "hoverlabel": {"align": "left", "namelength": -1},
    }
)
_MOST_ROWS = 40


def text(value: object, most: int = 160) -> str:
    """Keep a model's text from being read as plotly's markup, or as TeX."""
    return escape(shorten(str(value), most), quote=False).replace("$", "&#36;")


def texts(values: Iterable[object], most: int) -> list[str]:
    """Return the labels of one axis, which must stay apart when they are shortened."""
    names = list(map(str, values))
    cut = [shorten(name, most) for name in names]
    alike = Counter(cut)
    telling = [
        name if alike[label] == 1 else _telling_scopes(name, names)
        for name, label in zip(names, cut, strict=True)
    ]
    return [text(label) for label in shorten_apart(telling, most)]


def _telling_scopes(name: str, names: Sequence[str]) -> str:
    """Keep a name's end, and few scopes that no other name has all of: a/b/c/d/x gives b…d…x."""
    *scopes, last = name.split("/")
    rivals = [set(other.split("/")) for other in names if other != name]
    kept = set()
    while scopes and rivals:
        rarest = min(scopes, key=lambda scope: sum(scope in rival for rival in rivals))
        if all(rarest in rival for rival in rivals):
            break
        kept.add(rarest)
        rivals = [rival for rival in rivals if rarest in rival]
    if not kept:
        return name
    return "…".join([*dict.fromkeys(scope for scope in scopes if scope in kept), last])


def colour(index: int) -> str:
    return COLOURS[index] if index < len(COLOURS) else GREY


def translucent(hex_colour: str) -> str:
    return "rgba({}, {}, {}, 0.35)".format(*bytes.fromhex(hex_colour[1:]))


def figure(title: str, subtitle: str = "", *, height: int = 360, **layout: Any) -> Figure:
    heading = {"text": title, "subtitle_text": subtitle, "y": 1 - 20 / height}
    return browser.Figure(
        layout={"template": _TEMPLATE, "title": heading, "height": height, **layout}
    )


def message(title: str, why: str) -> Figure:
    """Return a figure that only says why there is nothing to draw."""
    hidden = {"visible": False}
    return figure(title, why, height=80, xaxis=hidden, yaxis=hidden, meta={"message": why})


def rows(
    title: str, subtitle: str, labels: Sequence[str], unit: str, *, pitch: int = 26, legend: int = 0
) -> Figure:
    """Return a figure for horizontal bars at y = 0, 1, 2 and so on, from the top down.

    Rows go by position, since two long names may be the same once they are shortened.
    """
    return figure(
        title,
        subtitle,
        height=128 + max(pitch * len(labels), 20 * legend + 4),
        xaxis={"title": unit, "rangemode": "tozero", "tickformat": ",~r"},
        yaxis={
            "tickvals": list(range(len(labels))),
            "ticktext": list(labels),
            "range": [len(labels) - 0.4, -0.6],
            "ticklabelstandoff": 6,
            "showgrid": False,
            "zeroline": False,
        },
        showlegend=bool(legend),
    )


def add_bars(plot: Figure, name: str, values: Sequence[Any], colour: Any, **bar: Any) -> None:
    plot.add_bar(
        name=name,
        x=list(values),
        y=list(range(len(values))),
        orientation="h",
        marker_color=colour,
        textposition="outside",
        constraintext="none",
        cliponaxis=False,
        **{"hovertemplate": "%{x:,}"} | bar,
    )


def add_totals(plot: Figure, ends: Sequence[float], labels: Sequence[str]) -> None:
    """Write a label after each stacked bar."""
    plot.add_scatter(
        x=list(ends),
        y=list(range(len(ends))),
        text=[f" {label}" for label in labels],
        mode="text",
        textposition="middle right",
        showlegend=False,
        hoverinfo="skip",
        cliponaxis=False,
    )
    plot.update_layout(barmode="stack")
    leave_room(plot, max(ends), labels)


def leave_room(plot: Figure, longest: float, labels: Sequence[str], least: int = 0) -> None:
    """Extend the x axis for the labels that follow the bars."""
    share = min(0.018 * (max(map(len, labels)) + 1), 0.5)
    end = max(longest, 1) / (1 - share)
    plot.update_xaxes(range=[least, end], dtick=1 if end - least < 8 else None)


# The frame that the plots by step share: one row for the input and for each step that changed.


class StepRows:
    def __init__(self, trace: Trace) -> None:
        changed = [step for step in list(trace)[1:] if step.status == "changed"]
        self.steps: list[Step] = [trace[0], *changed[1 - _MOST_ROWS :]]
        self.clicks = [f"step:{step.index}" for step in self.steps]
        self._left_out = [
            f"{counted(count, noun)} {what} not shown."
            for count, noun, what in (
                (len(trace) - 1 - len(changed), "step", "that changed nothing"),
                (len(changed) + 1 - len(self.steps), "early step", "with changes"),
            )
            if count
        ]

    def figure(self, title: str, unit: str, legend: int, pitch: int = 26) -> Figure:
        labels = [
            f"{text(step.name, 30)}{'' if step.safe else ' (unsafe)'} · {step.index}"
            for step in self.steps
        ]
        return rows(title, " ".join(self._left_out), labels, unit, pitch=pitch, legend=legend)

    def stacked(
        self,
        title: str,
        columns: Sequence[Labels],
        others: str,
        *,
        colours: Mapping[str, str] | None = None,
    ) -> Figure:
        """Stack each step's nodes by a label. The commonest labels get a colour each.

        With `colours`, they stand in the order of their names, and have any that it gives them.
        """
        counts = [
            dict(zip(labels.values, _count(step, labels), strict=True))
            for step, labels in zip(self.steps, columns, strict=True)
        ]
        names = dict.fromkeys(name for row in counts for name in row)
        peaks = {name: max(row.get(name, 0) for row in counts) for name in names}
        ranked = sorted(filter(peaks.get, peaks), key=lambda name: -peaks[name])
        named = [name for name in ranked if not colours or name in colours][: len(COLOURS)]
        named = named if colours is None else sorted(named)
        plot = self.figure(title, "nodes", legend=len(named) + (len(ranked) > len(named)))
        for name, label, colour in zip(named, texts(named, 28), COLOURS, strict=False):
            values = [row.get(name, 0) for row in counts]
            add_bars(plot, label, values, (colours or {}).get(name, colour), customdata=self.clicks)
        if rest := [name for name in ranked if name not in named]:
            values = [sum(row.get(name, 0) for name in rest) for row in counts]
            label = counted(len(rest), others)
            add_bars(plot, label, values, GREY, customdata=self.clicks)
        totals = [sum(row.values()) for row in counts]
        add_totals(plot, totals, with_changes(totals))
        return plot


def with_changes(values: Sequence[int]) -> list[str]:
    """Write each value with its change from the one before."""
    return [
        f"{value:,}" if value == earlier else f"{value:,} ({signed(value - earlier)})"
        for earlier, value in zip([values[0], *values], values, strict=False)
    ]


def _count(step: Step, labels: Labels) -> list[int]:
    counts = np.bincount(labels.codes[step.model.graph.ops], minlength=len(labels.values))
    return list(counts.tolist())
