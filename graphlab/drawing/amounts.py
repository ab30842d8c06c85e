"""Colouring by FLOPs, memory or time: each box by its share of one run."""

from collections import defaultdict
from collections.abc import Callable

import numpy as np
import pandas as pd

from graphlab.core.columns import Ids
from graphlab.core.graph import MAIN, Graph
from graphlab.core.walks import topological_rank
from graphlab.drawing.colouring import PINK, Paint
from graphlab.support.wording import byte_size, duration, short_count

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
