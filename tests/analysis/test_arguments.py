import ast
import inspect
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import graphlab as gl

PUBLIC = [getattr(module, name) for module in (gl.analysis, gl.plots) for name in module.__all__]
FIRST_PARAMETER = {
    function: next(iter(inspect.signature(function).parameters))
    for function in [*PUBLIC, gl.ablate, gl.blocked_by_placement]
}


def test_mixing_up_models_and_traces_says_which_is_wanted():
    trace = gl.run(gl.datasets.gates(), [])
    wrong = {"model": trace, "trace": trace.model}
    for function, first in FIRST_PARAMETER.items():
        if first in wrong:
            with pytest.raises(gl.UsageError, match=f"{function.__name__} takes a {first}"):
                function(wrong[first])
    assert gl.analysis.summary(model=trace.model).nodes == 23


def test_a_sample_takes_the_options_of_load():
    model = gl.datasets.load("two_towers", non_differentiable_rewrites=False)
    assert not gl.analysis.item(model).non_differentiable_rewrites


def test_only_functions_of_a_model_or_a_trace_are_checked_for_one():
    """A decorator on the wrong function refuses every call, or the wrong kind."""
    marked = [
        (node.name, ast.unparse(node.args.args[0].annotation), decorator.args[0].value)
        for path in Path(gl.__file__).parent.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        for decorator in getattr(node, "decorator_list", ())
        if ast.unparse(decorator).startswith("takes(")
    ]
    assert len(marked) > 20
    assert [name for name, annotated, checked in marked if annotated != checked] == []


@pytest.fixture(scope="module")
def columns():
    """Those of each analysis on the first sample. A table has the same ones even when empty."""
    return {}


@pytest.mark.parametrize("name", gl.datasets.names())
def test_every_analysis_answers_alike_on_every_sample(name, columns):
    trace = gl.run(gl.datasets.load(name))
    model = trace[0].model
    given = {
        "model": model,
        "trace": trace,
        "models": {"input": model},
        "supported": model.nodes.query("kind == 'op'")["op"].tail(1).tolist(),
        "names": model.roots["id"],
        "nodes": gl.analysis.removal_costs(model),
    }
    for function in set(gl.analysis.__all__) - {"implying_path"}:
        parameters = inspect.signature(getattr(gl.analysis, function)).parameters
        arguments = {key: given[key] for key in parameters if key in given}
        first, second = (getattr(gl.analysis, function)(**arguments) for _ in range(2))
        assert repr(first) == repr(second), function  # Asking changes nothing.
        if isinstance(first, pd.DataFrame):
            assert first.columns.tolist() == columns.setdefault(function, first.columns.tolist())
            if {"id", "name"} <= set(first.columns):
                known = first[first["id"].isin(model.nodes.index)]
                assert known["name"].tolist() == model.nodes["name"][known["id"]].tolist(), function


COUNTS = {
    "fan_in": lambda model, count: gl.datasets.gates(count),
    "depth": lambda model, count: gl.datasets.towers(depth=count),
    "batch_size": lambda model, count: gl.analysis.traffic(model, batch_size=count),
    "most": lambda model, count: gl.analysis.best_moves(model, most=count),
    "edge_budget": lambda model, count: gl.run(model, [], edge_budget=count),
}


@pytest.mark.parametrize("option", COUNTS)
def test_a_count_may_come_from_a_table_and_must_be_whole(option):
    model = gl.datasets.towers()
    COUNTS[option](model, np.int64(3))
    for wrong in ("3", 2.5, -1):
        with pytest.raises(gl.UsageError, match=f"{option} takes a whole number"):
            COUNTS[option](model, wrong)


def test_other_arguments_of_the_wrong_kind_are_named():
    trace = gl.run(gl.datasets.towers(), [])
    with pytest.raises(gl.UsageError, match="default_device takes"):
        gl.analysis.placement(trace.model, default_device=None)
    with pytest.raises(gl.UsageError, match="Steps go by number"):
        trace["model_pruner"]
    with pytest.raises(gl.UsageError, match="Edit takes a model"):
        gl.Edit(trace)
