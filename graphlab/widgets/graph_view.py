"""The map: the whole model as nested boxes, at the session's step."""

from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np
import traitlets

from graphlab.core.columns import NONE, Ids
from graphlab.drawing import svg
from graphlab.drawing.colouring import (
    Amounts,
    Classes,
    Colouring,
    Errors,
    Kernels,
    by_device,
    by_path,
    by_piece,
    by_provider,
)
from graphlab.drawing.map import Map
from graphlab.drawing.outline import Box, Outline
from graphlab.drawing.overview import open_overview
from graphlab.drawing.scene import COLOURS, Scene
from graphlab.drawing.selection import Side, neighbours, search, select
from graphlab.support.terminal import printable_line
from graphlab.support.wording import counted, shorten
from graphlab.widgets.controls import Widget
from graphlab.widgets.elements import Element, script, static
from graphlab.widgets.view import View

_PAGE = 50
_LONGEST_ROW = 160
_BY_COST = ("FLOPs", "memory", "time", "kernel", "provider", "critical path")
_NOT_PROFILED = "unknown at this step: press Profile under Costs"
_NOT_SPLIT = "unknown at this step: press Split under Placement"
_NOT_COMPARED = "unknown at this step: press Compare layers under Verify"
_NO_KERNELS = "unknown: the runtime gave no times by node"
_NO_PROVIDERS = "unknown: this runtime names no providers"
_PARTLY_UNKNOWN = "unknown: Costs says why"
_SOME_TIMES_UNKNOWN = "some times are unknown: see Schedule"


class Canvas(Element):
    """Shows a picture, and pans and zooms it. Every other gesture goes to the kernel."""

    _esm = script("camera.js", "map.js")
    _css = svg.style() + static("map.css")
    picture = traitlets.Dict().tag(sync=True)
    listing = traitlets.Dict().tag(sync=True)


class NodeList(NamedTuple):
    title: str
    nodes: Ids


