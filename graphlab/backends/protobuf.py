"""What protobuf's library does with too much memory: long text, and fields left in their bytes."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

from google.protobuf import text_format
from google.protobuf.wrappers_pb2 import UInt64Value

# The library's tokenizer takes about 400 bytes of memory for each escape in a string literal, which
# is 10 GB for a weight of 30 MB. Adjacent literals mean the same as one, so long ones are cut up.
_MOST_ESCAPES = 4096
_COMMENT_OR_LITERAL = re.compile(r"""#.*|"(?:[^"\\]++|\\.)*+"?|'(?:[^'\\]++|\\.)*+'?""")
_PIECE = re.compile(rf"(?:[^\\]*+\\.?){{1,{_MOST_ESCAPES}}}[^\\]*+")
_VARINT, _LENGTH_DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}  # By wire type.


def parse_text(text: str, message: Any) -> Any:
    try:
        return _parse(map(str.lstrip, text.split("\n")), message)  # Indentation costs a tenth.
    except text_format.ParseError:
        return _parse(text.split("\n"), type(message)())  # Fails again, with the true column.


def _parse(lines: Iterable[str], message: Any) -> Any:
    lines = (
        _COMMENT_OR_LITERAL.sub(_in_pieces, line) if len(line) > _MOST_ESCAPES else line
        for line in lines
    )
    pool = message.DESCRIPTOR.file.pool
    return text_format.ParseLines(lines, message, descriptor_pool=pool)  # type: ignore[attr-defined]


def _in_pieces(match: re.Match[str]) -> str:
    token, quote = match[0], match[0][0]
    if quote == "#" or token.count("\\") <= _MOST_ESCAPES:
        return token
    return f"{quote} {quote}".join(_PIECE.findall(token))


class WireField(NamedTuple):
    number: int
    start: int  # Of its tag.
    end: int
    content: memoryview


def delimited_fields(message: memoryview, among_first: int) -> Iterator[WireField]:
    """Yield the strings and nested messages, up to any damage, which the parser will report."""
    return filter(None, islice(_fields(message), among_first))


def _fields(message: memoryview) -> Iterator[WireField | None]:
    end = 0
    while end < len(message):
        start = end
        tag, end = read_varint(message, end)
        if (kind := tag & 7) == _LENGTH_DELIMITED:
            length, first = read_varint(message, end)
            if (end := first + length) <= len(message):
                yield WireField(tag >> 3, start, end, message[first:end])
        elif kind == _VARINT or kind in _FIXED_BYTES:
            end = read_varint(message, end)[1] if kind == _VARINT else end + _FIXED_BYTES[kind]
            yield None
        else:
            return


def read_varint(message: bytes | memoryview, start: int) -> tuple[int, int]:
    """Return a number and where it ends, which for a damaged one is past the message."""
    value = 0
    for index, byte in enumerate(message[start : start + 10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, start + index + 1
    return 0, len(message) + 1


def field_header(number: int, length: int) -> bytes:
    """Return what precedes the content of a string or nested message."""
    return varint(number << 3 | _LENGTH_DELIMITED) + varint(length)


def varint(number: int) -> bytes:
    return UInt64Value(value=number).SerializeToString()[1:] or b"\0"
