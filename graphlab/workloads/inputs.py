"""Rounds of inputs: the user's values, and made-up ones for the rest.

Each input has a list of choices for its values, and each open size one for its number. Both come
from the model's own constants. The first round takes every first choice, and a later round is the
ways in which it departs from that. So one that the model refuses can be tried again in parts.
"""

import math
import re
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from itertools import cycle
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from graphlab.backends.running.child import RunError
from graphlab.core.types import Array, TensorType, numpy_dtype
from graphlab.support.limits import MAX_TENSOR_BYTES
from graphlab.support.notes import Note
from graphlab.workloads.critical_values import CriticalValue

PLAIN_CHOICES = 3
"""Every input has at least so many. The first is the one that a model is likeliest to accept."""

_MOST_AIMS = 12
_FEW_ELEMENTS = 4  # So few random values may all fall on one side of a threshold.
_USUAL_RANGE = 6  # More than a few values reach this far by chance.
_LARGEST_AIM, _LARGEST_COUNT = 1e9, 1e5  # A few integers may be a size, or a loop's trip count.
_NEAR_ZERO = 1e-3  # Its square is about the size of the usual epsilons.
_WORDS = ([b""], [b"0", b"1", b"2"], [b"one", b"two words", b"Three more words."])
InputShapes: TypeAlias = dict[str, tuple[int, ...]]

_MOST_BOUNDS, _MOST_SINGLE_ONES = 4, 4
_MOST_ELEMENTS_AT_A_BOUND = 1 << 21
_IMAGES = (None, None, None, 3)


# Made-up values for one input: the ways to draw them that suit it, and the drawing.


class Choice(NamedTuple):
    """A way to draw values: the name of a branch of `draw`, and its range."""

    how: str
    low: float = 0
    high: float = 0


OMITTED = Choice("omitted")
_ONES = Choice("between", 1, 1)
_UNIT = Choice("between", 0, 1)
_BY_NAME = {  # No graph says that other values are senseless for these, though they would run.
    r"mask(?!ed)": [_ONES, Choice("padded"), Choice("padded")],
    r"position|(^|_)pos(_ids)?$": [Choice("counting"), Choice("counting"), Choice("between", 0, 9)],
    r"lengths?$|(^|_)lens?$": [Choice("length"), Choice("shorter"), Choice("shorter")],
}


def stored_dtype(known: TensorType) -> np.dtype[Any] | None:
    """numpy has no bfloat16, so runtimes take and give it as float32."""
    return np.dtype(np.float32) if known.dtype == "bfloat16" else numpy_dtype(known.dtype)


def choices_for(
    name: str, known: TensorType, critical: Sequence[CriticalValue], *, sets_a_size: bool = False
) -> list[Choice]:
    """Return plain ranges, and then those that reach what the model holds the values against."""
    if (dtype := stored_dtype(known)) is None:
        return [OMITTED] * PLAIN_CHOICES
    if dtype.kind == "O":
        return [Choice("words", at) for at in range(len(_WORDS))]
    is_few = known.shape is None or (known.elements or math.inf) <= _FEW_ELEMENTS
    is_quantized = dtype.kind in "iu" and dtype.itemsize <= 2
    past_limits = [
        Choice("between", number + 1, 2 * number)
        for kind, number in critical
        if kind == "limit"
        and dtype.kind in "iu"
        and not sets_a_size
        and number < np.iinfo(dtype).max
    ]
    if dtype.kind in "biu" and not is_quantized:
        for pattern, choices in _BY_NAME.items():
            if re.search(pattern, name.lower().removesuffix(":0")) and (
                dtype.kind != "b" or "mask" in pattern
            ):
                return choices if "mask" in pattern else [*choices, *past_limits]
    plain = _plain(dtype, critical, is_few=is_few, sets_a_size=sets_a_size)
    if dtype.kind not in "iuf" or dtype.itemsize == 1:
        return plain
    limits = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
    largest = _LARGEST_COUNT if is_few and dtype.kind != "f" else _LARGEST_AIM
    low, high = max(float(limits.min), -largest), min(float(limits.max), largest)
    if sets_a_size and dtype.kind == "f":
        return plain
    aims = _aims([mark for mark in critical if low <= mark.number <= high], dtype, is_few)
    return [*plain, *list(dict.fromkeys([*past_limits, *aims]))[:_MOST_AIMS]]


