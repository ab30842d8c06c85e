"""Finding nodes to go to: by a part of their name or op, or by what changed."""

import numpy as np
import pyarrow.compute as pc

from graphlab.core.columns import Ids
from graphlab.core.graph import Graph


def search(graph: Graph, text: str) -> Ids:
    """Return the nodes whose name or op holds the text, in any case. The best come first."""
    in_name = np.asarray(pc.match_substring(graph.name, text, ignore_case=True))
    in_op = graph.op.where(lambda op: text.lower() in op.lower())
    nodes = np.flatnonzero((in_name | in_op) & graph.alive)
    names = graph.name.take(nodes)
    at_end = np.asarray(pc.ends_with(names, text, ignore_case=True))
    is_exact = at_end & (np.asarray(pc.utf8_length(names)) == len(text))
    return nodes[np.lexsort((~in_name[nodes], ~at_end, ~is_exact))]
