"""Rules on values. There is none for x * 0 or x - x, which are NaN for an infinity."""

from dataclasses import replace

import numpy as np

from graphlab import ops
from graphlab.core.columns import Mask
from graphlab.core.model import Model
from graphlab.core.reasons import Guard
from graphlab.core.traits import Trait
from graphlab.core.types import Array, numpy_dtype
from graphlab.core.walks import upstream
from graphlab.ops import Operand
from graphlab.rewriting.layouts import fits_within
from graphlab.rewriting.match import Match
from graphlab.rewriting.rule_guards import with_meaning
from graphlab.rewriting.rules import rewrites

BROADCASTS = Guard(
    "broadcasts",
    "Its other operand may widen the result, so it is needed for the shape.",
    required=True,
)

# -0.0 and 0.0 give the first ops the same result, and the second at most another sign of zero.
_IGNORE_SIGN_OF_ZERO = (
    *(ops.Abs, ops.Square, ops.Exp, ops.Cos, ops.Sigmoid, ops.Softmax, ops.Measure),
    *(ops.Equal, ops.Greater, ops.GreaterEqual, ops.Less, ops.LessEqual),
)
_HAND_ON_SIGN_OF_ZERO = (
    *(ops.Add, ops.Sub, ops.Mul, ops.Neg, ops.Maximum, ops.Minimum, ops.Where, ops.Activation),
    *(ops.Erf, ops.Cast, ops.Movement, ops.Normalization, ops.Reduce),
)


def _shows_sign_of_zero(model: Model) -> Mask:
    """Select the nodes whose sign of zero can reach a root, or any op not known to ignore it."""
    graph, edges = model.graph, model.graph.edges
    hands_on = with_meaning(model, *_HAND_ON_SIGN_OF_ZERO) | graph.has(Trait.IDENTITY)
    ignores = with_meaning(model, *_IGNORE_SIGN_OF_ZERO, ops.Layer)
    shown = model.preserved | graph.producers(edges.data & ~(hands_on | ignores)[edges.dst])
    return upstream(graph, shown, hands_on & ~ignores)


NEGATIVE_ZERO = Guard(
    "negative_zero",
    "Adding 0.0 turns -0.0 into 0.0, which an output or a later op can tell apart.",
    _shows_sign_of_zero,
)

_NEUTRAL: dict[type[ops.Op], int] = {ops.Add: 0, ops.Sub: 0, ops.Mul: 1, ops.Div: 1, ops.Pow: 1}


def holds_only(number: float, operand: Operand, match: Match) -> bool:
    """Tell whether every element of a constant, or of a fill of any shape, is this number."""
    value = _elements(operand, match)
    return value is not None and value.dtype.kind in "biuf" and bool((value == number).all())


def _elements(operand: Operand, match: Match) -> Array | None:
    fill = match.peek(operand, ops.Fill)
    return match.value(fill.value if fill else operand)


def keeps_shape(x: Operand, other: Operand, match: Match) -> bool:
    """Tell whether broadcasting x against another operand leaves its shape as it is."""
    source = match.peek(other, ops.Fill) or match.peek(other, ops.RandomUniform)
    shape = match.peek(source.shape, ops.Shape) if source else None
    is_its_own = shape is not None and (shape.x, shape.start, shape.stop) == (x, None, None)
    return is_its_own or fits_within(match.type(other).shape, match.type(x).shape)


@rewrites(*_NEUTRAL)
def neutral_element(op: ops.Binary, match: Match) -> Operand | None:
    """It added 0 or multiplied by 1, or the like."""
    if not holds_only(_NEUTRAL[type(op)], op.b, match):
        return None
    match.unless(not keeps_shape(op.a, op.b, match), BROADCASTS, op.b)
    if _clears_sign_of_zero(op, match) and not _is_never_negative_zero(op.a, match):
        match.round.check([NEGATIVE_ZERO], match.node)
    return op.a


def _clears_sign_of_zero(op: ops.Binary, match: Match) -> bool:
    """Adding 0.0, or subtracting -0.0, turns -0.0 into 0.0. Nothing else is changed."""
    zeros = _elements(op.b, match)
    if zeros is None or zeros.dtype.kind != "f" or not isinstance(op, ops.Add | ops.Sub):
        return False
    return bool((np.signbit(zeros) == isinstance(op, ops.Sub)).any())


def _is_never_negative_zero(x: Operand, match: Match) -> bool:
    """A layer's sums start from 0.0, but in half precision a tiny one may be rounded to -0.0."""
    if layer := match.peek(x, ops.MatMul) or match.peek(x, ops.Conv):
        is_sum = layer.bias is None and getattr(layer, "alpha", 1) > 0
        return is_sum and match.type(x).dtype in ("float32", "float64")
    if add := match.peek(x, ops.Add):
        addends = (match.value(operand) for operand in (add.a, add.b))
        return any(value is not None and bool(value.all()) for value in addends)
    return match.peek(x, ops.Abs, ops.Square, ops.Exp, ops.Softmax) is not None


