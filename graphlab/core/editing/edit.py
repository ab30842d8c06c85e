"""An edit: the changes that a pass proposes, with a reason for each."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Self, TypeAlias

import numpy as np
import numpy.typing as npt

from graphlab.core.columns import CONTROL, NONE, Ids, Mask, TracedEdges, int32
from graphlab.core.editing.building import Builder, same_value
from graphlab.core.editing.proposal import NewNode, Proposal, Rewrite, join
from graphlab.core.graph import MAIN, AttributeChange, Tensor
from graphlab.core.meaning.dialect import NodeSpec
from graphlab.core.meaning.draft import Draft
from graphlab.core.model import Model
from graphlab.core.names import find_all, ids_of_rows, select
from graphlab.core.reasons import Action, Decision, Reason
from graphlab.core.roots import Root, with_roots
from graphlab.core.traits import Kind, Trait
from graphlab.core.types import Array, TensorType, fit
from graphlab.ops import Node
from graphlab.support.errors import PassError, UsageError

Nodes: TypeAlias = Any
"""Ids, names, a boolean Series over `model.nodes`, rows of `model.nodes`, or a mask by id."""


class Edit:
    """Changes to a model. Each method records its decision.

    Those that make a node return its tensor. The others return the edit, so calls chain.

    Nothing happens until the runner applies the edit. It forwards inputs, repairs colocation,
    and refuses an edit that would break the graph or lose a root.
    """

    __all__ = (
        "add",
        "bypass",
        "constant",
        "keep",
        "merge",
        "model",
        "note",
        "remove",
        "replace",
        "rewrite",
        "skip",
    )

    def __init__(self, model: Model) -> None:
        if not isinstance(model, Model):
            raise UsageError(f"Edit takes a model, not a {type(model).__name__}.")
        self.model = model
        self.proposal = Proposal(model.root_table)
        self.builder = Builder(Draft(model), self.proposal)
        # A later rewrite of these may take an earlier one back, and so is never passed over.
        self._rewritten: dict[int, str] = {}  # With the op that each has by now.
        self._moved: set[int] = set()

    def remove(self, nodes: Nodes, reason: Reason | str) -> Self:
        """Delete nodes. Whatever reads them must be removed too."""
        return self.decide(self.ids(nodes), Action.REMOVED, reason)

    def bypass(self, nodes: Nodes, reason: Reason | str) -> Self:
        """Delete nodes. Readers of output i get input i, and wait for the other inputs."""
        return self.decide(self.ids(nodes), Action.BYPASSED, reason)

    def merge(self, nodes: Nodes, into: Nodes, reason: Reason | str) -> Self:
        """Delete nodes, and move their readers to `into`: one node, or one for each."""
        ids, targets = self._ids_in_order(nodes), self._ids_in_order(into)
        if len(targets) not in (1, len(ids)):
            raise PassError(f"merge got {len(ids)} nodes but {len(targets)} to merge them into.")
        return self.decide(ids, Action.MERGED, reason, np.broadcast_to(targets, ids.shape))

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

        A constant's new `value` takes the constant's dtype, unless `dtype` is given too. A node
        that already is as asked does not count as changed.
        """
        graph, ids, given = self.model.graph, self.ids(nodes), _attributes(attributes)
        replaced = [node for node in ids.tolist() if node in self.builder.replacements]
        if replaced and (op is not None or given):
            raise PassError(
                f"The edit has replaced {graph.label(replaced[0])!r}, so it cannot rewrite it too."
            )
        no_ops = ids[~graph.ops[ids]].tolist()
        if misfits := [node for node in no_ops if op not in (None, graph.op[node])]:
            raise PassError(
                f"{graph.label(misfits[0])!r} is not an op, so it cannot become a {op}. "
                "A weight can be replaced, with edit.replace."
            )
        value = given.get("value")
        constants = ids[graph.has(Trait.CONSTANT)[ids]]
        if op is None and value is None and "value" in given and len(constants):
            raise PassError(f"The constant {graph.label(constants[0])!r} cannot lose its value.")
        if op is None and value is not None and not hasattr(value, "SerializeToString"):
            others = {key: given[key] for key in given.keys() - {"value", "dtype"}}
            for node in constants.tolist():
                self._set_value(node, value, given.get("dtype"), reason)
            self.rewrite(constants, reason, device=device, attributes=others)
            ids = np.setdiff1d(ids, constants)
        recomputed = int32([])
        if op is not None or given:
            recomputed = int32([node for node in ids.tolist() if self._differs(node, op, given)])
            self.proposal.retyped.append(recomputed)
            names = [key for key, each in given.items() if each is not None]
            now = {n: op or self._rewritten.get(n, graph.op[n]) for n in recomputed.tolist()}
            for name in {name for node, name in now.items() if graph.ops[node]}:
                self.model.source.dialect.check_names(name, names)
            self._rewritten |= now
        if device is not None:
            is_moved = np.array([node in self._moved for node in ids.tolist()], bool)
            moved = ids[graph.device.where(device.__ne__)[ids] | is_moved]
            self._moved.update(moved.tolist())
            self.set_node(np.setdiff1d(moved, recomputed), reason, device=device)
        return self.set_node(recomputed, reason, op=op, device=device, attributes=given)

    def constant(self, value: npt.ArrayLike, reason: Reason | str, *, near: Nodes) -> Tensor:
        """Add a constant. `near` lends it its function, device, loop frame and name."""
        return self.builder.constant(_frozen_array(value), None, _reason(reason), self._one(near))

    def add(
        self,
        op: str,
        inputs: Sequence[Tensor | None],
        reason: Reason | str,
        *,
        near: Nodes,
        attributes: Mapping[str, object] | None = None,
    ) -> Tensor:
        """Add a node by its format's name for the op, and return its first output.

        Its types, and the attributes that only repeat them, are inferred. `near` lends it its
        function, device, colocation and name.
        """
        if (
            not isinstance(op, str)
            or not isinstance(inputs, list | tuple)
            or type(inputs) is Tensor
        ):
            raise PassError(
                "add takes an op's name and a list of tensors, as in add('Neg', [x], ...)."
            )
        node = Node(op, inputs, _attributes(attributes))
        return self.builder.node(node, _reason(reason), self._one(near))

    def replace(self, node: Nodes, tensor: Tensor, reason: Reason | str) -> Self:
        """Let a node compute `tensor` instead. It keeps its id, name, readers and role as a root.

        It becomes the new node that gives the tensor, or else an identity. Nodes that only it
        needed go, with it as their target, and it waits for whatever they waited for.
        """
        if (node := self._one(node)) in self._rewritten:
            name = self.model.graph.label(node)
            raise PassError(f"This edit has rewritten {name!r}, so it cannot also replace it.")
        self.builder.replace(node, tensor, _reason(reason))
        return self

    def keep(self, nodes: Nodes, *reasons: Reason | str) -> Self:
        """Record that nodes were considered, and why they stay."""
        if len(ids := self.ids(nodes)):
            self.proposal.decisions.append(Decision(ids, Action.KEPT, tuple(map(_reason, reasons))))
        return self

    def note(self, text: str) -> Self:
        """Tell the user something about the step. It appears in `trace.warnings`."""
        self.proposal.notes.append(text)
        return self

    def skip(self, why: str) -> Self:
        """Say that the pass does not apply to this model."""
        self.proposal.skipped = True
        return self.note(why)

    # The rest works on the graph's columns, for passes inside graphlab.

    def _set_value(self, constant: int, value: object, dtype: Any, reason: Reason | str) -> None:
        """A scalar fills the constant's shape, which must also stay if each channel has a scale."""
        graph, source = self.model.graph, self.model.source
        old = known = source.output_type(graph, Tensor(constant))
        dtype = dtype if isinstance(dtype, str | None) else np.dtype(dtype).name
        if dtype not in (None, old.dtype):
            known = TensorType(dtype, old.shape)
        keeps_shape = np.ndim(value) == 0 or (old.quantization and len(old.quantization.scale) > 1)  # type: ignore[arg-type]
        array = fit(graph.label(constant), value, known if keeps_shape else known.with_shape(None))
        known = known.with_shape(array.shape)
        is_as_it_was = known == old and constant not in self._rewritten
        if is_as_it_was and same_value(array, source.constant(graph, constant)):
            return
        self._rewritten[constant] = graph.op[constant]
        make = source.make_weight if graph.kind[constant] == Kind.WEIGHT else source.make_constant
        self.replace_with([constant], make(array, known), _reason(reason))
        if known != old:
            self.proposal.retyped.append(int32([constant]))

    def _differs(self, node: int, op: str | None, attributes: Mapping[str, object]) -> bool:
        graph, source = self.model.graph, self.model.source
        if op not in (None, graph.op[node]):
            return True
        if node in self._rewritten and graph.ops[node]:
            return True
        now = source.attributes(graph, node) if attributes else {}
        return not all(same_value(now.get(key), value) for key, value in attributes.items())

    def set_node(
        self,
        ids: Ids,
        reason: Reason | str,
        *,
        op: str | None = None,
        device: str | None = None,
        attributes: Mapping[str, object] | None = None,
    ) -> Self:
        """Change nodes in a way that leaves the types of what they compute as they are."""
        change = AttributeChange(dict(attributes)) if attributes else None
        self.proposal.rewrites.append(Rewrite(ids, op, device, None, change))
        return self.decide(ids, Action.REWRITTEN, reason)

    def strip_provenance(self, reason: Reason) -> Self:
        graph = self.model.graph
        self.proposal.strips_provenance = True
        annotated = self.model.source.with_metadata(graph) & graph.alive & graph.keeps_provenance
        return self.decide(self.ids(annotated), Action.REWRITTEN, reason)

    def bypass_in_place(self, nodes: Nodes, reason: Reason) -> Self:
        self.proposal.left_in_place.append(self.ids(nodes))
        return self.bypass(nodes, reason)

    def replace_with(self, nodes: Nodes, spec: NodeSpec, reason: Reason) -> Self:
        """Put another node in the place of these, under their names and with their edges."""
        ids = self.ids(nodes)
        self.proposal.rewrites.append(Rewrite(ids, spec.op, None, spec.kind, spec.change))
        return self.decide(ids, Action.REWRITTEN, reason)

    def add_node(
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
        traits = self.model.source.traits(spec.op) if traits is None else traits
        row = NewNode(name, spec.op, device, scope, spec.kind, traits, NONE, spec.change)
        node = int(self.add_rows([row], reason)[0])
        if inputs:
            src, port = zip(*inputs, strict=True)
            self.connect(src, port, node, np.arange(len(inputs)))
        return node

    def add_rows(self, rows: Sequence[NewNode], reason: Reason) -> Ids:
        added = self.proposal.added
        ids = int32(self.model.graph.size + len(added) + np.arange(len(rows)))
        added.extend(rows)
        self.decide(ids, Action.ADDED, reason)
        return ids

    def connect(
        self,
        src: npt.ArrayLike,
        src_port: npt.ArrayLike,
        dst: npt.ArrayLike,
        dst_port: npt.ArrayLike,
        cause: npt.ArrayLike = NONE,
    ) -> Self:
        self.proposal.new_edges.append(TracedEdges.of(src, src_port, dst, dst_port, cause))
        return self

    def wait(self, node: npt.ArrayLike, on: npt.ArrayLike, cause: npt.ArrayLike) -> Self:
        """Add control edges."""
        return self.connect(on, CONTROL, node, CONTROL, cause)

    def disconnect(self, edges: Ids | Mask | slice, reason: Reason | None = None) -> Self:
        """Drop rows of `graph.edges`. With a reason, their consumers count as rewritten."""
        all_edges = self.model.graph.edges
        if isinstance(edges, slice):
            edges = np.arange(edges.start, edges.stop)
        rows = np.flatnonzero(edges) if edges.dtype == bool else int32(edges)
        self.proposal.dropped_edges.append(rows)
        if reason is not None:
            self.decide(np.unique(all_edges.dst[rows]), Action.REWRITTEN, reason)
        return self

    def redirect(self, old: Tensor, new: Tensor) -> Self:
        """Move the readers of one tensor to another. Port CONTROL moves control edges."""
        self.proposal.redirects[old] = new
        return self

    def drop_roots(self, rows: npt.ArrayLike) -> Self:
        """Drop rows of the model's root table, given as a mask."""
        if np.any(rows):
            dropped = self.model.root_table.index[np.asarray(rows, bool)]
            self.proposal.roots = self.proposal.roots.drop(dropped, errors="ignore")
        return self

    def add_root(self, root: Root) -> Self:
        """Add a root, unless its source already names it in that role."""
        roots = self.proposal.roots
        if not (roots[["name", "role", "source"]] == list(root[:3])).all(axis="columns").any():
            self.proposal.roots = with_roots(roots, [root])
        return self

    def move_roots(self, old: Tensor, new: Tensor) -> Self:
        roots = self.proposal.roots = self.proposal.roots.copy()
        moved = (roots["id"] == old.node) & (roots["port"] == old.port)
        roots.loc[moved, "id"], roots.loc[moved, "port"] = new
        return self

    def decide(
        self, ids: Ids, action: Action, reason: Reason | str, targets: Ids | None = None
    ) -> Self:
        if len(ids):
            self.proposal.decisions.append(
                Decision(int32(ids), action, (_reason(reason),), targets)
            )
        return self

    def _one(self, node: Nodes) -> int:
        node = node.node if isinstance(node, Tensor) else node
        if isinstance(node, int) and node >= 0 and self.model.graph.holds(node):
            return node
        ids = self.ids(node)
        if isinstance(node, str) and len(ids) > 1:  # An output repeats the name of what it reads.
            ids = ids[self.model.graph.kind[ids] != Kind.RESULT]
        if len(ids) != 1:
            raise PassError(f"The edit needs one node here, but {node!r:.100} names {len(ids)}.")
        return int(ids[0])

    def ids(self, nodes: Nodes) -> Ids:
        """Return distinct ids."""
        if isinstance(nodes, np.ndarray) and nodes.dtype == bool:
            return self._ids_in_order(nodes)
        if isinstance(nodes, list | tuple | set) and any(isinstance(node, str) for node in nodes):
            return int32(np.flatnonzero(select(self.model.graph, nodes)))
        return np.unique(self._ids_in_order(nodes))

    def _ids_in_order(self, nodes: Nodes) -> Ids:
        graph, nodes = self.model.graph, ids_of_rows(nodes)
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


def _frozen_array(value: npt.ArrayLike) -> Array:
    """Copy a value, since the caller may go on changing it."""
    complaint = "A constant holds an array of numbers or strings, not {!r:.100}."
    try:
        array = np.array(value)
    except ValueError as error:
        raise PassError(complaint.format(value)) from error
    array = array.astype(array.dtype.newbyteorder("="), copy=False)
    if array.dtype.kind in "SU":
        array = np.array(
            [t.encode() if isinstance(t, str) else t for t in array.ravel().tolist()], object
        ).reshape(array.shape)
    if array.dtype == object and not all(isinstance(item, bytes) for item in array.flat):
        raise PassError(complaint.format(value))
    array.flags.writeable = False
    return array


def _attributes(given: Mapping[str, object] | None) -> dict[str, object]:
    if not isinstance(given, Mapping | None):
        raise PassError(f"attributes takes a dict such as {{'axis': 1}}, not {given!r:.100}.")
    return dict(given or {})


def _reason(reason: Reason | str) -> Reason:
    return reason if isinstance(reason, Reason) else Reason(str(reason))