class GraphView(View):
    """The whole model as nested boxes, which keep their places from step to step."""

    def _build(self) -> Sequence[Widget]:
        self._canvas = Canvas(self.handle_click)
        self._map: Map
        self._scene: Scene
        self._input: object = None  # The graph that the map was made for.
        self._first_frames: list[Box] = []  # Any other that is open, the user has opened.
        self._colour: str | None = None
        self._node: int | None = None  # The selection's row, as it was last brought in sight.
        self._chosen: Box | None = None
        self._in_sight: dict[str, Box] = {}
        self._listing: NodeList | None = None
        self._first_listed = 0
        self._move: dict[str, object] = {}
        self._moves = 0
        self.add_class("gl-graph")
        return [self._canvas]

    def _draw(self) -> None:
        trace = self.session.trace
        is_same_model = trace[0].model.graph is self._input
        if not (is_same_model and self._map.outline.fits(trace)):
            fresh = Map(Outline(trace))
            open_overview(fresh)
            first = fresh.frames
            for box in self._map.frames if is_same_model else []:
                # The network would show twice if a call that is now inlined stayed open.
                is_inlined = (
                    self._map.outline.is_inlined(b, trace.model.graph) for b in box.ancestry
                )
                if box not in self._first_frames and not any(is_inlined):
                    fresh.open_like(box)
            self._first_frames = first
            self._map, self._input = fresh, trace[0].model.graph
            self._node = self._chosen = None
            self._list(None)
            self._move_camera("fit")
        try:
            colour, self._caveat = self._colouring()
        except BaseException:
            self._colour = None  # Or every later gesture would meet the same fault.
            raise
        self._scene = Scene(self._map.outline, self.session.so_far, self.session.since, colour)
        self._list(self._listing, self._first_listed)  # Its rows tell what this step has.

    def _colouring(self) -> tuple[str | Colouring | None, str]:
        """Return the chosen colouring, and what it does not know."""
        session, graph, name = self.session, self.model.graph, self._colour
        known, size = session.performance, self._map.outline.graph.size
        if name == "device":
            return by_device(self.model, known.machine_for(session.trace, session.step), size), ""
        if name is None or name in COLOURS:
            return name, ""
        if name == "critical path":
            run = known.schedule(session.trace, session.step)
            senders = run.transfers.query("critical")["id"]
            path = by_path(np.r_[run.index[run["critical"]], senders], size)
            return path, _SOME_TIMES_UNKNOWN if run.attrs["basis"]["unknown"] else ""
        if name == "piece":
            if (pieces := known.split_of(self.model)) is None:
                return Classes(np.full(size, NONE), {}), _NOT_SPLIT
            return by_piece(pieces.piece_of, size), ""
        if name == "error":
            if (errors := known.errors(self.model)) is None:
                return Classes(np.full(size, NONE), {}), _NOT_COMPARED
            return Errors(errors, size), ""
        is_time = name in ("time", "kernel", "provider")
        table = known.profile(session.trace, session.step) if is_time else known.costs(self.model)
        if table is None:
            return Classes(np.full(size, NONE), {}), _NOT_PROFILED
        if name == "kernel":
            return Kernels(table, size), _NO_KERNELS if table["fate"].isna().all() else ""
        if name == "provider":
            providers = table["provider"]
            return by_provider(providers, size), _NO_PROVIDERS if providers.isna().all() else ""
        amounts = Amounts(name.lower(), table, graph)
        return amounts, _PARTLY_UNKNOWN if amounts.is_partial else ""

    def _follow(self, node: int | None) -> None:
        row = None if node is None else int(self._scene.row_of[node])
        is_in_place = row == self._node or (
            self._node is not None and node == self._node_at(self._node)
        )
        if not is_in_place:
            self._node = row
            self._chosen = None if row is None else self._map.reveal(row)
            if self._chosen is not None:
                self._move_camera("show", self._chosen)
        self._send_picture()

    def _node_at(self, row: int) -> int:
        """A fused node is in the box of its namesake."""
        return int(self._scene.node_at[row])

    def _send_picture(self) -> None:
        scene, placed, top = self._scene, self._map.place(), self._map.top
        self._in_sight = {box.key: box for box in (top, *placed.rects)}
        changed = scene.changed
        at = np.flatnonzero(changed == self._node)
        content = svg.content(scene, placed, select(scene, placed, self._chosen))
        if self._caveat:
            content["legend"].insert(0, (self._caveat, "unknown"))
        colours = [c for c in COLOURS if c != "device" or scene.model.has_devices]
        self._canvas.picture = content | {
            "move": self._move,
            "node": self._node,
            "colour": self._colour or scene.colour,
            "colours": [*colours, *_BY_COST, "error", "piece"],
            "has_control": scene.model.source.has_control_edges,
            "changes": len(changed),
            "change": int(at[0]) + 1 if len(at) else 0,
            "inside": top.parent and {"key": top.key, "name": shorten(top.name, 40)},
        }

    def _move_camera(self, how: str, box: Box | None = None) -> None:
        """Ask the browser, once, to fit the map, or to show a box or hold it in place."""
        self._moves += 1
        self._move = {"how": how, "key": box and box.key, "serial": self._moves}

    def _list(self, listing: NodeList | None, start: int = 0) -> None:
        self._listing, self._first_listed = listing, start
        if listing is None:
            self._canvas.listing = {}
            return
        now = self._scene.graph
        graph, nodes = self._map.outline.graph, listing.nodes[start : start + _PAGE].tolist()
        self._canvas.listing = {
            "title": listing.title,
            "rows": [
                {
                    "node": node,
                    "name": shorten(printable_line(graph.label(node)), _LONGEST_ROW),
                    "op": shorten(printable_line((now if now.holds(node) else graph).op[node]), 40),
                    "is_gone": not now.holds(node),
                }
                for node in nodes
            ],
            "previous": start - _PAGE if start else None,
            "next": start + _PAGE if start + _PAGE < len(listing.nodes) else None,
        }

    def _clicked_box(self, key: str) -> None:
        box = self._in_sight.get(key)
        if box is None or box.node is None:
            self._clicked_toggle(key)
            return
        self._node, self._chosen = box.node, box  # This very copy, of a body that is shown twice.
        self._move_camera("hold", box)
        self.session.selection = self._node_at(box.node)

    def _clicked_toggle(self, key: str) -> None:
        box, top = self._in_sight.get(key), self._map.top
        if box is not None:  # A click may come from a picture that has since been replaced.
            (self._map.close if self._map.is_open(box) else self._map.open)(box)
            self._move_camera("hold" if self._map.top is top else "fit", box)
            self._send_picture()

    def _clicked_overview(self, _: str) -> None:
        open_overview(self._map)
        self._first_frames = self._map.frames
        self._move_camera("fit")
        self._send_picture()

    def _clicked_colour(self, colour: str) -> None:
        self._colour = colour
        self._redraw()

    def _clicked_go(self, row: str) -> None:
        """Select a node, and bring it back in sight if it is selected already."""
        self._node, node = int(row), self._node_at(int(row))
        self._chosen = self._map.reveal(self._node)
        self._move_camera("show", self._chosen)
        if self.session.state.node == node:
            self._send_picture()
        else:
            self.session.selection = node

    def _clicked_change(self, direction: str) -> None:
        changed = self._scene.changed
        if len(changed):
            at = np.flatnonzero(changed == self._node)
            self._clicked_go(
                str(changed[(at[0] + int(direction)) % len(changed) if len(at) else 0])
            )

    def _clicked_search(self, text: str) -> None:
        if text := text.strip():
            nodes = search(self._map.outline, text)
            self._list(NodeList(f"{counted(len(nodes), 'node')} found", nodes))
        else:
            self._list(None)

    def _clicked_find(self, text: str) -> None:
        """Go to the best match. If it is the only one, no list takes room from the map."""
        self._clicked_search(text)
        if self._listing is not None and len(nodes := self._listing.nodes):
            if len(nodes) == 1:
                self._list(None)
            self._clicked_go(str(nodes[0]))

    def _clicked_more(self, side: str) -> None:
        if self._node is not None:
            nodes = neighbours(self._scene, self._node, cast(Side, side))
            name = shorten(self._map.outline.graph.name_of(self._node), 24)
            self._list(NodeList(f"{counted(len(nodes), side)} of {name}", nodes))

    def _clicked_page(self, start: str) -> None:
        self._list(self._listing, int(start))
