"""What a session knows of costs and times: the user's settings, measurements and estimates."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeVar

import pandas as pd

from graphlab.core.model import Model
from graphlab.costing.costs import cost_table
from graphlab.pipeline.step import Step
from graphlab.pipeline.trace import Trace
from graphlab.placement.schedule import Schedule, schedule
from graphlab.splitting import Split
from graphlab.workloads.machine import Machine
from graphlab.workloads.shapes import Shapes
from graphlab.workloads.workload import Workload

_PLACING_PASSES = ("set_devices", "clear_devices", "place_devices")
_MOST_ESTIMATES = 8

_Estimate = TypeVar("_Estimate")


@dataclass(frozen=True, eq=False)
class Performance:
    """Measurements and estimates are kept by the input sizes that they were made for."""

    workload: Workload = field(default_factory=Workload)
    links: Mapping[str, Any] = field(default_factory=dict)  # For the model's own devices.
    measured: Mapping[tuple[Model | Trace, Workload], pd.DataFrame] = field(default_factory=dict)
    compared: Mapping[tuple[Model, Workload], pd.DataFrame] = field(default_factory=dict)
    splits: Mapping[tuple[Model, Workload], Split] = field(default_factory=dict)
    estimates: dict[Hashable, Any] = field(default_factory=dict)  # A cache, which copies share.

    def shapes_for(self, model: Model) -> Shapes | None:
        """Leave out the inputs that a pass, or a choice of other feeds, has taken away."""
        return self.workload.fitted(model).shapes

    def with_measurement(self, subject: Model | Trace, table: pd.DataFrame) -> Self:
        return replace(self, measured={**self.measured, (subject, self._sizes): table})

    def with_split(self, model: Model, pieces: Split) -> Self:
        return replace(self, splits={**self.splits, (model, self.workload): pieces})

    def split_of(self, model: Model) -> Split | None:
        return self.splits.get((model, self.workload))

    def with_errors(self, model: Model, table: pd.DataFrame) -> Self:
        return replace(self, compared={**self.compared, (model, self._sizes): table})

    def errors(self, model: Model) -> pd.DataFrame | None:
        """Return the last table of `compare` that was made while this model was shown."""
        return self.compared.get((model, self._sizes))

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
        return self._remember(model, lambda: cost_table(model, self._sizes.fitted(model)))

    def has_costs(self, model: Model) -> bool:
        return (model, self._sizes) in self.estimates

    def machine_for(self, trace: Trace, step: int) -> Machine:
        """By default it has each device that a step has used so far, even if it is now empty."""
        if self.workload.machine is not None:
            return self.workload.machine
        placing = [each for each in list(trace)[: step + 1] if each.name in _PLACING_PASSES]
        models = dict.fromkeys(each.model for each in (trace[0], *placing, trace[step]))
        placed = [model for model in models if model.has_devices] or [trace[0].model]
        devices = dict.fromkeys(device for model in placed for device in Machine.of(model).devices)
        return Machine(list(devices), **self.links)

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
    def _sizes(self) -> Workload:
        return replace(self.workload, machine=None)

    def _run_key(self, trace: Trace, step: int) -> Hashable:
        machine = self.workload.machine, tuple(self.links.items())
        return trace[0].model, trace[step].model, machine, id(self.profile(trace, step))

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
