"""Which node of one model is which node of another: by name, and failing that by structure."""

from collections import defaultdict
from collections.abc import Callable, Hashable
from functools import cached_property
from typing import TypeAlias

import numpy as np
import pandas as pd

from graphlab.core.columns import NONE, Edges, Ids, each_row, text_column
from graphlab.core.graph import MAIN, Graph
from graphlab.core.model import Model
from graphlab.core.tables import names_or_blank
from graphlab.core.traits import Kind, Trait
from graphlab.core.walks import execution_order

_Neighbours: TypeAlias = Callable[[int], list[list[int]]]
"""For a node: each neighbour, with the output port and the input port of the edge."""


def match_names(old: Graph, new: Graph) -> Ids:
    """Return, by old id, the new node that has its name and its function's name, or NONE."""
    partner = np.full(old.size, NONE)
    left, right = np.flatnonzero(old.alive), np.flatnonzero(new.alive)
    # An input that became a constant is of another kind, but a result is never anything else.
    for groups in (np.arange(len(Kind)), np.array([_group(kind) for kind in Kind])):
        keys = [_name_keys(graph, rows, groups) for graph, rows in ((old, left), (new, right))]
        pairs = keys[0].merge(keys[1], on=["function", "name", "group", "repeat"])
        partner[pairs["id_x"]] = pairs["id_y"]
        left, right = left[partner[left] == NONE], right[~new.mask(pairs["id_y"])[right]]
    return partner


def match(before: Model, after: Model) -> Ids:
    """Return, by old id, the new node that it is, or NONE."""
    partner = match_names(before.graph, after.graph)
    matched = (partner != NONE).sum()
    if matched in (before.graph.alive.sum(), after.graph.alive.sum()):
        return partner
    return _Renames(before, after, partner).find()


def inverse(partner: Ids, size: int) -> Ids:
    back = np.full(size, NONE)
    matched = np.flatnonzero(partner != NONE)
    back[partner[matched]] = matched
    return back


def _group(kind: Kind) -> int:
    return Kind.OP if kind in (Kind.INPUT, Kind.WEIGHT) else kind


def _name_keys(graph: Graph, rows: Ids, groups: Ids) -> pd.DataFrame:
    keys = pd.DataFrame(
        {
            "function": text_column(names_or_blank(graph, graph.scope[rows])),
            "name": text_column(graph.name.take(rows)),
            "group": groups[graph.kind[rows]],
        }
    )
    return keys.assign(repeat=keys.groupby(list(keys), sort=False).cumcount(), id=rows)


def _neighbours(graph: Graph, edges: Edges) -> _Neighbours:
    edges = edges[np.lexsort((edges.dst_port, edges.dst))]
    links = np.c_[edges.src, edges.src_port, edges.dst_port]
    starts = edges.dst.searchsorted(np.arange(graph.size + 1))
    return lambda node: list(links[starts[node] : starts[node + 1]].tolist())


class _Side:
    """One model, and which of its nodes have a partner so far."""

    def __init__(self, model: Model, partner: Ids) -> None:
        graph = self.graph = model.graph
        self.partner: list[int] = partner.tolist()
        self.scope: list[int] = graph.scope.tolist()
        self.free = np.flatnonzero(graph.alive & (partner == NONE))
        nodes = self.free[graph.kind[self.free] != Kind.FUNCTION]
        keys = model.source.attribute_keys(graph, nodes)
        described = zip(graph.kind[nodes].tolist(), graph.op.take(nodes).to_pylist(), strict=True)
        # A call's attributes name its function, which may have been renamed too.
        is_caller = graph.mask(graph.calls.dst)[nodes].tolist()
        self.meaning: dict[int, Hashable] = {
            node: (*what, None if calls else key)
            for node, what, key, calls in zip(
                nodes.tolist(), described, keys, is_caller, strict=True
            )
        }
        edges = graph.edges
        self.inputs = _neighbours(graph, edges[edges.data])
        # A NoOp is nothing but what it waits for.
        self.essentials = _neighbours(graph, edges[edges.data | graph.has(Trait.NO_OP)[edges.dst]])
        self.above = _neighbours(graph, edges)
        self.below = _neighbours(graph, Edges(edges.dst, edges.src_port, edges.src, edges.dst_port))
        self.callees: dict[int, list[int]] = defaultdict(list)
        for function, caller in each_row(graph.calls.src, graph.calls.dst):
            self.callees[caller].append(function)

    @cached_property
    def bodies(self) -> dict[int, Ids]:
        return self.graph.bodies()

    def by_name(self, function: int) -> dict[tuple[str, int], int]:
        rows = self.bodies[function]
        keys = zip(self.graph.names_of(rows), self.graph.kind[rows].tolist(), strict=True)
        return dict(zip(keys, rows.tolist(), strict=True))


