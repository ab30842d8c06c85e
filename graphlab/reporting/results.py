"""The figures of a report, as plain values. docs/reports.md describes the stored form."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import pandas as pd

from graphlab.analysis.control import edge_turnover
from graphlab.analysis.summaries import op_counts
from graphlab.core.model import Model
from graphlab.core.tables import records
from graphlab.costing.costs import sizes_for
from graphlab.pipeline.ablation import numbered
from graphlab.pipeline.recipe import Recipe, load_options, preamble, recipe
from graphlab.pipeline.trace import Trace, tuning_summary
from graphlab.placement.tables import traffic
from graphlab.reporting import fates
from graphlab.reporting.figures import Row
from graphlab.reporting.findings import comparison, findings, headline, with_tuning_verdicts
from graphlab.reporting.performance import Evidence, PerformanceRecord
from graphlab.splitting import Split
from graphlab.support.arguments import whole_number
from graphlab.support.errors import FormatError, UsageError
from graphlab.support.files import user_path
from graphlab.support.version import __version__
from graphlab.workloads.shapes import Shapes
from graphlab.workloads.workload import spell_sizes

Results: TypeAlias = dict[str, Any]
Tables: TypeAlias = pd.DataFrame | Sequence[pd.DataFrame | None] | None

FORMAT, VERSION = "graphlab-results", 1
_MOST_ROOTS = 1000
_VERDICT_COLUMNS = {"step", "pass", "verdict", "tensor", "max_error", "culprit", "detail"}
_OUTPUT = "reproduced"  # Not the report's own name, which the command would overwrite.
_OWN_INPUTS = (
    "Verification was given input values, which the report does not hold. Give them again."
)
_UNKNOWN_OPTIONS = (
    "The report does not know the inputs or options that verification was given. "
    "If they were not the defaults, give them again."
)
_WITHOUT_PIECES = "It leaves out the pieces, which gl.split or graphlab split makes."
_TUNED = "It applies the steps that tuning chose, and does not try the other forms again."
_TIMING = "Times vary with the machine, and with the input values that timing was given."


class Report(NamedTuple):
    """The results, and what a page needs besides them for its maps and plots."""

    results: Results
    traces: Sequence[Trace]
    performances: Sequence[PerformanceRecord]
    pieces: Split | None = None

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
    evidence = list(map(_checked, traces.values(), evidence))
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


def with_pieces(found: Report, pieces: Split) -> Report:
    sources = [trace.model.source for trace in found.traces]
    if not (isinstance(pieces, Split) and pieces.whole.source in sources):
        raise UsageError("pieces must be what gl.split gave for this trace's model.")
    reproduce = found.results["reproduce"]
    reproduce = reproduce | {"notes": [*reproduce["notes"], _WITHOUT_PIECES]}
    results = found.results | {"split": pieces.figures(), "reproduce": reproduce}
    return found._replace(results=results, pieces=pieces)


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
    result = {str(key): value for key, value in table.attrs.items() if key != "verification"}
    return result | {"summary": tuning_summary(table.attrs), "rows": records(table)}


def _checked(trace: Trace, tables: Evidence) -> Evidence:
    if tables.verification is not None and not _judges(tables.verification, trace):
        raise UsageError("verification must be the table that gl.verify gave for this trace.")
    return tables._replace(verification=with_tuning_verdicts(trace, tables.verification))


def _judges(verdicts: pd.DataFrame, trace: Trace) -> bool:
    """Tell whether it is a table of verdicts on the trace's steps, or on its first ones."""
    passes = [step.name for step in trace][1 : len(verdicts) + 1]
    return set(verdicts) >= _VERDICT_COLUMNS and list(verdicts["pass"]) == passes


def _ops(before: Model, after: Model) -> list[dict[str, Any]]:
    counts = [op_counts(model).set_index("op")["nodes"] for model in (before, after)]
    table = pd.concat(counts, axis="columns", keys=["before", "after"]).fillna(0).astype(int)
    return records(table.rename_axis("op").reset_index())


# What a report says under "To reproduce".


def reproduction(
    traces: Mapping[str, Trace],
    evidence: Sequence[Evidence],
    batch_size: int | None,
    shapes: Shapes | None,
) -> dict[str, Any]:
    """Return the shell lines (None if no command can do it), the Python, and notes on both."""
    recipes = {name: recipe(trace) for name, trace in traces.items()}
    notes = [obstacle for found in recipes.values() for obstacle in found.obstacles]
    own = {"batch_size": batch_size, "shapes": shapes}
    options = dict(own)
    evidence = list(map(_with_tuning_times, traces.values(), evidence))
    notes += [_TUNED for trace in traces.values() if trace.tuning is not None]
    for tables in evidence:
        if (verdicts := tables.verification) is not None:
            given = verdicts.attrs.get("options")
            options |= {"verify": True} | _verifying(verdicts)
            notes += [_UNKNOWN_OPTIONS] if given is None else []
            notes += [_OWN_INPUTS] if given and given.get("inputs") is True else []
        for table in (tables.benchmark, tables.profile):
            if table is not None:
                options |= {"benchmark": True} | _threads(table)
                notes.append(_TIMING)
    return {
        "command": _commands(list(recipes.values()), _flags(options)),
        "code": _code(recipes, evidence, own),
        "notes": list(dict.fromkeys(notes)),
    }


