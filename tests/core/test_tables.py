"""Tables behave alike in pandas 2 and 3."""

import pandas as pd
import pytest

import graphlab as gl
from graphlab.core.columns import TEXT
from graphlab.core.tables import sum_by

TABLES = {
    "nodes": lambda trace: trace.model.nodes,
    "edges": lambda trace: trace.model.edges,
    "roots": lambda trace: trace.model.roots,
    "steps": lambda trace: trace.steps,
    "decisions": lambda trace: trace.decisions,
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", TABLES)
def test_editing_a_table_changes_nothing_else(name):
    trace = gl.run(gl.datasets.load("frozen_dropout"))
    before, edited = TABLES[name](trace).copy(), TABLES[name](trace)
    for position in range(edited.shape[1]):
        edited.iloc[0, position] = edited.iloc[-1, position]
    edited["mine"] = 1
    assert not edited[before.columns].equals(before)
    pd.testing.assert_frame_equal(TABLES[name](trace), before)


def test_a_sum_with_an_unknown_part_is_unknown():
    table = pd.DataFrame({"a": [1, 2, 3, None], "b": [1, 2, 3, 4]}, dtype="Int64")
    groups = pd.Series(["x", "x", "y", "y"])
    assert sum_by(table, groups).to_dict("list") == {"a": [3, None], "b": [3, 7]}
    assert sum_by(table["a"], groups).tolist() == [3, pd.NA]


def test_text_keeps_its_gaps_and_compares_to_plain_booleans():
    column = pd.Series(["a", None, float("nan")], dtype=object).astype(TEXT)
    assert column.isna().tolist() == [False, True, True]
    assert (column == "a").dtype == bool
    assert gl.datasets.load("frozen_dropout").nodes["name"].dtype == TEXT
