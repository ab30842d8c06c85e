"""A graph as immutable columns."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from operator import or_
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from graphlab.core.columns import NONE, Edges, Ids, Labels, Mask, Strings, int32, strings
from graphlab.core.traits import Kind, Trait
from graphlab.core.types import Array, ArrayOnDisk, TensorType

MAIN = NONE
"""The scope of the nodes that are in no function."""


class Tensor(NamedTuple):
    """One output of a node, which is given by its id."""

    node: int
    port: int = 0


class Part(NamedTuple):
    """A node as it was before it was fused."""

    node: int
    op: str


class Fusion(NamedTuple):
    """The nodes whose work one node now does. See `pipeline/fusions.py`."""

    namesake: int
    parts: tuple[Part, ...]  # The most telling first.
    is_new_op: bool = False  # It resembles none of its parts, as a norm that was spelled out.

    @property
    def absorbed(self) -> list[Part]:
        return [part for part in self.parts if self.is_new_op or part.node != self.namesake]


@dataclass(frozen=True, eq=False)
class AttributeChange:
    """What passes set on a node, to be laid over the file's own record of it."""

    values: Mapping[str, object]  # A value of None deletes an attribute.
    complete: bool = False  # The attributes in the file no longer apply.
    outputs: tuple[TensorType, ...] | None = None  # None leaves them to the file.
    value: Array | ArrayOnDisk | None = None  # Of a constant.
    tensor_name: str = ""  # Of output 0, in formats that name tensors apart from nodes.

    def then(self, later: AttributeChange) -> AttributeChange:
        if later.complete:
            return later
        return replace(
            self,
            values={**self.values, **later.values},
            outputs=self.outputs if later.outputs is None else later.outputs,
            value=self.value if later.value is None else later.value,
        )


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """The main graph and every function body, in one set of columns.

    A node's id is its position in every column. A removed node keeps its row and is no longer
    `alive`, so ids are stable and steps share every column that they do not change.
    """

    name: Strings
    op: Labels
    device: Labels
    scope: Ids  # The FUNCTION row of the body that holds the node (itself included), or MAIN.
    kind: npt.NDArray[np.int8]
    traits: npt.NDArray[np.uint64]
    origin: Ids  # Where the source keeps the node's payload, or NONE for a node made by a pass.
    alive: Mask
    edges: Edges  # In input order, and between alive nodes only.
    calls: Edges = field(default_factory=Edges.none)
    """From a function's row to a node that names it. For a BRANCH, `dst_port` is the selector."""
    colocations: Edges = field(default_factory=Edges.none)
    """From an anchor to a node that must share its device."""
    channels: Edges = field(default_factory=Edges.none)
    """From a SEND to its RECEIVE."""
    changes: Mapping[int, AttributeChange] = field(default_factory=dict)
    made_for: Mapping[int, int] = field(default_factory=dict)
    """From a node that a rewrite added to the one that it rewrote, whose provenance it has."""
    fusions: Mapping[int, Fusion] = field(default_factory=dict)
    keeps_provenance: bool = True  # Else writers drop what the file says of modules and sources.

    @classmethod
    def as_read(cls, columns: Iterable[Sequence[Any]], edges: Edges, calls: Edges) -> Graph:
        """Build a file's graph from its rows' names, ops, devices, scopes, kinds and traits."""
        name, op, device, scope, kind, traits = list(columns) or [()] * 6
        return cls(
            name=strings(name),
            op=Labels.of(list(op)),
            device=Labels.of(list(device)),
            scope=int32(scope),
            kind=np.array(kind, np.int8),
            traits=np.array(traits, np.uint64),
            origin=np.arange(len(name), dtype=np.int32),
            alive=np.ones(len(name), bool),
            edges=edges.in_input_order(),
            calls=calls,
        )

    @cached_property
    def size(self) -> int:
        """The length of every node column, removed rows included."""
        return len(self.alive)

    def holds(self, node: int) -> bool:
        """Whether the node is alive here. One that a later step adds has no row yet."""
        return bool(node < self.size and self.alive[node])

    @property
    def ops(self) -> Mask:
        """The rows that count as nodes."""
        return self.of_kind(Kind.OP)

    def of_kind(self, *kinds: Kind) -> Mask:
        matches: Mask = reduce(or_, [self.kind == int(kind) for kind in kinds])
        return matches & self.alive

    def is_op(self, nodes: Ids) -> Mask:
        """Tell which of these rows count as nodes, whether or not they are alive."""
        matches: Mask = self.kind[nodes] == np.int8(Kind.OP)
        return matches

    def has(self, traits: Trait) -> Mask:
        """Select the nodes that have any of the traits."""
        if not int(traits) & self._traits_in_use:
            return np.zeros(self.size, bool)
        matches: Mask = (self.traits & np.uint64(int(traits))).astype(bool)
        return matches & self.alive

    @cached_property
    def _traits_in_use(self) -> int:
        return int(np.bitwise_or.reduce(self.traits))

    def node_has(self, node: int, traits: Trait) -> bool:
        return bool(int(self.traits[node]) & int(traits))

    def with_traits(self, *added: tuple[Mask | Ids, Trait]) -> Graph:
        """Return the graph in which these nodes have these traits too."""
        traits = self.traits.copy()
        for nodes, more in added:
            traits[nodes] |= np.uint64(more)
        return replace(self, traits=traits)

    def mask(self, nodes: npt.ArrayLike) -> Mask:
        mask = np.zeros(self.size, bool)
        mask[np.asarray(nodes, np.intp)] = True
        return mask

    def count(self, nodes: Ids) -> Ids:
        """Count how often each node is listed."""
        return np.bincount(nodes, minlength=self.size)

    def consumers(self, edges: Mask) -> Mask:
        """Select the nodes at which the given edges end."""
        return self.mask(self.edges.dst[edges])

    def producers(self, edges: Mask) -> Mask:
        """Select the nodes at which the given edges start."""
        return self.mask(self.edges.src[edges])

    def inside(self, functions: Mask) -> Mask:
        """Select the bodies of the given functions, with their own rows."""
        in_body: Mask = self.scope != MAIN
        return functions[self.scope] & in_body & self.alive

    def ref_edges(self) -> Mask:
        """Select the edges that carry a mutable buffer."""
        edges = self.edges
        merge_index: Mask = self.has(Trait.MERGE).take(edges.src) & (edges.src_port == 1)
        return self.has(Trait.REF_OUTPUT).take(edges.src) & edges.data & ~merge_index

    def inputs(self, node: int) -> list[Tensor]:
        """Return one node's data inputs, in order."""
        rows = self.edges.into(node)
        ends = zip(self.edges.src[rows].tolist(), self.edges.src_port[rows].tolist(), strict=True)
        return [Tensor(src, port) for src, port in ends if port >= 0]

    def ports(self, node: int) -> list[Tensor | None]:
        """Return one node's data inputs by port, with None for one that is left out."""
        starts, table = self._input_table
        found: list[Tensor | None] = []
        for src, src_port, port in table[starts.item(node) : starts.item(node + 1)].tolist():
            if port > len(found):
                found += [None] * (port - len(found))
            found.append(Tensor(src, src_port))
        return found

    @cached_property
    def _input_table(self) -> tuple[Ids, Ids]:
        data = self.edges[self.edges.data]
        starts = data.dst.searchsorted(np.arange(self.size + 1))
        return starts, np.column_stack([data.src, data.src_port, data.dst_port])

    def readers(self, node: int) -> list[int]:
        starts, consumers = self._reader_table
        return list(dict.fromkeys(consumers[starts[node] : starts[node + 1]].tolist()))

    @cached_property
    def _reader_table(self) -> tuple[Ids, Ids]:
        data = self.edges[self.edges.data]
        order = np.argsort(data.src, kind="stable")
        return data.src[order].searchsorted(np.arange(self.size + 1)), data.dst[order]

    def callees(self, node: int) -> dict[int, int]:
        """Return the functions that one node names, by selector."""
        calls, rows = self.calls, self.calls.into(node)
        return dict(zip(calls.dst_port[rows].tolist(), calls.src[rows].tolist(), strict=True))

    def functions_of(self, node: int) -> list[int]:
        """Return all the functions that one node names. Several may share a selector."""
        return list(self.calls.src[self.calls.into(node)].tolist())

    def bodies(self) -> dict[int, Ids]:
        """Return the alive rows of each function, in id order and without its own row."""
        rows = np.flatnonzero(self.alive & (self.scope != MAIN) & (self.kind != Kind.FUNCTION))
        rows = rows[np.argsort(self.scope[rows], kind="stable")]
        functions = np.flatnonzero(self.of_kind(Kind.FUNCTION))
        starts = np.searchsorted(self.scope[rows], functions)
        return dict(zip(functions.tolist(), np.split(rows, starts)[1:], strict=True))

    def name_of(self, node: int) -> str:
        return str(self.name[int(node)].as_py())

    def names_of(self, nodes: Ids) -> list[str]:
        return list(self.name.take(np.asarray(nodes, np.int64)).to_pylist())

    def label(self, node: int) -> str:
        """Name a node so that it is unique: `name`, or `name@function` inside a body."""
        scope = int(self.scope[node])
        name = self.name_of(node)
        return name if scope in (MAIN, node) else f"{name}@{self.name_of(scope)}"
