"""Checking the input shapes that a user gives."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np

from graphlab.core.graph import Tensor
from graphlab.core.model import Model
from graphlab.core.types import TensorType
from graphlab.support.errors import UsageError, did_you_mean, listing

_MOST_SIZE = 2**31 - 1


def input_types(model: Model, shapes: object) -> dict[Tensor, TensorType]:
    """Return the type of each input that `shapes` names, by its tensor's name or signature key."""
    if shapes is None:
        return {}
    if not isinstance(shapes, Mapping):
        raise UsageError(
            f"shapes= takes a dict such as {{'x': (8, 224, 224, 3)}}, not {shapes!r:.100}."
        )
    found = {}
    for name, sizes in shapes.items():
        for tensor in _inputs_named(model, name):
            declared = model.source.output_type(model.graph, tensor)
            given = declared.with_shape(_checked_sizes(name, sizes))
            if declared.rank not in (None, given.rank):
                raise UsageError(
                    f"{name!r} is {declared}, of rank {declared.rank}, but shapes= gives it "
                    f"{given.rank} sizes."
                )
            if given.contradicts(declared) and not model.source.stores_all_shapes:
                raise UsageError(f"The file fixes {name!r} as {declared}, so it cannot be {given}.")
            found[tensor] = given if given.contradicts(declared) else given.completed_by(declared)
    return found


def _inputs_named(model: Model, name: object) -> list[Tensor]:
    feeds = model.root_table[model.root_table["role"] == "feed"]
    tensors = list(map(Tensor, feeds["id"].tolist(), feeds["port"].tolist()))
    for column in ("name", "key"):
        spellings = (name, f"{name}:0", str(name).removesuffix(":0"))
        if named := [
            t for t, own in zip(tensors, feeds[column], strict=True) if own and own in spellings
        ]:
            return named
    names = feeds["name"].unique().tolist()
    raise UsageError(
        f"shapes= names {name!r}, which is no input.{did_you_mean(str(name), names)} "
        f"The inputs are: {listing(list(map(repr, names))) or 'none'}."
    )


def _checked_sizes(name: object, sizes: object) -> tuple[int | None, ...]:
    listed: list[Any] | None = (
        list(sizes) if np.iterable(sizes) and not isinstance(sizes, str) else None
    )
    if listed is None or not all(size is None or _is_size(size) for size in listed):
        raise UsageError(
            f"The shape of {name!r} must be a list of sizes from 0 to {_MOST_SIZE:,}, with None "
            f"for one that stays open, not {sizes!r:.100}."
        )
    return tuple(None if size is None else int(size) for size in listed)


def _is_size(size: Any) -> bool:
    return (
        isinstance(size, Integral) and not isinstance(size, bool) and 0 <= int(size) <= _MOST_SIZE
    )
