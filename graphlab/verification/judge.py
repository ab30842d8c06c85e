"""From the runs of two models to a verdict."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import pairwise

import numpy as np

from graphlab.backends.running.base import Call, Outputs, Runtime
from graphlab.backends.running.child import RunError, TimeLimitError
from graphlab.backends.running.samples import Drift
from graphlab.comparing.layers import compare_layers
from graphlab.core.columns import NONE
from graphlab.core.editing.apply import apply
from graphlab.core.editing.edit import Edit
from graphlab.core.graph import MAIN, Graph
from graphlab.core.model import Model
from graphlab.core.traits import Trait
from graphlab.core.types import Array
from graphlab.support.errors import GraphlabError, MissingExtraError, listing
from graphlab.support.notes import join_notes, remark_of
from graphlab.verification import sides, verdicts
from graphlab.verification.change import Change
from graphlab.verification.comparison import Gap, Tolerance, compare, severity, worst
from graphlab.verification.culprit import find_culprit
from graphlab.verification.experiment import Experiment, Slot, has_state
from graphlab.verification.inspection import NUDGES, REPEATS, Inspection
from graphlab.verification.ordering import Race
from graphlab.verification.sides import Draws, Side, calls_key, match_draws
from graphlab.verification.verdicts import Verdict
from graphlab.workloads.calls import describe_inputs
from graphlab.workloads.workload import Workload, user_values

_RUNS_KEPT = 4


class Judge:
    """Holds what all comparisons of one `verify` share."""

    def __init__(
        self,
        models: Sequence[Model],
        runtime: Runtime,
        workload: Workload,
        tolerance: float,
        batch_size: int,
    ) -> None:
        """`models` are all that will be compared, with the first one's names for their inputs."""
        self.runtime, self.tolerance, self.batch_size = runtime, tolerance, batch_size
        self._workload, self._last = workload, models[-1]
        self._given = user_values(models, workload.inputs)
        self._runs: dict[tuple[Graph, bytes, int], list[Outputs]] = {}
        self._lost: dict[bytes, TimeLimitError] = {}  # Calls that hung once would hang again.

    def judge(
        self,
        change: Change,
        later: Side | None = None,
        fixed: Mapping[str, Array] | None = None,
        *,
        explains: bool = True,
        inspects: bool = True,
    ) -> Verdict:
        """`later` runs a model from another file.

        Unless it `explains`, no culprit is sought, and unless it `inspects`, only results count.
        """
        before, after, runtime = change.before, change.after, self.runtime
        if foreign := runtime.foreign_ops(after) - runtime.foreign_ops(before):
            return verdicts.unloadable(
                f"{min(foreign)} is not one of {runtime.library.title}'s ops"
            )
        draws = match_draws(change, runtime)
        earlier = Side(before, runtime, seeds=draws.earlier)
        later = replace(later or Side(after, runtime), seeds=draws.later)
        models = list(dict.fromkeys([before, later.renamed]))
        describe = partial(
            describe_inputs,
            models,
            runtime,
            self._workload,
            given=self._given,
            batch_size=self.batch_size,
            sized_like=self._last,
        )
        try:
            run = partial(self._run, earlier)
            experiment = Experiment(earlier, later, describe, self._given, fixed or {}, run)
        except MissingExtraError:
            raise
        except (RunError, GraphlabError) as error:
            text = "The earlier model cannot run: {why}."
            return verdicts.about("not_run", None, "cannot_run", text, why=remark_of(error))
        return _Hearing(self, change, experiment, draws, explains).verdict(inspects=inspects)

    def first_layer(self, change: Change, call: Call) -> str | None:
        """Name the first layer that is past the tolerance by itself, on one call's inputs."""
        workload = replace(self._workload, inputs=call.feeds, shapes=None)
        try:
            rows = compare_layers(change.before, change.after, workload).rows
        except (RunError, GraphlabError):
            return None
        return next((row.name for row in rows if (row.own_error or 0) > self.tolerance), None)

    def _run(self, side: Side, calls: Sequence[Call]) -> list[Outputs]:
        key = side.model.graph, calls_key(calls), side.runtime.most_bytes
        if key[1] in self._lost:
            raise self._lost[key[1]]
        if key not in self._runs:
            try:
                self._runs[key] = side.run(calls)
            except TimeLimitError as error:
                self._lost[key[1]] = error
                raise
        self._runs = dict([*self._runs.items(), (key, self._runs[key])][-_RUNS_KEPT:])
        return self._runs[key]


