"""How a value travels unchanged: through nodes that hand it on, and in and out of functions."""

from typing import NamedTuple

import numpy as np

from graphlab.core.columns import Ids, Mask
from graphlab.core.graph import Graph
from graphlab.core.traits import CHANGES_FRAME, Kind, Trait

COPIES_INPUT = Trait.IDENTITY | Trait.STOP_GRADIENT | Trait.DEBUG_TAP
"""Output 0 is input 0, in the same branch and iteration."""

HANDS_ON_INPUT = COPIES_INPUT | Trait.SWITCH | CHANGES_FRAME
"""Output 0, or any output of a Switch, is input 0 whenever it has a value."""


def only_hands_on(graph: Graph) -> Mask:
    """Select the nodes that do nothing but hand on one value, so that their readers can skip them.

    An IDENTITY may have settings as further inputs.
    """
    edges = graph.edges
    forwards = graph.has(Trait.IDENTITY_N | Trait.STOP_GRADIENT | Trait.SUM)
    if forwards.any():
        forwards &= graph.count(edges.dst[edges.data]) == 1
    forwards |= graph.has(Trait.IDENTITY)
    return forwards & graph.consumers(edges.dst_port == 0) & ~graph.producers(edges.src_port > 0)


class Body(NamedTuple):
    """The rows of a function. Arguments and results are in the order of its signature."""

    arguments: list[int]
    results: list[int]
    inner: Ids  # All other rows, by id.

    @classmethod
    def of(cls, graph: Graph, rows: Ids) -> "Body":
        """Sort one entry of `graph.bodies()`."""
        declared = rows[np.argsort(graph.origin[rows], kind="stable")]
        arguments, results = (
            declared[graph.kind[declared] == kind].tolist() for kind in (Kind.ARGUMENT, Kind.RESULT)
        )
        kind = graph.kind[rows]
        return cls(arguments, results, rows[(kind != Kind.ARGUMENT) & (kind != Kind.RESULT)])


def first_argument_port(graph: Graph, caller: int) -> int:
    """Return the input of a call or branch that becomes its function's first argument."""
    return 1 if graph.node_has(caller, Trait.BRANCH) else 0
