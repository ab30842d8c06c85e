"""Cutting a tall layout into columns, as a newspaper does, where few links cross."""

from bisect import bisect
from itertools import pairwise

from graphlab.drawing.geometry import Layout, Link, Point, Route, Size, bezier, moved

_MOST_CROSSING = 3
_MOST_COLUMNS = 8
_WORTHWHILE = 1.05  # What another column must gain in zoom.
_LEAST_COLUMN = 0.5  # Of the tallest.
_GUTTER = 34
_LANE = 5  # Between links that share a gutter.
_RADIUS = 7
_HALF_GAP = 12  # From a cut to the box under it.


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
