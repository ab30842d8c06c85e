"""Finding nodes to go to, by a part of their name, op, module or source line."""

import numpy as np
import pyarrow.compute as pc

from graphlab.core.columns import Ids, Mask, Strings
from graphlab.core.graph import MAIN
from graphlab.core.tables import names_or_blank
from graphlab.drawing.outline import Outline


def search(outline: Outline, text: str) -> Ids:
    """Return the nodes that hold the text, in any case. The best come first, and what runs."""
    graph, provenance = outline.graph, outline.provenance

    def holding(column: Strings, part: str) -> Mask:
        return np.asarray(pc.match_substring(column, part, ignore_case=True))

    in_name = holding(graph.name, text)
    if "@" in text and not in_name.any():  # As a list shows a node of a body.
        text, _, function = text.rpartition("@")
        in_name = holding(graph.name, text) & (graph.scope != MAIN)
        found = in_name & holding(names_or_blank(graph, graph.scope), function)
    else:
        found = in_name | graph.op.where(lambda op: text.lower() in op.lower())
        found |= holding(provenance.module, text) | holding(provenance.source, text)
    nodes = np.flatnonzero(found & graph.alive)
    names = graph.name.take(nodes)
    at_end = np.asarray(pc.ends_with(names, text, ignore_case=True))
    is_exact = at_end & (np.asarray(pc.utf8_length(names)) == len(text))
    order = (~is_exact, ~graph.ops[nodes], ~outline.runs[nodes], ~at_end, ~in_name[nodes])
    return nodes[np.lexsort(order)]
