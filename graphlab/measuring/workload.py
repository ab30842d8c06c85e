"""One run of a model: its fetches, on inputs that the user gave or that are made up."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from graphlab.backends.registry import format_of
from graphlab.backends.running.base import Call, Outputs, Runtime, Settings
from graphlab.core.model import Model
from graphlab.support.errors import listing
from graphlab.workloads import workload as workloads
from graphlab.workloads.calls import find_calls
from graphlab.workloads.signatures import roots_of_one_run
from graphlab.workloads.types import Shapes


class Workload(NamedTuple):
    runtime: Runtime
    calls: Sequence[Call]  # One for each signature, and for each fetch with an effect.
    outputs: Sequence[Outputs]


@contextmanager
def workload(
    model: Model,
    shapes: Shapes | None = None,
    inputs: Mapping[str, Any] | None = None,
    *,
    timeout: float = 60,
    allow_side_effects: bool = False,
) -> Iterator[Workload]:
    """Find calls that the model answers, under `verify`'s rules. Raises `RunError` if none does."""
    runtime_type = format_of(model).runtime
    runtime_type.library.require(f"Running {model.name}")
    with tempfile.TemporaryDirectory(prefix="graphlab-") as folder:
        runtime = runtime_type(model, Settings(Path(folder), timeout, 0, allow_side_effects, None))
        yield Workload(runtime, *find_calls(model, runtime, workloads.Workload(inputs, shapes)))


def describe_inputs(calls: Sequence[Call]) -> dict[str, tuple[int, ...]]:
    return {name: value.shape for call in calls for name, value in call.feeds.items()}


def left_out(model: Model, calls: Sequence[Call]) -> list[str]:
    """Return a sentence about the fetches that the calls do not make, if there are any."""
    made = {name for call in calls for name in call.fetches}
    missing = [name for name in _fetches(model) if name not in made]
    return [f"Left out, as they fail or must not run: {listing(missing)}."] if missing else []


def _fetches(model: Model) -> list[str]:
    roots = roots_of_one_run(model)
    return list(roots["name"][roots["role"] == "fetch"].unique())
