"""Dropout whose rate is known to be zero. TensorFlow spells it out as a random mask."""

from graphlab import ops
from graphlab.ops import Operand
from graphlab.passes.simplify_arithmetic.algebra import BROADCASTS, holds_only, keeps_shape
from graphlab.rewriting.driver import rewrites
from graphlab.rewriting.match import Match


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


RULES = (drops_nothing,)
