"""What the inspector says of a node's outputs, and of nodes that passes add and replace."""

import numpy as np

import graphlab as gl
from tests import corpus, graphs
from tests.widgets.test_advice import card_of
from tests.widgets.test_gestures import clicks, words


def test_outputs_show_their_types_and_how_many_are_left_out():
    text = "x = Placeholder(shape=(10, 3)); parts = Unpack(x, num=10)"
    model = graphs.model(text)
    assert "120 B" in words(card_of(model, "x")._card)
    assert "and 2 more" in words(card_of(model, "parts")._card)


def test_infer_shapes_asks_tensorflow():
    text = "x = Placeholder(shape=(4, 4)); y = MatrixDiagPart(x)"
    view = card_of(graphs.model(text), "y")
    assert clicks(view._card, "infer")
    view.handle_click("infer:")
    assert view.session.status.text == ""
    assert "16 B" in words(view._card)
    assert not clicks(view._card, "infer")


def test_history_says_how_a_node_relates_to_its_target():
    model = graphs.model("x = Placeholder(); i = Identity(x); y = Neg(i)")
    assert "Its readers now read x" in words(card_of(gl.run(model, "model_pruner"), "i")._card)


def test_a_row_that_no_step_holds_can_be_inspected():
    trace = gl.run(gl.load(corpus.path("onnx/basic-pitch.onnx")), "simplify")
    rows = np.arange(trace.model.graph.size)
    held = np.concatenate([np.flatnonzero(step.model.graph.alive) for step in trace])
    view = gl.widgets.Inspector(trace)
    never = np.setdiff1d(rows, held).tolist()
    assert never
    for node in never:
        view.session.selection = node
        assert view.session.status.detail == ""
        assert "In no step's graph" in words(view._card)
