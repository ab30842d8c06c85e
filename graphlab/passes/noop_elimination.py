from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from graphlab.analysis.control.connectivity import drives_control
from graphlab.core.columns import Ids
from graphlab.core.editing.edit import Edit
from graphlab.core.graph import Graph
from graphlab.core.model import Model
from graphlab.core.reasons import Guard, Reason
from graphlab.core.traits import Kind, Trait
from graphlab.passes.framework import shared_guards
from graphlab.passes.framework.base import PRESERVED, GuardedPass
from graphlab.passes.framework.shared_guards import ANCHORS_CONTROL, FEEDS_MERGE, FEEDS_RESULT

TAKES_ALL = Reason("take_all", "take() with a negative count keeps every element.")
SKIPS_NONE = Reason("skip_none", "skip(0) keeps every element.")
REPEATS_ONCE = Reason("repeat_once", "repeat(1) yields the dataset once.")
ONE_SHARD = Reason("one_shard", "The only shard holds every element.")
IDENTITY_MAP = Reason("identity_map", "Its function returns its arguments, and has no effects.")

DOES_WORK = Guard("does_work", "Its count or its function changes the elements.", required=True)
COUNT_UNKNOWN = Guard("count_unknown", "Its count is not a constant.", required=True)
COUNT_FED = Guard("count_fed", "Its count is a constant that callers may feed.")

_IDLE_COUNTS: dict[Trait, tuple[Reason, Callable[[int], bool]]] = {
    Trait.TAKE: (TAKES_ALL, lambda count: count < 0),
    Trait.SKIP: (SKIPS_NONE, lambda count: count == 0),
    Trait.REPEAT: (REPEATS_ONCE, lambda count: count == 1),
    Trait.SHARD: (ONE_SHARD, lambda count: count == 1),
}


@dataclass(frozen=True, repr=False)
class NoopElimination(GuardedPass):
    """Bypass the tf.data stages that do nothing.

    These are take(<0), skip(0), repeat(1), shard(1) and a map that returns its arguments.
    """

    reasons = (TAKES_ALL, SKIPS_NONE, REPEATS_ONCE, ONE_SHARD, IDENTITY_MAP)
    guards = (
        PRESERVED,
        DOES_WORK,
        COUNT_UNKNOWN,
        COUNT_FED,
        ANCHORS_CONTROL,
        FEEDS_MERGE,
        FEEDS_RESULT,
    )

    def propose(self, model: Model) -> Edit:
        graph, edit = model._graph, Edit(model)
        maps = graph.has(Trait.MAP | Trait.PARALLEL_MAP)
        stages = maps | graph.has(Trait(sum(_IDLE_COUNTS)))
        if not stages.any():
            return edit

        idle, unknown, fed = (np.zeros(graph.size, bool) for _ in range(3))
        is_fed, bodies = model._fed, graph.bodies()
        for trait, (_, is_idle) in _IDLE_COUNTS.items():
            for node in np.flatnonzero(graph.has(trait)).tolist():
                count = _count(model, node)
                unknown[node], idle[node] = count is None, count is not None and is_idle(count)
                fed[node] = count is not None and is_fed[graph.inputs(node)[1].node]
        for node in np.flatnonzero(maps).tolist():
            idle[node] = _is_identity_map(graph, node, bodies)

        edges, sensitive = graph.edges, model._port_sensitive
        waits = shared_guards.carries_control(graph, idle)
        anchors = drives_control(graph) & shared_guards.reads_through(graph, idle, sensitive)
        verdicts = {
            PRESERVED: model._preserved,
            DOES_WORK: ~idle & ~unknown,
            COUNT_UNKNOWN: unknown,
            COUNT_FED: fed,
            ANCHORS_CONTROL: anchors | graph.consumers(sensitive[edges.src] & (edges.dst_port > 0)),
            FEEDS_MERGE: waits & shared_guards.feeds(graph, graph.has(Trait.MERGE)),
            FEEDS_RESULT: waits & shared_guards.feeds(graph, graph.of_kind(Kind.RESULT)),
        }
        going = self._screen(edit, stages, verdicts)
        for trait, (reason, _) in _IDLE_COUNTS.items():
            edit.bypass(going & graph.has(trait), reason)
        return edit.bypass(going & maps, IDENTITY_MAP)


def _count(model: Model, stage: int) -> int | None:
    graph = model._graph
    inputs = graph.inputs(stage)
    if len(inputs) < 2 or not graph.node_has(inputs[1].node, Trait.CONSTANT):
        return None
    value = model._source.constant(graph, inputs[1].node)
    return int(value) if value is not None and value.ndim == 0 and value.dtype.kind == "i" else None


def _is_identity_map(graph: Graph, stage: int, bodies: dict[int, Ids]) -> bool:
    has_captures = len(graph.inputs(stage)) != 1 + graph.node_has(stage, Trait.PARALLEL_MAP)
    if has_captures or (function := graph.callees(stage).get(0)) is None:
        return False
    body = bodies[function]
    body = body[np.argsort(graph.origin[body], kind="stable")]
    arguments, results, ops = (
        body[graph.kind[body] == k].tolist() for k in (Kind.ARGUMENT, Kind.RESULT, Kind.OP)
    )
    if any(graph.node_has(node, Trait.STATEFUL) for node in ops):
        return False

    def returned(node: int) -> int:
        while (inputs := graph.inputs(node)) and (
            node in results or graph.node_has(node, Trait.IDENTITY)
        ):
            node = inputs[0].node
        return node

    return bool(list(map(returned, results)) == arguments)
