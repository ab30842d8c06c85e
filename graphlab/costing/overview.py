"""Costs for reports, summaries and sweeps, which must be quick and work without a framework."""

from typing import Any, NamedTuple

import pandas as pd

from graphlab.core.model import Model
from graphlab.core.types import UNKNOWN, TensorType
from graphlab.costing.costs import (
    LEAST_SHARE,
    MEASURE_ADVICE,
    Totals,
    cost_table,
    stated_cost_table,
)
from graphlab.costing.run import MOST_NODES, is_large
from graphlab.support.notes import Note, code_of
from graphlab.workloads.shapes import Shapes, input_names, input_types, plain_shapes
from graphlab.workloads.workload import Workload, spell_sizes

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
