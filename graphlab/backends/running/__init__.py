"""The real runtimes, which execute models and run their own passes in a child process."""

from graphlab.backends.onnx.runtime import OnnxRuntime
from graphlab.backends.running.base import Runtime
from graphlab.backends.tensorflow.runtime import TensorFlow
from graphlab.backends.tflite.runtime import LiteRT

RUNTIMES: dict[str, type[Runtime]] = {
    "tensorflow": TensorFlow,
    "tflite": LiteRT,
    "onnx": OnnxRuntime,
}
"""By `Model.format`."""
