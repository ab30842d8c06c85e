"""Timing a candidate against a reference, for as long as the answer is open and time remains."""

import shutil
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

import numpy as np
from scipy.special import stdtrit

from graphlab.backends.registry import format_of
from graphlab.backends.running.base import Call, Runtime
from graphlab.backends.running.child import RunError, TimeLimitError, call
from graphlab.backends.running.program import Engine, Program, race
from graphlab.core.model import Model
from graphlab.measuring import latency
from graphlab.support.errors import GraphlabError
from graphlab.support.notes import remark_of

_MOST_LOADS, _LEAST_TO_CONFIRM, _MOST_TO_CONFIRM = 6, 5, 12
_PLAIN_GAIN, _PLAIN_LOSS = 0.75, 1.05  # Beyond these ratios, one load is enough to go on from.
_USUAL_SPREAD, _USUAL_LOADS = 0.03, 3  # Of a ratio between loads, and as how many that counts.
_SURE = 0.99  # Above the usual confidence, since the interval is looked at after each load.
_SLIGHT_GAIN = 1 / (1 + latency.MARGIN)
_SLOW_LOAD = 0.04  # Of the budget. No second one is spent on a candidate that shows no gain.
_RUNNING = 1 / 400  # Of the budget: for how long a model runs after each load.
_LEAST_RUNNING, _MOST_RUNNING = 0.02, 1.0


class Budget:
    def __init__(self, seconds: float, report: Callable[[float], object]) -> None:
        self.seconds, self._report, self._start = seconds, report, time.monotonic()

    @property
    def left(self) -> float:
        return self.seconds - (time.monotonic() - self._start)

    def show(self) -> None:
        self._report(min(1 - self.left / self.seconds, 0.99))


@dataclass(eq=False)
class Timing:
    """A model's times and its reference's, by load and turn."""

    own: list[list[float]] = field(default_factory=list)
    reference: list[list[float]] = field(default_factory=list)
    failure: str = ""
    is_cut_short: bool = False  # The time ran out while the answer was open.

    @property
    def ratio(self) -> float:
        """Its time over the reference's."""
        return self.interval().value

    def interval(self, confidence: float = latency.CONFIDENCE) -> latency.Interval:
        """A load is one observation. A few tell little of their spread, so the usual one counts."""
        pairs = zip(self.own, self.reference, strict=True)
        logarithms = np.array([np.median(np.log(np.divide(*pair))) for pair in pairs])
        loads, mean = len(logarithms), logarithms.mean()
        freedom = loads - 1 + _USUAL_LOADS
        variance = (loads * logarithms.var() + _USUAL_LOADS * _USUAL_SPREAD**2) / freedom
        half = stdtrit(freedom, (1 + confidence) / 2) * np.sqrt(variance / loads)
        return latency.Interval(*np.exp([mean, mean - half, mean + half]).tolist())

    @property
    def is_faster(self) -> bool:
        return len(self.own) > 1 and self._gains(_SURE)

    @property
    def is_slower(self) -> bool:
        return latency.change(self.interval()) == "slower"

    @property
    def is_worth_taking(self) -> bool:
        """Less sure than `is_faster`, since fresh timings must confirm the result."""
        if len(self.own) == 1 and not self.failure:
            return self.ratio < _PLAIN_GAIN
        return len(self.own) > 1 and self._gains(latency.CONFIDENCE)

    @property
    def is_promising(self) -> bool:
        return self.is_cut_short and bool(self.own) and self.ratio < _SLIGHT_GAIN

    def _gains(self, confidence: float) -> bool:
        ratio, _, high = self.interval(confidence)
        return not self.failure and high < 1 and ratio < _SLIGHT_GAIN


class Racetrack:
    """Runs every model of one search on the same calls."""

    def __init__(
        self, runtime: Runtime, calls: Sequence[Call], engine: Engine, budget: Budget
    ) -> None:
        self._runtime, self._calls, self._engine, self._budget = runtime, calls, engine, budget
        self._programs: dict[Model, tuple[Program, Path]] = {}
        self._seeds = count()
        self._running = min(max(budget.seconds * _RUNNING, _LEAST_RUNNING), _MOST_RUNNING)
        self.load_seconds = 0.0  # For one model's load and runs, when last seen.

    def screen(self, reference: Model, model: Model, spare: Callable[[], float]) -> Timing:
        """Time a model until it is plainly faster or not. `spare` tells the time left for that."""
        timing = Timing()
        while spare() > 2 * self.load_seconds:
            self._lap(reference, model, timing)
            if timing.is_worth_taking or self._is_hopeless(timing):
                return timing
        timing.is_cut_short = True
        return timing

    def confirm(self, reference: Model, model: Model) -> Timing:
        """Time the result afresh. An interval takes two loads, even if they end a little late."""
        timing = Timing()
        for loads in range(1, _MOST_TO_CONFIRM + 1):
            self._lap(reference, model, timing)
            if timing.failure or (loads > 1 and self._budget.left < 2 * self.load_seconds):
                break
            if loads >= _LEAST_TO_CONFIRM and (timing.is_faster or timing.ratio > _SLIGHT_GAIN):
                break
        return timing

    def _is_hopeless(self, timing: Timing) -> bool:
        if timing.failure or len(timing.own) >= _MOST_LOADS:
            return True
        is_cheap = 2 * self.load_seconds < _SLOW_LOAD * self._budget.seconds
        return timing.ratio > (_PLAIN_LOSS if is_cheap and len(timing.own) == 1 else _SLIGHT_GAIN)

    def _lap(self, reference: Model, model: Model, timing: Timing) -> None:
        """Load both models once more, and run them in turn."""
        for other in set(self._programs) - {reference, model}:  # Each file holds all the weights.
            shutil.rmtree(self._programs.pop(other)[1])
        try:
            programs = [self._program(reference), self._program(model)]
            start, seed = time.monotonic(), next(self._seeds)
            limit = max(self._budget.left, 0) + 8 * self.load_seconds
            first, second = call(programs[0].library, limit, race, programs, self._running, seed)
        except TimeLimitError:
            raise
        except (RunError, GraphlabError) as error:
            timing.failure = remark_of(error)
            return
        self.load_seconds = (time.monotonic() - start) / 2
        timing.reference.append(first.seconds)
        timing.own.append(second.seconds)
        self._budget.show()

    def _program(self, model: Model) -> Program:
        if model not in self._programs:
            folder = Path(tempfile.mkdtemp(dir=self._runtime.settings.folder))
            make = format_of(model).program
            program = make(self._runtime, model, self._calls, self._engine, folder)
            self._programs[model] = program, folder
        return self._programs[model][0]
