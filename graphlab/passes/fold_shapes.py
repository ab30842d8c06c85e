from dataclasses import dataclass

from graphlab import ops
from graphlab.core.columns import Mask
from graphlab.core.dataflow import COPIES_INPUT
from graphlab.core.meaning import sizes
from graphlab.core.meaning.shapes import reshaped
from graphlab.core.model import Model
from graphlab.core.reasons import Guard
from graphlab.core.types import Array, TensorType
from graphlab.core.walks import downstream
from graphlab.rewriting.driver import EachOutput
from graphlab.rewriting.layouts import reshape_to
from graphlab.rewriting.match import Match
from graphlab.rewriting.rule_guards import NAMED_OUTPUTS
from graphlab.rewriting.rules import RulePass, rewrites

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
    found = match.work_out(op) if sizes.holds_sizes(result) else None
    value = None if found is None else sizes.as_constant(found, result)
    match.unless(value is None and isinstance(op, ops.Shape | ops.Size | ops.Rank), DYNAMIC_SIZE)
    return value


@rewrites(ops.Shapes)
def shapes_known(op: ops.Shapes, match: Match) -> EachOutput:
    """The fixed shapes among its outputs are now constants, and a dynamic one is a Shape."""

    def shape_of(x: ops.Operand) -> Array | ops.Shape:
        shape, result = ops.Shape(x, node=op.node), TensorType(op.dtype, (match.type(x).rank,))
        found = match.evaluate(shape, result) if sizes.holds_sizes(result) else None
        value = None if found is None else sizes.as_constant(found, result)
        return shape if value is None else value

    shapes = list(map(shape_of, (op.x, *op.others)))
    dynamic = sum(isinstance(shape, ops.Shape) for shape in shapes)
    match.unless(dynamic > 1 or dynamic == len(shapes), DYNAMIC_SIZE)
    return EachOutput(shapes)


@rewrites(ops.Reshape)
def target_known(reshape: ops.Reshape, match: Match) -> ops.Op | None:
    """Its target shape is now a constant, in which the dynamic sizes are left to the input."""
    if match.value(reshape.shape) is not None:
        return None
    target = match.sizes(reshape.shape)
    match.unless(target is None, DYNAMIC_SIZE, reshape.shape)
    assert target is not None
    if target.ndim != 1:  # No runtime takes such a node.
        return None
    shape = match.type(reshape.x).shape
    new = reshape_to(reshape.x, reshaped(shape, tuple(target), reshape.zero_copies), match)
    if new is None and reshape.zero_copies:  # The same target, in other words. It keeps its -1.
        own = dict(enumerate(shape or ()))
        words = [
            0 if size is not None and size == own.get(a) else size for a, size in enumerate(target)
        ]
        if all(isinstance(size, int) for size in words):
            new = ops.Reshape(reshape.x, words, zero_copies=True)
    match.unless(new is None, DYNAMIC_SIZE, reshape.shape)
    return new


@rewrites(ops.Expand, ops.Reshape)
def sizes_kept(op: ops.Expand | ops.Reshape, match: Match) -> ops.Operand | None:
    """Its target shape is known to be the one that its input has."""
    shape, target = match.type(op.x).shape, match.sizes(op.shape)
    if shape is None or None in shape:
        return None
    is_its_own = target is not None and target.tolist() == list(shape)
    is_inferred = isinstance(op, ops.Expand) and shape == match.type(match.output).shape
    return op.x if is_its_own or is_inferred else None


@dataclass(frozen=True, repr=False)
class FoldShapes(RulePass):
    """Replace Shape, Size and Rank, and arithmetic on them, by constants where sizes are fixed.

    A Reshape whose target is only partly fixed gets a constant target too, if -1 (or in ONNX, 0)
    can stand for the rest. Dynamic sizes stay dynamic: `set_shapes` fixes them.
    TensorFlow's ShapeN folds if at most one of its inputs has a dynamic size.
    """

    _rules = (size_known, shapes_known, sizes_kept, target_known)
    _own_guards = (DYNAMIC_SIZE, NAMED_OUTPUTS)

    def _candidates(self, model: Model) -> Mask:
        graph, candidates = model.graph, super()._candidates(model)
        decoders = model.source.dialect.decoders
        carries = graph.op.where(decoders.__contains__) | graph.has(COPIES_INPUT)
        measures = model.source.dialect.select(graph, ops.Measure)
        return candidates & downstream(graph, measures, carries)
