"""From an ONNX file to a graph, its roots and its source."""

from collections.abc import Mapping

import numpy as np
from onnx import ModelProto

from graphlab.backends.content import Content
from graphlab.backends.format import Reading
from graphlab.backends.onnx.external_data import ExternalData
from graphlab.backends.onnx.graph_reader import function_key, read_graph
from graphlab.backends.onnx.payload import Payload
from graphlab.backends.onnx.protos import domain_of, graphs_in, nodes_within, training_graphs
from graphlab.backends.onnx.recognition import Syntax
from graphlab.backends.onnx.source import OnnxSource
from graphlab.backends.onnx.writer import TRAINING_INFO
from graphlab.core.graph import MAIN
from graphlab.core.roots import Root
from graphlab.core.traits import Kind, Trait


def read_model(
    content: Content, message: ModelProto, raw_data: Mapping[int, memoryview], syntax: Syntax
) -> Reading:
    content.release()
    external = ExternalData(content.path and content.path.absolute().parent)
    payload = read_graph(message, raw_data, content.label, external)
    warnings = external.survey(message)
    roots = stored_roots(payload)
    source = OnnxSource(payload, syntax, roots)
    return Reading(payload.original, source, roots, warnings)


def stored_roots(payload: Payload) -> list[Root]:
    return _interface(payload) + _trained(payload) + _called_from_outside(payload)


def _interface(payload: Payload) -> list[Root]:
    graph, roots = payload.original, []
    for role, kind in (("feed", Kind.INPUT), ("fetch", Kind.RESULT)):
        rows = np.flatnonzero(graph.of_kind(kind) & (graph.scope == MAIN)).tolist()
        roots += [Root(graph.name_of(row), role, "graph", row, fed=role == "feed") for row in rows]
    return roots


def _trained(payload: Payload) -> list[Root]:
    """Return the tensors that the training graphs read or assign by name."""
    message, graph = payload.message, payload.original
    if not message.training_info:
        return []
    bindings = [
        binding
        for info in message.training_info
        for binding in (*info.initialization_binding, *info.update_binding)
    ]
    assigned = {binding.key for binding in bindings}
    named = assigned | {binding.value for binding in bindings}
    for outside in training_graphs(message):
        named.update(name for node in nodes_within(outside.node) for name in node.input)
    return [
        Root(name, "keep", TRAINING_INFO, row, port, fed=name in assigned, training=True)
        for row in np.flatnonzero(graph.scope == MAIN).tolist()
        for port, name in enumerate(payload.outputs[row])
        if name and name in named
    ]


def _called_from_outside(payload: Payload) -> list[Root]:
    """Return the functions that are called from graphs which have no rows."""
    message, graph = payload.message, payload.original
    outside = training_graphs(message)
    outside += [g for function in message.functions for _, g in graphs_in(function.attribute_proto)]
    called = {
        (domain_of(node.domain), node.op_type, node.overload)
        for body in outside
        for node in nodes_within(body.node)
    }
    functions = np.flatnonzero(graph.of_kind(Kind.FUNCTION) & ~graph.has(Trait.NESTED)).tolist()
    return [
        Root(graph.name_of(row), "keep", "functions", row)
        for row in functions
        if function_key(payload.records[row]) in called
    ]
