"""From a TensorFlow file to a graph, its roots and its source."""

from dataclasses import replace
from functools import partial
from typing import Any

from graphlab.backends.content import Content
from graphlab.backends.format import Reading, Selection, read_exported
from graphlab.backends.tensorflow.containers import parse
from graphlab.backends.tensorflow.document import Document, side_files_of
from graphlab.backends.tensorflow.graph_reader import read_graph, take_nodes
from graphlab.backends.tensorflow.live_objects import (
    concrete,
    export,
    owns_weights,
    roots_in_memory,
    serialize_object,
)
from graphlab.backends.tensorflow.meta_roots import inferred_initializers, read_roots
from graphlab.backends.tensorflow.savers import describe_saver
from graphlab.backends.tensorflow.schema import Message, decoding, shell
from graphlab.backends.tensorflow.source import TensorFlowSource
from graphlab.support.errors import FormatError, UsageError
from graphlab.support.notes import Note


def read(content: Content, selection: Selection) -> Reading | None:
    """Return None if the content is not TensorFlow's."""
    content.start_hashing()
    container = parse(content)
    if container is None:
        return None
    content.release()
    kind, warnings = container.message.DESCRIPTOR.name, container.warnings
    index = 0
    if kind == "SavedModel":
        index = _choose_meta_graph(container.message, selection, warnings)
    elif selection.tags is not None:
        raise UsageError(f"{content.label} is a {kind}. Only a SavedModel has tags to choose from.")

    with decoding(content.label):
        nodes = take_nodes(_graph_def(container.message, index), content.label)
        # Parsing what is left afresh frees the parser's copy of the nodes.
        container.message = shell(kind).FromString(container.message.SerializeToString())
        graph = read_graph(nodes, _graph_def(container.message, index).library)
        path = content.path.absolute() if content.path and not container.is_log else None
        document = Document(
            container.message,
            index,
            path,
            container.is_text,
            selection.signature,
            side_files_of(path, kind),
            selection.saver,
        )
        meta = document.meta
        if selection.saver is not None:
            meta.saver_def.CopyFrom(describe_saver(graph, selection.saver))
            if not document.is_graph_def:
                stored = document.message
                (stored.meta_graphs[index] if kind == "SavedModel" else stored).CopyFrom(meta)
        roots, ignored = read_roots(meta, graph, selection.signature)
    if document.is_graph_def:
        roots += inferred_initializers(graph)
    source = TensorFlowSource(document, nodes.payload, graph, from_log=container.is_log)
    is_named_by_folder = path is not None and path.name.lower().startswith("saved_model.pb")
    name = path.parent.name if path and is_named_by_folder else None
    return Reading(graph, source, roots, warnings + ignored, name)


def read_live(source: Any, selection: Selection) -> tuple[Content, Reading] | None:
    source = concrete(source)
    label = f"The {type(source).__name__}"
    if owns_weights(source):
        content, reading = read_exported(partial(export, source), read, selection, label)
        assert isinstance(reading.source, TensorFlowSource)
        reading.source.document = replace(reading.source.document, is_scratch=True)
        reading.name = name if isinstance(name := getattr(source, "name", None), str) else None
    elif (data := serialize_object(source)) is not None:
        content = Content.of_bytes(
            data, "The tables" if isinstance(source, tuple | list) else label
        )
        if (found := read(content, selection)) is None:
            raise FormatError(f"{content.label} {content.known_mistake() or 'holds no graph.'}")
        reading = found
    else:
        return None
    reading.roots += roots_in_memory(source, reading)
    return content, reading


def _graph_def(message: Message, index: int) -> Message:
    match message.DESCRIPTOR.name:
        case "SavedModel":
            return message.meta_graphs[index].graph_def
        case "MetaGraphDef":
            return message.graph_def
    return message


def _choose_meta_graph(saved_model: Message, selection: Selection, warnings: list[str]) -> int:
    tag_sets = [frozenset(meta.meta_info_def.tags) for meta in saved_model.meta_graphs]
    choices = ", ".join(str(sorted(tags)) for tags in tag_sets)
    if not tag_sets:
        raise UsageError("The SavedModel has no MetaGraph. Export it again.")
    if selection.tags is None:
        if len(tag_sets) > 1:
            text = "Opened the first of these MetaGraphs: {choices}. Choose with {option:tags}."
            warnings.append(Note("several_meta_graphs", text, choices=choices))
        return 0
    if selection.tags not in tag_sets:
        raise UsageError(
            f"No MetaGraph has the tags {sorted(selection.tags)}. There are: {choices}."
        )
    return tag_sets.index(selection.tags)
