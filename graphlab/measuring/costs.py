"""`costs`: the arithmetic, memory traffic and live memory of each node, from shapes alone."""

import warnings
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from graphlab.backends.inference import Typing, all_tensors
from graphlab.core.graph import MAIN, Tensor
from graphlab.core.meaning.draft import Draft
from graphlab.core.meaning.sweep import Swept
from graphlab.core.model import Model
from graphlab.core.tables import describe_nodes, kind_column, listed_nodes
from graphlab.core.traits import RUNS_FUNCTIONS, Trait
from graphlab.core.types import TensorType, bits_of
from graphlab.costing.buffers import Buffers
from graphlab.costing.execution import Execution, plan_execution
from graphlab.costing.flops import count_flops
from graphlab.measuring.call_sites import fold_back, inlined_if_it_helps
from graphlab.measuring.liveness import Liveness
from graphlab.measuring.measured_types import measure_types
from graphlab.measuring.totals import Totals
from graphlab.support.arguments import takes
from graphlab.support.errors import listing
from graphlab.support.wording import counted
from graphlab.workloads.types import Shapes, infer_types

MEASURE_ADVICE = " With measure=True, a run supplies the shapes that it shows."
_MOST_SUGGESTED = 8
_GIVES_BATCHES = ("QueueDequeue", "IteratorGetNext")


@takes("Model")
def costs(
    model: Model,
    shapes: Shapes | None = None,
    *,
    measure: bool = False,
    inputs: Mapping[str, Any] | None = None,
) -> pd.DataFrame:
    """Return what each node costs in one call, by id, from its shapes. Unknown is `<NA>`.

    `flops` counts two for a multiply-add. `live_bytes` are the activations alive while the node
    runs, at place `order` of one run of the fetches, which takes the node `calls` times.

    `attrs` has that run's totals: `flops`, `parameters` and `peak_bytes`, the share that each
    covers, `peak_node` and `peak_tensors`. `attrs["notes"]` says what is left out, and why.

    Args:
        shapes: Sizes for inputs, by name, such as `{"x": (8, 224, 224, 3)}`. Whatever depends on
            an open size is unknown, and a warning says which to give.
        measure: Run the model once, for the shapes that inference leaves open.
        inputs: Values for that run. The others are made up.
    """
    typing = infer_types(model, shapes)
    measured = _measured(model, typing, shapes, inputs) if measure or inputs is not None else None
    table, remediable = _estimate(model, shapes, typing, measured)
    for note in remediable:
        warnings.warn(note, stacklevel=3)
    return table


def cost_table(model: Model, shapes: Shapes | None = None) -> pd.DataFrame:
    """`costs`, without warnings. `Totals.of(table)` reads its totals."""
    return _estimate(model, shapes, infer_types(model, shapes))[0]


def stated_cost_table(model: Model) -> pd.DataFrame:
    """`cost_table`, from the shapes that are known without a child process."""
    return _estimate(model, None, Typing(model.types), may_inline=False)[0]


def _measured(
    model: Model, typing: Typing, shapes: Shapes | None, inputs: Mapping[str, Any] | None
) -> dict[Tensor, TensorType]:
    open_ones = [tensor for tensor in all_tensors(model) if typing.of(tensor).fixed_shape is None]
    seen = measure_types(model, open_ones, shapes, inputs)
    return {tensor: known.completed_by(typing.of(tensor)) for tensor, known in seen.items()}


