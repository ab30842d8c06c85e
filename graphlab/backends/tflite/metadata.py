"""What travels with a model: metadata that refers to its operators, and appended files."""

import io
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice, pairwise
from pathlib import Path

import numpy as np

from graphlab.backends.protobuf import read_varint, varint
from graphlab.backends.tflite.document import Extent, TFLiteDocument
from graphlab.backends.tflite.schema import items
from graphlab.core.types import Array
from graphlab.support.errors import FormatError, LimitError
from graphlab.support.limits import MAX_DECOMPRESSED_BYTES

OPERATOR_ORDER = b"model_control_dependencies"
MEMORY_PLAN = b"OfflineMemoryAllocation"

_ORDER_VERSION = 1
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError)


def renumber_order(data: Array, moves: Sequence[tuple[int, Mapping[int, int]]]) -> Array | None:
    """Rewrite the pairs of operators that delegates must not reorder. None if it is unreadable.

    `moves` gives, for each saved subgraph, its old index and the new index of each operator.
    """
    numbers = _varints(data.tobytes())
    try:
        if next(numbers) != _ORDER_VERSION:
            return None
        by_subgraph = [list(islice(numbers, 2 * next(numbers))) for _ in range(next(numbers))]
        written = [_ORDER_VERSION, len(moves)]
        for subgraph, new_index in moves:
            ends = [new_index.get(end >> 1) for end in by_subgraph[subgraph]]  # Zigzag coding.
            kept = [end for end in ends if end is not None]
            if len(kept) < len(ends):  # A chain through the rest implies what the lost ones did.
                kept = [end for pair in pairwise(sorted(set(kept))) for end in pair]
            written += [len(kept) // 2, *(end << 1 for end in kept)]
    except (StopIteration, IndexError, ValueError):
        return None
    return np.frombuffer(b"".join(map(varint, written)), np.uint8)


def _varints(data: bytes) -> Iterator[int]:
    number, end = read_varint(data, 0)
    while end <= len(data):
        yield number
        number, end = read_varint(data, end)


def has_broken_archive(document: TFLiteDocument) -> bool:
    """Tell whether the model describes appended files, of which only a start is there."""
    is_described = any(entry.name == b"TFLITE_METADATA" for entry in items(document.model.metadata))
    end = max(extent.start + extent.size for extent in document.buffers)
    return is_described and _archive(document) is None and document.data.find(b"PK\3\4", end) >= 0


def unexplained(document: TFLiteDocument) -> Extent:
    """Locate the bytes after the model that are no padding and no archive."""
    if document.newer or has_broken_archive(document):
        return Extent()
    archive, stop = _archive(document), len(document.data)
    if archive is not None:
        stop = min(entry.header_offset for entry in archive.infolist())
    extent = Extent(document.end, max(stop - document.end, 0), outside=True)
    return extent if document.read(extent).any() else Extent()


def append_unexplained(document: TFLiteDocument, path: Path) -> None:
    """Keep them where they were if there is room: a custom op may locate them by offset."""
    if (extent := unexplained(document)).size:
        with path.open("r+b") as file:
            file.seek(max(extent.start, file.seek(0, io.SEEK_END)))
            file.write(document.read(extent).data)


def append_files(document: TFLiteDocument, path: Path) -> None:
    """Append the model's zip archive anew: its offsets count from the start of the model."""
    if (archive := _archive(document)) is None:
        return
    if sum(entry.file_size for entry in archive.infolist()) > MAX_DECOMPRESSED_BYTES:
        raise LimitError(
            f"The files appended to {document.label} unpack to more than "
            f"{MAX_DECOMPRESSED_BYTES >> 30} GiB. Remove them from the model."
        )
    with path.open("r+b") as file:
        file.seek(0, io.SEEK_END)
        with zipfile.ZipFile(file, "w") as appended:
            appended.comment = archive.comment
            for entry in archive.infolist():
                appended.writestr(entry, _unpacked(document, archive, entry))


def _unpacked(document: TFLiteDocument, archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> bytes:
    try:
        with archive.open(entry) as file:
            return file.read(entry.file_size + 1)
    except _ZIP_ERRORS as error:
        raise FormatError(
            f"The file {entry.filename!r} appended to {document.label} is damaged ({error}). "
            "Copy the model again."
        ) from error


def _archive(document: TFLiteDocument) -> zipfile.ZipFile | None:
    try:
        archive = zipfile.ZipFile(io.BytesIO(document.data))
    except _ZIP_ERRORS:
        return None
    # A weight may hold a zip archive, or happen to look like the end of one.
    end = max(extent.start + extent.size for extent in document.buffers)
    entries = archive.infolist()
    return archive if entries and all(entry.header_offset >= end for entry in entries) else None
