"""What verification asks of a runtime."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, TypeAlias, TypeVar

from graphlab.core.columns import Mask
from graphlab.core.model import Model
from graphlab.core.traits import Trait
from graphlab.core.types import Array, TensorType
from graphlab.runtimes.child import Library, call

T = TypeVar("T")


class Call(NamedTuple):
    """One execution. Tensors have the names that `model.roots` gives them."""

    feeds: Mapping[str, Array]
    fetches: Sequence[str]
    signature: str = ""  # The source of the fetches' roots.


@dataclass(frozen=True)
class Failure:
    """Stands in for a value that the runtime did not compute."""

    message: str


Value: TypeAlias = Any
"""An array, a list of values, a `Failure`, or None for an op that ran and has nothing to show."""
Outputs: TypeAlias = dict[str, Value]


@dataclass(frozen=True)
class Settings:
    folder: Path  # For scratch files.
    timeout: float
    seed: int
    allow_side_effects: bool
    checkpoint: Path | None


class Runtime(ABC):
    """Runs the models of one trace, each from the same initial state and with no optimizer."""

    library: ClassVar[Library]
    feeds_any_tensor: ClassVar[bool] = False  # Else only a model's inputs can be fed.

    def __init__(self, first: Model, settings: Settings) -> None:
        self.first, self.settings = first, settings

    @abstractmethod
    def run(self, model: Model, calls: Sequence[Call]) -> list[Outputs]:
        """Load the model afresh and make the calls in order. Raises `RunError` if it cannot."""

    def obstacles(self, model: Model, fed: Collection[str]) -> dict[str, str]:
        """Return the fetches that must not be run, each with a clause that says why."""
        return {}

    def input_types(self, model: Model, names: Sequence[str]) -> list[TensorType]:
        graph, source = model._graph, model._source
        return [source.output_type(graph, source.find_tensor(graph, name)) for name in names]

    def encoded_strings(self, model: Model, name: str) -> list[bytes]:
        """Return values for a string input that the model decodes, or none for plain text."""
        return []

    def readable_state(self, model: Model) -> Mask:
        """Select the variables whose value a fetch of their name returns."""
        return model._graph.has(Trait(0))

    def _in_child(self, function: Callable[..., T], *arguments: object) -> T:
        return call(self.library, self.settings.timeout, function, *arguments)
