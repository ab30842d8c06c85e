"""The calls that put one step to the test."""

import hashlib
import pickle
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from graphlab.backends.running.base import Call, Failure, Outputs, Runtime
from graphlab.backends.running.child import RunError
from graphlab.core.columns import Mask
from graphlab.core.graph import Tensor
from graphlab.core.model import Model
from graphlab.core.roots import INFERRED, USER
from graphlab.core.traits import Kind, Trait
from graphlab.core.types import Array
from graphlab.core.walks import fan_in, fan_out
from graphlab.workloads.inputs import Guess, Inputs, optional_inputs


@dataclass(frozen=True, eq=False)
class Experiment:
    calls: Sequence[Call]  # As the earlier model gets them.
    turns: Sequence[int]  # The round of each call.
    fetches: Sequence[str]
    skipped: Mapping[str, str]  # The fetches that are not run, and why.
    barred: Mapping[str, str]  # Those among them that only the later model must not run.
    variables: Sequence[str] = ()  # And tables. Read at first, and after each call that may write.
    flags: Sequence[str] = ()
    fixed: Sequence[str] = ()  # Fed to the earlier model, and constants in the later one.
    cuts: Sequence[str] = ()  # Fetched from the earlier model, and fed to the later one.
    is_guess: bool = False  # Some input has a size that the model does not give.
    new_writes: Sequence[str] = ()  # Fetches that only the later model has, run for their effect.
    lost_variables: Sequence[str] = ()  # Read like the others, but only the earlier model has them.

    @cached_property
    def key(self) -> bytes:
        return calls_key(self.calls)

    def later_calls(self, after: Model, expected: Sequence[Outputs]) -> list[Call]:
        """Return the same calls for the later model, without the feeds that it has lost."""
        roots = after.root_table
        feeds = {*roots["name"][roots["role"] == "feed"], *optional_inputs(after), *_inputs(after)}
        feeds -= set(self.fixed)
        calls = []
        for call, outputs in zip(self.calls, expected, strict=True):
            values = {name: value for name, value in call.feeds.items() if name in feeds}
            cuts = [name for name in self.cuts if name in outputs]
            values |= {n: outputs[n] for n in cuts if not isinstance(outputs[n], Failure)}
            fetches = [n for n in call.fetches if n not in self.cuts or n in self.fetches]
            if call.reads_state:
                fetches = [name for name in fetches if name not in self.lost_variables]
            if self.new_writes and not call.reads_state:
                own = set(roots["name"][roots["source"] == call.signature])
                fetches += [name for name in self.new_writes if name in own]
            calls.append(call._replace(feeds=values, fetches=fetches))
        return calls


def calls_key(calls: Sequence[Call]) -> bytes:
    digest = hashlib.sha256()
    for call in calls:
        digest.update(repr((list(call.fetches), call.signature, call.reads_state)).encode())
        for name, value in call.feeds.items():
            digest.update(repr((name, value.dtype, value.shape)).encode())
            digest.update(
                pickle.dumps(value.tolist()) if value.dtype == object else value.tobytes()
            )
    return digest.digest()


