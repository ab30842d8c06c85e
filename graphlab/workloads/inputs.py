"""The values that verification feeds: the user's, or seeded ones made from dtypes and shapes."""

import math
import zlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from graphlab.backends.running.base import Runtime
from graphlab.backends.running.child import RunError
from graphlab.core.fitting import fit
from graphlab.core.graph import MAIN, Tensor
from graphlab.core.model import Model
from graphlab.core.traits import Trait
from graphlab.core.types import Array, TensorType
from graphlab.support.errors import UsageError, did_you_mean, listing
from graphlab.support.limits import MAX_TENSOR_BYTES
from graphlab.workloads.landmarks import Landmark, find_landmarks

ROUNDS = 3
_MOST_FLAGS_COMBINED = 5
_MOST_AIMED_ROUNDS = 12
_FEW_ELEMENTS = 4  # So few random values may all fall on one side of a threshold.
_USUAL_RANGE = 6  # More than a few values reach this far by chance.
_LARGEST_AIM, _LARGEST_COUNT = 1e9, 1e5  # A few integers may be a size, or a loop's trip count.
_NEAR = 1e-3  # Its square is about the size of the usual epsilons.
_IMAGES = (None, None, None, 3)
_STORED_AS = {"bfloat16": "float32", "string": "object"}


class Guess(NamedTuple):
    """What to assume where the model does not say."""

    first_size: int
    middle_size: int
    last_size: int
    rank: int
    grown_axes: int = 0  # On so many leading axes, an open size is larger, each by another amount.


class _Aim(NamedTuple):
    """Where to put the values of one round."""

    side: str  # "at", "near", "above" or "below" a number, or "within" a table of that many rows
    value: float


