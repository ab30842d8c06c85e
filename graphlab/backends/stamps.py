"""Telling whether a file beside a model is still the one that was there on loading."""

from pathlib import Path
from typing import NamedTuple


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
