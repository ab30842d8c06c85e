"""Counts, sizes and long names, as people read them."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from os.path import commonprefix

_WORD = re.compile(r"[^/_]+[/_]*|[/_]+")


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
    """Shorten names, and keep of each the words that tell it from the others."""
    words = {name: _WORD.findall(name) for name in names}
    users = Counter(word for found in words.values() for word in set(found))
    labels = {name: _rarest_words(found, users, most) for name, found in words.items()}
    alike = defaultdict(list)
    for name, label in labels.items():
        alike[label].append(name)
    for group in alike.values():
        if len(group) > 1:
            labels |= _where_they_differ(group, most)
    return [labels[name] for name in names]


def _rarest_words(words: list[str], users: Counter[str], most: int) -> str:
    """Widen the rarest word of a name, to the right and then to the left, as far as fits."""
    if len(name := "".join(words)) <= most:
        return name
    start = min(reversed(range(len(words))), key=lambda at: users[words[at]])
    stop = start + 1

    def label(start: int, stop: int) -> str:
        kept = "".join(words[start:stop])
        return ("…" if start else "") + (f"{kept.rstrip('/_')}…" if stop < len(words) else kept)

    while stop < len(words) and len(label(start, stop + 1)) <= most:
        stop += 1
    while start and len(label(start - 1, stop)) <= most:
        start -= 1
    return shorten(label(start, stop), most)


def _where_they_differ(names: list[str], most: int) -> dict[str, str]:
    """Show where names begin to differ, and number those that still look alike."""
    start = max(len(_shared_start(names)) - most // 3, 0)
    labels = {name: shorten(f"…{name[start:]}" if start else name, most) for name in names}
    if len(set(labels.values())) == len(names):
        return labels
    marks = {name: f" #{number}" for number, name in enumerate(names, 1)}
    return {name: shorten(labels[name], most - len(mark)) + mark for name, mark in marks.items()}


def shared_scope(paths: Iterable[str]) -> str:
    """Return the name scope or folder that all paths are in, with its last slash."""
    start = _shared_start(paths)
    return start[: start.rfind("/") + 1]


def _shared_start(texts: Iterable[str]) -> str:
    return commonprefix(list(texts))  # noqa: RUF071 - it is meant to compare characters.
