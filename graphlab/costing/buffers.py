"""Which tensors take memory of their own, and the bytes and parameters that each node touches."""

from collections.abc import Iterable
from functools import cache

import numpy as np

from graphlab import ops
from graphlab.backends.inference import outputs_by_node
from graphlab.core.columns import Mask
from graphlab.core.dataflow import HANDS_ON_INPUT, Body, first_argument_port
from graphlab.core.graph import Tensor
from graphlab.core.meaning.draft import Draft
from graphlab.core.traits import RUNS_FUNCTIONS, Kind, Trait
from graphlab.core.walks import reach
from graphlab.costing.execution import Execution
from graphlab.costing.weights import DEQUANTIZES, frozen_weights, parameters_in

_VIEWS = (ops.Reshape, ops.Flatten, ops.Squeeze, ops.Unsqueeze)
_PICKS = (ops.Gather, ops.Slice)
_OTHER_PICKS = {
    *("Gather", "GatherNd", "ResourceGather", "ResourceGatherNd", "GatherElements", "GatherND"),
    "GATHER_ND",
}
_WHOLE_READS = {"ReadVariableOp", "READ_VARIABLE"}
_ASSIGNS = {"Assign", "AssignVariableOp", "ASSIGN_VARIABLE"}
_INITIALIZED_CHECKS = {"IsVariableInitialized", "VarIsInitializedOp"}
_OTHER_SHAPES = {"ShapeN", "VariableShape"}


