"""A model with its calls, made ready for the child process, and timed there beside others."""

import ctypes
import gc
import math
import random
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from graphlab.backends.running.child import Library

WARM_UP_RUNS = 2
_LEAST_PROFILED_RUNS, _MOST_PROFILED_RUNS = 4, 20
_PROFILE_SECONDS = 1.0

Run: TypeAlias = Callable[[], object]
"""Makes each of a program's calls once."""
_LEAST_TURNS = 3
_TURN_SECONDS = 0.002  # A quick model runs many times a turn, so that its caches are warm.
_SCHEDULER_FIGURES = Path("/proc/thread-self/schedstat")


class Engine(NamedTuple):
    """How the runtime is set up."""

    optimizes: bool
    threads: int
    providers: Sequence[Any] | None = None  # ONNX Runtime's.
    times_loading: bool = False  # So the weights must be where the saved file has them.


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
    unprofiled_seconds: Sequence[float] = ()  # And these, if it can turn its profiler off.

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


def whole_run_times(program: Program, run: Run) -> list[float]:
    with clock_for([program]) as clock:
        return [_time(run, 1, clock) for _ in profiled_runs()]


# In the child process: timing programs side by side.


class Lap(NamedTuple):
    """One load of one program."""

    load_seconds: float  # Until the first answer, since runtimes put off work until then.
    peak_bytes: int | None  # How far the process grew for that.
    seconds: list[float]  # Of one run, by turn. The programs of a race share their turns.


def race(programs: Sequence[Program], seconds: float, seed: int) -> list[Lap]:
    """Load the programs, then run them in turn, in ever new orders, for about `seconds` each."""
    shuffler, numbers = random.Random(seed), range(len(programs))
    runs: dict[int, Run] = {}
    laps: dict[int, Lap] = {}
    with ExitStack() as stack:
        clock = stack.enter_context(clock_for(programs))
        for number in shuffler.sample(numbers, len(programs)):
            resident, start = _reset_peak(), clock()
            runs[number] = stack.enter_context(programs[number].load())
            runs[number]()
            loading = clock() - start
            laps[number] = Lap(loading, None if resident is None else _peak() - resident, [])

        # All repeat alike, so that the cold start of a turn weighs the same on each.
        slowest = max(_time(run, 1, clock) for run in runs.values())
        repeats = math.ceil(_TURN_SECONDS / slowest)
        gc.disable()
        stack.callback(gc.enable)
        deadline = clock() + seconds * len(programs)
        while len(laps[0].seconds) < _LEAST_TURNS or clock() < deadline:
            for number in shuffler.sample(numbers, len(programs)):
                laps[number].seconds.append(_time(runs[number], repeats, clock))
    return [laps[number] for number in numbers]


def _time(run: Run, repeats: int, clock: Callable[[], float]) -> float:
    start = clock()
    for _ in range(repeats):
        run()
    return max(clock() - start, 1e-9) / repeats


@contextmanager
def clock_for(programs: Sequence[Program]) -> Iterator[Callable[[], float]]:
    """On Linux, the clock can stand still while this thread waits for another program's core."""
    is_one_thread = all(p.engine.threads == 1 and not p.engine.providers for p in programs)
    if not (is_one_thread and _SCHEDULER_FIGURES.exists()):
        yield time.perf_counter
        return
    with _SCHEDULER_FIGURES.open("rb", buffering=0) as file:

        def waited() -> float:
            file.seek(0)
            return int(file.read(128).split()[1]) / 1e9

        def now() -> float:
            while True:
                before, wall = waited(), time.perf_counter()
                if waited() == before:  # Else a wait fell between the two readings.
                    return wall - before

        yield now


def _reset_peak() -> int | None:
    """Start measuring the peak of resident memory anew, and return it. Only Linux can."""
    with suppress(OSError, AttributeError, TypeError):
        ctypes.CDLL(None).malloc_trim(0)  # Else a load would reuse what the last one freed.
        Path("/proc/self/clear_refs").write_text("5")
        return _peak()
    return None


def _peak() -> int:
    return 1024 * int(re.findall(rb"VmHWM:\s*(\d+)", Path("/proc/self/status").read_bytes())[0])
