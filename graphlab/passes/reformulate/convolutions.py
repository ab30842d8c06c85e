"""Other forms of ONNX's convolutions.

ONNX Runtime's fast kernels are for two-dimensional convolutions, and work on blocks of 8 or 16
output channels, four blocks at a time.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from graphlab import ops
from graphlab.core.graph import Tensor
from graphlab.core.types import Array
from graphlab.ops import Node, Op, Operand
from graphlab.rewriting.match import Match
from graphlab.rewriting.rule_guards import INEXPRESSIBLE
from graphlab.rewriting.rules import rule

_HEIGHT = 2  # The axis that a one-dimensional convolution gains.
CHANNELS_LAST, CHANNELS_FIRST = (0, 2, 3, 1), (0, 3, 1, 2)
_ROWS, _COLUMNS = -2, -1
BLOCK = 16
_BORDER_COLUMNS = 4  # Columns at a border are done one by one, and take as long as so many more.
_LIKELY_SIZE = 1024  # For an open one.
_LONE_BLOCK = 1.6  # One block takes nearly as long as two.
_WORTH_MOVING = 0.7  # Of the work, since the columns must then be put back in order.
_MANY_ELEMENTS = 1024
_UNBLOCKED = ("Transpose", "Unsqueeze", "Reshape", "Slice", "DepthToSpace", "ConvTranspose")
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

    def along(self, axis: int, *entries: int) -> "_Window":
        lists = [list(own) for own in self]
        for own, entry in zip(lists, entries, strict=True):
            own[axis] = entry
        return _Window(*lists)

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


@rule("LeakyRelu", "Clip", "HardSigmoid", exact=False)
def activation_as_convolution(activation: Node, match: Match) -> Node | None:
    """It now ends a convolution that only scales each channel, and so keeps the blocked layout."""
    x, factor = activation.inputs[0], 1.0
    scaling = match.peek(x, ops.Mul, ops.Div) if match.is_only_reader(x) else None
    if scaling and (by := match.value(scaling.b)) is not None and by.size == 1:
        if not 1e-6 < abs(by.item()) < 1e6:
            return None
        x, factor = scaling.a, by.item() if isinstance(scaling, ops.Mul) else 1 / by.item()
    is_fused_already = match.peek(x, "Conv") and match.is_only_reader(x)
    # A convolution refuses an image without pixels, so there must be one that does so anyway.
    readers = [conv for each in match.readers(match.output) if (conv := match.peek(each, "Conv"))]
    has_pixels = all((match.type(x).numbers or [None])[-2:]) or _is_convolved(x, match)
    is_read = any(has_pixels or _needs_pixels(conv, match) for conv in readers)
    if is_fused_already or not is_read or not (scaled := _scaling_conv(x, factor, match)):
        return None
    return Node(activation.op, [scaled, *activation.inputs[1:]], activation.attributes)


def _is_convolved(image: Operand, match: Match, depth: int = 4) -> bool:
    """Tell whether it is what a convolution gives, alone or in a sum."""
    if add := depth and match.peek(image, ops.Add):
        return any(_is_convolved(each, match, depth - 1) for each in (add.a, add.b))
    return match.peek(image, "Conv") is not None


def _needs_pixels(conv: Node, match: Match) -> bool:
    """Tell whether a convolution slides over the rule's output, and its padding fills no window."""
    if conv.inputs[0] != match.output or not (window := _Window.of(conv, match)):
        return False
    axes = zip(*window, strict=True)
    return all(before + after <= (side - 1) * gap for side, _, gap, before, after in axes)


@rule(ops.Add)
def shortcut_as_convolution(add: ops.Add, match: Match) -> Op | None:
    """What is added to a convolution now passes one that copies it, into the blocked layout."""
    if not (match.peek(add.a, "Conv") and match.peek(add.b, *_UNBLOCKED)):
        return None
    sizes = ((match.type(each).numbers or ())[2:] for each in (add.a, add.b))
    if any(own == 1 and not other for own, other in zip(*sizes, strict=False)):
        return None  # It may be broadcast to an image without pixels, which a convolution refuses.
    copy = _scaling_conv(add.b, 1, match)
    return ops.Add(add.a, copy) if copy else None


def _scaling_conv(x: Tensor, factor: float, match: Match) -> Node | None:
    known = match.type(x)
    channels = (known.numbers or ())[1] if known.rank == 4 else None
    if known.dtype != "float32" or not channels or channels % BLOCK:
        return None
    weights = np.full((channels, 1, 1, 1), factor, np.float32)
    return Node("Conv", [x, weights], {"group": channels, "kernel_shape": [1, 1]})


