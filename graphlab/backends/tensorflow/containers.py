"""What TensorFlow keeps a graph in: GraphDefs, MetaGraphs, SavedModels, logs and their folders."""

import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import google_crc32c
from google.protobuf import text_format
from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from graphlab.backends.content import Content
from graphlab.backends.protobuf import parse_text
from graphlab.backends.tensorflow.document import is_v1_checkpoint
from graphlab.backends.tensorflow.schema import Message, decoding, full, shell, view
from graphlab.support.errors import FormatError, LimitError, listing
from graphlab.support.limits import MAX_NESTING

_HEADER = struct.Struct("<QI")  # The record's length, and a checksum of that.
_FOOTER = struct.Struct("<I")  # A checksum of the record.
_NO_CHECKSUM = 0
_TRACE_PLUGINS = ("graph_run_metadata", "graph_run_metadata_graph")
_FUNCTION_GRAPHS, _PRE_OPTIMIZATION_GRAPH = 4, 2  # Field numbers, from TensorFlow's config.proto.
_MESSAGES = ("GraphDef", "MetaGraphDef", "SavedModel")
_OP_NAME = re.compile(r"[A-Za-z_][\w.>/<\-]*")
_FIRST_FIELD = re.compile(rb"(?:\xef\xbb\xbf)?(?:\s++|#[^\n]*+)*+(\w+)\s*[:{<]")
_SAVED_MODEL_TAG = b"\x08"  # Field 1 as a number, which neither of the other two has.
SAVED_MODEL_FILES = (
    "saved_model.pb",
    "saved_model.pbtxt",
    "saved_model.pb.gz",
    "saved_model.pbtxt.gz",
)
_RUN_DEPTH = 3


# The graph in a TensorBoard event file.


class LoggedGraph(NamedTuple):
    message: str | None  # "GraphDef", "MetaGraphDef", or None if the file has no graph.
    data: bytes
    is_whole: bool


def is_event_file(data: bytes) -> bool:
    """Every writer starts with a short record that names the file version."""
    return data[2:8] == bytes(6) and b"brain.Event:" in data[:64]


def last_graph(data: bytes) -> LoggedGraph:
    """Return the last intact graph. One that was only traced serves if none was logged."""
    logged, traced, position = [], [], 0
    for record, checksum in _records(data):
        try:
            event = shell("Event").FromString(record)
            found = _traced_graph(event)
        except DecodeError:
            break
        if event.HasField("meta_graph_def"):
            logged.append(("MetaGraphDef", event.meta_graph_def, record, checksum))
        elif event.HasField("graph_def"):
            logged.append(("GraphDef", event.graph_def, record, checksum))
        elif found:
            traced.append(("GraphDef", found, record, checksum))
        position += _HEADER.size + len(record) + _FOOTER.size
    is_whole = position == len(data)
    for message, graph, record, checksum in reversed(traced + logged):
        if checksum in (_NO_CHECKSUM, masked_crc(record)):
            return LoggedGraph(message, graph, is_whole)
        is_whole = False
    return LoggedGraph(None, b"", is_whole)


def _records(data: bytes) -> Iterator[tuple[memoryview, int]]:
    """Yield each record with its checksum, up to the first that is cut short."""
    position = 0
    while (start := position + _HEADER.size) <= len(data):
        length, _ = _HEADER.unpack_from(data, position)
        position = start + length + _FOOTER.size
        if not length or position > len(data):
            return
        (checksum,) = _FOOTER.unpack_from(data, start + length)
        yield memoryview(data)[start : start + length], checksum


def _traced_graph(event: Message) -> bytes:
    """Return the largest function in what `tf.summary.trace_export` logs: a RunMetadata."""
    graphs = [
        graph
        for value in event.summary.value
        if value.metadata.plugin_data.plugin_name in _TRACE_PLUGINS
        for run in value.tensor.string_val
        for function in _fields(run, _FUNCTION_GRAPHS)
        for graph in _fields(function, _PRE_OPTIMIZATION_GRAPH)
    ]
    return max(graphs, key=len, default=b"")


def _fields(message: bytes, number: int) -> list[bytes]:
    fields: Any = UnknownFieldSet(Empty.FromString(message))
    return [f.data for f in fields if f.field_number == number and isinstance(f.data, bytes)]


def masked_crc(record: memoryview) -> int:
    crc: int = google_crc32c.value(bytes(record))
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


# Telling GraphDefs, MetaGraphs, SavedModels and event files apart by their content.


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


# Which file a folder stands for: a SavedModel's, a checkpoint's, or a log's.


def looks_like_model(path: Path) -> bool:
    if path.is_dir():
        return any(entry.name.lower() in SAVED_MODEL_FILES for entry in path.iterdir())
    return bool(re.search(r"\.(pb|pbtxt)(\.gz)?$|tfevents", path.name, re.IGNORECASE))


def open_path(path: Path) -> Content | None:
    if path.is_dir():
        return _open_folder(path)
    meta = Path(f"{path}.meta")  # A checkpoint is known by its prefix, which in V1 is its file.
    if meta.is_file() and (not path.exists() or is_v1_checkpoint(path)):
        return Content.of_file(meta)
    return None


def _open_folder(folder: Path) -> Content:
    entries = {entry.name.lower(): entry for entry in folder.iterdir()}
    for name in SAVED_MODEL_FILES:
        if name in entries:
            return Content.of_file(entries[name])

    logs = [
        path
        for depth in range(_RUN_DEPTH)
        for path in folder.glob("*/" * depth + "*tfevents*")
        if path.is_file()
    ]
    candidates = _latest_first(logs) + _latest_first(list(folder.glob("*.meta")))
    for path in candidates:
        content = Content.of_file(path)
        if path.suffix == ".meta" or (
            is_event_file(content.data) and last_graph(content.data).message
        ):
            choice = f"Opened {path.relative_to(folder)}, the latest graph in {folder.name}."
            if len(candidates) > 1:
                content.warnings = [f"{choice} Name a file to open another."]
            return content

    inside = sorted(str(path.parent) for path in folder.glob("*/saved_model.pb*"))
    remedy = f"Did you mean {listing(inside, most=3)}?" if inside else "Name the model's file."
    raise FormatError(
        f"{folder} has no saved_model.pb, no .meta file and no event file with a graph. {remedy}"
    )


def _latest_first(paths: list[Path]) -> list[Path]:
    """Sort by the time or step in the name, since copying a folder loses the files' times."""

    def number(path: Path) -> int:
        found = re.search(r"tfevents\.([0-9]+)|-([0-9]+)\.meta$", path.name)
        return int(found[1] or found[2]) if found else -1

    return sorted(paths, key=lambda path: (number(path), path), reverse=True)
