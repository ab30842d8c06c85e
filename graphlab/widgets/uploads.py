"""Uploaded models are kept as files, so that replay code and reports can name them."""

import hashlib
import os
from dataclasses import replace
from pathlib import Path

from graphlab.backends.loading import load
from graphlab.core.model import Model
from graphlab.support.errors import GraphlabError
from graphlab.support.files import write_atomically

_FOLDER = Path("graphlab-uploads")


def open_upload(name: str, content: bytes) -> Model:
    """Store a model in a folder named for its content, where it can replace no other."""
    path = _FOLDER / hashlib.sha256(content).hexdigest()[:12] / Path(name).name
    write_atomically(path, [content])
    try:
        return replace(load(path), name=path.name)
    except GraphlabError as error:
        path.unlink()
        if not any(path.parent.iterdir()):
            os.removedirs(path.parent)
        raise type(error)(str(error).replace(str(path), path.name)) from error
