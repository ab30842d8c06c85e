"""State, such as variables, tables and iterators: who holds it, who changes it, and its values."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Mapping

import numpy as np

from graphlab.core.columns import NONE, Edges, Ids, Mask, spans
from graphlab.core.graph import MAIN, Graph
from graphlab.core.meaning.dialect import NodeSpec
from graphlab.core.traits import RUNS_FUNCTIONS, Kind, Trait
from graphlab.core.types import Array, TensorType
from graphlab.core.walks import downstream, fan_in, reach, with_callers

HANDS_ON_HANDLE = Trait.IDENTITY | Trait.SWITCH | Trait.ENTER
FROZEN_SUFFIX = "/frozen"  # Names the constant beside a variable that the saver keeps alive.


def holders(graph: Graph) -> Mask:
    """Select the nodes of the main graph that hand out a handle or a reference to state."""
    is_source: Mask = ~graph.consumers(graph.edges.data) | graph.has(Trait.CONFIGURED_STATE)
    is_source &= graph.ops & (graph.scope == MAIN)
    return is_source & graph.has(Trait.STATEFUL) & ~graph.has(Trait.PLACEHOLDER | RUNS_FUNCTIONS)


def filled_by(graph: Graph, targets: Mask) -> Mask:
    """Select the holders that running these nodes may change."""
    running = fan_in(graph, targets)
    return handed_to(graph, running & graph.has(Trait.EFFECT) & ~graph.has(RUNS_FUNCTIONS), running)


def handed_to(graph: Graph, users: Mask, running: Mask) -> Mask:
    """Select the holders whose handle arrives at the users, through calls that are `running`."""
    if not users.any():
        return np.zeros(graph.size, bool)
    edges = graph.edges
    takes_state = ~graph.ref_edges() | (
        graph.has(Trait.TAKES_REF)[edges.dst] & (edges.dst_port == 0)
    )
    arriving = users[edges.dst] & edges.data & takes_state
    # The walk goes from edge to edge, since a loop or a call carries many handles side by side.
    later, earlier = np.c_[_through_nodes(graph), _through_arguments(graph, running)]
    return holders(graph) & graph.producers(reach(arriving, later, earlier))


def _through_nodes(graph: Graph) -> Ids:
    """Pair each edge that leaves an identity or a loop with the edge that brought its value."""
    edges = graph.edges
    by_port = graph.has(Trait.IDENTITY_N | Trait.LOOP)
    rows = np.flatnonzero((graph.has(HANDS_ON_HANDLE) | by_port)[edges.src] & edges.data)
    nodes = edges.src[rows]
    pairs = np.array([rows, edges.find_inputs(nodes, edges.src_port[rows] * by_port[nodes])])
    return pairs[:, pairs[1] != NONE]


def _through_arguments(graph: Graph, running: Mask) -> Ids:
    """Pair each edge that leaves an argument with the edge that each caller hands to it."""
    edges, calls = graph.edges, graph.calls[running[graph.calls.dst]]
    calls = calls[np.argsort(calls.src, kind="stable")]
    rows = np.flatnonzero((graph.of_kind(Kind.ARGUMENT) & running)[edges.src] & edges.data)
    functions = graph.scope[edges.src[rows]]
    positions = graph.origin[edges.src[rows]] - graph.origin[functions] - 1
    first, last = (calls.src.searchsorted(functions, side) for side in ("left", "right"))
    callers = calls.dst[spans(first, last)]
    ports = np.repeat(positions, last - first) + graph.has(Trait.BRANCH)[callers]
    pairs = np.array([np.repeat(rows, last - first), edges.find_inputs(callers, ports)])
    return pairs[:, pairs[1] != NONE]


def overwritten_if_constant(graph: Graph, varying: Mask) -> Mask:
    """Select the nodes that, as constants, would lend an in-place op one buffer for all calls.

    The runtime folds whatever does not follow from a `varying` node, and keeps the result.
    """
    in_place = graph.has(Trait.IN_PLACE)
    if not in_place.any():
        return in_place
    edges, callers = graph.edges, ~in_place & with_callers(graph, in_place)
    is_buffer = (in_place[edges.dst] & (edges.dst_port == 0)) | (callers[edges.dst] & edges.data)
    foldable = ~downstream(graph, varying)
    data: Edges = edges[edges.data & foldable[edges.src]]
    return reach(graph.producers(is_buffer) & foldable, data.dst, data.src)


# What freezing and exposing may ask of a model's stored variables.


class Variables(ABC):
    """The stored values of a model's variables, and the ops that read them."""

    @abstractmethod
    def is_stored(self, variable: int) -> bool: ...

    @abstractmethod
    def constant_initializer(self, variable: int) -> int | None:
        """Return the node that sets a local variable, if it sets it to a constant."""

    @abstractmethod
    def is_seed(self, variable: int) -> bool:
        """Tell whether the variable looks like the state of a random generator."""

    @abstractmethod
    def notes(self, frozen: Iterable[int]) -> list[str]:
        """Return what the user should know about where these variables' values came from."""

    @abstractmethod
    def storage(self, variable: int) -> Hashable:
        """Return a key that is equal for nodes that are handles on one variable."""

    @abstractmethod
    def type(self, variable: int) -> TensorType: ...

    @abstractmethod
    def value(self, variable: int) -> Array: ...

    @abstractmethod
    def by_value(self, node: int, ports: Mapping[int, TensorType]) -> NodeSpec | None:
        """Describe the node as it must be once values, not variables, arrive at these ports.

        A spec with the node's own op lists only the attributes that change, and a plain write
        becomes a node that only waits for its inputs. Returns None if the node needs a real
        variable.
        """

    @abstractmethod
    def added_input(self, node: int) -> Array | None:
        """Return the value of one more input that the node takes as `by_value` describes it."""

    @abstractmethod
    def is_assignment(self, op: str) -> bool:
        """Tell whether the op makes its input 1 the variable's value."""

    @abstractmethod
    def write_by_value(self, op: str, state: TensorType) -> NodeSpec | None:
        """Describe the node that computes what a write leaves in the variable, if there is one."""

    @abstractmethod
    def state_input(self, state: TensorType) -> NodeSpec:
        """Describe the input that takes a variable's place."""

    @abstractmethod
    def state_output(self, state: TensorType) -> NodeSpec:
        """Describe the output that gives its last value."""

    @abstractmethod
    def access(self, variable: int, dtype: str | None, *, writes: bool) -> NodeSpec:
        """Describe the node that reads a variable, or that stores its input 1 there."""
