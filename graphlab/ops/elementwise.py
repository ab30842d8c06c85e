"""Ops that work element by element. Operands broadcast as in numpy."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from graphlab.ops import counting as count
from graphlab.ops.base import Bookkeeping, Family, Op, Operand


class Elementwise(Op):
    """Any function of single elements."""

    flops = count.per_output(1)


class Bounded(Elementwise):
    """Holds values within limits that its other operands give, as a clip or a remainder does."""


class Remainder(Bounded):
    """What a division leaves."""


class Bitwise(Elementwise):
    """Takes whole numbers apart or joins them: by masks, shifts or a quotient that is rounded."""


class NotEqual(Elementwise):
    """Whether two values differ."""


class Activation(Elementwise):
    """Any nonlinearity between layers."""

    family = Family.ACTIVATION


@dataclass(frozen=True, eq=False)
class Unary(Elementwise):
    """Any function of one operand."""

    x: Operand


@dataclass(frozen=True, eq=False)
class Binary(Elementwise):
    """Any function of two operands."""

    a: Operand
    b: Operand


class Neg(Unary):
    """-x"""


class Abs(Unary):
    """abs(x)"""


class Floor(Unary):
    """The largest whole number that is not above x."""


class Square(Unary):
    """x * x"""


class Sqrt(Unary):
    """sqrt(x)"""


class Rsqrt(Unary):
    """1 / sqrt(x)"""


class Reciprocal(Unary):
    """1 / x"""


class Exp(Unary):
    """exp(x)"""


class Log(Unary):
    """The natural logarithm."""


class Sin(Unary):
    """sin(x)"""


class Cos(Unary):
    """cos(x)"""


class Erf(Unary):
    """The error function."""


class IsNaN(Unary):
    """x != x"""


class Not(Unary):
    """Logical negation."""


class Relu(Unary, Activation):
    """max(x, 0)"""


class Sigmoid(Unary, Activation):
    """1 / (1 + exp(-x))"""


class Tanh(Unary, Activation):
    """tanh(x)"""


class Silu(Unary, Activation):
    """x * sigmoid(x)"""


@dataclass(frozen=True, eq=False)
class Gelu(Unary, Activation):
    """x * (1 + erf(x / sqrt(2))) / 2"""

    approximate: bool = False
    """It has tanh(sqrt(2 / pi) * (x + 0.044715 * x**3)) in place of the erf."""


class Add(Binary):
    """a + b"""


class Sub(Binary):
    """a - b"""


class Mul(Binary):
    """a * b"""


class Div(Binary):
    """a / b. Whole numbers are rounded towards zero."""


class Pow(Binary):
    """a ** b"""


class SquaredDifference(Binary):
    """(a - b) ** 2"""

    flops = count.per_output(2)


class Maximum(Binary):
    """The larger of a and b. Runtimes differ on NaN."""


class Minimum(Binary):
    """The smaller of a and b. Runtimes differ on NaN."""


class Equal(Binary):
    """a == b"""


class Greater(Binary):
    """a > b"""


class GreaterEqual(Binary):
    """a >= b"""


class Less(Binary):
    """a < b"""


class LessEqual(Binary):
    """a <= b"""


class And(Binary):
    """a and b"""


class Or(Binary):
    """a or b"""


@dataclass(frozen=True, eq=False)
class AddN(Elementwise):
    """The sum of the parts."""

    parts: Sequence[Operand]

    flops = count.variadic


@dataclass(frozen=True, eq=False)
class Where(Elementwise):
    """`a` where the condition holds, and else `b`."""

    condition: Operand
    a: Operand
    b: Operand


@dataclass(frozen=True, eq=False)
class Cast(Bookkeeping):
    """x as another dtype."""

    x: Operand
    dtype: str

    def __post_init__(self) -> None:
        if isinstance(self.dtype, type | np.dtype):
            object.__setattr__(self, "dtype", np.dtype(self.dtype).name)


class Bitcast(Bookkeeping):
    """The same bits, as another dtype."""


class Densify(Bookkeeping):
    """A sparse tensor, with its zeros written out."""


class Quantize(Op):
    """Whole numbers that stand for its input, by a scale and a zero point."""

    flops = count.per_input(2)


class Dequantize(Op):
    """The numbers that a quantized input stands for."""

    flops = count.per_input(2)


class FakeQuantize(Elementwise):
    """Floats, rounded to those that a quantized tensor can stand for."""

    flops = count.per_input(4)


@dataclass(frozen=True, eq=False)
class Dropout(Op):
    """Zeroes a share `rate` of x when training, and scales up the rest."""

    x: Operand
    rate: Operand


@dataclass(frozen=True, eq=False)
class RandomUniform(Op):
    """Draws from [0, 1)."""

    shape: Operand

    flops = count.per_output(1)
