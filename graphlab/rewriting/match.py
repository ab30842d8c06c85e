"""What a rule can ask about the surroundings of its node."""

from collections.abc import Collection, Sequence
from functools import cache, cached_property, reduce
from typing import Any, TypeVar, overload

import numpy as np

from graphlab import ops
from graphlab.core.columns import NONE, Mask
from graphlab.core.graph import MAIN, Tensor
from graphlab.core.meaning import sizes, symbols
from graphlab.core.meaning.draft import Draft
from graphlab.core.model import Model
from graphlab.core.reasons import Guard, Reason
from graphlab.core.traits import Kind, Trait
from graphlab.core.types import Array, Size, TensorType, type_of_array
from graphlab.core.walks import execution_order
from graphlab.ops import Node, Op, Operand
from graphlab.rewriting import rule_guards as guards

SomeOp = TypeVar("SomeOp", bound=Op)

_MOST_DEPTH = 16  # Of the ops through which a shape is worked out.
_SHAPE_BYTES = 64  # A shape, or some axes, take no more room than a node, and are always allowed.


class NoMatch(Exception):
    """The nodes are not of the kind that the rule is about."""


class Refusal(Exception):
    """The rule matches, and a guard holds it back."""

    def __init__(self, guard: Reason, blocker: int) -> None:
        self.guard, self.blocker = guard, blocker


class Round:
    """What the matches of one pass over the graph share."""

    def __init__(self, draft: Draft, disabled: Collection[str], first: Model) -> None:
        """`first` is the model at the start of the step, whose types are known already."""
        self.draft, self.graph, self.disabled = draft, draft.graph, disabled
        self._first = first
        self.room = draft.model.max_growth - draft.model.growth  # For new constants, in bytes.
        self.sizes: dict[Tensor, Array] = {}
        self._verdicts: dict[str, Mask] = {}

    def check(self, some: Sequence[Guard], node: int) -> None:
        for guard in some if node < self.graph.size else ():
            if guard.name not in self._verdicts:
                assert guard.holds is not None
                self._verdicts[guard.name] = guard.holds(self.draft.model)
            self.refuse_if(self._verdicts[guard.name][node], guard, node)

    def refuse_if(self, condition: object, guard: Reason, node: int) -> None:
        if condition and guard.name not in self.disabled:
            raise Refusal(guard, node if node < self.graph.size else NONE)

    @cached_property
    def failing_scopes(self) -> set[int]:
        assert guards.BRANCH_FAILS.holds is not None
        return set(self._first.graph.scope[guards.BRANCH_FAILS.holds(self._first)].tolist())

    @cached_property
    def input_lengths(self) -> dict[str, Op]:
        inputs = np.flatnonzero(self.graph.of_kind(Kind.INPUT)).tolist()
        return _lengths(list(map(Tensor, inputs)), self.draft)

    @cached_property
    def turns(self) -> np.ndarray:
        """By node: its place in an order in which each comes after all that it reads."""
        order, turns = execution_order(self.graph), np.zeros(self.graph.size, np.int64)
        turns[order] = np.arange(len(order))
        return turns

    @cached_property
    def reader_counts(self) -> np.ndarray:
        return self.graph.count(self.graph.edges.src)


