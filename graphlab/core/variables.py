"""What freezing and exposing may ask of a model's stored variables."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Mapping

from graphlab.core.meaning.dialect import NodeSpec
from graphlab.core.types import Array, TensorType

FROZEN_SUFFIX = "/frozen"  # Names the constant beside a variable that the saver keeps alive.


class Variables(ABC):
    """The stored values of a model's variables, and the ops that read them."""

    @abstractmethod
    def is_stored(self, variable: int) -> bool: ...

    @abstractmethod
    def constant_initializer(self, variable: int) -> int | None:
        """Return the node that sets a local variable, if it sets it to a constant."""

    @abstractmethod
    def is_seed(self, variable: int) -> bool:
        """Tell whether the variable looks like the state of a random generator."""

    @abstractmethod
    def notes(self, frozen: Iterable[int]) -> list[str]:
        """Return what the user should know about where these variables' values came from."""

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

        A spec with the node's own op lists only the attributes that change, and a plain write
        becomes a node that only waits for its inputs. Returns None if the node needs a real
        variable.
        """

    @abstractmethod
    def added_input(self, node: int) -> Array | None:
        """Return the value of one more input that the node takes as `by_value` describes it."""

    @abstractmethod
    def is_assignment(self, op: str) -> bool:
        """Tell whether the op makes its input 1 the variable's value."""

    @abstractmethod
    def write_by_value(self, op: str, state: TensorType) -> NodeSpec | None:
        """Describe the node that computes what a write leaves in the variable, if there is one."""

    @abstractmethod
    def state_input(self, state: TensorType) -> NodeSpec:
        """Describe the input that takes a variable's place."""

    @abstractmethod
    def state_output(self, state: TensorType) -> NodeSpec:
        """Describe the output that gives its last value."""

    @abstractmethod
    def access(self, variable: int, dtype: str | None, *, writes: bool) -> NodeSpec:
        """Describe the node that reads a variable, or that stores its input 1 there."""
