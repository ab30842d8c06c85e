"""The graph in a TensorBoard event file."""

import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

import google_crc32c
from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from graphlab.backends.tensorflow.schema import Message, shell

_HEADER = struct.Struct("<QI")  # The record's length, and a checksum of that.
_FOOTER = struct.Struct("<I")  # A checksum of the record.
_NO_CHECKSUM = 0
_TRACE_PLUGINS = ("graph_run_metadata", "graph_run_metadata_graph")
_FUNCTION_GRAPHS, _PRE_OPTIMIZATION_GRAPH = 4, 2  # Field numbers, from TensorFlow's config.proto.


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
