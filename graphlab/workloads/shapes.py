"""The sizes that a user gives: a shape for an input or a number for a name, and their types."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np

from graphlab.core.dataflow import HANDS_ON_INPUT
from graphlab.core.graph import Tensor
from graphlab.core.meaning import symbols
from graphlab.core.meaning.model_types import Typing
from graphlab.core.meaning.sweep import Swept
from graphlab.core.meaning.ties import completed
from graphlab.core.model import Model
from graphlab.core.traits import Trait
from graphlab.core.types import Shape, Size, TensorType
from graphlab.support.errors import UsageError, did_you_mean, listing, quoted
from graphlab.support.notes import Note

Shapes: TypeAlias = Mapping[str, int | Sequence[int | None]]
"""`{"x": (8, 224, 224, 3)}` by input, `{"batch": 8}` by the name of a size, or both."""

BATCH = "batch"
"""Stands for each open first size that has no name, and for all of them if none has this one."""

_MOST_SIZE = 2**31 - 1


# The types that tables, costs and views show: proved or stated, at the sizes that a user gives.


def infer_types(model: Model, shapes: Shapes | None = None) -> Typing:
    """Return the types for inputs of these shapes. For some formats this starts a child process."""
    inputs = input_types(model, shapes)
    proved = _all_proved(model, inputs) if inputs and model.types.asks_runtime else None
    return model.types.expected(inputs) if proved is None else Typing(proved)


def _all_proved(model: Model, inputs: Mapping[Tensor, TensorType]) -> Swept | None:
    """Return the types if the ops' meanings give every size. A runtime has nothing to add."""
    graph, source = model.graph, model.source
    is_known = graph.op.where(source.dialect.table.__contains__) & ~graph.has(Trait.STATEFUL)
    is_known |= graph.has(HANDS_ON_INPUT | Trait.CONSTANT | Trait.PLACEHOLDER | Trait.NO_OP)
    if source.stores_all_shapes or not is_known[graph.alive].all():
        return None
    proved, numbers = model.types.proved_here, dict[str, Size]()
    for tensor, known in inputs.items():
        sizes = zip(proved(tensor).shape or (), known.numbers or (), strict=False)
        numbers |= {name: n for name, n in sizes if isinstance(name, str) and n is not None}

    @cache
    def fixed(known: TensorType) -> TensorType | None:
        shape = known.shape and tuple(symbols.substitute(size, numbers) for size in known.shape)
        known = known.with_shape(shape)
        return known if known.dtype and known.fixed_shape is not None else None

    found = list(map(fixed, proved.values()))
    return Swept(zip(proved, filter(None, found), strict=True)) if all(found) else None


def with_stated_shapes(model: Model) -> Model:
    """Return a copy whose types no runtime is asked about."""
    copy = replace(model)
    copy.types.asks_runtime = False
    return copy


# The sizes that a user gives: a shape for an input, or a number for a named size.


def plain_shapes(shapes: object) -> dict[str, int | tuple[int | None, ...]]:
    """Check all that can be checked without a model, and return plain numbers and tuples."""
    if shapes is None:
        return {}
    if not isinstance(shapes, Mapping):
        raise _refusal(
            "shapes_not_a_dict",
            "{option:shapes} takes a dict such as {{'x': (8, 224, 224, 3)}} or {{'batch': 8}}, "
            "not {given}.",
            given=f"{shapes!r:.100}",
        )
    return {str(name): _plain_sizes(name, sizes) for name, sizes in shapes.items()}


def input_types(model: Model, shapes: object) -> dict[Tensor, TensorType]:
    """Return the type of each input that `shapes` bears on. A shape wins over a named size."""
    given: dict[Tensor, TensorType] = {}
    numbers: dict[str, int] = {}
    for name, sizes in plain_shapes(shapes).items():
        tensors = _inputs_called(model, name)
        if tensors and not isinstance(sizes, int):
            given |= {tensor: _with_shape(model, tensor, name, sizes) for tensor in tensors}
        else:
            numbers |= _named_sizes(model, name, sizes, is_input=bool(tensors))
    return with_numbers(model, given, with_tied_sizes(model, numbers, sums_only=True))


def with_numbers(
    model: Model, given: Mapping[Tensor, TensorType], numbers: Mapping[str, int]
) -> dict[Tensor, TensorType]:
    """Fill in the named sizes that `given` leaves open, in every input that has them."""
    found = dict(given)
    for tensor, shape in named_shapes(model).items() if numbers else ():
        sizes = tuple(numbers.get(size) if isinstance(size, str) else None for size in shape)
        if any(size is not None for size in sizes):
            known = found.get(tensor) or model.source.output_type(model.graph, tensor)
            found[tensor] = known.completed_by(TensorType(shape=sizes))
    return found


def named_shapes(model: Model) -> dict[Tensor, Shape]:
    """Return the shape of each input that has open sizes, with their names where they have any."""
    found: dict[Tensor, Shape] = {}
    for tensor in input_names(model):
        declared = model.source.output_type(model.graph, tensor)
        if declared.shape and declared.fixed_shape is None:
            first, *others = shape_with_names(model, tensor) or declared.shape
            found[tensor] = (BATCH if first is None else first, *others)
    return found


def shape_with_names(model: Model, fed: Tensor) -> Shape | None:
    known = model.types.for_checks(fed).for_people()  # A pass has worked it out already.
    if None in (known.shape or ()):  # No proof trusts a name such as "past + 1".
        known = model.types(fed).for_people()
    return known.shape