class _Hearing:
    """One comparison, once the earlier model has run."""

    def __init__(
        self, judge: Judge, change: Change, experiment: Experiment, draws: Draws, explains: bool
    ) -> None:
        self._judge, self._change, self._experiment = judge, change, experiment
        self._draws, self._explains = draws, explains
        self._magnified: set[str] = set()
        self._is_same = change.before.graph is change.after.graph

    def verdict(self, *, inspects: bool) -> Verdict:
        experiment = self._experiment
        if not any(slot.name in experiment.fetches for slot in experiment.slots):
            return self._without_results()
        verdict = self._by_results(inspects=inspects)
        if verdict.verdict == "different":
            return verdict
        if verdict.verdict == "equal" and (reservation := self._reservation()):
            verdict = reservation._replace(detail=join_notes(reservation.detail, verdict.detail))
        if self._is_same or not inspects:
            return verdict
        found = self._inspection.findings()
        if found.race is not None and (forced := self._in_the_other_order(found.race)):
            return forced
        return verdicts.with_findings(verdict, found)

    def _without_results(self) -> Verdict:
        """Whatever the inputs, a model that loaded should still load.

        But a runtime may check a body only when it runs, so inlining can bring out an old fault.
        """
        experiment, graphs = self._experiment, (self._change.before.graph, self._change.after.graph)
        old, new = (np.count_nonzero(graph.ops & (graph.scope != MAIN)) for graph in graphs)
        if not self._is_same and new >= old:
            why = _why_unloadable(experiment.later)
            if why and not _why_unloadable(experiment.earlier):
                return verdicts.unloadable(why)
        if experiment.barred:
            return verdicts.barred(experiment)
        return verdicts.left_out("not_run", experiment.left_out)

    def _by_results(self, *, inspects: bool) -> Verdict:
        experiment, calls = self._experiment, self._experiment.later_calls()
        earlier, later = experiment.earlier, experiment.later
        is_certain = self._is_same and not has_state(earlier.model)
        actual = experiment.expected if is_certain else later.attempt(calls)
        gaps = self._gaps(experiment.slots, actual)
        past_tolerance = [slot for slot, gap in gaps.items() if gap.complaint]
        if inspects and not self._is_same:
            gaps |= self._after_magnified(gaps, actual)
        gaps |= self._less_rounding(gaps, actual)
        if not (differing := [slot for slot, gap in gaps.items() if gap.complaint]):
            magnified = past_tolerance[0].name if past_tolerance else None
            return verdicts.equal(experiment, worst(list(gaps.values())).error, magnified)

        # A fault shows in every run, and chance neither always nor in one model only.
        repeats = REPEATS if has_state(earlier.model) else 0
        again = partial(earlier.attempt, experiment.calls)
        steady = [] if self._is_same else self._always(differing, again, repeats, differ=False)
        faults = self._always(steady, partial(later.attempt, calls), repeats, differ=True)
        sure = [s for s in faults if gaps[s].error is None or not self._has_other_draws(s)]
        if sure:
            slot = max(sure, key=lambda s: (s.name in experiment.fetches, severity(gaps[s])))
            return self._different(slot, gaps[slot])

        if faults:
            code, slots = "other_draws", faults
            text = "{tensor!r} differs, but its random ops cannot be given the same draws"
        elif unsteady := set(differing) - set(steady):
            code, slots = "earlier_varies", list(unsteady)
            text = "The earlier model does not always give the same {tensor!r}"
        else:
            code, slots = "later_varies", differing
            text = "The later model does not always give the same {tensor!r}, though the earlier"
            text += " one did in every run: by chance, or because the step lost an order"
        name = min(slots, key=lambda slot: (slot.name not in experiment.fetches, slot)).name
        text += "; {agree:,} of {count:,} results agree."
        agree = len(gaps) - len(differing)
        return verdicts.about("inconclusive", name, code, text, agree=agree, count=len(gaps))

    def _gaps(
        self, slots: Sequence[Slot], actual: list[Outputs], nudged: Sequence[list[Outputs]] = ()
    ) -> dict[Slot, Gap]:
        expected, tolerance = self._experiment.expected, self._judge.tolerance
        magnified = self._magnified
        return {
            Slot(call, name): compare(
                expected[call][name],
                actual[call][name],
                Tolerance(tolerance, self._epsilon_of.get(name, 0), is_magnified=name in magnified),
                [outputs[call][name] for outputs in nudged],
            )
            for call, name in slots
        }

    def _after_magnified(self, gaps: Mapping[Slot, Gap], actual: list[Outputs]) -> dict[Slot, Gap]:
        """Judge again the outputs before which rounding has already built up."""
        slots = [slot for slot, gap in gaps.items() if gap.complaint]
        if not slots or any(gaps[s].error is None or s.name not in self._nodes_of for s in slots):
            return {}
        nodes = self._inspection.magnified()
        self._magnified = {slot.name for slot in slots if nodes[self._nodes_of[slot.name]]}
        return self._gaps(slots, actual)

    def _less_rounding(self, gaps: Mapping[Slot, Gap], actual: list[Outputs]) -> dict[Slot, Gap]:
        """Judge again what is just past the tolerance, by how far a nudge moves it."""
        experiment = self._experiment
        found: dict[Slot, Gap] = {}
        if any(gap.complaint and not gap.may_be_rounding for gap in gaps.values()):
            return {}
        by_epsilon: dict[float, list[Slot]] = {}
        for slot in (slot for slot, gap in gaps.items() if gap.complaint):
            by_epsilon.setdefault(self._epsilon_of.get(slot.name, 0), []).append(slot)
        for epsilon, slots in by_epsilon.items():
            nudged: list[list[Outputs]] = []
            while slots and len(nudged) < NUDGES:
                side, calls = experiment.earlier.nudged(experiment.calls, epsilon, len(nudged))
                nudged.append(side.attempt(calls))
                found |= self._gaps(slots, actual, nudged)
                slots = [slot for slot in slots if found[slot].complaint]
        return found

    def _always(
        self, slots: list[Slot], run: Callable[[], list[Outputs]], repeats: int, *, differ: bool
    ) -> list[Slot]:
        """Return the slots that differ in every repeated run, or that agree in every one."""
        for _ in range(repeats):
            gaps = self._gaps(slots, run()) if slots else {}
            slots = [slot for slot in slots if bool(gaps[slot].complaint) == differ]
        return slots

    def _has_other_draws(self, slot: Slot) -> bool:
        if self._experiment.calls[slot.call].reads_state:
            return bool(self._draws.unsure.any())
        return bool(self._draws.unsure[self._nodes_of[slot.name]])

    def _different(self, slot: Slot, gap: Gap) -> Verdict:
        change, experiment = self._change, self._experiment
        verdict = verdicts.different(experiment, slot, gap, _lost_feeds(change))
        if not self._explains:
            return verdict
        if change.is_by_another_tool:
            found = self._inspection.first_difference()
            culprit = found.culprit
            if culprit is None and slot.name in experiment.fetches:
                culprit = self._inspection.origin_of_output(slot.name)
            if change.decisions is None and self._is_vague(culprit):
                culprit = self._judge.first_layer(change, experiment.calls[slot.call]) or culprit
            verdict = verdicts.with_culprit(verdict, culprit, "It begins at {!r}.")
            return verdict._replace(inner=found.inner)

        def goes_wrong(model: Model) -> bool:
            side = replace(experiment.earlier, model=model)
            found = self._gaps([slot], side.attempt(experiment.later_calls(model)))[slot]
            return bool(found.complaint) and (found.error is None) == (gap.error is None)

        culprit = None if experiment.cuts else find_culprit(change, goes_wrong)
        return verdicts.with_culprit(verdict, culprit)

    def _is_vague(self, culprit: str | None) -> bool:
        """The graphs tell nothing where only variables differ, and a call is a whole network."""
        graphs = self._change.before.graph, self._change.after.graph
        calls = (g.label(int(at)) for g in graphs for at in np.flatnonzero(g.has(Trait.CALL)))
        return culprit is None or culprit in calls

    def _reservation(self) -> Verdict | None:
        """Return a reason why results that agree do not show the models to be equal."""
        experiment = self._experiment
        if experiment.barred:
            return verdicts.barred(experiment)
        if experiment.left_out:
            return verdicts.left_out("inconclusive", experiment.left_out)
        for results, state in pairwise(experiment.expected):
            if any(value is not None for value in results.values()):
                continue  # Its values answer for the state that matters.
            for name in experiment.lost_state:
                if isinstance(drift := state.get(name), Drift) and np.any(drift.change):
                    text = "{fetch!r} gives no value but writes {tensor!r}, and the later model"
                    text += " has no variable of that name to compare."
                    fetch = next(iter(results))
                    return verdicts.about("inconclusive", name, "lost_state", text, fetch=fetch)
        return None

    def _in_the_other_order(self, race: Race) -> Verdict | None:
        """Force the order that the step no longer rules out, and see whether a result changes."""
        experiment, after = self._experiment, self._change.after
        if after.graph.scope[race.first] == MAIN and after.in_role("fetch").sum() > 1:
            return None  # The new edge might run the second node in a call that does not need it.
        try:
            forced = apply(Edit(after).wait(race.first, on=race.second, cause=NONE)).model
        except GraphlabError:
            return None
        later, calls = experiment.later, experiment.later_calls()
        agreeing = self._always(experiment.slots, partial(later.attempt, calls), 1, differ=False)
        for slot, gap in self._gaps(agreeing, replace(later, model=forced).attempt(calls)).items():
            if gap.complaint and gap.error is not None:
                first, second = map(after.graph.label, race)
                cause = f" when {second!r} runs before {first!r}, for which it no longer waits"
                return verdicts.different(experiment, slot, gap, cause)._replace(culprit=second)
        return None

    @cached_property
    def _inspection(self) -> Inspection:
        judge = self._judge
        return Inspection(
            self._change, self._experiment, judge.tolerance, self._epsilons, judge.batch_size
        )

    @cached_property
    def _epsilons(self) -> Array:
        return sides.narrow_epsilons(self._change.before)

    @cached_property
    def _nodes_of(self) -> dict[str, int]:
        return {root.name: root.id for root in self._change.before.root_rows}

    @cached_property
    def _epsilon_of(self) -> dict[str, float]:
        return {name: float(self._epsilons[node]) for name, node in self._nodes_of.items()}


def _why_unloadable(side: Side) -> str:
    try:
        side.run([])
    except RunError as error:
        return remark_of(error)
    return ""


def _lost_feeds(change: Change) -> str:
    feeds = (root for root in change.before.root_rows if root.role == "feed")
    lost = {repr(root.name): None for root in feeds if change.difference.partner[root.id] == NONE}
    if lost and change.decisions is not None:
        return f"; the step removed the feed {listing(list(lost), most=3)}"
    return ""
