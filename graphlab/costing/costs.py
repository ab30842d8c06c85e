"""`costs`: the arithmetic, memory traffic and live memory of each node, from shapes alone."""

import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

import pandas as pd

from graphlab import ops
from graphlab.core.columns import text_column
from graphlab.core.graph import MAIN, Tensor
from graphlab.core.meaning.draft import Draft
from graphlab.core.meaning.symbols import symbols_in
from graphlab.core.model import Model
from graphlab.core.tables import describe_nodes, kind_column, listed_nodes
from graphlab.core.traits import RUNS_FUNCTIONS, Trait
from graphlab.core.types import UNKNOWN, TensorType
from graphlab.costing.buffers import Buffers, Liveness
from graphlab.costing.call_sites import fold_back, inlined, inlining_helps
from graphlab.costing.counts import count_flops, find_parameters
from graphlab.costing.execution import Execution
from graphlab.costing.run import MOST_NODES, Run, is_large
from graphlab.support.arguments import takes
from graphlab.support.errors import listing
from graphlab.support.notes import Note, Option, code_of
from graphlab.support.wording import byte_size, counted, coverage, short_count
from graphlab.workloads.shapes import (
    Shapes,
    input_names,
    input_types,
    plain_shapes,
    with_stated_shapes,
)
from graphlab.workloads.workload import Values, Workload, spell_sizes

MEASURE_ADVICE = Note(
    "measure_shapes",
    "With {measure}, a run supplies the shapes that it shows.",
    measure=Option("measure", True),
)
LEAST_SHARE = 0.5  # A sum that covers less would mislead.
COUNTED_ONCE = Note(
    "counted_once",
    "The data decides how often some branches or loops run, and FLOPs take each once.",
)
_OPEN_SIZE = "Costs that depend on an open size are unknown: {tensors}."
_FEW_INPUTS, _MOST_SUGGESTED = 2, 8
_MOST = 2**63 - 1  # That a table can hold.

_NOT_COUNTED = Note(
    "too_large_to_count",
    "Above {most:,} nodes, FLOPs and memory are counted only with {option:shapes}.",
    most=MOST_NODES,
)
_ONLY_STATED = Note(
    "only_stated_shapes",
    "These are only the file's own shapes. With {option:shapes}, its runtime infers the others.",
)
_MALFORMED = Note(
    "malformed", "FLOPs and memory are not counted in a graph with structural problems."
)


class Totals(NamedTuple):
    """None is unknown. With a share below 1, a figure sums only what is known."""

    flops: int | None
    flops_share: float  # Of the nodes that compute, or may do so.
    counted_once: int  # Such nodes in branches and loops, of which the data decides the calls.
    parameters: int | None
    parameters_share: float  # Of the nodes that have any.
    peak_bytes: int | None
    peak_share: float  # Of the activations.
    peak_node: int | None
    peak_tensors: dict[str, int]  # Bytes by name, largest first.
    notes: list[str]

    @classmethod
    def of(cls, costs: pd.DataFrame) -> Self:
        return cls(*(costs.attrs[name] for name in cls._fields))

    def texts(self) -> dict[str, str]:
        """Return the three figures by their labels, as people read them."""
        flops = _covering(self.flops, short_count(self.flops), self.flops_share, "computing nodes")
        if self.counted_once and self.flops is not None:
            flops += f", with {counted(self.counted_once, 'node')} in branches or loops taken once"
        parameters, peak = short_count(self.parameters), byte_size(self.peak_bytes)
        return {
            "FLOPs": flops,
            "parameters": _covering(self.parameters, parameters, self.parameters_share, "layers"),
            "peak memory": _covering(self.peak_bytes, peak, self.peak_share, "activations"),
        }


def _covering(value: int | None, text: str, share: float, things: str) -> str:
    if value is None or share == 1:
        return text
    return f"{text} in the {coverage(share)} of {things} that are known"


