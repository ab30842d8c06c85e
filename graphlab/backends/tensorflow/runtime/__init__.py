"""TensorFlow as a runtime. Only the child process imports it."""

from graphlab.backends.tensorflow.runtime.runtime import TensorFlow

__all__ = ["TensorFlow"]
