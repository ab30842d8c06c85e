"""Structural problems. A graph that has them opens, but passes that cannot be sure refuse it."""

from enum import StrEnum
from typing import NamedTuple

import numpy as np

from graphlab.core.columns import Mask, each_row
from graphlab.core.graph import Graph
from graphlab.core.traits import Kind, Trait
from graphlab.core.walks import forward_edges, on_cycle
from graphlab.support.errors import MalformedGraphError, listing


class Flaw(StrEnum):
    MISSING_INPUT = "missing_input"
    DUPLICATE_NAME = "duplicate_name"
    CYCLE = "cycle"


class Problem(NamedTuple):
    flaw: Flaw
    node: int
    detail: str


def find_problems(graph: Graph) -> tuple[Problem, ...]:
    dangling = graph.edges[graph.of_kind(Kind.MISSING).take(graph.edges.src)]
    problems = [
        Problem(Flaw.MISSING_INPUT, dst, f"reads {graph.name_of(src)!r}, which is not in the graph")
        for src, dst in each_row(dangling.src, dangling.dst)
    ]
    for flaw, nodes, detail in (
        (Flaw.DUPLICATE_NAME, graph.has(Trait.DUPLICATE_NAME), "has the name of an earlier node"),
        (Flaw.CYCLE, illegal_cycles(graph), "is on a cycle that is not a loop"),
    ):
        problems += [Problem(flaw, node, detail) for node in np.flatnonzero(nodes).tolist()]
    return tuple(problems)


def illegal_cycles(graph: Graph) -> Mask:
    return on_cycle(graph.size, *forward_edges(graph))


def refuse(graph: Graph, problems: list[Problem], who: str) -> None:
    """Raise if there are problems, naming the first few."""
    if problems:
        shown = [f"{graph.label(problem.node)!r} {problem.detail}" for problem in problems[:5]]
        raise MalformedGraphError(
            f"{who} cannot be sure of a malformed graph: "
            f"{listing(shown + [''] * (len(problems) - len(shown)))}. "
            "model.problems lists them all. Repair the graph, or export it again."
        )