@rule("Conv", exact=False)
def neighbours_as_channels(conv: Node, match: Match) -> Op | None:
    """It had too few output channels to fill a block, and now computes several places at once."""
    window, shape = _Window.of(conv, match), match.type(conv.inputs[1]).fixed_shape
    if not (window and shape) or len(shape) > 4 or conv.attributes.get("group", 1) != 1:
        return None
    is_flat, known = len(shape) == 3, match.type(match.output).numbers or (None, None)
    sizes = (1 if is_flat else known[-2], known[-1])
    axis, count = _best_grouping(window.with_height() if is_flat else window, shape[0], sizes)
    if count == 1:
        return None
    x, weights, bias, window = _as_2d(conv, window, match)
    size, (side, stride, dilation, before, after) = sizes[axis], (each[axis] for each in window)
    length: Operand = ints(size or 0)
    if size is None:
        length = (_sizes(x, axis) + (before + after - (side - 1) * dilation - 1)) / stride + 1
    after += (count - 1 if size is None else -size % count) * stride  # For the last group.
    if axis == _COLUMNS and shape[1] < BLOCK and 2 * before > count * stride:
        x, before, after = _with_border(x, before, after, weights.dtype), 0, 0

    step = math.gcd(stride, dilation)
    shifted = _shifted(weights.swapaxes(axis, -1), count, stride // step, dilation // step)
    wide = window.along(axis, shifted.shape[-1], count * stride, step, before, after)
    biases = None if bias is None else np.tile(bias, count)
    grouped = wide.conv(x, shifted.swapaxes(axis, -1).copy(), biases)
    order = CHANNELS_LAST if axis == _COLUMNS else (0, 3, 2, 1)
    groups = size and -(-size // count)
    in_order: Operand = _interleaved(ops.Transpose(grouped, order), groups, count, len(weights))
    if size is None or size % count:
        in_order = _cropped(in_order, ints(0), length, [2], match)
    if size is None:  # Inference would know none of its sizes.
        in_order = ops.Reshape(in_order, ints(0, 0, 0, len(weights)), zero_copies=True)
    result = ops.Transpose(in_order, tuple(np.argsort(order).tolist()))
    return ops.Squeeze(result, (_HEIGHT,)) if is_flat else result


def _best_grouping(window: _Window, channels: int, sizes: Sequence[int | None]) -> tuple[int, int]:
    """Return along which axis to group the output's places, and how many.

    It weighs the channels that a block leaves unused against the zeros in a larger kernel.
    """

    def work(choice: tuple[int, int]) -> float:
        axis, count = choice
        side, stride, dilation, _, _ = (entries[axis] for entries in window)
        reach = (side - 1) * dilation + (count - 1) * stride
        taps = side if count == 1 else reach // math.gcd(stride, dilation) + 1
        places = [_LIKELY_SIZE if size is None else size for size in sizes]
        places[axis] = -(-places[axis] // count)
        blocks = max(-(-channels * count // BLOCK), _LONE_BLOCK)
        return blocks * taps / side * places[_ROWS] * (places[_COLUMNS] + _BORDER_COLUMNS)

    counts = [blocks * BLOCK // channels for blocks in (1, 2, 4) if channels < BLOCK]
    as_it_is = (_COLUMNS, 1)
    best = min(product((_ROWS, _COLUMNS), counts), key=work, default=as_it_is)
    return best if work(best) < _WORTH_MOVING * work(as_it_is) else as_it_is


def _shifted(weights: Array, columns: int, shift: int, gap: int) -> Array:
    """Return a copy of the kernel for each column, `shift` further right, with taps `gap` apart."""
    reach = (weights.shape[-1] - 1) * gap + 1
    shape = (columns, *weights.shape[:-1], reach + (columns - 1) * shift)
    copies = np.zeros(shape, weights.dtype)
    for column, copy in enumerate(copies):
        copy[..., column * shift : column * shift + reach : gap] = weights
    return copies.reshape(-1, *shape[2:])


def _with_border(image: Operand, before: int, after: int, dtype: np.dtype) -> Op:
    """A Pad would be folded back into the convolution."""

    def zeros(width: int) -> Node:
        shape = ops.Concat([_sizes(image, 0, 1, 2), ints(width)], 0)
        return Node("ConstantOfShape", [shape], {"value": np.zeros(1, dtype)})

    return ops.Concat([zeros(before), image, *([zeros(after)] if after else [])], 3)


@rule("ConvTranspose", exact=False)
def transposed_as_plain(conv: Node, match: Match) -> Op | Node | None:
    """It is now a plain convolution, with a set of channels for each place within a stride."""
    window, found = _Window.of(conv, match), conv.attributes
    if window is None or len(window.sides) > 2 or found.get("group", 1) != 1:
        return None
    is_padding_given = "output_shape" not in found and found.get("auto_pad", "NOTSET") == "NOTSET"
    if not is_padding_given or max(window.dilations) > 1 or len(set(window.strides)) > 1:
        return None
    is_flat, more = len(window.sides) == 1, [0, 0, *found.get("output_padding", [0, 0])][-2:]
    x, weights, bias, window = _as_2d(conv, window, match)
    sides, strides, _, before, after = map(np.array, window)
    taps = -(-sides // strides)
    # Whole strides at either end are left out by the padding, and the rest is cut off.
    skipped, starts = np.divmod(before, strides)
    spare, ends = np.divmod(taps * strides - sides + after - more, strides)
    pads = np.array([taps - 1 - skipped, taps - 1 - spare])
    if (pads < 0).any():
        return None
    plain = _Window(taps.tolist(), (1, 1), (1, 1), *pads.tolist())
    biases = None if bias is None else np.tile(bias, strides.prod())
    result: Op | Node = plain.conv(x, _by_phase(weights, taps, strides), biases)
    stride, stops = int(strides[1]), np.where(ends, -ends, np.iinfo(np.int64).max)
    is_cut = starts.any() or ends.any()
    if not is_flat:
        result = Node("DepthToSpace", [result], {"blocksize": stride}) if stride > 1 else result
        return _cropped(result, ints(*starts), ints(*stops), [2, 3], match) if is_cut else result
    result = _interleaved(ops.Transpose(result, CHANNELS_LAST), None, stride, weights.shape[1])
    if is_cut:
        result = _cropped(result, ints(starts[1]), ints(stops[1]), [2], match)
    return ops.Squeeze(ops.Transpose(result, CHANNELS_FIRST), (_HEIGHT,))


def _by_phase(weights: Array, taps: Array, strides: Array) -> Array:
    """Turn (inputs, outputs, height, width) into (phases * outputs, inputs, taps, taps)."""
    inputs, outputs, *sides = weights.shape
    whole = np.pad(weights, [(0, 0), (0, 0), *((0, n) for n in taps * strides - sides)])
    phases = whole.reshape(inputs, outputs, taps[0], strides[0], taps[1], strides[1])
    return phases.transpose(3, 5, 1, 0, 2, 4)[..., ::-1, ::-1].reshape(-1, inputs, *taps).copy()


def _as_2d(
    conv: Node, window: _Window, match: Match
) -> tuple[Operand, Array, Array | None, _Window]:
    """Return a convolution's input, weights, bias and window, with a height if it had none."""
    x, kernel, bias = (*conv.inputs, None)[:3]
    weights, biases = match.constants(kernel)[0], match.constants(bias)[0] if bias else None
    if len(window.sides) == 2:
        return x, weights, biases, window
    return _with_height(conv.inputs[0], match), weights[:, :, None], biases, window.with_height()


def _interleaved(image: Operand, width: int | None, columns: int, channels: int) -> Op:
    """Deal out each column's channels, which come last, to several columns."""
    shape: Operand = ints(0, 0, (width or 0) * columns, channels)
    if width is None:
        # Of a single computed size, ONNX Runtime would make a -1, which fails in an empty batch.
        shape = ops.Concat([_sizes(image, 0, 1), _sizes(image, 2) * columns, ints(channels)], 0)
    return ops.Reshape(image, shape, zero_copies=True)


def _cropped(
    image: Operand, starts: Operand, stops: Operand, axes: Sequence[int], match: Match
) -> Node:
    match.unless(not match.is_one_node(ops.Slice(match.output, (slice(1),))), INEXPRESSIBLE)
    return Node("Slice", [image, starts, stops, ints(*axes)])


def _sizes(image: Operand, *axes: int) -> Op:
    return ops.Gather(ops.Shape(image), ints(*axes) % 4, 0)


def ints(*numbers: int) -> Array:
    return np.array(numbers, np.int64)


@rule(ops.Binary)
def constant_of_full_rank(op: ops.Binary, match: Match) -> Op | None:
    """Its constant now has all the axes of the other operand, whose last one has size 1."""
    # ONNX Runtime would otherwise go through that operand one element at a time.
    for constant, other in ((op.b, op.a), (op.a, op.b)):
        shape, own = match.type(other).shape or (), match.type(constant)
        if len(shape) < 2 or shape[-1] != 1 or own.elements != 1 or own.rank == len(shape):
            continue
        is_large = math.prod(n for n in shape if isinstance(n, int)) >= _MANY_ELEMENTS
        if is_large and (value := match.value(constant)) is not None and value.ndim < len(shape):
            full = value.reshape([1] * len(shape))
            return replace(op, a=full) if constant == op.a else replace(op, b=full)
    return None


RULES = (
    *(neighbours_as_channels, convolution_as_2d, transposed_as_plain, squeeze_moved_down),
    *(activation_as_convolution, shortcut_as_convolution, constant_of_full_rank),
)
