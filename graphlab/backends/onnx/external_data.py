"""Tensors whose bytes are in other files. Each is read when it is needed, and then let go."""

import math
import os
import secrets
import shutil
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

import numpy as np
from onnx import ModelProto, TensorProto

from graphlab.backends.onnx.protos import stored_tensors
from graphlab.backends.onnx.values import DTYPE_CODES, is_external, is_raw, stored_bytes
from graphlab.core.types import Array
from graphlab.support.errors import FormatError, listing
from graphlab.support.files import Stamp, stamp_of, write_chunks

_CHUNK_BYTES = 16 << 20
_PAGE_BYTES = 4096  # Runtimes map large tensors into memory.
_SMALL_ALIGNMENT = 64
_LEAST_LENT_BYTES = 128 << 10
_SIZE_TYPES = (TensorProto.INT32, TensorProto.INT64)
_MOST_INNER_BYTES = 1024  # As in ONNX's own writer. Shape inference reads no external tensor.


class ExternalBytes(NamedTuple):
    file: Path
    offset: int
    length: int

    def chunks(self) -> Iterator[bytes]:
        with self.file.open("rb") as file:
            file.seek(self.offset)
            for start in range(0, self.length, _CHUNK_BYTES):
                yield file.read(min(_CHUNK_BYTES, self.length - start))


Located = list[tuple[TensorProto, ExternalBytes]]


class _Unusable(Exception):
    """Its text completes the sentence "The external data of 'w' ..."."""


class ScratchWeight:
    """A new weight in a temporary file, which lasts as long as some model holds the weight."""

    def __init__(self, value: Array, extent: ExternalBytes, owner: "ExternalData") -> None:
        self.extent, self._dtype, self._shape = extent, value.dtype, value.shape
        self._owner = owner  # The file is in its folder.
        self.tensor = outline_of(value)
        _point(self.tensor, extent.file.name, 0, extent.length)
        _delete_with(self, extent.file)

    def read(self) -> Array:
        count = math.prod(self._shape)
        return np.fromfile(self.extent.file, self._dtype, count).reshape(self._shape)


