"""What each of ATen's ops means.

A meaning's operands have one dtype, so a node that promotes one of them has none.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphlab import ops
from graphlab.backends.torch.schemas import with_defaults
from graphlab.backends.torch.values import InputRef, ports_in, replace_ports
from graphlab.core.graph import Tensor
from graphlab.core.meaning.dialect import Facts, Fields, NotPlainError, Row, like, means, op_table
from graphlab.core.types import UNKNOWN, Array, Shape, TensorType, numpy_dtype
from graphlab.ops import Node
from graphlab.ops import counting as count
from graphlab.ops.counting import Operands

_Fields = Sequence[Any]


def arguments_of(node: Node) -> dict[str, Any]:
    """Return all of a node's arguments, with its tensors in their places."""
    given = with_defaults(node.op, node.attributes)
    return {name: replace_ports(value, node.inputs.__getitem__) for name, value in given.items()}


class _Call:
    """A node that is being decoded. `x` is its first argument."""

    def __init__(self, node: Node, facts: Facts) -> None:
        self.node, self.type, self.arguments = node, facts.type, arguments_of(node)
        self.x = next(iter(self.arguments.values()))

    def __getitem__(self, name: str) -> Any:
        return self.arguments[name]

    def setting(self, name: str) -> Any:
        """Return an argument that must be known before the program runs, or None if it has none."""
        _require(not [*ports_in(self.node.attributes.get(name))])
        return self.arguments.get(name)

    @property
    def result(self) -> TensorType:
        return UNKNOWN if self.node.id < 0 else self.type(Tensor(self.node.id))

    @property
    def shape(self) -> Shape:
        if (shape := self.type(self.x).shape) is None:
            raise NotPlainError
        return shape

    def axis(self, number: int) -> int:
        return range(len(self.shape))[number]

    def operands(self, *names: str) -> list[Any]:
        """Return tensors of one dtype, and numbers as arrays that leave it as it is."""
        given = [self.node.attributes.get(name) for name in names]
        _require(not any(isinstance(each, InputRef) and each.is_scalar for each in given))
        values = [self[name] for name in names]
        (dtype,) = {self.type(each).dtype for each in values if isinstance(each, Tensor)}
        return [v if isinstance(v, Tensor | None) else _number(v, dtype) for v in values]


def _require(condition: object) -> None:
    if not condition:
        raise NotPlainError


def _is_float(dtype: str | None) -> bool:
    return "float" in (dtype or "")


def _number(value: object, dtype: str | None) -> Array:
    """Beside a 16-bit float, PyTorch computes with a float32."""
    _require(isinstance(value, int | float) and dtype is not None)
    if _is_float(dtype):
        with np.errstate(over="ignore"):
            return np.array(value, "float64" if dtype == "float64" else "float32")
    _require(isinstance(value, bool if dtype == "bool" else int))
    array = np.array(value).astype(numpy_dtype(dtype))
    _require(array.dtype.kind in "biu" and array == value)
    return array


def _of(decode: Callable[[_Call], _Fields]) -> Fields:
    return lambda node, facts: decode(_Call(node, facts))


def _means(meaning: type[ops.Op], decode: Callable[[_Call], _Fields], **options: Any) -> Row:
    return means(meaning, _of(decode), **options)


def _float_only(call: _Call) -> _Fields:
    _require(_is_float(call.type(call.x).dtype))
    return [call.x]


def _bool_only(call: _Call) -> _Fields:
    operands = call.operands(*call.arguments)
    _require(call.type(call.x).dtype == "bool")
    return operands


def _binary(call: _Call) -> _Fields:
    _require(call.setting("alpha") in (None, 1) and isinstance(call.x, Tensor))
    _require(call.type(call.x).dtype != "bool")
    return call.operands(*[*call.arguments][:2])


def _quotient(call: _Call) -> _Fields:
    _float_only(call)
    return _binary(call)


