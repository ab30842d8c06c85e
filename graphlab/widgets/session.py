"""What the explorer holds, and every gesture on it as a method. The views only show this."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any

import pandas as pd
import traitlets
from IPython.core.getipython import get_ipython

from graphlab import datasets
from graphlab.backends.loading import load
from graphlab.core.model import Model
from graphlab.core.names import find_all
from graphlab.core.roots import USER
from graphlab.drawing import draw
from graphlab.measuring.benchmark import benchmark
from graphlab.measuring.compare import compare
from graphlab.measuring.profile import profile
from graphlab.pipeline import ablation
from graphlab.pipeline.recipe import recipe
from graphlab.pipeline.runner import Pipeline, run
from graphlab.pipeline.trace import Trace
from graphlab.reporting.findings import with_tuning_verdicts
from graphlab.support.errors import UsageError
from graphlab.support.notes import join_notes
from graphlab.tuning import tune
from graphlab.verification import verify
from graphlab.widgets.messages import Messages, Notice
from graphlab.widgets.performance import Performance
from graphlab.workloads.machine import Machine, as_machine
from graphlab.workloads.shapes import Shapes, input_types


@dataclass
class Narrowing:
    """A table's filters by column, and the column that it is sorted by, with whether it falls."""

    filters: dict[str, str] = field(default_factory=dict)
    order: tuple[str, bool] | None = None


@dataclass(frozen=True, eq=False)
class State:
    """A gesture replaces this whole, or fails and leaves it."""

    branches: tuple[Trace, ...] = ()
    branch: int = 0
    step: int = 0
    since: int = 0  # The earlier step that views compare `step` with.
    node: int | None = None
    verified: Mapping[Trace, pd.DataFrame] = field(default_factory=dict)
    performance: Performance = field(default_factory=Performance)
    narrowings: dict[str, Narrowing] = field(default_factory=dict)  # Those of Tables, by table.
    opening: int = field(default_factory=count().__next__)  # Numbers the models that are opened.
    set_aside: tuple[State, ...] = ()  # The work on models that were open before.

    def shows_step_of(self, other: State) -> bool:
        """Tell whether the two differ in nothing but the selection."""
        is_same_work = (
            self.branches == other.branches
            and self.verified is other.verified
            and self.performance is other.performance
            and self.set_aside == other.set_aside
        )
        is_same_span = (self.since, self.step) == (other.since, other.step)
        return is_same_work and is_same_span and self.branch == other.branch


