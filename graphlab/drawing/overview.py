"""The first map: the network that the outputs come from, in as much detail as is legible."""

from collections.abc import Iterator
from itertools import combinations, compress, pairwise, product
from math import ceil, dist

import numpy as np

from graphlab.core.traits import Trait
from graphlab.core.walks import reach
from graphlab.drawing.geometry import Size
from graphlab.drawing.map import HEADER, PADDING, Map
from graphlab.drawing.outline import Box, BoxKind
from graphlab.ops import Family

_MOST_TRIES = 12
# Shares of the weight of all closed boxes.
_LEAST_SHARE, _LARGE_SHARE, _MAIN_SHARE = 0.15, 0.3, 0.6
_GONE_WEIGHT = _SIDELINE_WEIGHT = 0.25
_LINKED_WEIGHT = 1.1
_LAYER_WEIGHT = 8
# Gathering leaves a frame its layers and a few more boxes, within these bounds.
_BESIDE_LAYERS, _LEAST_KEPT, _MOST_KEPT = 3, 6, 12
_GATHERED = 0.3  # The share of a frame's spare boxes that go in one round.
_END_COST = 30  # Inputs and outputs are the last to share a box with other nodes.
_ROW = 52  # A box and the gap under it.


def open_overview(map_: Map) -> None:
    """Open the largest box until the network's layers show, and after that while there is room.

    Of two copies of a network, the one that the trace leaves and the outputs come from is opened.
    """
    map_.reset()
    overview = _Overview(map_)
    overview.make_room(map_.top, is_needed=True)
    for _ in range(_MOST_TRIES):
        if not overview.open_largest():
            return


