"""Turning an edit's new and replaced nodes into rows, edges and decisions.

When `y = Neg(Neg(x))` is replaced by `x`, the inner Neg loses its only reader. It is absorbed: it
goes, with `y` as its target, and `y` waits for whatever it waited for.
"""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from graphlab.core.columns import CONTROL, NONE, Edges, TracedEdges, int32
from graphlab.core.editing.building import Builder
from graphlab.core.editing.checks import frame_anchors
from graphlab.core.editing.proposal import NewNode, Proposal, Rewrite, join
from graphlab.core.graph import Tensor
from graphlab.core.ordering import order_matters, port_sensitive
from graphlab.core.reasons import Action, Decision, Reason
from graphlab.core.traits import CONTROL_FLOW, RUNS_FUNCTIONS, Kind, Trait

ANCHOR_ADDED = Reason(
    "control_anchor",
    "A control edge cannot name a branch, a fed value or one output of a call, so it names this.",
)
ABSORBED = Reason("absorbed", "Only its target needed it, and that was replaced.")

_NEVER_ABSORBED = CONTROL_FLOW | RUNS_FUNCTIONS | Trait.STATEFUL | Trait.EFFECT | Trait.PLACEHOLDER


def settle(builder: Builder, proposal: Proposal) -> Proposal:
    """Return a copy of the proposal that has all that was built."""
    return _Settlement(builder, proposal.copy()).proposal


