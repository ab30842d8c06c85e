"""Recognising and opening an ONNX file, an onnx-ir model, or the result of `torch.onnx.export`."""

import re
from enum import StrEnum
from functools import cache
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from graphlab.backends.content import Content
from graphlab.backends.format import Reading, Selection, read_exported
from graphlab.backends.protobuf import delimited_fields
from graphlab.support.errors import FormatError, MissingExtraError, UsageError, import_extra
from graphlab.support.limits import MAX_PROTOBUF_BYTES
from graphlab.support.notes import Note

_MOST_INLINE_BYTES = MAX_PROTOBUF_BYTES * 3 // 4  # The rest is room for the nodes.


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


def read(content: Content, selection: Selection) -> Reading | None:
    """Return None if the content is not ONNX."""
    # Recognising a binary model copies it, so that is left for those that cannot be parsed.
    syntax = syntax_of(content) if content.is_text else Syntax.BINARY
    if syntax is None:
        return None
    try:
        import_extra("onnx", "onnx", f"{content.label} is an ONNX model. Opening it")
        from graphlab.backends.onnx.containers import parse, split_off
        from graphlab.backends.onnx.external_data import ExternalData
        from graphlab.backends.onnx.reader import read_graph
        from graphlab.backends.onnx.source import OnnxSource

        rest, raw_data = split_off(content.data) if syntax is Syntax.BINARY else (content.data, {})
        if not raw_data:
            content.start_hashing()
        message = parse(Content(rest, content.label, content.path), syntax)
        del rest
    except (FormatError, MissingExtraError):
        if syntax_of(content) is None:
            return None
        raise
    if syntax is Syntax.BINARY and message.ir_version <= 0:
        return None
    selection.refuse_saver(content)
    if selection != Selection():
        text = (
            "{label} is an ONNX model, which has no tags or signatures. "
            "Choose its outputs with {option:fetch}."
        )
        raise UsageError(Note("no_signatures", text, label=content.label))
    content.release()
    external = ExternalData(content.path and content.path.absolute().parent)
    source = OnnxSource(read_graph(message, raw_data, content.label, external), syntax)
    return Reading(source.original, source, source.stored_roots, external.survey(message))


def read_live(source: Any, selection: Selection) -> tuple[Content, Reading] | None:
    model = source.model if hasattr(type(source), "model_proto") else source
    if not (hasattr(model, "opset_imports") and hasattr(model, "graphs")):
        return None
    label = f"The {type(source).__name__}"
    return read_exported(
        lambda folder: _export(model, folder / "model.onnx", label), read, selection, label
    )


def _export(model: Any, path: Path, label: str) -> Path:
    ir = import_extra("onnx_ir", "onnx", "Loading a live model")
    weights = {
        name: value.const_value
        for graph in model.graphs()
        for name, value in graph.initializers.items()
    }
    if lacking := [name for name, weight in weights.items() if weight is None]:
        raise UsageError(f"{label} has no value for the weight {lacking[0]!r}. Give it one.")
    is_large = sum(weight.nbytes for weight in weights.values()) > _MOST_INLINE_BYTES
    is_external = any(isinstance(weight, ir.ExternalTensor) for weight in weights.values())
    try:
        ir.save(model, path, external_data="weights.data" if is_large or is_external else None)
    except Exception as error:  # A lazy weight runs the user's code, which may raise anything.
        raise UsageError(f"{label} cannot be serialized: {error}") from error
    return path
