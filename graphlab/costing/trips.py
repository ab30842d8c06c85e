"""How often a loop runs, where constants and shapes decide it.

That is so where its condition compares counters, which change by the same step in every turn.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from graphlab import ops
from graphlab.core.columns import Ids
from graphlab.core.dataflow import COPIES_INPUT, Body
from graphlab.core.graph import Tensor
from graphlab.core.meaning.dialect import BROKEN, NotPlainError
from graphlab.core.meaning.draft import Draft
from graphlab.core.traits import Trait
from graphlab.core.types import Array

Values: TypeAlias = Callable[[Tensor], Array | None]
"""Gives what constants and shapes decide."""

_HANDS_ON = COPIES_INPUT | Trait.SWITCH | Trait.ENTER | Trait.NEXT_ITERATION
_MOST_STEPS = 300  # Of following one condition, which also bounds the recursion.


class _Counter(NamedTuple):
    """A whole number that is `start + n * step` in turn n."""

    start: int
    step: int = 0


class _Variable(NamedTuple):
    first: Tensor | None
    in_body: int  # The node that has its value in the body.
    next: Tensor


def loop_calls(draft: Draft, loop: int, rows: Mapping[int, Ids], values: Values) -> dict[int, int]:
    """Return how often one run of a loop calls each of its functions, or {} if the data decides."""
    try:
        bodies = {f: Body.of(draft.graph, rows[f]) for f in draft.graph.functions_of(loop)}
        if len(bodies) == 2:
            return _while_calls(draft, loop, bodies, values)
        row = draft.source.dialect.table[draft.op_name(loop)]
        ((function, body),) = bodies.items()
        op = row.meaning(*row.fields(draft.node(loop), draft))
        if isinstance(op, ops.Scan):
            length = (draft.type(op.x).numbers or ())[op.axis]
            return {} if length is None else {function: length}
        return {function: int(_for_trips(draft, loop, body, values))}
    except (*BROKEN, OverflowError):  # The last: it never ends.
        return {}


def frame_trips(
    draft: Draft, condition: Tensor, heads: Sequence[int], values: Values
) -> int | None:
    """Return the turns of a loop of Enter and Exit nodes, given the Merges at its head."""
    try:
        variables = {}
        for head in heads:
            first, following = sorted(
                draft.graph.inputs(head),
                key=lambda tensor: draft.graph.node_has(tensor.node, Trait.NEXT_ITERATION),
            )
            variables[head] = _Variable(first, head, following)
        return int(_Turns(draft, values, variables).while_true(condition))
    except (*BROKEN, OverflowError):
        return None


def _while_calls(
    draft: Draft, loop: int, bodies: Mapping[int, Body], values: Values
) -> dict[int, int]:
    """One function is the condition, which is asked once more than the body runs."""
    results = {f: _results(draft, body) for f, body in bodies.items()}
    (test,) = (f for f in bodies if [draft.type(x).dtype for x in results[f]] == ["bool"])
    (body,) = bodies.keys() - {test}
    listed = list(map(_Variable, draft.inputs(loop), bodies[body].arguments, results[body]))
    variables = {
        argument: variable
        for each in bodies.values()
        for argument, variable in zip(each.arguments, listed, strict=True)
    }
    trips = int(_Turns(draft, values, variables).while_true(results[test][0]))
    return {test: trips + 1, body: trips}


def _for_trips(draft: Draft, loop: int, body: Body, values: Values) -> float:
    """See `ops.Loop`."""
    (limit, condition, *firsts), (turn, goes_on, *arguments) = draft.inputs(loop), body.arguments
    next_condition, *nexts = _results(draft, body)
    variables = {each.in_body: each for each in map(_Variable, firsts, arguments, nexts)}
    turns = _Turns(draft, values, variables, {turn: _Counter(0, 1), goes_on: _Counter(1)})
    most = math.inf if limit is None else max(turns.counter(limit).start, 0)
    if condition is None or not most:
        return most
    return turns.counter(condition).start and min(most, 1 + turns.while_true(next_condition))


def _results(draft: Draft, body: Body) -> list[Tensor]:
    return [draft.graph.inputs(result)[0] for result in body.results]


class _Turns:
    """One loop's numbers as functions of the turn. It raises `NotPlainError` for any other."""

    def __init__(
        self,
        draft: Draft,
        values: Values,
        variables: Mapping[int, _Variable],
        counters: Mapping[int, _Counter] | None = None,
    ) -> None:
        self._draft, self._values, self._variables = draft, values, variables
        self._counters, self._steps = dict(counters or {}), 0
        self._pending: set[int] = set()

    def while_true(self, condition: Tensor) -> float:
        """Count the turns before the condition first fails. It may be infinite."""
        match op := self._draft.op(self._source(condition).node):
            case ops.And():
                return min(self.while_true(op.a), self.while_true(op.b))
            case ops.Less() | ops.LessEqual():
                low, high = self.counter(op.a), self.counter(op.b)
            case ops.Greater() | ops.GreaterEqual():
                low, high = self.counter(op.b), self.counter(op.a)
            case _:
                low, high = _Counter(0), self.counter(condition)
        gap = high.start - low.start + isinstance(op, ops.LessEqual | ops.GreaterEqual)
        if gap <= 0:
            return 0
        return -(gap // (high.step - low.step)) if low.step > high.step else math.inf

    def counter(self, tensor: Tensor) -> _Counter:
        tensor = self._source(tensor)
        if tensor.node in self._variables and tensor.node not in self._counters:
            self._counters[tensor.node] = self._of_variable(self._variables[tensor.node])
        if tensor.node in self._counters:
            return self._counters[tensor.node]
        if (value := self._values(tensor)) is not None and value.dtype.kind in "biu":
            return _Counter(int(value.item()))
        if not isinstance(op := self._draft.op(tensor.node), ops.Add | ops.Sub):
            raise NotPlainError
        a, b, sign = self.counter(op.a), self.counter(op.b), 1 if isinstance(op, ops.Add) else -1
        return _Counter(a.start + sign * b.start, a.step + sign * b.step)

    def _of_variable(self, variable: _Variable) -> _Counter:
        """Its next value must be itself, or itself plus or minus a number that stays."""
        if variable.first is None or variable.in_body in self._pending:
            raise NotPlainError
        self._pending.add(variable.in_body)
        following, step = self._source(variable.next), _Counter(0)
        if following.node != variable.in_body:
            match op := self._draft.op(following.node):
                case ops.Add() | ops.Sub() if self._source(op.a).node == variable.in_body:
                    step = self.counter(op.b)
                case ops.Add() if self._source(op.b).node == variable.in_body:
                    step = self.counter(op.a)
                case _:
                    raise NotPlainError
            step = step._replace(start=-step.start) if isinstance(op, ops.Sub) else step
        self._pending.remove(variable.in_body)
        if step.step:
            raise NotPlainError
        return _Counter(self.counter(variable.first).start, step.start)

    def _source(self, tensor: Tensor) -> Tensor:
        """Look through the nodes that leave a single whole number as it is."""
        draft = self._draft
        while tensor.node not in draft.fed:
            self._steps += 1
            if self._steps > _MOST_STEPS:
                break
            op = draft.op(tensor.node)
            keeps = isinstance(op, ops.View) or draft.graph.node_has(tensor.node, _HANDS_ON)
            if isinstance(op, ops.Cast):
                keeps = op.dtype in ("int32", "int64", draft.type(op.x).dtype)
            if not keeps:
                return tensor
            tensor = draft.graph.inputs(tensor.node)[0]
        raise NotPlainError
