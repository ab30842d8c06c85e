"""What the steps changed, and what others would."""

from collections.abc import Sequence

import pandas as pd

from graphlab import plots
from graphlab.analysis.comparison import diff
from graphlab.core.tables import records
from graphlab.pipeline.runner import run
from graphlab.pipeline.trace import Trace
from graphlab.reporting import fates
from graphlab.reporting.figures import Row
from graphlab.widgets.controls import Widget, show_if
from graphlab.widgets.elements import Charts, Markup
from graphlab.widgets.table import Table
from graphlab.widgets.timeline import branch_labels
from graphlab.widgets.view import View

_FIGURES = {
    "nodes": "nodes",
    "data_edges": "data edges",
    "control_edges": "control edges",
    "transfers": "Send/Recv pairs",
    "weight_bytes": "weight bytes",
}
_EFFECTS = ("nodes_removed", "nodes_added", "nodes_rewritten", "control_edges_added")
_IDENTITY = ["name", "function", "op"]


class Reductions(View):
    """The reasons that the shown steps gave, and nodes by step, op type and name scope."""

    def _build(self) -> Sequence[Widget]:
        self._charts, self._reasons = Charts(self.handle_click), Markup()
        return [self._reasons, self._charts]

    def _draw(self) -> None:
        trace = self.session.so_far
        steps = tuple(trace)[self.session.since + 1 :]
        reasons = fates.reasons(trace, self.session.since)
        self._reasons.fill("reasons", steps=steps, reasons=reasons, warnings=trace.warnings)
        by_op = plots.nodes_by_op(trace, since=self.session.since)
        scopes = plots.name_scopes(trace, since=self.session.since)
        self._charts.draw(plots.nodes_by_step(trace), by_op, scopes)


class Preview(View):
    def _build(self) -> Sequence[Widget]:
        self._passes, self._decisions = Markup(self.handle_click), Table(on_click=self.handle_click)
        self._heading = Markup()
        return [self._heading, self._decisions, self._passes]

    def _draw(self) -> None:
        self._rows = sorted(records(self.session.preview()), key=lambda row: not _acts(row))
        self._clicked_list("")

    def _follow(self, node: int | None) -> None:
        self._decisions.mark(node)

    def _clicked_list(self, name: str) -> None:
        has_control_edges = self.model.source.has_control_edges
        self._passes.fill(
            "preview", rows=self._rows, acts=_acts, listed=name, control=has_control_edges
        )
        self._heading.say(name and f"What `{name}` would decide.")
        show_if(name, self._decisions)
        if name:
            decisions = run(self.model, name)[-1].decisions
            exists = decisions["id"] < self.model.graph.size
            self._decisions.show(decisions[exists].drop(columns=["step", "pass", "kind"]))

    def _clicked_apply(self, name: str) -> None:
        self.session.apply(name)


def _acts(row: Row) -> bool:
    return any(row[key] for key in _EFFECTS)


class Comparison(View):
    def _build(self) -> Sequence[Widget]:
        self._other: int | None = None
        self._summary, self._differences = (
            Markup(self.handle_click),
            Table(on_click=self.handle_click),
        )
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
            table = _differences(branches[other], branches[this])
            sides = {"added": f"only in branch {this}", "removed": f"only in branch {other}"}
            change = table["change"].astype(str)
            detail = table["detail"].mask(change.isin(sides), "")
            self._differences.show(table.assign(change=change.replace(sides), detail=detail))

    def _follow(self, node: int | None) -> None:
        self._differences.mark(node)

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
