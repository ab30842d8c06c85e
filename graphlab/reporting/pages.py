"""The HTML and Markdown forms of a report."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
from jinja2.utils import htmlsafe_json_dumps

from graphlab import plots
from graphlab.core.tables import records
from graphlab.pipeline.trace import Trace
from graphlab.plots.browser import PLOT_STYLE, plain_figure, plotly_script
from graphlab.plots.comparisons import without_common_folder
from graphlab.reporting import tallies
from graphlab.reporting.findings import COMPARED
from graphlab.reporting.markup import render
from graphlab.reporting.results import Results
from graphlab.support.errors import UsageError
from graphlab.support.version import __version__
from graphlab.support.wording import shorten
from graphlab.sweeping.jobs import COLUMNS

_MOST_ROWS = 10_000
_MOST_ROW_BYTES = 3_000_000  # With plotly's 5 MB, a page stays under 10 MB.
_LONGEST_CELL = 400
_DECISION_COLUMNS = ["step", "pass", "name", "function", "op", "action", "reason", "target"]


def page(results: Results, traces: Mapping[str, Trace]) -> str:
    compared = [
        plain_figure(plots.compare(traces, figure))
        for figure in COMPARED
        if len({run["steps"][-1][figure] for run in results["runs"]}) > 1
    ]
    details = []
    for trace in traces.values():
        listing, total = _decisions(
            trace, _MOST_ROWS // len(traces), _MOST_ROW_BYTES // len(traces)
        )
        figures = _figures(trace, results["batch_size"])
        details.append({"figures": figures, "decisions": listing, "decision_count": total})
    return _page("report.html", **results, details=details, compared=compared)


def summary(results: Results) -> str:
    return render(__package__, "summary.md", **results)


def sweep_page(table: pd.DataFrame) -> str:
    if table.empty or not set(COLUMNS) <= set(table):
        raise UsageError("report takes traces, or the table that gl.sweep returned.")
    ran = table[table["status"] == "ok"]
    # Sums are comparable only over the models on which every pipeline ran.
    common = ran[~ran["model"].isin(table["model"][table["status"] != "ok"])]
    figures = ["nodes_before", "nodes_after", "control_edges_before", "control_edges_after"]
    totals = common.groupby("pipeline")[figures].sum().reindex(table["pipeline"].unique())
    totals = totals.astype("Int64").reset_index()
    totals["safe"] = ~totals["pipeline"].isin(ran["pipeline"][~ran["safe"].astype(bool)])
    shown = [plots.sweep(table, figure) for figure in COMPARED]
    table = table.astype(dict.fromkeys(figures, "Int64"))  # CSV gives them back as floats.
    table["model"] = without_common_folder(table["model"])
    columns = ["model", "pipeline", *figures, "error"]
    return _page(
        "sweep.html",
        graphlab=__version__,
        jobs=len(table),
        failed=len(table) - len(ran),
        models=table["model"].nunique(),
        common=common["model"].nunique(),
        disagreeing=int((ran.groupby("model")["nodes_after"].nunique() > 1).sum()),
        totals=records(totals),
        figures=[plain_figure(figure) for figure in shown if figure.data],
        listing=_listing(table.sort_values("status", kind="stable")[columns], _MOST_ROW_BYTES),
    )


def _page(template: str, **values: object) -> str:
    return render(__package__, template, plotly=plotly_script(), plot_style=PLOT_STYLE, **values)


def _figures(trace: Trace, batch_size: int | None) -> dict[str, list[dict[str, Any]]]:
    """Return the plots that have something to draw, by subject."""
    model, steps = trace.model, trace.steps
    shrinkage = [plots.nodes_by_step(trace), plots.nodes_by_op(trace), plots.name_scopes(trace)]
    control, devices = [], []
    if steps["control_edges"].any():
        control = [plots.control_edges_by_step(trace)]
        control += [plots.fan_in_out(model), plots.worst_offenders(model)]
    if len((load := plots.device_load(trace)).data) > 2:  # Bars for two devices, and the totals.
        devices = [load, plots.transfers_by_step(trace)]
    if steps["transfers"].iloc[-1]:
        sizes = plots.device_matrix(model, "bytes", batch_size=batch_size)
        devices += [plots.device_matrix(model), sizes, plots.device_flow(model)]
    subjects = {"Nodes": shrinkage, "Control edges": control, "Devices": devices}
    return {
        subject: drawn
        for subject, figures in subjects.items()
        if (drawn := [plain_figure(figure) for figure in figures if figure.data])
    }


def _decisions(trace: Trace, most: int, most_bytes: int) -> tuple[dict[str, list[Any]], int]:
    """Where long names do not fit, sample again: cutting the list would drop the later steps."""
    while True:
        decisions, total = tallies.sample(trace, most)
        listing = _listing(decisions[_DECISION_COLUMNS], most_bytes)
        if len(listing["rows"]) == len(decisions):
            return listing, total
        most = len(listing["rows"]) * 9 // 10


def _listing(table: pd.DataFrame, most_bytes: int) -> dict[str, list[Any]]:
    """Return rows for the page's search box, cut to fit, less the columns that are empty."""
    table = table.loc[:, (table.notna() & (table.astype("str") != "")).any()]
    rows, size = [], 0
    for record in records(table.head(_MOST_ROWS)):
        row = [shorten(v, _LONGEST_CELL) if isinstance(v, str) else v for v in record.values()]
        if (size := size + len(htmlsafe_json_dumps(row)) + 2) > most_bytes:
            break
        rows.append(row)
    return {
        "columns": [column.replace("_", " ") for column in table.columns],
        "is_number": [pd.api.types.is_integer_dtype(kind) for kind in table.dtypes],
        "rows": rows,
    }
