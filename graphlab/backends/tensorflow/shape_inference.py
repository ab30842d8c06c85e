"""Handing a TensorFlow graph, without its weights, to TensorFlow's shape functions."""

from dataclasses import replace
from functools import cache

import numpy as np

from graphlab.backends.inference import outputs_by_node, runtime_missed
from graphlab.backends.running.child import RunError, call
from graphlab.backends.tensorflow.payload import Payload
from graphlab.backends.tensorflow.runtime import TensorFlow, inferrer
from graphlab.backends.tensorflow.runtime.session import VARIABLE_OPS
from graphlab.core.meaning.inferrer import Question
from graphlab.core.meaning.model_types import Typing
from graphlab.core.meaning.sweep import Swept, sweep
from graphlab.core.model import Model
from graphlab.core.traits import Kind, Trait
from graphlab.core.types import TensorType
from graphlab.support.errors import MissingExtraError

_SECONDS, _SECONDS_A_NODE = 60, 0.02
_BYTES_A_NODE = 1 << 17  # A shape function may try to compute a huge constant.


def infer(model: Model, payload: Payload, question: Question) -> Typing:
    graph, source = model.graph, model.source
    here, outputs = source.inferrer(graph, question), outputs_by_node(model)
    alike = np.where(graph.of_kind(Kind.ARGUMENT), np.arange(graph.size), source.alike(graph))
    examples, given_of = alike.tolist(), cache(here.given)
    given = {node: list(given_of(examples[node])) for node in np.flatnonzero(graph.alive).tolist()}
    for node in np.flatnonzero(graph.has(Trait.UNKNOWN)).tolist():
        read = source.output_type if question.trusts_file else source.declared_type
        given[node] = [read(graph, tensor) for tensor in outputs(node)]
    _size_restored_tensors(model, given)
    is_fixed = all(known.fixed_shape is not None for types in given.values() for known in types)
    if is_fixed and question.trusts_file:
        return Typing(Swept({t: given[node][t.port] for node in given for t in outputs(node)}))

    record_of = cache(lambda example: payload.node(graph, example).SerializeToString())
    asked = graph.ops & ~graph.has(Trait.UNKNOWN | Trait.PLACEHOLDER) & ~graph.mask(graph.calls.dst)
    records = {
        node: record_of(examples[node])
        for node in np.flatnonzero(asked).tolist()
        if given[node] and (not graph.node_has(node, Trait.CONSTANT) or _is_small(given[node][0]))
    }
    loops = np.flatnonzero(graph.has(Trait.LOOP)).tolist()
    bodies = {loop: here.carried(loop, 0)[0] for loop in loops}
    job = replace(graph, changes={}), question, records, given, bodies
    timeout, memory = _SECONDS + _SECONDS_A_NODE * graph.size, _BYTES_A_NODE * graph.size
    try:
        TensorFlow.library.require("Inferring the others")
        return Typing(call(TensorFlow.library, timeout, inferrer.infer, *job, most_bytes=memory))
    except (MissingExtraError, RunError) as error:
        return Typing(sweep(here), (runtime_missed(error),))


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
