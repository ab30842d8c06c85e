"""Running the model before and after each step."""

from collections.abc import Sequence

from graphlab.core.tables import records
from graphlab.reporting.figures import Row
from graphlab.reporting.findings import verdict_sentence
from graphlab.widgets.controls import Widget, checkbox, form, text, whole_number
from graphlab.widgets.elements import Markup
from graphlab.widgets.view import View


class Verification(View):
    def _build(self) -> Sequence[Widget]:
        self._batch, self._seed = text("Batch size", "2", "120px"), text("Seed", "0", "90px")
        self._consent = checkbox("Allow ops that write files or call Python")
        self._optimizer = checkbox("With the runtime's own optimizer on")
        self._verdicts = Markup(self._click)
        button = self._submit(
            "Verify", self._verify, "Starting the runtime", button_style="primary"
        )
        controls = form(button, self._batch, self._seed, self._optimizer, self._consent)
        return [controls, self._messages, self._verdicts]

    def _draw(self) -> None:
        table = self.session._verdicts
        rows = [] if table is None else records(table)
        self._verdicts.fill(
            "verdicts",
            rows=rows,
            listed=self._worth_listing(rows),
            sentence=rows and verdict_sentence(rows),
            was_optimized=table is not None and table.attrs["runtime_optimizer"],
            last_step=len(self.session.trace) - 1,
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
        numbers = {"batch_size": whole_number(self._batch), "seed": whole_number(self._seed)}
        given = {option: value for option, value in numbers.items() if value is not None}
        self.session.verify(
            allow_side_effects=self._consent.value, runtime_optimizer=self._optimizer.value, **given
        )
