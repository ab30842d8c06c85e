"""The formats. Nothing else outside a format's folder imports from it."""

from graphlab.backends import onnx, tensorflow, tflite, torch
from graphlab.backends.format import Format
from graphlab.core.model import Model

# A record is a function, so that a child process can import a format's session without its reader.
_RECORDS = tensorflow.record(), tflite.record(), onnx.record(), torch.record()
FORMATS: dict[str, Format] = {each.name: each for each in _RECORDS}


def format_of(model: Model) -> Format:
    return FORMATS[model.format]
