"""Handing a TensorFlow graph, without its weights, to TensorFlow's shape functions."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from graphlab.core.graph import Tensor
from graphlab.core.model import Model
from graphlab.core.traits import Kind, Trait
from graphlab.core.types import UNKNOWN, TensorType
from graphlab.formats.tensorflow.source import TensorFlowSource
from graphlab.runtimes.child import call
from graphlab.runtimes.memory import within_memory
from graphlab.runtimes.tensorflow import TensorFlow, inferrer
from graphlab.shapes.result import Typing, all_tensors

_LARGEST_SHAPE_BYTES = 1024  # Shape functions read the values of small constants only.
_SECONDS, _SECONDS_A_NODE = 60, 0.02
_BYTES_A_NODE = 1 << 17


def infer(model: Model, fed: Mapping[Tensor, TensorType]) -> Typing:
    graph, source = model._graph, model._source
    assert isinstance(source, TensorFlowSource)
    declared: dict[int, list[TensorType]] = {}
    for tensor in all_tensors(model):
        declared.setdefault(tensor.node, []).append(model._types(tensor))
    if all(known.fixed_shape is not None for types in declared.values() for known in types):
        return Typing(model._types)
    TensorFlow.library.require("Inferring the others")

    records = {}
    asked = graph.ops & ~graph.has(Trait.UNKNOWN | Trait.PLACEHOLDER) & ~graph.mask(graph.calls.dst)
    for node in np.flatnonzero(asked).tolist():
        is_constant = graph.node_has(node, Trait.CONSTANT)
        if node not in declared or (is_constant and not _is_small(declared[node][0])):
            continue
        records[node] = source.payload.node(graph, node).SerializeToString()
    bodies = {}
    for loop in np.flatnonzero(graph.has(Trait.LOOP)).tolist():
        named = {graph.name_of(function): function for function in graph.functions_of(loop)}
        bodies[loop] = named.get(str(source.attributes(graph, loop).get("body")), graph.size)
    roots = np.flatnonzero(graph.of_kind(Kind.FUNCTION) & graph.mask(model._roots["id"])).tolist()

    timeout = _SECONDS + _SECONDS_A_NODE * graph.size
    memory = _BYTES_A_NODE * graph.size  # A shape function may try to compute a huge constant.
    job = replace(graph, changes={}), records, declared, bodies, fed, roots
    found = call(TensorFlow.library, timeout, within_memory, memory, inferrer.infer, *job)
    return Typing(lambda tensor: found.get(tensor, UNKNOWN))


def _is_small(known: TensorType) -> bool:
    return known.bytes is not None and known.bytes <= _LARGEST_SHAPE_BYTES
