"""The one place where a model changes."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from graphlab.core.columns import (
    NONE,
    Edges,
    Ids,
    Mask,
    TracedEdges,
    int32,
    look_up,
    pair_keys,
    strings,
)
from graphlab.core.editing.absorption import settle
from graphlab.core.editing.checks import check_edit, check_ports
from graphlab.core.editing.edit import Edit
from graphlab.core.editing.forwarding import forward, repeated_controls
from graphlab.core.editing.proposal import NewNode, Proposal, Rewrite, join
from graphlab.core.editing.retyping import retype
from graphlab.core.graph import MAIN, Graph
from graphlab.core.model import Model
from graphlab.core.reasons import Action, Decision, Reason
from graphlab.core.source import Source
from graphlab.core.traits import OF_THE_NODE, Kind, Trait
from graphlab.core.walks import components, follow, reach
from graphlab.support.errors import LimitError, PassError, quoted
from graphlab.support.limits import MAX_NEW_EDGES, MAX_NODES

FUNCTION_REMOVED = Reason("function_removed", "Its whole function was removed.")
_NO_EDGES = TracedEdges.none()
COLOCATION_REPAIRED = Reason(
    "colocation_repaired",
    "The node it was colocated with is gone, so it now names a remaining node of the same group.",
)


@dataclass(frozen=True, eq=False)
class Outcome:
    """An applied edit. `model` is the very same object as before if nothing changed."""

    model: Model
    decisions: tuple[Decision, ...]
    new_control_edges: TracedEdges
    notes: tuple[str, ...] = ()
    skipped: bool = False


def apply(edit: Edit, *, protect_roots: bool = True, edge_budget: int = MAX_NEW_EDGES) -> Outcome:
    """Apply an edit, or raise `PassError` if the result would be a broken graph."""
    model, proposal = edit.model, edit.proposal
    if edit.builder.draft.made or edit.builder.replacements:
        proposal = settle(edit.builder, proposal)
    before = model.graph
    decisions, notes = list(proposal.decisions), list(proposal.notes)
    graph, caused = before, _NO_EDGES
    roots = proposal.roots

    touches_edges = proposal.redirects or any(map(len, proposal.new_edges + proposal.dropped_edges))
    if touches_edges or any(decision.action is not Action.KEPT for decision in decisions):
        graph = change_nodes(before, model.source, proposal)
        graph, with_functions = _remove_nodes(graph, proposal)
        edges, went_to = _rewire(model, graph, proposal, edge_budget)
        caused = edges[(edges.cause != NONE) & edges.control]
        graph, recolocated = _relink(graph, Edges(*edges.columns[:4]), proposal)
        rewired = check_edit(model, graph, proposal)
        graph = retype(model, graph, join(proposal.retyped), rewired)
        check_ports(model, graph, proposal)

        decisions = [_with_target(decision, went_to) for decision in decisions]
        for nodes, action, reason in (
            (with_functions, Action.REMOVED, FUNCTION_REMOVED),
            (recolocated, Action.REWRITTEN, COLOCATION_REPAIRED),
        ):
            if len(nodes):
                decisions.append(Decision(nodes, action, (reason,)))
        roots = _surviving_roots(graph, roots, protect_roots, notes)
        if _same(before, graph):
            graph = before

    if graph is not before or not (roots is model.root_table or roots.equals(model.root_table)):
        model = replace(
            model,
            graph=graph,
            root_table=roots if roots is model.root_table else roots.reset_index(drop=True),
            well_formed=not model.flaws,
            growth=model.growth + proposal.growth,
        )
    if proposal.max_growth > model.max_growth:
        model = replace(model, max_growth=proposal.max_growth)
    return Outcome(model, tuple(decisions), caused, tuple(notes), proposal.skipped)


def _remove_nodes(graph: Graph, proposal: Proposal) -> tuple[Graph, Ids]:
    """Mark nodes as gone. Also returns the ops that went only because their function did."""
    gone = graph.mask(
        join([proposal.nodes(a) for a in (Action.REMOVED, Action.MERGED, Action.BYPASSED)])
    )
    gone[join(proposal.left_in_place)] = False
    gone[join(proposal.unneeded)] = True
    functions = (gone | _ownerless(graph, proposal, gone)) & (graph.kind == Kind.FUNCTION)
    bodies = graph.inside(functions) & ~gone
    with_functions = int32(np.flatnonzero(bodies & graph.of_kind(Kind.OP, Kind.WEIGHT)))
    return replace(graph, alive=graph.alive & ~gone & ~bodies), with_functions


def _ownerless(graph: Graph, proposal: Proposal, gone: Mask) -> Mask:
    """Select the nested bodies, at any depth, whose node is gone or replaced."""
    nested = graph.has(Trait.NESTED)
    if not nested.any():
        return nested
    owned = Edges.concat([graph.calls, *proposal.new_calls])
    owned, rows = owned[nested[owned.src]], np.flatnonzero(graph.scope != MAIN)
    former = graph.calls.src[_replaced(graph, proposal)[graph.calls.dst]]
    lost = gone | (nested & graph.mask(former))
    return nested & reach(lost, np.r_[owned.dst, graph.scope[rows]], np.r_[owned.src, rows])


def _replaced(graph: Graph, proposal: Proposal) -> Mask:
    return graph.mask(join([r.nodes for r in proposal.rewrites if r.change and r.change.complete]))


def _rewire(model: Model, graph: Graph, proposal: Proposal, budget: int) -> tuple[TracedEdges, Ids]:
    """Return the edges after the edit, and by node where a bypassed node went."""
    old = model.graph.edges
    edges = TracedEdges(old.src, old.src_port, old.dst, old.dst_port, np.full_like(old.src, NONE))
    if len(dropped := join(proposal.dropped_edges)):
        wanted = np.ones(len(edges), bool)
        wanted[dropped] = False
        edges = edges[wanted]
    if proposal.new_edges:
        edges = TracedEdges.concat([edges, *proposal.new_edges]).in_input_order()
    touched = [new.dst for new in proposal.new_edges]

    if proposal.redirects:
        old_ends, new_ends = (int32(ends).reshape(-1, 2) for ends in _sorted_redirects(proposal))
        entry = look_up(pair_keys(*old_ends.T), pair_keys(edges.src, edges.src_port))
        moved = (entry != NONE) & (new_ends[entry, 0] != edges.dst)
        edges = _move(edges, moved, new_ends[entry, 0])
        edges = replace(edges, src_port=np.where(moved, new_ends[entry, 1], edges.src_port))
        touched.append(edges.dst[moved])

    if merges := [decision for decision in proposal.decisions if decision.action is Action.MERGED]:
        survivor = np.arange(graph.size, dtype=np.int32)
        for merge in merges:
            assert merge.targets is not None
            survivor[merge.nodes] = merge.targets
        new_src = follow(survivor)[edges.src]
        touched.append(edges.dst[new_src != edges.src])
        edges = _move(edges, new_src != edges.src, new_src)

    went_to = int32([])
    if len(bypassed := proposal.nodes(Action.BYPASSED)):
        mask = graph.mask(bypassed)
        touched.append(edges.dst[mask.take(edges.src)])
        inherit = model.source.has_control_edges
        edges, went_to = forward(graph, edges, mask, inherit=inherit, budget=budget)
        edges = edges.in_input_order()
    else:
        edges = edges[graph.alive.take(edges.dst)]
    if proposal.keeps_repeats:
        return edges, went_to
    return _without_repeats(model, graph, edges, graph.mask(join(touched))), went_to


def _sorted_redirects(proposal: Proposal) -> tuple[list[tuple[int, int]], list[tuple[int, int]]]:
    old = sorted(proposal.redirects, key=lambda end: (end.node, end.port < 0, end.port))
    return list(old), [proposal.redirects[end] for end in old]


def _move(edges: TracedEdges, moved: Mask, new_src: Ids) -> TracedEdges:
    return replace(
        edges,
        src=np.where(moved, new_src, edges.src),
        cause=np.where(moved & (edges.cause == NONE), edges.src, edges.cause),
    )


def _without_repeats(model: Model, graph: Graph, edges: TracedEdges, nodes: Mask) -> TracedEdges:
    """Drop the given nodes' repeated control inputs, new ones before those they already had."""
    rows = np.flatnonzero((nodes & graph.mask(edges.dst[edges.control])).take(edges.dst))
    if not rows.size:
        return edges
    rows = rows[np.argsort(edges.cause[rows] != NONE, kind="stable")]
    port_sensitive = graph.mask(np.flatnonzero(model.port_sensitive))
    wanted = np.ones(len(edges), bool)
    wanted[rows[repeated_controls(graph, edges[rows], port_sensitive)]] = False
    return edges[wanted]


