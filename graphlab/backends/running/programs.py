"""Making the `Program` of a model, whatever its format."""

import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from graphlab.backends.onnx.runtime.program import OnnxProgram
from graphlab.backends.running.base import Call, Runtime
from graphlab.backends.running.program import Engine, Program
from graphlab.backends.tensorflow.runtime.program import TensorFlowProgram
from graphlab.backends.tflite.runtime.program import LiteRTProgram
from graphlab.core.model import Model

_PROGRAMS: dict[str, Callable[..., Program]] = {
    "tensorflow": TensorFlowProgram,
    "tflite": LiteRTProgram,
    "onnx": OnnxProgram,
}


def program_of(runtime: Runtime, model: Model, calls: Sequence[Call], engine: Engine) -> Program:
    """The program lasts as long as the runtime's folder."""
    folder = Path(tempfile.mkdtemp(dir=runtime.settings.folder))
    return _PROGRAMS[model.format](runtime, model, calls, engine, folder)
