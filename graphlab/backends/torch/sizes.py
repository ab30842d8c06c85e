"""A program's symbolic sizes, and the guards on them. Their text is parsed, and never evaluated."""

import ast
import operator
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any, TypeAlias

from graphlab.backends.torch.values import Json
from graphlab.core.meaning import symbols
from graphlab.core.types import Shape, Size

Bindings: TypeAlias = Mapping[str, Size]
"""What symbols stand for: a number, or a sum of other symbols."""

CLAMPING_OPS = (
    "aten.slice.Tensor",
    "aten.squeeze.default",
    "aten.squeeze.dim",
    "aten.squeeze.dims",
)
"""They run on an axis of size 1, but give another shape than on any longer one."""

_MOST_CHARACTERS = 20_000
_MOST_EXPONENT = 8
_ALWAYS_ALLOWED = 2  # PyTorch does not enforce a lower bound up to this.
_SYMBOL = re.compile(r"Symbol\('(\w+)'[^()]*\)")
_SOURCE = re.compile(r"L((?:\[[^]]+\]|\.\w+)+?)\.size\(\)\[(\d+)\]")
_NUMERIC: dict[str, tuple[str, Callable[..., int]]] = {
    "FloorDiv": ("//", operator.floordiv),
    "CleanDiv": ("//", operator.floordiv),
    "Mod": ("%", operator.mod),
    "PythonMod": ("%", operator.mod),
    "Max": ("max", max),
    "Min": ("min", min),
}
_OPERATORS = {ast.Add: "Add", ast.Mult: "Mul", ast.FloorDiv: "FloorDiv", ast.Mod: "Mod"}
_TESTS = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}


@lru_cache(maxsize=4096)
def _parse(text: str) -> ast.expr | None:
    try:
        return ast.parse(text, mode="eval").body if len(text) <= _MOST_CHARACTERS else None
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def _evaluate(tree: ast.expr | None, bound: Bindings, depth: int = 0) -> Size:
    """Read sympy's `Add(Symbol('s0'), Integer(1))`, or a guard's `s0 + 1`."""

    def inner(*parts: ast.expr) -> list[Size]:
        return [_evaluate(part, bound, depth + 1) for part in parts]

    match tree if depth < 50 else None:
        case ast.Constant(int(number)):
            return int(number) if abs(number) < 2**64 else None
        case ast.Name(name) | ast.Call(ast.Name("Symbol"), [ast.Constant(str(name))]):
            return bound.get(name, name) if name.isidentifier() else None
        case ast.UnaryOp(ast.USub(), operand):
            return symbols.product([-1, *inner(operand)])
        case ast.BinOp(left, ast.Sub(), right):
            return symbols.subtract(*inner(left, right))
        case ast.BinOp(left, sign, right):
            return _apply(_OPERATORS.get(type(sign), ""), inner(left, right))
        case ast.Call(ast.Name(function), operands) if operands:
            return _apply(function[0].upper() + function[1:], inner(*operands))
    return None


def _apply(function: str, operands: list[Size]) -> Size:
    match function, operands:
        case "Add" | "Integer" | "Identity", _:
            return symbols.total(operands)
        case "Mul", _:
            return symbols.product(operands)
        case "Pow" | "PowByNatural", [base, int(power)] if 0 <= power <= _MOST_EXPONENT:
            is_huge = isinstance(base, int) and abs(base) >= 2**64
            return None if is_huge else symbols.product([base] * power)
    if function not in _NUMERIC or None in operands or len(operands) < 2:
        return None
    sign, compute = _NUMERIC[function]
    if not sign.isalpha() and (len(operands) > 2 or operands[1] == 0):
        return None
    if all(isinstance(operand, int) for operand in operands):
        return compute(*operands)
    if sign == "//" and (exact := symbols.quotient(*operands)) is not None:
        return exact
    # No sum describes it, so it becomes a symbol that reads as its formula.
    texts = [str(operand).replace(" ", "").replace("*", "·") for operand in operands]
    if sign.isalpha():
        return f"{sign}({','.join(texts)})"
    return f"({sign.join(text if text.isalnum() else f'({text})' for text in texts)})"


