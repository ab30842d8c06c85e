"""A trace: the input, and the model and decisions after each pass."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from html import escape
from typing import Any, NamedTuple, overload

import numpy as np
import pandas as pd

from graphlab.core.columns import TEXT
from graphlab.core.model import Model
from graphlab.core.names import find_all
from graphlab.core.tables import SentenceTable, editable_copy
from graphlab.pipeline.step import Step, decision_table, in_step
from graphlab.support.errors import UsageError
from graphlab.support.notes import Spelling, as_argument, worded
from graphlab.support.terminal import printable_lines
from graphlab.support.wording import counted, duration

_MOST_STEPS_IN_FULL = 10


class PipelinePart(NamedTuple):
    """One entry of the pipeline as it was asked for. A preset makes several steps."""

    text: str
    last_step: int


@dataclass(frozen=True, eq=False, repr=False)
class Trace:
    """The result of `run`. `trace[0]` is the input, and `trace[:3]` is a trace to branch from."""

    __all__ = ("decisions", "model", "pipeline", "reasons", "steps", "tuning", "warnings", "why")

    _steps: tuple[Step, ...]
    parts: tuple[PipelinePart, ...] = ()

    @property
    def model(self) -> Model:
        """The model after the last step."""
        return self._steps[-1].model

    @property
    def pipeline(self) -> str:
        """Text that `run` takes to repeat these steps."""
        return ",".join(self.entries)

    @property
    def steps(self) -> pd.DataFrame:
        """One row a step. Row 0 is the input. Counts include function bodies."""
        return editable_copy(self._step_table)

    @property
    def decisions(self) -> pd.DataFrame:
        """One row for each node that a step changed or considered."""
        deciding = [step for step in self if step.decided] or [self[0]]
        return pd.concat([step.decisions for step in deciding], ignore_index=True)

    @property
    def reasons(self) -> dict[str, str]:
        """The sentence behind each name in the `reason` column."""
        sentences = {}
        for step in self:  # A decision's own sentence may be about its nodes alone.
            general = {guard.name: guard.sentence for guard in step.guards}
            for reason in (reason for decision in step.decided for reason in decision.reasons):
                sentences[reason.name] = general.get(reason.name, reason.sentence)
        return sentences

    @property
    def tuning(self) -> pd.DataFrame | None:
        """One row for each form that `tune` last tried, or None if it has not run.

        `ratio` is the model's time with the form, over its time without. `attrs` has the same for
        the result, with its `verdict`, and the `machine`, `runtime` and `inputs` that it holds for.
        """
        tables = [step.tuning for step in self if step.tuning is not None]
        return tables[-1].copy() if tables else None

    @property
    def warnings(self) -> list[str]:
        """What the loader and the steps want you to know, each once."""
        found = {warning: warning for warning in self[0].model.warnings}
        for step in self:
            unsafe = [] if step.safe else [f"{step.pass_!r} is unsafe: outputs may have changed."]
            for note in (*step.warnings(self.model), *unsafe):
                found.setdefault(note, in_step(step.index, step.name, note))
        return list(found.values())

    def why(self, node: str | int) -> pd.DataFrame:
        """Return one node's decisions, step by step. Give an id, `name` or `name@function`."""
        rows = find_all(self.model.graph, node)
        tables = []
        for step in self:
            about = (decision.only(np.isin(decision.nodes, rows)) for decision in step.decided)
            decisions = tuple(decision for decision in about if len(decision.nodes))
            table = decision_table(step, decisions)
            sentences = [
                " ".join(reason.sentence for reason in decision.reasons)
                for decision in decisions
                for _ in decision.nodes
            ]
            tables.append(table.assign(explanation=pd.array(sentences, TEXT)))
        return SentenceTable(pd.concat(tables, ignore_index=True))

    def __len__(self) -> int:
        return len(self._steps)

    def __iter__(self) -> Iterator[Step]:
        return iter(self._steps)

    @overload
    def __getitem__(self, index: int) -> Step: ...
    @overload
    def __getitem__(self, index: slice) -> Trace: ...
    def __getitem__(self, index: int | slice) -> Step | Trace:
        if not isinstance(index, slice):
            if index not in range(-len(self), len(self)):
                raise _NoSuchStepError(
                    f"There is no step {index!r}. Steps go by number, from 0 to {len(self) - 1}."
                )
            return self._steps[index]
        steps = self._steps[index]
        if not steps or [step.index for step in steps] != list(range(len(steps))):
            raise UsageError(
                "A trace starts at its input and skips no step. Slice it as trace[:n]."
            )
        return Trace(steps, tuple(part for part in self.parts if part.last_step < len(steps)))

    def __repr__(self) -> str:
        return self.text(as_argument)

    def text(self, spelling: Spelling) -> str:
        table = self._brief().to_string().splitlines()
        remarks = [worded(remark, spelling) for remark in self._remarks()]
        return printable_lines([*self._headlines(), *table, *remarks])

    def _repr_html_(self) -> str:
        remarks = "".join(f"<li>{escape(remark)}</li>" for remark in self._remarks())
        headlines = "".join(f"<p>{escape(line)}</p>" for line in self._headlines())
        return (
            f'<div class="tex2jax_ignore mathjax_ignore">{headlines}'
            f"{self._brief().to_html(border=0)}<ul>{remarks}</ul></div>"
        )

    @property
    def entries(self) -> list[str]:
        """The pipeline's text, entry by entry. A preset that was cut short is spelled out."""
        whole = [part for part in self.parts if part.last_step < len(self)]
        rest = self._steps[whole[-1].last_step + 1 if whole else 1 :]
        return [part.text for part in whole if part.text] + [repr(step.pass_) for step in rest]

    @cached_property
    def _step_table(self) -> pd.DataFrame:
        figures = {}  # Steps that changed nothing share their model, and so its figures.
        for step in self:
            if step.model not in figures:
                figures[step.model] = step.figures
        table = pd.DataFrame(
            [
                {"pass": step.name, "status": step.status, "safe": step.safe}
                | figures[step.model]
                | {"seconds": np.nan if step.seconds is None else step.seconds}
                for step in self
            ]
        )
        for column in ("transfers", "weight_bytes"):  # Unknown, or past int64, is <NA>.
            values = [figures[step.model][column] for step in self]
            table[column] = pd.array(
                [v if v is None or v < 2**63 else None for v in values], "Int64"
            )
        return table.rename_axis("step")

    def _headlines(self) -> list[str]:
        first, last = (int(step.model.graph.ops.sum()) for step in (self[0], self[-1]))
        counts = f"{self.model.name}: {first:,} → {last:,} nodes."
        tuned = [] if self[-1].tuning is None else [tuning_summary(self[-1].tuning.attrs)]
        return [*tuned, f"{counts} Pipeline: {self.pipeline or 'empty'}"]

    def _folded(self) -> list[int]:
        """In a long trace, the steps that changed nothing would bury the others."""
        quiet = [step.index for step in self if step.status in ("unchanged", "skipped")]
        return quiet if len(self) > _MOST_STEPS_IN_FULL else []

    def _remarks(self) -> list[str]:
        count = len(self._folded())
        folded = [f"Not listed: {counted(count, 'step')} that changed nothing."] if count else []
        return [*folded, *self.warnings]

    def _brief(self) -> pd.DataFrame:
        """Return `steps` as text, less the columns that say nothing about this model."""
        steps, source = self.steps, self.model.source
        columns = ["nodes", "data_edges"]
        columns += ["control_edges"] if source.has_control_edges else []
        columns += ["transfers"] if steps["cross_device_edges"].any() else []
        columns += [] if source.has_control_edges else ["weight_bytes"]
        brief = steps[["pass", "status"]].rename_axis(None)
        brief["status"] += np.where(steps["safe"], "", " (unsafe)")
        for column in columns:
            brief[column] = ["unknown" if pd.isna(n) else f"{n:,}" for n in steps[column]]
        return brief.drop(index=self._folded())


def tuning_summary(result: Mapping[Any, Any]) -> str:
    """Say what `tune` gained and what for, from the `attrs` of its table."""
    where = (
        f"{result['workload']}, with {counted(result['threads'], 'thread')} of "
        f"{result['runtime']} on {result['machine']}"
    )
    if result["change"] == "same":
        return f"Tuning found no faster form for {where}."
    if result["change"] == "unconfirmed":
        return f"Tuning stopped before fresh timings confirmed its result for {where}."
    verified = " Its outputs are verified as equal." * (result["verdict"] == "equal")
    return (
        f"Tuned from {duration(result['seconds_before'])} to {duration(result['seconds'])} a run: "
        f"{1 / result['ratio']:.2f} times as fast (95% interval {1 / result['ratio_high']:.2f} to "
        f"{1 / result['ratio_low']:.2f}) for {where}.{verified}"
    )


class _NoSuchStepError(UsageError, IndexError):
    pass
