"""TFLite's operators: encoding meanings, and typing new nodes.

LiteRT works out shapes when it loads a model, so a new tensor needs only its dtype to be right.
"""

import copy
import struct
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from graphlab import ops
from graphlab.backends.tensorflow.dialect import indices
from graphlab.backends.tflite.op_table import TABLE
from graphlab.backends.tflite.ops import IDENTITY, builtin_codes, options_of, subgraph_fields
from graphlab.backends.tflite.schema import Table, enum_names, schema, snake_case
from graphlab.backends.tflite.values import ENUM_OF_FIELD, plain_fields
from graphlab.core.columns import NONE
from graphlab.core.graph import Tensor
from graphlab.core.meaning.dialect import Dialect, Facts, NodeSpec
from graphlab.core.meaning.shapes import plain_shape
from graphlab.core.types import TensorType
from graphlab.ops import Node, Op
from graphlab.support.errors import FormatError, PassError, did_you_mean, import_extra

_ABOUT_THE_TENSOR = ("tensor_type", "quantization", "sparsity")


def _ops(*kinds: type[Op]) -> list[str]:
    return [op for op, row in TABLE.items() if op.isupper() and issubclass(row.meaning, kinds)]


# TFLite has no registry of signatures. What the op table does not tell of them is listed here.
_SAME_SHAPE = {
    *_ops(ops.Unary, ops.Activation, ops.Softmax, ops.Cast, ops.Dequantize),
    "ZEROS_LIKE",
} - {"PRELU"}
_COMPARISONS = _ops(ops.Equal, ops.NotEqual, ops.Greater, ops.GreaterEqual, ops.Less, ops.LessEqual)
_BROADCASTING = _ops(ops.Binary, ops.Bitwise, ops.Bounded, ops.NotEqual)
_ONE_DTYPE = (*_BROADCASTING, "ADD_N", "CONCATENATION", "PACK")
_TWO_INPUTS = (
    *_ops(ops.Reduce, ops.Product, ops.Expand, ops.Fill, ops.Gather, ops.Tile, ops.Transpose),
    *("BATCH_MATMUL", "EXPAND_DIMS", "GATHER_ND", "MIRROR_PAD", "PAD", "PRELU", "SPLIT"),
    *("ARG_MAX", "ARG_MIN", "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"),
)
_INPUT_COUNTS: dict[str, tuple[int, ...]] = {
    **dict.fromkeys((*_SAME_SHAPE, "SHAPE", "RANK", "SQUEEZE", "QUANTIZE", "UNPACK"), (1,)),
    **dict.fromkeys(("MAX_POOL_2D", "AVERAGE_POOL_2D"), (1,)),
    **dict.fromkeys((*_BROADCASTING, *_TWO_INPUTS), (2,)),
    **dict.fromkeys(("SELECT", "SELECT_V2", "SLICE", "RANGE", "SPLIT_V"), (3,)),
    **dict.fromkeys(("FULLY_CONNECTED", "CONV_2D", "CONV_3D", "DEPTHWISE_CONV_2D"), (2, 3)),
    "RESHAPE": (1, 2),
    "TRANSPOSE_CONV": (3, 4),
    "STRIDED_SLICE": (4,),
}
_FOR_FRACTIONS = (  # Whole numbers must be quantized.
    *("COS", "EXP", "LOG", "RSQRT", "SIN", "SQRT", "ELU", "GELU", "HARD_SWISH", "LEAKY_RELU"),
    *("LOGISTIC", "TANH", "SOFTMAX", "LOG_SOFTMAX"),
)
_TAKES_INDICES = (
    *_ops(ops.Reduce, ops.Reshape, ops.Transpose, ops.Unsqueeze, ops.Gather, ops.Tile, ops.Slice),
    "PAD",
)
# The schema's default for these is 0, which fails or, for a softmax, ignores the input.
_NEEDED_OPTIONS = ("beta", "stride_w", "stride_h", "stride_d", "filter_width", "filter_height")

