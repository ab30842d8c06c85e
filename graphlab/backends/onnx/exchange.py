"""Handing a model to a runtime, and taking back what its optimizer made of it."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from onnx import GraphProto, ModelProto, NodeProto, ValueInfoProto

from graphlab.backends.content import Content
from graphlab.backends.onnx.containers import parse, serialize
from graphlab.backends.onnx.graph_reader import read_graph
from graphlab.backends.onnx.protos import lists_weights_as_inputs
from graphlab.backends.onnx.reader import stored_roots
from graphlab.backends.onnx.recognition import Syntax
from graphlab.backends.onnx.source import OnnxSource
from graphlab.backends.onnx.values import type_of_weight
from graphlab.backends.onnx.writer import Interface, ModelWriter
from graphlab.core.graph import Graph
from graphlab.core.model import Model
from graphlab.core.roots import Root, root_table
from graphlab.core.traits import Kind
from graphlab.support.errors import UsageError


class _NamingWriter(ModelWriter):
    def _write_node(self, node: NodeProto, row: int, depth: int) -> None:
        super()._write_node(node, row, depth)
        node.name = self.graph.name_of(row)


def export(model: Model, *, name_nodes: bool = False) -> tuple[bytes, Path | None]:
    """Return the model as it would be saved, and the folder in which all its external data is.

    With `name_nodes` each node has the name of its row, by which it is known when it comes back.
    """
    source = _source(model)
    message = source.rewrite(model, _NamingWriter) if name_nodes else source.message(model)
    return _serialized(model, message)


def export_to_time(model: Model) -> tuple[bytes, Path | None]:
    """Do as `export`, with each node called `#id#`.

    A runtime fuses by the types that a file states, so a model that is as read keeps its own.
    """
    source = _source(model)

    class Writer(ModelWriter):
        def write(self, interface: Interface) -> ModelProto:
            if source.is_as_read(model):
                stored = {info.name: info for info in source.payload.message.graph.output}
                fetches = [(stored.get(info.name, info), end) for info, end in interface.fetches]
                interface = Interface(interface.feeds, fetches, interface.kept)
            return super().write(interface)

        def _write_node(self, node: NodeProto, row: int, depth: int) -> None:
            super()._write_node(node, row, depth)
            node.name = f"#{row}#"

    return _serialized(model, source.rewrite(model, Writer))


def _serialized(model: Model, message: ModelProto) -> tuple[bytes, Path | None]:
    payload = _source(model).payload
    folder = payload.external.gather(message, f"{payload.label} is incomplete")
    return serialize(message, Syntax.BINARY, Path(model.name)), folder


def take_back(model: Model, data: bytes, align: Callable[[Graph, Graph], Graph]) -> Model:
    """Read an optimized export. `align` gives its nodes the ids that they have in `model`."""
    source = _source(model)
    label, external = source.payload.label, source.payload.external
    message = parse(Content(data, f"The optimized {label}", None), Syntax.BINARY)
    if lists_weights_as_inputs(message):
        _list_weights(
            message.graph, set(model.root_table["name"][model.root_table["role"] == "feed"])
        )
    payload = read_graph(message, {}, label, external)
    payload.scratch_weights = external.new_weights_in(message)
    payload = payload.renumbered(align(model.graph, payload.original))
    new_source = OnnxSource(payload, source.syntax, stored_roots(payload))
    roots = [
        _follow(Root(*row), model.graph, new_source)
        for row in model.root_table.itertuples(index=False)
    ]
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
