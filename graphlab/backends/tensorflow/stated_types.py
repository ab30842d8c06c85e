"""What a file says about the outputs of its nodes, without shape inference."""

from functools import cached_property

import numpy as np
import pyarrow.compute as pc

from graphlab.backends.tensorflow.node_columns import attribute_entries, byte_sizes
from graphlab.backends.tensorflow.payload import GraphPayload
from graphlab.backends.tensorflow.registry import output_at, output_runs
from graphlab.backends.tensorflow.schema import Message, decoding
from graphlab.backends.tensorflow.values import Shape, decode_shape, dtype_name
from graphlab.core.columns import NONE, Ids, Mask, int32, number_rows, number_sets, pick_examples
from graphlab.core.dataflow import HANDS_ON_INPUT
from graphlab.core.graph import Graph, Tensor
from graphlab.core.traits import RUNS_FUNCTIONS, Kind, Trait
from graphlab.core.types import TensorType

_LAST_PRODUCER_WITHOUT_SCALAR_PLACEHOLDERS = 21
_SHAPE_SEARCH_STEPS = 32
_READS = ("QueueDequeue", "ReadVariableOp")  # Their shapes are stated at their queue or variable.
_OPS_WITH_SHAPE = ("EnsureShape", "InfeedDequeue", "InfeedDequeueTuple", "ImmutableConst")
_SMALL_CONSTANT_BYTES = 2048  # Larger ones are weights, which rarely repeat.
_NAMING_KEYS = ("_class", "shared_name", "debug_name")  # They differ between copies of a layer.


class StatedTypes:
    def __init__(self, payload: GraphPayload, original: Graph, producer: int) -> None:
        self._payload, self._original, self._producer = payload, original, producer

    def output_count(self, graph: Graph, node: int) -> int | None:
        if (kind := int(graph.kind[node])) != Kind.OP:
            return int(kind == Kind.ARGUMENT)
        if (signature := self._payload.signature(op := graph.op[node])) is None:
            return None
        if not self._payload.is_wide(op):
            return len(signature.output_arg)
        return sum(run.length for run in output_runs(signature, self._payload.attr(graph, node)))

    def output_type(self, graph: Graph, tensor: Tensor) -> TensorType:
        attr = self._payload.attr(graph, tensor.node)
        dtype = self._dtype(graph, tensor, attr)
        made = graph.changes[tensor.node].outputs if tensor.node in graph.changes else None
        if made and tensor.port < len(made) and not graph.node_has(tensor.node, Trait.RETYPED):
            return TensorType(dtype, made[tensor.port].numbers)
        for _ in range(_SHAPE_SEARCH_STEPS):
            shape = self._shape(graph, tensor, attr)
            hands_on = shape is None and graph.node_has(tensor.node, HANDS_ON_INPUT)
            if not (hands_on and (inputs := graph.inputs(tensor.node))):
                break
            tensor = inputs[0]
            attr = self._payload.attr(graph, tensor.node)
        return TensorType(dtype, shape)

    def declared_type(self, graph: Graph, tensor: Tensor) -> TensorType:
        """Return what the op itself makes sure of. No annotation counts."""
        attr = self._payload.attr(graph, tensor.node)
        is_checked = not graph.node_has(tensor.node, RUNS_FUNCTIONS | Trait.UNKNOWN)
        shape = self._own_shape(graph, tensor, attr) if is_checked else None
        return TensorType(self._dtype(graph, tensor, attr), shape)

    def dtype(self, graph: Graph, tensor: Tensor) -> str | None:
        return self._dtype(graph, tensor, self._payload.attr(graph, tensor.node))

    def alike(self, graph: Graph) -> Ids:
        """Nodes that take a shape from their input 0 are alike only if those inputs are."""
        inherits = graph.has(HANDS_ON_INPUT) | graph.op.where(lambda op: op.startswith(_READS))
        return find_alike(graph, self._record_numbers, inherits, _SHAPE_SEARCH_STEPS + 1)

    @cached_property
    def _record_numbers(self) -> Ids:
        return number_records(self._payload, self._original)

    def _dtype(self, graph: Graph, tensor: Tensor, attr: Message) -> str | None:
        if int(graph.kind[tensor.node]) != Kind.OP:
            return dtype_name(attr["T"].type)
        signature = self._payload.signature(graph.op[tensor.node])
        output = output_at(signature, attr, tensor.port) if signature else None
        return dtype_name(output.dtype) if output else None

    def _shape(self, graph: Graph, tensor: Tensor, attr: Message) -> Shape | None:
        inferred = attr["_output_shapes"].list.shape
        is_current = not graph.node_has(tensor.node, Trait.RETYPED | Trait.CONSTANT)
        if is_current and tensor.port < len(inferred) and not inferred[tensor.port].unknown_rank:
            return decode_shape(inferred[tensor.port])
        return self._own_shape(graph, tensor, attr)

    def _own_shape(self, graph: Graph, tensor: Tensor, attr: Message) -> Shape | None:
        node = tensor.node
        if graph.node_has(node, Trait.CONSTANT):
            return decode_shape(attr["value"].tensor.tensor_shape)
        is_ref_variable = graph.node_has(node, Trait.VARIABLE) and graph.node_has(
            node, Trait.REF_OUTPUT
        )
        if "shape" in attr and (graph.op[node].startswith("Placeholder") or is_ref_variable):
            shape = decode_shape(attr["shape"].shape)
            is_ambiguous = graph.op[node] == "Variable" or (
                graph.op[node] == "Placeholder"
                and self._producer <= _LAST_PRODUCER_WITHOUT_SCALAR_PLACEHOLDERS
            )
            return None if shape == () and is_ambiguous else shape
        return self._declared_shape(graph, tensor, attr)

    def _declared_shape(self, graph: Graph, tensor: Tensor, attr: Message) -> Shape | None:
        """Return the shape that an op declares, or that its variable or queue does."""
        op = graph.op[tensor.node]
        is_read = op.startswith(_READS)
        if not (is_read or op in _OPS_WITH_SHAPE or "output_shapes" in attr):
            return None
        if self._dtype(graph, tensor, attr) in ("variant", "resource"):
            return None  # A dataset's or an iterator's shapes are those of its elements.
        if is_read and (inputs := graph.inputs(tensor.node)):
            attr = self._payload.attr(graph, inputs[0].node)
            if not graph.node_has(inputs[0].node, Trait.VARIABLE) and "shapes" not in attr:
                return None
        listed = attr["output_shapes" if "output_shapes" in attr else "shapes"].list.shape
        shapes = [attr["shape"].shape] if "shape" in attr else listed
        shape = decode_shape(shapes[tensor.port]) if tensor.port < len(shapes) else None
        is_batch = op.startswith(("QueueDequeueMany", "QueueDequeueUpTo"))
        return (None, *shape) if is_batch and shape is not None else shape


