"""Which NoOps and identities the dependency optimizer bypasses.

Each bypass changes its neighbours' degrees, and so their verdicts. This simulates that on the
candidates alone; the runner then makes the same edges in one go.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from graphlab.analysis.removal_cost import edge_growth
from graphlab.core.columns import CONTROL, Mask, each_row, pair_keys
from graphlab.core.graph import Graph
from graphlab.core.model import Model
from graphlab.core.ordering import STARTS_EARLY, port_sensitive, read_early
from graphlab.core.reasons import Guard
from graphlab.core.traits import RUNS_FUNCTIONS, Kind, Trait
from graphlab.core.walks import execution_order, reach
from graphlab.rewriting.base import PRESERVED
from graphlab.rewriting.shared_guards import (
    ANCHORS_CONTROL,
    CUSTOM_GRADIENT,
    FEEDS_BODY,
    FEEDS_MERGE,
    FEEDS_RESULT,
    INCREASES_EDGE_COUNT,
    RECEIVES_REF,
    keeps_gradient,
)
from graphlab.support.errors import EdgeLimitError
from graphlab.support.limits import MAX_NEW_EDGES

_SHARED = Trait.VARIABLE | Trait.VARIABLE_READ | Trait.RECEIVE


def candidates_of(graph: Graph) -> Mask:
    identities = graph.has(Trait.IDENTITY | Trait.IDENTITY_N) & graph.consumers(graph.edges.data)
    return graph.has(Trait.NO_OP) | identities


def _verdict(model: Model, guard: Guard) -> Mask:
    """Judge each candidate by the neighbours that it has once the others have gone."""
    return BypassWorklist(model, candidates_of(model.graph), lambda _: True).run()[guard]


READS_VARIABLE: Guard = Guard(
    "reads_variable",
    "It reads a variable or a Recv, and may be the copy that its readers share.",
    lambda model: _verdict(model, READS_VARIABLE),
)
CROSSES_DEVICES: Guard = Guard(
    "crosses_devices",
    "Without it, more edges would cross between devices.",
    lambda model: _verdict(model, CROSSES_DEVICES),
)

GUARDS = (
    PRESERVED,
    READS_VARIABLE,
    RECEIVES_REF,
    ANCHORS_CONTROL,
    FEEDS_MERGE,
    FEEDS_BODY,
    INCREASES_EDGE_COUNT,
    CROSSES_DEVICES,
    CUSTOM_GRADIENT,
    FEEDS_RESULT,
)


@dataclass(slots=True)
class _Neighbours:
    reads: dict[int, tuple[int, int]]  # By input port: node, port.
    awaits: set[int]
    consumers: defaultdict[int, set[int]]  # The ports that each one uses.

    @property
    def producers(self) -> set[int]:
        reads = self.reads
        return self.awaits.union([node for node, _ in reads.values()]) if reads else self.awaits


class BypassWorklist:
    def __init__(self, model: Model, candidates: Mask, enabled: Callable[[Guard], bool]) -> None:
        graph, edges = model.graph, model.graph.edges
        self._size, self._disabled = graph.size, {g.name for g in GUARDS if not enabled(g)}
        self._near_a_crossing = _set(_near_a_crossing(graph, candidates))
        self._device = graph.device.codes.tolist() if self._near_a_crossing else []
        sensitive, preserved = port_sensitive(model), model.preserved
        # Only the candidates and their neighbours are ever looked up.
        into, out_of = candidates.take(edges.dst), candidates.take(edges.src)
        is_read, reads = graph.producers(into & edges.data), graph.consumers(out_of & edges.data)
        self._preserved = _set(candidates & preserved)
        self._with_gradient = _set(candidates & keeps_gradient(model))
        self._sensitive = _set(is_read & sensitive)
        self._read_early = _set(is_read & read_early(graph, sensitive))
        self._shared = _set(is_read & graph.has(_SHARED))
        self._refs = _set(is_read & graph.producers(graph.ref_edges()))
        self._starts_early = _set(reads & graph.has(STARTS_EARLY))
        self._merges = _set(reads & graph.has(Trait.MERGE))
        self._runners = _set(reads & graph.has(RUNS_FUNCTIONS))
        self._results = _set(reads & graph.of_kind(Kind.RESULT))

        # No guard holds a candidate that leads only to others like it, so these need no verdict.
        stays = ~candidates | preserved
        inner = edges[out_of]
        matters = reach(stays & graph.mask(inner.dst), inner.dst, inner.src) | stays
        candidates = candidates & matters

        order = execution_order(graph)
        order, inputs = order[candidates[order]], edges[candidates[edges.dst]]
        producers = graph.count(pd.unique(pair_keys(inputs.dst, inputs.src)) >> 32)
        self._order, self._with_one_producer = order.tolist(), order[producers[order] <= 1].tolist()
        self._nodes = nodes = {
            node: _Neighbours({}, set(), defaultdict(set)) for node in self._order
        }
        for src, src_port, dst, _ in each_row(*inner[matters[inner.dst]].columns):
            nodes[src].consumers[dst].add(src_port)
        for src, src_port, dst, dst_port in each_row(*inputs.columns):
            if src_port == CONTROL:
                nodes[dst].awaits.add(src)
            else:
                nodes[dst].reads[dst_port] = (src, src_port)

    def run(self) -> dict[Guard, Mask]:
        """Return the guards that hold each candidate that stays."""
        # Chains dissolve in linear time if links with one input go from the top, and the others
        # from the bottom: either way, the long lists of neighbours are never copied again.
        pending = dict.fromkeys([*self._with_one_producer, *reversed(self._order)])
        held: dict[int, list[Guard]] = {}
        joined, is_unguarded = 0, INCREASES_EDGE_COUNT.name in self._disabled
        while pending:
            touched: dict[int, None] = {}
            for node in filter(self._nodes.__contains__, pending):
                touched.pop(node, None)
                guards = [*self._holding(node)]
                if self._disabled:
                    guards = [guard for guard in guards if guard.name not in self._disabled]
                if guards:
                    held[node] = guards
                    continue
                # Unguarded, a chain grows with its square, long before the runner sees the edit.
                if is_unguarded and len(self._nodes[node].producers) > 1:
                    joined += len(self._nodes[node].consumers)
                    if joined > MAX_NEW_EDGES:
                        raise EdgeLimitError(joined, MAX_NEW_EDGES)
                for neighbour in self._bypass(node):
                    touched[neighbour] = None
            pending = touched

        verdicts = {guard.name: np.zeros(self._size, bool) for guard in GUARDS}
        for node in self._nodes:
            for guard in held[node]:
                verdicts[guard.name][node] = True
        return {guard: verdicts[guard.name] for guard in GUARDS}

    def _holding(self, node: int) -> Iterator[Guard]:
        near = self._nodes[node]
        sources = [source for source, _ in near.reads.values()] if near.reads else ()
        fan_in, fan_out = len(sources) + len(near.awaits), len(near.consumers)
        if sources and near.awaits:
            fan_in -= len(near.awaits.intersection(sources) - self._read_early)
        if node in self._preserved:
            yield PRESERVED
        if fan_in > 1 and edge_growth(fan_in, fan_out) > 0:
            yield INCREASES_EDGE_COUNT
        if node in self._near_a_crossing and _crosses_devices(self._device, node, near):
            yield CROSSES_DEVICES
        if not (sources and fan_out):
            return

        if sources[0] in self._shared:
            yield READS_VARIABLE
        is_ref, has_waits = not self._refs.isdisjoint(sources), fan_in > 1 or bool(near.awaits)
        has_gradient = node in self._with_gradient
        readers = []
        if is_ref or has_waits or has_gradient:
            readers = [consumer for consumer, ports in near.consumers.items() if max(ports) >= 0]
        if readers and is_ref:
            yield RECEIVES_REF
        if not self._sensitive.isdisjoint(sources) and (
            len(sources) > 1 or any(CONTROL in ports for ports in near.consumers.values())
        ):
            yield ANCHORS_CONTROL
        if not readers:
            return
        if fan_in > 1 and not self._merges.isdisjoint(readers):
            yield FEEDS_MERGE
        if has_waits and not self._runners.isdisjoint(readers):
            yield FEEDS_BODY
        if has_gradient:
            yield CUSTOM_GRADIENT
        if has_waits and not self._results.isdisjoint(readers):
            yield FEEDS_RESULT

    def _bypass(self, node: int) -> list[int]:
        """Join the node's neighbours to each other, and return the candidates among them."""
        nodes, near = self._nodes, self._nodes.pop(node)
        producers, reads = near.producers, near.reads
        above = list(filter(nodes.__contains__, producers))
        for producer in above:
            del nodes[producer].consumers[node]
        below = []
        for consumer, ports in near.consumers.items():
            awaited = producers
            if reads:
                read = set()
                for slot in filter(reads.__contains__, ports):
                    source, port = reads[slot]
                    read.add(source)
                    if source in nodes:
                        nodes[source].consumers[consumer].add(port)
                # Reading a value mostly makes waiting for its producer a repeat.
                if CONTROL in ports or not near.awaits.isdisjoint(read):
                    read = set() if consumer in self._starts_early else read - self._read_early
                awaited = producers - read
            for producer in above:
                if producer in awaited:
                    nodes[producer].consumers[consumer].add(CONTROL)
            if (after := nodes.get(consumer)) is not None:
                below.append(consumer)
                after.awaits.discard(node)
                after.awaits |= awaited
                for slot, (source, port) in after.reads.items():
                    if source == node:
                        after.reads[slot] = reads[port]
        return above + below


