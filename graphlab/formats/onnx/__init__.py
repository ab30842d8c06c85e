"""ONNX models. Recognising one needs no extra; all other modules here import `onnx`."""

from graphlab.formats.content import Content
from graphlab.formats.onnx.recognition import syntax_of
from graphlab.formats.reading import Reading, Selection
from graphlab.support.errors import UsageError, import_extra

__all__ = ["read", "recognises"]


def recognises(content: Content) -> bool:
    return syntax_of(content) is not None


def read(content: Content, selection: Selection) -> Reading:
    import_extra("onnx", "onnx", f"{content.label} is an ONNX model. Opening it")
    from graphlab.formats.onnx.reader import read_model

    if selection != Selection():
        raise UsageError(
            f"{content.label} is an ONNX model, which has no tags or signatures. "
            "Choose its outputs with fetch=."
        )
    return read_model(content)
