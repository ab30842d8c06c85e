"""What the formats' inference shares."""

from collections.abc import Callable, Iterator
from itertools import chain

import numpy as np

from graphlab.core.graph import Tensor
from graphlab.core.model import Model
from graphlab.core.traits import Kind
from graphlab.support.errors import MissingExtraError
from graphlab.support.notes import Note, remark_of


def runtime_missed(error: Exception) -> Note:
    """Say why less is known than a format's runtime could tell."""
    start = "Shapes come only from the file and from the ops that graphlab knows"
    if isinstance(error, MissingExtraError):
        return Note("shapes_without_runtime", start + ". {error}", error=remark_of(error))
    return Note(
        "inference_failed", start + ", since inference failed: {error}.", error=remark_of(error)
    )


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
