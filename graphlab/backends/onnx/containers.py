"""Between a ModelProto and the bytes of its binary and text forms."""

import re
from pathlib import Path

import numpy as np
import onnx
from google.protobuf import json_format, text_format
from google.protobuf.message import DecodeError, EncodeError
from onnx import GraphProto, ModelProto

from graphlab.backends.content import Content
from graphlab.backends.onnx.recognition import Syntax
from graphlab.backends.onnx.wire import field_header
from graphlab.backends.protobuf_text import parse_text
from graphlab.support.errors import FormatError, LimitError
from graphlab.support.limits import MAX_NESTING, MAX_PROTOBUF_BYTES

Pieces = list[bytes | memoryview]  # To be written one after another.

MAX_BODY_DEPTH = (MAX_NESTING - 7) // 3  # Three messages a body, and room for the innermost type.
SYNTAX_OF_SUFFIX = {
    **dict.fromkeys([".onnx", ".pb"], Syntax.BINARY),
    **dict.fromkeys([".textproto", ".txtpb", ".pbtxt", ".prototxt"], Syntax.TEXT),
    **dict.fromkeys([".json", ".onnxjson"], Syntax.JSON),
    **dict.fromkeys([".onnxtxt", ".onnxtext"], Syntax.READABLE),
}
_FIRST_IR_WITH_OPSETS = 3
_STRING_OR_COMMENT = re.compile(r'"(?:[^"\\]|\\.)*+"?|#[^\n]*', re.DOTALL)
_TEXT_ERRORS = (
    text_format.ParseError,
    json_format.ParseError,
    onnx.parser.ParseError,
    ValueError,
    IndexError,  # The C++ parser's number conversions.
    RuntimeError,
)


def parse(content: Content, syntax: Syntax) -> ModelProto:
    try:
        data = content.data if syntax is Syntax.BINARY else _from_text(content, syntax)
        message = ModelProto.FromString(data)
    except DecodeError as error:
        raise FormatError(
            f"{content.label} is an ONNX model that is damaged, or nests bodies more than "
            f"{MAX_BODY_DEPTH} deep. Copy or export it again."
        ) from error
    graph = message.graph
    has_opsets = message.opset_import or 0 < message.ir_version < _FIRST_IR_WITH_OPSETS
    if not (has_opsets and (graph.node or graph.output)):
        raise FormatError(
            f"{content.label} starts like an ONNX model, but has no "
            f"{'graph' if has_opsets else 'opset_import'}: it is cut short, or of another type. "
            "Copy or export it again."
        )
    return message


def _from_text(content: Content, syntax: Syntax) -> bytes:
    text = content.text()
    too_deep = LimitError(f"{content.label} nests more than {MAX_NESTING} messages.")
    try:
        if syntax is Syntax.TEXT:
            message = parse_text(text, ModelProto())
        elif _bracket_depth(text) > MAX_NESTING:  # The other parsers recurse on the C stack.
            raise too_deep
        elif syntax is Syntax.JSON:
            message = json_format.Parse(text, ModelProto())
        else:
            message = onnx.parser.parse_model(text)
        return bytes(message.SerializeToString())
    except (RecursionError, EncodeError) as error:
        raise too_deep from error
    except _TEXT_ERRORS as error:
        raise FormatError(
            f"{content.label} is {syntax} that is cut short or has a mistake "
            f"({str(error)[:300]}). Correct it, or export it again."
        ) from error


def _bracket_depth(text: str) -> int:
    code = np.frombuffer(_STRING_OR_COMMENT.sub("", text).encode(), np.uint8)
    brackets = code[np.isin(code, list(b"{(})"))]
    return int(np.where(np.isin(brackets, list(b"{(")), 1, -1).cumsum().max(initial=0))


def serialize_apart(message: ModelProto, initializers: list[Pieces], path: Path) -> Pieces:
    """Return the pieces of a binary file with these further initializers. Empties `message`."""
    graph: Pieces = [_binary(message.graph, path)]
    for weight in initializers:
        graph += [field_header(GraphProto.INITIALIZER_FIELD_NUMBER, sum(map(len, weight))), *weight]
    message.ClearField("graph")
    header = field_header(ModelProto.GRAPH_FIELD_NUMBER, sum(map(len, graph)))
    pieces = [_binary(message, path), header, *graph]
    if sum(map(len, pieces)) > MAX_PROTOBUF_BYTES:
        raise _too_large(path)
    return pieces


def _too_large(path: Path) -> LimitError:
    return LimitError(
        f"Cannot write {path}: it would be past the 2 GiB limit of a protobuf message. "
        "Export the model with external data."
    )


def _binary(message: ModelProto | GraphProto, path: Path) -> bytes:
    try:
        data: bytes = message.SerializeToString()
    except EncodeError as error:
        raise _too_large(path) from error
    if len(data) > MAX_PROTOBUF_BYTES:
        raise _too_large(path)
    return data


def serialize(message: ModelProto, syntax: Syntax, path: Path) -> bytes:
    data = _binary(message, path)
    if syntax is Syntax.BINARY:
        return data
    message.DiscardUnknownFields()
    if syntax is Syntax.READABLE or message.ByteSize() != len(data):
        raise FormatError(
            f"Cannot write {path}: {syntax} would lose parts of the model. "
            "Use a name that ends in .onnx."
        )
    if syntax is Syntax.JSON:
        return json_format.MessageToJson(message, preserving_proto_field_name=True).encode()
    return text_format.MessageToString(message).encode()