def _plain(
    dtype: np.dtype[Any], critical: Sequence[CriticalValue], *, is_few: bool, sets_a_size: bool
) -> list[Choice]:
    if dtype.kind == "b":
        return [_UNIT] * PLAIN_CHOICES
    if dtype.kind in "fc":
        if sets_a_size:  # A scale of nine may mean a tensor of e to the ninth.
            return [_UNIT, *[_UNIT if is_few else Choice("normal", 0, 1)] * 2]
        return [_UNIT, Choice("normal", 0, 1), Choice("negative" if is_few else "normal", 0, 9)]
    limits = np.iinfo(dtype)
    if rows := [mark.number for mark in critical if mark.kind == "rows"]:
        row = Choice("rows", 0, min(rows[0] - 1, limits.max))
        return [row, _UNIT, row]
    if dtype.itemsize <= 2 and not sets_a_size:  # Quantized values use their whole range.
        whole = Choice("between", limits.min, limits.max)
        return [whole, Choice("between", 1, 2), whole]
    plain = [_ONES, Choice("between", 0, 2 if is_few else 1), Choice("between", -3, 9)]
    return plain if is_few or sets_a_size else [*plain, Choice("between", -1000, 1000)]


def _aims(
    critical: Sequence[CriticalValue], dtype: np.dtype[Any], is_few: bool
) -> Iterator[Choice]:
    is_float = dtype.kind == "f"
    if is_float and CriticalValue("pole") in critical:
        yield Choice("normal", 0, _NEAR_ZERO)
    if is_float and CriticalValue("steps") in critical:
        yield Choice("halves", -_USUAL_RANGE, _USUAL_RANGE)
    for kind, number in critical:
        if kind == "match" and (is_few or is_float or number not in (0, 1)):
            yield Choice("between", number, number)
        elif kind == "threshold" and (is_few or abs(number) > _USUAL_RANGE):
            nearest, furthest = np.array([0.01, 1]) * (1 + abs(number)) if is_float else (1, 3)
            yield Choice("between", number + nearest, number + furthest)
            yield Choice("between", number - furthest, number - nearest)
            yield Choice("between", number, number)


def draw(
    choice: Choice,
    known: TensorType,
    shape: tuple[int, ...],
    generator: np.random.Generator,
    length: int,
) -> Array:
    """`length` is that of the whole sequence, with the part that a cache holds."""
    dtype, (how, low, high) = stored_dtype(known), choice
    assert dtype is not None
    own = shape[-1] if shape else 1
    values: Any
    if how == "words":
        words = np.array(_WORDS[int(low)], object)
        values = words[generator.integers(len(words), size=shape)]
    elif how == "padded":  # Padding at the end leaves every token one to attend to.
        kept = generator.integers(1, max(own, 2), (*shape[:-1], 1))
        values = (np.arange(own) < kept).reshape(shape)
    elif how == "counting":
        values = np.broadcast_to(np.arange(own) + max(length - own, 0), shape or (1,)).reshape(
            shape
        )
    elif how in ("length", "shorter"):
        values = generator.integers(length if how == "length" else 1, length, shape, endpoint=True)
        values.flat[:1] = length
    elif how == "halves":
        values = generator.integers(int(2 * low), int(2 * high), shape) / 2
    elif how in ("normal", "negative"):
        values = generator.normal(low, high, shape)
        values = -np.abs(values) if how == "negative" else values
    elif dtype.kind in "fc":
        values = generator.uniform(low, high, shape)
    else:
        least, most = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        low, high = (min(max(int(end), least), most) for end in (low, high))
        values = generator.integers(low, high, shape, endpoint=True)
        if how == "rows":
            values.flat[-1:] = high
    if dtype.kind == "c":
        values = values + 1j * generator.normal(size=shape)
    with np.errstate(over="ignore"):
        return np.array(values, dtype)


