"""TFLite flatbuffers. LiteRT's schema is imported only once such a file is recognised."""

from graphlab.backends.tflite.reader import read, recognises

__all__ = ["read", "recognises"]
