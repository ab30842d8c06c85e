"""The types that rules see, in which every dynamic size has a symbol."""

from contextlib import suppress
from functools import cached_property

from graphlab.core.columns import Mask
from graphlab.core.graph import Graph, Tensor
from graphlab.core.meaning.dialect import Types
from graphlab.core.meaning.draft import Draft
from graphlab.core.meaning.shapes import plain_shape
from graphlab.core.model import Model
from graphlab.core.types import UNKNOWN, UNNAMED, TensorType
from graphlab.support.errors import PassError
from graphlab.workloads.types import infer_types

_MOST_DEPTH = 16  # Of the ops through which a size is followed back.


class StepTypes:
    """The types at the start of a step, inferred on first use, and those of nodes added since."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.notes: tuple[str, ...] = ()
        self.has_explained = False  # The step has said why an answer could not be built.
        self._known: dict[Tensor, TensorType] = {}
        self._depth = 0

    def at(self, graph: Graph) -> Types:
        def type_of(tensor: Tensor) -> TensorType:
            if tensor not in self._known:
                self._known[tensor] = _with_symbols(tensor, self._look_up(graph, tensor))
            return self._known[tensor]

        return type_of

    @cached_property
    def _draft(self) -> Draft:
        draft = Draft(self.model)
        draft.use_types(self.at(self.model.graph))
        return draft

    @cached_property
    def _breaks_with_inputs(self) -> Mask:
        """A fed value has sizes of its own, and a variable may be resized between two reads."""
        graph = self.model.graph
        return graph.mask(list(self._draft.fed)) | graph.consumers(graph.ref_edges())

    def _look_up(self, graph: Graph, tensor: Tensor) -> TensorType:
        if tensor.node < self.model.graph.size:
            inferred, self.notes = infer_types(self.model)
            return self._with_sizes_of_inputs(tensor, inferred(tensor))
        outputs = graph.changes[tensor.node].outputs or ()
        return outputs[tensor.port] if tensor.port < len(outputs) else UNKNOWN

    def _with_sizes_of_inputs(self, tensor: Tensor, known: TensorType) -> TensorType:
        """Only ONNX's inference says that an op hands on a dynamic size."""
        if None not in (known.shape or ()) or tensor.port or self._depth == _MOST_DEPTH:
            return known
        self._depth += 1
        with suppress(PassError):  # As on a branch that these sizes never take.
            if not self._breaks_with_inputs[tensor.node] and (op := self._draft.op(tensor.node)):
                known = known.completed_by(TensorType(shape=plain_shape(op, self._draft)))
        self._depth -= 1
        return known


def _with_symbols(tensor: Tensor, known: TensorType) -> TensorType:
    """An unknown size equals itself, and no other: so rules may compare shapes with `==`."""
    if known.shape is None or None not in known.shape:
        return known
    stem = f"{UNNAMED}{tensor.node}:{tensor.port}"
    sizes = enumerate(known.shape)
    return known.with_shape(tuple(f"{stem}.{axis}" if n is None else n for axis, n in sizes))