def design(
    runtime: Runtime,
    inputs: Inputs,
    guess: Guess,
    before: Model,
    after: Model,
    fixed: Mapping[str, Array],
) -> Experiment:
    """Plan rounds of calls: one for each signature, and one for each fetch with an effect."""
    graph, roots = before.graph, before.root_table
    fetches, feeds = _fetches(before, after), roots[roots["role"] == "feed"]
    is_input = set(_inputs(before))
    optional = _optional_to_feed(before, after, inputs)
    cuts: list[str] = []
    if not runtime.feeds_any_tensor:
        if inner := [name for name in fixed if name not in {*is_input, *optional_inputs(before)}]:
            raise RunError(f"{runtime.library.title} cannot feed the inner tensor {inner[0]!r}")
        cuts = [
            name for name in _inputs(after) if name not in is_input and name in set(feeds["name"])
        ]
        feeds = feeds[feeds["name"].isin(is_input)]

    names = [name for name in dict.fromkeys([*feeds["name"], *optional]) if name not in fixed]
    inputs.learn_types(before, names)
    rounds = inputs.rounds(names, guess)
    if defaults := [name for name in optional if not inputs.is_given(name)]:
        rounds.append({name: value for name, value in rounds[0].items() if name not in defaults})

    has_effect = _has_effect(before)
    groups: list[tuple[str, set[str], list[str]]] = []
    skipped: dict[str, str] = {}
    barred: dict[str, str] = {}
    for source, group in fetches.groupby("source", sort=False):
        # A tensor that one signature feeds, another may compute.
        is_signature = source not in (USER, INFERRED) and (feeds["source"] == source).any()
        is_own = feeds["source"].isin([source, USER]) | feeds["name"].isin(is_input)
        fed = {*(feeds[is_own] if is_signature else feeds)["name"], *optional, *fixed}
        fed &= {*rounds[0], *fixed}
        refused = runtime.obstacles(before, fed)
        if after.graph is not graph:  # A pass may have added what must not run.
            remaining = {*after.root_table["name"], *optional_inputs(after), *fixed}
            later = runtime.obstacles(after, fed & remaining)
            barred |= {n: later[n] for n in group["name"] if n in later and n not in refused}
            refused = later | refused
        skipped |= {name: refused[name] for name in group["name"] if name in refused}
        group = group[~group["name"].isin(list(refused))].drop_duplicates("name")
        alone = has_effect[group["id"]] & runtime.feeds_any_tensor & (not is_signature)
        together = [group["name"][~alone].tolist(), *([name] for name in group["name"][alone])]
        groups += [(str(source), fed, part) for part in together if part]

    run = list(dict.fromkeys(name for _, _, part in groups for name in part))
    writing, variables, lost = _state(runtime, before, after, run)
    reading = Call({}, [*variables, *lost], reads_state=True)
    calls = [(0, reading)] if reading.fetches else []
    for turn, values in enumerate(rounds):
        values = values | dict(fixed)
        for source, fed, part in groups:
            given = {name: value for name, value in values.items() if name in fed}
            calls.append((turn, Call(given, list(dict.fromkeys([*part, *cuts])), source)))
            if reading.fetches and not writing.isdisjoint(part):
                calls.append((turn, reading))
    return Experiment(
        [call for _, call in calls],
        [turn for turn, _ in calls],
        run,
        {name: why for name, why in skipped.items() if name not in run},
        {name: why for name, why in barred.items() if name not in run},
        [name for name in variables if name not in run],
        [name for name in names if inputs.is_flag(name) and len(rounds) > 1],
        list(fixed),
        cuts,
        any(map(inputs.is_guessed, names)),
        _new_writes(before, after),
        [name for name in lost if name not in run],
    )


def _new_writes(before: Model, after: Model) -> list[str]:
    roots = after.root_table[after.root_table["role"] == "fetch"]
    is_write = after.graph.has(Trait.EFFECT)[roots["id"]]
    return list(roots["name"][is_write & ~roots["name"].isin(before.root_table["name"])].unique())


def _has_effect(model: Model) -> Mask:
    graph = model.graph
    return fan_out(graph, graph.has(Trait.EFFECT) & ~graph.has(Trait.DEBUG_SINK | Trait.DEBUG_TAP))


def _state(
    runtime: Runtime, before: Model, after: Model, fetches: Sequence[str]
) -> tuple[set[str], list[str], list[str]]:
    """Return the fetches that may write in either model, and the state to read: shared, and lost.

    That is what those fetches reach, and the tables that any does: made-up keys miss their entries.
    """
    writing: set[str] = set()
    reached: set[str] = set()
    held = []
    for model in (before, after):
        graph, roots, state = model.graph, model.root_table, runtime.readable_state(model)
        roots = roots[roots["name"].isin(fetches)]
        writers = roots[_has_effect(model)[roots["id"]]]
        writing.update(writers["name"])
        used = fan_in(graph, graph.mask(writers["id"]))
        if (tables := state & ~graph.has(Trait.VARIABLE)).any():
            used |= tables & fan_in(graph, graph.mask(roots["id"]))
        reached.update(graph.names_of(np.flatnonzero(state & used)))
        held.append(graph.names_of(np.flatnonzero(state)))
    names, kept = [name for name in held[0] if name in reached], set(held[1])
    return writing, [n for n in names if n in kept], [n for n in names if n not in kept]


def _fetches(before: Model, after: Model) -> pd.DataFrame:
    """Return the earlier fetches, less those that the step left in place but let go of."""
    fetches = before.root_table[before.root_table["role"] == "fetch"]
    is_kept = fetches["name"].isin(after.root_table["name"][after.root_table["role"] == "fetch"])
    is_gone = np.array([not after.graph.holds(node) for node in fetches["id"]], bool)
    return fetches[is_kept | is_gone]


def _inputs(model: Model) -> list[str]:
    """Return the feeds that the model cannot compute."""
    graph, roots = model.graph, model.root_table
    is_input = graph.has(Trait.PLACEHOLDER) | graph.of_kind(Kind.INPUT)
    names = roots["name"][(roots["role"] == "feed") & is_input[roots["id"]]]
    return list(dict.fromkeys(names))


def _optional_to_feed(before: Model, after: Model, inputs: Inputs) -> list[str]:
    """Return the inputs with defaults that are flags, or that the user gave."""
    graph, source, remaining = before.graph, before.source, optional_inputs(after)
    return [
        name
        for name, node in optional_inputs(before).items()
        if inputs.is_given(name)
        or (name in remaining and source.output_type(graph, Tensor(node)).dtype == "bool")
    ]
