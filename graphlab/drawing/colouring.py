"""Colours for boxes: by change, op or device, by their share of a cost, or by error."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
import pandas as pd

from graphlab.core.columns import NONE, Ids, Mask
from graphlab.core.devices import short_device
from graphlab.core.graph import MAIN, Graph
from graphlab.core.model import Model
from graphlab.core.reasons import Action
from graphlab.core.walks import topological_rank
from graphlab.drawing.roles import families
from graphlab.ops import Family
from graphlab.pipeline.trace import Trace
from graphlab.support.errors import listing
from graphlab.support.wording import byte_size, counted, duration, short_count, shorten
from graphlab.workloads.machine import Machine

ORANGE, BLUE, GREEN, PINK = "#e8890c", "#2b8fcf", "#12a37f", "#cc6fa7"
PURPLE, TEAL, OLIVE, GREY = "#8672d9", "#35b8cf", "#a3ad2b", "#8b949e"
_SERIES = (BLUE, GREEN, PURPLE, PINK, TEAL, OLIVE)  # Orange always means removed.
_FAMILY_COLOURS = (BLUE, PINK, GREEN, TEAL, PURPLE, OLIVE)
# Okabe and Ito's palette, whose colours stay apart with every common kind of colour blindness.
PLOT_COLOURS = ("#0072B2", "#E69F00", "#009E73", "#D55E00", "#56B4E9", "#CC79A7", "#F0E442")
_HEAT = 4  # The strength of a box with all of an amount.
_MEASURES: dict[str, tuple[str, Callable[[float], str], str]] = {
    "flops": ("flops", short_count, "FLOPs in one run, estimated"),
    "memory": (
        "bytes_written",
        lambda size: byte_size(round(size)),
        "written in one run, estimated",
    ),
    "time": ("seconds", duration, "in the nodes of one run, measured"),
}


class Paint(NamedTuple):
    """How one box looks: a tint, and a bar of (colour, share) along its foot."""

    colour: str | None = None
    strength: float = 0  # A class goes up to 1, and an amount further.
    bar: tuple[tuple[str, float], ...] = ()
    note: str = ""
    may_shorten: bool = False  # The note is a name, and no figure.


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


def by_change(trace: Trace, since: int, before: Mask, after: Mask, row_of: Ids) -> Classes:
    """Compare the rows of step `since` with those at the end of the trace."""
    codes = np.full(len(before), NONE, np.int8)
    for step in list(trace)[since + 1 :]:
        for decision in step.decided:
            if decision.action is not Action.KEPT:
                rows = row_of[decision.nodes]
                codes[rows[after[rows]]] = 1
    codes[after & ~before] = 1
    codes[before & ~after] = 0
    return Classes(codes, {"removed": ORANGE, "added or rewritten": BLUE})


def by_op(model: Model, size: int) -> Colouring:
    codes = np.full(size, NONE, np.int8)
    codes[: model.graph.size] = families(model, model.graph)
    return Classes(codes, dict(zip(map(str, Family), _FAMILY_COLOURS, strict=True)), is_ranked=True)


def device_colours(machine: Machine) -> dict[str, str]:
    """Give the first devices a colour each, by their short names, for every plot and the map."""
    return dict(zip(map(short_device, machine.devices), PLOT_COLOURS, strict=False))


def by_device(model: Model, machine: Machine, size: int) -> Colouring:
    """Colour nodes by where they run on the machine, whatever they ask for."""
    devices, nodes = machine.place(model)[0].device, np.flatnonzero(model.graph.ops)
    used = {short_device(devices.values[code]) for code in np.unique(devices.codes[nodes])}
    legend = {name: colour for name, colour in device_colours(machine).items() if name in used}
    position = {name: index for index, name in enumerate(legend)}
    ranks = np.array([position.get(short_device(name), len(legend)) for name in devices.values])
    if others := used - legend.keys():
        legend[others.pop() if len(others) == 1 else f"{len(others):,} more"] = GREY
    codes = np.full(size, NONE)
    codes[nodes] = ranks[devices.codes[nodes]]
    return Classes(codes, legend)


def by_piece(piece_of: pd.Series[int], size: int) -> Colouring:
    """Neighbours differ in colour, however many pieces there are."""
    codes, count, step = np.full(size, NONE), int(piece_of.max()) + 1, len(_SERIES)
    shown = piece_of[piece_of.index < size]
    codes[shown.index] = shown % step
    turns = (listing(list(map(str, range(first, count, step))), most=3) for first in range(count))
    return Classes(codes, dict(zip((f"piece {turn}" for turn in turns), _SERIES, strict=False)))


def by_path(path: Ids, size: int) -> Colouring:
    codes = np.full(size, NONE, np.int8)
    codes[path] = 0
    return Classes(codes, {"on the critical path of a simulated run": PINK}, is_ranked=True)


def by_provider(providers: pd.Series, size: int) -> Colouring:
    """Takes that column of `gl.profile`."""
    codes = np.full(size, NONE)
    codes[providers.index], names = providers.factorize(sort=True)
    return _in_turn(codes, list(names))


class Kernels:
    """Takes a table of `gl.profile`. Fused kernels take turns in two colours, to be told apart."""

    def __init__(self, table: pd.DataFrame, size: int) -> None:
        fused = table[table["fate"].isin(["fused"])]
        codes = np.full(size, NONE)
        codes[fused.index] = fused["kernel"].factorize()[0] % 2
        codes[table.index[table["fate"].isin(["ran"])]] = 2
        codes[table.index[table["fate"].isin(["folded"])]] = 3
        self.legend = {
            "fused": BLUE,
            "fused too: the colours tell kernels apart": PURPLE,
            "a kernel by itself": GREEN,
            "folded away": GREY,
        }
        self._classes, self._ran_as = (
            Classes(codes, self.legend),
            table["ran_as"].dropna().to_dict(),
        )
        self._kernels = np.full(size, NONE)
        self._kernels[table.index] = table["kernel"].fillna(NONE)

    def paint(self, nodes: Ids) -> Paint:
        codes = self._classes.codes[nodes]
        if (codes == NONE).all():
            return Paint()
        paint, kernels = self._classes.paint(nodes[codes != NONE]), np.unique(self._kernels[nodes])
        kernels = kernels[kernels != NONE].tolist()
        if len(kernels) == 1 and np.isin(codes, (0, 1)).any():
            return paint._replace(
                note=shorten(self._ran_as.get(kernels[0], ""), 40), may_shorten=True
            )
        if len(kernels) > 1:
            return paint._replace(note=counted(len(kernels), "kernel"))
        return paint if kernels else paint._replace(note="folded")


def alive(graph: Graph, size: int) -> Mask:
    """Select a graph's nodes among `size` rows, of which later steps add the last."""
    return np.pad(graph.alive, (0, size - graph.size))


