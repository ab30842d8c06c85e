"""Send/Recv pairs, as TensorFlow makes them. Transfers, moves and schedules all read these."""

from functools import cache
from typing import NamedTuple

import numpy as np

from graphlab.core.columns import NONE, Ids, Mask, pair_keys
from graphlab.core.graph import Tensor
from graphlab.core.traits import Trait
from graphlab.core.walks import follow
from graphlab.costing.run import Run
from graphlab.workloads.placer import steered_values

_LARGEST_COPIED_CONSTANT = 16  # Elements.


class Deliveries(NamedTuple):
    """Columns by delivery, but for `device`. An edge into a copied constant has one a copy."""

    row: Ids  # In the edges of the routes.
    src_device: Ids
    dst_device: Ids
    device: Ids  # By node, once control flow has moved next to the values that it steers.


class Pairs(NamedTuple):
    """Columns by Send/Recv pair, but for `of_row`."""

    row: Ids  # The first edge that uses it.
    src_device: Ids
    dst_device: Ids
    edges: Ids  # How many share it.
    of_row: Ids  # By edge of the routes: its pair, or NONE.


class Routes:
    """The edges along which one run delivers something, wherever their nodes are.

    A fetch has no `dst`. `within` selects the nodes whose outputs count.
    """

    def __init__(self, run: Run, within: Mask | None = None) -> None:
        graph, source = run.model.graph, run.model.source
        self.is_used: Mask = (graph.ops[run.edges.src] | run.is_fed) & ~run.is_handle
        self.is_used &= True if within is None else within[run.edges.src]
        edges = self.edges = run.edges[self.is_used]
        self._is_fed = run.is_fed[self.is_used]
        self._leaves = (edges.dst == NONE) | ~graph.ops[edges.dst]
        self.neighbour = steered_values(graph, edges)

        # Edges with one message to one device share a pair. A ref is read each time.
        _, tensor = np.unique(pair_keys(edges.src, edges.src_port), return_inverse=True)
        is_ref = graph.has(Trait.REF_OUTPUT)[edges.src] & edges.data & ~self._is_fed
        self.message: Ids = np.where(is_ref, len(edges) + np.arange(len(edges)), tensor)

        is_constant = graph.has(Trait.CONSTANT) & ~graph.mask(edges.src[edges.control])
        is_shared = is_constant & (graph.count(edges.src) > 1)
        self._of_constants = np.flatnonzero(is_shared[edges.src] & ~self._is_fed)
        self._elements = cache(lambda node: source.output_type(graph, Tensor(node)).elements)

    def deliveries(self, assigned: Ids, client: int, cpu: Ids) -> Deliveries:
        """Return where each edge leads from and to.

        Args:
            assigned: The device of each node.
            client: The device of feeds and fetches. With NONE they are wherever their nodes are.
            cpu: By device: itself if it is a CPU, or else one on its host.
        """
        edges, leaves = self.edges, self._leaves
        is_elsewhere = self._is_fed & (client != NONE)  # The value is not on its node's device.
        sender = np.where(is_elsewhere, client, assigned[edges.src])
        receiver = np.where(leaves, max(client, 0), assigned[edges.dst])
        copied = self._copied(sender, receiver, cpu)
        sender[copied], is_elsewhere[copied] = cpu[receiver[copied]], True

        # A Switch on a fed value, or on a copy of a constant, goes where that value is.
        device, neighbour = assigned.copy(), self.neighbour.copy()
        steers = np.flatnonzero(is_elsewhere & ~leaves & (edges.dst_port == 0))
        steers = steers[neighbour[edges.dst[steers]] == edges.src[steers]]
        device[edges.dst[steers]], neighbour[edges.dst[steers]] = sender[steers], edges.dst[steers]
        device = device[follow(neighbour)]
        sender = np.where(is_elsewhere, sender, device[edges.src])
        receiver = np.where(leaves, sender if client == NONE else client, device[edges.dst])

        row = np.arange(len(edges))
        if (is_wait := np.isin(edges.dst, edges.src[copied])).any():  # Each copy waits by itself.
            constants, constant = np.unique(edges.src[copied], return_inverse=True)
            has_copy = np.zeros((len(constants), cpu.max() + 1), bool)
            has_copy[constant, sender[copied]] = True
            wait, on_cpu = np.nonzero(has_copy[constants.searchsorted(edges.dst[is_wait])])
            row = np.r_[row[~is_wait], row[is_wait][wait]]
            receiver = np.r_[receiver[~is_wait], on_cpu]
        return Deliveries(row, sender[row], receiver, device)

    def pairs(self, found: Deliveries, counts: Mask | None = None) -> Pairs:
        """Return the pairs of all edges, or of those that `counts` selects."""
        crosses = found.src_device != found.dst_device
        crosses &= True if counts is None else counts[found.row]
        row, sender, receiver = (column[crosses] for column in found[:3])
        _, first, pair, shared = np.unique(
            pair_keys(self.message[row], receiver),
            return_index=True,
            return_inverse=True,
            return_counts=True,
        )
        of_row = np.full(len(self.edges), NONE)
        of_row[row] = pair
        return Pairs(row[first], sender[first], receiver[first], shared, of_row)

    def _copied(self, sender: Ids, receiver: Ids, cpu: Ids) -> Ids:
        """Return the edges from a small CPU constant that several CPUs need. Each makes its own."""
        rows = self._of_constants
        rows = rows[cpu[sender[rows]] == sender[rows]]
        needs = np.unique(pair_keys(self.edges.src[rows], cpu[receiver[rows]])) >> 32
        wanted = np.unique(needs[1:][needs[1:] == needs[:-1]]).tolist()
        sizes = ((node, self._elements(node)) for node in wanted)
        small = [node for node, n in sizes if n is not None and n <= _LARGEST_COPIED_CONSTANT]
        return np.compress(np.isin(self.edges.src[rows], small), rows)
