"""The edges along which TensorFlow's placer keeps both ends on one device."""

import re
from collections.abc import Callable

import numpy as np

from graphlab.backends.tensorflow.registry import registry
from graphlab.backends.tensorflow.schema import Message
from graphlab.backends.tensorflow.values import dtype_code
from graphlab.core.columns import Ids, Mask, pair_keys
from graphlab.core.dataflow import HANDS_ON_INPUT
from graphlab.core.graph import Graph
from graphlab.core.traits import RUNS_FUNCTIONS, Trait
from graphlab.core.walks import reach

_DATASET_NAME = re.compile(r"DatasetFromGraph|\w*Dataset(V\d+)?")
_TAKES_REMOTE_HANDLES = re.compile(  # The ops that TensorFlow exempts from joining their resources.
    r"DeleteMultiDeviceIterator|MapDataset|ReduceDataset|LegacyParallelInterleaveDatasetV2"
    r"|(Filter|FlatMap|Interleave|ParallelFilter|ParallelMap|ParallelInterleave)Dataset(V\d)?"
    r"|(Experimental)?(GroupBy(Reducer|Window)|MapAndBatch|ParallelInterleave|Scan|TakeWhile)Dataset"
)


def colocating_edges(graph: Graph) -> Mask:
    """Select the edges that carry a mutable buffer, a resource handle or a dataset."""
    edges = graph.edges
    takes_ref = _declared(graph, edges.dst, edges.dst_port, "input_arg", lambda arg: arg.is_ref)
    is_dataset = graph.op.where(_makes_dataset)
    datasets = edges.data & is_dataset[edges.src] & is_dataset[edges.dst]
    places_its_body = graph.has(RUNS_FUNCTIONS) | graph.op.where(_TAKES_REMOTE_HANDLES.fullmatch)
    handles = handle_edges(graph) & ~places_its_body[edges.dst]
    return (graph.ref_edges() & takes_ref) | handles | datasets


def _makes_dataset(op: str) -> bool:
    outputs = [argument.type for argument in getattr(registry().get(op), "output_arg", ())]
    return outputs == [dtype_code("variant")] and bool(_DATASET_NAME.fullmatch(op))


def handle_edges(graph: Graph) -> Mask:
    edges, resource = graph.edges, dtype_code("resource")
    direct = _declared(graph, edges.src, edges.src_port, "output_arg", lambda a: a.type == resource)
    is_value = edges.data & ~(graph.has(Trait.MERGE)[edges.src] & (edges.src_port > 0))
    handed_on = graph.has(HANDS_ON_INPUT)[edges.dst] & (edges.dst_port == 0)
    handed_on = is_value & (handed_on | graph.has(Trait.MERGE)[edges.dst])
    carriers = reach(
        graph.consumers(direct & handed_on), edges.src[handed_on], edges.dst[handed_on]
    )
    return direct | (carriers[edges.src] & is_value)


def _declared(
    graph: Graph, nodes: Ids, ports: Ids, side: str, test: Callable[[Message], bool]
) -> Mask:
    """Select the ports whose argument in the op's signature passes the test."""
    found = [
        (code, port)
        for code, op in enumerate(graph.op.values)
        for port, argument in enumerate(getattr(registry().get(op), side, ()))
        if test(argument)
    ]
    keys = pair_keys(*np.array(found, np.int32).reshape(-1, 2).T)
    return np.isin(pair_keys(graph.op.codes[nodes], ports), keys)
