"""Finding calls that a model answers: which outputs go together, and inputs that it accepts."""

import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from graphlab.backends.registry import format_of
from graphlab.backends.running.base import Call, Failure, Outputs, Runtime, Value
from graphlab.backends.running.child import ChildLostError, RunError
from graphlab.backends.running.samples import tells_something
from graphlab.core.columns import Mask
from graphlab.core.graph import Tensor
from graphlab.core.model import Model
from graphlab.core.roots import INFERRED, USER, Root
from graphlab.core.traits import Kind, Trait
from graphlab.core.types import Array, TensorType
from graphlab.core.walks import fan_out
from graphlab.support.errors import listing
from graphlab.support.notes import Note, code_of, remark_of
from graphlab.workloads.critical_values import CriticalValue, CriticalValues, of_all
from graphlab.workloads.inputs import (
    OMITTED,
    PLAIN_CHOICES,
    Choice,
    Guess,
    Input,
    InputRound,
    Inputs,
    InputShapes,
    choices_for,
)
from graphlab.workloads.shapes import describe_sizes, named_shapes
from graphlab.workloads.signatures import roots_of_one_run
from graphlab.workloads.workload import Workload, optional_inputs, user_values

_MOST_FLAGS_COMBINED = 5
_MOST_INPUTS_STUDIED = 100
_MOST_DEFAULT_ELEMENTS = 1 << 16  # An input with a larger default is a weight.
_PARTS_OF_A_ROUND, _MOST_PARTS = 4, 16
_LARGE_GUESSES = 2  # The last ones, which are tried only if the others fail.
_EMPTY = CriticalValue("match", 0)
_LEAST_BOUND, _CHEAP_BOUND, _USUAL_BOUND, _MOST_BOUND = 3, 64, 8192, 1 << 20
_BYTES_FOR_A_TRY = 1 << 29  # And four times the weights.


class FetchGroup(NamedTuple):
    """Outputs that one call fetches together."""

    signature: str
    feeds: Collection[str]
    fetches: Sequence[str]

    def call(self, values: Mapping[str, Array]) -> Call:
        feeds = {name: value for name, value in values.items() if name in self.feeds}
        return Call(feeds, self.fetches, self.signature)


class TriedRounds(NamedTuple):
    """The rounds that were tried at the best sizes, each with the value of every output."""

    rounds: list[InputRound]
    outputs: list[Outputs]
    blew_up: str = ""  # Why some were given up: they took too much time or memory.

    def at(self, guess: Guess) -> "TriedRounds":
        own = [at for at, each in enumerate(self.rounds) if each.guess == guess]
        return TriedRounds([self.rounds[at] for at in own], [self.outputs[at] for at in own])


Attempt = Callable[[Sequence[InputRound]], list[Outputs]]
"""Loads the model, and returns all the outputs of each round."""


class Answered(NamedTuple):
    calls: Sequence[Call]  # One for each signature, and for each fetch with an effect.
    outputs: Sequence[Outputs]


@contextmanager
def running(model: Model, workload: Workload) -> Iterator[tuple[Runtime, Answered]]:
    """Start a runtime, with a scratch folder that lasts as long as the block, and `find_calls`."""
    runtime_type = format_of(model).runtime
    runtime_type.library.require(f"Running {model.name}")
    workload.input_types(model)  # A name that the model lacks is an error.
    with tempfile.TemporaryDirectory(prefix="graphlab-") as folder:
        runtime = runtime_type(model, workload.settings(Path(folder)))
        yield runtime, find_calls(model, runtime, workload)


