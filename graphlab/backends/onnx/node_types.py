"""Asking ONNX's own inference about one node."""

from collections.abc import Mapping, Sequence
from functools import lru_cache

import onnx
from onnx import NodeProto, TypeProto, defs, helper, numpy_helper, shape_inference

from graphlab.backends.onnx.disputed_sizes import without_disputed_sizes
from graphlab.backends.onnx.protos import domain_of
from graphlab.backends.onnx.values import decode_type, encode_type
from graphlab.core.types import UNKNOWN, Array, TensorType

REFUSALS = (shape_inference.InferenceError, onnx.checker.ValidationError, ValueError, RuntimeError)


def infer_outputs(
    node: NodeProto,
    opsets: Mapping[str, int],
    inputs: Sequence[TensorType | None],
    values: Sequence[Array | None],
    outputs: int,
) -> tuple[TensorType, ...]:
    """Return the output types of a standard op, whatever inputs and outputs `node` itself names."""
    domain = domain_of(node.domain)
    names = [f"in{port}" if known else "" for port, known in enumerate(inputs)]
    asked = NodeProto(
        op_type=node.op_type,
        domain=domain,
        attribute=node.attribute,
        input=names,
        output=[f"out{port}" for port in range(outputs)],
    )
    while asked.input and not asked.input[-1]:
        asked.input.pop()
    schema = _schema(node.op_type, opsets[domain], domain)
    types = {name: encode_type(known) for name, known in zip(names, inputs, strict=True) if known}
    if not all(known.WhichOneof("value") for known in types.values()):
        _check_node(asked, opsets)
        return (UNKNOWN,) * outputs
    data = {
        name: numpy_helper.from_array(value, name)
        for name, value in zip(names, values, strict=True)
        if value is not None
    }
    imports = [helper.make_opsetid(*entry) for entry in opsets.items()]
    if schema.has_type_and_shape_inference_function:
        found = shape_inference.infer_node_outputs(schema, asked, types, data, None, imports)
    else:  # It is defined by other ops, which only the inference of whole models looks into.
        _check_node(asked, opsets)
        given = [helper.make_value_info(*entry) for entry in types.items()]
        graph = helper.make_graph([asked], "node", given, [], list(data.values()))
        model = shape_inference.infer_shapes(helper.make_model(graph, opset_imports=imports))
        found = {info.name: info.type for info in model.graph.value_info}
    results = (decode_type(found.get(name, TypeProto()), symbols=True) for name in asked.output)
    return tuple(
        without_disputed_sizes(node, inputs, values, _without_new_symbols(known, inputs))
        for known in results
    )


def _without_new_symbols(output: TensorType, inputs: Sequence[TensorType | None]) -> TensorType:
    """The names that inference makes up start afresh for each node."""
    if output.shape is None or output.fixed_shape is not None:
        return output
    given = {size for known in inputs if known for size in known.shape or ()}
    return output.with_shape(
        tuple(size if isinstance(size, int) or size in given else None for size in output.shape)
    )


def _check_node(node: NodeProto, opsets: Mapping[str, int]) -> None:
    context = onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports = onnx.IR_VERSION, dict(opsets)
    onnx.checker.check_node(node, context)


_schema = lru_cache(maxsize=1024)(defs.get_schema)
