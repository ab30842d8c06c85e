"""ONNX tensors, types and attributes as plain values, sizes and keys."""

import hashlib
import math
from collections.abc import Callable, Hashable, Mapping
from functools import cached_property, partial
from typing import Any, TypeAlias

import numpy as np
from onnx import (
    AttributeProto,
    NodeProto,
    SparseTensorProto,
    TensorProto,
    TensorShapeProto,
    TypeProto,
    helper,
)
from onnx import numpy_helper as arrays

from graphlab.backends.onnx.ops import default_attributes
from graphlab.backends.onnx.protos import Weight, domain_of, values_of
from graphlab.core.types import Array, Size, TensorType, fit
from graphlab.support.errors import PassError

_ValueReader: TypeAlias = Callable[[int | None], bytes | memoryview | None]
"""Returns a weight's bytes, or as many of the first as it is asked for."""

_EXTERNAL, _STRING = TensorProto.EXTERNAL, TensorProto.STRING  # Slow to look up on the class.
_MOST_DIMENSIONS = 64  # numpy's limit.
_LARGE_BYTES = 1 << 17  # Large weights of one type are compared in pairs, so they must be few.
_COMPARED_FIRST = 256
_PACKED_BITS = {"INT2": 2, "INT4": 4, "FLOAT4": 4, "FLOAT6": 6}
_CONSTANT_DTYPES = {
    **dict.fromkeys([AttributeProto.FLOAT, AttributeProto.FLOATS], "float32"),
    **dict.fromkeys([AttributeProto.INT, AttributeProto.INTS], "int64"),
    **dict.fromkeys([AttributeProto.STRING, AttributeProto.STRINGS], "object"),
}
# onnx 1.18 has no numpy dtype for these, and answers with a wider one.
_NARROW_DTYPES: dict[int, tuple[str, int]] = {
    TensorProto.BFLOAT16: ("bfloat16", 16),
    TensorProto.FLOAT8E4M3FN: ("float8_e4m3fn", 8),
    TensorProto.FLOAT8E4M3FNUZ: ("float8_e4m3fnuz", 8),
    TensorProto.FLOAT8E5M2: ("float8_e5m2", 8),
    TensorProto.FLOAT8E5M2FNUZ: ("float8_e5m2fnuz", 8),
    TensorProto.FLOAT4E2M1: ("float4_e2m1fn", 4),
    TensorProto.INT4: ("int4", 4),
    TensorProto.UINT4: ("uint4", 4),
}
_WITHOUT_NUMPY = {
    code
    for code, (name, _) in _NARROW_DTYPES.items()
    if helper.tensor_dtype_to_np_dtype(code).name != name
}


def _dtypes() -> tuple[dict[int, str], dict[int, int]]:
    names, bits = {}, {}
    for code in helper.get_all_tensor_dtypes():
        dtype, label = helper.tensor_dtype_to_np_dtype(code), TensorProto.DataType.Name(code)
        packed = [size for part, size in _PACKED_BITS.items() if part in label]
        described = dtype.name, packed[0] if packed else 8 * dtype.itemsize
        names[code], bits[code] = _NARROW_DTYPES.get(code, described)
    return names | {TensorProto.STRING: "string"}, bits


DTYPE_NAMES, _BITS = _dtypes()
_UNPACKED = {code for code, bits in _BITS.items() if bits >= 8} - _WITHOUT_NUMPY
DTYPE_CODES = {name: code for code, name in DTYPE_NAMES.items()}


def numpy_dtype(code: int) -> np.dtype[Any]:
    if code in _WITHOUT_NUMPY:
        raise PassError(f"Writing a {DTYPE_NAMES[code]} value needs onnx 1.19 or later.")
    return helper.tensor_dtype_to_np_dtype(code)


def decode_type(proto: TypeProto, *, symbols: bool = False) -> TensorType:
    kind = proto.WhichOneof("value")
    if kind is None:
        return TensorType()
    native = None if kind == "tensor_type" else proto.SerializeToString()
    if kind not in ("tensor_type", "sparse_tensor_type"):
        return TensorType(kind.removesuffix("_type"), native=native)
    tensor = getattr(proto, kind)
    shape = None
    if tensor.HasField("shape"):
        shape = tuple(_decode_size(dim, symbols) for dim in tensor.shape.dim)
    return TensorType(DTYPE_NAMES.get(tensor.elem_type), shape, native=native)


