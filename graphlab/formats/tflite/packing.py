"""From a model's tables to the bytes of a file."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from graphlab.core.types import Array
from graphlab.formats.tflite.document import Document, Extent
from graphlab.formats.tflite.schema import IDENTIFIER, Table, schema
from graphlab.support.errors import LimitError, import_extra

_BYTES_PER_TENSOR = 256  # A guess that saves the builder from doubling its memory.
_OVERREAD_BYTES = 16
_LARGEST_FLATBUFFER = (2 << 30) - 1


def pack(model: Table, buffers: list[tuple[Array, bool]], document: Document) -> Iterator[Any]:
    """Yield the flatbuffer, and then the data that the original also kept outside it."""
    model.buffers = []
    outside: list[tuple[Array, list[tuple[Table, str]]]] = []  # With the fields that locate it.
    for data, is_outside in buffers:
        model.buffers.append(buffer := schema().BufferT())
        if is_outside:
            buffer.size = data.size
            outside.append((data, [(buffer, "offset")]))
        elif data.size:
            buffer.data = data
    users: dict[Extent, list[tuple[Table, str]]] = {}
    for subgraph in model.subgraphs:
        for operator in subgraph.operators:
            if operator.largeCustomOptionsOffset > 1 and operator.largeCustomOptionsSize:
                extent = document.custom_options(operator)
                users.setdefault(extent, []).append((operator, "largeCustomOptionsOffset"))
    outside += [(document.read(extent), fields) for extent, fields in users.items()]

    # Offsets depend on the flatbuffer's size, which depends only on whether they are set.
    for _, fields in outside:
        for table, field in fields:
            setattr(table, field, 1)
    flatbuffer = _build(model, document)
    end, tail = len(flatbuffer), []
    for data, fields in outside:
        padding = -end % document.alignment(document.extent_of(data))
        for table, field in fields:
            setattr(table, field, end + padding)
        tail += [bytes(padding), data.data]
        end += padding + data.size
    yield _build(model, document) if outside else flatbuffer
    if tail:
        yield from tail
        yield bytes(_OVERREAD_BYTES)  # Kernels may read a little past the end of a weight.


def _build(model: Table, document: Document) -> memoryview:
    flatbuffers = import_extra("flatbuffers", "tflite", "Saving a TFLite model")
    written: dict[Extent, int] = {}

    class AligningBuilder(flatbuffers.Builder):  # type: ignore[misc, name-defined]
        """The generated code ignores the schema's `force_align`, and repeats shared bytes."""

        def CreateNumpyVector(self, vector: Array) -> Any:
            if vector.dtype != np.uint8 or not vector.size:
                return super().CreateNumpyVector(vector)
            if (extent := document.extent_of(vector)) in written:
                return written[extent]
            self.Prep(document.alignment(extent), vector.size)
            offset = super().CreateNumpyVector(vector)
            if extent is not None:
                written[extent] = offset
            return offset

    stored = [buffer.data for buffer in model.buffers if buffer.data is not None]
    size = sum(data.size + document.alignment(document.extent_of(data)) for data in stored)
    size += _BYTES_PER_TENSOR * sum(len(subgraph.tensors) for subgraph in model.subgraphs)
    builder = AligningBuilder(min(size, _LARGEST_FLATBUFFER))
    try:
        builder.Finish(model.Pack(builder), IDENTIFIER)
    except flatbuffers.builder.BuilderSizeError as error:
        raise LimitError(
            f"With its new constants, {document.label} is past a flatbuffer's limit of 2 GiB. "
            "Leave the largest of them as inputs."
        ) from error
    return memoryview(builder.Bytes)[builder.Head() :]