def _in_turn(codes: Ids, names: list[str]) -> Classes:
    legend = dict(zip(names, _SERIES, strict=False))
    if len(names) > len(_SERIES):
        legend[f"{len(names) - len(_SERIES):,} more"] = GREY
    return Classes(np.minimum(codes, len(_SERIES)), legend)


# Colouring by FLOPs, memory or time: each box by its share of one run.


class Amounts:
    """Takes "flops" or "memory" from a table of `gl.costs`, or "time" from one of `gl.profile`."""

    def __init__(self, measure: str, table: pd.DataFrame, graph: Graph) -> None:
        column, self._describe, unit = _MEASURES[measure]
        amounts, calls = table[column].astype(float), table["calls"].astype(float)
        if measure != "time":  # These are for one call. A branch or loop counts once.
            amounts *= calls.fillna(1)
        self._graph, self._values = graph, np.zeros(graph.size)
        self._values[table.index] = amounts.mask(calls == 0, 0)

        edges = graph.calls
        rank = topological_rank(graph.size, edges.src, _outer(graph, edges.dst))
        running = edges[graph.mask(table.index[calls != 0].to_numpy())[edges.dst]]
        self._calls = running[np.argsort(-rank[running.src])]  # The outermost come first.
        self._places = self._count_places(np.flatnonzero(graph.alive))

        self.is_partial = bool(np.isnan(self._values).any())
        self._total = float(np.nansum(self._values))
        total = f"{'≥ ' * self.is_partial}{self._describe(self._total)}"
        self.legend = {f"share of {total} {unit}": PINK}
        if any(places > 1 for places in self._places.values()):
            self.legend["≈ the callers of a function share it evenly"] = PINK

    def paint(self, nodes: Ids) -> Paint:
        shares = self._shares(nodes)
        values = self._values[nodes][shares > 0] * shares[shares > 0]
        amount, is_partial = float(np.nansum(values)), np.isnan(values).any()
        if not amount:
            return Paint(note="unknown" if is_partial else "")
        is_divided = ((shares[shares > 0] < 1) & (values > 0)).any()
        sign = ("≥ " if is_partial else "") + ("≈ " if is_divided else "")
        share = min(amount / self._total, 1)
        return Paint(PINK, _HEAT * share**0.5, ((PINK, share),), sign + self._describe(amount))

    def _shares(self, nodes: Ids) -> np.ndarray:
        """A function is drawn in each place that calls it, and they share its amounts evenly."""
        if not len(self._calls):
            return np.ones(len(nodes))
        here, everywhere = self._count_places(nodes), self._places
        scopes, position = np.unique(self._graph.scope[nodes], return_inverse=True)
        shares = [here[s] / everywhere[s] if everywhere[s] else 1 for s in scopes.tolist()]
        return np.array(shares, float)[position]

    def _count_places(self, nodes: Ids) -> defaultdict[int, float]:
        """By scope: how often it would appear among these nodes, with every call opened."""
        graph, calls = self._graph, self._calls
        called = graph.calls.src[np.isin(graph.calls.dst, nodes)]
        places = defaultdict(
            float, dict.fromkeys(np.setdiff1d(graph.scope[nodes], called).tolist(), 1.0)
        )
        calls = calls[np.isin(calls.dst, nodes)]
        for callee, outer in zip(calls.src.tolist(), graph.scope[calls.dst].tolist(), strict=True):
            places[callee] += places[outer]
        return places


def _outer(graph: Graph, callers: Ids) -> Ids:
    """Return the function that holds each caller, or in the main graph the caller itself."""
    return np.where(graph.scope[callers] == MAIN, callers, graph.scope[callers])


class Errors:
    """Takes a table of `gl.compare`. A box shows the largest own error in it."""

    def __init__(self, table: pd.DataFrame, size: int) -> None:
        column, title = ("own_error", "own") if "own_error" in table else ("error", "built-up")
        by_node = table.groupby("id")[column].max()
        self._values = np.full(size, np.nan)
        self._values[by_node.index.to_numpy(int)] = by_node
        self._most = float(self._values[np.isfinite(self._values)].max(initial=0))
        self.legend = {f"largest {title} error in the box, up to {self._most:.2g}": PINK}
        if np.isinf(self._values).any():
            self.legend["NaN or infinity"] = PURPLE

    def paint(self, nodes: Ids) -> Paint:
        error = float(np.fmax.reduce(self._values[nodes], initial=0))
        if np.isinf(error):
            return Paint(PURPLE, _HEAT, ((PURPLE, 1),), "not finite")
        if not error:
            return Paint()
        share = error / self._most
        return Paint(PINK, _HEAT * share, ((PINK, share),), f"{error:.2g}")