def _with_tuning_times(trace: Trace, tables: Evidence) -> Evidence:
    """A benchmark at the same sizes and threads measures again what tuning gained."""
    tuning = trace.tuning
    has_gained = tuning is not None and tuning.attrs["change"] == "faster"
    return tables._replace(benchmark=tuning) if has_gained and tables.benchmark is None else tables


def _verifying(verdicts: pd.DataFrame) -> dict[str, Any]:
    """`inputs` is a list of files if the command line read them, or else only True."""
    given = verdicts.attrs.get("options", {})
    return {name: value for name, value in given.items() if (name, value) != ("inputs", True)}


def _threads(timing: pd.DataFrame) -> dict[str, Any]:
    threads = timing.attrs.get("threads", 1)
    return {} if threads == 1 else {"threads": threads}


def _flags(options: Mapping[str, Any]) -> list[str]:
    flags = []
    for name, value in options.items():
        flag = f"--{name.replace('_', '-')}"
        if name == "shapes":
            flag, value = "--shape", [f"{n}={spell_sizes(s)}" for n, s in (value or {}).items()]
        for item in value if isinstance(value, list) else [value]:
            flags += [] if item is None else [flag] if item is True else [flag, str(item)]
    return flags


def _commands(recipes: Sequence[Recipe], flags: Sequence[str]) -> str | None:
    """One command loads its model once, so runs with other roots take one more."""
    if any(found.obstacles for found in recipes):
        return None
    by_input: dict[tuple[str, ...], list[Recipe]] = {}
    for found in recipes:
        by_input.setdefault(found.model_arguments, []).append(found)
    lines = []
    for number, (first, *others) in enumerate(by_input.values(), 1):
        passes = [word for found in others for word in ("--passes", found.pipeline)]
        output = f"{_OUTPUT}.html" if number == 1 else f"{_OUTPUT}-{number}.html"
        first = replace(first, plugins=_plugins([first, *others]))
        lines.append(str(first.command("report", *passes, *flags, "-o", output)))
    return "\n".join(lines)


def _plugins(recipes: Sequence[Recipe]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(file for found in recipes for file in found.plugins))


def _code(
    recipes: Mapping[str, Recipe], evidence: Sequence[Evidence], options: Mapping[str, Any]
) -> str:
    if len(recipes) == 1:
        [only] = recipes.values()
        lines, subject, traces = [only.code], "trace", ["trace"]
    else:
        lines = [preamble(_plugins(list(recipes.values()))), "traces = {}"]
        subject, traces, loaded = "traces", [f"traces[{name!r}]" for name in recipes], None
        for trace, found in zip(traces, recipes.values(), strict=True):
            if found.model_code != loaded:
                lines.append(loaded := found.model_code)
            lines.append(f"{trace} = {found.running}")
    arguments = [subject, repr(f"{_OUTPUT}.html")]
    for option in Evidence._fields:
        calls = [
            _call(option, trace, getattr(tables, option))
            for trace, tables in zip(traces, evidence, strict=True)
        ]
        if set(calls) != {"None"}:
            listed = ", ".join(calls)
            arguments.append(f"{option}={listed if len(calls) == 1 else f'[{listed}]'}")
    if any(map(_reads_files, evidence)):
        lines.insert(0, "import numpy")
    return "\n".join([*lines, f"gl.report({', '.join(arguments)}{_keywords(options)})"])


def _reads_files(tables: Evidence) -> bool:
    return tables.verification is not None and "inputs" in _verifying(tables.verification)


def _call(kind: str, trace: str, table: pd.DataFrame | None) -> str:
    """Return the call that makes a table. Each has its own sizes: a pass may fix an input."""
    if table is None:
        return "None"
    if kind == "verification":
        options = _verifying(table)
        files = [f"dict(numpy.load({path!r}))" for path in options.pop("inputs", ())]
        inputs = f", [{', '.join(files)}]" if files else ""
        return f"gl.verify({trace}{inputs}{_keywords(options)})"
    options = {"shapes": table.attrs.get("inputs") or None} | _threads(table)
    return f"gl.{kind}({trace}{'.model' if kind == 'profile' else ''}{_keywords(options)})"


def _keywords(options: Mapping[str, object]) -> str:
    return "".join(f", {name}={value!r}" for name, value in options.items() if value is not None)
