"""Handing a TensorFlow graph, without its weights, to TensorFlow's shape functions."""

from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from graphlab.backends.inference import outputs_by_node, runtime_missed
from graphlab.backends.running.child import RunError, call
from graphlab.backends.tensorflow.dialect import TensorFlowDialect
from graphlab.backends.tensorflow.payload import GraphPayload
from graphlab.backends.tensorflow.savers import ASSIGN_OPS, RESTORE_OPS
from graphlab.backends.tensorflow.schema import full
from graphlab.backends.tensorflow.session import LIBRARY, VARIABLE_OPS
from graphlab.backends.tensorflow.values import decode_attribute, decode_tensor
from graphlab.core.graph import Graph
from graphlab.core.meaning.inferrer import (
    Carried,
    Inferrer,
    Known,
    Question,
    SourceInferrer,
    is_small,
)
from graphlab.core.meaning.model_types import Typing
from graphlab.core.meaning.sweep import Swept, sweep
from graphlab.core.model import Model
from graphlab.core.source import Source
from graphlab.core.traits import Kind, Trait
from graphlab.core.types import TensorType
from graphlab.support.errors import MissingExtraError

_SECONDS, _SECONDS_A_NODE = 60, 0.02
_BYTES_A_NODE = 1 << 17  # A shape function may try to compute a huge constant.
# By op: how many axes come before those of an item.
_ARRAY_WRITES = {"TensorArrayWriteV3": 0, "TensorArrayScatterV3": 1}
_ARRAY_READS = {"TensorArrayReadV3": 0, "TensorArrayGatherV3": 1}
_ACTIVATIONS = ("Elu", "LeakyRelu", "Relu6", "Selu", "Softplus", "Softsign")  # Without a meaning.
_LARGEST_SHAPE_BYTES = 1024  # Shape functions read the values of small tensors only.


class LocalInferrer(SourceInferrer):
    """What needs no TensorFlow. A large graph repeats itself, so like nodes share their answers."""

    def __init__(self, source: Source, graph: Graph, question: Question) -> None:
        super().__init__(source, graph, question)
        own = np.arange(graph.size)
        self.examples = np.where(graph.of_kind(Kind.ARGUMENT), own, source.alike(graph)).tolist()

    def given(self, node: int) -> list[TensorType]:
        return super().given(self.examples[node])

    def ask(self, node: int, inputs: Sequence[Known | None]) -> list[Known]:
        if self.graph.op[node] in _ACTIVATIONS and len(inputs) == 1 and inputs[0] is not None:
            return [Known(inputs[0].type.completed_by(known)) for known in self.given(node)]
        return super().ask(node, inputs)

    def outputs(self, node: int, inputs: Sequence[Known | None]) -> list[Known] | None:
        question = self.examples[node], *[each and each.key for each in inputs]
        if (found := self.memory.get(question)) is None:
            found = self.memory[question] = super().outputs(node, inputs)
        return found


def infer(model: Model, payload: GraphPayload, question: Question) -> Typing:
    graph, source = model.graph, model.source
    here, outputs = LocalInferrer(source, graph, question), outputs_by_node(model)
    examples = here.examples
    given = {node: list(here.given(node)) for node in np.flatnonzero(graph.alive).tolist()}
    for node in np.flatnonzero(graph.has(Trait.UNKNOWN)).tolist():
        read = source.output_type if question.trusts_file else source.declared_type
        given[node] = [read(graph, tensor) for tensor in outputs(node)]
    _size_restored_tensors(model, given)
    is_fixed = all(known.fixed_shape is not None for types in given.values() for known in types)
    if is_fixed and question.trusts_file:
        return Typing(Swept({t: given[node][t.port] for node in given for t in outputs(node)}))

    record_of = cache(lambda example: payload.node(graph, example).SerializeToString())
    asked = graph.ops & ~graph.has(Trait.UNKNOWN | Trait.PLACEHOLDER) & ~graph.mask(graph.calls.dst)
    records = {
        node: record_of(examples[node])
        for node in np.flatnonzero(asked).tolist()
        if given[node] and (not graph.node_has(node, Trait.CONSTANT) or _is_small(given[node][0]))
    }
    loops = np.flatnonzero(graph.has(Trait.LOOP)).tolist()
    bodies = {loop: here.carried(loop, 0)[0] for loop in loops}
    job = replace(graph, changes={}), question, records, given, bodies
    timeout, memory = _SECONDS + _SECONDS_A_NODE * graph.size, _BYTES_A_NODE * graph.size
    try:
        LIBRARY.require("Inferring the others")
        return Typing(call(LIBRARY, timeout, _infer_in_child, *job, most_bytes=memory))
    except (MissingExtraError, RunError) as error:
        return Typing(sweep(here), (runtime_missed(error),))


