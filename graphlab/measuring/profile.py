"""`profile`: the measured time of each node."""

import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from graphlab.backends.registry import format_of
from graphlab.backends.running.child import RunError, call
from graphlab.backends.running.node_times import KernelTime, NodeTimes, measure
from graphlab.core.columns import TEXT, text_column
from graphlab.core.model import Model
from graphlab.core.tables import describe_nodes
from graphlab.measuring.timing import checked_seconds, engine_for, left_out_notes, what_was_timed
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
    runtime_optimizer: bool = False,
    threads: int = 1,
    providers: Sequence[Any] | None = None,
    device: str = "cpu",
    timeout: float = 60,
    allow_side_effects: bool = False,
) -> pd.DataFrame:
    """Run the model under its runtime's profiler, after warm-up. One row a node, by id.

    `seconds` is a node's time in one run, over all its `calls`, without the time of the bodies
    that it calls. It is missing for a node that the profiler did not see. `ran_as` is the op that
    the runtime ran. `attrs` has the run's own `seconds`, the seconds by op of the `unmatched`
    kernels, which belong to no node, the shapes of the `inputs`, and `notes`.

    Args:
        inputs: Values by feed name. Others are made up.
        shapes: Sizes for those, by input or by name, such as `{"batch": 8}`.
        runtime_optimizer: Turn the runtime's optimizer on. It fuses and renames nodes.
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
            times = call(program.library, workload.timeout, measure, program)
    except RunError as error:
        text = "Cannot profile {model}: {error}."
        raise UsageError(Note("cannot_profile", text, model=model.name, error=error)) from error

    table = _table(model, times.kernels)
    unmatched: dict[str, float] = defaultdict(float)
    for kernel in sorted(times.kernels, key=lambda kernel: -kernel.seconds):
        if kernel.node is None:
            unmatched[kernel.op] += kernel.seconds
    notes = _notes(times, unmatched, runtime.library.title, optimizes=engine.optimizes)
    table.attrs = {
        "seconds": times.seconds,
        "unmatched": dict(unmatched),
        **what_was_timed(workload, model, calls),
        "notes": [*times.notes, *left_out_notes(model, calls), *notes],
    }
    for note in times.notes:
        warnings.warn(note, stacklevel=3)
    return table


def _table(model: Model, kernels: Sequence[KernelTime]) -> pd.DataFrame:
    nodes = np.flatnonzero(model.graph.ops)
    table = pd.DataFrame(describe_nodes(model.graph, nodes), index=pd.Index(nodes, name="id"))
    table["module"] = text_column(model.provenance.module.take(nodes))
    seen = pd.DataFrame([k for k in kernels if k.node is not None], columns=KernelTime._fields)
    by_node = seen.sort_values("seconds", ascending=False).groupby("node")
    table["seconds"] = by_node["seconds"].sum().reindex(nodes).astype("Float64")
    unseen = 0 if kernels else None  # Without a profiler, not even the calls are known.
    table["calls"] = by_node["calls"].max().astype("Int64").reindex(nodes, fill_value=unseen)
    table["ran_as"] = by_node["op"].first().reindex(nodes).astype(TEXT)
    return table


def _notes(
    times: NodeTimes, unmatched: Mapping[str, float], runtime: str, *, optimizes: bool
) -> list[str]:
    if not (times.kernels and times.seconds):
        return []
    notes: list[str] = []
    if optimizes:
        text = (
            "{runtime}'s optimizer was on. A fused kernel's time is on the node whose name it "
            "kept, and the other nodes in it have none."
        )
        notes.append(Note("optimizer_on", text, runtime=runtime))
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
