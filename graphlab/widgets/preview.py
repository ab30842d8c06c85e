"""What each pass would do next."""

from collections.abc import Sequence

from graphlab.core.tables import records
from graphlab.pipeline.runner import run
from graphlab.widgets.controls import Widget, show_if
from graphlab.widgets.elements import Markup
from graphlab.widgets.table import Table
from graphlab.widgets.view import View


class Preview(View):
    def _build(self) -> Sequence[Widget]:
        self._passes, self._decisions = Markup(self._click), Table(on_click=self._click)
        return [self._passes, self._decisions]

    def _draw(self) -> None:
        self._rows = records(self.session.preview())
        self._clicked_list("")

    def _follow(self, node: int | None) -> None:
        self._decisions._mark(node)

    def _clicked_list(self, name: str) -> None:
        has_control_edges = self._model.source.has_control_edges
        self._passes.fill("preview", rows=self._rows, listed=name, control=has_control_edges)
        show_if(name, self._decisions)
        if name:
            decisions = run(self._model, name)[-1].decisions
            exists = decisions["id"] < self._model.graph.size
            self._decisions.show(decisions[exists].drop(columns=["step", "pass", "kind"]))

    def _clicked_apply(self, name: str) -> None:
        self.session.apply(name)
