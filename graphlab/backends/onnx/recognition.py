"""Reading an ONNX file's bytes without the onnx package: its fields, and whether it is a model."""

import re
from collections.abc import Iterator
from enum import StrEnum
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError
from google.protobuf.wrappers_pb2 import UInt64Value

from graphlab.backends.content import Content

_VARINT, _LENGTH_DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}  # By wire type.


# Finding the fields of a protobuf message in its bytes, without copying them.


class WireField(NamedTuple):
    number: int
    start: int  # Of its tag.
    end: int
    content: memoryview


def delimited_fields(message: memoryview, among_first: int) -> Iterator[WireField]:
    """Yield the strings and nested messages, up to any damage, which the parser will report."""
    return filter(None, islice(_fields(message), among_first))


def _fields(message: memoryview) -> Iterator[WireField | None]:
    end = 0
    while end < len(message):
        start = end
        tag, end = _varint(message, end)
        if (kind := tag & 7) == _LENGTH_DELIMITED:
            length, first = _varint(message, end)
            if (end := first + length) <= len(message):
                yield WireField(tag >> 3, start, end, message[first:end])
        elif kind == _VARINT or kind in _FIXED_BYTES:
            end = _varint(message, end)[1] if kind == _VARINT else end + _FIXED_BYTES[kind]
            yield None
        else:
            return


def _varint(message: memoryview, start: int) -> tuple[int, int]:
    """Return a number and where it ends, which for a damaged one is past the message."""
    value = 0
    for index, byte in enumerate(message[start : start + 10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, start + index + 1
    return 0, len(message) + 1


def field_header(number: int, length: int) -> bytes:
    """Return what precedes the content of a string or nested message whose number is below 16."""
    varint = UInt64Value(value=length).SerializeToString()[1:] or b"\0"
    return bytes([number << 3 | _LENGTH_DELIMITED]) + varint


# Telling an ONNX model by its content, without the onnx package.


class Syntax(StrEnum):
    BINARY = "ONNX"
    TEXT = "ONNX text"
    JSON = "ONNX JSON"
    READABLE = "ONNX textual syntax"


MOST_MODEL_FIELDS = 100  # Before the graph. Exporters write six at most.
_IR_VERSION_TAG, _GRAPH_FIELD = b"\x08", 7
_BLANK = rb"(?:\s++|#[^\n]*+)*+"
_START = rb"(?:\xef\xbb\xbf)?" + _BLANK
_FIELD = rb"(?:ir_version|opset_import|producer_name|producer_version|model_version|graph)"
_OPENINGS = {
    Syntax.TEXT: re.compile(_START + _FIELD + rb"\s*[:{<]"),
    Syntax.READABLE: re.compile(_START + b"<" + _BLANK + _FIELD + rb"\s*:"),
    Syntax.JSON: re.compile(_START + rb'\{.*"(?:ir_version|irVersion)"\s*:', re.DOTALL),
}


def is_evident(content: Content) -> bool:
    """Tell a binary model as exporters write it, without the copy that any parser would make."""
    fields = delimited_fields(memoryview(content.data), MOST_MODEL_FIELDS)
    return content.data[:1] == _IR_VERSION_TAG and any(f.number == _GRAPH_FIELD for f in fields)


def looks_like_model(path: Path) -> bool:
    return (
        path.name.lower().removesuffix(".gz").endswith((".textproto", ".txtpb")) and path.is_file()
    )


def syntax_of(content: Content) -> Syntax | None:
    if content.is_text:
        return next((s for s, opening in _OPENINGS.items() if opening.match(content.data)), None)
    try:
        outline = _outline().FromString(content.data)
    except DecodeError:
        return None
    return Syntax.BINARY if outline.ir_version > 0 and outline.HasField("graph") else None


@cache
def _outline() -> Any:
    """Return a message class with the two fields that every ModelProto has."""
    field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="outline.proto")
    file.message_type.add(name="Outline").field.extend(
        [
            field(name="ir_version", number=1, type=field.TYPE_INT64, label=field.LABEL_OPTIONAL),
            field(name="graph", number=7, type=field.TYPE_BYTES, label=field.LABEL_OPTIONAL),
        ]
    )
    return message_factory.GetMessages([file], descriptor_pool.DescriptorPool())["Outline"]
