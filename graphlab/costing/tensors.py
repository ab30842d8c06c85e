"""`tensors`: every tensor's type, as it is declared, inferred or measured."""

import warnings

import numpy as np
import pandas as pd

from graphlab.backends.inference import all_tensors
from graphlab.backends.registry import format_of
from graphlab.backends.running import node_times
from graphlab.backends.running.base import Inlet, Value
from graphlab.backends.running.child import RunError
from graphlab.backends.running.samples import Condensed
from graphlab.core.columns import each_row, int32, text_column
from graphlab.core.graph import Tensor
from graphlab.core.meaning.dialect import Types
from graphlab.core.model import Model
from graphlab.core.tables import names_or_blank
from graphlab.core.traits import Kind
from graphlab.core.types import TensorType
from graphlab.support.arguments import takes
from graphlab.support.errors import UsageError
from graphlab.support.notes import Note
from graphlab.workloads.calls import running
from graphlab.workloads.shapes import Shapes, infer_types
from graphlab.workloads.workload import Values, Workload


@takes("Model")
def tensors(
    model: Model,
    shapes: Shapes | None = None,
    *,
    measure: bool = False,
    inputs: Values | None = None,
) -> pd.DataFrame:
    """Return one row for each output of each node, bodies included, with its type and size.

    `basis` says how the shape is known: "declared" by the file or by you, "inferred", "measured"
    or "unknown". `attrs["notes"]` says why less is known than could be, as does a warning.

    Args:
        shapes: Sizes by input or by name, such as `{"x": (8, 224, 224, 3)}` or `{"batch": 8}`.
        measure: Run the model once, for the main graph's shapes that inference leaves open.
        inputs: Values for that run. The others are made up.
    """
    graph, source, fed = model.graph, model.source, model.fed_tensors
    workload = Workload(inputs, shapes)
    type_of, notes = infer_types(model, Workload(shapes=shapes).input_shapes(model))
    listed = list(all_tensors(model))
    types = [type_of(tensor).for_people() for tensor in listed]
    bases = [
        _basis(model, tensor, known, tensor in fed)
        for tensor, known in zip(listed, types, strict=True)
    ]
    if measure or inputs is not None:
        measured = measured_types(model, workload, type_of)
        for row, tensor in enumerate(listed):
            if tensor in measured:
                types[row], bases[row] = measured[tensor].for_people(), "measured"

    nodes = int32([tensor.node for tensor in listed])
    sizes = [known.bytes for known in types]
    table = pd.DataFrame(
        {
            "id": nodes.astype("int64"),
            "port": pd.array([tensor.port for tensor in listed], "int64"),
            "name": pd.array([source.tensor_name(graph, tensor) for tensor in listed], "str"),
            "function": text_column(names_or_blank(graph, graph.scope[nodes])),
            "op": text_column(graph.op.take(nodes)),
            "dtype": pd.array([known.dtype for known in types], "str"),
            "shape": pd.Series([known.shape for known in types], dtype=object),
            "bytes": pd.array([n if n is None or n < 2**63 else None for n in sizes], "Int64"),
            "basis": pd.array(bases, "str"),
        }
    )
    table.attrs = {"workload": workload.describe(), "notes": list(notes)}
    for note in notes:
        warnings.warn(note, stacklevel=3)
    return table


def _basis(model: Model, tensor: Tensor, known: TensorType, is_given: bool) -> str:
    if known.shape is None:
        return "unknown"
    stated = model.source.output_type(model.graph, tensor)
    return "declared" if is_given or stated.numbers == known.numbers else "inferred"


def measured_types(model: Model, workload: Workload, inferred: Types) -> dict[Tensor, TensorType]:
    """Run the model for the shapes that inference leaves open."""
    wanted = {tensor for tensor in all_tensors(model) if inferred(tensor).fixed_shape is None}
    seen = measure_shapes(model, workload, wanted)
    return {tensor: known.completed_by(inferred(tensor)) for tensor, known in seen.items()}


def measure_shapes(
    model: Model, workload: Workload, wanted: set[Tensor]
) -> dict[Tensor, TensorType]:
    """Return the shapes of those tensors that the run shows. One in a loop has what always held."""
    graph = model.graph
    inlets: dict[Tensor, Inlet] = {}
    edges = graph.edges[graph.edges.data & graph.of_kind(Kind.OP)[graph.edges.dst]]
    for src, src_port, dst, dst_port in each_row(*edges.columns):
        if (src, src_port) in wanted:
            inlets.setdefault(Tensor(src, src_port), Inlet(dst, dst_port))
    try:
        with running(model, workload) as (runtime, (calls, outputs)):
            seen = runtime.watch(model, calls, graph.mask([]), list(inlets.values())).values
    except RunError as error:
        template = "Cannot run {model}: {error}. Give it {option:shapes} or {option:inputs}."
        raise UsageError(Note("cannot_run", template, model=model.name, error=error)) from error

    values = [
        (inlet.source(graph), value) for some in seen for inlet in some for value in some[inlet]
    ]
    for name, fetch in model.tensors_in("fetch").items():
        tensor = graph.inputs(fetch.node)[0] if graph.kind[fetch.node] == Kind.RESULT else fetch
        values += [(tensor, some[name]) for some in outputs if name in some]
    found: dict[Tensor, TensorType] = {}
    for tensor, value in values:
        if tensor in wanted and (known := _type_of(value)).shape is not None:
            found[tensor] = found.get(tensor, known).either(known)
    return found


def measured_calls(model: Model, workload: Workload) -> dict[int, int]:
    """Return how often the runtime's profiler, if it has one, sees each node in a run."""
    try:
        with running(model, workload) as (runtime, (calls, _)):
            program = format_of(model).prepare_timing(runtime, model, calls, workload.engine)
            kernels = node_times.time_kernels(program, workload.timeout).kernels
    except RunError:  # The calls stay unknown, and the totals say so.
        return {}
    by_count = sorted(kernels, key=lambda kernel: kernel.calls)
    return {kernel.node: kernel.calls for kernel in by_count if kernel.node is not None}


def _type_of(value: Value) -> TensorType:
    if isinstance(value, Condensed):
        return TensorType(shape=tuple(value[0].tolist()))
    return TensorType(shape=value.shape if isinstance(value, np.ndarray) else None)
