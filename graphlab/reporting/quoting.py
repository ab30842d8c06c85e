"""Names and lists in sentences. Names stand between backticks, as in Markdown."""

from collections.abc import Sequence

from graphlab.support.terminal import printable
from graphlab.support.wording import shorten


def code(name: str, most: int = 120) -> str:
    """Quote a name so that nothing in it can end the quotation, or the line."""
    line = " ".join(shorten(name, most).replace("`", "'").split())
    return f"`{printable(line) or ' '}`"


def joined(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))
