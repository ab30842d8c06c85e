"""Costs for reports, summaries and sweeps, which must be quick and work without a framework."""

from contextlib import suppress
from typing import Any, NamedTuple

import pandas as pd

from graphlab.core.graph import Tensor
from graphlab.core.model import Model
from graphlab.measuring.costs import MEASURE_ADVICE, cost_table, stated_cost_table
from graphlab.measuring.totals import Totals
from graphlab.support.errors import UsageError
from graphlab.workloads.shapes import input_types, plain_shapes
from graphlab.workloads.types import Shapes
from graphlab.workloads.workload import spell_sizes

MOST_NODES = 20_000  # Counting takes longer than loading and most passes together.
_LEAST_SHARE = 0.5  # A sum that covers less says nothing of the whole.
_MOST = 2**63 - 1  # That a table can hold.

_NOT_COUNTED = f"Above {MOST_NODES:,} nodes, FLOPs and memory are counted only with shapes=."
_ONLY_STATED = "These are only the file's own shapes. With shapes=, TensorFlow infers the others."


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
        note = "FLOPs and memory are not counted in a graph with structural problems."
        return Overview(UNCOUNTED.totals._replace(notes=[note]))
    table = (
        stated_cost_table(model) if shapes is None else cost_table(model, fitting(model, shapes))
    )
    totals = Totals.of(table)
    notes = [note.removesuffix(MEASURE_ADVICE) for note in totals.notes]
    asks_for_shapes = any("shapes=" in note for note in notes)
    lacks_shapes = notes != totals.notes and not asks_for_shapes
    if lacks_shapes and shapes is None and model.format == "tensorflow":
        notes.append(_ONLY_STATED)
    totals = totals._replace(notes=notes)
    if totals.flops_share < _LEAST_SHARE or (totals.flops or 0) > _MOST:
        totals = totals._replace(flops=None)
    if totals.peak_share < _LEAST_SHARE or (totals.peak_bytes or 0) > _MOST:
        totals = totals._replace(peak_bytes=None, peak_node=None, peak_tensors={})
    return Overview(totals, table)


def is_large(model: Model) -> bool:
    return bool(model.graph.ops.sum() > MOST_NODES)


def fitting(model: Model, shapes: Shapes) -> Shapes:
    """Leave out the inputs that the model lacks, as after a pass that fixed one."""
    found = {}
    for name, sizes in shapes.items():
        with suppress(UsageError):
            input_types(model, {name: sizes})
            found[name] = sizes
    return found


def batched(model: Model, batch_size: int) -> Shapes:
    """Return shapes for the inputs whose first size is open."""
    feeds = model.root_table[model.root_table["role"] == "feed"]
    found = {}
    for name, node, port in zip(feeds["name"], feeds["id"], feeds["port"], strict=True):
        sizes = model.source.output_type(model.graph, Tensor(node, port)).numbers
        if sizes and sizes[0] is None:
            found[name] = (batch_size, *sizes[1:])
    return found


def sizes_for(
    model: Model, shapes: Shapes | None, batch_size: int | None = None, timed: Shapes | None = None
) -> Shapes | None:
    """Choose the sizes to count with: the user's, then a measurement's, then a batch's."""
    input_types(model, shapes)
    implied = {} if batch_size is None or is_large(model) else batched(model, batch_size)
    if shapes is None and timed is None and not implied:
        return None
    return plain_shapes({**implied, **fitting(model, timed or {}), **(shapes or {})})


def shape_flags(shapes: Shapes) -> list[str]:
    """Spell shapes as the command line takes them."""
    return [word for name in shapes for word in ("--shape", f"{name}={spell_sizes(shapes[name])}")]