class Inputs:
    """A feed gets the same values at every step, in each of a few rounds of calls."""

    def __init__(
        self, models: Sequence[Model], runtime: Runtime, given: object, batch_size: int
    ) -> None:
        self._runtime, self._last = runtime, models[-1]
        self._types: dict[str, TensorType] = {}
        self._encoded: dict[str, list[bytes]] = {}
        self._aims: dict[str, list[_Aim]] = {}
        self._is_daring = True
        self._given = _user_values(models, given)
        self._is_one_dict = given is None or isinstance(given, Mapping)
        size = batch_size
        self.guesses = [
            Guess(size, size, size, 1),
            Guess(size, size, size, 2),
            Guess(1, 1, 1, 0),
            Guess(size, 32, 32, 3),
            Guess(1, 256, 256, 4),
            Guess(1, 1, 256, 2),  # A frame of sound, beside a state with its batch in the middle.
        ]
        # Inputs that are made up may have to match the sizes of those that were given.
        shapes = dict.fromkeys(value.shape for value in self._given[0].values() if value.size > 1)
        for shape in list(shapes)[:2]:
            like = Guess(shape[0], shape[:2][-1], shape[-1], len(shape))
            self.guesses[1:1] = dict.fromkeys([like, like._replace(middle_size=shape[0])])

    def learn_types(self, model: Model, names: Sequence[str]) -> None:
        if new := [name for name in names if name not in self._types]:
            self._types.update(zip(new, self._runtime.input_types(model, new), strict=True))
        for name in new:
            self._types[name] = self._types[name].completed_by(self._type_at_the_end(name))
            if self._types[name].dtype == "string":
                self._encoded[name] = self._runtime.encoded_strings(model, name)
            elif not self.is_given(name):
                self._aims[name] = _aims(self._landmarks(model, name), self._types[name])

    def _type_at_the_end(self, name: str) -> TensorType:
        """A step may have fixed a size that was open."""
        last, roots = self._last, self._last.root_table
        feeds = roots[(roots["name"] == name) & (roots["role"] == "feed")]
        for node, port in zip(feeds["id"], feeds["port"], strict=True):
            return TensorType(shape=last.source.output_type(last.graph, Tensor(node, port)).shape)
        return TensorType()

    def stop_aiming(self) -> bool:
        """Do without the rounds of aimed values and other sizes. Returns whether there were any."""
        had_any = any(self._aims.values()) or bool(self._growths(list(self._types)))
        self._aims.clear()
        self._is_daring = False
        return had_any

    def is_given(self, name: str) -> bool:
        return any(name in values for values in self._given)

    def is_flag(self, name: str) -> bool:
        return self._types[name].dtype == "bool" and not self.is_given(name)

    def has_open_sizes(self, name: str) -> bool:
        return name in self._types and self._types[name].fixed_shape is None

    def is_guessed(self, name: str) -> bool:
        return self.has_open_sizes(name) and not self.is_given(name)

    def rounds(self, names: Sequence[str], guess: Guess) -> list[dict[str, Array]]:
        """Return the values for each round. A feed for which none can be made is left out."""
        flags = [name for name in names if self.is_flag(name)]
        plain = max(ROUNDS, 2 ** min(len(flags), _MOST_FLAGS_COMBINED))
        aimed = max((len(self._aims.get(name, ())) for name in names), default=0)
        calls = self._given * (plain + aimed) if self._is_one_dict else self._given
        plans = [(given, guess) for given in calls]
        plans += [(calls[0], guess._replace(grown_axes=axes)) for axes in self._growths(names)]
        rounds = []
        for turn, (given, sizes) in enumerate(plans):
            values: dict[str, Array | None] = {}
            for name in names:
                if name in given:
                    values[name] = given[name]
                elif name in flags:
                    values[name] = self._flag(name, turn, sizes, flags)
                elif sizes.grown_axes:  # The first range is the one that most models accept.
                    values[name] = self.remake(name, ROUNDS * turn, sizes)
                elif self._is_one_dict and turn >= plain:
                    values[name] = self._aimed(name, turn - plain, sizes)
                else:
                    values[name] = self.make(name, self._types[name], turn, sizes)
            rounds.append({name: value for name, value in values.items() if value is not None})
        return rounds

    def _growths(self, names: Sequence[str]) -> list[int]:
        """One size for all would hide a size that was baked in, or taken from the wrong axis."""
        open_axes = {
            name: [
                axis for axis, size in enumerate(self._types[name].numbers or ()) if size is None
            ]
            for name in names
        }
        is_tied = any(axes and self.is_given(name) for name, axes in open_axes.items())
        if is_tied or not (self._is_daring and self._is_one_dict):
            return []
        axes = sorted({axis for some in open_axes.values() for axis in some})
        return sorted({axis + 1 for axis in axes[:1] + axes[-1:]})

    def remake(self, name: str, turn: int, guess: Guess) -> Array | None:
        """Make up a value for a feed, whether or not the user gave one."""
        return self.make(name, self._types[name], turn, guess)

    def make(self, name: str, described: TensorType, turn: int, guess: Guess) -> Array | None:
        """Make up a value that depends only on the seed, the name and the turn."""
        if (dtype := _numpy_type(described)) is None:
            return None
        shape, generator = _shape(name, described, guess), self._generator(name, turn)
        if encoded := self._encoded.get(name):
            chosen = np.array(encoded, object)[generator.integers(len(encoded), size=shape)]
            return np.asarray(chosen, object)
        return np.asarray(_random(generator, dtype, shape, turn % ROUNDS), dtype)

    def _flag(self, name: str, turn: int, guess: Guess, flags: list[str]) -> Array | None:
        """Count in binary from all false. Too many flags for that are all set, then drawn."""
        described = self._types[name]
        shape = () if described.shape is None else _shape(name, described, guess)
        if math.prod(shape) != 1:
            return self.make(name, described, turn, guess)
        if len(flags) <= _MOST_FLAGS_COMBINED:
            return np.full(shape, bool(turn >> flags.index(name) & 1))
        return np.full(shape, bool(turn if turn < 2 else self._generator(name, turn).integers(2)))

    def _aimed(self, name: str, turn: int, guess: Guess) -> Array | None:
        """A feed that has no aim left gets one of the two ranges that most models accept."""
        aims = self._aims.get(name, [])
        plain = self.make(name, self._types[name], ROUNDS * (turn + 1) + turn % 2, guess)
        if plain is None or turn >= len(aims):
            return plain
        return _aimed_values(self._generator(name, turn), aims[turn], plain)

    def _generator(self, name: str, turn: int) -> np.random.Generator:
        return np.random.default_rng([self._runtime.settings.seed, zlib.crc32(name.encode()), turn])

    def _landmarks(self, model: Model, name: str) -> list[Landmark]:
        """The last model may have thresholds of its own."""
        found = find_landmarks(model, model.source.find_tensor(model.graph, name).node)
        roots = self._last.root_table
        for node in roots["id"][(roots["name"] == name) & (roots["role"] == "feed")].unique():
            found += find_landmarks(self._last, int(node))
        return list(dict.fromkeys(found))


def _shape(name: str, described: TensorType, guess: Guess) -> tuple[int, ...]:
    declared = described.numbers
    if declared is None:
        rank = min(guess.rank, 2) if described.dtype == "string" else guess.rank
        declared = _IMAGES if rank == len(_IMAGES) else (None,) * rank
    assumed = [guess.first_size, *[guess.middle_size] * (len(declared) - 2), guess.last_size]
    assumed = [size + (axis + 1) * (axis < guess.grown_axes) for axis, size in enumerate(assumed)]
    shape = tuple(assumed[axis] if size is None else size for axis, size in enumerate(declared))
    if math.prod(shape) * 8 > MAX_TENSOR_BYTES:
        raise RunError(
            f"the input {name!r} of shape {list(shape)} is past the limit of "
            f"{MAX_TENSOR_BYTES // 8:,} values that are made up"
        )
    return shape