def _size_restored_tensors(model: Model, declared: dict[int, list[TensorType]]) -> None:
    """A saver's restore op does not say what it reads, but each tensor goes to a variable."""
    graph, source = model.graph, model.source
    assigns = graph.op.where(ASSIGN_OPS.__contains__) & graph.ops
    assigns &= graph.count(graph.edges.dst[graph.edges.data]) == 2
    for assign in np.flatnonzero(assigns).tolist():
        variable, value = graph.inputs(assign)
        if graph.node_has(value.node, Trait.IDENTITY):
            value = next(iter(graph.inputs(value.node)), value)
        is_restored = graph.op[value.node] in RESTORE_OPS
        if is_restored and graph.op[variable.node] in VARIABLE_OPS:
            shape = source.attributes(graph, variable.node).get("shape")
            if shape == () and graph.op[variable.node] == "Variable":
                continue  # The oldest op writes a scalar and an unknown shape alike.
            is_checked = (
                source.attributes(graph, assign).get("validate_shape")
                or graph.op[assign] != "Assign"
            )
            types = declared[value.node]
            if isinstance(shape, tuple) and is_checked and value.port < len(types):
                types[value.port] = types[value.port].completed_by(TensorType(shape=shape))


def _is_small(known: TensorType) -> bool:
    return known.bytes is not None and known.bytes <= _LARGEST_SHAPE_BYTES


# In the child process: those functions, one op at a time. No session runs.


class _Hints:
    """What shape functions could know and do not say, as they see a read but not its write.

    It follows the stacks that one node pushes to, and the arrays whose items have one shape.
    """

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._pushed: dict[Any, Any] = {}  # By the stack's op. None before the push is seen.
        self._shapes: dict[Any, Any] = {}  # By the array's op.

    def informed(self, node: int, output: Any) -> Any:
        """Learn from a node's output, and return it or a tensor that says more of it."""
        op = output.op
        if op.type == "StackV2" and self._has_one_push(node):
            self._pushed[op] = None
        elif op.type == "StackPushV2" and _container(op) in self._pushed:
            self._pushed[_container(op)] = op.inputs[1]
        elif op.type == "StackPopV2" and (pushed := self._pushed.get(_container(op))) is not None:
            return pushed
        elif op.type in _ARRAY_WRITES and _is_uniform(_container(op)):
            self._shapes[_container(op)] = op.inputs[2].shape[_ARRAY_WRITES[op.type] :]
        elif op.type in _ARRAY_READS and _container(op) in self._shapes:
            with suppress(ValueError):  # As on a branch never taken.
                output.set_shape([None] * _ARRAY_READS[op.type] + self._shapes[_container(op)])
        elif op.type == "TensorArraySizeV3" and _has_fixed_size(array := op.inputs[0].op):
            return array.inputs[0]
        elif op.type.startswith("QueueDequeueMany") and output.shape.rank:
            with suppress(ValueError):
                output.set_shape([_value(op.inputs[1]), *output.shape[1:]])
        elif op.type == "BroadcastGradientArgs":
            return _evaluated(output)
        return output

    def _has_one_push(self, stack: int) -> bool:
        graph = self._graph
        users = [
            graph.op[user]
            for reader in graph.readers(stack)
            for user in (graph.readers(reader) if graph.node_has(reader, Trait.ENTER) else [reader])
        ]
        return [user for user in users if user != "StackPopV2"] == ["StackPushV2"]


def _container(op: Any) -> Any:
    """An array's gradients have the shapes of its items."""
    container = op.inputs[0].op
    return _container(container) if container.type == "TensorArrayGradV3" else container


def _evaluated(output: Any) -> Any:
    import tensorflow as tf

    value = _value(output)
    return output if value is None else tf.constant(value)


def _value(tensor: Any) -> Any:
    from tensorflow.python.framework.tensor_util import try_evaluate_constant

    return try_evaluate_constant(tensor)


def _has_fixed_size(array: Any) -> bool:
    return array.type == "TensorArrayV3" and not array.get_attr("dynamic_size")


def _is_uniform(array: Any) -> bool:
    return array.type == "TensorArrayV3" and bool(array.get_attr("identical_element_shapes"))


def _infer_in_child(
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
        super().__init__(graph, TensorFlowDialect(GraphPayload("", []), frozenset()), question)
        self._tf, self._scratch = tf, tf.compat.v1.get_default_graph()
        self._records, self._given, self._bodies = records, given, bodies
        self._hints = _Hints(graph)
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
    is_linked = known.fixed_shape is not None and (known.bytes or 0) <= _LARGEST_SHAPE_BYTES
    return Known(known, native=output if is_linked or _is_state(output) else None)
