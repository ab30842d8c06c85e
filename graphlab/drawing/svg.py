"""Writing a scene as SVG. It has no ids and no script, so any number can share a page."""

from functools import cache
from itertools import pairwise
from math import atan2, degrees, dist
from typing import Any, NamedTuple

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from graphlab.drawing import labels
from graphlab.drawing.geometry import Point, Rect, Route
from graphlab.drawing.map import HEADER, MARGIN, Arrangement
from graphlab.drawing.scene import BoxLook, LinkLook, Scene
from graphlab.drawing.selection import Highlight
from graphlab.support.terminal import printable
from graphlab.support.wording import shorten, signed

_LEGEND_ROW = 18
_NARROWEST = 340


class LinkLabel(NamedTuple):
    text: str
    kind: str
    link_classes: str
    rect: Rect


def content(scene: Scene, placed: Arrangement, selection: Highlight) -> dict[str, Any]:
    """Return the map's elements for a live view, with their bounds and their legend."""
    boxes, links = scene.boxes(placed), scene.links(placed)
    whole = bounds(placed, selection)
    beside = _link_labels(links, boxes, whole)
    return {
        "svg": _render("content.svg", boxes=boxes, links=links, labels=beside, selection=selection),
        "bounds": whole,
        "legend": _legend(scene, boxes, links),
    }


def document(scene: Scene, placed: Arrangement, selection: Highlight, window: Rect) -> str:
    """Return a whole picture of the part of the map that is in `window`."""
    drawn = content(scene, placed, selection)
    width = max(window.width, _NARROWEST)
    x, y, legend = float(MARGIN), window.height + 6, []
    top = next(iter(placed.frames))
    inside = [(f"Inside {shorten(top.name, 40)}", "inside")] if top.parent else []
    for label, mark in [*inside, *drawn["legend"]]:
        room = labels.text_width(label) + 34
        if x + room > width and x > MARGIN:
            x, y = MARGIN, y + _LEGEND_ROW
        legend.append((label, mark, x, y))
        x += room
    return _render(
        "document.svg",
        name=scene.model.name,
        content=drawn["svg"],
        window=window,
        legend=legend,
        width=width,
        height=y + _LEGEND_ROW if legend else window.height,
    )


def bounds(placed: Arrangement, selection: Highlight) -> Rect:
    ends = [more.at[0] + labels.text_width(more.label) + 14 for more in selection.more]
    width, height = max([placed.size[0], *ends]), placed.size[1]
    return Rect(-MARGIN, -MARGIN, width + 2 * MARGIN, height + 2 * MARGIN)


def style() -> str:
    return _render("map.css")


def _link_labels(links: list[LinkLook], boxes: list[BoxLook], whole: Rect) -> list[LinkLabel]:
    """Put each count and shape beside its link. One that has no room is left out."""
    taken = [look.rect for look in boxes if "open" not in look.classes]
    for look in boxes:
        x, y, width, height = look.rect
        if "open" in look.classes:
            taken += [
                Rect(x, y, width, HEADER),
                Rect(x, y, 0, height),
                Rect(x + width, y, 0, height),
            ]
        elif badges := [n for n in (look.tally.change, look.tally.control_change) if n]:
            room = sum(labels.text_width(signed(count)) + 11 for count in badges)
            taken.append(Rect(x + width + 4 - room, y - 10, room, 14))
    taken += [Rect(x, whole.y, 0, whole.height) for x in (whole.x, whole.x + whole.width)]
    for (x1, y1), (x2, y2) in (pair for link in links for pair in pairwise(link.route)):
        if abs(y2 - y1) > 1:  # A level line only underlines a label.
            taken.append(Rect(min(x1, x2), min(y1, y2), abs(x2 - x1), abs(y2 - y1)))

    lines, written, found = np.array(taken), np.empty((0, 4)), []
    for link in sorted(links, key=lambda link: link.edges == 1):
        if text := link.label or (f"{link.edges:,}" if link.edges > 1 else ""):
            (x, y), width = _near_start(link.route), labels.text_width(text)
            sides = [Rect(left, y - 4, width, 8) for left in (x + 4, x - 4 - width)]
            free = [side for side in sides if not _overlaps(side, written)]
            clear = [side for side in free if not _overlaps(side, lines)]
            for side in (clear if link.label else clear or free)[:1]:
                kind = "shape" if link.label else "count"
                found.append(LinkLabel(text, kind, link.classes, side))
                written = np.vstack([written, side])
    return found


def _overlaps(rect: Rect, others: np.ndarray) -> bool:
    starts, ends = others[:, :2], others[:, :2] + others[:, 2:]
    return bool(((starts < np.add(rect[:2], rect[2:])) & (ends > rect[:2])).all(axis=1).any())


def _legend(scene: Scene, boxes: list[BoxLook], links: list[LinkLook]) -> list[tuple[str, str]]:
    """List what is in sight, each with its colour or the name of its mark."""
    used = {colour for look in boxes for colour, _ in look.tally.paint.bar}
    entries = [(shorten(k, 64), v) for k, v in scene.colouring.legend.items() if v in used]
    if any(link.classes == "control" for link in links):
        entries.append(("control edge", "control"))
    if any(look.tally.change and "opens" in look.classes for look in boxes):
        entries.append(("change in nodes", "nodes"))
    if any(look.tally.control_change for look in boxes):
        entries.append(("change in control edges", "edges"))
    return entries


def _render(template: str, **values: object) -> str:
    return _environment().get_template(template).render(values)


def _plain(value: object) -> object:
    """Keep numbers short, and keep out the characters that XML forbids."""
    if isinstance(value, float):
        return f"{value:.1f}".removesuffix(".0")
    if type(value) is str:  # Not markup, which a template made.
        return printable(value).replace("\ufffe", r"\ufffe").replace("\uffff", r"\uffff")
    return value


def _path(route: Route) -> str:
    return "M" + " ".join(f"{x:.1f},{y:.1f}" for x, y in route)


def _arrow(route: Route) -> str:
    """Return the transform that puts an arrowhead at a route's end."""
    x2, y2 = route[-1]
    x1, y1 = next((point for point in route[::-1] if dist(point, route[-1]) > 4), route[0])
    return f"translate({x2:.1f} {y2:.1f}) rotate({degrees(atan2(y2 - y1, x2 - x1)):.0f})"


def _near_start(route: Route) -> Point:
    """Return where a label goes: in the gap under the box that the route leaves."""
    left = 10.0
    for a, b in pairwise(route):
        if (length := dist(a, b)) >= left:
            return a[0] + (b[0] - a[0]) * left / length, a[1] + (b[1] - a[1]) * left / length
        left -= length
    return route[-1]


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_plain,
    )
    environment.filters.update(arrow=_arrow, path=_path, signed=signed, width=labels.text_width)
    environment.globals["HEADER"] = HEADER
    return environment
