"""The values that verification feeds: the user's, or seeded ones made from dtypes and shapes."""

import math
import zlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from graphlab.core.fitting import fit
from graphlab.core.graph import MAIN, Tensor
from graphlab.core.model import Model
from graphlab.core.traits import Trait
from graphlab.core.types import Array, TensorType
from graphlab.pipeline.trace import Trace
from graphlab.runtimes.base import Runtime
from graphlab.runtimes.child import RunError
from graphlab.support.errors import UsageError, did_you_mean, listing
from graphlab.support.limits import MAX_TENSOR_BYTES

_ROUNDS = 3
_MOST_FLAGS_COMBINED = 3
_IMAGES = (None, None, None, 3)
_STORED_AS = {"bfloat16": "float32", "string": "object"}


class Guess(NamedTuple):
    """What to assume where the model does not say."""

    first_size: int
    other_size: int
    rank: int


class Inputs:
    """A feed gets the same values at every step, in each of a few rounds of calls."""

    def __init__(self, trace: Trace, runtime: Runtime, given: object, batch_size: int) -> None:
        self._runtime = runtime
        self._types: dict[str, TensorType] = {}
        self._encoded: dict[str, list[bytes]] = {}
        self._given = _user_values(trace, given)
        self._is_one_dict = given is None or isinstance(given, Mapping)
        size = batch_size
        guesses = [(size, size, 1), (size, size, 2), (1, 1, 0), (size, 32, 3), (1, 256, 4)]
        self.guesses = [Guess(*guess) for guess in guesses]

    def learn_types(self, model: Model, names: Sequence[str]) -> None:
        if new := [name for name in names if name not in self._types]:
            self._types.update(zip(new, self._runtime.input_types(model, new), strict=True))
        for name in new:
            if self._types[name].dtype == "string":
                self._encoded[name] = self._runtime.encoded_strings(model, name)

    def is_given(self, name: str) -> bool:
        return any(name in values for values in self._given)

    def is_flag(self, name: str) -> bool:
        return self._types[name].dtype == "bool" and not self.is_given(name)

    def is_guessed(self, name: str) -> bool:
        shape = self._types[name].shape
        return (shape is None or None in shape) and not self.is_given(name)

    def rounds(self, names: Sequence[str], guess: Guess) -> list[dict[str, Array]]:
        """Return the values for each round. A feed for which none can be made is left out."""
        flags = [name for name in names if self.is_flag(name)]
        count = max(_ROUNDS, 2 ** min(len(flags), _MOST_FLAGS_COMBINED))
        rounds = []
        for turn, given in enumerate(self._given * count if self._is_one_dict else self._given):
            values = {}
            for name in names:
                if name in given:
                    values[name] = given[name]
                elif (value := self._make(name, turn, guess, flags)) is not None:
                    values[name] = value
            rounds.append(values)
        return rounds

    def _make(self, name: str, turn: int, guess: Guess, flags: list[str]) -> Array | None:
        described = self._types[name]
        if (dtype := _numpy_type(described)) is None:
            return None
        is_flag = name in flags
        declared = described.shape
        if declared is None:
            rank = 0 if is_flag else min(guess.rank, 2) if dtype.kind == "O" else guess.rank
            declared = _IMAGES if rank == len(_IMAGES) else (None,) * rank
        shape = tuple(
            (guess.other_size if axis else guess.first_size) if size is None else size
            for axis, size in enumerate(declared)
        )
        if math.prod(shape) * 8 > MAX_TENSOR_BYTES:
            raise RunError(
                f"the input {name!r} of shape {list(shape)} is past the limit of "
                f"{MAX_TENSOR_BYTES // 8:,} values that are made up"
            )
        seed = self._runtime.settings.seed
        generator = np.random.default_rng([seed, zlib.crc32(name.encode()), turn])
        if is_flag and math.prod(shape) == 1:  # Count in binary, from all false.
            return np.full(shape, bool(turn >> flags.index(name) % _MOST_FLAGS_COMBINED & 1))
        if encoded := self._encoded.get(name):
            chosen = np.array(encoded, object)[generator.integers(len(encoded), size=shape)]
            return np.asarray(chosen, object)
        return np.asarray(_random(generator, dtype, shape, turn % _ROUNDS), dtype)


def _random(generator: np.random.Generator, dtype: Any, shape: tuple[int, ...], turn: int) -> Any:
    """Each round has its own range, since a model may accept only one of them."""
    if dtype.kind in "fc":
        values = generator.random(shape) if turn == 1 else generator.normal(0, 1 + 4 * turn, shape)
        return values + 1j * generator.normal(size=shape) if dtype.kind == "c" else values
    if dtype.kind == "b":
        return generator.random(shape) < 0.5
    if dtype.kind == "O":  # An empty string is also a valid tf.Example.
        words = [[b""], [b"0", b"1", b"2"], [b"one", b"two words", b"Three more words."]][turn]
        return np.array(words, object)[generator.integers(len(words), size=shape)]
    if dtype.itemsize <= 2 and turn != 1:  # Quantized values use their whole range.
        limits = np.iinfo(dtype)
        return generator.integers(limits.min, limits.max, shape, endpoint=True)
    low, high = [(0, 1), (1, 2), (-3 if dtype.kind == "i" else 0, 9)][turn]
    return generator.integers(low, high, shape, endpoint=True)


def _numpy_type(described: TensorType) -> np.dtype[Any] | None:
    name = _STORED_AS.get(str(described.dtype), str(described.dtype).removeprefix("q"))
    return np.dtype(name) if name in np.sctypeDict else None


def optional_inputs(model: Model) -> dict[str, int]:
    """Return the ids, by name, of the inputs that have a default and are no root."""
    graph = model._graph
    nodes = graph.has(Trait.OPTIONAL_INPUT) & (graph.scope == MAIN) & ~model._fed
    return {
        model._source.tensor_name(graph, Tensor(node)): node
        for node in np.flatnonzero(nodes).tolist()
    }


def convert(model: Model, name: str, value: object) -> Array:
    graph, source = model._graph, model._source
    return fit(name, value, source.output_type(graph, source.find_tensor(graph, name)))


def _user_values(trace: Trace, given: object) -> list[dict[str, Array]]:
    calls = [{}] if given is None else [given] if isinstance(given, Mapping) else given
    if not (
        isinstance(calls, list | tuple) and calls and all(isinstance(c, Mapping) for c in calls)
    ):
        raise UsageError(
            f"inputs takes a dict such as {{'x': array}}, or a list of them, not {given!r:.100}."
        )
    meanings = {key: _feeds_called(trace, key) for call in calls for key in call}
    return [
        {
            name: convert(model, name, value)
            for key, value in call.items()
            for model, name in meanings[key]
        }
        for call in calls
    ]


def _feeds_called(trace: Trace, key: object) -> list[tuple[Model, str]]:
    """Return the feeds that a tensor's name or a signature's key means."""
    known: list[str] = []
    for model in dict.fromkeys(step.model for step in trace):
        feeds = model._roots[model._roots["role"] == "feed"]
        names = [*feeds["name"], *optional_inputs(model)]
        found = [name for name in names if key in (name, f"{name}:0")]
        if found := found or feeds["name"][feeds["key"] == (key or None)].tolist():
            return [(model, name) for name in dict.fromkeys(found)]
        known += names
    known = list(dict.fromkeys(known))
    raise UsageError(
        f"inputs names {key!r}, which is not a feed.{did_you_mean(str(key), known)} "
        f"The feeds are: {listing(known) or 'none'}. Name others with feed= on loading."
    )
