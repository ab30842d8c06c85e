"""What core and the passes may ask a file about the nodes of a graph."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from typing import ClassVar

import numpy as np
import pandas as pd

from graphlab.core.columns import Ids, Mask
from graphlab.core.graph import MAIN, AttributeChange, Graph, Tensor
from graphlab.core.meaning.dialect import Dialect, NodeSpec
from graphlab.core.names import find_in_main, split_port
from graphlab.core.provenance import Provenance, Stated, provenance_after_edits, provenance_in_file
from graphlab.core.roots import INFERRED, ITERATORS, USER, Root, root_table, with_roots
from graphlab.core.traits import Kind, Trait
from graphlab.core.types import Array, Quantization, TensorType
from graphlab.support.errors import UsageError


class Source(ABC):
    """The file that a model came from: its payload, and its format's knowledge of ops.

    All steps of a trace share one source. It finds a node's payload through `graph.origin`, never
    through the id, and lays `graph.changes` over it.
    """

    format: ClassVar[str]  # The name of its `Format`.
    has_control_edges: ClassVar[bool] = False
    has_devices: ClassVar[bool] = False
    scopes_are_complete: ClassVar[bool] = False  # A name without a scope means the top level.
    has_captures: ClassVar[bool] = False  # A body may read a value of the graph around it.
    stores_all_shapes: ClassVar[bool] = False  # For one input size, which callers may change.
    infers_in_runtime: ClassVar[bool] = False  # Its makers' inference needs a child process.
    crops_single_outputs: ClassVar[bool] = False  # A node can stay while one output is fed.

    container: str  # For people: "MetaGraph", "ONNX text".
    suffix: str  # A file name with this ending holds the whole model; "" is a folder.

    dialect: Dialect
    original: Graph  # As it was read.

    # Reading

    @abstractmethod
    def traits(self, op: str) -> Trait:
        """Return the traits of a node that a pass makes with this op."""

    def knows_op(self, op: str) -> bool:
        """Tell whether a model of this format, of whichever version, could have the op."""
        return op in self.dialect.table or Trait.UNKNOWN not in self.traits(op)

    @abstractmethod
    def attributes(self, graph: Graph, node: int) -> dict[str, object]:
        """Decode a node's attributes to plain Python values and numpy arrays."""

    @abstractmethod
    def attribute_keys(self, graph: Graph, nodes: Ids) -> list[Hashable]:
        """Return keys that are equal where nodes of one op have the same meaning.

        Keys can be compared across models. They ignore annotations, such as inferred shapes.
        """

    @abstractmethod
    def constant(self, graph: Graph, node: int) -> Array | None:
        """Return a CONSTANT's value, or None if it has none that can be decoded."""

    @abstractmethod
    def output_count(self, graph: Graph, node: int) -> int | None:
        """Return the number of outputs, or None if it is unknown."""

    @abstractmethod
    def output_type(self, graph: Graph, tensor: Tensor) -> TensorType:
        """Return what the file says about a tensor, without shape inference."""

    def alike(self, graph: Graph) -> Ids:
        """Return for each node one with its op, attributes and `types`, which may be itself.

        What follows from those alone need be worked out only for the nodes that are returned.
        """
        return np.arange(graph.size)

    def declared_type(self, graph: Graph, tensor: Tensor) -> TensorType:
        """Return as much of `output_type` as every run makes sure of."""
        known = self.output_type(graph, tensor)
        is_own = graph.kind[tensor.node] in (Kind.INPUT, Kind.WEIGHT)
        is_own = is_own or graph.node_has(tensor.node, Trait.CONSTANT)
        return known if is_own else known.with_shape(None)

    @abstractmethod
    def weight_bytes(self, graph: Graph) -> int | None:
        """Return the bytes of the alive constants, weights and variables, or None if unknown."""

    def tied_weights(self, graph: Graph) -> Mapping[int, int]:
        """Return, for each weight that is another under a second name, that other one."""
        return {}

    def parameters_and_slots(self, graph: Graph) -> tuple[Mask, Mask]:
        """Select the model's own variables, and those that only an optimizer uses."""
        return graph.has(Trait.VARIABLE), np.zeros(graph.size, bool)

    def implied_roots(self, graph: Graph, roots: pd.DataFrame) -> list[Root]:
        """Return the nodes that must run before these roots can, although nothing names them."""
        return []

    def stated_provenance(self) -> Mapping[int, Stated]:
        """Return what the file says of where nodes came from, by their row in `original`."""
        return {}

    def with_metadata(self, graph: Graph) -> Mask:
        """Select the nodes that are saved smaller unless the graph `keeps_provenance`."""
        return np.zeros(graph.size, bool)

    def provenance(self, graph: Graph) -> Provenance:
        """Return each node's module and source line."""
        return provenance_after_edits(graph, self.original, self._provenance_in_file)

    @cached_property
    def _provenance_in_file(self) -> Provenance:
        return provenance_in_file(
            self.original, self.stated_provenance(), scopes_are_complete=self.scopes_are_complete
        )

    def find_tensor(self, graph: Graph, name: str) -> Tensor:
        """Resolve a name that a user gave for a tensor of the main graph."""
        node_name, port = split_port(name)
        node = find_in_main(graph, node_name)
        count = self.output_count(graph, node)
        if port and count is not None and port >= count:
            ports = {0: "no outputs", 1: "only port 0"}.get(count, f"ports 0 to {count - 1}")
            raise UsageError(f"There is no tensor {name!r}: {node_name!r} has {ports}.")
        return Tensor(node, port)

    def tensor_name(self, graph: Graph, tensor: Tensor) -> str:
        name = graph.name_of(tensor.node)
        return f"{name}:{tensor.port}" if tensor.port > 0 else name

    def earlier_names(self, graph: Graph, tensor: Tensor) -> list[str]:
        """Return the names that a tensor may have had before the model was converted."""
        return []

    def quantization(self, graph: Graph, tensor: Tensor) -> Quantization | None:
        """Return what a tensor's integers stand for, if the file tells."""
        return self.output_type(graph, tensor).quantization

    def selector(self, graph: Graph, branch: int, value: Array) -> int | None:
        """Return which of a BRANCH's functions runs when its input 0 has this value."""
        return int(bool(value.item())) if value.size == 1 else None

    def colocating_edges(self, graph: Graph) -> Mask:
        """Select the edges whose two ends must be on one device."""
        return np.zeros(len(graph.edges), bool)

    def handle_edges(self, graph: Graph) -> Mask:
        """Select the edges that carry the name of a variable, table or iterator, and no tensor."""
        return np.zeros(len(graph.edges), bool)

    # Building

    @abstractmethod
    def make_identity(self, graph: Graph, tensors: Sequence[Tensor]) -> NodeSpec:
        """Describe a node whose outputs are these inputs."""

    @abstractmethod
    def make_constant(self, value: Array, like: TensorType) -> NodeSpec:
        """Describe a constant that stands in for a tensor of the given type."""

    def make_weight(self, value: Array, like: TensorType) -> NodeSpec:
        """Describe a new constant, stored as the format stores its weights."""
        return self.make_constant(value, like)

    def make_retyped(self, outputs: Sequence[TensorType]) -> AttributeChange:
        """Describe the change that gives an input these types."""
        return AttributeChange({}, outputs=tuple(outputs))

    def make_no_op(self) -> NodeSpec:
        """Describe a node that only waits. Formats with control edges have one."""
        raise NotImplementedError

    def without_inputs(self, graph: Graph, node: int, kept: Sequence[int]) -> NodeSpec:
        """Describe an IDENTITY_N that keeps only some of its ports."""
        inputs = graph.inputs(node)
        return self.make_identity(graph, [inputs[port] for port in kept])

    def bind(self, graph: Graph, call: int, body: Ids) -> dict[int, dict[str, object]]:
        """Return, by body node, the attributes that take their value from the call."""
        return {}


