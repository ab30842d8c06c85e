"""Two branches side by side."""

from collections.abc import Sequence

import pandas as pd

from graphlab.analysis.comparison.difference import diff
from graphlab.pipeline.trace import Trace
from graphlab.widgets.branch_labels import branch_labels
from graphlab.widgets.controls import Widget, show_if
from graphlab.widgets.elements import Markup
from graphlab.widgets.table import Table
from graphlab.widgets.view import View

_FIGURES = {
    "nodes": "nodes",
    "data_edges": "data edges",
    "control_edges": "control edges",
    "transfers": "Send/Recv pairs",
    "weight_bytes": "weight bytes",
}
_IDENTITY = ["name", "function", "op"]


class Comparison(View):
    def _build(self) -> Sequence[Widget]:
        self._other: int | None = None
        self._summary, self._differences = Markup(self._click), Table(on_click=self._click)
        return [self._summary, self._differences]

    def _draw(self) -> None:
        branches, this = self.session.branches, self.session.branch
        others = [index for index in range(len(branches)) if index != this]
        other = self._other if self._other in others else max(others, default=None)
        ends = [] if other is None else [branches[this][0], branches[other][-1], branches[this][-1]]
        figures = {title: [end.figures[key] for end in ends] for key, title in _FIGURES.items()}
        self._summary.fill(
            "comparison",
            this=this,
            other=other,
            labels=branch_labels(branches),
            figures={title: values for title, values in figures.items() if any(values)},
        )
        show_if(others, self._differences)
        if other is not None:
            self._differences.show(_differences(branches[other], branches[this]))

    def _follow(self, node: int | None) -> None:
        self._differences._mark(node)

    def _clicked_other(self, branch: str) -> None:
        self._other = int(branch)
        self._redraw()


def _differences(other: Trace, this: Trace) -> pd.DataFrame:
    """Return `diff` with the ids of this branch. A node that only the other one added has none."""
    theirs = other.model.nodes
    from_input = theirs[theirs.index < this[0].model.graph.size]
    ids = pd.concat([this.model.nodes, from_input])[_IDENTITY].drop_duplicates().reset_index()
    table = diff(other.model, this.model).merge(ids, "left", on=_IDENTITY)
    return table.astype({"id": "Int64"})
