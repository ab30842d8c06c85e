"""The work of nodes whose time nobody gave, counted as `costs` counts it."""

from typing import NamedTuple

import numpy as np

from graphlab.core.columns import Floats, Ids, Mask, number_rows, number_sets, pick_examples
from graphlab.core.graph import Tensor
from graphlab.core.meaning.draft import Draft
from graphlab.core.model import Model
from graphlab.costing.buffers import Buffers
from graphlab.costing.execution import calls_by_function
from graphlab.costing.flops import count_flops
from graphlab.placement.scheduling.sizes import (
    ONLY_STATED,
    alike_nodes,
    as_floats,
    is_quick_to_infer,
    types_for,
)
from graphlab.workloads.types import Shapes

_LAUNCH_SECONDS = 1e-6  # Added to the estimate of each node that does any work.


class Estimate(NamedTuple):
    amounts: Floats  # By node: seconds, FLOPs and bytes.
    is_unknown: Mask  # It lacks one of those figures.
    notes: list[str]  # Why.
    has_inferred: bool


def estimate(model: Model, nodes: Ids, shapes: Shapes | None) -> Estimate:
    graph, draft = model.graph, Draft(model)
    infers = bool(shapes) or is_quick_to_infer(model) or not _states_most_shapes(model, nodes)
    if infers:
        typing = types_for(model, shapes)
        draft.use_types(typing.of)
        examples, notes = nodes, list(typing.notes)
    else:
        alike = alike_nodes(model)
        draft.use_types(lambda tensor: model.types(Tensor(int(alike[tensor.node]), tensor.port)))
        examples, notes = _alike_in_cost(model)[nodes], [ONLY_STATED]

    distinct, example_of = np.unique(examples, return_inverse=True)
    buffers = Buffers(draft)
    figures = [
        (count_flops(draft, node)[0], buffers.bytes_read(node), buffers.bytes_written(node))
        for node in distinct.tolist()
    ]
    flops, read, written = (as_floats(column)[example_of] for column in zip(*figures, strict=True))
    is_unknown = np.isnan(flops + read + written) & ~graph.mask(graph.calls.dst)[nodes]
    flops, moved = np.nan_to_num(flops), np.nan_to_num(read) + np.nan_to_num(written)
    launch = np.where(is_unknown | (flops + moved > 0), _LAUNCH_SECONDS, 0)
    amounts = np.column_stack([launch, flops, moved]) * _repeats(draft, nodes)[:, None]
    return Estimate(amounts, is_unknown, notes if is_unknown.any() else [], infers)


def _states_most_shapes(model: Model, nodes: Ids) -> bool:
    """An exported MetaGraph has the results of TensorFlow's inference in it already."""
    if model.format != "tensorflow":  # The others' inference needs no runtime.
        return False
    distinct, counts = np.unique(alike_nodes(model)[nodes], return_counts=True)
    is_stated = [model.types(Tensor(node)).shape is not None for node in distinct.tolist()]
    return bool(2 * counts[is_stated].sum() > len(nodes))


def _alike_in_cost(model: Model) -> Ids:
    """Return for each node an example that is alike, reads like tensors and has like ones read.

    A large graph repeats its layers, steps or towers, so few nodes stand for all.
    """
    graph, alike = model.graph, alike_nodes(model)
    data = graph.edges[graph.edges.data]
    operands = number_rows(data.dst_port, alike[data.src], data.src_port)
    further = data[data.src_port > 0]
    inputs = number_sets(graph.size, data.dst, operands)
    outputs = number_sets(graph.size, further.src, further.src_port)
    return pick_examples(number_rows(alike, inputs, outputs, model.fed))


def _repeats(draft: Draft, nodes: Ids) -> Floats:
    """How often each node runs. Where the data decides, it counts once."""
    by_function = np.zeros(draft.graph.size + 1)  # MAIN, which is -1, has the last place.
    for function, calls in calls_by_function(draft).items():
        by_function[function] = 1 if calls is None else calls
    return by_function[draft.graph.scope[nodes]]
