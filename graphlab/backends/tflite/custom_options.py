"""What custom ops name inside their options: subgraphs, and bytes elsewhere in the file."""

import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from graphlab.backends.tensorflow.schema import Message, full
from graphlab.core.types import Array
from graphlab.support.errors import FormatError, import_extra

DISPATCH = "DISPATCH_OP"
"""The op that runs bytecode which was compiled for an NPU."""

_UNREADABLE = (DecodeError, struct.error, LookupError, TypeError, ValueError, OverflowError)


def flex_functions(options: Array) -> set[str]:
    """Return the subgraphs that a Flex op names. Its options are an op's name and a NodeDef."""
    with suppress(*_UNREADABLE):
        node = full("NodeDef").FromString(bytes(_root(options).AsVector[1].AsStringBytes))
        return set(_functions_in(node))
    return set()


def _functions_in(owner: Message) -> Iterator[str]:
    for value in owner.attr.values():
        for function in [value.func] if value.HasField("func") else value.list.func:
            yield function.name
            yield from _functions_in(function)


def bytecode_range(options: Array) -> tuple[int, int]:
    """Return the offset and size of a dispatch op's bytecode, or zeros if it names none."""
    with suppress(*_UNREADABLE):
        entries = _root(options).AsMap
        offset, size = entries["bytecode_offset"].AsInt, entries["bytecode_size"].AsInt
        if offset > 0 and size > 0:
            return offset, size
    return 0, 0


def with_bytecode_at(options: Array, offset: int) -> Array:
    """Return options of the same size, so that moving the bytecode moves nothing else."""
    data = bytearray(options)
    if not _flexbuffers().GetRoot(data).AsMap["bytecode_offset"].MutateInt(offset):
        raise FormatError(
            f"The options of a {DISPATCH} have no room for its bytecode's new offset, {offset:,}. "
            "Optimize the model before it is compiled for the NPU."
        )
    return np.frombuffer(data, np.uint8)


def _root(options: Array) -> Any:
    return _flexbuffers().GetRoot(options.tobytes())


def _flexbuffers() -> Any:
    return import_extra("flatbuffers.flexbuffers", "tflite", "Opening a TFLite model")
