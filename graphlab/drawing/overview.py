"""Choosing the boxes that are open at first sight."""

import numpy as np

from graphlab.core.columns import Mask
from graphlab.core.graph import Graph
from graphlab.core.walks import reach
from graphlab.drawing.colouring import alive
from graphlab.drawing.map import Map
from graphlab.drawing.outline import Box, Shape
from graphlab.ops import Family

_MOST_TRIES = 12
_LEAST_SHARE = 0.15  # Of the nodes in closed boxes. A smaller box stays closed.
_LEGIBLE = 0.72  # The least zoom for which a box is opened,
_BARELY_LEGIBLE = 0.58  # or one that holds most of the network.
_GONE_WEIGHT = 0.25
_LINKED_WEIGHT = 1.1


def open_overview(map_: Map, final: Graph) -> None:
    """Open the largest box until the network's layers show, and after that while there is room.

    Of two copies of a network, the one that is still there in `final`, or else linked, is opened.
    """
    outline = map_.outline
    stays = alive(final, outline.graph.size)
    weight = np.where(stays, 1, _GONE_WEIGHT)
    weight[outline.is_folded | ~outline.graph.ops] = 0
    is_layer = outline.family == list(Family).index(Family.LAYER)
    if (is_layer & stays).any():  # An inlined network that leads to its old call shows no layers.
        is_layer &= stays
    map_.reset()
    for _ in range(_MOST_TRIES):
        is_bare = not any(_shows_layers(map_, frame, is_layer) for frame in map_.frames)
        frames = map_.frames[-1:] if is_bare else map_.frames
        closed = {
            box: weight[outline.contents(box)].sum() * (_LINKED_WEIGHT if is_linked else 1)
            for frame in frames
            for box, is_linked in _closed_boxes(map_, frame)
        }
        choices = [box for box in closed if _is_worth_opening(map_, box, final)]
        if not choices:
            return
        box = max(choices, key=closed.__getitem__)
        share = closed[box] / max(sum(closed.values()), 1)
        if share < _LEAST_SHARE:
            return
        is_needed = is_bare and share > (0.3 if is_layer[outline.contents(box)].any() else 0.9)
        map_.open(box)
        if not is_needed and map_.scale < (_BARELY_LEGIBLE if share > 0.6 else _LEGIBLE):
            map_.close(box)
            return


def _closed_boxes(map_: Map, frame: Box) -> list[tuple[Box, bool]]:
    """List the closed boxes of the network in one frame, and whether each has a link."""
    level = map_.level(frame)
    return [
        (box, any(position in link for link in level.data_links))
        for position, box in enumerate(level.boxes)
        if not map_.is_open(box) and box.shape is not Shape.ASIDE
    ]


def _is_worth_opening(map_: Map, box: Box, final: Graph) -> bool:
    if box.shape is Shape.NODE:
        return bool(map_.outline.callees(box)) and not map_.outline.is_inlined(box, final)
    return box.shape is not Shape.REPEAT and map_.outline.opens(box)


def _shows_layers(map_: Map, frame: Box, is_layer: Mask) -> bool:
    """Tell whether a box shows layers that repeat, or one layer that leads to another."""
    level = map_.level(frame)
    layers = {
        position: box
        for position, box in enumerate(level.boxes)
        if is_layer[map_.outline.contents(box)].any()
    }
    is_start = np.isin(np.arange(len(level.boxes)), list(layers))
    src, dst = np.array(sorted(level.data_links), int).reshape(-1, 2).T
    fed = dst[reach(is_start, src, dst)[src]]
    return bool(is_start[fed].any()) or any(box.repeats for box in layers.values())
