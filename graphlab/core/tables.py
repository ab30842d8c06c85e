"""A graph as people read it: pandas tables, and text with one line a node."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from graphlab.core.columns import (
    PANDAS_VERSION,
    Edges,
    Ids,
    Mask,
    Strings,
    each_row,
    strings,
    text_column,
)
from graphlab.core.graph import MAIN, Graph, Tensor
from graphlab.core.meaning.dialect import Types
from graphlab.core.provenance import Provenance
from graphlab.core.source import Source
from graphlab.core.traits import Kind, Trait
from graphlab.core.walks import back_edges, dependencies, topological_rank
from graphlab.support.terminal import printable_lines

_KIND_NAMES = strings([kind.name.lower() for kind in Kind])
_MOST_VALUES = 8
_MOST_INPUTS = 8
_LONGEST_ATTRIBUTE = 40
_SAID_BY_TYPES = {"T", "N", "dtype", "shape", "value", "tensor_type", "op_version", "quantization"}


class SentenceTable(pd.DataFrame):
    """A table that a notebook shows in full: pandas would cut each sentence at 50 characters."""

    @property
    def _constructor(self) -> type[pd.DataFrame]:
        return SentenceTable

    def _repr_html_(self) -> Any:
        with pd.option_context("display.max_colwidth", None):
            return super()._repr_html_()  # type: ignore[misc]


def editable_copy(table: pd.DataFrame) -> pd.DataFrame:
    """Return a table whose edits leave this one alone. pandas 3 copies on the first write."""
    return table.copy(deep=PANDAS_VERSION < (3, 0))


def names_or_blank(graph: Graph, nodes: Ids) -> Strings:
    """Return the nodes' names, with "" for NONE and for the MAIN scope."""
    blank = nodes < 0
    if blank.all():
        return pa.repeat(pa.scalar("", pa.large_string()), len(nodes))
    return graph.name.take(pa.array(nodes, mask=blank)).fill_null("")


def describe_nodes(graph: Graph, nodes: Ids) -> dict[str, object]:
    """Return the columns that identify nodes in any table."""
    return {
        "name": text_column(graph.name.take(nodes)),
        "function": text_column(names_or_blank(graph, graph.scope[nodes])),
        "op": text_column(graph.op.take(nodes)),
    }


def kind_column(graph: Graph, nodes: Ids) -> object:
    return text_column(_KIND_NAMES.take(graph.kind[nodes]))


def listed_nodes(graph: Graph) -> Ids:
    """Return the ids that `nodes` lists. A function shows in its body's `function` column."""
    return np.flatnonzero(graph.alive & ~graph.of_kind(Kind.FUNCTION))


def node_table(graph: Graph, provenance: Provenance) -> pd.DataFrame:
    nodes, edges = listed_nodes(graph), graph.edges
    described = describe_nodes(graph, nodes)
    control = edges.control
    return pd.DataFrame(
        {
            "name": described["name"],
            "op": described["op"],
            "device": text_column(graph.device.take(nodes)),
            "function": described["function"],
            "kind": kind_column(graph, nodes),
            "data_in": graph.count(edges.dst[~control])[nodes],
            "data_out": graph.count(edges.src[~control])[nodes],
            "control_in": graph.count(edges.dst[control])[nodes],
            "control_out": graph.count(edges.src[control])[nodes],
            "module": text_column(provenance.module.take(nodes)),
            "source": text_column(provenance.source.take(nodes)),
        },
        index=pd.Index(nodes, name="id"),
        copy=False,
    )


def edge_table(graph: Graph, edges: Edges) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "src": edges.src.astype(np.int64),
            "dst": edges.dst.astype(np.int64),
            "src_name": text_column(graph.name.take(edges.src)),
            "dst_name": text_column(graph.name.take(edges.dst)),
            "src_port": edges.src_port.astype(np.int64),
            "dst_port": edges.dst_port.astype(np.int64),
            "control": edges.control,
            "function": text_column(names_or_blank(graph, graph.scope[edges.dst])),
        },
        copy=False,
    )


