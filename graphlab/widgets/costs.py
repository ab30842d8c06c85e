"""Where the arithmetic, the memory and the time go, and whether the steps made it faster."""

from collections.abc import Sequence
from typing import NamedTuple

import ipywidgets
import pandas as pd

from graphlab import plots
from graphlab.performance.totals import Totals
from graphlab.plots.theme import Figure
from graphlab.support.errors import listing
from graphlab.widgets.controls import Widget, checkbox, row, show_if
from graphlab.widgets.elements import Charts, Markup
from graphlab.widgets.settings import InputSizes
from graphlab.widgets.table import Table
from graphlab.widgets.view import View

_NOT_PROFILED = "Time is unknown at this step. Profile runs the model and measures each node."
_NOT_TIMED = "Latency is unknown. Benchmark runs the input and each changed step, side by side."


class Page(NamedTuple):
    notes: Sequence[str]
    figures: Sequence[Figure] = ()
    table: pd.DataFrame | None = None


class Costs(View):
    """Estimates appear at once. The model runs only on a click."""

    def _build(self) -> Sequence[Widget]:
        self._pages = {
            "FLOPs": self._flops,
            "memory": self._memory,
            "time": self._time,
            "latency": self._latency,
        }
        self._page = ipywidgets.ToggleButtons(
            options=list(self._pages), style={"button_width": "auto"}
        )
        self._on_change(self._page, self._redraw)
        self._sizes = InputSizes(self)
        self._consent = checkbox(
            "Allow side effects", tooltip="Ops that write files or call Python"
        )
        self._totals, self._notes = Markup(), Markup()
        self._charts, self._table = Charts(self._click), Table(on_click=self._click)
        profile = self._submit("Profile", self._profile, "Profiling")
        benchmark = self._submit("Benchmark", self._benchmark, "Starting the runtime")
        return [
            row(self._sizes, profile, benchmark, self._consent),
            self._messages,
            row(self._page, self._totals),
            self._notes,
            self._charts,
            self._table,
        ]

    def _draw(self) -> None:
        session = self.session
        self._sizes.draw()
        before = session._performance.costs(session.trace[session._since].model)
        self._totals.fill(
            "totals", before=Totals.of(before).texts(), now=Totals.of(self._costs).texts()
        )
        page = self._pages[self._page.value]()
        self._notes.say(*page.notes)
        self._charts.draw(*page.figures)
        self._table.show(pd.DataFrame() if page.table is None else page.table)
        show_if(page.table is not None, self._table)

    def _follow(self, node: int | None) -> None:
        self._charts.marked = f"node:{node}"
        self._table._mark(node)

    @property
    def _costs(self) -> pd.DataFrame:
        return self.session._performance.costs(self._model)

    def _flops(self) -> Page:
        costs = self._costs
        figures = [plots.cost_by_op(costs), plots.cost_by_scope(costs)]
        return _page(costs, figures, ["flops", "calls", "parameters"])

    def _memory(self) -> Page:
        costs = self._costs
        columns = ["live_bytes", "bytes_read", "bytes_written"]
        return _page(costs, [plots.memory_curve(costs)], columns)

    def _time(self) -> Page:
        times = self.session._performance.profile(self.session.trace, self.session.step)
        if times is None:
            return Page([_NOT_PROFILED])
        figures = [plots.cost_by_op(times), plots.cost_by_scope(times)]
        page = _page(times, figures, ["seconds", "calls", "ran_as"])
        return page._replace(notes=[_fed(times), *page.notes])

    def _latency(self) -> Page:
        session = self.session
        table = session._for_shared_steps(session._performance.benchmarks)
        if table is None:
            return Page([_NOT_TIMED])
        notes, last = [_fed(table)], int(table["step"].max())
        if session.trace[last].model is not session.trace.model:
            notes.append(f"What follows step {last} has not been timed.")
        columns = ["step", "name", "load_seconds", "peak_bytes", "file_bytes", "detail"]
        return Page(notes, [plots.latency(table)], table[columns])

    def _profile(self) -> None:
        self._sizes.enter()
        self.session.profile(allow_side_effects=self._consent.value)
        self._page.value = "time"

    def _benchmark(self) -> None:
        self._sizes.enter()
        self.session.benchmark(allow_side_effects=self._consent.value)
        self._page.value = "latency"


def _page(table: pd.DataFrame, figures: Sequence[Figure], columns: list[str]) -> Page:
    """List the nodes by the first column. An empty figure could only repeat the notes."""
    notes, drawn = table.attrs["notes"], [figure for figure in figures if figure.data]
    rows = table[["name", "op", *columns]].sort_values(columns[0], ascending=False, kind="stable")
    return Page(notes, drawn if notes else figures, rows)


def _fed(measured: pd.DataFrame) -> str:
    inputs = [f"{name} {list(shape)}" for name, shape in measured.attrs["inputs"].items()]
    return f"Measured on {listing(inputs, most=4)}." if inputs else ""