def find_calls(
    model: Model,
    runtime: Runtime,
    workload: Workload,
    settled: Mapping[str, Array] | None = None,
    *,
    batch_size: int = 1,
) -> Answered:
    """Return one run of the model, with `batch_size` for each size that the workload leaves open.

    `settled` values are fed as they are. Fetches that fail are left out; if all do, it raises
    `RunError`.
    """
    given = user_values([model], workload.inputs)[0] | dict(settled or {})
    names = [*feed_names(model, runtime), *(n for n in optional_inputs(model) if n in given)]
    inputs = describe_inputs(
        [model], runtime, workload, names, given=[given], batch_size=batch_size
    )
    wanted = set(roots_of_one_run(model).query("role == 'fetch'")["name"])
    fetches = [root for root in model.roots_in("fetch") if root.name in wanted]
    groups, refused = group_fetches(model, runtime, fetches, inputs)
    # Two signatures may name the same tensors. One call serves for both.
    distinct = {(frozenset(g.feeds), frozenset(g.fetches)): g for g in reversed(groups)}
    groups = list(reversed(distinct.values()))
    if not groups:
        raise RunError(next(iter(refused.values()), "it has no fetches"))

    def attempt(rounds: Sequence[InputRound]) -> list[Outputs]:
        calls = [group.call(values) for values in map(inputs.values, rounds) for group in groups]
        results = iter(runtime.run(model, calls))
        return [{k: v for _ in groups for k, v in next(results).items()} for _ in rounds]

    found = find_rounds(model, runtime, inputs, attempt, lambda guess: [InputRound(guess)])
    best, outputs = max(zip(*found[:2], strict=True), key=lambda pair: _score([pair[1]]))
    values, calls = inputs.values(best), []
    for group in groups:
        if made := [name for name in group.fetches if not isinstance(outputs[name], Failure)]:
            calls.append(group.call(values)._replace(fetches=made))
    if not calls:
        raise RunError(why_none_ran(inputs, found, next(iter(outputs))))
    return Answered(calls, [{name: outputs[name] for name in call.fetches} for call in calls])


def find_rounds(
    model: Model,
    runtime: Runtime,
    inputs: Inputs,
    attempt: Attempt,
    rounds_for: Callable[[Guess], list[InputRound]],
) -> TriedRounds:
    """Try the rounds at the likeliest sizes, and look for others if an output tells nothing."""
    search = _Search(model, runtime, inputs, attempt)
    first = inputs.guesses()[0]
    found = search.in_earnest(rounds_for(first))
    for guesses in inputs.guesses()[:-_LARGE_GUESSES], inputs.guesses()[-_LARGE_GUESSES:]:
        if _score(found.outputs)[0] < len(found.outputs[0]):
            rounds = [each for guess in guesses for each in inputs.plain_rounds(guess)]
            tried = search.on_chance([each for each in rounds if each not in found.rounds])
            found = max([found, *map(tried.at, guesses)], key=lambda some: _score(some.outputs))
    if (guess := found.rounds[0].guess) != first and len(rounds_for(guess)) > 1:
        found = search.in_earnest(rounds_for(guess))

    # One unfit size or range should not cost the others of its round.
    usual = _score(found.outputs[:1])[1]
    pairs = zip(found.rounds, found.outputs, strict=True)
    refused = [each for each, outputs in pairs if _score([outputs])[1] < usual]
    parts = [part for each in refused for part in each.parts()[:_PARTS_OF_A_ROUND]]
    more = search.on_chance(parts[:_MOST_PARTS])
    return TriedRounds(found.rounds + more.rounds, found.outputs + more.outputs, found.blew_up)


