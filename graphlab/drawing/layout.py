"""Positions for the boxes that share one box, and routes for the links between them.

Graphviz cannot be interrupted, so its time is bounded by what it is given: few boxes, few links,
a bounded total length of links, and a bounded number of rounds.
"""

from bisect import bisect
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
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
_SETTINGS = "nodesep=0.2 ranksep=0.28 nslimit=4 nslimit1=4 mclimit=0.5"
_graphviz = Lock()  # It keeps its state in globals, and widgets may call back from other threads.
_MOST_CROSSING = 3
_MOST_COLUMNS = 8
_WORTHWHILE = 1.05  # What another column must gain in zoom.
_TRIED_HEIGHTS = 64
_GUTTER = 34
_LANE = 5  # Between links that share a gutter.
_RADIUS = 6
_HALF_GAP = 10  # From a cut to the box under it.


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
    apart = [_piece({box: sizes[box]}, [], room) for box in aside]
    return side_by_side(pack(laid, room), sizes, apart, room)


def _piece(sizes: dict[int, Size], links: list[Link], room: Size) -> Layout:
    if len(sizes) == 1:
        [(box, size)] = sizes.items()
        return Layout(*size, {box: (0, 0)}, {})
    return wrap(_dot(tuple(sizes.items()), tuple(_affordable(links))), sizes, room)


def _affordable(links: list[Link]) -> list[Link]:
    """Leave out the longest links, if there are too many long ones."""
    src, dst = int32([min(link) for link in links]), int32([max(link) for link in links])
    rank = longest_paths(np.zeros(dst.max() + 1, int), Edges.of(src, 0, dst), np.ones_like(src))
    crossed = rank[dst] - rank[src] - 1
    order = np.argsort(crossed, kind="stable")
    kept = order[crossed[order].cumsum() <= _MOST_CROSSED_RANKS]
    return [links[index] for index in sorted(kept)]


@lru_cache(maxsize=64)  # A level is tried in several rooms.
def _dot(boxes: tuple[tuple[int, Size], ...], links: tuple[Link, ...]) -> Layout:
    """Only numbers reach Graphviz, never a model's text."""
    sizes = dict(boxes)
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


def _staggered(links: Sequence[Link]) -> dict[Link, int]:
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
    best, places = layout, _places_to_cut(layout, sizes)
    heights = np.linspace(layout.height, layout.height / _MOST_COLUMNS, _TRIED_HEIGHTS).tolist()
    tried = (_cuts(places, layout.height, height) for height in heights)
    for cuts in {len(cuts): cuts for cuts in tried if cuts}.values():  # The lowest of each count.
        if best.height <= room[1]:
            break
        wrapped = _cut(layout, sizes, cuts)
        if wrapped.zoom(room) > min(_WORTHWHILE * best.zoom(room), max(best.zoom(room), 1)):
            best = wrapped
    return best


def _cuts(places: list[float], end: float, height: float) -> list[float]:
    """Fill each column up to a height. What cannot be cut has a column to itself."""
    cuts = [0.0]
    for place, following in pairwise([*places, end]):
        if following - cuts[-1] > height:
            cuts.append(place)
    return cuts[1:]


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

    crossing = Counter(column for pieces in parts.values() for column in list(pieces)[1:])
    headroom = _LANE * max(crossing.values(), default=0) + _RADIUS + _HALF_GAP - _LANE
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
