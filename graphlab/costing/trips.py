"""How often a loop runs, where constants and shapes decide it.

That is so where its condition compares counters, which change by the same step in every turn.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Mapping
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

import numpy as np

from graphlab import ops
from graphlab.core.columns import Ids, Mask, each_row
from graphlab.core.dataflow import COPIES_INPUT, Body
from graphlab.core.graph import Graph, Tensor
from graphlab.core.meaning import sizes
from graphlab.core.meaning.dialect import BROKEN, NotPlainError
from graphlab.core.meaning.draft import Draft
from graphlab.core.traits import Kind, Trait
from graphlab.core.types import Array
from graphlab.core.walks import back_edges

_HANDS_ON = COPIES_INPUT | Trait.SWITCH | Trait.ENTER | Trait.NEXT_ITERATION
_MOST_PARTS = 100  # Of working out one value.
_MOST_STEPS = 300  # Of following one condition, which also bounds the recursion.


class _Counter(NamedTuple):
    """A whole number that is `start + n * step` in turn n."""

    start: int
    step: int = 0


class _Variable(NamedTuple):
    first: Tensor
    in_body: int  # The node that has its value in the body.
    next: Tensor


class _Place(NamedTuple):
    """Where a node is among Enters and Switches. A loop's body is two deep."""

    depth: int = 0
    turns: int | None = 1
    outer: "_Place | None" = None
    trips: int | None = None  # Of the loop that it has just entered.

    def within(self, times: int | None, trips: int | None = None) -> "_Place":
        return _Place(self.depth + 1, product(self.turns, times), self, trips)

    def leave(self) -> "_Place":
        return self.outer or self


def product(a: int | None, b: int | None) -> int | None:
    if 0 in (a, b):
        return 0
    return None if a is None or b is None else a * b


def known_value(draft: Draft, tensor: Tensor) -> Array | None:
    """Work out a condition or a count from constants and shapes."""
    seen: dict[Tensor, Array | None] = {}

    def sizes_of(part: Tensor) -> Array | None:
        if part not in seen and len(seen) < _MOST_PARTS:
            seen[part], known = None, draft.type(part)
            op = draft.op(part.node) if part.node not in draft.fed else None
            if draft.graph.node_has(part.node, _HANDS_ON) and part.node not in draft.fed:
                seen[part] = next(map(sizes_of, draft.graph.inputs(part.node)), None)
            elif op is not None and sizes.holds_sizes(known):
                seen[part] = sizes.evaluate(op, known, draft, sizes_of)
        return seen.get(part)

    if (constant := draft.value(tensor)) is not None:
        return constant
    found = sizes_of(tensor)
    return None if found is None else sizes.as_constant(found, draft.type(tensor))


def loop_calls(draft: Draft, loop: int, rows: Mapping[int, Ids]) -> dict[int, int]:
    """Return how often one run of a loop calls each of its functions, or {} if the data decides."""
    try:
        bodies = {f: Body.of(draft.graph, rows[f]) for f in draft.graph.functions_of(loop)}
        if len(bodies) == 2:
            return _while_calls(draft, loop, bodies)
        row = draft.source.dialect.table[draft.op_name(loop)]
        ((function, body),) = bodies.items()
        op = row.meaning(*row.fields(draft.node(loop), draft))
        if isinstance(op, ops.Scan):
            length = (draft.type(op.x).numbers or ())[op.axis]
            return {} if length is None else {function: length}
        return {function: int(_for_trips(draft, loop, body))}
    except (*BROKEN, OverflowError):  # The last: it never ends.
        return {}