# Rounds of inputs: the user's values, and made-up ones for the rest.


class Input(NamedTuple):
    type: TensorType  # Its open sizes have the file's names for them, if any.
    choices: Sequence[Choice]
    samples: Sequence[bytes] = ()  # Strings that the model can decode, in place of plain words.


class Guess(NamedTuple):
    """What to assume for open sizes, by their place in a shape."""

    first: int
    middle: int
    last: int
    rank: int  # For an input that does not even declare that.
    follows_given: bool = True  # A size that a given value has too takes its number from there.
    follows_example: bool = False


class InputRound(NamedTuple):
    guess: Guess
    number: int = 0  # Seeds the values.
    choices: Mapping[str, Choice] = {}  # By input, where it is not the first.
    sizes: Mapping[str, int] = {}  # By size, where it is not the guess.
    given: int = 0  # Which of the user's calls it is.
    untied_from: int | None = None  # From this axis on, those that share a name or place differ.

    def parts(self) -> list["InputRound"]:
        """Return a round for each of its departures from the first, if it has several."""
        parts = [self._replace(choices={k: c}, sizes={}) for k, c in self.choices.items()]
        parts += [self._replace(choices={}, sizes={k: n}) for k, n in self.sizes.items()]
        return parts if len(parts) > 1 else []


