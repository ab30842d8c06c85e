"""Finding the one decision that changed the outputs, by replaying parts of a step."""

from bisect import bisect_left
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from graphlab.core.columns import NONE, Mask, TracedEdges, int32
from graphlab.core.editing.apply import apply
from graphlab.core.editing.edit import Edit
from graphlab.core.editing.proposal import NewNode, Rewrite
from graphlab.core.graph import Graph
from graphlab.core.model import Model
from graphlab.core.reasons import Action
from graphlab.core.traits import Kind
from graphlab.core.walks import reach
from graphlab.support.errors import GraphlabError
from graphlab.verification.change import Change


class _Move(NamedTuple):
    node: int
    action: Action
    target: int


def find_culprit(change: Change, goes_wrong: Callable[[Model], bool]) -> str | None:
    """Return the node whose bypass, merge or rewrite is the first to make the model go wrong."""
    before, moves = change.before, _replayable(change)

    def is_wrong_after(count: int) -> bool:
        return goes_wrong(_replay(before, change.after, moves[:count]))

    try:
        if not moves or not is_wrong_after(len(moves)):
            return None
        count = bisect_left(range(len(moves)), True, lo=1, key=is_wrong_after)
    except GraphlabError:  # A part of the step is no valid edit by itself.
        return None
    return before.graph.label(moves[count - 1].node)


def _replayable(change: Change) -> list[_Move]:
    graph, after = change.before.graph, change.after.graph
    moves: dict[int, _Move] = {}
    for decision in change.decisions or ():
        action = decision.action
        targets = [NONE] * len(decision.nodes) if decision.targets is None else decision.targets
        for node, target in zip(decision.nodes.tolist(), map(int, targets), strict=True):
            if node < graph.size and (
                action is Action.BYPASSED
                or (action is Action.MERGED and target < graph.size)
                or (action is Action.REWRITTEN and after.alive[node])
            ):
                moves[node] = _Move(node, action, target)
    return sorted(moves.values())


def _replay(before: Model, after: Model, moves: list[_Move]) -> Model:
    edit, graph = Edit(before), after.graph
    bypassed = [move.node for move in moves if move.action is Action.BYPASSED]
    merged = [move for move in moves if move.action is Action.MERGED]
    edit.bypass(int32(bypassed), "replayed")
    edit.merge(int32([m.node for m in merged]), int32([m.target for m in merged]), "replayed")
    replaced = []
    for node in (move.node for move in moves if move.action is Action.REWRITTEN):
        change = graph.changes.get(node)
        is_new = change is not before.graph.changes.get(node)
        if is_new and change and change.complete and change.outputs is not None:
            replaced.append(node)
        op = graph.op[node] if graph.op[node] != before.graph.op[node] else None
        rewrite = Rewrite(int32([node]), op, None, Kind(graph.kind[node]), change)
        edit.proposal.rewrites.append(rewrite)
        edit.decide(int32([node]), Action.REWRITTEN, "replayed")
    if replaced:
        _take_new_inputs(edit, graph, graph.mask(replaced))
    return apply(edit, protect_roots=False).model


def _take_new_inputs(edit: Edit, after: Graph, replaced: Mask) -> None:
    """Wire replaced nodes as they are in `after`, with the added nodes behind them."""
    before, proposal = edit.model.graph, edit.proposal
    is_added = np.arange(after.size) >= before.size
    from_added = after.edges[is_added[after.edges.src]]
    rewired = reach(replaced, from_added.dst, from_added.src)
    # Every added row is made again, needed or not, so that each has the id that it has in `after`.
    proposal.added += [_row(after, node) for node in range(before.size, after.size)]
    proposal.unneeded.append(int32(np.flatnonzero(is_added & ~rewired)))
    edit.disconnect(rewired[before.edges.dst])
    proposal.new_edges.append(TracedEdges.of(*after.edges[rewired[after.edges.dst]].columns))


def _row(graph: Graph, node: int) -> NewNode:
    numbers = (
        int(column[node]) for column in (graph.scope, graph.kind, graph.traits, graph.origin)
    )
    scope, kind, traits, origin = numbers
    place = graph.name_of(node), graph.op[node], graph.device[node], scope
    return NewNode(*place, kind, traits, origin, graph.changes.get(node))
