"""All that the rest of graphlab knows of a file format: its record, and what its reader returns."""

import shutil
import tempfile
import weakref
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from graphlab.backends.content import Content
from graphlab.backends.running.base import Call, Outputs, Runtime
from graphlab.backends.running.program import Engine, Program
from graphlab.core.graph import Graph
from graphlab.core.model import Model, ModelSource
from graphlab.core.pieces import Piece
from graphlab.core.roots import Root
from graphlab.support.errors import UsageError
from graphlab.support.notes import Note


@dataclass(frozen=True)
class Selection:
    """Which part of a file with several graphs or entry points the user wants."""

    tags: frozenset[str] | None = None
    signature: str | None = None
    saver: str | None = None

    def refuse_saver(self, content: Content) -> None:
        if self.saver is not None:
            text = "{label} has no Saver. Leave out {option:saver}."
            raise UsageError(Note("no_saver", text, label=content.label))


@dataclass(eq=False)
class Reading:
    graph: Graph
    source: ModelSource
    roots: list[Root]  # Those that the file names.
    warnings: list[str] = field(default_factory=list)
    name: str | None = None  # The default is the file's.


def read_exported(
    export: Callable[[Path], Path],
    read: Callable[[Content, Selection], Reading | None],
    selection: Selection,
    label: str,
) -> tuple[Content, Reading]:
    """Read a live object with its weights as they are now, from the file that `export` writes.

    It is given an empty folder, which lasts as long as the model.
    """
    folder = Path(tempfile.mkdtemp(prefix="graphlab-"))
    try:
        content = Content.of_file(export(folder))
        content.label = label
        reading = read(content, selection)
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    assert reading is not None
    weakref.finalize(reading.source, shutil.rmtree, folder, ignore_errors=True)
    content.path = reading.name = None
    return content, reading


class Job(NamedTuple):
    """Work for the child process. Jobs with the same `content` give the same answer."""

    content: bytes
    function: Callable[..., list[Outputs]]
    arguments: tuple[object, ...]


def _never(*_: object) -> bool:
    return False


def _nothing(*_: object) -> None:
    return None


@dataclass(frozen=True, kw_only=True)
class Format:
    """How a format's models are found, read and run. What is in one, its `Source` tells."""

    name: str  # As in `Model.format`.
    title: str
    suffixes: Sequence[str]
    """File endings that mean this format. No other is saved under them."""
    also_saves: Sequence[str] = ()
    """Endings that usually mean another kind of file, such as ".json"."""

    read: Callable[[Content, Selection], Reading | None]
    """Returns None for content of another format."""
    recognises: Callable[[Content], bool] = _never
    """A quick test. If content passes it, no other format is asked to read it."""
    open_path: Callable[[Path], Content | None] = _nothing
    """Opens a path that is not simply a file to read whole, such as a folder."""
    read_live: Callable[[Any, Selection], tuple[Content, Reading] | None] = _nothing
    """Reads an object of the format's own library, without importing that for any other."""
    looks_like_model: Callable[[Path], bool] = _never
    """Tells a model that has none of the `suffixes`, in a search of folders."""

    runtime: type[Runtime]
    program: Callable[[Runtime, Model, Sequence[Call], Engine, Path], Program]
    """Makes a model ready to be timed, with its files in the given folder."""
    constants_job: Callable[[Model, Piece, Call, Path], Job]
    """Describes the run of a piece without inputs. The path is free for a scratch file."""

    checked_providers: Callable[[Any], Sequence[Any] | None] | None = None
    """Checks `providers=`, where the runtime has any, and returns them for an `Engine`."""
    cpu_only_ops: Callable[[], Collection[str]] = frozenset
    """Lists the ops that have no GPU kernel, where those are known."""

    def prepare_timing(
        self, runtime: Runtime, model: Model, calls: Sequence[Call], engine: Engine
    ) -> Program:
        """The program lasts as long as the runtime's folder."""
        folder = Path(tempfile.mkdtemp(dir=runtime.settings.folder))
        return self.program(runtime, model, calls, engine, folder)
