"""What verification found for a run, in one word and in one sentence."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple, Self

import pandas as pd

from graphlab.core.tables import records
from graphlab.pipeline.trace import Trace
from graphlab.reporting.figures import Row, code, joined
from graphlab.support.notes import Note
from graphlab.support.wording import counted


class Verdicts(NamedTuple):
    """The rows may end before the run does, if passes were applied after it was verified."""

    rows: Sequence[Row] | None
    statuses: Sequence[str]  # Of every step, from the input on.

    @classmethod
    def of(cls, trace: Trace, table: pd.DataFrame) -> Self:
        return cls(records(table), [step.status for step in trace])

    @classmethod
    def of_run(cls, run: Row) -> Self:
        return cls(run["verification"], [step["status"] for step in run["steps"]])

    @property
    def outputs(self) -> str:
        """Complete "outputs ...": differ, equal, not confirmed or not checked."""
        found = {row["verdict"] for row in self.rows or ()}
        if "different" in found:
            return "differ"
        if not found:
            return "not checked"
        return "equal" if found == {"equal"} and self._is_whole else "not confirmed"

    @property
    def sentence(self) -> Note:
        rows = self.rows or ()
        rest = "" if self._is_whole else f" What follows step {len(rows)} has not been verified."
        return Note(f"outputs_{self.outputs.replace(' ', '_')}", "{text}", text=_told(rows) + rest)

    @property
    def _is_whole(self) -> bool:
        return "changed" not in self.statuses[len(self.rows or ()) + 1 :]


def named_step(row: Row) -> str:
    return f"step {row['step']} ({code(row['pass'])})"


def _told(verdicts: Sequence[Row]) -> str:
    for row in verdicts:
        if row["verdict"] == "different":
            where = f" in {code(row['tensor'])}" if row["tensor"] else ""
            size = f", by up to {row['max_error']:.3g}" if row["max_error"] else ""
            blame = f" The node responsible is {code(row['culprit'])}." if row["culprit"] else ""
            return f"Outputs differ after {named_step(row)}{where}{size}.{blame}"
    if not verdicts:
        return "No pass ran, so there were no outputs to compare."
    counts = Counter(row["verdict"].replace("_", " ") for row in verdicts)
    if set(counts) == {"equal"}:
        steps = "the step" if len(verdicts) == 1 else f"each of the {len(verdicts):,} steps"
        return (
            f"Outputs were equal after {steps}, on the inputs that were tried.{_untried(verdicts)}"
        )
    listed = joined([f"{count:,} {verdict}" for verdict, count in counts.items()])
    return f"Outputs were not confirmed. Of the steps: {listed}."


def _untried(verdicts: Sequence[Row]) -> str:
    """Equal outputs say nothing of a change in a branch that was never taken."""
    measured = [row for row in verdicts if row.get("share_run") is not None]
    changes = sum(row["changes"] for row in measured)
    ran = sum(round(row["changes"] * row["share_run"]) for row in measured)
    if ran == changes:
        return ""
    return f" Of the {counted(changes, 'change')} that they depend on, {ran:,} ran."