def _estimate(
    model: Model,
    shapes: Shapes | None,
    typing: Typing,
    measured: Mapping[Tensor, TensorType] | None = None,
    *,
    may_inline: bool = True,
) -> tuple[pd.DataFrame, list[str]]:
    """Return the table, and those of its notes that the user can do something about."""
    graph, draft = model.graph, Draft(model)
    draft.use_types((lambda t: measured.get(t) or typing.of(t)) if measured else typing.of)
    failing = typing.of.failing_branches if isinstance(typing.of, Swept) else frozenset()
    execution, buffers = plan_execution(draft, failing), Buffers(draft)
    liveness = Liveness(buffers, execution)
    run = liveness.order
    parameters = buffers.parameters(execution, run)

    ids = listed_nodes(graph)
    nodes = ids.tolist()
    flops: dict[int, int | None] = {}
    missing: dict[int, str] = {}
    for node in nodes:
        flops[node], missing[node] = (0, "") if buffers.is_input[node] else count_flops(draft, node)
    open_ended = _open_ended(draft, execution)
    order = {node: place for place, node in enumerate(run)}
    live = {node: load.figure for node, load in liveness.live.items()}
    table = pd.DataFrame(
        {
            **describe_nodes(graph, ids),
            "kind": kind_column(graph, ids),
            "flops": _column(None if node in open_ended else flops[node] for node in nodes),
            "bytes_read": _column(map(buffers.bytes_read, nodes)),
            "bytes_written": _column(map(buffers.bytes_written, nodes)),
            "parameters": _column(parameters[node] for node in nodes),
            "live_bytes": _column(map(live.get, nodes)),
            "calls": _column(execution.calls[node] for node in nodes),
            "order": _column(map(order.get, nodes)),
        },
        index=pd.Index(ids, name="id"),
    )

    open_inputs, open_batches = _open_inputs(buffers, run), _open_batches(buffers, run)
    remediable = [*typing.notes, *_ask_for_shapes(draft, open_inputs)]
    remediable += _ask_for_feeds(draft, open_batches)
    computing = {node: flops[node] for node in run if flops[node] != 0}
    unknown = {node: missing[node] for node in computing if missing[node]}
    total, share = _sum([n and n * (execution.calls[node] or 1) for node, n in computing.items()])
    weights, weights_share = _sum([parameters[node] for node in run])
    peak_bytes, peak_share, peak_node, peak_tensors = _peak(buffers, liveness)
    figures = Totals(
        flops=total,
        flops_share=share,
        counted_once=sum(execution.calls[node] is None for node in computing),
        parameters=weights,
        parameters_share=weights_share,
        peak_bytes=peak_bytes,
        peak_share=peak_share,
        peak_node=peak_node,
        peak_tensors=peak_tensors,
        notes=remediable + _gaps(draft, unknown) + _opaque(buffers, liveness),
    )
    if open_inputs or open_batches:  # A sum without all that depends on the batch would mislead.
        figures = figures._replace(peak_bytes=None, peak_node=None, peak_tensors={})
        if "shape" in unknown.values():
            figures = figures._replace(flops=None)
    table.attrs = dict(figures._asdict().items())

    if may_inline and not open_inputs:
        flat = inlined_if_it_helps(model, execution, list(unknown))
        if flat is not None:
            flat_table, _ = _estimate(flat, shapes, infer_types(flat, shapes), may_inline=False)
            if flat_table.attrs["flops_share"] >= figures.flops_share:  # It has no measured shapes.
                fold_back(table, model, flat_table, flat)
    return table, remediable


def _peak(
    buffers: Buffers, liveness: Liveness
) -> tuple[int | None, float, int | None, dict[str, int]]:
    sized, share = _sum([buffers.size(tensor) for tensor in liveness.activations])
    if sized is None or (node := liveness.peak_node) is None:
        return sized, share, None, {}
    return liveness.live[node].bytes, share, node, _by_name(buffers, liveness.alive_at(node))


def _column(values: Iterable[int | None]) -> Any:
    return pd.array([n if n is None or n < 2**63 else None for n in values], "Int64")


def _sum(values: Sequence[int | None]) -> tuple[int | None, float]:
    """Return the sum of the known values, and their share of those that may be above zero."""
    known, unknown = [value for value in values if value], values.count(None)
    if not unknown:
        return sum(known), 1.0
    return sum(known) or None, len(known) / (len(known) + unknown)


def _open_ended(draft: Draft, execution: Execution) -> set[int]:
    """Return the branches and loops whose work the data decides."""
    decides = draft.graph.has(RUNS_FUNCTIONS & ~Trait.CALL)
    return {
        caller
        for function, rows in execution.rows.items()
        if rows and execution.calls[rows[-1]] is None
        for caller in execution.callers[function]
        if decides[caller]
    }


