"""The column types that a graph is made of."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields
from typing import Any, Self, TypeAlias

import numpy as np
import numpy.typing as npt
import pandas as pd
import pyarrow as pa

Ids: TypeAlias = npt.NDArray[np.integer[Any]]
Mask: TypeAlias = npt.NDArray[np.bool_]
Floats: TypeAlias = npt.NDArray[np.float64]
Strings: TypeAlias = Any  # A pyarrow array of large strings; pyarrow ships no types.

NONE = -1
"""In a column of ids: no node."""

CONTROL = -1
"""In a column of ports: the edge carries order, not data."""

PANDAS_VERSION = tuple(int(part) for part in pd.__version__.split(".")[:2])

TEXT: Any = (
    pd.StringDtype("pyarrow", na_value=np.nan)
    if PANDAS_VERSION >= (2, 3)
    else pd.api.types.pandas_dtype("string[pyarrow_numpy]")
)
"""The dtype of text: pandas 3's `str`. Under that name, pandas 2 turns a gap into "nan"."""


def int32(values: npt.ArrayLike) -> Ids:
    return np.asarray(values, dtype=np.int32).reshape(-1)


def strings(values: Sequence[str]) -> Strings:
    return pa.array(values, pa.large_string())


def each_row(*columns: npt.NDArray[Any]) -> Iterator[tuple[Any, ...]]:
    """Go through columns side by side, as Python's numbers, which are much faster in a loop."""
    return zip(*(column.tolist() for column in columns), strict=True)


def text_column(values: Strings) -> Any:
    """Wrap Arrow strings for a DataFrame without copying them."""
    return pd.array(values, dtype=TEXT)


@contextmanager
def system_allocator() -> Iterator[None]:
    """Let Arrow reuse what others have freed. Its own pool would first clear fresh huge pages."""
    pool = pa.default_memory_pool()
    pa.set_memory_pool(pa.system_memory_pool())
    try:
        yield
    finally:
        pa.set_memory_pool(pool)


def pair_keys(first: npt.ArrayLike, second: npt.ArrayLike) -> Ids:
    """Pack two int32 columns into one that sorts by both. A second value of -1 sorts last."""
    keys: Ids = (np.asarray(first, np.int64) << 32) | np.asarray(second).astype(np.uint32)
    return keys


def look_up(sorted_keys: Ids, wanted: Ids) -> Ids:
    """Return the position of each wanted key, or NONE."""
    if not len(sorted_keys):
        return np.full(len(wanted), NONE)
    position = np.minimum(np.searchsorted(sorted_keys, wanted), len(sorted_keys) - 1)
    return np.where(sorted_keys[position] == wanted, position, NONE)


def position_in_group(groups: Ids) -> Ids:
    """Number the rows of each run of equal values 0, 1, 2 and so on."""
    rows = np.arange(len(groups))
    starts = np.where(np.diff(groups, prepend=groups[:1] - 1) != 0, rows, 0)
    return rows - np.maximum.accumulate(starts)


def number_rows(*columns: npt.ArrayLike) -> Ids:
    """Number the rows of some integer columns from 0, so that equal rows have equal numbers."""
    table = np.column_stack([np.asarray(column).astype(np.int64) for column in columns])
    return _number_runs(table.ravel(), np.full(len(table), len(columns)))


def number_sets(size: int, owners: Ids, members: Ids) -> Ids:
    """Number `size` owners from 0, so that those with the same members have equal numbers."""
    by_owner = np.sort(pair_keys(owners, members))
    return _number_runs(by_owner & 0xFFFFFFFF, np.bincount(owners, minlength=size))


def _number_runs(values: Ids, lengths: Ids) -> Ids:
    """Arrow hashes each run of values as one string of bytes."""
    offsets = np.r_[0, np.cumsum(lengths)] * values.itemsize
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(values)]
    runs = pa.Array.from_buffers(pa.large_binary(), len(lengths), buffers)
    return np.array(runs.dictionary_encode().indices)


def pick_examples(numbers: Ids) -> Ids:
    """Pick one row for each number, and return for each row the one with its number."""
    example = np.zeros(numbers.max(initial=-1) + 1, np.int64)
    example[numbers] = np.arange(len(numbers))
    return example[numbers]


def spans(starts: Ids, stops: Ids) -> Ids:
    """Join the ranges from each start to its stop."""
    counts = stops - starts
    rows: Ids = np.repeat(starts - np.cumsum(counts) + counts, counts) + np.arange(counts.sum())
    return rows


