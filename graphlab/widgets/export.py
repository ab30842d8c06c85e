"""Taking the work out of the explorer: code, the model, tables and the report."""

import os
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from graphlab.backends.loading import write
from graphlab.core.model import Model
from graphlab.reporting import report
from graphlab.reporting.spreadsheets import write_table
from graphlab.support.errors import UsageError
from graphlab.support.files import user_path
from graphlab.widgets.controls import Widget, checkbox, dropdown, form, row, text
from graphlab.widgets.elements import Markup
from graphlab.widgets.tables import tables_of
from graphlab.widgets.view import View

_EVERY_BRANCH = "report on every branch"


class Export(View):
    def _build(self) -> Sequence[Widget]:
        self._tables = tables_of(self.session)
        self._what = dropdown("Export", ["report", _EVERY_BRANCH, "model", *self._tables], "170px")
        self._on_change(self._what, self._suggest_name)
        self._path = text("to", width="190px", continuous_update=True)
        self._replace = checkbox("Replace", tooltip="Let the next attempt replace a file")
        self._result = Markup()
        return [
            form(self._what, self._path, self._submit("Save", self._save, "Saving"), self._replace),
            self._messages,
            row(self._button("Show the code", self._show_code, "Working")),
            self._result,
        ]

    def _draw(self) -> None:
        self._suggest_name()
        self._result.say(f"Exports hold the work up to step {self.session.step}.")

    def _suggest_name(self) -> None:
        what = self._what.value
        name = "optimized" + self._model.source.suffix if what == "model" else "report.html"
        self._path.placeholder = f"{what}.csv" if what in self._tables else name

    def _show_code(self) -> None:
        self._result.fill("code", code=self.session.code())

    def _save(self) -> None:
        may_replace, self._replace.value = self._replace.value, False
        what, path = self._what.value, user_path(self._path.value.strip() or self._path.placeholder)
        targets = _files_of(self._model, path) if what == "model" else [path]
        if not may_replace:
            require_free(targets)
        needs = self._write(what, path)
        self.session._tell(f"Saved {path.resolve()}", *([needs] if needs else []))

    def _write(self, what: str, path: Path) -> str | None:
        """Return what a saved model still needs in order to run."""
        session, known = self.session, self.session._performance
        if what == "model":
            return write(self._model, path)[1]
        if what == _EVERY_BRANCH:
            traces = [trace for trace in session.branches if len(trace) > 1] or [session.trace]
            report(traces, path, shapes=known.shapes_for(traces[0][0].model))
        elif what in self._tables:
            write_table(self._tables[what](), path)
        else:
            report(
                session._so_far,
                path,
                verification=self._verdicts_so_far(),
                benchmark=self._times_so_far(),
                profile=known.profile(session.trace, session.step),
                shapes=known.shapes_for(session.trace[0].model),
            )
        return None

    def _times_so_far(self) -> pd.DataFrame | None:
        """A report has a latency for every step that changed, or for none."""
        session = self.session
        table = session._for_shared_steps(session._performance.benchmarks)
        if table is None:
            return None
        table = table[table["step"] <= session.step]
        return table if session.trace[int(table["step"].max())].model is self._model else None

    def _verdicts_so_far(self) -> pd.DataFrame | None:
        """A report has a verdict for every one of its steps, or for none."""
        verdicts, step = self.session._verdicts, self.session.step
        if verdicts is None or not 0 < step <= verdicts["step"].max():
            return None
        return verdicts[verdicts["step"] <= step]


def require_free(paths: Sequence[Path]) -> None:
    if taken := next(filter(os.path.lexists, paths), None):
        raise UsageError(f"{taken} exists. Choose another name, or tick Replace.")


def _files_of(model: Model, path: Path) -> list[Path]:
    """An ONNX model's external data is written beside it."""
    return [path, Path(f"{path}.data")] if model.format == "onnx" else [path]