# An output has the dtype of input 0, but for these.
_DTYPES = {
    **dict.fromkeys(_COMPARISONS, "bool"),
    **dict.fromkeys(("RANK", "SHAPE"), "int32"),
    **dict.fromkeys(("ARG_MAX", "ARG_MIN", "WHERE"), "int64"),
    **dict.fromkeys(("DEQUANTIZE", "RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL"), "float32"),
}
_DTYPE_OPTIONS = ("out_data_type", "out_type", "output_type")
_TYPED_BY_INPUT = {
    **dict.fromkeys(("SELECT", "SELECT_V2", "FILL", "SPLIT", "EMBEDDING_LOOKUP", "SCATTER_ND"), 1),
    **dict.fromkeys(("TRANSPOSE_CONV", "ONE_HOT", "SPARSE_TO_DENSE"), 2),
}
_UNIONS = {"builtinOptions": "BuiltinOptions", "builtinOptions2": "BuiltinOptions2"}
_SHARED_TABLES = {
    **dict.fromkeys(("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D"), "Pool2D"),
    **dict.fromkeys(("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD"), "Reducer"),
    **dict.fromkeys(("REDUCE_ANY", "REDUCE_ALL"), "Reducer"),
    "L2_NORMALIZATION": "L2Norm",
    "CONV_3D_TRANSPOSE": "Conv3D",
}


class TFLiteDialect(Dialect):
    table = TABLE

    def __init__(self, own_ops: frozenset[str]) -> None:
        self._own_ops = own_ops

    def encode(self, op: Op, facts: Facts) -> Node | None:
        match op:
            case ops.Where():
                return Node("SELECT_V2", [op.condition, op.a, op.b])
            case ops.Cast():
                return Node("CAST", [op.x], {"out_data_type": op.dtype.upper()})
            case ops.MatMul(
                node=Node(op="FULLY_CONNECTED") as node, transpose_a=False, transpose_b=True
            ):
                is_plain = op.alpha == op.beta == 1 and _is_plain_bias(op, facts)
                return _layer(node, [op.a, op.b, op.bias], op.activation) if is_plain else None
            case ops.MatMul(alpha=1, beta=1, activation=None) if not _is_layer(op.node):
                flags = {"adj_x": op.transpose_a, "adj_y": op.transpose_b}
                product = Node("BATCH_MATMUL", [op.a, op.b], flags)
                return product if op.bias is None else Node("ADD", [product, op.bias])
            case ops.Conv(node=Node() as node):
                operands = [node.inputs[0], op.kernel, op.x] if op.transposed else [op.x, op.kernel]
                return _layer(node, [*operands, op.bias], op.activation)
            case ops.Reshape(zero_copies=False):
                return Node("RESHAPE", [op.x, indices(op.shape)])
            case ops.Squeeze(axes=axes) if axes != ():
                return Node("SQUEEZE", [op.x], {"squeeze_dims": list(axes or ())})
            case ops.Unsqueeze(axes=(axis,)):
                return Node("EXPAND_DIMS", [op.x, indices(axis)])
            case ops.Transpose():
                return Node("TRANSPOSE", [op.x, indices(op.order)])
            case ops.BatchToSpace():
                return Node("BATCH_TO_SPACE_ND", [op.x, op.blocks, op.crops])
            case ops.Concat():
                return Node("CONCATENATION", op.parts, {"axis": op.axis})
            case ops.Shape(start=None, stop=None):
                return Node("SHAPE", [op.x], {"out_type": "INT32"})
            case ops.Reduce(axes=tuple() as axes) if axes:
                return Node(
                    self.spellings[type(op)], [op.x, indices(axes)], {"keep_dims": op.keep_dims}
                )
            case ops.Gelu():
                return Node("GELU", [op.x], {"approximate": op.approximate})
            case ops.Softmax(axis=-1):
                return Node("SOFTMAX", [op.x], {"beta": 1.0})
        return self.encode_plain(op)

    def describe(self, node: Node, facts: Facts) -> NodeSpec:
        defaults = default_options(node.op) | {"op_version": 1}
        attributes = {
            key: value
            for key, value in node.attributes.items()
            if key not in _ABOUT_THE_TENSOR
            and value is not None
            and (key not in defaults or key in _DTYPE_OPTIONS or defaults[key] != value)
        }
        is_known = node.op in builtin_codes() or node.op in self._own_ops or node.op == IDENTITY
        if not (is_known or node.op.startswith("CUSTOM:")):
            raise PassError(
                f"TFLite has no op {node.op!r}.{did_you_mean(node.op, builtin_codes())} "
                "Write a custom op as 'CUSTOM:name'."
            )
        types = [facts.type(tensor) for tensor in node.inputs if tensor]
        given = f"{node.op}({', '.join(map(str, types))})"
        count = max((port + 1 for port, tensor in enumerate(node.inputs) if tensor), default=0)
        allowed = _INPUT_COUNTS.get(node.op)
        if (allowed and (count != len(types) or count not in allowed)) or not (
            types or node.id != NONE
        ):
            raise PassError(f"{given} has the wrong number of inputs.")
        if node.op in _ONE_DTYPE and len({known.dtype for known in types} - {None}) > 1:
            raise PassError(f"{given} mixes types.")
        _check_dtypes(node.op, types, given)
        if missing := [k for k in _NEEDED_OPTIONS if k in defaults and k not in node.attributes]:
            raise PassError(f"{node.op} needs the attribute {missing[0]!r}, or it would be 0.")
        output = _output(node, types, facts) if types else TensorType()
        if node.op != "CAST":  # LiteRT reads its dtypes from the tensors, but the others' here.
            for key in defaults.keys() & {*_DTYPE_OPTIONS} - attributes.keys():
                attributes[key] = str(output.dtype).upper()
        count = attributes.get("num_splits") or attributes.get("num") or node.outputs
        if not output.shape and node.op != "CAST" and (op := self.decode(node, facts)):
            output = output.with_shape(plain_shape(op, facts))
        outputs = (output,) * count
        if node.op in ("TOPK_V2", "UNIQUE"):
            outputs = (output, TensorType(str(attributes.get("idx_out_type", "int32")).lower()))
        if node.id != NONE:
            _check_stored_outputs(node, outputs, facts)
            return NodeSpec(node.op, attributes)
        _check_options(node.op, attributes)
        return NodeSpec(node.op, attributes, outputs=outputs)


