from dataclasses import dataclass

import numpy as np

from graphlab.analysis.outputs import bookkeeping, likely_outputs
from graphlab.core.editing.edit import Edit
from graphlab.core.model import Model
from graphlab.core.problems import Flaw
from graphlab.core.roots import INFERRED, USER
from graphlab.core.walks import fan_in
from graphlab.passes.framework.base import Pass
from graphlab.support.errors import UsageError, listing


@dataclass(frozen=True, repr=False)
class DropTrainingRoots(Pass):
    """Forget the roots that only training needs. It removes no node; pruning then does.

    These are the train op, collections such as summaries, queues and placeholders that no
    remaining fetch reads, and a SavedModel's Python objects. Initializers and the saver stay.
    """

    _tolerates = frozenset(Flaw)

    def propose(self, model: Model) -> Edit:
        graph, roots, edit = model._graph, model._roots, Edit(model)
        nodes = roots["id"].to_numpy()
        fetch, feed, queue = (roots["role"] == role for role in ("fetch", "feed", "queue"))
        guessed = fetch & (roots["source"] == INFERRED)
        dropped = roots["training"] | (
            guessed & bookkeeping(graph)[nodes] if guessed.any() else False
        )
        if fetch.any() and not (fetch & ~dropped).any():
            likely = listing([repr(name) for name in likely_outputs(model)], most=3)
            raise UsageError(
                f"The only fetches of {model.name} are for training. Name the outputs that you "
                f"want with fetch= or --fetch.{f' Likely outputs: {likely}.' if likely else ''}"
            )

        # A queue that inference reads still needs its runner, which may read another queue.
        first_inputs = graph.edges.find_inputs(nodes, 0)
        queues = np.append(graph.edges.src, 0)[first_inputs]
        while True:
            needed = fan_in(graph, graph.mask(nodes[~dropped & ~feed]))
            revived = dropped & queue & (first_inputs >= 0) & needed[queues]
            if not revived.any():
                break
            dropped &= ~revived

        is_served = roots["source"].isin([USER, *roots["source"][fetch & ~dropped & ~guessed]])
        dropped |= feed & ~is_served & ~needed[nodes]
        if dropped.any():
            counts = roots["source"][dropped].value_counts()
            sources = listing([f"{count:,} from {source}" for source, count in counts.items()])
            edit.note(f"Dropped the roots that only training needs: {sources}.")
        return edit._drop_roots(dropped)