@takes("Model")
def costs(
    model: Model,
    shapes: Shapes | None = None,
    *,
    measure: bool = False,
    inputs: Values | None = None,
) -> pd.DataFrame:
    """Return what each node costs in one call, by id, from its shapes. Unknown is `<NA>`.

    `flops` counts two for a multiply-add. `live_bytes` are the activations alive while the node
    runs, at place `order` of one run of the fetches, which takes the node `calls` times.

    `attrs` has that run's totals: `flops`, `parameters` and `peak_bytes`, the share that each
    covers, `peak_node` and `peak_tensors`. `attrs["notes"]` says what is left out, and why, and
    `attrs["workload"]` which sizes the figures are for.

    Args:
        shapes: Sizes by input or by name, such as `{"x": (8, 224, 224, 3)}` or `{"batch": 8}`.
            Whatever depends on an open size is unknown, and a warning says which to give.
        measure: Run the model, for the shapes that inference leaves open and the turns of loops.
        inputs: Values for that run. The others are made up.
    """
    run = Run(model, Workload(inputs, shapes), infers=True, measures=measure)
    for note in (*run.typing.notes, *ask_for_sizes(run)):
        warnings.warn(note, stacklevel=3)
    return costs_of(run)


def cost_table(model: Model, workload: Workload | None = None) -> pd.DataFrame:
    """`costs`, without warnings. `Totals.of(table)` reads its totals."""
    return costs_of(Run(model, workload, infers=True))


def stated_cost_table(model: Model) -> pd.DataFrame:
    """`cost_table`, from the shapes that are known without a child process."""
    return costs_of(Run(with_stated_shapes(model), infers=True), may_inline=False)


def costs_of(run: Run, *, may_inline: bool = True) -> pd.DataFrame:
    model, graph = run.model, run.model.graph
    draft, execution, buffers = run.draft, run.execution, run.buffers
    liveness = Liveness(buffers, execution)
    order = liveness.order
    parameters = find_parameters(draft, order).by_reader

    ids = listed_nodes(graph)
    nodes = ids.tolist()
    flops: dict[int, int | None] = {}
    missing: dict[int, str] = {}
    for node in nodes:
        flops[node], missing[node] = (0, "") if buffers.is_input[node] else count_flops(draft, node)
    open_ended = _open_ended(draft, execution)
    places = {node: place for place, node in enumerate(order)}
    live = {node: load.figure for node, load in liveness.live.items()}
    table = pd.DataFrame(
        {
            **describe_nodes(graph, ids),
            "kind": kind_column(graph, ids),
            "module": text_column(model.provenance.module.take(ids)),
            "flops": _column(None if node in open_ended else flops[node] for node in nodes),
            "bytes_read": _column(map(buffers.bytes_read, nodes)),
            "bytes_written": _column(map(buffers.bytes_written, nodes)),
            "parameters": _column(parameters.get(node, 0) for node in nodes),
            "live_bytes": _column(map(live.get, nodes)),
            "calls": _column(execution.calls[node] for node in nodes),
            "order": _column(map(places.get, nodes)),
        },
        index=pd.Index(ids, name="id"),
    )

    size_requests = ask_for_sizes(run)
    computing = {node: flops[node] for node in order if flops[node] != 0}
    unknown = {node: missing[node] for node in computing if missing[node]}
    total, share = _sum([n and n * (execution.calls[node] or 1) for node, n in computing.items()])
    is_layer = draft.source.dialect.select(graph, ops.Layer)
    layers_share = _sum([n for node, n in computing.items() if is_layer[node]])[1]
    weights, weights_share = _sum(list(parameters.values()))
    peak_bytes, peak_share, peak_node, peak_tensors = _peak(buffers, liveness)
    counted_once = sum(execution.calls[node] is None for node in computing)
    figures = Totals(
        flops=total if min(share, layers_share) >= LEAST_SHARE else None,
        flops_share=share,
        counted_once=counted_once,
        parameters=weights,
        parameters_share=weights_share,
        peak_bytes=peak_bytes,
        peak_share=peak_share,
        peak_node=peak_node,
        peak_tensors=peak_tensors,
        notes=[
            *run.typing.notes,
            *size_requests,
            *_gaps(draft, unknown),
            *([COUNTED_ONCE] if counted_once else []),
            *_opaque(buffers, liveness),
        ],
    )
    if size_requests:  # A sum without all that depends on the batch would mislead.
        figures = figures._replace(peak_bytes=None, peak_node=None, peak_tensors={})
        if "shape" in unknown.values():
            figures = figures._replace(flops=None)
    table.attrs = dict(figures._asdict().items())

    if may_inline and inlining_helps(run, list(unknown)) and (flat := inlined(run)):
        flat_table = costs_of(flat, may_inline=False)
        other = Totals.of(flat_table)  # It has no measured shapes or calls.
        is_as_counted = not run.measures or other.counted_once <= figures.counted_once
        if other.flops_share >= figures.flops_share and is_as_counted:
            fold_back(table, model, flat_table, flat.model)
    table.attrs["workload"] = run.workload.describe()
    return table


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