class Inputs:
    """The values depend only on the seed, the input's name and the round."""

    def __init__(
        self,
        inputs: Mapping[str, Input],
        *,
        seed: int,
        batch_size: int,
        given: Sequence[Mapping[str, Array]] = (),
        is_exhaustive: bool = False,
        bounds: Sequence[CriticalValue] = (),
        disputed: Collection[CriticalValue] = (),
        example: Mapping[str, int] = {},
        tie: Callable[[InputShapes], InputShapes] = dict,
    ) -> None:
        """`given` has the user's values for each call. If it `is_exhaustive`, those are all.

        `bounds` are what sizes are held against, and only one model has those that are `disputed`.
        `example` has sizes that are known to run, and `tie` mends those that the others decide.
        """
        self.inputs, self._seed, self._batch_size = inputs, seed, batch_size
        self._given, self._is_exhaustive = given or [{}], is_exhaustive
        self._bounds, self._example, self._tie = bounds, example, tie
        self._disputed = disputed
        self.given = {name for values in given for name in values}
        self.made_up = [
            name
            for name, each in inputs.items()
            if name not in self._given[0] and set(each.choices) != {OMITTED}
        ]

    @property
    def open_sizes(self) -> list[str]:
        """The sizes, or inputs of unknown rank, for which a number has to be assumed."""
        types = {name: self.inputs[name].type for name in self.made_up}
        found = [
            size if isinstance(size, str) else name
            for name, known in types.items()
            for size in (known.shape if known.shape is not None else [None])
            if not isinstance(size, int)
        ]
        return list(dict.fromkeys(found))

    def guesses(self) -> list[Guess]:
        """Return what to assume, the likeliest first."""
        size = self._batch_size
        guesses = [Guess(size, size, size, 1)]
        if not self.open_sizes:
            return guesses
        if self._example:
            return [*guesses, guesses[0]._replace(follows_example=True)]
        shapes = dict.fromkeys(value.shape for value in self._given[0].values() if value.size > 1)
        for shape in list(shapes)[:2]:
            guesses += [Guess(shape[0], at, shape[-1], len(shape)) for at in shape[:2]]
        guesses += [Guess(size, size, size, 2), Guess(1, 1, 1, 0), Guess(size, 32, 32, 3)]
        guesses += [Guess(1, 1, int(number), 2) for kind, number in self._bounds if kind == "match"]
        guesses += [Guess(1, 1, 256, 2), Guess(1, 256, 256, 4)]  # Sound with a state; an image.
        if shapes:
            guesses += [guess._replace(follows_given=False) for guess in guesses[:3]]
        return list(dict.fromkeys(guesses))

    def plain_rounds(self, guess: Guess) -> list[InputRound]:
        """Return the rounds that a model is least likely to choke on."""
        return self.value_rounds(guess)[: None if self._is_exhaustive else PLAIN_CHOICES - 1]

    def rounds(self, guess: Guess) -> list[InputRound]:
        rounds = self.value_rounds(guess)
        if self._is_exhaustive:
            return rounds
        seen = [self.shapes(rounds[0])]
        others = [InputRound(guess, sizes=sizes) for sizes in self._other_sizes(guess)]
        # Inputs that must have one batch may still have lengths of their own.
        others += filter(self._shares_sizes, (InputRound(guess, untied_from=at) for at in (0, 1)))
        for each in others:
            if (shapes := self.shapes(each)) not in seen:
                seen.append(shapes)
                rounds.append(each._replace(number=len(rounds)))
        # First choices of integers are all ones, and two elements leave little room for others.
        larger = next((each for each in others if min(each.sizes.values(), default=0) > 1), None)
        if larger and any(self.inputs[name].choices[0] == _ONES for name in self.made_up):
            rounds.append(larger._replace(number=len(rounds), choices=rounds[1].choices))
        return rounds

    def _shares_sizes(self, untied: InputRound) -> bool:
        """Tell whether two axes have one name or place, though nothing is known to tie them."""
        numbers = {
            pair
            for name, shape in self.shapes(untied).items()
            if name in self.made_up
            for pair in zip(self._template(name, untied.guess), shape, strict=True)
        }
        return len(numbers) > len(dict(numbers))

    def value_rounds(self, guess: Guess) -> list[InputRound]:
        choices = {name: self.inputs[name].choices for name in self.made_up}
        count = max(map(len, choices.values()), default=PLAIN_CHOICES)
        rounds = []
        for number in range(len(self._given) if self._is_exhaustive else count):
            departures = {}
            for name, own in choices.items():
                # An input that has run out of choices takes turns with its two tamest.
                choice = own[number if number < len(own) else number % 2]
                if choice != own[0]:
                    departures[name] = choice
            rounds.append(InputRound(guess, number, departures, given=number * self._is_exhaustive))
        return rounds

    def _other_sizes(self, guess: Guess) -> Iterator[dict[str, int]]:
        """One number for all would hide a size that was baked in, or taken from another axis."""
        first, taken = InputRound(guess), self._sizes_of_given(InputRound(guess))
        places = {
            size: (axis, len(shape))
            for name in self.made_up
            for shape in [self._template(name, guess)]
            for axis, size in reversed(list(enumerate(shape)))
            if isinstance(size, str) and size not in taken
        }
        usual = {size: _guessed(*place, guess) for size, place in places.items()}
        others = [
            dict.fromkeys(usual, 1),
            {size: number + at + 1 for at, (size, number) in enumerate(usual.items())},
        ]
        others += [{size: 1} for size in list(usual)[:_MOST_SINGLE_ONES]]  # It may be broadcast.
        long = [size for size, (axis, rank) in places.items() if axis or rank == 1] or list(places)
        batches = [size for size in places if size not in long]
        for bound in self._bounds[:_MOST_BOUNDS]:
            past_it = int(bound.number) + (bound.kind == "threshold")
            for some in (long, batches) if batches and bound in self._disputed else (long,):
                others.append(dict.fromkeys(usual, 1) | dict.fromkeys(some, past_it))
        for sizes in others:
            sizes = {size: number for size, number in sizes.items() if number != usual[size]}
            elements = sum(map(math.prod, self.shapes(first._replace(sizes=sizes)).values()))
            is_long = max(sizes.values(), default=0) > max(usual.values(), default=0) + len(usual)
            if sizes and not (is_long and elements > _MOST_ELEMENTS_AT_A_BOUND):
                yield sizes

    def shapes(self, round_: InputRound) -> InputShapes:
        """Return the shape of each input that is given or made up."""
        example = self._example if round_.guess.follows_example else {}
        numbers = {**example, **self._sizes_of_given(round_), **round_.sizes}
        given = {name: value.shape for name, value in self._given[round_.given].items()}
        templates = {n: self._template(n, round_.guess) for n in self.inputs if n not in given}
        for template in templates.values():
            for axis, size in enumerate(template):
                if isinstance(size, str):
                    numbers.setdefault(size, _guessed(axis, len(template), round_.guess))
        extras = cycle(range(5))
        start = math.inf if round_.untied_from is None else round_.untied_from
        wanted = {
            name: tuple(
                s if isinstance(s, int) else numbers[s] + (next(extras) if axis >= start else 0)
                for axis, s in enumerate(template)
            )
            for name, template in templates.items()
        }
        # Finding ties takes a sweep of the graph, and one length beside the batch has none.
        lengths = {
            s
            for n in self.inputs
            for s in self._template(n, round_.guess)[1:]
            if isinstance(s, str)
        }
        tied = wanted | (self._tie(wanted | given) if len(lengths) > 1 else {})
        return given | {
            name: tuple(
                s if isinstance(s, int) else n for s, n in zip(own, tied[name], strict=True)
            )
            for name, own in templates.items()
        }

    def values(self, round_: InputRound) -> dict[str, Array]:
        """Return a round's values. An input for which none can be made up is left out."""
        shapes, given = self.shapes(round_), self._given[round_.given]
        sequences = [shape[-1] for name, shape in shapes.items() if self._is_sequence(name)]
        values: dict[str, Array] = {}
        for name, each in self.inputs.items():
            choice, shape = round_.choices.get(name, each.choices[0]), shapes[name]
            if name in given or choice == OMITTED:
                values |= {name: given[name]} if name in given else {}
                continue
            if math.prod(shape) * 8 > MAX_TENSOR_BYTES:
                text = "the input {name!r} of shape {shape} is past the limit of {most:,} values"
                facts = {"name": name, "shape": list(shape), "most": MAX_TENSOR_BYTES // 8}
                raise RunError(Note("input_too_large", f"{text} that are made up", **facts))
            random = np.random.default_rng([self._seed, zlib.crc32(name.encode()), round_.number])
            if each.samples:
                chosen = random.integers(len(each.samples), size=shape)
                values[name] = np.asarray(np.array(each.samples, object)[chosen], object)
            else:
                values[name] = draw(choice, each.type, shape, random, max(sequences, default=1))
        return values

    def _is_sequence(self, name: str) -> bool:
        """Tokens, masks and sound have their length last."""
        return name in self.inputs and self.inputs[name].type.rank == 2

    def _template(self, name: str, guess: Guess) -> tuple[int | str, ...]:
        """Sizes without a name are one size wherever they are in the same place."""
        known = self.inputs[name].type
        declared = known.shape
        if declared is None:
            rank = min(guess.rank, 2) if known.dtype == "string" else guess.rank
            rank = 0 if known.dtype == "bool" else rank
            declared = _IMAGES if rank == len(_IMAGES) else (None,) * rank
        return tuple(
            f"axis {axis}{' and last' * (0 < axis == len(declared) - 1)}" if size is None else size
            for axis, size in enumerate(declared)
        )

    def _sizes_of_given(self, round_: InputRound) -> dict[str, int]:
        given = self._given[round_.given] if round_.guess.follows_given else {}
        return {
            size: number
            for name, value in given.items()
            if name in self.inputs and self.inputs[name].type.shape is not None
            for size, number in zip(self._template(name, round_.guess), value.shape, strict=False)
            if isinstance(size, str)
        }


def _guessed(axis: int, rank: int, guess: Guess) -> int:
    return guess.first if axis == 0 else guess.last if axis == rank - 1 else guess.middle
