"""Carrying types through a graph: into calls and branches, and round loops until they settle.

An `Inferrer` says what one op does to its inputs. A body that is reached several times gets
what holds every time.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache, reduce
from types import MappingProxyType

import numpy as np

from graphlab.core.columns import int32
from graphlab.core.dataflow import Body
from graphlab.core.graph import MAIN, Graph, Tensor
from graphlab.core.meaning.inferrer import Inferrer, Known
from graphlab.core.traits import Kind, Trait
from graphlab.core.types import UNKNOWN, UNNAMED, Array, Size, TensorType
from graphlab.core.walks import back_edges, dependencies, topological_rank

_MOST_DEPTH = 50  # Deeper calls, and those past the budget, are not followed.
_VISITS_A_NODE = 20
_SPARE_VISITS = 20_000
_MOST_TRIAL_VISITS = 20_000
_NO_BODY = Body([], [], int32([]))
_FOLLOWED = (Trait.CALL | Trait.BRANCH | Trait.LOOP).value
_REF_OUTPUT = Trait.REF_OUTPUT.value


class Swept(dict[Tensor, TensorType]):
    """The types that a sweep found. It can be called, as `Types`."""

    failing_branches: frozenset[int] = frozenset()
    """The functions that hold an op which refuses its inputs, so that no run gets through them."""

    sizes: Mapping[Tensor, Array] = MappingProxyType({})
    """What is known of the values of the main graph's small tensors."""

    def __call__(self, tensor: Tensor) -> TensorType:
        return self.get(tensor, UNKNOWN)


def with_symbols(tensor: Tensor, known: TensorType, visit: int = 0) -> TensorType:
    """Give each unknown size a symbol: it equals itself and no other, and ops can hand it on."""
    if known.shape is None or None not in known.shape:
        return known
    stem, sizes = f"{UNNAMED}{tensor.node}.{tensor.port}.{visit}", enumerate(known.shape)
    return known.with_shape(tuple(f"{stem}.{axis}" if n is None else n for axis, n in sizes))


def sweep(inferrer: Inferrer, learned: Mapping[str, Size] = MappingProxyType({})) -> Swept:
    """Return the types of all tensors. `learned` tells what an earlier sweep's symbols are."""
    graph, roots = inferrer.graph, inferrer.question.roots
    route = _Route(graph)

    def attempt(forced: Mapping[int, int]) -> _Sweep:
        inferrer.refused = set()
        walk = _Sweep(inferrer, route, forced, learned)
        walk.scope(MAIN, [], depth=0)
        in_this_run = len(walk.found)
        walk.unfollowed.update(roots or ())
        unseen = set(walk.unfollowed)
        for function in route.functions[::-1]:  # Callers first.
            if function in walk.unfollowed or function not in walk.visits:
                walk.scope(function, [], depth=0)
        if roots is None:
            reached = {t for t, _ in walk.found[:in_this_run] if graph.scope[t.node] not in unseen}
            walk.found[in_this_run:] = [f for f in walk.found[in_this_run:] if f[0] not in reached]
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
    found = Swept()
    for tensor, known in walk.found:
        found[tensor] = found[tensor].either(known) if tensor in found else known
    found.sizes = {
        tensor: known.sizes
        for tensor, known in walk.latest.items()
        if known.sizes is not None and graph.scope[tensor.node] == MAIN
    }
    found.failing_branches = frozenset(walk.failing_branches)
    return found


class _Route:
    """The order in which nodes are visited, and what each reads. All attempts share it."""

    def __init__(self, graph: Graph) -> None:
        self.bodies = {function: Body.of(graph, rows) for function, rows in graph.bodies().items()}
        self.callers = set(graph.calls.dst.tolist())
        self.ports = cache(graph.ports)

        closes_loop = back_edges(graph)
        back = graph.edges[closes_loop]
        late = map(Tensor, back.src.tolist(), back.src_port.tolist())
        self.comes_back = dict(zip(back.dst.tolist(), late, strict=True))
        rank = topological_rank(graph.size, *dependencies(graph, graph.edges[~closes_loop]))
        order = np.argsort(rank, kind="stable")
        order = order[graph.alive[order]]
        self.functions: list[int] = order[graph.kind[order] == Kind.FUNCTION].tolist()
        self.rows: dict[int, list[int]] = {}
        for row, scope in zip(order.tolist(), graph.scope[order].tolist(), strict=True):
            self.rows.setdefault(scope, []).append(row)


