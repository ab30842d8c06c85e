"""Telling GraphDefs, MetaGraphs, SavedModels and event files apart by their content."""

import re
from dataclasses import dataclass, field

from google.protobuf import text_format
from google.protobuf.message import DecodeError

from graphlab.backends.content import Content
from graphlab.backends.protobuf_text import parse_text
from graphlab.backends.tensorflow.events import is_event_file, last_graph
from graphlab.backends.tensorflow.schema import Message, decoding, full, shell, view
from graphlab.support.errors import FormatError, LimitError
from graphlab.support.limits import MAX_NESTING

_MESSAGES = ("GraphDef", "MetaGraphDef", "SavedModel")
_OP_NAME = re.compile(r"[A-Za-z_][\w.>/<\-]*")
_FIRST_FIELD = re.compile(rb"(?:\xef\xbb\xbf)?(?:\s++|#[^\n]*+)*+(\w+)\s*[:{<]")
_SAVED_MODEL_TAG = b"\x08"  # Field 1 as a number, which neither of the other two has.


@dataclass(eq=False)
class Container:
    message: Message  # A shell GraphDef, MetaGraphDef or SavedModel.
    is_text: bool = False
    is_log: bool = False
    warnings: list[str] = field(default_factory=list)


def parse(content: Content) -> Container | None:
    """Return None if the content is not TensorFlow's."""
    if is_event_file(content.data):
        return _parse_log(content)
    if content.is_text and (name := _text_message(content.data)):
        return Container(_parse_text(content, name), is_text=True)
    for name in _MESSAGES[2 if content.data.startswith(_SAVED_MODEL_TAG) else 0 :]:
        try:
            message = shell(name).FromString(content.data)
            if _has_graph(message, name):
                return Container(message)
        except DecodeError:
            continue
    return None


def _has_graph(message: Message, name: str) -> bool:
    """Protobuf parses almost any message as any other, so look at the first node."""
    if name == "SavedModel":
        return any(_has_graph(meta, "MetaGraphDef") for meta in message.meta_graphs)
    graph = message if name == "GraphDef" else message.graph_def
    if not graph.node:
        bodies = [function.node_def for function in graph.library.function]
        nodes = next(filter(None, bodies), None)
        return _is_node(nodes[0]) if nodes else graph.versions.producer > 0 and _is_bare(graph)
    return _is_node(graph.node[0])


def _is_node(record: bytes) -> bool:
    header = view("Header").FromString(record)
    return bool(header.name and _OP_NAME.fullmatch(header.op))


def _is_bare(graph: Message) -> bool:
    known = type(graph).FromString(graph.SerializeToString())
    known.DiscardUnknownFields()
    return bool(known.ByteSize() == graph.ByteSize() and not graph.library.function)


def _parse_log(content: Content) -> Container:
    logged = last_graph(content.data)
    if logged.message is None:
        cause = (
            "holds no graph"
            if logged.is_whole
            else "is cut short or damaged before its first graph"
        )
        raise FormatError(
            f"The event file {content.label} {cause}. Log one with tf.summary.graph or "
            "FileWriter.add_graph, or open the model itself."
        )
    with decoding(content.label):
        container = Container(shell(logged.message).FromString(logged.data), is_log=True)
    if not logged.is_whole:
        container.warnings.append(
            "The event file is truncated or damaged: one of its records is not whole. "
            "This is the last graph before that record."
        )
    return container


def _text_message(data: bytes) -> str | None:
    if first := _FIRST_FIELD.match(data):
        for name in _MESSAGES:
            if first[1].decode() in full(name).DESCRIPTOR.fields_by_name:
                return name
    return None


def _parse_text(content: Content, name: str) -> Message:
    try:
        message = parse_text(content.text(), full(name)())
        return shell(name).FromString(message.SerializeToString(deterministic=True))
    except RecursionError as error:
        raise LimitError(f"{content.label} nests more than {MAX_NESTING} messages.") from error
    except (text_format.ParseError, DecodeError, ValueError) as error:
        raise FormatError(
            f"{content.label} is a text {name} that is cut short or has a mistake "
            f"(line:column {str(error)[:300]}). Correct it, or export it again."
        ) from error
