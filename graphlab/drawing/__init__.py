"""The map: a model as nested boxes, laid out and written as SVG."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from graphlab.core.model import Model
from graphlab.core.names import find_all
from graphlab.costing.costs import costs
from graphlab.drawing import svg
from graphlab.drawing.colouring import Amounts, Colouring, Errors, Kernels, by_piece, by_provider
from graphlab.drawing.geometry import Rect, Size
from graphlab.drawing.map import FRAME, Map
from graphlab.drawing.outline import Outline
from graphlab.drawing.overview import open_overview
from graphlab.drawing.scene import COLOURS, Scene
from graphlab.drawing.selection import select
from graphlab.pipeline.runner import run
from graphlab.pipeline.trace import Trace
from graphlab.placement.times import profiled_names, require_same_nodes
from graphlab.splitting import Split
from graphlab.support.errors import UsageError
from graphlab.support.files import require_ending, user_path, write_atomically
from graphlab.support.progress import showing
from graphlab.workloads.shapes import Shapes

REPORT_FRAME: Size = (568, 490)  # In pixels. The legend goes under it.
_TALLEST_AROUND = 540  # Of the part that a picture shows around one node.
_ESTIMATES = ("flops", "memory")


@dataclass(frozen=True, repr=False)
class Drawing:
    """A picture of a model, which a notebook shows."""

    _svg: str

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write the picture to an .svg file, and return its path."""
        target = user_path(path)
        require_ending(target, ".svg")
        write_atomically(target, [self._svg.encode()])
        return target

    def _repr_svg_(self) -> str:
        return self._svg

    def __repr__(self) -> str:
        return "Drawing: a notebook shows it, and save(path) writes it as SVG"


@showing("draw")
def draw(
    model_or_trace: Model | Trace | Split,
    around: str | int | None = None,
    *,
    colour: str | pd.DataFrame | None = None,
    shapes: Shapes | None = None,
) -> Drawing:
    """Draw the map of a model, of all that a trace changed, or of a split by piece.

    Args:
        around: A node's id, `name` or `name@function`. The boxes around it are opened.
        colour: "change", "op", "device", "flops" or "memory"; for time the table of `gl.profile`,
            or its column `provider`, or its columns `kernel`, `fate` and `ran_as` for fusions;
            or for error that of `gl.compare`, with this model first.
        shapes: Sizes for inputs, by name, for "flops" and "memory".
    """
    return Drawing(_picture(model_or_trace, FRAME, around, colour, shapes))


def draw_for_report(
    subject: Model | Trace | Split, around: int | None = None, colour: pd.DataFrame | None = None
) -> str:
    """Return the SVG of a map that is legible in a column of a report."""
    return _picture(subject, REPORT_FRAME, around, colour, None)


def _picture(
    subject: Model | Trace | Split,
    frame: Size,
    around: str | int | None,
    colour: str | pd.DataFrame | None,
    shapes: Shapes | None,
) -> str:
    pieces = None
    if isinstance(subject, Split):
        pieces = by_piece(subject.piece_of, subject.whole.graph.size)
        subject = subject.whole
    if not isinstance(subject, Model | Trace):
        raise UsageError(
            f"draw takes a model or a trace, such as gl.load(path), not a {type(subject).__name__}."
        )
    trace = run(subject, [])
    outline = Outline(trace)
    scene = Scene(outline, trace, colour=_colouring(trace.model, colour, shapes) or pieces)
    map_, box = Map(outline, frame), None
    if around is None:
        open_overview(map_)
    else:
        rows = scene.row_of[find_all(outline.graph, around)]
        if not (rows := rows[outline.graph.alive[rows]]).size:
            raise UsageError(f"{around!r} was removed. Draw the trace to see where it was.")
        box = map_.reveal(max(rows.tolist(), key=scene.graph.holds))
    placed = map_.place()
    selection = select(scene, placed, box)
    window = svg.bounds(placed, selection)
    if selection.box is not None:
        window = _cropped(window, placed.rects[selection.box], map_.room[0])
    return svg.document(scene, placed, selection, window)


def _colouring(model: Model, colour: object, shapes: Shapes | None) -> str | Colouring | None:
    graph = model.graph
    if isinstance(colour, str) and colour.lower() in _ESTIMATES:
        return Amounts(colour.lower(), costs(model, shapes), graph)
    if shapes is not None:
        raise UsageError('shapes= only counts with colour="flops" or colour="memory".')
    if colour is None or (isinstance(colour, str) and colour in COLOURS):
        return colour
    if isinstance(colour, pd.DataFrame) and {"id", "op", "error"} <= set(colour):
        rows = colour[["id", "op"]].dropna().to_numpy().tolist()
        fitting = sum(node < graph.size and graph.op[node] == op for node, op in rows)
        # A node may have been rewritten, as one that writes in place is.
        if any(node >= graph.size for node, _ in rows) or 2 * fitting < len(rows):
            raise UsageError(f"These errors are not {model.name}'s. Draw the first model compared.")
        return Errors(colour, graph.size)
    if isinstance(colour, pd.Series) and colour.name == "provider":
        return by_provider(colour.reindex(np.flatnonzero(graph.ops)), graph.size)
    if isinstance(colour, pd.DataFrame) and set(colour) == {"kernel", "fate", "ran_as"}:
        return Kernels(colour.reindex(np.flatnonzero(graph.ops)), graph.size)
    if not (isinstance(colour, pd.DataFrame) and {"name", "seconds", "calls"} <= set(colour)):
        given = repr(colour) if isinstance(colour, str) else f"this {type(colour).__name__}"
        raise UsageError(
            f"colour takes one of {', '.join([*COLOURS, *_ESTIMATES])}, or for time the table of "
            f"gl.profile(model), or for error that of gl.compare, not {given}."
        )
    require_same_nodes(graph, profiled_names(colour))
    return Amounts("time", colour.reindex(np.flatnonzero(graph.ops)), graph)


def _cropped(whole: Rect, centre: Rect, widest: float) -> Rect:
    width = min(whole.width, max(widest, centre.width + 32))
    height = min(whole.height, max(_TALLEST_AROUND, centre.height + 32))
    x = min(max(centre.x + (centre.width - width) / 2, whole.x), whole.x + whole.width - width)
    y = min(max(centre.y + (centre.height - height) / 2, whole.y), whole.y + whole.height - height)
    return Rect(x, y, width, height)
