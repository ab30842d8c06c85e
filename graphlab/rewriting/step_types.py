"""The types that rules see: proved ones only, in which every open size has a symbol."""

from graphlab.core.graph import Graph, Tensor
from graphlab.core.meaning.dialect import Types
from graphlab.core.meaning.sweep import with_symbols
from graphlab.core.model import Model
from graphlab.core.types import UNKNOWN, TensorType


class StepTypes:
    """The types at the start of a step, inferred on first use, and those of nodes added since."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.notes: tuple[str, ...] = ()
        self.has_explained = False  # The step has said why an answer could not be built.

    def at(self, graph: Graph) -> Types:
        def type_of(tensor: Tensor) -> TensorType:
            if tensor.node < self.model.graph.size:
                proved, self.notes = self.model.types.proved
                return with_symbols(tensor, proved(tensor))
            outputs = graph.changes[tensor.node].outputs or ()
            return with_symbols(tensor, dict(enumerate(outputs)).get(tensor.port, UNKNOWN))

        return type_of
