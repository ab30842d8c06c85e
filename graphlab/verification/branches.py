"""Branches that a step decided, although the inputs may still decide them the other way."""

import numpy as np

from graphlab.backends.running.base import Inlet
from graphlab.core.columns import Mask
from graphlab.core.editing.proposal import join
from graphlab.core.graph import MAIN
from graphlab.core.reasons import Action
from graphlab.core.traits import Trait
from graphlab.core.walks import reach
from graphlab.verification.changes import Changes

_CHOOSES = Trait.BRANCH | Trait.SWITCH


def decided_predicates(changes: Changes, needed_before: Mask, needed_after: Mask) -> list[Inlet]:
    """Return the predicates, in the earlier main graph, that follow from the values of a feed."""
    old, new = changes.before.graph, changes.step.model.graph
    merged = new.mask(join([d.nodes for d in changes.step.decided if d.action is Action.MERGED]))
    gone = old.has(_CHOOSES) & ~(new.has(_CHOOSES) | merged)[: old.size]
    gone &= needed_before & (old.scope == MAIN)
    if not gone.any():
        return []
    still_reads = (needed_after & new.consumers(new.edges.data))[: old.size]
    is_used = old.producers(old.edges.data & still_reads[old.edges.dst]) | still_reads
    values = old.edges[old.edges.data & ~old.has(Trait.SHAPE)[old.edges.dst]]
    varies = reach(changes.before.in_role("feed"), values.src, values.dst)
    inlets = [
        Inlet(node, 1 if old.node_has(node, Trait.SWITCH) else 0)
        for node in np.flatnonzero(gone & is_used).tolist()
    ]
    return [inlet for inlet in inlets if varies[inlet.source(old).node]]
