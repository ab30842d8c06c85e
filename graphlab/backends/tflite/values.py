"""Tensors' types and values, and tables as plain Python values."""

import math
import struct
from collections.abc import Hashable
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from graphlab.backends.tflite.document import TFLiteDocument
from graphlab.backends.tflite.schema import Table, enum_names, items, schema, snake_case, text
from graphlab.core.types import Array, Quantization, TensorType, from_bfloat16_bits
from graphlab.support.errors import UsageError

CASTABLE = frozenset(
    {"bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64"}
    | {"float16", "float32", "float64", "complex64"}
)
"""The dtypes that LiteRT's CAST copies unchanged."""

_NUMPY_DTYPES = CASTABLE | {"uint64", "complex128"}
_PACKED_BITS = {"int4": 4, "uint4": 4, "int2": 2}
_MOST_DIMENSIONS = 64  # Of a numpy array.

ENUM_OF_FIELD = {
    "fusedActivationFunction": "ActivationFunctionType",
    "padding": "Padding",
    "weightsFormat": "FullyConnectedOptionsWeightsFormat",
    "kernelType": "LSTMKernelType",
    "mode": "MirrorPadMode",
    "combiner": "CombinerType",
    **dict.fromkeys(
        ("inDataType", "outDataType", "outType", "outputType", "idxOutType"), "TensorType"
    ),
    **dict.fromkeys(("keyDtype", "valueDtype", "quantizedBiasType"), "TensorType"),
}


def dtype_of(tensor: Table) -> str | None:
    name = enum_names("TensorType").get(tensor.type)
    return name.lower() if name else None


def type_of(tensor: Table) -> TensorType:
    """`shape` has a 1 for each size that `shapeSignature` leaves open."""
    sizes = items(tensor.shapeSignature) or items(tensor.shape)
    shape = tuple(size if size >= 0 else None for size in sizes)
    quantization, stored = None, tensor.quantization
    if stored is not None and (scale := items(stored.scale)):
        zero_point = tuple(items(stored.zeroPoint))
        quantization = Quantization(tuple(scale), zero_point, stored.quantizedDimension)
    return TensorType(dtype_of(tensor), shape, quantization)


def new_table(known: TensorType) -> Table:
    table = schema().TensorT(type=getattr(schema().TensorType, str(known.dtype).upper()))
    if known.quantization:
        scale, zero_point, axis = known.quantization
        table.quantization = schema().QuantizationParametersT(
            scale=list(scale), zeroPoint=list(zero_point), quantizedDimension=axis
        )
    set_shape(table, known)
    return table


def set_shape(table: Table, known: TensorType) -> None:
    sizes = known.numbers or ()
    table.shape = [1 if size is None else size for size in sizes]
    table.shapeSignature = (
        [-1 if size is None else size for size in sizes] if None in sizes else None
    )
    table.hasRank = known.shape is not None


def tensor_meaning(document: TFLiteDocument, tensor: int) -> Hashable:
    """Return a key that is equal where the same bytes would mean the same."""
    table = document.tensors[tensor]
    quantization = table.quantization
    if quantization is not None and not any(map(np.size, _set_fields(quantization))):
        quantization = None  # Converters write an empty table for a plain tensor.
    parts = (table.shape, table.shapeSignature, table.variantTensors)
    return (
        table.type,
        *(tuple(map(frozen, items(part))) for part in parts),
        frozen(quantization),
        frozen(table.sparsity),
    )


def _set_fields(table: Table) -> list[Any]:
    return [value for value in vars(table).values() if not isinstance(value, int | None)]


def frozen(value: Any) -> Hashable:
    if isinstance(value, np.ndarray):
        return value.tobytes()
    if isinstance(value, dict):
        return tuple((key, frozen(item)) for key, item in sorted(value.items()))
    if isinstance(value, list | tuple):
        return tuple(map(frozen, value))
    if isinstance(value, float):
        return value.hex()  # Tells -0.0 from 0.0, and makes NaN equal itself.
    return frozen(vars(value)) if hasattr(value, "Pack") else value


def plain_fields(table: Table | None) -> dict[str, object]:
    """Return a table's fields under the schema's own names, with enums as their names."""
    fields: dict[str, object] = {}
    for name, value in vars(table).items() if table is not None else ():
        if isinstance(value, int) and name in ENUM_OF_FIELD:
            value = enum_names(ENUM_OF_FIELD[name]).get(value, value)
        if value is not None:
            fields[snake_case(name)] = _plain(value)
    return fields


def _plain(value: Any) -> object:
    if isinstance(value, bytes):
        return text(value)
    if isinstance(value, np.ndarray) and value.dtype == np.uint8:
        return value.tobytes()
    if isinstance(value, np.ndarray | list):
        return list(map(_plain, items(value)))
    return plain_fields(value) if hasattr(value, "Pack") else value


def decode_value(tensor: Table, data: Array) -> Array | None:
    """Return the stored numbers, still quantized, or None for a layout that is not plain."""
    dtype, shape = dtype_of(tensor) or "", items(tensor.shape)
    if tensor.sparsity or len(shape) > _MOST_DIMENSIONS or min(shape, default=0) < 0:
        return None
    count = math.prod(shape)
    if math.prod(filter(None, shape)) > 1 << 48:  # Empty, but more than numpy can describe.
        return None
    if dtype == "string":
        flat = _decode_strings(data)
    elif dtype in _PACKED_BITS:
        flat = _unpack(data, _PACKED_BITS[dtype], signed=dtype.startswith("int"))[:count]
    elif dtype == "bfloat16" and data.size % 2 == 0:
        flat = from_bfloat16_bits(data.view("<u2"))
    elif dtype in _NUMPY_DTYPES and data.size >= count * np.dtype(dtype).itemsize:
        flat = np.frombuffer(data, dtype, count)
    else:
        return None
    return flat.reshape(shape) if flat is not None and flat.size == count else None


def _unpack(data: Array, bits: int, *, signed: bool) -> Array:
    """The first value is in a byte's low bits. Shifting up and back down extends the sign."""
    raised = data[:, None] << np.arange(8 - bits, -1, -bits, dtype=np.uint8)
    return np.ravel(raised.view(np.int8 if signed else np.uint8) >> (8 - bits))


def _decode_strings(data: Array) -> Array | None:
    """A count, the offset of each string and of the end, then the bytes."""
    words = data[: data.size // 4 * 4].view("<i4")
    if not words.size or not 0 <= words[0] <= words.size - 2:
        return None
    offsets = words[1 : words[0] + 2].tolist()
    if offsets != sorted(offsets) or offsets[0] < 0 or offsets[-1] > data.size:
        return None
    return np.array([data[start:stop].tobytes() for start, stop in pairwise(offsets)], object)


def encode_value(value: Array, dtype: str | None) -> Array:
    if dtype == "string":
        strings = [s.encode() if isinstance(s, str) else s for s in value.ravel().tolist()]
        offsets = accumulate(map(len, strings), initial=4 * (len(strings) + 2))
        header = struct.pack(f"<{len(strings) + 2}i", len(strings), *offsets)
        return np.frombuffer(header + b"".join(strings), np.uint8)
    if dtype not in _NUMPY_DTYPES:
        raise UsageError(f"graphlab cannot write a {dtype} constant. Leave it as an input.")
    return np.frombuffer(value.astype(dtype).tobytes(), np.uint8)
