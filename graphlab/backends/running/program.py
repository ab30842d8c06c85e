"""A model with its calls, made ready to be loaded and timed in the child process."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, TypeAlias

from graphlab.backends.running.child import Library

WARM_UP_RUNS = 2
_LEAST_PROFILED_RUNS, _MOST_PROFILED_RUNS = 4, 20
_PROFILE_SECONDS = 1.0

Run: TypeAlias = Callable[[], object]
"""Makes each of a program's calls once."""


class Engine(NamedTuple):
    """How the runtime is set up."""

    optimizes: bool
    threads: int
    providers: Sequence[Any] | None = None  # ONNX Runtime's.


def provider_name(provider: Any) -> str:
    """A provider is a name, or a name and its options."""
    return str(provider[0] if isinstance(provider, tuple) and provider else provider)


class Span(NamedTuple):
    """One execution of a kernel, as the runtime's profiler saw it. Times are in seconds."""

    node: int | None  # None for a kernel that the runtime made up or renamed.
    op: str
    start: float
    end: float
    name: str = ""  # Without a node: the kernel's name in the plan.
    provider: str = ""  # What ran it, where the runtime has a choice.


class Kernel(NamedTuple):
    """A node of the graph that the runtime made for itself."""

    name: str
    op: str
    node: int | None  # The model's node that it is named after.
    inputs: Sequence[str] = ()  # Tensors. There are none if the runtime does not tell.
    outputs: Sequence[str] = ()
    is_helper: bool = False  # Its op only moves or converts data.


class Plan(NamedTuple):
    """What a runtime made of a model."""

    kernels: Sequence[Kernel]  # Producers first.
    makers: Mapping[str, int]  # The node behind each tensor that has kept its name.


class TimedCall(NamedTuple):
    start: float
    end: float
    spans: Sequence[Span]


Recording: TypeAlias = Sequence[TimedCall]
"""One profiled run."""


class NoProfilerError(Exception):
    """The runtime runs the model, but gives no times by op. The message is a sentence."""


class Program(ABC):
    """It is made in the parent, with its files in a folder of its own, and pickled to the child."""

    library: Library  # Whose child runs it.
    engine: Engine
    reports_fusions = False  # Its plan shows which nodes the runtime's optimizer joined.
    plan: Plan | None = None  # `record` sets it, if the runtime tells.

    @abstractmethod
    def load(self) -> AbstractContextManager[Run]:
        """Load the model afresh."""

    @abstractmethod
    def record(self) -> list[Recording]:
        """Load the model, warm it up, and run it under the runtime's profiler."""


def library_for(programs: Sequence[Program]) -> Library:
    """Return the library whose child can run all of them."""
    return programs[0].library._replace(
        sees_gpus=any(program.library.sees_gpus for program in programs),
        uses_onednn=any(program.library.uses_onednn for program in programs),
    )


def profiled_runs() -> Iterator[int]:
    """Count runs for as long as a profile should go on."""
    deadline = time.perf_counter() + _PROFILE_SECONDS
    for number in range(_MOST_PROFILED_RUNS):
        if number >= _LEAST_PROFILED_RUNS and time.perf_counter() > deadline:
            return
        yield number