class _Sweep:
    def __init__(
        self,
        inferrer: Inferrer,
        route: _Route,
        forced: Mapping[int, int],
        learned: Mapping[str, Size],
    ) -> None:
        self.graph, self.route = inferrer.graph, route
        self.inferrer, self.fed, self.learned = inferrer, inferrer.question.fed, learned
        self.forced = forced  # The side that a branch is taken to choose.
        self.rank_open: list[int] = []  # The branches whose sides give different ranks.
        self.refused: set[int] = set()
        self.failing_branches: set[int] = set()
        self.found: list[tuple[Tensor, TensorType]] = []  # Once for each visit.
        self.latest: dict[Tensor, Known] = {}
        self.visits: Counter[int] = Counter()
        self.unfollowed: set[int] = set()  # Called with arguments that the sweep did not see.
        self.active: set[int] = set()
        self.budget = _VISITS_A_NODE * int(self.graph.alive.sum()) + _SPARE_VISITS
        self.traits = inferrer.traits

    def scope(self, scope: int, given: Sequence[Known | None], depth: int) -> list[Known | None]:
        """Visit a body with these arguments, and return its results."""
        rows = self.route.rows.get(scope, [])
        self.visits[scope] += 1
        visit = self.visits[scope]
        self.active.add(scope)
        body = self.route.bodies.get(scope, _NO_BODY)
        arguments = dict(zip(body.arguments, given, strict=False))
        assumed: dict[int, TensorType] = {}  # By the Merge at the head of a loop.
        is_settled, start = False, len(self.found)
        while not is_settled:
            del self.found[start:]  # The last round allows for all earlier ones.
            self.budget -= len(rows)
            for row in rows:
                argument = arguments.get(row)
                outputs = self._visit(row, assumed, depth) if argument is None else [argument]
                self._record(row, outputs, visit)
            widened = {
                merge: reduce(TensorType.either, map(self._type, self.graph.inputs(merge)), known)
                for merge, known in assumed.items()
            }
            is_settled, assumed = widened == assumed, widened
        self.active.discard(scope)
        return [next(iter(self._inputs(row)), None) for row in body.results]

    def _inputs(self, node: int) -> list[Known | None]:
        return [self.latest.get(tensor) if tensor else None for tensor in self.route.ports(node)]

    def _type(self, tensor: Tensor) -> TensorType:
        return self.latest[tensor].type if tensor in self.latest else UNKNOWN

    def _record(self, node: int, outputs: list[Known], visit: int) -> None:
        for port, known in enumerate(outputs):
            tensor = Tensor(node, port)
            if tensor in self.fed:
                is_input = self.graph.kind[node] == Kind.INPUT  # Any other has sizes of its own.
                own = known.type if is_input else known.type.with_shape(known.type.numbers)
                known = Known(self.fed[tensor].completed_by(own))
            # A variable may be resized between two reads, so its sizes get no symbols.
            if None in (known.type.shape or ()) and not self.traits[node] & _REF_OUTPUT:
                named = with_symbols(tensor, known.type, visit).shape or ()
                shape = tuple(self.learned.get(str(size), size) for size in named)
                known = known.with_type(known.type.with_shape(shape))
            self.latest[tensor] = known
            self.found.append((tensor, known.type))

    def _visit(self, node: int, assumed: dict[int, TensorType], depth: int) -> list[Known]:
        if node in self.route.comes_back:
            if node not in assumed:
                entries = [t for t in self.graph.inputs(node) if t != self.route.comes_back[node]]
                assumed[node] = self._type(entries[0]) if len(entries) == 1 else TensorType()
            return self._stand_ins(node, {0: [assumed[node]], 1: [TensorType("int32", ())]})
        inputs = self._inputs(node)
        if node in self.route.callers:
            found = self._run_functions(node, inputs, depth + 1)
        else:
            found = self.inferrer.outputs(node, inputs)
        return self._stand_ins(node, {}) if found is None else found

    def _stand_ins(self, node: int, possible: Mapping[int, Sequence[TensorType]]) -> list[Known]:
        """Each output has one of its `possible` types. The file may say more, if it fits all."""
        outputs = []
        for port, given in enumerate(self.inferrer.given(node)):
            types = possible.get(port, [given])
            known = reduce(TensorType.either, types)
            if not any(map(given.contradicts, types)):
                known = known.completed_by(given)
            outputs.append(self.inferrer.stand_in(known))
        return outputs

    def _run_functions(
        self, node: int, inputs: list[Known | None], depth: int
    ) -> list[Known] | None:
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
            ranks = {h.type.rank for h in alternatives if h is not None}
            if len(ranks - {None}) > 1:
                self.rank_open.append(node)
        return self._returned(node, [*results.values()])

    def _note_failures(self, branch: int, sides: Mapping[int, int], taken: int | None) -> None:
        refused = self.inferrer.refused
        failing = {
            side for side in sides.values() if not refused.isdisjoint(self.route.rows.get(side, ()))
        }
        self.failing_branches |= failing
        possible = [side for key, side in sides.items() if key == taken] or sides.values()
        if failing and failing.issuperset(possible):
            refused.add(branch)

    def _returned(self, node: int, choices: list[list[Known | None]]) -> list[Known]:
        """Return the outputs of a node that hands on the results of one of these functions."""
        known, only = {}, {}
        for port, results in enumerate(zip(*choices, strict=False)):
            present = [result for result in results if result is not None]
            if len(present) == len(choices):
                known[port] = [result.type for result in present]
                if len(present) == 1 and known[port][0].shape is not None:
                    only[port] = present[0]  # It may know more than a type, such as a value.
        return [only.get(port, other) for port, other in enumerate(self._stand_ins(node, known))]

    def _loop(self, node: int, inputs: list[Known | None], depth: int) -> list[Known]:
        inferrer = self.inferrer
        body, variables = inferrer.carried(node, len(inputs))
        arguments = self.route.bodies.get(body, _NO_BODY).arguments
        first = {
            variable: handle
            for variable in variables
            if (handle := inputs[variable.input]) is not None and variable.argument < len(arguments)
        }
        assumed = {variable: handle.type for variable, handle in first.items()}
        possible = {variable.output: [known] for variable, known in assumed.items()}
        is_settled, start = False, len(self.found)
        while not is_settled:
            del self.found[start:]
            given: list[Known | None] = [None] * len(arguments)
            for variable, known in assumed.items():
                is_handle = known.dtype == "resource"  # The same in every turn, and typed within.
                given[variable.argument] = (
                    first[variable] if is_handle else inferrer.stand_in(known)
                )
            returned = dict(enumerate(self.scope(body, given, depth)))
            widened = {}
            for variable, known in assumed.items():
                result = returned.get(variable.result)
                found = TensorType() if result is None else result.type
                possible[variable.output].append(found)
                widened[variable] = known.either(found)
            is_settled, assumed = widened == assumed, widened
        for condition in set(self.graph.functions_of(node)) - {body}:
            self.scope(condition, given, depth)
        return self._stand_ins(node, possible)
