"""Laying what a pass set on an operator over its options."""

import copy
import struct
from collections.abc import Mapping
from functools import cache

import numpy as np

from graphlab.backends.tflite.ops import builtin_codes, options_of
from graphlab.backends.tflite.schema import Table, enum_names, schema, snake_case
from graphlab.backends.tflite.values import ENUM_OF_FIELD, plain_fields
from graphlab.support.errors import FormatError, did_you_mean, import_extra

_UNIONS = {"builtinOptions": "BuiltinOptions", "builtinOptions2": "BuiltinOptions2"}
_SHARED_TABLES = {
    **dict.fromkeys(("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D"), "Pool2D"),
    **dict.fromkeys(("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD"), "Reducer"),
    **dict.fromkeys(("REDUCE_ANY", "REDUCE_ALL"), "Reducer"),
    "L2_NORMALIZATION": "L2Norm",
    "CONV_3D_TRANSPOSE": "Conv3D",
}


def change_options(
    operator: Table, new_op: str | None, values: Mapping[str, object], label: str
) -> None:
    """Change an operator, but not the options that it shares with the file's own."""
    if new_op is not None:
        _convert(operator, new_op)
    options = copy.copy(options_of(operator))
    fields = {snake_case(name): name for name in (vars(options) if options else ())}
    for key, value in values.items():
        if key == "custom_options" and isinstance(value, bytes | None):
            operator.customOptions = np.frombuffer(value or b"", np.uint8)
            operator.largeCustomOptionsOffset = operator.largeCustomOptionsSize = 0
        elif key in fields:
            _set(options, fields[key], value, label)
        else:
            raise FormatError(
                f"Cannot save {label!r}: it has no option {key!r}.{did_you_mean(key, fields)} "
                f"It has: {', '.join(fields) or 'none'}."
            )
    for field in _UNIONS:
        if getattr(operator, field) is not None:
            setattr(operator, field, options)


@cache
def default_options(op: str) -> dict[str, object]:
    operator = schema().OperatorT()
    _convert(operator, op)
    return plain_fields(options_of(operator))


def _convert(operator: Table, op: str) -> None:
    """Move to the new op's own options, with the values that both have."""
    name = _SHARED_TABLES.get(op, op).replace("_", "").lower()
    own = _tables().get(name) if op in builtin_codes() else None
    if own is None:
        return
    field, code, kind = own
    before, options = options_of(operator), getattr(schema(), f"{kind}T")()
    for name in vars(options):
        setattr(options, name, getattr(before, name, getattr(options, name)))
    for union in _UNIONS:
        setattr(operator, union, options if union == field else None)
        setattr(operator, f"{union}Type", code if union == field else 0)


@cache
def _tables() -> dict[str, tuple[str, int, str]]:
    return {
        kind.removesuffix("Options").lower(): (field, code, kind)
        for field, union in _UNIONS.items()
        for code, kind in enum_names(union).items()
        if code
    }


def _set(options: Table, field: str, value: object, label: str) -> None:
    default = getattr(type(options)(), field)
    if isinstance(value, str) and field in ENUM_OF_FIELD:
        value = getattr(getattr(schema(), ENUM_OF_FIELD[field]), value, value)
    elif isinstance(value, np.ndarray):
        value = value.tolist()  # The builder would keep the array's own dtype.
    setattr(options, field, default if value is None else value)
    try:
        options.Pack(import_extra("flatbuffers", "tflite", "Saving a TFLite model").Builder())
    except (TypeError, ValueError, OverflowError, struct.error) as error:
        raise FormatError(
            f"Cannot save {label!r}: its option {snake_case(field)!r} cannot hold {value!r:.100}. "
            "Give a value like the one that attributes() shows."
        ) from error
