"""The value of a predicate or a count, where the graph alone settles it."""

from typing import NamedTuple

import numpy as np

from graphlab import ops
from graphlab.core.dataflow import HANDS_ON_INPUT
from graphlab.core.graph import Tensor
from graphlab.core.meaning.draft import Draft
from graphlab.core.model import Model
from graphlab.core.traits import Trait
from graphlab.core.types import Array


class Traced(NamedTuple):
    origin: int  # Where the search ended: a constant, an input, or any other computation.
    value: Array | None  # Only for a single number that no feed can replace.


class KnownValues:
    def __init__(self, model: Model) -> None:
        self._graph, self._source, self._fed = model.graph, model.source, model.fed
        self._seen_through = model.source.dialect.select(
            model.graph, ops.Cast, ops.Not, ops.Squeeze
        )
        self._seen_through |= model.graph.has(HANDS_ON_INPUT)
        self._draft = Draft(model)
        self._traced: dict[int, Traced] = {}

    def of(self, tensor: Tensor) -> Traced:
        graph, node, chain = self._graph, tensor.node, []
        while node not in self._traced:
            inputs = graph.inputs(node) if self._seen_through[node] else []
            if self._fed[node] or not inputs or self._is_side_output(tensor):
                self._traced[node] = Traced(node, None if self._fed[node] else self._constant(node))
            else:
                chain.append(node)
                tensor = inputs[0]
                node = tensor.node
        traced = self._traced[node]
        for node in reversed(chain):
            value = None if traced.value is None else self._evaluate(node, traced.value)
            traced = self._traced[node] = Traced(traced.origin, value)
        return traced

    def _is_side_output(self, tensor: Tensor) -> bool:
        return tensor.port > 0 and not self._graph.node_has(tensor.node, Trait.SWITCH)

    def _constant(self, node: int) -> Array | None:
        graph = self._graph
        if not graph.node_has(node, Trait.CONSTANT):
            return None
        if any(size != 1 for size in self._source.output_type(graph, Tensor(node)).shape or ()):
            return None
        value = self._source.constant(graph, node)
        return (
            value if value is not None and value.size == 1 and value.dtype.kind in "biuf" else None
        )

    def _evaluate(self, node: int, value: Array) -> Array | None:
        graph = self._graph
        if graph.node_has(node, HANDS_ON_INPUT):
            return value
        meaning = self._source.dialect.table[graph.op[node]].meaning
        if meaning is ops.Not:
            return np.asarray(np.logical_not(value))
        if meaning is ops.Squeeze:
            squeeze = self._draft.op(node)
            if not isinstance(squeeze, ops.Squeeze):
                return None
            return value.reshape([1] * (value.ndim - len(squeeze.axes or value.shape)))
        result = self._source.output_type(graph, Tensor(node))
        if result.dtype == "bool":
            return value.astype(bool)
        # Runtimes disagree on casts that overflow, so only exact ones count as known.
        if result.dtype not in np.sctypeDict or not np.isfinite(value).all():
            return None
        with np.errstate(all="ignore"):
            cast = value.astype(result.dtype)
        return cast if cast.dtype.kind in "iuf" and cast == value else None
