"""Leaving large initializers' values in the file's bytes, which the parser would copy."""

from typing import NamedTuple

from google.protobuf.message import DecodeError
from onnx import GraphProto, ModelProto, TensorProto

from graphlab.backends.onnx.recognition import MOST_MODEL_FIELDS
from graphlab.backends.onnx.values import is_external, is_raw
from graphlab.backends.onnx.wire import Field, delimited_fields, field_header

_LEAST_BYTES = 1 << 14
_MOST_TENSOR_FIELDS = 100
_BYTES_A_FIELD = 1 << 12  # Stepping over a field takes about as long as copying this many.
_MOST_LEFT = 1 / 4  # Of the file. What is parsed is in memory twice, since the file stays too.


class Split(NamedTuple):
    rest: bytes  # The model, in which some initializers of the main graph lack their raw data.
    raw_data: dict[int, memoryview]  # By the initializer's position.


def split_off(data: bytes) -> Split:
    """Take the large weights out of a binary model, if they are most of it."""
    model, whole = memoryview(data), Split(data, {})
    graph = next(iter(_numbered(model, ModelProto.GRAPH_FIELD_NUMBER, MOST_MODEL_FIELDS)), None)
    if graph is None:
        return whole
    most_fields = len(data) // _BYTES_A_FIELD
    tensors = _numbered(graph.content, GraphProto.INITIALIZER_FIELD_NUMBER, most_fields)
    parts = {index: found for index, tensor in enumerate(tensors) if (found := _parts(tensor))}
    raw_data = {index: raw for index, (_, raw) in parts.items()}
    if len(data) - sum(map(len, raw_data.values())) > _MOST_LEFT * len(data):
        return whole
    hollow = _replaced(graph.content, [(tensors[i], rest) for i, (rest, _) in parts.items()])
    return Split(_replaced(model, [(graph, hollow)]), raw_data)


def _numbered(message: memoryview, number: int, among_first: int) -> list[Field]:
    return [field for field in delimited_fields(message, among_first) if field.number == number]


def _parts(tensor: Field) -> tuple[bytes, memoryview] | None:
    """Return a large tensor without its raw data, and that data, if it is simply the elements."""
    if len(content := tensor.content) < _LEAST_BYTES:
        return None
    for raw in _numbered(content, TensorProto.RAW_DATA_FIELD_NUMBER, _MOST_TENSOR_FIELDS)[:1]:
        rest = b"".join([content[: raw.start], content[raw.end :]])
        try:
            outline = TensorProto.FromString(rest)
        except DecodeError:
            return None
        if is_raw(outline, len(raw.content)) and not (
            is_external(outline) or outline.HasField("raw_data")
        ):
            return rest, raw.content
    return None


def _replaced(message: memoryview, contents: list[tuple[Field, bytes]]) -> bytes:
    pieces: list[bytes | memoryview] = []
    end = 0
    for field, content in contents:
        pieces += [message[end : field.start], field_header(field.number, len(content)), content]
        end = field.end
    return b"".join([*pieces, message[end:]])