@rewrites(ops.Where)
def condition_known(where: ops.Where, match: Match) -> Operand | None:
    """Its condition is the same everywhere, so it hands on one operand."""
    for flag, taken, other in ((True, where.a, where.b), (False, where.b, where.a)):
        if holds_only(flag, where.condition, match):
            fits = all(keeps_shape(taken, operand, match) for operand in (where.condition, other))
            match.unless(not fits, BROADCASTS, other)
            return taken
    return None


@rewrites(ops.Not)
def negated_twice(outer: ops.Not, match: Match) -> Operand | None:
    """It undid the logical negation before it."""
    inner = match.peek(outer.x, ops.Not)
    return inner and inner.x


@rewrites(ops.Cast)
def idle_cast(cast: ops.Cast, match: Match) -> Operand | None:
    """Its input already had that dtype."""
    is_idle = cast.dtype and match.type(cast.x).dtype == cast.dtype
    return cast.x if is_idle and not _may_saturate(cast.dtype) else None


def _may_saturate(dtype: str | None) -> bool:
    """A cast to a float of 8 bits or fewer can turn infinity into the largest number."""
    return (dtype or "").startswith("float") and "_" in (dtype or "")


@rewrites(ops.Cast)
def casts_joined(cast: ops.Cast, match: Match) -> Operand | None:
    """The cast before it lost nothing, so it now casts that node's input."""
    inner = match.peek(cast.x, ops.Cast)
    if inner is None or not _is_lossless(match.type(inner.x).dtype, inner.dtype):
        return None
    if match.type(inner.x).dtype == cast.dtype:
        return inner.x
    common = ("bool", "int32", "int64", "float32")  # Every runtime casts between these.
    return (
        ops.Cast(inner.x, cast.dtype)
        if {match.type(inner.x).dtype, cast.dtype} <= {*common}
        else None
    )


def _is_lossless(source: str | None, target: str | None) -> bool:
    """Only within a kind: a float that is too large for an integer does not wrap round."""
    if _may_saturate(source) or _may_saturate(target):
        return False
    if source == "bfloat16":
        return target in ("float32", "float64")
    before, after = numpy_dtype(source), numpy_dtype(target)
    if before is None or after is None or after.kind not in "iuf":
        return False
    return before.kind == "b" or (before.kind == after.kind and bool(np.can_cast(before, after)))


@rewrites(ops.Add, exact=False)
def bias_fused(add: ops.Add, match: Match) -> ops.Op | None:
    """The matrix product before it now adds the bias itself, as Gemm does."""
    product = match.peek(add.a, ops.MatMul)
    if product is None or product.bias is not None or product.activation or add.a == add.b:
        return None
    fused = replace(product, bias=add.b, beta=1.0)
    if not match.is_one_node(fused):
        return None
    match.unless(
        not fits_within(match.type(add.b).shape, match.type(add.a).shape), BROADCASTS, add.b
    )
    match.absorb(add.a, ops.MatMul)
    return fused


@rewrites(ops.MatMul, exact=False)
def transpose_fused(product: ops.MatMul, match: Match) -> ops.Op | None:
    """It now transposes an operand itself, in place of the node before it."""
    for side in ("a", "b"):
        operand = getattr(product, side)
        transpose = match.peek(operand, ops.Transpose)
        if transpose and transpose.order == (1, 0) and not match.is_constant(transpose.x):
            flag = f"transpose_{side}"
            fused = replace(product, **{side: transpose.x, flag: not getattr(product, flag)})
            if match.is_one_node(fused):
                match.absorb(operand, ops.Transpose)
                return fused
    return None


RULES = (
    neutral_element,
    condition_known,
    negated_twice,
    idle_cast,
    casts_joined,
    bias_fused,
    transpose_fused,
)


# Dropout whose rate is known to be zero. TensorFlow spells it out as a random mask.


@rewrites(ops.Dropout, ops.Mul, ops.Where)
def drops_nothing(op: ops.Dropout | ops.Mul | ops.Where, match: Match) -> Operand | None:
    """It is a dropout whose rate is zero, so it hands on its input."""
    if isinstance(op, ops.Dropout):
        return op.x if holds_only(0, op.rate, match) else None
    x, mask = (op.a, op.b) if isinstance(op, ops.Mul) else (op.a, op.condition)
    if (draw := _draw_behind_full_mask(mask, match)) is None:
        return None
    others = [draw, op.b] if isinstance(op, ops.Where) else [draw]
    match.unless(not all(keeps_shape(x, other, match) for other in others), BROADCASTS, draw)
    return x


def _draw_behind_full_mask(mask: Operand, match: Match) -> Operand | None:
    """Return the uniform draw u, if the mask is `u >= 0` or `floor(1 + u)`."""
    if cast := match.peek(mask, ops.Cast):
        mask = cast.x
    pairs = []
    if test := match.peek(mask, ops.GreaterEqual):
        pairs = [(test.a, test.b, 0)]
    elif (floor := match.peek(mask, ops.Floor)) and (add := match.peek(floor.x, ops.Add)):
        pairs = [(add.a, add.b, 1), (add.b, add.a, 1)]
    for draw, constant, wanted in pairs:
        is_scalar = match.type(constant).shape == ()
        if (
            match.peek(draw, ops.RandomUniform)
            and is_scalar
            and holds_only(wanted, constant, match)
        ):
            return draw
    return None
