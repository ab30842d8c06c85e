"""In the child process: TensorFlow's own shape functions, one op at a time. No session runs."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from graphlab.core.graph import Graph, Tensor
from graphlab.core.meaning.sweep import Carried, Inferrer, sweep
from graphlab.core.traits import CHANGES_FRAME, Trait
from graphlab.core.types import TensorType
from graphlab.runtimes.tensorflow.items import Items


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
    """A handle is a tensor of a scratch graph, or a `TensorType` until an op needs a tensor."""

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
        self._items = Items(graph)
        self._count = 0

    def declared(self, node: int) -> list[TensorType]:
        return self._declared.get(node, [])

    def stand_in(self, tensor: Tensor, known: TensorType) -> Any:
        return known

    def type_of(self, handle: Any) -> TensorType:
        if isinstance(handle, TensorType):
            return handle
        shape = handle.shape
        sizes = None if shape.rank is None else tuple(shape.as_list())
        return TensorType(handle.dtype.base_dtype.name, sizes)

    def carried(self, loop: int, inputs: int) -> tuple[int, list[Carried]]:
        return self._bodies[loop], [Carried(port, port, port, port) for port in range(inputs)]

    def outputs(self, node: int, inputs: Sequence[Any]) -> list[Any] | None:
        if node not in self._records or any(handle is None for handle in inputs):
            return None
        if self._graph.node_has(node, CHANGES_FRAME) and inputs:  # The sweep settles loops.
            return [inputs[0]]
        if self._graph.node_has(node, Trait.SWITCH) and inputs:  # Also hands on its value.
            return [inputs[0]] * len(self.declared(node))
        record = self._tf.compat.v1.NodeDef.FromString(self._records[node])
        try:
            outputs = self._create(self._graph.op[node], map(self._tensor, inputs), record.attr)
        except (ValueError, TypeError, self._tf.errors.OpError):  # As on a branch never taken.
            return None
        for output, stated in zip(outputs, self.declared(node), strict=False):
            if stated.shape is not None and not output.shape.is_fully_defined():
                with suppress(ValueError):
                    output.set_shape(stated.shape)
        return [self._with_value(self._items.informed(node, output)) for output in outputs]

    def _with_value(self, output: Any) -> Any:
        """Two ops give sizes that follow from other sizes, but their shape functions do not say."""
        from tensorflow.python.framework.tensor_util import try_evaluate_constant

        op = output.op
        if op.type == "TensorArraySizeV3":
            array = op.inputs[0].op
            if array.type == "TensorArrayV3" and not array.get_attr("dynamic_size"):
                return array.inputs[0]
        if op.type == "BroadcastGradientArgs":
            axes = try_evaluate_constant(output)
            return output if axes is None else self._tf.constant(axes)
        return output

    def _tensor(self, handle: Any) -> Any:
        if not isinstance(handle, TensorType):
            return handle
        value, tf = self._tf.compat.v1.AttrValue, self._tf
        attributes = {
            "dtype": value(type=tf.as_dtype(handle.dtype).as_datatype_enum),
            "shape": value(shape=tf.TensorShape(handle.shape).as_proto()),
        }
        return self._create("Placeholder", [], attributes)[0]

    def _create(self, op: str, inputs: Any, attributes: Mapping[str, Any]) -> list[Any]:
        self._count += 1
        name, inputs = f"n{self._count}", list(inputs)
        own = {key: value for key, value in attributes.items() if not key.startswith("_")}
        dtypes = [tensor.dtype for tensor in inputs]
        return list(self._scratch.create_op(op, inputs, None, dtypes, name, own).outputs)