class _Search:
    """Made-up values may make a model loop on or eat the machine, so they get little memory."""

    def __init__(self, model: Model, runtime: Runtime, inputs: Inputs, attempt: Attempt) -> None:
        self._runtime, self._inputs, self._attempt = runtime, inputs, attempt
        self._most_bytes = _BYTES_FOR_A_TRY + 4 * (model.source.weight_bytes(model.graph) or 0)

    def in_earnest(self, rounds: list[InputRound]) -> TriedRounds:
        """If the rounds make the runtime hang or crash, do with the tamest."""
        if not self._inputs.made_up:
            return TriedRounds(rounds, self._attempt(rounds))
        try:
            with self._runtime.within(self._most_bytes):
                outputs = self._attempt(rounds)
            if _out_of_memory(outputs[0]):  # It is the model that is large, not the values.
                outputs = self._attempt(rounds)
            return TriedRounds(
                rounds, outputs, next(filter(None, map(_out_of_memory, outputs)), "")
            )
        except RunError as error:
            if not (isinstance(error, ChildLostError) or code_of(error) == "memory_limit"):
                raise
            tame = self._inputs.plain_rounds(rounds[0].guess)[: len(rounds)]
            return TriedRounds(tame, self._attempt(tame), remark_of(error))

    def on_chance(self, rounds: list[InputRound]) -> TriedRounds:
        """Try rounds that may well be wrong for the model."""
        try:
            with self._runtime.within(self._most_bytes):
                return TriedRounds(rounds, self._attempt(rounds) if rounds else [])
        except RunError:
            return TriedRounds([], [])


def _score(outputs: Sequence[Outputs]) -> tuple[int, int]:
    """Count the outputs that told something in some round, and those that were computed at all."""

    def count(test: Callable[[Value], bool]) -> int:
        return len({name for each in outputs for name, value in each.items() if test(value)})

    return count(tells_something), count(lambda value: not isinstance(value, Failure))


def _out_of_memory(outputs: Outputs) -> str:
    failures = (value.message for value in outputs.values() if isinstance(value, Failure))
    return next((why for why in failures if code_of(why) == "memory_limit"), "")


def why_none_ran(inputs: Inputs, found: TriedRounds, output: str) -> Note:
    """Say how an output failed, on which inputs, and what the user could give instead."""
    fed = [
        f"{name!r} is {TensorType(inputs.inputs[name].type.dtype, shape)}"
        for name, shape in inputs.shapes(found.rounds[0]).items()
        if name in inputs.inputs and inputs.inputs[name].choices[0] != OMITTED
    ]
    text = "it fails ({why})"
    if inputs.open_sizes:
        text += " at every size that was tried, such as where {fed}; give {sizes} with"
        text += " {option:shapes}, or values with {option:inputs}"
    elif fed:
        text += "; if the inputs are at fault ({fed}), give others with {option:inputs}"
    shapes = {name: each.type.shape for name, each in inputs.inputs.items()}
    why, sizes = found.outputs[0][output].message, describe_sizes(inputs.open_sizes, shapes)
    return Note("no_inputs_run", text, why=why, fed=listing(fed, most=4), sizes=sizes)


def group_fetches(
    model: Model,
    runtime: Runtime,
    fetches: Sequence[Root],
    inputs: Inputs,
    fixed: Collection[str] = (),
) -> tuple[list[FetchGroup], dict[str, str]]:
    """Plan a call for each signature, and for each fetch with an effect.

    Also returns the fetches that must not run, each with a clause that says why.
    """
    feeds = model.roots_in("feed")
    at_hand = {*inputs.made_up, *inputs.given, *fixed}
    for_all = {*own_inputs(model), *fixed, *(set(inputs.inputs) - {root.name for root in feeds})}
    apart_inputs: dict[str, set[str]] = {}
    for signature, key in runtime.other_inputs(model):
        apart_inputs.setdefault(signature, set()).add(f"{signature}/{key}")
        for_all.discard(f"{signature}/{key}")
    by_signature: dict[str, dict[str, int]] = {}
    for root in fetches:
        by_signature.setdefault(root.source, {})[root.name] = root.id
    has_effect, groups = causes_effects(model), []
    refused: dict[str, str] = {}
    for signature, nodes in by_signature.items():
        # A tensor that one signature feeds, another may compute.
        is_signature = signature not in (USER, INFERRED) and any(
            r.source == signature for r in feeds
        )
        fed = for_all | {r.name for r in feeds if not is_signature or r.source in (signature, USER)}
        fed = apart_inputs.get(signature, fed) & at_hand
        obstacles = runtime.obstacles(model, fed)
        refused |= {name: obstacles[name] for name in nodes if name in obstacles}
        names = [name for name in nodes if name not in obstacles]
        can_part = runtime.feeds_any_tensor and not is_signature
        apart = [name for name in names if can_part and has_effect[nodes[name]]]
        parts = [
            [n for n in names if not (can_part and has_effect[nodes[n]])],
            *([n] for n in apart),
        ]
        groups += [FetchGroup(signature, fed, part) for part in parts if part]
    made = {name for group in groups for name in group.fetches}
    return groups, {name: why for name, why in refused.items() if name not in made}


