"""The zip archive that holds a program. Weights stay in it until they are asked for."""

import hashlib
import io
import json
import math
import shutil
import weakref
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO, Any, Self

import numpy as np

from graphlab.backends.torch.values import DTYPE_CODES, DTYPES, STRIDED, Json, encode_device
from graphlab.core.types import Array, TensorType, bfloat16_bits, bits_of, from_bfloat16_bits
from graphlab.support.errors import FormatError, LimitError
from graphlab.support.limits import (
    ANY_EXPANSION_BYTES,
    MAX_EXPANSION,
    MAX_TENSOR_BYTES,
    MAX_TEXT_BYTES,
)

WEIGHTS, CONSTANTS = "weights", "constants"
NEWEST_SCHEMA = 8  # Its major version. Minor ones only add to it.
ZIP_MAGIC = b"PK\x03\x04"

_PIECE_BYTES = 1 << 22
_ZIP_FAULTS = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError)
_OLD_PROGRAM = "serialized_exported_program.json"
_NUMPY_DTYPES = {*DTYPE_CODES} - {"complex32", "bfloat16", *(n for n in DTYPE_CODES if "_" in n)}


def program_entry(model: str) -> str:
    return f"models/{model}.json"


def config_entry(model: str, folder: str) -> str:
    return f"data/{folder}/{model}_{folder}_config.json"


def examples_entry(model: str) -> str:
    return f"data/sample_inputs/{model}.pt"


class Archive:
    """It keeps its file open, so a model can be saved over the file that it came from."""

    def __init__(self, origin: Path | bytes, label: str) -> None:
        self._origin, self.label = origin, label
        self._for_hashing = self._open_file()
        try:
            self._zip = zipfile.ZipFile(self._open_file())
            # In a file that is cut short, zipfile may find the end of an archive inside it.
            if min((info.header_offset for info in self._zip.infolist()), default=1):
                raise zipfile.BadZipFile("Its directory does not fit its entries.")
        except (*_ZIP_FAULTS, OSError, ValueError) as error:
            raise FormatError(
                f"{label} is a zip archive that is cut short or damaged. Copy or export it again."
            ) from error
        # Entries lie in one folder, which is named after the file.
        self.entries = {
            info.filename.partition("/")[2]: info
            for info in self._zip.infolist()
            if not info.is_dir()
        }

    def _open_file(self) -> io.BufferedIOBase:
        origin = self._origin
        file = origin.open("rb") if isinstance(origin, Path) else io.BytesIO(origin)
        weakref.finalize(self, file.close)
        return file

    def __reduce__(self) -> tuple[Any, ...]:
        return Archive, (self._origin, self.label)

    @property
    def is_torch(self) -> bool:
        """Whether any of PyTorch's ways to save wrote it."""
        marks = {"archive_format", "data.pkl", program_entry("model")}
        return bool(marks & self.entries.keys()) or self._is_old

    @property
    def _is_old(self) -> bool:
        return _OLD_PROGRAM in self._zip.namelist()

    def models(self) -> list[str]:
        """Return the names of its programs, or refuse an archive that has none that can be read."""
        names = [Path(name).stem for name in self.entries if name == program_entry(Path(name).stem)]
        if self._is_old or any(f"data/{WEIGHTS}/{name}.pt" in self.entries for name in names):
            raise FormatError(
                f"{self.label} is from PyTorch 2.8 or older, which pickled its weights. If you "
                "trust it, open it with gl.load(torch.export.load(path))."
            )
        if "data.pkl" in self.entries:
            raise FormatError(
                f"{self.label} is a pickle from torch.save or TorchScript, which graphlab does not "
                "open. Load the module in PyTorch, and save torch.export.export(module, inputs) "
                "with torch.export.save."
            )
        if "archive_version" in self.entries and self.read("archive_version") != b"0":
            raise self.too_new("archive")
        if not names:
            raise FormatError(
                f"{self.label} holds no exported program, as when AOTInductor has compiled it. "
                "Open what torch.export.save wrote."
            )
        return names

    def too_new(self, part: str) -> FormatError:
        return FormatError(
            f"The {part} of {self.label} is of a newer version than graphlab reads. Upgrade "
            "graphlab, or export it with an older PyTorch."
        )

    def damaged(self, cause: object) -> FormatError:
        return FormatError(f"{self.label} is damaged: {cause}. Copy or export it again.")

    @contextmanager
    def open(self, name: str) -> Iterator[IO[bytes]]:
        if (info := self.entries.get(name)) is None:
            raise self.damaged(f"it lacks {name}")
        if info.file_size > max(MAX_EXPANSION * info.compress_size, ANY_EXPANSION_BYTES):
            raise LimitError(
                f"{name} in {self.label} unpacks to more than {MAX_EXPANSION} times its size. "
                "If it really is a model, zip it without compression."
            )
        try:
            with self._zip.open(info) as entry:
                yield entry
        except (*_ZIP_FAULTS, UnicodeDecodeError) as error:
            raise FormatError(
                f"Cannot read {name} in {self.label}: the file is damaged, or was overwritten "
                "since it was loaded. Load it again, or copy or export it again."
            ) from error

    def read(self, name: str) -> bytes:
        with self.open(name) as entry:
            return entry.read()

    def json(self, name: str) -> Json:
        if name in self.entries and self.entries[name].file_size > MAX_TEXT_BYTES:
            raise LimitError(
                f"The graph of {self.label} is past the {MAX_TEXT_BYTES >> 20} MiB limit of text. "
                "Export a smaller part of the model."
            )
        try:
            parsed: Json = json.loads(self.read(name).decode(), object_hook=_Sharing())
        except (ValueError, RecursionError) as error:
            raise self.damaged(f"{name} is not JSON") from error
        return parsed

    def weights(self, model: str) -> dict[str, "Weight"]:
        """Return a program's parameters, buffers and constants, by their names in the module."""
        return {
            name: Weight(folder, entry, self)
            for folder in (CONSTANTS, WEIGHTS)
            for name, entry in self.json(config_entry(model, folder))["config"].items()
        }

    def sha256(self) -> str:
        self._for_hashing.seek(0)
        return hashlib.file_digest(self._for_hashing, "sha256").hexdigest()


