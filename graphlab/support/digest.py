"""A file's SHA-256, computed when it is first needed."""

import hashlib
from collections.abc import Callable


class Digest:
    """Holds the bytes until it has hashed them, or a function that hashes a file on disk."""

    def __init__(self, data: bytes | Callable[[], str]) -> None:
        self._known: bytes | Callable[[], str] | str = data

    def hex(self) -> str:
        if not isinstance(known := self._known, str):
            known = self._known = known() if callable(known) else hashlib.sha256(known).hexdigest()
        return known
