"""Counting FLOPs and parameters by the rows of a format's op table. These are the parameters:

1. A weight is a variable, a constant with at least one axis, an input's stored default, or a fill
   of a stored shape, which stands for a weight in a file that was saved without them.
2. Its parameters are its elements, if they are fractions or stand for fractions. A packed weight
   has as many as it unpacks to.
3. Scales, zero points, an optimizer's slots and a variable's first value are settings. So, beside
   variables, is a constant that repeats one value, such as the zeros that a gradient starts from.
4. The model's parameters are those that its fetches use. The others are counted apart.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from graphlab import ops
from graphlab.core.columns import Ids, Mask, each_row
from graphlab.core.dataflow import COPIES_INPUT, HANDS_ON_INPUT, Body, first_argument_port
from graphlab.core.graph import MAIN, Graph, Tensor
from graphlab.core.meaning.dialect import BROKEN
from graphlab.core.meaning.draft import Draft
from graphlab.core.model import Model
from graphlab.core.traits import CONTROL_FLOW, RUNS_FUNCTIONS, Kind, Trait
from graphlab.core.types import Array, TensorType
from graphlab.core.walks import fan_in, reach
from graphlab.ops import Op
from graphlab.ops.counting import Formula, NotPlainError, OpenShapeError, Operands, Sizes
from graphlab.workloads.signatures import roots_of_one_run

_NO_FRACTIONS = {"int32", "int64", "uint32", "uint64", "bool", "string", "resource", "variant"}
_COMPUTES_NOTHING = (
    COPIES_INPUT
    | CONTROL_FLOW
    | Trait.IDENTITY_N
    | Trait.NO_OP
    | Trait.CONSTANT
    | Trait.PLACEHOLDER
    | Trait.OPTIONAL_INPUT
    | Trait.VARIABLE
    | Trait.VARIABLE_READ
    | Trait.SEND
    | Trait.RECEIVE
    | Trait.DEBUG_SINK
).value
_RUNS_FUNCTIONS = RUNS_FUNCTIONS.value


class _NodeOperands(Operands):
    def __init__(self, draft: Draft, node: int) -> None:
        self._draft, self._node = draft, node

    @cached_property
    def attributes(self) -> Mapping[str, Any]:
        return self._draft.source.attributes(self._draft.graph, self._node)

    @cached_property
    def inputs(self) -> Sequence[Tensor | None]:
        return self._draft.inputs(self._node)

    @cached_property
    def op(self) -> Op:
        node, dialect = self._draft.node(self._node), self._draft.source.dialect
        if dialect.is_left_to_call(node):
            raise NotPlainError
        return dialect.table[node.op].meaning(*dialect.table[node.op].fields(node, self._draft))

    def dtype(self, port: int) -> str | None:
        tensor = self.inputs[port]
        return None if tensor is None else self._draft.type(tensor).dtype

    def shape(self, tensor: Tensor | None) -> Sizes:
        if tensor is None:
            raise NotPlainError
        if (sizes := self._draft.type(tensor).fixed_shape) is None:
            raise OpenShapeError
        return sizes

    def value(self, tensor: Tensor) -> Array:
        if (value := self._draft.value(tensor)) is None:
            raise NotPlainError
        return value

    def output(self, port: int = 0) -> Sizes:
        return self.shape(Tensor(self._node, port))


def count_flops(draft: Draft, node: int) -> tuple[int | None, str]:
    """Return the count, or None and what is missing: a "formula" or a "shape".

    A call is free: its function's nodes have their own counts.
    """
    traits = draft.traits(node)
    if draft.graph.kind[node] != Kind.OP or traits & _RUNS_FUNCTIONS:
        return 0, ""
    if (row := draft.source.dialect.table.get(draft.op_name(node))) is None:
        return (0, "") if traits & _COMPUTES_NOTHING else (None, "formula")
    return apply_formula(row.flops, draft, node)


def apply_formula(formula: Formula, draft: Draft, node: int) -> tuple[int | None, str]:
    try:
        return formula(_NodeOperands(draft, node)), ""
    except OpenShapeError:
        return None, "shape"
    except BROKEN:
        return None, "formula"


class Parameters(NamedTuple):
    """Counts, of which None is unknown."""

    by_reader: dict[int, int | None]  # A weight counts at the first node that works with it.
    unused: int | None

    @property
    def total(self) -> int | None:
        return total_of(self.by_reader.values())


def find_parameters(draft: Draft, order: Sequence[int] | None = None) -> Parameters:
    """Count the parameters of a run that takes these nodes, or else all that the fetches need."""
    model, graph, dialect = draft.model, draft.graph, draft.source.dialect
    roots = roots_of_one_run(model)
    fetched = graph.mask(roots["id"][roots["role"] == "fetch"])
    if order is None:
        read = graph.edges[~model.fed[graph.edges.dst]]
        order = np.flatnonzero(fan_in(graph, fetched, read)).tolist()
    else:
        order = [*order, *_in_idle_loops(graph, order)]
    needed = graph.mask(order)
    is_weight, dequantizes = _weights(draft), dialect.select(graph, ops.Dequantize)
    behind, uses = _paths(draft, is_weight, dequantizes, fetched)

    place = np.full(graph.size, 2 * graph.size)
    place[list(order)] = np.arange(len(order))
    place[~graph.ops] += graph.size  # A body's result only hands a weight back.
    by_reader: dict[int, list[int | None]] = defaultdict(list)
    seen, tied = set[int](), draft.source.tied_weights(graph)
    for source, reader, port in sorted(uses, key=lambda use: place[use[1]]):
        row = dialect.table.get(graph.op[reader])
        declared = row.weights if row and source != reader else None
        pending = [(source, declared is not None)] if declared is None or port in declared else []
        while pending:
            node, is_quantized = pending.pop()
            if (node := tied.get(node, node)) in seen:
                continue
            seen.add(node)
            pending += [(before, is_quantized or dequantizes[node]) for before in behind[node]]
            if is_weight[node] and (unpacked := (declared or {}).get(port)):
                by_reader[reader].append(apply_formula(unpacked, draft, reader)[0])
            elif is_weight[node]:
                by_reader[reader].append(_elements(draft, node, is_quantized))

    is_read = graph.producers(graph.edges.data) & ~graph.has(Trait.VARIABLE)
    unread = {tied.get(n, n) for n in np.flatnonzero(is_weight & ~is_read).tolist()} - seen
    unused = [count for node in by_reader if not needed[node] for count in by_reader[node]]
    return Parameters(
        {node: total_of(counts) for node, counts in by_reader.items() if needed[node]},
        total_of([*unused, *(_elements(draft, node, is_quantized=False) for node in unread)]),
    )


def _in_idle_loops(graph: Graph, order: Sequence[int]) -> list[int]:
    """A loop that takes no turn still has its weights, unlike a branch that is not taken."""
    running = graph.mask(order)
    loops = graph.calls[(running & graph.has(Trait.LOOP))[graph.calls.dst]]
    idle = graph.mask(loops.src) & ~graph.mask(graph.scope[running & (graph.scope != MAIN)])
    nodes: list[int] = np.flatnonzero(fan_in(graph, idle) & ~running).tolist()
    return nodes


def _weights(draft: Draft) -> Mask:
    graph, edges = draft.graph, draft.graph.edges
    constants = graph.has(Trait.CONSTANT) & ~draft.model.fed
    variables, _ = draft.source.parameters_and_slots(graph)
    if variables.any():
        sizes = {n: draft.type(Tensor(n)) for n in np.flatnonzero(constants).tolist()}
        several = [n for n, known in sizes.items() if known.elements != 1]
        in_full = [n for n in several if draft.stored_bytes(n) == sizes[n].bytes]
        return variables | graph.mask(in_full)
    fills: Mask = draft.source.dialect.select(graph, ops.Fill) & (
        graph.count(edges.dst[edges.data]) == 1
    )
    fills &= graph.consumers(edges.data & constants[edges.src])
    return constants | fills | (graph.of_kind(Kind.INPUT) & graph.has(Trait.OPTIONAL_INPUT))


def _paths(
    draft: Draft, is_weight: Mask, dequantizes: Mask, fetched: Mask
) -> tuple[dict[int, list[int]], list[tuple[int, int, int]]]:
    """Return what is behind each node that hands on a weight, and uses: source, reader, port."""
    graph, dialect = draft.graph, draft.source.dialect
    reads = ~graph.has(RUNS_FUNCTIONS) & ~draft.model.fed
    edges = graph.edges[graph.edges.data & reads[graph.edges.dst]]
    from_first = graph.has(HANDS_ON_INPUT | Trait.OPTIONAL_INPUT) | dequantizes
    from_first |= dialect.select(graph, ops.View, ops.ReadVariable)
    hands_on = graph.has(Trait.IDENTITY_N | Trait.MERGE)[edges.dst]
    hands_on |= from_first[edges.dst] & (edges.dst_port == 0)
    given, arguments = _arguments(draft)
    src, dst = np.r_[edges.src[hands_on], given], np.r_[edges.dst[hands_on], arguments]
    carries = reach(is_weight, src, dst)

    behind: dict[int, list[int]] = defaultdict(list)
    for before, node in each_row(src[carries[src]], dst[carries[src]]):
        behind[node].append(before)
    ignores = dialect.select(graph, ops.Measure, ops.Assign, ops.IsInitialized)
    # A scale that a Quantize op works out is multiplied by the scales of the weights.
    found_scales = dialect.select(graph, ops.Quantize)[edges.src] & (edges.src_port > 0)
    ignores |= dialect.select(graph, ops.Mul) & graph.mask(edges.dst[found_scales])
    uses = edges[carries[edges.src] & ~hands_on & ~ignores[edges.dst]]
    return behind, [
        *each_row(uses.src, uses.dst, uses.dst_port),
        *((node, node, 0) for node in np.flatnonzero(fetched & carries).tolist()),
    ]


def _arguments(draft: Draft) -> Ids:
    """Return two rows: the nodes that callers give, and the arguments that they become."""
    graph, pairs = draft.graph, []
    calls = graph.calls[graph.has(RUNS_FUNCTIONS)[graph.calls.dst]]
    arguments = {f: Body.of(graph, rows).arguments for f, rows in graph.bodies().items()}
    for function, caller in each_row(calls.src, calls.dst):
        inputs = graph.ports(caller)[first_argument_port(graph, caller) :]
        pairs += [(x.node, a) for x, a in zip(inputs, arguments[function], strict=False) if x]
    return np.array(pairs, np.int32).reshape(-1, 2).T


def _elements(draft: Draft, weight: int, is_quantized: bool) -> int | None:
    known, is_variable = draft.type(Tensor(weight)), draft.graph.node_has(weight, Trait.VARIABLE)
    if is_variable and known.dtype == "resource":
        known = variable_type(draft.model, weight)
    if known.dtype in _NO_FRACTIONS and not (is_quantized or known.is_quantized):
        return 0
    return 0 if known.rank == 0 and not is_variable else known.elements


def variable_type(model: Model, handle: int) -> TensorType:
    """Return the type of the value behind a resource variable's handle."""
    stated = model.source.attributes(model.graph, handle)
    shape = stated.get("shape")
    sizes = tuple(shape) if isinstance(shape, tuple | list) else None
    return TensorType(str(stated.get("dtype")), sizes)


def total_of(counts: Iterable[int | None]) -> int | None:
    listed = list(counts)
    return None if None in listed else sum(filter(None, listed))
