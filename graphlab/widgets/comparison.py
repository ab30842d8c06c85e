"""Two branches side by side."""

from collections.abc import Sequence

from graphlab import plots
from graphlab.analysis.comparison.difference import diff
from graphlab.widgets.controls import Widget, show_if
from graphlab.widgets.elements import Charts, Markup
from graphlab.widgets.table import Table
from graphlab.widgets.timeline import branch_label
from graphlab.widgets.view import View


class Comparison(View):
    def _build(self) -> Sequence[Widget]:
        self._other: int | None = None
        self._choices, self._charts = Markup(self._click), Charts()
        self._heading, self._differences = Markup(), Table()
        return [self._choices, self._charts, self._heading, self._differences]

    def _draw(self) -> None:
        branches, this = self.session.branches, self.session.branch
        others = {
            index: branch_label(trace) for index, trace in enumerate(branches) if index != this
        }
        other = self._other if self._other in others else max(others, default=None)
        self._choices.fill("comparison", this=this, other=other, others=others)
        show_if(others, self._charts, self._heading, self._differences)
        if other is None:
            return
        pair = {f"branch {index}": branches[index] for index in (other, this)}
        figures = ["nodes", "control_edges", "transfers", "weight_bytes"]
        charts = [plots.compare(pair, figure) for figure in figures]
        self._charts.draw(*(chart for chart in charts if chart.data))
        self._heading.say(f"From the end of branch {other} to the end of branch {this}:")
        self._differences.show(diff(branches[other].model, branches[this].model))

    def _clicked_other(self, branch: str) -> None:
        self._other = int(branch)
        self._redraw()
