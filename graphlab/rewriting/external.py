"""Taking what another optimizer made of a model into the trace."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphlab.analysis.comparison import Difference
from graphlab.analysis.matching import inverse, match, match_names
from graphlab.backends.running.child import RunError
from graphlab.core.columns import NONE, Edges, Ids, Labels, TracedEdges, int32, pair_keys
from graphlab.core.dataflow import COPIES_INPUT
from graphlab.core.editing.apply import Outcome
from graphlab.core.editing.edit import Edit
from graphlab.core.graph import MAIN, Graph
from graphlab.core.model import Model
from graphlab.core.reasons import Action, Decision, Reason
from graphlab.core.traits import Kind
from graphlab.rewriting.base import Pass, Stage
from graphlab.support.errors import PassError, quoted

_INFERRED = "Inferred by comparing the graphs:"
GONE = Reason("inferred_gone", f"{_INFERRED} the optimizer's output has no such node.")
REPLACED = Reason("inferred_replaced", f"{_INFERRED} its readers now read another node.")
RENAMED = Reason("inferred_renamed", f"{_INFERRED} it is the same node under another name.")
ABSORBED = Reason("inferred_absorbed", f"{_INFERRED} a fused node does its work.")
NEW = Reason("inferred_new", f"{_INFERRED} only the optimizer's output has this node.")
CHANGED = Reason("inferred_changed", f"{_INFERRED} its op, attributes or device differ.")
REWIRED = Reason("inferred_rewired", f"{_INFERRED} its inputs differ.")


@dataclass(frozen=True, repr=False)
class ExternalPass(Pass):
    """A pass that a runtime carries out. It reports no decisions, so they are inferred."""

    reasons: ClassVar[tuple[Reason, ...]] = (GONE, REPLACED, RENAMED, NEW, CHANGED, REWIRED)

    def step_stages(self) -> Iterator[Stage]:
        yield self._stage

    def _stage(self, model: Model) -> Edit | Outcome:
        try:
            return self._optimize(model)
        except RunError as error:
            raise PassError(f"{self!r} failed: {error}.") from error

    def _optimize(self, model: Model) -> Edit | Outcome:
        raise NotImplementedError


def align(old: Graph, new: Graph) -> Graph:
    """Renumber a graph that was just read, so that a node of the same name keeps its id.

    Rows of `old` that have no partner stay as removed rows. `origin` still leads to the new file.
    """
    partner = match_names(old, new)
    _release_reordered_boundaries(old, new, partner)
    ids = inverse(partner, new.size)
    added = np.flatnonzero(ids == NONE)
    ids[added] = old.size + np.arange(len(added))
    size = old.size + len(added)
    rows = np.r_[new.size + np.arange(old.size), added]  # Into the new rows, then the old ones.
    rows[ids] = np.arange(new.size)

    def labels(first: Labels, second: Labels) -> Labels:
        known = first.extended(second.values)  # Keeps the codes that the new source knows.
        codes = np.r_[first.codes, known.codes[new.size :][second.codes]]
        return Labels(codes[rows], known.values)

    def renumber(links: Edges) -> Edges:
        moved = Edges(int32(ids[links.src]), links.src_port, int32(ids[links.dst]), links.dst_port)
        return moved.in_input_order()

    alive = np.zeros(size, bool)
    alive[ids] = True
    return Graph(
        name=pa.concat_arrays([new.name, old.name]).take(rows),
        op=labels(new.op, old.op),
        device=labels(new.device, old.device),
        scope=int32(np.r_[np.where(new.scope == MAIN, MAIN, ids[new.scope]), old.scope][rows]),
        kind=np.r_[new.kind, old.kind][rows],
        traits=np.r_[new.traits, old.traits][rows],
        origin=int32(np.r_[new.origin, np.full(old.size, NONE)][rows]),
        alive=alive,
        edges=renumber(new.edges),
        calls=renumber(new.calls),
        colocations=renumber(new.colocations),
        channels=renumber(new.channels),
    )


def _release_reordered_boundaries(old: Graph, new: Graph, partner: Ids) -> None:
    """Ids give the order of arguments and of results, so a changed list of them gets new ids."""
    ids = inverse(partner, new.size)
    for kind in (Kind.ARGUMENT, Kind.RESULT):
        rows = np.flatnonzero(new.of_kind(kind) & (new.scope != MAIN))
        rows = rows[np.argsort(new.scope[rows], kind="stable")]
        order = np.where(ids[rows] == NONE, old.size + rows, ids[rows])
        scopes = new.scope[rows]
        shuffled = scopes[1:][(np.diff(order) < 0) & (np.diff(scopes) == 0)]
        released = ids[rows[np.isin(scopes, shuffled)]]
        partner[released[released != NONE]] = NONE


def adopt(
    before: Model, after: Model, notes: tuple[str, ...] = (), absorber: Ids | None = None
) -> Outcome:
    """Describe the step to `after`, whose graph is aligned with the earlier one.

    `absorber` has, by earlier id, the node of `after` that it was fused into, or NONE.
    """
    old, new = before.graph, after.graph
    kept = np.where(old.alive & new.alive[: old.size], np.arange(old.size), NONE)
    difference = Difference(before, after, kept)
    gone, added = difference.removed, difference.added
    if not (gone.any() or added.any() or difference.changed.any() or difference.rewired.any()):
        return Outcome(before, (), TracedEdges.none())
    if len(lost := after.root_table["name"][~new.alive[after.root_table["id"]]]):
        raise PassError(
            f"The optimizer removed the root {quoted(lost.unique())}, which "
            "callers know by name. Leave out this step, or choose other roots."
        )

    absorbed = gone & (absorber is not None and absorber != NONE)
    twin = np.full(old.size, NONE)
    if gone.any() and added.any():
        twin = match(before, after)
        twin[~gone | absorbed | ~added[twin]] = NONE
    renamed, replacement = twin != NONE, _replacements(old, new, np.where(gone, twin, kept))
    replaced = gone & ~absorbed & ~renamed & (replacement != NONE)
    is_new_name = new.mask(twin[renamed])
    hands_on = old.has(COPIES_INPUT)
    decisions = []
    for graph, nodes, action, reason, targets in (
        (old, gone & ~absorbed & ~renamed & ~replaced, Action.REMOVED, GONE, None),
        (old, absorbed, Action.MERGED, ABSORBED, absorber),
        (old, replaced & hands_on, Action.BYPASSED, REPLACED, replacement),
        (old, replaced & ~hands_on, Action.MERGED, REPLACED, replacement),
        (old, renamed, Action.MERGED, RENAMED, twin),
        (new, is_new_name, Action.ADDED, RENAMED, None),
        (new, added & ~is_new_name, Action.ADDED, NEW, None),
        (old, difference.changed, Action.REWRITTEN, CHANGED, None),
        (old, difference.rewired & ~difference.changed, Action.REWRITTEN, REWIRED, None),
    ):
        boundary = graph.of_kind(Kind.ARGUMENT, Kind.RESULT, Kind.FUNCTION) & (graph.scope != MAIN)
        if len(ids := int32(np.flatnonzero(nodes & ~boundary))):
            went_to = None if targets is None else int32(targets[ids])
            decisions.append(Decision(ids, action, (reason,), went_to))
    return Outcome(after, tuple(decisions), _new_control_edges(old, new), notes)


def _replacements(old: Graph, new: Graph, partner: Ids) -> Ids:
    """Return, by old id, the one node that all its surviving readers read in its place."""
    reads = old.edges[old.edges.data & (partner[old.edges.dst] != NONE)]
    reads = reads[partner[reads.src] == NONE]
    # The ports of a reader that became another op mean something else.
    same_op = np.asarray(pc.equal(old.op.take(reads.dst), new.op.take(partner[reads.dst])), bool)
    rows = new.edges.find_inputs(partner[reads.dst], reads.dst_port)
    found = same_op & (rows != NONE)
    readers, sources = reads.src[found], new.edges.src[rows[found]]
    replacement = np.full(old.size, NONE)
    replacement[readers] = sources
    replacement[readers[replacement[readers] != sources]] = NONE
    return replacement


def _new_control_edges(old: Graph, new: Graph) -> TracedEdges:
    had, has = old.edges[old.edges.control], new.edges[new.edges.control]
    added = has[~np.isin(pair_keys(has.src, has.dst), pair_keys(had.src, had.dst))]
    return TracedEdges.of(*added.columns, added.dst)
