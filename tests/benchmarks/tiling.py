"""Graphs of any size: a training graph tiled under many name scopes, and a frozen network."""

import math

import numpy as np

import graphlab as gl
from graphlab.backends.tensorflow.payload import set_attributes
from graphlab.backends.tensorflow.registry import registry
from graphlab.backends.tensorflow.schema import full

SAMPLE = "dropout_checkpoint"
_WIDTH = 1024


def tiled(nodes, source=None):
    """Return a serialized MetaGraph of at least this many nodes, tiled from a .meta file."""
    tile = full("MetaGraphDef").FromString((source or gl.datasets.path(SAMPLE)).read_bytes())
    meta = full("MetaGraphDef")()
    meta.graph_def.versions.CopyFrom(tile.graph_def.versions)
    fetches = tile.collection_def["train_op"].node_list.value
    for index in range(math.ceil(nodes / len(tile.graph_def.node))):
        scope = f"tile_{index}/"
        for original in tile.graph_def.node:
            _rename(meta.graph_def.node.add(), original, scope)
        meta.collection_def["train_op"].node_list.value.extend(scope + name for name in fetches)
    return meta.SerializeToString()


def _rename(node, original, scope):
    node.CopyFrom(original)
    node.name = scope + node.name
    node.input[:] = [
        f"^{scope}{name[1:]}" if name[0] == "^" else scope + name for name in node.input
    ]
    if "_class" in node.attr:
        anchors = node.attr["_class"].list.s
        anchors[:] = [anchor.replace(b"loc:@", f"loc:@{scope}".encode()) for anchor in anchors]


def write_frozen(path, size):
    """Write a frozen network of about `size` bytes: a quarter embedding, the rest dense layers."""
    rng = np.random.default_rng(0)

    def node(name, op, *inputs, **attributes):
        graph = full("GraphDef")()
        made = graph.node.add(name=name, op=op, input=inputs)
        set_attributes(made, registry()[op], attributes)
        file.write(graph.SerializeToString())  # Concatenated GraphDefs are one GraphDef.
        return name

    def weight(name, rows):
        node(name, "Const", dtype="float32", value=rng.random((rows, _WIDTH), np.float32))
        return node(f"{name}/read", "Identity", name, T="float32")

    rows = size // (4 * _WIDTH)
    with path.open("wb") as file:
        ids = node("ids", "Placeholder", dtype="int32")
        table = weight("embedding", rows // 4)
        x = node("lookup", "Gather", table, ids, Tparams="float32", Tindices="int32")
        for layer in range(math.ceil(rows * 3 / 4 / _WIDTH)):
            kernel = weight(f"dense_{layer}/kernel", _WIDTH)
            x = node(f"dense_{layer}/MatMul", "MatMul", x, kernel, T="float32")
            x = node(f"dense_{layer}/Relu", "Relu", x, T="float32")
