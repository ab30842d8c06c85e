"""Finding nodes by the names that users give."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from graphlab.core.columns import Ids, Mask, strings
from graphlab.core.graph import MAIN, Graph
from graphlab.core.traits import Kind
from graphlab.support.errors import NAMES_TO_COMPARE, UsageError, did_you_mean

_MOST_DIGITS = 9  # Of a port or an id. Fits an int32.


def split_port(name: str) -> tuple[str, int]:
    """Split `node:3`. A plain `node` and `^node` both give port 0."""
    node, colon, port = name.rpartition(":")
    if colon and _is_number(port):
        return node, int(port)
    return name.removeprefix("^"), 0


def find_in_main(graph: Graph, name: str) -> int:
    """Return the alive node of the main graph that has this name."""
    rows = _named(graph, name)
    in_main = rows[(graph.scope[rows] == MAIN) & (graph.kind[rows] != Kind.MISSING)]
    if (alive := in_main[graph.alive[in_main]]).size:
        return int(alive[0])
    if in_main.size:
        raise UsageError(f"{name!r} was removed by an earlier step. Name it as a root on loading.")
    if (in_bodies := rows[graph.scope[rows] != MAIN]).size:
        raise UsageError(
            f"{name!r} is inside the function {graph.name_of(graph.scope[in_bodies[0]])!r}. "
            "Name a node of the main graph."
        )
    raise unknown_name(graph, name)


def find_all(graph: Graph, name: str | int) -> Ids:
    """Return the rows that an id, `name`, `name:0` or `name@function` means, removed or not.

    A name in the main graph hides the same name in bodies. Digits that name no node are an id.
    """
    if isinstance(name, Integral):
        if not 0 <= int(name) < graph.size:
            raise UsageError(f"There is no node with id {name}. Ids are the index of model.nodes.")
        return np.array([name])
    if not isinstance(name, str):
        raise UsageError(f"{name!r} is neither a node's name nor its id.")
    rows = _named(graph, name)
    if not rows.size:
        rows = _named(graph, split_port(name)[0])
    if not rows.size and "@" in name:
        local, _, function = name.rpartition("@")
        rows = _named(graph, local)
        rows = rows[np.isin(graph.scope[rows], _named(graph, function))]
    if not rows.size and _is_number(name) and int(name) < graph.size:
        return np.array([int(name)])
    if not rows.size:
        raise unknown_name(graph, name)
    in_main = rows[graph.scope[rows] == MAIN]
    return in_main if in_main.size else rows


def ids_of_rows(nodes: Any) -> Any:
    """Return the ids that rows of a node table, or a condition on it, mean. Others pass through."""
    if isinstance(nodes, pd.Series) and pd.api.types.is_bool_dtype(nodes):
        nodes = nodes[nodes].to_frame("chosen")
    if not isinstance(nodes, pd.DataFrame):
        return nodes
    if "id" in nodes:  # As in `decisions` and `roots`, whose index only counts rows.
        return nodes["id"]
    if nodes.index.name not in ("id", "name"):
        raise UsageError("These rows have no node ids. Select from model.nodes, or give names.")
    return nodes.index


def select(graph: Graph, names: Iterable[str | int]) -> Mask:
    """Select the alive nodes among the named ones. Takes one scan for all plain names."""
    names = list(names)
    plain = strings([name for name in names if isinstance(name, str) and _is_text(name)])
    chosen: Mask = np.asarray(pc.is_in(graph.name, plain)) & (graph.scope == MAIN)
    found = set(graph.names_of(np.flatnonzero(chosen)))
    for name in names:
        if not isinstance(name, str) or name not in found:
            chosen[find_all(graph, name)] = True
    return chosen & graph.alive


def unknown_name(graph: Graph, name: str) -> UsageError:
    nearby = graph.name.filter(graph.alive)
    if len(nearby) > NAMES_TO_COMPARE and _is_text(name):
        for part in (name, name.rpartition("/")[0], name[: len(name) // 2], name[len(name) // 2 :]):
            sharing = nearby.filter(pc.match_substring(nearby, part[:500], ignore_case=True))
            if part and len(sharing):
                nearby = sharing
                break
    hint = did_you_mean(name, nearby[:NAMES_TO_COMPARE].to_pylist())
    return UsageError(f"There is no node named {name!r}.{hint or ' model.nodes lists the names.'}")


def _named(graph: Graph, name: str) -> Ids:
    """Return the rows of this name, with results (which may repeat a node's name) last."""
    if not _is_text(name):
        return np.array([], np.intp)
    rows = np.flatnonzero(np.asarray(pc.equal(graph.name, name)))
    return rows[np.argsort(graph.kind[rows] == Kind.RESULT, kind="stable")]


def _is_number(text: str) -> bool:
    return text.isascii() and text.isdigit() and len(text) <= _MOST_DIGITS


def _is_text(name: str) -> bool:
    """Tell names from command-line bytes that were not UTF-8, which Arrow refuses."""
    return name.encode(errors="replace").decode() == name
