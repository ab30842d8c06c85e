"""A TFLite file states every shape, but for one input size, and even where the data decides it."""

import tempfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from graphlab.backends.inference import Typing, all_tensors
from graphlab.backends.running.child import RunError, call
from graphlab.backends.tflite.runtime import LiteRT, shapes
from graphlab.backends.tflite.saving import save_with_indices
from graphlab.backends.tflite.source import TFLiteSource
from graphlab.core.graph import MAIN, Tensor
from graphlab.core.model import Model
from graphlab.core.traits import Kind, Trait
from graphlab.core.types import TensorType

_SECONDS = 60


def infer(model: Model, fed: Mapping[Tensor, TensorType]) -> Typing:
    """Ask LiteRT, once all input sizes are given. It cannot carry a size that is open."""
    graph, source, stated = model.graph, model.source, model.types
    assert isinstance(source, TFLiteSource)
    rows = np.flatnonzero(graph.of_kind(Kind.INPUT)).tolist()
    inputs = {t: fed.get(t, stated(t)).completed_by(stated(t)) for t in map(Tensor, rows)}
    is_resized = any(known.contradicts(stated(tensor)) for tensor, known in inputs.items())
    prepared: dict[Tensor, tuple[int, ...]] = {}
    notes: tuple[str, ...] = ()
    if all(known.fixed_shape is not None for known in inputs.values()):
        try:
            prepared = _prepare(model, source, inputs)
        except RunError as error:
            notes = (f"LiteRT could not work out the shapes: {error}.",)

    def type_of(tensor: Tensor) -> TensorType:
        known = inputs.get(tensor) or stated(tensor)
        if tensor in prepared:
            return known.with_shape(prepared[tensor])
        is_left_open = bool(prepared) and graph.scope[tensor.node] == MAIN
        is_computed = not (tensor in inputs or graph.node_has(tensor.node, Trait.CONSTANT))
        has_signature = known.fixed_shape is None  # The converter marked what can vary.
        if is_computed and (is_resized or (is_left_open and not has_signature)):
            return known.with_shape((None,) * len(known.shape) if known.shape else None)
        return known

    return Typing(type_of, notes)


def _prepare(
    model: Model, source: TFLiteSource, inputs: Mapping[Tensor, TensorType]
) -> dict[Tensor, tuple[int, ...]]:
    graph = model.graph
    main = [t for t in all_tensors(model) if graph.scope[t.node] == MAIN]
    with tempfile.TemporaryDirectory(prefix="graphlab-") as folder:
        path = Path(folder, "model.tflite")
        index = save_with_indices(model, source.payload, source.original, path, main)
        given = {index[tensor]: known.fixed_shape for tensor, known in inputs.items()}
        found = call(LiteRT.library, _SECONDS, shapes.prepare, path, given)
    return {tensor: found[at] for tensor, at in index.items() if at in found}
