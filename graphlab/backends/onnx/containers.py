"""Between a ModelProto and its files, in their binary and text forms."""

import gzip
import os
import re
from collections.abc import Callable
from copy import copy
from itertools import count
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from google.protobuf import json_format, text_format
from google.protobuf.message import DecodeError, EncodeError
from onnx import GraphProto, ModelProto, TensorProto

from graphlab.backends.content import Content
from graphlab.backends.onnx import external_data
from graphlab.backends.onnx.opening import MOST_MODEL_FIELDS, Syntax
from graphlab.backends.onnx.payload import OnnxPayload
from graphlab.backends.onnx.protos import MAX_BODY_DEPTH
from graphlab.backends.onnx.values import is_external, is_raw
from graphlab.backends.onnx.writer import Interface, ModelWriter
from graphlab.backends.protobuf import WireField, delimited_fields, field_header, parse_text
from graphlab.support.errors import FormatError, LimitError
from graphlab.support.files import staged_together, without_gz, write_atomically, write_chunks
from graphlab.support.limits import MAX_NESTING, MAX_PROTOBUF_BYTES

Pieces = list[bytes | memoryview]  # To be written one after another.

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
_LEAST_BYTES = 1 << 14
_MOST_TENSOR_FIELDS = 100
_BYTES_A_FIELD = 1 << 12  # Stepping over a field takes about as long as copying this many.
_MOST_LEFT = 1 / 4  # Of the file. What is parsed is in memory twice, since the file stays too.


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


# Leaving large initializers' values in the file's bytes, which the parser would copy.


class SplitModel(NamedTuple):
    rest: bytes  # The model, in which some initializers of the main graph lack their raw data.
    raw_data: dict[int, memoryview]  # By the initializer's position.


def split_off(data: bytes) -> SplitModel:
    """Take the large weights out of a binary model, if they are most of it."""
    model, whole = memoryview(data), SplitModel(data, {})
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
    return SplitModel(_replaced(model, [(graph, hollow)]), raw_data)


def _numbered(message: memoryview, number: int, among_first: int) -> list[WireField]:
    return [field for field in delimited_fields(message, among_first) if field.number == number]


def _parts(tensor: WireField) -> tuple[bytes, memoryview] | None:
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


def _replaced(message: memoryview, contents: list[tuple[WireField, bytes]]) -> bytes:
    pieces: list[bytes | memoryview] = []
    end = 0
    for field, content in contents:
        pieces += [message[end : field.start], field_header(field.number, len(content)), content]
        end = field.end
    return b"".join([*pieces, message[end:]])


# Saving a model, with its external data.


def save_message(
    write: Callable[[type[ModelWriter]], ModelProto],
    payload: OnnxPayload,
    syntax: Syntax,
    path: Path,
) -> None:
    """Store the message that `write` makes with a writer. `syntax` serves unknown endings."""
    is_gzipped = path.suffix.lower() == ".gz"
    syntax = SYNTAX_OF_SUFFIX.get(without_gz(path).suffix.lower(), syntax)
    apart: list[Pieces] = []
    is_one_file = syntax is Syntax.BINARY and not payload.external.stamps
    message = write(_setting_weights_apart(apart) if is_one_file else ModelWriter)

    def encoded() -> Pieces:
        data: Pieces = (
            serialize_apart(message, apart, path) if apart else [serialize(message, syntax, path)]
        )
        return [gzip.compress(b"".join(data), 6, mtime=0)] if is_gzipped else data

    external, refusal = payload.external, f"Cannot write {path}"
    located = external.locate_all(message, refusal)
    if _is_among(path, external):
        raise FormatError(f"{refusal}: it holds the model's external data. Choose another name.")
    # Beside its source the model shares the data, which other steps and files still point into.
    is_beside = os.path.realpath(path.parent) == os.path.realpath(str(external.folder))
    if not located or (is_beside and external.is_as_loaded(located)):
        write_atomically(path, encoded())
        return
    data_path = Path(f"{path}.data")
    if _is_among(data_path, external):
        numbered = (Path(f"{path}.{number}.data") for number in count(2))
        data_path = next(name for name in numbered if not os.path.lexists(name))
    offsets = external_data.repoint(located, data_path.name)
    with staged_together(path, data_path) as (draft, data_draft):
        write_chunks(draft, encoded())
        write_chunks(data_draft, external_data.chunks(offsets))
        external.require_unchanged(located, refusal)  # Copying can take minutes.


def _is_among(path: Path, external: external_data.ExternalData) -> bool:
    return Path(os.path.realpath(path)) in external.stamps


def _setting_weights_apart(apart: list[Pieces]) -> type[ModelWriter]:
    """Return a writer that serializes the main graph's initializers one by one.

    Copying them into one message and serializing that would hold them three times more. Raw data
    that is still in the loaded file's bytes is written from there.
    """

    class Writer(ModelWriter):
        _main: GraphProto | None = None

        def _write_main(self, body: GraphProto, interface: Interface) -> None:
            self._main = body
            super()._write_main(body, interface)

        def _write_initializer(self, body: GraphProto, row: int, name: str) -> None:
            weight = self.payload.outline(self.graph, row) if body is self._main else None
            if not isinstance(weight, TensorProto) or is_external(weight):
                super()._write_initializer(body, row, name)
                return
            if weight.name != name:
                weight = copy(weight)
                weight.name = name
            pieces: Pieces = [weight.SerializeToString()]
            if (data := self.payload.data_apart(self.graph, row)) is not None:
                pieces += [field_header(TensorProto.RAW_DATA_FIELD_NUMBER, len(data)), data]
            apart.append(pieces)

    return Writer
