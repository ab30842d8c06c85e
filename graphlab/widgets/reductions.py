"""What shrank, and why."""

from collections.abc import Sequence

from graphlab import plots
from graphlab.pipeline.trace import Trace
from graphlab.reporting import tallies
from graphlab.widgets.controls import Widget
from graphlab.widgets.elements import Charts, Markup
from graphlab.widgets.view import View


class Reductions(View):
    """The reasons that the shown steps gave, and nodes by step, op type and name scope."""

    def _build(self) -> Sequence[Widget]:
        self._charts, self._reasons = Charts(self._click), Markup()
        return [self._reasons, self._charts]

    def _draw(self) -> None:
        trace = self.session._so_far
        steps = tuple(trace)[self.session._since + 1 :]
        reasons = tallies.reasons(Trace(steps)) if steps else []
        self._reasons.fill("reasons", steps=steps, reasons=reasons, warnings=trace.warnings)
        scopes = plots.name_scopes(trace, since=self.session._since)
        self._charts.draw(plots.nodes_by_step(trace), plots.nodes_by_op(trace), scopes)