def ask_for_sizes(run: Run) -> list[str]:
    """Return notes on the open sizes that the user can give: of inputs, queues and iterators."""
    notes = []
    if inputs := run.open_inputs:
        template = f"{_OPEN_SIZE} Give the sizes of your inputs, as in {{example}}."
        example = Option("shapes", _example_sizes(run, inputs) or None)
        notes.append(Note("open_inputs", template, tensors=_typed(run, inputs), example=example))
    if batches := run.open_batches:
        template = (
            f"{_OPEN_SIZE} Make each output of a queue or iterator a feed, and give its size "
            "with {option:shapes}."
        )
        notes.append(Note("open_batches", template, tensors=_typed(run, batches)))
    return list(notes)


def _typed(run: Run, tensors: dict[str, Tensor]) -> str:
    types = [f"{name!r} is {run.typing.of(t).for_people()}" for name, t in tensors.items()]
    return listing(types, most=3)


def _example_sizes(run: Run, inputs: dict[str, Tensor]) -> Shapes:
    """Suggest the inputs' shapes, or for many inputs the names that their open sizes have."""
    example: dict[str, int | tuple[int, ...]] = {}
    for name, tensor in inputs.items():
        shape = run.typing.of(tensor).for_people().shape
        if shape is not None and None not in shape and len(inputs) > _FEW_INPUTS:
            example |= {size: 1 for size in shape if isinstance(size, str)}
        elif shape is not None:
            example[name] = tuple(size if isinstance(size, int) else 1 for size in shape)
    tied = dict(run.model.types.tied_sizes) if len(inputs) > _FEW_INPUTS else {}
    # A size such as "past + seq" follows from the others.
    free = [n for n in example if n in inputs or not symbols_in(n) <= example.keys() - {n}]
    return {name: example[name] for name in free[:_MOST_SUGGESTED] if name not in tied}


def _gaps(draft: Draft, missing: dict[int, str]) -> list[str]:
    notes: list[str] = []
    for cause, lack in (("formula", "no formula is known"), ("shape", "a shape is unknown")):
        if kinds := Counter(draft.op_name(node) for node, own in missing.items() if own == cause):
            nodes, names = counted(kinds.total(), "node"), [op for op, _ in kinds.most_common()]
            template = f"FLOPs leave out {{nodes}} for which {lack}: {{ops}}."
            notes.append(Note(f"no_{cause}", template, nodes=nodes, ops=listing(names, most=5)))
    return [*notes, MEASURE_ADVICE] if "shape" in missing.values() else notes


def _opaque(buffers: Buffers, liveness: Liveness) -> list[str]:
    count = sum(map(buffers.is_opaque, liveness.activations))
    template = "Memory leaves out {tensors} of strings or variants, of unknown size."
    return [Note("opaque_tensors", template, tensors=counted(count, "tensor"))] if count else []


