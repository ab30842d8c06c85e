"""Files on disk: writing them atomically, and telling whether one is still the same."""

import ctypes
import errno
import hashlib
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from graphlab.support.errors import FormatError, UsageError

_AT_FDCWD, _RENAME_EXCHANGE = -100, 2  # From Linux's headers.
_LONGEST_NAME = 255


class _Move(NamedTuple):
    draft: Path
    target: Path
    aside: Path  # Outside the draft's scratch folder, so that no clean-up deletes an only copy.


def user_path(path: str | os.PathLike[str]) -> Path:
    """Expand `~`. Path.expanduser would raise for a file that is called `~draft.pb`."""
    if not isinstance(path, str | os.PathLike):
        raise UsageError(f"A path is needed here, not a {type(path).__name__}.")
    if "\0" in os.fspath(path):
        raise UsageError(f"{os.fspath(path)!r:.200} is no path: it has a null character.")
    expanded = Path(os.path.expanduser(path))  # noqa: PTH111
    if any(len(os.fsencode(part)) > _LONGEST_NAME for part in expanded.parts):
        raise FormatError(f"A name in {path} is too long: the limit is {_LONGEST_NAME} bytes.")
    return expanded


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """Yield a scratch path, and move the file or folder made there to `path` on success."""
    with staged_together(path) as (draft,):
        yield draft


@contextmanager
def staged_together(path: Path, *companions: Path) -> Iterator[list[Path]]:
    """Stage a file with others that it refers to. All of them are replaced, or none."""
    try:
        with ExitStack() as stack:
            moves = [_prepare(each, stack) for each in (path, *companions)]
            yield [move.draft for move in moves]
            for draft, target, _ in moves:
                _settle(draft, target)
            draft, target, _ = moves[0]
            if not (companions or (draft.is_dir() and target.is_dir())):
                draft.replace(target)
            elif companions or not _exchange(draft, target):
                _move_in_steps(moves)
    except OSError as error:
        raise FormatError(
            f"Cannot write {path}: {error.strerror or error}. Nothing there was changed."
        ) from error


def write_atomically(path: Path, chunks: Iterable[bytes | memoryview]) -> None:
    with staged(path) as draft:
        write_chunks(draft, chunks)


def write_chunks(path: Path, chunks: Iterable[bytes | memoryview]) -> None:
    with path.open("wb") as file:
        file.writelines(chunks)


def require_ending(path: Path, *endings: str) -> str:
    """Return the ending that chooses an output's format, in lower case."""
    if path.suffix.lower() not in endings:
        raise FormatError(f"Cannot write {path}: end its name in {' or '.join(endings)}.")
    return path.suffix.lower()


def without_gz(path: Path) -> Path:
    """Return the path whose ending tells what a file holds, be that compressed or not."""
    return path.with_suffix("") if path.suffix.lower() == ".gz" else path


def bundled(folder: str) -> Path:
    """Return a folder of data: inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).parent.parent
    return (package / "_bundled" if (package / "_bundled").is_dir() else package.parent) / folder


def _prepare(path: Path, stack: ExitStack) -> _Move:
    target = Path(os.path.realpath(path))  # Writes through a symbolic link, as a plain write would.
    if target.exists() and not (target.is_file() or target.is_dir()):
        raise FormatError(f"Cannot write {path}: it is a device or pipe. Name a file.")
    target.parent.mkdir(parents=True, exist_ok=True)
    scratch = stack.enter_context(
        tempfile.TemporaryDirectory(prefix=".graphlab-", dir=target.parent)
    )
    return _Move(Path(scratch, target.name), target, Path(f"{scratch}-earlier"))


def _settle(draft: Path, target: Path) -> None:
    """Flush the draft, since a full disk may show only then, and give it the target's mode."""
    if target.is_dir() and not draft.is_dir():
        raise OSError(errno.EISDIR, f"{target.name} is a folder, and this is a file")
    for file in filter(Path.is_file, [draft, *draft.rglob("*")]):
        with file.open("rb+") as opened:
            os.fsync(opened.fileno())
    if target.exists():
        shutil.copymode(target, draft)


def _exchange(first: Path, second: Path) -> bool:
    """Swap two folders in one step, if the system can. A rename cannot replace a full folder."""
    rename = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    ends = (_AT_FDCWD, bytes(first), _AT_FDCWD, bytes(second))
    return rename is not None and rename(*ends, _RENAME_EXCHANGE) == 0


def _move_in_steps(moves: list[_Move]) -> None:
    """The first target leaves first and arrives last, so it never sees the wrong companions."""
    try:
        for _, target, aside in moves:
            if target.exists():
                target.replace(aside)
        for draft, target, _ in reversed(moves):
            draft.replace(target)
    finally:
        is_done = not moves[0].draft.exists()
        for draft, target, aside in reversed(moves):
            if not (is_done or draft.exists()):
                target.replace(draft)
            if aside.exists():
                aside.replace(draft if is_done else target)


# Telling whether a file beside a model is still the one that was there on loading.


class Stamp(NamedTuple):
    """What the file system says about a file. A hash would mean reading all weights on loading."""

    size: int
    modified: int
    inode: int


def stamp_of(file: Path) -> Stamp | None:
    """Return None if there is no such file."""
    try:
        status = file.stat()
    except (OSError, ValueError):
        return None
    return Stamp(status.st_size, status.st_mtime_ns, status.st_ino)


# A file's SHA-256, computed when it is first needed.


class Digest:
    """Holds the bytes until it has hashed them, or a function that hashes a file on disk."""

    def __init__(self, data: bytes | Callable[[], str]) -> None:
        self._known: bytes | Callable[[], str] | str = data

    def hex(self) -> str:
        if not isinstance(known := self._known, str):
            known = self._known = known() if callable(known) else hashlib.sha256(known).hexdigest()
        return known
