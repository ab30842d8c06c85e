"""Writing a piece of a subgraph as a model of its own."""

from pathlib import Path

import numpy as np

from graphlab.backends.tflite.saving import _ModelWriter, pack
from graphlab.backends.tflite.source import TFLiteSource
from graphlab.backends.tflite.subgraph_writer import SubgraphWriter
from graphlab.core.graph import MAIN
from graphlab.core.model import Model
from graphlab.core.pieces import Piece
from graphlab.support.files import write_chunks


def save_piece(model: Model, piece: Piece, path: Path) -> list[int]:
    """Put the piece in the main graph's place. Returns the indices of its inputs, then outputs."""
    graph, source = model.graph, model.source
    assert isinstance(source, TFLiteSource)
    payload = source.payload
    whole = _ModelWriter(model, payload, source.original)
    table = whole.write()

    number = payload.main if piece.scope == MAIN else payload.site(graph, piece.scope).subgraph
    with_inputs = piece.nodes | graph.mask([node for node, _ in piece.inputs])
    writer = SubgraphWriter(graph, payload, whole.pools, number, np.flatnonzero(with_inputs))
    writer.rows = np.flatnonzero(piece.nodes)  # The others only lend their tensors.
    writer.write_operators()
    inputs, outputs = (list(map(writer.index, ends)) for ends in (piece.inputs, piece.outputs))
    table.subgraphs[0] = writer.finish(inputs, list(dict.fromkeys(outputs)))
    table.signatureDefs = table.metadata = None
    write_chunks(path, pack(table, whole.pools.compact(table), payload.document))
    return inputs + outputs
