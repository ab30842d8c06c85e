"""A SavedModel's endpoints, such as `loaded.serve`: which there were, and what each computes now.

TensorFlow writes a signature as a wrapper function that calls the endpoint's function and gives
keys to its arguments and results. The wrapper so tells which tensors the endpoint stands for.
"""

from typing import NamedTuple

import numpy as np

from graphlab.backends.tensorflow.meta_roots import DEFAULT_SIGNATURE, signature_names
from graphlab.backends.tensorflow.schema import Message
from graphlab.core.dataflow import Body
from graphlab.core.graph import Graph, Tensor
from graphlab.core.model import Model
from graphlab.core.traits import Kind, Trait

SIGNATURES = "signatures"


class Network(NamedTuple):
    """The part of the main graph between some tensors."""

    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]


class Signature(NamedTuple):
    name: str
    saved: Message  # Its SavedObject, which names the wrapper.
    network: Network  # In the order of the wrapper's arguments and results.
    callee: str | None  # The function that the wrapper only hands on to.
    callee_network: Network  # The same tensors, in that function's order.

    @property
    def wrapper(self) -> str:
        return str(self.saved.bare_concrete_function.concrete_function_name)


def children(objects: Message, parent: Message) -> dict[str, Message]:
    known = [child for child in parent.children if 0 <= child.node_id < len(objects.nodes)]
    return {child.local_name: objects.nodes[child.node_id] for child in known}


def functions_of(saved: Message) -> list[str]:
    """Return the traces of a SavedObject that is a function, and nothing for any other."""
    bare = saved.bare_concrete_function.concrete_function_name
    return [bare] if bare else list(saved.function.concrete_functions)


def trace_signatures(
    model: Model, original: Graph, objects: Message, meta: Message
) -> list[Signature] | None:
    """Match the repaired signatures with the old objects. None if a step changed an interface."""
    holder = children(objects, objects.nodes[0]).get(SIGNATURES)
    saved = {} if holder is None else children(objects, holder)
    rows = np.flatnonzero(original.of_kind(Kind.FUNCTION))
    bodies = original.bodies()
    body_of = dict(zip(original.names_of(rows), map(bodies.get, rows.tolist()), strict=True))
    traced = []
    # The default signature is an alias, so an endpoint rather follows the one of its own name.
    for name in sorted(signature_names(meta), key=DEFAULT_SIGNATURE.__eq__):
        if name not in saved:
            return None
        wrapper = saved[name].bare_concrete_function
        rows_of_body = body_of.get(wrapper.concrete_function_name)
        network = _network(model, meta.signature_def[name], list(wrapper.argument_keywords))
        if rows_of_body is None or network is None:
            return None
        body = Body.of(original, rows_of_body)
        if len(body.results) != len(network.outputs):
            return None
        traced.append(Signature(name, saved[name], network, *_callee(original, body, network)))
    return traced


def _network(model: Model, signature: Message, keywords: list[str]) -> Network | None:
    """Return a signature's tensors, if it still reads plain placeholders and ends in one node."""
    graph = model.graph
    if set(keywords) != set(signature.inputs):
        return None
    entries = [signature.inputs[key] for key in keywords]
    entries += [signature.outputs[key] for key in sorted(signature.outputs)]
    if not all(entry.name for entry in entries):  # Sparse or ragged.
        return None
    tensors = tuple(model.source.find_tensor(graph, entry.name) for entry in entries)
    inputs, outputs = tensors[: len(keywords)], tensors[len(keywords) :]
    if not outputs or outputs != tuple(Tensor(outputs[0].node, n) for n in range(len(outputs))):
        return None
    if any(graph.op[node] != "Placeholder" or node in graph.changes for node, _ in inputs):
        return None
    return Network(inputs, outputs)


def _callee(original: Graph, wrapper: Body, network: Network) -> tuple[str | None, Network]:
    returned = [_behind_identities(original, original.inputs(r)[0]) for r in wrapper.results]
    call = returned[0].node
    function = original.callees(call).get(0) if original.node_has(call, Trait.CALL) else None
    outputs = dict(zip(returned, network.outputs, strict=True))
    ports = [Tensor(call, port) for port in range(len(outputs))]
    if function is None or set(outputs) != set(ports):
        return None, network
    inputs = dict(zip(map(Tensor, wrapper.arguments), network.inputs, strict=False))
    handed = original.inputs(call)[: len(inputs)]  # The rest are captured variables.
    results = original.of_kind(Kind.RESULT) & (original.scope == function)
    if set(handed) != set(inputs) or results.sum() != len(ports):
        return None, network
    ordered = Network(tuple(inputs[t] for t in handed), tuple(outputs[t] for t in ports))
    return original.name_of(function), ordered


def _behind_identities(graph: Graph, tensor: Tensor) -> Tensor:
    seen = set()
    while graph.node_has(tensor.node, Trait.IDENTITY) and tensor not in seen:
        seen.add(tensor)
        tensor = next(iter(graph.inputs(tensor.node)), tensor)
    return tensor
