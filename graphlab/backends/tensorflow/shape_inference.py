"""Handing a TensorFlow graph, without its weights, to TensorFlow's shape functions."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache

import numpy as np

from graphlab.backends.inference import Typing, all_tensors
from graphlab.backends.running.child import call
from graphlab.backends.running.memory import within_memory
from graphlab.backends.tensorflow.runtime import TensorFlow, inferrer
from graphlab.backends.tensorflow.runtime.session import VARIABLE_OPS
from graphlab.backends.tensorflow.source import TensorFlowSource
from graphlab.core.graph import Tensor
from graphlab.core.model import Model
from graphlab.core.traits import Kind, Trait
from graphlab.core.types import UNKNOWN, TensorType

_SECONDS, _SECONDS_A_NODE = 60, 0.02
_BYTES_A_NODE = 1 << 17


def infer(model: Model, fed: Mapping[Tensor, TensorType]) -> Typing:
    graph, source = model.graph, model.source
    assert isinstance(source, TensorFlowSource)
    alike = source.alike(graph).tolist()
    declared: dict[int, list[TensorType]] = {}
    for node, port in all_tensors(model):
        declared.setdefault(node, []).append(model.types(Tensor(alike[node], port)))
    _size_restored_tensors(model, declared)
    if all(known.fixed_shape is not None for types in declared.values() for known in types):
        return Typing(
            lambda tensor: (
                declared[tensor.node][tensor.port] if tensor.node in declared else UNKNOWN
            )
        )
    TensorFlow.library.require("Inferring the others")

    records = {}
    record_of = cache(lambda example: source.payload.node(graph, example).SerializeToString())
    asked = graph.ops & ~graph.has(Trait.UNKNOWN | Trait.PLACEHOLDER) & ~graph.mask(graph.calls.dst)
    for node in np.flatnonzero(asked).tolist():
        is_constant = graph.node_has(node, Trait.CONSTANT)
        if node not in declared or (is_constant and not _is_small(declared[node][0])):
            continue
        records[node] = record_of(alike[node])
    bodies = {}
    for loop in np.flatnonzero(graph.has(Trait.LOOP)).tolist():
        named = {graph.name_of(function): function for function in graph.functions_of(loop)}
        bodies[loop] = named.get(str(source.attributes(graph, loop).get("body")), graph.size)
    roots = np.flatnonzero(
        graph.of_kind(Kind.FUNCTION) & graph.mask(model.root_table["id"])
    ).tolist()

    is_one_run = any(known.shape is not None for known in fed.values())
    timeout = _SECONDS + _SECONDS_A_NODE * graph.size
    memory = _BYTES_A_NODE * graph.size  # A shape function may try to compute a huge constant.
    job = replace(graph, changes={}), records, declared, bodies, fed, None if is_one_run else roots
    found = call(TensorFlow.library, timeout, within_memory, memory, inferrer.infer, *job)
    return Typing(lambda tensor: found.get(tensor, UNKNOWN))


def _size_restored_tensors(model: Model, declared: dict[int, list[TensorType]]) -> None:
    """A saver's restore op does not say what it reads, but each tensor goes to a variable."""
    graph, source = model.graph, model.source
    assigns = graph.op.where(("Assign", "AssignVariableOp").__contains__) & graph.ops
    for assign in np.flatnonzero(
        assigns & (graph.count(graph.edges.dst[graph.edges.data]) == 2)
    ).tolist():
        variable, value = graph.inputs(assign)
        if graph.node_has(value.node, Trait.IDENTITY):
            value = next(iter(graph.inputs(value.node)), value)
        is_restored = graph.op[value.node] in ("RestoreV2", "RestoreSlice", "Restore")
        if is_restored and graph.op[variable.node] in VARIABLE_OPS:
            shape = source.attributes(graph, variable.node).get("shape")
            if shape == () and graph.op[variable.node] == "Variable":
                continue  # The oldest op writes a scalar and an unknown shape alike.
            is_checked = (
                source.attributes(graph, assign).get("validate_shape")
                or graph.op[assign] != "Assign"
            )
            types = declared[value.node]
            if isinstance(shape, tuple) and is_checked and value.port < len(types):
                types[value.port] = types[value.port].completed_by(TensorType(shape=shape))


def _is_small(known: TensorType) -> bool:
    return known.bytes is not None and known.bytes <= inferrer.LARGEST_SHAPE_BYTES
