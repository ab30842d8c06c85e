"""Writing meanings as ATen's ops, and checking new nodes against their signatures."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np

from graphlab import ops
from graphlab.backends.torch.op_table import TABLE, arguments_of
from graphlab.backends.torch.schemas import Schema, base_name, known_ops, schema_of
from graphlab.backends.torch.traits import RESHAPE, node_traits
from graphlab.backends.torch.values import DTYPE_CODES, InputRef, encode, ports_in
from graphlab.core.columns import NONE
from graphlab.core.graph import Tensor
from graphlab.core.meaning.dialect import Dialect, Facts, NodeSpec, like
from graphlab.core.meaning.shapes import plain_shape
from graphlab.core.traits import Trait
from graphlab.core.types import UNKNOWN, TensorType, type_of_array
from graphlab.ops import Node, Op, Operand
from graphlab.support.errors import PassError, did_you_mean, listing

_TESTS = (ops.Equal, ops.Greater, ops.GreaterEqual, ops.Less, ops.LessEqual, ops.IsNaN)
_TAKE_NUMBERS = (ops.Add, ops.Sub, ops.Mul, ops.Div)
_END = np.iinfo(np.int64).max


class TorchDialect(Dialect):
    def __init__(self, own_ops: Iterable[str], devices: Iterable[str]) -> None:
        """An op that writes in place is drawn and counted as its functional twin."""
        self.table, self._own_ops = dict(TABLE), frozenset(own_ops)
        for op in self._own_ops - TABLE.keys():
            if twin := TABLE.get(op.replace("_.", ".", 1)):
                self.table[op] = twin._replace(is_exact=False)
            elif (schema := schema_of(op)) and schema.is_pointwise:
                self.table[op] = like(ops.Elementwise)
        self._is_on_one_device = len(set(devices) - {""}) <= 1

    def decode(self, node: Node, facts: Facts) -> Op | None:
        op = super().decode(node, facts)
        may_move = node.attributes.get("device") is not None or "other" in node.attributes
        return None if isinstance(op, ops.Cast) and may_move and not self._is_on_one_device else op

    def encode(self, op: Op, facts: Facts) -> Node | None:
        match op:
            case ops.Gelu():
                return _call("gelu", op.x, approximate="tanh" if op.approximate else None)
            case ops.Unary() | ops.Binary():
                return self._elementwise(op, facts)
            case ops.Where():
                return _call("where.self", op.condition, op.a, op.b)
            case ops.Cast() if op.dtype in DTYPE_CODES:
                return _call("to.dtype", op.x, op.dtype)
            case ops.MatMul(activation=None):
                return _matmul(op, facts)
            case ops.Conv(node=Node() as node, activation=None):
                changed = {"input": op.x, "weight": op.kernel, "bias": op.bias}
                return _call(node.op, **(_given(node) | changed))
            case ops.BatchNorm(channel_axis=1, training=False):
                scale, offset = (_unless_only(x, n) for x, n in ((op.scale, 1), (op.offset, 0)))
                operands = op.x, scale, offset, op.mean, op.variance
                return _call("batch_norm", *operands, False, 0.1, float(op.epsilon), True)
            case ops.LayerNorm() | ops.RMSNorm():
                return _norm(op, facts)
            case ops.Attention(past_key=None, past_value=None, heads=None):
                return _attention(op, facts)
            case ops.Softmax():
                return _call("softmax.int", op.x, op.axis)
            case ops.Reduce() if type(op) in self.spellings and op.axes != ():
                return _call(self.spellings[type(op)], op.x, list(op.axes or ()), op.keep_dims)
        return _movement(op, facts)

    def _elementwise(self, op: ops.Unary | ops.Binary, facts: Facts) -> Node | None:
        if (node := self.encode_plain(op)) is None or not isinstance(op, ops.Binary):
            return node
        if isinstance(op, ops.Div) and "float" not in (_type(op.a, facts).dtype or "float"):
            return None  # ATen's would give floats.
        if _is_literal(op.b) and np.ndim(op.b) == 0 and isinstance(op, (*_TAKE_NUMBERS, ops.Pow)):
            name = "aten.pow.Tensor_Scalar" if isinstance(op, ops.Pow) else node.op
            second = "exponent" if isinstance(op, ops.Pow) else "other"
            return Node(name, [op.a], {second: np.asarray(op.b).item()})
        return node

    def check_names(self, op: str, attributes: Iterable[str]) -> None:
        if (schema := schema_of(op)) is None:
            return
        for name in attributes:
            if name not in (known := schema.parameters):
                raise PassError(
                    f"{op} has no argument {name!r}.{did_you_mean(name, known)} "
                    f"It has: {', '.join(known)}."
                )

    def describe(self, node: Node, facts: Facts) -> NodeSpec:
        is_of_file = node.id != NONE and node.op in self._own_ops
        if (schema := schema_of(node.op)) is None:
            if is_of_file:
                return NodeSpec(node.op, node.attributes, outputs=(UNKNOWN,) * node.outputs)
            raise PassError(
                f"PyTorch has no op {node.op!r} that an edit can add."
                f"{did_you_mean(node.op, known_ops())} Name one as in 'aten.add.Tensor'."
            )
        if node.id == NONE:
            self.check_names(node.op, node.attributes)
        node = replace(node, attributes=_completed(node, schema))
        if node_traits(node.op, node.attributes) & Trait.IN_PLACE and not is_of_file:
            raise PassError(f"An edit cannot add {node.op}, which writes in place.")
        if node.id == NONE and not all("Tensor" in returned for returned in schema.returns):
            raise PassError(f"An edit cannot add {node.op}, which gives a number and no tensor.")
        return NodeSpec(node.op, node.attributes, outputs=self.infer(node, facts))

    def infer(self, node: Node, facts: Facts) -> tuple[TensorType, ...]:
        """Return what follows for a node's outputs from its meaning, if it has one."""
        schema = schema_of(node.op)
        outputs = [UNKNOWN] * max(node.outputs, len(schema.returns) if schema else 0)
        types = [facts.type(tensor) for tensor in node.inputs if tensor is not None]
        dtypes = {known.dtype for known in types}
        if node_traits(node.op, node.attributes) & Trait.IDENTITY:
            return (types[0],)
        if (op := self.decode(replace(node, id=NONE), facts)) is not None:
            first = types[isinstance(op, ops.Where) and len(types) > 1] if types else UNKNOWN
            dtype = op.dtype if isinstance(op, ops.Cast) else first.dtype
            if isinstance(op, ops.Measure):
                return (TensorType("int64", ()),)
            if isinstance(op, ops.Fill):
                dtype = node.attributes.get("dtype")
            outputs[0] = TensorType(
                "bool" if isinstance(op, _TESTS) else dtype, plain_shape(op, facts)
            )
        elif schema and schema.is_pointwise and types and len(outputs) == 1:
            parts = [tensor for tensor in node.inputs if tensor is not None]
            keeps_dtype = len(dtypes) == 1 and _gives_floats(node.op, types[0])
            outputs[0] = TensorType(
                types[0].dtype if keeps_dtype else None, plain_shape(ops.AddN(parts), facts)
            )
        return tuple(outputs)