def _cast(call: _Call) -> _Fields:
    _require(call.setting("memory_format") in (None, "preserve") and not call.setting("copy"))
    _require(call.setting("layout") in (None, "strided") and not call.setting("pin_memory"))
    like_this = call.arguments.get("other", call.x)
    return call.x, str(call.setting("dtype") or call.type(like_this).dtype or "")


def _linear(call: _Call) -> _Fields:
    _require(call.type(call["weight"]).rank == 2)
    return *call.operands("input", "weight", "bias"), False, True


def _addmm(call: _Call) -> _Fields:
    _require(call.setting("beta") != 0)  # Then not even a NaN in the bias counts.
    factors = (float(call.setting(name)) for name in ("alpha", "beta"))
    return *call.operands("mat1", "mat2", "self"), False, False, *factors


def _conv(call: _Call) -> _Fields:
    operands = call.operands("input", "weight", "bias")
    channel_axis = 1 if len(call.shape) == call.type(call["weight"]).rank else 0  # Or no batch.
    if "transpose" in call.node.op or call.setting("transposed"):
        return *operands, channel_axis, (1,), True, call.setting("groups")
    return *operands, channel_axis, (0,)


def _batch_norm(call: _Call) -> _Fields:
    scale, offset = call["weight"] or np.array(1.0), call["bias"] or np.array(0.0)
    mean, variance = (call.arguments.get(f"running_{part}") for part in ("mean", "var"))
    training = bool(call.setting("training")) or mean is None
    return call.x, scale, offset, mean, variance, call.setting("eps"), 1, training


def _norm(call: _Call) -> _Fields:
    dtype, epsilon = call.type(call.x).dtype, call.setting("eps")
    if epsilon is None:
        _require(dtype in ("float32", "float64"))
        epsilon = float(np.finfo(str(dtype)).eps)
    x, scale, *offset = call.operands("input", "weight", *{"bias"} & call.arguments.keys())
    return x, scale or _number(1, dtype), *offset, -len(call["normalized_shape"]), epsilon


def _attention(call: _Call) -> _Fields:
    operands = call.operands("query", "key", "value")
    _require(call.setting("dropout_p") == 0 and all(call.type(x).rank == 4 for x in operands))
    return (
        *operands,
        call["attn_mask"],
        None,
        None,
        call.setting("scale"),
        call.setting("is_causal"),
    )


def _attention_flops(node: Operands) -> int:
    return 2 * node.input(1)[-2] * (node.read(0) + node.written())


def _softmax(call: _Call) -> _Fields:
    _require(call.setting("dtype") in (None, call.type(call.x).dtype))
    _require(not call.setting("half_to_float"))
    return call.x, call.setting("dim")


def _reduce(call: _Call) -> _Fields:
    _require(call.setting("dtype") is None)
    axes = tuple(call.setting("dim") or ()) or None
    return *_float_only(call), axes, bool(call.setting("keepdim"))


def _sizes(listed: Sequence[Any]) -> Array:
    """A size that only a run tells is None."""
    sizes = [size if isinstance(size, int) else None for size in listed]
    return np.array(sizes, object if None in sizes else np.int64)


def _reshape(call: _Call) -> _Fields:
    return call.x, _sizes(call["size" if "size" in call.arguments else "shape"])


def _to_result_shape(call: _Call) -> _Fields:
    if call.result.shape is None:
        raise NotPlainError
    return call.x, _sizes(call.result.shape)


def _squeeze(call: _Call) -> _Fields:
    """It passes over an axis that is not 1."""
    named = call.setting("dim")
    axes = range(len(call.shape)) if named is None else map(call.axis, np.atleast_1d(named))
    sizes = {axis: call.shape[axis] for axis in axes}
    _require(all(isinstance(size, int) for size in sizes.values()))
    return call.x, tuple(axis for axis, size in sizes.items() if size == 1)


def _transpose(call: _Call) -> _Fields:
    order = list(range(len(call.shape)))
    if "dim0" not in call.arguments:
        return call.x, tuple(order[::-1])
    first, second = call.setting("dim0"), call.setting("dim1")
    order[first], order[second] = order[second], order[first]
    return call.x, tuple(order)


