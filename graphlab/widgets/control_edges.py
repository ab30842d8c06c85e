"""Where control edges rise, and what each guard saves."""

from collections.abc import Sequence

import pandas as pd

from graphlab import analysis, plots
from graphlab.core.model import Model
from graphlab.pipeline.ablation import ablatable_guards, ablate
from graphlab.pipeline.catalog import built_in_passes
from graphlab.placement.schedule import Schedule
from graphlab.plots.control_edges import NO_CONTROL_EDGES
from graphlab.widgets.controls import Widget, column, dropdown, row, show_if
from graphlab.widgets.elements import Charts, Markup
from graphlab.widgets.schedule import control_edges_in_time, in_time_caption
from graphlab.widgets.table import TableMenu
from graphlab.widgets.view import View


class ControlEdges(View):
    """Control edges by step, the cost of each removal, and the guard ablation."""

    def _build(self) -> Sequence[Widget]:
        session = self.session
        self._absent, self._charts, self._ablation = Markup(), Charts(self.handle_click), Charts()
        self._absent.say(NO_CONTROL_EDGES)
        passes = [name for name, cls in built_in_passes().items() if ablatable_guards(cls)]
        self._pass = dropdown("Guards of", passes, "model_pruner")
        self.on_change(self._pass, self._show_ablation)
        self._ablations: dict[tuple[Model, str], pd.DataFrame] = {}
        self._subject = Markup()
        ablation = row(self._pass, self.submit("Try each off", self._ablate, "Ablating"))

        def run() -> Schedule:
            return session.performance.schedule(session.trace, session.step)

        tables = {
            "removal costs": self._costs,
            "in time": lambda: control_edges_in_time(run()),
            "by step": lambda: analysis.control_edge_changes(session.so_far),
            "new edges": lambda: analysis.new_control_edges(session.so_far),
            "redundant edges": lambda: analysis.redundant_control_edges(self.model),
        }
        self._menu = TableMenu(self, tables, {"in time": lambda: in_time_caption(run())})
        self._present = column(self._charts, ablation, self._subject, self._ablation, self._menu)
        return [self._absent, self._present]

    def _draw(self) -> None:
        model = self.model
        show_if(model.source.has_control_edges, self._present)
        show_if(not model.source.has_control_edges, self._absent)
        if model.source.has_control_edges:
            by_step = plots.control_edges_by_step(self.session.so_far)
            self._charts.draw(by_step, plots.fan_in_out(model), plots.worst_offenders(model))
            self._show_ablation()
            self._menu.draw()

    def _follow(self, node: int | None) -> None:
        self._charts.marked = f"node:{node}"
        self._menu.table.mark(node)

    def _costs(self) -> pd.DataFrame:
        costs = analysis.removal_costs(self.model).drop(columns=["fan_in", "fan_out"])
        return costs.sort_values("edge_change", ascending=False, kind="stable")

    def _ablate(self) -> None:
        self._ablations[self.model, self._pass.value] = ablate(self.model, self._pass.value)
        self._show_ablation()

    def _show_ablation(self) -> None:
        name = self._pass.value
        if (table := self._ablations.get((self.model, name))) is None:
            self._subject.say()
            self._ablation.draw()
        else:
            self._subject.say(f"The guards of `{name}`, tried after step {self.session.step}.")
            self._ablation.draw(plots.ablation(table))
