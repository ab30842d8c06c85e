"""Types for every tensor of an ONNX graph: ONNX's own inference, fed with the sizes worked out."""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np
from onnx import AttributeProto, NodeProto

from graphlab.backends.onnx.disputed_sizes import without_disputed_sizes
from graphlab.backends.onnx.node_types import REFUSALS, infer_outputs, is_small
from graphlab.backends.onnx.payload import Payload
from graphlab.backends.onnx.values import (
    constant_weight,
    decode_tensor,
    decode_type,
    encode_attribute,
    type_of_weight,
)
from graphlab.core.graph import Graph, Tensor
from graphlab.core.meaning import sizes
from graphlab.core.meaning.sweep import Carried, Inferrer
from graphlab.core.source import Source
from graphlab.core.traits import Kind, Trait
from graphlab.core.types import UNKNOWN, UNNAMED, Array, Size, TensorType
from graphlab.ops import Node

_SHAPED_BY_VALUES = frozenset({"Reshape", "ConstantOfShape", "Expand", "Range", "Flatten"})
_MOST_REMEMBERED = 50_000
_CONSTANT, _UNKNOWN_OP, _IDENTITY = Trait.CONSTANT.value, Trait.UNKNOWN.value, Trait.IDENTITY.value


@dataclass(eq=False, slots=True)
class Known:
    type: TensorType
    value: Array | None = None  # Only a small one.
    sizes: Array | None = None  # Where it is known in part.
    key: Hashable = field(init=False)  # Equal where ONNX's inference is told the same.

    def __post_init__(self) -> None:
        content = None if self.value is None else self.value.tobytes()
        self.key = self.type.dtype, self.type.shape, self.type.native, content


class Memory:
    """Answers that last from step to step, between which most nodes stay as they are."""

    def __init__(self) -> None:
        self.types: dict[Hashable, tuple[TensorType, ...] | None] = {}
        self.sizes: dict[Hashable, Known] = {}
        self.constants: dict[int, Known] = {}  # By origin, of those that no pass has changed.

    def forget_if_full(self) -> None:
        for answers in (self.types, self.sizes, self.constants):
            if len(answers) > _MOST_REMEMBERED:
                answers.clear()


