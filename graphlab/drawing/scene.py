"""One step of a trace on a map: the look of each box and link."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from graphlab.core.columns import NONE, Ids
from graphlab.core.graph import Graph
from graphlab.core.traits import Kind
from graphlab.drawing import labels
from graphlab.drawing.colouring import Colouring, Paint, alive, by_change, by_device, by_op
from graphlab.drawing.geometry import Link, Rect, Route, curve, moved
from graphlab.drawing.history import heirs
from graphlab.drawing.map import Arrangement, Frame
from graphlab.drawing.outline import Box, BoxKind, Outline
from graphlab.pipeline.trace import Trace
from graphlab.support.wording import counted, shorten
from graphlab.workloads.machine import Machine

COLOURS = ("change", "op", "device")
_MOST_NEW_LINKS = 150  # Of one level. A pass may join every box to every other.


class Tally(NamedTuple):
    nodes: int
    change: int
    control_change: int
    state: str  # "", "gone" or "coming"
    paint: Paint


@dataclass(frozen=True)
class BoxLook:
    box: Box
    rect: Rect
    caption: labels.Caption
    tally: Tally
    tip: str
    classes: tuple[str, ...]


class LinkLook(NamedTuple):
    route: Route
    classes: str
    label: str = ""
    edges: int = 1


class Scene:
    """The last step of `trace`, compared with step `since`."""

    def __init__(
        self, outline: Outline, trace: Trace, since: int = 0, colour: str | Colouring | None = None
    ) -> None:
        self.outline, self.model = outline, trace.model
        self.graph, self.row_of, self.node_at = outline.known(trace.model.graph)
        before, size = outline.known(trace[since].model.graph).graph, outline.graph.size
        self.has_changed = self.graph is not before
        heir = heirs(trace, since, before, self.graph, outline.graph)
        self._alive = alive(self.graph, size)
        self._was_alive = outline.graph.mask(heir[np.flatnonzero(before.alive)])
        # Folding turns an ONNX node into a weight, which is no node, so each step has its own.
        self._is_op = outline.graph.mask(np.flatnonzero(self.graph.ops))
        self._was_op = outline.graph.mask(heir[np.flatnonzero(before.ops)])
        self._control_change = np.bincount(_awaiting(self.graph), minlength=size)
        self._control_change -= np.bincount(heir[_awaiting(before)], minlength=size)
        self.colour = colour or ("change" if self.has_changed else "op")
        self._change = by_change(trace, since, self._was_alive, self._alive, self.row_of)
        if not isinstance(self.colour, str):
            self.colouring = self.colour
        elif self.colour == "change":
            self.colouring = self._change
        elif self.colour == "op":
            self.colouring = by_op(self.model, size)
        else:
            self.colouring = by_device(self.model, Machine.of(self.model), size)
        self._tallies: dict[Box, Tally] = {}

    @cached_property
    def changed(self) -> Ids:
        """The nodes that were removed, added or rewritten, the network's first, weights last."""
        outline, nodes = self.outline, np.flatnonzero(self._change.codes != NONE)
        order = (outline.is_folded[nodes], outline.chore[nodes], ~outline.runs[nodes])
        return nodes[np.lexsort(order)]

    def boxes(self, placed: Arrangement) -> list[BoxLook]:
        """Outer boxes come first."""
        return [
            self._box(placed, frame, position)
            for frame in placed.frames.values()
            for position in range(len(frame.level.boxes))
        ]

    def links(self, placed: Arrangement) -> list[LinkLook]:
        return [look for frame in placed.frames.values() for look in self._links(placed, frame)]

    def tally(self, box: Box) -> Tally:
        if box not in self._tallies:
            rows = self.outline.contents_at(box, self.graph)
            now, then = self._alive[rows], self._was_alive[rows]
            count = int(self._is_op[rows].sum())
            state = ""
            if self._first_own_node(box) >= self.graph.size:
                state = "coming"
            elif not self._alive[box.nodes if box.node is None else box.node].any():
                state = "gone"
            painted = rows[now | then] if self.colour == "change" else rows[now]
            if self.colour == "op":  # Weights would outnumber what computes.
                computes = ~self.outline.is_folded[painted]
                painted = painted[computes] if computes.any() else painted
            self._tallies[box] = Tally(
                count,
                count - int(self._was_op[rows].sum()),
                int(self._control_change[rows].sum()),
                state,
                self.colouring.paint(painted if self.colour == "change" else self.node_at[painted]),
            )
        return self._tallies[box]

    def _first_own_node(self, box: Box) -> int:
        """The weights that fold into an inlined layer are older than the layer."""
        own = box.nodes[~self.outline.is_folded[box.nodes]]
        return int((own if len(own) else box.nodes).min())

    def _box(self, placed: Arrangement, frame: Frame, position: int) -> BoxLook:
        outline, box = self.outline, frame.level.boxes[position]
        tally = self.tally(box)
        graph = self.graph if box.node is not None and self.graph.holds(box.node) else outline.graph
        title, note = labels.caption(graph, box, frame.level.titles[position])
        tip = [box.name]
        if box.node is not None:
            tip = [graph.name_of(box.node), graph.op[box.node], graph.device[box.node]]
            tip += [f"calls {graph.name_of(callee)}" for callee in outline.callees(box)[:3]]
        fusion = None if box.node is None else graph.fusions.get(box.node)
        if fusion and fusion.absorbed:
            tip.append(f"absorbed {', '.join(part.op for part in fusion.absorbed)}")
        notes = [note]
        is_group = box.shape is not BoxKind.NODE or bool(outline.callees(box))
        if is_group and (tally.nodes or not tally.state):
            left = box.nodes[self._alive[box.nodes]]
            notes.append(counted(tally.nodes, "node") if tally.nodes else _boundaries(graph, left))
        elif not is_group and (folded := int(self._alive[box.nodes[box.nodes != box.node]].sum())):
            notes[0] += "" if fusion else f" +{folded}"
            tip.append(f"{folded:,} folded in: weights, constants and shapes")
        if position in frame.level.hubs:
            notes.append(counted(frame.level.hubs[position], "link"))
            tip.append("It has too many links to draw. Select a node to see its own.")
        changes = {"node": tally.change, "control edge": tally.control_change}
        tip.append(", ".join(labels.changed_by(n, noun) for noun, n in changes.items() if n))
        classes = {
            box.shape.value: True,
            "group": is_group,
            "open": box in placed.frames,
            "opens": outline.opens(box),
            "hub": position in frame.level.hubs,
            "end": not is_group and box.node is not None and outline.is_end[box.node],
            tally.state: bool(tally.state),
        }
        note = " · ".join(filter(None, notes))
        room = placed.rects[box].width - (26 if outline.opens(box) else 12)
        if amount := tally.paint.note:
            amount = f"ran as {amount}" if amount == title else amount
            tip.append(amount)
            both = " · ".join(filter(None, [notes[0], amount]))
            note = both if labels.text_width(both) <= room else amount
        if tally.paint.may_shorten or not amount:
            note = labels.fitted(note, room + 8)
        return BoxLook(
            box,
            placed.rects[box],
            labels.Caption(title, note),
            tally,
            "\n".join(shorten(line, 300) for line in tip if line),
            tuple(name for name, applies in classes.items() if applies),
        )

    def _links(self, placed: Arrangement, frame: Frame) -> Iterator[LinkLook]:
        level, routes = frame.level, frame.layout.routes
        present = [b for b in level.bundles(self.graph) if not level.hubs.keys() & b.link]
        laid = set(level.links)
        new = [bundle for bundle in present if bundle.link not in laid][:_MOST_NEW_LINKS]
        present = [bundle for bundle in present if bundle.link in laid] + new
        absent = {at for at, box in enumerate(level.boxes) if self.tally(box).state}
        with_data = {bundle.link for bundle in present if not bundle.is_control}
        data_routes = {link: way for link, way in routes.items() if link in level.data_links}
        unused = dict(routes)
        for link, is_control, edges, tensor in present:
            if hops := _hops(link, routes if is_control else data_routes, absent):
                route = moved([point for hop in hops for point in routes[hop]], frame.x, frame.y)
                unused = {other: way for other, way in unused.items() if other not in hops}
            else:
                route = curve(*(placed.rects[level.boxes[end]] for end in link))
            if is_control:
                yield LinkLook(
                    moved(route, -7 if link in with_data else 0, 0), "control", "", edges
                )
            elif tensor is None:
                yield LinkLook(route, "data", "", edges)
            else:
                own = tensor._replace(node=int(self.node_at[tensor.node]))
                yield LinkLook(route, "data", labels.tensor_label(self.model, own))
        for route in unused.values():
            yield LinkLook(moved(route, frame.x, frame.y), "gone")


def _hops(link: Link, routes: dict[Link, Route], absent: set[int]) -> list[Link]:
    """Find the laid-out links that an edge can follow: its own, or through the boxes it skips."""
    if link in routes:
        return [link]
    ways: dict[int, list[Link]] = {link[0]: []}
    waiting = deque(ways)
    while waiting and link[1] not in ways:
        here = waiting.popleft()
        for source, target in routes:
            if source == here and target not in ways and (target in absent or target == link[1]):
                ways[target] = [*ways[here], (source, target)]
                waiting.append(target)
    return ways.get(link[1], [])


def _awaiting(graph: Graph) -> Ids:
    return graph.edges.dst[graph.edges.control]


def _boundaries(graph: Graph, nodes: Ids) -> str:
    kinds = np.unique(graph.kind[nodes])
    return counted(len(nodes), Kind(kinds[0]).name.lower() if len(kinds) == 1 else "value")
