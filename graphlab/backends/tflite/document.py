"""A decoded TFLite file, with every index in it checked."""

import math
import struct
from bisect import bisect_right
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, pairwise, product
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError

from graphlab.backends.tensorflow.schema import full
from graphlab.backends.tensorflow.values import named_functions
from graphlab.backends.tflite.ops import called_subgraphs, op_name
from graphlab.backends.tflite.schema import Table, damaged, decode, items, text
from graphlab.core.types import Array
from graphlab.support.errors import FormatError, import_extra

ABSENT = -1
"""In a list of tensors: an optional one that is left out."""

_LEAST_ALIGNMENT = 16  # What the schema asks for.
_MOST_ALIGNMENT = 1 << 16  # The largest page size in use.
DISPATCH = "DISPATCH_OP"
"""The op that runs bytecode which was compiled for an NPU."""

_UNREADABLE = (DecodeError, struct.error, LookupError, TypeError, ValueError, OverflowError)


class Extent(NamedTuple):
    """Where some bytes are in the file."""

    start: int = 0
    size: int = 0
    outside: bool = False  # After the flatbuffer, which cannot exceed 2 GiB.


@dataclass(eq=False)
class TFLiteDocument:
    """Tensors have two numbers: an index in their subgraph, and an id across the whole file."""

    label: str
    data: bytes = field(repr=False)
    model: Table
    newer: set[str]  # The tables that hold more than the installed schema describes.
    flatbuffer_end: int

    @classmethod
    def parse(cls, data: bytes, label: str) -> "TFLiteDocument":
        return cls(label, data, *decode(data, label))

    def __post_init__(self) -> None:
        model = self.model
        self.subgraphs: list[Table] = items(model.subgraphs)
        self.signatures: list[Table] = items(model.signatureDefs)
        self._signatures_of: dict[int, list[Table]] = {}
        for signature in self.signatures:
            self._signatures_of.setdefault(signature.subgraphIndex, []).append(signature)
        self.op_names = [op_name(code) for code in items(model.operatorCodes)]
        self.tensors = [tensor for each in self.subgraphs for tensor in items(each.tensors)]
        self.first_id = [0, *accumulate(len(each.tensors or ()) for each in self.subgraphs)]
        self.external = {buffer.id: buffer for buffer in items(model.externalBuffers)}
        self._bytes = np.frombuffer(self.data, np.uint8)
        # Buffer 0 means "no data", even in a file that lists no buffers.
        self.buffers = [self.extent(b.data, b.offset, b.size) for b in items(model.buffers)]
        self.buffers = self.buffers or [Extent()]
        self._check()

    def extent(self, inline: Array | None, offset: int, size: int) -> Extent:
        """Locate bytes that are either in a vector or at an offset. Offset 1 means "none"."""
        if offset > 1 and size:
            if offset + size > len(self.data):
                raise damaged(self.label, f"it needs {offset + size:,} bytes")
            return Extent(offset, size, outside=True)
        return (inline is not None and inline.size and self.extent_of(inline)) or Extent()

    def read(self, extent: Extent) -> Array:
        return self._bytes[extent.start : extent.start + extent.size]

    def custom_options(self, operator: Table) -> Extent:
        return self.extent(
            operator.customOptions,
            operator.largeCustomOptionsOffset,
            operator.largeCustomOptionsSize,
        )

    def options_data(self, operator: Table) -> Array:
        """Return an operator's custom options, which are not in the file if a pass gave them."""
        extent = self.custom_options(operator)
        inline: Array | None = operator.customOptions
        return self.read(extent) if extent.size or inline is None else inline

    def bytecode(self, operator: Table) -> Extent:
        """Locate what a dispatch op runs."""
        return self.extent(None, *bytecode_range(self.options_data(operator)))

    @cached_property
    def end(self) -> int:
        """Where the flatbuffer and all that it locates end."""
        extents = (*self.buffers, *self._options, *self._bytecode)
        return max(self.flatbuffer_end, *(extent.start + extent.size for extent in extents))

    def ids(self, subgraph: int, indices: object) -> list[int]:
        first = self.first_id[subgraph]
        return [ABSENT if index == ABSENT else first + index for index in items(indices)]

    def subgraph_of(self, tensor: int) -> int:
        return bisect_right(self.first_id, tensor) - 1

    def signatures_of(self, subgraph: int) -> list[Table]:
        return self._signatures_of.get(subgraph, [])

    def has_data(self, tensor: int) -> bool:
        table = self.tensors[tensor]
        return bool(self.buffers[table.buffer].size or table.externalBuffer)

    def scale_tensors(self, tensor: int) -> dict[str, int]:
        """Return, by field, the tensors that hold a block-quantized tensor's parameters."""
        details = getattr(self.tensors[tensor].quantization, "details", None)
        return {
            name: self.first_id[self.subgraph_of(tensor)] + index
            for name in ("scales", "zeroPoints")
            if (index := getattr(details, name, ABSENT)) >= 0
        }

    def extent_of(self, vector: Array) -> Extent | None:
        """Locate a vector, if it is a view of the file."""
        start = vector.ctypes.data - self._bytes.ctypes.data
        return Extent(start, vector.size) if 0 <= start < len(self.data) else None

    def alignment(self, extent: Extent | None) -> int:
        return self._alignments.get(extent.start, _LEAST_ALIGNMENT) if extent else _LEAST_ALIGNMENT

    @cached_property
    def _alignments(self) -> dict[int, int]:
        """By start: what all weights, custom options or bytecode on that side of the file share."""
        alignments: dict[int, int] = {}
        weights = {self.buffers[tensor.buffer] for tensor in self.tensors}
        for extents, outside in product((weights, self._options, self._bytecode), (False, True)):
            starts = [e.start for e in extents if e.size and e.outside == outside]
            common = math.gcd(_MOST_ALIGNMENT, *starts)
            alignments |= dict.fromkeys(starts, max(common, _LEAST_ALIGNMENT))
        return alignments

    def _check(self) -> None:
        if not self.subgraphs:
            raise damaged(self.label, "it has no subgraph")
        self._options: set[Extent] = set()
        self._bytecode: set[Extent] = set()
        for number, subgraph in enumerate(self.subgraphs):
            self._check_subgraph(number, subgraph)
        for signature in self.signatures:
            who = f"the signature {text(signature.signatureKey)!r}"
            self._within(who, "subgraph", [signature.subgraphIndex], len(self.subgraphs))
            entries = items(signature.inputs) + items(signature.outputs)
            count = len(self.subgraphs[signature.subgraphIndex].tensors or ())
            self._within(who, "tensor", [entry.tensorIndex for entry in entries], count)
        described = [entry.buffer for entry in items(self.model.metadata)]
        described += items(self.model.metadataBuffer)
        self._within("the metadata", "buffer", described, len(self.buffers))

        for located in ({*self.buffers, *self._options}, self._bytecode):
            extents = sorted(extent for extent in located if extent.size)
            if any(first.start + first.size > second.start for first, second in pairwise(extents)):
                raise damaged(self.label, "two of its buffers overlap")

    def _check_subgraph(self, number: int, subgraph: Table) -> None:
        who, first = f"subgraph {number}", self.first_id[number]
        tensors = items(subgraph.tensors)
        used = items(subgraph.inputs) + items(subgraph.outputs)
        for tensor in range(first, first + len(tensors)):
            used += [scale - first for scale in self.scale_tensors(tensor).values()]
        for operator in items(subgraph.operators):
            self._within(who, "operator code", [operator.opcodeIndex], len(self.op_names))
            callees = list(called_subgraphs(operator).values())
            self._within(who, "subgraph", callees, len(self.subgraphs))
            for indices in (operator.inputs, operator.outputs, operator.intermediates):
                used += [index for index in items(indices) if index != ABSENT]
            self._options.add(self.custom_options(operator))
            if self.op_names[operator.opcodeIndex] == DISPATCH:
                self._bytecode.add(self.bytecode(operator))
        self._within(who, "tensor", used, len(tensors))
        self._within(who, "buffer", [tensor.buffer for tensor in tensors], len(self.buffers))

    def _within(self, who: str, what: str, indices: list[int], count: int) -> None:
        for index in indices:
            if not 0 <= index < count:
                raise damaged(self.label, f"{who} names {what} {index:,} of {count:,}")


