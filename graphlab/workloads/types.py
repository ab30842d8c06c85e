"""The types that tables, costs and views show: proved or stated, at the sizes that a user gives."""

from dataclasses import replace

from graphlab.core.meaning.model_types import Typing
from graphlab.core.model import Model
from graphlab.workloads.shapes import Shapes, input_types


def infer_types(model: Model, shapes: Shapes | None = None) -> Typing:
    """Return the types for inputs of these shapes. For some formats this starts a child process."""
    return model.types.expected(input_types(model, shapes))


def with_stated_shapes(model: Model) -> Model:
    """Return a copy whose types no runtime is asked about."""
    copy = replace(model)
    copy.types.asks_runtime = False
    return copy
