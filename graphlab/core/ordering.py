"""The ordering rules: what an edge promises about the order in which nodes run.

As a rule a node runs after all of its inputs, and is dead if one of them is. Reading `n` and
waiting for `n` then say the same. These are the exceptions, which every pass takes from here:

1. A Switch's output stands for one branch, and a control edge cannot name it.
2. Reading a fed tensor does not run its node. Waiting for the node does.
3. A Merge fires on its first live data input. It awaits its control inputs, but outlives them.
4. The runtime may splice the body of a call, branch or loop into the graph around it. Then only
   control inputs hold back the whole body, and a data input only what uses that argument. An
   output follows only what computes it, and a control edge only the body's control outputs.
5. So an argument is not ready when its body starts. It follows whatever the caller's input does.
6. Order is not traced across a loop's boundary, a ControlTrigger or an unknown op.
"""

from collections.abc import Iterable
from functools import reduce
from operator import or_

import numpy as np

from graphlab.core.columns import CONTROL, Edges, Ids, Mask
from graphlab.core.dataflow import Body
from graphlab.core.graph import MAIN, Graph
from graphlab.core.model import Model
from graphlab.core.traits import CHANGES_FRAME, RUNS_FUNCTIONS, Kind, Trait
from graphlab.core.walks import dependencies, reach, topological_rank

STARTS_EARLY = Trait.MERGE | RUNS_FUNCTIONS
"""The ops that need not wait for all of their data inputs (rules 3 and 4)."""

Needs = dict[int, int]
"""By output port, and for CONTROL: the arguments that it needs."""


def always_ready(graph: Graph) -> Mask:
    """Select the nodes that there is no point in waiting for. An argument is none (rule 5)."""
    return graph.has(Trait.CONSTANT) & ~graph.mask(graph.edges.dst)


def port_sensitive(model: Model) -> Mask:
    """Select the nodes for which waiting is not the same as reading an output (rules 1, 2, 4)."""
    sensitive = model.port_sensitive
    if model.source.has_control_edges:
        return sensitive | model.graph.has(RUNS_FUNCTIONS)
    return sensitive


def read_early(graph: Graph, sensitive: Mask) -> Mask:
    """Select the nodes whose output can be there before they are done (rules 2 and 4)."""
    return (sensitive & ~graph.has(Trait.SWITCH)) | graph.has(RUNS_FUNCTIONS)


def implies_waiting(graph: Graph, src: Ids, dst: Ids, sensitive: Mask) -> Mask:
    """Tell whether a data edge between each pair does all that a control edge would."""
    return ~(read_early(graph, sensitive)[src] | graph.has(STARTS_EARLY)[dst])


def ordering_edges(model: Model) -> Mask:
    """Select the edges that make `dst` run after `src`, and be dead whenever `src` is.

    The edges into a Merge need care (rule 3). Its data edges are selected all or none, and promise
    only what all of them do. Its control edges promise order to the Merge alone.
    """
    graph, edges, sensitive = model.graph, model.graph.edges, model.port_sensitive
    loose_start = graph.has(CHANGES_FRAME | Trait.CONTROL_TRIGGER)
    loose_end = graph.has(CHANGES_FRAME | Trait.UNKNOWN | Trait.FUNCTION_OP)
    loose_end |= model.fed & sensitive
    loose_data = read_early(graph, sensitive).take(edges.src)
    loose_data |= graph.has(RUNS_FUNCTIONS).take(edges.dst)
    loose = loose_start.take(edges.src) | loose_end.take(edges.dst) | (edges.data & loose_data)
    loose_merges = graph.has(Trait.MERGE) & graph.consumers(loose & edges.data)
    return ~(loose | (edges.data & loose_merges.take(edges.dst)))


def state_reads(graph: Graph) -> Mask:
    """Select the nodes whose result may depend on whether a side effect came first."""
    has_data = graph.consumers(graph.edges.data)
    return (graph.has(Trait.STATEFUL) & has_data) | graph.consumers(graph.ref_edges())


def after_effects(graph: Graph) -> Mask:
    """Select the side effects and the nodes that may follow one, in any function."""
    return _reach_across_calls(graph, graph.has(Trait.EFFECT))


def order_matters(graph: Graph) -> Mask:
    """Select the edges whose `dst` must wait for `src`, even if it has no use for the value.

    Either `src` may be dead, be in a loop or follow a side effect, or it may follow a read that a
    side effect after `dst` must not overtake.
    """
    edges, effects = graph.edges, graph.has(Trait.EFFECT)
    matters = _reach_across_calls(graph, effects | graph.has(Trait.SWITCH | Trait.ENTER))[edges.src]
    if effects.any():
        after_reads = _reach_across_calls(graph, state_reads(graph))
        before_effects = _reach_across_calls(graph, effects, backwards=True)
        matters |= after_reads[edges.src] & before_effects[edges.dst]
    return matters


def _reach_across_calls(graph: Graph, seeds: Mask, *, backwards: bool = False) -> Mask:
    """Follow edges, and lead from a caller's inputs into its functions and out again (rule 5)."""
    src, dst = dependencies(graph)
    if len(graph.calls):
        # Vertex `size + n` stands for the start of the caller or function n.
        size, calls = graph.size, graph.calls[graph.has(RUNS_FUNCTIONS)[graph.calls.dst]]
        given: Edges = graph.edges[graph.mask(calls.dst)[graph.edges.dst] & graph.edges.data]
        loops = np.flatnonzero(graph.has(Trait.LOOP))  # One iteration's end starts the next.
        arguments = np.flatnonzero(graph.of_kind(Kind.ARGUMENT))
        src = np.r_[src, given.src, loops, size + calls.dst, size + graph.scope[arguments]]
        dst = np.r_[dst, size + given.dst, size + loops, size + calls.src, arguments]
        seeds = np.r_[seeds, np.zeros(size, bool)]
    return (reach(seeds, dst, src) if backwards else reach(seeds, src, dst))[: graph.size]


# Which inputs of a lowered branch the runtime computes for each of its outputs.
#
# It decides that before it knows the predicate, so an input runs if any of the functions needs it.
# Sets of arguments are the bits of an integer.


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
