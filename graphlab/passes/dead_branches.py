from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from graphlab.core.columns import Mask, each_row
from graphlab.core.editing import inliner, inlining_guards
from graphlab.core.editing.absorption import ANCHOR_ADDED
from graphlab.core.editing.edit import Edit
from graphlab.core.graph import Graph, Tensor
from graphlab.core.model import Model
from graphlab.core.reasons import Guard, Reason
from graphlab.core.traits import Kind, Trait
from graphlab.core.walks import back_edges, marks_above, reach, reach_when
from graphlab.rewriting.anchors import Anchors
from graphlab.rewriting.base import GuardedPass, Stage, UntilStable
from graphlab.rewriting.known_values import KnownValues
from graphlab.support.notes import Note

DEAD = Reason("dead", "It is on a branch that is never taken.")
BRANCH_KNOWN = Reason("branch_known", "Its predicate is a constant, so it always takes one branch.")
ONE_LIVE_INPUT = Reason("one_live_input", "Only one of its inputs can ever arrive.")


def _selectors(model: Model, nodes: Mask) -> dict[int, int]:
    """Return the function of a branch, or the port of a Switch, that a constant selects."""
    graph, known, selected = model.graph, KnownValues(model), {}
    for node, predicate in _predicates(graph, nodes & graph.has(Trait.BRANCH), port=0):
        value = known.of(predicate).value
        selector = None if value is None else model.source.selector(graph, node, value)
        if selector is not None:
            selected[node] = selector
    for node, predicate in _predicates(graph, nodes & graph.has(Trait.SWITCH), port=1):
        value = known.of(predicate).value
        if value is not None and value.dtype == bool and value.ndim == 0:
            selected[node] = int(value)
    return selected


def _predicate_unknown(model: Model, selectors: dict[int, int] | None = None) -> Mask:
    tests = model.graph.has(Trait.BRANCH | Trait.SWITCH)
    selectors = _selectors(model, tests) if selectors is None else selectors
    return tests & ~model.graph.mask(list(selectors))


class _Folding:
    """What follows once these Switches take the branch that their constant predicates select."""

    def __init__(self, model: Model, switches: Mask, *, spare_effects: bool = True) -> None:
        graph, edges = model.graph, model.graph.edges
        self._model = model
        self.live_port = np.full(graph.size, -1)
        for node, port in _selectors(model, switches).items():
            self.live_port[node] = port
        self.is_known = self.live_port >= 0
        self._untaken = self.is_known[edges.src] & edges.data
        self._untaken &= edges.src_port != self.live_port[edges.src]
        self._spare_effects = spare_effects

    @cached_property
    def deadness(self) -> tuple[Mask, Mask]:
        """The dead nodes and the dead edges."""
        return _spread(self._model, self._untaken)

    @cached_property
    def merges(self) -> tuple[Mask, Mask]:
        """The Merges that become identities, and those that stay to run a side effect."""
        graph, reducible = self._model.graph, _reducible_merges(self._model, *self.deadness)
        if not self._spare_effects:
            return reducible, graph.mask([])
        callers = _only_callers_of_effects(graph, reducible, *self.deadness)
        return reducible & ~callers, callers

    @cached_property
    def stays(self) -> Mask:
        """What has a dead input and is neither removed nor reduced, and the dead nodes it needs."""
        model, graph, edges = self._model, self._model.graph, self._model.graph.edges
        (dead, dead_edges), (merges, _) = self.deadness, self.merges
        observers = graph.consumers(dead_edges) & ~dead & ~merges
        observers |= dead & (model.preserved | graph.has(Trait.SEND) | ~graph.ops)
        behind = edges[dead[edges.src] & ~merges[edges.dst]]
        return reach(observers, behind.dst, behind.src)

    @cached_property
    def observed(self) -> Mask:
        """The dead nodes that stay, and the Switches whose dead port is still needed."""
        graph, roots, (dead, _) = self._model.graph, self._model.root_table, self.deadness
        switches = graph.producers(self._untaken & self.stays[graph.edges.dst])
        is_moved = (roots["port"] != 0) | (self.live_port[roots["id"]] != 0)
        observed: Mask = (switches | graph.mask(roots["id"][is_moved])) & self.is_known
        return observed | (dead & self.stays)


