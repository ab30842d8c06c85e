"""Handing a model to a runtime, and taking back what its optimizer made of it."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from pathlib import Path

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto, helper

from graphlab.backends.content import Content
from graphlab.backends.onnx.containers import parse, serialize
from graphlab.backends.onnx.external_data import outline_of
from graphlab.backends.onnx.opening import Syntax
from graphlab.backends.onnx.protos import lists_weights_as_inputs
from graphlab.backends.onnx.reader import read_graph
from graphlab.backends.onnx.source import OnnxSource
from graphlab.backends.onnx.values import type_of_weight
from graphlab.backends.onnx.writer import Interface, ModelWriter
from graphlab.core.graph import MAIN, Graph, Tensor
from graphlab.core.model import Model
from graphlab.core.pieces import Piece
from graphlab.core.roots import Root, root_table
from graphlab.core.traits import Kind
from graphlab.core.types import Array
from graphlab.support.errors import UsageError

Exported = tuple[bytes, Path | None]
"""A model, and the folder in which all its external data is."""


class _Writer(ModelWriter):
    """It lends large weights through files, so that no run has to copy them all again."""

    lends = True

    def node_name(self, row: int) -> str | None:
        return None

    def _write_node(self, node: NodeProto, row: int, depth: int) -> None:
        super()._write_node(node, row, depth)
        node.name = self.node_name(row) or node.name

    def _write_initializer(self, body: GraphProto, row: int, name: str) -> None:
        payload, outline = self.payload, TensorProto()
        data: Array | memoryview | None
        if (data := payload.made_value(self.graph, row)) is not None:
            outline = outline_of(data)
        elif (data := payload.data_apart(self.graph, row)) is not None:
            outline.CopyFrom(payload.outline(self.graph, row))  # type: ignore[arg-type]
        if self.lends and data is not None and payload.external.lend(outline, data):
            outline.name = name
            body.initializer.append(outline)
        else:
            super()._write_initializer(body, row, name)


class _NumberingWriter(_Writer):
    def node_name(self, row: int) -> str:
        return f"#{row}#"


def export(model: Model) -> Exported:
    """Return the model as it would be saved, apart from where its weights are."""
    source = _source(model)
    if not source.is_as_read(model):
        return _serialized(model, source.rewrite(model, _Writer))
    message = copy(source.payload.message)
    for position, data in source.payload.raw_data.items():
        if not source.payload.external.lend(weight := message.graph.initializer[position], data):
            weight.raw_data = bytes(data)
    return _serialized(model, message)


def export_to_optimize(model: Model) -> Exported:
    """Each node has the name of its row, by which it is known when it comes back."""

    class Writer(_Writer):
        lends = False

        def node_name(self, row: int) -> str:
            return self.graph.name_of(row)

    return _serialized(model, _source(model).rewrite(model, Writer))


def export_to_time(model: Model, *, may_lend: bool) -> Exported:
    """Each node is called `#id#`.

    A runtime fuses by the types that a file states, so a model that is as read keeps its own.
    """
    source = _source(model)

    class Writer(_NumberingWriter):
        lends = may_lend

        def write(self, interface: Interface) -> ModelProto:
            if source.is_as_read(model):
                stored = {info.name: info for info in source.payload.message.graph.output}
                fetches = [(stored.get(info.name, info), end) for info, end in interface.fetches]
                interface = Interface(interface.feeds, fetches, interface.kept)
            return super().write(interface)

    return _serialized(model, source.rewrite(model, Writer))


def export_watched(model: Model, watched: Mapping[str, Tensor]) -> Exported:
    """Return the model with more outputs, and with each node called `#id#`."""

    class Writer(_NumberingWriter):
        def write(self, interface: Interface) -> ModelProto:
            more = [(ValueInfoProto(name=name), tensor) for name, tensor in watched.items()]
            return super().write(interface._replace(fetches=[*interface.fetches, *more]))

    return _serialized(model, _source(model).rewrite(model, Writer))


def export_piece(
    model: Model,
    piece: Piece,
    inputs: Mapping[str, np.dtype],
    outputs: Sequence[str],
    *,
    may_lend: bool = True,
) -> Exported:
    """Return the piece as a model whose inputs and outputs have these names."""
    graph, alive = model.graph, piece.nodes | piece.bodies
    graph = replace(
        graph,
        scope=np.where(piece.nodes, MAIN, graph.scope),
        alive=alive,
        edges=graph.edges[alive[graph.edges.dst]],
        calls=graph.calls[alive[graph.calls.dst]],
    )

    class Writer(_Writer):
        lends = may_lend

        def _write_main(self, body: GraphProto, interface: Interface) -> None:
            """The nodes behind the inputs are left out, though edges still lead to them."""
            self._rows = {
                scope: [r for r in rows if alive[r]] for scope, rows in self._rows.items()
            }
            super()._write_main(body, interface)

    declared = []
    for (name, dtype), tensor in zip(inputs.items(), piece.inputs, strict=True):
        is_narrow = model.types.stated(tensor).dtype == "bfloat16"  # It is given as float32.
        code = TensorProto.BFLOAT16 if is_narrow else helper.np_dtype_to_tensor_dtype(dtype)
        declared.append(helper.make_tensor_value_info(name, code, None))
    interface = Interface(
        list(zip(declared, piece.inputs, strict=True)),
        [(ValueInfoProto(name=n), end) for n, end in zip(outputs, piece.outputs, strict=True)],
    )
    message = Writer(graph, _source(model).payload).write(interface)
    message.ClearField("training_info")
    message.graph.ClearField("value_info")  # Made-up values may have other sizes.
    return _serialized(model, message)


def _serialized(model: Model, message: ModelProto) -> Exported:
    payload = _source(model).payload
    folder = payload.external.gather(message, f"{payload.label} is incomplete")
    return serialize(message, Syntax.BINARY, Path(model.name)), folder


def take_back(model: Model, data: bytes, align: Callable[[Graph, Graph], Graph]) -> Model:
    """Read an optimized export. `align` gives its nodes the ids that they have in `model`."""
    source = _source(model)
    label, external = source.payload.label, source.payload.external
    message = parse(Content(data, f"The optimized {label}", None), Syntax.BINARY)
    if lists_weights_as_inputs(message):
        _list_weights(message.graph, set(model.tensors_in("feed")))
    payload = read_graph(message, {}, label, external)
    payload.scratch_weights = external.new_weights_in(message)
    payload = payload.renumbered(align(model.graph, payload.original))
    new_source = OnnxSource(payload, source.syntax)
    roots = [_follow(root, model.graph, new_source) for root in model.root_rows]
    return replace(
        model,
        # A copy, so that saving renames: an inlined body may reuse a name of the graph around it.
        graph=replace(payload.original),
        source=new_source,
        root_table=root_table(roots),
        well_formed=False,
    )


def annotated_tensors(model: Model) -> set[str]:
    """Return the tensors whose quantization annotation the model is saved with."""
    source = _source(model)
    if not source.payload.message.graph.quantization_annotation:
        return set()
    written = source.rewrite(model, ModelWriter)
    return {note.tensor_name for note in written.graph.quantization_annotation}


def _list_weights(graph: GraphProto, feeds: set[str]) -> None:
    """ONNX Runtime goes on listing the weights that it removed as inputs, and not its new ones."""
    inputs = [info for info in graph.input if info.name in feeds]
    inputs += [
        ValueInfoProto(name=weight.name, type=type_of_weight(weight))
        for weight in graph.initializer
        if weight.name not in feeds
    ]
    del graph.input[:]
    graph.input.extend(inputs)


def _follow(root: Root, old: Graph, source: OnnxSource) -> Root:
    """Move a root to the tensor that has its name now. One that is lost stays on its old row."""
    graph = source.payload.original
    is_boundary = old.kind[root.id] in (Kind.INPUT, Kind.RESULT, Kind.FUNCTION)
    if not (is_boundary and graph.alive[root.id]):
        with suppress(UsageError):
            node, port = source.find_tensor(graph, root.name)
            return root._replace(id=node, port=port)
    return root


def _source(model: Model) -> OnnxSource:
    assert isinstance(model.source, OnnxSource)
    return model.source
