"""The one object that knows a model's types.

A size is *proved* if it follows from the inputs' declared ranks and numbers, from constants, and
from what ops must do for a run to succeed. It is only *stated* if an annotation gives it, or if two
inputs merely use one name for it. Rewrites see proved sizes. Tables and costs may use both.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from itertools import chain, repeat
from typing import NamedTuple

import numpy as np

from graphlab import ops
from graphlab.core.graph import MAIN, Graph, Tensor
from graphlab.core.meaning import ties
from graphlab.core.meaning.dialect import Types
from graphlab.core.meaning.facts import GraphFacts
from graphlab.core.meaning.inferrer import Inferrer, Question
from graphlab.core.meaning.sweep import Swept, sweep
from graphlab.core.meaning.symbols import substitute
from graphlab.core.roots import Root
from graphlab.core.source import Source
from graphlab.core.traits import Kind, Trait
from graphlab.core.types import UNKNOWN, Shape, Size, TensorType
from graphlab.core.walks import execution_order, fan_in

_MOST_NODES_AT_ONCE = 10_000


class Typing(NamedTuple):
    of: Types
    notes: tuple[str, ...] = ()  # Why less is known than could be.


class ModelTypes:
    """Each answer is worked out when it is first asked for."""

    def __init__(
        self,
        graph: Graph,
        source: Source,
        roots: Sequence[Root],
        inferrer: Callable[[Question], Inferrer],
        ask_runtime: Callable[[Question], Typing],
    ) -> None:
        self._graph, self._source = graph, source
        self._fed = {Tensor(root.id, root.port): UNKNOWN for root in roots if root.fed}
        self._fetched = [root.id for root in roots if root.role == "fetch"]
        self._roots = [root.id for root in roots if graph.kind[root.id] == Kind.FUNCTION]
        self._inferrer, self._ask_runtime = inferrer, ask_runtime
        self._stated: dict[Tensor, TensorType] = {}
        self._expected: Typing | None = None
        self._for_inputs: tuple[dict[Tensor, TensorType], Typing] | None = None
        self.asks_runtime = self._source.infers_in_runtime
        """Whether `proved` and `expected` may start a child process."""

    def stated(self, tensor: Tensor) -> TensorType:
        """Return what the file says, which may be stale."""
        if tensor not in self._stated:
            self._stated[tensor] = self._source.output_type(self._graph, tensor)
        return self._stated[tensor]

    @cached_property
    def proved(self) -> Typing:
        """What holds in every run that succeeds. Each axis of an input has a symbol of its own."""
        if not self.asks_runtime:
            return Typing(self.proved_here)
        return self._ask_runtime(Question(self._fed, self._roots, False))

    @cached_property
    def proved_here(self) -> Swept:
        """As much of `proved` as needs no runtime."""
        return self._sweep(Question(self._fed, self._roots, False))

    def expected(self, inputs: Mapping[Tensor, TensorType] | None = None) -> Typing:
        """Return what is proved or stated, for these inputs or for any."""
        if not inputs:
            self._expected = self._expected or self._expect({})
            return self._expected
        if self._for_inputs is None or self._for_inputs[0] != inputs:
            self._for_inputs = dict(inputs), self._expect(inputs)
        return self._for_inputs[1]

    def __call__(self, tensor: Tensor) -> TensorType:
        """Return what is expected, as far as that needs no runtime."""
        is_constant = self._graph.node_has(tensor.node, Trait.CONSTANT) and tensor not in self._fed
        if self._source.infers_in_runtime or (is_constant and self.stated(tensor).elements):
            return self.stated(tensor)
        return self.expected().of(tensor)

    @property
    def at_hand(self) -> Types:
        """As much as a view can show without keeping the user waiting."""
        if self._expected is not None:
            return self._expected.of
        return self if self._graph.size <= _MOST_NODES_AT_ONCE else self.stated

    @property
    def for_checks(self) -> Types:
        """What an edit or a guard is checked against. No value may depend on it."""
        return self.stated if self._source.infers_in_runtime else self.proved_here

    def _expect(self, inputs: Mapping[Tensor, TensorType]) -> Typing:
        question = Question({**self._fed, **inputs}, None if inputs else self._roots, True)
        if self.asks_runtime:
            return self._ask_runtime(question)
        return Typing(self.stated if self._source.infers_in_runtime else self._sweep(question))

    def sizes_that_run(self, shapes: Mapping[Tensor, Sequence[int]]) -> dict[Tensor, Shape]:
        """Return these shapes of the inputs, with the sizes mended that others decide.

        A mask that is added to the scores of a cache gets the length `past + seq`, for example.
        """
        own = {tensor: self.proved_here(tensor).shape or () for tensor in shapes}
        numbers = {
            name: number
            for tensor, shape in shapes.items()
            for name, number in zip(own[tensor], shape, strict=False)
            if isinstance(name, str)
        }
        free = {name: number for name, number in numbers.items() if name not in self._ties}
        numbers |= ties.completed(self._ties.items(), free)
        found: dict[Tensor, Shape] = {}
        for tensor, shape in shapes.items():
            tied = [substitute(size, numbers) for size in own[tensor]]
            sizes = zip(shape, chain(tied, repeat(None)), strict=False)
            found[tensor] = tuple(new if isinstance(new, int) else old for old, new in sizes)
        return found

    @property
    def tied_sizes(self) -> list[tuple[str, Size]]:
        """Pairs of an input's named size and what the others make it, in the file's names."""
        pairs = (TensorType(shape=pair).for_people().shape or () for pair in self._ties.items())
        return [(name, size) for name, size in pairs if isinstance(name, str) and size != name]

    @cached_property
    def _ties(self) -> dict[str, Size]:
        sizes = [size for tensor in self._fed for size in self.proved_here(tensor).shape or ()]
        names = [size for size in sizes if isinstance(size, str)]
        if not names:
            return {}
        graph, types = self._graph, self.proved_here
        is_lookup = self._source.dialect.select(graph, ops.Lookup) & graph.alive
        lookups = [
            (types(x).shape or (), types(Tensor(node)).shape or ())
            for node in np.flatnonzero(is_lookup).tolist()
            for x in graph.inputs(node)[:1]
        ]
        decoded = self._decoded(types, *ties.TYING, *ties.BROADCASTING)
        return ties.input_sizes(decoded, names, lookups)

    def _sweep(self, question: Question) -> Swept:
        inferrer = self._inferrer(question)
        found = sweep(inferrer)
        reshapes = self._source.dialect.select(self._graph, ops.Reshape) & self._graph.alive
        shapes = (found(Tensor(node)).shape or () for node in np.flatnonzero(reshapes).tolist())
        is_open = any(map(ties.is_inner, chain.from_iterable(shapes)))
        if inferrer.runs_every_node and is_open:
            learned = ties.inner_sizes(self._decoded(found, *ties.TYING))
            return sweep(inferrer, learned) if learned else found
        return found

    def _decoded(self, types: Swept, *kinds: type[ops.Op]) -> ties.Decoded:
        graph, fed = self._graph, {tensor.node for tensor in self._fed}
        facts = GraphFacts(graph, self._source, fed, types)
        needed = fan_in(graph, graph.mask(self._fetched)) & (graph.scope == MAIN)
        order = execution_order(graph)
        nodes = order[(needed & self._source.dialect.select(graph, *kinds))[order]].tolist()
        return ties.Decoded(list(filter(None, map(facts.op, nodes))), facts, types.sizes.get)
