"""Attribute values and tensors, between protobuf and plain Python."""

import hashlib
import math
import re
from collections.abc import Hashable, Iterator
from functools import cache
from itertools import accumulate, pairwise

import numpy as np

from graphlab.backends.protobuf import read_varint
from graphlab.backends.tensorflow.schema import Message, full
from graphlab.core.types import Array, bfloat16_bits, from_bfloat16_bits
from graphlab.support.errors import LimitError, UsageError
from graphlab.support.limits import MAX_TENSOR_BYTES

Shape = tuple[int | None, ...]

_NUMPY_NAMES = {"float": "float32", "double": "float64", "half": "float16"}
_REF_OFFSET = 100  # DT_FLOAT_REF is DT_FLOAT + 100.
# By dtype: how `tensor_content` stores it, and the field that lists its values otherwise.
_STORAGE = {
    "float32": ("<f4", "float_val"),
    "float64": ("<f8", "double_val"),
    "float16": ("<u2", "half_val"),
    "bfloat16": ("<u2", "half_val"),
    "int8": ("i1", "int_val"),
    "int16": ("<i2", "int_val"),
    "int32": ("<i4", "int_val"),
    "int64": ("<i8", "int64_val"),
    "uint8": ("u1", "int_val"),
    "uint16": ("<u2", "int_val"),
    "uint32": ("<u4", "uint32_val"),
    "uint64": ("<u8", "uint64_val"),
    "qint8": ("i1", "int_val"),
    "qint16": ("<i2", "int_val"),
    "qint32": ("<i4", "int_val"),
    "quint8": ("u1", "int_val"),
    "quint16": ("<u2", "int_val"),
    "bool": ("?", "bool_val"),
    "complex64": ("<c8", "scomplex_val"),
    "complex128": ("<c16", "dcomplex_val"),
    "string": ("O", "string_val"),
}
_ONE_BYTE = re.compile(r"float[48]_\w+|u?int[24]")  # numpy has no dtype for these.


@cache
def _dtype_names() -> dict[int, str]:
    values = full("TensorProto").DESCRIPTOR.fields_by_name["dtype"].enum_type.values
    names = {value.number: value.name.removeprefix("DT_").lower() for value in values}
    return {code: _NUMPY_NAMES.get(name, name) for code, name in names.items() if code}


def dtype_name(code: int) -> str | None:
    return _dtype_names().get(code - _REF_OFFSET if code > _REF_OFFSET else code)


def dtype_code(name: str) -> int:
    for code, known in _dtype_names().items():
        if known == name:
            return code
    raise UsageError(f"{name!r} is not a TensorFlow dtype. Use a name such as 'float32'.")


def decode_shape(shape: Message) -> Shape | None:
    if shape.unknown_rank:
        return None
    return tuple(None if dim.size < 0 else dim.size for dim in shape.dim)


def encode_shape(shape: Shape | None) -> Message:
    if shape is None:
        return full("TensorShapeProto")(unknown_rank=True)
    return full("TensorShapeProto")(dim=[{"size": -1 if size is None else size} for size in shape])


def tensor_bytes(tensor: Message) -> int | None:
    """Return the size of a tensor in memory, without decoding it."""
    dtype = dtype_name(tensor.dtype)
    if dtype == "string":
        return sum(map(len, tensor.string_val)) or len(tensor.tensor_content)
    if dtype in ("variant", "resource"):
        return int(tensor.ByteSize())
    return array_bytes(dtype, tensor.tensor_shape)


def array_bytes(dtype: str | None, shape: Message) -> int | None:
    sizes = [dim.size for dim in shape.dim]
    if shape.unknown_rank or min(sizes, default=0) < 0:
        return None
    if dtype in _STORAGE:
        return int(math.prod(sizes) * np.dtype(_STORAGE[dtype][0]).itemsize)
    return int(math.prod(sizes)) if _ONE_BYTE.fullmatch(dtype or "") else None


def decode_tensor(tensor: Message) -> Array | None:
    """Return a tensor's value, or None if it has no numpy form. bfloat16 becomes float32."""
    stored = _stored_values(tensor)
    if stored is None:
        return None
    shape = [dim.size for dim in tensor.tensor_shape.dim]
    size = math.prod(shape)
    if math.prod(filter(None, shape)) * stored.itemsize > MAX_TENSOR_BYTES:
        raise LimitError(
            f"A constant of shape {shape} is past the limit of {MAX_TENSOR_BYTES >> 30} GiB."
        )
    if len(stored) < size:  # The last value repeats.
        stored = np.concatenate([stored, np.repeat(stored[-1:], size - len(stored))])
    values = stored[:size].reshape(shape)
    match dtype_name(tensor.dtype):
        case "float16":
            return values.view("<f2")
        case "bfloat16":
            return from_bfloat16_bits(values)
    return values


def encode_tensor(value: Array, dtype: str | None = None) -> Message:
    dtype = dtype or ("string" if value.dtype.kind in "OSU" else value.dtype.name)
    is_raw = value.dtype.name == dtype and _ONE_BYTE.fullmatch(dtype)
    if dtype not in _STORAGE and not is_raw:
        raise UsageError(f"A constant cannot have the dtype {dtype}.")
    tensor = full("TensorProto")(dtype=dtype_code(dtype), tensor_shape=encode_shape(value.shape))
    if is_raw:
        tensor.tensor_content = value.tobytes()
    elif dtype == "string":
        items = value.reshape(-1).tolist()
        tensor.string_val.extend(
            item if isinstance(item, bytes) else str(item).encode() for item in items
        )
    elif dtype == "bfloat16":
        tensor.tensor_content = bfloat16_bits(value).tobytes()
    else:
        storage = "<f2" if dtype == "float16" else _STORAGE[dtype][0]
        tensor.tensor_content = value.astype(storage, copy=False).tobytes()
    return tensor