def _joined(call: _Call) -> _Fields:
    """cat passes over a vector of size 0, whatever the rank of the other parts."""
    parts = call.x
    dtypes = {call.type(part).dtype for part in parts}
    if call.node.op != "aten.stack.default":
        parts = [part for part in parts if call.type(part).shape != (0,)] or parts
    _require(len(dtypes) == 1 or {call.type(part).dtype for part in parts} == {call.result.dtype})
    return parts, call.setting("dim")


def _slice(call: _Call) -> _Fields:
    axis, shape = call.axis(call.setting("dim")), call.result.shape
    if shape is not None and shape[axis] is not None and shape[axis] == call.shape[axis]:
        part = slice(None)
    else:
        part = slice(*map(call.setting, ("start", "end", "step")))
    return call.x, (*[slice(None)] * axis, part)


def _select(call: _Call) -> _Fields:
    return call.x, (*[slice(None)] * call.axis(call.setting("dim")), call.setting("index"))


def _expand(call: _Call) -> _Fields:
    return call.x, _sizes([1 if size == -1 else size for size in call["size"]])


def _fill(number: int | None = None) -> Callable[[_Call], _Fields]:
    def decode(call: _Call) -> _Fields:
        value = call.setting("fill_value") if number is None else number
        dtype = call.setting("dtype") or call.result.dtype
        return _sizes(call["size"]), _number(bool(value) if dtype == "bool" else value, dtype)

    return decode


def _size_of_axis(call: _Call) -> _Fields:
    """It gives a number, where other formats give a vector of one."""
    axis = call.axis(call.setting("dim"))
    return call.x, axis, axis + 1


def _window(rank: int) -> count.Formula:
    """One size stands for all axes."""
    return count.pooling(lambda node: (node.attributes["kernel_size"] * rank)[:rank])


def _recurrent_flops(node: Operands) -> int:
    weights = map(node.input, ports_in(node.attributes["params"]))
    steps = count.without_axis(node.input(0), -1)
    return 2 * steps * sum(math.prod(shape) for shape in weights if len(shape) == 2)


def _product_of(first: int) -> count.Formula:
    return lambda node: 2 * node.written() * node.input(first)[-1]


def _aten(names: str) -> str:
    """Spell out ops that are given without their namespace, and without the overload "default"."""
    return " ".join(f"aten.{name}" + ("" if "." in name else ".default") for name in names.split())


def _nothing(count: int) -> Fields:
    return lambda node, facts: [None] * count


