"""One run of a model: its fetches, on inputs that the user gave or that are made up."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from graphlab.backends.registry import format_of
from graphlab.backends.running.base import Call, Failure, Outputs, Runtime, Settings
from graphlab.backends.running.child import RunError
from graphlab.core.model import Model
from graphlab.core.types import Array
from graphlab.support.errors import listing
from graphlab.verification.experiment import design
from graphlab.workloads.inputs import Inputs
from graphlab.workloads.shapes import input_types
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
        yield find_workload(model, runtime, SizedInputs(model, runtime, inputs, shapes))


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


def _distinct(calls: Sequence[Call]) -> list[Call]:
    """Two signatures may name the same tensors. One call serves for both."""
    first: dict[object, Call] = {}
    for call in calls:
        first.setdefault((frozenset(call.feeds), frozenset(call.fetches)), call)
    return list(first.values())


class SizedInputs(Inputs):
    """Plain values of the sizes that the user chose. `settled` ones are fed as they are."""

    def __init__(
        self,
        model: Model,
        runtime: Runtime,
        given: object,
        shapes: Shapes | None,
        settled: Mapping[str, Array] | None = None,
    ) -> None:
        super().__init__([model], runtime, given, batch_size=1)
        self._given[0].update(settled or {})
        self._sized = input_types(model, shapes)

    def learn_types(self, model: Model, names: Sequence[str]) -> None:
        super().learn_types(model, names)
        self.stop_aiming()
        for name in names:
            if known := self._sized.get(model.source.find_tensor(model.graph, name)):
                self._types[name] = known


def find_workload(model: Model, runtime: Runtime, inputs: Inputs) -> Workload:
    """Try one guess at the open sizes after another. Keep the calls that succeed."""
    problems, wanted = [], set(_fetches(model))
    for guess in inputs.guesses:
        experiment = design(runtime, inputs, guess, model, model, {})
        planned = zip(experiment.turns, experiment.calls, strict=True)
        calls = [call for turn, call in planned if turn == 0 and not call.reads_state]
        calls = _distinct([call for call in calls if wanted.intersection(call.fetches)])
        answered = []
        for call, outputs in zip(calls, runtime.run(model, calls) if calls else [], strict=True):
            problems += [value.message for value in outputs.values() if isinstance(value, Failure)]
            if fetches := [
                name for name in call.fetches if not isinstance(outputs.get(name), Failure)
            ]:
                answered.append((call._replace(fetches=fetches), outputs))
        if answered:
            return Workload(runtime, *map(list, zip(*answered, strict=True)))
        problems += experiment.skipped.values()
        if not experiment.is_guess:
            break
    raise RunError(problems[0] if problems else "it has no fetches")
