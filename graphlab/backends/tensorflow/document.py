"""What surrounds the nodes in a TensorFlow file."""

import glob
import hashlib
import os
import re
import shutil
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from graphlab.backends.content import TABLE_MAGIC
from graphlab.backends.tensorflow.schema import Message, shell
from graphlab.support.errors import FormatError, listing

ASSET_FOLDERS = ("assets", "assets.extra")
STALE_ONCE_CHANGED = ("fingerprint.pb", "debug")
KERAS_METADATA = "keras_metadata.pb"
VARIABLES = "variables"
SIDE_PARTS = (*ASSET_FOLDERS, *STALE_ONCE_CHANGED, KERAS_METADATA, VARIABLES)

_SHARD = re.compile(r"-[\d?]{5}-of-(\d{5})$")
_MOST_HASHED_BYTES = 4 << 20  # A larger file is known by its size and time, so loading stays fast.


# The files that belong to a graph's file, as they were when it was read.


def find_checkpoint(prefix: Path) -> Path | None:
    """Return the name under which TensorFlow reads the checkpoint with this prefix, if it exists.

    That is the prefix itself, except for a sharded V1 checkpoint, which goes by a pattern.
    """
    if Path(f"{prefix}.index").is_file() or is_v1_checkpoint(prefix):
        return prefix
    for shard in sorted(prefix.parent.glob(f"{glob.escape(prefix.name)}-00000-of-?????")):
        if is_v1_checkpoint(shard):
            return Path(f"{prefix}-?????{shard.name[-len('-of-00001') :]}")
    return None


def is_v1_checkpoint(path: Path) -> bool:
    if not (path.is_file() and os.access(path, os.R_OK)):
        return False
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - len(TABLE_MAGIC), 0))
        return file.read() == TABLE_MAGIC


def checkpoint_prefix(path: Path) -> Path:
    """Accept a checkpoint's file or a SavedModel's folder for its prefix."""
    path = path.absolute()  # So that TensorFlow cannot take the name for a URL.
    if path.suffix in (".index", ".meta") or path.suffix.startswith(".data-"):
        path = path.with_suffix("")
    elif (path / VARIABLES).is_dir():
        path = path / VARIABLES / VARIABLES
    else:
        path = path.with_name(_SHARD.sub("", path.name))
    return find_checkpoint(path) or path


class SideFiles:
    """A checkpoint, and a SavedModel's assets and metadata, by their names inside a SavedModel."""

    def __init__(self, folder: Path | None = None, prefix: Path | None = None) -> None:
        self.checkpoint = find_checkpoint(prefix) if prefix else None
        self._files = dict(_checkpoint_files(self.checkpoint)) if self.checkpoint else {}
        if folder is not None:
            parts = [part for part in SIDE_PARTS if part != VARIABLES]
            self._files |= {
                file.relative_to(folder): file
                for part in parts
                for file in _files_in(folder / part)
            }
        self._fingerprints = {name: _fingerprint(file) for name, file in self._files.items()}

    def has(self, name: Path) -> bool:
        return name in self._files

    @property
    def fits_saved_model(self) -> bool:
        """Whether there is a checkpoint that a SavedModel's loader can read."""
        is_v2 = self.is_whole and self.has(Path(VARIABLES, "variables.index"))
        return is_v2 or self.has(Path(VARIABLES, VARIABLES))

    @property
    def is_whole(self) -> bool:
        """Whether there is a checkpoint, with as many shards as their names say."""
        names = [name.name for name in self._of([VARIABLES])]
        totals = Counter(int(shard[1]) for shard in map(_SHARD.search, names) if shard)
        return VARIABLES in names or any(total == found for total, found in totals.items())

    def require_unchanged(self, parts: Iterable[str], refusal: str) -> None:
        altered = [
            f"{file} {'has changed' if file.exists() else 'is gone'}"
            for name, file in self._of(parts).items()
            if _fingerprint(file) != self._fingerprints[name]
        ]
        if altered:
            raise FormatError(
                f"{refusal}: since the model was loaded, {listing(altered, most=3)}. "
                "Put the files back, or load the model again."
            )

    def copy(self, parts: Iterable[str], folder: Path) -> None:
        for name, file in self._of(parts).items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            copy_content(file, folder / name)

    def _of(self, parts: Iterable[str]) -> dict[Path, Path]:
        wanted = set(parts)
        return {name: file for name, file in self._files.items() if name.parts[0] in wanted}