def read_size(stored: Json, bound: Bindings) -> Size:
    if "as_int" in stored:
        return int(stored["as_int"])
    return _evaluate(_parse(stored["as_expr"]["expr_str"]), bound)


def assumes_two(op: str, arguments: Mapping[str, Any], given: Shape, made: Shape) -> bool:
    """Tell whether one of `CLAMPING_OPS` makes that shape only if an open size is more than 1.

    The exporter takes this for granted, and the loaded program does not check it.
    """
    is_slice = op == CLAMPING_OPS[0]
    named = arguments.get("dim", 0 if is_slice else range(len(given)))
    axes = [named] if isinstance(named, int) else named
    open_axes = [axis for axis in axes if given and not isinstance(given[axis], int)]
    if is_slice:
        return any(isinstance(length := made[axis], int) and length > 1 for axis in open_axes)
    return bool(open_axes)


def _hint(stored: Json) -> int | None:
    """Return the size that the exporter's example had."""
    hint: int | None = (stored["as_expr"].get("hint") or {} if "as_expr" in stored else stored).get(
        "as_int"
    )
    return hint


def _solved(zeros: Iterable[Size], bound: Bindings, order: Sequence[str]) -> dict[str, Size]:
    """Bind more symbols, the last first, so that these sizes are 0."""
    found, pending = dict(bound), list(zeros)
    for zero in [*pending, *pending]:  # A sum may need what a later one tells.
        zero = symbols.substitute(zero, found)
        for name in sorted(symbols.symbols_in(zero) & {*order}, key=order.index, reverse=True):
            value = symbols.solved_for(zero, name)
            if symbols.is_length(value) and name not in symbols.symbols_in(value):
                found = {
                    key: symbols.substitute(size, {name: value}) for key, size in found.items()
                }
                found[name] = value
                break
    return found


