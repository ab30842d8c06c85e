"""Asking ONNX's own inference about one node, and leaving out what ONNX Runtime disputes."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import NodeProto, TypeProto, defs, helper, numpy_helper, shape_inference

from graphlab.backends.onnx.protos import domain_of
from graphlab.backends.onnx.values import decode_attribute, decode_type, encode_type
from graphlab.core.meaning.shapes import broadcast
from graphlab.core.types import UNKNOWN, Array, Shape, TensorType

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
    types = {name: _encoded(x, x.native) for name, x in zip(names, inputs, strict=True) if x}
    if not all(known.WhichOneof("value") for known in types.values()):
        _check_node(asked, opsets)
        return (UNKNOWN,) * outputs
    data = {
        name: numpy_helper.from_array(value, name)
        for name, value in zip(names, values, strict=True)
        if value is not None
    }
    imports = [_opset_id(*entry) for entry in opsets.items()]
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
_opset_id = lru_cache(maxsize=1024)(helper.make_opsetid)


@lru_cache(maxsize=1024)
def _encoded(known: TensorType, native: bytes | None) -> TypeProto:
    """`native` is for the cache's key, since types compare equal without it."""
    return encode_type(known)


# Sizes on which ONNX's inference and ONNX Runtime disagree. They count as unknown.
#
# Folding a Shape to either answer would change what the model computes on some runtime.


class _Call(NamedTuple):
    attributes: Mapping[str, Any]
    values: Mapping[int, Array]  # By port, of the inputs that are known.
    before: Shape  # Of input 0.
    after: Shape

    @property
    def pads_to_same(self) -> bool:
        return str(self.attributes.get("auto_pad")).startswith("SAME")


def without_disputed_sizes(
    node: NodeProto,
    inputs: Sequence[TensorType | None],
    values: Sequence[Array | None],
    output: TensorType,
) -> TensorType:
    """Return an inferred output's type."""
    if node.op_type == "Einsum" and output.shape is not None:
        equation = str(decode_attribute(node.attribute[0]))
        shapes = [known.shape if known else None for known in inputs]
        return output.with_shape(_einsum_shape(equation, shapes, len(output.shape)))
    find, first = _DISPUTED_AXES.get(node.op_type), next(iter(inputs), None)
    if find is None or first is None or first.shape is None or output.shape is None:
        return output
    if first.shape and first.rank != output.rank:  # As for some ConvTransposes with output_shape.
        return output.with_shape((None,) * len(first.shape))
    attributes = {item.name: decode_attribute(item) for item in node.attribute}
    known = {port: value for port, value in enumerate(values) if value is not None}
    axes = {
        axis % len(output.shape)
        for axis in find(_Call(attributes, known, first.shape, output.shape))
    }
    return output.with_shape(tuple(None if a in axes else n for a, n in enumerate(output.shape)))


def _einsum_shape(equation: str, shapes: Sequence[Shape | None], rank: int) -> Shape:
    """The runtime broadcasts, where the inference takes each size from its first operand."""
    terms, arrow, result = equation.replace(" ", "").replace("...", ".").partition("->")
    sizes: dict[str, Shape] = {}  # By label. The dot stands for any number of axes.
    for term, shape in zip(terms.split(","), shapes, strict=True):
        if shape is None:
            return (None,) * rank
        axes = iter(shape)
        for label in term:
            own = tuple(islice(axes, max(len(shape) - len(term) + 1, 0) if label == "." else 1))
            sizes[label] = broadcast(sizes.get(label, ()), own)
    once = sorted(label for label in sizes if label == "." or terms.count(label) == 1)
    found = tuple(size for label in (result if arrow else once) for size in sizes.get(label, ()))
    return found if len(found) == rank else (None,) * rank


def _pool(call: _Call) -> Iterable[int]:
    """The runtime drops a last window that starts in the padding, and pads SAME undilated."""
    ones = [1] * (len(call.after) - 2)
    strides, dilations = (call.attributes.get(name, ones) for name in ("strides", "dilations"))
    pads = call.attributes.get("pads", [0] * len(ones))
    for axis, (stride, dilation, pad) in enumerate(zip(strides, dilations, pads, strict=False), 2):
        size, windows = call.before[axis], call.after[axis]
        if isinstance(size, int) and isinstance(windows, int):
            is_beyond = call.attributes.get("ceil_mode") and (windows - 1) * stride >= size + pad
            if is_beyond or (call.pads_to_same and dilation > 1):
                yield axis


def _conv_transpose(call: _Call) -> Iterable[int]:
    """With SAME, only the inference adds `output_padding` to the size."""
    extras = call.attributes.get("output_padding", ()) if call.pads_to_same else ()
    return [axis for axis, extra in enumerate(extras, 2) if extra]


def _resize(call: _Call) -> Iterable[int]:
    """The runtime multiplies in float32, where 10 * 0.7 is 7 and not just below."""
    if 3 in call.values and call.values[3].size:  # It has sizes, and no scales.
        return
    given = call.values.get(2, call.values.get(1, ()))
    scales = np.asarray(call.attributes.get("scales", given)).reshape(-1)
    for axis, scale in zip(
        call.attributes.get("axes", range(len(call.after))), scales, strict=False
    ):
        size = call.before[axis]
        if isinstance(size, int) and np.float32(size) * np.float32(scale) // 1 != call.after[axis]:
            yield axis


def _range(call: _Call) -> Iterable[int]:
    """A count of fractional steps depends on the precision of the subtraction."""
    if len(call.values) < 3 or call.values[0].dtype.kind != "f":
        return []
    start, stop, step = (call.values[port].astype(np.float64) for port in range(3))
    with np.errstate(all="ignore"):
        return [] if np.maximum(np.ceil((stop - start) / step), 0) == call.after[0] else [0]


def _slice(call: _Call) -> Iterable[int]:
    """Going backwards, the runtime takes the largest integer to mean "to the end"."""
    if not {2, 4} <= call.values.keys():
        return []
    ends, steps = call.values[2].flat, call.values[4].flat
    axes = call.values[3].flat if 3 in call.values else range(len(call.after))
    bounds = zip(axes, ends, steps, strict=False)
    return [int(axis) for axis, end, step in bounds if step < 0 and end >= 2**31 - 1]


_DISPUTED_AXES: dict[str, Callable[[_Call], Iterable[int]]] = {
    **dict.fromkeys(("MaxPool", "AveragePool", "LpPool"), _pool),
    **dict.fromkeys(("Resize", "Upsample"), _resize),
    "ConvTranspose": _conv_transpose,
    "Range": _range,
    "Slice": _slice,
}
