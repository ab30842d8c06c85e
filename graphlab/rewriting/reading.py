"""Reading the nodes before one node as a formula: numbers, sums and products, past casts."""

import math
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from graphlab import ops
from graphlab.core.graph import Tensor
from graphlab.core.meaning.draft import Draft
from graphlab.core.traits import Trait
from graphlab.core.types import bits_of
from graphlab.ops import Op
from graphlab.rewriting.patterns import Near, Operation, Term, plain_number

ROUNDING = {"float16": 1e-3, "float32": 2e-7, "float64": 1e-15}
_MOST_SPARE_NODES = 4  # Casts in a row, or nodes of a product beyond two for each factor.


class Cut(NamedTuple):
    """One way to read nodes as a sum or a product."""

    terms: tuple[Term, ...] = ()
    numbers: tuple[tuple[float, int, int], ...] = ()  # With its sign, and the node that reads it.
    nodes: tuple[int, ...] = ()


class DecodedOps:
    """A draft's ops and numbers, kept for all the searches of a round."""

    def __init__(self, draft: Draft) -> None:
        self.draft, self.op, self.number = draft, cache(self._op), cache(self._number)

    def _op(self, tensor: Tensor) -> Op | None:
        return None if tensor.port else self.draft.op(tensor.node)

    def _number(self, tensor: Tensor) -> float | None:
        draft = self.draft
        if draft.constant(tensor) is None or draft.type(tensor).elements != 1:
            return None
        value = draft.value(tensor)
        return None if value is None or value.dtype.kind not in "iuf" else value.item()


class FormulaReader:
    """A part of the formula is a tensor, or an op without a node, as the Sqrt in an Rsqrt."""

    def __init__(self, decoded: DecodedOps, last: Tensor, *, exact: bool) -> None:
        self._decoded, self.draft, self.last = decoded, decoded.draft, last
        self._type = self.draft.type(last)
        self._skips_casts = not exact and self._type.dtype in ROUNDING

    def op(self, part: Any) -> Op | None:
        return self._decoded.op(part) if isinstance(part, Tensor) else part

    def dtype(self, part: Any) -> str | None:
        return self.draft.type(part).dtype if isinstance(part, Tensor) else self._type.dtype

    def number(self, part: Any) -> float | None:
        if isinstance(part, np.ndarray) and part.ndim == 0:  # A format gave it as an attribute.
            return plain_number(part.item())
        if not isinstance(part, Tensor):
            return plain_number(part)
        number = self._decoded.number(part)
        # A number with axes may raise the result's rank, which only a known rank would show.
        is_hidden = number is not None and self._type.rank is None and self.draft.type(part).rank
        return None if is_hidden else number

    def is_near(self, number: float, wanted: Near | float) -> bool:
        tolerance = getattr(wanted, "tolerance", 0) + ROUNDING.get(self._type.dtype or "", 0)
        return math.isclose(number, plain_number(wanted) or 0, rel_tol=tolerance)

    def behind_copies(self, part: Any) -> tuple[Any, tuple[int, ...]]:
        """Return what identities and casts hand on, and their nodes."""
        skipped: tuple[int, ...] = ()
        while isinstance(part, Tensor) and part != self.last and len(skipped) < _MOST_SPARE_NODES:
            is_identity = self.draft.traits(part.node) & Trait.IDENTITY.value
            source = self.draft.inputs(part.node)[0] if is_identity else self._cast_from(part)
            if source is None:
                break
            part, skipped = source, (*skipped, part.node)
        return part, skipped

    def uncast(self, tensor: Tensor) -> Tensor:
        """Return a tensor as it was before it was widened."""
        source = self._cast_from(tensor) if self.dtype(tensor) != self._type.dtype else None
        return source if source and self.dtype(source) == self._type.dtype else tensor

    def _cast_from(self, tensor: Tensor) -> Tensor | None:
        """Return what a cast converts, if it only changes the precision of work in between."""
        op = self.op(tensor) if self._skips_casts else None
        if not isinstance(op, ops.Cast) or tensor.node in self.draft.fed:
            return None
        dtypes, least = (op.dtype, self.dtype(op.x)), bits_of(self._type.dtype) or 0
        is_wide = all(dtype in ROUNDING and (bits_of(dtype) or 0) >= least for dtype in dtypes)
        return op.x if is_wide else None

    def cuts(
        self, operation: Operation, pending: list[tuple[Any, int, int]], cut: Cut, most_terms: int
    ) -> Iterator[Cut]:
        """Yield each way to open brackets, most first. `pending` has terms with their readers."""
        read = [(self.number(part), part, sign, at) for part, sign, at in pending]
        numbers = tuple((number, sign, at) for number, _, sign, at in read if number is not None)
        pending = [(part, sign, at) for number, part, sign, at in read if number is None]
        cut = Cut(cut.terms, cut.numbers + numbers, cut.nodes)
        if len(cut.terms) + len(pending) > most_terms:
            return
        if not pending:
            yield cut
            return
        (part, sign, at), *rest = pending
        inner, skipped = self.behind_copies(part)
        terms = operation.terms(op := self.op(inner), self.number)
        has_room = len(cut.nodes) < 2 * most_terms + _MOST_SPARE_NODES
        if terms and has_room and self.can_regroup(op, inner):
            own = (inner.node,) if isinstance(inner, Tensor) else ()
            opened = [(each, sign * its, own[0] if own else at) for each, its in terms]
            wider = Cut(cut.terms, cut.numbers, cut.nodes + own + skipped)
            yield from self.cuts(operation, opened + rest, wider, most_terms)
        closed = Cut((*cut.terms, (part, sign)), cut.numbers, cut.nodes)
        yield from self.cuts(operation, rest, closed, most_terms)

    def can_regroup(self, op: object, part: Any) -> bool:
        """A quotient of whole numbers is no product, and joining strings is no sum."""
        dtype = self.dtype(part) or ""
        return dtype in ROUNDING or ("int" in dtype and isinstance(op, ops.Add | ops.Sub | ops.Mul))

    def from_the_end(self, axes: Any, op: Op, node: int) -> Any:
        """Count an op's axes backwards, so that 2 of 3 is -1 as well."""
        x = None if isinstance(op, ops.Unsqueeze) else getattr(op, "x", None)
        if axes is None or (rank := self.draft.type(x or Tensor(node)).rank) is None:
            return axes
        if isinstance(axes, int):
            return axes - rank if 0 <= axes < rank else axes
        return tuple(sorted(axis - rank if axis >= 0 else axis for axis in axes))
