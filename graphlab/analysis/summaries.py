"""A first look at a model."""

from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from typing import Any

import numpy as np
import pandas as pd

from graphlab.analysis.outputs import likely_outputs
from graphlab.core.devices import canonical_device
from graphlab.core.graph import MAIN, Tensor
from graphlab.core.meaning.draft import Draft
from graphlab.core.meaning.symbols import symbols_in
from graphlab.core.model import Model
from graphlab.core.roots import INFERRED
from graphlab.core.tables import records
from graphlab.core.traits import Kind, Trait
from graphlab.core.types import TensorType
from graphlab.costing.counts import find_parameters, total_of, variable_type
from graphlab.support.arguments import takes
from graphlab.support.errors import listing
from graphlab.support.terminal import printable_lines

_ROWS_SHOWN = 12
_MOST_TENSORS = 1000


@dataclass(frozen=True, eq=False, repr=False)
class Summary:
    """What a model holds. Counts include function bodies, and None is unknown."""

    name: str
    format: str
    container: str
    nodes: int
    function_nodes: int
    functions: int
    data_edges: int
    control_edges: int
    parameters: int | None  # Those that the fetches use, as in `gl.costs`.
    optimizer_slots: int | None  # Elements of moments and averages, which are no parameters.
    ops: pd.DataFrame
    inputs: pd.DataFrame
    outputs: pd.DataFrame  # The fetches.
    likely_outputs: list[str]  # Only where nobody names an output.
    devices: pd.DataFrame
    unknown_ops: list[str]
    problems: pd.DataFrame
    warnings: list[str]
    unused_parameters: int | None = 0  # In weights that the file holds, but no fetch uses.
    opset: int | None = None  # In a format that has one.
    sizes: Sequence[str] = ()  # The names that the file gives its inputs' open sizes.

    def to_dict(self) -> dict[str, Any]:
        """Return the summary as values that `json.dumps` takes."""
        return {
            key: records(value) if isinstance(value, pd.DataFrame) else value
            for key, value in vars(self).items()
        }

    def __repr__(self) -> str:
        parameters = "unknown" if self.parameters is None else f"{self.parameters:,}"
        if self.unused_parameters:
            parameters += f", and {self.unused_parameters:,} that no fetch uses"
        if self.optimizer_slots:
            parameters += f", and {self.optimizer_slots:,} in optimizer slots"
        nodes = f"{self.nodes:,}"
        if self.functions:
            nodes += f" ({self.function_nodes:,} in {self.functions:,} functions)"
        lines = [
            f"{self.name} ({self.container})",
            f"nodes: {nodes}",
            f"edges: {self.data_edges:,} data, {self.control_edges:,} control",
            f"parameters: {parameters}",
        ]
        if self.opset is not None:
            lines.append(f"opset: {self.opset}")
        if self.sizes:
            lines.append(f"sizes: {listing(self.sizes, most=_ROWS_SHOWN)}")
        for title in ("inputs", "outputs", "ops", "devices", "problems"):
            if len(table := getattr(self, title)):
                lines += ["", f"{title}:", *_aligned(table)]
        for title in ("likely_outputs", "unknown_ops", "warnings"):
            if items := getattr(self, title):
                lines += ["", f"{title.replace('_', ' ')}:", *(f"  {item}" for item in items)]
        return printable_lines(lines)

    def _repr_html_(self) -> str:
        return f"<pre>{escape(repr(self))}</pre>"