def tensor_key(tensor: Message) -> Hashable:
    """Return a key that is equal for tensors of equal bits, however each is encoded."""
    stored = _stored_values(tensor)
    if stored is None or stored.dtype == object:
        return hashlib.sha256(tensor.SerializeToString(deterministic=True)).digest()
    shape = tuple(dim.size for dim in tensor.tensor_shape.dim)
    stored = np.ascontiguousarray(stored[: math.prod(shape)])
    bits = stored.view(f"V{stored.itemsize}")
    if len(bits) > 1 and bits[-1] == bits[-2]:  # Cut the repeats that a short encoding leaves out.
        differing = np.flatnonzero(bits != bits[-1])
        stored = stored[: differing[-1] + 2 if differing.size else 1]
    return tensor.dtype, shape, hashlib.sha256(stored.data).digest()


def _stored_values(tensor: Message) -> Array | None:
    """Return the values as listed: at least one, but maybe fewer than the shape has."""
    dtype = dtype_name(tensor.dtype)
    sizes = [dim.size for dim in tensor.tensor_shape.dim]
    if dtype not in _STORAGE or min(sizes, default=0) < 0 or len(sizes) > 64:
        return None
    storage, field = np.dtype(_STORAGE[dtype][0]), _STORAGE[dtype][1]
    if content := tensor.tensor_content:
        if dtype == "string":
            return _packed_strings(content, math.prod(sizes))
        fits = len(content) == math.prod(sizes) * storage.itemsize
        return np.frombuffer(content, storage) if fits else None
    listed = getattr(tensor, field)[:]
    if dtype == "string":
        return np.array(listed or [b""], object)
    if storage.kind == "c":
        listed = [complex(*pair) for pair in zip(listed[::2], listed[1::2], strict=False)]
    return np.array(listed or [0], np.uint64 if dtype == "uint64" else None).astype(storage)


def _packed_strings(content: bytes, count: int) -> Array | None:
    """Split strings that are stored as all their lengths, in varints, and then all their bytes."""
    lengths, end = list[int](), 0
    while len(lengths) < count and end < len(content):
        length, end = read_varint(content, end)
        lengths.append(length)
    bounds = list(accumulate(lengths, initial=end))
    if not 0 < count == len(lengths) or bounds[-1] != len(content):
        return None
    return np.array([content[start:end] for start, end in pairwise(bounds)], object)


def decode_attribute(value: Message) -> object:
    field = value.WhichOneof("value")
    if field != "list":
        return None if field is None else _decode_item(field, getattr(value, field))
    listed = value.list.ListFields()
    return [_decode_item(field.name, item) for field, items in listed for item in items]


def _decode_item(field: str, item: Message) -> object:
    match field:
        case "s":
            return item.decode(errors="backslashreplace")
        case "type":
            return dtype_name(item)
        case "shape":
            return decode_shape(item)
        case "tensor":
            return decode_tensor(item)
        case "func":
            return item.name
        case "placeholder":
            return f"${item}"
    return item


def encode_attribute(value: object, declared: str | None = None) -> Message:
    """Encode a plain value. `declared` is the registry's type for it, such as "list(type)"."""
    attr_value = full("AttrValue")
    if hasattr(value, "SerializeToString"):
        return attr_value.FromString(value.SerializeToString())
    try:
        is_list = declared.startswith("list") if declared else isinstance(value, list | tuple)
        if not is_list:
            return attr_value(**dict([_encode_item(value, declared)]))
        encoded = attr_value(list={})
        for item in value:  # type: ignore[attr-defined]
            field, item = _encode_item(item, declared and declared[len("list(") : -1])
            getattr(encoded.list, field).append(item)
    except (TypeError, ValueError) as error:
        raise UsageError(f"{value!r} is not a valid {declared or 'attribute'}: {error}") from error
    return encoded


def _encode_item(item: Message, declared: str | None) -> tuple[str, object]:
    item = item.item() if isinstance(item, np.generic) else item
    if declared == "type":
        return "type", dtype_code(item if isinstance(item, str) else np.dtype(item).name)
    if declared == "shape":
        return "shape", encode_shape(item)
    if declared == "func":
        return "func", full("NameAttrList")(name=item)
    if declared == "tensor" or isinstance(item, np.ndarray):
        return "tensor", encode_tensor(np.asarray(item))
    if isinstance(item, str | bytes):
        return "s", item.encode() if isinstance(item, str) else item
    if isinstance(item, bool):
        return "b", item
    return ("i" if isinstance(item, int) and declared != "float" else "f"), item


def named_functions(value: Message) -> Iterator[str]:
    """Yield the functions that an attribute names, those in their own attributes too."""
    pending = [value]
    while pending:
        value = pending.pop()
        for function in [value.func] if value.HasField("func") else value.list.func:
            yield function.name
            pending.extend(function.attr.values())
