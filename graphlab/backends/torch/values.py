"""A node's arguments: between the archive's JSON and plain Python values."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self, TypeAlias

import numpy as np

from graphlab.support.errors import PassError

Json: TypeAlias = dict[str, Any]

DTYPES = {
    **dict(enumerate(["uint8", "int8", "int16", "int32", "int64", "float16", "float32"], 1)),
    **dict(enumerate(["float64", "complex32", "complex64", "complex128", "bool", "bfloat16"], 8)),
    **dict(enumerate(["uint16", "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz"], 28)),
    **dict(enumerate(["float8_e5m2fnuz", "float8_e8m0fnu", "uint32", "uint64"], 32)),
}
DTYPE_CODES = {name: code for code, name in DTYPES.items()}
STRIDED = 7
SCALARS = {"as_sym_int": "int64", "as_sym_bool": "bool", "as_sym_float": "float64"}
"""The kinds of value that are Python numbers when the program runs, with their dtypes."""

_NAMES = {
    "as_scalar_type": DTYPES,
    "as_layout": {STRIDED: "strided"},
    "as_memory_format": {1: "contiguous", 2: "channels_last", 3: "channels_last_3d", 4: "preserve"},
}
_KIND_OF_TYPE = {
    "ScalarType": "as_scalar_type",
    "Layout": "as_layout",
    "MemoryFormat": "as_memory_format",
}
_PLAIN = ("as_int", "as_bool", "as_string", "as_ints", "as_bools", "as_strings", "as_int_lists")
_LISTS = ("as_tensors", "as_floats", "as_sym_ints", "as_sym_bools", "as_sym_floats")


class InputRef(str):
    """Stands for one of a node's inputs among its arguments, and reads as "%0"."""

    number: int
    is_scalar: bool  # A Python number arrives there, and no tensor.

    def __new__(cls, number: int, is_scalar: bool = False) -> Self:
        port = super().__new__(cls, f"%{number}")
        port.number, port.is_scalar = number, is_scalar
        return port

    def __getnewargs__(self) -> tuple[int, bool]:  # type: ignore[override]
        return self.number, self.is_scalar

    def __repr__(self) -> str:
        return str(self)


class NamedValue(str):
    """A dtype, device, body or the like, which reads as its name and is written as it was."""

    stored: Json


def _named(name: object, stored: Json) -> NamedValue:
    named = NamedValue(name)
    named.stored = stored
    return named


def device_name(device: Json) -> str:
    index = device.get("index")
    return str(device["type"]) if index is None else f"{device['type']}:{index}"


def encode_device(name: str) -> Json:
    kind, _, index = name.partition(":")
    return {"type": kind, "index": int(index) if index.isdigit() else None}


def decode(argument: Json, refer: Callable[[str, str], Any]) -> Any:
    """`refer(kind, name)` gives what stands for each value of the graph that is named."""
    ((kind, value),) = argument.items()
    if kind in ("as_tensor", "as_custom_obj"):
        return refer(kind, value["name"])
    if kind in _PLAIN:
        return value
    if kind in SCALARS:
        return refer(kind, value["as_name"]) if "as_name" in value else decode(value, refer)
    if kind in _LISTS:
        return [decode({kind[:-1]: item}, refer) for item in value]
    if kind in _NAMES:
        return _named(_NAMES[kind].get(value, value), argument)
    match kind:
        case "as_none":
            return None
        case "as_float":
            return float(value)  # An infinity is stored as text.
        case "as_complex":
            return complex(float(value["real"]), float(value["imag"]))
        case "as_device":
            return _named(device_name(value), argument)
        case "as_graph":
            return _named(value["name"], argument)
        case "as_optional_tensor":
            return decode(value, refer)
        case "as_optional_tensors":
            return [decode(item, refer) for item in value]
        case "as_nested_tensors":
            return [decode({"as_tensors": item}, refer) for item in value]
        case "as_string_to_argument":
            return {key: decode(item, refer) for key, item in value.items()}
    return _named(value, argument)


def reference(kind: str, name: str) -> Json:
    return {kind: {"as_name": name} if kind in SCALARS else {"name": name}}


def encode(value: Any, resolve: Callable[[Any], Json], declared: str = "") -> Json:
    """`resolve` writes an `InputRef` or a `NamedValue`. `declared` is the signature's type."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, InputRef | NamedValue):
        return resolve(value)
    match value:
        case None:
            return {"as_none": True}
        case bool():
            return {"as_bool": value}
        case int():
            return {"as_int": value}
        case float():
            text = "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
            return {"as_float": value if math.isfinite(value) else text}
        case complex():
            return {"as_complex": {"real": value.real, "imag": value.imag}}
        case str():
            return _encode_name(value, declared.removeprefix("Optional[").removesuffix("]"))
        case Mapping():
            return {"as_string_to_argument": {k: encode(v, resolve) for k, v in value.items()}}
        case list() | tuple():
            return _encode_list([encode(item, resolve) for item in value], declared)
    raise PassError(f"A torch.export program cannot hold the argument {value!r:.100}.")


def _encode_name(name: str, declared: str) -> Json:
    if declared == "Device":
        return {"as_device": encode_device(name)}
    if (kind := _KIND_OF_TYPE.get(declared)) is None:
        return {"as_string": name}
    codes = {each: code for code, each in _NAMES[kind].items()}
    if name not in codes:
        raise PassError(f"{name!r} is no {declared}. There are: {', '.join(codes)}.")
    return {kind: codes[name]}


def _encode_list(items: list[Json], declared: str) -> Json:
    kinds = {kind for item in items for kind in item}
    bare = [value for item in items for value in item.values()]
    if not items:
        return {"as_tensors" if "Tensor" in declared else "as_ints": []}
    if kinds <= {"as_tensor", "as_none"} and "as_none" in kinds:
        return {"as_optional_tensors": items}
    if kinds in ({"as_ints"}, {"as_tensors"}):
        return {"as_int_lists" if "as_ints" in kinds else "as_nested_tensors": bare}
    for scalar in SCALARS:
        if scalar in kinds and kinds <= {scalar, scalar.replace("_sym", "")}:
            return {f"{scalar}s": [item.get(scalar, item) for item in items]}
    if kinds == {"as_int", "as_float"}:
        return {"as_floats": bare}
    if len(kinds) == 1 and (kind := f"{kinds.pop()}s") in _PLAIN + _LISTS:
        return {kind: bare}
    raise PassError(f"A torch.export program cannot hold the list {items!r:.100}.")


def ports_in(value: Any) -> Iterator[int]:
    """Yield the inputs that an argument, or several of them, read."""
    if isinstance(value, InputRef):
        yield value.number
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from ports_in(item)


def replace_ports(value: Any, replacement: Callable[[int], Any]) -> Any:
    if isinstance(value, InputRef):
        return replacement(value.number)
    if isinstance(value, list | tuple):
        return [replace_ports(item, replacement) for item in value]
    return value
