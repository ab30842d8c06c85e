"""`profile`: the measured time of each node."""

import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from graphlab.backends.registry import format_of
from graphlab.backends.running.base import Call
from graphlab.backends.running.child import RunError
from graphlab.backends.running.node_times import NodeTimes, time_kernels
from graphlab.backends.running.program import Plan
from graphlab.backends.running.tracing import trace_kernels
from graphlab.core.columns import NONE, TEXT, Mask, text_column
from graphlab.core.model import Model
from graphlab.core.tables import describe_nodes
from graphlab.core.walks import fan_in
from graphlab.measuring.timing import (
    checked_seconds,
    engine_for,
    left_out_notes,
    provider_notes,
    what_was_timed,
)
from graphlab.support.arguments import takes
from graphlab.support.errors import UsageError, listing
from graphlab.support.notes import Note
from graphlab.workloads.calls import running
from graphlab.workloads.shapes import Shapes
from graphlab.workloads.workload import Workload

_WORTH_A_NOTE = 0.05  # Of the run's time.
_MUCH_OVERHEAD = 0.25
_TINY_KERNEL_SECONDS = 5e-6


@takes("Model")
def profile(
    model: Model,
    inputs: Mapping[str, Any] | None = None,
    shapes: Shapes | None = None,
    *,
    runtime_optimizer: bool = True,
    threads: int = 1,
    providers: Sequence[Any] | None = None,
    device: str = "cpu",
    timeout: float = 60,
    allow_side_effects: bool = False,
) -> pd.DataFrame:
    """Run the model as deployed under its runtime's profiler. One row a node, by id.

    `ran_as` names the kernel that did a node's work, and `provider` what ran that. Nodes that were
    fused share a `kernel`, which is the id of the one that has their `seconds` and `calls`. `fate`
    is `ran`, `fused` or `folded`, and missing for a node that was not seen. `seconds` is for one
    run, without the bodies that a node calls. `attrs` has the run's own `seconds`, the seconds by
    op of the `unmatched` kernels, which belong to no node, the shapes of the `inputs`, and `notes`.

    Args:
        inputs: Values by feed name. Others are made up.
        shapes: Sizes for those, by input or by name, such as `{"batch": 8}`.
        runtime_optimizer: Keep the runtime's own optimizer on. Without it each node is a kernel.
        threads: How many threads one node may use. Nodes run one at a time.
        providers: ONNX Runtime's execution providers. The default is the CPU.
        device: Where PyTorch runs the model, such as "cuda:0".
        timeout: Seconds that the model may take to load and to make all its runs.
        allow_side_effects: Also run ops that write files, call Python or use the network.
    """
    engine = engine_for([model], runtime_optimizer, threads, providers)
    workload = Workload(
        inputs,
        shapes,
        engine=engine,
        timeout=checked_seconds("timeout", timeout),
        allow_side_effects=allow_side_effects,
        device=device,
    )
    try:
        with running(model, workload) as (runtime, (calls, _)):
            program = format_of(model).prepare_timing(runtime, model, calls, engine)
            times = time_kernels(program, workload.timeout)
    except RunError as error:
        text = "Cannot profile {model}: {error}."
        raise UsageError(Note("cannot_profile", text, model=model.name, error=error)) from error

    table, unmatched = node_table(model, times, calls)
    warned = [*times.notes, *provider_notes(engine, times.kernels)]
    notes = _notes(times, unmatched, runtime.library.title)
    table.attrs = {
        "seconds": times.seconds,
        "unmatched": unmatched,
        **what_was_timed(workload, model, calls),
        "notes": [*warned, *left_out_notes(model, calls), *notes],
    }
    for note in warned:
        warnings.warn(note, stacklevel=3)
    return table


