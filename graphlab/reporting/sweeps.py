"""The page for a sweep's table."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from graphlab import plots
from graphlab.core.tables import records, sum_by
from graphlab.plots.comparisons import without_common_folder
from graphlab.reporting.figures import COUNTS, Row, code
from graphlab.reporting.findings import COMPARED, node_change
from graphlab.reporting.markup import drawable
from graphlab.reporting.pages import whole_page
from graphlab.support.errors import UsageError
from graphlab.support.version import __version__
from graphlab.support.wording import counted
from graphlab.sweeping import attached
from graphlab.sweeping.jobs import COLUMNS

_MOST_RUNS = 100_000
_TITLES = {
    "share": "nodes removed",
    "flops_before": "FLOPs before",
    "flops_after": "FLOPs after",
    "flops_share": "nodes with known FLOPs",
    "latency_after": "time after",
    "latency_ratio": "time ratio",
}
_ENDS = ("before", "after")
_FIGURES = [figure for figure in COUNTS if f"{figure.key}_after" in COLUMNS]
_COUNTS = [f"{figure.key}_{end}" for figure in _FIGURES for end in _ENDS]


def sweep_page(table: pd.DataFrame) -> str:
    if table.empty or not {"model", "pipeline", "status", "error", "safe", *_COUNTS} <= set(table):
        raise UsageError("report takes traces, or the table that gl.sweep returned.")
    reproduce = attached(table)
    figures = drawable(plots.sweep(table, figure) for figure in COMPARED)
    table = table.reindex(columns=list(COLUMNS))  # An earlier release's table has fewer.
    table = table.astype(dict.fromkeys(_COUNTS, "Int64"))  # CSV gives them back as floats.
    table["model"] = without_common_folder(table["model"])
    before = table["nodes_before"].where(table["nodes_before"] > 0)
    table["share"] = (1 - table["nodes_after"] / before).astype(float)

    failed = table[table["status"] != "ok"]
    ran = table[table["status"] == "ok"]
    # Sums are comparable only over the models on which every pipeline ran, if it ran at all.
    gaps = failed[failed["pipeline"].isin(ran["pipeline"])]
    common = ran[~ran["model"].isin(gaps["model"])]
    totals = _totals(table["pipeline"].unique().tolist(), ran, common)
    best = None
    if len(common):
        running = [total for total in totals if total["ran"]]
        best = min(running, key=lambda total: (total["after"]["nodes"], not total["safe"]))
    return whole_page(
        "sweep.html",
        graphlab=__version__,
        headline=_headline(best, len(failed), _speeds(ran)),
        tone="doubtful" if len(failed) or (best and not best["safe"]) else "neutral",
        findings=list(_findings(table, best, common["model"].nunique())),
        models=table["model"].nunique(),
        common=common["model"].nunique(),
        totals=totals,
        before=(best or totals[0])["before"],
        columns=[f for f in _FIGURES if f.is_always_shown or ran[f"{f.key}_before"].any()],
        figures=figures,
        runs=len(table),
        reproduce=reproduce,
        listing=_listing(pd.concat([failed, ran]).head(_MOST_RUNS)),
    )


def _totals(pipelines: list[str], ran: pd.DataFrame, common: pd.DataFrame) -> list[Row]:
    """A sum with an unknown part is unknown."""
    sums = sum_by(common[_COUNTS], common["pipeline"]).reindex(pipelines)
    unsafe, running = set(ran["pipeline"][~ran["safe"].astype(bool)]), set(ran["pipeline"])
    return [
        {"pipeline": pipeline, "safe": pipeline not in unsafe, "ran": pipeline in running}
        | {end: {f.key: row[f"{f.key}_{end}"] for f in _FIGURES} for end in _ENDS}
        for pipeline, row in zip(pipelines, records(sums), strict=True)
    ]


def _headline(best: Row | None, failures: int, speeds: str) -> str:
    clauses = []
    if best is not None:
        change = node_change(best["before"]["nodes"], best["after"]["nodes"])
        clauses.append(f"{change} in all" + ("" if best["safe"] else ", with unsafe options"))
    if speeds:
        clauses.append(speeds)
    if failures:
        clauses.append(f"{counted(failures, 'run')} failed")
    text = ", ".join([*clauses, "outputs not checked"])
    return text[0].upper() + text[1:]


def _speeds(ran: pd.DataFrame) -> str:
    counts = ran["speed"].value_counts()
    changes = [f"{counts[word]:,} {word}" for word in ("faster", "slower") if word in counts]
    changed = " and ".join(changes) or "none faster or slower"
    return f"{changed} of {counted(counts.sum(), 'timed run')}" if counts.sum() else ""


def _flops(ran: pd.DataFrame) -> Iterator[str]:
    known = ran[(ran["flops_share"] == 1) & (ran["counted_once"] == 0)]
    changes = (known["flops_after"] - known["flops_before"]).dropna()
    if len(changes):
        yield (
            f"All FLOPs are known in {len(changes):,} of {counted(len(ran), 'run')}. They fell in "
            f"{(changes < 0).sum():,} and rose in {(changes > 0).sum():,}."
        )


def _findings(table: pd.DataFrame, best: Row | None, common: int) -> Iterator[str]:
    ran, models = table[table["status"] == "ok"], counted(table["model"].nunique(), "model")
    has_rivals = table["pipeline"].nunique() > 1
    if failed := len(table) - len(ran):
        yield f"{failed:,} of {counted(len(table), 'run')} failed. The last table gives the errors."
    else:
        yield f"{counted(len(table), 'run')}, and no failure."
    if has_rivals:
        disagreeing = int((ran.groupby("model")["nodes_after"].nunique() > 1).sum())
        yield f"The pipelines leave different numbers of nodes on {disagreeing:,} of {models}."
    if best is not None:
        sentence = (
            f"Over the {counted(common, 'model')} in the sums, {code(best['pipeline'], 300)} "
            f"leaves {best['after']['nodes']:,} of {counted(best['before']['nodes'], 'node')}."
        )
        if has_rivals:
            sentence += " No other pipeline leaves fewer."
        yield sentence if best["safe"] else f"{sentence} It is unsafe: outputs may have changed."
    yield from _extremes(ran, has_rivals)
    yield from _flops(ran)


def _extremes(ran: pd.DataFrame, has_rivals: bool) -> Iterator[str]:
    """Name the models that lost the largest and the smallest share, each at its best."""
    ranked = ran.dropna(subset="share").astype({"safe": bool})
    ranked = ranked.sort_values(["share", "safe"], ascending=False, kind="stable")
    ranked = ranked.drop_duplicates("model")
    if ranked["share"].nunique() < 2:
        return
    for word, row in zip(("best", "worst"), records(ranked.iloc[[0, -1]]), strict=True):
        before, after = row["nodes_before"], row["nodes_after"]
        sentence = f"The {word} model is {code(row['model'])}: {node_change(before, after)}"
        sentence += f" ({before:,})" if before == after else f", from {before:,} to {after:,}"
        if has_rivals and before != after:
            sentence += f", with {code(row['pipeline'])}{'' if row['safe'] else ' (unsafe)'}"
        if ties := int((ranked["share"] == row["share"]).sum()) - 1:
            sentence += f". It ties with {counted(ties, 'other model')}"
        yield f"{sentence}."


def _listing(table: pd.DataFrame) -> dict[str, Any]:
    """Return the runs for listing.js, less the columns that say nothing."""
    kinds = {"model": "name", "pipeline": "name"}
    kinds |= {"nodes_before": "count", "nodes_after": "count", "share": "share"}
    if table["control_edges_before"].any() or table["control_edges_after"].any():
        kinds |= {"control_edges_before": "count", "control_edges_after": "count"}
    if table["flops_after"].notna().any():
        kinds |= {"flops_before": "large", "flops_after": "large", "flops_share": "share"}
    if table["speed"].notna().any():
        kinds |= {"latency_after": "seconds", "latency_ratio": "ratio", "speed": "word"}
    if (table["status"] != "ok").any():
        kinds["error"] = "error"
    return {
        "titles": [_TITLES.get(key, key.replace("_", " ")) for key in kinds],
        "kinds": list(kinds.values()),
        "rows": [list(row.values()) for row in records(table[list(kinds)])],
    }
