"""Keeping colocation groups together when their anchors are removed."""

import numpy as np

from graphlab.core.columns import NONE, Edges, Ids, Mask, pair_keys
from graphlab.core.reasons import Reason
from graphlab.core.walks import components

COLOCATION_REPAIRED = Reason(
    "colocation_repaired",
    "The node it was colocated with is gone, so it now names a remaining node of the same group.",
)


def repair_colocations(links: Edges, alive: Mask) -> tuple[Edges, Ids]:
    """Return the links between alive nodes, and the nodes that lost an anchor."""
    has_anchor, has_member = alive[links.src], alive[links.dst]
    orphans = links[has_member & ~has_anchor]
    intact = links[has_member & has_anchor]
    if not len(orphans):
        return intact, orphans.dst

    # A removed anchor may itself name an anchor that stays: that one leads the group if it can.
    removed = links[~has_anchor & ~has_member]
    group = components(len(alive), removed.src, removed.dst)
    leader = np.full(len(alive), NONE)
    leader[group[orphans.src[::-1]]] = orphans.dst[::-1]
    upstream = links[has_anchor & ~has_member]
    leader[group[upstream.dst]] = upstream.src

    repointed = Edges.of(leader[group[orphans.src]], NONE, orphans.dst, NONE)
    links = Edges.concat([intact, repointed[repointed.src != repointed.dst]])
    _, first = np.unique(pair_keys(links.dst, links.src), return_index=True)
    return links[np.sort(first)].in_input_order(), np.unique(orphans.dst)
