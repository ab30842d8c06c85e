"""The types of one node's outputs: what its format's makers say, and what its meaning adds."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from graphlab import ops
from graphlab.core.dataflow import HANDS_ON_INPUT
from graphlab.core.graph import Graph, Tensor
from graphlab.core.meaning import shapes, sizes
from graphlab.core.meaning.dialect import Dialect
from graphlab.core.source import Source
from graphlab.core.traits import Kind, Trait
from graphlab.core.types import UNKNOWN, Array, Shape, TensorType
from graphlab.support.errors import PassError

_MOST_REMEMBERED = 50_000
_CONSTANT, _SWITCH, _UNKNOWN = Trait.CONSTANT.value, Trait.SWITCH.value, Trait.UNKNOWN.value
_HANDS_ON = (HANDS_ON_INPUT & ~Trait.DEBUG_TAP).value
_OPAQUE = (Trait.PLACEHOLDER | Trait.OPTIONAL_INPUT).value


class Question(NamedTuple):
    """Which types are wanted."""

    fed: Mapping[Tensor, TensorType]
    """Callers give these tensors, and so these types."""
    roots: Sequence[int] | None
    """The functions that are also called from outside. None asks about one run of the main graph,
    so that what it reaches is typed for that run alone."""
    trusts_file: bool
    """What the file states counts too. Otherwise all of the answer is proved."""


class Carried(NamedTuple):
    """Where one variable of a loop is found."""

    input: int
    argument: int
    result: int
    output: int


@dataclass(eq=False, slots=True)
class Known:
    """What is known of one tensor."""

    type: TensorType
    value: Array | None = None  # Only a small one.
    sizes: Array | None = None  # Its value, where that is known in part.
    native: Any = None  # What the makers' inference keeps for it.
    key: Hashable = field(init=False)

    def __post_init__(self) -> None:
        content = None if self.value is None else self.value.tobytes()
        parts = None if self.sizes is None else tuple(self.sizes.flat)
        self.key = self.type.dtype, self.type.shape, self.type.native, content, parts

    def with_type(self, known: TensorType) -> Known:
        return self if known is self.type else Known(known, self.value, self.sizes, self.native)


class Memory(dict[Hashable, Any]):
    """Answers by their question. They may last from step to step, as most nodes do."""

    def forget_if_full(self) -> None:
        if len(self) > _MOST_REMEMBERED:
            self.clear()


def is_small(known: TensorType) -> bool:
    """Inference reads the values of small constants only, such as shapes, axes and scales.

    A matrix of floats is none of these. With its value, like layers would not share their answers.
    """
    count, is_weights = known.elements, "float" in (known.dtype or "") and (known.rank or 0) > 1
    is_read = known.dtype != "string" and not is_weights
    return is_read and count is not None and count <= sizes.MOST_ELEMENTS


class Inferrer(ABC):
    tells_refusals = False
    runs_every_node = False
    """A run goes through all that the main graph's outputs need, whichever of them it is for."""

    def __init__(self, graph: Graph, dialect: Dialect, question: Question) -> None:
        self.graph, self.dialect, self.question = graph, dialect, question
        self.memory = Memory()
        self.refused: set[int] = set()  # The ops that cannot run on the inputs that they got.
        self.kinds, self.traits = graph.kind.tolist(), graph.traits.tolist()

    @abstractmethod
    def given(self, node: int) -> list[TensorType]:
        """Return each output's type as far as it is known without a look at the inputs."""

    @abstractmethod
    def attributes(self, node: int) -> Mapping[str, Any]: ...

    @abstractmethod
    def constant(self, node: int) -> list[Known]: ...

    @abstractmethod
    def carried(self, loop: int, inputs: int) -> tuple[int, list[Carried]]:
        """Return the function that is a loop's body, and its variables."""

    def ask(self, node: int, inputs: Sequence[Known | None]) -> list[Known]:
        """Return what the format's makers know of an op's outputs."""
        return [Known(known) for known in self.given(node)]

    def key(self, node: int) -> Hashable:
        """Return what is equal for ops that do the same."""
        return node

    def with_stated(self, known: TensorType, stated: TensorType) -> TensorType:
        """Add what the file states of an op's output."""
        return known.completed_by(stated) if known.shape is None else known

    def stand_in(self, known: TensorType) -> Known:
        """Describe a tensor that may have one of several values, as in a loop."""
        return Known(known)

    def inside(self, call: int) -> AbstractContextManager[object]:
        """Hold a call's attributes while its function is visited."""
        return nullcontext()

    def selector(self, predicate: Known) -> int | None:
        """Return the function that a branch takes, if that is known."""
        return None

    def outputs(self, node: int, inputs: Sequence[Known | None]) -> list[Known] | None:
        """Infer the outputs of a node that runs no function, or return None for what is `given`."""
        traits = self.traits[node]
        if traits & _CONSTANT:
            return self.constant(node)
        if self.kinds[node] != Kind.OP or traits & _OPAQUE:
            return None
        if traits & _HANDS_ON and inputs and inputs[0] is not None:
            found = [inputs[0]] * (len(self.given(node)) if traits & _SWITCH else 1)
        else:
            found = self._with_meaning(node, inputs, self.ask(node, inputs))
        if self.question.trusts_file and any(each.type.fixed_shape is None for each in found):
            stated = zip(found, self.given(node), strict=False)
            found = [each.with_type(self.with_stated(each.type, other)) for each, other in stated]
        return found

    def _with_meaning(
        self, node: int, inputs: Sequence[Known | None], found: list[Known]
    ) -> list[Known]:
        row = self.dialect.decoders.get(self.graph.op[node])
        if row is None or not found or node in self.refused or self.traits[node] & _UNKNOWN:
            return found
        first = found[0].type
        is_settled = first.fixed_shape is not None and row.meaning is not ops.Reshape
        if is_settled and len(found) == 1 and not sizes.holds_sizes(first):
            return found
        question = "meaning", self.key(node), *[each and each.key for each in (*found, *inputs)]
        if (answer := self.memory.get(question)) is None:
            answer = self.memory[question] = self._worked_out(node, inputs, found)
        pairs = zip(answer, found, strict=True)
        return [a if a.native is b.native else replace(a, native=b.native) for a, b in pairs]

    def _worked_out(
        self, node: int, inputs: Sequence[Known | None], found: list[Known]
    ) -> list[Known]:
        ports = self.graph.ports(node)
        facts = _Around({**dict(zip(ports, inputs, strict=True)), Tensor(node): found[0]})
        asked = ops.Node(
            self.graph.op[node], ports, self.attributes(node), id=node, outputs=len(found)
        )
        if (op := self.dialect.decode(asked, facts)) is None:
            return found
        try:
            derived = [shapes.plain_shape(op, facts, facts.sizes)]
        except PassError:  # As on a branch that these sizes never take.
            return found
        if isinstance(op, ops.Split) and (whole := facts.type(op.x).shape) is not None:
            derived = shapes.part_shapes(op, whole)
        found = list(found)
        for port, (shape, known) in enumerate(zip(derived, found, strict=False)):
            if shape is not None:
                # The makers' inference takes no symbol of a reshape for 0.
                shape = shape if isinstance(op, ops.Reshape) else _combined(shape, known.type)
                found[port] = known.with_type(known.type.with_shape(shape))
        known = found[0]
        if not sizes.holds_sizes(known.type):
            return found
        if (parts := sizes.evaluate(op, known.type, facts, facts.sizes)) is not None:
            found[0] = replace(known, value=sizes.as_constant(parts, known.type), sizes=parts)
        return found