class ExternalData:
    """The data files beside a model, and the temporary ones that hold its folded weights."""

    def __init__(self, folder: Path | None) -> None:
        self.folder = folder
        self.stamps: dict[Path, Stamp | None] = {}  # Of the files beside it, on loading.
        self._new: weakref.WeakValueDictionary[str, ScratchWeight] = weakref.WeakValueDictionary()
        self._copies: dict[ExternalBytes, ExternalBytes] = {}
        self._lent: dict[int, Path] = {}  # By the id of the data in memory.
        self._scratch_files: dict[str, Path] = {}  # By location.

    def survey(self, message: ModelProto) -> list[str]:
        """Record the files as they are now, and warn of data that saving would refuse."""
        by_cause: dict[str, list[str]] = {}
        for tensor in filter(is_external, stored_tensors(message)):
            try:
                file = self._locate(tensor).file
                self.stamps[file] = stamp_of(file)
            except _Unusable as cause:
                by_cause.setdefault(str(cause), []).append(repr(tensor.name))
        return [
            f"The external data of {listing(names, most=3)} {cause} "
            "The graph can be analysed, but not saved or run."
            for cause, names in list(by_cause.items())[:3]
        ]

    def read(self, tensor: TensorProto, most: int | None = None) -> bytes | None:
        """Return a tensor's bytes, or the first few. None if they are missing or have changed."""
        with suppress(_Unusable, OSError):
            file, offset, length = self._locate(tensor)
            if length == stored_bytes(tensor) and self._is_unchanged(file):
                with file.open("rb") as opened:
                    opened.seek(offset)
                    return opened.read(length if most is None else min(most, length))
        return None

    def keep(self, value: Array) -> Array | ScratchWeight:
        """Move a new weight out of memory, if the model keeps its own weights in other files."""
        if not self.stamps or value.nbytes <= _MOST_INNER_BYTES:
            return value
        if not is_raw(outline_of(value), value.nbytes):
            return value
        weight = ScratchWeight(value, self._write_scratch([_raw(value)]), self)
        self._new[weight.extent.file.name] = weight
        return weight

    def lend(self, tensor: TensorProto, data: Array | memoryview) -> bool:
        """Point a tensor at a temporary copy of its data, if that is large and in memory.

        The copy serves every run, for as long as the data itself lasts. It only saves time, so
        where there is no room for it the data stays in the message.
        """
        # The runtime's shape inference reads no external tensor, and these may be sizes.
        is_sizes = len(tensor.dims) == 1 and tensor.data_type in _SIZE_TYPES
        if self.stamps or is_sizes or data.nbytes < _LEAST_LENT_BYTES:
            return False
        if not is_raw(tensor, data.nbytes):
            return False
        file = self._lent.get(id(data))
        if file is None or not file.exists():  # Systems clear old temporary files away.
            try:
                file = self._lent[id(data)] = self._write_scratch([_raw(data)]).file
            except (FormatError, OSError):
                return False
            _delete_with(data, file)
            weakref.finalize(data, self._lent.pop, id(data), None)
        _point(tensor, file.name, 0, data.nbytes)
        return True

    def new_weights_in(self, message: ModelProto) -> list[ScratchWeight]:
        """Return what a model must hold on to, if it names temporary files by itself."""
        locations = map(_location, filter(is_external, stored_tensors(message)))
        return [self._new[location] for location in locations if location in self._new]

    def locate_all(self, message: ModelProto, refusal: str) -> Located:
        """Find every external tensor's bytes, or raise an error that starts with `refusal`."""
        located = []
        for tensor in filter(is_external, stored_tensors(message)):
            try:
                located.append((tensor, self._locate(tensor)))
            except _Unusable as cause:
                raise FormatError(
                    f"{refusal}: the external data of {tensor.name!r} {cause}"
                ) from None
        self.require_unchanged(located, refusal)
        return located

    def require_unchanged(self, located: Located, refusal: str) -> None:
        for file in sorted({extent.file for _, extent in located}):
            if not self._is_unchanged(file):
                raise FormatError(
                    f"{refusal}: {file}, which holds external data, has changed since the model "
                    "was loaded. Load the model again."
                )

    def is_as_loaded(self, located: Located) -> bool:
        return all(extent.file in self.stamps for _, extent in located)

    def gather(self, message: ModelProto, refusal: str) -> Path | None:
        """Return the one folder in which a runtime finds all of a message's data.

        Runtimes follow no link out of it. So beside new weights, the others are copied there, once.
        """
        if not (located := self.locate_all(message, refusal)):
            return None
        if self.is_as_loaded(located):
            return self.folder
        for tensor, extent in located:
            if extent.file in self.stamps:
                if extent not in self._copies:
                    self._copies[extent] = self._write_scratch(extent.chunks())
                _point(tensor, self._copies[extent].file.name, 0, extent.length)
        return self._scratch

    @cached_property
    def _scratch(self) -> Path:
        folder = Path(tempfile.mkdtemp(prefix="graphlab-"))
        _delete_with(self, folder)
        return folder

    def _write_scratch(self, data: Iterable[bytes | memoryview]) -> ExternalBytes:
        if not self._scratch.is_dir():
            del self._scratch
        file = self._scratch / secrets.token_hex(16)
        try:
            write_chunks(file, data)
        except OSError as error:
            file.unlink(missing_ok=True)
            raise FormatError(
                f"Cannot keep a weight in {self._scratch}: {error.strerror or error}. "
                "Make room there, or name another folder in TMPDIR."
            ) from error
        self._scratch_files[file.name] = file
        return ExternalBytes(file, 0, file.stat().st_size)

    def _is_unchanged(self, file: Path) -> bool:
        return file.name in self._scratch_files or self.stamps.get(file) == stamp_of(file)

    def _locate(self, tensor: TensorProto) -> ExternalBytes:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = _location(tensor)
        file = self._scratch_files.get(location) or self._file_beside(location)
        if not os.path.isfile(file):  # noqa: PTH113 - Path.is_file raises for a very long name.
            raise _Unusable(
                f"is in {location!r}, which is missing. Copy it into {self.folder}, and load again."
            )
        size = file.stat().st_size
        try:
            offset = int(entries.get("offset", 0))
            length = int(entries.get("length") or stored_bytes(tensor) or size - offset)
        except ValueError:
            raise _Unusable("has an offset or length that is no number. Export it again.") from None
        if min(offset, length) < 0 or offset + length > size:
            raise _Unusable(f"reaches past the end of {location!r}. Copy that file again.")
        return ExternalBytes(file, offset, length)

    def _file_beside(self, location: str) -> Path:
        if not location or "\0" in location:
            raise _Unusable("names no file. Export the model again.")
        outside = _Unusable(
            f"is in {location!r}, which leads outside the model's folder and is not followed. "
            "Put the data itself, not a link, in that folder, under a relative location."
        )
        spelled = PureWindowsPath(location)  # Knows both separators, and drives.
        if spelled.anchor or ".." in spelled.parts:
            raise outside
        if self.folder is None:
            raise _Unusable(
                "is beside a file that graphlab was not given. Load the model by its path."
            )
        file = Path(os.path.realpath(self.folder / location))
        if not file.is_relative_to(os.path.realpath(self.folder)):
            raise outside
        return file


def outline_of(value: Array) -> TensorProto:
    return TensorProto(data_type=DTYPE_CODES.get(value.dtype.name), dims=value.shape)


def _raw(data: Array | memoryview) -> memoryview:
    return np.ascontiguousarray(data).reshape(-1).view(np.uint8).data


def repoint(located: Located, location: str) -> dict[ExternalBytes, int]:
    """Make the tensors name one new file, and return where in it each extent belongs."""
    offsets: dict[ExternalBytes, int] = {}
    end = 0
    for tensor, extent in located:
        if extent not in offsets:
            alignment = _PAGE_BYTES if extent.length >= 16 * _PAGE_BYTES else _SMALL_ALIGNMENT
            offsets[extent] = end + -end % alignment
            end = offsets[extent] + extent.length
        _point(tensor, location, offsets[extent], extent.length)
    return offsets


def chunks(offsets: dict[ExternalBytes, int]) -> Iterator[bytes]:
    end = 0
    for extent, offset in offsets.items():
        yield bytes(offset - end)
        yield from extent.chunks()
        end = offset + extent.length


def _location(tensor: TensorProto) -> str:
    location = {entry.key: entry.value for entry in tensor.external_data}.get("location")
    return location if isinstance(location, str) else ""


def _point(tensor: TensorProto, location: str, offset: int, length: int) -> None:
    tensor.data_location = TensorProto.EXTERNAL
    del tensor.external_data[:]  # A checksum is of the old file, so it goes too.
    for key, value in {"location": location, "offset": offset, "length": length}.items():
        tensor.external_data.add(key=key, value=str(value))


def _delete_with(owner: object, path: Path) -> None:
    def delete(process: int) -> None:
        if process == os.getpid():  # A fork must leave its parent's files.
            with suppress(OSError):
                shutil.rmtree(path) if path.is_dir() else path.unlink()

    weakref.finalize(owner, delete, os.getpid())
