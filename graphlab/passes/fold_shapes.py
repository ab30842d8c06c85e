from dataclasses import dataclass

from graphlab.core.columns import Mask
from graphlab.core.dataflow import COPIES_INPUT
from graphlab.core.meaning import ops, sizes
from graphlab.core.model import Model
from graphlab.core.reasons import Guard
from graphlab.core.traits import Trait
from graphlab.core.types import Array
from graphlab.core.walks import reach
from graphlab.passes.rules.driver import RulePass, rewrites
from graphlab.passes.rules.layouts import reshape_to
from graphlab.passes.rules.match import Match

DYNAMIC_SIZE = Guard(
    "dynamic_size", "It depends on a size that is only known at run time.", required=True
)

_ARITHMETIC = (
    *(ops.Shape, ops.Size, ops.Rank, ops.Product, ops.Binary, ops.Not, ops.Where, ops.Cast),
    *(ops.Reshape, ops.Flatten, ops.Squeeze, ops.Unsqueeze, ops.Transpose),
    *(ops.Slice, ops.Gather, ops.Concat, ops.Stack, ops.Fill, ops.Expand),
)


@rewrites(*_ARITHMETIC)
def size_known(op: ops.Op, match: Match) -> Array | None:
    """Its value follows from sizes that are fixed, so it is now a constant."""
    result = match.type(match.output)
    found = match._work_out(op) if sizes.holds_sizes(result) else None
    value = None if found is None else sizes.as_constant(found, result)
    match.unless(value is None and isinstance(op, ops.Shape | ops.Size | ops.Rank), DYNAMIC_SIZE)
    return value


@rewrites(ops.Reshape)
def target_known(reshape: ops.Reshape, match: Match) -> ops.Op | None:
    """Its target shape is now a constant, in which the dynamic sizes are left to the input."""
    if match.value(reshape.shape) is not None:
        return None
    target = match._sizes(reshape.shape)
    match.unless(target is None, DYNAMIC_SIZE, reshape.shape)
    assert target is not None
    inferred = match.type(match.output).shape or target
    if target.ndim != 1 or len(inferred) != len(target):  # No runtime takes such a node.
        return None
    worked_out = sizes.reshaped(match.type(reshape.x).shape, list(target), reshape.zero_copies)
    wanted = [
        size if isinstance(size, int) else known if asked in (None, 0) else asked
        for asked, known, size in zip(target, inferred, worked_out, strict=True)
    ]
    new = reshape_to(reshape.x, tuple(wanted), match)
    match.unless(new is None, DYNAMIC_SIZE, reshape.shape)
    return new


@rewrites(ops.Expand)
def sizes_kept(expand: ops.Expand, match: Match) -> ops.Operand | None:
    """Its target shape is known to be the one that its input has."""
    shape = match.type(expand.x).shape
    return expand.x if shape is not None and shape == match.type(match.output).shape else None


@dataclass(frozen=True, repr=False)
class FoldShapes(RulePass):
    """Replace Shape, Size and Rank, and arithmetic on them, by constants where sizes are fixed.

    A Reshape whose target is only partly fixed gets a constant target too, if -1 (or in ONNX, 0)
    can stand for the rest. Dynamic sizes stay dynamic: `set_shapes` fixes them.
    """

    _rules = (size_known, target_known, sizes_kept)
    _own_guards = (DYNAMIC_SIZE,)

    def _candidates(self, model: Model) -> Mask:
        graph, candidates = model._graph, super()._candidates(model)
        decoders = model._source.dialect.decoders
        carries = graph.op.where(decoders.__contains__) | graph.has(COPIES_INPUT)
        edges = graph.edges[graph.edges.data & carries[graph.edges.dst]]
        return candidates & reach(graph.has(Trait.SHAPE), edges.src, edges.dst)
