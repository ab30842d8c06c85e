"""The bytes of tensors, found only for those that are asked for."""

from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np

from graphlab.analysis.devices.sends import MOST_NODES_TO_INFER
from graphlab.analysis.scheduling.arrays import Floats
from graphlab.core.columns import Ids
from graphlab.core.graph import Tensor
from graphlab.core.meaning.dialect import Types
from graphlab.core.model import Model
from graphlab.core.traits import Trait
from graphlab.core.types import TensorType
from graphlab.shapes import Shapes, infer_types
from graphlab.shapes.inputs import input_types
from graphlab.shapes.result import Typing

_NOT_ASKED = -1.0
_MOST_BYTES = 2**63
_latest: WeakKeyDictionary[Model, tuple[dict[Tensor, TensorType], Typing]] = WeakKeyDictionary()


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
    def __init__(self, model: Model, shapes: Shapes | None, nodes: Ids, ports: Ids) -> None:
        self._model, self._nodes, self._ports = model, nodes, ports
        self._bytes = np.full(len(nodes), _NOT_ASKED)
        self._stated = types_for(model, shapes).of if shapes else model._types
        self._may_infer = not shapes and model._graph.alive.sum() <= MOST_NODES_TO_INFER
        self.is_text = np.zeros(len(nodes), bool)  # Of the tensors that were asked for.

    def __call__(self, rows: Ids) -> Floats:
        new = np.unique(rows[self._bytes[rows] == _NOT_ASKED])
        tensors = map(Tensor, self._nodes[new].tolist(), self._ports[new].tolist())
        for row, known in zip(new.tolist(), map(self._type, tensors), strict=True):
            size = known.bytes
            self._bytes[row] = np.nan if size is None or size >= _MOST_BYTES else size
            self.is_text[row] = known.dtype == "string"
        return self._bytes[rows]

    def _type(self, tensor: Tensor) -> TensorType:
        graph, known = self._model._graph, self._stated(tensor)
        if known.dtype == "resource":
            is_variable = graph.node_has(tensor.node, Trait.VARIABLE)
            return self._variable_type(tensor.node) if is_variable else TensorType("uint8", (0,))
        if self._may_infer and known.dtype != "string" and known.fixed_shape is None:
            return known.completed_by(self._inferred(tensor))
        return known

    def _variable_type(self, handle: int) -> TensorType:
        stated = self._model._source.attributes(self._model._graph, handle)
        shape = stated.get("shape")
        sizes = tuple(shape) if isinstance(shape, tuple | list) else None
        return TensorType(str(stated.get("dtype")), sizes)

    @cached_property
    def _inferred(self) -> Types:
        return infer_types(self._model).of
