"""The map as a view of a session. tests/browser/test_map.py has the gestures themselves."""

import json
import re

import pytest

import graphlab as gl
from tests import graphs
from tests.drawing.pictures import Picture

HUB = "x = Placeholder();" + ";".join(f"y{n} = Neg(x)" for n in range(2000))


def seen(view):
    assert view.session.status.text == ""
    return Picture(view._canvas.picture["svg"]).check()


def places(view):
    return {box.key: box.rect for box in seen(view).boxes}


@pytest.mark.parametrize("sample", ["two_towers", "keras_classifier", "onnx_branches"])
def test_boxes_keep_their_places_through_the_timeline(sample):
    view = gl.widgets.GraphView(gl.run(gl.datasets.load(sample), "inline_functions,cleanup"))
    view.handle_click("change:1")
    last, pictures = places(view), set()
    for step in view.session.trace:
        view.session.step = step.index
        assert places(view) == last
        pictures.add(view._canvas.picture["svg"])
    assert len(pictures) > 2


def test_a_pass_moves_no_box_and_one_that_adds_nodes_closes_none():
    view = gl.widgets.GraphView(gl.datasets.load("keras_classifier"))
    view.handle_click(f"toggle:{seen(view)['Saving'].key}")
    before = places(view)
    view.session.apply("model_pruner")
    assert places(view) == before
    view.session.apply("inline_functions")
    assert "open" in seen(view)["Saving"].classes


def test_a_node_that_went_earlier_is_faded_and_not_counted_as_a_change():
    model = graphs.model("x = Placeholder(); i = Identity(x); y = Neg(i)")
    view = gl.widgets.GraphView(gl.run(model, "model_pruner,prune_unreachable"))
    view.session.selection = "i"
    assert view._canvas.picture["changes"] == 1
    view.session.step = 2
    assert view._canvas.picture["changes"] == 0
    assert seen(view)["i"].classes >= {"gone", "selected"}


def test_next_change_visits_each_changed_node_and_comes_round():
    model = graphs.model("x = Placeholder(); i = Identity(x); j = Identity(i); y = Neg(j)")
    view, visited = gl.widgets.GraphView(gl.run(model, "model_pruner")), []
    for direction in (1, 1, 1, -1):
        view.handle_click(f"change:{direction}")
        visited.append(view.session.selection)
    assert visited == ["i", "j", "i", "j"]


def test_the_badge_for_hidden_neighbours_covers_no_box():
    view = gl.widgets.GraphView(gl.datasets.load("onnx_decoder"))
    badges = 0
    for node in view.session.model.nodes.index[::9]:
        view.session.selection = int(node)
        picture = seen(view)
        closed = [box.rect for box in picture.boxes if "open" not in box.classes]
        for badge in picture.having("more"):
            left, middle = map(float, re.findall(r"-?[\d.]+", badge.get("transform")))
            right, badges = left + float(badge[0].get("width")), badges + 1
            assert not any(
                x < right and left < x + w and y < middle < y + h for x, y, w, h in closed
            )
    assert badges


def test_every_consumer_of_a_hub_can_be_reached():
    view = gl.widgets.GraphView(graphs.model(HUB))
    view.session.selection = "x"
    assert seen(view).texts("more") == ["2,000 more consumers"]
    view.handle_click("more:consumer")
    names = [row["name"] for row in view._canvas.listing["rows"]]
    while (start := view._canvas.listing["next"]) is not None:
        view.handle_click(f"page:{start}")
        names += [row["name"] for row in view._canvas.listing["rows"]]
    assert names == [f"y{n}" for n in range(2000)]
    view.handle_click(f"go:{view._canvas.listing['rows'][-1]['node']}")
    assert seen(view).titles("selected") == ["y1999"]


def test_what_is_sent_stays_bounded_however_much_is_opened():
    view = gl.widgets.GraphView(graphs.model(HUB))
    for n in range(0, 2000, 50):
        view.session.selection = f"y{n}"
    assert seen(view).titles("selected") == ["y1950"]
    assert len(json.dumps(view._canvas.picture)) < 400_000


def test_search_puts_the_exact_name_first_and_finds_ops():
    view = gl.widgets.GraphView(graphs.model("a/neg = Placeholder(); b = Neg(a/neg); neg = Abs(b)"))
    view.handle_click("find:NEG")
    assert [row["name"] for row in view._canvas.listing["rows"]] == ["neg", "a/neg", "b"]
    assert view.session.selection == "neg"
    view.handle_click("find:nothing")
    assert view._canvas.listing["title"] == "0 nodes found"


def test_the_rows_of_a_search_follow_the_step():
    model = graphs.model("x = Placeholder(); i = Identity(x); y = Neg(i)")
    view = gl.widgets.GraphView(gl.run(model, "model_pruner"))
    view.handle_click("search:Identity")
    assert [row["is_gone"] for row in view._canvas.listing["rows"]] == [True]
    view.session.step = 0
    assert [row["is_gone"] for row in view._canvas.listing["rows"]] == [False]


def test_search_and_next_change_go_first_to_what_runs():
    graph = graphs.graph_def("y = served()")
    for name in ("spare", "served"):
        function = graph.library.function.add()
        function.signature.name = name
        function.node_def.add(name="step", op="NoOp")

    def move_steps(model):
        return gl.Edit(model).rewrite(model.nodes["op"] == "NoOp", "moved", device="/cpu:0")

    view = gl.widgets.GraphView(gl.run(gl.load(graph), move_steps))
    view.handle_click("change:1")
    assert view.session.selection == "step@served"
    view.handle_click("search:step")
    assert [row["name"] for row in view._canvas.listing["rows"]] == ["step@served", "step@spare"]
    view.handle_click("find:step@spare")
    assert view.session.selection == "step@spare"
