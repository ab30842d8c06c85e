"""The frame that the plots by step share: one row for the input and for each step that changed."""

from collections.abc import Mapping, Sequence

import numpy as np

from graphlab.core.columns import Labels
from graphlab.pipeline.step import Step
from graphlab.pipeline.trace import Trace
from graphlab.plots import theme
from graphlab.support.wording import counted, signed

_MOST_ROWS = 40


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

    def figure(self, title: str, unit: str, legend: int, pitch: int = 26) -> theme.Figure:
        labels = [
            f"{theme.text(step.name, 30)}{'' if step.safe else ' (unsafe)'} · {step.index}"
            for step in self.steps
        ]
        return theme.rows(title, " ".join(self._left_out), labels, unit, pitch=pitch, legend=legend)

    def stacked(
        self,
        title: str,
        columns: Sequence[Labels],
        others: str,
        *,
        colours: Mapping[str, str] | None = None,
    ) -> theme.Figure:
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
        named = [name for name in ranked if not colours or name in colours][: len(theme.COLOURS)]
        named = named if colours is None else sorted(named)
        plot = self.figure(title, "nodes", legend=len(named) + (len(ranked) > len(named)))
        for name, label, colour in zip(named, theme.texts(named, 28), theme.COLOURS, strict=False):
            values = [row.get(name, 0) for row in counts]
            theme.add_bars(
                plot, label, values, (colours or {}).get(name, colour), customdata=self.clicks
            )
        if rest := [name for name in ranked if name not in named]:
            values = [sum(row.get(name, 0) for name in rest) for row in counts]
            label = counted(len(rest), others)
            theme.add_bars(plot, label, values, theme.GREY, customdata=self.clicks)
        totals = [sum(row.values()) for row in counts]
        theme.add_totals(plot, totals, with_changes(totals))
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
