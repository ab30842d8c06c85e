"""From a model's tables to the bytes of a file."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from graphlab.backends.tflite.document import DISPATCH, Document, Extent, with_bytecode_at
from graphlab.backends.tflite.ops import op_name
from graphlab.backends.tflite.schema import IDENTIFIER, Table, schema
from graphlab.core.types import Array
from graphlab.support.errors import LimitError, import_extra

_BYTES_PER_TENSOR = 256  # A guess that saves the builder from doubling its memory.
_OVERREAD_BYTES = 16
_LARGEST_FLATBUFFER = (2 << 30) - 1


_Pointer = Callable[[int], None]  # Writes an offset into the table that locates some data.


def pack(model: Table, buffers: list[tuple[Array, bool]], document: Document) -> Iterator[Any]:
    """Yield the flatbuffer, and then the data that the original also kept outside it."""
    model.buffers = []
    outside: list[tuple[Array, list[_Pointer]]] = []
    for data, is_outside in buffers:
        model.buffers.append(buffer := schema().BufferT())
        if is_outside:
            buffer.size = data.size
            outside.append((data, [partial(setattr, buffer, "offset")]))
        elif data.size:
            buffer.data = data
    outside += _operator_data(model, document)

    # Offsets depend on the flatbuffer's size, which depends only on whether they are set.
    for _, pointers in outside:
        for point in pointers:
            point(1)
    flatbuffer = _build(model, document)
    end, tail = len(flatbuffer), []
    for data, pointers in outside:
        padding = -end % document.alignment(document.extent_of(data))
        for point in pointers:
            point(end + padding)
        tail += [bytes(padding), data.data]
        end += padding + data.size
    yield _build(model, document) if outside else flatbuffer
    if tail:
        yield from tail
        yield bytes(_OVERREAD_BYTES)  # Kernels may read a little past the end of a weight.


def _operator_data(model: Table, document: Document) -> list[tuple[Array, list[_Pointer]]]:
    """Return the operators' bytecode and large options, each once."""
    users: dict[Extent, list[_Pointer]] = defaultdict(list)
    dispatch = {n for n, code in enumerate(model.operatorCodes) if op_name(code) == DISPATCH}
    for subgraph in model.subgraphs:
        for operator in subgraph.operators:
            if operator.opcodeIndex in dispatch and (code := document.bytecode(operator)).size:
                options = document.options_data(operator)
                users[code].append(partial(_point_at_bytecode, operator, options))
            elif operator.largeCustomOptionsOffset > 1 and operator.largeCustomOptionsSize:
                pointer = partial(setattr, operator, "largeCustomOptionsOffset")
                users[document.custom_options(operator)].append(pointer)
    return [(document.read(extent), pointers) for extent, pointers in users.items()]


def _point_at_bytecode(operator: Table, options: Array, offset: int) -> None:
    operator.customOptions = with_bytecode_at(options, offset)
    operator.largeCustomOptionsOffset = operator.largeCustomOptionsSize = 0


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