# What custom ops name inside their options: subgraphs, and bytes elsewhere in the file.


def flex_functions(options: Array) -> set[str]:
    """Return the subgraphs that a Flex op names. Its options are an op's name and a NodeDef."""
    with suppress(*_UNREADABLE):
        node = full("NodeDef").FromString(bytes(_root(options).AsVector[1].AsStringBytes))
        return {name for value in node.attr.values() for name in named_functions(value)}
    return set()


def bytecode_range(options: Array) -> tuple[int, int]:
    """Return the offset and size of a dispatch op's bytecode, or zeros if it names none."""
    with suppress(*_UNREADABLE):
        entries = _root(options).AsMap
        offset, size = entries["bytecode_offset"].AsInt, entries["bytecode_size"].AsInt
        if offset > 0 and size > 0:
            return offset, size
    return 0, 0


def with_bytecode_at(options: Array, offset: int) -> Array:
    """Return options of the same size, so that moving the bytecode moves nothing else."""
    data = bytearray(options)
    if not _flexbuffers().GetRoot(data).AsMap["bytecode_offset"].MutateInt(offset):
        raise FormatError(
            f"The options of a {DISPATCH} have no room for its bytecode's new offset, {offset:,}. "
            "Optimize the model before it is compiled for the NPU."
        )
    return np.frombuffer(data, np.uint8)


def _root(options: Array) -> Any:
    return _flexbuffers().GetRoot(options.tobytes())


def _flexbuffers() -> Any:
    return import_extra("flatbuffers.flexbuffers", "tflite", "Opening a TFLite model")
