"""What a format knows of its own ops: their meanings, and the types of their outputs."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, TypeAlias

from graphlab.core.graph import AttributeChange, Graph, Tensor
from graphlab.core.traits import Kind
from graphlab.core.types import Array, TensorType
from graphlab.ops import Node, Op, Operand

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
    value: Array | None = None  # Of a constant.
    tensor_name: str = ""  # Of output 0, in formats that name tensors apart from nodes.

    @property
    def change(self) -> AttributeChange:
        return AttributeChange(self.attributes, True, self.outputs, self.value, self.tensor_name)


class NotPlainError(Exception):
    """The node has no meaning in the shared terms, as when its axes are no constant."""


class Decoder(NamedTuple):
    meaning: type[Op]
    fields: Callable[[Node, Facts], Sequence[Any]]  # In the order of the meaning's own.


class Dialect(ABC):
    """One model's ops. It depends on the model through its version, such as an ONNX opset."""

    decoders: Mapping[str, Decoder]
    reference_mark: str | None = None
    """Starts the value of an attribute that a function leaves to its callers."""

    def is_left_to_call(self, node: Node) -> bool:
        texts = (value for value in node.attributes.values() if isinstance(value, str))
        return any(text[:1] == self.reference_mark for text in texts)

    def stored_bytes(self, graph: Graph, constant: int) -> int | None:
        """Return a constant's size in the file, in a format that can abbreviate its elements."""
        return None

    def check_names(self, op: str, attributes: Iterable[str]) -> None:
        """Refuse attributes that the op lacks, where `describe` would take them for leftovers."""
        return

    def decode(self, node: Node, facts: Facts) -> Op | None:
        if (decoder := self.decoders.get(node.op)) is None or self.is_left_to_call(node):
            return None
        try:
            return decoder.meaning(*decoder.fields(node, facts), node=node)
        except (NotPlainError, LookupError, TypeError, ValueError):  # The last three: it is broken.
            return None

    @abstractmethod
    def encode(self, op: Op, facts: Facts) -> Node | None:
        """Return the op in the format's standard terms, or None if they cannot express it."""

    @abstractmethod
    def describe(self, node: Node, facts: Facts) -> NodeSpec:
        """Complete a node's attributes and infer its outputs, or refuse it with a `PassError`.

        A node with an id is one of the file, and may have attributes left over from another op.
        """


def inputs(count: int) -> Callable[[Node, Facts], Sequence[Any]]:
    """Decode an op whose fields are its first inputs."""
    return lambda node, facts: [required(node, port) for port in range(count)]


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
