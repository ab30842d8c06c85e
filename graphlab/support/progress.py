"""Showing that slow work goes on, in a terminal or a notebook's cell, and nowhere else.

Work says what it is doing with `showing`, and may be part of other work. One line shows all that
is under way, as in "verify: starting TensorFlow", once the whole has taken `DELAY_SECONDS`.
"""

import shutil
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, repeat
from typing import Any, TypeAlias

from graphlab.support.terminal import printable_line

DELAY_SECONDS = 2.0
_TICK_SECONDS = 0.25
_BAR_CELLS = 20

Advance: TypeAlias = Callable[[float], object]
"""Takes the share of the work that is done."""


@dataclass(eq=False)
class _Work:
    doing: str
    share: float | None = None
    line: "_Line | None" = None


_under_way: list[_Work] = []  # The outermost first.


@contextmanager
def showing(doing: str, shown: bool | Advance = True) -> Iterator[Advance]:
    """Mark a block, or as a decorator a function, as work that may be slow.

    The outermost work decides whether anything is `shown`. A function there is told the share.
    """
    work = _Work(doing)
    _under_way.append(work)
    try:
        if _under_way[0] is work and shown and not callable(shown) and (screen := _screen()):
            work.line = _Line(screen)
        yield shown if callable(shown) else lambda share: setattr(work, "share", share)
    finally:
        if work.line:
            work.line.clear()
        _under_way.remove(work)


def clear_progress() -> None:
    """Take the line away for good, to print results in its place."""
    for work in _under_way[:1]:
        if work.line:
            work.line.clear()


class _Line:
    """Drawn by a thread, so that its clock also runs while the work waits for a runtime."""

    def __init__(self, show: Callable[[str], object]) -> None:
        self._show, self._started, self._is_over = show, time.monotonic(), threading.Event()
        self._thread = threading.Thread(target=self._draw, daemon=True)
        self._thread.start()

    def clear(self) -> None:
        self._is_over.set()
        self._thread.join()

    def _draw(self) -> None:
        if self._is_over.wait(DELAY_SECONDS):
            return
        self._show(self._text())
        while not self._is_over.wait(_TICK_SECONDS):
            self._show(self._text())
        self._show("")

    def _text(self) -> str:
        works = list(_under_way)
        text = printable_line(": ".join(dict.fromkeys(work.doing for work in works)))
        if shares := [min(work.share, 1) for work in works if work.share is not None]:
            text = f"[{'#' * round(shares[0] * _BAR_CELLS):.<{_BAR_CELLS}}] {shares[0]:.0%} {text}"
        return f"{time.monotonic() - self._started:.0f} s {text}"


def _screen() -> Callable[[str], object] | None:
    """Return what shows a line in place of the last one, if somebody would see it."""
    ipython = sys.modules.get("IPython")
    if ipython and hasattr(shell := ipython.get_ipython(), "kernel"):
        # A widget's gesture has no output to show it in. The explorer has messages of its own.
        is_cell = shell.get_parent().get("msg_type") == "execute_request"
        return _in_cell(ipython.display.DisplayHandle()) if is_cell else None
    return _in_terminal if sys.stderr and sys.stderr.isatty() else None


def _in_cell(output: Any) -> Callable[[str], object]:
    ways = chain([output.display], repeat(output.update))
    return lambda text: next(ways)({"text/plain": text}, raw=True)


def _in_terminal(text: str) -> None:
    fitting = text[: shutil.get_terminal_size().columns - 1]  # A line that wraps cannot be erased.
    print(f"\r\x1b[K{fitting}", end="", file=sys.stderr, flush=True)
