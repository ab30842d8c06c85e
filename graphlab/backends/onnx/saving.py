"""Writing an ONNX model, with its external data."""

import gzip
import os
from collections.abc import Callable
from copy import copy
from pathlib import Path

from onnx import GraphProto, ModelProto, TensorProto

from graphlab.backends.onnx import external_data
from graphlab.backends.onnx.containers import SYNTAX_OF_SUFFIX, Pieces, serialize, serialize_apart
from graphlab.backends.onnx.payload import Payload
from graphlab.backends.onnx.recognition import Syntax
from graphlab.backends.onnx.values import is_external
from graphlab.backends.onnx.wire import field_header
from graphlab.backends.onnx.writer import Interface, ModelWriter
from graphlab.support.errors import FormatError
from graphlab.support.files import staged_together, write_atomically, write_chunks


def save_message(
    write: Callable[[type[ModelWriter]], ModelProto], payload: Payload, syntax: Syntax, path: Path
) -> None:
    """Store the message that `write` makes with a writer. `syntax` serves unknown endings."""
    is_gzipped = path.suffix.lower() == ".gz"
    syntax = SYNTAX_OF_SUFFIX.get((Path(path.stem) if is_gzipped else path).suffix.lower(), syntax)
    apart: list[Pieces] = []
    is_one_file = syntax is Syntax.BINARY and not payload.stamps
    message = write(_setting_weights_apart(apart) if is_one_file else ModelWriter)

    def encoded() -> Pieces:
        data: Pieces = (
            serialize_apart(message, apart, path) if apart else [serialize(message, syntax, path)]
        )
        return [gzip.compress(b"".join(data), 6, mtime=0)] if is_gzipped else data

    folder, refusal = payload.folder, f"Cannot write {path}"
    located = external_data.locate_all(message, payload, refusal)
    # Beside its source the model shares the data, which other steps and files still point into.
    shares_data = not located or os.path.realpath(path.parent) == os.path.realpath(str(folder))
    data_path = Path(f"{path}.data")
    in_use = {extent.file for _, extent in located}
    for target in [path] if shares_data else [path, data_path]:
        if Path(os.path.realpath(target)) in payload.stamps:
            raise FormatError(
                f"Cannot write {target}: it holds the model's external data. Choose another name."
            )
    if shares_data:
        write_atomically(path, encoded())
        return
    offsets = external_data.repoint(located, data_path.name)
    with staged_together(path, data_path) as (draft, data_draft):
        write_chunks(draft, encoded())
        write_chunks(data_draft, external_data.chunks(offsets))
        external_data.require_unchanged(in_use, payload, refusal)  # Copying can take minutes.


def _setting_weights_apart(apart: list[Pieces]) -> type[ModelWriter]:
    """Return a writer that serializes the main graph's initializers one by one.

    Copying them into one message and serializing that would hold them three times more. Raw data
    that is still in the loaded file's bytes is written from there.
    """

    class Writer(ModelWriter):
        _main: GraphProto | None = None

        def _write_main(self, body: GraphProto, interface: Interface) -> None:
            self._main = body
            super()._write_main(body, interface)

        def _write_initializer(self, body: GraphProto, row: int, name: str) -> None:
            weight = self.payload.outline(self.graph, row) if body is self._main else None
            if not isinstance(weight, TensorProto) or is_external(weight):
                super()._write_initializer(body, row, name)
                return
            if weight.name != name:
                weight = copy(weight)
                weight.name = name
            pieces: Pieces = [weight.SerializeToString()]
            if (data := self.payload.data_apart(self.graph, row)) is not None:
                pieces += [field_header(TensorProto.RAW_DATA_FIELD_NUMBER, len(data)), data]
            apart.append(pieces)

    return Writer
