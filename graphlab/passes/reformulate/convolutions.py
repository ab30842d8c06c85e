"""Other forms of ONNX's convolutions.

ONNX Runtime's fast kernels are for two-dimensional convolutions, and work on blocks of 8 or 16
output channels, four blocks at a time.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from graphlab import ops
from graphlab.core.graph import Tensor
from graphlab.core.types import Array
from graphlab.ops import Node, Op, Operand
from graphlab.rewriting.driver import RulePass, rule
from graphlab.rewriting.match import Match

_HEIGHT = 2  # The axis that a one-dimensional convolution gains.
_CHANNELS_LAST, _CHANNELS_FIRST = (0, 2, 3, 1), (0, 3, 1, 2)
_BLOCK = 16
_MOST_COLUMNS = 64
_BY_ELEMENT = (
    *(
        "Relu",
        "LeakyRelu",
        "Sigmoid",
        "Tanh",
        "Elu",
        "Selu",
        "Softplus",
        "HardSigmoid",
        "HardSwish",
    ),
    *("Erf", "Gelu", "Clip", "Add", "Sub", "Mul", "Div"),
)


class _Window(NamedTuple):
    """A convolution's kernel sizes and attributes, with an entry for each spatial axis."""

    sides: Sequence[int]
    strides: Sequence[int]
    dilations: Sequence[int]
    before: Sequence[int]
    after: Sequence[int]

    @classmethod
    def of(cls, conv: Node, match: Match) -> "_Window | None":
        """None unless the kernel's shape is known, and the padding is the same at every size."""
        shape, found = match.type(conv.inputs[1]).fixed_shape, conv.attributes
        if not shape or 0 in shape or (rank := len(shape) - 2) < 1:
            return None
        sides, pads = shape[2:], found.get("pads") or [0] * 2 * rank
        strides, dilations = (found.get(name) or [1] * rank for name in ("strides", "dilations"))
        if (mode := found.get("auto_pad", "NOTSET")) in ("SAME_UPPER", "SAME_LOWER"):
            if max(*strides, *dilations) > 1:
                return None
            less, more = [(side - 1) // 2 for side in sides], [side // 2 for side in sides]
            pads = [*less, *more] if mode == "SAME_UPPER" else [*more, *less]
        elif mode == "VALID":
            pads = [0] * 2 * rank
        return cls(sides, strides, dilations, pads[:rank], pads[rank:])

    def with_height(self) -> "_Window":
        firsts = (1, 1, 1, 0, 0)
        return _Window(*([first, *own] for first, own in zip(firsts, self, strict=True)))

    def with_width(self, *entries: int) -> "_Window":
        return _Window(*([*own[:-1], last] for own, last in zip(self, entries, strict=True)))

    def conv(self, *inputs: Operand, group: int = 1) -> Node:
        attributes = {
            "kernel_shape": list(self.sides),
            "strides": list(self.strides),
            "dilations": list(self.dilations),
            "pads": [*self.before, *self.after],
            "group": group,
        }
        return Node("Conv", inputs, attributes)


@rule("Conv", exact=False)
def convolution_as_2d(conv: Node, match: Match) -> Op | None:
    """It now runs on images that are one row high, for which runtimes have faster kernels."""
    window = _Window.of(conv, match)
    if window is None or len(window.sides) != 1:
        return None
    x, kernel, *bias = conv.inputs
    weights = match.constants(kernel)[0][:, :, None]
    group = conv.attributes.get("group", 1)
    tall = window.with_height().conv(_with_height(x, match), weights, *bias, group=group)
    return ops.Squeeze(tall, (_HEIGHT,))


@rule(*_BY_ELEMENT)
def squeeze_moved_down(node: Node, match: Match) -> Op | None:
    """It now works on the images of the convolution before it, and their height goes after it."""
    operands = list(filter(None, node.inputs))
    ranks = [match.type(operand).rank for operand in operands]
    if not any(_image(each, match) for each in operands) or not set(ranks) <= {0, 1, 3}:
        return None
    inputs = [
        _with_height(each, match) if each and match.type(each).rank == 3 else each
        for each in node.inputs
    ]
    return ops.Squeeze(Node(node.op, inputs, node.attributes), (_HEIGHT,))


def _image(tensor: Tensor, match: Match) -> Tensor | None:
    """Return the tensor that this one is, less its height of one."""
    squeeze = match.peek(tensor, ops.Squeeze)
    is_image = squeeze and squeeze.axes == (_HEIGHT,) and match.type(squeeze.x).rank == 4
    return squeeze.x if squeeze and is_image else None


def _with_height(tensor: Tensor, match: Match) -> Operand:
    return _image(tensor, match) or ops.Unsqueeze(tensor, (_HEIGHT,))


def _columns_as_channels(channels: int) -> type[RulePass]:
    def widen(conv: Node, match: Match) -> Op | None:
        window, shape = _Window.of(conv, match), match.type(conv.inputs[1]).fixed_shape
        if not (window and shape) or len(shape) > 4 or conv.attributes.get("group", 1) != 1:
            return None
        if shape[0] >= _BLOCK:
            return None
        columns = min(channels // shape[0], _MOST_COLUMNS)
        width = (match.type(match.output).numbers or (None,))[-1]
        return _by_columns(conv, window, columns, width, match) if (width or 0) != 1 else None

    widen.__name__ = widen.__qualname__ = f"columns_as_{channels}_channels"
    widen.__doc__ = (
        f"It had few output channels, and now computes neighbouring columns as up to {channels}."
    )
    return rule("Conv", exact=False)(widen)


def _by_columns(
    conv: Node, window: _Window, columns: int, width: int | None, match: Match
) -> Op | None:
    x, kernel, bias = (*conv.inputs, None)[:3]
    weights, is_flat = match.constants(kernel)[0], len(window.sides) == 1
    if is_flat:
        x, weights, window = _with_height(x, match), weights[:, :, None], window.with_height()
    side, stride, dilation, before, after = (entries[-1] for entries in window)
    count, step = len(weights), math.gcd(stride, dilation)
    shifted = _shifted(weights, columns, stride // step, dilation // step)
    if _blocks(len(shifted)) * shifted.shape[-1] >= 0.75 * columns * side:
        return None  # The zeros would cost about as much as the unused channels did.

    # The further border completes the last group of columns.
    border = after + (columns - 1) * stride
    wide = window.with_width(shifted.shape[-1], columns * stride, step, before, border)
    biases = bias and np.tile(match.constants(bias)[0], columns)
    grouped = ops.Transpose(wide.conv(x, shifted, biases), _CHANNELS_LAST)
    if width is None:
        span = before + after - (side - 1) * dilation - 1
        length = (_size(x, 3) + span) / stride + 1
        whole = ops.Concat([np.zeros(2, np.int64), _size(grouped, 2) * columns, _ints(count)], 0)
        in_order: Operand = ops.Reshape(grouped, whole, zero_copies=True)
        in_order = Node("Slice", [in_order, _ints(0), length, _ints(2)])
        if not match.is_one_node(ops.Slice(conv.inputs[0], (slice(0, 1),))):
            return None
    else:
        whole = -(-width // columns) * columns
        in_order = ops.Reshape(grouped, [0, 0, whole, count], zero_copies=True)
        if whole != width:
            in_order = ops.Slice(in_order, (slice(None), slice(None), slice(0, width)))
    result = ops.Transpose(in_order, _CHANNELS_FIRST)
    return ops.Squeeze(result, (_HEIGHT,)) if is_flat else result


def _shifted(weights: Array, columns: int, shift: int, gap: int) -> Array:
    """Return a copy of the kernel for each column, `shift` further right, with taps `gap` apart."""
    reach = (weights.shape[-1] - 1) * gap + 1
    shape = (columns, *weights.shape[:-1], reach + (columns - 1) * shift)
    copies = np.zeros(shape, weights.dtype)
    for column, copy in enumerate(copies):
        copy[..., column * shift : column * shift + reach : gap] = weights
    return copies.reshape(-1, *shape[2:])


def _blocks(channels: int) -> int:
    return -(-channels // _BLOCK)


def _size(tensor: Operand, axis: int) -> Op:
    return ops.Gather(ops.Shape(tensor), _ints(axis), 0)


def _ints(*numbers: int) -> Array:
    return np.array(numbers, np.int64)


RULES = (
    *map(_columns_as_channels, (16, 32, 64)),
    *(convolution_as_2d, squeeze_moved_down),
)
