"""Colours for boxes: by change, op or device."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from graphlab.core.columns import NONE, Ids, Mask
from graphlab.core.devices import short_device
from graphlab.core.graph import Graph
from graphlab.core.model import Model
from graphlab.core.reasons import Action
from graphlab.drawing.roles import families
from graphlab.ops import Family
from graphlab.pipeline.trace import Trace

ORANGE, BLUE, GREEN, PINK = "#e8890c", "#2b8fcf", "#12a37f", "#cc6fa7"
PURPLE, TEAL, OLIVE, GREY = "#8672d9", "#35b8cf", "#a3ad2b", "#8b949e"
_SERIES = (BLUE, GREEN, PURPLE, PINK, TEAL, OLIVE)  # Orange always means removed.
_FAMILY_COLOURS = (BLUE, PINK, GREEN, TEAL, PURPLE, OLIVE)


class Paint(NamedTuple):
    """How one box looks: a tint, and a bar of (colour, share) along its foot."""

    colour: str | None = None
    strength: float = 0  # A class goes up to 1, and an amount further.
    bar: tuple[tuple[str, float], ...] = ()
    note: str = ""


class Colouring(Protocol):
    def paint(self, nodes: Ids) -> Paint: ...

    @property
    def legend(self) -> Mapping[str, str]:
        """Each colour, by what it means."""


@dataclass(frozen=True, eq=False)
class Classes:
    """Each node is in one class of the legend, or in NONE. A box shows the share of each."""

    codes: Ids
    legend: Mapping[str, str]
    is_ranked: bool = False  # A box is tinted by the first class that it has, not the commonest.

    def paint(self, nodes: Ids) -> Paint:
        counts = np.bincount(self.codes[nodes] + 1, minlength=len(self.legend) + 1)[1:]
        if not counts.any():
            return Paint()
        colours, shares = list(self.legend.values()), (counts / len(nodes)).tolist()
        bar = tuple((colour, share) for colour, share in zip(colours, shares, strict=True) if share)
        if self.is_ranked:
            return Paint(bar[0][0], max(bar[0][1], 0.6), bar)
        return Paint(colours[counts.argmax()], max(shares), bar)


def by_change(trace: Trace, since: int, before: Mask) -> Classes:
    """Compare the end of a trace with the nodes `before`, which are those of step `since`."""
    after = alive(trace.model.graph, len(before))
    codes = np.full(len(before), NONE, np.int8)
    for step in list(trace)[since + 1 :]:
        for decision in step.decided:
            if decision.action is not Action.KEPT:
                codes[decision.nodes[after[decision.nodes]]] = 1
    codes[after & ~before] = 1
    codes[before & ~after] = 0
    return Classes(codes, {"removed": ORANGE, "added or rewritten": BLUE})


def by_op(model: Model, size: int) -> Colouring:
    codes = np.full(size, NONE, np.int8)
    codes[: model.graph.size] = families(model, model.graph)
    return Classes(codes, dict(zip(map(str, Family), _FAMILY_COLOURS, strict=True)), is_ranked=True)


def by_device(graph: Graph, size: int) -> Colouring:
    devices = graph.device.map(short_device)
    names = sorted(set(devices.values) - {""})
    position = {name: index for index, name in enumerate(names)}
    ranks = np.array([position.get(name, NONE) for name in devices.values], int)
    codes = np.full(size, NONE)
    codes[: graph.size] = np.where(graph.alive, ranks[devices.codes], NONE)
    return _in_turn(codes, names)


def by_path(path: Ids, size: int) -> Colouring:
    codes = np.full(size, NONE, np.int8)
    codes[path] = 0
    return Classes(codes, {"on the critical path of a simulated run": PINK}, is_ranked=True)


def alive(graph: Graph, size: int) -> Mask:
    """Select a graph's nodes among `size` rows, of which later steps add the last."""
    return np.pad(graph.alive, (0, size - graph.size))


def _in_turn(codes: Ids, names: list[str]) -> Classes:
    legend = dict(zip(names, _SERIES, strict=False))
    if len(names) > len(_SERIES):
        legend[f"{len(names) - len(_SERIES):,} more"] = GREY
    return Classes(np.minimum(codes, len(_SERIES)), legend)