@dataclass(frozen=True, eq=False)
class Weight:
    """A stored tensor or object. Several may be views of one entry."""

    folder: str
    config: Json  # As its folder's list has it.
    store: Archive | bytes

    @classmethod
    def of(cls, value: Array, dtype: str, device: str) -> Self:
        value = bfloat16_bits(value) if dtype == "bfloat16" else value.astype(dtype, copy=False)
        meta = static_meta(dtype, value.shape, device)
        config = {"path_name": "", "is_param": False, "use_pickle": False, "tensor_meta": meta}
        return cls(WEIGHTS, config, value.tobytes())

    @staticmethod
    def can_hold(dtype: str | None) -> bool:
        return dtype in _NUMPY_DTYPES or dtype == "bfloat16"

    @property
    def entry(self) -> str:
        return f"data/{self.folder}/{self.config['path_name']}"

    @property
    def storage(self) -> object:
        """Equal for weights that are views of one another."""
        return (self.store, self.entry) if isinstance(self.store, Archive) else self

    @cached_property
    def type(self) -> TensorType:
        if (meta := self.config["tensor_meta"]) is None:
            return TensorType("object")
        return TensorType(DTYPES.get(meta["dtype"]), _numbers(meta["sizes"]))

    @property
    def stored_bytes(self) -> int:
        if isinstance(self.store, bytes):
            return len(self.store)
        if self.entry not in self.store.entries:
            raise self.store.damaged(f"it lacks {self.entry}")
        return self.store.entries[self.entry].file_size

    @cached_property
    def has_value(self) -> bool:
        """A pickle is never opened, and a tensor on the meta device is saved without data."""
        size = self.stored_bytes
        if self.config["use_pickle"] or not self.can_hold(self.type.dtype):
            return False
        if self.config["tensor_meta"]["layout"] != STRIDED:
            return False
        if not self.type.elements or not size:
            return self.type.elements == 0
        offset, strides = self._layout
        sizes = self.type.fixed_shape or ()
        last = offset + sum((n - 1) * step for n, step in zip(sizes, strides, strict=True))
        end = (last + 1) * (bits_of(self.type.dtype) or 0) // 8
        if min(offset, *sizes, *strides, 0) < 0 or end > size:
            assert isinstance(self.store, Archive)
            raise self.store.damaged(f"{self.entry} is too short for a {self.type}")
        return True

    @property
    def _layout(self) -> tuple[int, tuple[int, ...]]:
        meta = self.config["tensor_meta"]
        return int(meta["storage_offset"]["as_int"]), _numbers(meta["strides"])

    def value(self) -> Array | None:
        """bfloat16 is widened to float32."""
        if not self.has_value or (self.type.bytes or 0) > max(MAX_TENSOR_BYTES, self.stored_bytes):
            return None
        is_wide = self.type.dtype == "bfloat16"
        dtype, shape = np.dtype("uint16" if is_wide else self.type.dtype), self.type.fixed_shape
        assert shape is not None
        value = np.empty(shape, dtype) if not self.type.elements else None
        if value is None:
            offset, strides = self._layout
            steps = [step * dtype.itemsize for step in strides]
            value = np.ndarray(shape, dtype, self.data(), offset * dtype.itemsize, steps)
        return from_bfloat16_bits(value) if is_wide else value

    def data(self) -> bytes:
        return self.store if isinstance(self.store, bytes) else self.store.read(self.entry)

    @cached_property
    def _outline(self) -> tuple[object, ...]:
        """The archive lists each entry's checksum, so few weights are read to be compared."""
        store = self.store
        checksum = zlib.crc32(store) if isinstance(store, bytes) else store.entries[self.entry].CRC
        return self.type, checksum, self.config["tensor_meta"] and self._layout

    def __hash__(self) -> int:
        return hash(self._outline)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Weight) or self._outline != other._outline:
            return False
        is_same = self.store is other.store and self.entry == other.entry
        return is_same or self.data() == other.data()


