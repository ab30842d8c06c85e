import re

import pandas as pd
import pytest

import graphlab as gl
from graphlab.reporting.spreadsheets import write_table
from graphlab.sweeping.jobs import COLUMNS


def sweep_table(*runs):
    """A run is a model, a pipeline, and the nodes before and after; or the first two, failed."""
    rows = [
        {"model": model, "pipeline": pipeline, "status": "error", "error": "It broke."}
        if not nodes
        else dict.fromkeys(COLUMNS, 0)
        | {"model": model, "pipeline": pipeline, "status": "ok", "error": None, "format": "onnx"}
        | {"speed": None}
        | {"safe": pipeline != "rash", "nodes_before": nodes[0], "nodes_after": nodes[1]}
        for model, pipeline, *nodes in runs
    ]
    return pd.DataFrame(rows, columns=list(COLUMNS), dtype=object).astype(COLUMNS)


TABLE = sweep_table(
    ("zoo/a.pb", "mild", 1000, 999),
    ("zoo/a.pb", "rash", 1000, 1),
    ("zoo/b.pb", "mild", 10, 30),
    ("zoo/b.pb", "rash"),
)


def words(table, folder):
    page = gl.report(table, folder / "r.html").read_text().split("<main>")[1].split("<script")[0]
    return " ".join(re.sub("<[^>]+>", " ", page).split())


def test_sums_cover_only_the_models_on_which_every_pipeline_ran(tmp_path):
    text = words(TABLE, tmp_path)
    assert "1 of 4 runs failed." in text
    assert "different numbers of nodes on 1 of 2 models" in text
    assert "rash leaves 1 of 1,000 nodes. No other pipeline leaves fewer. It is unsafe" in text
    assert "1 mild 999 \N{MINUS SIGN}0.1% " in text
    assert "Over 99% fewer nodes in all, with unsafe options, 1 run failed" in text


def test_the_best_and_the_worst_model_are_named(tmp_path):
    text = words(TABLE, tmp_path)
    assert "best model is a.pb : over 99% fewer nodes, from 1,000 to 1, with rash (unsafe)" in text
    assert "worst model is b.pb : 200% more nodes, from 10 to 30, with mild" in text


def test_where_every_run_failed_the_sums_are_unknown(tmp_path):
    assert "before unknown 1 mild failed on every model unknown" in words(
        sweep_table(("a.pb", "mild")), tmp_path
    )


def test_a_pipeline_that_always_fails_does_not_cost_the_others_their_sums(tmp_path):
    text = words(sweep_table(("a.pb", "broken"), ("a.pb", "mild", 10, 5)), tmp_path)
    assert "before 10 1 broken failed on every model unknown 2 mild 5" in text


def test_a_table_read_back_from_csv_gives_the_same_report(tmp_path):
    write_table(TABLE, tmp_path / "t.csv")
    assert words(pd.read_csv(tmp_path / "t.csv"), tmp_path) == words(TABLE, tmp_path)


def test_the_plot_shows_an_error_as_a_gap_and_rounds_nothing_to_none_or_all():
    figure = gl.plots.sweep(TABLE)
    assert list(figure.layout.yaxis.ticktext) == ["b.pb", "a.pb"]
    assert list(map(list, figure.data[0].text)) == [
        ["\N{MINUS SIGN}200%", ""],
        ["&lt;1%", "&gt;99%"],
    ]


def test_the_comparing_plots_name_a_wrong_argument():
    trace = gl.run(gl.datasets.gates(), [])
    for plot, *arguments in (
        (gl.plots.sweep, trace),
        (gl.plots.sweep, TABLE, "node"),
        (gl.plots.compare, [trace]),
        (gl.plots.compare, {"a": trace}, "status"),
    ):
        with pytest.raises(gl.UsageError, match="takes"):
            plot(*arguments)
