"""ONNX's ops under one model's opsets: encoding meanings, and checking new nodes."""

from collections.abc import Mapping, Sequence
from numbers import Integral

import numpy as np
from onnx import NodeProto, defs

from graphlab import ops
from graphlab.backends.onnx.node_types import REFUSALS, infer_outputs
from graphlab.backends.onnx.op_table import table_at
from graphlab.backends.onnx.ops import has_kernel, schema_version, split_label, standard_domains
from graphlab.backends.onnx.values import DTYPE_CODES, encode_attribute
from graphlab.core.columns import NONE
from graphlab.core.graph import Tensor
from graphlab.core.meaning.dialect import Dialect, Facts, NodeSpec, optional
from graphlab.core.meaning.inferrer import Known, Memory, is_small
from graphlab.core.types import UNKNOWN, TensorType, type_of_array
from graphlab.ops import Node, Op
from graphlab.support.errors import PassError, did_you_mean
from graphlab.support.notes import Note

_FIRST_WITH_SLICE_INPUTS = 10
_FIRST_WITH_OPTIONAL_BIAS = 11
_FIRST_WITH_SOFTMAX_AXIS = 13
_FIRST_WITH_SPLIT_INPUT = 13
_FIRST_WITH_ALLOWZERO = 14
_FIRST_WITH_SHAPE_RANGE = 15
_END = np.iinfo(np.int64).max