def _gives_floats(op: str, given: TensorType) -> bool:
    name = base_name(op)
    is_test = name.startswith(("is", "logical_")) or name in ("ne", "signbit")
    return "float" in (given.dtype or "") and not is_test


def _completed(node: Node, schema: Schema) -> dict[str, Any]:
    """Give the inputs that no argument names to the op's tensor arguments, in their order."""
    parameters = schema.parameters
    given = {name: value for name, value in node.attributes.items() if name in parameters}
    named = set(ports_in(given))
    free = [
        InputRef(n) if x is not None else None for n, x in enumerate(node.inputs) if n not in named
    ]
    for name, parameter in parameters.items():
        if name in given:
            continue
        if not (parameter.takes_tensors and free):
            if parameter.type.startswith("Optional") and not parameter.is_optional:
                given[name] = None
        elif parameter.type.startswith("List"):
            given[name], free = free, []
        else:
            given[name] = free.pop(0)
    missing = [name for name, each in parameters.items() if not (each.is_optional or name in given)]
    if any(free) or missing or max(named, default=-1) >= len(node.inputs):
        lacks = f" It lacks {listing(missing)}." if missing else ""
        raise PassError(
            f"{node.op} takes ({', '.join(parameters)}), which {len(node.inputs)} inputs and "
            f"these attributes do not fit.{lacks}"
        )
    for name, value in given.items():
        if not [*ports_in(value)]:  # What cannot be saved is refused now.
            encode(value, lambda named: named.stored, parameters[name].type)
    return {name: given[name] for name in parameters if name in given}


def _is_literal(operand: Operand) -> bool:
    return not isinstance(operand, Tensor | Op | Node | None)


def _type(operand: Operand, facts: Facts) -> TensorType:
    if isinstance(operand, Tensor):
        return facts.type(operand)
    return type_of_array(np.asarray(operand)) if _is_literal(operand) else UNKNOWN


def _unless_only(operand: Operand, number: int) -> Operand | None:
    """A norm's scale of 1, or offset of 0, is left out."""
    return None if _is_literal(operand) and np.ndim(operand) == 0 and operand == number else operand


def _given(node: Node) -> dict[str, Any]:
    return {name: value for name, value in arguments_of(node).items() if name in node.attributes}


