"""The shapes that tensors have in one real run."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from graphlab.backends.running.base import Inlet, Value
from graphlab.backends.running.child import RunError
from graphlab.backends.running.samples import Condensed
from graphlab.core.graph import Tensor
from graphlab.core.model import Model
from graphlab.core.traits import Kind
from graphlab.core.types import TensorType
from graphlab.measuring.workload import workload
from graphlab.support.errors import UsageError
from graphlab.workloads.types import Shapes


def measure_types(
    model: Model,
    tensors: Sequence[Tensor],
    shapes: Shapes | None,
    inputs: Mapping[str, Any] | None,
    timeout: float = 60,
) -> dict[Tensor, TensorType]:
    """Return the shapes of those tensors that the run shows. One in a loop has what always held."""
    graph, wanted = model.graph, set(tensors)
    inlets: dict[Tensor, Inlet] = {}
    edges = graph.edges[graph.edges.data & graph.of_kind(Kind.OP)[graph.edges.dst]]
    for src, src_port, dst, dst_port in zip(*(c.tolist() for c in edges.columns), strict=True):
        if (src, src_port) in wanted:
            inlets.setdefault(Tensor(src, src_port), Inlet(dst, dst_port))
    try:
        with workload(model, shapes, inputs, timeout=timeout) as (runtime, calls, outputs):
            seen = runtime.watch(model, calls, graph.mask([]), list(inlets.values())).values
    except RunError as error:
        raise UsageError(
            f"Cannot run {model.name}: {error}. Give it shapes= or inputs=."
        ) from error

    values = [
        (inlet.source(graph), value) for some in seen for inlet in some for value in some[inlet]
    ]
    fetches = model.root_table[model.root_table["role"] == "fetch"]
    for name, node, port in zip(fetches["name"], fetches["id"], fetches["port"], strict=True):
        tensor = graph.inputs(node)[0] if graph.kind[node] == Kind.RESULT else Tensor(node, port)
        values += [(tensor, some[name]) for some in outputs if name in some]
    found: dict[Tensor, TensorType] = {}
    for tensor, value in values:
        if tensor in wanted and (known := _type_of(value)).shape is not None:
            found[tensor] = found.get(tensor, known).either(known)
    return found


def _type_of(value: Value) -> TensorType:
    if isinstance(value, Condensed):
        return TensorType(shape=tuple(value[0].tolist()))
    return TensorType(shape=value.shape if isinstance(value, np.ndarray) else None)
