"""The shapes of TFLite's operators: from their meanings, from their options, and from LiteRT."""

import tempfile
from collections.abc import Mapping, Sequence
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np

from graphlab import ops
from graphlab.backends.inference import all_tensors, runtime_missed
from graphlab.backends.running.child import RunError, call
from graphlab.backends.tflite.interpreter import LIBRARY, prepare
from graphlab.backends.tflite.payload import TFLitePayload
from graphlab.backends.tflite.saving import save_with_indices
from graphlab.core.graph import MAIN, Graph, Tensor
from graphlab.core.meaning import shapes, symbols
from graphlab.core.meaning.dialect import BROKEN
from graphlab.core.meaning.inferrer import Known, Question, SourceInferrer
from graphlab.core.meaning.model_types import Typing
from graphlab.core.meaning.sweep import sweep
from graphlab.core.model import Model
from graphlab.core.source import Source
from graphlab.core.traits import Kind, Trait
from graphlab.core.types import Shape, Size, TensorType
from graphlab.support.errors import MissingExtraError

_ELEMENTWISE = (ops.Elementwise, ops.Quantize, ops.Dequantize, ops.Softmax, ops.Normalization)
_WINDOWS = ("CONV_2D", "DEPTHWISE_CONV_2D", "AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D")
_REDUCTIONS = ("REDUCE_PROD", "REDUCE_ALL", "REDUCE_ANY", "ARG_MAX", "ARG_MIN")
_RESIZES = ("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
_LIKE_FIRST = ("CUMSUM", "ZEROS_LIKE", "DENSIFY", "REVERSE_V2", "DYNAMIC_UPDATE_SLICE")
_NOT_BROADCAST = ("SELECT", "RANDOM_STANDARD_NORMAL")  # They only count as element-wise.
_SECONDS = 60


class TFLiteInferrer(SourceInferrer):
    def __init__(
        self, source: Source, graph: Graph, question: Question, prepared: Mapping[Tensor, Shape]
    ) -> None:
        """`prepared` has the shapes that LiteRT has worked out."""
        super().__init__(source, graph, question)
        self._prepared = prepared

    def given(self, node: int) -> list[TensorType]:
        return [
            known.with_shape(self._prepared.get(Tensor(node, port), known.shape))
            for port, known in enumerate(super().given(node))
        ]

    def ask(self, node: int, inputs: Sequence[Known | None]) -> list[Known]:
        found = self.given(node)
        present = [each for each in inputs if each is not None]
        before = [each.type.shape for each in present if each.type.shape is not None]
        if found and found[0].shape is None and before and len(before) == len(present):
            try:
                shape = self._shape(node, before, present[-1].value)
            except (*BROKEN, AttributeError, ZeroDivisionError):  # Malformed, or no constant.
                shape = None
            found = [known.with_shape(shape) for known in found]
        return list(map(Known, found))

    def _shape(self, node: int, before: list[Shape], last: Any) -> Shape | None:
        """Return the shape of every output. `last` is the value of the last input."""
        op, x = self.graph.op[node], before[0]
        if op in _LIKE_FIRST:
            return x
        row = self.dialect.table.get(op)
        if row is None or op.startswith("Flex") or op in _NOT_BROADCAST:
            return None
        if issubclass(row.meaning, _ELEMENTWISE):
            return reduce(shapes.broadcast, before)
        options = self.attributes(node)
        if op in _WINDOWS:
            return _windows(op, x, before[1:], options)
        if op in _REDUCTIONS:
            return shapes.reduced(x, last.reshape(-1).tolist(), bool(options.get("keep_dims")))
        if op in _RESIZES:
            return x[0], *last.tolist(), x[3]
        if op == "UNPACK":
            return shapes.reduced(x, [options["axis"]], keep_dims=False)
        if op == "FULLY_CONNECTED":
            units, features = before[1]
            rows = symbols.quotient(symbols.product(x), features)
            return (*x[:-1], units) if options.get("keep_num_dims") else (rows, units)
        return None


def _windows(op: str, x: Shape, weights: list[Shape], options: Mapping[str, Any]) -> Shape:
    window = weights[0][1:3] if weights else (options["filter_height"], options["filter_width"])
    sizes: list[Size] = []
    for size, extent, axis in zip(x[1:3], window, "hw", strict=True):
        stride, dilation = options[f"stride_{axis}"], options.get(f"dilation_{axis}_factor", 1)
        lost = symbols.multiply(symbols.subtract(extent, 1), dilation)
        starts = size if options["padding"] == "SAME" else symbols.subtract(size, lost)
        if isinstance(starts, int):
            sizes.append(-(-starts // stride) if starts > 0 else None)
        else:
            is_kept = stride == 1 and starts == size
            sizes.append(size if is_kept else symbols.outcome(f"stride {stride}", starts))
    return x[0], *sizes, weights[0][0 if op == "CONV_2D" else 3] if weights else x[3]


# A TFLite file states every shape, but for one input size, and even where the data decides it.
#
# LiteRT works out the true ones once all input sizes are numbers. It cannot carry one that is open.


def infer(model: Model, payload: TFLitePayload, question: Question) -> Typing:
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
    model: Model, payload: TFLitePayload, inputs: Mapping[Tensor, TensorType]
) -> dict[Tensor, tuple[int, ...]]:
    graph = model.graph
    main = [t for t in all_tensors(model) if graph.scope[t.node] == MAIN]
    with tempfile.TemporaryDirectory(prefix="graphlab-") as folder:
        path = Path(folder, "model.tflite")
        index = save_with_indices(model, payload, path, main)
        given = {index[tensor]: known.fixed_shape for tensor, known in inputs.items()}
        found = call(LIBRARY, _SECONDS, prepare, path, given)
    return {tensor: found[at] for tensor, at in index.items() if at in found}
