"""A verdict stays with its steps, in every view and export."""

import pytest

import graphlab as gl
from graphlab.support.notes import code_of
from tests.widgets.gestures import onnx_model, save, words

MODEL = """(float[4] x) => (float[4] y) {
    [relu] a = Relu(x)
    [same] b = Identity(a)
    [neg] y = Neg(b)
}"""


@gl.rule(gl.ops.Relu)
def drop_relu(op, match):
    """It is wrong."""
    return op.x


@pytest.fixture
def ex(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return gl.explore(onnx_model(MODEL))


def reported(ex, what="report"):
    save(ex, what, "report.json", replace=True)
    runs = gl.read_results("report.json")["runs"]
    return [run["headline"].partition("outputs ")[2].partition(";")[0] for run in runs]


def test_a_difference_outlasts_later_passes_and_branches(ex):
    ex.apply(drop_relu)
    ex.verify()
    for pipeline in ("cleanup", "prune_unreachable"):
        ex.step = 1
        ex.apply(pipeline)
        assert reported(ex) == ["differ"]
        assert "outputs differ" in words(ex.children[0]._headline)
        save(ex, "model", "out.onnx", replace=True)
        assert list(map(code_of, ex.notice.warnings)) == ["outputs_differ"]
    ex.step = 0
    save(ex, "model", "out.onnx", replace=True)
    assert ex.notice.warnings == ()


def test_each_branch_is_reported_with_its_verdict(ex):
    for pipeline in (drop_relu, "model_pruner"):
        ex.step = 0
        ex.apply(pipeline)
        ex.verify()
    assert reported(ex, "report on every branch") == ["differ", "equal"]


def test_equal_does_not_reach_past_the_steps_that_were_verified(ex):
    ex.apply("model_pruner")
    ex.verify()
    ex.apply("debug_stripper")  # It changes nothing.
    assert reported(ex) == ["equal"]
    ex.apply(drop_relu)
    assert reported(ex) == ["not confirmed"]
    assert "Saved /" in save(ex, "report", "report.html")
