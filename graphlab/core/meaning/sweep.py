"""Carrying types through a graph: into calls and branches, and round loops until they settle.

The format's makers say what one op does to its inputs. A body that is reached several times gets
what holds every time.
"""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import reduce
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from graphlab.core.columns import int32
from graphlab.core.dataflow import Body
from graphlab.core.graph import MAIN, Graph, Tensor
from graphlab.core.traits import Kind, Trait
from graphlab.core.types import UNKNOWN, TensorType
from graphlab.core.walks import back_edges, dependencies, topological_rank

Handle = TypeVar("Handle")
"""What an `Inferrer` keeps for a tensor."""

_MOST_DEPTH = 50  # Deeper calls, and those past the budget, have the types that the file states.
_VISITS_A_NODE = 20
_SPARE_VISITS = 20_000
_MOST_TRIAL_VISITS = 20_000
_NO_BODY = Body([], [], int32([]))
_FOLLOWED = (Trait.CALL | Trait.BRANCH | Trait.LOOP).value


class Carried(NamedTuple):
    """Where one variable of a loop is found."""

    input: int
    argument: int
    result: int
    output: int


class Swept(dict[Tensor, TensorType]):
    """The types that a sweep found. It can be called, as `Types`."""

    failing_branches: frozenset[int] = frozenset()
    """The functions that hold an op which refuses its inputs, so that no run gets through them."""

    def __call__(self, tensor: Tensor) -> TensorType:
        return self.get(tensor, UNKNOWN)


class Inferrer(ABC, Generic[Handle]):
    tells_refusals = False
    refused: set[int]  # The ops that cannot run on the inputs that they were given.

    @abstractmethod
    def declared(self, node: int) -> list[TensorType]:
        """Return what the file says of each output."""

    @abstractmethod
    def stand_in(self, tensor: Tensor, known: TensorType) -> Handle:
        """Return a handle for a tensor of which only the type is known."""

    @abstractmethod
    def type_of(self, handle: Handle) -> TensorType: ...

    @abstractmethod
    def outputs(self, node: int, inputs: Sequence[Handle | None]) -> list[Handle] | None:
        """Infer one op's outputs, or return None if the format cannot."""

    @abstractmethod
    def carried(self, loop: int, inputs: int) -> tuple[int, list[Carried]]:
        """Return the function that is a loop's body, and its variables."""

    def inside(self, call: int) -> AbstractContextManager[object]:
        """Hold a call's attributes while its function is visited."""
        return nullcontext()

    def selector(self, predicate: Handle) -> int | None:
        """Return the function that a branch takes, if that is known."""
        return None


def sweep(
    graph: Graph,
    inferrer: Inferrer[Handle],
    fed: Mapping[Tensor, TensorType],
    roots: Sequence[int] | None,
) -> Swept:
    """Return the types of all tensors. Of a `fed` one, callers give the value, and so this type.

    `roots` are the functions that are also called from outside. None asks about one run of the
    main graph, so that what it reaches is typed for that run alone.
    """

    def attempt(forced: Mapping[int, int]) -> _Sweep[Handle]:
        inferrer.refused = set()
        walk = _Sweep(graph, inferrer, fed, forced)
        walk.scope(MAIN, [], depth=0)
        in_this_run = dict(walk.types)
        walk.unfollowed.update(roots or ())
        unseen = set(walk.unfollowed)
        for function in walk.functions[::-1]:  # Callers first.
            if function in walk.unfollowed or function not in walk.visits:
                walk.scope(function, [], depth=0)
        if roots is None:
            walk.types |= {
                t: known for t, known in in_this_run.items() if graph.scope[t.node] not in unseen
            }
        walk.refused = inferrer.refused
        return walk

    # A branch that squeezes an axis only if it is 1 leaves the rank open. But if an op beside it
    # refuses what one side gives, then every run that succeeds takes the other.
    walk = attempt({})
    tried: set[int] = set()
    trials = _MOST_TRIAL_VISITS // (2 * graph.size + 1) if inferrer.tells_refusals else 0
    while len(tried) < trials and (open_ones := [n for n in walk.rank_open if n not in tried]):
        tried.add(branch := open_ones[0])
        scope = int(graph.scope[branch])
        if walk.visits[scope] == 1 and graph.is_op(int32(graph.readers(branch))).any():
            sides = [attempt({**walk.forced, branch: side}) for side in graph.callees(branch)]
            sound = [s for s in sides if scope not in graph.scope[list(s.refused - walk.refused)]]
            walk = sound[0] if len(sound) == 1 else walk
    found = Swept(walk.types)
    found.failing_branches = frozenset(walk.failing_branches)
    return found