def causes_effects(model: Model) -> Mask:
    graph = model.graph
    return fan_out(graph, graph.has(Trait.EFFECT) & ~graph.has(Trait.DEBUG_SINK | Trait.DEBUG_TAP))


def own_inputs(model: Model) -> list[str]:
    """Return the feeds that the model cannot compute."""
    is_input = model.graph.has(Trait.PLACEHOLDER) | model.graph.of_kind(Kind.INPUT)
    return [name for name, tensor in model.tensors_in("feed").items() if is_input[tensor.node]]


def feed_names(model: Model, runtime: Runtime) -> list[str]:
    """Return the feeds that the runtime can be given."""
    return list(model.tensors_in("feed")) if runtime.feeds_any_tensor else own_inputs(model)


def describe_inputs(
    models: Sequence[Model],
    runtime: Runtime,
    workload: Workload,
    names: Sequence[str],
    *,
    given: Sequence[Mapping[str, Array]],
    batch_size: int,
    sized_like: Model | None = None,
) -> Inputs:
    """Work out the choices for these inputs of the first model.

    The other models are later forms of it, which may have other thresholds. They and the model
    that it is `sized_like` may have fixed a size that was open.
    """
    model, critical = models[0], [CriticalValues(each) for each in models]
    feeds = [_tensors_by_name(each) for each in models]
    later = {each: _tensors_by_name(each) for each in [*models[1:], sized_like or model]}
    sized = Workload(shapes=workload.shapes).fitted(model).input_types(model)
    named = named_shapes(model)
    inputs: dict[str, Input] = {}
    flags, defaults = [], []
    for name, known in zip(names, runtime.input_types(model, names), strict=True):
        tensor = model.source.find_tensor(model.graph, name)
        known = sized.get(tensor, known)
        for other, tensors in later.items():
            if name in tensors:
                fixed = other.source.output_type(other.graph, tensors[name])
                known = known.completed_by(TensorType(shape=fixed.numbers))
        if known.fixed_shape is None:
            known = known.completed_by(TensorType(shape=named.get(tensor)))
        marks, sets_a_size = [], False
        if name not in given[0] and len(inputs) < _MOST_INPUTS_STUDIED:
            for found, tensors in zip(critical, feeds, strict=True):
                if name in tensors:
                    marks.append(found.of_values(tensors[name].node))
                    sets_a_size |= found.sets_a_size(tensors[name].node)
        choices = choices_for(name, known, of_all(marks), sets_a_size=sets_a_size)
        samples = runtime.encoded_strings(model, name) if known.dtype == "string" else []
        inputs[name] = Input(known, choices, samples)
        is_flag = known.dtype == "bool" and (known.shape is None or known.elements == 1)
        if is_flag and name not in given[0]:
            flags.append(name)
        is_fed = runtime.feeds_any_tensor and model.fed[tensor.node]
        if model.graph.node_has(tensor.node, Trait.OPTIONAL_INPUT) and not is_fed:
            defaults.append(name)
    for name, choices in _combinations(flags, workload.seed):
        inputs[name] = inputs[name]._replace(choices=choices)
    for name in defaults:
        inputs[name] = inputs[name]._replace(choices=_beside_default(inputs[name], name in flags))
    inputs |= {
        f"{signature}/{key}": Input(known, choices_for(key, known, []))
        for (signature, key), known in runtime.other_inputs(model).items()
    }
    has_open_sizes = any(each.type.fixed_shape is None for each in inputs.values())
    sizes = [found.of_sizes for found in critical] if has_open_sizes else [set()]
    return Inputs(
        inputs,
        seed=workload.seed,
        batch_size=batch_size,
        given=given,
        is_exhaustive=not isinstance(workload.inputs, Mapping | None),
        bounds=_bounds(sizes),
        disputed=sizes[0] ^ sizes[-1],
        example=runtime.example_sizes(model),
        tie=partial(_tied, model, feeds[0]) if len(named) > 1 else dict,
    )