# Finding the nodes that a file describes alike, with no Python loop over the nodes.


def number_records(payload: GraphPayload, original: Graph) -> Ids:
    """Number the stored nodes by their attributes, in any order. A large constant gets NONE."""
    is_constant = original.has(Trait.CONSTANT)[: len(payload.records)]
    is_small = ~is_constant | (byte_sizes(payload.records) <= _SMALL_CONSTANT_BYTES)
    small = np.flatnonzero(is_small)
    with decoding(payload.label):
        entries = attribute_entries(list(map(payload.records.__getitem__, small.tolist())))
    encoded = entries.value.dictionary_encode()
    is_name = np.zeros(len(encoded.dictionary), bool)
    for key in _NAMING_KEYS:  # An entry starts with its key: a tag, a length and the text.
        is_name |= np.asarray(pc.starts_with(encoded.dictionary, f"\n{chr(len(key))}{key}"))
    codes = int32(encoded.indices)
    kept = ~is_name[codes]
    numbers = np.full(len(is_small), NONE)
    numbers[small] = number_sets(len(small), entries.node[kept], codes[kept])
    return numbers


def find_alike(graph: Graph, record_numbers: Ids, inherits: Mask, steps: int) -> Ids:
    """Return for each node an example with its op, traits and record.

    Nodes that are in `inherits` must also have a like input 0, as far as `steps` nodes back.
    """
    is_stored = (graph.origin >= 0) & (graph.origin < len(record_numbers))
    is_stored &= ~graph.mask(list(graph.changes))
    record = np.full(graph.size, NONE)
    record[is_stored] = record_numbers[graph.origin[is_stored]]
    apart = np.where(record == NONE, np.arange(graph.size), NONE)
    numbers = number_rows(record, apart, graph.op.codes, graph.traits, graph.alive)

    first = graph.edges[(graph.edges.dst_port == 0) & inherits[graph.edges.dst]]
    own, groups = numbers[first.dst], 0
    for _ in range(steps):
        refined = number_rows(own, numbers[first.src], first.src_port)
        numbers[first.dst] = graph.size + refined
        if refined.max(initial=0) + 1 == groups:  # No group was split.
            break
        groups = refined.max(initial=0) + 1
    return pick_examples(numbers)