class OnnxDialect(Dialect):
    reference_mark = "@"

    def __init__(self, opsets: Mapping[str, int], own_ops: frozenset[str]) -> None:
        self._opsets, self._own_ops = opsets, own_ops
        self.opset: int = opsets.get("", 0)
        self.table = table_at(self.opset)
        self._answers = Memory()

    def encode(self, op: Op, facts: Facts) -> Node | None:
        if node := _fused(op):
            self._require(node.op)
            return node
        node = self._encode(op, facts) if self.decoders else None
        return node if node and schema_version("", node.op, self.opset) else None

    def has_kernel(self, op: str, inputs: Sequence[TensorType | None]) -> bool:
        codes = tuple(DTYPE_CODES.get(known.dtype or "") if known else None for known in inputs)
        return has_kernel(op, self.opset, codes)

    def _require(self, name: str, domain: str = "") -> None:
        """Refuse an op that only a later opset has, and say which."""
        opset = self._opsets[domain]
        later = range(max(opset, 1), defs.onnx_opset_version() + 1)
        first = next((each for each in later if schema_version(domain, name, each)), opset)
        if first != opset:
            text = "ONNX has {op} from opset {first} on, and this model's opset is {opset}."
            text += "" if domain else " Run set_opset({first}) first."
            raise PassError(Note("later_opset", text, op=name, first=first, opset=opset))

    def _encode(self, op: Op, facts: Facts) -> Node | None:
        match op:
            case ops.Where():
                return Node("Where", [op.condition, op.a, op.b])
            case ops.Cast() if op.dtype in DTYPE_CODES:
                return Node("Cast", [op.x], {"to": DTYPE_CODES[op.dtype]})
            case ops.MatMul(activation=None):
                return self._matmul(op, facts)
            case ops.Conv(node=Node() as node, activation=None):
                return Node(node.op, [op.x, op.kernel, op.bias], node.attributes)
            case ops.BatchNorm(channel_axis=1, training=False):
                operands = [op.x, op.scale, op.offset, op.mean, op.variance]
                return Node("BatchNormalization", operands, {"epsilon": float(op.epsilon)})
            case ops.Reshape():
                return self._reshape(op, facts)
            case ops.Flatten():
                return Node("Flatten", [op.x], {"axis": op.axis})
            case ops.Squeeze(axes=None):
                return Node("Squeeze", [op.x])
            case ops.Squeeze(axes=axes) | ops.Unsqueeze(axes=axes) if axes:
                return self._with_axes(op, axes, {})
            case ops.Reduce(axes=axes) if axes != ():
                return self._with_axes(op, axes, {"keepdims": int(op.keep_dims)})
            case ops.Softmax() if op.axis == -1 or self.opset >= _FIRST_WITH_SOFTMAX_AXIS:
                return Node("Softmax", [op.x], {"axis": op.axis})
            case ops.Transpose():
                return Node("Transpose", [op.x], {"perm": list(op.order)})
            case ops.Concat():
                return Node("Concat", op.parts, {"axis": op.axis})
            case ops.Split(parts=tuple()) if self.opset >= _FIRST_WITH_SPLIT_INPUT:
                return Node("Split", [op.x, _indices(op.parts)], {"axis": op.axis})
            case ops.Split(parts=tuple(parts)):
                return Node("Split", [op.x], {"axis": op.axis, "split": list(parts)})
            case ops.Gather():
                return Node("Gather", [op.x, _indices(op.indices)], {"axis": op.axis})
            case ops.Slice():
                return self._slice(op)
            case ops.Expand():
                return Node("Expand", [op.x, _indices(op.shape)])
            case ops.Range():
                return Node("Range", [op.start, op.stop, op.step])
            case ops.Shape(start=None, stop=None):
                return Node("Shape", [op.x])
            case ops.Shape() if self.opset >= _FIRST_WITH_SHAPE_RANGE:
                return Node("Shape", [op.x], {"start": op.start, "end": op.stop})
        return self.encode_plain(op)

    def _with_axes(
        self,
        op: ops.Squeeze | ops.Unsqueeze | ops.Reduce,
        axes: tuple[int, ...] | None,
        attributes: dict[str, int],
    ) -> Node:
        """Older opsets take the axes as an attribute."""
        name = type(op).__name__
        if axes is None:
            return Node(name, [op.x], attributes)
        if "axes" in defs.get_schema(name, self.opset).attributes:
            return Node(name, [op.x], {**attributes, "axes": list(axes)})
        return Node(name, [op.x, _indices(axes)], attributes)

    def _matmul(self, op: ops.MatMul, facts: Facts) -> Node | None:
        attributes = {
            "transA": 1 if op.transpose_a else None,
            "transB": 1 if op.transpose_b else None,
            "alpha": None if op.alpha == 1 else float(op.alpha),
            "beta": None if op.beta == 1 else float(op.beta),
        }
        was_gemm = op.node is not None and op.node.op == "Gemm"
        fits_gemm = was_gemm or all(_is_float_matrix(operand, facts) for operand in (op.a, op.b))
        is_plain = all(value is None for value in attributes.values())
        if is_plain and (op.bias is None or not fits_gemm):
            product = Node("MatMul", [op.a, op.b])
            return product if op.bias is None else Node("Add", [product, op.bias])
        if fits_gemm and (op.bias is not None or self.opset >= _FIRST_WITH_OPTIONAL_BIAS):
            return Node("Gemm", [op.a, op.b, op.bias], attributes)
        return None

    def _reshape(self, op: ops.Reshape, facts: Facts) -> Node | None:
        shape = _indices(op.shape)
        value = facts.value(shape) if isinstance(shape, Tensor) else shape
        if op.zero_copies or (isinstance(value, np.ndarray) and value.all()):
            return Node("Reshape", [op.x, shape])
        has_allowzero = self.opset >= _FIRST_WITH_ALLOWZERO
        return Node("Reshape", [op.x, shape], {"allowzero": 1}) if has_allowzero else None

    def _slice(self, op: ops.Slice) -> Node | None:
        parts = [part for part in op.index if isinstance(part, slice) and (part.step or 1) > 0]
        if len(parts) != len(op.index) or self.opset < _FIRST_WITH_SLICE_INPUTS:
            return None
        bounds = [
            (part.start or 0, _END if part.stop is None else part.stop, axis, part.step or 1)
            for axis, part in enumerate(parts)
            if part != slice(None)
        ] or [(0, _END, 0, 1)]
        return Node("Slice", [op.x, *map(_indices, zip(*bounds, strict=True))])

    def describe(self, node: Node, facts: Facts) -> NodeSpec:
        domain, name = split_label(node.op)
        attributes = {k: v for k, v in node.attributes.items() if v is not None and k != "_domain"}
        if not schema_version(domain, name, self._opsets.get(domain)):
            is_standard = domain in standard_domains().values()
            is_own = node.id != NONE and node.op in self._own_ops
            if is_own or not is_standard or (domain and domain in self._opsets):
                return NodeSpec(node.op, attributes, outputs=(UNKNOWN,) * node.outputs)
            if domain in self._opsets:
                self._require(name, domain)
            raise PassError(
                f"ONNX has no op {node.op!r} at this model's opset."
                f"{did_you_mean(name, standard_domains())} "
                "Write an op of another domain as 'domain::Op'."
            )
        schema = defs.get_schema(name, self._opsets[domain], domain)
        if any(declared.type in _BODIES for declared in schema.attributes.values()):
            if node.id == NONE:
                raise PassError(f"An edit cannot add a {name}, which needs a body.")
            return NodeSpec(node.op, attributes, outputs=(UNKNOWN,) * node.outputs)
        for key, value in attributes.items():
            if key in schema.attributes and schema.attributes[key].type in _FLOATS:
                attributes[key] = _as_floats(value)
        if node.id != NONE and self.is_left_to_call(node):  # Only a call says what it gives.
            return NodeSpec(node.op, attributes, outputs=(UNKNOWN,) * node.outputs)
        proto = NodeProto(op_type=name, domain=domain)
        proto.attribute.extend(encode_attribute(key, value) for key, value in attributes.items())
        count = max(node.outputs, schema.min_output, _parts(node, facts) if name == "Split" else 1)
        inputs = [None if tensor is None else _known(tensor, facts) for tensor in node.inputs]
        return NodeSpec(node.op, attributes, outputs=self._outputs(proto, inputs, count))

    def _outputs(
        self, proto: NodeProto, inputs: Sequence[Known | None], count: int
    ) -> tuple[TensorType, ...]:
        """A rule asks the same for each repeat of a layer, so the answers are kept."""
        question = proto.SerializeToString(), count, *[each and each.key for each in inputs]
        if (found := self._answers.get(question)) is None:
            types = [each.type if each else None for each in inputs]
            values = [each.value if each else None for each in inputs]
            try:
                found = infer_outputs(proto, self._opsets, types, values, count)
            except REFUSALS as error:
                given = ", ".join(map(str, types))
                cause = " ".join(str(error).split())[:300]
                raise PassError(f"ONNX refuses {proto.op_type}({given}): {cause}") from error
            self._answers.forget_if_full()
            self._answers[question] = found
        return found