def _decode_size(dim: TensorShapeProto.Dimension, symbols: bool) -> Size:
    if dim.HasField("dim_value"):
        return dim.dim_value if dim.dim_value >= 0 else None
    return dim.dim_param if symbols and isinstance(dim.dim_param, str) and dim.dim_param else None


def encode_type(known: TensorType) -> TypeProto:
    if known.native is not None:
        return TypeProto.FromString(known.native)
    if known.dtype not in DTYPE_CODES:
        return TypeProto()
    return helper.make_tensor_type_proto(DTYPE_CODES[known.dtype], known.shape)


def is_complete(proto: TypeProto) -> bool:
    """Tell whether a type is enough for an input or output of the main graph."""
    known = decode_type(proto)
    is_tensor = proto.HasField("tensor_type") or proto.HasField("sparse_tensor_type")
    return known.dtype is not None and (known.shape is not None or not is_tensor)


def type_string(proto: TypeProto) -> str | None:
    """Spell a type as the ops' schemas do. None if its element type is not declared."""
    kind: str | None = proto.WhichOneof("value")
    if kind in ("sequence_type", "optional_type"):
        element = type_string(getattr(proto, kind).elem_type)
        return element and f"{'seq' if kind == 'sequence_type' else 'optional'}({element})"
    if kind == "tensor_type":
        code = proto.tensor_type.elem_type
        return f"tensor({TensorProto.DataType.Name(code).lower()})" if code in _BITS else None
    return kind


def type_of_weight(weight: Weight) -> TypeProto:
    return helper.make_tensor_type_proto(values_of(weight).data_type, list(weight.dims))


def is_external(tensor: TensorProto) -> bool:
    return bool(tensor.data_location == _EXTERNAL)


def stored_bytes(weight: Weight) -> int | None:
    """Return the size that a weight declares, without reading its data."""
    if isinstance(weight, SparseTensorProto):
        values, indices = stored_bytes(weight.values), stored_bytes(weight.indices)
        return None if values is None or indices is None else values + indices
    dtype, dims = weight.data_type, weight.dims[:]
    if dtype == _STRING:
        return sum(map(len, weight.string_data))
    if dtype not in _BITS or len(dims) > _MOST_DIMENSIONS or (dims and min(dims) < 0):
        return None
    size: int = (math.prod(dims) * _BITS[dtype] + 7) // 8
    return size if size < 1 << 48 else None  # No file is that large: the shape is damaged.


def is_raw(tensor: TensorProto, size: int) -> bool:
    """Tell whether raw data of this size would be the tensor's elements, as numpy stores them."""
    is_plain = tensor.data_type in _UNPACKED and tensor.data_type != _STRING
    return is_plain and not tensor.HasField("segment") and 0 < size == stored_bytes(tensor)


def decode_tensor(weight: Weight, apart: bytes | memoryview | None = None) -> Array | None:
    """Return None for a tensor that is sparse, stripped of its data or damaged.

    `apart` is its raw data, if that was left in the file's bytes or is external.
    """
    if isinstance(weight, SparseTensorProto) or stored_bytes(weight) is None:
        return None
    if weight.data_type in _WITHOUT_NUMPY or (apart is None and is_external(weight)):
        return None
    if apart is not None and is_raw(weight, len(apart)):  # Copied, if the file does not align it.
        return np.frombuffer(bytes(apart), numpy_dtype(weight.data_type)).reshape(weight.dims[:])
    if apart is not None:
        weight = TensorProto(data_type=weight.data_type, dims=weight.dims, raw_data=bytes(apart))
    try:
        return arrays.to_array(weight)
    except (ValueError, TypeError, IndexError):
        return None


def with_value(weight: Weight, value: object) -> TensorProto:
    """Return a weight with another value, in its own dtype. A scalar fills its shape."""
    if isinstance(value, TensorProto):
        return value
    stored, known = values_of(weight), decode_type(type_of_weight(weight))
    array = fit(stored.name, value, known if np.ndim(value) == 0 else TensorType(known.dtype))  # type: ignore[arg-type]
    return arrays.from_array(array.astype(numpy_dtype(stored.data_type)), stored.name)


