"""Serialized NodeDefs as columns, with no Python loop over the nodes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from google.protobuf.message import DecodeError

from graphlab.backends.tensorflow.schema import Message, view
from graphlab.core.columns import Ids, Mask, Strings, int32

_MARK = b"\xff"  # Never part of a name, because it is not UTF-8.
_LIST_MARK = b"\xff\x00graphlab"  # String attributes can hold any bytes, so this one is longer.
_BATCH_BYTES = 1 << 21  # Small enough for the parser to keep reusing the same memory.
# Attribute names after their length, as they are stored. A rare first byte makes the search fast.
_FLAG_KEYS = ("_grappler_do_not_remove", "_gradient_op_type", "inplace", "in_place")
_FLAG_WORDS = [chr(len(key)) + key for key in _FLAG_KEYS]
COLOCATION_PREFIX = "loc:@"


@dataclass(frozen=True, eq=False)
class Listed:
    """A column with any number of values a node."""

    node: Ids
    value: Strings


@dataclass(frozen=True, eq=False)
class NodeColumns:
    name: Strings
    op: Strings
    device: Strings
    inputs: list[Listed]  # In batches, since joining them would copy the largest column.
    anchors: Listed  # The nodes that each is colocated with.
    worth_decoding: Ids  # The few nodes that name a function or may carry a flag.


def byte_sizes(records: Sequence[bytes]) -> Ids:
    return np.fromiter(map(len, records), np.int64, len(records))


def batches(sizes: Ids) -> list[slice]:
    """Split records into runs of about equal size. A large record is alone in its run."""
    starts_run = np.diff(np.cumsum(sizes) // _BATCH_BYTES, prepend=-1) > 0
    starts_run[1:] |= sizes[:-1] > _BATCH_BYTES
    starts: list[int] = np.flatnonzero(starts_run).tolist()
    return [slice(*bounds) for bounds in pairwise([*starts, len(sizes)])]


def read_columns(records: list[bytes]) -> NodeColumns:
    """Parse the records joined by a separator that puts a mark into the columns."""
    parts: dict[str, list[Listed]] = {key: [] for key in _fields(view("Columns")())}
    flagged: list[int] = []
    marked = frozenset({"name", "op", "input"})  # Marks cost time, and many files need no others.
    for batch in batches(byte_sizes(records)):
        some = records[batch]
        fields = _parse(joined := _separator(marked).join(some))
        if not marked.issuperset(fields):
            marked = marked.union(fields)
            fields = _parse(_separator(marked).join(some))
        for key, values in fields.items():
            if len(values) >= len(some):  # Otherwise it holds only the marks.
                parts[key].append(_split(values, _mark(key), batch))
        for word in _words_in(joined):
            flagged += [row for row, record in enumerate(some, batch.start) if word in record]

    inputs = [Listed(part.node, _text(part.value)) for part in parts.pop("input")]
    columns = {key: _concat(parts.pop(key)) for key in list(parts)}  # Frees each in turn.
    is_anchor = np.asarray(pc.starts_with(columns["strings"].value, COLOCATION_PREFIX))
    anchors = pc.binary_slice(
        columns["strings"].value.filter(is_anchor), len(COLOCATION_PREFIX), 1 << 30
    )
    name, op, device = (_last_of_each(columns[k], len(records)) for k in ("name", "op", "device"))
    return NodeColumns(
        name,
        op,
        device,
        inputs,
        Listed(columns["strings"].node[is_anchor], _text(anchors)),
        np.unique(np.r_[int32(flagged), columns["function"].node, columns["functions"].node]),
    )


def attribute_entries(records: list[bytes]) -> Listed:
    """Return each node's attributes, as the undecoded entries of its map."""
    separator = view("AttrEntries")(attr=[_LIST_MARK]).SerializeToString()
    return _concat(
        [
            _split(view("AttrEntries").FromString(separator.join(records[b])).attr, _LIST_MARK, b)
            for b in batches(byte_sizes(records))
        ]
    )


def _fields(columns: Message) -> dict[str, Message]:
    value = columns.attr.value
    return {
        "name": columns.name,
        "op": columns.op,
        "input": columns.input,
        "device": columns.device,
        "strings": value.list.s,
        "function": value.func.name,
        "functions": value.list.func.name,
    }


def _parse(joined: bytes) -> dict[str, Message]:
    """Return the columns that are not empty."""
    fields = _fields(view("Columns").FromString(joined))
    return {key: values for key, values in fields.items() if values}


def _mark(key: str) -> bytes:
    return _LIST_MARK if key == "strings" else _MARK


@cache
def _separator(marked: frozenset[str]) -> bytes:
    marks = view("Columns")()
    for key in marked:
        _fields(marks)[key].append(_mark(key))
    return bytes(marks.SerializeToString())


def _words_in(joined: bytes) -> list[bytes]:
    """Return the flag words that occur. Arrow searches several times faster than `in`."""
    bounds = pa.py_buffer(np.array([0, len(joined)], np.int64))
    text = pa.Array.from_buffers(pa.large_binary(), 1, [None, bounds, pa.py_buffer(joined)])
    return [w.encode() for w in _FLAG_WORDS if pc.match_substring_regex(text, w)[0].as_py()]


def _split(values: Message, mark: bytes, batch: slice) -> Listed:
    nodes = np.arange(batch.start, batch.stop, dtype=np.int32)
    if len(values) == 2 * len(nodes) - 1:  # Most likely one value a node, with marks between.
        column = pa.array(values[::2], pa.large_binary())
        if not _equals(column, mark).any():
            return Listed(nodes, column)
    column = pa.array(values[:], pa.large_binary())
    is_mark = _equals(column, mark)
    if is_mark.sum() != len(nodes) - 1:
        raise DecodeError("a node is cut short")
    rows = np.flatnonzero(~is_mark)
    return Listed(nodes[rows - np.arange(len(rows))], column.take(rows))


def _equals(column: Strings, mark: bytes) -> Mask:
    matches: Mask = pc.equal(column, pa.scalar(mark, pa.large_binary())).to_numpy(False)
    return matches


def _concat(parts: list[Listed]) -> Listed:
    parts = parts or [Listed(int32([]), pa.array([], pa.large_binary()))]
    return Listed(
        np.concatenate([part.node for part in parts]),
        pa.concat_arrays([part.value for part in parts]),
    )


def _last_of_each(column: Listed, nodes: int) -> Strings:
    """Read a singular field: absent is "", and of several values the last counts."""
    values = _text(column.value)
    if np.array_equal(column.node, np.arange(nodes)):
        return values
    row = np.full(nodes, -1)
    row[column.node] = np.arange(len(values))
    return values.take(np.ma.masked_less(row, 0)).fill_null("")


def _text(values: Strings) -> Strings:
    try:
        return values.cast(pa.large_string())
    except pa.ArrowInvalid as error:
        raise DecodeError("a name is not UTF-8") from error
