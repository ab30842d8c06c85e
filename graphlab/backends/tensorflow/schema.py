"""TensorFlow's protobuf messages, and lighter views of them.

The descriptors live in private pools, so they cannot clash with a TensorFlow or TensorBoard in
the same process.
"""

import gzip
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.resources import files
from typing import Any, TypeAlias

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from graphlab.support.errors import FormatError, LimitError
from graphlab.support.limits import MAX_NESTING

Message: TypeAlias = Any  # The classes are made at run time.

_ONE_POOL = threading.Lock()  # Threads that race would each build one, and their classes differ.
_Field = descriptor_pb2.FieldDescriptorProto
_NODE_LISTS = {("GraphDef", "node"), ("FunctionDef", "node_def")}

# Each view reads a few fields of a NodeDef and carries the others along undecoded.
# A field is (name, number, type), and `*` marks it as repeated.
_VIEWS: dict[str, list[tuple[str, int, str]]] = {
    "Header": [
        ("name", 1, "string"),
        ("op", 2, "string"),
        ("*input", 3, "string"),
        ("device", 4, "string"),
    ],
    "AttrEntries": [("*attr", 5, "bytes")],
    # Concatenated NodeDefs parse as one message, in which repeated fields collect the values of
    # all nodes. That yields whole columns from one call to the parser.
    "Columns": [
        ("*name", 1, "bytes"),
        ("*op", 2, "bytes"),
        ("*input", 3, "bytes"),
        ("*device", 4, "bytes"),
        ("attr", 5, "EntryColumns"),
    ],
    "EntryColumns": [("value", 2, "ValueColumns")],
    "ValueColumns": [("list", 1, "ListColumns"), ("func", 10, "FunctionColumns")],
    "ListColumns": [("*s", 2, "bytes"), ("func", 9, "FunctionColumns")],
    "FunctionColumns": [("*name", 1, "bytes")],
}


def data_file(name: str) -> bytes:
    return gzip.decompress(files(__package__).joinpath(f"{name}.binpb.gz").read_bytes())


@cache
def full(name: str) -> Message:
    """Return the class of a TensorFlow message, such as "NodeDef"."""
    with _ONE_POOL:
        return _class(_pool(nodes_as_bytes=False), f"tensorflow.{name}")


@cache
def shell(name: str) -> Message:
    """Return the class of a TensorFlow message in which each node stays a string of bytes."""
    with _ONE_POOL:
        return _class(_pool(nodes_as_bytes=True), f"tensorflow.{name}")


@cache
def view(name: str) -> Message:
    """Return the class of one of the views of a NodeDef."""
    with _ONE_POOL:
        return _class(_view_pool(), name)


@contextmanager
def decoding(label: str) -> Iterator[None]:
    """Report damage in the parts of a file that are decoded on demand."""
    try:
        yield
    except (DecodeError, UnicodeDecodeError) as error:
        if "MaxDepth" in str(error):
            raise LimitError(f"{label} nests more than {MAX_NESTING} messages.") from error
        raise FormatError(f"{label} is damaged ({error}). Copy or export it again.") from error


def _class(pool: Any, name: str) -> Message:
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(name))


@cache
def _pool(*, nodes_as_bytes: bool) -> Any:
    pool = descriptor_pool.DescriptorPool()
    for file in descriptor_pb2.FileDescriptorSet.FromString(data_file("descriptors")).file:
        for message in file.message_type:
            for field in message.field:
                if nodes_as_bytes and (message.name, field.name) in _NODE_LISTS:
                    field.type = _Field.TYPE_BYTES
                    field.ClearField("type_name")
        pool.Add(file)
    return pool


@cache
def _view_pool() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="views.proto", syntax="proto3")
    scalars = {"string": _Field.TYPE_STRING, "bytes": _Field.TYPE_BYTES}
    for view_name, fields in _VIEWS.items():
        message = file.message_type.add(name=view_name)
        for name, number, kind in fields:
            message.field.add(
                name=name.lstrip("*"),
                number=number,
                label=_Field.LABEL_REPEATED if name[0] == "*" else _Field.LABEL_OPTIONAL,
                type=scalars.get(kind, _Field.TYPE_MESSAGE),
                type_name=None if kind in scalars else f".{kind}",
            )
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return pool
