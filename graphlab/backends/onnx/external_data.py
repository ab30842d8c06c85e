"""Tensors whose bytes are in other files. They are read only to be copied on saving."""

import os
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from onnx import ModelProto, TensorProto

from graphlab.backends.onnx.payload import Payload
from graphlab.backends.onnx.protos import stored_tensors
from graphlab.backends.onnx.values import is_external, stored_bytes
from graphlab.backends.stamps import Stamp, stamp_of
from graphlab.support.errors import FormatError, listing

_CHUNK_BYTES = 16 << 20
_PAGE_BYTES = 4096  # Runtimes map large tensors into memory.
_SMALL_ALIGNMENT = 64


class Extent(NamedTuple):
    file: Path
    offset: int
    length: int


class _Unusable(Exception):
    """Its text completes the sentence "The external data of 'w' ..."."""


def survey(payload: Payload) -> tuple[dict[Path, Stamp | None], list[str]]:
    """Return the data files as they are now, and warnings of data that saving would refuse."""
    files: set[Path] = set()
    by_cause: dict[str, list[str]] = {}
    for tensor in filter(is_external, stored_tensors(payload.message)):
        try:
            files.add(_locate(tensor, payload.folder).file)
        except _Unusable as cause:
            by_cause.setdefault(str(cause), []).append(repr(tensor.name))
    return {file: stamp_of(file) for file in files}, [
        f"The external data of {listing(names, most=3)} {cause} "
        "The graph can be analysed, but not saved or run."
        for cause, names in list(by_cause.items())[:3]
    ]


def locate_all(
    message: ModelProto, payload: Payload, refusal: str
) -> list[tuple[TensorProto, Extent]]:
    """Find every external tensor's bytes, or raise an error that starts with `refusal`."""
    located = []
    for tensor in filter(is_external, stored_tensors(message)):
        try:
            located.append((tensor, _locate(tensor, payload.folder)))
        except _Unusable as cause:
            raise FormatError(f"{refusal}: the external data of {tensor.name!r} {cause}") from None
    require_unchanged({extent.file for _, extent in located}, payload, refusal)
    return located


def require_unchanged(files: set[Path], payload: Payload, refusal: str) -> None:
    for file in sorted(files):
        if payload.stamps.get(file) != stamp_of(file):
            raise FormatError(
                f"{refusal}: {file}, which holds external data, has changed since the model was "
                "loaded. Load the model again."
            )


def repoint(located: list[tuple[TensorProto, Extent]], location: str) -> dict[Extent, int]:
    """Make the tensors name one new file, and return where in it each extent belongs."""
    offsets: dict[Extent, int] = {}
    end = 0
    for tensor, extent in located:
        if extent not in offsets:
            alignment = _PAGE_BYTES if extent.length >= 16 * _PAGE_BYTES else _SMALL_ALIGNMENT
            offsets[extent] = end + -end % alignment
            end = offsets[extent] + extent.length
        del tensor.external_data[:]  # A checksum is of the old file, so it goes too.
        entries = {"location": location, "offset": offsets[extent], "length": extent.length}
        for key, value in entries.items():
            tensor.external_data.add(key=key, value=str(value))
    return offsets


def chunks(offsets: dict[Extent, int]) -> Iterator[bytes]:
    end = 0
    for extent, offset in offsets.items():
        yield bytes(offset - end)
        end = offset + extent.length
        with extent.file.open("rb") as file:
            file.seek(extent.offset)
            for start in range(0, extent.length, _CHUNK_BYTES):
                yield file.read(min(_CHUNK_BYTES, extent.length - start))


def _locate(tensor: TensorProto, folder: Path | None) -> Extent:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = entries.get("location")
    if not isinstance(location, str) or not location or "\0" in location:
        raise _Unusable("names no file. Export the model again.")
    outside = _Unusable(
        f"is in {location!r}, which leads outside the model's folder and is not followed. "
        "Put the data itself, not a link, in that folder, under a relative location."
    )
    spelled = PureWindowsPath(location)  # Knows both separators, and drives.
    if spelled.anchor or ".." in spelled.parts:
        raise outside
    if folder is None:
        raise _Unusable("is beside a file that graphlab was not given. Load the model by its path.")
    file = Path(os.path.realpath(folder / location))
    if not file.is_relative_to(os.path.realpath(folder)):
        raise outside
    if not os.path.isfile(file):  # noqa: PTH113 - Path.is_file raises for a name that is too long.
        raise _Unusable(
            f"is in {location!r}, which is missing. Copy it into {folder}, and load again."
        )
    size = file.stat().st_size
    try:
        offset = int(entries.get("offset", 0))
        length = int(entries.get("length") or stored_bytes(tensor) or size - offset)
    except ValueError:
        raise _Unusable("has an offset or length that is no number. Export it again.") from None
    if min(offset, length) < 0 or offset + length > size:
        raise _Unusable(f"reaches past the end of {location!r}. Copy that file again.")
    return Extent(file, offset, length)
