"""A TFLite file states every shape, but for one input size, and even where the data decides it.

LiteRT works out the true ones once all input sizes are numbers. It cannot carry one that is open.
"""

import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from graphlab.backends.inference import all_tensors, runtime_missed
from graphlab.backends.running.child import RunError, call
from graphlab.backends.tflite.inferrer import TFLiteInferrer
from graphlab.backends.tflite.payload import Payload
from graphlab.backends.tflite.runtime import LiteRT
from graphlab.backends.tflite.saving import save_with_indices
from graphlab.core.graph import MAIN, Tensor
from graphlab.core.meaning.inferrer import Question
from graphlab.core.meaning.model_types import Typing
from graphlab.core.meaning.sweep import sweep
from graphlab.core.model import Model
from graphlab.core.traits import Kind, Trait
from graphlab.core.types import TensorType
from graphlab.support.errors import MissingExtraError

_SECONDS = 60


# In the child process: the shapes that LiteRT works out when it prepares a model.


def prepare(path: Path, inputs: Mapping[int, Sequence[int]]) -> dict[int, tuple[int, ...]]:
    """Return shapes by tensor index, for the tensors whose size does not depend on the data."""
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    interpreter = Interpreter(
        model_path=str(path),
        experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
    )
    for index, shape in inputs.items():
        interpreter.resize_tensor_input(index, np.array(shape, np.int32))
    interpreter.allocate_tensors()
    shapes = {}
    for detail in interpreter.get_tensor_details():
        with suppress(ValueError):  # The others get no memory until they are computed.
            if isinstance(view := interpreter.tensor(detail["index"])(), np.ndarray):
                shapes[detail["index"]] = view.shape
    return shapes


# A TFLite file states every shape, but for one input size, and even where the data decides it.


def infer(model: Model, payload: Payload, question: Question) -> Typing:
    graph, stated, fed = model.graph, model.types.stated, question.fed
    rows = np.flatnonzero(graph.of_kind(Kind.INPUT)).tolist()
    inputs = {t: fed.get(t, stated(t)).completed_by(stated(t)) for t in map(Tensor, rows)}
    is_resized = any(known.contradicts(stated(tensor)) for tensor, known in inputs.items())
    prepared: dict[Tensor, tuple[int, ...]] = {}
    notes: tuple[str, ...] = ()
    if all(known.fixed_shape is not None for known in inputs.values()):
        try:
            prepared = _prepare(model, payload, inputs)
        except (MissingExtraError, RunError) as error:
            notes = (runtime_missed(error),)
    if not question.trusts_file:
        return Typing(sweep(TFLiteInferrer(model.source, graph, question, prepared)), notes)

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
    model: Model, payload: Payload, inputs: Mapping[Tensor, TensorType]
) -> dict[Tensor, tuple[int, ...]]:
    graph = model.graph
    main = [t for t in all_tensors(model) if graph.scope[t.node] == MAIN]
    with tempfile.TemporaryDirectory(prefix="graphlab-") as folder:
        path = Path(folder, "model.tflite")
        index = save_with_indices(model, payload, model.source.original, path, main)
        given = {index[tensor]: known.fixed_shape for tensor, known in inputs.items()}
        found = call(LiteRT.library, _SECONDS, prepare, path, given)
    return {tensor: found[at] for tensor, at in index.items() if at in found}
