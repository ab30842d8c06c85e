"""Making the `Program` of a model, whatever its format."""

import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from graphlab.core.model import Model
from graphlab.runtimes.base import Call, Runtime
from graphlab.runtimes.litert.program import LiteRTProgram
from graphlab.runtimes.onnx.program import OnnxProgram
from graphlab.runtimes.program import Engine, Program
from graphlab.runtimes.tensorflow.program import TensorFlowProgram

_PROGRAMS: dict[str, Callable[..., Program]] = {
    "tensorflow": TensorFlowProgram,
    "tflite": LiteRTProgram,
    "onnx": OnnxProgram,
}


def program_of(runtime: Runtime, model: Model, calls: Sequence[Call], engine: Engine) -> Program:
    """The program lasts as long as the runtime's folder."""
    folder = Path(tempfile.mkdtemp(dir=runtime.settings.folder))
    return _PROGRAMS[model.format](runtime, model, calls, engine, folder)
