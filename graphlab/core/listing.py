"""A model as text, one line a node."""

from collections.abc import Iterator

import numpy as np

from graphlab.core.columns import Mask
from graphlab.core.graph import MAIN, Graph, Tensor
from graphlab.core.meaning.dialect import Types
from graphlab.core.source import Source
from graphlab.core.traits import Kind, Trait
from graphlab.core.walks import back_edges, dependencies, topological_rank
from graphlab.support.terminal import printable_lines

_MOST_VALUES = 8
_MOST_INPUTS = 8
_LONGEST_ATTRIBUTE = 40
_SAID_BY_TYPES = {"T", "N", "dtype", "shape", "value", "tensor_type", "op_version", "quantization"}


class Listing(str):
    """Text that a notebook shows as it is, without quotes."""

    def __repr__(self) -> str:
        return str(self)


def surroundings(graph: Graph, node: int, hops: int) -> Mask:
    """Select a node with its producers and its consumers, that many edges away."""
    edges, above, below = graph.edges, graph.mask([node]), graph.mask([node])
    for _ in range(min(hops, graph.size)):
        more = above | graph.producers(above[edges.dst]), below | graph.consumers(below[edges.src])
        if np.array_equal(more, (above, below)):
            break
        above, below = more
    return above | below


def list_nodes(graph: Graph, source: Source, type_of: Types, chosen: Mask, most: int) -> Listing:
    needs = dependencies(graph, graph.edges[~back_edges(graph)])
    order = np.argsort(topological_rank(graph.size, *needs), kind="stable")
    order = order[(chosen & ~graph.of_kind(Kind.FUNCTION))[order]]
    order = order[np.lexsort((graph.kind[order] == Kind.RESULT, graph.scope[order]))]
    lines, scope = [], MAIN
    for node in order[:most].tolist():
        if graph.scope[node] != scope:
            scope = int(graph.scope[node])
            lines.append(f"function {graph.name_of(scope)}:")
        indent = "" if scope == MAIN else "    "
        lines.append(indent + _line(graph, source, type_of, node))
    if len(order) > most:
        lines.append(f"... and {len(order) - most:,} more. Raise most=, or give a node.")
    return Listing(printable_lines(lines))


def _line(graph: Graph, source: Source, type_of: Types, node: int) -> str:
    edges = graph.edges[graph.edges.into(node)]
    inputs = [
        f"^{graph.name_of(src)}" if port < 0 else source.tensor_name(graph, Tensor(src, port))
        for src, port in zip(edges.src.tolist(), edges.src_port.tolist(), strict=True)
    ]
    if len(inputs) > _MOST_INPUTS:
        inputs[_MOST_INPUTS:] = [f"... {len(inputs) - _MOST_INPUTS:,} more"]
    if graph.kind[node] == Kind.RESULT:
        return f"return {', '.join(inputs)}"
    tensors = [Tensor(node, port) for port in range(source.output_count(graph, node) or 0)]
    outputs = [
        f"{source.tensor_name(graph, t)}: {type_of(t).for_people()}" for t in tensors[:_MOST_INPUTS]
    ]
    call = f"{graph.op[node]}({', '.join([*inputs, *_settings(graph, source, type_of, node)])})"
    device = f" on {graph.device[node]}" if graph.device[node] else ""
    return f"{', '.join(outputs) or graph.name_of(node)} = {call}{device}"


def _settings(graph: Graph, source: Source, type_of: Types, node: int) -> Iterator[str]:
    if graph.node_has(node, Trait.CONSTANT):
        elements = type_of(Tensor(node)).elements
        value = (
            source.constant(graph, node)
            if elements is not None and elements <= _MOST_VALUES
            else None
        )
        if value is not None:
            yield np.array2string(value, separator=", ", precision=4).replace("\n", "")[:80]
    elif graph.kind[node] == Kind.OP:
        for key, setting in source.attributes(graph, node).items():
            if key not in _SAID_BY_TYPES and not key.startswith("_"):
                text = " ".join(repr(setting).split())
                yield f"{key}={text if len(text) <= _LONGEST_ATTRIBUTE else '...'}"