def sum_by(values: Any, groups: "pd.Series[Any]") -> Any:
    """Sum a column or table by group. A sum with an unknown part is unknown."""
    # pandas 2 has no `skipna=False` for groups.
    return values.groupby(groups).sum().mask(values.isna().groupby(groups).any())


def records(table: pd.DataFrame) -> list[dict[Any, Any]]:
    """Return rows that JSON can hold: what is unknown or infinite is None."""
    cells = table.astype(object)
    return cells.where(table.notna() & ~cells.isin([np.inf, -np.inf]), None).to_dict("records")


# A model as text, one line a node.


class Listing(str):
    """Text that a notebook shows as it is, without quotes."""

    def __repr__(self) -> str:
        return str(self)


def surroundings(graph: Graph, node: int, hops: int) -> Mask:
    """Select a node with its producers and its consumers, that many edges away."""
    edges, above, below = graph.edges, graph.mask([node]), graph.mask([node])
    for _ in range(min(hops, graph.size)):
        more = above | graph.producers(above[edges.dst]), below | graph.consumers(below[edges.src])
        if np.array_equal(more, (above, below)):
            break
        above, below = more
    return above | below


def list_nodes(graph: Graph, source: Source, type_of: Types, chosen: Mask, most: int) -> Listing:
    needs = dependencies(graph, graph.edges[~back_edges(graph)])
    order = np.argsort(topological_rank(graph.size, *needs), kind="stable")
    order = order[(chosen & ~graph.of_kind(Kind.FUNCTION))[order]]
    order = order[np.lexsort((graph.kind[order] == Kind.RESULT, graph.scope[order]))]
    lines, scope = [], MAIN
    for node in order[:most].tolist():
        if graph.scope[node] != scope:
            scope = int(graph.scope[node])
            lines.append(f"function {graph.name_of(scope)}:")
        indent = "" if scope == MAIN else "    "
        lines.append(indent + _line(graph, source, type_of, node))
    if len(order) > most:
        lines.append(f"... and {len(order) - most:,} more. Raise most=, or give a node.")
    return Listing(printable_lines(lines))


def _line(graph: Graph, source: Source, type_of: Types, node: int) -> str:
    edges = graph.edges[graph.edges.into(node)]
    inputs = [
        f"^{graph.name_of(src)}" if port < 0 else source.tensor_name(graph, Tensor(src, port))
        for src, port in each_row(edges.src, edges.src_port)
    ]
    if len(inputs) > _MOST_INPUTS:
        inputs[_MOST_INPUTS:] = [f"... {len(inputs) - _MOST_INPUTS:,} more"]
    if graph.kind[node] == Kind.RESULT:
        return f"return {', '.join(inputs)}"
    tensors = [Tensor(node, port) for port in range(source.output_count(graph, node) or 0)]
    outputs = [
        f"{source.tensor_name(graph, t)}: {type_of(t).for_people()}" for t in tensors[:_MOST_INPUTS]
    ]
    call = f"{graph.op[node]}({', '.join([*inputs, *_settings(graph, source, type_of, node)])})"
    device = f" on {graph.device[node]}" if graph.device[node] else ""
    return f"{', '.join(outputs) or graph.name_of(node)} = {call}{device}"


def _settings(graph: Graph, source: Source, type_of: Types, node: int) -> Iterator[str]:
    if graph.node_has(node, Trait.CONSTANT):
        elements = type_of(Tensor(node)).elements
        value = (
            source.constant(graph, node)
            if elements is not None and elements <= _MOST_VALUES
            else None
        )
        if value is not None:
            yield np.array2string(value, separator=", ", precision=4).replace("\n", "")[:80]
    elif graph.kind[node] == Kind.OP:
        for key, setting in source.attributes(graph, node).items():
            if key not in _SAID_BY_TYPES and not key.startswith("_"):
                text = " ".join(repr(setting).split())
                yield f"{key}={text if len(text) <= _LONGEST_ATTRIBUTE else '...'}"