def weight_key(
    weight: Weight,
    owner: str,
    apart: memoryview | None = None,
    read_external: Callable[[TensorProto, int | None], bytes | None] = lambda tensor, most: None,
) -> Hashable:
    """Return a key that is equal for equal values. One without data equals only its own `owner`."""
    if isinstance(weight, SparseTensorProto):
        return *weight.dims, weight_key(weight.values, owner), weight_key(weight.indices, owner)
    read: _ValueReader = partial(_value_bytes, weight, apart)
    if is_external(weight):  # If its data cannot be read, it is known by its location.
        read = partial(read_external, weight)
        owner = repr([(entry.key, entry.value) for entry in weight.external_data])
    content: Hashable
    if weight.data_type == _STRING:
        content = tuple(weight.string_data) or owner
    elif (size := stored_bytes(weight)) is None:
        content = owner
    elif size >= _LARGE_BYTES:
        content = _LargeValue(read, owner)
    else:
        content = _digest(read(None)) or owner
    return weight.data_type, *weight.dims[:], content


class _LargeValue:
    """A key that reads its weight only to tell it from another of the same dtype and shape.

    Nearly all of those differ in their first bytes, so that few are ever hashed.
    """

    def __init__(self, read: _ValueReader, owner: str) -> None:
        self._read, self._owner = read, owner

    @cached_property
    def _start(self) -> bytes | str:
        return self._owner if (data := self._read(_COMPARED_FIRST)) is None else bytes(data)

    @cached_property
    def _whole(self) -> bytes | None:
        return _digest(self._read(None))

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, _LargeValue)
            and self._start == other._start
            and self._whole == other._whole
        )

    def __hash__(self) -> int:
        return 0


def _value_bytes(
    weight: TensorProto, apart: memoryview | None, most: int | None
) -> bytes | memoryview | None:
    """Return the same bytes for the same value, however it is stored. None if there is none."""
    raw: bytes | memoryview = weight.raw_data if apart is None else apart
    if is_raw(weight, len(raw)):
        return raw[:most]
    return None if (value := decode_tensor(weight)) is None else value.tobytes()[:most]


def _digest(data: bytes | memoryview | None) -> bytes | None:
    return None if data is None else hashlib.sha256(data).digest()


def constant_weight(node: NodeProto) -> Weight | None:
    """Return a Constant's value, whichever attribute holds it."""
    attributes = node.attribute[:]
    if len(attributes) != 1 or (attribute := attributes[0]).ref_attr_name:
        return None
    if attribute.HasField("t"):
        return attribute.t
    if attribute.HasField("sparse_tensor"):
        return attribute.sparse_tensor
    if attribute.type not in _CONSTANT_DTYPES:
        return None
    value = np.array(helper.get_attribute_value(attribute), _CONSTANT_DTYPES[attribute.type])
    return arrays.from_array(value)


def node_key(node: NodeProto, outputs: list[str], opsets: Mapping[str, frozenset[int]]) -> Hashable:
    """Outputs count, because an op such as Split or LSTM computes what it is asked for."""
    domain, keys = domain_of(node.domain), None
    if attributes := node.attribute[:]:
        defaults = default_attributes(domain, node.op_type, opsets.get(domain, frozenset()))
        keys = frozenset([_attribute_key(item, outputs) for item in attributes]) - defaults or None
    shape = len(outputs) if all(outputs) else tuple(map(bool, outputs))
    return domain, node.overload, shape, keys


def _attribute_key(attribute: AttributeProto, outputs: list[str]) -> Hashable:
    """Bodies are rows of the graph, so they count only by name."""
    if attribute.HasField("t"):
        return attribute.name, weight_key(attribute.t, "".join(outputs))
    if attribute.HasField("g") or attribute.graphs:
        return attribute.name
    return attribute.SerializeToString()


def decode_attribute(attribute: AttributeProto) -> object:
    if attribute.ref_attr_name:
        return f"@{attribute.ref_attr_name}"
    value = helper.get_attribute_value(attribute)
    return list(map(plain_value, value)) if isinstance(value, list) else plain_value(value)


def plain_value(value: object) -> object:
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, TypeProto):
        return str(decode_type(value))
    if isinstance(value, Weight):
        array = decode_tensor(value)
        return f"{decode_type(type_of_weight(value))}, not decoded" if array is None else array
    return value


def encode_attribute(name: str, value: object) -> AttributeProto:
    if isinstance(value, AttributeProto):
        attribute = AttributeProto()
        attribute.CopyFrom(value)
        attribute.name = name
        return attribute
    try:
        return helper.make_attribute(
            name, arrays.from_array(value) if isinstance(value, np.ndarray) else value
        )
    except (TypeError, ValueError) as error:
        raise PassError(
            f"The attribute {name!r} cannot hold {value!r:.100} in ONNX. "
            "Give a number, a string, an array or a list of one of these."
        ) from error
