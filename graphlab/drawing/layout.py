"""Positions for the boxes that share one box, and routes for the links between them.

Graphviz cannot be interrupted, so its time is bounded by what it is given: few boxes, few links,
a bounded total length of links, and a bounded number of rounds.
"""

from collections import Counter
from collections.abc import Sequence
from math import ceil
from threading import Lock

import numpy as np
import pygraphviz

from graphlab.core.columns import Edges, int32
from graphlab.core.walks import components, longest_paths
from graphlab.drawing.geometry import Layout, Link, Route, Size, bezier, pack, side_by_side
from graphlab.drawing.wrapping import wrap

_MOST_CROSSED_RANKS = 600  # By all links together. Each is a node to Graphviz.
_WIDEST_FAN = 5
_POINTS_PER_INCH = 72
_SETTINGS = "nodesep=0.2 ranksep=0.33 nslimit=4 nslimit1=4 mclimit=0.5"
_graphviz = Lock()  # It keeps its state in globals, and widgets may call back from other threads.


def lay_out(
    sizes: Sequence[Size], links: Sequence[Link], aside: Sequence[int], room: Size
) -> Layout:
    """Lay out each connected piece, and pack the pieces. Boxes `aside` must have no links.

    A piece taller than `room` goes in columns if it can. A link that is left without a route
    is for the caller to draw.
    """
    src, dst = int32([link[0] for link in links]), int32([link[1] for link in links])
    piece_of = components(len(sizes), src, dst).tolist()
    pieces: dict[int, dict[int, Size]] = {}
    for box, size in enumerate(sizes):
        if box not in aside:
            pieces.setdefault(piece_of[box], {})[box] = size
    laid = [
        _piece(boxes, [link for link in links if link[0] in boxes], room)
        for boxes in pieces.values()
    ]
    laid.sort(key=lambda piece: -len(piece.corners))
    return side_by_side(pack(laid), sizes, [_piece({box: sizes[box]}, [], room) for box in aside])


def _piece(sizes: dict[int, Size], links: list[Link], room: Size) -> Layout:
    if len(sizes) == 1:
        [(box, size)] = sizes.items()
        return Layout(*size, {box: (0, 0)}, {})
    return wrap(_dot(sizes, _affordable(links)), sizes, room)


def _affordable(links: list[Link]) -> list[Link]:
    """Leave out the longest links, if there are too many long ones."""
    src, dst = int32([min(link) for link in links]), int32([max(link) for link in links])
    rank = longest_paths(np.zeros(dst.max() + 1, int), Edges.of(src, 0, dst), np.ones_like(src))
    crossed = rank[dst] - rank[src] - 1
    order = np.argsort(crossed, kind="stable")
    kept = order[crossed[order].cumsum() <= _MOST_CROSSED_RANKS]
    return [links[index] for index in sorted(kept)]


def _dot(sizes: dict[int, Size], links: list[Link]) -> Layout:
    """Only numbers reach Graphviz, never a model's text."""
    lines = [f"digraph {{ graph [{_SETTINGS}]"]
    lines.append('node [shape=box fixedsize=true label=""] edge [arrowhead=none]')
    for box, (width, height) in sizes.items():
        lines.append(f"{box} [width={width / _POINTS_PER_INCH} height={height / _POINTS_PER_INCH}]")
    lines += [f"{a} -> {b} [minlen={ranks}]" for (a, b), ranks in _staggered(links).items()]
    with _graphviz:
        graph = pygraphviz.AGraph(string="\n".join([*lines, "}"]))
        graph.layout("dot")
        _, _, width, height = map(float, graph.graph_attr["bb"].split(","))
        centres = {int(node): node.attr["pos"] for node in graph.nodes()}
        splines = {(int(edge[0]), int(edge[1])): edge.attr["pos"] for edge in graph.edges()}
        graph.close()

    def points(text: str) -> Route:
        pairs = (pair.split(",") for pair in text.split())
        return [(float(x), height - float(y)) for x, y in pairs]

    corners = {}
    for box, text in centres.items():
        [(x, y)] = points(text)
        corners[box] = (x - sizes[box][0] / 2, y - sizes[box][1] / 2)
    routes = {link: bezier(points(text)) for link, text in splines.items() if text}
    return Layout(width, height, corners, routes)


def _staggered(links: list[Link]) -> dict[Link, int]:
    """By link: the ranks that it spans at least. A wide fan of leaves takes several rows."""
    degree = Counter(box for link in links for box in link)
    fans: dict[tuple[int, int], list[Link]] = {}
    for link in links:
        for end in (0, 1):
            if degree[link[end]] == 1:
                fans.setdefault((link[1 - end], end), []).append(link)
    ranks = dict.fromkeys(links, 1)
    for fan in fans.values():
        rows = ceil(len(fan) / _WIDEST_FAN)
        ranks |= {link: 1 + index % rows for index, link in enumerate(fan)}
    return ranks
