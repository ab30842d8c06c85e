"""Keeping the shapes that a saved file states true: TensorFlow believes them as it imports it."""

from dataclasses import replace

import numpy as np

from graphlab.backends.tensorflow.payload import Payload
from graphlab.backends.tensorflow.schema import Message
from graphlab.backends.tensorflow.values import decode_shape, encode_shape
from graphlab.core.editing.retyping import marked_retyped, stale_nodes
from graphlab.core.graph import Graph
from graphlab.core.model import Model
from graphlab.core.traits import RUNS_FUNCTIONS, Kind, Trait
from graphlab.core.types import TensorType


def with_stale_shapes_marked(model: Model, payload: Payload) -> Model:
    """A file with fixed inputs is not searched, since TensorFlow refuses one that is stale."""
    inputs = (model.source.declared_type(model.graph, fed) for fed in model.fed_tensors)
    if all(known.fixed_shape is not None for known in inputs):
        return model
    if not any(b"_output_shapes" in record for record in payload.records):
        return model
    graph = marked_retyped(model.graph, stale_nodes(model))
    return model if graph is model.graph else replace(model, graph=graph)


def forget_output_shapes(graph: Graph, row: int, node: Message) -> None:
    """A loop without `output_shapes` would claim its inputs' shapes, so these stay, as unknown."""
    node.attr.pop("_output_shapes", None)
    if graph.node_has(row, RUNS_FUNCTIONS) and "output_shapes" in node.attr:
        for shape in node.attr["output_shapes"].list.shape:
            _forget(shape)


def forget_argument_shape(function: Message, index: int) -> None:
    if index in function.arg_attr:
        function.arg_attr[index].attr.pop("_output_shapes", None)
    if "_input_shapes" in function.attr:
        for shape in function.attr["_input_shapes"].list.shape[index : index + 1]:
            _forget(shape)


def restate_interface(meta: Message, model: Model) -> None:
    """Write the signatures' shapes anew, if an input has a new one or an edit has changed any."""
    graph = model.graph
    stale = graph.has(Trait.RETYPED)
    resized = (n for n, change in graph.changes.items() if not change.complete)
    if not (stale.any() or any(graph.node_has(node, Trait.PLACEHOLDER) for node in resized)):
        return
    for signature in meta.signature_def.values():
        for info in (*signature.inputs.values(), *signature.outputs.values()):
            if info.name and info.dtype:
                tensor = model.source.find_tensor(graph, info.name)
                stated = TensorType(
                    shape=None if stale[tensor.node] else decode_shape(info.tensor_shape)
                )
                known = TensorType(shape=model.types.proved.of(tensor).numbers).completed_by(stated)
                info.tensor_shape.ParseFromString(encode_shape(known.numbers).SerializeToString())
    results = np.flatnonzero(stale & graph.of_kind(Kind.RESULT))
    functions = meta.object_graph_def.concrete_functions
    for name in set(graph.names_of(graph.scope[results])) & set(functions):
        _forget_in_structure(functions[name].output_signature)


def _forget_in_structure(value: Message) -> None:
    pending = [value]
    while pending:
        value = pending.pop()
        if value.HasField("tensor_spec_value"):
            _forget(value.tensor_spec_value.shape)
        pending += [*value.list_value.values, *value.tuple_value.values]
        pending += value.dict_value.fields.values()
        pending += [pair.value for pair in value.named_tuple_value.values]


def _forget(shape: Message) -> None:
    shape.Clear()
    shape.unknown_rank = True
