"""What inference returns."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from graphlab.core.graph import Tensor
from graphlab.core.meaning.dialect import Types
from graphlab.core.model import Model
from graphlab.core.traits import Kind


class Typing(NamedTuple):
    of: Types
    notes: tuple[str, ...] = ()  # Why less is known than could be.


def all_tensors(model: Model) -> Iterator[Tensor]:
    """Yield every output, by id. Of an unknown op, those up to the last one that is read."""
    graph, edges = model._graph, model._graph.edges
    read = np.zeros(graph.size, np.int64)
    np.maximum.at(read, edges.src, edges.src_port + 1)
    rows = graph.of_kind(Kind.OP, Kind.INPUT, Kind.WEIGHT, Kind.ARGUMENT)
    for node in np.flatnonzero(rows).tolist():
        count = model._source.output_count(graph, node)
        for port in range(read[node] if count is None else count):
            yield Tensor(node, port)