class Session(Messages):
    __all__: tuple[str, ...] = (
        *("load", "reopen", "set_roots", "apply", "apply_to_one", "preview", "code"),
        *("branches", "branch", "trace", "step", "model", "selection", "back", "forward"),
        *("shapes", "machine", "verify", "verification", "compare", "profile", "benchmark", "tune"),
    )

    state = traitlets.Instance(State, ())

    @property
    def branches(self) -> tuple[Trace, ...]:
        """Every line of steps that was tried on this model."""
        return self.state.branches

    @property
    def branch(self) -> int:
        """The position of `trace` in `branches`. Set it to change branch."""
        return self.state.branch

    @branch.setter
    def branch(self, index: int) -> None:
        if index not in range(len(self.branches)):
            raise UsageError(f"There is no branch {index!r}: there are {len(self.branches)}.")
        self._show(self.branches, index)

    @property
    def trace(self) -> Trace:
        """The whole branch that is shown, including any steps after `step`."""
        if not self.branches:
            raise UsageError("No model is open. Choose one under Model, or call load.")
        return self.branches[self.branch]

    @property
    def step(self) -> int:
        """The step that is shown. Set it to move along the timeline."""
        return self.state.step

    @step.setter
    def step(self, index: int) -> None:
        step = self.trace[index].index
        self.state = replace(self.state, step=step, since=max(step - 1, 0))

    @property
    def model(self) -> Model:
        """The model at `step`."""
        return self.trace[self.step].model

    @property
    def selection(self) -> str | None:
        """The selected node's name. Set it to a name, `name@function`, an id or None."""
        node = self.state.node
        return None if node is None else self.trace.model.graph.label(node)

    @selection.setter
    def selection(self, node: str | int | None) -> None:
        found = None
        if node is not None:  # A node that replaces another may take its name.
            found = max(find_all(self.trace.model.graph, node).tolist(), key=self.model.graph.holds)
        self.state = replace(self.state, node=found)

    @property
    def verification(self) -> pd.DataFrame | None:
        """What `verify` found for `trace`, or None if it has not run on it."""
        return self.state.verified.get(self.trace) if self.branches else None

    @property
    def shapes(self) -> Shapes:
        """Sizes by input or by name, as `shapes=` takes them. Every view's figures are for them."""
        return dict(self.performance.workload.shapes or {})

    @shapes.setter
    def shapes(self, shapes: Shapes | None) -> None:
        input_types(self.model, shapes)
        known = self.performance
        self.performance = replace(known, workload=replace(known.workload, shapes=shapes))

    @property
    def machine(self) -> Machine | None:
        """The machine of placements and schedules. With None, it has the model's own devices."""
        known = self.performance
        return known.machine_for(self.trace, self.step) if known.links else known.workload.machine

    @machine.setter
    def machine(self, machine: Machine | None) -> None:
        checked, known = None if machine is None else as_machine(machine), self.performance
        self.performance = replace(
            known, workload=replace(known.workload, machine=checked), links={}
        )

    def load(self, source: Any) -> None:
        """Start over with a model, a trace, a sample's name, or anything that `gl.load` opens.

        Any work on the model that was open is set aside for `reopen`.
        """
        if isinstance(source, str) and source in datasets.names() and not os.path.lexists(source):
            source = datasets.load(source)
        trace = run(source if isinstance(source, Model | Trace) else load(source), [])
        self._switch_to(State((trace,), step=len(trace) - 1), self.state.set_aside)

    def reopen(self, index: int = -1) -> None:
        """Return to work that was set aside, by default the latest, and set this work aside."""
        others = list(self.state.set_aside)
        if index not in range(-len(others), len(others)):
            raise UsageError(f"There is no earlier work {index!r}: {len(others)} are set aside.")
        chosen = others.pop(index)
        self._switch_to(chosen, others)

    def set_roots(
        self, fetch: Sequence[str] | str | None = None, feed: Sequence[str] | str | None = None
    ) -> None:
        """Start a branch at the input with these roots. Without `fetch`, it has the first ones."""
        rooted = run(self.branches[0][0].model.with_roots(fetch, feed), [])
        is_spare = len(self.trace) == 1 and 0 < self.branch == len(self.branches) - 1
        kept = self.branches[:-1] if is_spare else self.branches
        self._show((*kept, rooted), len(kept))

    def apply(self, pipeline: Pipeline) -> None:
        """Run passes after `step`. If later steps exist, they stay, and this starts a branch."""
        self._extend(pipeline, self.state.node)

    def apply_to_one(self, pass_: Pipeline) -> None:
        """Run a pass on one node, the selected one if it can, and select that node."""
        self._extend(*ablation.on_one_node(self.model, pass_, self.state.node))

    def back(self) -> None:
        """Show the step before, whether or not it changed anything."""
        self.step = max(self.step - 1, 0)

    def forward(self) -> None:
        """Show the next step, whether or not it changed anything."""
        self.step = min(self.step + 1, len(self.trace) - 1)

    def preview(self) -> pd.DataFrame:
        """Return what each pass would do to `model`."""
        return ablation.preview(self.model, lambda name: self.progress(f"Trying {name}"))

    def verify(self, **options: Any) -> pd.DataFrame:
        """Run `gl.verify` on `trace` at its `shapes`, and keep the result for the report."""
        trace = self.trace
        if len(trace) == 1:
            raise UsageError("There is no step to verify. Apply a pass first.")

        def on_step(step: int) -> None:
            self.progress(f"Verified step {step} of {len(trace) - 1}")

        options.setdefault("shapes", self.performance.shapes_for(trace[0].model))
        verdicts = verify(trace, on_step=on_step, **options)
        verdicts.attrs["runtime_optimizer"] = bool(options.get("runtime_optimizer"))
        # It supersedes the verdicts on every trace that this one continues.
        kept = {t: v for t, v in self.state.verified.items() if _shared(t, trace) < len(t)}
        self.state = replace(self.state, verified={**kept, trace: verdicts})
        return verdicts

    def compare(self, other: Any = None, **options: Any) -> pd.DataFrame:
        """Run `gl.compare` on `model` and another, or else on the input and `model`.

        The table is kept for the map and for Errors.
        """
        if "shapes" in options:
            self.shapes = options.pop("shapes")
        model, first = self.model, self.trace[0].model
        if other is None and model is first:
            raise UsageError("Apply a pass first, or name another file to compare with.")
        before, after = (first, model) if other is None else (model, other)
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            table = compare(before, after, shapes=self.performance.shapes_for(before), **options)
        self.performance = self.performance.with_errors(model, table)
        return table

    def profile(self, **options: Any) -> pd.DataFrame:
        """Run `gl.profile` on `model`, and keep the times for the map, the costs and schedules."""
        if "shapes" in options:
            self.shapes = options.pop("shapes")
        model = self.model
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # Views show `notes`.
            times = profile(model, shapes=self.performance.shapes_for(model), **options)
        self.performance = self.performance.with_measurement(model, times)
        return times

    def benchmark(self, **options: Any) -> pd.DataFrame:
        """Run `gl.benchmark` on `trace`, and keep the result for the cost view."""
        if "shapes" in options:
            self.shapes = options.pop("shapes")
        trace = self.trace
        table = benchmark(trace, shapes=self.performance.shapes_for(trace[0].model), **options)
        self.performance = self.performance.with_measurement(trace, table)
        return table

    def tune(self, **options: Any) -> None:
        """Run `gl.tune` after `step`. If later steps exist, they stay, and this starts a branch."""
        if "shapes" in options:
            self.shapes = options.pop("shapes")
        before = self.model
        trace = tune(self.so_far, shapes=self.performance.shapes_for(before), **options)
        self._continue_with(trace, self.state.node)
        self.tell("Nothing changed." if trace.model is before else "", *trace[-1].notes)

    def code(self) -> str:
        """Return Python that repeats the steps up to `step`."""
        return recipe(self.so_far).code

    # The rest is for the views.

    @property
    def so_far(self) -> Trace:
        return self.trace[: self.step + 1]

    @property
    def since(self) -> int:
        """The step to compare with: where the last run began, or the one before a picked step."""
        return self.state.since

    @property
    def performance(self) -> Performance:
        return self.state.performance

    @performance.setter
    def performance(self, performance: Performance) -> None:
        self.state = replace(self.state, performance=performance)

    @property
    def named_roots(self) -> dict[str, list[str]]:
        """The fetches and feeds that the user chose."""
        roots = self.trace[0].model.roots
        roots = roots[roots["source"] == USER]
        return {role: roots["name"][roots["role"] == role].tolist() for role in ("fetch", "feed")}

    def verdicts(self, trace: Trace) -> pd.DataFrame | None:
        """Return the verdicts of any branch on a trace's first steps. No difference is lost."""
        table = max(_rows_for(trace, self.state.verified), key=_telling, default=None)
        return with_tuning_verdicts(trace, table)

    def latencies(self, trace: Trace) -> pd.DataFrame | None:
        """Return the times that any branch has of a trace's first steps."""
        return max(_rows_for(trace, self.performance.benchmarks), key=len, default=None)

    def discard(self, opening: int) -> None:
        kept = tuple(state for state in self.state.set_aside if state.opening != opening)
        self.state = replace(self.state, set_aside=kept)

    def show_tab(self, title: str) -> None:
        """Only an explorer has tabs."""

    def show_whole_run(self) -> None:
        self._show(self.branches, self.branch)

    @traitlets.observe("state")
    def _forget_messages(self, _: object) -> None:
        self.clear_messages()

    def _switch_to(self, state: State, set_aside: Sequence[State]) -> None:
        outcome = ""
        if sum(map(len, self.branches)) > 1:
            set_aside = [*set_aside, replace(self.state, set_aside=())]
            outcome = f"Your work on {self.model.name} is kept under Model."
        self.state = replace(state, set_aside=tuple(set_aside))
        self.notice = Notice(outcome, self.trace[0].model.warnings)

    def _extend(self, pipeline: Pipeline, node: int | None) -> None:
        start = self.step
        trace = run(
            self.so_far,
            pipeline,
            on_step=lambda step: self.progress(f"Finished step {step.index}, {step.name}"),
        )
        self._continue_with(trace, node)
        new = list(trace)[start + 1 :]
        warned = [
            join_notes(step.name, note, by=": ")
            for step in new
            for note in step.warnings(trace.model)
        ]
        notes = dict.fromkeys(new[0].notes if len(new) == 1 else warned)
        self.tell("Nothing changed." if trace.model is trace[start].model else "", *notes)

    def _continue_with(self, trace: Trace, node: int | None) -> None:
        at = self.branch if self.step == len(self.trace) - 1 else len(self.branches)
        self._show((*self.branches[:at], trace, *self.branches[at + 1 :]), at, node, self.step)

    def _show(
        self, branches: tuple[Trace, ...], branch: int, node: int | None = None, since: int = 0
    ) -> None:
        trace, selected = branches[branch], self.state.node if node is None else node
        # Ids past the input's belong to added nodes, which mean nothing in another branch.
        if branch != self.branch and (selected or 0) >= trace[0].model.graph.size:
            selected = None
        self.state = replace(
            self.state,
            branches=branches,
            branch=branch,
            step=len(trace) - 1,
            since=since,
            node=selected,
        )


