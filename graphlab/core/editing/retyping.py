"""What follows when an edit may change a tensor's type: stored types go, and readers must fit."""

from dataclasses import replace

import numpy as np

from graphlab.core.columns import Ids, int32
from graphlab.core.graph import MAIN, AttributeChange, Graph, Tensor
from graphlab.core.meaning.draft import Draft
from graphlab.core.model import Model
from graphlab.core.traits import Kind, Trait
from graphlab.core.walks import reach
from graphlab.support.errors import PassError


def retype(before: Model, graph: Graph, rewritten: Ids, rewired: Ids) -> Graph:
    """Return the graph with these nodes complete, and without the stored types that follow them.

    `rewired` nodes read a tensor of another shape than they did.
    """
    if not (len(rewritten) or len(rewired)):
        return graph
    data = graph.edges[graph.edges.data]
    stale = reach(graph.mask(np.r_[rewritten, rewired]), data.src, data.dst) & graph.alive
    flags = np.where(stale & graph.ops, np.uint64(Trait.RETYPED), np.uint64(0))
    graph = replace(graph, traits=graph.traits | flags)

    ops = rewritten[graph.ops[rewritten] & ~graph.has(Trait.CONSTANT)[rewritten]]
    graph = _completed(Draft(replace(before, _graph=graph)), ops)
    old, new = Draft(before), Draft(replace(before, _graph=graph))
    readers = int32(np.flatnonzero((stale & ~graph.mask(ops))[: before._graph.size]))
    for reader in readers.tolist():
        _check_reader(old, new, reader)
    return graph


def _completed(draft: Draft, nodes: Ids) -> Graph:
    """Check rewritten nodes, and give them the attributes that a new node would get."""
    graph, completions = draft.graph, {}
    for node in map(draft.node, nodes.tolist()):
        described = draft.source.dialect.describe(node, draft).attributes
        given = node.attributes
        if missing := {k: v for k, v in described.items() if v is not given.get(k)}:
            earlier = graph.changes.get(node.id, AttributeChange({}))
            completions[node.id] = earlier.then(AttributeChange(missing))
    return replace(graph, changes={**graph.changes, **completions}) if completions else graph


def _check_reader(old: Draft, new: Draft, node: int) -> None:
    graph = new.graph
    pairs = zip(old.inputs(node), new.inputs(node), strict=False)
    changed = [(a, b) for a, b in pairs if a and b and old.type(a).contradicts(new.type(b))]
    if not changed:
        return
    if graph.kind[node] == Kind.RESULT:
        # A body's callers, and its declaration, go on expecting the old dtype.
        [(was, now)] = changed
        had, has = old.type(was).dtype, new.type(now).dtype
        if had and has and had != has and graph.scope[node] != MAIN:
            raise PassError(f"{_change(old, new, was, now)}, but its body must return {had}.")
    elif (refusal := _refusal(new, node)) and not _refusal(old, node):
        raise PassError(
            f"{_change(old, new, *changed[0])}, which {graph.label(node)!r} cannot read: {refusal}"
        )


def _refusal(draft: Draft, node: int) -> str:
    try:
        draft.source.dialect.describe(draft.node(node), draft)
    except PassError as error:
        return str(error)
    return ""


def _change(old: Draft, new: Draft, was: Tensor, now: Tensor) -> str:
    had, has = old.type(was).for_people(), new.type(now).for_people()
    return f"After the edit, {new.graph.label(now.node)!r} gives {has} in place of {had}"
