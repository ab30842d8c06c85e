"""Models that exist only to be looked into: a piece alone, or a model with more outputs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto, helper

from graphlab.backends.onnx.containers import serialize
from graphlab.backends.onnx.recognition import Syntax
from graphlab.backends.onnx.source import OnnxSource
from graphlab.backends.onnx.writer import Interface, ModelWriter
from graphlab.core.graph import MAIN, Tensor
from graphlab.core.model import Model
from graphlab.core.pieces import Piece


def export_piece(
    model: Model, piece: Piece, inputs: Mapping[str, np.dtype], outputs: Sequence[str]
) -> tuple[bytes, Path | None]:
    """Return the piece as a model with these names, and the folder of its external data."""
    graph, alive = model.graph, piece.nodes | piece.bodies
    graph = replace(
        graph,
        scope=np.where(piece.nodes, MAIN, graph.scope),
        alive=alive,
        edges=graph.edges[alive[graph.edges.dst]],
        calls=graph.calls[alive[graph.calls.dst]],
    )
    declared = []
    for (name, dtype), tensor in zip(inputs.items(), piece.inputs, strict=True):
        is_narrow = model.types.stated(tensor).dtype == "bfloat16"  # It is given as float32.
        code = TensorProto.BFLOAT16 if is_narrow else helper.np_dtype_to_tensor_dtype(dtype)
        declared.append(helper.make_tensor_value_info(name, code, None))
    interface = Interface(
        list(zip(declared, piece.inputs, strict=True)),
        [(ValueInfoProto(name=n), end) for n, end in zip(outputs, piece.outputs, strict=True)],
    )
    writer = _PieceWriter(graph, _source(model).payload)
    message = writer.write(interface)
    message.ClearField("training_info")
    message.graph.ClearField("value_info")  # Made-up values may have other sizes.
    return _serialized(model, message)


def export_watched(model: Model, watched: Mapping[str, Tensor]) -> tuple[bytes, Path | None]:
    """Return the model with more outputs, and with each node called `#id#`."""

    class Writer(ModelWriter):
        def write(self, interface: Interface) -> ModelProto:
            more = [(ValueInfoProto(name=name), tensor) for name, tensor in watched.items()]
            return super().write(interface._replace(fetches=[*interface.fetches, *more]))

        def _write_node(self, node: NodeProto, row: int, depth: int) -> None:
            super()._write_node(node, row, depth)
            node.name = f"#{row}#"

    return _serialized(model, _source(model).rewrite(model, Writer))


class _PieceWriter(ModelWriter):
    """The nodes behind a piece's inputs are left out, though edges still lead to them."""

    def _write_main(self, body: GraphProto, interface: Interface) -> None:
        alive = self.graph.alive
        self._rows = {scope: [r for r in rows if alive[r]] for scope, rows in self._rows.items()}
        super()._write_main(body, interface)


def _serialized(model: Model, message: ModelProto) -> tuple[bytes, Path | None]:
    payload = _source(model).payload
    folder = payload.external.gather(message, f"{payload.label} is incomplete")
    return serialize(message, Syntax.BINARY, Path(model.name)), folder


def _source(model: Model) -> OnnxSource:
    assert isinstance(model.source, OnnxSource)
    return model.source