_ON_FLOATS = "Floor Sqrt Rsqrt Reciprocal Exp Log Sin Cos Erf Sigmoid Tanh Silu Square Abs"
_COMPARISONS = {
    "eq": ops.Equal,
    "gt": ops.Greater,
    "ge": ops.GreaterEqual,
    "lt": ops.Less,
    "le": ops.LessEqual,
}
_ATEN = {
    # Element by element. The dialect adds the others that PyTorch tags as pointwise.
    **{name.lower(): _means(getattr(ops, name), _float_only) for name in _ON_FLOATS.split()},
    **{f"{n}.Tensor {n}.Scalar": _means(meaning, _binary) for n, meaning in _COMPARISONS.items()},
    "neg": means(ops.Neg),
    "relu": means(ops.Relu),
    "isnan": means(ops.IsNaN),
    "gelu": _means(ops.Gelu, lambda call: (call.x, call.setting("approximate") == "tanh")),
    "add.Tensor add.Scalar": _means(ops.Add, _binary),
    "sub.Tensor sub.Scalar": _means(ops.Sub, _binary),
    "mul.Tensor mul.Scalar": _means(ops.Mul, _binary),
    "div.Tensor div.Scalar": _means(ops.Div, _quotient),
    "pow.Tensor_Tensor pow.Tensor_Scalar": _means(ops.Pow, _binary),
    "maximum": _means(ops.Maximum, _binary),
    "minimum": _means(ops.Minimum, _binary),
    "logical_not bitwise_not": _means(ops.Not, _bool_only),
    "logical_and bitwise_and.Tensor __and__.Tensor": _means(ops.And, _bool_only),
    "logical_or bitwise_or.Tensor __or__.Tensor": _means(ops.Or, _bool_only),
    "where.self where.ScalarSelf where.ScalarOther": _means(
        ops.Where, lambda call: (call.x, *call.operands("self", "other"))
    ),
    "to.dtype to.device to.dtype_layout to.other _to_copy type_as": _means(ops.Cast, _cast),
    "clamp clamp.Tensor clamp_min clamp_max clip clip.Tensor": like(ops.Bounded),
    "fmod.Scalar fmod.Tensor remainder.Scalar remainder.Tensor": like(ops.Remainder),
    "bitwise_and.Scalar bitwise_or.Scalar bitwise_xor.Scalar bitwise_xor.Tensor __and__.Scalar "
    "bitwise_left_shift.Tensor bitwise_left_shift.Tensor_Scalar __lshift__.Scalar "
    "__lshift__.Tensor bitwise_right_shift.Tensor bitwise_right_shift.Tensor_Scalar "
    "__rshift__.Scalar __rshift__.Tensor floor_divide": like(ops.Bitwise),
    "fake_quantize_per_tensor_affine fake_quantize_per_tensor_affine.tensor_qparams "
    "fake_quantize_per_channel_affine": like(ops.FakeQuantize),
    "ne.Tensor ne.Scalar": like(ops.NotEqual),
    "celu elu glu hardsigmoid hardswish hardtanh leaky_relu log_sigmoid mish prelu relu6 selu "
    "softplus threshold _prelu_kernel": like(ops.Activation),
    "where.Scalar masked_fill.Scalar masked_fill.Tensor cumsum cumprod rsub.Scalar "
    "rsub.Tensor __xor__.Tensor min.other max.other isfinite isclose rand rand_like randn "
    "randn_like randint randint.low bernoulli native_dropout dropout": like(ops.Elementwise),
    # Layers
    "matmul mm bmm": _means(ops.MatMul, lambda call: call.operands(*call.arguments)),
    "linear": _means(ops.MatMul, _linear, flops=_product_of(0)),
    "addmm baddbmm": _means(ops.MatMul, _addmm, flops=_product_of(1)),
    "conv1d conv2d conv3d conv1d.padding conv2d.padding conv3d.padding convolution "
    "conv_transpose1d conv_transpose2d.input conv_transpose3d.input": _means(ops.Conv, _conv),
    "scaled_dot_product_attention": _means(ops.Attention, _attention, flops=_attention_flops),
    "_scaled_dot_product_flash_attention _scaled_dot_product_flash_attention_for_cpu "
    "_scaled_dot_product_efficient_attention": like(ops.Attention, flops=_attention_flops),
    "einsum": like(ops.Layer, flops=count.einsum),
    "lstm.input gru.input rnn_tanh.input rnn_relu.input": like(ops.Layer, flops=_recurrent_flops),
    "batch_norm native_batch_norm _native_batch_norm_legit _native_batch_norm_legit.no_stats "
    "_native_batch_norm_legit_no_training _native_batch_norm_legit_functional": _means(
        ops.BatchNorm, _batch_norm
    ),
    "layer_norm native_layer_norm": _means(ops.LayerNorm, _norm),
    "rms_norm": _means(ops.RMSNorm, _norm),
    "group_norm native_group_norm instance_norm": like(ops.Normalization),
    "softmax.int _softmax": _means(ops.Softmax, _softmax),
    "log_softmax.int _log_softmax _safe_softmax": like(ops.Softmax),
    # Reductions
    "sum.dim_IntList sum": _means(ops.ReduceSum, _reduce),
    "mean.dim mean": _means(ops.ReduceMean, _reduce),
    "amax": _means(ops.ReduceMax, _reduce),
    "amin": _means(ops.ReduceMin, _reduce),
    "max max.dim min min.dim argmax argmin all all.dim all.dims any any.dim any.dims prod "
    "prod.dim_int var var.dim var.correction std std.dim std.correction linalg_vector_norm "
    "logsumexp nonzero adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d "
    "_adaptive_avg_pool2d adaptive_max_pool1d adaptive_max_pool2d": like(ops.Reduction),
    **{
        f"max_pool{n}d max_pool{n}d_with_indices avg_pool{n}d": like(
            ops.Reduction, flops=_window(n)
        )
        for n in (1, 2, 3)
    },
    # Moving data
    "reshape view _unsafe_view view_copy": _means(ops.Reshape, _reshape),
    "flatten.using_ints unflatten.int view_as reshape_as": _means(ops.Reshape, _to_result_shape),
    "squeeze.dims squeeze.dim squeeze": _means(ops.Squeeze, _squeeze),
    "unsqueeze": _means(ops.Unsqueeze, lambda call: (call.x, (call.setting("dim"),))),
    "permute": _means(ops.Transpose, lambda c: (c.x, tuple(map(c.axis, c.setting("dims"))))),
    "transpose.int t numpy_T": _means(ops.Transpose, _transpose),
    "cat concat concatenate": _means(ops.Concat, _joined),
    "stack": _means(ops.Stack, _joined),
    "slice.Tensor": _means(ops.Slice, _slice),
    "select.int": _means(ops.Slice, _select),
    "embedding": _means(ops.Gather, lambda call: (call.x, call["indices"], 0)),
    "index_select gather": like(ops.Gather, _of(lambda c: (c.x, c["index"], c.setting("dim")))),
    "index.Tensor narrow take_along_dim diagonal masked_select": like(ops.Lookup),
    "expand": _means(ops.Expand, _expand),
    "expand_as": _means(ops.Expand, _to_result_shape),
    "repeat": _means(ops.Tile, lambda call: (call.x, _sizes(call["repeats"]))),
    "pad constant_pad_nd": _means(ops.Pad, lambda call: (call.x, _sizes(call.setting("pad")))),
    "alias detach detach_ view.dtype view_as_real view_as_complex as_strided": like(ops.View),
    "chunk split.Tensor split_with_sizes unbind.int contiguous flip roll movedim.int swapaxes mT "
    "repeat_interleave.self_int tile tril triu pixel_shuffle pixel_unshuffle im2col unfold "
    "reflection_pad1d reflection_pad2d replication_pad2d upsample_nearest1d.vec "
    "upsample_nearest2d.vec slice_scatter select_scatter index_put index_copy scatter.src "
    "scatter.value": like(ops.Movement),
    "upsample_bilinear2d.vec": like(ops.Movement, flops=count.linear_resize),
    "clone copy lift_fresh lift_fresh_copy item _local_scalar_dense fill.Scalar fill.Tensor zero "
    "zeros_like ones_like full_like empty_like empty.memory_format new_empty one_hot": like(
        ops.Bookkeeping
    ),
    # Sizes
    "full new_full": _means(ops.Fill, _fill()),
    "zeros new_zeros": _means(ops.Fill, _fill(0)),
    "ones new_ones": _means(ops.Fill, _fill(1)),
    "scalar_tensor eye eye.m": like(ops.Fill, _nothing(2)),
    "arange arange.start arange.start_step linspace": like(ops.Range, _nothing(3)),
    "sym_size.int": _means(ops.Shape, _size_of_axis),
    "sym_numel": means(ops.Size),
}
_ON_NUMBERS = "add sub mul truediv floordiv mod pow neg eq ne lt le gt ge and_ or_"
_QUANTIZED = "per_tensor.default per_tensor.tensor per_channel.default"

TABLE = op_table(
    {
        **{_aten(names): row for names, row in _ATEN.items()},
        **{f"operator.{name}": like(ops.Bookkeeping) for name in _ON_NUMBERS.split()},
        "torch.sym_max torch.sym_min torch.sym_not torch.sym_float torch.sym_sum": like(
            ops.Bookkeeping
        ),
        **{
            f"quantized_decomposed.{meaning.__name__.lower()}_{name}": like(meaning)
            for meaning in (ops.Quantize, ops.Dequantize)
            for name in _QUANTIZED.split()
        },
    }
)
