"""Traits that keep the passes from harming what only a checker or another tool reads."""

from dataclasses import replace

import numpy as np

from graphlab.backends.onnx import quantization
from graphlab.backends.onnx.identity_types import cannot_be_inlined
from graphlab.backends.onnx.payload import Payload
from graphlab.core.traits import RUNS_FUNCTIONS, Trait


def protected(payload: Payload) -> Payload:
    graph, annotated = payload.original, quantization.annotated(payload)
    stays_whole = cannot_be_inlined(payload) | quantization.annotated_bodies(payload)
    stays_whole |= annotated & graph.has(RUNS_FUNCTIONS)
    traits = graph.traits.copy()
    traits[annotated | quantization.unshared(graph)] |= np.uint64(Trait.PINNED)
    traits[stays_whole] |= np.uint64(Trait.NO_INLINE)
    return replace(payload, original=replace(graph, traits=traits))
