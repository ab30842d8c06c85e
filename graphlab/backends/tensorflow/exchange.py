"""Taking back what Grappler made of a model."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from graphlab.backends.tensorflow.document import Document
from graphlab.backends.tensorflow.graph_reader import read_graph, take_nodes
from graphlab.backends.tensorflow.meta_writer import repair
from graphlab.backends.tensorflow.schema import Message, shell
from graphlab.backends.tensorflow.source import TensorFlowSource
from graphlab.core.columns import NONE, int32
from graphlab.core.graph import Graph
from graphlab.core.model import Model


def take_back(model: Model, data: bytes, align: Callable[[Graph, Graph], Graph]) -> Model:
    """Read an optimized GraphDef. `align` gives its nodes the ids that they have in `model`."""
    source, graph_def = model.source, shell("GraphDef").FromString(data)
    assert isinstance(source, TensorFlowSource)
    nodes = take_nodes(graph_def, source.payload.label)
    read = read_graph(nodes, graph_def.library)
    graph = align(model.graph, read)
    document = _document(model, source, graph, graph_def)
    new_source = TensorFlowSource(document, nodes.payload, read, from_log=False)
    new_source.container = source.container
    return replace(model, graph=graph, source=new_source, well_formed=False)


def _document(model: Model, source: TensorFlowSource, graph: Graph, graph_def: Message) -> Document:
    """Put the new graph in the old container, which then names only what is left.

    The new source knows nothing of the nodes that are gone, so it could not repair this later.
    """
    document, meta, old = source.document, source.document.meta, model.graph
    origin = int32(np.r_[old.origin, np.full(graph.size - old.size, NONE)])
    survivors = replace(graph, origin=origin, changes=old.changes)
    if graph.alive[model.root_table["id"]].all():
        repair(meta, replace(model, graph=survivors), source.original, document.signature)
    meta.graph_def.CopyFrom(graph_def)
    if document.kind != "SavedModel":
        return replace(document, message=meta.graph_def if document.is_graph_def else meta)
    message = type(document.message)()
    message.CopyFrom(document.message)
    message.meta_graphs[document.index].CopyFrom(meta)
    return replace(document, message=message)
