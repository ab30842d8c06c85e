"""One graph with every node that a trace ever held, so that all its steps share a layout."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pyarrow as pa

from graphlab.core.columns import NONE, Edges, Ids, Labels, Strings
from graphlab.core.graph import Graph
from graphlab.core.provenance import Provenance
from graphlab.pipeline.trace import Trace


def every_node(trace: Trace) -> Graph:
    """Return the input's graph, with each added node as it was when its step added it."""
    whole = trace[0].model.graph
    for before, after in pairwise(step.model.graph for step in trace):
        if after.size > before.size:
            whole = _with_added(whole, after)
    return whole


def every_provenance(trace: Trace) -> Provenance:
    """Return where each node came from, as the first step that has it tells."""
    parts: list[list[Strings]] = []
    known = 0
    for step in trace:
        if step.model.graph.size > known or not parts:
            parts.append([column[known:] for column in step.model.provenance])
            known = step.model.graph.size
    return Provenance(*map(pa.concat_arrays, zip(*parts, strict=True)))


def heirs(trace: Trace, since: int, whole: Graph) -> Ids:
    """By node of step `since`: the copy that inlining put in its place, or else itself.

    A copy's fate is then its original's, so that an inlined layer shows what it lost.
    """
    before, after = trace[since].model, trace.model.graph
    # Another optimizer's result has origins of its own.
    origin = [s.model for s in trace if s.model.source is before.source][-1].graph.origin
    has_origin = np.flatnonzero(origin != NONE)
    old, copies = np.split(has_origin, [has_origin.searchsorted(before.graph.size)])
    gone = old[before.graph.alive[old] & ~after.alive[old]]
    copies = copies[whole.alive[copies]]  # One that went in the step that made it has no box.
    copies = copies[np.argsort(after.alive[copies], kind="stable")][::-1]  # One that stayed first.
    _, theirs, ours = np.intersect1d(origin[gone], origin[copies], return_indices=True)
    found = np.arange(whole.size)
    found[gone[theirs]] = copies[ours]
    return found


def _with_added(graph: Graph, later: Graph) -> Graph:
    first = graph.size

    def with_new(old: Edges, new: Edges) -> Edges:
        return Edges.concat([old, new[(new.src >= first) | (new.dst >= first)]]).in_input_order()

    ops = graph.op.extended(later.op.values)  # Another optimizer's result numbers its ops anew.
    added = ops.codes[first:][later.op.codes[first:]]
    return replace(
        later,
        op=Labels(np.r_[graph.op.codes, added], ops.values),
        kind=np.r_[graph.kind, later.kind[first:]],
        traits=np.r_[graph.traits, later.traits[first:]],
        alive=np.r_[graph.alive, later.alive[first:]],
        edges=with_new(graph.edges, later.edges),
        calls=with_new(graph.calls, later.calls),
    )
