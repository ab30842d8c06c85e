"""The calls that put a change to the test, and what the earlier model makes of them."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from graphlab.backends.running.base import ONLY_SETS_UP, Call, Failure, Outputs
from graphlab.backends.running.child import RunError
from graphlab.backends.running.samples import is_empty, tells_something
from graphlab.core.model import Model
from graphlab.core.roots import Root
from graphlab.core.traits import Trait
from graphlab.core.types import Array
from graphlab.core.walks import fan_in, fan_out
from graphlab.support.notes import Note, code_of
from graphlab.verification.sides import Side
from graphlab.workloads.calls import (
    TriedRounds,
    causes_effects,
    feed_names,
    find_rounds,
    group_fetches,
    own_inputs,
    why_none_ran,
)
from graphlab.workloads.inputs import InputRound, Inputs
from graphlab.workloads.workload import optional_inputs


class Slot(NamedTuple):
    """One output of one call."""

    call: int
    name: str


class Experiment:
    """Making one runs the earlier model, and raises `RunError` if that cannot be done.

    `fixed` values are fed to the earlier model, and are constants in the later one. The `cuts` are
    fetched from the earlier model, and fed to the later one. State is read at first, and after
    each call that may write.
    """

    def __init__(
        self,
        earlier: Side,
        later: Side,
        describe: Callable[[Sequence[str]], Inputs],
        given: Sequence[Mapping[str, Array]],
        fixed: Mapping[str, Array],
        run: Callable[[Sequence[Call]], list[Outputs]],
    ) -> None:
        self.earlier, self.later, self.fixed, self._run = earlier, later, fixed, run
        self._before, self._after = earlier.model, later.renamed
        self.inputs = describe(self._names_to_feed(given))
        self.cuts = self._find_cuts()
        self._plan_calls()
        self._plan_state()
        self.calls: list[Call] = []
        self.round_of: list[int] = []  # By call.
        self.expected: list[Outputs] = []
        self.found = TriedRounds([], [])
        if self._groups:
            self._run_earlier()

    @cached_property
    def slots(self) -> list[Slot]:
        """The results that the later model has to repeat."""
        uncompared = {*self.cuts, *self.lost_state} - set(self.fetches)
        return [
            Slot(call, name)
            for call, outputs in enumerate(self.expected)
            for name, value in outputs.items()
            if name not in uncompared and not isinstance(value, Failure) and not _is_all_nan(value)
        ]

    @cached_property
    def left_out(self) -> dict[str, str]:
        """The outputs that never had a value that tells something, each with a clause on why."""
        told = {name for call, name in self.slots if tells_something(self.expected[call][name])}
        told |= self._empty_for_good()
        reasons = {name: why for name, why in self._refused.items() if code_of(why) != ONLY_SETS_UP}
        for name in (name for name in self.fetches if name not in told):
            if all(isinstance(outputs[name], Failure) for outputs in self.found.outputs):
                reasons[name] = why_none_ran(self.inputs, self.found, name)
            else:
                text = (
                    "it is empty or infinite, or only NaN; give other inputs with {option:inputs}"
                )
                reasons[name] = Note("tells_nothing", text)
        return reasons

    def _empty_for_good(self) -> set[str]:
        """An empty output that no input leads to has no other value to show."""
        empty = {name for call, name in self.slots if is_empty(self.expected[call][name])}
        varies = fan_out(self._before.graph, self._before.in_role("feed"))
        return empty - {root.name for root in self._before.root_rows if varies[root.id]}

    def later_calls(self, after: Model | None = None) -> list[Call]:
        """Return the same calls for the later model, without the feeds that it has lost."""
        after = after or self._after
        others = (
            f"{source}/{key}" for source, key in self.earlier.runtime.other_inputs(self._before)
        )
        feeds = {*after.tensors_in("feed"), *optional_inputs(after), *others} - set(self.fixed)
        only_earlier = {*self.cuts, *self.lost_state} - set(self.fetches)
        new_writes = _new_writes(self._before, after)
        calls = []
        for call, outputs in zip(self.calls, self.expected, strict=True):
            values = {name: value for name, value in call.feeds.items() if name in feeds}
            cuts = [name for name in self.cuts if not isinstance(outputs.get(name), Failure | None)]
            fetches = [name for name in call.fetches if name not in only_earlier]
            if not call.reads_state:
                fetches += [root.name for root in new_writes if root.source == call.signature]
            calls.append(
                call._replace(feeds=values | {n: outputs[n] for n in cuts}, fetches=fetches)
            )
        return calls

    def _names_to_feed(self, given: Sequence[Mapping[str, Array]]) -> list[str]:
        """An input with a default is fed if the user says so, or the later model still has it."""
        before, runtime = self._before, self.earlier.runtime
        has_default = before.graph.has(Trait.OPTIONAL_INPUT)
        defaults = {
            *optional_inputs(before),
            *(r.name for r in before.roots_in("feed") if has_default[r.id]),
        }
        kept = {*optional_inputs(self._after), *self._after.tensors_in("feed")}.union(*given)
        names = [*feed_names(before, runtime), *optional_inputs(before)]
        if not runtime.feeds_any_tensor and (inner := self.fixed.keys() - set(names)):
            raise RunError(f"{runtime.library.title} cannot feed the inner tensor {min(inner)!r}")
        lost = defaults - kept
        return [
            name for name in dict.fromkeys(names) if name not in lost and name not in self.fixed
        ]

    def _find_cuts(self) -> list[str]:
        if self.earlier.runtime.feeds_any_tensor:
            return []
        computed = set(self._before.tensors_in("feed")) - set(own_inputs(self._before))
        return [name for name in own_inputs(self._after) if name in computed]

    def _plan_calls(self) -> None:
        """Call for the earlier fetches, less those that the step left in place but let go of."""
        before, after, kept = self._before, self._after, set(self._after.tensors_in("fetch"))
        shares_ids = self.later.runtime is self.earlier.runtime
        fetches = [
            root
            for root in before.root_rows
            if root.role == "fetch"
            and (root.name in kept or not (shares_ids and after.graph.holds(root.id)))
        ]
        runtime = self.earlier.runtime
        groups, self._refused = group_fetches(before, runtime, fetches, self.inputs, self.fixed)
        self.barred: dict[str, str] = {}  # A pass may have added what must not run.
        if after.graph is not before.graph:
            remaining = {*after.root_table["name"], *optional_inputs(after), *self.fixed}
            for feeds in {frozenset(group.feeds) for group in groups}:
                obstacles = self.later.obstacles(feeds & remaining)
                own = (n for group in groups if group.feeds == feeds for n in group.fetches)
                self.barred |= {name: obstacles[name] for name in own if name in obstacles}
        groups = [
            g._replace(fetches=[n for n in g.fetches if n not in self.barred]) for g in groups
        ]
        self._groups = [group for group in groups if group.fetches]
        self.fetches = dict.fromkeys(name for group in self._groups for name in group.fetches)

    def _plan_state(self) -> None:
        """Read what writing fetches reach, and the tables that any does: made-up keys miss them."""
        self._writers: set[str] = set()
        reached: set[str] = set()
        held = []
        for model in (self._before, self._after):
            graph, state = model.graph, self.earlier.runtime.readable_state(model)
            held.append(graph.names_of(np.flatnonzero(state)))
            if not state.any():
                continue
            roots, has_effect = (
                [r for r in model.root_rows if r.name in self.fetches],
                causes_effects(model),
            )
            self._writers.update(root.name for root in roots if has_effect[root.id])
            used = fan_in(graph, graph.mask([root.id for root in roots if has_effect[root.id]]))
            tables = state & ~graph.has(Trait.VARIABLE)
            used |= tables & fan_in(graph, graph.mask([root.id for root in roots]))
            reached.update(graph.names_of(np.flatnonzero(state & used)))
        names, kept = [name for name in held[0] if name in reached], set(held[1])
        self.state = [name for name in names if name in kept]
        self.lost_state = [name for name in names if name not in kept]

    def _run_earlier(self) -> None:
        """Keep what the model answered. A call that fails stops at no set place, so a model with
        state, or with a stream of random numbers, has to run again without such calls."""
        answers: dict[str, list[tuple[Call, Outputs]]] = {}
        runs: list[list[tuple[Call, Outputs]]] = []

        def attempt(rounds: Sequence[InputRound]) -> list[Outputs]:
            planned = [self._calls_of(each) for each in rounds]
            calls = [*self._reading(), *(call for some in planned for call in some)]
            runs.append(list(zip(calls, self._run(calls), strict=True)))
            results = iter(runs[-1][len(self._reading()) :])
            answers.update(
                {repr(r): [next(results) for _ in c] for r, c in zip(rounds, planned, strict=True)}
            )
            return [self._fetched(answers[repr(each)]) for each in rounds]

        runtime = self.earlier.runtime
        self.found = find_rounds(self._before, runtime, self.inputs, attempt, self.inputs.rounds)
        kept = [(0, *pair) for pair in runs[0][: len(self._reading())]]
        for each in self.found.rounds:
            number, answered = kept[-1][0] + 1 if kept else 1, _answered(answers[repr(each)])
            kept += [(number, *pair) for pair in answered]
        self.round_of = [number for number, _, _ in kept]
        self.calls, self.expected = [call for _, call, _ in kept], [out for _, _, out in kept]
        is_pruned = not any(_starts_with([call for call, _ in run], self.calls) for run in runs)
        if is_pruned and has_state(self._before):
            self.expected = self._run(self.calls)

    def _reading(self) -> list[Call]:
        names = [*self.state, *self.lost_state]
        return [Call({}, names, reads_state=True)] if names else []

    def _calls_of(self, round_: InputRound) -> list[Call]:
        values, calls = self.inputs.values(round_) | dict(self.fixed), []
        for group in self._groups:
            call = group.call(values)
            calls.append(call._replace(fetches=list(dict.fromkeys([*call.fetches, *self.cuts]))))
            calls += self._reading() if self._writers.intersection(group.fetches) else []
        return calls

    def _fetched(self, results: Sequence[tuple[Call, Outputs]]) -> Outputs:
        outputs = {k: v for call, each in results if not call.reads_state for k, v in each.items()}
        return {name: outputs[name] for name in self.fetches}


def has_state(model: Model) -> bool:
    graph = model.graph
    return bool((graph.has(Trait.STATEFUL) & ~graph.has(Trait.PLACEHOLDER) & graph.alive).any())


def _answered(results: Sequence[tuple[Call, Outputs]]) -> list[tuple[Call, Outputs]]:
    """Leave out the fetches that failed, and the reading of state after a call that did."""
    kept, has_run = [], True
    for call, outputs in results:
        made = {name: value for name, value in outputs.items() if not isinstance(value, Failure)}
        if call.reads_state:
            kept += [(call, outputs)] if has_run else []
        elif has_run := bool(made):
            kept.append(
                (call if len(made) == len(outputs) else call._replace(fetches=list(made)), made)
            )
    return kept


def _starts_with(calls: Sequence[Call], start: Sequence[Call]) -> bool:
    return len(calls) >= len(start) and all(a is b for a, b in zip(calls, start, strict=False))


def _is_all_nan(value: object) -> bool:
    is_float = isinstance(value, np.ndarray) and value.dtype.kind in "fc" and value.size > 0
    return is_float and bool(np.isnan(value).all())  # type: ignore[call-overload]


def _new_writes(before: Model, after: Model) -> list[Root]:
    """Return the fetches that only the later model has, and that are run for their effect."""
    known = set(before.root_table["name"])
    roots = (root for root in after.roots_in("fetch") if root.name not in known)
    return [root for root in roots if after.graph.node_has(root.id, Trait.EFFECT)]
