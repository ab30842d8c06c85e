"""What a format's reader hands back."""

import shutil
import tempfile
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from graphlab.backends.content import Content
from graphlab.core.graph import Graph
from graphlab.core.model import ModelSource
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
