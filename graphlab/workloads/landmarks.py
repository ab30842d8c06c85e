"""The numbers at which a model's behaviour turns: its thresholds, and the sizes of its tables."""

import re
from typing import NamedTuple

import numpy as np
from scipy.sparse import csgraph

from graphlab.core.graph import Tensor
from graphlab.core.model import Model
from graphlab.core.traits import Kind, Trait
from graphlab.core.types import Array
from graphlab.core.walks import adjacency

# The three formats spell these alike, but for case and underscores.
_ORDERS = re.compile(r"(less|greater)(or)?(equal)?|m(in|ax)(imum)?|clip(byvalue)?|(floor)?mod")
_EQUATES = re.compile(r"(not)?equal")
_LOOKS_UP = re.compile(r"(resource)?gather(v2)?|embeddinglookup")
_DIVIDES = re.compile(r"r?sqrt|log|reciprocal|(l2|lp|layer|instance|group|rms)normalization")
_MOST_READERS = 100
_MOST_VALUES = 8  # A constant with more is a weight.
_MOST_HOPS = 3
_KEEPS_VALUE = Trait.IDENTITY | Trait.CAST | Trait.SQUEEZE | Trait.ENTER


class Landmark(NamedTuple):
    kind: str  # "threshold", "match", "rows", or "pole" where an epsilon may guard zero
    value: float


def find_landmarks(model: Model, feed: int) -> list[Landmark]:
    """Return what the values that follow from a feed are held against, nearest first."""
    graph = model.graph
    candidates = graph.ops & graph.op.where(_kind)
    if not candidates.any():
        return []
    distance = _distances(model, feed)
    readers = np.flatnonzero(candidates & np.isfinite(distance))
    found = []
    for node in readers[np.argsort(distance[readers], kind="stable")][:_MOST_READERS].tolist():
        kind, inputs = _kind(graph.op[node]), graph.inputs(node)
        if kind == "pole":
            found.append(Landmark(kind, 0))
            continue
        if kind == "rows":
            tables = [t for t in inputs[:2] if not np.isfinite(distance[t.node])]
            found += [Landmark(kind, rows) for t in tables if (rows := _rows(model, t))]
            continue
        for value in (_small_constant(model, tensor) for tensor in inputs):
            if value is not None and value.dtype.kind in "iuf":
                found += [Landmark(kind, n) for n in np.unique(value[np.isfinite(value)]).tolist()]
    return list(dict.fromkeys(found))


def _kind(op: str) -> str:
    name = op.lower().replace("_", "")
    kinds = {"threshold": _ORDERS, "match": _EQUATES, "rows": _LOOKS_UP, "pole": _DIVIDES}
    return next((kind for kind, pattern in kinds.items() if pattern.fullmatch(name)), "")


def _distances(model: Model, feed: int) -> Array:
    """Count the steps from a feed along values, into bodies and out of them, but not shapes."""
    graph = model.graph
    edges = graph.edges[graph.edges.data & ~graph.has(Trait.SHAPE)[graph.edges.dst]]
    arguments = np.flatnonzero(graph.of_kind(Kind.ARGUMENT))
    src = np.r_[edges.src, graph.calls.dst, graph.scope[arguments]]
    dst = np.r_[edges.dst, graph.calls.src, arguments]
    links = adjacency(graph.size, src, dst)
    return np.asarray(csgraph.dijkstra(links, indices=[feed], unweighted=True)[0])


def _origin(model: Model, tensor: Tensor) -> Tensor:
    graph = model.graph
    for _ in range(_MOST_HOPS):
        if graph.node_has(tensor.node, _KEEPS_VALUE):
            tensor = next(iter(graph.inputs(tensor.node)), tensor)
    return tensor


def _small_constant(model: Model, tensor: Tensor) -> Array | None:
    graph, source, tensor = model.graph, model.source, _origin(model, tensor)
    if not graph.node_has(tensor.node, Trait.CONSTANT):
        return None
    elements = source.output_type(graph, tensor).elements
    if elements is None or elements > _MOST_VALUES:
        return None
    return source.constant(graph, tensor.node)


def _rows(model: Model, table: Tensor) -> int | None:
    graph, source, table = model.graph, model.source, _origin(model, table)
    shape: object = source.output_type(graph, table).shape
    if not shape and graph.node_has(table.node, Trait.VARIABLE):  # A handle is a scalar.
        shape = source.attributes(graph, table.node).get("shape")
    return shape[0] if isinstance(shape, tuple | list) and shape else None