@takes("Model")
def summary(model: Model) -> Summary:
    """Return op counts, inputs, outputs, parameters, devices and structural problems."""
    graph, roots = model.graph, model.root_table
    ops = np.flatnonzero(graph.ops)
    fetches = roots[roots["role"] == "fetch"]
    named = fetches[(fetches["source"] != INFERRED) & ~fetches["training"]]
    devices = _counts("device", graph.device.map(canonical_device).take(ops))
    draft, slots = Draft(model), model.source.parameters_and_slots(graph)[1]
    draft.use_types(model.types.at_hand)
    parameters = find_parameters(draft)
    inputs = _tensors(model, roots[roots["role"] == "feed"])
    listed = (size for shape in inputs["shape"] for size in shape or ())
    sizes = (name for size in listed for name in sorted(symbols_in(size)))
    return Summary(
        name=model.name,
        format=model.format,
        container=model.source.container,
        nodes=len(ops),
        function_nodes=int((graph.scope[ops] != MAIN).sum()),
        functions=int(graph.of_kind(Kind.FUNCTION).sum()),
        data_edges=int(graph.edges.data.sum()),
        control_edges=int(graph.edges.control.sum()),
        parameters=parameters.total,
        optimizer_slots=total_of(
            variable_type(model, n).elements for n in np.flatnonzero(slots).tolist()
        ),
        ops=op_counts(model),
        inputs=inputs,
        outputs=_tensors(model, fetches),
        likely_outputs=[] if len(named) else likely_outputs(model),
        devices=devices if (devices["device"] != "").any() else devices[:0],
        unknown_ops=sorted(
            set(graph.op.take(np.flatnonzero(graph.has(Trait.UNKNOWN))).to_pylist())
        ),
        problems=model.problems.reset_index(drop=True),
        warnings=list(model.warnings),
        unused_parameters=parameters.unused,
        opset=model.source.dialect.opset,
        sizes=list(dict.fromkeys(sizes)),
    )


def op_counts(model: Model) -> pd.DataFrame:
    return _counts("op", model.graph.op.take(np.flatnonzero(model.graph.ops)))


def _tensors(model: Model, roots: pd.DataFrame) -> pd.DataFrame:
    """Describe roots. Past the first thousand, types are left unknown rather than decoded."""
    roots = roots.drop_duplicates("name")
    graph, first = model.graph, roots[:_MOST_TENSORS]
    types = [
        TensorType()
        if graph.kind[node] == Kind.FUNCTION
        else _with_size_names(model, Tensor(node, port))
        for node, port in zip(first["id"], first["port"], strict=True)
    ]
    types += [TensorType()] * (len(roots) - len(first))
    return pd.DataFrame(
        {
            "name": roots["name"].to_numpy(),
            "dtype": pd.Series([described.dtype for described in types], dtype=object),
            "shape": pd.Series([described.shape for described in types], dtype=object),
            "source": roots["source"].to_numpy(),
        }
    )


def _with_size_names(model: Model, tensor: Tensor) -> TensorType:
    stated = model.types.stated(tensor)
    if stated.fixed_shape is not None:
        return stated
    if model.graph.kind[tensor.node] == Kind.RESULT:
        tensor = next(iter(model.graph.inputs(tensor.node)), tensor)
    types = model.types if model.fed[tensor.node] else model.types.at_hand
    return stated.completed_by(types(tensor).for_people())


def _counts(column: str, values: Any) -> pd.DataFrame:
    counted = values.value_counts()
    table = pd.DataFrame(
        {column: counted.field(0).to_pandas(), "nodes": counted.field(1).to_numpy()}
    )
    return table.sort_values(["nodes", column], ascending=[False, True], ignore_index=True)


def _aligned(table: pd.DataFrame) -> list[str]:
    def cell(column: str, value: Any) -> str:
        if column == "shape" and value is not None:
            return str(TensorType("", value)).removeprefix("unknown")
        if value is None:
            return f"{column} unknown"
        if column == "device" and not value:
            return "(none)"
        return f"{value:,}" if isinstance(value, int) else str(value)

    rows = [[cell(*entry) for entry in record.items()] for record in records(table[:_ROWS_SHOWN])]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [
        "  "
        + "  ".join(text.ljust(width) for text, width in zip(row, widths, strict=True)).rstrip()
        for row in rows
    ]
    if len(table) > len(rows):
        lines.append(f"  and {len(table) - len(rows):,} more")
    return lines
