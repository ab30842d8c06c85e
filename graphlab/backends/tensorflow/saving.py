"""Writing a TensorFlow model as a GraphDef, a MetaGraph or a SavedModel."""

import gzip
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from google.protobuf import text_format

from graphlab.backends.protobuf import field_header
from graphlab.backends.tensorflow.containers import SAVED_MODEL_FILES
from graphlab.backends.tensorflow.document import (
    ASSET_FOLDERS,
    KERAS_METADATA,
    SIDE_PARTS,
    STALE_ONCE_CHANGED,
    VARIABLES,
    Document,
    copy_content,
)
from graphlab.backends.tensorflow.endpoints import restore_endpoints, write_empty_checkpoint
from graphlab.backends.tensorflow.graph_writer import (
    GraphWriter,
    restate_interface,
    with_stale_shapes_marked,
)
from graphlab.backends.tensorflow.meta_writer import declare_init_op, declare_interface, repair
from graphlab.backends.tensorflow.node_columns import batches, byte_sizes
from graphlab.backends.tensorflow.payload import GraphPayload
from graphlab.backends.tensorflow.schema import Message, full, shell
from graphlab.core.columns import Ids, system_allocator
from graphlab.core.graph import Graph
from graphlab.core.model import Model
from graphlab.core.roots import USER
from graphlab.support.errors import FormatError, LimitError
from graphlab.support.files import staged, without_gz, write_atomically, write_chunks
from graphlab.support.limits import MAX_PROTOBUF_BYTES

_KIND_OF_SUFFIX = {".pb": "GraphDef", ".pbtxt": "GraphDef", ".meta": "MetaGraph", "": "SavedModel"}
_VARINT_STEPS = 128 ** np.arange(1, 6)  # From each of these on, a length takes a byte more.
_NODE_FIELD = 1  # Of a GraphDef.


@dataclass(frozen=True)
class _Stream:
    """A serialized message whose nodes are framed a batch at a time, to avoid whole copies."""

    before: bytes
    nodes: list[bytes]
    sizes: Ids
    after: bytes

    def __iter__(self) -> Iterator[bytes]:
        yield self.before
        for batch in batches(self.sizes):
            nodes = self.nodes[batch]
            if len(nodes) == 1:  # It may be huge, and serializing would copy it twice.
                yield from (field_header(_NODE_FIELD, len(nodes[0])), nodes[0])
            else:
                yield shell("GraphDef")(node=nodes).SerializeToString()
        yield self.after

    def size(self) -> int:
        varint_bytes = _VARINT_STEPS.searchsorted(self.sizes, "right") + 1
        framed = int((1 + varint_bytes + self.sizes).sum())  # A tag is one byte.
        return len(self.before) + framed + len(self.after)

    def as_field_two(self, before: Message, after: Message) -> "_Stream":
        """That is MetaGraphDef.graph_def, and SavedModel.meta_graphs."""
        head = before.SerializeToString(deterministic=True) + field_header(2, self.size())
        tail = after.SerializeToString(deterministic=True)
        return replace(self, before=head + self.before, after=self.after + tail)


def container_at(path: Path, document: Document) -> str:
    """Return the kind of document that a name asks for."""
    suffix = without_gz(path).suffix.lower()
    return "SavedModel" if path.is_dir() else _KIND_OF_SUFFIX.get(suffix, document.kind)