class OnnxInferrer(Inferrer[Known]):
    tells_refusals = True

    def __init__(self, source: Source, payload: Payload, graph: Graph, memory: Memory) -> None:
        self._source, self._payload, self._graph, self._memory = source, payload, graph, memory
        memory.forget_if_full()
        self._kinds, self._traits = graph.kind.tolist(), graph.traits.tolist()
        ops = np.flatnonzero(graph.ops & ~graph.has(Trait.CONSTANT))
        keys = zip(graph.op.take(ops).to_pylist(), source.attribute_keys(graph, ops), strict=True)
        self._keys = dict(zip(ops.tolist(), keys, strict=True))
        self._calls: list[dict[str, AttributeProto]] = []
        self._visits: Counter[Tensor] = Counter()

    def declared(self, node: int) -> list[TensorType]:
        graph, found = self._graph, []
        # A symbol means one size only where callers give it: exporters reuse names elsewhere.
        is_input = self._kinds[node] == Kind.INPUT
        for port in range(len(self._payload.own_names(graph, node))):
            stated = self._payload.declared_type(graph, Tensor(node, port))
            known = UNKNOWN if stated is None else decode_type(stated, symbols=is_input)
            found.append(known.with_shape(known.shape and tuple(map(_plain_size, known.shape))))
        return found

    def stand_in(self, tensor: Tensor, known: TensorType) -> Known:
        return Known(self._named(tensor, known))

    def _named(self, tensor: Tensor, known: TensorType) -> TensorType:
        """Give each unknown size a symbol, so that ops can hand it on."""
        if known.shape is None or None not in known.shape:
            return known
        self._visits[tensor] += 1
        stem = f"{UNNAMED}{tensor.node}.{tensor.port}.{self._visits[tensor]}"
        return known.with_shape(
            tuple(
                f"{stem}.{axis}" if size is None else size for axis, size in enumerate(known.shape)
            )
        )

    def type_of(self, handle: Known) -> TensorType:
        return handle.type

    def selector(self, predicate: Known) -> int | None:
        value = predicate.value
        return int(bool(value.item())) if value is not None and value.size == 1 else None

    def carried(self, loop: int, inputs: int) -> tuple[int, list[Carried]]:
        body = self._graph.callees(loop)[0]
        if self._graph.op[loop] == "Loop":  # After the trip count and the condition.
            return body, [Carried(port, port, port - 1, port - 2) for port in range(2, inputs)]
        scanned = self._source.attributes(self._graph, loop).get("num_scan_inputs")
        is_batched = self._payload.opsets.get("", 0) < 9
        count = inputs - scanned if isinstance(scanned, int) and not is_batched else 0
        return body, [Carried(port, port, port, port) for port in range(count)]

    def outputs(self, node: int, inputs: Sequence[Known | None]) -> list[Known] | None:
        traits = self._traits[node]
        if traits & _CONSTANT:
            return self._constant(node)
        if self._kinds[node] != Kind.OP or traits & _UNKNOWN_OP:
            return None
        if traits & _IDENTITY and len(inputs) == 1 and inputs[0] is not None:
            return [inputs[0]]
        bound = self._bound(node) if self._calls else None
        given = tuple([each and each.key for each in inputs])
        question = self._keys[node], bound and bound.SerializeToString(), given
        types: Sequence[TensorType] = self._inferred(node, bound, inputs, question)
        if any(known.shape is None for known in types):
            stated = self.declared(node)
            types = [
                known.completed_by(other) if known.shape is None else known
                for known, other in zip(types, stated, strict=True)
            ]
        if len(types) == 1:
            return [self._with_sizes(node, types[0], inputs, question)]
        return [self.stand_in(Tensor(node, port), known) for port, known in enumerate(types)]

    def _constant(self, node: int) -> list[Known] | None:
        if self._calls and (bound := self._bound(node)) and (weight := constant_weight(bound)):
            known = decode_type(type_of_weight(weight))
            return [Known(known, decode_tensor(weight) if is_small(known) else None)]
        graph = self._graph
        constants = {} if node in graph.changes else self._memory.constants
        if (origin := int(graph.origin[node])) not in constants:
            known = self._source.output_type(graph, Tensor(node))
            value = self._source.constant(graph, node) if is_small(known) else None
            constants[origin] = Known(known, value)
        return [constants[origin]]

    @contextmanager
    def inside(self, call: int) -> Iterator[None]:
        graph, payload = self._graph, self._payload
        functions = (payload.records[graph.origin[row]] for row in graph.functions_of(call))
        defaults = [item for f in functions for item in getattr(f, "attribute_proto", ())]
        proto = (self._calls and self._bound(call)) or payload.node(graph, call)
        self._calls.append({item.name: item for item in (*defaults, *proto.attribute)})
        yield
        self._calls.pop()

    def _bound(self, node: int) -> NodeProto | None:
        """Return an op with the attributes that it leaves to the call, if it has any such."""
        proto = self._payload.node(self._graph, node) if self._kinds[node] == Kind.OP else None
        if proto is None or not any(item.ref_attr_name for item in proto.attribute):
            return None
        given, bound = self._calls[-1], NodeProto(op_type=proto.op_type, domain=proto.domain)
        for item in proto.attribute:
            if value := given.get(item.ref_attr_name) if item.ref_attr_name else item:
                bound.attribute.append(encode_attribute(item.name, value))
        return bound

    def _inferred(
        self, node: int, bound: NodeProto | None, inputs: Sequence[Known | None], question: Hashable
    ) -> tuple[TensorType, ...]:
        graph, payload, answers = self._graph, self._payload, self._memory.types
        if question not in answers:
            proto = bound or payload.node(graph, node)
            types = [each.type if each else None for each in inputs]
            values = [each.value if each else None for each in inputs]
            answer: tuple[TensorType, ...] | None = ()
            try:
                if not any(attribute.ref_attr_name for attribute in proto.attribute):
                    count = len(payload.own_names(graph, node))
                    answer = tuple(
                        without_disputed_sizes(proto, next(iter(types), None), values, output)
                        for output in infer_outputs(proto, payload.opsets, types, values, count)
                    )
            except REFUSALS:  # As on a branch that these sizes never take.
                answer = None
            answers[question] = answer
        if (answer := answers[question]) is None:
            self.refused.add(node)
        return answer or (UNKNOWN,) * len(payload.own_names(graph, node))

    def _with_sizes(
        self, node: int, known: TensorType, inputs: Sequence[Known | None], question: Hashable
    ) -> Known:
        name, answers = self._keys[node][0], self._memory.sizes
        is_open = name in _SHAPED_BY_VALUES and known.fixed_shape is None
        if name in self._source.dialect.decoders and (is_open or sizes.holds_sizes(known)):
            partial = [
                None if e is None or e.sizes is None else tuple(e.sizes.flat) for e in inputs
            ]
            key = question, known.dtype, known.shape, known.native, *partial
            if (found := answers.get(key)) is None:
                found = answers[key] = self._worked_out(node, known, inputs, is_open)
            if found.sizes is not None:
                return found
            known = found.type
        return self.stand_in(Tensor(node), known)

    def _worked_out(
        self, node: int, known: TensorType, inputs: Sequence[Known | None], is_open: bool
    ) -> Known:
        graph, dialect = self._graph, self._source.dialect
        name, ports = graph.op[node], graph.ports(node)
        facts = _Inputs(dict(zip(ports, inputs, strict=True)))
        op = dialect.decode(Node(name, ports, self._source.attributes(graph, node), id=node), facts)
        if op is not None and is_open:
            shape = sizes.shape_from_sizes(op, facts, facts.sizes)
            known = known if shape is None else known.with_shape(shape).completed_by(known)
        if op is None or not sizes.holds_sizes(known):
            return Known(known)
        found = sizes.evaluate(op, known, facts, facts.sizes)
        return Known(known, None if found is None else sizes.as_constant(found, known), found)


def _plain_size(size: Size) -> Size:
    """Exporters also write "?", "None" or a formula, which name no one size."""
    return None if isinstance(size, str) and (not size.isidentifier() or size == "None") else size


class _Inputs:
    """The `Facts` of one node's inputs."""

    def __init__(self, known: Mapping[Tensor | None, Known | None]) -> None:
        self._known = known

    def _of(self, tensor: Tensor) -> Known:
        return self._known.get(tensor) or Known(UNKNOWN)

    def type(self, tensor: Tensor) -> TensorType:
        return self._of(tensor).type

    def value(self, tensor: Tensor) -> Array | None:
        return self._of(tensor).value

    def sizes(self, tensor: Tensor) -> Array | None:
        return self._of(tensor).sizes