def _known(tensor: Tensor, facts: Facts) -> Known:
    known = facts.type(tensor)
    return Known(known, facts.value(tensor) if is_small(known) else None)


_FLOATS = (defs.OpSchema.AttrType.FLOAT, defs.OpSchema.AttrType.FLOATS)
_BODIES = (defs.OpSchema.AttrType.GRAPH, defs.OpSchema.AttrType.GRAPHS)


def _fused(op: Op) -> Node | None:
    match op:
        case ops.Gelu():
            return Node("Gelu", [op.x], {"approximate": "tanh" if op.approximate else None})
        case ops.LayerNorm():
            settings = {"axis": op.axis, "epsilon": op.epsilon}
            return Node("LayerNormalization", [op.x, op.scale, op.offset], settings)
        case ops.RMSNorm():
            settings = {"axis": op.axis, "epsilon": op.epsilon}
            return Node("RMSNormalization", [op.x, op.scale], settings)
        case ops.RotaryEmbedding():
            attributes = {
                "interleaved": int(op.interleaved) or None,
                "num_heads": op.heads,
                "rotary_embedding_dim": op.features,
            }
            return Node("RotaryEmbedding", [op.x, op.cos, op.sin, op.positions], attributes)
        case ops.Attention():
            operands = [op.query, op.key, op.value, op.mask, op.past_key, op.past_value]
            heads = {"q_num_heads": op.heads, "kv_num_heads": op.key_heads}
            others = {"scale": op.scale, "is_causal": int(op.causal) or None}
            return Node("Attention", operands, heads | others, outputs=3 if op.past_key else 1)
    return None


def _as_floats(value: object) -> object:
    if isinstance(value, list | tuple) and any(isinstance(item, Integral) for item in value):
        return list(map(_as_floats, value))
    return float(value) if isinstance(value, Integral) else value


def _is_float_matrix(operand: ops.Operand, facts: Facts) -> bool:
    """The standard allows Gemm on integers too, but runtimes have no kernel for that."""
    if isinstance(operand, Op | Node):
        return False
    known = (
        facts.type(operand) if isinstance(operand, Tensor) else type_of_array(np.asarray(operand))
    )
    return known.rank == 2 and known.dtype in ("float16", "float32", "float64")


def _parts(split: Node, facts: Facts) -> int:
    if sizes := optional(split, 1):
        return facts.type(sizes).elements or 1
    return int(split.attributes.get("num_outputs") or len(split.attributes.get("split", "1")))


def _indices(operand: ops.Operand) -> ops.Operand:
    is_literal = not isinstance(operand, Tensor | Op | Node)
    return np.asarray(operand, np.int64) if is_literal else operand
