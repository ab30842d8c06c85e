"""Which writes to state still matter. No edge leads from a write to the reads that see it."""

from collections.abc import Hashable

import numpy as np

from graphlab.backends.tflite import ops
from graphlab.backends.tflite.payload import Payload
from graphlab.core.columns import Edges, Ids, Mask
from graphlab.core.graph import MAIN, Graph
from graphlab.core.model import Model
from graphlab.core.roots import USER
from graphlab.core.traits import Trait
from graphlab.core.walks import dependencies, reach


def unobserved_writers(model: Model, payload: Payload, roots: Mask) -> Mask:
    """Select the pinned nodes whose only effect is on state that nothing the roots need reads.

    The walk has three vertices for each row: "it is needed", "its effect must happen", and
    "the state that it names is read".
    """
    graph, size = model.graph, model.graph.size
    edges, calls = graph.edges, graph.calls
    effect, state = size, 2 * size
    is_handle, is_reader, is_writer, is_tensor = (
        graph.op.where(names.__contains__) & graph.alive
        for names in (ops.HANDLES, ops.READERS, ops.WRITERS, (ops.STATE,))
    )
    store = _stores(graph, payload, is_handle)
    uses = edges[is_handle[edges.src]]
    reads, writes = uses[is_reader[uses.dst]], uses[is_writer[uses.dst]]
    updates = edges[is_tensor[edges.src]]
    in_body = np.flatnonzero(graph.alive & (graph.scope != MAIN))
    in_main = np.flatnonzero(graph.alive & (graph.scope == MAIN))
    needed, needer = dependencies(graph)
    steps = [
        (needer, needed),
        (reads.dst, state + store[reads.src]),
        (state + store[writes.src], effect + writes.dst),
        (updates.src, effect + updates.dst),
        (effect + in_body, effect + graph.scope[in_body]),
        (effect + calls.src, effect + calls.dst),
        (effect + in_main, in_main),
    ]

    always = graph.mask(np.flatnonzero(payload.opaque)) & graph.alive
    is_cropped = (model.root_table["source"] == USER).any()
    if not is_cropped or _handles_escape(graph, uses, is_reader | is_writer):
        always |= is_writer
    seeds = np.concatenate([roots, always, np.zeros(size, bool)])
    reached = reach(seeds, *(np.concatenate(ends) for ends in zip(*steps, strict=True)))
    return graph.has(Trait.PINNED) & ~reached[:size]


def _stores(graph: Graph, payload: Payload, handles: Mask) -> Ids:
    """By handle: the first handle, in any subgraph, of the same variable or table."""
    store = np.arange(graph.size)
    first: dict[Hashable, int] = {}
    for node in np.flatnonzero(handles).tolist():
        options = getattr(payload.operator(graph, node), "builtinOptions", None)
        key = tuple(
            getattr(options, f, None) or None for f in ("container", "sharedName", "tableId")
        )
        store[node] = first.setdefault(key, node)
    return store


def _handles_escape(graph: Graph, uses: Edges, accesses: Mask) -> bool:
    """Tell whether a handle takes any path but the one from its own op to a read or write."""
    is_direct = accesses[uses.dst] & (uses.dst_port == 0)
    return not is_direct.all() or bool((accesses & ~graph.mask(uses.dst)).any())
