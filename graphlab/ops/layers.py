"""Ops that combine many elements: products, normalization and reductions."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from graphlab.ops import counting as count
from graphlab.ops.base import Family, Op, Operand


def _product_flops(node: count.Operands) -> int:
    return 2 * node.written() * node.shape(node.op.a)[-2 if node.op.transpose_a else -1]


def _conv_flops(node: count.Operands) -> int:
    image = node.shape(node.op.x) if node.op.transposed else node.output()
    return count.convolution(image, node.op.channel_axis, node.shape(node.op.kernel))


def _attention_flops(node: count.Operands) -> int:
    op = node.op
    keys = sum(node.shape(part)[-2] for part in (op.key, op.past_key) if part is not None)
    return 2 * keys * (math.prod(node.shape(op.query)) + node.written())


def _batch_norm_flops(node: count.Operands) -> int:
    """With known statistics, it is one multiply-add."""
    return Normalization.flops(node) if node.op.training else 2 * node.read(0)


class Layer(Op):
    """Any sum of products: most of the work of a network."""

    family = Family.LAYER


class Channels(NamedTuple):
    """Where an op keeps the weights and the bias of each channel of its output."""

    weights: Operand
    bias: Operand | None
    axis: int  # Of the output.
    weight_axes: tuple[int, ...]  # They run over the channels of one group.
    groups: int = 1  # Along the weights' axis 0.
    weight_rank: int | None = None  # If the weights must have one.
    bias_factor: float = 1
    activation: str | None = None
    is_training: bool = False


class Weighted(Op):
    """Any op whose channels each have weights and a bias, which can scale and shift them."""

    @property
    def channels(self) -> Channels:
        raise NotImplementedError

    def with_weights(self, weights: Operand, bias: Operand | None) -> Self:
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class MatMul(Layer, Weighted):
    """activation(alpha * a @ b + beta * bias), over the last two axes."""

    a: Operand
    b: Operand
    bias: Operand | None = None
    transpose_a: bool = False
    transpose_b: bool = False
    alpha: float = 1.0
    beta: float = 1.0
    activation: str | None = None

    flops = _product_flops

    @property
    def channels(self) -> Channels:
        axes = (0,) if self.transpose_b else (1,)
        return Channels(
            self.b,
            self.bias,
            -1,
            axes,
            weight_rank=2,
            bias_factor=self.beta,
            activation=self.activation,
        )

    def with_weights(self, weights: Operand, bias: Operand | None) -> Self:
        return replace(self, b=weights, bias=bias, beta=1.0)


@dataclass(frozen=True, eq=False)
class Conv(Layer, Weighted):
    """A convolution of any kind. Strides and padding stay in its `node`, so change one that was
    read from a graph, with `dataclasses.replace`.
    """

    x: Operand
    kernel: Operand
    bias: Operand | None = None
    channel_axis: int = 1
    """Of the input and the output: 1 or -1."""
    output_axes: tuple[int, ...] = (0,)
    """The kernel's axes that run over the output channels."""
    transposed: bool = False
    transposed_groups: int = 1
    """Above 1, the kernel's axis 0 runs over these groups, and `output_axes` within one."""
    activation: str | None = None

    flops = _conv_flops

    @property
    def channels(self) -> Channels:
        layout = self.channel_axis, self.output_axes, self.transposed_groups
        return Channels(self.kernel, self.bias, *layout, activation=self.activation)

    def with_weights(self, weights: Operand, bias: Operand | None) -> Self:
        return replace(self, kernel=weights, bias=bias)


@dataclass(frozen=True, eq=False)
class Attention(Layer):
    """softmax(scale * query @ key.T + mask) @ value, for each head.

    Operands are (batch, heads, steps, size), or with `heads`, (batch, steps, heads * size). Keys
    and values may have fewer heads, each for a run of the query's. Outputs 1 and 2, if it has
    them, are the keys and values behind those of the past.
    """

    query: Operand
    key: Operand
    value: Operand
    mask: Operand | None = None
    """Added to the scores. Of booleans, it says which scores count."""
    past_key: Operand | None = None
    past_value: Operand | None = None
    scale: float | None = None
    """None means 1 / sqrt(size)."""
    causal: bool = False
    heads: int | None = None
    key_heads: int | None = None

    flops = _attention_flops


@dataclass(frozen=True, eq=False)
class RotaryEmbedding(Op):
    """x with pairs of its features turned by angles. It is laid out as `Attention`'s query."""

    x: Operand
    cos: Operand
    sin: Operand
    """Both are (batch, steps, pairs), or with `positions`, tables with a row for each position."""
    positions: Operand | None = None
    interleaved: bool = False
    """Pairs are neighbours. Otherwise one half of the features is paired with the other."""
    heads: int | None = None
    features: int | None = None
    """How many of a head's first features turn. None means all."""

    flops = count.per_output(3)  # Two products and their sum.


class Normalization(Op):
    """Any scaling by statistics."""

    family = Family.NORMALIZATION
    flops = count.per_input(7)  # Mean, difference, square, variance, quotient, scale and offset.


@dataclass(frozen=True, eq=False)
class BatchNorm(Normalization, Weighted):
    """(x - mean) / sqrt(variance + epsilon) * scale + offset, by channel."""

    x: Operand
    scale: Operand
    offset: Operand
    mean: Operand
    variance: Operand
    epsilon: float = 1e-5
    channel_axis: int = 1
    training: bool = False
    """It uses the batch's own mean and variance, or may do so."""

    flops = _batch_norm_flops

    @property
    def channels(self) -> Channels:
        return Channels(self.scale, self.offset, self.channel_axis, (0,), is_training=self.training)

    def with_weights(self, weights: Operand, bias: Operand | None) -> Self:
        return replace(self, scale=weights, offset=bias)


@dataclass(frozen=True, eq=False)
class LayerNorm(Normalization):
    """(x - mean) / sqrt(variance + epsilon) * scale + offset, over the axes from `axis` on."""

    x: Operand
    scale: Operand
    offset: Operand | None = None
    axis: int = -1
    epsilon: float = 1e-5


@dataclass(frozen=True, eq=False)
class RMSNorm(Normalization):
    """x / sqrt(mean(x * x) + epsilon) * scale, over the axes from `axis` on."""

    x: Operand
    scale: Operand
    axis: int = -1
    epsilon: float = 1e-5

    flops = count.per_input(4)  # Square, mean, quotient and scale.


@dataclass(frozen=True, eq=False)
class Softmax(Op):
    """exp(x) / sum(exp(x)), along an axis."""

    x: Operand
    axis: int = -1

    family = Family.ACTIVATION
    flops = count.per_input(5)  # Maximum, difference, exponential, sum and quotient.


class Reduction(Op):
    """Any pooling, or summing up of axes."""

    family = Family.REDUCTION
    flops = count.per_input(1)


@dataclass(frozen=True, eq=False)
class Reduce(Reduction):
    """Any reduction of x over these axes. None means all of them."""

    x: Operand
    axes: tuple[int, ...] | None = None
    keep_dims: bool = False


class ReduceSum(Reduce):
    """x.sum(axes)"""


class ReduceMean(Reduce):
    """x.mean(axes)"""


class ReduceMax(Reduce):
    """x.max(axes)"""


class ReduceMin(Reduce):
    """x.min(axes)"""


@dataclass(frozen=True, eq=False)
class Product(Reduction):
    """The product of all elements of a vector."""

    x: Operand