def _by_name(buffers: Buffers, tensors: list[Tensor]) -> dict[str, int]:
    graph, sizes = buffers.draft.graph, Counter[str]()
    for tensor in tensors:
        name, function = buffers.draft.source.tensor_name(graph, tensor), graph.scope[tensor.node]
        if size := buffers.size(tensor):
            sizes[name if function == MAIN else f"{name}@{graph.name_of(function)}"] += size
    return dict(sizes.most_common())


# Costs for reports, summaries and sweeps, which must be quick and work without a framework.


class Overview(NamedTuple):
    totals: Totals
    table: pd.DataFrame | None = None  # None if nothing was counted.

    @property
    def figures(self) -> dict[str, Any]:
        keys = ("flops", "flops_share", "counted_once", "peak_bytes", "peak_share")
        return {key: getattr(self.totals, key) for key in keys}

    @property
    def flops_by_op(self) -> dict[str, int]:
        """Of one run, most first."""
        if self.table is None or not self.totals.flops:
            return {}
        flops = self.table["flops"].astype(float) * self.table["calls"].astype(float).fillna(1)
        sums = flops.groupby(self.table["op"]).sum().sort_values(ascending=False, kind="stable")
        return {str(op): int(total) for op, total in sums.items() if total}


UNCOUNTED = Overview(Totals(None, 0.0, 0, None, 0.0, None, 0.0, None, {}, [_NOT_COUNTED]))


def overview(model: Model, shapes: Shapes | None) -> Overview:
    """Without `shapes`, no runtime is started. With them, the model takes those that fit it."""
    if shapes is None and is_large(model):
        return UNCOUNTED
    if model.flaws:
        return Overview(UNCOUNTED.totals._replace(notes=[_MALFORMED]))
    workload = Workload(shapes=shapes).fitted(model)
    table = stated_cost_table(model) if shapes is None else cost_table(model, workload)
    totals = Totals.of(table)
    codes = set(map(code_of, totals.notes))
    notes = [note for note in totals.notes if code_of(note) != MEASURE_ADVICE.code]
    lacks_shapes = "no_shape" in codes and not codes & {"open_inputs", "open_batches"}
    if lacks_shapes and shapes is None and model.source.infers_in_runtime:
        notes.append(_ONLY_STATED)
    totals = totals._replace(notes=notes)
    if (totals.flops or 0) > _MOST:
        totals = totals._replace(flops=None)
    if totals.peak_share < LEAST_SHARE or (totals.peak_bytes or 0) > _MOST:
        totals = totals._replace(peak_bytes=None, peak_node=None, peak_tensors={})
    return Overview(totals, table)


def fitting(model: Model, shapes: Shapes) -> Shapes:
    """Leave out the inputs that the model lacks, as after a pass that fixed one."""
    return Workload(shapes=shapes).fitted(model).shapes or {}


def sizes_for(
    model: Model, shapes: Shapes | None, batch_size: int | None = None, timed: Shapes | None = None
) -> Shapes | None:
    """Choose the sizes to count with: the user's, then a measurement's, then a batch's."""
    given, names = Workload(shapes=shapes).input_types(model), input_names(model)
    others = input_types(model, fitting(model, timed or {}))
    if batch_size is not None and not is_large(model):
        for tensor in names.keys() - others.keys():
            if (sizes := model.types.stated(tensor).numbers) and sizes[0] is None:
                others[tensor] = TensorType(shape=(batch_size, *sizes[1:]))
    if shapes is None and timed is None and not others:
        return None
    chosen = {}
    for tensor in filter(others.__contains__, names):
        own, other = given.get(tensor, UNKNOWN).numbers, others[tensor].numbers or ()
        if own is None or None in own:
            pairs = zip(own or other, other, strict=False)
            chosen[names[tensor]] = [size if mine is None else mine for mine, size in pairs]
    return plain_shapes(chosen | dict(shapes or {}))


def shape_flags(shapes: Shapes) -> list[str]:
    """Spell shapes as the command line takes them."""
    return [word for name in shapes for word in ("--shape", f"{name}={spell_sizes(shapes[name])}")]
