"""A piece of a TensorFlow graph or function, as a GraphDef of its own."""

from collections.abc import Sequence

import numpy as np

from graphlab.backends.tensorflow.payload import set_attributes
from graphlab.backends.tensorflow.schema import full
from graphlab.backends.tensorflow.source import TensorFlowSource
from graphlab.core.graph import Tensor
from graphlab.core.model import Model
from graphlab.core.pieces import Piece


def piece_graph(
    model: Model, piece: Piece, inputs: Sequence[str], outputs: Sequence[str], whole: bytes
) -> bytes:
    """Give the piece's inputs and outputs these names. `whole` is a GraphDef with its functions."""
    graph, source = model.graph, model.source
    assert isinstance(source, TensorFlowSource)
    graph_def = full("GraphDef").FromString(whole)
    graph_def.ClearField("node")
    graph_def.versions.producer = source.document.meta.graph_def.versions.producer
    fed = dict(zip(piece.inputs, inputs, strict=True))

    def spell(tensor: Tensor) -> str:
        return fed.get(tensor, f"node_{tensor.node}:{tensor.port}")

    def add(name: str, op: str, key: str, like: Tensor, reads: Sequence[str]) -> None:
        node = graph_def.node.add(name=name, op=op, input=reads)
        dtype = source.output_type(graph, like).dtype
        set_attributes(node, source.payload.signature(op), {key: dtype})

    for tensor, name in fed.items():
        add(name, "Placeholder", "dtype", tensor, [])
    for row in np.flatnonzero(piece.nodes).tolist():
        attributes = source.payload.node(graph, row).attr
        reads = list(map(spell, graph.inputs(row)))
        node = graph_def.node.add(name=f"node_{row}", op=graph.op[row], input=reads)
        for key in set(attributes) - {"_class", "_output_shapes"}:
            node.attr[key].CopyFrom(attributes[key])
    for tensor, name in zip(piece.outputs, outputs, strict=True):
        add(name, "Identity", "T", tensor, [spell(tensor)])
    return bytes(graph_def.SerializeToString())
