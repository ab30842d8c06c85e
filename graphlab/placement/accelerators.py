"""How a graph splits between the CPU and an accelerator that supports only some op types."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from graphlab.core.columns import CONTROL, TEXT, Edges, Ids, Mask, int32, pair_keys, text_column
from graphlab.core.graph import Graph
from graphlab.core.model import Model
from graphlab.core.tables import describe_nodes
from graphlab.core.traits import RUNS_FUNCTIONS, Trait
from graphlab.core.walks import back_edges, longest_paths, rows_in_order
from graphlab.costing.run import Run
from graphlab.placement.tables import tensor_bytes
from graphlab.support.arguments import takes
from graphlab.support.errors import UsageError, did_you_mean
from graphlab.support.notes import Note
from graphlab.workloads.shapes import Shapes
from graphlab.workloads.workload import Values, Workload


@takes("Model")
def partitions(model: Model, supported: Collection[str]) -> pd.DataFrame:
    """Return each op's `side`, "accelerator" or "cpu", and the `partition` that it runs in.

    Partitions alternate between the sides, and each takes every op that is ready, as LiteRT does
    for a delegate. Ops on state keep their order. Constants go wherever they are read, and
    are not listed.
    """
    graph = model.graph
    accelerated = _accelerated(model, supported)
    nodes, partition = _split(model, accelerated)
    columns = {"side": _sides(accelerated[nodes]), "partition": partition}
    return pd.DataFrame(describe_nodes(graph, nodes) | columns, index=pd.Index(nodes, name="id"))


@takes("Model")
def partition_transfers(
    model: Model,
    supported: Collection[str],
    *,
    shapes: Shapes | None = None,
    inputs: Values | None = None,
    batch_size: int | None = None,
) -> pd.DataFrame:
    """Return the tensors that an op on one side makes and an op on the other side reads."""
    graph = model.graph
    accelerated = _accelerated(model, supported)
    crossing = _crossing(graph, accelerated)
    partition = np.zeros(graph.size, np.int64)
    nodes, partition[nodes] = _split(model, accelerated)
    return pd.DataFrame(
        {
            **describe_nodes(graph, crossing.src),
            "port": crossing.src_port.astype(np.int64),
            "to": _sides(accelerated[crossing.dst]),
            "src_partition": partition[crossing.src],
            "dst_partition": partition[crossing.dst],
            "bytes": tensor_bytes(Run(model, Workload(inputs, shapes)), crossing, batch_size),
        }
    )


@takes("Model")
def unsupported_costs(model: Model, supported: Collection[str]) -> pd.DataFrame:
    """Rank the unsupported op types by the transfers and partitions that supporting one saves."""
    graph = model.graph
    accelerated = _accelerated(model, supported)

    def figures(sides: Mask) -> Ids:
        return np.array([len(_crossing(graph, sides)), len(np.unique(_split(model, sides)[1]))])

    now, rows = figures(accelerated), []
    for code in np.unique(graph.op.codes[_computes(graph) & ~accelerated]).tolist():
        nodes = _computes(graph) & (graph.op.codes == code)
        rows.append((graph.op.values[code], nodes.sum(), *(now - figures(accelerated | nodes))))
    saved = ["transfers_saved", "partitions_saved"]
    table = pd.DataFrame(rows, columns=["op", "nodes", *saved])
    table = table.astype({"op": TEXT} | dict.fromkeys(["nodes", *saved], "int64"))
    return table.sort_values([*saved, "nodes"], ascending=False, ignore_index=True)


def _accelerated(model: Model, supported: Collection[str]) -> Mask:
    if isinstance(supported, str) or not isinstance(supported, Collection):
        raise UsageError(f'supported takes a list of op types, such as ["Add"], not {supported!r}.')
    graph, source = model.graph, model.source
    for op in supported:
        if not (isinstance(op, str) and (op in graph.op.values or source.knows_op(op))):
            text = "{option:supported} lists {op!r}, which is no op of this format.{hint}"
            hint = did_you_mean(str(op), [*graph.op.values, *source.dialect.table])
            raise UsageError(Note("unknown_op", text, op=op, hint=hint))
    return graph.op.where(set(supported).__contains__)


def _computes(graph: Graph) -> Mask:
    return graph.ops & ~graph.has(Trait.CONSTANT | Trait.PLACEHOLDER)


def _links(graph: Graph) -> Edges:
    edges, computes = graph.edges, _computes(graph)
    inside = graph.scope[edges.src] == graph.scope[edges.dst]
    return edges[computes[edges.src] & computes[edges.dst] & inside & ~back_edges(graph)]


def _state_order(graph: Graph) -> Edges:
    """Chain each body's ops that may touch state: only the file's order keeps them in theirs."""
    touches_state = graph.has(Trait.STATEFUL) & graph.consumers(graph.edges.data)
    nodes = np.flatnonzero(_computes(graph) & (touches_state | graph.has(RUNS_FUNCTIONS)))
    place = {row: at for rows in rows_in_order(graph).values() for at, row in enumerate(rows)}
    nodes = nodes[np.lexsort((int32([place[node] for node in nodes.tolist()]), graph.scope[nodes]))]
    is_same_body = graph.scope[nodes[:-1]] == graph.scope[nodes[1:]]
    return Edges.of(nodes[:-1][is_same_body], CONTROL, nodes[1:][is_same_body], CONTROL)


def _crossing(graph: Graph, accelerated: Mask) -> Edges:
    links = _links(graph)
    links = links[links.data & (accelerated[links.src] != accelerated[links.dst])]
    return links[np.unique(pair_keys(links.src, links.src_port), return_index=True)[1]]


def _split(model: Model, accelerated: Mask) -> tuple[Ids, Ids]:
    """Return the ops, and their partitions. In each body, the first op's side goes first."""
    graph = model.graph
    nodes, links = np.flatnonzero(_computes(graph)), _links(graph)
    if not model.source.has_control_edges:
        links = Edges.concat([links, _state_order(graph)])
    starts_accelerated = np.zeros(graph.size + 1, bool)  # By scope; MAIN is the last.
    starts_accelerated[graph.scope[nodes[::-1]]] = accelerated[nodes[::-1]]
    earliest = accelerated != starts_accelerated[graph.scope]
    turn = longest_paths(earliest, links, accelerated[links.src] != accelerated[links.dst])
    return nodes, np.unique(pair_keys(graph.scope[nodes], turn[nodes]), return_inverse=True)[1]


def _sides(accelerated: Mask) -> object:
    return text_column(np.where(accelerated, "accelerator", "cpu"))