def _near_a_crossing(graph: Graph, candidates: Mask) -> Mask:
    """Select the candidates that have an edge between devices, or may inherit one."""
    edges, device = graph.edges, graph.device.codes
    crossing = device.take(edges.src) != device.take(edges.dst)
    ends = candidates & (graph.producers(crossing) | graph.consumers(crossing))
    inner = edges[candidates.take(edges.src) & candidates.take(edges.dst)]
    return reach(ends, inner.src, inner.dst) | reach(ends, inner.dst, inner.src)


def _crosses_devices(device: list[int], node: int, near: _Neighbours) -> bool:
    own = device[node]
    before, after = [device[n] for n in near.producers], [device[n] for n in near.consumers]
    crossing_in, crossing_out = len(before) - before.count(own), len(after) - after.count(own)
    if not (crossing_in or crossing_out):
        return False
    if len(before) == len(after) == 1:  # Most nodes. One edge would take the place of two.
        return bool(near.reads and crossing_in and crossing_out and before != after)
    same = sum(before.count(code) * after.count(code) for code in set(before).intersection(after))
    crossing_then = len(before) * len(after) - same
    return bool(
        (len(before) == 1 < len(after) and crossing_in)  # It receives once for many.
        or (len(after) == 1 < len(before) and crossing_out)  # It sends once for many.
        or crossing_then > crossing_in + crossing_out
        or (near.reads and crossing_in and crossing_out and crossing_then)
    )


def _set(nodes: Mask) -> set[int]:
    return set(np.flatnonzero(nodes).tolist())
