"""The search: take one form after another where it is faster, then verify and confirm the result.

Each form is first tried wherever it applies. If that gains nothing, it is tried on each group of
like nodes, the slowest group first. So the repeats of a layer are measured together, once.
"""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import Any

import pandas as pd

from graphlab import ops
from graphlab.backends.running.child import TimeLimitError
from graphlab.core.reasons import Action
from graphlab.measuring.profile import profile
from graphlab.passes import SetOpset, SkipEmptyAttention
from graphlab.pipeline.presets import PRESETS
from graphlab.pipeline.runner import run
from graphlab.pipeline.trace import Trace
from graphlab.rewriting.base import GuardedPass
from graphlab.support.errors import GraphlabError, UsageError
from graphlab.support.notes import Note, join_notes, remark_of
from graphlab.tuning import forms
from graphlab.tuning.forms import Form, FormCandidate
from graphlab.tuning.races import Budget, Racetrack, Timing
from graphlab.verification import verify

_LOADS_TO_FINISH = 9  # Four to confirm the result, and as much as five to verify it.
_TIDYINGS_TO_VERIFY = 4  # Beside its runs, verifying works on the graph as long as that.
_LEAST_SHARE = 0.04  # Of a run's time. A gain in less than that would be lost in the noise.
_TOGETHER = "The steps that tuning took were compared as one."
_OUT_OF_TIME = Note(
    "out_of_time", "The time ran out before every form was tried. Give it more seconds."
)


@dataclass(eq=False)
class Trial:
    candidate: FormCandidate
    timing: Timing
    outcome: str  # A key of `record.OUTCOMES`.
    detail: str = ""


