"""The passes for TensorFlow alone."""

import tempfile
from dataclasses import KW_ONLY, dataclass
from pathlib import Path

import numpy as np

from graphlab.backends.running.child import call
from graphlab.backends.tensorflow.exchange import take_back
from graphlab.backends.tensorflow.runtime import TensorFlow
from graphlab.backends.tensorflow.runtime.grappler import (
    DATA_OPTIMIZERS,
    GRAPH_OPTIMIZERS,
    Item,
    optimize,
)
from graphlab.backends.tensorflow.source import TensorFlowSource
from graphlab.core.editing.apply import Outcome
from graphlab.core.editing.edit import Edit
from graphlab.core.editing.proposal import ForAnotherFormat
from graphlab.core.graph import MAIN, Tensor
from graphlab.core.model import Model
from graphlab.core.traits import Kind
from graphlab.core.walks import fan_in
from graphlab.rewriting.external import ExternalPass, adopt, align
from graphlab.support.errors import UsageError, did_you_mean
from graphlab.support.notes import Note

_CHANGE_RESULTS = ("auto_mixed_precision", "autoparallel", "make_sloppy")
_NEEDS = {
    "auto_mixed_precision": "a GPU",
    "auto_mixed_precision_onednn_bfloat16": "oneDNN",
    "layout": "a GPU",
}


@dataclass(frozen=True, repr=False)
class Grappler(ExternalPass):
    """Run TensorFlow's own optimizer, in a child process. Needs the `tensorflow` extra.

    Constant folding executes ops of the model. The decisions are inferred from a diff.
    """

    optimizer: str | None = None
    """One optimizer to run once, such as "constfold". The default is Grappler's whole pipeline."""
    _: KW_ONLY
    timeout: float = 600
    """Seconds that Grappler may take."""

    def __post_init__(self) -> None:
        self._require("optimizer", isinstance(self.optimizer, str | None), "a name")
        self._check_timeout(self.timeout)
        known = GRAPH_OPTIMIZERS + DATA_OPTIMIZERS
        if self.optimizer not in (None, *known):  # Grappler would silently do nothing.
            raise UsageError(
                f"Grappler has no optimizer {self.optimizer!r}."
                f"{did_you_mean(str(self.optimizer), known)} It has: {', '.join(known)}."
            )

    @property
    def safe(self) -> bool:
        return not (self.optimizer or "").startswith(_CHANGE_RESULTS)

    def _optimize(self, model: Model) -> Edit | Outcome:
        source = model.source
        if not isinstance(source, TensorFlowSource):
            return Edit(model).skip(ForAnotherFormat("Grappler only takes TensorFlow graphs."))
        if need := _NEEDS.get(str(self.optimizer)):  # It would report that nothing is to be done.
            return Edit(model).skip(f"This optimizer needs {need}. Grappler runs without, here.")
        TensorFlow.library.require("Running Grappler")
        with tempfile.TemporaryDirectory(prefix="graphlab-") as folder:
            path = Path(folder, "graph.pb")
            source.save(model, path)
            call(TensorFlow.library, self.timeout, optimize, path, self.optimizer, _item(model))
            after = take_back(model, path.read_bytes(), align)
        if len(model.graph.colocations) and not len(after.graph.colocations):
            return adopt(model, after, ("Grappler erased the colocation constraints.",))
        return adopt(model, after)


def _item(model: Model) -> Item:
    graph, source, roots = model.graph, model.source, model.root_table
    if not model.in_role("fetch").any():
        raise UsageError(Note("no_fetch", "Grappler needs a fetch. Name one with {option:fetch}."))
    is_function = graph.of_kind(Kind.FUNCTION)
    fed = roots[roots["fed"]]
    feeds = {
        name: source.output_type(graph, Tensor(node, port)).dtype
        for name, node, port in zip(fed["name"], fed["id"], fed["port"], strict=True)
    }
    roots = roots[graph.scope[roots["id"]] == MAIN]
    functions = fan_in(graph, model.entry_points & is_function) & is_function
    return Item(
        fetches=roots["name"][roots["role"] == "fetch"].unique().tolist(),
        initializers=roots["name"][roots["role"] == "init"].unique().tolist(),
        kept=roots["name"].unique().tolist(),
        feeds=feeds,
        functions=set(graph.names_of(np.flatnonzero(functions))),
    )
