"""An edit: the changes that a pass proposes, with a reason for each."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
import numpy.typing as npt
import pandas as pd

from graphlab.core.columns import CONTROL, NONE, Edges, Ids, Mask, TracedEdges, int32
from graphlab.core.fitting import fit
from graphlab.core.graph import MAIN, AttributeChange, Tensor
from graphlab.core.model import Model
from graphlab.core.names import find_all, ids_of_rows, select
from graphlab.core.reasons import Action, Decision, Reason
from graphlab.core.roots import Root, with_roots
from graphlab.core.source import NodeSpec
from graphlab.core.traits import Kind, Trait
from graphlab.core.types import TensorType
from graphlab.support.errors import PassError, UsageError

Nodes: TypeAlias = Any
"""Ids, names, a boolean Series over `model.nodes`, rows of `model.nodes`, or a mask by id."""


class NewNode(NamedTuple):
    name: str
    op: str
    device: str
    scope: int
    kind: int
    traits: int
    origin: int = NONE
    change: AttributeChange | None = None


class Rewrite(NamedTuple):
    nodes: Ids
    op: str | None
    device: str | None
    kind: Kind | None
    change: AttributeChange | None


@dataclass(eq=False)
class Proposal:
    """What an edit has recorded so far. `apply` is its only reader."""

    roots: pd.DataFrame
    decisions: list[Decision] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    skipped: bool = False
    keeps_repeats: bool = False  # Rewired nodes keep control inputs that repeat another input.
    added: list[NewNode] = field(default_factory=list)
    rewrites: list[Rewrite] = field(default_factory=list)
    left_in_place: list[Ids] = field(default_factory=list)  # Bypassed, but not removed.
    dropped_edges: list[Ids] = field(default_factory=list)
    new_edges: list[TracedEdges] = field(default_factory=list)
    new_calls: list[Edges] = field(default_factory=list)
    new_colocations: list[Edges] = field(default_factory=list)
    redirects: dict[Tensor, Tensor] = field(default_factory=dict)

    def nodes(self, action: Action) -> Ids:
        return join([decision.nodes for decision in self.decisions if decision.action is action])


def join(parts: Sequence[Ids]) -> Ids:
    return np.concatenate(parts) if parts else int32([])


class Edit:
    """Changes to a model. Each method records its decision and returns the edit, so calls chain.

    Nothing happens until the runner applies the edit. It forwards inputs, repairs colocation,
    and refuses an edit that would break the graph or lose a root.
    """

    def __init__(self, model: Model) -> None:
        if not isinstance(model, Model):
            raise UsageError(f"Edit takes a model, not a {type(model).__name__}.")
        self.model = model
        self._proposal = Proposal(model._roots)

    def remove(self, nodes: Nodes, reason: Reason | str) -> Self:
        """Delete nodes. Whatever reads them must be removed too."""
        return self._decide(self._ids(nodes), Action.REMOVED, reason)

    def bypass(self, nodes: Nodes, reason: Reason | str) -> Self:
        """Delete nodes. Readers of output i get input i, and wait for the other inputs."""
        return self._decide(self._ids(nodes), Action.BYPASSED, reason)

    def merge(self, nodes: Nodes, into: Nodes, reason: Reason | str) -> Self:
        """Delete nodes, and move their readers to `into`: one node, or one for each."""
        ids, targets = self._ids_in_order(nodes), self._ids_in_order(into)
        if len(targets) not in (1, len(ids)):
            raise PassError(f"merge got {len(ids)} nodes but {len(targets)} to merge them into.")
        return self._decide(ids, Action.MERGED, reason, np.broadcast_to(targets, ids.shape))

    def rewrite(
        self,
        nodes: Nodes,
        reason: Reason | str,
        *,
        op: str | None = None,
        device: str | None = None,
        attributes: Mapping[str, object] | None = None,
    ) -> Self:
        """Change nodes in place. Attributes that are not given stay; None deletes one.

        A constant's new `value` takes the constant's dtype, unless `dtype` is given too.
        """
        ids, attributes = self._ids(nodes), dict(attributes or {})
        value = attributes.get("value")
        if op is None and value is not None and not hasattr(value, "SerializeToString"):
            is_constant = self.model._graph.has(Trait.CONSTANT)[ids]
            if is_constant.any():
                others = {k: v for k, v in attributes.items() if k not in ("value", "dtype")}
                for node in ids[is_constant].tolist():
                    self._set_value(node, value, attributes.get("dtype"))
                self.rewrite(ids[is_constant], reason, device=device, attributes=others)
                ids = ids[~is_constant]
        change = AttributeChange(attributes) if attributes else None
        self._proposal.rewrites.append(Rewrite(ids, op, device, None, change))
        return self._decide(ids, Action.REWRITTEN, reason)

    def keep(self, nodes: Nodes, *reasons: Reason | str) -> Self:
        """Record that nodes were considered, and why they stay."""
        if len(ids := self._ids(nodes)):
            self._proposal.decisions.append(
                Decision(ids, Action.KEPT, tuple(map(_reason, reasons)))
            )
        return self

    def note(self, text: str) -> Self:
        """Tell the user something about the step. It appears in `trace.warnings`."""
        self._proposal.notes.append(text)
        return self

    def skip(self, why: str) -> Self:
        """Say that the pass does not apply to this model."""
        self._proposal.skipped = True
        return self.note(why)

    # The rest works on the graph's columns, for passes inside graphlab.

    def _set_value(self, constant: int, value: object, dtype: object) -> None:
        graph, source = self.model._graph, self.model._source
        if dtype is None:
            dtype = source.output_type(graph, Tensor(constant)).dtype
        name = dtype if isinstance(dtype, str | None) else np.dtype(dtype).name  # type: ignore[call-overload]
        array = fit(graph.label(constant), value, TensorType(name))
        spec = source.make_constant(array, TensorType(name, array.shape))
        change = AttributeChange(spec.attributes, complete=True)
        self._proposal.rewrites.append(Rewrite(int32([constant]), spec.op, None, spec.kind, change))

    def _bypass_in_place(self, nodes: Nodes, reason: Reason) -> Self:
        self._proposal.left_in_place.append(self._ids(nodes))
        return self.bypass(nodes, reason)

    def _replace(self, nodes: Nodes, spec: NodeSpec, reason: Reason) -> Self:
        """Put another node in the place of these, under their names and with their edges."""
        ids = self._ids(nodes)
        change = AttributeChange(spec.attributes, complete=True)
        self._proposal.rewrites.append(Rewrite(ids, spec.op, None, spec.kind, change))
        return self._decide(ids, Action.REWRITTEN, reason)

    def _add(
        self,
        name: str,
        spec: NodeSpec,
        reason: Reason,
        *,
        inputs: Sequence[Tensor] = (),
        scope: int = MAIN,
        device: str = "",
        traits: Trait | None = None,
    ) -> int:
        """Add a node and return its id. A name that is taken gets a suffix."""
        traits = self.model._source.traits(spec.op) if traits is None else traits
        change = AttributeChange(spec.attributes, complete=True)
        row = NewNode(name, spec.op, device, scope, spec.kind, traits, NONE, change)
        node = int(self._add_rows([row], reason)[0])
        if inputs:
            src, port = zip(*inputs, strict=True)
            self._connect(src, port, node, np.arange(len(inputs)))
        return node

    def _add_rows(self, rows: Sequence[NewNode], reason: Reason) -> Ids:
        added = self._proposal.added
        ids = int32(self.model._graph.size + len(added) + np.arange(len(rows)))
        added.extend(rows)
        self._decide(ids, Action.ADDED, reason)
        return ids

    def _connect(
        self,
        src: npt.ArrayLike,
        src_port: npt.ArrayLike,
        dst: npt.ArrayLike,
        dst_port: npt.ArrayLike,
        cause: npt.ArrayLike = NONE,
    ) -> Self:
        self._proposal.new_edges.append(TracedEdges.of(src, src_port, dst, dst_port, cause))
        return self

    def _wait(self, node: npt.ArrayLike, on: npt.ArrayLike, cause: npt.ArrayLike) -> Self:
        """Add control edges."""
        return self._connect(on, CONTROL, node, CONTROL, cause)

    def _disconnect(self, edges: Ids | Mask | slice, reason: Reason | None = None) -> Self:
        """Drop rows of `graph.edges`. With a reason, their consumers count as rewritten."""
        all_edges = self.model._graph.edges
        if isinstance(edges, slice):
            edges = np.arange(edges.start, edges.stop)
        rows = np.flatnonzero(edges) if edges.dtype == bool else int32(edges)
        self._proposal.dropped_edges.append(rows)
        if reason is not None:
            self._decide(np.unique(all_edges.dst[rows]), Action.REWRITTEN, reason)
        return self

    def _redirect(self, old: Tensor, new: Tensor) -> Self:
        """Move the readers of one tensor to another. Port CONTROL moves control edges."""
        self._proposal.redirects[old] = new
        return self

    def _drop_roots(self, rows: npt.ArrayLike) -> Self:
        """Drop rows of the model's root table, given as a mask."""
        dropped = self.model._roots.index[np.asarray(rows, bool)]
        if len(dropped):
            self._proposal.roots = self._proposal.roots.drop(dropped, errors="ignore")
        return self

    def _add_root(self, root: Root) -> Self:
        """Add a root, unless its source already names it in that role and by that key."""
        roots = self._proposal.roots
        same = roots[["name", "role", "source", "key"]] == [*root[:3], root.key]
        if not same.all(axis="columns").any():
            self._proposal.roots = with_roots(roots, [root])
        return self

    def _move_roots(self, old: Tensor, new: Tensor) -> Self:
        roots = self._proposal.roots = self._proposal.roots.copy()
        moved = (roots["id"] == old.node) & (roots["port"] == old.port)
        roots.loc[moved, "id"], roots.loc[moved, "port"] = new
        return self

    def _decide(
        self, ids: Ids, action: Action, reason: Reason | str, targets: Ids | None = None
    ) -> Self:
        if len(ids):
            self._proposal.decisions.append(
                Decision(int32(ids), action, (_reason(reason),), targets)
            )
        return self

    def _ids(self, nodes: Nodes) -> Ids:
        """Return distinct ids."""
        if isinstance(nodes, np.ndarray) and nodes.dtype == bool:
            return self._ids_in_order(nodes)
        if isinstance(nodes, list | tuple | set) and any(isinstance(node, str) for node in nodes):
            return int32(np.flatnonzero(select(self.model._graph, nodes)))
        return np.unique(self._ids_in_order(nodes))

    def _ids_in_order(self, nodes: Nodes) -> Ids:
        graph, nodes = self.model._graph, ids_of_rows(nodes)
        given = np.asarray(list(nodes) if isinstance(nodes, set) else nodes).reshape(-1)
        if given.dtype == bool:
            if len(given) != graph.size:
                raise PassError("A mask of nodes must be a Series that is indexed by node id.")
            return int32(np.flatnonzero(given & graph.alive))
        if given.dtype.kind not in "iu":
            given = join([find_all(graph, node) for node in given.tolist()])
        if len(given) and (given.min() < 0 or given.max() >= graph.size):
            raise PassError("The edit names an id that is not in the index of model.nodes.")
        if not (alive := graph.alive[given]).all():
            raise PassError(f"The edit names {graph.label(given[~alive][0])!r}, which is gone.")
        return int32(given)


def _reason(reason: Reason | str) -> Reason:
    return reason if isinstance(reason, Reason) else Reason(str(reason))
