"""In the child process: what TensorFlow's shape functions could know, and do not say.

They see one op at a time, so a read of a stack or a tensor array knows nothing of the write.
"""

from contextlib import suppress
from typing import Any

from graphlab.core.graph import Graph
from graphlab.core.traits import Trait

# By op: how many axes come before those of an item.
_ARRAY_WRITES = {"TensorArrayWriteV3": 0, "TensorArrayScatterV3": 1}
_ARRAY_READS = {"TensorArrayReadV3": 0, "TensorArrayGatherV3": 1}


class Hints:
    """Follows the stacks that one node pushes to, and the arrays whose items have one shape."""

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
