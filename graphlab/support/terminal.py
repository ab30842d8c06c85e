"""What reaches the user's terminal: text from a model, and other libraries' logs."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

_CONTROL_CHARACTER = re.compile(
    r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
)


def printable(text: str) -> str:
    """Spell out the characters that a terminal would obey instead of show."""
    return _CONTROL_CHARACTER.sub(lambda found: ascii(found[0])[1:-1], text)


def printable_line(text: str) -> str:
    """Also spell out line breaks, so that a name cannot pass for a line of output."""
    return printable(text).replace("\n", r"\n")


def printable_lines(lines: Iterable[str]) -> str:
    return "\n".join(map(printable_line, lines))


@contextmanager
def muted_stderr() -> Iterator[None]:
    """Drop what native code logs, which no Python setting reaches."""
    with Path(os.devnull).open("wb") as nowhere, os.fdopen(os.dup(2), "wb") as original:
        os.dup2(nowhere.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(original.fileno(), 2)
