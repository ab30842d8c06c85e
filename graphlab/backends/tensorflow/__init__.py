"""TensorFlow graphs, read and written without importing TensorFlow."""

from graphlab.backends.tensorflow.folders import content_of_folder
from graphlab.backends.tensorflow.in_memory import (
    roots_in_memory,
    serialize_object,
    serialize_tables,
)
from graphlab.backends.tensorflow.live_objects import concrete, owns_weights
from graphlab.backends.tensorflow.reader import read, read_live
from graphlab.backends.tensorflow.side_files import is_v1_checkpoint

__all__ = [
    "concrete",
    "content_of_folder",
    "is_v1_checkpoint",
    "owns_weights",
    "read",
    "read_live",
    "roots_in_memory",
    "serialize_object",
    "serialize_tables",
]
