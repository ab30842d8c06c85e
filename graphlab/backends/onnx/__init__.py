"""ONNX models. Recognising one needs no extra; nearly all other modules import `onnx`."""

from graphlab.backends.content import Content
from graphlab.backends.onnx.recognition import Syntax, is_evident, syntax_of
from graphlab.backends.reading import Reading, Selection
from graphlab.support.errors import FormatError, MissingExtraError, UsageError, import_extra

__all__ = ["is_evident", "read"]


def read(content: Content, selection: Selection) -> Reading | None:
    """Return None if the content is not ONNX."""
    # Recognising a binary model copies it, so that is left for those that cannot be parsed.
    syntax = syntax_of(content) if content.is_text else Syntax.BINARY
    if syntax is None:
        return None
    try:
        import_extra("onnx", "onnx", f"{content.label} is an ONNX model. Opening it")
        from graphlab.backends.onnx.containers import parse
        from graphlab.backends.onnx.large_weights import split_off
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
    if selection != Selection():
        raise UsageError(
            f"{content.label} is an ONNX model, which has no tags or signatures. "
            "Choose its outputs with fetch=."
        )
    return read_model(content, message, raw_data, syntax)