class Buffers:
    """A tensor is a view of another's buffer, or a weight, or an activation."""

    def __init__(self, draft: Draft) -> None:
        self.draft, graph, fed = draft, draft.graph, draft.model.fed
        self.size = cache(lambda tensor: draft.type(tensor).bytes)
        data = graph.edges[graph.edges.data]
        self.inputs, self.outputs = cache(graph.inputs), cache(self._outputs)
        self._all_outputs = outputs_by_node(draft.model)
        further = data[data.src_port > 0]
        self._further_read = set(zip(further.src.tolist(), further.src_port.tolist(), strict=True))

        self.is_input = fed | graph.has(Trait.PLACEHOLDER) | graph.of_kind(Kind.INPUT)
        self._is_stored = graph.has(Trait.CONSTANT | Trait.VARIABLE) & ~fed
        self._is_stored |= graph.has(Trait.REF_OUTPUT) & ~graph.mask(data.dst)
        is_view = graph.has(HANDS_ON_INPUT | Trait.IDENTITY_N | Trait.MERGE | Trait.OPTIONAL_INPUT)
        is_view |= graph.of_kind(Kind.RESULT) | graph.op.where(_WHOLE_READS.__contains__)
        is_view |= graph.has(Trait.DROPOUT) & ~graph.has(Trait.STATEFUL)
        self._is_view = (is_view | self._meaning_in(_VIEWS)) & ~fed & graph.mask(data.dst)
        self._in_place = graph.has(Trait.REF_OUTPUT) & graph.mask(data.dst)
        self._picks = self._meaning_in(_PICKS) | graph.op.where(_OTHER_PICKS.__contains__)
        self._reads_shapes = graph.has(Trait.SHAPE) | graph.op.where(_OTHER_SHAPES.__contains__)
        self._moves_nothing = self._is_view | self._is_stored | self.is_input | ~graph.ops
        self._moves_nothing |= graph.has(RUNS_FUNCTIONS)
        varies = self.is_input | graph.has(Trait.STATEFUL | RUNS_FUNCTIONS)
        self._varies = reach(varies | graph.of_kind(Kind.ARGUMENT), data.src, data.dst)
        self._owners: dict[Tensor, Tensor] = {}

    def _outputs(self, node: int) -> list[Tensor]:
        """A further output without a size or a reader is scratch, such as a batch norm's."""
        return [
            tensor
            for tensor in self._all_outputs(node)
            if tensor.port == 0 or tensor in self._further_read or self.size(tensor) is not None
        ]

    def _meaning_in(self, meanings: tuple[type[ops.Op], ...]) -> Mask:
        graph, decoders = self.draft.graph, self.draft.source.dialect.decoders
        named = graph.op.where(lambda op: op in decoders and decoders[op].meaning in meanings)
        return named & ~graph.has(RUNS_FUNCTIONS | Trait.UNKNOWN)

    def owner(self, tensor: Tensor) -> Tensor:
        """Return the tensor whose buffer this one uses."""
        passed = []
        while tensor not in self._owners:
            self._owners[tensor] = tensor  # Also ends a cycle.
            passed.append(tensor)
            tensor = self._viewed(tensor)
        self._owners.update(dict.fromkeys(passed, self._owners[tensor]))
        return self._owners[tensor]

    def _viewed(self, tensor: Tensor) -> Tensor:
        node, graph = tensor.node, self.draft.graph
        if not (self._is_view[node] or self._in_place[node]):
            return tensor
        inputs = self.inputs(node)
        if graph.node_has(node, Trait.IDENTITY_N) and tensor.port < len(inputs):
            return inputs[tensor.port]
        return inputs[0] if tensor.port == 0 or graph.node_has(node, Trait.SWITCH) else tensor

    def is_activation(self, tensor: Tensor) -> bool:
        """What constants alone decide is none: a runtime can compute it once, as it loads."""
        node = tensor.node
        return (
            bool(self._varies[node] and not self._is_stored[node])
            and self.owner(tensor) == tensor
            and self.draft.type(tensor).dtype != "resource"
        )

    def is_opaque(self, tensor: Tensor) -> bool:
        return self.draft.type(tensor).dtype in ("string", "variant")

    def bytes_written(self, node: int) -> int | None:
        if self._moves_nothing[node]:
            return 0
        if not self.outputs(node) and self._takes_handle(node):
            return None
        return self._total(self.outputs(node))

    def bytes_read(self, node: int) -> int | None:
        if self._moves_nothing[node] or self._reads_shapes[node]:
            return 0
        if self._picks[node]:  # It reads only the elements that it returns.
            return self._total([*self.outputs(node), *self.inputs(node)[1:]])
        return self._total(self.inputs(node))

    def _takes_handle(self, node: int) -> bool:
        return any(self.draft.type(tensor).dtype == "resource" for tensor in self.inputs(node))

    def _total(self, tensors: Iterable[Tensor]) -> int | None:
        sizes = [self.size(tensor) for tensor in tensors]
        return None if None in sizes else sum(filter(None, sizes))

    def parameters(self, execution: Execution, order: list[int]) -> list[int | None]:
        """By node. A weight counts once, at the first node of the run that works with it."""
        graph, is_weight = self.draft.graph, self._weights()
        hands_on = self._moves_nothing | graph.op.where(DEQUANTIZES.__contains__)
        # A variable's first value is no second weight.
        uses_none = self._reads_shapes | graph.op.where(
            (_ASSIGNS | _INITIALIZED_CHECKS).__contains__
        )
        given = self._given_to_arguments(execution)
        counts: list[int | None] = [0] * graph.size
        seen: set[Tensor] = set()
        for node in order:
            if (hands_on[node] and not execution.fetched[node]) or uses_none[node]:
                continue
            pending = [(tensor, False) for tensor in self.inputs(node)]
            while pending:
                tensor, is_quantized = pending.pop()
                if (tensor := self.owner(tensor)) in seen:
                    continue
                seen.add(tensor)
                pending += [(outer, is_quantized) for outer in given.get(tensor.node, ())]
                if graph.op[tensor.node] in DEQUANTIZES:
                    pending += [(stored, True) for stored in self.inputs(tensor.node)[:1]]
                if is_weight[tensor.node]:
                    known, before = self.draft.type(tensor), counts[node]
                    more = parameters_in(self.draft.model, tensor, known, is_quantized)
                    counts[node] = None if before is None or more is None else before + more
        return counts

    def _weights(self) -> Mask:
        """Beside variables, one value repeated is no weight. It may start a sum, or a mask."""
        graph = self.draft.graph
        variables = self.draft.source.parameters_and_slots(graph)[0]
        if not variables.any():
            return frozen_weights(graph) & ~self._varies
        constants = np.flatnonzero(graph.has(Trait.CONSTANT) & ~self._varies).tolist()
        several = [n for n in constants if self.draft.type(Tensor(n)).elements != 1]
        in_full = [n for n in several if self.draft.stored_bytes(n) == self.size(Tensor(n))]
        return variables | graph.mask(in_full)

    def _given_to_arguments(self, execution: Execution) -> dict[int, list[Tensor]]:
        graph, bodies = self.draft.graph, self.draft.graph.bodies()
        given: dict[int, list[Tensor]] = {}
        for function, callers in execution.callers.items():
            arguments = Body.of(graph, bodies[function]).arguments if callers else []
            for caller in callers:
                inputs = self.draft.inputs(caller)[first_argument_port(graph, caller) :]
                for argument, tensor in zip(arguments, inputs, strict=False):
                    if tensor is not None:
                        given.setdefault(argument, []).append(tensor)
        return given
