"""Roots: the nodes that the outside world knows by name, which no pass may take away."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from graphlab.core.columns import strings, text_column

USER = "user"
INFERRED = "inferred"
ASSETS = "assets"  # Each of its roots is fed the path of the file that its key names.
ITERATORS = "iterators"  # Its roots start an iterator that the fetches read.
OBJECT_GRAPH = "object graph"  # Its roots keep what Python objects in the file refer to.
LOCAL_VARIABLES = "local_variables"  # Its roots set variables that no checkpoint holds.


class Root(NamedTuple):
    name: str
    role: str  # fetch, feed, init, keep, save, restore or queue
    source: str  # USER, INFERRED, or the signature or collection that names it
    id: int
    port: int = 0
    key: str = ""  # What the source calls it, such as a signature's output key.
    fed: bool = False  # Callers may replace its value: feeds, but also a saver's file name.
    training: bool = False  # Inference does not need it.
    sets_variable: bool = False  # An init root that gives one variable its first value.


def root_table(roots: Sequence[Root]) -> pd.DataFrame:
    name, role, source, node, port, key, *flags = (
        zip(*roots, strict=True) if roots else [()] * len(Root._fields)
    )
    columns = [
        *(text_column(strings(column)) for column in (name, role, source)),
        *(np.array(column, np.int32) for column in (node, port)),
        text_column(strings(key)),
        *(np.array(column, bool) for column in flags),
    ]
    return pd.DataFrame(dict(zip(Root._fields, columns, strict=True)), copy=False)


def root_rows(table: pd.DataFrame) -> list[Root]:
    return list(map(Root._make, table.to_numpy(object).tolist()))


def with_roots(table: pd.DataFrame, more: Sequence[Root]) -> pd.DataFrame:
    return pd.concat([table, root_table(more)], ignore_index=True) if more else table
