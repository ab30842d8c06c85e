"""Writing a scene as SVG. It has no ids and no script, so any number can share a page."""

from functools import cache
from itertools import pairwise
from math import atan2, degrees, dist
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from graphlab.drawing import labels
from graphlab.drawing.geometry import Point, Rect, Route
from graphlab.drawing.map import HEADER, Arrangement
from graphlab.drawing.scene import BoxLook, LinkLook, Scene
from graphlab.drawing.selection import Highlight
from graphlab.support.terminal import printable
from graphlab.support.wording import shorten, signed

_MARGIN = 16
_LEGEND_ROW = 18
_NARROWEST = 340


def content(scene: Scene, placed: Arrangement, selection: Highlight) -> dict[str, Any]:
    """Return the map's elements for a live view, with their bounds and their legend."""
    boxes, links = scene.boxes(placed), _with_clear_labels(scene.links(placed))
    return {
        "svg": _render("content.svg", boxes=boxes, links=links, selection=selection),
        "bounds": bounds(placed, selection),
        "legend": _legend(scene, boxes, links),
    }


def document(scene: Scene, placed: Arrangement, selection: Highlight, window: Rect) -> str:
    """Return a whole picture of the part of the map that is in `window`."""
    drawn = content(scene, placed, selection)
    width = max(window.width, _NARROWEST)
    x, y, legend = float(_MARGIN), window.height + 6, []
    for label, mark in drawn["legend"]:
        room = labels.text_width(label, 10) + 34
        if x + room > width and x > _MARGIN:
            x, y = _MARGIN, y + _LEGEND_ROW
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
    ends = [more.at[0] + labels.text_width(more.label, 10) + 14 for more in selection.more]
    width, height = max([placed.size[0], *ends]), placed.size[1]
    return Rect(-_MARGIN, -_MARGIN, width + 2 * _MARGIN, height + 2 * _MARGIN)


def style() -> str:
    return _render("map.css")


def _with_clear_labels(links: list[LinkLook]) -> list[LinkLook]:
    """Drop each shape that would run into a count, or into another shape."""
    taken: list[tuple[float, float, float]] = []
    cleared = []
    for link in sorted(links, key=lambda link: link.edges == 1):
        if text := link.label or (str(link.edges) if link.edges > 1 else ""):
            left, y = _near_start(link.route)
            right = left + labels.text_width(text, 8.5) + 4
            if link.label and any(left < b and a < right and abs(y - c) < 9 for a, b, c in taken):
                link = link._replace(label="")
            else:
                taken.append((left, right, y))
        cleared.append(link)
    return cleared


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
    environment.filters.update(
        arrow=_arrow, near_start=_near_start, path=_path, signed=signed, width=labels.text_width
    )
    environment.globals["HEADER"] = HEADER
    return environment
