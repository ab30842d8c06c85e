"""What PyTorch's two exporters tell of where a node came from."""

import re
from itertools import pairwise
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto

from graphlab.backends.onnx.payload import OnnxPayload
from graphlab.backends.onnx.protos import graphs_in
from graphlab.core.provenance import Stated, source_line
from graphlab.core.traits import Kind

_SCOPES, _STACK_TRACE = "pkg.torch.onnx.name_scopes", "pkg.torch.onnx.stack_trace"
_INNERMOST_MODULE = re.compile(r"'([^']*)', '[^']*'\]$")  # The last entry is the node itself.
_NO_MODULE = "_empty_nn_module_stack"
_PARAMETER = re.compile(r"(\w+(?:\.\w+)*)\.\w+")


def stated_provenance(payload: OnnxPayload) -> dict[int, Stated]:
    graph, found = payload.original, {}
    for row in np.flatnonzero(graph.ops).tolist():
        if stated := _of_node(payload.records[row]):
            found[row] = stated
    weights = np.flatnonzero(graph.of_kind(Kind.WEIGHT))
    for row, name in zip(weights.tolist(), graph.names_of(weights), strict=True):
        if parameter := _PARAMETER.fullmatch(name):
            found[row] = Stated(parameter[1])
    return found


def _of_node(node: NodeProto) -> Stated | None:
    metadata = {entry.key: entry.value for entry in node.metadata_props}
    if (module := _INNERMOST_MODULE.search(str(metadata.get(_SCOPES)))) is not None:
        source = source_line(str(metadata.get(_STACK_TRACE)))
        return None if module[1].startswith(_NO_MODULE) else Stated(module[1], source)
    if not str(node.name).startswith("/"):
        return None
    # TorchScript's exporter repeats a container's name, as in /layer1/layer1.0/conv1/Conv.
    levels = pairwise(node.name.split("/")[1:])
    return Stated(".".join(outer for outer, inner in levels if not inner.startswith(f"{outer}.")))


def strip_provenance(model: ModelProto) -> None:
    """Drop what exporters write on each node and tensor. The model's own metadata stays."""
    bodies: list[Any] = [model.graph, *model.functions]
    while bodies:
        body = bodies.pop()
        parts = [*body.node, *body.value_info]
        if hasattr(body, "initializer"):
            parts += [body, *body.input, *body.output, *body.initializer]
        for part in parts:
            kept = [entry for entry in part.metadata_props if not _is_exporters(entry.key)]
            if len(kept) < len(part.metadata_props):
                part.ClearField("metadata_props")
                part.metadata_props.extend(kept)
        for node in body.node:
            node.ClearField("doc_string")
            bodies += [graph for _, graph in graphs_in(node.attribute)]


def has_provenance(node: NodeProto) -> bool:
    return bool(node.doc_string) or any(_is_exporters(entry.key) for entry in node.metadata_props)


def _is_exporters(key: str) -> bool:
    return key == "namespace" or str(key).startswith("pkg.")
