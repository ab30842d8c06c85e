"""The inspector's advice, followed as a user would: by its buttons."""

import html
import re

import numpy as np
import pytest

import graphlab as gl
from graphlab.widgets import inspector
from graphlab.widgets.inspector import advise
from tests import corpus, graphs
from tests.widgets.gestures import onnx_model


def card_of(trace, node):
    view = gl.widgets.Inspector(trace)
    view.session.selection = node
    return view


def follow_all(trace, nodes):
    """Press each button on each node's card. Return every remedy and dead end that was shown."""
    view, shown = gl.widgets.Inspector(trace), []
    session = view.session
    for node in nodes:
        session.selection = node
        start, advice = session.state, view._advice
        buttons = re.findall(r'data-click="(free:[^"]*)"', view._card.html)
        assert len(buttons) == len(advice.remedies)
        for button in buttons:
            view.handle_click(html.unescape(button))
            assert session.status.text == ""
            assert node not in session.model.nodes.index, (session.selection, session.code())
            session.state = start
        shown += [remedy.sentence for remedy in advice.remedies] + advice.dead_ends
    return shown


def held_nodes(trace):
    decisions = trace.decisions.query("action == 'kept' and reason != 'reachable'")
    return decisions[decisions["id"].isin(trace.model.nodes.index)]


def test_every_piece_of_advice_on_a_saved_model_frees_its_node():
    model = gl.datasets.load("keras_classifier")
    trace = gl.run(model, "model_pruner,dependency_optimizer")
    nodes = held_nodes(trace).query("op in ('Identity', 'NoOp')")["id"].unique().tolist()
    nodes += trace.model.nodes.index[::25].tolist()
    shown = "\n".join(follow_all(trace, nodes))
    for kind in ("which is unsafe", "gets past `feeds_result`"):
        assert kind in shown


def test_advice_on_a_public_saved_model():
    trace = gl.run(gl.load(corpus.path("savedmodel/keras-lstm")), "cleanup")
    held = held_nodes(trace).query("op == 'Identity'")["id"].unique()
    shown = follow_all(trace, np.random.default_rng(0).choice(held, 6, replace=False).tolist())
    assert any("feeds_result" in sentence for sentence in shown)


def test_a_node_that_only_training_needs_goes_with_the_training_roots():
    model = gl.load(gl.datasets.path("queue_training"), fetch="loss")
    node = int(model.nodes.query("name == 'summaries/logits/bias'").index[0])
    assert "Only training needs it" in follow_all(gl.run(model, []), [node])[0]


def test_a_node_that_one_fetch_needs_goes_with_that_fetch():
    text = "x = Placeholder(); a = Neg(x); y = Neg(a); z = Square(x); dead = Neg(x)"
    trace = gl.run(graphs.model(text, fetch=["y", "z"]), [])
    ids = trace.model.nodes.reset_index().set_index("name")["id"]
    assert follow_all(trace, [int(ids["x"])]) == []
    assert "without that fetch" in follow_all(trace, [int(ids["a"])])[0]
    assert follow_all(trace, [int(ids["dead"])]) == ["`prune_unreachable` removes it."]


def test_on_a_large_graph_advice_waits_for_a_click(monkeypatch):
    monkeypatch.setattr(inspector, "_ADVISED_AT_ONCE", 5)
    view = card_of(gl.run(gl.datasets.gates(3, 3), "model_pruner"), "gate_0/gate")
    assert "free:" not in view._card.html
    view.handle_click("advise:")
    assert "free:" in view._card.html


@pytest.mark.parametrize("consumers", [9, 450])
def test_every_neighbour_can_be_listed(consumers):
    text = "x = Placeholder(); " + "; ".join(f"y{n} = Neg(x)" for n in range(consumers))
    view, seen = card_of(graphs.model(text), "x"), set()
    while more := re.search(r'data-click="(more:[^"]*)">[0-9]+ more', view._card.html):
        view.handle_click(more[1])
        seen |= set(re.findall(r">(y[0-9]+)<", view._card.html))
    assert len(seen) == consumers


def test_a_node_that_a_trial_folds_has_a_remedy():
    text = """(float[600, 600] x) => (float[600, 600] y) <int64[2] s = {600, 600}> {
        [fill] w = ConstantOfShape(s)
        y = MatMul(x, w) }"""
    trace = gl.run(onnx_model(text), "fold_constants")
    [remedy] = advise(trace, trace.model.nodes.query("name == 'fill'").index[0]).remedies
    assert "ConstantOfShape" not in set(gl.run(trace, remedy.passes).model.nodes["op"])


def test_freezing_is_offered_only_once_it_was_tried_and_says_what_is_lost():
    model = gl.load(corpus.path("savedmodel/half-plus-two-tf2"))
    served = gl.run(model, "drop_training_roots,prune_unreachable").model.nodes
    node = int(served.query("op == 'ReadVariableOp' and function.str.contains('predict')").index[0])
    view = card_of(gl.run(model, []), node)
    assert not view._advice.is_whole and "inference" not in [
        r.passes for r in view._advice.remedies
    ]
    view.handle_click("advise:")
    [remedy] = [remedy for remedy in view._advice.remedies if remedy.passes == "inference"]
    assert "only through a signature" in remedy.sentence
    view.handle_click(f"free:{node}:{remedy.sentence}")
    assert "ReadVariableOp" not in set(view.session.model.nodes["op"])