def _is_layer(node: Node | None) -> bool:
    return node is not None and node.op == "FULLY_CONNECTED"


def _is_plain_bias(op: ops.MatMul, facts: Facts) -> bool:
    """FULLY_CONNECTED does not broadcast: its bias has one number for each output."""
    if not isinstance(op.bias, Tensor):
        return True
    kernel = facts.type(op.b).shape if isinstance(op.b, Tensor) else op.b.shape
    return kernel is not None and facts.type(op.bias).shape == kernel[:1]


def _layer(node: Node, operands: list[ops.Operand], activation: str | None) -> Node:
    return Node(
        node.op, operands, {**node.attributes, "fused_activation_function": activation or "NONE"}
    )


def _check_dtypes(op: str, types: list[TensorType], given: str) -> None:
    first, *others = types or [TensorType()]
    if op.startswith("LOGICAL_") and first.dtype not in ("bool", None):
        raise PassError(f"{given} needs bool tensors.")
    if op in _FOR_FRACTIONS and first.dtype in ("bool", "int32", "int64", "string"):
        raise PassError(f"{given} needs a float or a quantized tensor.")
    if op in _TAKES_INDICES and any("int" not in (known.dtype or "int") for known in others):
        raise PassError(f"{given} needs whole numbers for all inputs but the first.")


def _check_stored_outputs(node: Node, outputs: tuple[TensorType, ...], facts: Facts) -> None:
    """A rewritten operator keeps its tensors, and so their number and dtype."""
    stored, output = facts.type(Tensor(node.id)).dtype, outputs[0].dtype if outputs else None
    is_certain = node.op in _DTYPES or node.op in _BROADCASTING or node.op in _SAME_SHAPE
    is_open = node.op == "CAST" and "out_data_type" not in node.attributes
    is_open |= node.op == "SOFTMAX" and stored == "int16" and output in ("int8", "uint8")
    if len(outputs) != node.outputs or (is_certain and not is_open and output != stored):
        raise PassError(
            f"{node.op} would give {', '.join(str(known.dtype) for known in outputs)} in place of "
            f"{stored}. In TFLite a rewrite keeps a node's outputs: add a new node instead."
        )


