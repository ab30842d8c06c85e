"""Where the arithmetic, the memory and the time go, and whether the steps made it faster."""

from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

from graphlab import plots
from graphlab.costing.costs import Totals
from graphlab.costing.run import unnamed_fetches
from graphlab.pipeline.trace import tuning_summary
from graphlab.plots.theme import Figure
from graphlab.support.errors import listing
from graphlab.support.wording import byte_size, duration, short_count
from graphlab.widgets.controls import Widget, buttons, checkbox, row, show_if, text, whole_number
from graphlab.widgets.elements import Charts, Markup
from graphlab.widgets.messages import CONSENT, for_explorer
from graphlab.widgets.settings import WorkloadView
from graphlab.widgets.table import Table, with_time_units

_NOT_PROFILED = "Time is unknown at this step. Profile runs the model and measures each node."
_NOT_TIMED = "Latency is unknown. Benchmark runs the input and each changed step, side by side."
_NOT_TUNED = (
    "Tune times equivalent forms of this step's model, and adds the steps to the fastest. "
    "An ONNX model has more forms if it may have opset 23."
)
_TUNING = "Tuning, {:.0%} of the time used. To keep the best so far, interrupt the kernel."
_RATIO = "A ratio is the time of a run with a form, over the time without it."


class Page(NamedTuple):
    notes: Sequence[str]
    figures: Sequence[Figure] = ()
    table: pd.DataFrame | None = None


class Costs(WorkloadView):
    """FLOPs, memory, time and latency. The model runs only on a click."""

    follows = ("sizes",)

    def _build(self) -> Sequence[Widget]:
        self._pages = {
            "FLOPs": self._flops,
            "memory": self._memory,
            "time": self._time,
            "latency": self._latency,
            "tuning": self._tuning,
        }
        self._page = buttons(self._pages)
        self.on_change(self._page, self._redraw)
        self._consent = checkbox(CONSENT)
        self._seconds, self._opset = (
            text("Seconds", "60", "150px"),
            text("Opset", "its own", "160px"),
        )
        self._buttons = {
            "time": self.submit("Profile", self._profile, _until_stopped("Profiling")),
            "latency": self.submit("Benchmark", self._benchmark, _until_stopped("Timing")),
            "tuning": row(
                self._seconds, self._opset, self.submit("Tune", self._tune, _TUNING.format(0))
            ),
        }
        self._running = row(*self._buttons.values(), self._consent)
        self._totals, self._notes = Markup(), Markup()
        self._charts, self._table = Charts(self.handle_click), Table(on_click=self.handle_click)
        outcome = [self._totals, self._charts, self._notes, self._table]
        return [self._page, self._running, self._messages, *outcome]

    def _draw(self) -> None:
        chosen = self._page.value
        show_if(chosen in self._buttons, self._running)
        show_if(chosen not in self._buttons, self._totals)
        for name, button in self._buttons.items():
            show_if(name == chosen, button)
        page = self._pages[chosen]()
        self._notes.say(*page.notes, *unnamed_fetches(self.model))
        self._charts.draw(*page.figures)
        self._table.show(pd.DataFrame() if page.table is None else page.table)
        show_if(page.table is not None, self._table)

    def _follow(self, node: int | None) -> None:
        self._charts.marked = f"node:{node}"
        self._table.mark(node)

    def _estimate(self) -> pd.DataFrame:
        """Return the step's costs, and show their totals beside the earlier step's."""
        session, known = self.session, self.session.performance
        before, now = known.costs(session.trace[session.since].model), known.costs(self.model)
        self._totals.fill(
            "totals", before=_figures(before), now=_figures(now), in_full=Totals.of(now).texts()
        )
        return now

    def _flops(self) -> Page:
        costs = self._estimate()
        figures = [plots.cost_by_op(costs), plots.cost_by_scope(costs)]
        return _page(costs, figures, ["flops", "calls", "parameters"])

    def _memory(self) -> Page:
        costs = self._estimate()
        return _page(costs, [plots.memory_curve(costs)], ["live_bytes", "bytes_written"])

    def _time(self) -> Page:
        times = self.session.performance.profile(self.session.trace, self.session.step)
        if times is None:
            return Page([_NOT_PROFILED])
        figures = [plots.cost_by_op(times), plots.cost_by_scope(times)]
        page = _page(times, figures, ["seconds", "calls"])
        return page._replace(notes=[_fed(times), *page.notes])

    def _latency(self) -> Page:
        session = self.session
        table = session.latencies(session.trace)
        if table is None:
            return Page([_NOT_TIMED])
        notes, last = [_fed(table)], int(table["step"].max())
        if session.trace[last].model is not session.trace.model:
            notes.append(f"What follows step {last} has not been timed.")
        columns = ["step", "name", "load_seconds", "peak_bytes", "file_bytes", "detail"]
        details = table["detail"].map(for_explorer, na_action="ignore")
        shown = with_time_units(table[columns].assign(detail=details))
        return Page(notes, [plots.latency(table)], shown)

    def _tuning(self) -> Page:
        table = self.session.trace.tuning
        if table is None:
            return Page([_NOT_TUNED])
        shown = table.assign(detail=table["detail"].map(for_explorer, na_action="ignore")).round(3)
        return Page([tuning_summary(table.attrs), _RATIO], table=shown if len(shown) else None)

    def _tune(self) -> None:
        seconds = whole_number(self._seconds)
        self.session.tune(
            opset=whole_number(self._opset),
            allow_side_effects=self._consent.value,
            progress=lambda share: self.session.progress(_TUNING.format(share)),
            **({} if seconds is None else {"seconds": seconds}),
        )

    def _profile(self) -> None:
        self.session.profile(allow_side_effects=self._consent.value)

    def _benchmark(self) -> None:
        def count(share: float) -> None:
            self.session.progress(_until_stopped(f"Timing, {share:.0%} done"))

        self.session.benchmark(allow_side_effects=self._consent.value, progress=count)


