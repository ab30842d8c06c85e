"""Counts, sizes and long names, as people read them."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from os.path import commonprefix


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def signed(change: int) -> str:
    return f"{change:+,}".replace("-", "\N{MINUS SIGN}") if change else "0"


def percent(part: int, whole: int) -> str:
    """Give a share, without rounding some to none or most to all."""
    if 0 < part < whole and not 0.005 < part / whole < 0.995:
        return "under 1%" if 2 * part < whole else "over 99%"
    return f"{part / max(whole, 1):.0%}"


def byte_size(size: int | None) -> str:
    if size is None:
        return "unknown"
    for unit, scale in (("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if size >= scale:
            return f"{size / scale:,.1f} {unit}"
    return f"{size} B"


def shorten(name: str, most: int) -> str:
    """Cut the middle out of a long name. Its end says most about a node."""
    head = most // 3
    return name if len(name) <= most else f"{name[:head]}…{name[head + 1 - most :]}"


def shorten_apart(names: Sequence[str], most: int) -> list[str]:
    """Shorten names. Those that would then look alike show the part where they begin to differ."""
    alike = defaultdict(set)
    for name in names:
        alike[shorten(name, most)].add(name)
    labels = {}
    for label, group in alike.items():
        start = max(len(_shared_start(group)) - most // 3, 0)
        for name in group:
            rest = "…" * bool(start) + name[start:]
            part = rest if len(rest) <= most else f"{rest[: most - 1]}…"
            labels[name] = label if len(group) == 1 else part
    return [labels[name] for name in names]


def shared_scope(paths: Iterable[str]) -> str:
    """Return the name scope or folder that all paths are in, with its last slash."""
    start = _shared_start(paths)
    return start[: start.rfind("/") + 1]


def _shared_start(texts: Iterable[str]) -> str:
    return commonprefix(list(texts))  # noqa: RUF071 - it is meant to compare characters.
