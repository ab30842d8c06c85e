"""Which layers add the error: of the steps so far, or of another file."""

from collections.abc import Sequence

import pandas as pd

from graphlab import plots
from graphlab.reporting.layers import headline
from graphlab.widgets.controls import Widget, checkbox, form, show_if, text
from graphlab.widgets.elements import Charts, Markup
from graphlab.widgets.messages import CONSENT
from graphlab.widgets.settings import WorkloadView
from graphlab.widgets.table import Table

_NOT_COMPARED = (
    "Compare runs two models, and measures each layer's error: the input against this step, or "
    "this step against another file, such as its quantized form."
)
_COLUMNS = ["name", "op", "own_error", "error", "cosine", "non_finite", "id"]


class LayerErrors(WorkloadView):
    """The error of each layer. The models run only on a click."""

    follows = ("sizes",)

    def _build(self) -> Sequence[Widget]:
        self._other = text("Other file", "path; empty for the steps", "340px")
        self._timing, self._consent = checkbox("Time by module"), checkbox(CONSENT)
        button = self.submit("Compare", self._compare, "Comparing", button_style="primary")
        self._notes = Markup()
        self._charts, self._table = Charts(self.handle_click), Table(on_click=self.handle_click)
        controls = form(button, self._other, self._timing, self._consent)
        return [controls, self._messages, self._notes, self._charts, self._table]

    def _draw(self) -> None:
        table = self.session.performance.errors(self.model)
        show_if(table is not None, self._table)
        if table is None:
            self._notes.say(_NOT_COMPARED)
            self._charts.draw()
            self._table.show(pd.DataFrame())
            return
        self._notes.say(headline(table), *table.attrs["notes"])
        times = [plots.time_by_module(table)] if "timing" in table.attrs else []
        self._charts.draw(*(each for each in [plots.error_by_depth(table), *times] if each.data))
        self._table.show(table[_COLUMNS].sort_values("own_error", ascending=False, kind="stable"))

    def _follow(self, node: int | None) -> None:
        self._charts.marked = f"node:{node}"
        self._table.mark(node)

    def _compare(self) -> None:
        self.session.compare(
            self._other.value.strip() or None,
            timing=self._timing.value,
            allow_side_effects=self._consent.value,
        )