def _relink(graph: Graph, edges: Edges, proposal: Proposal) -> tuple[Graph, Ids]:
    """Update the dependencies that have no edge. Also returns the nodes that lost an anchor."""
    calls = graph.calls[~_replaced(graph, proposal)[graph.calls.dst]]
    calls = Edges.concat([calls, *proposal.new_calls])
    links = graph.colocations
    if proposal.new_colocations:
        links = Edges.concat([links, *proposal.new_colocations]).in_input_order()
    links, recolocated = repair_colocations(links, graph.alive)
    channels = graph.channels
    graph = replace(
        graph,
        edges=graph.edges if edges.equals(graph.edges) else edges,
        calls=calls[graph.alive[calls.dst]].in_input_order(),
        colocations=graph.colocations if links.equals(graph.colocations) else links,
        channels=channels[graph.alive[channels.src] & graph.alive[channels.dst]],
    )
    return graph, recolocated


def _with_target(decision: Decision, went_to: Ids) -> Decision:
    if decision.action is not Action.BYPASSED:
        return decision
    targets = went_to[decision.nodes]
    return replace(decision, targets=np.where(targets == decision.nodes, NONE, targets))


def _surviving_roots(
    graph: Graph, roots: pd.DataFrame, protect: bool, notes: list[str]
) -> pd.DataFrame:
    alive = graph.alive[roots["id"].to_numpy()]
    if alive.all():
        return roots
    lost = quoted(roots["name"][~alive].unique())
    if protect:
        raise PassError(
            f"The edit removes the root {lost}, which callers know by name. "
            "Leave out the ids in model.roots."
        )
    notes.append(f"These roots are gone, and can no longer be fetched or fed: {lost}.")
    return roots[alive]


