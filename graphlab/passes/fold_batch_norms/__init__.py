from dataclasses import dataclass, replace

from graphlab import ops
from graphlab.core.columns import Mask
from graphlab.core.dataflow import HANDS_ON_INPUT
from graphlab.core.graph import Tensor
from graphlab.core.model import Model
from graphlab.core.reasons import Guard
from graphlab.core.traits import Trait
from graphlab.core.types import Array
from graphlab.core.walks import reach
from graphlab.passes.fold_batch_norms import weights
from graphlab.passes.fold_batch_norms.paths import (
    MOVERS,
    NOT_BY_CHANNEL,
    TRAINING,
    Affine,
    Move,
    Path,
    arithmetic_before,
    compose,
    of_arithmetic,
    of_batch_norm,
    path_from_layer,
    widens,
)
from graphlab.rewriting.driver import RulePass, rewrites
from graphlab.rewriting.match import Match
from graphlab.rewriting.rule_guards import with_meaning

NO_LAYER = Guard(
    "no_layer", "No convolution or matrix product comes directly before it.", required=True
)


@rewrites(ops.BatchNorm, exact=False)
def batch_norm_folded(norm: ops.BatchNorm, match: Match) -> ops.Op:
    """The layer before it now scales and shifts as it did, and stands in its place."""
    match.unless(norm.training, TRAINING)
    path = path_from_layer(norm.x, match)
    match.unless(path is None, NO_LAYER, norm.x)
    assert path is not None
    return _towards_layer(of_batch_norm(norm, match), path, match)


@rewrites(ops.Mul, ops.Div, exact=False)
def scale_folded(op: ops.Binary, match: Match) -> ops.Op | None:
    """The layer before it now scales as it did, and stands in its place."""
    path = path_from_layer(op.a, match)
    if path is None or path.moves or (affine := of_arithmetic(op, match)) is None:
        return None
    return _folded(affine, path, match)


@rewrites(ops.Add, ops.Sub, exact=False)
def shift_folded(op: ops.Binary, match: Match) -> ops.Op | None:
    """The layer before it now has its constant in the bias, and stands in its place."""
    path = path_from_layer(op.a, match)
    if path is None or path.moves or (affine := of_arithmetic(op, match)) is None:
        return None
    layer = match.peek(op.a, ops.Conv) or match.peek(op.a, ops.MatMul)
    if layer and layer.bias is None and not match.is_one_node(replace(layer, bias=op.b)):
        return None  # In this format it is the bias.
    return _folded(affine, path, match)


@rewrites(ops.Mul, ops.Div, ops.Add, ops.Sub, exact=False)
def moved_to_layer(op: ops.Binary, match: Match) -> ops.Op | None:
    """It now comes before the node that only moved a layer's output, to fold into that layer."""
    path = path_from_layer(op.a, match)
    if path is None or not path.moves or (affine := of_arithmetic(op, match)) is None:
        return None
    return _towards_layer(affine, path, match, op)


@rewrites(ops.Cast, exact=False)
def folded_through_casts(cast: ops.Cast, match: Match) -> ops.Op | None:
    """A layer's output was widened, scaled, shifted and cast back. Now the layer does all that."""
    relu = match.peek(cast.x, ops.Relu)
    steps, x = arithmetic_before(relu.x if relu else cast.x, match, with_batch_norms=True)
    inner = match.peek(x, ops.Cast)
    if not (steps and inner and match.type(inner.x).dtype == cast.dtype and widens(inner, match)):
        return None
    if (path := path_from_layer(inner.x, match)) is None:
        return None
    match.absorb(x, ops.Cast)
    if relu:
        match.absorb(cast.x, ops.Relu)
    folded = _towards_layer(compose(Affine(), steps, match), path, match)
    return ops.Relu(folded) if relu else folded


def _folded(affine: Affine, path: Path, match: Match) -> ops.Op:
    return weights.folded(compose(affine, path.steps, match), path.layer, match)


def _towards_layer(
    affine: Affine, path: Path, match: Match, op: ops.Binary | None = None
) -> ops.Op:
    """Fold, or else go before the last move, if all then folds. `op` is the node, if it can stay.

    It goes one move a round, so that all shapes stay known. It takes up the arithmetic that waits
    there, so a chain of any length needs no more rounds.
    """
    folded = _folded(affine, path, match)
    if not path.moves:
        return folded
    match.check_growth(*_new_bytes_and_inputs(folded))
    steps, x = path.as_far_as_next_move()
    move, moved = path.moves[0], compose(affine, steps, match)
    dtype = match.type(x).dtype
    if op is None or len(steps) > 1 or isinstance(move.op, ops.Cast):
        return move.after(weights.spelled_out(moved, x, dtype, match))
    (value,) = match.constants(op.b)
    constant = _before(value, move, match)
    if isinstance(op, ops.Add) and (constant.ndim != 1 or match.type(x).rank == 1):
        op = replace(op, node=None)  # It may have been a BiasAdd, which takes no such shapes.
    return move.after(replace(op, a=x, b=op.b if constant.shape == value.shape else constant))


def _before(value: Array, move: Move, match: Match) -> Array:
    moved = move.before(Affine(scale=value), match).scale
    assert moved is not None
    return moved


def _new_bytes_and_inputs(layer: ops.Op) -> tuple[int, list[Tensor]]:
    operands = vars(layer).values()
    inputs = [operand for operand in operands if isinstance(operand, Tensor)]
    return sum(getattr(operand, "nbytes", 0) for operand in operands), inputs


@dataclass(frozen=True, repr=False)
class FoldBatchNorms(RulePass):
    """Fold batch norms, and constant scales and shifts, into the layer before them.

    That is a convolution (depthwise, grouped and transposed too), a matrix product with constant
    weights, or a batch norm that has no such layer before it. Reshapes, transposes and the casts of
    mixed precision may lie between the two. Outputs can differ by rounding.
    """

    _rules = (batch_norm_folded, scale_folded, shift_folded, moved_to_layer, folded_through_casts)
    _own_guards = (TRAINING, NO_LAYER, NOT_BY_CHANNEL, *weights.GUARDS)

    def _candidates(self, model: Model) -> Mask:
        """Arithmetic folds only with a constant, and in a chain that starts at a layer."""
        graph, edges = model.graph, model.graph.edges
        handed_on = edges[edges.data & graph.has(HANDS_ON_INPUT)[edges.dst]]
        constants = reach(graph.has(Trait.CONSTANT), handed_on.src, handed_on.dst)
        passable = with_meaning(model, *MOVERS, ops.Relu) | (
            with_meaning(model, ops.Binary) & graph.consumers(constants[edges.src] & edges.data)
        )
        links = edges[edges.data & passable[edges.dst]]
        return super()._candidates(model) & reach(
            with_meaning(model, ops.Weighted), links.src, links.dst
        )
