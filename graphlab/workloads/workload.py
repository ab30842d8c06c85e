"""`Workload`: what a model runs on. Verification, costs, schedules and timing all take one."""

from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self, TypeAlias

import numpy as np

from graphlab.backends.running.base import RunSettings
from graphlab.backends.running.program import Engine
from graphlab.core.graph import MAIN, Tensor
from graphlab.core.model import Model
from graphlab.core.traits import Trait
from graphlab.core.types import Array, TensorType, fit
from graphlab.support.errors import UsageError, did_you_mean, listing
from graphlab.support.notes import Note
from graphlab.workloads.machine import Machine, as_machine
from graphlab.workloads.placer import DEFAULT_DEVICE, Placed, place
from graphlab.workloads.shapes import (
    Shapes,
    input_names,
    input_types,
    named_shapes,
    plain_shapes,
    shape_with_names,
    with_numbers,
    with_tied_sizes,
)

Values: TypeAlias = Mapping[str, Any] | Sequence[Mapping[str, Any]]
"""What `inputs=` takes: a value for each input of one call, or a list of such calls."""


@dataclass(frozen=True, eq=False)
class Workload:
    """It names inputs as the user did, so one workload serves every step of a trace."""

    inputs: Values | None = None
    shapes: Shapes | None = None  # Plain numbers and tuples, or None if there are none.
    machine: Machine | None = None  # None for the devices that the model names.
    engine: Engine = field(default=Engine(optimizes=False, threads=1))
    timeout: float = 60
    seed: int = 0
    allow_side_effects: bool = False
    device: str = "cpu"  # Where the model really runs, if its runtime gives a choice.

    def __post_init__(self) -> None:
        object.__setattr__(self, "shapes", plain_shapes(self.shapes) or None)
        if self.machine is not None:
            object.__setattr__(self, "machine", as_machine(self.machine))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Workload) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    @property
    def gives_sizes(self) -> bool:
        return bool(self.shapes or self.inputs)

    def values(self, model: Model) -> dict[str, Array]:
        """Return the values that were given for the first call, by the names of their tensors."""
        return user_values([model], self.inputs)[0]

    def input_types(self, model: Model) -> dict[Tensor, TensorType]:
        """Return the type of each input of which the workload tells more than the file does.

        A value's shape wins over a given one. A number for one input's named size is taken for the
        other inputs that have that name, and for the sizes that the graph ties to it.
        """
        given = input_types(model, self.shapes)
        for name, value in self.values(model).items() if self.inputs is not None else ():
            tensor = model.source.find_tensor(model.graph, name)
            given[tensor] = model.source.output_type(model.graph, tensor).with_shape(value.shape)
            self._refuse_other_numbers(name, _numbers_in(model, {tensor: given[tensor]}))
        return with_numbers(model, given, with_tied_sizes(model, _numbers_in(model, given)))

    def input_shapes(self, model: Model) -> dict[str, tuple[int | None, ...]]:
        """Return the same sizes as `shapes=` takes them by input."""
        names, types = input_names(model), self.input_types(model)
        return {names[t]: known.numbers or () for t, known in types.items() if t in names}

    def place(self, model: Model, default_device: str = DEFAULT_DEVICE) -> Placed:
        """Place the model on the machine, or without one on the devices that it names."""
        if self.machine is None:
            return place(model, default_device)
        if default_device != DEFAULT_DEVICE:
            raise UsageError("A machine's first device is the default. Leave out default_device.")
        return self.machine.place(model)[0]

    def fitted(self, model: Model) -> Self:
        """Leave out the shapes that the model cannot take, as after a pass that fixed an input."""
        fitting = {}
        for name, sizes in (self.shapes or {}).items():
            with suppress(UsageError):
                input_types(model, {name: sizes})
                fitting[name] = sizes
        return replace(self, shapes=fitting)

    def settings(self, folder: Path, checkpoint: Path | None = None) -> RunSettings:
        """Return what a runtime needs, with `folder` for its scratch files."""
        return RunSettings(
            folder=folder,
            timeout=self.timeout,
            seed=self.seed,
            allow_side_effects=self.allow_side_effects,
            checkpoint=checkpoint,
            optimizes=self.engine.optimizes,
            device=self.device,
        )

    def describe(self) -> str:
        """Say which sizes a figure is for, as in "batch=1, past=2048"."""
        parts = [f"{name}={spell_sizes(sizes)}" for name, sizes in (self.shapes or {}).items()]
        if self.inputs:
            parts.append("the given inputs")
        return listing(parts) or "the file's own sizes"

    def _refuse_other_numbers(self, feed: str, numbers: Mapping[str, int]) -> None:
        for name, number in numbers.items():
            if (given := (self.shapes or {}).get(name, number)) not in (number, (number,)):
                text = "{option:shapes} has {name}={given}, but it is {number} in {feed!r} of "
                facts = {"name": name, "given": spell_sizes(given), "number": number, "feed": feed}
                raise UsageError(Note("sizes_disagree", text + "{option:inputs}.", **facts))

    @cached_property
    def _key(self) -> Hashable:
        """Values may be large, so they count as the same only if they are the same object."""
        shapes = frozenset((self.shapes or {}).items())
        settings = (repr(self.engine), self.timeout, self.seed, self.allow_side_effects)
        return (id(self.inputs), shapes, self.machine, self.device, settings)


def spell_sizes(sizes: int | Sequence[int | None]) -> str:
    """Spell a size or a shape as the command line takes it."""
    listed = [sizes] if isinstance(sizes, int) else sizes
    return ",".join("?" if size is None else str(size) for size in listed)


def _numbers_in(model: Model, given: Mapping[Tensor, TensorType]) -> dict[str, int]:
    """Return the number of each named size on which the given types agree."""
    seen: dict[str, set[int]] = {}
    for tensor, shape in named_shapes(model).items() if given else ():
        sizes = given[tensor].numbers if tensor in given else None
        stated = shape_with_names(model, tensor) or ()  # Less an implied "batch".
        for name, own, size in zip(shape, stated, sizes or (), strict=False):
            if isinstance(name, str) and name == own and size is not None:
                seen.setdefault(name, set()).add(size)
    return {name: sizes.pop() for name, sizes in seen.items() if len(sizes) == 1}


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


def user_values(models: Sequence[Model], given: object) -> list[dict[str, Array]]:
    """Return the values of each call in their inputs' dtypes, by the names of the tensors."""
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
    text = "{option:inputs} names {key!r}, which is not a feed.{hint} The feeds are: {feeds}."
    facts = {"key": key, "hint": did_you_mean(str(key), known), "feeds": listing(known) or "none"}
    raise UsageError(Note("unknown_feed", f"{text} Name others with {{option:feed}}.", **facts))
