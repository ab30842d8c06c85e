"""`tensors`: the table of every tensor's type."""

import warnings
from collections.abc import Mapping
from typing import Any

import pandas as pd

from graphlab.backends.inference import all_tensors
from graphlab.core.columns import int32, text_column
from graphlab.core.graph import Tensor
from graphlab.core.model import Model
from graphlab.core.tables import names_or_blank
from graphlab.core.types import TensorType
from graphlab.measuring.measured_types import measure_types
from graphlab.support.arguments import takes
from graphlab.workloads.types import Shapes, infer_types


@takes("Model")
def tensors(
    model: Model,
    shapes: Shapes | None = None,
    *,
    measure: bool = False,
    inputs: Mapping[str, Any] | None = None,
) -> pd.DataFrame:
    """Return one row for each output of each node, bodies included, with its type and size.

    `basis` says how the shape is known: "declared" by the file or by you, "inferred", "measured"
    or "unknown". `attrs["notes"]` says why less is known than could be, as does a warning.

    Args:
        shapes: Sizes for inputs, by name, such as `{"x": (8, 224, 224, 3)}`.
        measure: Run the model once, for the main graph's shapes that inference leaves open.
        inputs: Values for that run. The others are made up.
    """
    graph, source, fed = model.graph, model.source, model.fed_tensors
    type_of, notes = infer_types(model, shapes)
    listed = list(all_tensors(model))
    types = [type_of(tensor).for_people() for tensor in listed]
    bases = [
        _basis(model, tensor, known, tensor in fed)
        for tensor, known in zip(listed, types, strict=True)
    ]
    if measure or inputs is not None:
        open_ones = [t for t, known in zip(listed, types, strict=True) if known.fixed_shape is None]
        measured = measure_types(model, open_ones, shapes, inputs)
        for row, tensor in enumerate(listed):
            if tensor in measured:
                types[row], bases[row] = measured[tensor].completed_by(types[row]), "measured"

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
    table.attrs["notes"] = list(notes)
    for note in notes:
        warnings.warn(note, stacklevel=3)
    return table


def _basis(model: Model, tensor: Tensor, known: TensorType, is_given: bool) -> str:
    if known.shape is None:
        return "unknown"
    stated = model.source.output_type(model.graph, tensor)
    return "declared" if is_given or stated.numbers == known.numbers else "inferred"