def frame_turns(
    draft: Draft, forward: Graph, rows: Mapping[int, list[int]]
) -> dict[int, int | None]:
    """By node among Switches and Enters: how often it runs in one call of its function.

    Args:
        forward: The graph without the edges that close its loops.
        rows: Each function's nodes, in order.
    """
    if not forward.has(Trait.SWITCH | Trait.ENTER).any():
        return {}
    graph, starts_loop = draft.graph, draft.graph.consumers(back_edges(draft.graph))
    trips, ends_loop = _frame_trips(draft, starts_loop)
    enters, exits, switches = (
        graph.has(t).tolist() for t in (Trait.ENTER, Trait.EXIT, Trait.SWITCH)
    )
    joins = graph.has(Trait.MERGE) & ~starts_loop
    edges = forward.edges[forward.edges.data | ~joins[forward.edges.dst]]
    starts = edges.dst.searchsorted(np.arange(graph.size + 1)).tolist()
    sources, places = edges.src.tolist(), [_Place()] * graph.size
    turns = {}
    for row in chain.from_iterable(rows.values()):
        before = [places[source] for source in sources[starts[row] : starts[row + 1]]] or [_Place()]
        place = own = (min if joins[row] else max)(before, key=lambda each: each.depth)
        if enters[row]:  # The condition is asked once more than the body runs.
            count = trips.get(_frame(draft, row))
            place = place.within(None if count is None else count + 1, count)
        elif ends_loop[row]:
            place = place.within(1)._replace(turns=product(place.leave().turns, place.trips))
        elif switches[row]:
            place = own = place.within(None)
        elif joins[row] or exits[row]:
            place = own = place.leave().leave() if exits[row] else place.leave()
        places[row] = place
        if own.depth and graph.kind[row] == Kind.OP:
            turns[row] = own.turns
    return turns


def _frame(draft: Draft, enter: int) -> Hashable:
    return draft.graph.scope[enter], draft.node(enter).attributes.get("frame_name")


def _frame_trips(draft: Draft, starts_loop: Mask) -> tuple[dict[Hashable, int], Mask]:
    """Return the trips of those frames that have known ones, and the Switches that end any loop."""
    graph, edges = draft.graph, draft.graph.edges[draft.graph.edges.data]
    tests = edges[graph.has(Trait.SWITCH)[edges.dst] & (edges.dst_port == 1)]
    leaves = graph.mask(edges.src[graph.has(Trait.EXIT)[edges.dst]])
    tests = tests[graph.mask(tests.src[leaves[tests.dst]])[tests.src]]
    heads: dict[int, list[int]] = defaultdict(list)
    for test, switch in each_row(tests.src, tests.dst):
        heads[test] += [x.node for x in graph.inputs(switch)[:1] if starts_loop[x.node]]
    trips = {}
    for test, merges in heads.items():
        with suppress(*BROKEN, OverflowError):
            variables = {}
            for merge in merges:
                ends = graph.inputs(merge)
                first, following = ends if graph.node_has(ends[0].node, Trait.ENTER) else ends[::-1]
                variables[merge] = _Variable(first, merge, following)
            count = int(_Turns(draft, variables).while_true(graph.inputs(test)[0]))
            trips[_frame(draft, variables[merges[0]].first.node)] = count
    return trips, graph.mask(tests.dst)


def _while_calls(draft: Draft, loop: int, bodies: Mapping[int, Body]) -> dict[int, int]:
    """One function is the condition, which is asked once more than the body runs."""
    results = {f: _results(draft, body) for f, body in bodies.items()}
    (test,) = (f for f in bodies if [draft.type(x).dtype for x in results[f]] == ["bool"])
    (body,) = bodies.keys() - {test}
    listed = list(map(_Variable, draft.graph.inputs(loop), bodies[body].arguments, results[body]))
    variables = {
        argument: variable
        for each in bodies.values()
        for argument, variable in zip(each.arguments, listed, strict=True)
    }
    trips = int(_Turns(draft, variables).while_true(results[test][0]))
    return {test: trips + 1, body: trips}


def _for_trips(draft: Draft, loop: int, body: Body) -> float:
    """See `ops.Loop`."""
    (limit, condition, *firsts), (turn, goes_on, *arguments) = draft.inputs(loop), body.arguments
    next_condition, *nexts = _results(draft, body)
    variables = {
        each.in_body: each for each in map(_Variable, filter(None, firsts), arguments, nexts)
    }
    turns = _Turns(draft, variables, {turn: _Counter(0, 1), goes_on: _Counter(1)})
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
        variables: Mapping[int, _Variable],
        counters: Mapping[int, _Counter] | None = None,
    ) -> None:
        self._draft, self._variables = draft, variables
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
        if (value := known_value(self._draft, tensor)) is not None and value.dtype.kind in "biu":
            return _Counter(int(value.item()))
        if not isinstance(op := self._draft.op(tensor.node), ops.Add | ops.Sub):
            raise NotPlainError
        a, b, sign = self.counter(op.a), self.counter(op.b), 1 if isinstance(op, ops.Add) else -1
        return _Counter(a.start + sign * b.start, a.step + sign * b.step)

    def _of_variable(self, variable: _Variable) -> _Counter:
        """Its next value must be itself, or itself plus or minus a number that stays."""
        if variable.in_body in self._pending:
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
