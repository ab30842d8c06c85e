"""What a format knows of its own ops: their meanings, and the types of their outputs."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import MISSING, dataclass, field, fields
from functools import cached_property
from typing import Any, NamedTuple, Protocol, TypeAlias

from graphlab import ops
from graphlab.core.columns import Mask
from graphlab.core.graph import AttributeChange, Graph, Tensor
from graphlab.core.traits import RUNS_FUNCTIONS, Kind
from graphlab.core.types import Array, ArrayOnDisk, TensorType
from graphlab.ops import Node, Op, Operand
from graphlab.ops.counting import Formula
from graphlab.ops.counting import NotPlainError as NotPlainError

Types: TypeAlias = Callable[[Tensor], TensorType]


class Facts(Protocol):
    """What is known of a graph's tensors without running it."""

    def type(self, tensor: Tensor) -> TensorType: ...

    def value(self, tensor: Tensor) -> Array | None: ...


@dataclass(frozen=True, eq=False)
class NodeSpec:
    """A node in the format's own terms, for an edit to add or to put in another's place."""

    op: str
    attributes: Mapping[str, object] = field(default_factory=dict)
    kind: Kind = Kind.OP
    outputs: tuple[TensorType, ...] | None = None  # None leaves them to the file.
    value: Array | ArrayOnDisk | None = None  # Of a constant.
    tensor_name: str = ""  # Of output 0, in formats that name tensors apart from nodes.

    @property
    def change(self) -> AttributeChange:
        return AttributeChange(self.attributes, True, self.outputs, self.value, self.tensor_name)


Fields: TypeAlias = Callable[[Node, Facts], Sequence[Any]]
"""Gives a meaning's fields in their order, or raises `NotPlainError`."""

BROKEN = (NotPlainError, LookupError, TypeError, ValueError)  # What a malformed node raises too.


class Row(NamedTuple):
    """What one native op is. `means` and `like` make one."""

    meaning: type[Op]
    fields: Fields
    is_exact: bool
    flops: Formula
    weights: Mapping[int, Formula | None] | None = None


def means(meaning: type[Op], fields: Fields | None = None, *, flops: Formula | None = None) -> Row:
    """The op computes just this, so rules may rely on it. `fields` default to its first inputs."""
    return Row(meaning, fields or inputs(_operands(meaning)), True, flops or meaning.flops)


def like(
    meaning: type[Op],
    fields: Fields | None = None,
    *,
    flops: Formula | None = None,
    weights: Iterable[int] | Mapping[int, Formula | None] | None = None,
) -> Row:
    """The op is of this kind, for costs and the map. Rules know it only by its name.

    Args:
        flops: Its own formula, in place of the meaning's.
        weights: For a quantized op, the ports of its parameters, of whatever dtype. The others
            hold scales and zero points. A packed port maps to a formula for how many it holds.
    """
    if weights is not None and not isinstance(weights, Mapping):
        weights = dict.fromkeys(weights)
    return means(meaning, fields, flops=flops)._replace(is_exact=False, weights=weights)


def named_alike(names: str, spell: Callable[[str], str] = str) -> dict[str, Row]:
    """Return rows for ops that have their meanings' names, and only operands for fields."""
    return {spell(name): means(getattr(ops, name)) for name in names.split()}


def op_table(rows: Mapping[str, Row]) -> dict[str, Row]:
    """Index rows by op. A key lists several, with spaces. An edit writes a meaning's first."""
    table = {op: row for names, row in rows.items() for op in names.split()}
    assert len(table) == sum(len(names.split()) for names in rows), "An op has two rows."
    return table


def _operands(meaning: type[Op]) -> int:
    return sum(each.default is MISSING for each in fields(meaning))


class Dialect(ABC):
    """One model's ops. It depends on the model through its version, such as an ONNX opset."""

    table: Mapping[str, Row]
    """All that the format says about what its ops compute. An op without a row is opaque."""
    opset: int | None = None
    """The version of the standard ops, in a format that has one."""
    reference_mark: str | None = None
    """Starts the value of an attribute that a function leaves to its callers."""

    @cached_property
    def decoders(self) -> Mapping[str, Row]:
        """The rows that rules may rely on."""
        return {op: row for op, row in self.table.items() if row.is_exact}

    def select(self, graph: Graph, *kinds: type[Op]) -> Mask:
        """Select the nodes that mean or resemble one of these, without decoding any."""
        table = self.table
        named = graph.op.where(lambda op: op in table and issubclass(table[op].meaning, kinds))
        return named & ~graph.has(RUNS_FUNCTIONS) if named.any() else named

    def is_left_to_call(self, node: Node) -> bool:
        texts = (value for value in node.attributes.values() if isinstance(value, str))
        return any(text[:1] == self.reference_mark for text in texts)

    def stored_bytes(self, graph: Graph, constant: int) -> int | None:
        """Return a constant's size in the file, in a format that can abbreviate its elements."""
        return None

    def has_kernel(self, op: str, inputs: Sequence[TensorType | None]) -> bool:
        """Tell whether the format's runtime can run an op at these types. True if not known."""
        return True

    def check_names(self, op: str, attributes: Iterable[str]) -> None:
        """Refuse attributes that the op lacks, where `describe` would take them for leftovers."""
        return

    def decode(self, node: Node, facts: Facts) -> Op | None:
        if (decoder := self.decoders.get(node.op)) is None or self.is_left_to_call(node):
            return None
        try:
            return decoder.meaning(*decoder.fields(node, facts), node=node)
        except BROKEN:
            return None

    def encode_plain(self, op: Op) -> Node | None:
        """Write an element-wise op that has no settings in the format's own terms."""
        operands = [getattr(op, each.name) for each in fields(op) if not each.kw_only]
        if not isinstance(op, ops.Unary | ops.Binary) or len(operands) > _operands(type(op)):
            return None
        return Node(self.spellings[type(op)], operands) if type(op) in self.spellings else None

    @cached_property
    def spellings(self) -> dict[type[Op], str]:
        """By meaning: the table's first op that has it."""
        return {row.meaning: op for op, row in reversed([*self.decoders.items()])}

    @abstractmethod
    def encode(self, op: Op, facts: Facts) -> Node | None:
        """Return the op in the format's standard terms, or None if they cannot express it."""

    @abstractmethod
    def describe(self, node: Node, facts: Facts) -> NodeSpec:
        """Complete a node's attributes and infer its outputs, or refuse it with a `PassError`.

        A node with an id is one of the file, and may have attributes left over from another op.
        """


def inputs(count: int, /, **defaults: object) -> Fields:
    """Decode an op whose fields are its first inputs, and then these attributes."""
    return lambda node, facts: [
        *(required(node, port) for port in range(count)),
        *(node.attributes.get(name, default) for name, default in defaults.items()),
    ]


def required(node: Node, port: int) -> Operand:
    if (tensor := optional(node, port)) is None:
        raise NotPlainError
    return tensor


def optional(node: Node, port: int) -> Operand | None:
    return node.inputs[port] if port < len(node.inputs) else None


def integers(node: Node, port: int, facts: Facts) -> tuple[int, ...]:
    """Return the numbers of an input that must be a constant."""
    if (value := facts.value(required(node, port))) is None:
        raise NotPlainError
    return tuple(value.reshape(-1).tolist())
