"""Rules on values. There is none for x * 0 or x - x, which are NaN for an infinity."""

from dataclasses import replace

import numpy as np

from graphlab import ops
from graphlab.core.reasons import Guard
from graphlab.core.types import numpy_dtype
from graphlab.ops import Operand
from graphlab.rewriting.driver import rewrites
from graphlab.rewriting.layouts import fits_within
from graphlab.rewriting.match import Match

BROADCASTS = Guard(
    "broadcasts",
    "Its other operand may widen the result, so it is needed for the shape.",
    required=True,
)

_NEUTRAL: dict[type[ops.Op], int] = {ops.Add: 0, ops.Sub: 0, ops.Mul: 1, ops.Div: 1, ops.Pow: 1}


def holds_only(number: float, operand: Operand, match: Match) -> bool:
    """Tell whether every element of a constant, or of a fill of any shape, is this number."""
    fill = match.peek(operand, ops.Fill)
    value = match.value(fill.value if fill else operand)
    return value is not None and value.dtype.kind in "biuf" and bool((value == number).all())


def keeps_shape(x: Operand, other: Operand, match: Match) -> bool:
    """Tell whether broadcasting x against another operand leaves its shape as it is."""
    source = match.peek(other, ops.Fill) or match.peek(other, ops.RandomUniform)
    shape = match.peek(source.shape, ops.Shape) if source else None
    is_its_own = shape is not None and (shape.x, shape.start, shape.stop) == (x, None, None)
    return is_its_own or fits_within(match.type(other).shape, match.type(x).shape)


@rewrites(*_NEUTRAL)
def neutral_element(op: ops.Binary, match: Match) -> Operand | None:
    """It added 0 or multiplied by 1, or the like. A -0.0 now stays -0.0, where adding gave 0.0."""
    if not holds_only(_NEUTRAL[type(op)], op.b, match):
        return None
    match.unless(not keeps_shape(op.a, op.b, match), BROADCASTS, op.b)
    return op.a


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
    return cast.x if cast.dtype and match.type(cast.x).dtype == cast.dtype else None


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
        if transpose and transpose.order == (1, 0) and match.value(transpose.x) is None:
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
