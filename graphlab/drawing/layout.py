"""Positions for the boxes that share one box, and routes for the links between them.

Graphviz cannot be interrupted, so its time is bounded by what it is given: few boxes, few links,
a bounded total length of links, and a bounded number of rounds.
"""

from bisect import bisect
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from math import ceil
from threading import Lock

import numpy as np
import pygraphviz

from graphlab.core.columns import Edges, int32
from graphlab.core.walks import components, longest_paths
from graphlab.drawing.geometry import (
    Layout,
    Link,
    Point,
    Route,
    Size,
    bezier,
    moved,
    pack,
    side_by_side,
)

_MOST_CROSSED_RANKS = 600  # By all links together. Each is a node to Graphviz.
_WIDEST_FAN = 5
_POINTS_PER_INCH = 72
_SETTINGS = "nodesep=0.2 ranksep=0.33 nslimit=4 nslimit1=4 mclimit=0.5"
_graphviz = Lock()  # It keeps its state in globals, and widgets may call back from other threads.
_MOST_CROSSING = 3
_MOST_COLUMNS = 8
_WORTHWHILE = 1.05  # What another column must gain in zoom.
_LEAST_COLUMN = 0.5  # Of the tallest.
_GUTTER = 34
_LANE = 5  # Between links that share a gutter.
_RADIUS = 7
_HALF_GAP = 12  # From a cut to the box under it.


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


# Cutting a tall layout into columns, as a newspaper does, where few links cross.


def wrap(layout: Layout, sizes: dict[int, Size], room: Size) -> Layout:
    """Return the layout in as many columns as best fill `room`."""

    def zoom(option: Layout) -> float:
        return min(room[0] / option.width, room[1] / option.height, 1)

    best, places = layout, _places_to_cut(layout, sizes)
    for count in range(2, min(_MOST_COLUMNS, len(places) + 1) + 1):
        if best.height <= room[1]:
            break
        even = [layout.height * column / count for column in range(1, count)]
        cuts = sorted({min(places, key=lambda place: abs(place - y)) for y in even})
        heights = [bottom - top for top, bottom in pairwise([0, *cuts, layout.height])]
        if min(heights) >= _LEAST_COLUMN * max(heights):
            wrapped = _cut(layout, sizes, cuts)
            best = wrapped if zoom(wrapped) > _WORTHWHILE * zoom(best) else best
    return best


def _places_to_cut(layout: Layout, sizes: dict[int, Size]) -> list[float]:
    extents = sorted((y, y + sizes[box][1]) for box, (_, y) in layout.corners.items())
    spans = [sorted((route[0][1], route[-1][1])) for route in layout.routes.values()]
    places, reached = [], extents[0][1]
    for top, bottom in extents[1:]:
        y = (reached + top) / 2
        if top > reached and sum(low < y < high for low, high in spans) <= _MOST_CROSSING:
            places.append(y)
        reached = max(reached, bottom)
    return places


def _cut(layout: Layout, sizes: dict[int, Size], cuts: list[float]) -> Layout:
    parts = {link: _split(route, cuts) for link, route in layout.routes.items()}
    xs: list[list[float]] = [[] for _ in range(len(cuts) + 1)]
    for box, (x, y) in layout.corners.items():
        xs[bisect(cuts, y)] += [x, x + sizes[box][0]]
    for pieces in parts.values():
        for column, piece in pieces.items():
            xs[column] += [x for x, _ in piece]

    headroom = _LANE * _MOST_CROSSING + _RADIUS
    shifts: list[Point] = []
    gutters, left = [], 0.0
    for used, top in zip(xs, [-_HALF_GAP, *cuts], strict=True):
        shifts.append((left - min(used), headroom - _HALF_GAP - top))
        left += max(used) - min(used) + _GUTTER
        gutters.append(left - _GUTTER / 2 - _LANE)

    wrapped = Layout(left - _GUTTER)
    for box, (x, y) in layout.corners.items():
        dx, dy = shifts[bisect(cuts, y)]
        wrapped.corners[box] = (x + dx, y + dy)
        wrapped.height = max(wrapped.height, y + dy + sizes[box][1])
    lanes: list[list[Link]] = [[] for _ in cuts]
    for link, pieces in parts.items():
        route: Route = []
        for column, piece in pieces.items():
            piece = moved(piece, *shifts[column])
            if route:
                lane = _LANE * len(lanes[column - 1])
                lanes[column - 1].append(link)
                route += _detour(route[-1], piece[0], gutters[column - 1] + lane, lane)
            route += piece
        is_upward = layout.routes[link][0][1] > layout.routes[link][-1][1]
        wrapped.routes[link] = route[::-1] if is_upward else route
        wrapped.height = max(wrapped.height, *(y for _, y in route))
    return wrapped


def _split(route: Route, cuts: list[float]) -> dict[int, Route]:
    """By column: the part of a route in it, from the top down."""
    route = route[::-1] if route[0][1] > route[-1][1] else route
    column = bisect(cuts, route[0][1])
    pieces = {column: route[:1]}
    for (x1, y1), (x2, y2) in pairwise(route):
        while column < len(cuts) and y2 > cuts[column]:
            crossing = (x1 + (x2 - x1) * (cuts[column] - y1) / (y2 - y1), cuts[column])
            pieces[column].append(crossing)
            column += 1
            pieces[column] = [crossing]
        pieces[column].append((x2, y2))
    return pieces


def _detour(start: Point, end: Point, gutter: float, lane: float) -> Route:
    """Go from the foot of a column, up the gutter, to the head of the next."""
    foot, head, r = start[1] + _RADIUS + lane, end[1] - _RADIUS - lane, _RADIUS
    turns = [
        ((start[0], foot - r), (start[0], foot), (start[0] + r, foot)),
        ((gutter - r, foot), (gutter, foot), (gutter, foot - r)),
        ((gutter, head + r), (gutter, head), (gutter + r, head)),
        ((end[0] - r, head), (end[0], head), (end[0], head + r)),
    ]
    return [point for a, corner, b in turns for point in bezier([a, corner, corner, b])]
