"""What passes may have changed in memory, though not in value, and the writer must make up for.

A rewrite keeps a tensor's elements, but not its strides, nor the storage that it shares.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from graphlab import ops
from graphlab.backends.torch.op_table import TABLE
from graphlab.backends.torch.traits import RESHAPE, aliased_ports, is_contiguous
from graphlab.core.columns import NONE
from graphlab.core.graph import Graph, Tensor
from graphlab.core.traits import Kind

if TYPE_CHECKING:
    from graphlab.backends.torch.source import TorchSource

_MAY_COPY = {
    "aten.view.default": RESHAPE,
    "aten._unsafe_view.default": RESHAPE,
    "aten.view_as.default": "aten.reshape_as.default",
}


def unsafe_views(source: TorchSource, graph: Graph, order: Sequence[int]) -> dict[int, str]:
    """Find the views that could now fail on their input's strides, and ops that cannot."""
    original, moved, contiguous, unsafe = source.original, set[int](), set[int](), {}
    for row in order:
        op, inputs, origin = graph.op[row], graph.inputs(row), int(graph.origin[row])
        has_own_op = origin != NONE and op == original.op[origin]
        read = [Tensor(int(graph.origin[node]), port) for node, port in inputs]
        is_as_read = has_own_op and row not in graph.changes and read == original.inputs(origin)
        is_reshape = op in TABLE and issubclass(TABLE[op].meaning, ops.Reshape)
        is_settled = graph.kind[row] == Kind.OP and is_contiguous(op, source.arguments(graph, row))
        is_new_weight = graph.kind[row] == Kind.WEIGHT and not is_as_read
        if is_settled or is_new_weight or (is_reshape and inputs[0].node in contiguous):
            contiguous.add(row)
        if graph.kind[row] == Kind.INPUT or (is_settled and has_own_op):
            continue
        crosses_a_body = graph.kind[row] == Kind.ARGUMENT or graph.functions_of(row)
        if crosses_a_body or not is_as_read or any(node in moved for node, _ in inputs):
            moved.add(row)
            if op in _MAY_COPY and row not in contiguous:
                unsafe[row] = _MAY_COPY[op]
    return unsafe


def exposed_results(source: TorchSource, graph: Graph, results: Sequence[int]) -> set[int]:
    """Find the results of one body that need a copy.

    They have come to share storage with an input, a weight or one another, so that a write by the
    caller, or a buffer's update, would change both.
    """
    views = {row: _viewed(source, graph, row) for row in results}
    sharers = Counter(tensor for viewed in views.values() for tensor in viewed)
    exposed = set()
    for row, viewed in views.items():
        if any(sharers[t] > 1 or not _is_computed_in(graph, t.node, row) for t in viewed):
            before = _viewed(source, source.original, int(graph.origin[row]))
            if _outline(graph, viewed) != _outline(source.original, before):
                exposed.add(row)
    return exposed


def _is_computed_in(graph: Graph, node: int, result: int) -> bool:
    return bool(graph.kind[node] == Kind.OP and graph.scope[node] == graph.scope[result])


def _outline(graph: Graph, tensors: set[Tensor]) -> set[tuple[int, int, int]]:
    return {(int(graph.origin[node]), port, int(graph.kind[node])) for node, port in tensors}


def _viewed(source: TorchSource, graph: Graph, result: int) -> set[Tensor]:
    """Return what a result reads, and all of which that may be a view, back to its body's edge."""
    found, pending = set[Tensor](), graph.inputs(result)
    while pending:
        if (tensor := pending.pop()) not in found:
            found.add(tensor)
            if _is_computed_in(graph, node := tensor.node, result):
                inputs = graph.ports(node)
                ports = aliased_ports(graph.op[node], source.arguments(graph, node))
                pending += filter(None, (inputs[port] for port in ports))
    return found
