"""The HTML and Markdown forms of a report.

To add a section, write its function and template, and list it in SECTIONS. A section is the same
for one run as for several: tables get a column a run, and what cannot share one stands apart.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from graphlab import plots
from graphlab.drawing import draw_for_report
from graphlab.pipeline.trace import Trace
from graphlab.plots.browser import PLOT_STYLE, plotly_script
from graphlab.plots.theme import Figure
from graphlab.reporting import fates
from graphlab.reporting.figures import Row, figures_of
from graphlab.reporting.markup import drawable, render
from graphlab.reporting.performance import PerformanceRecord
from graphlab.reporting.results import Report, Results
from graphlab.support.wording import byte_size

MOST_DRAWN = 6  # Runs of a comparison that get a map and plots of their own.
_MOST_OPS = 15


def page(report: Report) -> str:
    return whole_page(
        "report.html",
        **report.results,
        figures=figures_of(report.runs),
        maps=[draw_for_report(trace) for trace in report.traces[:MOST_DRAWN]],
        sections=sections(report),
    )


def summary(results: Results) -> str:
    return render(__package__, "summary.md", **results, figures=figures_of(results["runs"]))


def whole_page(template: str, **values: object) -> str:
    return render(__package__, template, plotly=plotly_script(), plot_style=PLOT_STYLE, **values)


class Section(NamedTuple):
    anchor: str
    title: str
    template: str  # In templates/sections. It sees the results, and `section.values`.
    values: dict[str, Any]


def sections(report: Report) -> list[Section]:
    return [section for build in SECTIONS if (section := build(report))]


def _findings(report: Report) -> Section | None:
    """A single run has its findings on the first screen."""
    if not report.is_comparison:
        return None
    first, *others = (run["findings"] for run in report.runs)
    shared = [finding for finding in first if all(finding in found for found in others)]
    return Section("findings", "Findings", "findings.html", {"shared": shared})


def _warnings(report: Report) -> Section | None:
    runs_of: dict[str, list[int]] = {}
    for number, run in enumerate(report.runs, 1):
        for warning in run["warnings"]:
            runs_of.setdefault(warning, []).append(number)
    return Section("warnings", "Warnings", "warnings.html", {"of": runs_of}) if runs_of else None


def _steps(report: Report) -> Section:
    figures = [f for f in figures_of(report.runs) if f.is_shown_by_step(report.runs[0]["steps"])]
    if report.is_comparison:
        figures = [figure for figure in figures if figure.key in ("nodes", "control_edges")]
    return Section("steps", "Steps", "steps.html", {"figures": figures})


def _verification(report: Report) -> Section | None:
    if not any(run["verification"] for run in report.runs):
        return None
    return Section("verification", "Verification", "verification.html", {})


def _speed(report: Report) -> Section | None:
    tables = [found.benchmark for found in report.performances if found.benchmark is not None]
    if not tables:
        return None
    latency = [] if report.is_comparison else drawable(map(plots.latency, tables))
    return Section("speed", "Speed", "speed.html", {"latency": latency})


def _tuning(report: Report) -> Section | None:
    is_tuned = any(run["tuning"] for run in report.runs)
    return Section("tuning", "Tuning", "tuning.html", {}) if is_tuned else None


def _pieces(report: Report) -> Section | None:
    if (pieces := report.pieces) is None:
        return None
    crossings = sorted(report.results["split"]["crossings"], key=lambda row: -(row["bytes"] or 0))
    values = {
        "rows": pieces.readable_table().to_dict("records"),
        "figures": ["nodes", "time", "weights", "memory", "received"],
        "crossings": [row | {"size": byte_size(row["bytes"])} for row in crossings[:_MOST_OPS]],
        "map": draw_for_report(pieces),
    }
    return Section("pieces", "Pieces", "pieces.html", values)


def _costs(report: Report) -> Section | None:
    def figures(found: PerformanceRecord) -> Iterator[Figure]:
        costs, totals = found.result.table, found.result.totals
        tables = [
            table for table in (found.profile, costs if totals.flops else None) if table is not None
        ]
        yield from map(plots.cost_by_op, tables)
        if not report.is_comparison:
            yield from map(plots.cost_by_scope, tables[:1])
            # The curve lacks the nodes at which a tensor of unknown size is alive.
            if costs is not None and costs["live_bytes"].eq(totals.peak_bytes or -1).any():
                yield plots.memory_curve(costs)

    by_run = [drawable(figures(found)) for found in report.performances[:MOST_DRAWN]]
    if not (any(by_run) or any(run["costs"]["notes"] for run in report.runs)):
        return None
    return Section("costs", "Costs", "costs.html", {"by_run": by_run})


def _schedule(report: Report) -> Section | None:
    by_run = [
        []
        if found.schedule is None
        else drawable([plots.timeline(found.schedule, before=found.schedule_before)])
        for found in report.performances[:MOST_DRAWN]
    ]
    if not any(by_run):
        return None
    assumptions = next(run["schedule"]["assumptions"] for run in report.runs if run["schedule"])
    values = {"by_run": by_run, "assumptions": assumptions}
    return Section("schedule", "Estimated schedule", "schedule.html", values)


def _shrinkage(report: Report) -> Section | None:
    if not report.is_comparison:
        [trace] = report.traces
        figures = [plots.nodes_by_step(trace), plots.nodes_by_op(trace)]
        return _plots("ops", "Ops", figures)
    ends = _side_by_side(report.runs, "ops", ("op",), "after")
    before = {(row["op"],): row["before"] for row in report.runs[0]["ops"]}
    rows = [(op, before.get((op,), 0), counts) for (op,), counts in ends.items()]
    changed = [row for row in rows if set(row[2]) != {row[1]}]
    # First the types on which the pipelines disagree, then those that lost most.
    changed.sort(key=lambda row: (min(row[2]) - max(row[2]), min(row[2]) - row[1]))
    values = {"rows": changed[:_MOST_OPS], "changed": len(changed)}
    return Section("ops", "Ops", "ops.html", values) if changed else None


def _control_edges(report: Report) -> Section | None:
    if not report.has("control_edges"):
        return None
    if report.is_comparison:
        return _plots_by_run("control-edges", "Control edges", report, plots.control_edges_by_step)
    [trace] = report.traces
    of_result = [plots.fan_in_out(trace.model), plots.worst_offenders(trace.model)]
    return _plots("control-edges", "Control edges", [plots.control_edges_by_step(trace)], of_result)


def _devices(report: Report) -> Section | None:
    if not (report.has("cross_device_edges") or report.has("transfers")):
        return None
    if report.is_comparison:
        return _plots_by_run("devices", "Devices", report, plots.transfers_by_step)
    [trace], [run] = report.traces, report.runs
    model, of_result = trace.model, []
    if run["steps"][-1]["transfers"]:
        sizes = plots.device_matrix(model, "bytes", batch_size=report.results["batch_size"])
        of_result = [plots.device_matrix(model), sizes, plots.device_flow(model)]
    by_step = [plots.device_load(trace), plots.transfers_by_step(trace)]
    return _plots("devices", "Devices", by_step, of_result)


def _reasons(report: Report) -> Section | None:
    rows = _side_by_side(report.runs, "reasons", ("action", "pass", "reason", "sentence"), "nodes")
    ranked = sorted(rows.items(), key=lambda row: (row[0][0] == "kept", -max(row[1])))
    return Section("reasons", "Reasons", "reasons.html", {"rows": ranked}) if rows else None


def _every_node(report: Report) -> Section:
    values = fates.fates(report.traces)._asdict() | {"limit": fates.MOST_ROWS}
    return Section("nodes", "Every node", "nodes.html", values)


def _reproduction(report: Report) -> Section:
    return Section("reproduce", "To reproduce", "reproduce.html", {})


SECTIONS: tuple[Callable[[Report], Section | None], ...] = (
    _findings,
    _warnings,
    _tuning,
    _pieces,
    _steps,
    _verification,
    _speed,
    _costs,
    _shrinkage,
    _control_edges,
    _devices,
    _schedule,
    _reasons,
    _every_node,
    _reproduction,
)


def _plots(
    anchor: str, title: str, by_step: Iterable[Figure], of_result: Iterable[Figure] = ()
) -> Section | None:
    values = {"by_step": drawable(by_step), "of_result": drawable(of_result)}
    return Section(anchor, title, "plots.html", values) if any(values.values()) else None


def _plots_by_run(
    anchor: str, title: str, report: Report, plot: Callable[[Trace], Figure]
) -> Section:
    """The plots share a scale, so that bars of equal length mean the same."""
    figures = [plot(trace) for trace in report.traces[:MOST_DRAWN]]
    end = max((figure.layout.xaxis.range[1] for figure in figures if figure.data), default=0)
    by_run = [drawable([figure.update_xaxes(range=[0, end], dtick=None)]) for figure in figures]
    return Section(anchor, title, "plots_by_run.html", {"by_run": by_run})


def _side_by_side(
    runs: Sequence[Row], table: str, keys: Sequence[str], value: str
) -> dict[tuple[str, ...], list[int]]:
    """Join one table of every run on its keys. A run that lacks a row counts none."""
    counts = [
        Counter({tuple(row[key] for key in keys): row[value] for row in run[table]}) for run in runs
    ]
    return {key: [of_run[key] for of_run in counts] for found in counts for key in found}
