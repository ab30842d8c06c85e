"""In the child process: TensorFlow's own shape functions, one op at a time. No session runs."""

from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from graphlab.backends.tensorflow.runtime.hints import Hints
from graphlab.core.graph import Graph, Tensor
from graphlab.core.meaning.sweep import Carried, Inferrer, sweep
from graphlab.core.traits import CHANGES_FRAME, Trait
from graphlab.core.types import TensorType

LARGEST_SHAPE_BYTES = 1024  # Shape functions read the values of small tensors only.


def infer(
    graph: Graph,
    records: Mapping[int, bytes],
    declared: Mapping[int, list[TensorType]],
    bodies: Mapping[int, int],
    fed: Mapping[Tensor, TensorType],
    roots: Sequence[int] | None,
) -> dict[Tensor, TensorType]:
    """`records` has the ops to ask about. All others are taken to be what is `declared`."""
    import tensorflow as tf

    with tf.Graph().as_default() as scratch:
        return sweep(graph, _Inferrer(tf, scratch, graph, records, declared, bodies), fed, roots)


class _Inferrer(Inferrer[Any]):
    """A handle is a tensor of a scratch graph, or a `TensorType` until an op needs a tensor.

    Making an op is slow, and layers repeat. So like ops on like inputs share their outputs, unless
    a size is open: TensorFlow would take the open sizes of the two for equal.
    """

    def __init__(
        self,
        tf: Any,
        scratch: Any,
        graph: Graph,
        records: Mapping[int, bytes],
        declared: Mapping[int, list[TensorType]],
        bodies: Mapping[int, int],
    ) -> None:
        self._tf, self._scratch, self._graph = tf, scratch, graph
        self._records, self._declared, self._bodies = records, declared, bodies
        self._hints = Hints(graph)
        self._count = 0
        self._shared: dict[Hashable, list[Any]] = {}
        self._placeholders: dict[TensorType, Any] = {}
        self._types: dict[int, TensorType] = {}  # By the identity of a finished output.

    def declared(self, node: int) -> list[TensorType]:
        return self._declared.get(node, [])

    def stand_in(self, tensor: Tensor, known: TensorType) -> Any:
        return known

    def type_of(self, handle: Any) -> TensorType:
        if isinstance(handle, TensorType):
            return handle
        if id(handle) not in self._types:
            sizes = None if handle.shape.rank is None else tuple(handle.shape.as_list())
            self._types[id(handle)] = TensorType(handle.dtype.base_dtype.name, sizes)
        return self._types[id(handle)]

    def carried(self, loop: int, inputs: int) -> tuple[int, list[Carried]]:
        return self._bodies[loop], [Carried(port, port, port, port) for port in range(inputs)]

    def outputs(self, node: int, inputs: Sequence[Any]) -> list[Any] | None:
        if node not in self._records or any(handle is None for handle in inputs):
            return None
        if self._graph.node_has(node, CHANGES_FRAME) and inputs:  # The sweep settles loops.
            return [inputs[0]]
        if self._graph.node_has(node, Trait.SWITCH) and inputs:  # Also hands on its value.
            return [inputs[0]] * len(self.declared(node))
        operands = (h if isinstance(h, TensorType) else id(h) for h in inputs)
        question = (self._records[node], *self.declared(node), None, *operands)
        if question in self._shared:
            return self._shared[question]
        outputs = self._ask(node, inputs)
        if outputs is not None and all(self.type_of(h).bytes is not None for h in outputs):
            self._shared[question] = outputs
        return outputs

    def _ask(self, node: int, inputs: Sequence[Any]) -> list[Any] | None:
        record = self._tf.compat.v1.NodeDef.FromString(self._records[node])
        try:
            outputs = self._create(self._graph.op[node], map(self._tensor, inputs), record.attr)
        except (ValueError, TypeError, self._tf.errors.OpError):  # As on a branch never taken.
            return None
        for output, stated in zip(outputs, self.declared(node), strict=False):
            if stated.shape is not None and not output.shape.is_fully_defined():
                with suppress(ValueError):
                    output.set_shape(stated.shape)
        return [self._plain(self._hints.informed(node, output)) for output in outputs]

    def _plain(self, output: Any) -> Any:
        """Of a large tensor of floats, nothing but the type can matter to a shape."""
        known = self.type_of(output)
        is_large = (known.bytes or 0) > LARGEST_SHAPE_BYTES
        is_ref = output.dtype != output.dtype.base_dtype
        return known if is_large and output.dtype.is_floating and not is_ref else output

    def _tensor(self, handle: Any) -> Any:
        if not isinstance(handle, TensorType):
            return handle
        if handle.fixed_shape is None or handle not in self._placeholders:
            self._placeholders[handle] = self._placeholder(handle)
        return self._placeholders[handle]

    def _placeholder(self, known: TensorType) -> Any:
        value, tf = self._tf.compat.v1.AttrValue, self._tf
        attributes = {
            "dtype": value(type=tf.as_dtype(known.dtype).as_datatype_enum),
            "shape": value(shape=tf.TensorShape(known.shape).as_proto()),
        }
        return self._create("Placeholder", [], attributes)[0]

    def _create(self, op: str, inputs: Any, attributes: Mapping[str, Any]) -> list[Any]:
        self._count += 1
        name, inputs = f"n{self._count}", list(inputs)
        own = {key: value for key, value in attributes.items() if not key.startswith("_")}
        dtypes = [tensor.dtype for tensor in inputs]
        return list(self._scratch.create_op(op, inputs, None, dtypes, name, own).outputs)