def _check_options(op: str, attributes: dict[str, Any]) -> None:
    operator = schema().OperatorT()
    try:
        change_options(operator, op, {k: v for k, v in attributes.items() if k != "op_version"}, op)
    except FormatError as error:
        raise PassError(str(error)) from error
    if subgraph_fields(operator.builtinOptions or operator.builtinOptions2):
        raise PassError(f"An edit cannot add a {op}, which runs a subgraph.")


def _output(node: Node, types: list[TensorType], facts: Facts) -> TensorType:
    like = types[min(_TYPED_BY_INPUT.get(node.op, 0), len(types) - 1)]
    chosen = [str(node.attributes[key]).lower() for key in _DTYPE_OPTIONS if key in node.attributes]
    dtype = next(iter(chosen), _DTYPES.get(node.op, like.dtype))
    output = replace(like, native=None, shape=None) if dtype == like.dtype else TensorType(dtype)
    if node.op in _SAME_SHAPE:
        return output.with_shape(like.shape)
    if node.op in _BROADCASTING:
        return output.with_shape(plain_shape(ops.Binary(*node.inputs[:2]), facts))
    return output


# Laying what a pass set on an operator over its options.


def change_options(
    operator: Table, new_op: str | None, values: Mapping[str, object], label: str
) -> None:
    """Change an operator, but not the options that it shares with the file's own."""
    if new_op is not None:
        _convert(operator, new_op)
    options = copy.copy(options_of(operator))
    fields = {snake_case(name): name for name in (vars(options) if options else ())}
    for key, value in values.items():
        if key == "custom_options" and isinstance(value, bytes | None):
            operator.customOptions = np.frombuffer(value or b"", np.uint8)
            operator.largeCustomOptionsOffset = operator.largeCustomOptionsSize = 0
        elif key in fields:
            _set(options, fields[key], value, label)
        else:
            raise FormatError(
                f"{label!r} has no option {key!r}.{did_you_mean(key, fields)} "
                f"It has: {', '.join(fields) or 'none'}."
            )
    for field in _UNIONS:
        if getattr(operator, field) is not None:
            setattr(operator, field, options)


@cache
def default_options(op: str) -> dict[str, object]:
    operator = schema().OperatorT()
    _convert(operator, op)
    return plain_fields(options_of(operator))


def _convert(operator: Table, op: str) -> None:
    """Move to the new op's own options, with the values that both have."""
    name = _SHARED_TABLES.get(op, op).replace("_", "").lower()
    own = _tables().get(name) if op in builtin_codes() else None
    if own is None:
        return
    field, code, kind = own
    before, options = options_of(operator), getattr(schema(), f"{kind}T")()
    for name in vars(options):
        setattr(options, name, getattr(before, name, getattr(options, name)))
    for union in _UNIONS:
        setattr(operator, union, options if union == field else None)
        setattr(operator, f"{union}Type", code if union == field else 0)


@cache
def _tables() -> dict[str, tuple[str, int, str]]:
    return {
        kind.removesuffix("Options").lower(): (field, code, kind)
        for field, union in _UNIONS.items()
        for code, kind in enum_names(union).items()
        if code
    }


def _set(options: Table, field: str, value: object, label: str) -> None:
    default = getattr(type(options)(), field)
    if isinstance(value, str) and field in ENUM_OF_FIELD:
        value = getattr(getattr(schema(), ENUM_OF_FIELD[field]), value, value)
    elif isinstance(value, np.ndarray):
        value = value.tolist()  # The builder would keep the array's own dtype.
    setattr(options, field, default if value is None else value)
    try:
        options.Pack(import_extra("flatbuffers", "tflite", "Saving a TFLite model").Builder())
    except (TypeError, ValueError, OverflowError, struct.error) as error:
        raise FormatError(
            f"The option {snake_case(field)!r} of {label!r} cannot hold {value!r:.100}. "
            "Give a value like the one that attributes() shows."
        ) from error