def copy_content(source: Path, target: Path) -> None:
    """Copy without permissions: those of a read-only source would make the copy hard to delete."""
    if source.is_file():
        shutil.copyfile(source, target)
        times = source.stat()  # Kept, so that a save over the source does not count as a change.
        os.utime(target, ns=(times.st_atime_ns, times.st_mtime_ns))
    elif source.is_dir():
        target.mkdir()
        for entry in source.iterdir():
            copy_content(entry, target / entry.name)


def _checkpoint_files(checkpoint: Path) -> Iterator[tuple[Path, Path]]:
    stem = _SHARD.sub("", checkpoint.name)
    if Path(f"{checkpoint}.index").is_file():
        endings = [".index", ".data-*-of-*"]
    else:
        endings = [checkpoint.name.removeprefix(stem)]
    for ending in endings:
        for file in sorted(checkpoint.parent.glob(glob.escape(stem) + ending)):
            suffix = file.name.removeprefix(stem)
            # The only shard of a V1 checkpoint is a whole one, which loaders find by the prefix.
            yield Path(VARIABLES, VARIABLES + suffix.removeprefix("-00000-of-00001")), file


def _files_in(path: Path) -> list[Path]:
    walk = os.walk(path, followlinks=True)
    found = [path, *(Path(folder, name) for folder, _, names in walk for name in names)]
    return [file for file in found if file.is_file()]


def _fingerprint(file: Path) -> object:
    try:
        status = file.stat()
        if status.st_size > _MOST_HASHED_BYTES:
            return status.st_size, status.st_mtime_ns
        return hashlib.sha256(file.read_bytes()).digest()
    except OSError:
        return None


# The file itself.


@dataclass(frozen=True, eq=False)
class Document:
    message: Message  # A shell GraphDef, MetaGraphDef or SavedModel, less the opened graph's nodes.
    index: int  # Which MetaGraph of a SavedModel was opened.
    path: Path | None
    is_text: bool
    signature: str | None  # The one that the user chose.
    side_files: SideFiles = field(default_factory=SideFiles)
    saver: str | None = None  # The one that the user chose.
    is_scratch: bool = False  # The file was written from a live object, and goes with the model.

    @property
    def kind(self) -> str:
        """One of "GraphDef", "MetaGraph" and "SavedModel"."""
        return str(self.message.DESCRIPTOR.name).replace("MetaGraphDef", "MetaGraph")

    @property
    def is_graph_def(self) -> bool:
        return self.kind == "GraphDef"

    @property
    def has_siblings(self) -> bool:
        """Whether a SavedModel has other MetaGraphs than the opened one."""
        return self.kind == "SavedModel" and len(self.message.meta_graphs) > 1

    @property
    def meta(self) -> Message:
        """Return a copy of the opened MetaGraph. A bare GraphDef gets an empty one around it."""
        meta = shell("MetaGraphDef")()
        if self.is_graph_def:
            meta.graph_def.CopyFrom(self.message)
        else:
            is_saved_model = self.kind == "SavedModel"
            meta.CopyFrom(self.message.meta_graphs[self.index] if is_saved_model else self.message)
        return meta

    @property
    def folder(self) -> Path | None:
        """The SavedModel's folder, with its variables and assets."""
        return self.path.parent if self.path and self.kind == "SavedModel" else None

    @property
    def checkpoint(self) -> Path | None:
        """The prefix of the checkpoint that belongs to the file, if it was there on loading."""
        return self.side_files.checkpoint


def side_files_of(path: Path | None, message_name: str) -> SideFiles:
    if path is None or message_name == "GraphDef":
        return SideFiles()
    if message_name == "SavedModel":
        return SideFiles(path.parent, path.parent / VARIABLES / VARIABLES)
    return SideFiles(prefix=path.with_name(path.name.removesuffix(".gz")).with_suffix(""))