def node_table(
    model: Model, times: NodeTimes, calls: Sequence[Call]
) -> tuple[pd.DataFrame, dict[str, float]]:
    """Return the table of a profile, and the seconds by op of the kernels that are not in it."""
    graph, plan = model.graph, times.plan or Plan((), {})
    lead, folded, kernel_leads, main_kernels = trace_kernels(model, plan)
    lead_by_name = {k.name: n for k, n in zip(plan.kernels, kernel_leads, strict=True) if k.name}
    rows, unmatched = [], defaultdict[str, float](float)
    for kernel in sorted(times.kernels, key=lambda kernel: -kernel.seconds):
        if (node := kernel.node) is None:
            node = lead_by_name.get(kernel.name, NONE)
        elif lead[node] == NONE:
            lead[node] = node
        if node == NONE:
            unmatched[kernel.op] += kernel.seconds
        else:
            node = int(lead[node])
            op = main_kernels[node].op if node in main_kernels else kernel.op
            rows.append((node, op, kernel.seconds, kernel.calls, kernel.provider or None))
    by_lead = pd.DataFrame(rows, columns=["lead", "op", "seconds", "calls", "provider"]).groupby(
        "lead"
    )

    nodes = np.flatnonzero(graph.ops)
    table = pd.DataFrame(describe_nodes(graph, nodes), index=pd.Index(nodes, name="id"))
    table["module"] = text_column(model.provenance.module.take(nodes))
    table["seconds"] = by_lead["seconds"].sum().reindex(nodes).astype("Float64")
    table["calls"] = by_lead["calls"].max().astype("Int64").reindex(nodes, fill_value=0)
    leads = pd.Series(lead[nodes], table.index)
    has_run = leads.isin([row[0] for row in rows])
    table["ran_as"] = leads.map(by_lead["op"].first()).astype(TEXT)
    fate = pd.Series(None, table.index, TEXT)
    if times.plan is not None:
        fate[(folded & _needed(model, calls))[nodes]] = "folded"
    fate[has_run] = "ran"
    fate[has_run & leads.duplicated(keep=False)] = "fused"
    table["fate"] = fate
    table["kernel"] = leads.astype("Int64").where(has_run)
    table["provider"] = leads.map(by_lead["provider"].first()).astype(TEXT)
    if not rows or (times.plan is None and sum(unmatched.values()) > _WORTH_A_NOTE * times.seconds):
        table.loc[fate.isna(), "calls"] = pd.NA  # Any of them may have run.
    return table, dict(unmatched)


def ops_as_run(table: pd.DataFrame) -> pd.Series:
    """Return the column `op`, with the kernel's op where a time is that of several nodes."""
    if "fate" not in table:
        return table["op"]
    return table["op"].astype(object).mask(table["fate"].isin(["fused"]), table["ran_as"])


def _needed(model: Model, calls: Sequence[Call]) -> Mask:
    graph, roots = model.graph, model.root_table
    fetched = roots["name"].isin({name for call in calls for name in call.fetches})
    fed = graph.mask(roots["id"][roots["role"] == "feed"])
    edges = graph.edges[~fed[graph.edges.dst]]
    return fan_in(graph, graph.mask(roots["id"][fetched]), edges) & ~fed


def _notes(times: NodeTimes, unmatched: Mapping[str, float], runtime: str) -> list[str]:
    if not (times.kernels and times.seconds):
        return []
    notes: list[str] = []
    if (share := sum(unmatched.values()) / times.seconds) >= _WORTH_A_NOTE:
        text = (
            "{share:.0%} of the run is in kernels that {runtime} added or renamed, which belong "
            "to no node: {ops}."
        )
        ops = listing(list(unmatched))
        notes.append(Note("unmatched_kernels", text, share=share, runtime=runtime, ops=ops))
    between = 1 - sum(kernel.seconds for kernel in times.kernels) / times.seconds
    if between >= _MUCH_OVERHEAD:
        text = "{share:.0%} of the run is between kernels, in {runtime} and its profiler."
        notes.append(Note("between_kernels", text, share=between, runtime=runtime))
    tiny = [k.seconds for k in times.kernels if k.seconds < _TINY_KERNEL_SECONDS * k.calls]
    if (share := sum(tiny) / times.seconds) >= _MUCH_OVERHEAD:
        text = (
            "{share:.0%} of the run is in kernels of under {limit:.0f} µs, whose times are largely "
            "the profiler's own work. gl.benchmark times a run without it."
        )
        notes.append(Note("tiny_kernels", text, share=share, limit=_TINY_KERNEL_SECONDS * 1e6))
    return notes
