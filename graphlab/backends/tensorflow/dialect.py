"""TensorFlow's ops: encoding meanings, and checking new nodes against the registry."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from graphlab import ops
from graphlab.backends.tensorflow.op_table import TABLE
from graphlab.backends.tensorflow.payload import GraphPayload, set_attributes
from graphlab.backends.tensorflow.registry import output_runs, registry
from graphlab.backends.tensorflow.schema import Message, full
from graphlab.backends.tensorflow.values import decode_attribute, dtype_name
from graphlab.core.columns import NONE
from graphlab.core.graph import Graph, Tensor
from graphlab.core.meaning.dialect import Dialect, Facts, NodeSpec
from graphlab.core.meaning.shapes import plain_shape
from graphlab.core.types import UNKNOWN, TensorType
from graphlab.ops import Node, Op
from graphlab.support.errors import PassError, did_you_mean, listing

_FIELDS = {"string": "s", "int": "i", "float": "f", "bool": "b"}  # Of an AttrValue.


class TensorFlowDialect(Dialect):
    table = TABLE
    reference_mark = "$"

    def __init__(self, payload: GraphPayload, own_ops: frozenset[str]) -> None:
        self._payload, self._own_ops = payload, own_ops

    def stored_bytes(self, graph: Graph, constant: int) -> int | None:
        """A list of values that is shorter than the shape repeats its last."""
        return int(self._payload.node(graph, constant).attr["value"].tensor.ByteSize())

    def encode(self, op: Op, facts: Facts) -> Node | None:
        match op:
            case ops.Binary(node=Node() as node):
                return Node(node.op, [op.a, op.b])
            case ops.Where():
                return Node("SelectV2", [op.condition, op.a, op.b])
            case ops.Cast():
                return Node("Cast", [op.x], {"DstT": op.dtype})
            case ops.MatMul(alpha=1, beta=1, activation=None):
                product = _matmul(op, facts)
                return product and _with_bias(product, op.bias, "NHWC")
            case ops.Conv(node=Node() as node, activation=None):
                operands = [node.inputs[0], op.kernel, op.x] if op.transposed else [op.x, op.kernel]
                layout = "NCHW" if op.channel_axis == 1 else "NHWC"
                return _with_bias(Node(node.op, operands, _own(node)), op.bias, layout)
            case ops.BatchNorm(node=Node() as node, training=False) if "Fused" in node.op:
                operands = [op.x, op.scale, op.offset, op.mean, op.variance]
                return Node(node.op, operands, _own(node) | {"epsilon": op.epsilon})
            case ops.Reshape(zero_copies=False):
                return Node("Reshape", [op.x, indices(op.shape)])
            case ops.Squeeze(axes=axes) if axes != ():
                return Node("Squeeze", [op.x], {"squeeze_dims": list(axes or ())})
            case ops.Unsqueeze(axes=(axis,)):
                return Node("ExpandDims", [op.x, indices(axis)])
            case ops.Transpose():
                return Node("Transpose", [op.x, indices(op.order)])
            case ops.BatchToSpace():
                return Node("BatchToSpaceND", [op.x, op.blocks, op.crops])
            case ops.Concat():
                return Node("ConcatV2", [*op.parts, indices(op.axis)])
            case ops.Shape(start=None, stop=None):
                dtype = op.node and op.node.attributes.get("out_type", "int32")
                return Node("Shape", [op.x], {"out_type": dtype})
            case ops.Reduce(axes=tuple() as axes):
                return Node(
                    self.spellings[type(op)], [op.x, indices(axes)], {"keep_dims": op.keep_dims}
                )
            case ops.Softmax(axis=-1):
                return Node("Softmax", [op.x])
        return self.encode_plain(op)

    def check_names(self, op: str, attributes: Iterable[str]) -> None:
        if (signature := self._payload.signature(op)) is None:
            return
        declared = [attr.name for attr in signature.attr]
        for key in attributes:
            if key not in declared and not key.startswith("_"):
                raise PassError(
                    f"{op} has no attribute {key!r}.{did_you_mean(key, declared)} "
                    f"It has: {', '.join(declared) or 'none'}."
                )

    def describe(self, node: Node, facts: Facts) -> NodeSpec:
        attributes = {key: value for key, value in node.attributes.items() if value is not None}
        if (signature := self._payload.signature(node.op)) is None:
            if node.op not in self._own_ops:
                raise PassError(
                    f"TensorFlow has no op {node.op!r}.{did_you_mean(node.op, registry())}"
                )
            return NodeSpec(node.op, attributes, outputs=(UNKNOWN,) * node.outputs)
        declared = {attr.name: attr for attr in signature.attr}
        if node.id != NONE:
            attributes = {key: value for key, value in attributes.items() if key in declared}
        elif node.op not in registry() or any("func" in attr.type for attr in signature.attr):
            raise PassError(f"An edit cannot add a {node.op}, which runs a function.")
        if None in node.inputs:
            raise PassError(
                f"{node.op} cannot have an input left out: TensorFlow has no such inputs."
            )
        _bind_inputs(signature, [facts.type(tensor) for tensor in node.inputs], attributes)
        self.check_names(node.op, attributes)
        _check_attributes(signature, attributes)
        defaults = {
            name: decode_attribute(attr.default_value)
            for name, attr in declared.items()
            if attr.HasField("default_value")
        }
        encoded = full("NodeDef")()
        set_attributes(encoded, signature, attributes)
        _check_kinds(signature, encoded.attr, attributes)
        runs = output_runs(signature, encoded.attr)
        outputs = [
            TensorType(dtype_name(run.dtype_at(n))) for run in runs for n in range(run.length)
        ]
        if outputs and (op := self.decode(node, facts)):
            outputs[0] = outputs[0].with_shape(plain_shape(op, facts))
        # Older versions of TensorFlow refuse attributes that are new, even at their defaults.
        stated = {
            key: value
            for key, value in attributes.items()
            if key not in defaults or declared[key].type == "type" or _differs(value, defaults[key])
        }
        return NodeSpec(node.op, stated, outputs=tuple(outputs))


def indices(operand: ops.Operand) -> ops.Operand:
    if isinstance(operand, Tensor | Op | Node):
        return operand
    array = np.asarray(operand, np.int64)
    return array.astype(np.int32) if (abs(array) < 2**31).all() else array


def _differs(value: object, default: object) -> bool:
    return not np.array_equal(np.asarray(value, object), np.asarray(default, object))


def _own(node: Node) -> dict[str, Any]:
    """Leave out the annotations, which are about the node as it was."""
    return {key: value for key, value in node.attributes.items() if not key.startswith("_")}


def _matmul(op: ops.MatMul, facts: Facts) -> Node | None:
    ranks = [facts.type(x).rank if isinstance(x, Tensor) else None for x in (op.a, op.b)]
    is_plain = op.node.op == "MatMul" if op.node else ranks == [2, 2]
    if is_plain:
        flags = {"transpose_a": op.transpose_a, "transpose_b": op.transpose_b}
        return Node("MatMul", [op.a, op.b], flags)
    dtypes = [facts.type(x).dtype for x in (op.a, op.b) if isinstance(x, Tensor)]
    if (op.transpose_a or op.transpose_b) and {"complex64", "complex128"} & {*dtypes}:
        return None  # BatchMatMul would conjugate as well.
    return Node("BatchMatMulV2", [op.a, op.b], {"adj_x": op.transpose_a, "adj_y": op.transpose_b})


def _with_bias(layer: Node, bias: ops.Operand | None, layout: str) -> Node:
    if bias is None:
        return layer
    if layout == "NCHW" or (isinstance(bias, np.ndarray) and bias.ndim == 1 and bias.size > 1):
        return Node("BiasAdd", [layer, bias], {"data_format": layout})  # Runtimes fuse this one.
    return Node("AddV2", [layer, bias])


def _bind_inputs(
    signature: Message, types: Sequence[TensorType], attributes: dict[str, Any]
) -> None:
    """Set the attributes that repeat the inputs' dtypes and number, or refuse those inputs."""
    op, arguments = signature.name, signature.input_arg
    given = f"{op}({', '.join(str(known.dtype) for known in types)})"
    lists = [argument for argument in arguments if argument.number_attr or argument.type_list_attr]
    spare = len(types) - (len(arguments) - len(lists))
    counts = []
    for argument in arguments:
        if argument.type_list_attr in attributes:
            counts.append(len(attributes[argument.type_list_attr]))
        elif argument.number_attr or argument.type_list_attr:
            counts.append(attributes.get(argument.number_attr, max(spare, 0) // len(lists)))
        else:
            counts.append(1)
    if sum(counts) != len(types):
        names = ", ".join(argument.name for argument in arguments)
        raise PassError(f"{given} has the wrong number of inputs. It takes: {names or 'none'}.")

    remaining = [known.dtype for known in types]
    for argument, count in zip(arguments, counts, strict=True):
        dtypes, remaining = remaining[:count], remaining[count:]
        if argument.number_attr:
            attributes[argument.number_attr] = count
        if argument.type_list_attr:
            listed = attributes.setdefault(argument.type_list_attr, dtypes)
            pairs = zip(listed, dtypes, strict=True)
            if any(isinstance(a, str) and b not in (a, None) for a, b in pairs):
                raise PassError(f"{given} mixes types: {argument.type_list_attr} is {listed}.")
            continue
        for dtype in filter(None, dtypes):
            wanted = dtype_name(argument.type) or attributes.setdefault(argument.type_attr, dtype)
            if not isinstance(wanted, str):
                wanted = np.dtype(wanted).name
            if wanted != dtype:
                raise PassError(
                    f"{given} mixes types: its input {argument.name!r} must be {wanted}."
                )


def _check_attributes(signature: Message, attributes: dict[str, Any]) -> None:
    op, declared = signature.name, {attr.name: attr for attr in signature.attr}
    for key, attr in declared.items():
        if key not in attributes:
            if not attr.HasField("default_value"):
                raise PassError(f"{op} needs the attribute {key!r}, of the type {attr.type}.")
            continue
        value, allowed = attributes[key], decode_attribute(attr.allowed_values)
        if isinstance(value, str) and isinstance(allowed, list) and value not in allowed:
            raise PassError(
                f"{op} cannot have {key}={value!r}. It takes {listing(allowed, most=8)}."
            )
        if (
            attr.type == "int"
            and attr.has_minimum
            and not isinstance(value, str)
            and value < attr.minimum
        ):
            raise PassError(f"{op} needs {key} to be at least {attr.minimum}, not {value}.")


def _check_kinds(signature: Message, encoded: Message, attributes: dict[str, Any]) -> None:
    for attr in signature.attr:
        wanted = _FIELDS.get(attr.type.removeprefix("list(").removesuffix(")"))
        if wanted is None or attr.name not in encoded:
            continue
        value = encoded[attr.name]
        fields = (value.list if attr.type.startswith("list") else value).ListFields()
        if any(field.name not in (wanted, "placeholder") for field, _ in fields):
            raise PassError(
                f"{signature.name} needs {attr.name} to be of the type {attr.type}, "
                f"not {attributes[attr.name]!r:.100}."
            )
