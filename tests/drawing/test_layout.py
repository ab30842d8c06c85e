import itertools
import random

import pytest

import graphlab as gl
from graphlab.drawing.layout import lay_out
from graphlab.drawing.map import FRAME
from graphlab.support.wording import shorten_apart
from tests import graphs


@pytest.mark.parametrize("seed", range(40))
def test_boxes_never_overlap_and_routes_join_their_ends(seed):
    rng = random.Random(seed)
    sizes = [
        (rng.randint(50, 200), rng.choice([34, 34, 34, 150])) for _ in range(rng.randint(2, 48))
    ]
    chain = {(box - 1, box) for box in range(1, len(sizes)) if rng.random() < 0.95}
    others = {tuple(rng.sample(range(len(sizes)), 2)) for _ in range(rng.choice([0, 3, 60]))}
    layout = lay_out(sizes, sorted(chain | others), [], FRAME)
    rects = [(*layout.corners[box], *size) for box, size in enumerate(sizes)]
    for (x1, y1, w1, h1), (x2, y2, w2, h2) in itertools.combinations(rects, 2):
        assert x1 + w1 <= x2 or x2 + w2 <= x1 or y1 + h1 <= y2 or y2 + h2 <= y1
    assert chain <= layout.routes.keys()
    for link, route in layout.routes.items():
        for box, (x, y) in zip(link, (route[0], route[-1]), strict=True):
            left, top, width, height = rects[box]
            assert left - 3 < x < left + width + 3
            assert top - 3 < y < top + height + 3


def test_a_long_chain_goes_in_columns():
    layout = lay_out([(100, 34)] * 30, [(box, box + 1) for box in range(29)], [], FRAME)
    assert layout.zoom(FRAME) > 0.95


def test_graphviz_is_not_given_every_long_link():
    links = [(a, b) for a in range(48) for b in (a + 1, a + 20, a + 30) if b < 48]
    routes = lay_out([(100, 34)] * 48, links, [], FRAME).routes
    assert 47 < len(routes) < len(links)


def test_labels_keep_what_tells_names_apart():
    names = [f"Conv2d_{n}_{kind}wise/Relu6" for n in (9, 10) for kind in ("depth", "point")]
    parts = ["9_dep", "9_poi", "10_dep", "10_poi"]
    assert all(part in label for part, label in zip(parts, shorten_apart(names, 12), strict=True))


@pytest.mark.parametrize("seed", range(40))
def test_different_names_get_different_labels_that_fit(seed):
    rng = random.Random(seed)
    words, most = ["a", "conv", "1", "22", "x" * 30, "/", "_", "_"], rng.randint(8, 30)
    names = list({"".join(rng.choices(words, k=rng.randint(0, 14))) for _ in range(60)})
    labels = shorten_apart(sorted(names), most)
    assert len(set(labels)) == len(names)
    assert max(map(len, labels)) <= most


def test_the_treemap_gives_numbered_layers_their_whole_names():
    names = [f"Conv2d_{n}_{kind}wise" for n in range(7) for kind in ("depth", "point")]
    lines = [f"net/body/{name}/Relu = NoOp()" for name in names]
    [tiles] = gl.plots.name_scopes(
        gl.run(graphs.model(";".join(["net/x = NoOp()", *lines])), [])
    ).data
    assert set(names) <= {label.replace("<br>", "") for label in tiles.labels}
