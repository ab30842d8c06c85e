"""Adding nodes, and putting them in the place of others, until an edit is applied."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from graphlab.core.editing.proposal import NewNode, Proposal
from graphlab.core.graph import Tensor
from graphlab.core.meaning.dialect import NodeSpec
from graphlab.core.meaning.draft import Draft
from graphlab.core.meaning.facts import Made
from graphlab.core.reasons import Reason
from graphlab.core.traits import Kind, Trait
from graphlab.core.types import Array, TensorType, numpy_dtype, type_of_array
from graphlab.ops import Node, Op, Operand
from graphlab.support.errors import PassError
from graphlab.support.notes import Note


class InexpressibleError(PassError):
    """The model's format, or its version, has no such op."""


class Addition(NamedTuple):
    near: int
    reason: Reason


class Replacement(NamedTuple):
    reason: Reason
    former_inputs: tuple[Tensor, ...]
    stand_ins: tuple[Tensor, ...] = ()  # By port, if the node goes instead of being rewritten.


class Builder:
    def __init__(self, draft: Draft, proposal: Proposal) -> None:
        self.draft, self.graph, self.source = draft, draft.graph, draft.source
        self._rows = proposal.added
        self.additions: dict[int, Addition] = {}
        self.replacements: dict[int, Replacement] = {}
        self.moved_into: dict[int, int] = {}  # A new node, and the row that became it.
        self.discarded: list[Tensor] = []  # New nodes that only repeat what was there.

    def constant(self, value: Array, dtype: str | None, reason: Reason, near: int) -> Tensor:
        known = TensorType(dtype or type_of_array(value).dtype, value.shape)
        spec = self.source.make_weight(value, known)
        spec = replace(spec, outputs=(known,), value=value if spec.value is None else spec.value)
        return self._add("constant", spec, [], reason, near)

    def node(self, node: Node, reason: Reason, near: int) -> Tensor:
        inputs = [None if tensor is None else self.checked(tensor) for tensor in node.inputs]
        asked = Node(node.op, inputs, node.attributes, outputs=node.outputs)
        spec = self.source.dialect.describe(asked, self.draft)
        return self._add(node.op.rpartition(":")[2], spec, inputs, reason, near)

    def expression(self, operand: Operand, reason: Reason, near: int) -> Tensor:
        """Add ops and constants from the inside out. A bare number takes its neighbour's dtype."""
        if isinstance(operand, Tensor | Op | Node):
            return self._build(operand, reason, near, {})
        return self._literal(operand, Tensor(near), reason, near)

    def _build(
        self, part: Tensor | Op | Node, reason: Reason, near: int, built: dict[Op | Node, Tensor]
    ) -> Tensor:
        """An op that several others read is added once."""
        if isinstance(part, Tensor):
            return self.checked(part)
        if part in built:
            return built[part]
        node = self.source.dialect.encode(part, self.draft) if isinstance(part, Op) else part
        if node is None:
            text = "The model's format or opset has no op for this {op}."
            raise InexpressibleError(Note("no_op", text, op=type(part).__name__))
        inputs = [
            self._build(x, reason, near, built) if isinstance(x, Tensor | Op | Node) else x
            for x in node.inputs
        ]
        beside = next((x for x in inputs[::-1] if isinstance(x, Tensor)), Tensor(near))
        inputs = [
            x if isinstance(x, Tensor | None) else self._literal(x, beside, reason, near)
            for x in inputs
        ]
        built[part] = self.node(replace(node, inputs=inputs), reason, near)
        return built[part]

    def _literal(self, value: object, beside: Tensor, reason: Reason, near: int) -> Tensor:
        if isinstance(value, np.ndarray):
            return self.constant(value, None, reason, near)
        dtype = self.draft.type(beside).dtype
        try:
            array = np.asarray(value, numpy_dtype(dtype))
        except (ValueError, TypeError, OverflowError):
            array = None
        if array is None or (array.dtype.kind in "biu" and (array != np.asarray(value)).any()):
            raise PassError(f"{value!r:.100} does not fit beside a tensor of {dtype}.")
        return self.constant(array, dtype, reason, near)

    def _add(
        self, label: str, spec: NodeSpec, inputs: Sequence[Tensor | None], reason: Reason, near: int
    ) -> Tensor:
        graph, node = self.graph, self.graph.size + len(self._rows)
        traits = int(self.source.traits(spec.op))
        name, scope = f"{graph.name_of(near)}/{label}", int(graph.scope[near])
        row = NewNode(name, spec.op, graph.device[near], scope, spec.kind, traits)
        self._rows.append(row._replace(change=spec.change, made_for=near))
        self.draft.put(node, Made(spec, inputs, traits))
        self.additions[node] = Addition(near, reason)
        return Tensor(node)

    @contextmanager
    def all_or_nothing(self) -> Iterator[Callable[[], range]]:
        """Take back the nodes that are added inside, if that raises. Gives a way to list them."""
        count = len(self._rows)

        def added() -> range:
            return range(self.graph.size + count, self.graph.size + len(self._rows))

        try:
            yield added
        except Exception:
            for node in added():
                del self.draft.made[node], self.additions[node]
            del self._rows[count:]
            raise

    def checked(self, tensor: object) -> Tensor:
        """Return a tensor that exists, under the id that its node will have."""
        if not isinstance(tensor, Tensor):
            raise PassError(
                f"{tensor!r:.100} is not a gl.Tensor. Get one from model.inputs(node), "
                "edit.constant or edit.add, or write gl.Tensor(id, port)."
            )
        if not all(isinstance(part, int | np.integer) for part in tensor):
            raise PassError(f"{tensor} must give its node by id, as in the index of model.nodes.")
        node, port = self.moved_into.get(tensor.node, int(tensor.node)), int(tensor.port)
        if node not in self.additions and not (node >= 0 and self.graph.holds(node)):
            raise PassError(f"{tensor} names a node that is not in the model.")
        count = self.draft.output_count(node)
        if port < 0 or (count is not None and port >= count):
            raise PassError(f"{self.label(node)!r} has no output {port}: it has {count}.")
        return Tensor(node, port)

    def label(self, node: int) -> str:
        size = self.graph.size
        return self.graph.label(node) if node < size else self._rows[node - size].name

    def replace(self, node: int, tensor: Tensor, reason: Reason) -> bool:
        """Returns False if the node already is what it would become."""
        draft, old = self.draft, Tensor(node)
        tensor = self.checked(tensor)
        self._check_stand_in(old, tensor)
        is_identity = draft.traits(node) & Trait.IDENTITY and list(draft.inputs(node)) == [tensor]
        if is_identity or self._computes_the_same(old, tensor):
            self.discarded.append(tensor)
            return False
        self._note_former_inputs(node, reason)
        addition = self.additions.get(tensor.node)
        scope = self.graph.scope
        if addition and tensor.port == 0 and scope[addition.near] == scope[node]:
            made = draft.made[tensor.node]
            # Readers go on seeing the type that they did, which may say more, as of quantization.
            outputs = (
                draft.type(old).completed_by(draft.type(tensor)),
                *(made.spec.outputs or ())[1:],
            )
            draft.put(node, made._replace(spec=replace(made.spec, outputs=outputs)))
            self.moved_into[tensor.node] = node
        else:
            spec = self.source.make_identity(self.graph, [old])
            spec = replace(spec, outputs=(draft.type(old),))
            draft.put(node, Made(spec, [tensor], int(self.source.traits(spec.op))))
        return True

    def replace_outputs(self, node: int, tensors: Sequence[Tensor], reason: Reason) -> None:
        """Give the readers of each output a new node. The node itself goes."""
        for port, tensor in enumerate(tensors):
            self._check_stand_in(Tensor(node, port), tensor)
        self._note_former_inputs(node, reason)
        self.replacements[node] = self.replacements[node]._replace(stand_ins=tuple(tensors))

    def _note_former_inputs(self, node: int, reason: Reason) -> None:
        earlier = self.replacements[node].former_inputs if node in self.replacements else ()
        inputs = [tensor for tensor in self.draft.inputs(node) if tensor is not None]
        self.replacements[node] = Replacement(reason, (*earlier, *inputs))

    def _check_stand_in(self, old: Tensor, new: Tensor) -> None:
        name = self.graph.label(old.node)
        if self.graph.kind[old.node] not in (Kind.OP, Kind.WEIGHT):
            raise PassError(
                f"{name!r} is an input or a result, which cannot be replaced. "
                "Replace the node beside it, or use set_constants."
            )
        self.checked(old)
        before, after = self.draft.type(old).for_people(), self.draft.type(new).for_people()
        if before.contradicts(after):
            raise PassError(
                f"{name!r} is {before}, so {self.label(new.node)!r}, which is {after}, "
                "cannot take its place."
            )

    def _computes_the_same(self, old: Tensor | None, new: Tensor | None) -> bool:
        """Tell whether the new nodes behind a tensor only repeat the nodes behind another."""
        draft, pending = self.draft, [(old, new)]
        while pending:
            old, new = pending.pop()
            if old == new:
                continue
            if old is None or new is None or old.port != new.port or new.node not in self.additions:
                return False
            if draft.traits(new.node) & Trait.CONSTANT:
                is_constant = draft.traits(old.node) & Trait.CONSTANT
                is_alike = is_constant and draft.type(old).shape == draft.type(new).shape
                if not (is_alike and same_value(draft.value(old), draft.value(new))):
                    return False
                continue
            if draft.op_name(old.node) != draft.op_name(new.node):
                return False
            first, second = draft.node(old.node), draft.node(new.node)
            if len(first.inputs) != len(second.inputs):
                return False
            pending += zip(first.inputs, second.inputs, strict=True)
            try:
                attributes = self.source.dialect.describe(first, draft).attributes
            except PassError:  # The edit mends a node that its format refuses.
                return False
            if not same_value(attributes, second.attributes):
                return False
        return True


def same_value(first: object, second: object) -> bool:
    """Compare attribute values. Arrays must have the same bits, so that 0.0 is not -0.0."""
    if isinstance(first, np.ndarray) and isinstance(second, np.ndarray):
        if (first.dtype, first.shape) != (second.dtype, second.shape):
            return False
        is_text = first.dtype == object
        return bool((first == second).all() if is_text else first.tobytes() == second.tobytes())
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(same_value(first[k], second[k]) for k in first)
    if isinstance(first, list | tuple) and isinstance(second, list | tuple):
        return len(first) == len(second) and all(map(same_value, first, second))
    if isinstance(first, np.ndarray) or isinstance(second, np.ndarray):
        return False
    if isinstance(first, float) and isinstance(second, float):  # Files keep them as float32.
        with np.errstate(over="ignore"):
            return np.float32(first).tobytes() == np.float32(second).tobytes()
    return bool(first == second)
