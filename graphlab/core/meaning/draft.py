"""A model's nodes, types and constants, as they are and as an edit in the making leaves them."""

from graphlab.core.meaning.dialect import Types
from graphlab.core.meaning.facts import GraphFacts, Made
from graphlab.core.model import Model


class Draft(GraphFacts):
    def __init__(self, model: Model) -> None:
        fed = {tensor.node for tensor in model.fed_tensors}
        super().__init__(model.graph, model.source, fed, lambda t: model.types.for_checks(t))
        self.model = model

    def use_types(self, types: Types) -> None:
        """Use the proved types, or for a table the expected ones."""
        self._types = types
        self._ops.clear()

    def put(self, node: int, made: Made) -> None:
        """Add a node, or replace one. Its readers may then decode differently."""
        self.made[node] = made
        self._ops.clear()