class _Sweep(Generic[Handle]):
    def __init__(
        self,
        graph: Graph,
        inferrer: Inferrer[Handle],
        fed: Mapping[Tensor, TensorType],
        forced: Mapping[int, int],
    ) -> None:
        self.graph, self.inferrer, self.fed = graph, inferrer, fed
        self.forced = forced  # The side that a branch is taken to choose.
        self.rank_open: list[int] = []  # The branches whose sides give different ranks.
        self.refused: set[int] = set()
        self.failing_branches: set[int] = set()
        self.types: dict[Tensor, TensorType] = {}
        self.handles: dict[Tensor, Handle] = {}
        self.visits: Counter[int] = Counter()
        self.unfollowed: set[int] = set()  # Called with arguments that the sweep did not see.
        self.active: set[int] = set()
        self.budget = _VISITS_A_NODE * int(graph.alive.sum()) + _SPARE_VISITS
        self.traits = graph.traits.tolist()
        self.bodies = {function: Body.of(graph, rows) for function, rows in graph.bodies().items()}
        self.callers = set(graph.calls.dst.tolist())

        closes_loop = back_edges(graph)
        back = graph.edges[closes_loop]
        self.comes_back = dict(
            zip(
                back.dst.tolist(),
                map(Tensor, back.src.tolist(), back.src_port.tolist()),
                strict=True,
            )
        )
        rank = topological_rank(graph.size, *dependencies(graph, graph.edges[~closes_loop]))
        order = np.argsort(rank, kind="stable")
        order = order[graph.alive[order]]
        self.functions: list[int] = order[graph.kind[order] == Kind.FUNCTION].tolist()
        self.rows: dict[int, list[int]] = {}
        for row, scope in zip(order.tolist(), graph.scope[order].tolist(), strict=True):
            self.rows.setdefault(scope, []).append(row)

    def scope(self, scope: int, given: Sequence[Handle | None], depth: int) -> list[Handle | None]:
        """Visit a body with these arguments, and return its results."""
        rows = self.rows.get(scope, [])
        self.visits[scope] += 1
        self.active.add(scope)
        body = self.bodies.get(scope, _NO_BODY)
        arguments = dict(zip(body.arguments, given, strict=False))
        assumed: dict[int, TensorType] = {}  # By the Merge at the head of a loop.
        is_settled = False
        while not is_settled:
            self.budget -= len(rows)
            for row in rows:
                argument = arguments.get(row)
                self._record(
                    row, self._visit(row, assumed, depth) if argument is None else [argument]
                )
            widened = {
                merge: reduce(TensorType.either, map(self._type, self.graph.inputs(merge)), known)
                for merge, known in assumed.items()
            }
            is_settled, assumed = widened == assumed, widened
        self.active.discard(scope)
        return [next(iter(self._inputs(row)), None) for row in body.results]

    def _inputs(self, node: int) -> list[Handle | None]:
        return [self.handles.get(tensor) if tensor else None for tensor in self.graph.ports(node)]

    def _type(self, tensor: Tensor) -> TensorType:
        handle = self.handles.get(tensor)
        return TensorType() if handle is None else self.inferrer.type_of(handle)

    def _record(self, node: int, handles: list[Handle]) -> None:
        for port, handle in enumerate(handles):
            tensor, known = Tensor(node, port), self.inferrer.type_of(handle)
            if tensor in self.fed:
                handle = self.inferrer.stand_in(tensor, self.fed[tensor].completed_by(known))
                known = self.inferrer.type_of(handle)
            self.handles[tensor] = handle
            self.types[tensor] = self.types[tensor].either(known) if tensor in self.types else known

    def _visit(self, node: int, assumed: dict[int, TensorType], depth: int) -> list[Handle]:
        inferrer = self.inferrer
        if node in self.comes_back:
            if node not in assumed:
                entries = [t for t in self.graph.inputs(node) if t != self.comes_back[node]]
                assumed[node] = self._type(entries[0]) if len(entries) == 1 else TensorType()
            return self._stand_ins(node, {0: [assumed[node]], 1: [TensorType("int32", ())]})
        inputs = self._inputs(node)
        if node in self.callers:
            found = self._run_functions(node, inputs, depth + 1)
        else:
            found = inferrer.outputs(node, inputs)
        return self._stand_ins(node, {}) if found is None else found

    def _stand_ins(self, node: int, possible: Mapping[int, Sequence[TensorType]]) -> list[Handle]:
        """Each output has one of its `possible` types. The file may say more, if it fits all."""
        handles = []
        for port, stated in enumerate(self.inferrer.declared(node)):
            types = possible.get(port, [stated])
            known = reduce(TensorType.either, types)
            if not any(map(stated.contradicts, types)):
                known = known.completed_by(stated)
            handles.append(self.inferrer.stand_in(Tensor(node, port), known))
        return handles

    def _run_functions(
        self, node: int, inputs: list[Handle | None], depth: int
    ) -> list[Handle] | None:
        callees, traits = self.graph.callees(node), self.traits[node]
        functions = self.graph.functions_of(node)
        is_affordable = depth <= _MOST_DEPTH and self.budget > 0
        if not (traits & _FOLLOWED and is_affordable and self.active.isdisjoint(functions)):
            self.unfollowed.update(functions)
            return None
        if traits & Trait.LOOP.value:
            return self._loop(node, inputs, depth)
        if traits & Trait.CALL.value:
            self.unfollowed.update(set(functions) - {callees.get(0)})
            with self.inferrer.inside(node):
                returned = [self.scope(callees[0], inputs, depth)] if 0 in callees else []
            return self._returned(node, returned)
        results = {key: self.scope(f, inputs[1:], depth) for key, f in callees.items()}
        predicate = next(iter(inputs), None)
        taken = None if predicate is None else self.inferrer.selector(predicate)
        taken = self.forced.get(node, taken)
        self._note_failures(node, callees, taken)
        if taken in results:
            return self._returned(node, [results[taken]])
        for alternatives in zip(*results.values(), strict=False):
            ranks = {self.inferrer.type_of(h).rank for h in alternatives if h is not None}
            if len(ranks - {None}) > 1:
                self.rank_open.append(node)
        return self._returned(node, [*results.values()])

    def _note_failures(self, branch: int, sides: Mapping[int, int], taken: int | None) -> None:
        refused = self.inferrer.refused
        failing = {
            side for side in sides.values() if not refused.isdisjoint(self.rows.get(side, ()))
        }
        self.failing_branches |= failing
        possible = [side for key, side in sides.items() if key == taken] or sides.values()
        if failing and failing.issuperset(possible):
            refused.add(branch)

    def _returned(self, node: int, choices: list[list[Handle | None]]) -> list[Handle]:
        """Return the outputs of a node that hands on the results of one of these functions."""
        known, only = {}, {}
        for port, results in enumerate(zip(*choices, strict=False)):
            handles = [handle for handle in results if handle is not None]
            if len(handles) == len(choices):
                known[port] = list(map(self.inferrer.type_of, handles))
                if len(handles) == 1 and known[port][0].shape is not None:
                    only[port] = handles[0]  # It may know more than a type, such as a value.
        return [only.get(port, other) for port, other in enumerate(self._stand_ins(node, known))]

    def _loop(self, node: int, inputs: list[Handle | None], depth: int) -> list[Handle]:
        inferrer = self.inferrer
        body, variables = inferrer.carried(node, len(inputs))
        arguments = self.bodies.get(body, _NO_BODY).arguments
        first = {
            variable: handle
            for variable in variables
            if (handle := inputs[variable.input]) is not None and variable.argument < len(arguments)
        }
        assumed = {variable: inferrer.type_of(handle) for variable, handle in first.items()}
        possible = {variable.output: [known] for variable, known in assumed.items()}
        is_settled = False
        while not is_settled:
            given: list[Handle | None] = [None] * len(arguments)
            for variable, known in assumed.items():
                argument = Tensor(arguments[variable.argument])
                is_handle = known.dtype == "resource"  # The same in every turn, and typed within.
                given[variable.argument] = (
                    first[variable] if is_handle else inferrer.stand_in(argument, known)
                )
            returned = dict(enumerate(self.scope(body, given, depth)))
            widened = {}
            for variable, known in assumed.items():
                result = returned.get(variable.result)
                found = TensorType() if result is None else inferrer.type_of(result)
                possible[variable.output].append(found)
                widened[variable] = known.either(found)
            is_settled, assumed = widened == assumed, widened
        for condition in set(self.graph.functions_of(node)) - {body}:
            self.scope(condition, given, depth)
        return self._stand_ins(node, possible)
