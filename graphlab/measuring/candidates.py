"""Getting the models of a benchmark ready to do the same job on the same inputs."""

import os
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from graphlab.backends.loading import load, write
from graphlab.backends.registry import format_of
from graphlab.backends.running.base import Call, Runtime
from graphlab.backends.running.child import RunError
from graphlab.backends.running.program import Lap, Program
from graphlab.core.model import Model
from graphlab.core.types import Array, TensorType
from graphlab.measuring.timing import left_out_notes
from graphlab.pipeline.trace import Trace
from graphlab.support.errors import GraphlabError, UsageError, listing
from graphlab.support.notes import Note, remark_of
from graphlab.verification.pairs import Pair
from graphlab.workloads.calls import find_calls
from graphlab.workloads.workload import Workload, optional_inputs


@dataclass(eq=False)
class Candidate:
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
        text = "It did not run: {why}." if isinstance(error, RunError) else "It did not run: {why}"
        self.remarks = [Note("did_not_run", text, why=remark_of(error))]


def candidates_of(subject: object) -> list[Candidate]:
    if isinstance(subject, Trace):
        steps = [step for step in subject if step.status in ("input", "changed")]
        return [Candidate(step.name, step.index, step.model) for step in steps]
    if isinstance(subject, Model):
        return [Candidate(subject.name, None, subject)]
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
        Candidate(str(name), None, value if isinstance(value, Model) else load(value))
        for name, value in subject.items()
    ]


class Preparer:
    """The first model that runs settles the inputs and the outputs for those after it."""

    def __init__(self, workload: Workload, folder: Path, checkpoint: Path | None) -> None:
        self._workload, self._folder, self._checkpoint = workload, folder, checkpoint
        self._runtime: Runtime | None = None
        self._leader: Candidate | None = None

    def prepare(self, candidate: Candidate) -> None:
        model, runtime = candidate.model, self._runtime_for(candidate)
        candidate.file_bytes = _file_bytes(model, self._folder)
        if self._leader is None:
            workload, settled = self._workload, {}
        else:
            workload = replace(self._workload, inputs=None, shapes=None)
            settled = _same_feeds(self._leader, candidate)
        try:
            candidate.calls = find_calls(model, runtime, workload, settled).calls
            if self._leader is None:
                candidate.remarks = left_out_notes(model, candidate.calls)
            else:
                _match_job(self._leader, candidate)
            engine = self._workload.engine._replace(times_loading=True)
            candidate.program = format_of(model).prepare_timing(
                runtime, model, candidate.calls, engine
            )
        except (RunError, GraphlabError) as error:
            candidate.withdraw(error)
        else:
            self._leader = self._leader or candidate

    def _runtime_for(self, candidate: Candidate) -> Runtime:
        """The steps of a trace share one, and with it their variables' values."""
        model, first = candidate.model, self._runtime
        if first is not None and candidate.step is not None:
            return first
        folder = Path(tempfile.mkdtemp(dir=self._folder))
        settings = replace(self._workload.settings(folder, self._checkpoint), optimizes=False)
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


def _feeds(candidate: Candidate) -> dict[str, Array]:
    return {name: value for call in candidate.calls for name, value in call.feeds.items()}


def _counterparts(leader: Candidate, candidate: Candidate, role: str) -> dict[str, str]:
    """Match feeds or fetches by signature key or name. Between files, else by their order."""
    theirs, own = list(leader.model.tensors_in(role)), list(candidate.model.tensors_in(role))
    matched = {name: name for name in theirs if name in own}
    if candidate.step is not None:
        return matched
    if leader.model.format == candidate.model.format:
        keyed = Pair(leader.model, candidate.model).names()
        matched |= {name: keyed[name] for name in theirs if keyed.get(name) in own}
    if not matched and len(theirs) == len(own):
        return dict(zip(theirs, own, strict=True))
    return matched


def _same_feeds(leader: Candidate, candidate: Candidate) -> dict[str, Array]:
    """Return those of the leader's values that the model can take, under its own names."""
    names = {name: name for name in optional_inputs(candidate.model)}
    names |= _counterparts(leader, candidate, "feed")
    feeds = {}
    for name, value in _feeds(leader).items():
        if name in names:
            theirs, own = _declared(leader.model, name), _declared(candidate.model, names[name])
            # A TFLite file states sizes even where it takes others.
            if own == theirs or not own.contradicts(theirs.with_shape(value.shape)):
                feeds[names[name]] = value
    return feeds


def _declared(model: Model, name: str) -> TensorType:
    graph, source = model.graph, model.source
    return source.output_type(graph, source.find_tensor(graph, name))


def _match_job(leader: Candidate, candidate: Candidate) -> None:
    """Fetch what the leader does, and say where the two jobs still differ."""
    names = _counterparts(leader, candidate, "fetch")
    asked = dict.fromkeys(name for call in leader.calls for name in call.fetches)
    made = dict.fromkeys(name for call in candidate.calls for name in call.fetches)
    if failed := [names[name] for name in asked if name in names and names[name] not in made]:
        raise RunError(f"it fails at, or must not run, {listing(failed)}")
    wanted = {names[name] for name in asked if name in names}
    if wanted:
        calls = [
            call._replace(fetches=[name for name in call.fetches if name in wanted])
            for call in candidate.calls
        ]
        candidate.calls = [call for call in calls if call.fetches]
    if lost := [name for name in asked if name not in names]:
        text = "It lacks outputs of {first}: {names}."
        candidate.remarks.append(
            Note("lacks_outputs", text, first=leader.name, names=listing(lost))
        )
    shared = _same_feeds(leader, candidate)
    if own := [name for name in _feeds(candidate) if name not in shared]:
        text = "What {first} was fed does not fit, so it has values of its own: {names}."
        candidate.remarks.append(Note("own_inputs", text, first=leader.name, names=listing(own)))
