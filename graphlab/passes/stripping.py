"""Passes that drop what a deployed model has no use for: training roots, checks, metadata."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from graphlab.analysis.outputs import bookkeeping, likely_outputs
from graphlab.analysis.removal_cost import drives_control, receives_ref
from graphlab.core.editing.absorption import ANCHOR_ADDED
from graphlab.core.editing.edit import Edit
from graphlab.core.graph import Tensor
from graphlab.core.model import Model
from graphlab.core.problems import Flaw
from graphlab.core.reasons import Reason
from graphlab.core.roots import INFERRED, ITERATORS, OBJECT_GRAPH, USER, Root
from graphlab.core.traits import Trait
from graphlab.core.walks import fan_in
from graphlab.rewriting.anchors import Anchors
from graphlab.rewriting.base import GuardedPass, Pass, Stage
from graphlab.rewriting.shared_guards import CUSTOM_GRADIENT, note_lost_gradients
from graphlab.support.errors import UsageError, listing, quoted
from graphlab.support.notes import Note, join_notes
from graphlab.workloads.signatures import repeated_signatures

_OBJECTS_DROPPED = Note(
    "objects_dropped",
    "Without its Python objects, the saved model runs only through a signature, as in "
    "tf.saved_model.load(path).signatures[key](...), and cannot be called or trained in Python.",
)
DEBUG_SINK = Reason(
    "debug_sink", "It only asserted or printed. Where others may wait for it, a NoOp stays."
)
DEBUG_TAP = Reason("debug_tap", "It only checked or printed the value that it hands on.")
METADATA_STRIPPED = Reason("metadata_stripped", "The file no longer says where it came from.")


@dataclass(frozen=True, repr=False)
class DropTrainingRoots(Pass):
    """Forget the roots that only training needs. It removes no node; pruning then does.

    These are the train op, collections such as summaries, queues and placeholders that no
    remaining fetch reads, and a SavedModel's Python objects. Initializers and the saver stay. A
    signature that only repeats another, as in a Keras export, gets that one's tensors.
    """

    tolerated_flaws = frozenset(Flaw)

    def step_stages(self) -> Iterator[Stage]:
        yield self.propose
        yield _share_repeated_signatures

    def propose(self, model: Model) -> Edit:
        graph, roots, edit = model.graph, model.root_table, Edit(model)
        nodes = roots["id"].to_numpy()
        fetch, feed, queue = (roots["role"] == role for role in ("fetch", "feed", "queue"))
        guessed = fetch & (roots["source"] == INFERRED)
        dropped = roots["training"] | (
            guessed & bookkeeping(model)[nodes] if guessed.any() else False
        )
        if fetch.any() and not (fetch & ~dropped).any():
            likely = quoted(likely_outputs(model), most=3)
            note = Note(
                "only_training",
                "The only fetches of {name} are for training. Name the outputs that you want with "
                "{option:fetch}.",
                name=model.name,
            )
            raise UsageError(join_notes(note, likely and f"Likely outputs: {likely}."))

        # A queue that inference reads still needs its runner, which may read another queue.
        # Likewise an iterator, which is input 1 of the op that starts it.
        starts = roots["source"] == ITERATORS
        links = graph.edges.find_inputs(nodes, starts.astype(int))
        filled = np.append(graph.edges.src, 0)[links]
        while True:
            needed = fan_in(graph, graph.mask(nodes[~dropped & ~feed]))
            revived = dropped & (queue | starts) & (links >= 0) & needed[filled]
            if not revived.any():
                break
            dropped &= ~revived

        is_served = roots["source"].isin([USER, *roots["source"][fetch & ~dropped & ~guessed]])
        dropped |= feed & ~is_served & ~needed[nodes]
        if dropped.any():
            counts = roots["source"][dropped].value_counts()
            sources = listing([f"{count:,} from {source}" for source, count in counts.items()])
            edit.note(f"Dropped the roots that only training needs: {sources}.")
            if OBJECT_GRAPH in counts:
                edit.note(_OBJECTS_DROPPED)
        return edit.drop_roots(dropped)


def _share_repeated_signatures(model: Model) -> Edit:
    roots, edit = model.root_table, Edit(model)
    for repeat, first in repeated_signatures(model).items():
        edit.drop_roots(roots["source"] == repeat)
        for row in roots[roots["source"] == first].itertuples(index=False):
            edit.add_root(Root(*row)._replace(source=repeat))
        edit.note(f"The signature {repeat!r} repeats {first!r}, and now names its tensors.")
    return edit


@dataclass(frozen=True, repr=False)
class DebugStripper(GuardedPass):
    """Remove assertions, prints and numeric checks.

    A check that is a root, or that takes part in the order of execution, becomes an identity.
    """

    reasons = (DEBUG_SINK, DEBUG_TAP, ANCHOR_ADDED)
    guards = (CUSTOM_GRADIENT,)

    def propose(self, model: Model) -> Edit:
        graph, edges, source, edit = model.graph, model.graph.edges, model.source, Edit(model)
        chosen = self.screen_candidates(edit, graph.has(Trait.DEBUG_SINK | Trait.DEBUG_TAP))
        sinks, taps = graph.has(Trait.DEBUG_SINK) & chosen, graph.has(Trait.DEBUG_TAP) & chosen
        if not (sinks | taps).any():
            return edit

        if not source.has_control_edges:  # Then nothing waits for a sink.
            edit.remove(sinks, DEBUG_SINK)
            sinks = graph.mask([])
        in_the_way = model.preserved | drives_control(graph) | receives_ref(graph)
        demoted = (sinks[edges.dst] & edges.data) | (taps[edges.dst] & (edges.dst_port > 0))
        plain = taps & (graph.count(edges.dst) == 1) & ~in_the_way & ~graph.producers(demoted)
        Anchors(edit, unavailable=plain).demote(demoted)
        for node in np.flatnonzero(taps & ~plain).tolist():
            edit.replace_with([node], source.make_identity(graph, [Tensor(node)]), DEBUG_TAP)
        if sinks.any():
            edit.replace_with(sinks, source.make_no_op(), DEBUG_SINK)
        return note_lost_gradients(edit, taps).bypass(plain, DEBUG_TAP)


@dataclass(frozen=True, repr=False)
class StripMetadata(Pass):
    """Drop the modules and stack traces that PyTorch's exporters write on each node.

    The file gets smaller, and names none of the exporter's folders.
    """

    reasons = (METADATA_STRIPPED,)
    tolerated_flaws = frozenset(Flaw)

    def propose(self, model: Model) -> Edit:
        return Edit(model).strip_provenance(METADATA_STRIPPED)
