"""What graphlab asks of a runtime. Only `run` is required."""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeVar

from graphlab.backends.running.child import Library, RunError, call
from graphlab.core.types import Array, TensorType
from graphlab.support.errors import UsageError
from graphlab.support.notes import Note

if TYPE_CHECKING:  # The child process reads calls, and should not wait for pandas.
    from graphlab.core.columns import Mask
    from graphlab.core.graph import Graph, Tensor
    from graphlab.core.model import Model
    from graphlab.core.pieces import Piece

T = TypeVar("T")

ONLY_SETS_UP = "only_sets_up"
"""The code of the obstacle to a fetch that was guessed, and is no output but an initializer."""


class Call(NamedTuple):
    """One execution. Tensors have the names that `model.roots` gives them."""

    feeds: Mapping[str, Array]
    fetches: Sequence[str]
    signature: str = ""  # The source of the fetches' roots.
    reads_state: bool = False  # The fetches are variables and tables, to be judged by their change.


@dataclass(frozen=True)
class Failure:
    """Stands in for a value that the runtime did not compute."""

    message: str


Value: TypeAlias = Any
"""An array, a list of values, a `Failure`, or None for an op that ran and has nothing to show."""
Outputs: TypeAlias = dict[str, Value]


class Inlet(NamedTuple):
    """One data input of a node."""

    node: int
    port: int

    def source(self, graph: Graph) -> Tensor:
        tensor = graph.ports(self.node)[self.port]
        assert tensor is not None
        return tensor


class Observations(NamedTuple):
    """What went on inside a model."""

    ran: Mask  # Known to have run, among the nodes that were asked about.
    values: list[dict[Inlet, list[Value]]]  # By call: the distinct values that were seen to arrive.


@dataclass(frozen=True)
class RunSettings:
    folder: Path  # For scratch files.
    timeout: float
    seed: int
    allow_side_effects: bool
    checkpoint: Path | None
    optimizes: bool = False  # In `run`. Looking inside a model needs it as it is written.
    device: str = "cpu"


class Runtime(ABC):
    """Runs the models of one trace, each from the same initial state."""

    library: Library
    feeds_any_tensor = False  # Else only a model's inputs can be fed.
    orders_outputs = True  # Callers may take outputs by their position.
    uses_gpus = False

    def __init__(self, first: Model, settings: RunSettings) -> None:
        if settings.device != "cpu" and not self.uses_gpus:
            text = "graphlab runs {title} on the CPU only, so {option:device} cannot be {device!r}."
            raise UsageError(
                Note("cpu_only", text, title=self.library.title, device=settings.device)
            )
        self.first, self.settings = first, settings
        self.library = self.library._replace(sees_gpus=settings.device != "cpu")
        self.most_bytes = sys.maxsize

    @abstractmethod
    def run(self, model: Model, calls: Sequence[Call]) -> list[Outputs]:
        """Load the model afresh and make the calls in order. Raises `RunError` if it cannot."""

    def watch(
        self, model: Model, calls: Sequence[Call], nodes: Mask, inlets: Sequence[Inlet]
    ) -> Observations:
        """Make the calls, and see which of the nodes run and what arrives at the inlets."""
        raise RunError(f"{self.library.title} cannot look inside a model")

    def run_piece(
        self, model: Model, piece: Piece, trials: Sequence[Sequence[Array]], *, whole: bool = False
    ) -> list[list[Value]]:
        """Return a piece's outputs for each list of values for its inputs, condensed or `whole`.

        A runtime that `feeds_any_tensor` always condenses them, since `run` gives whole ones.
        """
        raise RunError(f"{self.library.title} cannot run a part of a model")

    def seed_attributes(self, model: Model, node: int, seed: int) -> Mapping[str, object] | None:
        """Return what fixes the draws of a stateful node, if it is a random op without a seed."""
        return None

    @contextmanager
    def within(self, most_bytes: int) -> Iterator[None]:
        """Give each job less memory than the user allows, for as long as this lasts."""
        self.most_bytes = most_bytes
        try:
            yield
        finally:
            self.most_bytes = sys.maxsize

    def for_other(self, model: Model, settings: RunSettings) -> Runtime:
        """Return a runtime for a model from another file, which has its own stored state."""
        return type(self)(model, settings)

    def foreign_ops(self, model: Model) -> set[str]:
        """Return the ops for which the runtime would refuse the model, though `run` does not."""
        return set()

    def other_inputs(self, model: Model) -> dict[tuple[str, str], TensorType]:
        """Return, by signature and key, the inputs that callers give but that are no roots.

        A call feeds one under the name `signature/key`.
        """
        return {}

    def obstacles(self, model: Model, fed: Collection[str]) -> dict[str, str]:
        """Return the fetches that must not be run, each with a clause that says why."""
        return {}

    def input_types(self, model: Model, names: Sequence[str]) -> list[TensorType]:
        graph, source = model.graph, model.source
        return [source.output_type(graph, source.find_tensor(graph, name)) for name in names]

    def example_sizes(self, model: Model) -> Mapping[str, int]:
        """Return numbers for the named sizes with which the model is known to run."""
        return {}

    def encoded_strings(self, model: Model, name: str) -> list[bytes]:
        """Return values for a string input that the model decodes, or none for plain text."""
        return []

    def readable_state(self, model: Model) -> Mask:
        """Select the variables and tables that a call can read by their name."""
        return model.graph.mask([])

    def _in_child(self, function: Callable[..., T], *arguments: object) -> T:
        seconds = self.settings.timeout
        return call(self.library, seconds, function, *arguments, most_bytes=self.most_bytes)


def piece_calls(
    piece: Piece, trials: Sequence[Sequence[Array]]
) -> tuple[list[str], list[str], list[Call]]:
    """Name a piece's inputs and outputs, and return the trials as calls under those names."""
    inputs = [f"graphlab/input_{index}" for index in range(len(piece.inputs))]
    outputs = [f"graphlab/output_{index}" for index in range(len(piece.outputs))]
    calls = [Call(dict(zip(inputs, values, strict=True)), outputs) for values in trials]
    return inputs, outputs, calls


def arrivals(outputs: Outputs, names: Mapping[Inlet, str]) -> dict[Inlet, list[Value]]:
    """Return the values of those inlets that a call fetched, by these names, with success."""
    return {
        inlet: [outputs[name]]
        for inlet, name in names.items()
        if not isinstance(outputs.get(name), Failure | None)
    }
