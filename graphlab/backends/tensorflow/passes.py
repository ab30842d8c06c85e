"""The passes for TensorFlow alone."""

import tempfile
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path

import numpy as np

from graphlab.backends.running.child import call
from graphlab.backends.tensorflow.document import Document
from graphlab.backends.tensorflow.graph_reader import read_graph, take_nodes
from graphlab.backends.tensorflow.meta_writer import repair
from graphlab.backends.tensorflow.runtime import TensorFlow
from graphlab.backends.tensorflow.runtime.grappler import (
    DATA_OPTIMIZERS,
    GRAPH_OPTIMIZERS,
    GrapplerItem,
    optimize,
)
from graphlab.backends.tensorflow.schema import Message, shell
from graphlab.backends.tensorflow.source import TensorFlowSource
from graphlab.core.columns import NONE, int32
from graphlab.core.editing.apply import Outcome
from graphlab.core.editing.edit import Edit
from graphlab.core.editing.proposal import ForAnotherFormat
from graphlab.core.graph import MAIN, Graph, Tensor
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


def _item(model: Model) -> GrapplerItem:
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
    return GrapplerItem(
        fetches=roots["name"][roots["role"] == "fetch"].unique().tolist(),
        initializers=roots["name"][roots["role"] == "init"].unique().tolist(),
        kept=roots["name"].unique().tolist(),
        feeds=feeds,
        functions=set(graph.names_of(np.flatnonzero(functions))),
    )


# Taking back what Grappler made of a model.


def take_back(model: Model, data: bytes, align: Callable[[Graph, Graph], Graph]) -> Model:
    """Read an optimized GraphDef. `align` gives its nodes the ids that they have in `model`."""
    source, graph_def = model.source, shell("GraphDef").FromString(data)
    assert isinstance(source, TensorFlowSource)
    nodes = take_nodes(graph_def, source.payload.label)
    read = read_graph(nodes, graph_def.library)
    graph = align(model.graph, read)
    document = _document(model, source, graph, graph_def)
    new_source = TensorFlowSource(document, nodes.payload, read, from_log=False)
    new_source.container = source.container
    return replace(model, graph=graph, source=new_source, well_formed=False)


def _document(model: Model, source: TensorFlowSource, graph: Graph, graph_def: Message) -> Document:
    """Put the new graph in the old container, which then names only what is left.

    The new source knows nothing of the nodes that are gone, so it could not repair this later.
    """
    document, meta, old = source.document, source.document.meta, model.graph
    origin = int32(np.r_[old.origin, np.full(graph.size - old.size, NONE)])
    survivors = replace(graph, origin=origin, changes=old.changes)
    if graph.alive[model.root_table["id"]].all():
        repair(meta, replace(model, graph=survivors), source.original, document.signature)
    meta.graph_def.CopyFrom(graph_def)
    if document.kind != "SavedModel":
        return replace(document, message=meta.graph_def if document.is_graph_def else meta)
    message = type(document.message)()
    message.CopyFrom(document.message)
    message.meta_graphs[document.index].CopyFrom(meta)
    return replace(document, message=message)