def _tied(model: Model, feeds: Mapping[str, Tensor], shapes: InputShapes) -> InputShapes:
    tied = model.types.sizes_that_run(
        {feeds[n]: shape for n, shape in shapes.items() if n in feeds}
    )
    found = {
        name: TensorType(shape=tied[feeds[name]]).fixed_shape for name in shapes if name in feeds
    }
    return {
        name: shape for name, shape in found.items() if shape and len(shape) == len(shapes[name])
    }


def _tensors_by_name(model: Model) -> dict[str, Tensor]:
    found = {name: Tensor(node) for name, node in optional_inputs(model).items()}
    return found | model.tensors_in("feed")


def _combinations(flags: Sequence[str], seed: int) -> Iterator[tuple[str, list[Choice]]]:
    """Count in binary from all false. Too many flags for that are all set, and then drawn."""
    count = max(2 ** min(len(flags), _MOST_FLAGS_COMBINED), PLAIN_CHOICES)
    bits = np.arange(count)[:, None] >> np.arange(min(len(flags), 62)) & 1
    if len(flags) > _MOST_FLAGS_COMBINED:
        bits = np.random.default_rng(seed).integers(2, size=(count, len(flags)))
        bits[0], bits[1] = 0, 1
    for name, column in zip(flags, bits.T.tolist(), strict=True):
        yield name, [Choice("between", bit, bit) for bit in column]


def _beside_default(described: Input, is_flag: bool) -> list[Choice]:
    """An input with a default is mostly left at that, since other values may be senseless."""
    known, choices = described.type, described.choices
    if is_flag:
        return [*choices, OMITTED]
    is_small = (known.elements or 0) <= _MOST_DEFAULT_ELEMENTS
    # The first choice of integers is ones, and so are many defaults.
    others = [choices[0], *[Choice("between", 2, 3)] * (choices[0] == Choice("between", 1, 1))]
    return [*[OMITTED] * PLAIN_CHOICES, *(others if is_small else [OMITTED])]


def _bounds(by_model: Sequence[set[CriticalValue]]) -> list[CriticalValue]:
    """Choose the sizes to try. A large one is dear, so a model must have gained or lost it."""
    found = {
        mark for marks in by_model for mark in marks if _LEAST_BOUND <= mark.number <= _MOST_BOUND
    }
    shared = found.intersection(*by_model)

    def largest(marks: set[CriticalValue], kind: str, count: int) -> list[CriticalValue]:
        return sorted((mark for mark in marks if mark.kind == kind), reverse=True)[:count]

    cheap = {mark for mark in found if mark.number <= _CHEAP_BOUND}
    usual = {mark for mark in found if mark.number <= _USUAL_BOUND}
    chosen = [_EMPTY] if len({_EMPTY in marks for marks in by_model}) > 1 else []
    chosen += [
        m for some in (found - shared, usual - shared, cheap) for m in largest(some, "threshold", 1)
    ]
    chosen += largest(usual - shared, "match", 1) + largest(usual, "match", 2)
    return list(dict.fromkeys(chosen))
