"""What lies between a layer and a node: arithmetic with constants, and nodes that only move data.

TensorFlow ends a 1-D convolution with a Squeeze, a dilated one with a BatchToSpaceND, and a dense
layer on more than two axes with a Reshape.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias, get_args

import numpy as np

from graphlab import ops
from graphlab.core.graph import Tensor
from graphlab.core.meaning import symbols
from graphlab.core.reasons import Guard
from graphlab.core.types import Array, Shape, Size
from graphlab.rewriting.match import Match

TRAINING = Guard("training", "It normalizes by the batch's own statistics.", required=True)
NOT_BY_CHANNEL = Guard(
    "not_by_channel",
    "Its constant is not one number for each of the layer's outputs.",
    required=True,
)

_Reshaping: TypeAlias = ops.Reshape | ops.Flatten | ops.Squeeze | ops.Unsqueeze
_Mover: TypeAlias = _Reshaping | ops.Transpose | ops.BatchToSpace | ops.Cast
MOVERS = get_args(_Mover)
_FLOATS = ("float16", "float32", "float64")  # From narrow to wide.
_MOST_MOVES = 4
_MOST_ARITHMETIC = 4  # In a row. A longer chain has been joined by the time that its end is seen.
_BIAS_ADD = "BiasAdd"  # With channels first, TensorFlow's op does not broadcast as `ops.Add` does.


class Affine(NamedTuple):
    """x * scale + shift, in float64, with both as they broadcast. None leaves a part out."""

    scale: Array | None = None
    shift: Array | None = None
    largest_term: float = 0
    """Of the shifts that were scaled or summed to give this one. They may cancel much of x."""

    def then(self, later: "Affine") -> "Affine":
        scale, shift, terms = later.scale, later.shift, []
        with np.errstate(all="ignore"):
            if self.scale is not None:
                scale = self.scale if scale is None else self.scale * scale
            if self.shift is not None:
                scaled = self.shift if later.scale is None else self.shift * later.scale
                shift = scaled if shift is None else scaled + shift
                if self.shift.any() and (later.scale is not None or later.shift is not None):
                    terms = [self.shift, scaled, shift]
        return Affine(scale, shift, max(self.largest_term, later.largest_term, _largest(*terms)))

    def map(self, function: Callable[[Array], Array]) -> "Affine":
        scale, shift = (None if part is None else function(part) for part in self[:2])
        return Affine(scale, shift, self.largest_term)


class ScaleOrShift(NamedTuple):
    op: ops.Binary | ops.BatchNorm | ops.Node
    x: Tensor
    output: Tensor

    def before(self, later: Affine, match: Match) -> Affine:
        """Return what this node and `later` do together."""
        own = self._affine(match)
        parts = [part for part in (*own[:2], *later[:2]) if isinstance(part, np.ndarray)]
        layouts = {(part.size, _axis_of(part)) for part in parts if part.size != 1}
        match.unless(len(layouts) > 1 or any(axis is None for _, axis in layouts), NOT_BY_CHANNEL)
        return own.then(later)

    def _affine(self, match: Match) -> Affine:
        if isinstance(self.op, ops.BatchNorm):
            match.unless(self.op.training, TRAINING, self.output)
            return of_batch_norm(self.op, match)
        if isinstance(self.op, ops.Binary):
            match.constants(self.op.b)
            return of_arithmetic(self.op, match) or Affine()
        (bias,) = match.constants(self.op.inputs[-1])
        return Affine(shift=_along_axis_1(bias.astype(np.float64), self.x, match))

    @property
    def is_shift(self) -> bool:
        return isinstance(self.op, ops.Add | ops.Sub | ops.Node)


class Move(NamedTuple):
    op: _Mover
    x: Tensor
    output: Tensor

    def after(self, new: ops.Op) -> ops.Op:
        return replace(self.op, x=new)

    def before(self, later: Affine, match: Match) -> Affine:
        """Return what does to the move's input what `later` does to its output."""
        if isinstance(self.op, ops.Cast):
            return later
        return later.map(lambda part: self._moved(part, match))

    def _moved(self, value: Array, match: Match) -> Array:
        """Refuse a constant that runs along several axes, or along one that is cut or joined."""
        op, before, after = self.op, match.type(self.x).shape, match.type(self.output).shape
        match.unless(before is None or after is None or value.ndim > len(after), NOT_BY_CHANNEL)
        assert before is not None and after is not None
        if value.size == 1:
            return value.reshape(())
        axis = _axis_of(value)
        found: int | None
        if axis is None or after[axis] != value.size:
            found = None
        elif isinstance(op, ops.Transpose):
            found = op.order[axis] % len(before) - len(before)
        elif isinstance(op, ops.BatchToSpace):
            blocked = match.type(op.blocks).elements
            found = axis if blocked is not None and len(after) + axis > blocked else None
        else:
            found = _axis_before_reshaping(axis, before, after)
        match.unless(found is None, NOT_BY_CHANNEL)
        return value.reshape(-1, *[1] * (-(found or 0) - 1))


Step: TypeAlias = ScaleOrShift | Move


class Path(NamedTuple):
    layer: Tensor
    steps: list[Step]  # The last one first.

    @property
    def moves(self) -> list[Move]:
        return [step for step in self.steps if isinstance(step, Move)]

    def as_far_as_next_move(self) -> tuple[list[Step], Tensor]:
        """Return the last move with the arithmetic on both its sides, and what those start from.

        The layer's own bias is left to it, since runtimes fuse the two.
        """
        ends = [index for index, step in enumerate(self.steps) if isinstance(step, Move)][1:]
        first = self.steps[-1]
        has_bias = isinstance(first, ScaleOrShift) and first.is_shift
        steps = self.steps[: ends[0] if ends else len(self.steps) - has_bias]
        return steps, steps[-1].x


