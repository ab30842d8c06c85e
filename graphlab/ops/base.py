"""What all meanings have, and the kinds of op about which little more is said."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, ClassVar, TypeAlias

import graphlab.ops
from graphlab.ops import counting as count

Operand: TypeAlias = Any
"""A `Tensor`. In an op that is to be added: also an array, a number, an `Op` or a `Node`."""


class Family(StrEnum):
    """What an op is to somebody who looks at a map. The most telling come first."""

    LAYER = "conv, matmul"
    NORMALIZATION = "normalization"
    ACTIVATION = "activation"
    REDUCTION = "pool, reduce"
    CONTROL_FLOW = "control flow"
    MOVEMENT = "reshape, join"


def _operator(name: str, *, mirrored: bool = False) -> Callable[..., Any]:
    def make(*operands: Operand) -> Any:
        return getattr(graphlab.ops, name)(*operands[:: -1 if mirrored else 1])

    return make


class Arithmetic:
    """Lets patterns and new ops be written as formulas: `Tanh(x) + 1` is `Add(Tanh(x), 1)`."""

    __array_ufunc__ = None  # Or an array would apply the operator to each of its elements.
    __add__, __radd__ = _operator("Add"), _operator("Add", mirrored=True)
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", mirrored=True)
    __mul__, __rmul__ = _operator("Mul"), _operator("Mul", mirrored=True)
    __truediv__, __rtruediv__ = _operator("Div"), _operator("Div", mirrored=True)
    __pow__, __rpow__ = _operator("Pow"), _operator("Pow", mirrored=True)
    __neg__ = _operator("Neg")


@dataclass(frozen=True, eq=False)
class Node(Arithmetic):
    """A node in its format's own terms. An input that is left out is None."""

    op: str
    inputs: Sequence[Operand] = ()
    attributes: Mapping[str, Any] = field(default_factory=dict)
    id: int = field(default=-1, kw_only=True)
    outputs: int = field(default=1, kw_only=True)
    """How many it has, where the op and its attributes leave that open."""


@dataclass(frozen=True, eq=False)
class Op(Arithmetic):
    node: Node | None = field(default=None, kw_only=True, repr=False)
    """The node that it was read from, which has the format's other attributes."""

    family: ClassVar[Family | None] = None
    flops: ClassVar[count.Formula] = count.unknown
    is_view: ClassVar[bool] = False
    """Its output is its first input's own buffer."""


class Bookkeeping(Op):
    """It stores, makes or converts values, and computes nothing."""

    flops = count.free


class ReadVariable(Bookkeeping):
    """A variable's whole value."""

    is_view = True


class Assign(Bookkeeping):
    """Gives a variable a new value."""


class IsInitialized(Bookkeeping):
    """Whether a variable has a value."""


class CallOnLoading(Bookkeeping):
    """Runs a function once when the model is loaded, and in no later run."""


class OptimizerStep(Op):
    """Updates a variable from its gradient."""


class NextBatch(Op):
    """Takes the next elements from a queue or an iterator."""


class WriteSummary(Op):
    """Makes or writes a record for TensorBoard."""


class Loop(Op):
    """Runs its body until a limit, input 0, or while a condition holds, which starts as input 1.

    The body takes the turn's number, the condition and the other inputs. It gives all but the
    first of these for the next turn.
    """


@dataclass(frozen=True, eq=False)
class Scan(Op):
    """Runs its body once for each position of x along an axis."""

    x: Operand
    axis: int