def _aims(landmarks: Sequence[Landmark], described: TensorType) -> list[_Aim]:
    """Choose the rounds that reach what plain random values would not."""
    dtype, shape = _numpy_type(described), described.numbers
    if dtype is None or dtype.kind not in "iuf":
        return []
    is_few = shape is None or (
        None not in shape and math.prod(filter(None, shape)) <= _FEW_ELEMENTS
    )
    is_whole = dtype.kind != "f"
    limits = np.iinfo(dtype) if is_whole else np.finfo(dtype)
    largest = _LARGEST_COUNT if is_whole and is_few else _LARGEST_AIM
    if is_whole and dtype.itemsize == 1:
        return []  # The plain rounds use the whole range.
    aims = [_Aim("within", rows) for kind, rows in landmarks if kind == "rows" and is_whole][:2]
    if not is_whole and Landmark("pole", 0) in landmarks:
        aims.append(_Aim("near", 0))
    for kind, value in landmarks:
        if kind in ("rows", "pole") or not max(float(limits.min), -largest) <= value <= min(
            float(limits.max), largest
        ):
            continue
        if kind == "match":
            aims += [_Aim("at", value)] if is_few or not is_whole or value not in (0, 1) else []
        elif is_few or abs(value) > _USUAL_RANGE:
            aims += [_Aim(side, value) for side in ("above", "below", "at")]
    return list(dict.fromkeys(aims))[:_MOST_AIMED_ROUNDS]


def _aimed_values(generator: np.random.Generator, aim: _Aim, like: Array) -> Array:
    is_whole = like.dtype.kind != "f"
    if aim.side == "within":
        values = np.asarray(generator.integers(int(aim.value), size=like.shape), float)
        values.flat[-1:] = aim.value - 1
    elif aim.side == "near":
        values = np.asarray(generator.normal(aim.value, _NEAR, like.shape))
    elif aim.side == "at":
        values = np.full(like.shape, aim.value, float)
    else:
        steps = generator.integers(1, 4, like.shape)
        offsets = (
            steps if is_whole else (1 + abs(aim.value)) * generator.uniform(0.01, 1, like.shape)
        )
        values = aim.value + (offsets if aim.side == "above" else -offsets)
    limits = np.iinfo(like.dtype) if is_whole else np.finfo(like.dtype)
    return np.asarray(np.clip(values, float(limits.min), float(limits.max))).astype(like.dtype)


def _random(generator: np.random.Generator, dtype: Any, shape: tuple[int, ...], turn: int) -> Any:
    """Each round has its own range, since a model may accept only one of them."""
    if dtype.kind in "fc":
        values = generator.random(shape) if turn == 1 else generator.normal(0, 1 + 4 * turn, shape)
        if turn == 2 and math.prod(shape) <= _FEW_ELEMENTS:  # Else they might never be negative.
            values = -np.abs(values)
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
    graph = model.graph
    nodes = graph.has(Trait.OPTIONAL_INPUT) & (graph.scope == MAIN) & ~model.fed
    return {
        model.source.tensor_name(graph, Tensor(node)): node
        for node in np.flatnonzero(nodes).tolist()
    }


def convert(model: Model, name: str, value: object) -> Array:
    graph, source = model.graph, model.source
    return fit(name, value, source.output_type(graph, source.find_tensor(graph, name)))


def _user_values(models: Sequence[Model], given: object) -> list[dict[str, Array]]:
    calls = [{}] if given is None else [given] if isinstance(given, Mapping) else given
    if not (
        isinstance(calls, list | tuple) and calls and all(isinstance(c, Mapping) for c in calls)
    ):
        raise UsageError(
            f"inputs takes a dict such as {{'x': array}}, or a list of them, not {given!r:.100}."
        )
    meanings = {key: _feeds_called(models, key) for call in calls for key in call}
    return [
        {
            name: convert(model, name, value)
            for key, value in call.items()
            for model, name in meanings[key]
        }
        for call in calls
    ]


def _feeds_called(models: Sequence[Model], key: object) -> list[tuple[Model, str]]:
    """Return the feeds that a tensor's name or a signature's key means."""
    known: list[str] = []
    for model in dict.fromkeys(models):
        feeds = model.root_table[model.root_table["role"] == "feed"]
        names = [*feeds["name"], *optional_inputs(model)]
        found = [name for name in names if key in (name, f"{name}:0")]
        if found := found or feeds["name"][feeds["key"] == (key or None)].tolist():
            return [(model, name) for name in dict.fromkeys(found)]
        known += names
    known = list(dict.fromkeys(known))
    raise UsageError(
        f"inputs names {key!r}, which is not a feed.{did_you_mean(str(key), known)} "
        f"The feeds are: {listing(known) or 'none'}. Name others with feed=."
    )
