"""Saying with one term to add what an attention did to its scores."""

from typing import NamedTuple

import numpy as np

from graphlab import ops
from graphlab.core.graph import Tensor
from graphlab.core.reasons import Guard
from graphlab.core.types import Array, Shape
from graphlab.ops import Op, Operand
from graphlab.rewriting.match import Match

WEAK_MASK = Guard(
    "weak_mask",
    "It sets masked scores to a number that is not low enough to be added to them instead.",
    required=True,
)
_SWAMPS_ANY_SCORE = -1e30
_BELOW_ANY_SCORE = -1e9  # Down there, float32 cannot tell scores apart that differ by 30.


class Masking(NamedTuple):
    """A bias is added, then scores are set to `fill`, then a mask is added. Any may be missing."""

    bias: Tensor | None
    keep: Tensor | None
    drop: Tensor | None
    fill: float | None
    mask: Tensor | None
    gives_nan: bool  # The model does not turn NaN weights into zeros.

    @property
    def tensors(self) -> list[Tensor]:
        return [each for each in (self.bias, self.keep, self.drop, self.mask) if each]

    def shape(self, match: Match) -> Shape:
        shapes = [match.type(each).shape or () for each in self.tensors]
        axes = range(-max(map(len, shapes), default=0), 0)
        return tuple(match.broadcast(*(s[a] for s in shapes if len(s) >= -a)) for a in axes)

    def operand(self, match: Match) -> Operand:
        """Return a mask under which every row comes out as it did.

        A softmax gives a row that is masked throughout equal weights under the lowest number, and
        NaN under minus infinity. The fused op gives zeros for both. So the lowest number becomes
        the next, and a row of infinities becomes NaN.

        In float16 no mask swamps the scores, unless their sum is rounded, as only the fused op
        does. There each row is raised to end at 0, which changes no weight.
        """
        dtype = np.dtype(match.type(match.output).dtype)
        lowest = np.array(np.finfo(dtype).min)
        raised = np.array(np.nextafter(lowest, -lowest))

        def mended(operand: Operand) -> Array | None:
            known = None if isinstance(operand, Op) else match.value(operand)
            if known is None or (self.gives_nan and np.isneginf(known).any()):
                return None
            return np.where(known == lowest, raised, known)

        mask = self._sum(dtype, match)
        highest = ops.ReduceMax(mask, (-1,), keep_dims=True) if self.shape(match) else mask
        if dtype == np.float16:
            return ops.Sub(mask, highest if self.gives_nan else ops.Maximum(highest, lowest))
        choice = match.peek(mask, ops.Where) if isinstance(mask, Tensor) else mask
        if isinstance(choice, ops.Where):
            a, b = mended(choice.a), mended(choice.b)
            if a is not None and b is not None:
                return ops.Where(choice.condition, a, b)
        kept = ops.Where(ops.Equal(mask, lowest), raised, mask)
        return kept + ops.Mul(highest, 0) if self.gives_nan else kept

    def _sum(self, dtype: np.dtype, match: Match) -> Operand:
        term: Operand = self.bias
        if self.fill is not None:
            limit = _SWAMPS_ANY_SCORE if self.mask else _BELOW_ANY_SCORE
            match.unless(not self.fill <= limit, WEAK_MASK)
            low = np.array(min(self.fill, _SWAMPS_ANY_SCORE), dtype)
            kept = self.bias or np.zeros((), dtype)
            term = ops.Where(self.keep, kept, low) if self.keep else ops.Where(self.drop, low, kept)
        return ops.Add(term, self.mask) if term and self.mask else term or self.mask
