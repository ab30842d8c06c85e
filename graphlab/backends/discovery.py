"""Finding the models in folders."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from graphlab.backends.registry import FORMATS
from graphlab.support.errors import UsageError
from graphlab.support.files import user_path


def find_models(paths: Iterable[Path]) -> list[Path]:
    """Replace each folder that is no model itself by what in it is named like a model.

    What cannot be read is listed too, so that opening it gives the reason.
    """
    found = []
    for path in paths:
        inside = list(_search(user_path(path))) if _is_folder(user_path(path)) else [path]
        if not inside:
            raise UsageError(f"{path} has nothing that is named like a model. Name the files.")
        found += inside
    if not found:
        raise UsageError("No path was given. Name models, or folders that hold them.")
    return list(dict.fromkeys(found))


def _search(folder: Path) -> Iterator[Path]:
    try:
        entries = sorted(entry for entry in folder.iterdir() if not entry.name.startswith("."))
    except OSError:
        yield folder
        return
    if _is_model(folder):
        yield folder
        return
    for entry in entries:
        if not _is_folder(entry):
            if _is_model(entry):
                yield entry
        elif entry.resolve() not in {above.resolve() for above in entry.absolute().parents}:
            yield from _search(entry)  # Links are followed, but not in a circle.


def _is_folder(path: Path) -> bool:
    return os.path.isdir(path)  # noqa: PTH112 - Path.is_dir raises where it may not look.


def _is_model(path: Path) -> bool:
    name = "" if _is_folder(path) else path.name.lower().removesuffix(".gz")
    try:
        return any(
            name.endswith(tuple(each.suffixes)) or each.looks_like_model(path)
            for each in FORMATS.values()
        )
    except OSError:
        return True
