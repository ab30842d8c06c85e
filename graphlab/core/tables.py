"""The pandas views of a graph."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from graphlab.core.columns import PANDAS_VERSION, Edges, Ids, Strings, strings, text_column
from graphlab.core.graph import Graph
from graphlab.core.provenance import Provenance
from graphlab.core.traits import Kind

_KIND_NAMES = strings([kind.name.lower() for kind in Kind])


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