class _Settlement:
    def __init__(self, builder: Builder, proposal: Proposal) -> None:
        self.builder, self.proposal = builder, proposal
        self.model, self.graph = builder.draft.model, builder.graph
        moved = builder.moved_into
        self.inputs = {
            node: [t and Tensor(moved.get(t.node, t.node), t.port) for t in made.inputs]
            for node, made in builder.draft.made.items()
            if node not in moved
        }
        self.removed = set(proposal.nodes(Action.REMOVED).tolist())
        self.absorbed = self._absorb()  # By node: the replaced node that last needed it.
        self._anchors: dict[Tensor, int] = {}
        self._inherited: dict[int, frozenset[Tensor]] = {}
        self._write_nodes()
        self._write_decisions()
        if self.model.source.has_control_edges:
            self._keep_order()

    def _sources(self, node: int) -> list[int]:
        tensors = self.inputs[node] if node in self.inputs else self.graph.ports(node)
        return [tensor.node for tensor in tensors if tensor]

    def _absorb(self) -> dict[int, int]:
        graph, builder, proposal = self.graph, self.builder, self.proposal
        edges, replaced = graph.edges, graph.mask(list(builder.replacements))
        needed: list[Any] = [
            edges.src[edges.control | ~replaced[edges.dst]],
            self.model.root_table["id"],
        ]
        needed += [int32([src for node in self.inputs for src in self._sources(node)])]
        needed += [int32([t.node for r in builder.replacements.values() for t in r.stand_ins])]
        needed += [new.src for new in proposal.new_edges]
        needed += [int32([tensor.node for tensor in proposal.redirects.values()])]
        needed += [d.targets for d in proposal.decisions if d.action is Action.MERGED]
        size = graph.size + len(proposal.added)
        readers = np.bincount(np.concatenate(needed), minlength=size).tolist()
        stays = ~graph.of_kind(Kind.OP, Kind.WEIGHT) | graph.has(_NEVER_ABSORBED)
        stays |= self.model.preserved
        stays[join([proposal.nodes(Action.BYPASSED), proposal.nodes(Action.MERGED)])] = True

        pending = [(tensor.node, NONE) for tensor in builder.discarded]
        for node, replacement in builder.replacements.items():
            pending += [(tensor.node, node) for tensor in replacement.former_inputs]
        absorbed: dict[int, int] = {}
        while pending:
            node, target = pending.pop()
            if readers[node] or node in absorbed or node in builder.moved_into:
                continue
            if (
                node in builder.additions
                or node in self.removed
                or (node < graph.size and not stays[node])
            ):
                absorbed[node] = target
                for src in () if self._is_split(node) else self._sources(node):
                    readers[src] -= 1
                    pending.append((src, target))
        return absorbed

    def _is_split(self, node: int) -> bool:
        return node in self.builder.replacements and bool(self.builder.replacements[node].stand_ins)

    def _write_nodes(self) -> None:
        graph, builder, proposal = self.graph, self.builder, self.proposal
        unneeded = [*builder.moved_into, *(node for node in self.absorbed if node >= graph.size)]
        proposal.unneeded.append(int32(unneeded))
        for node in unneeded:  # Lets go of a constant's value.
            proposal.added[node - graph.size] = proposal.added[node - graph.size]._replace(
                change=None
            )

        wires, colocations = [], []
        for node, tensors in self.inputs.items():
            if node in self.absorbed:
                continue
            wires += [(*tensor, node, port) for port, tensor in enumerate(tensors) if tensor]
            if node < graph.size:
                spec = builder.draft.made[node].spec
                proposal.rewrites.append(
                    Rewrite(int32([node]), spec.op, None, spec.kind, spec.change)
                )
            elif len(graph.colocations):
                anchors = graph.colocations.src[
                    graph.colocations.into(builder.additions[node].near)
                ]
                colocations += [(anchor, NONE, node, NONE) for anchor in anchors.tolist()]
        replaced = graph.mask(list(builder.replacements))
        proposal.dropped_edges.append(np.flatnonzero(replaced[graph.edges.dst] & graph.edges.data))
        proposal.new_edges.append(TracedEdges.of_rows(wires))
        if colocations:
            proposal.new_colocations.append(Edges.of_rows(colocations))
        for node, replacement in builder.replacements.items():
            for port, tensor in enumerate(replacement.stand_ins):
                proposal.redirects[Tensor(node, port)] = tensor
            if replacement.stand_ins:
                proposal.redirects[Tensor(node, CONTROL)] = Tensor(
                    replacement.stand_ins[0].node, CONTROL
                )

    def _write_decisions(self) -> None:
        builder, absorbed, proposal = self.builder, self.absorbed, self.proposal
        decided: dict[tuple[Action, tuple[Reason, ...]], list[tuple[int, int]]] = defaultdict(list)
        for node, (reason, _, stand_ins) in builder.replacements.items():
            if stand_ins:
                decided[Action.REMOVED, (reason,)].append((node, stand_ins[0].node))
            elif node not in absorbed:
                decided[Action.REWRITTEN, (reason,)].append((node, NONE))
        for node, addition in builder.additions.items():
            if node not in absorbed and node not in builder.moved_into:
                decided[Action.ADDED, (addition.reason,)].append((node, NONE))
        for node, target in absorbed.items():
            if node < self.graph.size and node not in self.removed and not self._is_split(node):
                reason = builder.replacements[target].reason
                decided[Action.REMOVED, (reason, ABSORBED)].append((node, self._survivor(target)))

        for index, decision in enumerate(proposal.decisions):  # What the pass itself removed.
            if decision.action is Action.REMOVED and decision.targets is None:
                went = [self._survivor(absorbed.get(n, NONE)) for n in decision.nodes.tolist()]
                proposal.decisions[index] = Decision(
                    decision.nodes, decision.action, decision.reasons, int32(went)
                )
        for (action, reasons), pairs in decided.items():
            nodes, targets = int32(sorted(pairs)).reshape(-1, 2).T
            proposal.decisions.append(Decision(nodes, action, reasons, targets))

    def _survivor(self, node: int) -> int:
        """Follow a chain of replacements, each absorbed by the next, to the one that stays."""
        passed = []
        while node in self.absorbed:
            passed.append(node)
            node = self.absorbed[node]
        self.absorbed.update(dict.fromkeys(passed, node))
        return node

    def _keep_order(self) -> None:
        """Add the control edges that keep new and replaced nodes in their branch, loop and turn."""
        builder, waits = self.builder, []
        frames = frame_anchors(self.graph)
        for node, addition in builder.additions.items():
            is_source = node in self.inputs and not self.inputs[node] and node not in self.absorbed
            if is_source and addition.near in frames:
                waits.append((frames[addition.near], node))
        for node, replacement in builder.replacements.items():
            if node in self.absorbed:
                continue
            lost = self._lost(node)
            for heir in [tensor.node for tensor in replacement.stand_ins] or [node]:
                unread = lost and lost - set(self._still_read(heir))
                waits += [(self._anchor(tensor), heir) for tensor in sorted(unread)]
        if waits:
            src, dst = int32(waits).reshape(-1, 2).T
            self.proposal.new_edges.append(TracedEdges.of(src, CONTROL, dst, CONTROL, dst))

    def _still_read(self, node: int) -> Iterator[Tensor]:
        """Yield what a node reads, directly or through new nodes."""
        pending, seen = [node], set()
        while pending:
            for tensor in filter(None, self.inputs.get(pending.pop(), ())):
                yield tensor
                if tensor.node >= self.graph.size and tensor.node not in seen:
                    seen.add(tensor.node)
                    pending.append(tensor.node)

    def _lost(self, start: int) -> frozenset[Tensor]:
        """Return what a node had to follow, directly or through nodes that are now absorbed."""
        edges, found, pending = self.graph.edges, self._inherited, [start]
        while pending and self._matters.any():
            node = pending[-1]
            rows = edges.into(node)
            inputs = list(map(Tensor, edges.src[rows].tolist(), edges.src_port[rows].tolist()))
            gone = [t.node for t in inputs if t.node in self.absorbed or self._is_split(t.node)]
            if waiting := [src for src in gone if src not in found]:
                pending += waiting
                continue
            pairs = zip(inputs, self._matters[rows].tolist(), strict=True)
            own = frozenset(t for t, matters in pairs if matters and t.node not in gone)
            found[pending.pop()] = own.union(*(found[src] for src in gone))
        return found.get(start, frozenset())

    @cached_property
    def _matters(self) -> np.ndarray:
        return order_matters(self.graph) | self.graph.edges.control

    @cached_property
    def _sensitive(self) -> np.ndarray:
        return port_sensitive(self.model)

    def _anchor(self, tensor: Tensor) -> int:
        """Return the node to wait for in place of a tensor, which may take a new identity."""
        graph, proposal, node = self.graph, self.proposal, tensor.node
        if tensor.port == CONTROL or not self._sensitive[node]:
            return node
        if tensor not in self._anchors:
            anchor = self._anchors[tensor] = graph.size + len(proposal.added)
            source, name = self.model.source, f"{graph.name_of(node)}/anchor_{tensor.port}"
            spec = source.make_identity(graph, [tensor])
            place = graph.device[node], int(graph.scope[node])
            traits = source.traits(spec.op)
            proposal.added.append(
                NewNode(name, spec.op, *place, spec.kind, traits, NONE, spec.change)
            )
            proposal.new_edges.append(TracedEdges.of(*tensor, anchor, 0))
            proposal.decisions.append(Decision(int32([anchor]), Action.ADDED, (ANCHOR_ADDED,)))
        return self._anchors[tensor]