@system_allocator()
def save_model(
    model: Model, document: Document, payload: GraphPayload, original: Graph, path: Path
) -> None:
    is_gzipped = path.suffix.lower() == ".gz"
    suffix, kind = without_gz(path).suffix.lower(), container_at(path, document)
    if document.kind == "SavedModel" and path.name in SAVED_MODEL_FILES:
        raise FormatError(
            f"Cannot write {path}: a .pb name gets a bare GraphDef, which no loader expects under "
            f"this name. To write a SavedModel, name its folder: {path.parent}"
        )

    meta, is_changed = document.meta, model.graph is not original
    model = with_stale_shapes_marked(model, payload) if is_changed else model
    writer = GraphWriter(model.graph, payload, original)
    writer.write_library(meta.graph_def.library)
    nodes, has_new_objects = writer.main_nodes(), False
    if kind != "GraphDef":
        if is_changed:
            repair(meta, model, original, document.signature)
            restate_interface(meta, model)
        has_user_roots = is_changed and (model.root_table["source"] == USER).any()
        if has_user_roots or (kind != document.kind and not meta.signature_def):
            declare_interface(meta, model, document.meta)
        if kind == "SavedModel" != document.kind and not meta.meta_info_def.tags:
            meta.meta_info_def.tags.append("serve")
        is_as_read = kind == document.kind and not is_changed
        if kind == "SavedModel" and not (is_as_read or meta.HasField("object_graph_def")):
            nodes += declare_init_op(meta, model)
            if document.kind == "SavedModel" and not document.has_siblings:
                objects = document.meta.object_graph_def
                nodes = restore_endpoints(meta, objects, model, original, writer, nodes)
                has_new_objects = meta.HasField("object_graph_def")
    rest = meta.graph_def.SerializeToString(deterministic=True)
    stream = _Stream(b"", nodes, byte_sizes(nodes), rest)
    if kind != "GraphDef":
        stream = _in_meta_graph(stream, meta)
    if kind == "SavedModel":
        stream = _in_saved_model(stream, document)
    if stream.size() > MAX_PROTOBUF_BYTES:
        raise LimitError(
            f"Cannot write {path}: it would be past the 2 GiB limit of a protobuf message."
        )

    if kind == "SavedModel":
        _write_folder(path, stream, document, meta, is_changed, has_new_objects)
        return
    as_text = suffix == ".pbtxt" or (suffix not in _KIND_OF_SUFFIX and document.is_text)
    chunks = [_text(stream, kind, path)] if as_text else stream
    write_atomically(
        path, (gzip.compress(chunk, 6, mtime=0) for chunk in chunks) if is_gzipped else chunks
    )


def _in_meta_graph(graph_def: _Stream, meta: Message) -> _Stream:
    before, after = type(meta)(), type(meta)()
    after.CopyFrom(meta)
    after.ClearField("graph_def")
    if meta.HasField("meta_info_def"):
        before.meta_info_def.CopyFrom(meta.meta_info_def)
        after.ClearField("meta_info_def")
    return graph_def.as_field_two(before, after)


def _in_saved_model(meta: _Stream, document: Document) -> _Stream:
    before, after = shell("SavedModel")(saved_model_schema_version=1), shell("SavedModel")()
    if document.kind == "SavedModel":
        before.CopyFrom(document.message)
        after.meta_graphs.extend(before.meta_graphs[document.index + 1 :])
        del before.meta_graphs[document.index :]
    return meta.as_field_two(before, after)


def _text(stream: _Stream, kind: str, path: Path) -> bytes:
    message = full("GraphDef" if kind == "GraphDef" else "MetaGraphDef").FromString(
        b"".join(stream)
    )
    size = message.ByteSize()
    message.DiscardUnknownFields()
    if message.ByteSize() != size:
        raise FormatError(
            f"Cannot write {path}: the model has fields that graphlab does not know, and text "
            "would lose them. Save it in the binary format."
        )
    return str(
        text_format.MessageToString(message, descriptor_pool=message.DESCRIPTOR.file.pool)
    ).encode()


def _write_folder(
    path: Path,
    stream: _Stream,
    document: Document,
    meta: Message,
    is_changed: bool,
    has_new_objects: bool,
) -> None:
    if path.is_file():
        raise FormatError(
            f"Cannot write a SavedModel folder at {path}: it is a file. Choose another name."
        )
    present = {entry.name for entry in path.iterdir()} if path.is_dir() else set()
    if present and present.isdisjoint(SAVED_MODEL_FILES):
        raise FormatError(
            f"Cannot write a SavedModel to {path}: the folder holds other files. Name a new "
            "folder, or a file that ends in .pb, .pbtxt or .meta."
        )
    parts = list(ASSET_FOLDERS)
    has_old_objects = meta.HasField("object_graph_def") and not has_new_objects
    if has_old_objects:
        parts.append(KERAS_METADATA)
    if not is_changed:
        parts += STALE_ONCE_CHANGED
    if meta.HasField("saver_def") or has_old_objects or document.has_siblings:
        parts.append(VARIABLES)
    side_files, refusal = document.side_files, f"Cannot write {path}"
    side_files.require_unchanged(parts, refusal)
    with staged(path) as draft:
        draft.mkdir()
        write_chunks(draft / "saved_model.pb", stream)
        side_files.copy(parts, draft)
        if has_new_objects:
            write_empty_checkpoint(draft)
        side_files.require_unchanged(parts, refusal)  # Training may have gone on meanwhile.
        for name in present.difference(SAVED_MODEL_FILES, SIDE_PARTS):  # The user's own files stay.
            copy_content(path / name, draft / name)