def _until_stopped(doing: str) -> str:
    return f"{doing}. To stop, interrupt the kernel."


def _figures(costs: pd.DataFrame) -> dict[str, str]:
    totals = Totals.of(costs)

    def figure(amount: int | None, text: str, share: float) -> str:
        return text if amount is None or share == 1 else f"≥ {text}"

    flops = figure(totals.flops, short_count(totals.flops), totals.flops_share)
    if totals.flops and totals.counted_once:  # The sum is then no bound on a run, either way.
        flops += " with each branch and loop once"
    return {
        "FLOPs": flops,
        "parameters": figure(
            totals.parameters, short_count(totals.parameters), totals.parameters_share
        ),
        "peak memory": figure(totals.peak_bytes, byte_size(totals.peak_bytes), totals.peak_share),
    }


def _page(table: pd.DataFrame, figures: Sequence[Figure], columns: list[str]) -> Page:
    """List the nodes that cost anything, by the first column.

    An empty figure could only repeat the notes.
    """
    notes, drawn = table.attrs["notes"], [figure for figure in figures if figure.data]
    rows = table.loc[table[columns[0]].ne(0).fillna(True), ["name", "op", *columns]]
    rows = rows.sort_values(columns[0], ascending=False, kind="stable")
    return Page(notes, drawn if notes else figures, with_time_units(rows))


def _fed(measured: pd.DataFrame) -> str:
    inputs = [f"{name} {list(shape)}" for name, shape in measured.attrs["inputs"].items()]
    fed = f" on {listing(inputs, most=4)}" if inputs else ""
    optimizer = "on" if measured.attrs["runtime_optimizer"] else "off"
    took = duration(measured.attrs["seconds"]) if measured.attrs.get("seconds") else ""
    whole = f" A whole run took {took}." if took else ""
    return f"Measured{fed}, with the runtime's own optimizer {optimizer}.{whole}"
