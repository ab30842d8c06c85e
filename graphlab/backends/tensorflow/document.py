"""What surrounds the nodes in a TensorFlow file."""

from dataclasses import dataclass, field
from pathlib import Path

from graphlab.backends.tensorflow.schema import Message, shell
from graphlab.backends.tensorflow.side_files import VARIABLES, SideFiles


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