class SourceInferrer(Inferrer):
    """Reads nodes from their `Source`. By itself, it knows only what ops with a meaning give."""

    def __init__(self, source: Source, graph: Graph, question: Question) -> None:
        super().__init__(graph, source.dialect, question)
        self.source = source
        self._given: dict[int, list[TensorType]] = {}

    def given(self, node: int) -> list[TensorType]:
        if node not in self._given:
            self._given[node] = self._read_types(node)
        return self._given[node]

    def _read_types(self, node: int) -> list[TensorType]:
        graph, source = self.graph, self.source
        is_entry = self.kinds[node] == Kind.ARGUMENT and graph.scope[node] in (
            self.question.roots or ()
        )
        read = source.output_type if self.question.trusts_file or is_entry else source.declared_type
        return [read(graph, Tensor(node, port)) for port in range(self.output_count(node))]

    def carried(self, loop: int, inputs: int) -> tuple[int, list[Carried]]:
        """Each input is a variable, and an attribute names the body."""
        graph, attributes = self.graph, self.attributes(loop)
        names = [str(value) for key, value in attributes.items() if key.startswith("body")]
        bodies = (row for row in graph.functions_of(loop) if graph.name_of(row) in names)
        return next(bodies, graph.size), [Carried(port, port, port, port) for port in range(inputs)]

    def output_count(self, node: int) -> int:
        if self.kinds[node] in (Kind.RESULT, Kind.FUNCTION, Kind.MISSING):
            return 0
        return self.source.output_count(self.graph, node) or 0

    def attributes(self, node: int) -> Mapping[str, Any]:
        return self.source.attributes(self.graph, node)

    def constant(self, node: int) -> list[Known]:
        known = self.source.output_type(self.graph, Tensor(node))
        return [Known(known, self.source.constant(self.graph, node) if is_small(known) else None)]


def _combined(derived: Shape, makers: TensorType) -> Shape:
    if makers.shape is None or len(makers.shape) != len(derived):
        return derived if makers.shape is None else makers.shape
    pairs = zip(derived, makers.shape, strict=True)
    return tuple(b if isinstance(b, int) or a is None else a for a, b in pairs)


class _Around:
    """The `Facts` of one node's inputs, and of its first output."""

    def __init__(self, known: Mapping[Tensor | None, Known | None]) -> None:
        self._known = known

    def _of(self, tensor: Tensor) -> Known:
        return self._known.get(tensor) or Known(UNKNOWN)

    def type(self, tensor: Tensor) -> TensorType:
        return self._of(tensor).type

    def value(self, tensor: Tensor) -> Array | None:
        return self._of(tensor).value

    def sizes(self, tensor: Tensor) -> Array | None:
        return self._of(tensor).sizes
