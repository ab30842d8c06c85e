"""Getting the models of a benchmark ready to do the same job on the same inputs."""

import os
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from graphlab.backends.loading import load, write
from graphlab.backends.registry import format_of
from graphlab.backends.running.base import Call, Runtime, Settings
from graphlab.backends.running.child import RunError
from graphlab.backends.running.program import Engine, Program
from graphlab.backends.running.stopwatch import Lap
from graphlab.core.model import Model
from graphlab.core.types import Array, TensorType
from graphlab.measuring.workload import left_out
from graphlab.pipeline.trace import Trace
from graphlab.support.errors import GraphlabError, UsageError, listing
from graphlab.verification.pairs import Pair
from graphlab.workloads.calls import find_calls
from graphlab.workloads.types import Shapes
from graphlab.workloads.workload import Workload, optional_inputs


@dataclass(eq=False)
class Entrant:
    """One row of a benchmark, as it is filled in."""

    name: str
    step: int | None
    model: Model
    file_bytes: int | None = None
    calls: Sequence[Call] = ()
    program: Program | None = None  # None unless it runs.
    remarks: list[str] = field(default_factory=list)
    laps: list[Lap] = field(default_factory=list)
    reference_laps: list[Lap] = field(default_factory=list)  # The first row's, in the same races.

    def withdraw(self, error: Exception) -> None:
        self.program, self.laps, self.reference_laps = None, [], []
        self.remarks = [f"It did not run: {str(error).rstrip('.')}."]


def entrants_of(subject: object) -> list[Entrant]:
    if isinstance(subject, Trace):
        steps = [step for step in subject if step.status in ("input", "changed")]
        return [Entrant(step.name, step.index, step.model) for step in steps]
    if isinstance(subject, Model):
        return [Entrant(subject.name, None, subject)]
    if not (isinstance(subject, Mapping) and subject):
        given = "an empty dict" if isinstance(subject, Mapping) else f"a {type(subject).__name__}"
        raise UsageError(
            "benchmark takes a trace, such as gl.run(model), or a dict of models by name, "
            f"not {given}."
        )
    for name, value in subject.items():
        if not isinstance(value, Model | str | os.PathLike):
            raise UsageError(
                f"benchmark takes models or paths, such as trace.model, and {name!r} is a "
                f"{type(value).__name__}."
            )
    return [
        Entrant(str(name), None, value if isinstance(value, Model) else load(value))
        for name, value in subject.items()
    ]


class Preparer:
    """The first model that runs settles the inputs and the outputs for those after it."""

    def __init__(
        self,
        settings: Settings,
        engine: Engine,
        inputs: Mapping[str, Any] | None,
        shapes: Shapes | None,
    ) -> None:
        self._settings, self._engine, self._inputs, self._shapes = settings, engine, inputs, shapes
        self._runtime: Runtime | None = None
        self._leader: Entrant | None = None

    def prepare(self, entrant: Entrant) -> None:
        model, runtime = entrant.model, self._runtime_for(entrant)
        entrant.file_bytes = _file_bytes(model, self._settings.folder)
        if self._leader is None:
            workload, settled = Workload(self._inputs, self._shapes), {}
        else:
            workload, settled = Workload(), _same_feeds(self._leader, entrant)
        try:
            entrant.calls = find_calls(model, runtime, workload, settled).calls
            if self._leader is None:
                entrant.remarks = left_out(model, entrant.calls)
            else:
                _match_job(self._leader, entrant)
            entrant.program = format_of(model).prepare_timing(
                runtime, model, entrant.calls, self._engine
            )
        except (RunError, GraphlabError) as error:
            entrant.withdraw(error)
        else:
            self._leader = self._leader or entrant

    def _runtime_for(self, entrant: Entrant) -> Runtime:
        """The steps of a trace share one, and with it their variables' values."""
        model, first = entrant.model, self._runtime
        if first is not None and entrant.step is not None:
            return first
        folder = Path(tempfile.mkdtemp(dir=self._settings.folder))
        settings = replace(self._settings, folder=folder)
        if first is not None and first.first.format == model.format:
            return first.for_other(model, settings)
        runtime = format_of(model).runtime(model, settings)
        self._runtime = first or runtime
        return runtime


def _file_bytes(model: Model, scratch: Path) -> int | None:
    """Save the model in its binary form, and weigh all the files that this makes."""
    folder = Path(tempfile.mkdtemp(dir=scratch))
    try:
        write(model, folder / f"model{model.source.suffix}")
        return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
    except GraphlabError:
        return None
    finally:
        shutil.rmtree(folder)


def _root_names(model: Model, role: str) -> list[str]:
    return list(dict.fromkeys(model.root_table["name"][model.root_table["role"] == role]))


def _feeds(entrant: Entrant) -> dict[str, Array]:
    return {name: value for call in entrant.calls for name, value in call.feeds.items()}


def _counterparts(leader: Entrant, entrant: Entrant, role: str) -> dict[str, str]:
    """Match feeds or fetches by signature key or name. Between files, else by their order."""
    theirs, own = _root_names(leader.model, role), _root_names(entrant.model, role)
    matched = {name: name for name in theirs if name in own}
    if entrant.step is not None:
        return matched
    if leader.model.format == entrant.model.format:
        keyed = Pair(leader.model, entrant.model).names()
        matched |= {name: keyed[name] for name in theirs if keyed.get(name) in own}
    if not matched and len(theirs) == len(own):
        return dict(zip(theirs, own, strict=True))
    return matched


def _same_feeds(leader: Entrant, entrant: Entrant) -> dict[str, Array]:
    """Return those of the leader's values that the model can take, under its own names."""
    names = {name: name for name in optional_inputs(entrant.model)}
    names |= _counterparts(leader, entrant, "feed")
    feeds = {}
    for name, value in _feeds(leader).items():
        if name in names:
            theirs, own = _declared(leader.model, name), _declared(entrant.model, names[name])
            # A TFLite file states sizes even where it takes others.
            if own == theirs or not own.contradicts(theirs.with_shape(value.shape)):
                feeds[names[name]] = value
    return feeds


def _declared(model: Model, name: str) -> TensorType:
    graph, source = model.graph, model.source
    return source.output_type(graph, source.find_tensor(graph, name))


def _match_job(leader: Entrant, entrant: Entrant) -> None:
    """Fetch what the leader does, and say where the two jobs still differ."""
    names = _counterparts(leader, entrant, "fetch")
    asked = dict.fromkeys(name for call in leader.calls for name in call.fetches)
    made = dict.fromkeys(name for call in entrant.calls for name in call.fetches)
    if failed := [names[name] for name in asked if name in names and names[name] not in made]:
        raise RunError(f"it fails at, or must not run, {listing(failed)}")
    wanted = {names[name] for name in asked if name in names}
    if wanted:
        calls = [
            call._replace(fetches=[name for name in call.fetches if name in wanted])
            for call in entrant.calls
        ]
        entrant.calls = [call for call in calls if call.fetches]
    if lost := [name for name in asked if name not in names]:
        entrant.remarks.append(f"It lacks outputs of {leader.name}: {listing(lost)}.")
    shared = _same_feeds(leader, entrant)
    if own := [name for name in _feeds(entrant) if name not in shared]:
        entrant.remarks.append(
            f"What {leader.name} was fed does not fit, so it has values of its own: {listing(own)}."
        )
