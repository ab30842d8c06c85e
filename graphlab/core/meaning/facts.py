"""A graph's nodes, types and constants, each decoded when it is asked for."""

from __future__ import annotations

from collections.abc import Sequence, Set
from typing import NamedTuple

import numpy as np

from graphlab.core.dataflow import HANDS_ON_INPUT
from graphlab.core.graph import Graph, Tensor
from graphlab.core.meaning.dialect import NodeSpec, Types
from graphlab.core.source import Source
from graphlab.core.traits import RUNS_FUNCTIONS, Trait
from graphlab.core.types import UNKNOWN, Array, TensorType, in_memory, type_of_array
from graphlab.ops import Node, Op, Operand

_HANDS_ON = (HANDS_ON_INPUT & ~Trait.DEBUG_TAP).value  # A check must still see the value.
_HAS_NO_MEANING = (RUNS_FUNCTIONS | Trait.UNKNOWN).value
_MOST_CACHED_ELEMENTS = 1024
_MOST_UNPACKED_BYTES = 16 << 20  # A few bytes of file can declare a constant of any size.


class Made(NamedTuple):
    """A node that an edit adds, or puts in another's place."""

    spec: NodeSpec
    inputs: Sequence[Tensor | None]
    traits: int


class GraphFacts:
    """The `Facts` of a graph. Ids past its size are nodes of `made`, which a `Draft` fills."""

    def __init__(self, graph: Graph, source: Source, fed: Set[int], types: Types) -> None:
        self.graph, self.source, self.fed, self._types = graph, source, fed, types
        self.made: dict[int, Made] = {}
        self._values: dict[int, Array | None] = {}
        self._constant_behind: dict[int, int] = {}
        self._ops: dict[int, Op | None] = {}

    def op_name(self, node: int) -> str:
        return self.made[node].spec.op if node in self.made else self.graph.op[node]

    def traits(self, node: int) -> int:
        return self.made[node].traits if node in self.made else self.graph.traits.item(node)

    def inputs(self, node: int) -> Sequence[Tensor | None]:
        return self.made[node].inputs if node in self.made else self.graph.ports(node)

    def output_count(self, node: int) -> int | None:
        if node in self.made:
            return len(self.made[node].spec.outputs or ())
        return self.source.output_count(self.graph, node)

    def node(self, node: int) -> Node:
        made = self.made.get(node)
        attributes = made.spec.attributes if made else self.source.attributes(self.graph, node)
        outputs = self.output_count(node) or 0
        return Node(self.op_name(node), self.inputs(node), attributes, id=node, outputs=outputs)

    def meaning(self, node: int) -> type[Op] | None:
        """Return what `op` would give, if anything, without decoding the node."""
        decoder = self.source.dialect.decoders.get(self.op_name(node))
        return None if decoder is None or self.traits(node) & _HAS_NO_MEANING else decoder.meaning

    def op(self, node: int) -> Op | None:
        if node not in self._ops:
            decode = self.source.dialect.decode
            self._ops[node] = None if self.meaning(node) is None else decode(self.node(node), self)
        return self._ops[node]

    def type(self, tensor: Operand) -> TensorType:
        if isinstance(tensor, np.ndarray):  # A number that a format gives as an attribute.
            return type_of_array(tensor)
        if tensor.node < self.graph.size:  # A replaced node keeps its type.
            return self._types(tensor)
        outputs = self.made[tensor.node].spec.outputs or ()
        return outputs[tensor.port] if tensor.port < len(outputs) else UNKNOWN

    def constant(self, tensor: Tensor) -> int | None:
        """Return the constant whose value a tensor has, directly or through identities."""
        node = tensor.node
        passed: list[int] = []
        while node not in self.fed and self.traits(node) & _HANDS_ON:
            first = next(iter(self.inputs(node)), None)
            if first is None or len(passed) > self.graph.size:
                break
            passed.append(node)
            node = self._constant_behind.get(node, first.node)
        self._constant_behind.update(dict.fromkeys(passed, node))
        return node if self.traits(node) & Trait.CONSTANT.value and node not in self.fed else None

    def stored_bytes(self, constant: int) -> int:
        """Return what a constant's elements take in the file, which may abbreviate them."""
        if constant in self.made:
            return self.type(Tensor(constant)).bytes or 0
        size = self.source.output_type(self.graph, Tensor(constant)).bytes or 0
        stored = self.source.dialect.stored_bytes(self.graph, constant)
        return size if stored is None else min(size, stored)

    def _is_too_large_to_unpack(self, constant: int) -> bool:
        size = self.source.output_type(self.graph, Tensor(constant)).bytes or 0
        excess = size - _MOST_UNPACKED_BYTES
        return excess > 0 and excess > self.stored_bytes(constant)

    def is_left_to_call(self, node: int) -> bool:
        """Tell whether one of a node's attributes, or a constant's value, comes with each call."""
        if self.traits(node) & Trait.CONSTANT.value and self._is_too_large_to_unpack(node):
            return False
        return self.source.dialect.is_left_to_call(self.node(node))

    def value(self, tensor: Operand) -> Array | None:
        if isinstance(tensor, np.ndarray):
            return tensor
        if (node := self.constant(tensor)) is None:
            return None
        if node in self.made:
            return in_memory(self.made[node].spec.value)
        if node in self._values:
            return self._values[node]
        if self._is_too_large_to_unpack(node):
            return None
        value = self.source.constant(self.graph, node)
        if value is None or value.size <= _MOST_CACHED_ELEMENTS:
            self._values[node] = value
        return value
