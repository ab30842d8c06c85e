"""A fused node is known by its main op, in the record and wherever it is shown."""

import re

import numpy as np
import onnx
import pytest

import graphlab as gl
from graphlab.drawing.history import as_known
from tests import corpus
from tests.drawing.pictures import Picture
from tests.widgets.test_advice import card_of
from tests.widgets.test_gestures import clicks, words

# The bias moves before the Reshape first, so the convolution passes through a new node.
LAYERS = """<ir_version: 10, opset_import: ["": 18]>
g (float[1,2,4,4] x) => (float[1,2,16] y) <int64[3] shape = {1, 2, 16}> {
    [conv] a = Conv(x, w)
    [norm] b = BatchNormalization(a, c, c, c, c)
    [flatten] d = Reshape(b, shape)
    [shift] y = Add(d, bias)
}"""


def with_weights(text, **shapes):
    model, rng = onnx.parser.parse_model(text), np.random.default_rng(0)
    for name, shape in shapes.items():
        value = rng.uniform(1, 2, shape).astype("f")
        model.graph.initializer.append(onnx.numpy_helper.from_array(value, name))
    return gl.load(model)


def folded_layers():
    return gl.run(with_weights(LAYERS, w=(2, 2, 1, 1), c=(2,), bias=(2, 1)), "fold_batch_norms")


@pytest.fixture(scope="module")
def trace():
    return folded_layers()


def known(model):
    """By op: the name that it is known by, and the ops that it absorbed."""
    graph = model.graph
    return {
        graph.op[node]: (graph.name_of(fusion.namesake), [part.op for part in fusion.absorbed])
        for node, fusion in graph.fusions.items()
        if graph.holds(node)
    }


def test_a_folded_layer_is_known_by_its_own_name_and_the_file_keeps_its_tensors(trace, tmp_path):
    assert known(trace.model) == {
        "Conv": ("conv", ["BatchNormalization", "Add"]),
        "Reshape": ("flatten", []),
    }
    assert known(trace[0].model) == {}
    saved = onnx.load(gl.save(trace.model, tmp_path / "m.onnx")).graph
    assert [(node.op_type, *node.output) for node in saved.node][-1] == ("Reshape", "y")


def test_the_map_keeps_the_layer_in_its_box_and_strikes_out_what_it_absorbed(trace):
    picture = Picture(gl.draw(trace)).check()
    assert picture.titles("gone") == ["norm", "shift"]
    assert picture["conv"].note == "Conv + BatchNormalization, …"
    assert len(picture.having("link", "data")) == 3
    assert Picture(gl.draw(trace.model)).titles() == ["x", "conv", "flatten", "y"]


def test_the_box_selects_the_node_that_does_its_work_at_each_step(trace):
    view = gl.widgets.GraphView(trace)
    view.handle_click("find:conv")
    assert trace.model.graph.op[view.session.state.node] == "Conv"
    assert trace.model.graph.holds(view.session.state.node)
    view.session.selection = "shift"  # The name that the Reshape has now.
    assert Picture(view._canvas.picture["svg"]).titles("selected") == ["flatten"]
    view.session.step = 0
    picture = Picture(view._canvas.picture["svg"])
    assert (picture.titles("selected"), picture["conv"].note[:4]) == (["shift"], "Conv")


def test_the_inspector_names_the_layer_and_what_it_absorbed(trace):
    [conv] = trace.model.nodes.query("op == 'Conv'").index
    card = words(card_of(trace, int(conv))._card)
    assert re.search(r"conv Conv .*Absorbed BatchNormalization norm ?, Add shift", card)
    assert trace.model.graph.name_of(conv) in card
    assert str(conv) in clicks(card_of(trace, "conv")._card, "node")
    assert "Removed" not in words(card_of(trace, "conv")._card)


def test_amounts_are_painted_on_the_box_of_the_layer(trace):
    assert Picture(gl.draw(trace, colour="flops"))["conv"].tint is not None


def test_what_fuse_makes_is_known_by_its_new_op():
    trace = gl.run(gl.datasets.load("onnx_decoder"), "simplify,set_opset(23),fuse")
    graph = trace.model.graph
    [node, *_] = trace.model.nodes.query("op == 'RMSNormalization'").index
    assert {"ReduceMean", "Sqrt"} <= {part.op for part in graph.fusions[node].absorbed}
    [box] = [b for b in Picture(gl.draw(trace, int(node))).boxes if "selected" in b.classes]
    assert (box.title, box.note[:14]) == ("RMSNormalization", "was ReduceMean")


def test_an_attention_that_is_put_into_an_if_stays_in_the_network():
    pipeline = "simplify,set_opset(23),fuse,skip_empty_attention"
    trace = gl.run(gl.datasets.load("onnx_decoder"), pipeline)
    graph = trace.model.graph
    assert all(graph.scope[node] == graph.scope[f.namesake] for node, f in graph.fusions.items())
    assert "Other functions" not in Picture(gl.draw(trace)).titles()
    [node, *_] = trace.model.nodes.query("op == 'If'").index
    assert "Softmax" in {part.op for part in graph.fusions[node].absorbed}
    [box] = [b for b in Picture(gl.draw(trace, int(node))).boxes if "selected" in b.classes]
    assert box.title != "If"


def test_next_change_goes_to_layers_before_their_weights(trace):
    view = gl.widgets.GraphView(gl.run(trace, "cleanup"))
    view.handle_click("change:1")
    assert trace.model.graph.op[view.session.state.node] == "Conv"


def test_products_that_are_joined_are_known_by_the_first():
    trace = gl.run(gl.datasets.load("onnx_decoder"), "simplify")
    graph, before = trace.model.graph, trace[0].model.nodes
    joined = [f for n, f in graph.fusions.items() if graph.holds(n) and graph.op[n] == "MatMul"]
    modules = [before["module"][part.node].rpartition(".")[2] for part in joined[0].parts]
    assert (joined[0].namesake, modules) == (
        joined[0].parts[0].node,
        ["q_proj", "k_proj", "v_proj"],
    )
    namesakes = [fusion.namesake for node, fusion in graph.fusions.items() if graph.holds(node)]
    assert len(set(namesakes)) == len(namesakes)


def test_a_node_that_stays_as_an_identity_lends_no_name():
    text = """<ir_version: 10, opset_import: ["": 18]>
    g (float[3,4] x) => (float[3,4] y) {
        [q] a = MatMul(x, u) [bias] b = Add(a, c) [k] d = MatMul(x, v) [v] e = MatMul(x, w)
        y = Max(b, d, e)
    }"""
    model = with_weights(text, u=(4, 4), v=(4, 4), w=(4, 4), c=(4,))
    result = gl.run(model, "simplify_arithmetic").model
    assert as_known(result.graph, result.graph.size).graph.ops.sum() == result.graph.ops.sum()
    assert [name for op, (name, _) in known(result).items() if op in ("MatMul", "Gemm")] == ["q"]


def test_every_convolution_of_a_public_model_keeps_its_name():
    trace = gl.run(gl.load(corpus.path("onnx/densenet121-light.onnx")), "inference,simplify")
    before, after = (
        set(step.model.nodes.query("op == 'Conv'").index) for step in (trace[0], trace[-1])
    )
    fusions = trace.model.graph.fusions
    assert before != after
    assert {fusions[node].namesake if node in fusions else node for node in after} == before