def _call(name: str, /, *positional: Any, **named: Any) -> Node:
    """Describe a call whose operands stand among its arguments."""
    op = name if name.startswith("aten.") else f"aten.{name}" + ("" if "." in name else ".default")
    schema, inputs, ports = schema_of(op), [], count()
    assert schema is not None

    def placed(value: Any, takes_tensors: bool) -> Any:
        if isinstance(value, list):
            return [placed(item, takes_tensors) for item in value]
        if isinstance(value, Tensor) or (takes_tensors and value is not None):
            inputs.append(value)
            return InputRef(next(ports), is_scalar=not takes_tensors)
        return value

    given: Mapping[str, Any] = dict(zip(schema.parameters, positional, strict=False)) | named
    attributes = {
        key: placed(given[key], parameter.takes_tensors)
        for key, parameter in schema.parameters.items()
        if given.get(key) is not None
    }
    return Node(op, inputs, attributes)


def _matmul(op: ops.MatMul, facts: Facts) -> Node | None:
    a, b, bias = (_type(operand, facts) for operand in (op.a, op.b, op.bias))
    is_plain = op.alpha == 1 and (op.beta == 1 or op.bias is None)
    if op.transpose_a or (op.transpose_b and not (b.rank == 2 and is_plain)):
        return None
    if op.transpose_b:
        if op.bias is None or bias.shape == (b.shape or ())[:1]:
            return _call("linear", op.a, op.b, op.bias)
        return _call("add.Tensor", _call("linear", op.a, op.b), op.bias)
    if op.bias is not None and a.rank == b.rank == 2 and (bias.rank or 0) <= 2:
        factors = {name: getattr(op, name) for name in ("alpha", "beta") if getattr(op, name) != 1}
        return _call("addmm", op.bias, op.a, op.b, **factors)
    product = _call("matmul", op.a, op.b)
    if not is_plain:
        return None
    return product if op.bias is None else _call("add.Tensor", product, op.bias)


def _norm(op: ops.LayerNorm | ops.RMSNorm, facts: Facts) -> Node | None:
    """Its scale and offset must have the very shape of the axes that it runs over."""
    x, scale = _type(op.x, facts), _unless_only(op.scale, 1)
    offset = _unless_only(op.offset, 0) if isinstance(op, ops.LayerNorm) else None
    given = [_type(operand, facts) for operand in (scale, offset) if operand is not None]
    sizes = x.shape[op.axis :] if x.shape else given[0].shape if given and op.axis == -1 else None
    if not sizes or not all(isinstance(size, int) for size in sizes):
        return None
    if any(each.shape != sizes or (x.dtype and each.dtype != x.dtype) for each in given):
        return None
    name = "layer_norm" if isinstance(op, ops.LayerNorm) else "rms_norm"
    return _call(name, op.x, list(sizes), scale, bias=offset, eps=float(op.epsilon))


def _attention(op: ops.Attention, facts: Facts) -> Node | None:
    query, key, mask = (_type(operand, facts) for operand in (op.query, op.key, op.mask))
    if op.mask is not None and (op.causal or mask.rank in (0, 1)):
        return None
    has_same_heads = query.shape and key.shape and query.shape[1:2] == key.shape[1:2]
    return _call(
        "scaled_dot_product_attention",
        *(op.query, op.key, op.value, op.mask),
        is_causal=op.causal or None,
        scale=op.scale,
        enable_gqa=None if has_same_heads else True,
    )


def _numbers(operand: Operand, facts: Facts) -> list[int] | None:
    value = facts.value(operand) if isinstance(operand, Tensor) else operand
    sizes = np.asarray(value).tolist() if _is_literal(value) else None
    return sizes if isinstance(sizes, list) and all(isinstance(n, int) for n in sizes) else None


def _movement(op: Op, facts: Facts) -> Node | None:
    match op:
        case ops.Reshape():
            if (sizes := _numbers(op.shape, facts)) is not None:
                return None if op.zero_copies and 0 in sizes else _call(RESHAPE, op.x, sizes)
            stored = arguments_of(op.node) if op.node else {}
            if _is_literal(op.shape) and (target := stored.get("size") or stored.get("shape")):
                is_same = [n if isinstance(n, int) else None for n in target] == list(op.shape)
                return _call(RESHAPE, op.x, target) if is_same else None
        case ops.Squeeze(axes=None):
            return _call("squeeze", op.x)
        case ops.Squeeze(axes=axes) if axes:
            return _call("squeeze.dims", op.x, list(axes))
        case ops.Unsqueeze(axes=(axis,)):
            return _call("unsqueeze", op.x, axis)
        case ops.Transpose():
            return _call("permute", op.x, [int(axis) for axis in op.order])
        case ops.Concat() | ops.Stack():
            return _call("cat" if isinstance(op, ops.Concat) else "stack", list(op.parts), op.axis)
        case ops.Slice():
            match [(axis, part) for axis, part in enumerate(op.index) if part != slice(None)]:
                case [(axis, int(index))]:
                    return _call("select.int", op.x, axis, index)
                case [(axis, slice() as part)] if (part.step or 1) > 0:
                    stop = _END if part.stop is None else part.stop
                    return _call("slice.Tensor", op.x, axis, part.start or 0, stop, part.step)
    return None
