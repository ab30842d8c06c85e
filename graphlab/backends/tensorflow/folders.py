"""Which file a folder stands for: a SavedModel's, a checkpoint's, or a log's."""

import re
from pathlib import Path

from graphlab.backends.content import Content
from graphlab.backends.tensorflow.document import is_v1_checkpoint
from graphlab.backends.tensorflow.events import is_event_file, last_graph
from graphlab.support.errors import FormatError, listing

SAVED_MODEL_FILES = (
    "saved_model.pb",
    "saved_model.pbtxt",
    "saved_model.pb.gz",
    "saved_model.pbtxt.gz",
)
_RUN_DEPTH = 3


def looks_like_model(path: Path) -> bool:
    if path.is_dir():
        return any(entry.name.lower() in SAVED_MODEL_FILES for entry in path.iterdir())
    return bool(re.search(r"\.(pb|pbtxt)(\.gz)?$|tfevents", path.name, re.IGNORECASE))


def open_path(path: Path) -> Content | None:
    if path.is_dir():
        return _open_folder(path)
    meta = Path(f"{path}.meta")  # A checkpoint is known by its prefix, which in V1 is its file.
    if meta.is_file() and (not path.exists() or is_v1_checkpoint(path)):
        return Content.of_file(meta)
    return None


def _open_folder(folder: Path) -> Content:
    entries = {entry.name.lower(): entry for entry in folder.iterdir()}
    for name in SAVED_MODEL_FILES:
        if name in entries:
            return Content.of_file(entries[name])

    logs = [
        path
        for depth in range(_RUN_DEPTH)
        for path in folder.glob("*/" * depth + "*tfevents*")
        if path.is_file()
    ]
    candidates = _latest_first(logs) + _latest_first(list(folder.glob("*.meta")))
    for path in candidates:
        content = Content.of_file(path)
        if path.suffix == ".meta" or (
            is_event_file(content.data) and last_graph(content.data).message
        ):
            choice = f"Opened {path.relative_to(folder)}, the latest graph in {folder.name}."
            if len(candidates) > 1:
                content.warnings = [f"{choice} Name a file to open another."]
            return content

    inside = sorted(str(path.parent) for path in folder.glob("*/saved_model.pb*"))
    remedy = f"Did you mean {listing(inside, most=3)}?" if inside else "Name the model's file."
    raise FormatError(
        f"{folder} has no saved_model.pb, no .meta file and no event file with a graph. {remedy}"
    )


def _latest_first(paths: list[Path]) -> list[Path]:
    """Sort by the time or step in the name, since copying a folder loses the files' times."""

    def number(path: Path) -> int:
        found = re.search(r"tfevents\.([0-9]+)|-([0-9]+)\.meta$", path.name)
        return int(found[1] or found[2]) if found else -1

    return sorted(paths, key=lambda path: (number(path), path), reverse=True)