class Match:
    """A rule's argument `match`. A method that cannot answer ends the rule for this node."""

    __all__ = (
        "absorb",
        "also_replace",
        "broadcast",
        "constants",
        "is_constant",
        "is_one_node",
        "is_only_reader",
        "output",
        "peek",
        "readers",
        "shape",
        "sizes",
        "type",
        "unless",
        "value",
    )

    def __init__(self, shared: Round, node: int) -> None:
        self.round, self.draft, self.node = shared, shared.draft, node
        self.further_outputs: Sequence[Tensor | None] = ()

    @property
    def output(self) -> Tensor:
        """The tensor that the rule replaces."""
        return Tensor(self.node)

    @overload
    def absorb(self, tensor: Operand, *kinds: type[SomeOp]) -> SomeOp: ...
    @overload
    def absorb(self, tensor: Operand, *kinds: str) -> Node: ...
    def absorb(self, tensor: Operand, *kinds: type[Op] | str) -> Any:
        """Return the op that gives a tensor, whose work the replacement takes over.

        If it is of none of these kinds, the rule does not apply. If it would have to stay as
        well, as when others read it, the node is kept and the decision says why.
        """
        if (found := self._producer(tensor, kinds)) is None:
            raise NoMatch
        self._check_absorbed(tensor.node, guards.OF_AN_ABSORBED_NODE)
        return found

    def absorb_all(self, nodes: Collection[int], still_read: Collection[int]) -> None:
        """Take over the nodes of a pattern's match, which may read each other."""
        graph, others = self.round.graph, (guards.FED, guards.ROOT, guards.AWAITED)
        for node in nodes:
            if node != self.node and node not in still_read:
                self._check_absorbed(node, others)
                readers = graph.readers(node) if node < graph.size else ()
                self.round.refuse_if(any(r not in nodes for r in readers), guards.SHARED, node)

    def _check_absorbed(self, node: int, some: Sequence[Guard]) -> None:
        graph, shared = self.round.graph, self.round
        shared.check((*some, *guards.OF_ANY_NODE), node)
        if node < graph.size:
            is_elsewhere = graph.scope[node] != graph.scope[self.node]
            shared.refuse_if(is_elsewhere, guards.OTHER_FUNCTION, node)
            shared.refuse_if(
                graph.device[node] != graph.device[self.node], guards.OTHER_DEVICE, node
            )
        self.check_quantization(node)

    @overload
    def peek(self, tensor: Operand, *kinds: type[SomeOp]) -> SomeOp | None: ...
    @overload
    def peek(self, tensor: Operand, *kinds: str) -> Node | None: ...
    def peek(self, tensor: Operand, *kinds: type[Op] | str) -> Any:
        """Return the op that gives a tensor, or None if it is of none of these kinds.

        Use it for an op that the replacement skips or only asks about. It stays if others read it.
        """
        found = self._producer(tensor, kinds)
        if found is None or tensor.node in self.draft.fed:
            return None
        self.round.check(guards.OF_ANY_NODE, tensor.node)
        return found

    def _producer(self, tensor: Operand, kinds: Sequence[type[Op] | str]) -> Op | Node | None:
        if not isinstance(tensor, Tensor) or tensor.port:
            return None
        draft, node = self.draft, tensor.node
        if draft.op_name(node) in kinds:
            return draft.node(node)
        meaning = draft.meaning(node)
        return draft.op(node) if meaning and not set(kinds).isdisjoint(meaning.__mro__) else None

    def readers(self, tensor: Tensor) -> list[Tensor]:
        """Return the first output of each node that reads a tensor in the rule's own body."""
        graph = self.round.graph
        return [
            Tensor(node)
            for node in (graph.readers(tensor.node) if tensor.node < graph.size else ())
            if graph.scope[node] == graph.scope[self.node] and tensor in self.draft.inputs(node)
        ]

    def is_constant(self, operand: Operand) -> bool:
        """Tell whether an operand is a constant, without reading its value."""
        return not isinstance(operand, Tensor) or self.draft.constant(operand) is not None

    def constants(self, *operands: Operand) -> list[Array]:
        """Return the values of constants. If one is none, the node is kept as `not_constant`."""
        found = []
        for operand in operands:
            if (value := self.value(operand)) is None:
                node = operand.node if isinstance(operand, Tensor) else NONE
                raise Refusal(guards.NOT_CONSTANT, node if node < self.round.graph.size else NONE)
            found.append(value)
        return found

    def value(self, operand: Operand) -> Array | None:
        """Return an operand's value, or None if it is no constant."""
        if not isinstance(operand, Tensor):
            return None if operand is None else np.asarray(operand)
        value, draft = self.draft.value(operand), self.draft
        if value is None or type_of_array(value).dtype != draft.type(operand).dtype:
            return None  # As for bfloat16, which is decoded to a wider type.
        return value

    def type(self, operand: Operand) -> TensorType:
        """Return an operand's `dtype` and `shape`, either of which may be None for unknown."""
        if isinstance(operand, Tensor):
            return self.draft.type(operand)
        return type_of_array(np.asarray(operand))

    def sizes(self, operand: Operand) -> Array | None:
        """Return the elements of a shape that the graph computes: numbers, symbols, or None."""

        @cache
        def worked_out(tensor: Tensor, depth: int = _MOST_DEPTH) -> Array | None:
            found, known = self._partial(tensor), self.type(tensor)
            if found is not None or tensor.node in self.draft.fed or not sizes.holds_sizes(known):
                return found
            op = self.draft.op(tensor.node) if depth and not tensor.port else None
            if op is None:
                return None
            return sizes.evaluate(op, known, self.draft, lambda t: worked_out(t, depth - 1))

        return sizes.sizes_of(operand, self.draft, worked_out)

    def broadcast(self, *some: Size) -> Size:
        """Return what sizes of `match.type` broadcast to. Two open ones give a third."""
        one: Size = 1
        return reduce(symbols.broadcast_size, some, one)

    def shape(self, wanted: Sequence[Size], among: Sequence[Tensor]) -> Operand:
        """Return an operand that holds some sizes when the model runs, as for an Expand.

        Open sizes are read from the model's inputs, so that layers can share them, or else from
        the tensors `among`. If neither has one, the node is kept as `open_size`.
        """
        if all(isinstance(size, int) for size in wanted):
            return np.array(wanted, np.int64)
        inputs = self.round.input_lengths if self.round.graph.scope[self.node] == MAIN else {}
        near = _lengths(among, self.draft)
        parts = [
            np.array([size], np.int64)
            if isinstance(size, int)
            else _length(size, inputs) or _length(size, near | inputs)
            for size in wanted
        ]
        self.round.refuse_if(any(part is None for part in parts), guards.OPEN_SIZE, self.node)
        return ops.Concat(parts, 0)

    def also_replace(self, *outputs: Tensor | None) -> None:
        """Let the further outputs of the op that the rule returns replace these. None skips one."""
        graph, turn, tensors = self.round.graph, self.round.turns, list(filter(None, outputs))
        for tensor in tensors:
            self._check_absorbed(tensor.node, (guards.FED, guards.OTHER_OUTPUTS))
            self.round.refuse_if(tensor.node >= graph.size, guards.NEEDED_BEFORE, self.node)
        pending, later = [tensor.node for tensor in tensors], {self.node}
        while pending:
            readers = set(graph.readers(pending.pop())) - later
            fresh = {node for node in readers if turn[node] < turn[self.node]}
            later |= fresh
            pending += fresh
        needed = [each for each in self.draft.inputs(self.node) if each and each not in tensors]
        while needed:
            node = needed.pop().node
            is_later = node in later or Tensor(node) in tensors
            self.round.refuse_if(is_later, guards.NEEDED_BEFORE, node)
            needed += filter(None, self.draft.inputs(node) if node >= graph.size else ())
        self.further_outputs = outputs

    def unless(
        self, condition: object, guard: Reason | str, node: Tensor | int | None = None
    ) -> None:
        """Keep the node if the condition holds. The decision names the guard, and `node`."""
        reason = guard if isinstance(guard, Reason) else Reason(str(guard))
        blocker = node.node if isinstance(node, Tensor) else node
        self.round.refuse_if(condition, reason, self.node if blocker is None else blocker)

    # The rest is for the rules inside graphlab.

    def check_quantization(self, node: int) -> None:
        tensors = [Tensor(node), *filter(None, self.draft.inputs(node))]
        is_quantized = any(self.draft.type(tensor).is_quantized for tensor in tensors)
        self.round.refuse_if(is_quantized, guards.QUANTIZED, node)

    def evaluate(self, op: Op, result: TensorType) -> Array | None:
        return sizes.evaluate(op, result, self.draft, self._partial)

    def work_out(self, op: Op) -> Array | None:
        """Return what is known of the elements of the node's output, and remember it."""
        found = self.evaluate(op, self.type(self.output))
        if found is not None:
            self.round.sizes[self.output] = found
        return found

    def check_growth(self, new_bytes: int, still_read: Collection[Tensor]) -> int:
        """Return by how much new constants outweigh those that go, if the model has that room."""
        growth, draft, seen = new_bytes, self.draft, {tensor.node for tensor in still_read}
        replaced = [self.output, *self.further_outputs] if new_bytes > _SHAPE_BYTES else []
        pending = [tensor for old in replaced if old for tensor in draft.inputs(old.node)]
        while pending:
            tensor = pending.pop()
            if tensor is None or tensor.node in seen or not self._goes_with_reader(tensor):
                continue
            seen.add(tensor.node)
            if draft.traits(tensor.node) & Trait.CONSTANT.value:
                growth -= draft.stored_bytes(tensor.node)
            pending += draft.inputs(tensor.node)
        is_too_large = growth > max(self.round.room, _SHAPE_BYTES)
        self.round.refuse_if(is_too_large, guards.TOO_LARGE, self.node)
        return growth

    def _goes_with_reader(self, tensor: Tensor) -> bool:
        is_root = tensor.node < self.round.graph.size and self.draft.model.preserved[tensor.node]
        return self.is_only_reader(tensor) and not is_root

    def is_only_reader(self, tensor: Tensor) -> bool:
        """Tell whether the node that gives a tensor is read just once."""
        return tensor.node >= self.round.graph.size or self.round.reader_counts[tensor.node] == 1

    def _partial(self, tensor: Tensor) -> Array | None:
        """Return what has been worked out for a tensor, or for the one that it hands on."""
        draft = self.draft
        while tensor.node not in draft.fed:
            if tensor in self.round.sizes:
                return self.round.sizes[tensor]
            if not draft.traits(tensor.node) & Trait.IDENTITY.value:
                break
            tensor = draft.inputs(tensor.node)[0] or tensor
        return None

    def is_one_node(self, op: Op) -> bool:
        """Tell whether the format has a single op for this, as for a layer with its bias."""
        encoded = self.draft.source.dialect.encode(op, self.draft)
        if encoded is None or any(isinstance(x, Node) for x in encoded.inputs):
            return False
        return not self.loses_kernel(encoded.op, encoded.inputs)

    def loses_kernel(self, op: str, inputs: Sequence[Operand]) -> bool:
        """Tell whether the runtime cannot run an op, though it can the node and those before it."""
        if self._has_kernel(op, inputs) or guards.NO_KERNEL.name in self.round.disabled:
            return False
        draft = self.draft
        nodes = [self.node, *(tensor.node for tensor in draft.inputs(self.node) if tensor)]
        return all(self._has_kernel(draft.op_name(node), draft.inputs(node)) for node in nodes)

    def _has_kernel(self, op: str, inputs: Sequence[Operand]) -> bool:
        types = [self.draft.type(x) if isinstance(x, Tensor) else None for x in inputs]
        return self.draft.source.dialect.has_kernel(op, types)


def _lengths(tensors: Sequence[Tensor], draft: Draft) -> dict[str, Op]:
    """By open size: an op that reads it from one of the tensors."""
    return {
        size: ops.Shape(tensor, axis, axis + 1)
        for tensor in tensors
        for axis, size in enumerate(draft.type(tensor).shape or ())
        if isinstance(size, str)
    }


def _length(size: Size, lengths: dict[str, Op]) -> Op | None:
    """Read an open size, or broadcast it from some that can be read."""
    if not isinstance(size, str) or size in lengths:
        return lengths.get(str(size))
    found = None
    lacking = whole = symbols.broadcast_parts(size)
    for other in sorted(lengths, key=len, reverse=True):
        if lacking & (parts := symbols.broadcast_parts(other)) and parts <= whole:
            lacking, length = lacking - parts, lengths[other]
            found = ops.Where(ops.Equal(found, 1), length, found) if found else length
    return None if lacking else found
