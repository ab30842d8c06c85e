"""The types of all of a model's tensors, from the inference of its format's makers."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeAlias
from weakref import WeakKeyDictionary

from graphlab.backends.inference import Typing
from graphlab.backends.registry import format_of
from graphlab.backends.running.child import RunError
from graphlab.core.meaning.dialect import Types
from graphlab.core.model import Model
from graphlab.support.errors import MissingExtraError
from graphlab.workloads.shapes import input_types

Shapes: TypeAlias = Mapping[str, Sequence[int | None]]

_MOST_NODES_AT_ONCE = 10_000
_remembered: WeakKeyDictionary[Model, Typing] = WeakKeyDictionary()


def types_at_hand(model: Model) -> Types:
    """Return as much as a view can show without keeping the user waiting."""
    if model in _remembered:
        return _remembered[model].of
    if model.graph.size <= _MOST_NODES_AT_ONCE:
        return model.types
    return partial(model.source.output_type, model.graph)


def with_stated_shapes(model: Model) -> Model:
    """Return a copy whose types no runtime is asked about."""
    copy = replace(model)
    _remembered[copy] = Typing(model.types)
    return copy


def infer_types(model: Model, shapes: Shapes | None = None) -> Typing:
    """Return the types for inputs of these shapes. For some formats this starts a child process."""
    if not shapes and model in _remembered:
        return _remembered[model]
    given = input_types(model, shapes)
    fed = model.fed_tensors | given
    in_process = Typing(model.source.types(model.graph, fed) if given else model.types)
    try:
        ask = format_of(model).infer_types
        found = ask(model, fed) if ask else in_process
    except MissingExtraError as error:
        found = in_process._replace(notes=(f"These are only the file's own shapes. {error}",))
    except RunError as error:
        note = f"These are only the file's own shapes, since inference failed: {error}."
        return in_process._replace(notes=(note,))
    if not shapes:
        _remembered[model] = found
    return found
