"""Reading an ONNX file's bytes without the onnx package: its fields, and whether it is a model."""

import re
from enum import StrEnum
from functools import cache
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from graphlab.backends.content import Content
from graphlab.backends.protobuf import delimited_fields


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
