"""Rules for what exporters spell out, though one op can say it. They name their formats' ops."""

from dataclasses import replace
from itertools import pairwise
from typing import TypeAlias, get_args

import numpy as np

from graphlab import ops
from graphlab.core.graph import Tensor
from graphlab.core.types import Array, Size
from graphlab.ops import Node, Operand
from graphlab.passes.simplify_arithmetic.algebra import holds_only
from graphlab.rewriting.match import Match
from graphlab.rewriting.rules import rule

_STATE_PORTS = (5, 6)  # Of the first hidden state, and an LSTM's first cell state.
_Spreading: TypeAlias = (
    ops.Expand | ops.Tile | ops.Slice | ops.Gather | ops.Reshape | ops.Unsqueeze | ops.Cast
)
_MOST_SPREADING = 8


@rule("Conv")
def pad_folded(conv: Node, match: Match) -> Node | None:
    """It now adds the border of zeros itself, in place of the Pad before it."""
    pad = match.peek(conv.inputs[0], ops.Pad)
    if not (pad and pad.node) or conv.attributes.get("auto_pad", "NOTSET") not in (
        "NOTSET",
        "VALID",
    ):
        return None
    _, _, value, axes = (*pad.node.inputs, None, None, None)[:4]
    is_zero = holds_only(0, pad.node.attributes.get("value", 0) if value is None else value, match)
    rank, widths = match.type(conv.inputs[1]).rank, match.value(pad.widths)
    if pad.node.attributes.get("mode", "constant") != "constant" or not is_zero or not rank:
        return None
    if widths is None or (places := match.value(range(rank) if axes is None else axes)) is None:
        return None
    if widths.shape != (2 * places.size,) or (abs(2 * places + 1) >= 2 * rank).any():
        return None
    border = np.zeros((2, rank), np.int64)
    border[:, places] = widths.reshape(2, -1)
    own = np.array(conv.attributes.get("pads") or [0] * (2 * rank - 4))
    if (border < 0).any() or border[:, :2].any() or own.size != 2 * rank - 4:
        return None
    pads = (own + border[:, 2:].reshape(-1)).tolist()
    attributes = {**conv.attributes, "auto_pad": None, "pads": pads}
    return Node(conv.op, [pad.x, *conv.inputs[1:]], attributes)


@rule("Conv2D", "DepthwiseConv2dNative", "CONV_2D", "DEPTHWISE_CONV_2D")
def pad_is_same(conv: Node, match: Match) -> Node | None:
    """The Pad before it added just the zeros that the padding SAME does, which it now has."""
    settings = conv.attributes
    pad = match.peek(conv.inputs[0], "Pad", "PAD")
    if not pad or settings.get("padding") != "VALID" or settings.get("data_format") == "NCHW":
        return None
    x, widths = pad.inputs[0], match.value(pad.inputs[1])
    kernel, shape = match.type(conv.inputs[1]).fixed_shape, match.type(x).shape or (None,) * 4
    if widths is None or widths.shape != (4, 2) or not kernel or not len(kernel) == len(shape) == 4:
        return None
    if "strides" in settings:
        sides, strides = kernel[:2], settings["strides"][1:3]
        dilations = settings.get("dilations", [1] * 4)[1:3]
    else:
        sides, strides = kernel[1:3], [settings[f"stride_{axis}"] for axis in "hw"]
        dilations = [settings.get(f"dilation_{axis}_factor", 1) for axis in "hw"]
    reaches = [(side - 1) * dilation + 1 for side, dilation in zip(sides, dilations, strict=True)]
    if widths[::3].any() or not all(map(_is_same, widths[1:3], shape[1:3], reaches, strides)):
        return None
    return replace(conv, inputs=[x, *conv.inputs[1:]], attributes={**settings, "padding": "SAME"})


