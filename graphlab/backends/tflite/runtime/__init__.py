"""LiteRT as a runtime. Only the child process imports its interpreter."""

from graphlab.backends.tflite.runtime.runtime import LiteRT

__all__ = ["LiteRT"]
