"""Taking the work out of the explorer: code, the model, tables and the report."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

import pandas as pd

from graphlab.backends.loading import write
from graphlab.pipeline.trace import Trace
from graphlab.reporting import report
from graphlab.reporting.findings import Verdicts
from graphlab.reporting.spreadsheets import write_table
from graphlab.support.errors import UsageError
from graphlab.support.files import user_path
from graphlab.support.notes import Note, code_of
from graphlab.widgets.controls import Widget, checkbox, dropdown, form, row, text
from graphlab.widgets.elements import Markup
from graphlab.widgets.table import narrowed, tables_of
from graphlab.widgets.view import View

_EVERY_BRANCH = "report on every branch"
_LOSSES = ("objects_dropped", "gradients_differ")  # Of uses that the saved model had before.


def losses(trace: Trace) -> list[str]:
    notes = dict.fromkeys(note for step in trace for note in step.notes)
    return [note for note in notes if code_of(note) in _LOSSES]


class Target:
    """The fields for a file to write. No file is replaced unless that is ticked."""

    def __init__(self, label: str, example: str, width: str) -> None:
        self.path = text(label, example, width)
        self.replace = checkbox("Replace", tooltip="Let the next attempt replace a file")
        self.replace.add_class("gl-once")

    def form(self, button: Widget, *before: Widget) -> Widget:
        return form(*before, self.path, button, self.replace)

    def take(self, companions: Callable[[Path], list[Path]] = lambda _: []) -> Path:
        """Return the path, and use up the tick. In a folder, the file gets the example's name."""
        may_replace, self.replace.value = self.replace.value, False
        typed, example = self.path.value.strip(), self.path.example
        is_folder = typed.endswith(("/", os.sep)) and Path(example).suffix
        path = user_path(typed) / example if is_folder else user_path(typed or example)
        taken = next(filter(os.path.lexists, [path, *companions(path)]), None)
        if taken and not may_replace:
            advice = "{path} exists. Choose another name, or tick Replace."
            raise UsageError(Note("file_exists", advice, path=taken))
        return path


class Export(View):
    def _build(self) -> Sequence[Widget]:
        self._tables = tables_of(self.session)
        kinds = ["report", _EVERY_BRANCH, "model", *self._tables]
        self._what = self.on_change(dropdown("Export", kinds, "report", "170px"), self._suggest)
        self._target, self._result = Target("to", "", "190px"), Markup()
        return [
            self._target.form(self.submit("Save", self._save, "Saving"), self._what),
            self._messages,
            row(self._button("Show the code", self._show_code, "Working")),
            self._result,
        ]

    def _draw(self) -> None:
        self._suggest()
        self._result.say(f"Exports hold the work up to step {self.session.step}.")

    def _suggest(self) -> None:
        what = self._what.value
        name = "optimized" + self.model.source.suffix if what == "model" else "report.html"
        self._target.path.example = f"{what}.csv" if what in self._tables else name

    def _show_code(self) -> None:
        self._result.fill("code", code=self.session.code())

    def _save(self) -> None:
        what, session = self._what.value, self.session
        if what == "model":
            path = self._target.take(self.model.source.companions)
            needs = write(self.model, path)[1]
            warnings = [self._doubt(), needs, *losses(session.so_far)]
            session.tell(f"Saved {path.resolve()}", *filter(None, warnings))
        elif what in self._tables:
            whole, path = self._tables[what](), self._target.take()
            write_table(rows := narrowed(whole, session.state.narrowings.get(what)), path)
            part = f" It has the {len(rows):,} of {len(whole):,} rows that pass its filters."
            session.tell(f"Saved {path.resolve()}.{part if len(rows) < len(whole) else ''}")
        else:
            worked = [trace for trace in session.branches if len(trace) > 1] or [session.trace]
            path = self._target.take()
            self._report(worked if what == _EVERY_BRANCH else [session.so_far], path)
            session.tell(f"Saved {path.resolve()}")

    def _doubt(self) -> str:
        """Return what verification holds against the model."""
        trace = self.session.so_far
        if (table := self.session.verdicts(trace)) is None:
            return ""
        verdicts = Verdicts.of(trace, table)
        return "" if verdicts.outputs == "equal" else verdicts.sentence

    def _report(self, traces: list[Trace], path: Path) -> None:
        known = self.session.performance
        report(
            traces,
            path,
            verification=list(map(self.session.verdicts, traces)),
            benchmark=list(map(self._latencies, traces)),
            profile=[known.profile(trace, len(trace) - 1) for trace in traces],
            shapes=known.shapes_for(traces[0][0].model),
        )

    def _latencies(self, trace: Trace) -> pd.DataFrame | None:
        """A report has a latency for every step that changed, or for none."""
        table = self.session.latencies(trace)
        is_whole = table is not None and trace[int(table["step"].max())].model is trace.model
        return table if is_whole else None
