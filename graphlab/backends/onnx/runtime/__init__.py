"""ONNX Runtime as a runtime. Only the child process imports it."""

from graphlab.backends.onnx.runtime.runtime import OnnxRuntime

__all__ = ["OnnxRuntime"]
