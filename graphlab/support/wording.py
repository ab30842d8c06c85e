"""Counts, sizes, times and long names, as people read them."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import accumulate, chain
from os.path import commonprefix

_ROUNDS = 3  # Each tells names apart by one more place where they differ.
_WORD = re.compile(r"[^/_]+[/_]*|[/_]+")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def signed(change: int) -> str:
    return f"{change:+,}".replace("-", "\N{MINUS SIGN}") if change else "0"


def percent(part: int, whole: int, *, under: str = "under ", over: str = "over ") -> str:
    """Give a share, without rounding some to none or most to all."""
    if 0 < part < whole and not 0.005 < part / whole < 0.995:
        return f"{under}1%" if 2 * part < whole else f"{over}99%"
    return f"{part / max(whole, 1):.0%}"


def byte_size(size: int | None) -> str:
    if size is None:
        return "unknown"
    for unit, scale in (("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if size >= scale:
            return f"{size / scale:,.1f} {unit}"
    return f"{size} B"


def short_count(count: float | None) -> str:
    if count is None:
        return "unknown"
    for unit, scale in (("T", 10**12), ("G", 10**9), ("M", 10**6), ("k", 10**3)):
        if count >= scale:
            return f"{count / scale:,.1f} {unit}"
    return f"{count:.0f}"


def coverage(share: float) -> str:
    """Give a share that is neither none nor all."""
    return f"{min(max(share, 0.01), 0.99):.0%}"


def time_unit(seconds: float) -> tuple[str, float]:
    units = (("s", 1.0), ("ms", 1e-3))
    return next((unit for unit in units if seconds >= unit[1]), ("\N{MICRO SIGN}s", 1e-6))


def duration(seconds: float) -> str:
    unit, scale = time_unit(seconds)
    value = seconds / scale
    return f"{value:,.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}"


def time_change(before: float, after: float) -> str:
    """Say how two times differ, also where their rounded figures look alike."""
    if math.isclose(before, after):
        return "the same"
    word = "shorter" if after < before else "longer"
    if not before:
        return word
    share = abs(after - before) / before
    return f"under 1% {word}" if share < 0.01 else f"{share:,.0%} {word}"


def shorten(name: str, most: int) -> str:
    """Cut the middle out of a long name. Its end says most about a node."""
    head = most // 3
    return name if len(name) <= most else f"{name[:head]}…{name[head + 1 - most :]}"


def shorten_apart(names: Sequence[str], most: int) -> list[str]:
    """Shorten names, and keep of each the words that tell it from the others.

    Any that still look alike show where they begin to differ, or as a last resort get a number.
    """
    words = {name: _WORD.findall(name) for name in names}
    users = Counter(word for found in words.values() for word in set(found))
    labels = {name: _rarest_words(found, users, most) for name, found in words.items()}
    for _ in range(_ROUNDS):
        for group in _alike(labels):
            start = max(len(_shared_start(group)) - most // 3, 0)
            labels |= {name: _from(name, start, most) for name in group}
    for number, name in enumerate(chain.from_iterable(_alike(labels)), 1):
        labels[name] = f"{shorten(labels[name], most - len(str(number)) - 2)} #{number}"
    return [labels[name] for name in names]


def _alike(labels: dict[str, str]) -> list[list[str]]:
    """Group the names that share a label."""
    groups = defaultdict(list)
    for name, label in labels.items():
        groups[label].append(name)
    return [group for group in groups.values() if len(group) > 1]


def _rarest_words(words: list[str], users: Counter[str], most: int) -> str:
    """Keep a name's end, or if that would lose its rarest word, the part from that word on."""
    if len(name := "".join(words)) <= most:
        return name
    rarest = min(reversed(range(len(words))), key=lambda at: users[words[at]])
    starts = list(accumulate(map(len, words), initial=0))
    if len(name) - starts[rarest] < most:
        start = next(start for start in starts if len(name) - start < most)
        return f"…{name[start:]}"
    # Words before it, such as `block_` before `3`, get up to half of the room that it leaves.
    lead = (most - len(words[rarest])) // 2
    start = next(start for start in starts if start >= starts[rarest] - max(lead, 0))
    if rarest == len(words) - 1:
        return shorten(f"…{name[start:]}" if start else name, most)
    return _from(name, start, most)


def _from(name: str, start: int, most: int) -> str:
    rest = f"…{name[start:]}" if start else name
    return rest if len(rest) <= most else f"{rest[: most - 1]}…"


def without_tracing_prefix(name: str) -> str:
    """Drop the start that TensorFlow gives the name of every traced function."""
    return re.sub(r"^__inference_+(?=.)", "", name)


def shared_scope(paths: Iterable[str]) -> str:
    """Return the name scope or folder that all paths are in, with its last slash."""
    start = _shared_start(paths)
    return start[: start.rfind("/") + 1]


def _shared_start(texts: Iterable[str]) -> str:
    return commonprefix(list(texts))  # noqa: RUF071 - it is meant to compare characters.
