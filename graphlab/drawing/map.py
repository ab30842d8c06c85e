"""Which boxes are open, and where that puts every box in sight."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from graphlab.core.columns import NONE, Mask, pair_keys, spans
from graphlab.core.graph import Graph, Tensor
from graphlab.drawing import labels
from graphlab.drawing.geometry import Layout, Link, Rect, Size
from graphlab.drawing.layout import lay_out
from graphlab.drawing.outline import Box, BoxKind, Outline
from graphlab.support.wording import counted

_MOST_NEIGHBOURS = 12
MOST_BOXES = 400
HEADER, PADDING = 24, 10
MARGIN = 12  # Around the whole map.
_HEIGHT = 32
_LEAST_ZOOM = 10 / labels.NOTE_SIZE  # At which no text is under 10 px.
FRAME: Size = (830, 385)
"""The explorer's at 1280 x 720, under a warning. Layouts aim at it, so resizing moves no box."""
_INNER_ROOM = (780, 290)  # Flatter than the frame, since the boxes around it add height.
_DEEPEST = 16  # Of frames in sight. Past it the map starts at an inner box.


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
        self.titles = labels.titles(self.boxes)
        self._bundles: dict[Graph, list[Bundle]] = {}
        self._layouts: dict[tuple[tuple[Size, ...], Size], Layout] = {}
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

    def layout(self, sizes: tuple[Size, ...], room: Size) -> Layout:
        if (sizes, room) not in self._layouts:
            chores = [at for at, box in enumerate(self.boxes) if box.shape is BoxKind.ASIDE]
            self._layouts[sizes, room] = lay_out(sizes, self.links, [*self.hubs, *chores], room)
        return self._layouts[sizes, room]

    @cached_property
    def closed_sizes(self) -> list[Size]:
        return [self._closed_size(position) for position in range(len(self.boxes))]

    def _closed_size(self, position: int) -> Size:
        """A node has room for what it says at first and at last."""
        outline, box = self._outline, self.boxes[position]
        more = ""
        if box.shape is not BoxKind.NODE or outline.callees(box):
            noun = "node" if outline.graph.is_op(box.nodes).any() else "argument"
            more = f" · {counted(len(outline.contents(box)), noun)}"
        elif outline.opens(box):
            more = f" +{len(box.nodes)}"
        if position in self.hubs:
            more += f" · {counted(self.hubs[position], 'link')}"
        widths = [36.0]
        for graph in (outline.graph, outline.final):
            title, note = labels.caption(graph, box, self.titles[position])
            title += f" x {box.repeats:,}" if box.repeats else ""
            note = note if box.node in graph.fusions else (note + more).removeprefix(" · ")
            widths += [labels.text_width(title, labels.TITLE_SIZE), labels.text_width(note)]
        return round(max(widths) + (30 if outline.opens(box) else 18)), _HEIGHT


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
    def __init__(self, outline: Outline, frame: Size = FRAME) -> None:
        self.outline = outline
        self.top = outline.root
        # What a layout may take, to be legible in the frame.
        self.room = (frame[0] / _LEAST_ZOOM - 2 * MARGIN, frame[1] / _LEAST_ZOOM - 2 * MARGIN)
        self.inner_rooms: dict[Box, Size] = {}  # What the first map's boxes must fit in.
        self._opened: list[Box] = []  # The one that was used last is last.
        self._levels: dict[Box, Level] = {}

    def is_open(self, box: Box) -> bool:
        return box is self.top or box in self._opened

    def open(self, box: Box) -> None:
        """Open a box and those around it. To stay under the cap, those used longest ago close."""
        start = box.ancestry.index(self.top) if self.top in box.ancestry else 0
        wanted = [each for each in box.ancestry[start:] if self.outline.opens(each)]
        while len(wanted) > _DEEPEST or self._count(wanted) > MOST_BOXES:
            del wanted[0]
        were_open, self.top = [*self.top.ancestry, *self._opened], wanted[0]
        others = [b for b in were_open if b not in wanted and self.top in b.ancestry[:-1]]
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

    def open_like(self, theirs: Box) -> None:
        """Open the box that has the same name and place as one of another outline."""
        ours: Box | None = self.outline.root
        for outer in theirs.ancestry[1:]:
            if ours is not None and not outer.members:
                inner = self.outline.ungathered(ours)
                ours = next((box for box in inner if box.name == outer.name), None)
        if ours is not None:
            self.open(ours)

    def start_at(self, box: Box) -> None:
        """Leave out what is around an open box."""
        self.top, self._opened = box, [each for each in self._opened if box in each.ancestry[:-1]]

    def reset(self) -> None:
        self.top, self._opened, self.inner_rooms = self.outline.root, [], {}

    @property
    def frames(self) -> list[Box]:
        """The open boxes."""
        return [self.top, *self._opened]

    def place(self) -> Arrangement:
        rects: dict[Box, Rect] = {}
        frames: dict[Box, Frame] = {}

        def fill(box: Box, x: float, y: float) -> None:
            level, layout = self.level(box), self.layout(box)
            frames[box] = Frame(level, layout, x, y)
            for position, size in enumerate(self._sizes(box)):
                inner, (left, top) = level.boxes[position], layout.corners[position]
                rects[inner] = rect = Rect(x + left, y + top, *size)
                if self.is_open(inner):
                    margin = (rect.width - self.layout(inner).width) / 2
                    fill(inner, rect.x + margin, rect.y + HEADER + PADDING / 2)

        fill(self.top, 0, 0)
        layout = frames[self.top].layout
        return Arrangement((layout.width, layout.height), rects, frames)

    def _count(self, opened: list[Box]) -> int:
        return sum(len(self.outline.children(box)) for box in opened)

    def level(self, box: Box) -> Level:
        if box not in self._levels or self._levels[box].boxes != self.outline.children(box):
            self._levels[box] = Level(self.outline, box)
        return self._levels[box]

    def layout(self, box: Box) -> Layout:
        room = self.room if box is self.top else self.inner_rooms.get(box, _INNER_ROOM)
        return self.level(box).layout(self._sizes(box), room)

    def _sizes(self, box: Box) -> tuple[Size, ...]:
        level = self.level(box)
        sizes = list(level.closed_sizes)
        for position, inner in enumerate(level.boxes):
            if self.is_open(inner):
                layout = self.layout(inner)
                width = max(layout.width + 2 * PADDING, sizes[position][0] + 8)
                sizes[position] = (width, layout.height + HEADER + 1.5 * PADDING)
        return tuple(sizes)
