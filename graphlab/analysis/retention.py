"""Which root keeps which node alive."""

from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
from scipy.sparse import csgraph

from graphlab.core.columns import NONE, Ids, Mask
from graphlab.core.model import Model
from graphlab.core.walks import adjacency, dependencies, follow, reach
from graphlab.support.arguments import takes

_KNOWN: WeakKeyDictionary[Model, tuple[Ids, Mask]] = WeakKeyDictionary()


@takes("Model")
def kept_alive(model: Model) -> pd.DataFrame:
    """Return `roots` with `alone`: the nodes that this root's node needs, and no other root."""
    graph, (keeper, is_shared) = model.graph, keepers(model)
    alone = graph.count(keeper[(keeper != NONE) & ~is_shared & graph.ops])
    return model.roots.assign(alone=alone[model.roots["id"]])


def keepers(model: Model) -> tuple[Ids, Mask]:
    """By node: the nearest root that needs it, or NONE; and whether another root does too."""
    if model not in _KNOWN:
        size, roots = model.graph.size, np.flatnonzero(model.entry_points)
        needed, needer = dependencies(model.graph)
        walk = adjacency(size + 1, np.r_[needer, np.full_like(roots, size)], np.r_[needed, roots])
        parent = csgraph.breadth_first_order(walk, size)[1][:size]
        keeper = follow(np.where((parent < 0) | (parent == size), np.arange(size), parent))
        keeper[parent < 0] = NONE
        # A second root's path to a node must cross from one keeper's nodes to another's.
        crosses = (keeper[needer] != NONE) & (keeper[needer] != keeper[needed])
        _KNOWN[model] = keeper, reach(model.graph.mask(needed[crosses]), needer, needed)
    return _KNOWN[model]
