"""Where two models differ, and the values that must be the same on both sides of that."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from graphlab import ops
from graphlab.analysis.comparison import Difference
from graphlab.analysis.matching import match
from graphlab.backends.running.base import Inlet
from graphlab.core.columns import NONE, Ids, Mask, each_row
from graphlab.core.dataflow import COPIES_INPUT
from graphlab.core.editing.proposal import join
from graphlab.core.graph import MAIN, Tensor
from graphlab.core.model import Model
from graphlab.core.reasons import Action, Decision
from graphlab.core.traits import CONTROL_FLOW, Kind, Trait
from graphlab.core.walks import components, execution_order, reach, upstream

_MOST_AXES = 8
_OPAQUE = Trait.STATEFUL | Trait.PLACEHOLDER | Trait.OPTIONAL_INPUT | Trait.REF_OUTPUT
_OPAQUE |= CONTROL_FLOW & ~(Trait.SWITCH | Trait.ENTER)


class Crossing(NamedTuple):
    """A value that leaves a change: what one reader got before, and what it gets now."""

    old: Tensor
    new: Tensor
    old_inlet: Inlet | None = None  # An output of the model has no reader.
    new_inlet: Inlet | None = None


@dataclass(frozen=True, eq=False)
class Change:
    """Masks are by the later model's ids, unless they say otherwise.

    A change answers for the results of the nodes that it rebuilt, and not for their inputs: a
    fused node reads other tensors than before. So its boundary is the inputs of all other nodes,
    where they now come from elsewhere or from a node that was rebuilt.
    """

    before: Model
    after: Model
    decisions: Sequence[Decision] | None
    """None for two files, whose nodes are matched by name or by structure."""
    is_routine: bool = False
    """Safe built-in passes made it, which keep a value whatever its range."""

    @cached_property
    def difference(self) -> Difference:
        old, new = self.before.graph, self.after.graph
        if self.decisions is None:
            return Difference(self.before, self.after, match(self.before, self.after))
        kept = np.where(old.alive & new.alive[: old.size], np.arange(old.size), NONE)
        return Difference(self.before, self.after, kept)

    def in_later(self, by_old_id: Mask) -> Mask:
        """Select the later partners of some earlier nodes."""
        partners = self.difference.partner[by_old_id]
        return self.after.graph.mask(partners[partners != NONE])

    def in_earlier(self, by_new_id: Mask) -> Mask:
        partners = self.difference.back[by_new_id]
        return self.before.graph.mask(partners[partners != NONE])

    def decided(self, action: Action) -> Mask:
        """Select the nodes of which a pass said so."""
        nodes = join([each.nodes for each in self.decisions or () if each.action is action])
        return self.after.graph.mask(nodes)

    @cached_property
    def is_by_another_tool(self) -> bool:
        return self.decisions is None or self.before.source is not self.after.source

    @cached_property
    def nodes(self) -> Mask:
        """The nodes that are new, rewritten or rewired."""
        graph = self.after.graph
        touched = self.rebuilt | self.in_later(self.difference.rewired)
        touched |= graph.mask([each.new_inlet.node for each in self.crossings if each.new_inlet])
        return touched & graph.of_kind(Kind.OP, Kind.RESULT, Kind.WEIGHT)

    @cached_property
    def redefined(self) -> Mask:
        """The nodes that are new, or have another op or other attributes."""
        difference = self.difference
        redefined = difference.added | self.in_later(
            difference.other_op | difference.other_attributes
        )
        return redefined & ~self.after.graph.of_kind(Kind.INPUT)

    @cached_property
    def rebuilt(self) -> Mask:
        """The nodes that are redefined, or that were given other operands on purpose."""
        old, new, edges = self.before.graph, self.after.graph, self.after.graph.edges
        if self.is_by_another_tool:
            rewired = self._restructured()
        else:  # What reads only a shape may be handed other values.
            measures = self.after.source.dialect.select(new, ops.Measure)
            rewired = new.consumers(self._moved) & (self.decided(Action.REWRITTEN) | measures)
        counts = [np.bincount(g.edges.dst[g.edges.data], minlength=g.size) for g in (old, new)]
        other_ports = counts[0][self.difference.back] != counts[1]
        other_ports |= new.consumers(edges.data & (self._old_rows == NONE))
        rewired &= ~new.of_kind(Kind.RESULT)
        return np.asarray((self.redefined | rewired | other_ports) & new.alive)

    def _restructured(self) -> Mask:
        """Another tool does not say what it meant, so select all that it may have folded into.

        That is the readers of what moved or of a changed weight, and what only hands their values
        on. But where nothing else changed around a weight, the weight itself has to be the same.
        """
        graph, source = self.after.graph, self.after.source
        edges, moved = graph.edges[graph.edges.data], graph.consumers(self._moved)
        weights = self.redefined & ~graph.mask(edges.dst) & ~self.after.fed
        seeds = self.redefined | moved | graph.mask(edges.dst[weights[edges.src]])
        onward = edges[source.dialect.select(graph, ops.Movement, ops.Measure)[edges.dst]]
        region = reach(seeds, onward.src, onward.dst)
        links = edges[region[edges.src] & region[edges.dst]]
        group = components(graph.size, links.src, links.dst)
        for node in np.flatnonzero(weights).tolist():  # A shape or an axis has several spellings.
            known = source.output_type(graph, Tensor(node))
            weights[node] = (
                known.dtype not in ("int32", "int64") or (known.elements or 0) > _MOST_AXES
            )
        return np.asarray(region & np.isin(group, group[moved | (self.redefined & ~weights)]))

    @cached_property
    def crossings(self) -> list[Crossing]:
        """The boundary, in the order of execution. Outputs are compared anyway, and left out."""
        old, new = self.before.graph, self.after.graph
        is_output = new.of_kind(Kind.RESULT) & (new.scope == MAIN)
        crosses = new.edges.data & (self._moved | self.rebuilt[new.edges.src])
        rows = np.flatnonzero(crosses & ~(self.rebuilt | is_output)[new.edges.dst])
        if not rows.size:
            return []
        place, order = np.zeros(new.size, int), execution_order(new)
        place[order] = np.arange(len(order))
        rows = rows[np.argsort(place[new.edges.dst[rows]], kind="stable")]
        was, now = old.edges[self._old_rows[rows]], new.edges[rows]
        tensors = [map(Tensor, e.src.tolist(), e.src_port.tolist()) for e in (was, now)]
        inlets = [map(Inlet, e.dst.tolist(), e.dst_port.tolist()) for e in (was, now)]
        return list(map(Crossing, *tensors, *inlets))

    def unproven(self, crossings: Sequence[Crossing]) -> list[Crossing]:
        """Leave out those whose two tensors apply the same pure ops to the same values."""
        if not crossings:
            return []
        new_part = upstream(
            self.after.graph, self.after.graph.mask([c.new.node for c in crossings])
        )
        kept = np.flatnonzero(new_part & ~self.rebuilt)
        old_kept = self.difference.back[kept]
        known: dict[Hashable, int] = {}
        old, new = _Numbers(known), _Numbers(known)
        old_ends = [each.old.node for each in crossings] + old_kept[old_kept != NONE].tolist()
        old.assign(self.before, upstream(self.before.graph, self.before.graph.mask(old_ends)))
        # A node that was not rebuilt keeps its number: its own crossings answer for its inputs.
        for node, partner in each_row(kept, old_kept):
            new.inherit(node, old, partner)
        new.assign(self.after, new_part & self.rebuilt)
        return [each for each in crossings if old.of(each.old) != new.of(each.new)]

    def origin_of(self, crossing: Crossing) -> str:
        """Name the weight or node, just before a crossing, that is not as it was."""
        old, new, node = self.before.graph, self.after.graph, crossing.new.node
        if not self.rebuilt[node]:
            return old.label(crossing.old.node)
        edges = new.edges[
            new.edges.data & self.rebuilt[new.edges.src] & self.rebuilt[new.edges.dst]
        ]
        behind = reach(new.mask([node]), edges.dst, edges.src)
        altered = np.flatnonzero(behind & self.redefined & ~self.difference.added)
        return new.label(int(altered[0]) if len(altered) == 1 else node)

    @cached_property
    def _old_rows(self) -> Ids:
        """For each later edge, the earlier one into the same port of the same node, or NONE."""
        edges = self.after.graph.edges
        readers = self.difference.back[edges.dst]
        rows = self.before.graph.edges.find_inputs(np.maximum(readers, 0), edges.dst_port)
        return np.where((readers != NONE) & edges.data, rows, NONE)

    @cached_property
    def _moved(self) -> Mask:
        """Select the later data edges that come from another tensor than before."""
        old, new, rows = self.before.graph.edges, self.after.graph.edges, self._old_rows
        if not len(old):
            return new.data
        is_same = (rows != NONE) & (old.src[rows] == self.difference.back[new.src])
        return np.asarray(new.data & ~(is_same & (old.src_port[rows] == new.src_port)))


class _Numbers:
    """Value numbering: tensors get one number if they must hold the same value."""

    def __init__(self, known: dict[Hashable, int]) -> None:
        self._known = known  # Shared by the two models.
        self.by_node: dict[int, int] = {}
        self.copied: dict[int, list[Tensor]] = {}  # The numbers that a node hands on, by port.

    def of(self, tensor: Tensor) -> Tensor:
        if tensor.port < len(copied := self.copied.get(tensor.node, [])):
            return copied[tensor.port]
        if tensor.node not in self.by_node:  # As along the edge that closes a loop.
            return Tensor(self._number(object()), tensor.port)
        return Tensor(self.by_node[tensor.node], tensor.port)

    def inherit(self, node: int, other: "_Numbers", partner: int) -> None:
        if partner in other.by_node:
            self.by_node[node] = other.by_node[partner]
            self.copied[node] = other.copied.get(partner, [])

    def assign(self, model: Model, nodes: Mask) -> None:
        graph = model.graph
        order = execution_order(graph)
        order = order[nodes[order]]
        # What a reader of a mutable buffer gets depends on when it reads.
        is_open = ~model.fed & ~graph.consumers(graph.ref_edges())
        is_pure = is_open & graph.of_kind(Kind.OP, Kind.WEIGHT) & ~graph.has(_OPAQUE)
        is_pure &= ~graph.mask(graph.calls.dst)  # Its body may be what changed.
        pure = order[is_pure[order]]
        keys = dict(zip(pure.tolist(), model.source.attribute_keys(graph, pure), strict=True))
        copies, copies_all = (
            is_open & graph.has(COPIES_INPUT),
            is_open & graph.has(Trait.IDENTITY_N),
        )
        commutes = graph.has(Trait.COMMUTATIVE)
        for node in order.tolist():
            inputs = [tensor and self.of(tensor) for tensor in graph.ports(node)]
            key: Hashable = object()
            if copies[node] or copies_all[node]:
                self.copied[node] = list(filter(None, inputs))[: None if copies_all[node] else 1]
            elif node in keys:
                # TensorFlow's Add also joins strings, which is not commutative.
                if (
                    commutes[node]
                    and model.source.output_type(graph, Tensor(node)).dtype != "string"
                ):
                    inputs.sort(key=str)
                key = (graph.op[node], keys[node], tuple(inputs))
            self.by_node[node] = self._number(key)

    def _number(self, key: Hashable) -> int:
        return self._known.setdefault(key, len(self._known))
