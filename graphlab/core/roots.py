"""Roots: the nodes that the outside world knows by name, which no pass may take away."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from graphlab.core.columns import strings, text_column
from graphlab.core.graph import MAIN, Graph
from graphlab.core.traits import Kind, Trait
from graphlab.support.errors import UsageError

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


def choose_roots(
    graph: Graph,
    source: Source,
    earlier: Sequence[Root],
    fetch: Sequence[str] | str | None,
    feed: Sequence[str] | str | None,
) -> pd.DataFrame:
    """Combine the earlier roots with the user's, and infer those that nobody names."""
    fetch, feed, named = _names("fetch", fetch), _names("feed", feed), []
    for role, names in (("fetch", fetch), ("feed", feed)):
        for tensor in dict.fromkeys(source.find_tensor(graph, name) for name in names or ()):
            name = source.tensor_name(graph, tensor)
            if role == "feed" and graph.kind[tensor.node] == Kind.RESULT:
                tensor = next(iter(graph.inputs(tensor.node)), tensor)  # Others may read it too.
            named.append(Root(name, role, USER, *tensor, fed=role == "feed"))
    roots = [
        root
        for root in earlier
        if not (fetch and root.role == "fetch")
        and not (feed is not None and root.role == "feed" and root.source in (USER, INFERRED))
    ] + named

    in_main = graph.alive & (graph.scope == MAIN)
    fed = graph.mask([root.id for root in roots if root.fed])
    unnamed = graph.has(Trait.PLACEHOLDER) & in_main & ~fed
    inferred = _inferred(graph, unnamed, "feed")
    if not any(root.role == "fetch" for root in roots):
        known = graph.mask([root.id for root in roots]) | graph.mask(graph.edges.src) | unnamed
        sinks = graph.ops & in_main & ~known
        inferred += _inferred(graph, sinks, "fetch")
    table = root_table([root for root in roots if root.source != ITERATORS] + inferred)
    return with_roots(table, source.implied_roots(graph, table))


def _names(role: str, names: Sequence[str] | str | None) -> list[str] | None:
    if names is None:
        return None
    listed = list(names) if np.iterable(names) and not isinstance(names, str) else [names]
    if not all(isinstance(name, str) for name in listed):
        raise UsageError(f'{role}= takes tensor names, such as {role}=["y:0"], not {names!r}.')
    return [str(name) for name in listed]


def _inferred(graph: Graph, nodes: np.ndarray, role: str) -> list[Root]:
    ids = np.flatnonzero(nodes).tolist()
    return [Root(graph.name_of(node), role, INFERRED, node, fed=role == "feed") for node in ids]
