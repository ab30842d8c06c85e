"""In the child process: timing programs side by side."""

import ctypes
import gc
import math
import random
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from graphlab.backends.running.program import Program, Run

_LEAST_TURNS = 3
_TURN_SECONDS = 0.002  # A quick model runs many times a turn, so that its caches are warm.
_SCHEDULER_FIGURES = Path("/proc/thread-self/schedstat")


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