def path_from_layer(x: Tensor, match: Match) -> Path | None:
    """Follow x back to a layer of floats. A cast may only narrow what the layer gave."""
    steps: list[Step] = []
    for _ in range(_MOST_MOVES + 1):
        arithmetic, x = arithmetic_before(x, match)
        steps += arithmetic
        if match.peek(x, ops.Weighted):
            return Path(x, steps) if match.type(x).dtype in _FLOATS else None
        op = match.peek(x, *MOVERS)
        if op is None or (isinstance(op, ops.Cast) and not _narrows(op, match)):
            return None
        steps.append(Move(op, op.x, x))
        x = op.x
    return None


def arithmetic_before(
    x: Tensor, match: Match, *, with_batch_norms: bool = False
) -> tuple[list[ScaleOrShift], Tensor]:
    """Return the arithmetic with constants that ends in x, the last first, and where it starts."""
    steps: list[ScaleOrShift] = []
    while len(steps) < _MOST_ARITHMETIC:
        norm = match.peek(x, ops.BatchNorm) if with_batch_norms else None
        if (step := ScaleOrShift(norm, norm.x, x) if norm else _with_constant(x, match)) is None:
            break
        steps.append(step)
        x = step.x
    return steps, x


def _with_constant(x: Tensor, match: Match) -> ScaleOrShift | None:
    constant = match.draft.constant
    if op := match.peek(x, ops.Add, ops.Sub, ops.Mul, ops.Div):
        if constant(op.b) is None and isinstance(op, ops.Add | ops.Mul):
            op = replace(op, a=op.b, b=op.a)
        return None if constant(op.b) is None else ScaleOrShift(op, op.a, x)
    node = match.peek(x, _BIAS_ADD)
    if (
        node
        and node.attributes.get("data_format") == "NCHW"
        and constant(node.inputs[-1]) is not None
    ):
        return ScaleOrShift(node, node.inputs[0], x)
    return None


def compose(last: Affine, steps: Sequence[Step], match: Match) -> Affine:
    """Absorb the steps, and return what they and `last` do to the first one's input."""
    for step in steps:
        match.absorb(step.output, match.draft.op_name(step.output.node))
        last = step.before(last, match)
    return last


def of_arithmetic(op: ops.Binary, match: Match) -> Affine | None:
    if (constant := match.value(op.b)) is None:
        return None
    value = constant.astype(np.float64)
    if isinstance(op, ops.Add | ops.Sub):
        return Affine(shift=value if isinstance(op, ops.Add) else np.asarray(-value))
    with np.errstate(all="ignore"):
        return Affine(scale=value if isinstance(op, ops.Mul) else np.asarray(1 / value))


def of_batch_norm(norm: ops.BatchNorm, match: Match) -> Affine:
    parts = match.constants(norm.scale, norm.offset, norm.mean, norm.variance)
    match.unless(len({part.shape for part in parts} - {()}) > 1, NOT_BY_CHANNEL)
    scale, offset, mean, variance = (part.astype(np.float64) for part in parts)
    with np.errstate(all="ignore"):
        spread = np.sqrt(variance + norm.epsilon)
        centre = mean / spread
        affine = Affine(scale / spread, offset - centre * scale, _largest(centre, centre * scale))
    if norm.channel_axis == 1:
        return affine.map(lambda part: _along_axis_1(part, norm.x, match))
    return affine


def output_rank(x: Tensor, match: Match) -> int | None:
    """A convolution's output has as many axes as its kernel."""
    conv = match.peek(x, ops.Conv)
    return match.type(conv.kernel if conv else x).rank


def widens(cast: ops.Cast, match: Match) -> bool:
    source = match.type(cast.x).dtype
    return source in _FLOATS and cast.dtype in _FLOATS[_FLOATS.index(source) + 1 :]


def _narrows(cast: ops.Cast, match: Match) -> bool:
    source = match.type(cast.x).dtype
    return source in _FLOATS and cast.dtype in _FLOATS[: _FLOATS.index(source)]


def _largest(*terms: Array) -> float:
    return max((float(np.abs(term).max(initial=0)) for term in terms), default=0)


def _axis_of(value: Array) -> int | None:
    """Return the one axis along which a constant runs, counted from the end."""
    return next((a for a, size in enumerate(value.shape, -value.ndim) if size == value.size), None)


def _along_axis_1(value: Array, x: Tensor, match: Match) -> Array:
    """Return one number a channel, shaped to broadcast against x, whose channels come first."""
    rank = match.type(x).rank or output_rank(x, match)
    match.unless(rank is None, NOT_BY_CHANNEL)
    return value.reshape(-1, *[1] * ((rank or 0) - 2))


def _axis_before_reshaping(axis: int, before: Shape, after: Shape) -> int | None:
    """An axis survives if one before had its size, and as many elements in each of its entries."""

    def layout(shape: Shape, at: int) -> tuple[Size, Size]:
        return shape[at], symbols.product(shape[len(shape) + at + 1 :])

    wanted = layout(after, axis)
    found = (at for at in range(-len(before), 0) if layout(before, at) == wanted)
    return None if None in wanted else next(found, None)
