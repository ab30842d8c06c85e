"""From the runs of two models to a verdict."""

from collections.abc import Callable, Sequence

from graphlab.core.graph import Graph
from graphlab.core.model import Model
from graphlab.core.traits import Trait
from graphlab.passes import SetConstants
from graphlab.pipeline.step import Step
from graphlab.runtimes.base import Call, Failure, Outputs, Runtime
from graphlab.runtimes.child import ChildLostError, RunError
from graphlab.support.errors import GraphlabError, MissingExtraError
from graphlab.verification import verdicts
from graphlab.verification.comparison import Gap, compare, severity, worst
from graphlab.verification.culprit import find_culprit
from graphlab.verification.experiment import Experiment, calls_key, design
from graphlab.verification.inputs import Inputs, convert
from graphlab.verification.verdicts import REPEATS, Slot, Verdict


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
        self._runs = {key: run for key, run in self._runs.items() if key[0] is before._graph}
        try:
            return self._judge(before, step)
        except MissingExtraError:
            raise
        except (RunError, GraphlabError) as error:
            cause = str(error).rstrip(".")
            return Verdict("not_run", None, None, None, f"The earlier model cannot run: {cause}.")

    def _judge(self, before: Model, step: Step) -> Verdict:
        after = step.model
        experiment, expected = self._baseline(before, step)
        slots = verdicts.telling_slots(experiment, expected)
        if not any(name in experiment.fetches for _, name in slots):
            return verdicts.not_run(experiment, expected)

        calls = experiment.later_calls(after, expected)
        key, is_same = calls_key(calls), after._graph is before._graph

        def gaps_after(repeat: int) -> dict[Slot, Gap]:
            if is_same and (before._graph, experiment.key) not in self._repeatable:
                repeat += 1
            return self._gaps(slots, expected, self._attempt(after, calls, repeat))

        def gaps_before(repeat: int) -> dict[Slot, Gap]:
            return self._gaps(slots, expected, self._attempt(before, experiment.calls, repeat))

        gaps = gaps_after(0)
        differing = [slot for slot in slots if gaps[slot].complaint]
        suspects = [] if is_same else _always(differing, gaps_before, differ=False)
        by_itself = set(differing) - set(suspects)
        has_run = not isinstance(self._runs.get((after._graph, key, 0)), RunError)
        if has_run and _may_be_random(before):  # Chance does not miss the same value every time.
            suspects = _always(suspects, gaps_after, differ=True)
        if suspects:
            slot = max(suspects, key=lambda s: (s[1] in experiment.fetches, severity(gaps[s])))
            culprit = self._culprit(before, step, experiment, expected, slot, gaps[slot])
            return verdicts.different(experiment, slot, gaps[slot], culprit, before, after)

        if differing:
            return verdicts.inconclusive(experiment, slots, differing, by_itself)
        self._repeatable.add((after._graph, key))
        opening = "The graph is unchanged, and runs" if is_same else "Compared"
        error = worst(list(gaps.values())).error
        return Verdict(
            "equal", None, error, None, verdicts.coverage(opening, experiment, expected, slots)
        )

    def _baseline(self, before: Model, step: Step) -> tuple[Experiment, list[Outputs]]:
        """Run the earlier model. Where sizes are unknown, find some that it accepts."""
        fixed = {}
        if isinstance(step.pass_, SetConstants):
            graph, source = before._graph, before._source
            for key, value in step.pass_.values.items():
                name = source.tensor_name(graph, source.find_tensor(graph, key))
                fixed[name] = convert(before, name, value)

        tried = []
        for guess in dict.fromkeys([self._guess, *self._inputs.guesses]):
            experiment = design(self._runtime, self._inputs, guess, before, step.model, fixed)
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
        key = (model._graph, calls_key(calls), repeat)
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


def _always(
    slots: list[Slot], gaps_in: Callable[[int], dict[Slot, Gap]], *, differ: bool
) -> list[Slot]:
    """Return the slots that differ in every repeated run, or that agree in every one."""
    for repeat in range(1, REPEATS + 1):
        gaps = gaps_in(repeat) if slots else {}
        slots = [slot for slot in slots if bool(gaps[slot].complaint) == differ]
    return slots


def _may_be_random(model: Model) -> bool:
    graph = model._graph
    return bool((graph.has(Trait.STATEFUL) & ~graph.has(Trait.PLACEHOLDER) & graph.ops).any())
