"""The figures of a report, as plain values. docs/reports.md describes the stored form."""

import json
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import pandas as pd

from graphlab.analysis.control.control_edges import edge_turnover
from graphlab.analysis.summaries import op_counts
from graphlab.core.model import Model
from graphlab.core.tables import records
from graphlab.costing.overview import sizes_for
from graphlab.pipeline.recipe import load_options
from graphlab.pipeline.trace import Trace, tuning_summary
from graphlab.pipeline.variants import numbered
from graphlab.placement.tables import traffic
from graphlab.reporting import fates
from graphlab.reporting.figures import Row
from graphlab.reporting.findings import comparison, findings, headline
from graphlab.reporting.performance import Evidence, PerformanceRecord
from graphlab.reporting.reproduction import reproduction
from graphlab.support.arguments import whole_number
from graphlab.support.errors import FormatError, UsageError
from graphlab.support.files import user_path
from graphlab.support.version import __version__
from graphlab.workloads.shapes import Shapes

Results: TypeAlias = dict[str, Any]
Tables: TypeAlias = pd.DataFrame | Sequence[pd.DataFrame | None] | None

FORMAT, VERSION = "graphlab-results", 1
_MOST_ROOTS = 1000
_VERDICT_COLUMNS = {"step", "pass", "verdict", "tensor", "max_error", "culprit", "detail"}


class Report(NamedTuple):
    """The results, and what a page needs besides them for its maps and plots."""

    results: Results
    traces: Sequence[Trace]
    performances: Sequence[PerformanceRecord]

    @property
    def runs(self) -> list[Row]:
        return list(self.results["runs"])

    @property
    def is_comparison(self) -> bool:
        return len(self.traces) > 1

    def has(self, figure: str) -> bool:
        return any(step[figure] for run in self.runs for step in run["steps"])


def named(subject: Trace | Sequence[Trace] | Mapping[str, Trace]) -> dict[str, Trace]:
    """Give each trace a name: its key, or else its pipeline text."""
    given = [subject] if isinstance(subject, Trace) else subject
    traces = list(given.values()) if isinstance(given, Mapping) else given
    if not (isinstance(traces, Sequence) and traces and all(isinstance(t, Trace) for t in traces)):
        raise UsageError("report takes a trace from gl.run, or a list or dict of traces.")
    if len({trace[0].model.sha256 or id(trace[0].model.source) for trace in traces}) > 1:
        raise UsageError("A report compares pipelines on one model. For many, use gl.sweep.")
    if isinstance(given, Mapping):
        return {str(name): trace for name, trace in given.items()}
    return numbered((trace.pipeline, trace) for trace in traces)


def evidence_for(
    count: int, verification: Tables, benchmark: Tables, profile: Tables
) -> list[Evidence]:
    """Sort the arguments of `report` by trace."""
    columns = []
    for option, source, value in (
        ("verification", "verify", verification),
        ("benchmark", "benchmark", benchmark),
        ("profile", "profile", profile),
    ):
        tables = [value] if isinstance(value, pd.DataFrame) else value
        tables = [None] * count if tables is None else tables
        if not (
            isinstance(tables, Sequence)
            and len(tables) == count
            and all(isinstance(table, pd.DataFrame | None) for table in tables)
        ):
            raise UsageError(
                f"{option} takes the table from gl.{source}, or a list with a table or None for "
                f"each trace. There are {count}."
            )
        columns.append(tables)
    return list(map(Evidence, *columns))


