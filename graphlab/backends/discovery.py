"""Finding the models in folders."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from graphlab.backends.tensorflow.folders import SAVED_MODEL_FILES
from graphlab.backends.tflite.schema import IDENTIFIER
from graphlab.support.errors import UsageError
from graphlab.support.files import user_path

_MODEL_NAME = re.compile(
    r"\.(pb|pbtxt|meta|tflite|lite|onnx|onnxtxt|textproto|txtpb)(\.gz)?$|tfevents", re.IGNORECASE
)


def find_models(paths: Iterable[Path]) -> list[Path]:
    """Replace each folder that is no SavedModel by what in it is named like a model.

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
    if any(entry.name.lower() in SAVED_MODEL_FILES for entry in entries):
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


def _is_model(file: Path) -> bool:
    if file.suffix.lower() != ".bin":
        return bool(_MODEL_NAME.search(file.name))
    try:  # Some TFLite models have this ending, but most such files are bare weights.
        if not file.is_file():
            return False
        with file.open("rb") as opened:
            return opened.read(8)[4:] == IDENTIFIER
    except OSError:
        return True
