"""A node's neighbourhood before and after a step, as values for the drawing's template."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from graphlab.core.devices import short_device
from graphlab.core.editing.edit import join
from graphlab.core.graph import MAIN, Graph
from graphlab.core.reasons import Action
from graphlab.core.traits import Kind
from graphlab.pipeline.trace import Trace
from graphlab.plots import theme
from graphlab.support.wording import counted, shorten_apart
from graphlab.widgets.layout import BOX_HEIGHT, BOX_WIDTH, Layout, lay_out
from graphlab.widgets.neighbourhood import Neighbourhood, neighbourhood

_LABEL_CHARACTERS = 23


class Drawing:
    """Both panes share one layout, so that a node stays where the eye left it."""

    def __init__(self, trace: Trace) -> None:
        self._trace, step = trace, trace[-1]
        self._steps = [trace[-2], step] if step.status == "changed" else [step]
        changes = [d.nodes for d in step._decisions if d.action is not Action.KEPT]
        self._changed = step.model._graph.mask(join(changes))

    def default_centre(self) -> int | None:
        """Prefer a node that the step changed at the border of what stayed, then a fetch."""
        before, model = self._steps[0].model._graph, self._trace.model
        src, dst = before.edges.src, before.edges.dst
        choices = (
            src[self._changed[src] & ~self._changed[dst]],
            np.flatnonzero(self._changed),
            np.flatnonzero(model._role("fetch")),
            np.flatnonzero(model._graph.alive),
        )
        return next((int(nodes[0]) for nodes in choices if len(nodes)), None)

    def around(self, centre: int, selected: int | None) -> dict[str, Any] | None:
        """Return None if the node is in neither pane."""
        graphs = [step.model._graph for step in self._steps]
        if not any(graph.holds(centre) for graph in graphs):
            return None
        near = neighbourhood(graphs, centre, self._changed)
        ends: set[tuple[Hashable, Hashable]] = {link[:2] for pane in near.links for link in pane}
        layout = lay_out([*near.nodes, *near.folded], ends | {_fold_ends(f) for f in near.folded})
        colours = _device_colours(graphs, near.nodes)
        names = [graphs[-1].name_of(node) for node in near.nodes]
        labels = dict(zip(near.nodes, shorten_apart(names, _LABEL_CHARACTERS), strict=True))
        panes = [
            {
                "title": f"Before step {step.index + 1}" if step is not self._steps[-1] else None,
                "boxes": [self._box(graph, node, layout, colours) for node in near.nodes],
                "links": [(layout.paths[link[:2]], link.kind) for link in sorted(near.links[at])],
                "folds": _folds(near, at, layout),
            }
            for at, (step, graph) in enumerate(zip(self._steps, graphs, strict=True))
        ]
        scope = int(graphs[-1].scope[centre])
        return {
            "panes": panes,
            "labels": labels,
            "step": self._trace[-1],
            "size": (layout.width, layout.height),
            "box": (BOX_WIDTH, BOX_HEIGHT),
            "devices": colours,
            "centre": centre,
            "selected": selected,
            "function": None if scope == MAIN else (scope, graphs[-1].name_of(scope)),
        }

    def _box(
        self, graph: Graph, node: int, layout: Layout, colours: dict[str, str]
    ) -> dict[str, Any]:
        after = self._trace.model._graph
        known = graph if node < graph.size else after
        name, op, device = known.name_of(node), known.op[node], short_device(known.device[node])
        is_function = known.kind[node] == Kind.FUNCTION
        fate = ""
        if not graph.holds(node):
            fate = "absent"
        elif not after.alive[node]:
            fate = "removed"
        elif self._changed[node] and graph is after:
            fate = "changed"
        return {
            "id": node,
            "corner": layout.corners[node],
            "name": name,
            "op": "function: open it" if is_function else op,
            "tip": "\n".join(filter(None, [name, op, device])),
            "colour": colours.get(device),
            "classes": f"{fate} {'function' * bool(is_function)}",
        }


def _fold_ends(fold: tuple[int, str]) -> tuple[Hashable, Hashable]:
    node, side = fold
    return (fold, node) if side == "input" else (node, fold)


def _folds(near: Neighbourhood, pane: int, layout: Layout) -> list[dict[str, Any]]:
    return [
        {
            "id": fold[0],
            "corner": layout.corners[fold],
            "path": layout.paths[_fold_ends(fold)],
            "label": counted(counts[pane], f"more {fold[1]}"),
        }
        for fold, counts in near.folded.items()
        if counts[pane]
    ]


def _device_colours(graphs: list[Graph], nodes: list[int]) -> dict[str, str]:
    """A device keeps its colour from one drawing to the next, if there are enough colours."""
    in_view = {short_device(g.device[node]) for g in graphs for node in nodes if node < g.size}
    everywhere = {short_device(device) for device in graphs[-1].device.values}
    ranked = sorted((everywhere if len(everywhere) <= len(theme.COLOURS) else in_view) - {""})
    return {name: theme.colour(rank) for rank, name in enumerate(ranked) if name in in_view}
