from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from graphlab.core.columns import Mask
from graphlab.core.editing import inliner, inlining_guards
from graphlab.core.editing.absorption import ANCHOR_ADDED
from graphlab.core.editing.apply import check_node_count
from graphlab.core.editing.edit import Edit
from graphlab.core.graph import MAIN, Graph
from graphlab.core.model import Model
from graphlab.core.reasons import Guard, Reason
from graphlab.core.traits import Trait
from graphlab.core.walks import topological_rank
from graphlab.rewriting.base import GuardedPass, Stage, UntilStable
from graphlab.rewriting.shared_guards import CUSTOM_GRADIENT, note_lost_gradients

INLINED = Reason("inlined", "Its function's body now stands in its place.")
FED = Guard(
    "fed",
    "Callers may feed its output, in which case its body must not run.",
    lambda model: model.fed,
)


@dataclass(frozen=True, repr=False)
class InlineFunctions(GuardedPass):
    """Replace calls by copies of their functions' bodies, nested calls too.

    Side effects keep their order: the body waits for what the call waited for, and the call's
    consumers wait for the body's stateful nodes. Each call gets a copy, so the model grows where
    a function has several callers, or must stay because a SavedModel's Python objects name it.
    """

    reasons = (
        INLINED,
        inliner.INLINED_COPY,
        inliner.CALL_BOUNDARY,
        ANCHOR_ADDED,
        inliner.UNUSED_FUNCTION,
    )
    guards = (FED, *inlining_guards.GUARDS, CUSTOM_GRADIENT)

    def step_stages(self) -> Iterator[Stage]:
        yield UntilStable(self.propose)

    def propose(self, model: Model) -> Edit:
        return self.inline(model, model.graph.has(Trait.CALL))

    def inline(self, model: Model, calls: Mask) -> Edit:
        graph, edit = model.graph, Edit(model)
        callee = {call: graph.callees(call).get(0) for call in np.flatnonzero(calls).tolist()}
        if not callee:
            return edit
        verdicts = self.judge_guards(model, FED, CUSTOM_GRADIENT) | inlining_guards.obstacles(
            model, callee
        )
        going = self.screen_candidates(edit, calls, verdicts)
        note_lost_gradients(edit, going)
        targets = {call: f for call, f in callee.items() if going[call] and f is not None}
        check_node_count(
            _size_when_inlined(graph, targets), "With its functions inlined, the graph"
        )
        return inliner.inline(edit, targets, INLINED)


def _size_when_inlined(graph: Graph, targets: dict[int, int]) -> int:
    """Predict the size, which nested calls can make exponential, before anything is copied."""
    size = {scope: len(body) for scope, body in graph.bodies().items()}
    size[MAIN] = int((graph.alive & (graph.scope == MAIN)).sum())
    calls, functions = np.array(list(targets), np.int32), np.array(list(targets.values()), np.int32)
    caller = np.where(graph.scope[calls] == MAIN, graph.size, graph.scope[calls])
    rank = topological_rank(graph.size + 1, functions, caller)
    for call in calls[np.argsort(rank[caller], kind="stable")].tolist():
        size[int(graph.scope[call])] += size[targets[call]]
    return max(size.values())
