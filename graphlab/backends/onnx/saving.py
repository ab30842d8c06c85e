"""Writing an ONNX model, with its external data."""

import gzip
import os
from collections.abc import Callable
from copy import copy
from itertools import count
from pathlib import Path

from onnx import GraphProto, ModelProto, TensorProto

from graphlab.backends.onnx import external_data
from graphlab.backends.onnx.containers import SYNTAX_OF_SUFFIX, Pieces, serialize, serialize_apart
from graphlab.backends.onnx.payload import Payload
from graphlab.backends.onnx.recognition import Syntax
from graphlab.backends.onnx.values import is_external
from graphlab.backends.onnx.writer import Interface, ModelWriter
from graphlab.backends.protobuf import field_header
from graphlab.support.errors import FormatError
from graphlab.support.files import staged_together, write_atomically, write_chunks


def save_message(
    write: Callable[[type[ModelWriter]], ModelProto], payload: Payload, syntax: Syntax, path: Path
) -> None:
    """Store the message that `write` makes with a writer. `syntax` serves unknown endings."""
    is_gzipped = path.suffix.lower() == ".gz"
    syntax = SYNTAX_OF_SUFFIX.get((Path(path.stem) if is_gzipped else path).suffix.lower(), syntax)
    apart: list[Pieces] = []
    is_one_file = syntax is Syntax.BINARY and not payload.external.stamps
    message = write(_setting_weights_apart(apart) if is_one_file else ModelWriter)

    def encoded() -> Pieces:
        data: Pieces = (
            serialize_apart(message, apart, path) if apart else [serialize(message, syntax, path)]
        )
        return [gzip.compress(b"".join(data), 6, mtime=0)] if is_gzipped else data

    external, refusal = payload.external, f"Cannot write {path}"
    located = external.locate_all(message, refusal)
    if _is_among(path, external):
        raise FormatError(f"{refusal}: it holds the model's external data. Choose another name.")
    # Beside its source the model shares the data, which other steps and files still point into.
    is_beside = os.path.realpath(path.parent) == os.path.realpath(str(external.folder))
    if not located or (is_beside and external.is_as_loaded(located)):
        write_atomically(path, encoded())
        return
    data_path = Path(f"{path}.data")
    if _is_among(data_path, external):
        numbered = (Path(f"{path}.{number}.data") for number in count(2))
        data_path = next(name for name in numbered if not os.path.lexists(name))
    offsets = external_data.repoint(located, data_path.name)
    with staged_together(path, data_path) as (draft, data_draft):
        write_chunks(draft, encoded())
        write_chunks(data_draft, external_data.chunks(offsets))
        external.require_unchanged(located, refusal)  # Copying can take minutes.


def _is_among(path: Path, external: external_data.ExternalData) -> bool:
    return Path(os.path.realpath(path)) in external.stamps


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
