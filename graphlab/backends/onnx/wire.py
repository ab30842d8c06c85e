"""Finding the fields of a protobuf message in its bytes, without copying them."""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from google.protobuf.wrappers_pb2 import UInt64Value

_VARINT, _LENGTH_DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}  # By wire type.


class Field(NamedTuple):
    number: int
    start: int  # Of its tag.
    end: int
    content: memoryview


def delimited_fields(message: memoryview, among_first: int) -> Iterator[Field]:
    """Yield the strings and nested messages, up to any damage, which the parser will report."""
    return filter(None, islice(_fields(message), among_first))


def _fields(message: memoryview) -> Iterator[Field | None]:
    end = 0
    while end < len(message):
        start = end
        tag, end = _varint(message, end)
        if (kind := tag & 7) == _LENGTH_DELIMITED:
            length, first = _varint(message, end)
            if (end := first + length) <= len(message):
                yield Field(tag >> 3, start, end, message[first:end])
        elif kind == _VARINT or kind in _FIXED_BYTES:
            end = _varint(message, end)[1] if kind == _VARINT else end + _FIXED_BYTES[kind]
            yield None
        else:
            return


def _varint(message: memoryview, start: int) -> tuple[int, int]:
    """Return a number and where it ends, which for a damaged one is past the message."""
    value = 0
    for index, byte in enumerate(message[start : start + 10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, start + index + 1
    return 0, len(message) + 1


def field_header(number: int, length: int) -> bytes:
    """Return what precedes the content of a string or nested message whose number is below 16."""
    varint = UInt64Value(value=length).SerializeToString()[1:] or b"\0"
    return bytes([number << 3 | _LENGTH_DELIMITED]) + varint
