"""Counting a node's arithmetic, by its row in the format's op table."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from graphlab.core.dataflow import COPIES_INPUT
from graphlab.core.graph import Tensor
from graphlab.core.meaning.dialect import BROKEN
from graphlab.core.meaning.draft import Draft
from graphlab.core.traits import CONTROL_FLOW, RUNS_FUNCTIONS, Kind, Trait
from graphlab.core.types import Array
from graphlab.ops import Op
from graphlab.ops.counting import Formula, NotPlainError, OpenShapeError, Operands, Sizes

_COMPUTES_NOTHING = (
    COPIES_INPUT
    | CONTROL_FLOW
    | Trait.IDENTITY_N
    | Trait.NO_OP
    | Trait.CONSTANT
    | Trait.PLACEHOLDER
    | Trait.OPTIONAL_INPUT
    | Trait.VARIABLE
    | Trait.VARIABLE_READ
    | Trait.SEND
    | Trait.RECEIVE
    | Trait.DEBUG_SINK
).value
_RUNS_FUNCTIONS = RUNS_FUNCTIONS.value


class _NodeOperands(Operands):
    def __init__(self, draft: Draft, node: int) -> None:
        self._draft, self._node = draft, node

    @cached_property
    def attributes(self) -> Mapping[str, Any]:
        return self._draft.source.attributes(self._draft.graph, self._node)

    @cached_property
    def inputs(self) -> Sequence[Tensor | None]:
        return self._draft.inputs(self._node)

    @cached_property
    def op(self) -> Op:
        node, dialect = self._draft.node(self._node), self._draft.source.dialect
        if dialect.is_left_to_call(node):
            raise NotPlainError
        return dialect.table[node.op].meaning(*dialect.table[node.op].fields(node, self._draft))

    def dtype(self, port: int) -> str | None:
        tensor = self.inputs[port]
        return None if tensor is None else self._draft.type(tensor).dtype

    def shape(self, tensor: Tensor | None) -> Sizes:
        if tensor is None:
            raise NotPlainError
        if (sizes := self._draft.type(tensor).fixed_shape) is None:
            raise OpenShapeError
        return sizes

    def value(self, tensor: Tensor) -> Array:
        if (value := self._draft.value(tensor)) is None:
            raise NotPlainError
        return value

    def output(self, port: int = 0) -> Sizes:
        return self.shape(Tensor(self._node, port))


def count_flops(draft: Draft, node: int) -> tuple[int | None, str]:
    """Return the count, or None and what is missing: a "formula" or a "shape".

    A call is free: its function's nodes have their own counts.
    """
    traits = draft.traits(node)
    if draft.graph.kind[node] != Kind.OP or traits & _RUNS_FUNCTIONS:
        return 0, ""
    if (row := draft.source.dialect.table.get(draft.op_name(node))) is None:
        return (0, "") if traits & _COMPUTES_NOTHING else (None, "formula")
    return apply_formula(row.flops, draft, node)


def apply_formula(formula: Formula, draft: Draft, node: int) -> tuple[int | None, str]:
    try:
        return formula(_NodeOperands(draft, node)), ""
    except OpenShapeError:
        return None, "shape"
    except BROKEN:
        return None, "formula"