def _fold_all(model: Model) -> _Folding:
    return _Folding(model, model.graph.has(Trait.SWITCH) & ~model.fed)


PREDICATE_UNKNOWN = Guard(
    "predicate_unknown",
    "Its predicate is only known at run time.",
    _predicate_unknown,
    required=True,
)
DEADNESS_OBSERVED = Guard(
    "deadness_observed",
    "A root, a transfer, or a Merge that cannot become an identity needs the dead branch.",
    lambda model: _fold_all(model).observed,
    required=True,
)
RUNS_EFFECT = Guard(
    "runs_effect",
    "A side effect outside the dead branch runs only because the branch needs it.",
    lambda model: _fold_all(model).merges[1],
)


@dataclass(frozen=True, repr=False)
class DeadBranches(GuardedPass):
    """Remove the branches that a constant predicate never takes.

    It handles Switch and Merge, and functional If and Case, whose live branch is inlined. The
    predicate may reach them through identities, casts and negations.
    """

    reasons = (
        DEAD,
        BRANCH_KNOWN,
        ONE_LIVE_INPUT,
        ANCHOR_ADDED,
        inliner.INLINED_COPY,
        inliner.CALL_BOUNDARY,
    )
    guards = (PREDICATE_UNKNOWN, DEADNESS_OBSERVED, RUNS_EFFECT, *inlining_guards.GUARDS)

    def step_stages(self) -> Iterator[Stage]:
        yield UntilStable(self._inline_branches)
        yield UntilStable(self._fold_switches)
        yield self._point_out_flags

    def _inline_branches(self, model: Model) -> Edit:
        graph, edit = model.graph, Edit(model)
        branches = graph.has(Trait.BRANCH) & ~model.fed
        selectors = _selectors(model, branches)
        taken = {node: graph.callees(node).get(selector) for node, selector in selectors.items()}
        verdicts = {
            PREDICATE_UNKNOWN: _predicate_unknown(model, selectors),
            **inlining_guards.obstacles(model, taken),
        }
        going = self.screen_candidates(edit, branches, verdicts)
        targets = {node: f for node, f in taken.items() if going[node] and f is not None}
        return inliner.inline(edit, targets, BRANCH_KNOWN)

    def _fold_switches(self, model: Model) -> Edit:
        graph, edit = model.graph, Edit(model)
        switches = graph.has(Trait.SWITCH) & self.chosen_nodes(model) & ~model.fed
        fold = _Folding(model, switches, spare_effects=self.is_guard_on(RUNS_EFFECT))
        if not fold.is_known.any():
            return edit.keep(switches, PREDICATE_UNKNOWN)

        (dead, dead_edges), (merges, callers), stays = fold.deadness, fold.merges, fold.stays
        edit.keep(callers, RUNS_EFFECT)
        edit.remove(dead & ~stays, DEAD).keep(dead & stays & ~switches, DEADNESS_OBSERVED)
        verdicts = {
            PREDICATE_UNKNOWN: ~fold.is_known,
            DEADNESS_OBSERVED: fold.observed & fold.is_known,
        }
        folding = self.screen_candidates(edit, switches & (~dead | stays), verdicts)
        _make_identities(edit, folding, merges, dead, dead_edges, fold.live_port)
        return edit

    def _point_out_flags(self, model: Model) -> Edit:
        graph, edit, known = model.graph, Edit(model), KnownValues(model)
        tests = [
            *_predicates(graph, graph.has(Trait.SWITCH), 1),
            *_predicates(graph, graph.has(Trait.BRANCH), 0),
        ]
        origins = Counter(known.of(predicate).origin for _, predicate in tests)
        is_input = graph.has(Trait.PLACEHOLDER | Trait.OPTIONAL_INPUT) | graph.of_kind(Kind.INPUT)
        for node, count in origins.most_common():
            if is_input[node]:
                name = model.source.tensor_name(graph, Tensor(node))
                text = (
                    "The input {name!r} looks like a training flag: it decides {count:,} of the "
                    "branch nodes. To drop the unused side, first run the pass "
                    "set_constants({{{name!r}: False}})."
                )
                edit.note(Note("training_flag", text, name=name, count=count))
        return edit


