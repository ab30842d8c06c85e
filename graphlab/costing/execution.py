"""In what order a run takes its nodes, and how often."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from graphlab.backends.onnx.ordering import rows_in_order
from graphlab.core.columns import Mask
from graphlab.core.graph import MAIN, Graph, Tensor
from graphlab.core.meaning import sizes
from graphlab.core.meaning.draft import Draft
from graphlab.core.traits import Kind, Trait
from graphlab.core.types import Array
from graphlab.core.walks import back_edges, topological_rank

_MOST_STEPS = 100  # Of working out one value.


class Execution(NamedTuple):
    rows: dict[int, list[int]]  # By function, in order. Callers come before their functions.
    callers: dict[int, list[int]]  # By function. None are listed if only the outside calls it.
    calls: list[int | None]  # By node. None where the data decides.
    fetched: Mask


def plan_execution(
    draft: Draft, fetched: Mask, needed: Mask, failing_branches: frozenset[int]
) -> Execution:
    graph = without_mentions(draft.graph)
    callers = _callers(graph, fetched, needed)
    forward = replace(graph, edges=graph.edges[~back_edges(graph)])
    in_order = rows_in_order(forward)
    rows = {f: [row for row in in_order.get(f, []) if needed[row]] for f in callers}
    guarded = _guarded(forward, graph.consumers(back_edges(graph)), rows)
    totals = _count_calls(draft, fetched, callers, guarded, failing_branches)

    calls: list[int | None] = [0] * graph.size
    running = [function for function, total in totals.items() if total != 0]
    for function in running:
        for row in rows[function]:
            calls[row] = None if row in guarded else totals[function]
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
    return _count_calls(draft, fetched, callers, set(), failing_branches)


def _callers(graph: Graph, fetched: Mask, needed: Mask) -> dict[int, list[int]]:
    """Return the callers by function, outermost first."""
    links = graph.calls[needed[graph.calls.dst]]
    callers: dict[int, list[int]] = {f: [] for f in (MAIN, *graph.scope[fetched].tolist())}
    for function, caller in zip(links.src.tolist(), links.dst.tolist(), strict=True):
        callers.setdefault(function, []).append(caller)
    # MAIN is -1, so each function is counted from 1 here.
    rank = topological_rank(graph.size + 1, graph.scope[links.dst] + 1, links.src + 1)
    return {f: callers[f] for f in sorted(callers, key=lambda f: rank[f + 1])}


def _count_calls(
    draft: Draft,
    fetched: Mask,
    callers: dict[int, list[int]],
    guarded: set[int],
    failing: frozenset[int],
) -> dict[int, int | None]:
    scope = draft.graph.scope
    entered = {MAIN, *scope[fetched].tolist()}
    totals: dict[int, int | None] = {}
    for function, its_callers in callers.items():
        total: int | None = int(function in entered)
        for caller in dict.fromkeys(its_callers):
            outer = totals.get(int(scope[caller]))  # A recursive caller has no count yet.
            if caller in guarded and outer != 0:
                outer = None
            times = _product(outer, _times_per_call(draft, caller, function, failing))
            total = None if total is None or times is None else total + times
        totals[function] = total
    return totals


def without_mentions(graph: Graph) -> Graph:
    """A function may name its gradient, and a call an alternative. Neither is run."""
    links = graph.calls
    is_alternative = graph.has(Trait.CALL)[links.dst] & (links.dst_port != 0)
    return replace(graph, calls=links[graph.is_op(links.dst) & ~is_alternative])


def _product(a: int | None, b: int | None) -> int | None:
    if 0 in (a, b):
        return 0
    return None if a is None or b is None else a * b


def _times_per_call(
    draft: Draft, caller: int, function: int, failing: frozenset[int]
) -> int | None:
    graph, inputs = draft.graph, draft.inputs(caller)
    if graph.node_has(caller, Trait.CALL):
        return 1
    if graph.op[caller] == "CALL_ONCE":  # It runs when the model is loaded.
        return 0
    if graph.node_has(caller, Trait.BRANCH) and inputs and inputs[0] is not None:
        taken = _side_taken(draft, caller, inputs[0], failing)
        return None if taken is None else int(graph.callees(caller).get(taken) == function)
    if graph.op[caller] in ("Scan", "Loop") and graph.node_has(caller, Trait.LOOP):
        return _scan_length(draft, caller) if graph.op[caller] == "Scan" else _trips(draft, caller)
    return None


def _side_taken(
    draft: Draft, branch: int, condition: Tensor, failing: frozenset[int]
) -> int | None:
    graph = draft.graph
    if (value := _value(draft, condition)) is not None:
        return draft.source.selector(graph, branch, value)
    if graph.scope[branch] != MAIN:  # In a body, a side may fail in one call and run in the next.
        return None
    possible = [side for side, function in graph.callees(branch).items() if function not in failing]
    return possible[0] if len(possible) == 1 else None


def _value(draft: Draft, tensor: Tensor) -> Array | None:
    """Work out a condition or a count from constants and shapes."""
    seen: dict[Tensor, Array | None] = {}

    def sizes_of(part: Tensor) -> Array | None:
        if part not in seen and len(seen) < _MOST_STEPS:
            seen[part], known = None, draft.type(part)
            op = draft.op(part.node) if part.node not in draft.fed else None
            if draft.graph.node_has(part.node, Trait.IDENTITY) and part.node not in draft.fed:
                seen[part] = next(map(sizes_of, draft.graph.inputs(part.node)), None)
            elif op is not None and sizes.holds_sizes(known):
                seen[part] = sizes.evaluate(op, known, draft, sizes_of)
        return seen.get(part)

    if (constant := draft.value(tensor)) is not None:
        return constant
    found = sizes_of(tensor)
    return None if found is None else sizes.as_constant(found, draft.type(tensor))


def _trips(draft: Draft, loop: int) -> int | None:
    """An ONNX Loop without a condition is a `for` loop."""
    limit, condition, *_ = *draft.inputs(loop), None, None
    value = None if limit is None or condition is not None else _value(draft, limit)
    return None if value is None or value.size != 1 else max(int(value.item()), 0)


def _scan_length(draft: Draft, scan: int) -> int | None:
    node = draft.node(scan)
    if not node.inputs or None in node.inputs:  # Opset 8 leaves out input 0, and scans by batch.
        return None
    shape = draft.type(node.inputs[-1]).numbers or ()
    axis = (node.attributes.get("scan_input_axes") or [0])[-1]
    return shape[axis] if -len(shape) <= axis < len(shape) else None


def _guarded(forward: Graph, starts_loop: Mask, rows: dict[int, list[int]]) -> set[int]:
    """Return the nodes in TF1's branches and loops, by counting the ways in and out on a path."""
    if not forward.has(Trait.SWITCH | Trait.ENTER).any():
        return set()
    joins = forward.has(Trait.MERGE) & ~starts_loop
    step = forward.has(Trait.SWITCH | Trait.ENTER).astype(np.int64) - joins
    step[forward.has(Trait.EXIT)] = -2  # It undoes an Enter and a Switch.
    edges = forward.edges[forward.edges.data | ~joins[forward.edges.dst]]
    starts = edges.dst.searchsorted(np.arange(forward.size + 1)).tolist()
    sources, depth = edges.src.tolist(), [0] * forward.size
    for body in rows.values():
        for row in body:
            before = [depth[source] for source in sources[starts[row] : starts[row + 1]]] or [0]
            depth[row] = max((min if joins[row] else max)(before) + int(step[row]), 0)
    return {row for row, inside in enumerate(depth) if inside and forward.kind[row] == Kind.OP}
