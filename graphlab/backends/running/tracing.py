"""Tracing the kernels that a runtime made of a model back to the nodes that they stand for.

1. A kernel belongs to the node that it is named after, or else to the one whose output it makes.
2. A helper, such as a change of layout, belongs with the kernel that it serves.
3. A node without a kernel is fused into the kernel that it leads to, if that reads what it read.
4. A kernel whose output has a new name also takes the element-wise nodes that follow it.
5. A node is folded away if no input decides its value, if it only copies, or if it has a twin.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from graphlab import ops
from graphlab.backends.running.program import Kernel, Plan
from graphlab.core.columns import NONE, Ids, Mask
from graphlab.core.dataflow import COPIES_INPUT
from graphlab.core.graph import MAIN
from graphlab.core.model import Model
from graphlab.core.traits import Kind, Trait
from graphlab.core.walks import execution_order, reach

_TELLING = (ops.Family.LAYER, ops.Family.NORMALIZATION, ops.Family.ACTIVATION, ops.Family.REDUCTION)


class Tracing(NamedTuple):
    """A group is the nodes that share a kernel. Its lead is the one that tells most about it."""

    lead: Ids  # By node, or NONE.
    folded: Mask
    kernel_leads: Sequence[int]  # By kernel of the plan, or NONE.
    main_kernels: dict[int, Kernel]  # By lead.


def trace_kernels(model: Model, plan: Plan) -> Tracing:
    homes = _homes(model, plan)
    groups: dict[int, list[Kernel]] = defaultdict(list)
    for kernel, home in zip(plan.kernels, homes, strict=True):
        if home != NONE:
            groups[home].append(kernel)
    tracer = _Tracer(model, plan, groups)
    sources = _sources(plan, homes)
    for home, kernels in groups.items():
        read = {node for kernel in kernels for t in kernel.inputs for node in sources.get(t, ())}
        if not any(name in plan.makers for kernel in kernels for name in kernel.outputs):
            tracer.take_followers(home, read)
        tracer.take_leaders(home, read)

    graph, dialect = model.graph, model.source.dialect
    copies = graph.has(COPIES_INPUT) | dialect.select(graph, ops.Dropout)
    idle = copies | dialect.select(graph, ops.View, ops.Transpose, ops.Expand, ops.Slice, ops.Cast)
    members: dict[int, list[int]] = defaultdict(list)
    for node, home in tracer.owner.items():
        members[home].append(node)
    lead, lead_of, main_kernels = np.full(graph.size, NONE), {NONE: NONE}, {}
    for home, kernels in groups.items():
        main = min(kernels, key=lambda kernel: (kernel.is_helper, kernel.node is None))
        first = lead_of[home] = _most_telling(model, members[home], main.op, home)
        # A kernel of the node's own op does no other node's copying: that was left out.
        dropped = idle if main.op == graph.op[first] else copies
        lead[[node for node in members[home] if node == first or not dropped[node]]] = first
        main_kernels[first] = main

    has_kernels = np.isin(graph.scope, [MAIN, *graph.scope[lead != NONE]])
    needless = ~tracer.varies | idle | tracer.twins(lead != NONE)
    folded = tracer.computes & has_kernels & needless & (lead == NONE)
    return Tracing(lead, folded, [lead_of[home] for home in homes], main_kernels)


def _homes(model: Model, plan: Plan) -> list[int]:
    """Rules 1 and 2: return a node for each kernel, or NONE."""
    homes: list[int] = []
    producers: list[list[int]] = []  # Of each kernel's inputs that have new names.
    written: dict[str, int] = {}
    for index, kernel in enumerate(plan.kernels):
        renamed = [written[t] for t in kernel.inputs if t in written and t not in plan.makers]
        made = next((plan.makers[t] for t in kernel.outputs if t in plan.makers), NONE)
        served = homes[renamed[0]] if kernel.is_helper and renamed else NONE
        if kernel.node is not None:
            homes.append(kernel.node)
        elif made != NONE and (served == NONE or model.graph.op[made] == kernel.op):
            homes.append(made)
        else:
            homes.append(served)
        producers.append(renamed)
        written |= dict.fromkeys(kernel.outputs, index)
    for index in reversed(range(len(homes))):
        # Kernels without names that hand on new tensors are one op, written out.
        for producer in producers[index]:
            is_part = plan.kernels[producer].is_helper or plan.kernels[index].node is None
            if homes[producer] == NONE and is_part:
                homes[producer] = homes[index]
    return homes


def _sources(plan: Plan, homes: Sequence[int]) -> dict[str, set[int]]:
    """By tensor: the nodes that it may come from."""
    sources = {name: {node} for name, node in plan.makers.items()}
    for kernel, home in zip(plan.kernels, homes, strict=True):
        behind = sources.get(kernel.inputs[0], ()) if kernel.is_helper and kernel.inputs else ()
        sources |= {t: {home, *behind} for t in kernel.outputs if t not in plan.makers}
    return sources


def _most_telling(model: Model, nodes: Iterable[int], kernel_op: str, home: int) -> int:
    table = model.source.dialect.table

    def rank(node: int) -> tuple[int, bool, bool]:
        op = model.graph.op[node]
        family = table[op].meaning.family if op in table else None
        place = _TELLING.index(family) if family in _TELLING else len(_TELLING)
        return place, op not in kernel_op, node != home

    return min(nodes, key=rank)


class _Tracer:
    """Rules 3 to 5."""

    def __init__(self, model: Model, plan: Plan, groups: dict[int, list[Kernel]]) -> None:
        graph, dialect = model.graph, model.source.dialect
        self._graph, self._order = graph, execution_order(graph)
        self._position = dict(zip(self._order.tolist(), range(graph.size), strict=False))
        callers, stored = graph.mask(graph.calls.dst), graph.has(Trait.CONSTANT)
        self.computes = graph.ops & ~(
            callers | stored | graph.has(Trait.PLACEHOLDER | Trait.VARIABLE | Trait.NO_OP)
        )
        self.owner = {home: home for home in groups}
        self._ends = {home: [home] for home in groups}  # The nodes whose values a group makes.
        for home, kernels in groups.items():
            for node in (plan.makers.get(t) for kernel in kernels for t in kernel.outputs):
                if node is not None and self.computes[node] and node not in self.owner:
                    self.owner[node] = home
                    self._ends[home].append(node)
        self._is_end = graph.mask(list(self.owner))

        edges = graph.edges[graph.edges.data]
        is_source = graph.alive & ~graph.mask(edges.dst) & ~(stored | graph.of_kind(Kind.WEIGHT))
        edges = edges[~dialect.select(graph, ops.Measure)[edges.dst]]  # Sizes may be known early.
        seeds = is_source | callers | self._is_end | graph.has(Trait.STATEFUL)
        self.varies = reach(seeds, edges.src, edges.dst)
        self._crosses = callers | graph.of_kind(Kind.ARGUMENT)  # Inlining renames these tensors.
        self._is_elementwise = dialect.select(graph, ops.Elementwise, ops.Quantize)

    def take_followers(self, home: int, read: set[int]) -> None:
        node = home
        while len(readers := self._graph.readers(node)) == 1:
            node = readers[0]
            if node in self.owner or not (
                self._is_elementwise[node] and self._is_supplied(node, {home, *read})
            ):
                return
            self.owner[node], self._is_end[node] = home, True
            self._ends[home].append(node)

    def take_leaders(self, home: int, read: set[int]) -> None:
        found: set[int] = set()
        pending = list(self._ends[home])
        while pending:
            for node in self._producers(pending.pop()):
                if self.computes[node] and not self._is_end[node] and node not in found:
                    found.add(node)
                    pending.append(node)
        supplied = {home, *read}
        for node in sorted(found, key=self._position.__getitem__):
            if not read or self._is_supplied(node, supplied):
                supplied.add(node)
                self.owner.setdefault(node, home)

    def twins(self, has_kernel: Mask) -> Mask:
        """Select the nodes that do to the same values what a node with a kernel does."""
        graph, first = self._graph, np.arange(self._graph.size)
        seen: dict[tuple[object, ...], int] = {}
        for node in self._order[(self.computes & self.varies)[self._order]].tolist():
            first[node] = seen.setdefault((graph.op[node], *first[self._producers(node)]), node)
        return graph.mask(first[has_kernel])[first]

    def _producers(self, node: int) -> list[int]:
        return [t.node for t in self._graph.ports(node) if t and self.varies[t.node]]

    def _is_supplied(self, node: int, supplied: set[int]) -> bool:
        return all(
            source in supplied
            or self._crosses[source]
            or (self._is_end[source] and self.owner[source] in supplied)
            for source in self._producers(node)
        )
