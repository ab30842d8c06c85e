"""Which boxes are open, and where that puts every box in sight."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from graphlab.core.graph import Graph
from graphlab.drawing import labels
from graphlab.drawing.geometry import PANE, Layout, Link, Rect, Size
from graphlab.drawing.layout import lay_out
from graphlab.drawing.links import Bundle, bundles, hubs
from graphlab.drawing.outline import Box, Outline, Shape
from graphlab.support.wording import counted

MOST_BOXES = 400
HEADER, PADDING = 26, 12
_HEIGHT = 34
_INNER_ROOM = (640, 250)  # Flatter than the pane, since the boxes around it add height.
_DEEPEST = 16  # Of frames in sight. Past it the map starts at an inner box.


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
            chores = [at for at, box in enumerate(self.boxes) if box.shape is Shape.ASIDE]
            self._layouts[sizes] = lay_out(sizes, self.links, [*self.hubs, *chores], self._room)
        return self._layouts[sizes]

    @cached_property
    def closed_sizes(self) -> list[Size]:
        return [self._closed_size(position) for position in range(len(self.boxes))]

    def _closed_size(self, position: int) -> Size:
        outline, box = self._outline, self.boxes[position]
        title, note = labels.caption(outline.graph, box, self.titles[position])
        if box.shape is not Shape.NODE or outline.callees(box):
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
class Placed:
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
            is_function = found.shape is Shape.FUNCTION or found.node != node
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

    def place(self) -> Placed:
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
        return Placed((layout.width, layout.height), rects, frames)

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
