"""The values that a variable takes in one call: which write each of its uses comes after."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from graphlab.core.columns import Mask
from graphlab.core.graph import Graph
from graphlab.core.traits import Trait
from graphlab.core.walks import fan_in, fan_out
from graphlab.passes.freeze_variables.variable_uses import Uses


class History:
    """Takes a variable whose uses are all in the main graph, and outside control flow."""

    def __init__(self, graph: Graph, variable: int, uses: Uses) -> None:
        self._graph, self._variable = graph, variable
        self._after = {write: fan_out(graph, graph.mask([write])) for write in uses.writers}
        # Of two writes in order, the earlier has more nodes after it.
        self.writes = sorted(self._after, key=lambda write: -self._after[write].sum())
        self._users = graph.mask([node for node, _ in uses.ports])
        self.is_ref = graph.node_has(variable, Trait.REF_OUTPUT)

    def last_write(self, among: Mask) -> int | None:
        return next((write for write in reversed(self.writes) if among[write]), None)

    def write_before(self, node: int) -> int | None:
        earlier = (w for w in reversed(self.writes) if w != node and self._after[w][node])
        return next(earlier, None)

    def is_ordered(self, calls: Mapping[str, Mask]) -> bool:
        """Tell whether, in each call, every use runs either before or after every write."""
        graph = self._graph
        for write, after in self._after.items():
            racing = self.accesses & ~after & ~fan_in(graph, graph.mask([write]))
            if any(running[write] and (racing & running).any() for running in calls.values()):
                return False
        return all(
            self.write_before(reader) == (view if view in self._after else self.write_before(view))
            for view, reader in self._reads_of_views
        )

    @cached_property
    def accesses(self) -> Mask:
        """The nodes that read or write the value, and do not only hand on a handle."""
        graph, edges = self._graph, self._graph.edges
        if self.is_ref:  # Any op may read a reference.
            return self._users | graph.consumers((edges.src == self._variable) & edges.data)
        return self._users & ~graph.has(Trait.IDENTITY)

    @property
    def _reads_of_views(self) -> list[tuple[int, int]]:
        """A reference's `read` and writes yield its very buffer, which a later write may change."""
        if not self.is_ref:
            return []
        graph, edges = self._graph, self._graph.edges
        views = self.accesses & graph.has(Trait.IDENTITY | Trait.REF_OUTPUT)
        rows = np.flatnonzero(views[edges.src] & edges.data & ~graph.has(Trait.IDENTITY)[edges.dst])
        return list(zip(edges.src[rows].tolist(), edges.dst[rows].tolist(), strict=True))
