"""ONNX Runtime as a runtime. Only the child process imports it."""

from graphlab.backends.onnx.runtime.runtime import OnnxRunner

__all__ = ["OnnxRunner"]
