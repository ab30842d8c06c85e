"""The one edit that each format makes in its own way."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

from graphlab.core.columns import Mask
from graphlab.core.editing.edit import Edit
from graphlab.core.graph import Graph, Tensor
from graphlab.core.meaning.dialect import Types
from graphlab.core.reasons import Reason


class Crops(ABC):
    """A source whose models can start at any tensor."""

    # Else its runtime takes and gives numpy's own dtypes only, and so no bfloat16, for example.
    passes_any_dtype: ClassVar[bool] = False

    @abstractmethod
    def crop(self, edit: Edit, tensors: Sequence[Tensor], reason: Reason, type_of: Types) -> None:
        """Make outputs of one node inputs of the model, under the names that they have now.

        Unless the format `crops_single_outputs`, no other output of the node is read, and
        afterwards nothing needs the node's inputs.
        """

    def uncroppable(self, graph: Graph) -> Mask:
        """Select the nodes whose outputs one file cannot hand to another by name."""
        return graph.mask([])