class InputSizes:
    """The sizes that callers choose, and what the program asks of them."""

    def __init__(self, program: Json, inputs: Mapping[str, Sequence[Json]]) -> None:
        """`inputs` has the stored sizes of each input, by name."""
        self._program, self._inputs = program, inputs
        axes = (size["as_expr"] for sizes in inputs.values() for size in sizes if "as_expr" in size)
        self._order = [
            *dict.fromkeys(n for axis in axes for n in _SYMBOL.findall(axis["expr_str"]))
        ]

    @cached_property
    def _guards(self) -> list[tuple[str, ast.Compare]]:
        """The tests that are on sizes alone, with `x_2` for axis 2 of the input x."""

        def name(source: re.Match[str]) -> str:
            path = "_".join(re.findall(r"[^][.'\"]+", source[1]))
            return re.sub(r"\W", "_", f"{path}_{source[2]}").lower()

        texts = self._program.get("guards_code") or ()
        trees = ((text, _parse(_SOURCE.sub(name, str(text)))) for text in texts)
        return [(text, t) for text, t in trees if isinstance(t, ast.Compare) and len(t.ops) == 1]

    def _differences(self, bound: Bindings) -> Iterator[tuple[str, type[ast.cmpop], Size]]:
        """Yield each guard with its left side less its right."""
        axes = {
            f"{name}_{axis}".lower(): read_size(size, bound)
            for name, sizes in self._inputs.items()
            for axis, size in enumerate(sizes)
        }
        for text, test in self._guards:
            sides = (_evaluate(side, axes) for side in (test.left, *test.comparators))
            yield text, type(test.ops[0]), symbols.subtract(*sides)

    @cached_property
    def ties(self) -> Bindings:
        """The symbols that the guards tie to others, as a mask's length to those of the tokens."""
        zeros, at_most = [], {}
        for _, test, size in self._differences({}):
            if not symbols.symbols_in(size) <= {*self._order}:
                continue
            if test is ast.Eq:
                zeros.append(size)
            elif test in (ast.LtE, ast.GtE):
                at_most[size if test is ast.LtE else symbols.multiply(size, -1)] = True
        zeros += [size for size in at_most if symbols.multiply(size, -1) in at_most]
        return _solved(zeros, {}, self._order)

    def bind(self, shapes: Mapping[str, Shape]) -> Bindings:
        """Return what the symbols are if inputs have these numbers among their sizes."""
        given = self._given(shapes)
        zeros = [symbols.subtract(read_size(stored, self.ties), n) for _, stored, n in given]
        bound = _solved(zeros, self.ties, self._order)
        own = ((str(read_size(stored, {})), number) for _, stored, number in given)
        return bound | {s: n for s, n in own if s in self.ties and not isinstance(bound[s], int)}

    def _given(self, shapes: Mapping[str, Shape]) -> list[tuple[str, Json, int]]:
        return [
            (name, stored, number)
            for name, shape in shapes.items()
            for stored, number in zip(self._inputs.get(name, ()), shape, strict=False)
            if isinstance(number, int)
        ]

    @cached_property
    def example(self) -> dict[str, int]:
        """The sizes of the exporter's example, with which all guards hold."""
        shapes = {name: tuple(map(_hint, sizes)) for name, sizes in self._inputs.items()}
        sizes = {read_size(stored, self.ties): n for _, stored, n in self._given(shapes)}
        found = [*sizes.items(), *self.bind(shapes).items()]
        return {size: n for size, n in found if isinstance(size, str) and isinstance(n, int)}

    def refusal(self, shapes: Mapping[str, Shape]) -> str | None:
        """Say in a clause why the program does not take inputs of these shapes."""
        bound = self.bind(shapes)
        for name, stored, number in self._given(shapes):
            if isinstance(needed := read_size(stored, bound), int) and needed != number:
                size = read_size(stored, self.ties)
                return f"{name!r} has a size of {number} where {size} makes it {needed}"
        for name, limits in self._program["range_constraints"].items():
            least, most, value = limits["min_val"] or 0, limits["max_val"], bound.get(name)
            shown = self.ties.get(name, name)  # No table has a name that is tied to others.
            if isinstance(value, int) and _ALWAYS_ALLOWED < least > value:
                return f"the size {shown} must be at least {least}, and is {value}"
            if isinstance(value, int) and most is not None and value > most:
                return f"the size {shown} must be at most {most}, and is {value}"
        for text, test, size in self._differences(bound):
            if isinstance(size, int) and test in _TESTS and not _TESTS[test](size, 0):
                return f"the sizes break the program's guard {text:.200}"
        return None

    def specialized(self, stored: Any, bound: Bindings) -> Any:
        """Return a stored size, or a record that has some, with the symbols that are numbers."""
        if isinstance(stored, list):
            return [self.specialized(item, bound) for item in stored]
        if not isinstance(stored, dict) or "as_expr" not in stored:
            is_record = isinstance(stored, dict)
            return (
                {k: self.specialized(v, bound) for k, v in stored.items()} if is_record else stored
            )
        numbers = {name: n for name, n in bound.items() if isinstance(n, int)}
        if isinstance(size := read_size(stored, numbers), int):
            return {"as_int": size}
        text = _SYMBOL.sub(
            lambda found: f"Integer({numbers[found[1]]})" if found[1] in numbers else found[0],
            stored["as_expr"]["expr_str"],
        )
        hint = read_size(stored, self.example | numbers)
        return _expression(text, hint if isinstance(hint, int) else None)


def _expression(text: str, hint: int | None) -> Json:
    return {"as_expr": {"expr_str": text, "hint": None if hint is None else {"as_int": hint}}}


def row_major_strides(sizes: Sequence[Json]) -> list[Json]:
    strides: list[Json] = [{"as_int": 1}]
    for size in sizes[:0:-1]:
        pair = size, strides[0]
        first, second = map(_hint, pair)
        hint = None if first is None or second is None else max(first, 1) * second
        if all("as_int" in each for each in pair):
            strides.insert(0, {"as_int": hint})
        else:
            texts = (f"Integer({s['as_int']})" if "as_int" in s else _text(s) for s in pair)
            strides.insert(0, _expression(f"Mul({', '.join(texts)})", hint))
    return strides[: len(sizes)]


def _text(size: Json) -> str:
    return str(size["as_expr"]["expr_str"])