def _same(before: Graph, after: Graph) -> bool:
    return (
        np.array_equal(before.alive, after.alive)
        and before.edges is after.edges
        and before.changes is after.changes
        and before.keeps_provenance == after.keeps_provenance
        and np.array_equal(before.op.codes, after.op.codes)
        and np.array_equal(before.device.codes, after.device.codes)
    )


# Keeping colocation groups together when their anchors are removed.


def repair_colocations(links: Edges, alive: Mask) -> tuple[Edges, Ids]:
    """Return the links between alive nodes, and the nodes that lost an anchor."""
    has_anchor, has_member = alive[links.src], alive[links.dst]
    orphans = links[has_member & ~has_anchor]
    intact = links[has_member & has_anchor]
    if not len(orphans):
        return intact, orphans.dst

    # A removed anchor may itself name an anchor that stays: that one leads the group if it can.
    removed = links[~has_anchor & ~has_member]
    group = components(len(alive), removed.src, removed.dst)
    leader = np.full(len(alive), NONE)
    leader[group[orphans.src[::-1]]] = orphans.dst[::-1]
    upstream = links[has_anchor & ~has_member]
    leader[group[upstream.dst]] = upstream.src

    repointed = Edges.of(leader[group[orphans.src]], NONE, orphans.dst, NONE)
    links = Edges.concat([intact, repointed[repointed.src != repointed.dst]])
    _, first = np.unique(pair_keys(links.dst, links.src), return_index=True)
    return links[np.sort(first)].in_input_order(), np.unique(orphans.dst)


