"""In what order a run takes its nodes, and how often."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from graphlab import ops
from graphlab.core.columns import Mask, each_row
from graphlab.core.graph import MAIN, Graph, Tensor
from graphlab.core.meaning.draft import Draft
from graphlab.core.traits import Trait
from graphlab.core.walks import back_edges, rows_in_order, topological_rank
from graphlab.costing.trips import frame_turns, known_value, loop_calls, product


class Execution(NamedTuple):
    rows: dict[int, list[int]]  # By function, in order. Callers come before their functions.
    callers: dict[int, list[int]]  # By function. None are listed if only the outside calls it.
    calls: list[int | None]  # By node. None where the data decides.
    fetched: Mask


def plan_execution(
    draft: Draft,
    fetched: Mask,
    needed: Mask,
    failing_branches: frozenset[int],
    measured: Mapping[int, int] | None = None,
) -> Execution:
    """`measured` has the calls that a profiler saw, by node, for those that the data decides."""
    measured = measured or {}
    graph = without_mentions(draft.graph)
    callers = _callers(graph, fetched, needed)
    forward = replace(graph, edges=graph.edges[~back_edges(graph)])
    in_order = rows_in_order(forward)
    rows = {f: [row for row in in_order.get(f, []) if needed[row]] for f in callers}
    turns = frame_turns(draft, forward, rows)
    seen = {
        f: max(n)
        for f in rows
        if (n := [measured[r] for r in rows[f] if r in measured and r not in turns])
    }
    totals = _count_calls(draft, fetched, callers, turns, failing_branches, seen)

    calls: list[int | None] = [0] * graph.size
    running = [function for function, total in totals.items() if total != 0]
    for function in running:
        for row in rows[function]:
            known = product(totals[function], turns.get(row, 1))
            calls[row] = measured.get(row) if known is None else known
    return Execution(
        {function: rows[function] for function in running},
        {function: [c for c in callers[function] if calls[c] != 0] for function in running},
        calls,
        fetched,
    )


def calls_by_function(
    draft: Draft, fetched: Mask, needed: Mask, failing_branches: frozenset[int]
) -> dict[int, int | None]:
    """Count the calls in one run, taking each part of a TF1 branch or loop to run once."""
    callers = _callers(without_mentions(draft.graph), fetched, needed)
    return _count_calls(draft, fetched, callers, {}, failing_branches, {})


def _callers(graph: Graph, fetched: Mask, needed: Mask) -> dict[int, list[int]]:
    """Return the callers by function, outermost first."""
    links = graph.calls[needed[graph.calls.dst]]
    callers: dict[int, list[int]] = {f: [] for f in (MAIN, *graph.scope[fetched].tolist())}
    for function, caller in each_row(links.src, links.dst):
        callers.setdefault(function, []).append(caller)
    # MAIN is -1, so each function is counted from 1 here.
    rank = topological_rank(graph.size + 1, graph.scope[links.dst] + 1, links.src + 1)
    return {f: callers[f] for f in sorted(callers, key=lambda f: rank[f + 1])}


def _count_calls(
    draft: Draft,
    fetched: Mask,
    callers: dict[int, list[int]],
    turns: Mapping[int, int | None],
    failing: frozenset[int],
    measured: Mapping[int, int],
) -> dict[int, int | None]:
    scope, bodies = draft.graph.scope, draft.graph.bodies()
    of_loop = cache(lambda loop: loop_calls(draft, loop, bodies))
    entered = {MAIN, *scope[fetched].tolist()}
    totals: dict[int, int | None] = {}
    for function, its_callers in callers.items():
        total: int | None = int(function in entered)
        for caller in dict.fromkeys(its_callers):
            outer = totals.get(int(scope[caller]))  # A recursive caller has no count yet.
            if draft.graph.node_has(caller, Trait.LOOP):
                inner = of_loop(caller).get(function)
            else:
                inner = _times_per_call(draft, caller, function, failing)
            times = product(product(outer, turns.get(caller, 1)), inner)
            total = None if total is None or times is None else total + times
        totals[function] = measured.get(function) if total is None else total
    return totals


def without_mentions(graph: Graph) -> Graph:
    """A function may name its gradient, and a call an alternative. Neither is run."""
    links = graph.calls
    is_alternative = graph.has(Trait.CALL)[links.dst] & (links.dst_port != 0)
    return replace(graph, calls=links[graph.is_op(links.dst) & ~is_alternative])


def _times_per_call(
    draft: Draft, caller: int, function: int, failing: frozenset[int]
) -> int | None:
    graph, inputs = draft.graph, draft.inputs(caller)
    if graph.node_has(caller, Trait.CALL):
        return 1
    row = draft.source.dialect.table.get(graph.op[caller])
    if row and row.meaning is ops.CallOnLoading:
        return 0
    if graph.node_has(caller, Trait.BRANCH) and inputs and inputs[0] is not None:
        taken = _side_taken(draft, caller, inputs[0], failing)
        return None if taken is None else int(graph.callees(caller).get(taken) == function)
    return None


def _side_taken(
    draft: Draft, branch: int, condition: Tensor, failing: frozenset[int]
) -> int | None:
    graph = draft.graph
    if (value := known_value(draft, condition)) is not None:
        return draft.source.selector(graph, branch, value)
    if graph.scope[branch] != MAIN:  # In a body, a side may fail in one call and run in the next.
        return None
    possible = [side for side, function in graph.callees(branch).items() if function not in failing]
    return possible[0] if len(possible) == 1 else None
