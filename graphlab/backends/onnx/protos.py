"""Walks over ONNX messages.

Loops go over a slice of a repeated field, since protobuf's own iterator is several times slower.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from google.protobuf.message import Message
from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, SparseTensorProto, TensorProto

from graphlab.support.limits import MAX_NESTING

Weight = TensorProto | SparseTensorProto

_GRAPHS = AttributeProto.GRAPHS
_WEIGHT_TYPES = (TensorProto.DESCRIPTOR, SparseTensorProto.DESCRIPTOR)
MAX_BODY_DEPTH = (MAX_NESTING - 7) // 3  # Three messages a body, and room for the innermost type.


def domain_of(name: str) -> str:
    return "" if name == "ai.onnx" else name


def opset_versions(message: ModelProto) -> dict[str, frozenset[int]]:
    """Return, by domain, every version that the model or one of its functions imports."""
    versions: dict[str, set[int]] = {}
    for imports in (message.opset_import, *(f.opset_import for f in message.functions)):
        for entry in imports:
            versions.setdefault(domain_of(entry.domain), set()).add(entry.version)
    return {domain: frozenset(found) for domain, found in versions.items()}


def lists_weights_as_inputs(message: ModelProto) -> bool:
    """Before IR version 4 every initializer had to be an input, so runtimes let none be fed."""
    return message.ir_version < 4


def graphs_in(attributes: Sequence[AttributeProto]) -> list[tuple[str, GraphProto]]:
    """Return the graphs by attribute name, which puts `else_branch` at 0 and `then_branch` at 1."""
    found = []
    for attribute in attributes[:]:
        if attribute.HasField("g"):
            found.append((str(attribute.name), attribute.g))
        elif attribute.type == _GRAPHS:
            found += [(str(attribute.name), graph) for graph in attribute.graphs]
    return found and sorted(found, key=lambda entry: entry[0])


def nodes_within(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    """Yield the nodes, and those of their bodies at any depth."""
    pending = [nodes]
    while pending:
        for node in pending.pop():
            yield node
            if node.attribute:
                pending += [graph.node for _, graph in graphs_in(node.attribute)]


def weights_of(graph: GraphProto) -> list[Weight]:
    return [*graph.initializer[:], *graph.sparse_initializer[:]]


def values_of(weight: Weight) -> TensorProto:
    """Return the tensor that has a weight's name and element type."""
    return weight if isinstance(weight, TensorProto) else weight.values


def training_graphs(message: ModelProto) -> list[GraphProto]:
    return [g for info in message.training_info for g in (info.initialization, info.algorithm)]


def stored_tensors(message: ModelProto) -> Iterator[TensorProto]:
    """Yield every tensor of a model, wherever it is kept."""
    graphs = [message.graph, *training_graphs(message)]
    weights: list[Weight] = []

    def visit(attributes: Iterable[AttributeProto]) -> None:
        for attribute in attributes:
            for field, value in attribute.ListFields():
                if (kind := field.message_type) is None:
                    continue
                values: Any = [value] if isinstance(value, Message) else value
                if kind is GraphProto.DESCRIPTOR:
                    graphs.extend(values)
                elif kind in _WEIGHT_TYPES:
                    weights.extend(values)

    for function in message.functions:
        visit(function.attribute_proto)
        visit(attribute for node in function.node[:] for attribute in node.attribute[:])
    for graph in graphs:  # Grows as bodies are found.
        weights += weights_of(graph)
        visit(attribute for node in graph.node[:] for attribute in node.attribute[:])
    for weight in weights:
        yield from [weight] if isinstance(weight, TensorProto) else [weight.values, weight.indices]
