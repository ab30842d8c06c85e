"""The finished rows of a sweep, one JSON line each, so that an interrupted sweep can resume."""

import json
from contextlib import suppress
from pathlib import Path

from graphlab.support.errors import FormatError
from graphlab.support.version import __version__
from graphlab.sweeping.jobs import Job, Row

_HEADER = b'{"format": "graphlab-sweep-journal", "version": 1}'


class Journal:
    """A row is reused only for the same file, unchanged, the same pipeline and the same release."""

    def __init__(self, path: Path | None) -> None:
        self._rows: dict[str, Row] = {}
        self._file = None
        if path is None:
            return
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            stored = path.read_bytes() if path.exists() else b""
            if stored and not stored.startswith(_HEADER):
                raise FormatError(f"{path} is not the journal of a sweep. Name another file.")
            self._file = path.open("ab", buffering=0)
        except OSError as error:
            raise FormatError(f"Cannot keep a journal in {path}: {error.strerror}.") from error
        if not stored:
            self._write(_HEADER)
        for line in stored.splitlines()[1:]:
            with suppress(ValueError, TypeError):  # The line that an interruption cut short.
                self._rows |= json.loads(line)

    def find(self, job: Job) -> Row | None:
        return self._rows.get(_key(job))

    def add(self, job: Job, row: Row) -> None:
        if row["status"] == "ok":  # An error may not come again, so it is tried anew.
            self._write(b"\n" + json.dumps({_key(job): row}).encode())

    def close(self) -> None:
        if self._file is not None:
            self._file.close()

    def _write(self, line: bytes) -> None:
        if self._file is not None:
            try:
                self._file.write(line)
            except OSError as error:
                raise FormatError(f"Cannot write {self._file.name}: {error.strerror}.") from error


def _key(job: Job) -> str:
    """The name is part of it because two functions, such as lambdas, can print alike."""
    work = map(repr, [*job.entries, job.options])
    return " ".join([__version__, str(job.location), job.stamp, job.name, *work])
