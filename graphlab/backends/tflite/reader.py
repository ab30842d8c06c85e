"""From a TFLite file to a graph, its roots and its source."""

from pathlib import Path

import numpy as np

from graphlab.backends.content import Content
from graphlab.backends.reading import Reading, Selection
from graphlab.backends.stamps import stamp_of
from graphlab.backends.tflite.document import Document
from graphlab.backends.tflite.graph_reader import read_graph
from graphlab.backends.tflite.metadata import has_broken_archive, unexplained
from graphlab.backends.tflite.ops import is_custom
from graphlab.backends.tflite.payload import Payload
from graphlab.backends.tflite.schema import IDENTIFIER, Table, items, text
from graphlab.backends.tflite.source import TFLiteSource
from graphlab.core.graph import MAIN, Graph
from graphlab.core.roots import Root
from graphlab.core.traits import Kind
from graphlab.support.errors import UsageError, listing

_UNSIGNED = "subgraph"  # The source of the inputs and outputs that no signature names.


def recognises(content: Content) -> bool:
    return content.data[4:8] == IDENTIFIER and not content.is_text


def looks_like_model(path: Path) -> bool:
    """Some TFLite models end in .bin, but most such files are bare weights."""
    if path.suffix.lower() != ".bin" or not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(8)[4:] == IDENTIFIER


def read(content: Content, selection: Selection) -> Reading | None:
    if not recognises(content):
        return None
    selection.refuse_saver(content)
    if selection.tags is not None:
        raise UsageError(f"{content.label} is a TFLite model. Only a SavedModel has tags.")
    document = Document.parse(content.data, content.label)
    signatures = _choose_signatures(document, selection.signature)
    main = 0 if selection.signature is None else signatures[0].subgraphIndex
    graph, payload = read_graph(document, main, signatures)
    if content.path is not None:
        files = [content.path.absolute().parent / name for name in _weight_files(document)]
        payload.stamps = {file: stamp_of(file) for file in files}
    roots = _main_roots(graph, payload) + _function_roots(graph, payload)
    roots += _named_from_outside(graph, payload)
    return Reading(graph, TFLiteSource(payload, graph), roots, _warnings(document))


def _choose_signatures(document: Document, key: str | None) -> list[Table]:
    keys = [text(signature.signatureKey) for signature in document.signatures]
    if key is None:
        return document.signatures
    if key not in keys:
        known = listing(list(map(repr, keys)), most=20) or "none"
        raise UsageError(f"There is no signature {key!r}. The model has: {known}.")
    return [document.signatures[keys.index(key)]]


def _main_roots(graph: Graph, payload: Payload) -> list[Root]:
    roots, first = [], payload.document.first_id[payload.main]
    for role, kind, field in (("fetch", Kind.RESULT, "outputs"), ("feed", Kind.INPUT, "inputs")):
        keys: dict[int, list[tuple[str, str]]] = {}
        for signature in payload.signatures:
            if signature.subgraphIndex == payload.main:
                for entry in items(getattr(signature, field)):
                    named = (text(signature.signatureKey), text(entry.name))
                    keys.setdefault(first + entry.tensorIndex, []).append(named)
        for row in np.flatnonzero(graph.of_kind(kind) & (graph.scope == MAIN)).tolist():
            for source, key in keys.pop(payload.sites[row].tensors[0], [(_UNSIGNED, "")]):
                roots.append(Root(graph.name_of(row), role, source, row, 0, key, role == "feed"))
    return roots


def _function_roots(graph: Graph, payload: Payload) -> list[Root]:
    """The outputs of the other signatures. Each keeps its whole subgraph."""
    functions = np.flatnonzero(graph.of_kind(Kind.FUNCTION)).tolist()
    row_of = {payload.sites[row].subgraph: row for row in functions}
    roots = []
    for signature in payload.signatures:
        if (row := row_of.get(signature.subgraphIndex)) is not None:
            first, source = (
                payload.document.first_id[signature.subgraphIndex],
                text(signature.signatureKey),
            )
            outputs = [
                (payload.names[first + entry.tensorIndex], text(entry.name))
                for entry in items(signature.outputs)
            ]
            for name, key in outputs or [(graph.name_of(row), "")]:
                roots.append(Root(name, "fetch", source, row, key=key))
    return roots


def _named_from_outside(graph: Graph, payload: Payload) -> list[Root]:
    """The subgraphs that nothing is seen to call, if a custom op may name them in its options.

    It would name one by index, so those before it must stay too.
    """
    document = payload.document
    if not any(
        is_custom(document.op_names[site.operator.opcodeIndex])
        and document.custom_options(site.operator).size
        for site in payload.sites
        if site.operator is not None
    ):
        return []
    functions = np.flatnonzero(graph.of_kind(Kind.FUNCTION)).tolist()
    called = graph.mask(graph.calls.src)
    uncalled = [
        row
        for row in functions
        if not (called[row] or document.signatures_of(payload.sites[row].subgraph))
    ]
    last = max(uncalled, default=-1)
    return [Root(graph.name_of(row), "keep", "custom_ops", row) for row in functions if row <= last]


def _weight_files(document: Document) -> list[str]:
    return [text(group.name) for group in items(document.model.externalBufferGroups)]


def _warnings(document: Document) -> list[str]:
    warnings = []
    if document.newer:
        warnings.append(
            f"It has fields that the installed schema lacks, in {listing(sorted(document.newer))}. "
            "Upgrade ai-edge-litert to save it with changes."
        )
    if groups := list(map(repr, _weight_files(document))):
        warnings.append(
            f"Some weights are in other files ({listing(groups)}), which graphlab neither reads "
            "nor copies. Keep them with the saved model."
        )
    if has_broken_archive(document):
        warnings.append(
            "The files appended to it are cut short or damaged, so a changed model is saved "
            "without them. Copy the model again."
        )
    if size := unexplained(document).size:
        warnings.append(
            f"It ends in {size:,} bytes that graphlab does not understand. A changed model keeps "
            "them, at their offset if there is room. Check the tool that reads them."
        )
    return warnings