@dataclass(eq=False)
class Search:
    """Its fields hold the best so far at any moment, for when the user interrupts it."""

    start: Trace
    track: Racetrack
    budget: Budget
    opset: int | None
    run_options: Mapping[str, Any]  # Those that `profile` and `verify` share.
    threads: int
    trials: list[Trial] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    verdicts: pd.DataFrame | None = None
    confirmation: Timing | None = None

    def __post_init__(self) -> None:
        self._tidy, self._tidying_seconds = self.start, 0.0
        self._converted: dict[Trace, Trace] = {}
        self._completed: dict[Trace, Trace] = {}
        self._tried: set[object] = set()

    @property
    def taken(self) -> list[Trial]:
        return [trial for trial in self.trials if trial.outcome == "taken"]

    @property
    def best(self) -> Trace:
        """The fastest form so far, completed so that it runs at every size that the input does."""
        if not self.taken:
            return self.start
        fastest = self._current
        if fastest not in self._completed:
            is_fused = _attentions(fastest) > _attentions(self.start)
            self._completed = {fastest: run(fastest, SkipEmptyAttention) if is_fused else fastest}
        return self._completed[fastest]

    def go(self, own: Sequence[Form]) -> None:
        """Forms are written for a simplified model, so that is where the search starts."""
        left = self.budget.left
        tidying = forms.apply(Form(forms.TIDYING, PRESETS[forms.TIDYING]), self.start)
        self._tidying_seconds = left - self.budget.left
        self._tidy = tidying.trace if tidying else self.start
        try:
            for form in chain(own, forms.built_in(), self._by_group()):
                self._check_time(2)
                if self._try(form) and form.name in {each.name for each in own}:
                    self._verify()  # Later forms should not build on a wrong one.
        except TimeLimitError:
            self.notes.append(_OUT_OF_TIME)
        if tidying and not self.taken and self._tidy is not self.start:
            with suppress(TimeLimitError):
                self._race(self.start, tidying, partial(self._spare, _LOADS_TO_FINISH - 4))
        self._verify()
        self._confirm()

    def _spare(self, loads: int = _LOADS_TO_FINISH) -> float:
        to_finish = loads * self.track.load_seconds + _TIDYINGS_TO_VERIFY * self._tidying_seconds
        return self.budget.left - to_finish

    def _check_time(self, loads: int) -> None:
        if self._spare() < loads * self.track.load_seconds:
            raise TimeLimitError(_OUT_OF_TIME)

    @property
    def _current(self) -> Trace:
        return self.taken[-1].candidate.trace if self.taken else self._tidy

    def _by_group(self) -> Iterator[Form]:
        """Yield the forms that gained nothing as a whole again, for one group of nodes each."""
        again = [t.candidate.form for t in self.trials if t.outcome in ("slower", "no_gain")]
        groups = [(form, group) for form in again for group in self._groups(form)]
        if not groups:
            return
        self._check_time(4)
        shares = self._shares()
        stakes = [(shares.reindex(g.touched).sum(), form.at(g.nodes)) for form, g in groups]
        stakes.sort(key=lambda pair: -pair[0])
        yield from (form for stake, form in stakes if stake >= _LEAST_SHARE)

    def _groups(self, form: Form) -> list[forms.Group]:
        self._check_time(2)
        is_divisible = isinstance(form.change, GuardedPass) and form.change.only is None
        candidate = self._apply(form) if is_divisible else None
        groups = forms.groups(self._base(form).model, candidate) if candidate else []
        return groups if len(groups) > 1 else []

    def _shares(self) -> "pd.Series[float]":
        """Return each node's share of a run. Without a profiler, all have the same."""
        model = self._current.model
        seconds = pd.Series(1.0, model.nodes.index)
        with warnings.catch_warnings(action="ignore"), suppress(UsageError):
            options = {**self.run_options, "threads": self.threads, "runtime_optimizer": False}
            table = profile(model, timeout=max(self._spare(), 0.001), **options)
            seconds = table["seconds"].dropna() if table["seconds"].sum() else seconds
        return seconds / seconds.sum()

    def _base(self, form: Form) -> Trace:
        current = self._current
        if not form.wants_opset or self.opset is None:
            return current
        if current not in self._converted:
            try:
                converted = run(current, SetOpset(self.opset))
            except GraphlabError as error:
                self.notes.append(remark_of(error))
                self.opset, converted = None, current
            self._converted = {current: current if converted.model is current.model else converted}
        return self._converted[current]

    def _apply(self, form: Form) -> FormCandidate | None:
        # An earlier form may have replaced the nodes that this one names.
        base, only = self._base(form), getattr(form.change, "only", None) or ()
        if not all(base.model.graph.holds(node) for node in only if isinstance(node, int)):
            return None
        return forms.apply(form, base)

    def _try(self, form: Form) -> bool:
        self.budget.show()
        if (candidate := self._apply(form)) is None:
            return False
        decided = candidate.trace[candidate.step].decided
        reasons = frozenset(d.reasons[0].name for d in decided if d.action is not Action.KEPT)
        if (reasons, candidate.nodes) in self._tried:  # A pass and one of its rules may agree.
            return False
        self._tried.add((reasons, candidate.nodes))
        is_converted = self._base(form) is not self._current
        is_taken = self._race(self._current, forms.tidied(candidate), self._spare)
        if is_converted and self.trials[-1].outcome == "fails":
            self.opset = None  # The runtime may lack a kernel for some op's newer version.
            self._tried.remove((reasons, candidate.nodes))
        return is_taken

    def _race(self, reference: Trace, candidate: FormCandidate, spare: Callable[[], float]) -> bool:
        timing = self.track.screen(reference.model, candidate.trace.model, spare)
        if timing.failure:
            outcome = "fails"
        elif timing.is_worth_taking or (timing.is_promising and not self.taken):
            outcome, self.verdicts = "taken", None  # If it stays alone, confirming it will tell.
        elif timing.is_cut_short:
            outcome = "undecided"
        else:
            outcome = "slower" if timing.is_slower else "no_gain"
        self.trials.append(Trial(candidate, timing, outcome, timing.failure))
        return outcome == "taken"

    def _verify(self) -> None:
        """Go back to before the first step whose outputs differ."""
        if not self.taken or self.verdicts is not None:
            return
        limit = max(self.budget.left, 10 * self.track.load_seconds, 1)
        options = {**self.run_options, "timeout": limit, "runtime_optimizer": True}
        verdicts = _for_each_step(verify(_as_one_step(self.best), **options), self.best)
        if (verdicts["verdict"] == "different").any():
            by_step = verify(self.best, **options)
            verdicts = by_step if (by_step["verdict"] == "different").any() else verdicts
        wrong = verdicts[verdicts["verdict"] == "different"]
        if not wrong.empty:
            step, detail = wrong["step"].iloc[0], wrong["detail"].iloc[0]
            since = [trial for trial in self.taken if len(trial.candidate.trace) > step]
            first, *later = since or self.taken  # Past all of them is the step that completes them.
            first.outcome, first.detail = "different", detail
            for trial in later:
                trial.outcome = "undone"
            if step < len(self._tidy):
                self._tidy = self.start
        self.verdicts = verdicts[verdicts["step"] < len(self.best)]
        self.budget.show()

    def _confirm(self) -> None:
        if not self.taken:
            return
        with suppress(TimeLimitError):
            self.confirmation = self.track.confirm(self.start.model, self.best.model)
        if not (self.confirmation and self.confirmation.is_faster):
            for trial in self.taken:
                trial.outcome = "unconfirmed"


def _attentions(trace: Trace) -> int:
    graph = trace.model.graph
    return int(trace.model.source.dialect.select(graph, ops.Attention).sum())


def _as_one_step(trace: Trace) -> Trace:
    """Only the result counts, and each further comparison would load the model four more times."""
    decided = tuple(decision for step in trace for decision in step.decided)
    return Trace((trace[0], replace(trace[-1], index=1, status="changed", decided=decided)))


def _for_each_step(verdict: pd.DataFrame, trace: Trace) -> pd.DataFrame:
    """The counts of changed nodes are for all steps together, so only the last change has them."""
    steps = list(trace)[1:]
    rows = verdict.iloc[[0] * len(steps)].reset_index(drop=True)
    rows["step"], rows["pass"] = [step.index for step in steps], [step.name for step in steps]
    rows["detail"] = rows["detail"].map(lambda text: join_notes(text, _TOGETHER))
    last = max(step.index for step in steps if step.status == "changed")
    rows.loc[rows["step"] != last, ["changes", "share_run"]] = None
    return rows