def size_names(model: Model) -> list[str]:
    """Return the names that `shapes=` can give a number, in the order of the inputs."""
    sizes = (size for shape in named_shapes(model).values() for size in shape)
    return list(dict.fromkeys(size for size in sizes if isinstance(size, str)))


def describe_sizes(names: Iterable[str], shapes: Mapping[str, Shape | None]) -> str:
    """List sizes with the input axis that first has each, which a name such as "s70" hides."""
    places: dict[Size, str] = {}
    for name, shape in shapes.items():
        for axis, size in enumerate(shape or ()):
            places.setdefault(size, f" (axis {axis} of {name!r})")
    return listing([f"{name!r}{places.get(name, '')}" for name in names], most=8)


def with_tied_sizes(
    model: Model, numbers: Mapping[str, int], *, sums_only: bool = False
) -> dict[str, int]:
    """Add the named sizes that follow from these, as a mask's length does from `past + seq`.

    Args:
        sums_only: Leave out a size that is tied to a single other: it may broadcast, and be 1.
    """
    names = size_names(model) if numbers else []
    if numbers.keys() >= set(names):
        return dict(numbers)
    ties = [tie for tie in model.types.tied_sizes if _is_formula(tie[1]) or not sums_only]
    ties += [(name, name) for name in names if _is_formula(name)]  # Files name sizes "past + 1".
    return completed(ties, numbers)


def _is_formula(size: Size) -> bool:
    return isinstance(size, str) and symbols.symbols_in(size) != {size}


def input_names(model: Model) -> dict[Tensor, str]:
    return {Tensor(root.id, root.port): root.name for root in model.roots_in("feed")}


def _inputs_called(model: Model, name: str) -> list[Tensor]:
    """A tensor's name goes before a signature's key."""
    spellings = {name, f"{name}:0", name.removesuffix(":0")} - {""}
    feeds = model.roots_in("feed")
    found = [root for root in feeds if root.name in spellings]
    found = found or [root for root in feeds if root.key in spellings]
    return [Tensor(root.id, root.port) for root in found]


def _with_shape(model: Model, tensor: Tensor, name: str, shape: Shape) -> TensorType:
    declared = model.source.output_type(model.graph, tensor)
    given = declared.with_shape(shape)
    if declared.rank not in (None, given.rank):
        raise _refusal(
            "wrong_rank",
            "{name!r} is {declared}, of rank {declared.rank}, but {option:shapes} gives it "
            "{rank} sizes.",
            name=name,
            declared=declared,
            rank=given.rank,
        )
    if not given.contradicts(declared):
        return given.completed_by(declared)
    if not model.source.stores_all_shapes:
        raise UsageError(f"The file fixes {name!r} as {declared}, so it cannot be {given}.")
    return given


def _named_sizes(model: Model, name: str, sizes: int | Shape, *, is_input: bool) -> dict[str, int]:
    names, by_tensor = size_names(model), input_names(model)
    inputs = list(dict.fromkeys(by_tensor.values()))
    shapes = {by_tensor[tensor]: shape for tensor, shape in named_shapes(model).items()}
    meant = [name] if name in names else []
    if name == BATCH and not (meant or is_input):
        meant = [first for first, *_ in shapes.values() if isinstance(first, str)]
    if not (meant or is_input):
        meant = _lengths_of_list(name, shapes)
    if not meant and is_input:
        raise _not_a_shape(name, sizes)
    if not meant:
        raise _refusal(
            "unknown_input",
            "{option:shapes} names {name!r}, which is no input.{hint} The inputs are: {inputs}."
            + (" Their open sizes are: {sizes}." if names else ""),
            name=name,
            hint=did_you_mean(name, [*names, *inputs]),
            inputs=quoted(inputs) or "none",
            sizes=describe_sizes(names, shapes),
        )
    # Text cannot tell a number from a shape of one size, so `past=2048` may arrive as either.
    number, *others = (sizes,) if isinstance(sizes, int) else sizes or (None,)
    if others or not isinstance(number, int):
        raise UsageError(f"{name!r} is one size, so it takes one number, not {sizes!r:.100}.")
    return dict.fromkeys(meant, number)


def _lengths_of_list(name: str, shapes: Mapping[str, Shape]) -> list[str]:
    """`past` is the open size of `past_0`, `past_1` and so on, if each has one beside its first."""
    member = re.compile(re.escape(name) + r"[._]\d")
    lengths = [
        [size for size in shape[1:] if not isinstance(size, int)]
        for own, shape in shapes.items()
        if member.match(own)
    ]
    found = [sizes[0] for sizes in lengths if len(sizes) == 1 and isinstance(sizes[0], str)]
    return found if len(found) == len(lengths) else []


def _plain_sizes(name: object, sizes: Any) -> int | tuple[int | None, ...]:
    if _is_size(sizes):
        return int(sizes)
    listed = list(sizes) if np.iterable(sizes) and not isinstance(sizes, str) else None
    if listed is None or not all(size is None or _is_size(size) for size in listed):
        raise _not_a_shape(name, sizes)
    return tuple(None if size is None else int(size) for size in listed)


def _is_size(size: Any) -> bool:
    return (
        isinstance(size, Integral) and not isinstance(size, bool) and 0 <= int(size) <= _MOST_SIZE
    )


def _not_a_shape(name: object, sizes: object) -> UsageError:
    return UsageError(
        f"The shape of {name!r} must be a list of sizes from 0 to {_MOST_SIZE:,}, with None "
        f"for one that stays open, not {sizes!r:.100}. A named size takes one such number."
    )


def _refusal(code: str, template: str, /, **facts: object) -> UsageError:
    return UsageError(Note(code, template, **facts))
