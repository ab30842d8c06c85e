"""Which inputs of a lowered branch the runtime computes for each of its outputs.

It decides that before it knows the predicate, so an input runs if any of the functions needs it.
Sets of arguments are the bits of an integer.
"""

from collections.abc import Iterable
from functools import reduce
from operator import or_

import numpy as np

from graphlab.core.columns import CONTROL
from graphlab.core.dataflow import Body
from graphlab.core.graph import MAIN, Graph
from graphlab.core.traits import Trait
from graphlab.core.walks import topological_rank

Needs = dict[int, int]
"""By output port, and for CONTROL: the arguments that it needs."""


def needed_arguments(graph: Graph) -> dict[int, Needs]:
    """Return the needs of each function that a lowered branch or loop runs."""
    lowered = graph.calls[graph.has(Trait.LOWERED)[graph.calls.dst]]
    nested = lowered[graph.scope[lowered.dst] != MAIN]
    depth = topological_rank(graph.size, nested.src, graph.scope[nested.dst])
    rank = topological_rank(graph.size, graph.edges.src, graph.edges.dst)
    bodies, needs = graph.bodies(), dict[int, Needs]()
    for function in sorted(np.unique(lowered.src).tolist(), key=depth.__getitem__):
        body = Body.of(graph, bodies[function])
        inner = body.inner[np.argsort(rank[body.inner], kind="stable")]
        needs[function] = _of_body(graph, body._replace(inner=inner), needs)
    return needs


def _of_body(graph: Graph, body: Body, needs: dict[int, Needs]) -> Needs:
    of_node = {argument: 1 << position for position, argument in enumerate(body.arguments)}
    of_port: dict[tuple[int, int], int] = {}  # Only for lowered nodes, whose outputs differ.

    def of(node: int, port: int) -> int:
        return of_port.get((node, port), of_node.get(node, 0))

    for node in [*body.inner.tolist(), *body.results]:
        edges = graph.edges[graph.edges.into(node)]
        inputs = list(map(of, edges.src.tolist(), edges.src_port.tolist()))
        of_node[node] = _union(inputs)
        if graph.node_has(node, Trait.LOWERED):
            data_count = int(edges.data.sum())
            for port, wanted in _of_caller(graph, node, needs).items():
                used = (inputs[i] for i in range(data_count) if wanted >> i & 1)
                of_port[node, port] = _union(used) | _union(inputs[data_count:])
    awaited = [n for n in body.inner.tolist() if graph.node_has(n, Trait.CONTROL_OUTPUT)]
    by_result = {port: of_node[result] for port, result in enumerate(body.results)}
    return by_result | {CONTROL: _union(of(node, CONTROL) for node in awaited)}


def _of_caller(graph: Graph, node: int, needs: dict[int, Needs]) -> Needs:
    """Return the data inputs that each port needs. A port that is left out needs them all."""
    functions = [needs.get(row) for row in graph.calls.src[graph.calls.into(node)].tolist()]
    known = [function for function in functions if function is not None]
    if not known or len(known) < len(functions):
        return {}
    if graph.node_has(node, Trait.BRANCH):  # Input 0 is the predicate.
        return {port: _union(f.get(port, 0) for f in known) << 1 | 1 for port in known[0]}

    # Every turn needs the first value, the condition and the body's control outputs.
    condition, body = min(known, key=len), max(known, key=len)
    always = 1 | condition.get(0, 0) | body[CONTROL]
    by_port = {}
    for port in body.keys() - {CONTROL}:
        wanted, before = always | 1 << port, 0
        while wanted != before:
            new, before = wanted & ~before, wanted
            wanted |= _union(body.get(i, 0) for i in range(new.bit_length()) if new >> i & 1)
        by_port[port] = wanted
    return by_port


def _union(sets: Iterable[int]) -> int:
    return reduce(or_, sets, 0)
