"""Layouts as plain numbers, and ways to put several together. The y axis points down."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from math import dist
from typing import NamedTuple

import numpy as np

Point = tuple[float, float]
Size = tuple[float, float]
Link = tuple[int, int]
Route = list[Point]

_GAP = 14
_ASIDE_GAP = 22
_MOST_TRIED_WIDTHS = 8
_BEZIER_WEIGHTS = np.array(
    [[(1 - t) ** 3, 3 * t * (1 - t) ** 2, 3 * t**2 * (1 - t), t**3] for t in np.arange(1, 9) / 8]
)


class Rect(NamedTuple):
    x: float
    y: float
    width: float
    height: float

    @property
    def top(self) -> Point:
        return self.x + self.width / 2, self.y

    @property
    def bottom(self) -> Point:
        return self.x + self.width / 2, self.y + self.height


@dataclass
class Layout:
    width: float = 0
    height: float = 0
    corners: dict[int, Point] = field(default_factory=dict)
    routes: dict[Link, Route] = field(default_factory=dict)

    def zoom(self, room: Size) -> float:
        """Return the zoom at which it fills the room."""
        return min(room[0] / max(self.width, 1), room[1] / max(self.height, 1))

    def add(self, other: "Layout", x: float, y: float) -> "Layout":
        self.corners |= {box: (x + dx, y + dy) for box, (dx, dy) in other.corners.items()}
        self.routes |= {link: moved(route, x, y) for link, route in other.routes.items()}
        self.width = max(self.width, x + other.width)
        self.height = max(self.height, y + other.height)
        return self


def moved(route: Route, x: float, y: float) -> Route:
    return [(x + dx, y + dy) for dx, dy in route]


def pack(pieces: Sequence[Layout], room: Size) -> Layout:
    """Put pieces in rows, of the width that best fills the room."""
    widths = accumulate(piece.width + _GAP for piece in pieces[:_MOST_TRIED_WIDTHS])
    options = (_rows(pieces, width) for width in widths)
    return max(options, key=lambda option: option.zoom(room), default=Layout())


def side_by_side(
    main: Layout, sizes: Sequence[Size], aside: Sequence[Layout], room: Size
) -> Layout:
    """Put more pieces at the top right of a layout or under it, whichever leaves it larger."""
    if not aside or not main.corners:
        return main if main.corners else pack(aside, room)
    column = _rows(aside, 0)
    bottom = column.height + _GAP
    in_the_way = [x + sizes[box][0] for box, (x, y) in main.corners.items() if y < bottom]
    for route in main.routes.values():
        in_the_way += [max(a[0], b[0]) for a, b in pairwise(route) if min(a[1], b[1]) < bottom]
    left = max(max(in_the_way, default=0) + _ASIDE_GAP, main.width - column.width)
    beside = Layout().add(main, 0, 0).add(column, left, 0)
    under = Layout().add(main, 0, 0).add(_rows(aside, main.width), 0, main.height + _ASIDE_GAP)
    return max(beside, under, key=lambda option: option.zoom(room))


def _rows(pieces: Sequence[Layout], width: float) -> Layout:
    """Fill rows from the left. Low pieces stack up beside a tall one."""
    packed = Layout()
    left = top = y = 0.0  # Of the current stack, of its row, and of the stack's next piece.
    right = -float(_GAP)
    for piece in pieces:
        if y + piece.height > packed.height or left + piece.width > width:
            left, y = right + _GAP, top
        if left and left + piece.width > width:
            left, right = 0, 0
            top = y = packed.height + _GAP
        packed.add(piece, left, y)
        right, y = max(right, left + piece.width), y + piece.height + _GAP
    return packed


def bezier(controls: Route) -> Route:
    """Turn a chain of cubic curves into points. A straight one needs only its end."""
    route = controls[:1]
    for start in range(0, len(controls) - 3, 3):
        a, b, c, d = controls[start : start + 4]
        if dist(a, b) + dist(b, c) + dist(c, d) - dist(a, d) < 0.02:
            route.append(d)
        else:
            route += [(x, y) for x, y in (_BEZIER_WEIGHTS @ [a, b, c, d]).tolist()]
    return route


def curve(source: Rect, target: Rect) -> Route:
    """Join two boxes by their facing sides, without regard for what lies between."""
    (x1, y1), (x2, y2) = source.bottom, target.top
    if y2 > y1:
        middle = (y1 + y2) / 2
        return bezier([(x1, y1), (x1, middle), (x2, middle), (x2, y2)])
    y1, y2 = source.y + source.height / 2, target.y + target.height / 2
    leaves_right = target.x + target.width > source.x
    enters_right = target.x < source.x + source.width
    x1 = source.x + source.width if leaves_right else source.x
    x2 = target.x + target.width if enters_right else target.x
    out, back = (24 if is_right else -24 for is_right in (leaves_right, enters_right))
    return bezier([(x1, y1), (x1 + out, y1), (x2 + back, y2), (x2, y2)])
