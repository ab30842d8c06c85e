"""`parallelism`: how much of a run could go side by side, after each step or in each variant."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from graphlab.core.model import Model
from graphlab.placement.scheduling.control import seconds_without
from graphlab.placement.scheduling.result import schedule
from graphlab.placement.scheduling.times import (
    Seconds,
    given_times,
    profiled_names,
    require_same_nodes,
)
from graphlab.support.errors import UsageError
from graphlab.workloads.machine import Machine, as_machine
from graphlab.workloads.types import Shapes


def parallelism(
    models: Any,
    machine: Machine | None = None,
    seconds: Seconds = None,
    shapes: Shapes | None = None,
) -> pd.DataFrame:
    """Return the work, the longest path, their ratio and the simulated time of each model.

    Args:
        models: A trace, for each of its steps, or a dict of models or traces by name.
        machine: By default, `Machine.of` the first model.
        seconds: As for `gl.schedule`. Ids are stable, so one table serves every step.
    """
    named = _named_models(models)
    machine = Machine.of(named[0][1]) if machine is None else as_machine(machine)
    require_same_nodes(named[0][1].graph, profiled_names(seconds))
    times, figures = given_times(seconds), {}
    for _, model in named:
        if model not in figures:  # A step that changes nothing hands on the same model.
            figures[model] = _figures(model, machine, times, shapes)
    table = pd.DataFrame([{"name": name, **figures[model]} for name, model in named])
    return table.set_index("name") if isinstance(models, Mapping) else table.rename_axis("step")


def _named_models(models: Any) -> list[tuple[str, Model]]:
    named: list[tuple[str, Any]] = []
    if isinstance(models, Mapping):
        named = [(str(name), getattr(value, "model", value)) for name, value in models.items()]
    elif type(models).__name__ == "Trace":  # Its class is in a higher layer.
        named = [(step.name, step.model) for step in models]
    if not named or not all(isinstance(model, Model) for _, model in named):
        raise UsageError("parallelism takes a trace, or a dict of models or traces by name.")
    return named


def _figures(
    model: Model, machine: Machine, times: pd.DataFrame, shapes: Shapes | None
) -> dict[str, float]:
    run = schedule(model, machine, times, shapes)
    tasks, hardware = run._problem.tasks, run._problem.layout.hardware
    control = np.flatnonzero(tasks.links.is_control)
    return {
        "work": run._bounds.work,
        "longest_path": run._bounds.longest_path,
        "parallelism": run.parallelism,
        "seconds": run.seconds,
        "seconds_without_control": seconds_without(tasks, hardware, run._problem.device, control),
        "unknown_times": run.attrs["basis"]["unknown"],
    }
