"""Where the time, the arithmetic and the memory go."""

from collections.abc import Sequence

import pandas as pd

from graphlab import plots
from graphlab.costing.costs import Totals
from graphlab.costing.run import unnamed_fetches
from graphlab.support.wording import byte_size, short_count
from graphlab.widgets.controls import Widget, checkbox, row
from graphlab.widgets.elements import Charts, Markup
from graphlab.widgets.messages import CONSENT
from graphlab.widgets.settings import WorkloadView
from graphlab.widgets.speed import how_measured
from graphlab.widgets.table import Table, with_time_units

_PROFILING = "Profiling. To stop, interrupt the kernel."
_NOT_PROFILED = "These are estimates from shapes. Profile runs the model, and times each node."
_ESTIMATED = ["flops", "parameters", "live_bytes"]


class Costs(WorkloadView):
    """Time, FLOPs and memory, by op, scope and node. The model runs only on a click."""

    follows = ("sizes",)

    def _build(self) -> Sequence[Widget]:
        self._consent = checkbox(CONSENT)
        profile = self.submit("Profile", self._profile, _PROFILING, button_style="primary")
        self._totals, self._basis, self._notes = Markup(), Markup(), Markup()
        self._charts, self._table = Charts(self.handle_click), Table(on_click=self.handle_click)
        outcome = [self._totals, self._basis, self._charts, self._notes, self._table]
        return [row(profile, self._consent), self._messages, *outcome]

    def _draw(self) -> None:
        session, known = self.session, self.session.performance
        before, costs = known.costs(session.trace[session.since].model), known.costs(self.model)
        self._totals.fill(
            "totals", before=_figures(before), now=_figures(costs), in_full=Totals.of(costs).texts()
        )
        times = known.profile(session.trace, session.step)
        self._basis.say(_NOT_PROFILED if times is None else how_measured(times))
        tables = [costs] if times is None else [times, costs]
        notes = dict.fromkeys(note for table in tables for note in table.attrs["notes"])
        self._notes.say(*notes, *unnamed_fetches(self.model))
        figures = [plot(t) for t in tables for plot in (plots.cost_by_op, plots.cost_by_scope)]
        figures.append(plots.memory_curve(costs))
        # An empty figure could only repeat the notes.
        self._charts.draw(*(figure for figure in figures if figure.data or not notes))
        self._table.show(_by_node(costs, times))

    def _follow(self, node: int | None) -> None:
        self._charts.marked = f"node:{node}"
        self._table.mark(node)

    def _profile(self) -> None:
        self.session.profile(allow_side_effects=self._consent.value)


def _by_node(costs: pd.DataFrame, times: pd.DataFrame | None) -> pd.DataFrame:
    """List the nodes, the costliest first, by the best figure that is known."""
    measured = [] if times is None else [times[["seconds", "ran_as"]]]
    table = pd.concat([costs[["name", "op"]], *measured, costs[_ESTIMATED]], axis="columns")
    table = table[costs[["flops", "parameters", "bytes_written"]].ne(0).fillna(True).any(axis=1)]
    estimated = "flops" if Totals.of(costs).flops else "parameters"
    order = estimated if times is None else "seconds"
    return with_time_units(table.sort_values(order, ascending=False, kind="stable"))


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
