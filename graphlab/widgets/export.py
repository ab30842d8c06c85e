"""Taking the work out of the explorer: code, the model, tables and the report."""

from collections.abc import Sequence

from graphlab.formats.loading import save
from graphlab.reporting import report
from graphlab.reporting.spreadsheets import write_table
from graphlab.support.errors import UsageError
from graphlab.support.files import user_path
from graphlab.widgets.controls import Widget, checkbox, dropdown, row, text
from graphlab.widgets.elements import Markup
from graphlab.widgets.tables import tables_of
from graphlab.widgets.view import View

_EVERY_BRANCH = "report on every branch"


class Export(View):
    def _build(self) -> Sequence[Widget]:
        self._tables = tables_of(self.session)
        self._what = dropdown("Export", ["report", _EVERY_BRANCH, "model", *self._tables])
        self._on_change(self._what, self._suggest_name)
        self._path = text("to", width="280px")
        self._replace = checkbox("Replace an existing file")
        self._result = Markup()
        return [
            row(self._what, self._path, self._button("Save", self._save, "Saving"), self._replace),
            row(self._button("Show the code", self._show_code, "Working")),
            self._result,
        ]

    def _draw(self) -> None:
        self._suggest_name()
        self._result.say(f"Exports hold the work up to step {self.session.step}.")

    def _suggest_name(self) -> None:
        what = self._what.value
        name = "optimized" + self._model._source.suffix if what == "model" else "report.html"
        self._path.placeholder = f"{what}.csv" if what in self._tables else name

    def _show_code(self) -> None:
        self._result.fill("code", code=self.session.code())

    def _save(self) -> None:
        session, what = self.session, self._what.value
        path = user_path(self._path.value.strip() or self._path.placeholder)
        if path.exists() and not self._replace.value:
            raise UsageError(f"{path} exists. Choose another name, or tick Replace.")
        if what == "model":
            save(self._model, path)
        elif what == _EVERY_BRANCH:
            traces = [trace for trace in session.branches if len(trace) > 1] or [session.trace]
            report(traces, path)
        elif what in self._tables:
            write_table(self._tables[what](), path)
        else:
            verdicts = session.verification
            so_far = None if verdicts is None else verdicts[verdicts["step"] <= session.step]
            report(session._so_far, path, verification=so_far if session.step else None)
        self._replace.value = False
        self._result.say(f"Saved {path.resolve()}")
