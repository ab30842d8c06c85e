"""What freezing may ask of a model's stored variables."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping

from graphlab.core.source import NodeSpec
from graphlab.core.types import Array, TensorType


class Variables(ABC):
    """The stored values of a model's variables, and the ops that read them."""

    @abstractmethod
    def is_stored(self, variable: int) -> bool: ...

    @abstractmethod
    def storage(self, variable: int) -> Hashable:
        """Return a key that is equal for nodes that are handles on one variable."""

    @abstractmethod
    def type(self, variable: int) -> TensorType: ...

    @abstractmethod
    def value(self, variable: int) -> Array: ...

    @abstractmethod
    def by_value(self, node: int, ports: Mapping[int, TensorType]) -> NodeSpec | None:
        """Describe the node as it must be once values, not variables, arrive at these ports.

        A spec with the node's own op lists only the attributes that change. Returns None if the
        node needs a real variable.
        """
