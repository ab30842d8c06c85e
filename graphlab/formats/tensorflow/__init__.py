"""TensorFlow graphs, read and written without importing TensorFlow."""

from graphlab.formats.tensorflow.folders import content_of_folder
from graphlab.formats.tensorflow.in_memory import (
    roots_in_memory,
    serialize_object,
    serialize_tables,
)
from graphlab.formats.tensorflow.live_objects import concrete, owns_weights
from graphlab.formats.tensorflow.reader import read, read_live
from graphlab.formats.tensorflow.side_files import is_v1_checkpoint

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
