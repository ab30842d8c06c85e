"""What the first map opens, and how it comes to fit."""

import random

import pytest

import graphlab as gl
from graphlab.drawing.map import Map
from graphlab.drawing.outline import Outline
from graphlab.drawing.overview import open_overview
from tests import graphs
from tests.drawing.pictures import EXPLORER, Picture

OPS = ["Neg", "Abs", "Exp", "Log", "Sin", "Cos", "Tan", "Elu", "Erf", "Relu", "Tanh", "Sqrt"]


def network(scope, count, seed=0, reach=1):
    """Layers that are all different, each of which reads two of the `reach` before it."""
    rng, lines, values = random.Random(seed), [], ["x"]
    for index in range(count):
        layer = f"{scope}{''.join(rng.choices('abcdefgh', k=rng.randint(5, 20)))}"
        lines += [f"{layer}/m = MatMul({values[-1]}, {rng.choice(values[-reach:])})"]
        lines += [f"{layer}/y = {OPS[index * index // 7 % 12]}({layer}/m)"]
        values.append(f"{layer}/y")
    return ";".join(lines), values[-1]


@pytest.mark.parametrize(
    ("scope", "count", "reach"),
    [("", 46, 1), ("", 40, 9), ("net/", 30, 3), ("a/b/", 24, 2), ("net/", 5, 1)],
)
def test_a_crowded_network_is_gathered_until_it_fits_and_no_node_is_lost(scope, count, reach):
    model = graphs.model(f"x = Placeholder(); {network(scope, count, count, reach)[0]}")
    picture = Picture(gl.draw(model)).check()
    assert picture.smallest_text(EXPLORER) >= 10
    assert len(picture.boxes) >= min(count, 7)
    assert "x" in picture.titles()

    map_ = Map(Outline(gl.run(model, [])))
    open_overview(map_)
    closed = [box for box in map_.place().rects if not map_.is_open(box)]
    assert sorted(node for box in closed for node in box.nodes) == list(model.nodes.index)
    assert all(map_.reveal(node).node == node for node in model.nodes.index[::7])


def test_a_network_deep_in_scopes_fills_the_frame_and_has_a_way_out():
    lines, scope, value = ["x = Placeholder()"], "", "x"
    for depth in range(9):
        scope += f"s{depth}/"
        lines.append(f"{scope}start = Neg({value})")
        value = f"{scope}start"
    text = ";".join([*lines, network(scope, 12)[0].replace("(x, x)", f"({value}, {value})")])
    picture = Picture(gl.draw(graphs.model(text)))
    assert picture.smallest_text(EXPLORER) >= 10
    assert picture.texts("legend")[0].startswith("Inside s")

    view = gl.widgets.GraphView(graphs.model(text))
    inside = view._canvas.picture["inside"]
    view.session.selection = f"{scope}start"
    assert view._canvas.picture["inside"] == inside
    view.session.selection = "x"
    assert view._canvas.picture["inside"] is None
    assert {"x", "s8"} <= set(Picture(view._canvas.picture["svg"]).check().titles())


def test_copies_into_variables_are_a_chore():
    lines = ["x = Placeholder()", "net/w = VariableV2(); net/r = Identity(net/w)"]
    lines += ["net/a = MatMul(x, net/r); net/b = MatMul(net/a, net/r)"]
    for name in "abcdefgh":
        lines += [f"copy/{name} = Placeholder(); copy/set_{name} = Assign(net/w, copy/{name})"]
    lines += ["other = VariableV2(); sync = Assign(other, net/r); keep = Assign(other, net/b)"]
    picture = Picture(gl.draw(graphs.model(";".join(lines))))
    assert picture.titles("open") == ["net"]
    assert picture["Assignments"].note == "17 nodes"
    assert "keep" in picture.titles()


@pytest.mark.parametrize("fetched", ["small", "large"])
def test_the_network_that_the_outputs_come_from_is_opened(fetched):
    parts = {"small": network("small/", 14), "large": network("large/", 18)}
    text = ";".join(["x = Placeholder()", *(lines for lines, _ in parts.values())])
    picture = Picture(gl.draw(graphs.model(text, fetch=parts[fetched][1])))
    assert picture.titles("open")[0] == fetched
