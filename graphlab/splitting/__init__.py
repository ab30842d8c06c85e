"""`split`: a model as consecutive pieces, each of which runs by itself."""

from collections.abc import Collection, Sequence
from numbers import Integral

import numpy as np
import pandas as pd

from graphlab.core.columns import NONE, Ids
from graphlab.core.graph import MAIN
from graphlab.core.model import Model
from graphlab.core.problems import refuse
from graphlab.core.roots import USER
from graphlab.core.traits import Kind, Trait
from graphlab.costing.run import Run, unnamed_fetches
from graphlab.passes import FreezeVariables, RemoveUnusedOps
from graphlab.pipeline.runner import run as run_passes
from graphlab.placement.accelerators import partitions
from graphlab.placement.schedule import too_little_is_known
from graphlab.placement.times import Seconds, profiled_names, time_nodes
from graphlab.splitting import cuts
from graphlab.splitting.blocks import Blocks
from graphlab.splitting.building import PieceBuilder
from graphlab.splitting.result import Split
from graphlab.support.arguments import takes, whole_number
from graphlab.support.errors import LimitError, UsageError
from graphlab.support.lazy import collector_paused
from graphlab.support.notes import Note, join_notes
from graphlab.workloads.machine import Machine, as_machine
from graphlab.workloads.shapes import Shapes
from graphlab.workloads.workload import Values, Workload

__all__ = ["Split", "split"]


@takes("Model")
@collector_paused()
def split(
    model: Model,
    into: int | Machine | None = None,
    shapes: Shapes | None = None,
    *,
    seconds: Seconds = None,
    inputs: Values | None = None,
    at: Sequence[str] | str | None = None,
    supported: Collection[str] | None = None,
) -> Split:
    """Cut a model into consecutive pieces, whose inputs and outputs keep their names in the whole.

    The cuts balance time and keep memory limits. Among good ones, few bytes cross those taken.

    Args:
        into: A number of pieces, each on a CPU of its own, or a machine with a device for each.
        shapes: The sizes to balance for, by default a profile's. Open sizes stay open.
        seconds: Times by node id, or the table of `gl.profile`. The others are estimated.
        inputs: Values to run the model on, for the sizes that depend on them.
        at: The modules with which the second and later pieces start, in place of the search.
        supported: An accelerator's op types. The pieces are then its partitions, and a machine
            lists the CPU and the accelerator.
    """
    modules = [at] if isinstance(at, str) else at
    machine = _machine(into, modules, supported)
    refuse(model.graph, list(model.flaws), "A split")
    if model.graph.has(Trait.VARIABLE).any() and (unnamed := unnamed_fetches(model)):
        raise UsageError(join_notes("No piece could set up its own variables.", *unnamed))
    model = _self_contained(model)
    if shapes is None and inputs is None and isinstance(seconds, pd.DataFrame):
        shapes = Workload(shapes=seconds.attrs.get("inputs")).fitted(model).shapes or None
    run = Run(model, Workload(inputs, shapes, machine))
    if (model.graph.scope[run.fetched] != MAIN).any():
        text = "The model has several graphs. Load it with one {option:signature}."
        raise UsageError(Note("several_signatures", text))
    times, hardware = time_nodes(run, seconds), machine.place(model)[1]
    is_searched = supported is None and modules is None
    if is_searched and (refusal := too_little_is_known(run, times)):
        raise UsageError(join_notes("The pieces cannot be balanced.", refusal))
    devices: Ids = np.arange(len(machine.devices))
    fused = _fused(seconds) if is_searched else None
    blocks = Blocks(run, repeats_ops=supported is None, fused=fused)
    if fused is not None and blocks.computes.sum() < len(devices):
        blocks = Blocks(run)  # A provider may run most of the model as one kernel.
    if not blocks.count:
        raise UsageError("The model computes nothing, so there is nothing to split.")
    if supported is not None:
        pieces, devices = _by_partition(blocks, supported)
    elif modules is not None:
        pieces = cuts.at_modules(blocks, modules)
    else:
        pieces = cuts.balanced(blocks, times.work, hardware, len(devices))
    return Split(PieceBuilder(blocks, pieces), times, machine, hardware, devices)


def _machine(into: object, modules: object, supported: object) -> Machine:
    if modules is not None and supported is not None:
        raise UsageError(Note("two_ways", "Give {option:at} or {option:supported}, not both."))
    needed = None if supported is None else 2
    if modules is not None:
        if not (isinstance(modules, list | tuple) and all(isinstance(m, str) for m in modules)):
            raise UsageError(f'at takes modules, such as ["layers.15"], not {modules!r:.100}.')
        needed = len(modules) + 1
    if into is None and supported is not None:
        return Machine(["/cpu:0", "/gpu:0"])
    into = needed if into is None else into
    if not isinstance(into, Integral | Machine | list | tuple | dict) or isinstance(into, bool):
        raise UsageError(f"split takes a number of pieces or a gl.Machine, not {into!r:.100}.")
    machine = None if isinstance(into, Integral) else as_machine(into)
    count = whole_number("into", into) if machine is None else len(machine.devices)
    if count > cuts.MOST_PIECES:
        raise LimitError(f"{count:,} pieces are past the limit of {cuts.MOST_PIECES}.")
    if needed not in (None, count):
        raise UsageError(f"These cuts need {needed:,} devices, not {count:,}.")
    return machine or Machine([f"/cpu:{number}" for number in range(count)])


def _fused(seconds: Seconds) -> Ids | None:
    """Pair each node of a profile with the one that has its time. Apart, they would take longer."""
    if not (isinstance(seconds, pd.DataFrame) and "kernel" in seconds and profiled_names(seconds)):
        return None
    kernels = seconds["kernel"]
    kernels = kernels[kernels.isin(kernels.index)]
    return np.array([kernels.index, kernels], np.int64)


def _self_contained(model: Model) -> Model:
    """Start at the user's feeds, and freeze the weights that one checkpoint holds for all."""
    graph = model.graph
    if graph.has(Trait.VARIABLE).any() and model.source.variables(model, None) is not None:
        model = run_passes(model, FreezeVariables(strict=False)).model
    is_input = graph.has(Trait.PLACEHOLDER) | graph.of_kind(Kind.INPUT)
    feeds = [root.id for root in model.root_rows if (root.role, root.source) == ("feed", USER)]
    is_cropped = all(node >= graph.size or is_input[node] for node in feeds)
    return model if is_cropped else run_passes(model, RemoveUnusedOps()).model


def _by_partition(blocks: Blocks, supported: Collection[str]) -> tuple[Ids, Ids]:
    """Return the piece of each block, and for each piece 1 if it is on the accelerator."""
    graph, table = blocks.graph, partitions(blocks.run.model, supported)
    table = table[blocks.is_placed[table.index]]
    numbers, first, own = np.unique(table["partition"], return_index=True, return_inverse=True)
    if len(numbers) > cuts.MOST_PIECES:
        raise LimitError(f"{len(numbers):,} partitions are past the limit of {cuts.MOST_PIECES}.")
    block, pieces = blocks.of_node[table.index], np.full(blocks.count, NONE)
    pieces[block] = own
    for node in table.index[pieces[block] != own][:1]:
        text = "{node!r} cannot be in another piece than the state, loop or branch that it shares"
        text += " with ops of another partition. Support all of their op types, or none."
        raise UsageError(Note("partition_cuts_state", text, node=graph.label(node)))
    return pieces.clip(0), (table["side"].to_numpy()[first] == "accelerator").astype(np.int64)