class _Overview:
    def __init__(self, map_: Map) -> None:
        self.map, self.outline = map_, map_.outline
        outline, graph, stays = map_.outline, map_.outline.graph, map_.outline.final.alive
        is_layer = (outline.family == list(Family).index(Family.LAYER)) & ~graph.has(Trait.CALL)
        # An inlined network's old call shows no layers.
        self.is_layer = is_layer & stays if (is_layer & stays).any() else is_layer
        self.has_layers = bool(self.is_layer[outline.runs].any())
        self.weights = np.where(self.is_layer, _LAYER_WEIGHT, 1.0) * graph.ops * ~outline.is_folded
        self.weights[~stays] *= _GONE_WEIGHT
        self.weights[~outline.feeds_outputs] *= _SIDELINE_WEIGHT

    def open_largest(self) -> bool:
        map_ = self.map
        is_bare = not any(map(self._shows_layers, map_.frames))
        closed = {
            box: self._weight(box) * (_LINKED_WEIGHT if self._is_linked(box, frame) else 1)
            for frame in (map_.frames[-1:] if is_bare else map_.frames)
            for box in self._closed(frame)
        }
        box = max(filter(self._is_worth_opening, closed), key=closed.__getitem__, default=None)
        if box is None or (share := closed[box] / max(sum(closed.values()), 1)) < _LEAST_SHARE:
            return False
        is_needed = is_bare and self.has_layers and share > _LARGE_SHARE
        inner = self._closed(box)
        has_blocks = any(each.repeats and self._holds_layers(each) for each in inner)
        rooms = map_.inner_rooms
        map_.open(box)
        if is_needed or (share > _MAIN_SHARE and (is_bare or has_blocks)):
            fits = self.make_room(box, is_needed=is_needed)
        else:
            fits = sum(not self._is_end(each) for each in inner) > 1 and self._fit(box)
        if not fits:
            map_.close(box)
            map_.inner_rooms = rooms
        return fits

    def make_room(self, box: Box, *, is_needed: bool) -> bool:
        """Gather small boxes until an open one fits.

        If too few would be left, and the box is needed, the map starts further in.
        """
        map_, outline = self.map, self.outline
        for frame in map_.frames[1:]:
            if frame is not box and all(map(self._is_end, self._closed(frame))):
                self._set_ends_aside(frame)
        before = {frame: outline.children(frame) for frame in map_.frames}
        layers = {frame: sum(map(self._holds_layers, boxes)) for frame, boxes in before.items()}
        fewest = {frame: min(count + _BESIDE_LAYERS, _MOST_KEPT) for frame, count in layers.items()}
        fewest[box] = max(fewest[box], _LEAST_KEPT)
        while not self._fit(box):
            spare = {frame: len(self._closed(frame)) - fewest[frame] for frame in map_.frames}
            if box is map_.top:
                spare[box] = len(self._closed(box)) - 1
            crowded = max(spare, key=spare.__getitem__)
            if spare[crowded] > 0:
                self._gather(crowded, ceil(spare[crowded] * _GATHERED))
                continue
            for frame, children in before.items():
                outline.set_children(frame, children)
            if not is_needed or box is map_.top:
                return False
            map_.start_at(box.ancestry[box.ancestry.index(map_.top) + 1])
        return True

    def _fit(self, box: Box) -> bool:
        """Try the open boxes around one ever flatter, and keep the fit with the shortest links."""
        map_, fitting = self.map, []
        inner, earlier = box.ancestry[box.ancestry.index(map_.top) + 1 :], map_.inner_rooms
        for around, own in product(range(3 if len(inner) > 1 else 1), range(5 if inner else 1)):
            rooms, (width, height) = dict[Box, Size](), map_.room
            for frame in inner:
                width -= 2 * PADDING
                height -= HEADER + 1.5 * PADDING + _ROW * (own if frame is box else around)
                rooms[frame] = width, max(height, _ROW)
            map_.inner_rooms = earlier | rooms
            # The innermost come first, so that a hopeless try costs little.
            if all(map_.layout(frame).zoom(map_.room) >= 1 for frame in [*inner[::-1], map_.top]):
                routes = (
                    way for frame in map_.frames for way in map_.layout(frame).routes.values()
                )
                length = sum(dist(*step) for route in routes for step in pairwise(route))
                fitting.append((length, map_.inner_rooms))
        map_.inner_rooms = min(fitting, key=lambda fit: fit[0], default=(0, earlier))[1]
        return bool(fitting)

    def _set_ends_aside(self, frame: Box) -> None:
        """The arguments and results of a function that only wraps a box tell nothing."""
        if self._closed(frame):
            children = self.outline.children(frame)
            ends = self.outline.gathered([box for box in children if not self.map.is_open(box)])
            ends.shape, ends.name = BoxKind.ASIDE, "Arguments, …"
            self.outline.set_children(frame, [*filter(self.map.is_open, children), ends])

    def _gather(self, frame: Box, count: int) -> None:
        """Join so many pairs of closed boxes, each time the pair that hides least."""
        level = self.map.level(frame)
        boxes = list(level.boxes)
        links = {(boxes[a], boxes[b]) for a, b in level.data_links}
        weights = {box: self._weight(box) + 1 for box in self._closed(frame)}
        for _ in range(count):
            closed = [box for box in boxes if box in weights]
            ends = set(filter(self._is_end, closed))
            costs = {
                (a, b): (weights[a] + weights[b])
                * apart
                * (_END_COST if len(ends & {a, b}) == 1 else 1)
                for a, b, apart in _pairs(closed, links)
            }
            a, b = pair = min(costs, key=costs.__getitem__)
            run = self.outline.gathered(pair)
            weights[run] = weights.pop(a) + weights.pop(b)
            boxes = [run if box is a else box for box in boxes if box is not b]
            joined = ((run if x in pair else x, run if y in pair else y) for x, y in links)
            links = {(x, y) for x, y in joined if x is not y}
        self.outline.set_children(frame, boxes)

    def _closed(self, frame: Box) -> list[Box]:
        """List the closed boxes of the network in one frame."""
        boxes = self.outline.children(frame)
        return [b for b in boxes if not self.map.is_open(b) and b.shape is not BoxKind.ASIDE]

    def _weight(self, box: Box) -> float:
        return float(self.weights[self.outline.contents(box)].sum())

    def _holds_layers(self, box: Box) -> bool:
        return bool(self.is_layer[self.outline.contents(box)].any())

    def _is_end(self, box: Box) -> bool:
        return bool((self.outline.is_end[box.nodes] | self.outline.is_folded[box.nodes]).all())

    def _is_linked(self, box: Box, frame: Box) -> bool:
        return any(box.position in link for link in self.map.level(frame).data_links)

    def _is_worth_opening(self, box: Box) -> bool:
        outline = self.outline
        if self.has_layers and not self._holds_layers(box):
            return False
        if box.shape is BoxKind.NODE:
            return bool(outline.callees(box)) and not outline.is_inlined(box, outline.final)
        return box.shape is not BoxKind.REPEAT and not box.members and outline.opens(box)

    def _shows_layers(self, frame: Box) -> bool:
        """Tell whether a box shows layers that repeat, or one layer that leads to another."""
        level = self.map.level(frame)
        is_start = np.array([self._holds_layers(box) for box in level.boxes], bool)
        src, dst = np.array(sorted(level.data_links), int).reshape(-1, 2).T
        fed = dst[reach(is_start, src, dst)[src]]
        return bool(is_start[fed].any()) or any(b.repeats for b in compress(level.boxes, is_start))


def _pairs(boxes: list[Box], links: set[tuple[Box, Box]]) -> Iterator[tuple[Box, Box, float]]:
    """Yield pairs of boxes, with how far apart they are. Joining near ones makes no cycle."""
    inputs = {box: {a for a, b in links if b is box} for box in boxes}
    readers = {box: {b for a, b in links if a is box} for box in boxes}
    for (first, a), (second, b) in combinations(enumerate(boxes), 2):
        are_alone = (readers[a] == {b}, inputs[b] == {a})
        if all(are_alone) or (inputs[a], readers[a]) == (inputs[b], readers[b]):
            yield a, b, 1
        elif any(are_alone):
            yield a, b, 2
        elif second == first + 1:
            yield a, b, 20
