"""The step that the explorer offers, which follows from the model and the work on it."""

import pytest

import graphlab as gl
from graphlab.widgets import session
from graphlab.widgets.next_step import next_step
from tests import corpus, graphs
from tests.widgets.gestures import onnx_model


def take(ex, label):
    assert next_step(ex).label == label
    ex.children[0].handle_click(f"next:{label}")
    assert ex.status.text == ""


@pytest.mark.parametrize(
    ("sample", "label"),
    [
        ("keras_classifier", "Freeze and simplify"),
        ("dropout_checkpoint", "Choose the outputs"),
        ("two_towers", "Clean up"),
        ("frozen_dropout", "Simplify"),
        ("tflite_classifier", "Simplify"),
        ("torch_decoder", "Simplify"),
    ],
)
def test_the_first_step_follows_from_what_the_model_holds(sample, label):
    explorer = session.Session()
    explorer.load(sample)
    assert next_step(explorer).label == label


def test_a_change_is_verified_before_tuning_and_a_late_click_does_nothing(monkeypatch):
    ex = gl.explore(onnx_model("(float[2] x) => (float[2] y) { i = Identity(x) y = Neg(i) }"))
    take(ex, "Simplify")
    ex.children[0].handle_click("next:Simplify")
    assert (ex.trace.pipeline, ex.verification) == ("simplify", None)
    ex.step = 0
    take(ex, "Verify")
    monkeypatch.setattr(session, "tune", lambda trace, **_: gl.run(trace, "cleanup"))
    take(ex, "Make it faster")
    assert (ex.tab, [trace.pipeline for trace in ex.branches]) == ("Speed", ["simplify,cleanup"])


def test_a_training_graph_that_is_clean_is_exported_and_not_tuned():
    ex = gl.explore(graphs.model("v = VariableV2(); y = Neg(v)", fetch="y"))
    take(ex, "Clean up")
    take(ex, "Export")
    assert ex.tab == "Export"


def test_a_model_that_does_not_run_is_exported_and_not_tuned():
    ex = gl.explore(graphs.model("x = Placeholder(); y = NoSuchOp(x)", fetch="y"))
    for label in ("Simplify", "Verify", "Export"):
        take(ex, label)


def test_a_difference_leads_to_its_step_and_node():
    @gl.rule(gl.ops.Neg)
    def wrongly(op, match):
        """It is no identity."""
        return op.x

    ex = gl.explore(onnx_model("(float[2] x) => (float[2] y) { [neg] n = Neg(x) y = Sin(n) }"))
    ex.apply([wrongly, "cleanup"])
    take(ex, "Verify")
    take(ex, "Find the cause")
    assert (ex.step, ex.selection, ex.tab) == (1, "neg", "Graph")


@pytest.mark.full
@pytest.mark.parametrize(
    "entry", corpus.entries("graphdef", "metagraph", "savedmodel", "onnx", "tflite")
)
def test_the_first_step_of_a_public_model_can_be_taken(entry):
    explorer = session.Session()
    explorer.load(entry["path"])
    first = next_step(explorer)
    first.take()
    assert first.tab != "Graph" or next_step(explorer).label != first.label
