"""How two models differ, node by node: as tables, and in Model Explorer's formats."""

from __future__ import annotations

import json
import os
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from graphlab.analysis.matching import inverse, match
from graphlab.backends.loading import load
from graphlab.core.columns import CONTROL, NONE, TEXT, Edges, Ids, Mask, each_row
from graphlab.core.devices import canonical_device
from graphlab.core.graph import MAIN, Graph
from graphlab.core.model import Model
from graphlab.core.reasons import Action
from graphlab.core.tables import describe_nodes, listed_nodes
from graphlab.core.traits import Kind
from graphlab.core.walks import follow
from graphlab.support.arguments import takes
from graphlab.support.errors import GraphlabError, listing
from graphlab.support.files import user_path, write_atomically
from graphlab.support.progress import showing

_ANNOTATIONS = ("_class", "_output_shapes")
_VALUE_CHARACTERS = 40
if TYPE_CHECKING:
    from graphlab.pipeline.trace import Trace


# `diff`: how two models differ, node by node.


@showing("diff")
def diff(before: Any, after: Any) -> pd.DataFrame:
    """Compare two models, or anything that `load` opens. One row for each node that differs.

    `change` is `removed`, `added`, `renamed`, `changed` (its op, attributes or device) or
    `rewired` (its inputs). A node gets the first that applies, and `detail` lists them all.
    """
    old, new = (given if isinstance(given, Model) else load(given) for given in (before, after))
    difference = Difference(old, new, match(old, new))
    left, right, partner = old.graph, new.graph, difference.partner
    parts = [
        _rows(left, _listed(left, difference.removed), "removed"),
        _rows(right, _listed(right, difference.added), "added"),
    ]
    taken = np.zeros(left.size, bool)
    for change in ("renamed", "changed", "rewired"):
        nodes = np.flatnonzero(getattr(difference, change) & ~taken)
        taken[nodes] = True
        rows = _rows(left, nodes, change)
        if change == "renamed":
            rows["new_name"] = pd.array(right.names_of(partner[nodes]), TEXT)
        rows["detail"] = pd.array(list(map(difference.describe, nodes.tolist())), TEXT)
        parts.append(rows)
    return pd.concat(parts, ignore_index=True)


@dataclass(frozen=True, eq=False)
class Difference:
    """Masks by the earlier model's ids, except for `added`."""

    before: Model
    after: Model
    partner: Ids

    @cached_property
    def back(self) -> Ids:
        return inverse(self.partner, self.after.graph.size)

    @property
    def removed(self) -> Mask:
        return self.before.graph.alive & np.equal(self.partner, NONE)

    @property
    def added(self) -> Mask:
        return self.after.graph.alive & np.equal(self.back, NONE)

    @cached_property
    def renamed(self) -> Mask:
        old, new = self._pairs
        names = (self.before.graph.name.take(old), self.after.graph.name.take(new))
        return self._among_pairs(_unequal(*names))

    @cached_property
    def changed(self) -> Mask:
        return self.other_op | self._other_device | self.other_attributes

    @cached_property
    def rewired(self) -> Mask:
        """Select the nodes whose data inputs, or whose set of control inputs, differ."""
        left, right = self.before.graph, self.after.graph
        old = left.edges[(self.partner != NONE)[left.edges.dst]]
        new = right.edges[(self.back != NONE)[right.edges.dst]]
        new = Edges(self.back[new.src], new.src_port, self.back[new.dst], new.dst_port)
        both = pd.concat(
            pd.DataFrame(dict(enumerate(edges.columns))).drop_duplicates() for edges in (old, new)
        )
        return left.mask(both[2][~both.duplicated(keep=False)])

    def describe(self, node: int) -> str:
        """Say how a node differs from its partner."""
        left, right, other = self.before.graph, self.after.graph, int(self.partner[node])
        parts = []
        if self.renamed[node]:
            parts.append(f"name {left.name_of(node)} → {right.name_of(other)}")
        if self.other_op[node]:
            parts.append(f"op {left.op[node]} → {right.op[other]}")
        elif self.other_attributes[node]:
            parts.append(_attribute_changes(self.before, node, self.after, other))
        if self._other_device[node]:
            parts.append(f"device {left.device[node] or 'none'} → {right.device[other] or 'none'}")
        if self.rewired[node]:
            parts.append(self._input_changes(node, other))
        return "; ".join(parts)

    @cached_property
    def _pairs(self) -> tuple[Ids, Ids]:
        old = np.flatnonzero(self.partner != NONE)
        return old, self.partner[old]

    def _among_pairs(self, selected: Mask) -> Mask:
        return self.before.graph.mask(self._pairs[0][selected])

    @cached_property
    def other_op(self) -> Mask:
        old, new = self._pairs
        ops = (self.before.graph.op.take(old), self.after.graph.op.take(new))
        return self._among_pairs(_unequal(*ops))

    @cached_property
    def _other_device(self) -> Mask:
        devices = (
            model.graph.device.map(canonical_device).take(rows)
            for model, rows in zip((self.before, self.after), self._pairs, strict=True)
        )
        return self._among_pairs(_unequal(*devices))

    @cached_property
    def other_attributes(self) -> Mask:
        left, right = self.before.graph, self.after.graph
        old, new = self._pairs
        doubtful = ~self.other_op[old] & (left.kind[old] != Kind.FUNCTION)
        if self.before.source is self.after.source:  # Only what a pass touched can differ.
            touched = left.mask(list(left.changes))[old] | right.mask(list(right.changes))[new]
            doubtful &= touched | (left.origin[old] != right.origin[new])
        old, new = old[doubtful], new[doubtful]
        keys = zip(
            self.before.source.attribute_keys(left, old),
            self.after.source.attribute_keys(right, new),
            strict=True,
        )
        return left.mask(old[np.array([first != second for first, second in keys], bool)])

    def _input_changes(self, node: int, other: int) -> str:
        old, new = _inputs(self.before, node, None), _inputs(self.after, other, self.back)
        lost = {key: name for key, name in old.items() if key not in new}
        gained = {key: name for key, name in new.items() if key not in old}
        was, now = ({key[0]: name for key, name in side.items()} for side in (lost, gained))
        moved = [
            f"input {port} {was.get(port, 'none')} → {now.get(port, 'none')}"
            for port in sorted((was.keys() | now.keys()) - {CONTROL})
        ]
        parts = [listing(moved, most=3)] if moved else []
        for side, verb in ((lost, "no longer waits"), (gained, "now waits")):
            if names := [name for key, name in side.items() if key[0] == CONTROL]:
                parts.append(f"{verb} for {listing(names, most=3)}")
        return "; ".join(parts)


