"""The selected node: finding one by what the user types, and its own edges."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np
import pyarrow.compute as pc

from graphlab.core.columns import Ids, Mask, Strings
from graphlab.core.graph import MAIN
from graphlab.core.tables import names_or_blank
from graphlab.drawing.geometry import Point, Rect, curve
from graphlab.drawing.labels import text_width
from graphlab.drawing.map import Arrangement
from graphlab.drawing.outline import Box, Outline
from graphlab.drawing.scene import LinkLook, Scene
from graphlab.support.wording import counted

Side = Literal["input", "consumer"]
_SIDES: tuple[Side, ...] = ("input", "consumer")
_MOST_LINKS = 12  # On each side.


class More(NamedTuple):
    """Stands for the neighbours on one side that have no box of their own in sight."""

    side: Side
    label: str
    at: Point


@dataclass
class Highlight:
    box: Box | None = None
    near: set[Box] = field(default_factory=set)
    links: list[LinkLook] = field(default_factory=list)
    more: list[More] = field(default_factory=list)


def neighbours(scene: Scene, node: int, side: Side) -> Ids:
    """Return the nodes at the other ends of a node's edges. A function's consumers call it."""
    graph = scene.graph if scene.graph.holds(node) else scene.outline.graph
    edges, calls = graph.edges, graph.calls
    if side == "input":
        return np.unique(edges.src[edges.into(node)])
    return np.unique(np.r_[edges.dst[edges.src == node], calls.dst[calls.src == node]])


def select(scene: Scene, placed: Arrangement, box: Box | None) -> Highlight:
    if box is None or box.node is None or box not in placed.rects:
        return Highlight()
    selection, rect = Highlight(box), placed.rects[box]
    for side in _SIDES:
        nodes = neighbours(scene, box.node, side)
        if box not in placed.frames:
            nodes = np.setdiff1d(nodes, box.nodes)
        is_near = scene.outline.graph.mask(nodes)
        holders = [
            other
            for other in placed.rects
            if other is not box
            and (other not in placed.frames or (other.node is not None and is_near[other.node]))
            and is_near[other.nodes].any()
        ]
        selection.near.update(holders)
        for other in [other for other in holders if not _is_linked(placed, box, other)][
            :_MOST_LINKS
        ]:
            ends = (placed.rects[other], rect) if side == "input" else (rect, placed.rects[other])
            if box not in other.ancestry and other not in box.ancestry:
                selection.links.append(LinkLook(curve(*ends), "chosen"))
        in_sight = {
            other.node for other in holders if other.node is not None and is_near[other.node]
        }
        if hidden := len(nodes) - len(in_sight):
            label = counted(hidden, f"more {side}")
            selection.more.append(More(side, label, _badge_place(placed, rect, side, label)))
    return selection


def _badge_place(placed: Arrangement, rect: Rect, side: Side, label: str) -> Point:
    """Put it to the right of the box, or if another is there, in the gap above or below."""
    x, width, way = rect.x + rect.width + 6, text_width(label) + 14, -1 if side == "input" else 1
    middle = rect.y + rect.height / 2
    y = middle + 9 * way
    closed = (other for box, other in placed.rects.items() if box not in placed.frames)
    if any(o.x < x + width and x < o.x + o.width and -8 < y - o.y < o.height + 8 for o in closed):
        return rect.x, middle + (rect.height / 2 + 9) * way
    return x, y


def _is_linked(placed: Arrangement, box: Box, other: Box) -> bool:
    """Tell whether the map has a line between two boxes anyway."""
    if box.parent is None or box.parent is not other.parent:
        return False
    level = placed.frames[box.parent].level
    a, b = level.boxes.index(box), level.boxes.index(other)
    return (a, b) in level.links or (b, a) in level.links


# Finding nodes to go to, by a part of their name, op, module or source line.


def search(outline: Outline, text: str) -> Ids:
    """Return the nodes that hold the text, in any case. The best come first, and what runs."""
    graph, provenance = outline.graph, outline.provenance

    def holding(column: Strings, part: str) -> Mask:
        return np.asarray(pc.match_substring(column, part, ignore_case=True))

    def in_its_box(found: Mask) -> Mask:
        return found | graph.mask(outline.final_row_of[np.flatnonzero(found & ~graph.alive)])

    in_name = in_its_box(holding(graph.name, text))
    if "@" in text and not in_name.any():  # As a list shows a node of a body.
        text, _, function = text.rpartition("@")
        in_name = holding(graph.name, text) & (graph.scope != MAIN)
        found = in_name & holding(names_or_blank(graph, graph.scope), function)
    else:
        found = in_name.copy()
        for ops in (graph.op, outline.final.op):
            found |= ops.where(lambda op: text.lower() in op.lower())
        found |= holding(provenance.module, text) | holding(provenance.source, text)
    nodes = np.flatnonzero(found & graph.alive)
    names = graph.name.take(nodes)
    at_end = np.asarray(pc.ends_with(names, text, ignore_case=True))
    is_exact = at_end & (np.asarray(pc.utf8_length(names)) == len(text))
    order = (~is_exact, ~graph.ops[nodes], ~outline.runs[nodes], ~at_end, ~in_name[nodes])
    return nodes[np.lexsort(order)]
