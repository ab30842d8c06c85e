"""What follows when an edit may change a tensor's type: stored types go, and readers must fit."""

from dataclasses import replace
from functools import cache

import numpy as np

from graphlab.core.columns import Ids, Mask, int32
from graphlab.core.dataflow import HANDS_ON_INPUT
from graphlab.core.graph import MAIN, AttributeChange, Graph, Tensor
from graphlab.core.meaning.draft import Draft
from graphlab.core.meaning.symbols import broadcast_parts, symbols_in
from graphlab.core.model import Model
from graphlab.core.traits import Kind, Trait
from graphlab.core.types import TensorType
from graphlab.core.walks import reach_along
from graphlab.support.errors import PassError


def retype(before: Model, graph: Graph, rewritten: Ids, rewired: Ids) -> Graph:
    """Return the graph with these nodes complete, and without the stored types that follow them.

    `rewired` nodes read a tensor of another shape than they did.
    """
    if not (len(rewritten) or len(rewired)):
        return graph
    stale = _following(before, graph, np.r_[rewritten, rewired])
    marked = stale & graph.of_kind(Kind.OP, Kind.RESULT)
    graph = marked_retyped(graph, stale)

    is_constant = graph.has(Trait.CONSTANT)[rewritten]
    is_constant &= before.graph.has(Trait.CONSTANT)[rewritten]
    ops = rewritten[graph.ops[rewritten] & ~is_constant]
    graph = _completed(Draft(replace(before, graph=graph)), ops)
    old, new = Draft(before), Draft(replace(before, graph=graph))
    for reader in np.flatnonzero(marked & ~graph.mask(ops)).tolist():
        change = graph.changes.get(reader)
        if change and change.complete and change is not before.graph.changes.get(reader):
            _check_new_reader(new, reader)
        elif reader < before.graph.size:
            _check_reader(old, new, reader)
    return graph


def marked_retyped(graph: Graph, nodes: Mask) -> Graph:
    """Say that the shapes which the file states for these nodes no longer count."""
    nodes = nodes & graph.of_kind(Kind.OP, Kind.ARGUMENT, Kind.RESULT) & ~graph.has(Trait.RETYPED)
    return graph.with_traits((nodes, Trait.RETYPED)) if nodes.any() else graph


def stale_nodes(model: Model) -> Mask:
    """Select the nodes whose stated shapes are not to be believed.

    They follow an edit that changed a type, or an annotation that the proved types refute, as when
    somebody has opened an input's batch by hand.
    """
    graph, proved = model.graph, model.types.proved_here
    open_sizes = symbols_in(*(n for fed in model.fed_tensors for n in proved(fed).shape or ()))

    @cache
    def is_refuted(known: TensorType, node: int, port: int) -> bool:
        stated = model.types.stated(Tensor(node, port))
        return known.contradicts(stated) or any(
            isinstance(number, int) and not open_sizes.isdisjoint(broadcast_parts(name))
            for size, number in zip(known.shape or (), stated.shape or (), strict=False)
            for name in symbols_in(size)
        )

    alike = model.source.alike(graph).tolist()
    refuted = [
        node
        for (node, port), known in proved.items()
        if known.shape and is_refuted(known, alike[node], port)
    ]
    refuted += _fixed_behind_open_inputs(model) if open_sizes else []
    stale = graph.has(Trait.RETYPED)
    return stale | _following(model, graph, int32(refuted)) if refuted else stale


def _fixed_behind_open_inputs(model: Model) -> list[int]:
    """Return the ops whose fixed shapes nothing proves, if the file was annotated at fixed sizes.

    It was if no annotation has an open size. Outputs do not count, which are opened by hand too.
    """
    graph, proved, stated = model.graph, model.types.proved_here, model.types.stated
    opened = [fed.node for fed in model.fed_tensors if symbols_in(*proved(fed).shape or ())]
    behind = _following(model, graph, int32(opened)) & graph.ops & (graph.scope == MAIN)
    behind &= ~(graph.has(HANDS_ON_INPUT) | model.fed)
    outputs = model.preserved | graph.producers(graph.of_kind(Kind.RESULT)[graph.edges.dst])
    unproved = [t for t in proved if behind[t.node] and proved[t].fixed_shape is None]
    if any(None in (stated(t).numbers or ()) for t in unproved if not outputs[t.node]):
        return []
    return [tensor.node for tensor in unproved if stated(tensor).fixed_shape]


def _following(before: Model, graph: Graph, nodes: Ids) -> Mask:
    """Select these nodes and all that is computed from them, into bodies and out of them."""
    data, calls, size = graph.edges[graph.edges.data], graph.calls, graph.size
    results = np.flatnonzero(graph.of_kind(Kind.RESULT) & (graph.scope != MAIN))
    arguments = np.flatnonzero(graph.of_kind(Kind.ARGUMENT))
    dtypes = (before.source.output_type(graph, Tensor(row)).dtype for row in arguments.tolist())
    arguments = arguments[np.array([dtype != "resource" for dtype in dtypes], bool)]
    # A row past the graph's size stands for what enters a node or a function, and the row itself
    # for what leaves it. So a changed result does not come back in through the arguments.
    reached = reach_along(
        np.tile(graph.mask(nodes), 2),
        (data.src, data.dst),
        (data.src, data.dst + size),
        (calls.dst + size, calls.src + size),
        (graph.scope[arguments] + size, arguments),
        (results, graph.scope[results]),
        (calls.src, calls.dst),
    )
    return reached[:size] & graph.alive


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


def _check_new_reader(draft: Draft, node: int) -> None:
    """A node that the same edit made was checked against the types as they were."""
    if any(draft.inputs(node)) and (refusal := _refusal(draft, node)):
        label = draft.graph.label(node)
        raise PassError(f"After the edit, {label!r} cannot read its inputs: {refusal}")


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