class _Renames:
    """Pairs nodes of one op and attributes that feed the same place, or read the same inputs."""

    def __init__(self, before: Model, after: Model, partner: Ids) -> None:
        self.old = _Side(before, partner)
        self.new = _Side(after, inverse(partner, after.graph.size))
        graph = before.graph
        is_free = graph.alive & (partner == NONE)
        borders = graph.consumers(is_free[graph.edges.src])
        borders |= graph.mask(graph.calls.dst[is_free[graph.calls.src]])
        self.pending: list[int] = np.flatnonzero(borders & ~is_free).tolist()
        self.scopes = [MAIN, *np.flatnonzero(graph.of_kind(Kind.FUNCTION) & ~is_free).tolist()]

    def find(self) -> Ids:
        self._pair_inputs()
        old, new = _free_by_scope(self.old), _free_by_scope(self.new)
        for scope in self.scopes:  # It grows as functions are paired.
            other = MAIN if scope == MAIN else self.old.partner[scope]
            for exact in (True, False):
                self._pair_twins(old.get(scope, []), new.get(other, []), exact=exact)
        return np.array(self.old.partner, int)

    def _pair(self, old: int, new: int) -> None:
        self.old.partner[old], self.new.partner[new] = new, old
        self.pending.append(old)

    def _are_free(self, old: int, new: int) -> bool:
        return self.old.partner[old] == NONE and self.new.partner[new] == NONE

    def _pair_inputs(self) -> None:
        """Walk up from paired nodes, to their inputs and into the functions that they call."""
        old, new = self.old, self.new
        while self.pending:
            node = self.pending.pop()
            other = old.partner[node]
            for (left, port, _), (right, new_port, _) in zip(old.inputs(node), new.inputs(other)):  # noqa: B905
                is_alike = port == new_port and old.meaning.get(left) == new.meaning.get(right)
                if is_alike and self._are_free(left, right):
                    self._pair(left, right)
            for left, right in zip(old.callees[node], new.callees[other]):  # noqa: B905
                if self._are_free(left, right):
                    self._pair(left, right)
                    self.scopes.append(left)
                    named = new.by_name(right)
                    for key, row in old.by_name(left).items():
                        if key in named and self._are_free(row, named[key]):
                            self._pair(row, named[key])

    def _pair_twins(self, old_rows: list[int], new_rows: list[int], *, exact: bool) -> None:
        """Pair nodes that compute the same from the same paired nodes, consumers first."""
        if not (old_rows and new_rows):
            return
        numbers: dict[Hashable, int] = {}
        old = _fingerprints(self.old, old_rows, numbers, is_old=True, exact=exact)
        new = _fingerprints(self.new, new_rows, numbers, is_old=False, exact=exact)
        twins = defaultdict(list)
        for row, fingerprint in new.items():
            twins[fingerprint].append(row)
        for row, fingerprint in reversed(old.items()):
            candidates = twins[fingerprint]
            while candidates and self.old.partner[row] == NONE:
                if self._are_free(row, candidate := candidates.pop()):
                    self._pair(row, candidate)
                    self._pair_inputs()


def _free_by_scope(side: _Side) -> dict[int, list[int]]:
    """Return each scope's unpaired nodes, producers first."""
    rows: dict[int, list[int]] = defaultdict(list)
    order = execution_order(side.graph)
    for row in order[side.graph.mask(list(side.meaning))[order]].tolist():
        rows[side.scope[row]].append(row)
    return rows


def _fingerprints(
    side: _Side, rows: list[int], numbers: dict[Hashable, int], *, is_old: bool, exact: bool
) -> dict[int, int]:
    """Number the unpaired rows by what they compute.

    `exact` adds devices, control edges and consumers, which tell equal computations apart.
    """

    def number(description: Hashable) -> int:
        return numbers.setdefault(description, len(numbers))

    def sweep(order: list[int], neighbours: _Neighbours) -> None:
        seen: dict[int, int] = {}

        def identify(node: int) -> int:
            if (partner := side.partner[node]) != NONE:
                return number(("paired", node if is_old else partner))
            return seen.get(node, NONE)  # Not seen along the edge that closes a loop.

        for row in order:
            around = sorted((identify(node), *ports) for node, *ports in neighbours(row))
            prints[row] = seen[row] = number((prints[row], *around))

    rows = [row for row in rows if side.partner[row] == NONE]
    prints = {row: number((side.meaning[row], exact and side.graph.device[row])) for row in rows}
    if exact:
        sweep(rows, side.above)
        sweep(rows[::-1], side.below)
    sweep(rows, side.above if exact else side.essentials)
    return prints