def _shared(one: Trace, other: Trace) -> int:
    """Count the steps that two traces have in common, the input included."""
    return sum(a is b for a, b in zip(one, other, strict=False))


def _rows_for(trace: Trace, tables: Mapping[Trace, pd.DataFrame]) -> list[pd.DataFrame]:
    """Return each table's rows for the steps that it shares with `trace`, the latest first."""
    found = (table[table["step"] < _shared(own, trace)] for own, table in tables.items())
    return [table for table in found if len(table)][::-1]


def _telling(verdicts: pd.DataFrame) -> tuple[bool, int]:
    return bool(verdicts["verdict"].eq("different").any()), len(verdicts)


def is_unattended() -> bool:
    """nbconvert and its kin tell the kernel that nobody is there to type. So does Voilà."""
    kernel: Any = getattr(get_ipython(), "kernel", None)
    request = kernel.get_parent() if hasattr(kernel, "get_parent") else {}
    can_type = request.get("content", {}).get("allow_stdin", True)
    return not can_type and "VOILA_REQUEST_URL" not in os.environ


def still(session: Session) -> dict[str, Any]:
    if not session.branches:
        return {"text/plain": "No model is open."}
    trace, node = session.so_far, session.state.node
    around = node if node is not None and session.model.graph.holds(node) else None
    return {"image/svg+xml": draw(trace, around)._repr_svg_(), "text/plain": repr(trace)}