def _inputs(model: Model, node: int, back: Ids | None) -> dict[tuple[int, int, int], str]:
    """Name a node's inputs, by their port and the producer's earlier id and port."""
    graph = model.graph
    edges = graph.edges[graph.edges.into(node)]
    # An added node has no earlier id, so each gets a negative one of its own.
    ids = edges.src if back is None else np.where(back[edges.src] < 0, ~edges.src, back[edges.src])
    keys = each_row(edges.dst_port, ids, edges.src_port)
    return {
        key: f"{name}:{key[2]}" if key[2] > 0 else name
        for key, name in zip(keys, graph.names_of(edges.src), strict=True)
    }


def _attribute_changes(before: Model, node: int, after: Model, other: int) -> str:
    try:
        old = before.source.attributes(before.graph, node)
        new = after.source.attributes(after.graph, other)
    except GraphlabError:  # A constant may be too large to decode.
        return "attributes differ"
    changes = []
    # An attribute that only one side spells out is often a default, so those come last.
    for key in sorted(old.keys() | new.keys(), key=lambda key: ((key in old) != (key in new), key)):
        first, second = old.get(key), new.get(key)
        if key not in _ANNOTATIONS and _content(first) != _content(second):
            shown = (_show(first), _show(second))
            changes.append(
                f"{key} {shown[0]} → {shown[1]}" if len({*shown}) > 1 else f"{key} differs"
            )
    return listing(changes, most=3) or "attributes differ"


def _content(value: object) -> object:
    if isinstance(value, np.ndarray):
        return (
            value.dtype,
            value.shape,
            value.tolist() if value.dtype == object else value.tobytes(),
        )
    return repr(value)


def _show(value: object) -> str:
    if isinstance(value, np.ndarray):
        value = value.tolist() if value.size <= 4 else f"{value.dtype}{list(value.shape)}"
    text = "unset" if value is None else " ".join(str(value).split())
    return text if len(text) <= _VALUE_CHARACTERS else text[:_VALUE_CHARACTERS] + "…"


def _unequal(first: Any, second: Any) -> Mask:
    return np.asarray(pc.not_equal(first, second), bool)


def _listed(graph: Graph, unmatched: Mask) -> Ids:
    """A function that comes or goes as a whole shows as its nodes, without its boundary."""
    boundary = graph.of_kind(Kind.ARGUMENT, Kind.RESULT) & (graph.scope != MAIN)
    hidden = graph.of_kind(Kind.FUNCTION, Kind.MISSING) | (boundary & unmatched[graph.scope])
    return np.flatnonzero(unmatched & ~hidden)


def _rows(graph: Graph, nodes: Ids, change: str) -> pd.DataFrame:
    def text(value: str | None) -> Any:
        return pd.array([value] * len(nodes), TEXT)

    return pd.DataFrame(
        {
            "change": text(change),
            **describe_nodes(graph, nodes),
            "new_name": text(None),
            "detail": text(f"only in the {'earlier' if change == 'removed' else 'later'} model"),
        }
    )


# Where each node of a trace's input ended up, in Model Explorer's formats.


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
    for src, src_port, dst, dst_port in each_row(*graph.edges.columns):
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
