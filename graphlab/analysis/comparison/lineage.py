"""Where each node of a trace's input ended up, in Model Explorer's formats."""

from __future__ import annotations

import json
import os
from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from graphlab.core.columns import NONE, Ids
from graphlab.core.graph import MAIN, Graph
from graphlab.core.model import Model
from graphlab.core.reasons import Action
from graphlab.core.tables import listed_nodes
from graphlab.core.traits import Kind
from graphlab.core.walks import follow
from graphlab.support.arguments import takes
from graphlab.support.files import user_path, write_atomically

if TYPE_CHECKING:
    from graphlab.pipeline.trace import Trace


@takes("Trace")
def export_lineage(trace: Trace, path: str | os.PathLike[str], *, graphs: bool = False) -> Path:
    """Write which nodes of the input became which nodes of the result, for Model Explorer.

    Nodes are known as `name`, or `name@function`. Model Explorer numbers the nodes of most model
    files instead, so `graphs=True` also writes both graphs under these ids, beside the mapping:
    `lineage.json` gets `lineage.before.json` and `lineage.after.json`.
    """
    first, last = trace[0].model, trace.model
    old, new = _node_ids(first.graph), _node_ids(last.graph)
    ends = _descendants(trace).tolist()
    sources = defaultdict(list)
    for node, name in old.items():
        if ends[node] in new:
            sources[new[ends[node]]].append(name)
    entries = [{"leftNodeIds": left, "rightNodeIds": [right]} for right, left in sources.items()]

    target = user_path(path)
    _write(
        target, {"type": "sync_navigation", "mappingEntries": entries, "showDiffHighlights": True}
    )
    for side, model, ids in (("before", first, old), ("after", last, new)) if graphs else ():
        _write(target.with_suffix(f".{side}.json"), _collection(model, ids, side))
    return target


def _descendants(trace: Trace) -> Ids:
    """Return, by id, the node of the result that stands for it: itself, another, or NONE."""
    graph = trace.model.graph
    pointer = np.arange(graph.size)
    for step in trace:
        for decision in step.decided:
            if decision.action is not Action.KEPT and decision.targets is not None:
                went = (decision.targets != NONE) & ~graph.alive[decision.nodes]
                pointer[decision.nodes[went]] = decision.targets[went]
    ends = follow(pointer)
    return np.where(graph.alive[ends], ends, NONE)


def _node_ids(graph: Graph) -> dict[int, str]:
    """Name the rows uniquely. A result often has the name of the node that it reads."""
    rows = listed_nodes(graph)
    ids, taken = {}, set()
    for row in rows[np.argsort(graph.kind[rows] == Kind.RESULT, kind="stable")].tolist():
        name = graph.label(row) + " (result)" * bool(graph.kind[row] == Kind.RESULT)
        ids[row] = f"{name} #{row}" if name in taken else name
        taken.add(ids[row])
    return ids


def _collection(model: Model, ids: dict[int, str], side: str) -> dict[str, Any]:
    """Describe a model as one graph, in which each function is a layer."""
    graph = model.graph
    incoming = defaultdict(list)
    for src, src_port, dst, dst_port in zip(
        *(c.tolist() for c in graph.edges.columns), strict=True
    ):
        ports = ("control", "control") if src_port < 0 else (str(src_port), str(dst_port))
        incoming[dst].append(
            {
                "sourceNodeId": ids[src],
                "sourceNodeOutputId": ports[0],
                "targetNodeInputId": ports[1],
            }
        )
    nodes = []
    for row, node_id in ids.items():
        name, scope = graph.name_of(row), graph.scope[row]
        layers = [] if scope == MAIN else [f"@{graph.name_of(scope)}"]
        nodes.append(
            {
                "id": node_id,
                "label": graph.op[row],
                "namespace": "/".join(filter(None, layers + name.split("/")[:-1])),
                "attrs": [{"key": "name", "value": name}],
                "incomingEdges": incoming[row],
            }
        )
    return {"label": f"{model.name} ({side})", "graphs": [{"id": side, "nodes": nodes}]}


def _write(path: Path, content: object) -> None:
    write_atomically(path, [json.dumps(content).encode()])
