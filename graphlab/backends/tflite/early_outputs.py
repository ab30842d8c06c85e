"""Outputs of a body that LiteRT may compute once, while it loads the model.

IF lends its own buffers to a branch's outputs. For such an output, LiteRT then returns garbage
or frees the buffer twice. The output of a CAST is safe.
"""

import numpy as np

from graphlab.core.columns import NONE, Ids
from graphlab.core.graph import Graph
from graphlab.core.traits import Kind, Trait
from graphlab.core.walks import reach


def newly_early_results(graph: Graph, original: Graph) -> set[int]:
    """Return the results that passes left with such a tensor, and that need a copy of it."""
    now, before = _early_producers(graph)[: original.size], _early_producers(original)
    return set(np.flatnonzero((now != NONE) & (now != before)).tolist())


def _early_producers(graph: Graph) -> Ids:
    """By result of a called body: the operator behind it, if only constants and shapes feed it."""
    edges = graph.edges
    values = edges[~graph.op.where(lambda op: op in ("SHAPE", "RANK"))[edges.dst]]
    varies = reach(graph.of_kind(Kind.ARGUMENT) | graph.has(Trait.STATEFUL), values.src, values.dst)
    is_early = graph.ops & ~varies & ~graph.has(Trait.IDENTITY) & ~graph.op.where("CAST".__eq__)
    results = graph.of_kind(Kind.RESULT) & graph.inside(graph.mask(graph.calls.src))
    found = edges[is_early[edges.src] & results[edges.dst]]
    producers = np.full(graph.size, NONE)
    producers[found.dst] = found.src
    return producers
