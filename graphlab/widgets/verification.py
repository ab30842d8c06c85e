"""Whether the outputs stayed the same, and which layers add the error."""

from collections.abc import Sequence

import pandas as pd

from graphlab import plots
from graphlab.core.tables import records
from graphlab.reporting.figures import Row
from graphlab.reporting.findings import Verdicts
from graphlab.reporting.layers import headline
from graphlab.widgets.controls import Widget, checkbox, form, show_if, text, whole_number
from graphlab.widgets.elements import Charts, Markup
from graphlab.widgets.messages import CONSENT, OPTIMIZER
from graphlab.widgets.settings import WorkloadView
from graphlab.widgets.table import Table

_NOT_COMPARED = (
    "Measures each layer's error: of this step against the input, or of another file, such as "
    "the quantized form, against this step."
)
_COLUMNS = ["name", "op", "own_error", "error", "cosine", "non_finite", "id"]


class LayerErrors(WorkloadView):
    """The error of each layer. The models run only on a click."""

    follows = ("sizes",)

    def _build(self) -> Sequence[Widget]:
        return [*self._build_errors(), self._consent]

    def _build_errors(self) -> list[Widget]:
        self._other = text("with", "the input, or another file", "260px")
        self._timing, self._consent = checkbox("Time by module"), checkbox(CONSENT)
        button = self.submit("Compare layers", self._compare, "Comparing")
        self._notes = Markup()
        self._charts, self._table = Charts(self.handle_click), Table(on_click=self.handle_click)
        controls = form(button, self._other, self._timing).add_class("gl-section")
        return [controls, self._notes, self._charts, self._table]

    def _draw(self) -> None:
        table = self.session.performance.errors(self.model)
        show_if(table is not None, self._table)
        if table is None:
            self._notes.say(_NOT_COMPARED)
            self._charts.draw()
            self._table.show(pd.DataFrame())
            return
        self._notes.say(*table.attrs["notes"], lead=headline(table))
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


class Verification(LayerErrors):
    """The verdict on each step, and under it the error of each layer."""

    def _build(self) -> Sequence[Widget]:
        self._seed = text("Seed", "0", "90px")
        errors = self._build_errors()
        self._optimizer = checkbox(OPTIMIZER)
        self._verdicts = Markup(self.handle_click)
        button = self.submit("Verify", self._verify, "Starting the runtime", button_style="primary")
        controls = form(button, self._seed, self._optimizer, self._consent)
        return [controls, self._messages, self._verdicts, *errors]

    def _draw(self) -> None:
        super()._draw()
        trace = self.session.trace
        table = self.session.verdicts(trace)
        rows = [] if table is None else records(table)
        self._verdicts.fill(
            "verdicts",
            rows=rows,
            listed=self._worth_listing(rows),
            sentence=table is not None and Verdicts.of(trace, table).sentence,
            was_optimized=table is not None and table.attrs["runtime_optimizer"],
            branch=self.session.branch,
        )

    def _worth_listing(self, rows: Sequence[Row]) -> list[Row]:
        """Leave out a step that changed nothing, unless it is the first to tell of some trouble."""
        listed: list[Row] = []
        for row in rows:
            is_told = any(row["detail"] == earlier["detail"] for earlier in listed)
            is_news = row["verdict"] != "equal" and not is_told
            if is_news or self.session.trace[row["step"]].status == "changed":
                listed.append(row)
        return listed

    def _verify(self) -> None:
        self.session.verify(
            seed=whole_number(self._seed) or 0,
            allow_side_effects=self._consent.value,
            runtime_optimizer=self._optimizer.value,
        )
