"""Opening an ONNX file, an onnx-ir model, or the result of `torch.onnx.export`, which holds one."""

from pathlib import Path
from typing import Any

from graphlab.backends.content import Content
from graphlab.backends.format import Reading, Selection, read_exported
from graphlab.backends.onnx.recognition import Syntax, syntax_of
from graphlab.support.errors import FormatError, MissingExtraError, UsageError, import_extra
from graphlab.support.limits import MAX_PROTOBUF_BYTES
from graphlab.support.notes import Note

_MOST_INLINE_BYTES = MAX_PROTOBUF_BYTES * 3 // 4  # The rest is room for the nodes.


def read(content: Content, selection: Selection) -> Reading | None:
    """Return None if the content is not ONNX."""
    # Recognising a binary model copies it, so that is left for those that cannot be parsed.
    syntax = syntax_of(content) if content.is_text else Syntax.BINARY
    if syntax is None:
        return None
    try:
        import_extra("onnx", "onnx", f"{content.label} is an ONNX model. Opening it")
        from graphlab.backends.onnx.containers import parse, split_off
        from graphlab.backends.onnx.reader import read_model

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
    return read_model(content, message, raw_data, syntax)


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
