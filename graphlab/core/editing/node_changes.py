"""The part of applying an edit that adds rows and rewrites node columns."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphlab.core.columns import NONE, int32, strings
from graphlab.core.editing.proposal import NewNode, Proposal, Rewrite, join
from graphlab.core.graph import Graph
from graphlab.core.source import Source
from graphlab.core.traits import OF_THE_NODE, Kind
from graphlab.support.errors import LimitError
from graphlab.support.limits import MAX_NODES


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
