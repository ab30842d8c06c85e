"""The bytes of tensors, found only for those that are asked for."""

from collections.abc import Iterable
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np

from graphlab.backends.inference import Typing
from graphlab.core.columns import Floats, Ids, pair_keys
from graphlab.core.graph import Tensor
from graphlab.core.meaning.dialect import Types
from graphlab.core.model import Model
from graphlab.core.traits import Trait
from graphlab.core.types import TensorType
from graphlab.costing.weights import variable_type
from graphlab.placement.sends import MOST_NODES_TO_INFER
from graphlab.workloads.shapes import input_types
from graphlab.workloads.types import Shapes, infer_types

ONLY_STATED = "On a graph this large, only the shapes that its file states are used."
_NOT_ASKED = -1.0
_MOST_COUNT = 2**62  # Of bytes or FLOPs.
_latest: WeakKeyDictionary[Model, tuple[dict[Tensor, TensorType], Typing]] = WeakKeyDictionary()
_alike: WeakKeyDictionary[Model, Ids] = WeakKeyDictionary()


def as_floats(counts: Iterable[int | None]) -> Floats:
    """NaN stands for a count that is unknown, or that only a damaged shape can give."""
    return np.array([None if n is None or n > _MOST_COUNT else n for n in counts], float)


def is_quick_to_infer(model: Model) -> bool:
    return bool(model.graph.alive.sum() <= MOST_NODES_TO_INFER)


def alike_nodes(model: Model) -> Ids:
    if model not in _alike:
        _alike[model] = model.source.alike(model.graph)
    return _alike[model]


def types_for(model: Model, shapes: Shapes | None) -> Typing:
    """`infer_types`, once for the times, the sizes and every machine that is tried."""
    given = input_types(model, shapes)
    if model in _latest and _latest[model][0] == given:
        return _latest[model][1]
    typing = infer_types(model, shapes)
    if not typing.notes:  # A failure may pass.
        _latest[model] = given, typing
    return typing


class Sizes:
    """A large graph's are inferred only with `shapes`, or if its times needed that anyway."""

    def __init__(
        self,
        model: Model,
        shapes: Shapes | None,
        nodes: Ids,
        ports: Ids,
        has_inferred: bool = False,
    ) -> None:
        self._model, self._nodes, self._ports = model, nodes, ports
        self._bytes = np.full(len(nodes), _NOT_ASKED)
        self._stated = types_for(model, shapes).of if shapes else model.types
        self._may_infer = not shapes and (has_inferred or is_quick_to_infer(model))
        self._is_only_stated = not (shapes or self._may_infer)
        self.is_text = np.zeros(len(nodes), bool)  # Of the tensors that were asked for.

    def __call__(self, rows: Ids) -> Floats:
        new = np.unique(rows[self._bytes[rows] == _NOT_ASKED])
        if len(new):
            self._look_up(new)
        return self._bytes[rows]

    @property
    def notes(self) -> list[str]:
        """Why a size that inference could find may be unknown."""
        return [ONLY_STATED] if self._is_only_stated and self._model.format == "tensorflow" else []

    def _look_up(self, rows: Ids) -> None:
        nodes = self._nodes[rows]
        examples = alike_nodes(self._model)[nodes] if self._is_only_stated else nodes
        keys, example_of = np.unique(pair_keys(examples, self._ports[rows]), return_inverse=True)
        types = [self._type(Tensor(key >> 32, key & 0xFFFFFFFF)) for key in keys.tolist()]
        self._bytes[rows] = as_floats(known.bytes for known in types)[example_of]
        self.is_text[rows] = np.array([known.dtype == "string" for known in types])[example_of]

    def _type(self, tensor: Tensor) -> TensorType:
        graph, known = self._model.graph, self._stated(tensor)
        if known.dtype == "resource":
            if graph.node_has(tensor.node, Trait.VARIABLE):
                return variable_type(self._model, tensor.node)
            return TensorType("uint8", (0,))
        if self._may_infer and known.dtype != "string" and known.fixed_shape is None:
            return known.completed_by(self._inferred(tensor))
        return known

    @cached_property
    def _inferred(self) -> Types:
        return infer_types(self._model).of
