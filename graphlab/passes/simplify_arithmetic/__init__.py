from dataclasses import dataclass

from graphlab.passes.simplify_arithmetic import algebra, exports, movement
from graphlab.passes.simplify_arithmetic.siblings import siblings_joined
from graphlab.rewriting.rules import RulePass


@dataclass(frozen=True, repr=False)
class SimplifyArithmetic(RulePass, of=[*exports.RULES, siblings_joined]):
    """Remove arithmetic and data movement that has no effect, and join chains of it into one node.

    Each rule holds for NaN, infinity, -0.0, broadcasting, empty tensors and integer overflow. A
    node that has no effect becomes an identity, which `model_pruner` then removes.
    In ONNX, products of one tensor with several weights become one, if that leaves fewer nodes.
    """

    _rules = (*algebra.RULES, *movement.RULES, algebra.drops_nothing)
    _own_guards = (algebra.BROADCASTS, algebra.NEGATIVE_ZERO, movement.DYNAMIC_LAYOUT)
