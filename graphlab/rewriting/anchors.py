"""Turning data inputs into control inputs without losing the branch that they came from."""

import numpy as np

from graphlab.core.columns import Ids, Mask
from graphlab.core.editing.absorption import ANCHOR_ADDED
from graphlab.core.editing.edit import Edit
from graphlab.core.graph import Tensor
from graphlab.core.ordering import port_sensitive
from graphlab.core.traits import RUNS_FUNCTIONS, Trait


class Anchors:
    """Finds or adds the node to wait for, in place of a tensor.

    The `unavailable` nodes are about to go or to become NoOps.
    """

    def __init__(self, edit: Edit, unavailable: Mask) -> None:
        model = edit.model
        graph, edges = model.graph, model.graph.edges
        self._edit = edit
        self._sensitive = port_sensitive(model) & ~(unavailable & graph.has(RUNS_FUNCTIONS))
        usable = (
            graph.has(Trait.IDENTITY) & (graph.count(edges.dst) == 1) & ~unavailable & ~model.fed
        )
        found = edges[self._sensitive[edges.src] & edges.data & usable[edges.dst]][::-1]
        tensors = map(Tensor, found.src.tolist(), found.src_port.tolist())
        self._known: dict[Tensor, int] = dict(zip(tensors, found.dst.tolist(), strict=True))

    def of(self, tensor: Tensor) -> int:
        if not self._sensitive[tensor.node]:
            return tensor.node
        if tensor not in self._known:
            graph = self._edit.model.graph
            self._known[tensor] = self._edit.add_node(
                f"{graph.name_of(tensor.node)}/anchor_{tensor.port}",
                self._edit.model.source.make_identity(graph, [tensor]),
                ANCHOR_ADDED,
                inputs=[tensor],
                scope=int(graph.scope[tensor.node]),
                device=graph.device[tensor.node],
            )
        return self._known[tensor]

    def demote(self, rows: Mask) -> None:
        """Make the consumers of these data edges wait for their inputs instead of reading them."""
        demoted = self._edit.model.graph.edges[rows]
        awaited: Ids = demoted.src.copy()
        for row in np.flatnonzero(self._sensitive[demoted.src]).tolist():
            awaited[row] = self.of(Tensor(int(demoted.src[row]), int(demoted.src_port[row])))
        self._edit.disconnect(rows).wait(demoted.dst, on=awaited, cause=demoted.dst)
