"""What keeps a function's body from taking the place of a node that runs it.

Each predicate takes `runs`, the links from a function to the node that it would replace. By default
these are all that a call or a branch may run.
"""

from collections.abc import Mapping

from graphlab.core.columns import NONE, Edges, Mask
from graphlab.core.graph import MAIN, Graph
from graphlab.core.model import Model
from graphlab.core.reasons import Guard
from graphlab.core.traits import CHANGES_FRAME, Trait
from graphlab.core.walks import on_cycle, reach


def _all_runs(graph: Graph) -> Edges:
    return graph.calls[graph.has(Trait.CALL | Trait.BRANCH)[graph.calls.dst]]


def _running(graph: Graph, functions: Mask, runs: Edges | None) -> Mask:
    runs = _all_runs(graph) if runs is None else runs
    return graph.mask(runs.dst[functions[runs.src]])


def _functions_with(graph: Graph, nodes: Mask) -> Mask:
    return graph.mask(graph.scope[nodes & (graph.scope != MAIN)])


def _not_inlinable(model: Model, runs: Edges | None = None) -> Mask:
    graph, marked = model.graph, model.graph.has(Trait.NO_INLINE)
    is_missing = graph.has(Trait.CALL | Trait.BRANCH) & ~graph.mask(graph.calls.dst)
    return marked | is_missing | _running(graph, marked, runs)


def _recursive(model: Model, runs: Edges | None = None) -> Mask:
    graph, nested = model.graph, _all_runs(model.graph)
    nested = nested[graph.scope[nested.dst] != MAIN]
    return _running(graph, on_cycle(graph.size, nested.src, graph.scope[nested.dst]), runs)


def _inner_control_flow(model: Model, runs: Edges | None = None) -> Mask:
    graph = model.graph
    scoped = graph.has(CHANGES_FRAME | Trait.SWITCH | Trait.SEND | Trait.RECEIVE)
    return _running(graph, _functions_with(graph, scoped), runs)


def _unawaited_effect(model: Model, runs: Edges | None = None) -> Mask:
    """A function runs all side effects of its lowered branches and loops. Its copy can only wait
    for those that lead to a control output."""
    graph, lowered = model.graph, model.graph.has(Trait.LOWERED)
    if not lowered.any():
        return lowered
    edges = graph.edges[graph.edges.control | ~lowered[graph.edges.src]]
    edges = edges[edges.control | ~lowered[edges.dst]]
    awaited = reach(graph.has(Trait.CONTROL_OUTPUT), edges.dst, edges.src)
    loose = _functions_with(graph, graph.has(Trait.EFFECT) & ~awaited)
    spliced = graph.calls[lowered[graph.calls.dst] & (graph.scope[graph.calls.dst] != MAIN)]
    around = graph.scope[spliced.dst]
    holders = reach(graph.mask(around[loose[spliced.src]]), spliced.src, around)
    return _running(graph, holders, runs) & ~lowered


NOT_INLINABLE = Guard(
    "not_inlinable",
    "The file marks it so, another implementation may replace its function, or that is missing "
    "or has unknown ports.",
    _not_inlinable,
    required=True,
)
RECURSIVE = Guard(
    "recursive", "Its function calls itself, directly or through others.", _recursive, required=True
)
INNER_CONTROL_FLOW = Guard(
    "inner_control_flow",
    "Its function has Switch, loop or transfer nodes, whose scope ends with the function.",
    _inner_control_flow,
    required=True,
)
UNAWAITED_EFFECT = Guard(
    "unawaited_effect",
    "A branch or loop in its function has a side effect that only running the function ensures.",
    _unawaited_effect,
    required=True,
)
GUARDS = (NOT_INLINABLE, RECURSIVE, INNER_CONTROL_FLOW, UNAWAITED_EFFECT)


def obstacles(model: Model, targets: Mapping[int, int | None]) -> dict[Guard, Mask]:
    """Judge nodes, given the function that each would be replaced by, or None if it is missing."""
    graph = model.graph
    known = {node: function for node, function in targets.items() if function is not None}
    runs = Edges.of(list(known.values()), NONE, list(known), NONE)
    judged = graph.mask(list(targets))
    return {
        NOT_INLINABLE: judged & (_not_inlinable(model, runs) | ~graph.mask(runs.dst)),
        RECURSIVE: _recursive(model, runs),
        INNER_CONTROL_FLOW: _inner_control_flow(model, runs),
        UNAWAITED_EFFECT: _unawaited_effect(model, runs),
    }
