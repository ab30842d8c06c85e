"""What a session knows of costs and times: the user's settings, measurements and estimates."""

from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeVar

import pandas as pd

from graphlab.core.model import Model
from graphlab.measuring.costs import cost_table
from graphlab.pipeline.step import Step
from graphlab.pipeline.trace import Trace
from graphlab.placement.scheduling import Machine, Schedule, schedule
from graphlab.support.errors import UsageError
from graphlab.workloads.shapes import input_types
from graphlab.workloads.types import Shapes

_PLACING_PASSES = ("set_devices", "clear_devices", "place_devices")
_MOST_ESTIMATES = 8

_Estimate = TypeVar("_Estimate")


@dataclass(frozen=True, eq=False)
class Performance:
    """Measurements are kept by the input sizes that they were made for."""

    shapes: Shapes = field(default_factory=dict)
    machine: Machine | None = None
    measured: Mapping[tuple[Model | Trace, str], pd.DataFrame] = field(default_factory=dict)
    estimates: dict[Hashable, Any] = field(default_factory=dict)  # A cache, which copies share.

    def shapes_for(self, model: Model) -> Shapes | None:
        """Leave out the inputs that a pass, or a choice of other feeds, has taken away."""
        fitting = {}
        for name, sizes in self.shapes.items():
            with suppress(UsageError):
                input_types(model, {name: sizes})
                fitting[name] = sizes
        return fitting or None

    def with_measurement(self, subject: Model | Trace, table: pd.DataFrame) -> Self:
        return replace(self, measured={**self.measured, (subject, self._sizes): table})

    @property
    def benchmarks(self) -> dict[Trace, pd.DataFrame]:
        return {
            subject: table
            for (subject, sizes), table in self.measured.items()
            if isinstance(subject, Trace) and sizes == self._sizes
        }

    def profile(self, trace: Trace, step: int) -> pd.DataFrame | None:
        """Return the step's profile. Steps that differ only in their devices share one."""
        for (subject, sizes), table in reversed(list(self.measured.items())):
            steps = [other.index for other in trace if other.model is subject]
            if sizes == self._sizes and any(only_places(trace, step, other) for other in steps):
                return table
        return None

    def costs(self, model: Model) -> pd.DataFrame:
        return self._remember(model, lambda: cost_table(model, self.shapes_for(model)))

    def has_costs(self, model: Model) -> bool:
        return (model, self._sizes) in self.estimates

    def machine_for(self, trace: Trace, step: int) -> Machine:
        """By default the input's devices stay at hand, even once a pass has emptied them."""
        if self.machine is not None:
            return self.machine
        models = dict.fromkeys([trace[0].model, trace[step].model])
        placed = [model for model in models if model.has_devices] or [trace[0].model]
        return Machine(list(dict.fromkeys(d for m in placed for d in Machine.of(m).devices)))

    def schedule(self, trace: Trace, step: int) -> Schedule:
        model, times = trace[step].model, self.profile(trace, step)

        def simulate() -> tuple[Schedule, object]:
            machine = self.machine_for(trace, step)
            # The entry holds on to the times, so that no later table gets their id.
            return schedule(model, machine, times, self.shapes_for(model)), times

        return self._remember(self._run_key(trace, step), simulate)[0]

    def has_schedule(self, trace: Trace, step: int) -> bool:
        return (self._run_key(trace, step), self._sizes) in self.estimates

    def schedule_before(self, trace: Trace, since: int, step: int) -> Schedule | None:
        """Return an earlier run to compare with. A measured time and an estimate do not compare."""
        is_estimated = {self.profile(trace, index) is None for index in (since, step)}
        if trace[since].model is trace[step].model or len(is_estimated) > 1:
            return None
        return self.schedule(trace, since)

    @property
    def _sizes(self) -> str:
        return repr(sorted(self.shapes.items()))

    def _run_key(self, trace: Trace, step: int) -> Hashable:
        return trace[0].model, trace[step].model, self.machine, id(self.profile(trace, step))

    def _remember(self, key: Hashable, compute: Callable[[], _Estimate]) -> _Estimate:
        key = (key, self._sizes)
        found: _Estimate = self.estimates.pop(key) if key in self.estimates else compute()
        self.estimates[key] = found
        if len(self.estimates) > _MOST_ESTIMATES:
            del self.estimates[next(iter(self.estimates))]
        return found


def only_places(trace: Trace, one: int, other: int) -> bool:
    """Tell whether the models at two steps differ in nothing but their devices."""
    between: list[Step] = list(trace)[min(one, other) + 1 : max(one, other) + 1]
    return all(step.status != "changed" or step.name in _PLACING_PASSES for step in between)