def collect(
    traces: Mapping[str, Trace],
    evidence: Sequence[Evidence],
    batch_size: int | None = None,
    shapes: Shapes | None = None,
) -> Report:
    if batch_size is not None:
        batch_size = whole_number("batch_size", batch_size)
    model = next(iter(traces.values()))[0].model
    tuned = (t.attrs["inputs"] for trace in traces.values() if (t := trace.tuning) is not None)
    timed = next(filter(None, (*(tables.timed_shapes for tables in evidence), *tuned)), None)
    sizes = sizes_for(model, shapes, batch_size, timed)
    runs, performances = [], []
    for (name, trace), tables in zip(traces.items(), evidence, strict=True):
        performances.append(PerformanceRecord(trace, tables, sizes))
        runs.append(_run(name, trace, tables.verification, performances[-1], batch_size))
    results = {
        "format": FORMAT,
        "version": VERSION,
        "graphlab": __version__,
        "model": {
            "name": model.name,
            "format": model.format,
            "container": model.source.container,
            "sha256": model.sha256,
            "has_control_edges": model.source.has_control_edges,
            "has_devices": model.source.has_devices,
        },
        "batch_size": batch_size,
        "shapes": sizes,
        "comparison": comparison(runs),
        "runs": runs,
        "reproduce": reproduction(
            traces, evidence, batch_size, sizes if timed or shapes is not None else None
        ),
    }
    return Report(results, list(traces.values()), performances)


def as_json(results: Results) -> str:
    return json.dumps(results, indent=1, allow_nan=False)


def read_results(path: str | os.PathLike[str]) -> Results:
    """Open a JSON report that this or an earlier release wrote, in this release's form."""
    try:
        results = json.loads(user_path(path).read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise FormatError(f"Cannot read {path} as JSON results: {error}.") from error
    if not isinstance(results, dict) or results.get("format") != FORMAT:
        raise FormatError(f"{path} is JSON, but not graphlab's results. gl.report writes those.")
    if results.get("version") != VERSION:
        raise FormatError(
            f"{path} has results of version {results.get('version')}, and this release reads "
            f"version {VERSION}. Upgrade graphlab."
        )
    return results


def _run(
    name: str,
    trace: Trace,
    verdicts: pd.DataFrame | None,
    performance: PerformanceRecord,
    batch_size: int | None,
) -> Results:
    first, last = trace[0].model, trace.model
    tuning = trace.tuning
    if verdicts is None and tuning is not None and not tuning.attrs["from_step"]:
        verdicts = pd.DataFrame(rows) if (rows := tuning.attrs["verification"]) else None
    if verdicts is not None and not _judges(verdicts, trace):
        raise UsageError("verification must be the table that gl.verify gave for this trace.")
    turnover = pd.DataFrame([edge_turnover(trace, step.index) for step in trace])
    turnover = turnover.drop(columns="control_edges").add_prefix("control_edges_")
    steps = trace.steps.reset_index().join(turnover)
    rows = records(steps.assign(notes=[" ".join(step.notes) for step in trace]))
    roots = first.roots[["name", "role", "source"]].drop_duplicates(["name", "role"])
    roots = roots.sort_values("role", kind="stable")  # Feeds and fetches come first.
    run = {
        "name": name,
        "pipeline": trace.pipeline,
        "loaded_with": load_options(first),
        "roots": records(roots.head(_MOST_ROOTS)),
        "root_count": len(roots),
        "steps": [row | more for row, more in zip(rows, performance.by_step(), strict=True)],
        "ops": _ops(first, last),
        "reasons": fates.reasons(trace),
        "blockers": fates.blockers(trace),
        "traffic": records(traffic(last, batch_size=batch_size)) if last.has_devices else [],
        "verification": None if verdicts is None else records(verdicts),
        **performance.values(),
        "tuning": None if tuning is None else _tuning(tuning),
        "warnings": trace.warnings,
    }
    return {"name": name, "headline": headline(run), "findings": findings(run, trace)} | run


def _tuning(table: pd.DataFrame) -> Results:
    result = {key: value for key, value in table.attrs.items() if key != "verification"}
    return result | {"summary": tuning_summary(table.attrs), "rows": records(table)}


def _judges(verdicts: pd.DataFrame, trace: Trace) -> bool:
    """Tell whether it is a table of verdicts on the trace's steps, or on its first ones."""
    passes = [step.name for step in trace][1 : len(verdicts) + 1]
    return set(verdicts) >= _VERDICT_COLUMNS and list(verdicts["pass"]) == passes


def _ops(before: Model, after: Model) -> list[dict[str, Any]]:
    counts = [op_counts(model).set_index("op")["nodes"] for model in (before, after)]
    table = pd.concat(counts, axis="columns", keys=["before", "after"]).fillna(0).astype(int)
    return records(table.rename_axis("op").reset_index())
