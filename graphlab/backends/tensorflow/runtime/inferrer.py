"""In the child process: TensorFlow's own shape functions, one op at a time. No session runs."""

from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from graphlab.backends.tensorflow.dialect import TensorFlowDialect
from graphlab.backends.tensorflow.payload import Payload
from graphlab.backends.tensorflow.runtime.hints import Hints
from graphlab.backends.tensorflow.schema import full
from graphlab.backends.tensorflow.values import decode_attribute, decode_tensor
from graphlab.core.graph import Graph
from graphlab.core.meaning.inferrer import Carried, Inferrer, Known, Question, is_small
from graphlab.core.meaning.sweep import Swept, sweep
from graphlab.core.types import TensorType

LARGEST_SHAPE_BYTES = 1024  # Shape functions read the values of small tensors only.


def infer(
    graph: Graph,
    question: Question,
    records: Mapping[int, bytes],
    given: Mapping[int, list[TensorType]],
    bodies: Mapping[int, int],
) -> Swept:
    """`records` has the ops to ask about. All others are taken to be what is `given`."""
    import tensorflow as tf

    with tf.Graph().as_default():
        return sweep(_Inferrer(tf, graph, question, records, given, bodies))


class _Inferrer(Inferrer):
    """Ops are made in a scratch graph, which is slow. So like ops on like inputs share one.

    Only state and small tensors stay linked to their producers there. The others are placeholders,
    or each shape function that looks for a value would search all that came before it.
    """

    def __init__(
        self,
        tf: Any,
        graph: Graph,
        question: Question,
        records: Mapping[int, bytes],
        given: Mapping[int, list[TensorType]],
        bodies: Mapping[int, int],
    ) -> None:
        super().__init__(graph, TensorFlowDialect(Payload("", []), frozenset()), question)
        self._tf, self._scratch = tf, tf.compat.v1.get_default_graph()
        self._records, self._given, self._bodies = records, given, bodies
        self._hints = Hints(graph)
        self._count = 0
        self._shared: dict[Hashable, list[Known]] = {}
        self._stand_ins: dict[Hashable, Any] = {}

    def given(self, node: int) -> list[TensorType]:
        return self._given.get(node, [])

    def key(self, node: int) -> Hashable:
        return self.graph.op[node], self._records.get(node)

    def attributes(self, node: int) -> dict[str, Any]:
        attr = full("NodeDef").FromString(self._records.get(node, b"")).attr
        return {key: decode_attribute(value) for key, value in attr.items() if key[:1] != "_"}

    def carried(self, loop: int, inputs: int) -> tuple[int, list[Carried]]:
        return self._bodies[loop], [Carried(port, port, port, port) for port in range(inputs)]

    def with_stated(self, known: TensorType, stated: TensorType) -> TensorType:
        """Programs tell TensorFlow sizes with `set_shape`, which only the annotations record."""
        numbers = known.with_shape(known.numbers).completed_by(stated)
        return numbers.completed_by(known)

    def constant(self, node: int) -> list[Known]:
        if (key := self.key(node)) not in self._shared or node not in self._records:
            self._shared[key] = found = self.ask(node, [])
            if node in self._records and is_small(found[0].type):
                tensor = full("NodeDef").FromString(self._records[node]).attr["value"].tensor
                found[0] = Known(found[0].type, decode_tensor(tensor), native=found[0].native)
        return self._shared[key]

    def ask(self, node: int, inputs: Sequence[Known | None]) -> list[Known]:
        present = [each for each in inputs if each is not None]
        if node not in self._records or len(present) < len(inputs):
            return super().ask(node, inputs)
        given = self.given(node)
        try:
            tensors = list(map(self._tensor, present))
            question = self.key(node), *given, *map(id, tensors)
            if question in self._shared:
                return self._shared[question]
            record = self._tf.compat.v1.NodeDef.FromString(self._records[node])
            outputs = self._create(self.graph.op[node], tensors, record.attr)
        except (ValueError, TypeError, self._tf.errors.OpError):  # As on a branch never taken.
            return super().ask(node, inputs)
        for output, known in zip(outputs, given, strict=False):
            if known.shape is not None and not output.shape.is_fully_defined():
                with suppress(ValueError):
                    output.set_shape(known.shape)
        found = [_described(self._hints.informed(node, output)) for output in outputs]
        if not any(map(_is_state, (*tensors, *outputs))):
            self._shared[question] = found
        return found

    def _tensor(self, known: Known) -> Any:
        is_worked_out = known.value is not None and known.sizes is not None
        if known.native is not None and not is_worked_out:
            return known.native
        tf, dtype, numbers = self._tf, known.type.dtype, known.type.numbers
        if (key := known.key if is_worked_out else (dtype, numbers)) not in self._stand_ins:
            value = tf.compat.v1.AttrValue
            attributes = {"dtype": value(type=tf.as_dtype(dtype).as_datatype_enum)}
            if is_worked_out:
                attributes["value"] = value(tensor=tf.make_tensor_proto(known.value))
            else:
                attributes["shape"] = value(shape=tf.TensorShape(numbers).as_proto())
            op = "Const" if is_worked_out else "Placeholder"
            [self._stand_ins[key]] = self._create(op, [], attributes)
        return self._stand_ins[key]

    def _create(self, op: str, inputs: list[Any], attributes: Mapping[str, Any]) -> list[Any]:
        self._count += 1
        own = {key: value for key, value in attributes.items() if not key.startswith("_")}
        name, dtypes = f"n{self._count}", [tensor.dtype for tensor in inputs]
        return list(self._scratch.create_op(op, inputs, None, dtypes, name, own).outputs)


def _is_state(tensor: Any) -> bool:
    return tensor.dtype != tensor.dtype.base_dtype or tensor.dtype.name in ("resource", "variant")


def _described(output: Any) -> Known:
    sizes = None if output.shape.rank is None else tuple(output.shape.as_list())
    known = TensorType(output.dtype.base_dtype.name, sizes)
    is_linked = known.fixed_shape is not None and (known.bytes or 0) <= LARGEST_SHAPE_BYTES
    return Known(known, native=output if is_linked or _is_state(output) else None)
