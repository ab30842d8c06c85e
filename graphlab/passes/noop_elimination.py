from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from graphlab.core.columns import Ids, Mask
from graphlab.core.dataflow import Body
from graphlab.core.editing.edit import Edit
from graphlab.core.graph import Graph
from graphlab.core.model import Model
from graphlab.core.ordering import port_sensitive
from graphlab.core.reasons import Guard, Reason
from graphlab.core.traits import Trait
from graphlab.rewriting import shared_guards
from graphlab.rewriting.base import PRESERVED, GuardedPass
from graphlab.rewriting.shared_guards import ANCHORS_CONTROL, FEEDS_BODY, FEEDS_MERGE, FEEDS_RESULT

TAKES_ALL = Reason("take_all", "take() with a negative count keeps every element.")
SKIPS_NONE = Reason("skip_none", "skip(0) keeps every element.")
REPEATS_ONCE = Reason("repeat_once", "repeat(1) yields the dataset once.")
ONE_SHARD = Reason("one_shard", "The only shard holds every element.")
IDENTITY_MAP = Reason("identity_map", "Its function returns its arguments, and has no effects.")

_IDLE_COUNTS: dict[Trait, tuple[Reason, Callable[[int], bool]]] = {
    Trait.TAKE: (TAKES_ALL, lambda count: count < 0),
    Trait.SKIP: (SKIPS_NONE, lambda count: count == 0),
    Trait.REPEAT: (REPEATS_ONCE, lambda count: count == 1),
    Trait.SHARD: (ONE_SHARD, lambda count: count == 1),
}
_COUNTED = Trait(sum(_IDLE_COUNTS))
_MAPS = Trait.MAP | Trait.PARALLEL_MAP


def _does_work(model: Model) -> Mask:
    graph, working = model.graph, []
    for trait, (_, is_idle) in _IDLE_COUNTS.items():
        counts = _counts(model, trait)
        working += [node for node, count in counts.items() if not is_idle(count)]
    bodies = graph.bodies()
    maps = np.flatnonzero(graph.has(_MAPS)).tolist()
    return graph.mask(
        working + [node for node in maps if not _is_identity_map(graph, node, bodies)]
    )


def _count_unknown(model: Model) -> Mask:
    return model.graph.has(_COUNTED) & ~model.graph.mask(list(_counts(model, _COUNTED)))


def _count_fed(model: Model) -> Mask:
    graph, edges = model.graph, model.graph.edges
    fed_constants = model.fed & graph.has(Trait.CONSTANT)
    return graph.has(_COUNTED) & graph.consumers(fed_constants[edges.src] & (edges.dst_port == 1))


DOES_WORK = Guard(
    "does_work", "Its count or its function changes the elements.", _does_work, required=True
)
COUNT_UNKNOWN = Guard(
    "count_unknown", "Its count is not a constant.", _count_unknown, required=True
)
COUNT_FED = Guard("count_fed", "Its count is a constant that callers may feed.", _count_fed)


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
        FEEDS_BODY,
        FEEDS_RESULT,
    )

    def propose(self, model: Model) -> Edit:
        graph, edit = model.graph, Edit(model)
        maps, stages = graph.has(_MAPS), graph.has(_MAPS | _COUNTED)
        if not stages.any():
            return edit

        verdicts = self.judge_guards(model, PRESERVED, DOES_WORK, COUNT_UNKNOWN, COUNT_FED)
        edges, idle = graph.edges, stages & ~verdicts[DOES_WORK] & ~verdicts[COUNT_UNKNOWN]
        # Its readers would wait for the producers of its other inputs, too.
        side_anchors = graph.consumers(port_sensitive(model)[edges.src] & (edges.dst_port > 0))
        verdicts |= {
            ANCHORS_CONTROL: shared_guards.anchors_control(model, idle) | side_anchors,
            FEEDS_MERGE: shared_guards.feeds_merge(model, idle),
            FEEDS_BODY: shared_guards.feeds_body(model, idle),
            FEEDS_RESULT: shared_guards.feeds_result(model, idle),
        }
        going = self.screen_candidates(edit, stages, verdicts)
        for trait, (reason, _) in _IDLE_COUNTS.items():
            edit.bypass(going & graph.has(trait), reason)
        return edit.bypass(going & maps, IDENTITY_MAP)


def _counts(model: Model, stages: Trait) -> dict[int, int]:
    """Return the counts that are constants, by stage."""
    nodes = np.flatnonzero(model.graph.has(stages)).tolist()
    return {node: count for node in nodes if (count := _count(model, node)) is not None}


def _count(model: Model, stage: int) -> int | None:
    graph = model.graph
    inputs = graph.inputs(stage)
    if len(inputs) < 2 or not graph.node_has(inputs[1].node, Trait.CONSTANT):
        return None
    value = model.source.constant(graph, inputs[1].node)
    return int(value) if value is not None and value.ndim == 0 and value.dtype.kind == "i" else None


def _is_identity_map(graph: Graph, stage: int, bodies: dict[int, Ids]) -> bool:
    has_captures = len(graph.inputs(stage)) != 1 + graph.node_has(stage, Trait.PARALLEL_MAP)
    if has_captures or (function := graph.callees(stage).get(0)) is None:
        return False
    arguments, results, inner = Body.of(graph, bodies[function])
    if any(graph.node_has(node, Trait.STATEFUL) for node in inner.tolist()):
        return False

    def returned(node: int) -> int:
        while (inputs := graph.inputs(node)) and (
            node in results or graph.node_has(node, Trait.IDENTITY)
        ):
            node = inputs[0].node
        return node

    return bool(list(map(returned, results)) == arguments)