def _is_same(widths: Array, size: Size, reach: int, stride: int) -> bool:
    """Tell whether a border gives the windows of SAME. With a stride, those depend on the size."""
    known = size if isinstance(size, int) else 1 if stride == 1 else 0
    if min(known, stride) < 1 or widths.min() < 0:
        return False
    windows = -(-known // stride)
    needed = max((windows - 1) * stride + reach - known, 0)
    return bool(
        widths[0] == needed // 2 and (known + widths.sum() - reach) // stride + 1 == windows
    )


@rule("LSTM", "GRU", "RNN")
def zero_state_dropped(layer: Node, match: Match) -> Node | None:
    """Its first state was all zeros, as it is when none is given."""
    if "hidden_size" not in layer.attributes:  # TFLite's ops of these names take other inputs.
        return None
    inputs = [
        None if port in _STATE_PORTS and _is_zeros(tensor, match) else tensor
        for port, tensor in enumerate(layer.inputs)
    ]
    return None if inputs == list(layer.inputs) else replace(layer, inputs=inputs)


def _is_zeros(operand: Operand, match: Match) -> bool:
    for _ in range(_MOST_SPREADING):
        if spreading := match.peek(operand, *get_args(_Spreading)):
            operand = spreading.x
    return holds_only(0, operand, match)


@rule("SequenceAt")
def sequence_skipped(pick: Node, match: Match) -> Operand | None:
    """It now takes its part straight from the tensor that was split into a sequence."""
    sequence, position = pick.inputs[0], _number(pick.inputs[1], match)
    if (split := match.peek(sequence, "SplitToSequence")) is None or position is None:
        return None
    x, lengths = (*split.inputs, None)[:2]
    shape, axis = match.type(x).shape or (), split.attributes.get("axis", 0)
    if not split.attributes.get("keepdims", 1):
        if lengths is None:
            return ops.Gather(x, position, axis)
        if not match.type(lengths).rank:  # Only ONNX Runtime then drops the axis.
            return None
    (length,) = match.constants(1 if lengths is None else lengths)
    if (axis := axis + len(shape) if axis < 0 else axis) < 0:
        return None
    size = shape[axis] if axis < len(shape) else None
    if (own := _bounds(position, length, size)) is None:
        return None

    def cut(start: int, stop: int) -> ops.Slice:
        return ops.Slice(x, (*[slice(None)] * axis, slice(start, stop)))

    parts = {own: match.output}
    has_exact_bounds = (length.ndim or isinstance(size, int)) and own[0] < own[1]
    for reader in match.readers(sequence) if has_exact_bounds else ():
        other = match.peek(reader, "SequenceAt")
        at = _number(other.inputs[1], match) if other else None
        if at is not None and (found := _bounds(at, length, size)) and found[0] < found[1]:
            parts.setdefault(found, reader)
    if len(parts) == 1:
        return cut(*own)
    if own != min(parts):
        return None  # The first part stands for all.
    ends = sorted({end for part in parts for end in part})
    pieces = list(pairwise(ends))
    match.also_replace(*map(parts.get, pieces[1:]))
    is_whole = (ends[0], ends[-1]) == (0, length.sum() if length.ndim else size)
    return ops.Split(
        x if is_whole else cut(ends[0], ends[-1]), axis, tuple(b - a for a, b in pieces)
    )


def _bounds(position: int, length: Array, size: Size) -> tuple[int, int] | None:
    """Return where a part starts and stops. `length` is that of each, or of all but the last."""
    if length.ndim == 1 and -len(length) <= position < len(length):
        start = int(length[:position].sum())
        return start, start + int(length[position])
    if length.ndim or (step := int(length)) < 1:
        return None
    if not isinstance(size, int):
        return (position * step, (position + 1) * step) if 0 <= position * step < 2**31 else None
    starts = range(0, size, step)
    if not -len(starts) <= position < len(starts):
        return None
    return starts[position], min(starts[position] + step, size)


def _number(operand: Operand, match: Match) -> int | None:
    value = match.value(operand)
    return int(value.item()) if value is not None and value.size == 1 else None


@rule("ScatterND")
def scatter_of_all(scatter: Node, match: Match) -> Operand | None:
    """It overwrote every element in order, so it hands on its updates."""
    data, indices, updates = scatter.inputs
    shape = match.type(data).shape
    if scatter.attributes.get("reduction", "none") != "none" or not shape:
        return None
    if (places := match.value(indices)) is None:
        return updates if _counts_rows(indices, data, match) else None
    sizes = [size for size in shape[: places.shape[-1]] if isinstance(size, int)]
    if places.shape != (*sizes, len(sizes)) and places.shape != (np.prod(sizes), len(sizes)):
        return None
    every = np.indices(sizes).reshape(len(sizes), -1).T
    places = places.reshape(every.shape)
    if not ((places == every) | (places == every - sizes)).all():
        return None
    if match.type(indices).rank == len(sizes) + 1:
        return updates
    whole = match.type(data).fixed_shape
    return ops.Reshape(updates, whole) if whole and all(whole) else None


def _counts_rows(indices: Tensor, data: Tensor, match: Match) -> bool:
    """Tell whether the indices are a column with the numbers from 0 up to the data's first size."""
    column = match.peek(indices, ops.Unsqueeze, ops.Reshape)
    counting = match.peek(column.x, ops.Range) if column else None
    shape, rows = match.type(indices).shape or (), (match.type(data).shape or ())[:1]
    if not (column and counting) or shape[1:] != (1,) or match.type(column.x).shape != rows:
        return False
    return holds_only(0, counting.start, match) and holds_only(1, counting.step, match)


RULES = (pad_folded, pad_is_same, zero_state_dropped, sequence_skipped, scatter_of_all)