@dataclass(frozen=True, eq=False)
class Labels:
    """A string column with few distinct values, such as ops or devices."""

    codes: Ids
    values: tuple[str, ...]

    @classmethod
    def of(cls, column: Strings | list[str]) -> Labels:
        encoded = (strings(column) if isinstance(column, list) else column).dictionary_encode()
        return cls(int32(encoded.indices), tuple(encoded.dictionary.to_pylist()))

    def __getitem__(self, row: int) -> str:
        return self.values[self.codes.item(row)]

    def where(self, test: Callable[[str], object]) -> Mask:
        return np.array([bool(test(value)) for value in self.values], bool).take(self.codes)

    def map(self, change: Callable[[str], str]) -> Labels:
        changed = Labels.of([change(value) for value in self.values])
        return Labels(changed.codes[self.codes], changed.values)

    def take(self, rows: Ids) -> Strings:
        return strings(self.values).take(self.codes[rows])

    def extended(self, values: Sequence[str]) -> Labels:
        """Return the column with more rows."""
        rows = len(self.codes) + np.arange(len(values))
        return Labels(int32(np.r_[self.codes, rows]), self.values).assigned(rows, values)

    def assigned(self, rows: Ids, values: Sequence[str]) -> Labels:
        """Return the column with one new value for each of the rows."""
        code_of = {value: code for code, value in enumerate(self.values)}
        codes = self.codes.copy()
        codes[rows] = [code_of.setdefault(value, len(code_of)) for value in values]
        return Labels(codes, tuple(code_of))


@dataclass(frozen=True, eq=False)
class Edges:
    """Edges as columns. `dst` depends on `src`."""

    src: Ids
    src_port: Ids
    dst: Ids
    dst_port: Ids

    @classmethod
    def of(cls, *columns: npt.ArrayLike) -> Self:
        """Build from one array or scalar a field. Fields left out are -1."""
        padded = [*columns, *[NONE] * (len(fields(cls)) - len(columns))]
        shape = np.broadcast(*padded).shape
        return cls(*[np.full(shape, column, np.int32).ravel() for column in padded])

    @classmethod
    def of_rows(cls, rows: npt.ArrayLike) -> Self:
        """Build from four numbers an edge."""
        return cls.of(*int32(rows).reshape(-1, 4).T)

    @classmethod
    def of_calls(cls, rows: npt.ArrayLike) -> Self:
        """Build from a function, its caller and its selector, three numbers a call."""
        function, caller, selector = int32(rows).reshape(-1, 3).T
        return cls.of(function, NONE, caller, selector).in_input_order()

    @classmethod
    def none(cls) -> Self:
        return cls(*[int32([])] * len(fields(cls)))

    @classmethod
    def concat(cls, parts: Sequence[Self]) -> Self:
        if not parts:
            return cls.none()
        columns = zip(*(part.columns for part in parts), strict=True)
        return cls(*(np.concatenate(column) for column in columns))

    @property
    def columns(self) -> list[Ids]:
        return list(vars(self).values())

    @property
    def control(self) -> Mask:
        return self.src_port < 0

    @property
    def data(self) -> Mask:
        return self.src_port >= 0

    def __len__(self) -> int:
        return len(self.src)

    def __getitem__(self, rows: Ids | Mask | slice) -> Self:
        if isinstance(rows, slice):
            return type(self)(*[column[rows] for column in self.columns])
        if isinstance(rows, np.ndarray) and rows.dtype == bool:
            rows = rows.nonzero()[0]  # Scans the mask once, not once a column.
        return type(self)(*[column.take(rows) for column in self.columns])

    def equals(self, other: Edges) -> bool:
        return all(map(np.array_equal, self.columns, other.columns))

    def in_input_order(self) -> Self:
        """Sort by consumer: its data inputs by port, then its control inputs as they came."""
        return self[np.argsort(pair_keys(self.dst, self.dst_port), kind="stable")]

    def into(self, node: int) -> slice:
        """Return the rows of one node's inputs. The edges must be in input order."""
        start, stop = self.dst.searchsorted(np.array([node, node + 1], self.dst.dtype))
        return slice(int(start), int(stop))

    def find_inputs(self, nodes: Ids, ports: npt.ArrayLike) -> Ids:
        """Return the row of each node's input at a port, or NONE. Needs input order."""
        return look_up(pair_keys(self.dst, self.dst_port), pair_keys(nodes, ports))


@dataclass(frozen=True, eq=False)
class TracedEdges(Edges):
    """Edges that remember which node's removal or rewrite made them, or NONE."""

    cause: Ids
