"""What inference returns."""

from collections.abc import Callable, Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np

from graphlab.core.graph import Tensor
from graphlab.core.meaning.dialect import Types
from graphlab.core.model import Model
from graphlab.core.traits import Kind


class Typing(NamedTuple):
    of: Types
    notes: tuple[str, ...] = ()  # Why less is known than could be.


def outputs_by_node(model: Model) -> Callable[[int], list[Tensor]]:
    """Of an unknown op, list the outputs up to the last one that is read."""
    graph, edges = model.graph, model.graph.edges
    read = np.zeros(graph.size, edges.src_port.dtype)
    np.maximum.at(read, edges.src, edges.src_port + 1)
    has_outputs = graph.of_kind(Kind.OP, Kind.INPUT, Kind.WEIGHT, Kind.ARGUMENT)

    def outputs(node: int) -> list[Tensor]:
        count = model.source.output_count(graph, node) if has_outputs[node] else 0
        return [Tensor(node, port) for port in range(read[node] if count is None else count)]

    return outputs


def all_tensors(model: Model) -> Iterator[Tensor]:
    """Yield every output, by id."""
    return chain.from_iterable(map(outputs_by_node(model), range(model.graph.size)))
