"""LiteRT's generated schema, and a decoder for it that a damaged file cannot run away with."""

import re
import struct
from collections.abc import Iterator
from functools import cache
from types import SimpleNamespace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from graphlab.support.errors import FormatError, import_extra

Table: TypeAlias = Any
"""An object of the schema's object API, such as a `TensorT`. Its fields are in camelCase."""

IDENTIFIER = b"TFL3"

_UNION_OF_FIELD = {
    "builtinOptions": "BuiltinOptions",
    "builtinOptions2": "BuiltinOptions2",
    "details": "QuantizationDetails",
    "arraySegments": "SparseIndexVector",
    "arrayIndices": "SparseIndexVector",
}
# Parts of a flatbuffer can point at the same bytes, so a small file can describe a huge model.
_DECODED_BYTES_PER_FILE_BYTE = 8
_TABLE_BYTES = 16
_NOT_PADDING = re.compile(rb"[^\0]")


@cache
def schema() -> Any:
    return import_extra("ai_edge_litert.schema_py_generated", "tflite", "Opening a TFLite model")


@cache
def enum_names(enum: str) -> dict[int, str]:
    members = vars(getattr(schema(), enum)).items()
    return {value: name for name, value in members if not name.startswith("_")}


def items(vector: Any) -> list[Any]:
    """Return a vector field as a list. A file may leave out an empty one."""
    if vector is None:
        return []
    return list(vector.tolist() if isinstance(vector, np.ndarray) else vector)


def text(field: bytes | None) -> str:
    return (field or b"").decode(errors="replace")


@cache
def snake_case(field: str) -> str:
    return re.sub(r"(?=[A-Z])", "_", field).lower()


def damaged(label: str, detail: str) -> FormatError:
    return FormatError(
        f"{label} is a TFLite model, but is cut short or damaged: {detail}. "
        "Copy or export it again."
    )


def decode(data: bytes, label: str) -> tuple[Table, set[str], int]:
    """Return the model, the tables with more than the installed schema has, and where it ends.

    Vectors are views of `data`, so no weight is copied.
    """
    decoder = _Decoder(label, data)
    try:
        return decoder.table(schema().Model.GetRootAs(data)), decoder.newer, decoder.end()
    except (struct.error, TypeError, ValueError) as error:  # How flatbuffers reports a bad offset.
        raise damaged(label, "it points outside the file") from error


class _Field(NamedTuple):
    name: str
    get: Any
    is_none: Any  # For vectors.
    length: Any  # For vectors of tables.


class _Decoder:
    """Does what the object API's own unpacking does, within a budget."""

    def __init__(self, label: str, data: bytes) -> None:
        self.label, self.data = label, data
        self.budget = len(data) * _DECODED_BYTES_PER_FILE_BYTE
        self.newer: set[str] = set()
        self._address = np.frombuffer(data, np.uint8).ctypes.data
        self._reached = 0  # The end of the last table or vector.
        self._strings: set[bytes] = set()

    def end(self) -> int:
        """A flatbuffer does not store its size. Only strings can follow its tables and vectors."""
        end = self._reached
        while found := _NOT_PADDING.search(self.data, end):
            start = found.start() - found.start() % 4 + 4
            size = int.from_bytes(self.data[start - 4 : start], "little")
            if not size or self.data[start : start + size] not in self._strings:
                break
            end = start + size + 1
        return min(end, len(self.data))

    def table(self, view: Any) -> Table:
        self._spend(_TABLE_BYTES)
        kind = type(view).__name__
        table = getattr(schema(), f"{kind}T")()
        for field in _fields(kind):
            if field.is_none and field.is_none(view):
                continue
            value: Any
            if field.length:
                length = field.length(view)
                self._spend(4 * length)
                value = [self.table(field.get(view, index)) for index in range(length)]
            elif field.name in _UNION_OF_FIELD:
                value = self._member(
                    field.name, getattr(table, f"{field.name}Type"), field.get(view)
                )
            elif hasattr(value := field.get(view), "_tab"):
                value = self.table(value)
            elif isinstance(value, bytes):
                self._spend(len(value))
                self._strings.add(value)
            elif isinstance(value, np.ndarray) and value.size:
                self._spend(0 if kind == "Buffer" else value.nbytes)
                self._reached = max(self._reached, value.ctypes.data - self._address + value.nbytes)
            setattr(table, field.name, value)
        if any(self._later_slots(view._tab, _slot_count(kind))):
            self.newer.add(kind)
        return table

    def _member(self, field: str, code: int, found: Any) -> Table | None:
        if found is None or not code:
            return None
        union = _UNION_OF_FIELD[field]
        if (kind := enum_names(union).get(code)) is None:
            self.newer.add(union)
            return None
        view = getattr(schema(), kind)()
        view.Init(found.Bytes, found.Pos)
        return self.table(view)

    def _later_slots(self, found: Any, known: int) -> Iterator[int]:
        """Yield the entries of a table's directory that follow those of the known fields."""
        directory = found.Pos - struct.unpack_from("<i", found.Bytes, found.Pos)[0]
        size, table_size = struct.unpack_from("<HH", found.Bytes, directory)
        self._reached = max(self._reached, found.Pos + table_size)
        for entry in range(4 + 2 * known, size, 2):
            self._spend(2)
            yield found.Offset(entry)

    def _spend(self, size: int) -> None:
        self.budget -= size
        if self.budget < 0:
            raise damaged(self.label, "it declares far more content than it has bytes for")


@cache
def _fields(kind: str) -> list[_Field]:
    view = getattr(schema(), kind)
    fields = []
    for name in vars(getattr(schema(), f"{kind}T")()):
        stem = name[0].upper() + name[1:]
        as_numpy = getattr(view, f"{stem}AsNumpy", None)
        length = None if as_numpy else getattr(view, f"{stem}Length", None)
        is_none = getattr(view, f"{stem}IsNone", None)
        fields.append(_Field(name, as_numpy or getattr(view, stem), is_none, length))
    return fields


@cache
def _slot_count(kind: str) -> int:
    """Count a table's fields, retired ones included, by what the schema asks of a builder."""
    counts: list[int] = []
    getattr(schema(), f"{kind}Start")(SimpleNamespace(StartObject=counts.append))
    return counts[0]
