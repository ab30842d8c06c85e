"""Roots: the nodes that the outside world knows by name, which no pass may take away."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from graphlab.core.columns import TEXT
from graphlab.core.graph import MAIN, Graph
from graphlab.core.traits import Kind, Trait

if TYPE_CHECKING:
    from graphlab.core.source import Source

USER = "user"
INFERRED = "inferred"
ASSETS = "assets"  # Each of its roots is fed the path of the file that its key names.
ITERATORS = "iterators"  # Its roots start an iterator that the fetches read.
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


_DTYPES = dict(zip(Root._fields, [TEXT] * 3 + ["int32"] * 2 + [TEXT] + ["bool"] * 3, strict=True))


def root_table(roots: Sequence[Root]) -> pd.DataFrame:
    columns = zip(*roots, strict=True) if roots else [()] * len(_DTYPES)
    return pd.DataFrame(
        {
            name: pd.Series(column, dtype=dtype)
            for (name, dtype), column in zip(_DTYPES.items(), columns, strict=True)
        }
    )


def with_roots(table: pd.DataFrame, more: Sequence[Root]) -> pd.DataFrame:
    return pd.concat([table, root_table(more)], ignore_index=True) if more else table


def choose_roots(
    graph: Graph,
    source: Source,
    in_file: pd.DataFrame,
    fetch: Sequence[str] | None,
    feed: Sequence[str] | None,
) -> pd.DataFrame:
    """Combine the file's roots with the user's, and infer those that nobody names."""
    named = []
    for role, names in (("fetch", fetch), ("feed", feed)):
        for tensor in dict.fromkeys(source.find_tensor(graph, name) for name in names or ()):
            name = source.tensor_name(graph, tensor)
            if role == "feed" and graph.kind[tensor.node] == Kind.RESULT:
                tensor = next(iter(graph.inputs(tensor.node)), tensor)  # Others may read it too.
            named.append(Root(name, role, USER, *tensor, fed=role == "feed"))
    table = with_roots(in_file[in_file["role"] != "fetch"] if fetch else in_file, named)

    in_main = graph.alive & (graph.scope == MAIN)
    unnamed = graph.has(Trait.PLACEHOLDER) & in_main & ~graph.mask(table["id"][table["fed"]])
    inferred = _inferred(graph, unnamed, "feed")
    if not (table["role"] == "fetch").any():
        known = graph.mask(table["id"]) | graph.mask(graph.edges.src) | unnamed
        sinks = graph.ops & in_main & ~known
        inferred += _inferred(graph, sinks, "fetch")
    table = with_roots(table[table["source"] != ITERATORS], inferred)
    return with_roots(table, source.implied_roots(graph, table)).reset_index(drop=True)


def _inferred(graph: Graph, nodes: np.ndarray, role: str) -> list[Root]:
    ids = np.flatnonzero(nodes)
    return [
        Root(name, role, INFERRED, node, fed=role == "feed")
        for name, node in zip(graph.names_of(ids), ids.tolist(), strict=True)
    ]
