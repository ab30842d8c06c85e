"""What a saved TensorFlow file still needs before its fetches can run."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from graphlab.backends.tensorflow.document import Document, SideFiles
from graphlab.backends.tensorflow.hazards import CALLS_PYTHON
from graphlab.backends.tensorflow.meta_roots import (
    loader_initializers,
    serving_fan_in,
)
from graphlab.backends.tensorflow.savers import savers
from graphlab.core.columns import Mask
from graphlab.core.graph import Graph
from graphlab.core.model import Model
from graphlab.core.roots import ASSETS, OBJECT_GRAPH
from graphlab.core.state import filled_by, handed_to, holders
from graphlab.core.traits import Trait
from graphlab.core.walks import fan_in
from graphlab.support.errors import quoted
from graphlab.support.notes import Note

_USELESS_WHEN_EMPTY = re.compile(r"(HashTable|(MultiDevice)?Iterator|\w*Queue)(V2)?")
_ANONYMOUS_TABLE = re.compile(r"Anonymous\w*HashTable\w*")
_FILLS = re.compile(r"MakeIterator|MultiDeviceIteratorInit|DeserializeIterator|QueueEnqueue.*")


def unmet_needs(
    model: Model, document: Document, original: Graph, kind: str, path: Path
) -> Iterator[str]:
    """Yield a sentence for each thing that the file lacks, and that no loader would supply."""
    graph, roots = model.graph, model.root_table
    calls_python = graph.op.where(CALLS_PYTHON.fullmatch)
    may_need = holders(graph) | calls_python | graph.has(Trait.UNKNOWN)
    if not (may_need.any() or (roots["source"] == ASSETS).any()):
        return
    is_saved_model = kind == "SavedModel"
    live = serving_fan_in(graph, roots)
    setup = loader_initializers(graph, roots, live)

    empty = _lacking_contents(graph, document, original, live)
    anonymous = live & graph.op.where(_ANONYMOUS_TABLE.fullmatch)
    if anonymous.any():
        empty &= ~anonymous
        anonymous &= filled_by(graph, model.in_role("restore", "init"))
        if anonymous.any() and not (is_saved_model and (roots["source"] == OBJECT_GRAPH).any()):
            yield (
                f"Each call finds {_nodes(graph, anonymous)} empty, since only a SavedModel's "
                "Python objects can hold an anonymous table. Export the model without "
                "experimental_is_anonymous."
            )
    if empty.any():
        restored = empty & filled_by(graph, model.in_role("restore"))
        initialized = empty & filled_by(graph, graph.mask(setup["id"]))
        if is_saved_model:
            has_checkpoint = document.side_files.fits_saved_model
        else:
            has_checkpoint = kind == "MetaGraph" and SideFiles(prefix=path.with_suffix("")).is_whole
        if restored.any() and not has_checkpoint:
            yield _restore_first(graph, roots, document, restored)
        if (initialized & ~restored).any() and not is_saved_model:
            yield (
                f"Run {_quoted(setup['name'])} first, to fill "
                f"{_nodes(graph, initialized & ~restored)}."
            )
        yield from _fill_otherwise(model, empty & ~restored & ~initialized)

    running = live | fan_in(graph, graph.mask(setup["id"]))
    assets = roots[(roots["source"] == ASSETS) & running[roots["id"]]]
    for name, file in zip(assets["name"], assets["key"], strict=True):
        if not is_saved_model:
            yield f"It does not hold the asset {file!r}: feed that file's path to {name!r}."
        elif not document.side_files.has(Path("assets", file)):
            yield f"The asset {file!r} was not found: copy it into the folder 'assets'."
    for node, file in _lost_vocabularies(model, running):
        yield f"{node!r} reads the file {file!r}, which is not there."
    if (python := running & calls_python).any():
        yield f"Only the Python process that built the graph can run {_nodes(graph, python)}."
    if (unknown := np.flatnonzero(running & graph.has(Trait.UNKNOWN))).size:
        yield f"Load the library that defines {_quoted(graph.op.take(unknown).to_pandas())}."


def _lacking_contents(graph: Graph, document: Document, original: Graph, live: Mask) -> Mask:
    """Select the state that the fetches read, and that something else has to fill first."""
    state = holders(graph) & live
    if not state.any():
        return state
    lacking = graph.has(Trait.VARIABLE) | graph.op.where(_USELESS_WHEN_EMPTY.fullmatch)
    if (state & ~lacking).any():  # A mutable table may be meant to start empty, unless it is saved.
        names = [document.meta.saver_def.restore_op_name]
        restores = original.mask(list(savers(original).values())) | np.isin(
            original.name.to_numpy(False), names
        )
        lacking |= np.append(filled_by(original, restores), False)[graph.origin]
    fillers = live & (graph.has(Trait.INITIALIZER) | graph.op.where(_FILLS.fullmatch))
    return state & lacking & ~handed_to(graph, fillers, live)


def _lost_vocabularies(model: Model, running: Mask) -> Iterator[tuple[str, str]]:
    """Outside a SavedModel, a graph names a table's file by a constant path."""
    graph = model.graph
    readers = running & graph.op.where(lambda op: op.startswith("InitializeTableFromTextFile"))
    for reader in np.flatnonzero(readers).tolist():
        for node, _ in graph.inputs(reader)[1:2]:
            is_fixed = graph.node_has(node, Trait.CONSTANT) and not model.fed[node]
            value = model.source.constant(graph, node) if is_fixed else None
            if value is not None and value.shape == () and value.dtype == object:
                file = os.fsdecode(value.item())
                if "://" not in file and not os.path.exists(file):  # noqa: PTH110 - never raises.
                    yield graph.label(reader), file


def _restore_first(graph: Graph, roots: pd.DataFrame, document: Document, state: Mask) -> str:
    filename = roots["name"][(roots["role"] == "save") & roots["fed"]]
    restore = roots["name"][roots["role"] == "restore"]
    checkpoint = document.checkpoint if document.path and not document.is_scratch else None
    return (
        f"It holds no values for {_nodes(graph, state)}: run {_quoted(restore[:1])} with the "
        f"prefix of {f'the checkpoint {checkpoint}' if checkpoint else 'a checkpoint'} fed to "
        f"{_quoted(filename[:1])}."
        + (" A SavedModel folder would hold them." if document.side_files.fits_saved_model else "")
    )


def _fill_otherwise(model: Model, state: Mask) -> Iterator[str]:
    """Describe state that neither a restore op nor an init op fills."""
    graph = model.graph
    if (variables := state & graph.has(Trait.VARIABLE)).any():
        yield f"It holds no values for {_nodes(graph, variables)}: initialize or restore them."
    if not (state := state & ~variables).any():
        return
    if (queues := state & filled_by(graph, model.in_role("queue"))).any():
        yield f"Start the queue runners, which fill {_nodes(graph, queues)}."
    state &= ~queues
    if (by_hand := state & filled_by(graph, graph.has(Trait.EFFECT) & model.in_role("keep"))).any():
        yield f"Run an initializer of {_nodes(graph, by_hand)} first."
    if (state := state & ~by_hand).any():
        yield Note(
            "state_unfilled",
            "Nothing that a loader runs fills {nodes}. Name the op that does with {option:fetch}, "
            "and run it first.",
            nodes=_nodes(graph, state),
        )


def _nodes(graph: Graph, nodes: Mask) -> str:
    return quoted(graph.names_of(np.flatnonzero(nodes)), most=3)


def _quoted(names: "pd.Series[str]") -> str:
    return quoted(names.unique(), most=3)
