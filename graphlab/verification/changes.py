"""Where a step changed a model, and the values that must be the same on both sides of that."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from graphlab.analysis.comparison.difference import Difference
from graphlab.backends.running.base import Inlet
from graphlab.core.columns import NONE, Ids, Mask
from graphlab.core.editing.proposal import join
from graphlab.core.graph import MAIN, Tensor
from graphlab.core.model import Model
from graphlab.core.reasons import Action
from graphlab.core.traits import Kind, Trait
from graphlab.passes import SetShapes
from graphlab.pipeline.step import Step


@dataclass(frozen=True, eq=False)
class Changes:
    """Masks by the later model's ids.

    A step vouches for the results of what it rebuilt, not for their inputs: a fused node reads
    other tensors than before. It also vouches for what it hands to any other node, as when it
    bypasses or merges. So the boundary is the inputs of the nodes that were not rebuilt, where
    they now come from elsewhere or from a node that was.
    """

    before: Model
    step: Step

    @cached_property
    def nodes(self) -> Mask:
        """The nodes that are new, rewritten or rewired."""
        graph = self.step.model.graph
        touched = self.rebuilt | self._widened(self._difference.rewired)
        touched |= graph.mask([inlet.node for inlet in self.inlets])
        return touched & graph.of_kind(Kind.OP, Kind.RESULT, Kind.WEIGHT)

    @cached_property
    def redefined(self) -> Mask:
        """The nodes that are new, or have another op or other attributes."""
        difference = self._difference
        return difference.added | self._widened(difference.other_op | difference.other_attributes)

    @cached_property
    def rebuilt(self) -> Mask:
        """The nodes that are redefined, or that the pass itself gave other data inputs."""
        old, new = self.before.graph, self.step.model.graph
        decided = new.mask(
            join([d.nodes for d in self.step.decided if d.action is Action.REWRITTEN])
        )
        # What reads only a shape may be handed other values.
        rewired = new.consumers(self._moved) & (decided | new.has(Trait.SHAPE))
        counts = [np.bincount(g.edges.dst[g.edges.data], minlength=new.size) for g in (old, new)]
        other_ports = (counts[0] != counts[1]) | new.consumers(self._old_rows == NONE)
        rewired &= ~new.of_kind(Kind.RESULT)
        return np.asarray((self.redefined | rewired | other_ports) & new.alive)

    @cached_property
    def inlets(self) -> list[Inlet]:
        graph = self.step.model.graph
        edges = graph.edges
        is_output = graph.of_kind(Kind.RESULT) & (graph.scope == MAIN)  # Compared as a fetch.
        crosses = edges.data & (self._moved | self.rebuilt[edges.src])
        edges = edges[crosses & ~(self.rebuilt | is_output)[edges.dst]]
        return list(map(Inlet, edges.dst.tolist(), edges.dst_port.tolist()))

    @cached_property
    def _difference(self) -> Difference:
        old, new = self.before.graph, self.step.model.graph
        kept = np.where(old.alive & new.alive[: old.size], np.arange(old.size), NONE)
        return Difference(self.before, self.step.model, kept)

    @cached_property
    def _old_rows(self) -> Ids:
        """For each later data edge, the earlier one into the same port. Control edges get 0."""
        edges = self.step.model.graph.edges
        return np.where(
            edges.data, self.before.graph.edges.find_inputs(edges.dst, edges.dst_port), 0
        )

    @cached_property
    def _moved(self) -> Mask:
        """Select the later data edges that come from another tensor than before."""
        old, new, rows = self.before.graph.edges, self.step.model.graph.edges, self._old_rows
        if not len(old):
            return new.data
        is_same = (rows != NONE) & (old.src[rows] == new.src) & (old.src_port[rows] == new.src_port)
        return np.asarray(new.data & ~is_same)

    def _widened(self, by_old_id: Mask) -> Mask:
        return self.step.model.graph.mask(np.flatnonzero(by_old_id))


def narrowed_inputs(before: Model, step: Step) -> list[tuple[str, str]]:
    """Return each input that now refuses values it took, unasked, with a sentence."""
    if isinstance(step.pass_, SetShapes):
        return []
    models = (before, step.model)
    old, new = (
        m.in_role("feed") & (m.graph.has(Trait.PLACEHOLDER) | m.graph.of_kind(Kind.INPUT))
        for m in models
    )
    found = []
    for node in np.flatnonzero(old & new[: len(old)]).tolist():
        was, now = (model.source.output_type(model.graph, Tensor(node)) for model in models)
        if was.contradicts(now) or was.completed_by(now).numbers != was.numbers:
            name = before.graph.label(node)
            found.append((name, f"The input {name!r} is {now} instead of {was}"))
    return found
