"""The order in which a file lists its nodes."""

import numpy as np

from graphlab.core.graph import MAIN, Graph
from graphlab.core.traits import Kind, Trait


def rows_in_order(graph: Graph) -> dict[int, list[int]]:
    """Return each scope's rows in the file's order, with whatever a row needs moved before it.

    A node needs all that its bodies capture. A cycle is cut where the walk meets it.
    """
    owned = graph.calls[graph.has(Trait.NESTED)[graph.calls.src]]
    rows = np.flatnonzero(graph.alive & (graph.kind != Kind.FUNCTION))
    inner = rows[graph.scope[rows] != MAIN]
    needed = np.r_[graph.edges.src, owned.src, inner]
    needer = np.r_[graph.edges.dst, owned.dst, graph.scope[inner]]
    order = np.lexsort((needed, needer))
    needs = needed[order].tolist()
    bounds = needer[order].searchsorted(np.arange(graph.size + 1)).tolist()

    scopes, cursor, seen = graph.scope.tolist(), bounds[:-1], [False] * graph.size
    by_scope: dict[int, list[int]] = {}
    for start in rows.tolist():
        path = [] if seen[start] else [start]
        seen[start] = True
        while path:
            row = path[-1]
            if cursor[row] == bounds[row + 1]:
                if scopes[path.pop()] != row:
                    by_scope.setdefault(scopes[row], []).append(row)
                continue
            need = needs[cursor[row]]
            cursor[row] += 1
            if not seen[need]:
                seen[need] = True
                path.append(need)
    return by_scope
