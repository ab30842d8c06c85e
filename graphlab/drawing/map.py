"""Which boxes are open, and where that puts every box in sight."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from graphlab.core.columns import NONE, Mask, pair_keys, spans
from graphlab.core.graph import Graph, Tensor
from graphlab.core.walks import reach
from graphlab.drawing import labels
from graphlab.drawing.colouring import alive
from graphlab.drawing.geometry import PANE, Layout, Link, Rect, Size
from graphlab.drawing.layout import lay_out
from graphlab.drawing.outline import Box, BoxKind, Outline
from graphlab.ops import Family
from graphlab.support.wording import counted

_MOST_NEIGHBOURS = 12
MOST_BOXES = 400
HEADER, PADDING = 26, 12
_HEIGHT = 34
_INNER_ROOM = (640, 250)  # Flatter than the pane, since the boxes around it add height.
_DEEPEST = 16  # Of frames in sight. Past it the map starts at an inner box.
_MOST_TRIES = 12
_LEAST_SHARE = 0.15  # Of the nodes in closed boxes. A smaller box stays closed.
_LEGIBLE = 0.72  # The least zoom for which a box is opened,
_BARELY_LEGIBLE = 0.58  # or one that holds most of the network.
_GONE_WEIGHT = 0.25
_LINKED_WEIGHT = 1.1


# The edges between the boxes that share one box, in bundles.


class Bundle(NamedTuple):
    link: Link  # The positions of two boxes.
    is_control: bool
    edges: int
    tensor: Tensor | None  # If all its edges carry the same one.


def bundles(graph: Graph, boxes: Sequence[Box], is_folded: Mask, reads_shape: Mask) -> list[Bundle]:
    """Bundle a graph's edges. Left out are those of chores, and the data edges of folded nodes."""
    box_of = np.full(len(is_folded), NONE, np.int8)
    for position, box in enumerate(boxes):
        if box.shape is not BoxKind.ASIDE:
            box_of[box.nodes] = position
    edges = graph.edges
    nodes = np.flatnonzero(box_of != NONE).astype(edges.dst.dtype)
    if len(nodes) < graph.size / 16:
        edges = edges[spans(edges.dst.searchsorted(nodes), edges.dst.searchsorted(nodes + 1))]
    source, target = box_of[edges.src], box_of[edges.dst]
    edges = edges[(source != target) & (source != NONE) & (target != NONE)]
    if not all(box.is_flat for box in boxes):
        gives_shape = is_folded[edges.dst] & reads_shape[edges.dst]
        edges = edges[edges.control | ~(is_folded[edges.src] | gives_shape)]

    keys = (box_of[edges.src].astype(int) * len(boxes) + box_of[edges.dst]) * 2 + edges.control
    keys, first, bundle, counts = np.unique(
        keys, return_index=True, return_inverse=True, return_counts=True
    )
    tensors = pair_keys(edges.src, edges.src_port)
    is_mixed = np.bincount(bundle, tensors != tensors[first][bundle], len(keys)) > 0
    return [
        Bundle(
            divmod(key // 2, len(boxes)),
            bool(key % 2),
            count,
            None if mixed or key % 2 else Tensor(int(edges.src[row]), int(edges.src_port[row])),
        )
        for key, row, count, mixed in zip(
            keys.tolist(), first, counts.tolist(), is_mixed, strict=True
        )
    ]


def hubs(links: set[Link]) -> dict[int, int]:
    """Return the boxes with too many neighbours to draw, each with their number."""
    around: dict[int, set[int]] = {}
    for a, b in sorted(links):
        around.setdefault(a, set()).add(b)
        around.setdefault(b, set()).add(a)
    found: dict[int, int] = {}
    for box in sorted(around, key=lambda box: -len(around[box])):
        if len(around[box] - found.keys()) > _MOST_NEIGHBOURS:
            found[box] = len(around[box])
    return found


# Which boxes are open, and where that puts every box in sight.


class Level:
    """The inside of one box. It is the same at every step."""

    def __init__(self, outline: Outline, box: Box) -> None:
        self._outline = outline
        self.boxes = outline.children(box)
        self._room = PANE if box.parent is None else _INNER_ROOM
        self.titles = labels.titles(self.boxes)
        self._bundles: dict[Graph, list[Bundle]] = {}
        self._layouts: dict[tuple[Size, ...], Layout] = {}
        links = {bundle.link for bundle in self.bundles(outline.graph)}
        self.data_links = {b.link for b in self.bundles(outline.graph) if not b.is_control}
        self.hubs = hubs(links)
        self.links: list[Link] = sorted(link for link in links if not self.hubs.keys() & link)

    def bundles(self, graph: Graph) -> list[Bundle]:
        if graph not in self._bundles:
            outline = self._outline
            self._bundles[graph] = bundles(
                outline.lifted(graph), self.boxes, outline.is_folded, outline.reads_shape
            )
        return self._bundles[graph]

    def layout(self, sizes: tuple[Size, ...]) -> Layout:
        if sizes not in self._layouts:
            chores = [at for at, box in enumerate(self.boxes) if box.shape is BoxKind.ASIDE]
            self._layouts[sizes] = lay_out(sizes, self.links, [*self.hubs, *chores], self._room)
        return self._layouts[sizes]

    @cached_property
    def closed_sizes(self) -> list[Size]:
        return [self._closed_size(position) for position in range(len(self.boxes))]

    def _closed_size(self, position: int) -> Size:
        outline, box = self._outline, self.boxes[position]
        title, note = labels.caption(outline.graph, box, self.titles[position])
        if box.shape is not BoxKind.NODE or outline.callees(box):
            note += f" · {counted(len(outline.contents(box)), 'node')}"
        elif outline.opens(box):
            note += f" +{len(box.nodes)}"
        if position in self.hubs:
            note += f" · {counted(self.hubs[position], 'link')}"
        if box.repeats:
            title += f" x {box.repeats:,}"
        width = max(
            labels.text_width(title, labels.TITLE_SIZE), labels.text_width(note, labels.NOTE_SIZE)
        )
        return round(max(width, 36) + (34 if outline.opens(box) else 20)), _HEIGHT


@dataclass(frozen=True)
class Frame:
    """An open box: its level, and the layout of that, which starts at `x` and `y`."""

    level: Level
    layout: Layout
    x: float
    y: float


@dataclass(frozen=True)
class Arrangement:
    size: Size
    rects: dict[Box, Rect]  # Outer boxes first.
    frames: dict[Box, Frame]


class Map:
    def __init__(self, outline: Outline) -> None:
        self.outline = outline
        self.top = outline.root
        self._opened: list[Box] = []  # The one that was used last is last.
        self._levels: dict[Box, Level] = {}

    def is_open(self, box: Box) -> bool:
        return box is self.top or box in self._opened

    def open(self, box: Box) -> None:
        """Open a box and those around it. To stay under the cap, those used longest ago close."""
        wanted = [each for each in box.ancestry if self.outline.opens(each)]
        while len(wanted) > _DEEPEST or self._count(wanted) > MOST_BOXES:
            del wanted[0]
        self.top = wanted[0]
        others = [b for b in self._opened if b not in wanted and self.top in b.ancestry[:-1]]
        self._opened = [*others, *wanted[1:]]
        while self._count(self.frames) > MOST_BOXES:
            self.close(self._opened[0])

    def close(self, box: Box) -> None:
        if box is self.top and box.parent is not None:
            self.open(box.parent)
        self._opened = [each for each in self._opened if box not in each.ancestry]

    def reveal(self, node: int) -> Box | None:
        """Bring a node's box in sight, and return it."""
        for frame in reversed(self.frames):
            for box in self.outline.children(frame):
                if box.node == node:
                    return box
        found = self.outline.find(node)
        if found is not None:
            is_function = found.shape is BoxKind.FUNCTION or found.node != node
            self.open(found if is_function else found.parent or found)
        return found

    def open_like(self, other: Map, final: Graph) -> None:
        """Open the boxes that have the same names as those open in another map.

        A call that `final` has inlined stays closed, or the network would show twice.
        """
        for theirs in other._opened:
            if any(other.outline.is_inlined(box, final) for box in theirs.ancestry):
                continue
            ours: Box | None = self.outline.root
            for outer in theirs.ancestry[1:]:
                inner = self.outline.children(ours) if ours else []
                ours = next((box for box in inner if box.name == outer.name), None)
            if ours is not None:
                self.open(ours)

    def reset(self) -> None:
        self.top, self._opened = self.outline.root, []

    @property
    def frames(self) -> list[Box]:
        """The open boxes."""
        return [self.top, *self._opened]

    @property
    def scale(self) -> float:
        return self._layout(self.top).scale

    def place(self) -> Arrangement:
        rects: dict[Box, Rect] = {}
        frames: dict[Box, Frame] = {}

        def fill(box: Box, x: float, y: float) -> None:
            level, layout = self.level(box), self._layout(box)
            frames[box] = Frame(level, layout, x, y)
            for position, size in enumerate(self._sizes(box)):
                inner, (left, top) = level.boxes[position], layout.corners[position]
                rects[inner] = rect = Rect(x + left, y + top, *size)
                if self.is_open(inner):
                    margin = (rect.width - self._layout(inner).width) / 2
                    fill(inner, rect.x + margin, rect.y + HEADER + PADDING / 2)

        fill(self.top, 0, 0)
        layout = frames[self.top].layout
        return Arrangement((layout.width, layout.height), rects, frames)

    def _count(self, opened: list[Box]) -> int:
        return sum(len(self.outline.children(box)) for box in opened)

    def level(self, box: Box) -> Level:
        if box not in self._levels:
            self._levels[box] = Level(self.outline, box)
        return self._levels[box]

    def _layout(self, box: Box) -> Layout:
        return self.level(box).layout(self._sizes(box))

    def _sizes(self, box: Box) -> tuple[Size, ...]:
        level = self.level(box)
        sizes = list(level.closed_sizes)
        for position, inner in enumerate(level.boxes):
            if self.is_open(inner):
                layout = self._layout(inner)
                width = max(layout.width + 2 * PADDING, sizes[position][0] + 8)
                sizes[position] = (width, layout.height + HEADER + 1.5 * PADDING)
        return tuple(sizes)


# Choosing the boxes that are open at first sight.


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
        if not map_.is_open(box) and box.shape is not BoxKind.ASIDE
    ]


def _is_worth_opening(map_: Map, box: Box, final: Graph) -> bool:
    if box.shape is BoxKind.NODE:
        return bool(map_.outline.callees(box)) and not map_.outline.is_inlined(box, final)
    return box.shape is not BoxKind.REPEAT and map_.outline.opens(box)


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