# The part of applying an edit that adds rows and rewrites node columns.


def change_nodes(graph: Graph, source: Source, proposal: Proposal) -> Graph:
    """Return the graph with the new and rewritten nodes, and still with the old edges."""
    if proposal.added:
        graph = _add(graph, proposal.added)
    if rewrites := [rewrite for rewrite in proposal.rewrites if len(rewrite.nodes)]:
        graph = _rewrite(graph, source, rewrites)
    return replace(graph, keeps_provenance=False) if proposal.strips_provenance else graph


def check_node_count(count: int, who: str) -> None:
    if count > MAX_NODES:
        raise LimitError(f"{who} would have {count:,} nodes, past the limit of {MAX_NODES:,}.")


def _add(graph: Graph, added: list[NewNode]) -> Graph:
    check_node_count(graph.size + len(added), "The graph")
    _, op, device, scope, kind, traits, origin, changes, made_for = zip(*added, strict=True)
    numbered = enumerate(changes, start=graph.size)
    helpers = enumerate(made_for, start=graph.size)
    return replace(
        graph,
        name=pa.concat_arrays([graph.name, strings(_free_names(graph, added))]),
        op=graph.op.extended(op),
        device=graph.device.extended(device),
        scope=np.r_[graph.scope, int32(scope)],
        kind=np.r_[graph.kind, np.array(kind, np.int8)],
        traits=np.r_[graph.traits, np.array(traits, np.uint64)],
        origin=np.r_[graph.origin, int32(origin)],
        alive=np.r_[graph.alive, np.ones(len(added), bool)],
        changes={**graph.changes, **{node: change for node, change in numbered if change}},
        made_for={**graph.made_for, **{node: old for node, old in helpers if old != NONE}},
    )


def _free_names(graph: Graph, added: list[NewNode]) -> list[str]:
    """Give `_1`, `_2`... to new ops whose name is, or ever was, taken in their function."""
    names = [node.name for node in added]
    wanted = strings(names)
    is_wanted = pc.is_in(graph.name, wanted)
    if len(set(names)) == len(names) and not is_wanted.true_count:
        return names
    stems = pc.replace_substring_regex(graph.name, r"_\d+$", "")
    rivals = np.flatnonzero(pc.or_(is_wanted, pc.is_in(stems, wanted)))
    taken = set(zip(graph.scope[rivals].tolist(), graph.names_of(rivals), strict=True))
    last_suffix: dict[str, int] = {}
    names = []
    for node in added:
        name = node.name
        # An input is added to take over a tensor's name, which its producer may share.
        while node.kind != Kind.INPUT and (node.scope, name) in taken:
            last_suffix[node.name] = last_suffix.get(node.name, 0) + 1
            name = f"{node.name}_{last_suffix[node.name]}"
        taken.add((node.scope, name))
        names.append(name)
    return names


def _rewrite(graph: Graph, source: Source, rewrites: list[Rewrite]) -> Graph:
    columns = {}
    for column in ("op", "device"):
        if some := [rewrite for rewrite in rewrites if getattr(rewrite, column) is not None]:
            values = [getattr(rewrite, column) for rewrite in some for _ in rewrite.nodes]
            rows = join([rewrite.nodes for rewrite in some])
            columns[column] = getattr(graph, column).assigned(rows, values)

    if "op" in columns:
        traits, kind = columns["traits"], columns["kind"] = graph.traits.copy(), graph.kind.copy()
        for nodes, op, _, new_kind, _ in rewrites:
            if op is not None:
                traits[nodes] = traits[nodes] & np.uint64(OF_THE_NODE) | np.uint64(
                    source.traits(op)
                )
            if new_kind is not None:
                kind[nodes] = new_kind

    if changed := [(rewrite.nodes, rewrite.change) for rewrite in rewrites if rewrite.change]:
        changes = columns["changes"] = dict(graph.changes)
        for nodes, change in changed:
            for node in nodes.tolist():
                changes[node] = changes[node].then(change) if node in changes else change
    return replace(graph, **columns)
