"""The formats. Nothing else outside a format's folder imports from it."""

from graphlab.backends import onnx, tensorflow, tflite, torch
from graphlab.backends.format import Format
from graphlab.core.model import Model

FORMATS: dict[str, Format] = {
    each.name: each
    for each in (
        tensorflow.FORMAT,
        tflite.FORMAT,
        onnx.FORMAT,
        torch.FORMAT,
    )
}


def format_of(model: Model) -> Format:
    return FORMATS[model.format]
