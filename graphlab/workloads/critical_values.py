"""The numbers at which a model's behaviour turns, found in its own constants."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import scipy

from graphlab import ops
from graphlab.core.columns import Ids, Mask
from graphlab.core.graph import Tensor
from graphlab.core.model import Model
from graphlab.core.traits import Kind, Trait
from graphlab.core.types import Array, numpy_dtype
from graphlab.core.walks import adjacency, reach

_COMPARISONS = (ops.Less, ops.LessEqual, ops.Greater, ops.GreaterEqual, ops.Maximum, ops.Minimum)
_POLES = (ops.Sqrt, ops.Rsqrt, ops.Log, ops.Reciprocal, ops.Normalization)
_MOST_READERS = 100
_STEEPEST = 2
_MOST_VALUES = 8  # A constant with more is a weight.
_MOST_HOPS, _MOST_STEPS_BACK = 3, 8
_WHOLE_NUMBERS = {"float16": 2**11, "bfloat16": 2**8, "float32": 2**24}  # How far each holds all.

_Undo: TypeAlias = Callable[[float, float, int], float]
"""From an op's result, its constant operand and that operand's port, to the other operand."""
_UNDO: dict[type[ops.Op], _Undo] = {
    ops.Add: lambda result, constant, _: result - constant,
    ops.Sub: lambda result, constant, port: result + constant if port else constant - result,
    ops.Mul: lambda result, constant, _: result / constant,
    ops.Div: lambda result, constant, port: result * constant if port else result,
}


class CriticalValue(NamedTuple):
    """What values or sizes are held against.

    That is a "threshold", a "match", a table's "rows", a "pole" at zero, a dtype's "limit", or the
    "steps" of rounding.
    """

    kind: str
    number: float = 0


def of_all(by_model: Sequence[Sequence[CriticalValue]]) -> list[CriticalValue]:
    """Join those of several forms of a model. Limits and steps count only if one lacks them."""
    return [
        mark
        for marks in by_model
        for mark in marks
        if mark.kind not in ("limit", "steps") or not all(mark in others for others in by_model)
    ]


class CriticalValues:
    """Answers for any number of one model's tensors."""

    def __init__(self, model: Model) -> None:
        self._model, self._graph = model, model.graph
        self._found: dict[tuple[int, int], list[CriticalValue]] = {}

    def of_values(self, node: int) -> list[CriticalValue]:
        """Return what the values that follow from a node are held against, nearest first."""
        if not self._turning.any():
            return []
        order, parents = scipy.sparse.csgraph.breadth_first_order(self._value_links, node)
        follows = self._graph.mask(order)
        found = []
        for reader in order[self._turning[order]][:_MOST_READERS].tolist():
            for port, tensor in enumerate(self._graph.inputs(reader)):
                if reader != node and (not follows[tensor.node] or port == 0):
                    found += [self._traced(m, reader, parents) for m in self._at(reader, port)]
            found += [self._traced(m, reader, parents) for m in self._in_attributes(reader)]
        return list(dict.fromkeys(found))

    def _traced(self, mark: CriticalValue, reader: int, parents: Ids) -> CriticalValue:
        """Undo the scales and offsets on the way to a reader: `x / 255 > 2` turns at 510."""
        if mark.kind not in ("threshold", "match"):
            return mark
        number, node = mark.number, int(parents[reader])
        for _ in range(_MOST_STEPS_BACK):
            if parents[node] < 0:
                return mark._replace(number=number)
            if not self._by_element[node]:
                break
            number, node = self._undone(number, node), int(parents[node])
        return mark

    def _undone(self, result: float, node: int) -> float:
        undo = next((undo for mask, undo in self._undoings if mask[node]), None)
        for port, operand in enumerate(self._graph.inputs(node) if undo else ()):
            value = self._small_constant(self._origin(operand))
            if undo and value is not None and value.size and value.flat[0]:
                return float(undo(result, float(value.flat[0]), port))
        return result

    def sets_a_size(self, node: int) -> bool:
        """Tell whether a node's values decide how large a tensor is, or how long a loop runs."""
        return bool(self._size_setters[node])

    @cached_property
    def of_sizes(self) -> set[CriticalValue]:
        """What open sizes are compared with, or cut off at."""
        graph, (src, dst) = self._graph, self._flow
        varies = reach(self._model.in_role("feed"), graph.edges.src, graph.edges.dst)
        varies |= graph.of_kind(Kind.ARGUMENT)
        measured = self._select(ops.Measure) & reach(varies, graph.edges.src, graph.edges.dst)
        arithmetic = ~self._select(ops.Reshape, ops.Expand, ops.Fill, ops.Layer)[dst]
        readers = reach(measured, src[arithmetic], dst[arithmetic]) & self._turning
        readers |= self._select(ops.Slice) & varies
        return {
            value._replace(number=abs(int(value.number)))
            for reader in np.flatnonzero(readers).tolist()
            for port in range(len(graph.inputs(reader)))
            for value in self._at(reader, port)
            if value.kind in ("threshold", "match") and value.number % 1 == 0
        }

    def _at(self, reader: int, port: int) -> list[CriticalValue]:
        if (reader, port) not in self._found:
            self._found[reader, port] = list(self._find(reader, port))
        return self._found[reader, port]

    def _find(self, reader: int, port: int) -> Iterator[CriticalValue]:
        graph, source = self._graph, self._model.source
        operand = self._origin(graph.inputs(reader)[port])
        if self._poles[reader]:
            yield CriticalValue("pole")
        elif self._floors[reader]:
            yield CriticalValue("steps")
        elif reader in self._bends:
            yield from (CriticalValue("threshold", number) for number in self._bends[reader])
        elif self._lookups[reader]:
            if port < 2 and (rows := self._rows(operand)):
                yield CriticalValue("rows", rows)
        elif self._casts[reader]:
            name = source.output_type(graph, Tensor(reader)).dtype
            if name in _WHOLE_NUMBERS:
                yield CriticalValue("limit", _WHOLE_NUMBERS[name])
            elif (dtype := numpy_dtype(name)) is not None and dtype.kind in "iu":
                kinds = {1: ("threshold", "limit"), 2: ("threshold", "limit"), 4: ("limit",)}
                for kind in kinds.get(dtype.itemsize, ()):
                    yield CriticalValue(kind, np.iinfo(dtype).max)
        elif (value := self._small_constant(operand)) is not None:
            kind = "match" if self._matches[reader] else "threshold"
            yield from (
                CriticalValue(kind, n) for n in np.unique(value[np.isfinite(value)]).tolist()
            )

    def _in_attributes(self, reader: int) -> list[CriticalValue]:
        """PyTorch's `x > 2` has no constant, and nor has ONNX's older Clip."""
        if not self._compares[reader]:
            return []
        kind = "match" if self._matches[reader] else "threshold"
        values = self._model.source.attributes(self._graph, reader).values()
        numbers = (n for n in values if isinstance(n, int | float) and not isinstance(n, bool))
        return [CriticalValue(kind, number) for number in numbers if math.isfinite(number)]

    def _origin(self, tensor: Tensor) -> Tensor:
        for _ in range(_MOST_HOPS):
            if self._keeps_value[tensor.node]:
                tensor = next(iter(self._graph.inputs(tensor.node)), tensor)
        return tensor

    def _small_constant(self, tensor: Tensor) -> Array | None:
        graph, source = self._graph, self._model.source
        if not graph.node_has(tensor.node, Trait.CONSTANT):
            return None
        elements = source.output_type(graph, tensor).elements
        if elements is None or elements > _MOST_VALUES:
            return None
        value = source.constant(graph, tensor.node)
        return value if value is not None and value.dtype.kind in "iuf" else None

    def _rows(self, table: Tensor) -> int | None:
        graph, source = self._graph, self._model.source
        shape: object = source.output_type(graph, table).shape
        if graph.node_has(table.node, Trait.VARIABLE):  # A handle is a scalar.
            shape = shape or source.attributes(graph, table.node).get("shape")
        elif not (
            graph.node_has(table.node, Trait.CONSTANT) or graph.kind[table.node] == Kind.WEIGHT
        ):
            return None
        return shape[0] if isinstance(shape, Sequence) and shape else None

    def _select(self, *kinds: type[ops.Op]) -> Mask:
        return self._model.source.dialect.select(self._graph, *kinds)

    @cached_property
    def _by_element(self) -> Mask:
        return self._keeps_value | self._select(ops.Elementwise, ops.Movement, ops.Reduce)

    @cached_property
    def _undoings(self) -> list[tuple[Mask, _Undo]]:
        return [(self._select(kind), undo) for kind, undo in _UNDO.items()]

    @cached_property
    def _poles(self) -> Mask:
        return self._select(*_POLES)

    @cached_property
    def _floors(self) -> Mask:
        return self._select(ops.Floor)

    @cached_property
    def _bends(self) -> dict[int, list[float]]:
        """By activation: those of its attributes that are too large to be a slope."""
        nodes = np.flatnonzero(self._select(ops.Activation) & ~self._select(ops.Unary)).tolist()
        settings = {n: self._model.source.attributes(self._graph, n).values() for n in nodes}
        found = {
            node: [n for n in values if isinstance(n, float) and _STEEPEST < abs(n) < np.inf]
            for node, values in settings.items()
        }
        return {node: numbers for node, numbers in found.items() if numbers}

    @cached_property
    def _lookups(self) -> Mask:
        return self._select(ops.Lookup) & ~self._select(ops.Slice)

    @cached_property
    def _casts(self) -> Mask:
        return self._select(ops.Cast)

    @cached_property
    def _matches(self) -> Mask:
        return self._select(ops.Equal, ops.NotEqual)

    @cached_property
    def _keeps_value(self) -> Mask:
        copies = self._graph.has(Trait.IDENTITY | Trait.ENTER | Trait.VARIABLE_READ)
        return copies | self._select(ops.Cast, ops.Squeeze, ops.Dequantize)

    @cached_property
    def _compares(self) -> Mask:
        return self._select(*_COMPARISONS, ops.Bounded) | self._matches

    @cached_property
    def _turning(self) -> Mask:
        bends = self._floors | self._graph.mask(list(self._bends))
        others = self._compares | self._poles | self._lookups | self._casts
        return (bends | others) & self._graph.ops

    @cached_property
    def _flow(self) -> tuple[Ids, Ids]:
        return value_flow(self._model)

    @cached_property
    def _value_links(self) -> Any:
        """What a table hands out has nothing of the index's size."""
        src, dst = self._flow
        onward = ~self._lookups[src]
        tables = [n for n in np.flatnonzero(self._lookups).tolist() if self._reads_table(n)]
        onward |= ~self._graph.mask(tables)[src]
        return adjacency(self._graph.size, src[onward], dst[onward])

    def _reads_table(self, lookup: int) -> bool:
        return any(self._at(lookup, port) for port in range(len(self._graph.inputs(lookup)[:1])))

    @cached_property
    def _size_setters(self) -> Mask:
        graph, edges = self._graph, self._graph.edges
        first = self._select(ops.Range, ops.Fill, ops.RandomUniform) | graph.has(Trait.LOOP)
        later = self._select(ops.Range, ops.Expand, ops.Tile, ops.Pad)
        sets = np.where(edges.dst_port == 0, first[edges.dst], later[edges.dst]) & edges.data
        src, dst = self._flow
        return reach(graph.producers(sets), dst, src)


def limiters(model: Model) -> Mask:
    """Select the ops that act otherwise past some number, which their inputs may never reach."""
    select, graph = model.source.dialect.select, model.graph
    bends = select(graph, ops.Activation) & ~select(graph, ops.Unary)
    return (bends | select(graph, *_COMPARISONS, ops.Bounded)) & follows_from_inputs(model)


def value_flow(model: Model) -> tuple[Ids, Ids]:
    """Return the links along which values travel, into bodies and out of them. Shapes are none."""
    graph = model.graph
    measures = model.source.dialect.select(graph, ops.Measure)
    edges = graph.edges[graph.edges.data & ~measures[graph.edges.dst]]
    arguments = np.flatnonzero(graph.of_kind(Kind.ARGUMENT))
    return (
        np.r_[edges.src, graph.calls.dst, graph.scope[arguments]],
        np.r_[edges.dst, graph.calls.src, arguments],
    )


def follows_from_inputs(model: Model) -> Mask:
    """Select the nodes whose values depend on those of an input."""
    return reach(model.in_role("feed"), *value_flow(model))