def _open_inputs(buffers: Buffers, run: list[int]) -> dict[str, Tensor]:
    draft, feeds = buffers.draft, buffers.draft.model.root_table
    feeds = feeds[(feeds["role"] == "feed") & np.isin(feeds["id"], run)]
    tensors = map(Tensor, feeds["id"].tolist(), feeds["port"].tolist())
    named = zip(feeds["name"], tensors, strict=True)
    return {name: tensor for name, tensor in named if _is_open(draft.type(tensor))}


def _open_batches(buffers: Buffers, run: list[int]) -> dict[str, Tensor]:
    """Return the outputs of open size that the run reads from a queue or an iterator."""
    draft, graph = buffers.draft, buffers.draft.graph
    gives_batches = graph.op.where(lambda op: op.startswith(_GIVES_BATCHES)) & ~buffers.is_input
    edges = graph.edges
    read = edges[edges.data & gives_batches[edges.src] & graph.mask(run)[edges.dst]]
    return {
        draft.source.tensor_name(graph, tensor): tensor
        for tensor in sorted(set(map(Tensor, read.src.tolist(), read.src_port.tolist())))
        if _is_open(draft.type(tensor))
    }


def _is_open(known: TensorType) -> bool:
    return known.fixed_shape is None and bits_of(known.dtype) is not None


def _depends_on(draft: Draft, tensors: dict[str, Tensor]) -> str:
    described = [f"{name!r} is {draft.type(t).for_people()}" for name, t in tensors.items()]
    return f"Costs that depend on an open size are unknown: {listing(described, most=3)}."


def _ask_for_feeds(draft: Draft, open_batches: dict[str, Tensor]) -> list[str]:
    advice = "Make each output of a queue or iterator a feed, and give its size with shapes=."
    return [f"{_depends_on(draft, open_batches)} {advice}"] if open_batches else []


def _ask_for_shapes(draft: Draft, open_inputs: dict[str, Tensor]) -> list[str]:
    if not open_inputs:
        return []
    types = {name: draft.type(tensor).for_people() for name, tensor in open_inputs.items()}
    examples = [
        f"{name!r}: {'(...)' if known.numbers is None else tuple(n or 1 for n in known.numbers)}"
        for name, known in types.items()
    ]
    if len(examples) > _MOST_SUGGESTED:
        examples[_MOST_SUGGESTED:] = ["..."]
    return [
        f"{_depends_on(draft, open_inputs)} "
        f"Give the sizes of your inputs, as in shapes={{{', '.join(examples)}}}."
    ]


def _gaps(draft: Draft, missing: dict[int, str]) -> list[str]:
    notes = []
    for cause, lack in (("formula", "no formula is known"), ("shape", "a shape is unknown")):
        ops = Counter(draft.op_name(node) for node, own in missing.items() if own == cause)
        if ops:
            names = listing([op for op, _ in ops.most_common()], most=5)
            notes.append(
                f"FLOPs leave out {counted(ops.total(), 'node')} for which {lack}: {names}."
            )
    if "shape" in missing.values():
        notes[-1] += MEASURE_ADVICE
    return notes


def _opaque(buffers: Buffers, liveness: Liveness) -> list[str]:
    count = sum(map(buffers.is_opaque, liveness.activations))
    note = f"Memory leaves out {counted(count, 'tensor')} of strings or variants, of unknown size."
    return [note] if count else []


def _by_name(buffers: Buffers, tensors: list[Tensor]) -> dict[str, int]:
    graph, sizes = buffers.draft.graph, Counter[str]()
    for tensor in tensors:
        name, function = buffers.draft.source.tensor_name(graph, tensor), graph.scope[tensor.node]
        if size := buffers.size(tensor):
            sizes[name if function == MAIN else f"{name}@{graph.name_of(function)}"] += size
    return dict(sizes.most_common())
