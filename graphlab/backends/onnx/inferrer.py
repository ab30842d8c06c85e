"""Types for every tensor of an ONNX graph: ONNX's own inference, fed with the sizes worked out."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
from onnx import AttributeProto, NodeProto, TypeProto

from graphlab.backends.onnx import contrib
from graphlab.backends.onnx.node_types import REFUSALS, infer_outputs
from graphlab.backends.onnx.payload import OnnxPayload
from graphlab.backends.onnx.values import (
    constant_weight,
    decode_tensor,
    decode_type,
    encode_attribute,
    type_of_weight,
)
from graphlab.core.graph import Graph, Tensor
from graphlab.core.meaning import symbols
from graphlab.core.meaning.inferrer import (
    Carried,
    Known,
    Memory,
    Question,
    SourceInferrer,
    is_small,
)
from graphlab.core.source import Source
from graphlab.core.traits import Kind, Trait
from graphlab.core.types import UNKNOWN, Size, TensorType


class OnnxInferrer(SourceInferrer):
    tells_refusals = True
    runs_every_node = True

    def __init__(
        self, source: Source, payload: OnnxPayload, graph: Graph, question: Question, memory: Memory
    ) -> None:
        super().__init__(source, graph, question)
        self._payload, self.memory = payload, memory
        memory.forget_if_full()
        ops = np.flatnonzero(graph.ops & ~graph.has(Trait.CONSTANT))
        keys = zip(graph.op.take(ops).to_pylist(), source.attribute_keys(graph, ops), strict=True)
        self._keys = dict(zip(ops.tolist(), keys, strict=True))
        self._calls: list[dict[str, AttributeProto]] = []
        self._uses: Counter[str] = Counter()
        inputs = np.flatnonzero(graph.of_kind(Kind.INPUT)).tolist()
        self._inputs = {node: self._input_type(node) for node in inputs}

    def _input_type(self, node: int) -> TensorType:
        """A symbol means something only where callers give it: exporters reuse names elsewhere."""
        stated = self._payload.declared_type(self.graph, Tensor(node))
        known = UNKNOWN if stated is None else decode_type(stated, symbols=True)
        if known.shape is None:
            return known if self.question.trusts_file else without_item_shapes(known)
        return known.with_shape(tuple(map(self._input_size, known.shape)))

    def _input_size(self, size: Size) -> Size:
        """Nothing checks that axes of one name have one size, so a proof tells them apart."""
        if not isinstance(size, str):
            return size
        if not symbols.is_length(plain := symbols.formula(size)):
            return None
        if self.question.trusts_file:
            return plain
        self._uses[size] += 1
        if not size.isidentifier():
            return None
        return size if self._uses[size] == 1 else f"{size}'{self._uses[size]}"

    def given(self, node: int) -> list[TensorType]:
        if node in self._inputs:
            return [self._inputs[node]]
        if self.kinds[node] == Kind.ARGUMENT and self._payload.steers_loop(self.graph, node):
            return [self.source.output_type(self.graph, Tensor(node))]
        found = super().given(node)
        return found if self.question.trusts_file else list(map(without_item_shapes, found))

    def stand_in(self, known: TensorType) -> Known:
        return Known(without_item_shapes(known))

    def key(self, node: int) -> Hashable:
        if self._calls and (bound := self._bound(node)):
            return self._keys[node], bound.SerializeToString()
        return self._keys[node]

    def selector(self, predicate: Known) -> int | None:
        value = predicate.value
        return int(bool(value.item())) if value is not None and value.size == 1 else None

    def carried(self, loop: int, inputs: int) -> tuple[int, list[Carried]]:
        body = self.graph.callees(loop)[0]
        if self.graph.op[loop] == "Loop":  # After the trip count and the condition.
            return body, [Carried(port, port, port - 1, port - 2) for port in range(2, inputs)]
        scanned = self.source.attributes(self.graph, loop).get("num_scan_inputs")
        is_batched = self._payload.opsets.get("", 0) < 9
        count = inputs - scanned if isinstance(scanned, int) and not is_batched else 0
        return body, [Carried(port, port, port, port) for port in range(count)]

    def constant(self, node: int) -> list[Known]:
        if self._calls and (bound := self._bound(node)) and (weight := constant_weight(bound)):
            known = decode_type(type_of_weight(weight))
            return [Known(known, decode_tensor(weight) if is_small(known) else None)]
        if node in self.graph.changes:
            return super().constant(node)
        if (question := ("constant", self.graph.origin.item(node))) not in self.memory:
            self.memory[question] = super().constant(node)
        return list(self.memory[question])

    def outputs(self, node: int, inputs: Sequence[Known | None]) -> list[Known] | None:
        """Most ops are asked the same in each step, so one look-up answers."""
        if self.question.trusts_file or node not in self._keys:
            return super().outputs(node, inputs)
        question = self.key(node), *[each and each.key for each in inputs]
        if (found := self.memory.get(("outputs", question))) is None:
            found = super().outputs(node, inputs)
            asked = self.memory.get(question)
            if asked and all(each.type.dtype for each in asked):  # Else the file gave the dtypes.
                self.memory["outputs", question] = found
        return found

    def ask(self, node: int, inputs: Sequence[Known | None]) -> list[Known]:
        question = self.key(node), *[each and each.key for each in inputs]
        if question not in self.memory:
            self.memory[question] = self._inferred(node, inputs)
        if (answer := self.memory[question]) is None:
            self.refused.add(node)
        if answer and all(each.type.dtype for each in answer):
            return list(answer)
        given = self.given(node)
        pairs = zip(answer or [Known(UNKNOWN)] * len(given), given, strict=True)
        return [each if each.type.dtype else Known(other) for each, other in pairs]

    def _inferred(self, node: int, inputs: Sequence[Known | None]) -> list[Known] | None:
        proto = (self._calls and self._bound(node)) or self._payload.node(self.graph, node)
        if any(attribute.ref_attr_name for attribute in proto.attribute):
            return []
        types = [each.type if each else None for each in inputs]
        values = [each.value if each else None for each in inputs]
        count = self.output_count(node)
        if self.graph.node_has(node, Trait.UNKNOWN):
            return list(map(Known, contrib.output_types(proto, types, values, count) or ()))
        try:
            return list(
                map(Known, infer_outputs(proto, self._payload.opsets, types, values, count))
            )
        except REFUSALS:  # As on a branch that these sizes never take.
            return None

    @contextmanager
    def inside(self, call: int) -> Iterator[None]:
        graph, payload = self.graph, self._payload
        functions = (payload.records[graph.origin[row]] for row in graph.functions_of(call))
        defaults = [item for f in functions for item in getattr(f, "attribute_proto", ())]
        proto = (self._calls and self._bound(call)) or payload.node(graph, call)
        self._calls.append({item.name: item for item in (*defaults, *proto.attribute)})
        yield
        self._calls.pop()

    def _bound(self, node: int) -> NodeProto | None:
        """Return an op with the attributes that it leaves to the call, if it has any such."""
        proto = self._payload.node(self.graph, node) if self.kinds[node] == Kind.OP else None
        if proto is None or not any(item.ref_attr_name for item in proto.attribute):
            return None
        given, bound = self._calls[-1], NodeProto(op_type=proto.op_type, domain=proto.domain)
        for item in proto.attribute:
            if value := given.get(item.ref_attr_name) if item.ref_attr_name else item:
                bound.attribute.append(encode_attribute(item.name, value))
        return bound


def without_item_shapes(known: TensorType) -> TensorType:
    """The items of a sequence or an optional may have other shapes in a loop's next turn."""
    if known.native is None:
        return known
    whole = part = TypeProto.FromString(known.native)
    while (kind := part.WhichOneof("value")) in ("sequence_type", "optional_type"):
        part = getattr(part, kind).elem_type
    if kind == "tensor_type":
        part.tensor_type.ClearField("shape")
    return replace(known, native=whole.SerializeToString())
