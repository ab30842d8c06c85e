"""`run`: from a model and a pipeline to a trace."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeAlias

from graphlab.core.editing.edit import Edit
from graphlab.core.model import Model
from graphlab.passes import Pass
from graphlab.pipeline.presets import Plan, Preset
from graphlab.pipeline.step import Step, run_step
from graphlab.pipeline.text import parse_pipeline
from graphlab.pipeline.trace import PipelinePart, Trace
from graphlab.support.arguments import whole_number
from graphlab.support.errors import UsageError
from graphlab.support.limits import MAX_NEW_EDGES
from graphlab.support.progress import showing

Entry: TypeAlias = str | Preset | Pass | type[Pass] | Callable[[Model], Edit]
Pipeline: TypeAlias = Entry | Iterable[Entry]


@showing("run")
def run(
    model: Model | Trace,
    pipeline: Pipeline = "cleanup",
    *,
    edge_budget: int = MAX_NEW_EDGES,
    on_step: Callable[[Step], object] | None = None,
) -> Trace:
    """Run passes one after another, and record each step.

    Args:
        model: The input, or a trace to continue. Neither is changed.
        pipeline: A preset's name, pipeline text, a pass, a function from a model to an `Edit`,
            or a list of these.
        edge_budget: The most control edges that bypassing may add in one step.
        on_step: Called with each step as it ends.
    """
    if isinstance(model, Model):
        model = Trace((Step(0, model),))
    if not isinstance(model, Trace):
        raise UsageError(
            f"run takes a model from gl.load, or a trace, not a {type(model).__name__}."
        )
    edge_budget = whole_number("edge_budget", edge_budget, least=0)
    steps, parts = list(model), list(model.parts)
    covered = parts[-1].last_step if parts else 0  # Less than all, if a preset was cut short.
    parts += [PipelinePart(repr(step.pass_), step.index) for step in steps[covered + 1 :]]

    for entry in resolve(pipeline):
        plan = entry.plan() if isinstance(entry, Preset) else _alone(entry)
        pass_: Pass | None = next(plan)
        while pass_ is not None:
            if isinstance(entry, Preset) and not pass_.is_called_for(steps[-1].model):
                pass_ = _advance(plan, changed=False)
                continue
            with showing(pass_.name):
                step = run_step(len(steps), steps[-1].model, pass_, edge_budget)
            steps.append(step)
            if on_step is not None:
                on_step(step)
            pass_ = _advance(plan, changed=step.status == "changed")
        parts.append(PipelinePart(repr(entry), len(steps) - 1))
    return Trace(tuple(steps), tuple(parts))


def resolve(pipeline: Pipeline) -> list[Pass | Preset]:
    """Check a whole pipeline before any of it runs."""
    is_list = isinstance(pipeline, Iterable) and not isinstance(pipeline, str)
    entries = pipeline if is_list else [pipeline]
    return [found for entry in entries for found in _resolve(entry)]  # type: ignore[union-attr]


def _resolve(entry: object) -> Iterator[Pass | Preset]:
    if isinstance(entry, str):
        yield from parse_pipeline(entry)
    elif isinstance(entry, Pass | Preset):
        yield entry
    elif isinstance(entry, type) and issubclass(entry, Pass):
        try:
            yield entry()
        except TypeError as error:
            raise UsageError(f"{entry.name} needs options: {error}.") from error
    elif callable(entry):
        yield _Function(entry)
    else:
        raise UsageError(f"{entry!r} is not a pass. Give a name, a pass object or a function.")


@dataclass(frozen=True, repr=False)
class _Function(Pass):
    """A plain function used as a pass."""

    function: Callable[[Model], Edit]

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", getattr(self.function, "__name__", "function").strip("<>"))

    def propose(self, model: Model) -> Edit:
        return self.function(model)

    def __repr__(self) -> str:
        return self.name


def _alone(pass_: Pass) -> Plan:
    yield pass_


def _advance(plan: Plan, *, changed: bool) -> Pass | None:
    with suppress(StopIteration):
        return plan.send(changed)
    return None
