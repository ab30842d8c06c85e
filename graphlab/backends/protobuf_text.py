"""Protobuf's text format, for files with weights in them."""

import re
from collections.abc import Iterable
from typing import Any

from google.protobuf import text_format

# The library's tokenizer takes about 400 bytes of memory for each escape in a string literal, which
# is 10 GB for a weight of 30 MB. Adjacent literals mean the same as one, so long ones are cut up.
_MOST_ESCAPES = 4096
_COMMENT_OR_LITERAL = re.compile(r"""#.*|"(?:[^"\\]++|\\.)*+"?|'(?:[^'\\]++|\\.)*+'?""")
_PIECE = re.compile(rf"(?:[^\\]*+\\.?){{1,{_MOST_ESCAPES}}}[^\\]*+")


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
