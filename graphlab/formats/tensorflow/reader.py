"""From a TensorFlow file to a graph, its roots and its source."""

from graphlab.formats.content import Content
from graphlab.formats.reading import Reading, Selection
from graphlab.formats.tensorflow.containers import parse
from graphlab.formats.tensorflow.document import Document
from graphlab.formats.tensorflow.graph_reader import read_graph, take_nodes
from graphlab.formats.tensorflow.meta_roots import inferred_initializers, read_roots
from graphlab.formats.tensorflow.schema import Message, decoding, shell
from graphlab.formats.tensorflow.source import TensorFlowSource
from graphlab.support.errors import UsageError


def read(content: Content, selection: Selection) -> Reading | None:
    """Return None if the content is not TensorFlow's."""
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
        document = Document(
            container.message,
            index,
            content.path.absolute() if content.path and not container.is_log else None,
            container.is_text,
            selection.signature,
        )
        roots, ignored = read_roots(document.meta, graph, selection.signature)
    if document.is_graph_def:
        roots += inferred_initializers(graph)
    source = TensorFlowSource(document, nodes.payload, graph, from_log=container.is_log)
    return Reading(graph, source, roots, warnings + ignored)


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
            warnings.append(f"Opened the first of these MetaGraphs: {choices}. Choose with tags=.")
        return 0
    if selection.tags not in tag_sets:
        raise UsageError(
            f"No MetaGraph has the tags {sorted(selection.tags)}. There are: {choices}."
        )
    return tag_sets.index(selection.tags)
