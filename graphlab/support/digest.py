"""A file's SHA-256, computed when it is first needed."""

import hashlib


class Digest:
    """Holds the bytes until it has hashed them."""

    def __init__(self, data: bytes) -> None:
        self._known: bytes | str = data

    def hex(self) -> str:
        if isinstance(known := self._known, bytes):
            known = self._known = hashlib.sha256(known).hexdigest()
        return known
