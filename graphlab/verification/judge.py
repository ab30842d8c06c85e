"""From the runs of two models to a verdict."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from graphlab.backends.running.base import Call, Failure, Outputs, Runtime
from graphlab.backends.running.child import ChildLostError, RunError
from graphlab.core.columns import NONE
from graphlab.core.editing.apply import apply
from graphlab.core.editing.edit import Edit
from graphlab.core.graph import MAIN, Graph
from graphlab.core.model import Model
from graphlab.core.traits import Trait
from graphlab.core.types import Array
from graphlab.passes import ExposeState, SetConstants
from graphlab.pipeline.step import Step
from graphlab.support.errors import GraphlabError, MissingExtraError
from graphlab.verification import rounding, verdicts
from graphlab.verification.changes import Changes, narrowed_inputs
from graphlab.verification.comparison import Gap, compare, severity, worst
from graphlab.verification.culprit import find_culprit
from graphlab.verification.experiment import Experiment, calls_key, design
from graphlab.verification.exposed_state import with_state_stored
from graphlab.verification.inspection import REPEATS, Inspection
from graphlab.verification.ordering import Race
from graphlab.verification.verdicts import Slot, Verdict
from graphlab.workloads.inputs import Inputs, convert


class Judge:
    """Judges the steps of one trace in order, and runs no model twice for the same purpose."""

    def __init__(self, runtime: Runtime, inputs: Inputs, tolerance: float) -> None:
        self._runtime, self._inputs, self._tolerance = runtime, inputs, tolerance
        self._runs: dict[tuple[Graph, bytes, int], list[Outputs] | RunError] = {}
        self._lost: dict[bytes, ChildLostError] = {}  # Calls that hung once would hang again.
        self._repeatable: set[tuple[Graph, bytes]] = set()
        self._guess = inputs.guesses[0]
        self._searched: set[tuple[str, ...]] = set()

    def step(self, before: Model, step: Step) -> Verdict:
        if isinstance(step.pass_, ExposeState) and step.model.graph is not before.graph:
            return self.pair(before, with_state_stored(before, step.model))
        return self._judge(before, step.model, step)

    def pair(self, before: Model, after: Model) -> Verdict:
        """Judge two models whose ids have nothing to do with each other, by their results alone."""
        return self._judge(before, after, None)

    def _judge(self, before: Model, after: Model, step: Step | None) -> Verdict:
        self._runs = {key: run for key, run in self._runs.items() if key[0] is before.graph}
        if foreign := self._runtime.foreign_ops(after) - self._runtime.foreign_ops(before):
            title = self._runtime.library.title
            return verdicts.unloadable(f"{min(foreign)} is not one of {title}'s ops")
        if step is not None and (narrowed := narrowed_inputs(before, step)):
            return verdicts.changed_interface(narrowed)
        try:
            experiment, expected = self._baseline(before, after, _fixed(before, step))
        except MissingExtraError:
            raise
        except (RunError, GraphlabError) as error:
            cause = str(error).rstrip(".")
            return Verdict("not_run", None, None, None, f"The earlier model cannot run: {cause}.")

        slots = verdicts.telling_slots(experiment, expected)
        compared = {name for _, name in slots}.intersection(experiment.fetches)
        if not compared:
            return self._without_results(before, after, experiment, expected)
        verdict = self._by_results(before, after, step, experiment, expected, slots)
        if verdict.verdict == "equal":
            verdict = verdicts.unconfirmed(experiment, expected, slots) or verdict
        if verdict.verdict == "different" or step is None or after.graph is before.graph:
            return verdict

        calls = (experiment.calls, experiment.later_calls(after, expected))
        found = Inspection(
            self._runtime, self._inputs, Changes(before, step), calls, compared, self._tolerance
        ).findings()
        if found.race is not None and verdict.verdict == "equal":
            verdict = (
                self._against_the_odds(after, found.race, experiment, expected, slots) or verdict
            )
        return verdict if verdict.verdict == "different" else verdicts.with_findings(verdict, found)

    def _without_results(
        self, before: Model, after: Model, experiment: Experiment, expected: list[Outputs]
    ) -> Verdict:
        """Whatever the inputs, a model that loaded should still load.

        But a runtime may check a body only when it runs, so inlining can bring out an old fault.
        """
        old, new = (
            np.count_nonzero(g.ops & (g.scope != MAIN)) for g in (before.graph, after.graph)
        )
        if after.graph is not before.graph and new >= old:
            why = self._why_unloadable(after)
            if why and not self._why_unloadable(before):
                return verdicts.unloadable(why)
        return (
            verdicts.barred(experiment)
            if experiment.barred
            else verdicts.not_run(experiment, expected)
        )

    def _why_unloadable(self, model: Model) -> str:
        try:
            self._run(model, [], 0)
        except (RunError, GraphlabError) as error:
            return str(error).rstrip(".")
        return ""

    def _by_results(
        self,
        before: Model,
        after: Model,
        step: Step | None,
        experiment: Experiment,
        expected: list[Outputs],
        slots: list[Slot],
    ) -> Verdict:
        calls = experiment.later_calls(after, expected)
        key, is_same = calls_key(calls), after.graph is before.graph

        def gaps_after(repeat: int) -> dict[Slot, Gap]:
            if is_same and (before.graph, experiment.key) not in self._repeatable:
                repeat += 1
            return self._gaps(slots, expected, self._attempt(after, calls, repeat))

        def gaps_before(repeat: int) -> dict[Slot, Gap]:
            return self._gaps(slots, expected, self._attempt(before, experiment.calls, repeat))

        gaps = gaps_after(0)
        differing = [slot for slot in slots if gaps[slot].complaint]
        magnified = set()
        if (
            differing
            and not is_same
            and (rounding.may_round(step) or self._runtime.settings.optimizes)
        ):
            actual = self._attempt(after, calls, 0)
            magnified = self._magnified(before, experiment, differing, expected, actual)
            differing = [slot for slot in differing if slot not in magnified]
        has_run = not isinstance(self._runs.get((after.graph, key, 0)), RunError)
        suspects = [] if is_same else differing
        if has_run and not is_same:  # Chance does not stop a model from loading.
            repeats = REPEATS if _may_be_random(before) else 1
            suspects = _always(differing, gaps_before, repeats, differ=False)
        by_itself = set(differing) - set(suspects)
        if has_run and _may_be_random(before):  # Nor does it miss the same value every time.
            suspects = _always(suspects, gaps_after, REPEATS, differ=True)
        if suspects:
            slot = max(suspects, key=lambda s: (s[1] in experiment.fetches, severity(gaps[s])))
            if step is None:
                return verdicts.different(experiment, slot, gaps[slot])
            culprit = self._culprit(before, step, experiment, expected, slot, gaps[slot])
            cause = verdicts.lost_feeds(before, after)
            return verdicts.different(experiment, slot, gaps[slot], culprit, cause)

        if differing:
            return verdicts.inconclusive(experiment, slots, differing, by_itself)
        self._repeatable.add((after.graph, key))
        opening = "The graph is unchanged, and runs" if is_same else "Compared"
        error = worst(list(gaps.values())).error
        detail = verdicts.coverage(opening, experiment, expected, slots)
        if magnified:
            detail += (
                f" {min(magnified)[1]!r} is past the tolerance, but moves about as much when the "
                "inputs change in their last bit."
            )
        return Verdict("equal", None, error, None, detail)

    def _magnified(
        self,
        before: Model,
        experiment: Experiment,
        slots: list[Slot],
        expected: list[Outputs],
        actual: list[Outputs],
    ) -> set[Slot]:
        """Return the results whose difference is rounding that the model itself magnifies."""
        loose = self._tolerance * rounding.MOST_MAGNIFIED
        gaps = {(i, name): compare(expected[i][name], actual[i][name], loose) for i, name in slots}
        if not (
            near := [slot for slot in slots if gaps[slot].is_faint or not gaps[slot].complaint]
        ):
            return set()
        nudged = self._attempt(before, rounding.nudged(experiment.calls), 0)

        def own_gap(call: int, name: str) -> Gap:
            old, new = expected[call][name], actual[call][name]
            return compare(old, rounding.where_differing(old, new, nudged[call][name]), loose)

        return {slot for slot in near if rounding.is_explained(gaps[slot], own_gap(*slot))}

    def _against_the_odds(
        self,
        after: Model,
        race: Race,
        experiment: Experiment,
        expected: list[Outputs],
        slots: list[Slot],
    ) -> Verdict | None:
        """Force the order that the step no longer rules out, and see whether a result changes."""
        graph = after.graph
        if (
            graph.scope[race.first] == MAIN
            and len(after.root_table.query("role == 'fetch'")["id"].unique()) > 1
        ):
            return None  # The new edge might run the second node in a call that does not need it.
        try:
            forced = apply(Edit(after).wait(race.first, on=race.second, cause=NONE)).model
        except GraphlabError:
            return None
        actual = self._attempt(forced, experiment.later_calls(forced, expected), 0)
        for slot, gap in self._gaps(slots, expected, actual).items():
            if gap.complaint and gap.error is not None:
                first, second = map(graph.label, race)
                cause = f" when {second!r} runs before {first!r}, for which it no longer waits"
                return verdicts.different(experiment, slot, gap, cause=cause)._replace(
                    culprit=second
                )
        return None

    def _baseline(
        self, before: Model, after: Model, fixed: Mapping[str, Array]
    ) -> tuple[Experiment, list[Outputs]]:
        """Run the earlier model. Values aimed at its thresholds may make it loop on or crash."""
        try:
            return self._search_sizes(before, after, fixed)
        except ChildLostError:
            if not self._inputs.stop_aiming():
                raise
        return self._search_sizes(before, after, fixed)

    def _search_sizes(
        self, before: Model, after: Model, fixed: Mapping[str, Array]
    ) -> tuple[Experiment, list[Outputs]]:
        """Where sizes are unknown, find some that the earlier model accepts."""
        tried = []
        for guess in dict.fromkeys([self._guess, *self._inputs.guesses]):
            experiment = design(self._runtime, self._inputs, guess, before, after, fixed)
            if experiment.key in self._lost:
                raise self._lost[experiment.key]
            try:
                expected = self._run(before, experiment.calls, 0) if experiment.calls else []
            except ChildLostError as error:
                self._lost[experiment.key] = error
                raise
            computed = {name for _, name in verdicts.telling_slots(experiment, expected)}
            tried.append((len(computed), guess, experiment, expected))
            is_settled = not experiment.is_guess or tuple(experiment.fetches) in self._searched
            if is_settled or computed.issuperset(experiment.fetches):
                break
        _, self._guess, experiment, expected = max(tried, key=lambda attempt: attempt[0])
        self._searched.add(tuple(experiment.fetches))
        return experiment, expected

    def _run(self, model: Model, calls: Sequence[Call], repeat: int) -> list[Outputs]:
        key = (model.graph, calls_key(calls), repeat)
        if key not in self._runs:
            try:
                self._runs[key] = self._runtime.run(model, calls)
            except RunError as error:
                self._runs[key] = error
        if isinstance(result := self._runs[key], RunError):
            raise result
        return result

    def _attempt(self, model: Model, calls: Sequence[Call], repeat: int) -> list[Outputs]:
        """Run a model. If it cannot be written or loaded, each of its outputs says so."""
        try:
            return self._run(model, calls, repeat)
        except (RunError, GraphlabError) as error:
            return [dict.fromkeys(call.fetches, Failure(str(error).rstrip("."))) for call in calls]

    def _gaps(
        self, slots: Sequence[Slot], expected: list[Outputs], actual: list[Outputs]
    ) -> dict[Slot, Gap]:
        return {
            (call, name): compare(expected[call][name], actual[call][name], self._tolerance)
            for call, name in slots
        }

    def _culprit(
        self,
        before: Model,
        step: Step,
        experiment: Experiment,
        expected: list[Outputs],
        slot: Slot,
        gap: Gap,
    ) -> str | None:
        def goes_wrong(model: Model) -> bool:
            actual = self._attempt(model, experiment.later_calls(model, expected), 0)
            found = self._gaps([slot], expected, actual)[slot]
            return bool(found.complaint) and (found.error is None) == (gap.error is None)

        return None if experiment.cuts else find_culprit(before, step, goes_wrong)


def _fixed(before: Model, step: Step | None) -> dict[str, Array]:
    """Return the inputs that the step made constants, to be fed to the earlier model."""
    if step is None or not isinstance(step.pass_, SetConstants):
        return {}
    graph, source = before.graph, before.source
    names = [source.tensor_name(graph, source.find_tensor(graph, key)) for key in step.pass_.values]
    values = step.pass_.values.values()
    return {name: convert(before, name, value) for name, value in zip(names, values, strict=True)}


def _always(
    slots: list[Slot], gaps_in: Callable[[int], dict[Slot, Gap]], repeats: int, *, differ: bool
) -> list[Slot]:
    """Return the slots that differ in every repeated run, or that agree in every one."""
    for repeat in range(1, repeats + 1):
        gaps = gaps_in(repeat) if slots else {}
        slots = [slot for slot in slots if bool(gaps[slot].complaint) == differ]
    return slots


def _may_be_random(model: Model) -> bool:
    graph = model.graph
    return bool((graph.has(Trait.STATEFUL) & ~graph.has(Trait.PLACEHOLDER) & graph.ops).any())
