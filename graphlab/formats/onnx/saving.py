"""Writing an ONNX model, with its external data."""

import gzip
import os
from pathlib import Path

from onnx import ModelProto

from graphlab.formats.onnx import external_data
from graphlab.formats.onnx.containers import SYNTAX_OF_SUFFIX, serialize
from graphlab.formats.onnx.payload import Payload
from graphlab.formats.onnx.recognition import Syntax
from graphlab.support.errors import FormatError
from graphlab.support.files import staged_together, write_atomically, write_chunks


def save_message(message: ModelProto, payload: Payload, syntax: Syntax, path: Path) -> None:
    """Write a message made from the payload. `syntax` serves unknown endings."""
    is_gzipped = path.suffix.lower() == ".gz"
    syntax = SYNTAX_OF_SUFFIX.get((Path(path.stem) if is_gzipped else path).suffix.lower(), syntax)

    def encoded() -> list[bytes]:
        data = serialize(message, syntax, path)
        return [gzip.compress(data, 6, mtime=0) if is_gzipped else data]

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