class _Sharing(dict[tuple[object, ...], Json]):
    """Keeps one of each small record, such as a size, which a program repeats many times over."""

    def __call__(self, record: Json) -> Json:
        if len(record) > 2:
            return record
        parts = [
            id(v) if isinstance(v, dict | list | float) else (v, type(v)) for v in record.values()
        ]
        return self.setdefault((*record, *parts), record)


def _numbers(sizes: list[Json]) -> tuple[int, ...]:
    return tuple(int(size["as_int"]) for size in sizes)


def static_meta(dtype: str, shape: tuple[int, ...], device: str) -> Json:
    strides = [math.prod(max(n, 1) for n in shape[axis + 1 :]) for axis in range(len(shape))]
    return {
        "dtype": DTYPE_CODES[dtype],
        "sizes": [{"as_int": size} for size in shape],
        "requires_grad": False,
        "device": encode_device(device),
        "strides": [{"as_int": step} for step in strides],
        "storage_offset": {"as_int": 0},
        "layout": STRIDED,
    }


def write_archive(
    path: Path,
    model: str,
    program: Json,
    weights: Mapping[str, Weight],
    others: Mapping[str, Archive | bytes],
) -> None:
    """`others` has the remaining entries, each as its bytes or as the archive that holds it."""
    entries: dict[str, tuple[Archive | bytes, str]] = {
        name: (store, name) for name, store in others.items()
    }
    configs: dict[str, Json] = {WEIGHTS: {}, CONSTANTS: {}}
    file_names: dict[object, str] = {}
    for name, weight in weights.items():
        storage = weight.folder, id(weight.store), weight.entry
        if storage not in file_names:
            # The stem tells PyTorch how to read the file.
            stem, number = weight.config["path_name"].rpartition("_")[0], len(file_names)
            stem = stem if stem.isidentifier() else "weight"
            while f"data/{weight.folder}/{stem}_{number}" in entries:
                number += 1
            file_names[storage] = f"{stem}_{number}"
            entries[f"data/{weight.folder}/{stem}_{number}"] = weight.store, weight.entry
        configs[weight.folder][name] = weight.config | {"path_name": file_names[storage]}
    texts = {config_entry(model, folder): {"config": each} for folder, each in configs.items()}
    for name, content in (texts | {program_entry(model): program}).items():
        entries[name] = json.dumps(content).encode(), name
    marks = {"archive_format": b"pt2", "archive_version": b"0", ".data/version": b"6\n"}
    for name, mark in (marks | {examples_entry(model): b""}).items():
        entries.setdefault(name, (mark, name))

    with zipfile.ZipFile(path, "w") as target:
        for name, (store, stored_name) in entries.items():
            info = zipfile.ZipInfo(f"archive/{name}")
            if isinstance(store, bytes):
                target.writestr(info, store)
                continue
            with store.open(stored_name) as given:
                info.file_size = store.entries[stored_name].file_size
                with target.open(info, "w") as copy:
                    shutil.copyfileobj(given, copy, _PIECE_BYTES)