def _predicates(graph: Graph, nodes: Mask, port: int) -> Iterator[tuple[int, Tensor]]:
    tests = graph.edges[nodes[graph.edges.dst] & (graph.edges.dst_port == port)]
    return ((node, Tensor(*read)) for node, *read in each_row(tests.dst, tests.src, tests.src_port))


def _spread(model: Model, untaken: Mask) -> tuple[Mask, Mask]:
    """Return the dead nodes and the dead edges. A Merge dies with the last of its data inputs."""
    graph, edges = model.graph, model.graph.edges
    is_merge = graph.has(Trait.MERGE)
    # A loop's Merge dies with its first input. A fed node may be alive whatever its inputs are.
    carries = ~back_edges(graph) & ~(is_merge[edges.dst] & edges.control)
    carries &= ~(model.fed | graph.has(Trait.CONTROL_TRIGGER))[edges.dst]
    needed = np.where(is_merge, graph.count(edges.dst[carries]), 1)
    onward = edges[carries & ~untaken]
    dead = reach_when(needed, edges.dst[untaken & carries], onward.src, onward.dst)
    return dead, untaken | dead[edges.src]


def _reducible_merges(model: Model, dead: Mask, dead_edges: Mask) -> Mask:
    """Select the Merges with one live input, no control input, and no reader of their index."""
    graph, edges, roots = model.graph, model.graph.edges, model.root_table
    merges = graph.has(Trait.MERGE) & ~dead & graph.consumers(dead_edges)
    merges &= (graph.count(edges.dst[~dead_edges]) == 1) & ~graph.consumers(edges.control)
    merges &= ~graph.producers(edges.src_port > 0)
    return merges & ~graph.mask(roots["id"][roots["port"] > 0])


def _only_callers_of_effects(graph: Graph, merges: Mask, dead: Mask, dead_edges: Mask) -> Mask:
    """Select the Merges that need a live side effect only through a dead input."""
    edges, effects = graph.edges, graph.has(Trait.EFFECT) & ~dead
    between = reach(effects, edges.src, edges.dst)[edges.src] & ~back_edges(graph)
    between &= reach(merges, edges.dst, edges.src)[edges.dst]
    before, after = marks_above(effects, edges[between], edges[between & ~dead_edges])
    nodes = np.flatnonzero(merges).tolist()
    return graph.mask([node for node in nodes if before.get(node, 0) != after.get(node, 0)])


def _make_identities(
    edit: Edit, switches: Mask, merges: Mask, dead: Mask, dead_edges: Mask, live_port: np.ndarray
) -> None:
    graph, edges, source = edit.model.graph, edit.model.graph.edges, edit.model.source
    for nodes, reason in ((switches, BRANCH_KNOWN), (merges, ONE_LIVE_INPUT)):
        for node in np.flatnonzero(nodes).tolist():
            edit.replace_with([node], source.make_identity(graph, [Tensor(node)]), reason)
    live = edges[merges[edges.dst] & ~dead_edges]
    edit.disconnect(merges[edges.dst]).connect(live.src, live.src_port, live.dst, 0)
    # The predicate may itself be dead, when this branch is nested in another.
    Anchors(edit, unavailable=dead).demote(switches[edges.dst] & (edges.dst_port == 1))
    for node in np.flatnonzero(switches & (live_port == 1)).tolist():
        edit.redirect(Tensor(node, 1), Tensor(node, 0))