def choose_roots(
    graph: Graph,
    source: Source,
    earlier: Sequence[Root],
    fetch: Sequence[str] | str | None,
    feed: Sequence[str] | str | None,
) -> pd.DataFrame:
    """Combine the earlier roots with the user's, and infer those that nobody names."""
    fetch, feed, named = _names("fetch", fetch), _names("feed", feed), []
    for role, names in (("fetch", fetch), ("feed", feed)):
        for tensor in dict.fromkeys(source.find_tensor(graph, name) for name in names or ()):
            name = source.tensor_name(graph, tensor)
            if role == "feed" and graph.kind[tensor.node] == Kind.RESULT:
                tensor = next(iter(graph.inputs(tensor.node)), tensor)  # Others may read it too.
            named.append(Root(name, role, USER, *tensor, fed=role == "feed"))
    roots = [
        root
        for root in earlier
        if not (fetch and root.role == "fetch")
        and not (feed is not None and root.role == "feed" and root.source in (USER, INFERRED))
    ] + named

    in_main = graph.alive & (graph.scope == MAIN)
    fed = graph.mask([root.id for root in roots if root.fed])
    unnamed = graph.has(Trait.PLACEHOLDER) & in_main & ~fed
    inferred = _inferred(graph, unnamed, "feed")
    if not any(root.role == "fetch" for root in roots):
        known = graph.mask([root.id for root in roots]) | graph.mask(graph.edges.src) | unnamed
        sinks = graph.ops & in_main & ~known
        inferred += _inferred(graph, sinks, "fetch")
    table = root_table([root for root in roots if root.source != ITERATORS] + inferred)
    return with_roots(table, source.implied_roots(graph, table))


def _names(role: str, names: Sequence[str] | str | None) -> list[str] | None:
    if names is None:
        return None
    listed = list(names) if np.iterable(names) and not isinstance(names, str) else [names]
    if not all(isinstance(name, str) for name in listed):
        raise UsageError(f'{role}= takes tensor names, such as {role}=["y:0"], not {names!r}.')
    return [str(name) for name in listed]


def _inferred(graph: Graph, nodes: np.ndarray, role: str) -> list[Root]:
    ids = np.flatnonzero(nodes).tolist()
    return [Root(graph.name_of(node), role, INFERRED, node, fed=role == "feed") for node in ids]
