"""Traits that keep the passes from harming what only a checker or another tool reads."""

from dataclasses import replace

import numpy as np

from graphlab.backends.onnx import ops, quantization
from graphlab.backends.onnx.payload import Payload
from graphlab.backends.onnx.values import type_string
from graphlab.core.columns import Mask
from graphlab.core.graph import Graph, Tensor
from graphlab.core.traits import RUNS_FUNCTIONS, Kind, Trait
from graphlab.core.walks import reach


def protected(payload: Payload) -> Payload:
    graph, annotated = payload.original, quantization.annotated(payload)
    stays_whole = cannot_be_inlined(payload) | quantization.annotated_bodies(payload)
    stays_whole |= annotated & graph.has(RUNS_FUNCTIONS)
    traits = graph.traits.copy()
    traits[annotated | quantization.unshared(graph)] |= np.uint64(Trait.PINNED)
    traits[stays_whole] |= np.uint64(Trait.NO_INLINE)
    return replace(payload, original=replace(graph, traits=traits))


# Values that Identity cannot hand on: sequences before opset 14, sequences of maps ever.


def cannot_be_inlined(payload: Payload) -> Mask:
    """Select the calls and branches that may return such a value.

    Inlining puts an Identity on each result. Files rarely declare the types of inner tensors, so
    the values are followed from where they are made, a node at a time and not by port.
    """
    graph, edges = payload.original, payload.original.edges
    candidates = graph.has(Trait.CALL | Trait.BRANCH)
    if not candidates.any():
        return candidates
    passes_on = graph.has(Trait.CALL | Trait.LOOP) | graph.of_kind(Kind.RESULT)
    flows = edges[passes_on[edges.dst]]
    results = np.flatnonzero(graph.of_kind(Kind.RESULT) & graph.inside(graph.alive))
    local = graph.of_kind(Kind.FUNCTION) & ~graph.has(Trait.NESTED)
    arguments = np.flatnonzero(graph.of_kind(Kind.ARGUMENT) & graph.inside(local))
    calls = graph.calls[local[graph.calls.src]]
    steps = [
        (flows.src, flows.dst),
        (results, graph.scope[results]),
        (graph.calls.src, graph.calls.dst),
        (calls.dst, calls.src),
        (graph.scope[arguments], arguments),
    ]
    ends = (np.concatenate(end) for end in zip(*steps, strict=True))
    return candidates & reach(_makers(graph, payload), *ends)


def _makers(graph: Graph, payload: Payload) -> Mask:
    """Select the rows that give such a value, by their op's schema or by a declared type."""
    allowed = ops.output_types("", "Identity", payload.opsets.get("", ops.FALLBACK_OPSET))

    def never_fits(label: str) -> bool:
        domain, op = ops.split_label(label)
        types = ops.output_types(domain, op, payload.opsets.get(domain))
        return bool(types) and types.isdisjoint(allowed)

    makers: Mask = graph.op.where(never_fits) & graph.ops
    has_no_schema = graph.of_kind(Kind.INPUT, Kind.ARGUMENT, Kind.RESULT)
    has_no_schema |= graph.has(Trait.UNKNOWN | Trait.CALL | Trait.BRANCH | Trait.LOOP)
    for row in np.flatnonzero(has_no_schema).tolist():
        for port in range(len(payload.outputs[row]) or 1):
            declared = payload.declared_type(graph, Tensor(row, port))
            if declared is not None and (name := type_string(declared)):
                makers[row] |= name not in allowed
    return makers
