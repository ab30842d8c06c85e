"""`schedule` and `parallelism`: simulated runs as tables."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from html import escape
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from graphlab.core.columns import CONTROL, Ids, strings, text_column
from graphlab.core.model import Model
from graphlab.core.tables import describe_nodes
from graphlab.costing.costs import ask_for_sizes
from graphlab.costing.run import Run, unnamed_fetches
from graphlab.placement.chrome_trace import save_chrome_trace
from graphlab.placement.simulation import (
    Bounds,
    SimulatedRun,
    find_bounds,
    peak_bytes,
    seconds_without,
    simulate,
    waits,
)
from graphlab.placement.tasks import Scenario, prepare
from graphlab.placement.times import (
    BASES,
    Seconds,
    Times,
    given_times,
    profiled_names,
    require_same_nodes,
)
from graphlab.support.arguments import takes, whole_number
from graphlab.support.errors import UsageError, listing
from graphlab.support.notes import Note, join_notes
from graphlab.support.terminal import printable_lines
from graphlab.support.wording import counted, duration
from graphlab.workloads.machine import Machine, machine_for
from graphlab.workloads.placer import NOT_LISTED
from graphlab.workloads.shapes import Shapes
from graphlab.workloads.workload import Values, Workload


@takes("Model")
def schedule(
    model: Model,
    machine: Machine | None = None,
    seconds: Seconds = None,
    shapes: Shapes | None = None,
    *,
    inputs: Values | None = None,
) -> Schedule:
    """Simulate one run of the fetches, and return when each node starts and ends, by id.

    A device runs one node at a time, in the order in which they become ready. A call is one node
    with its body's time. In estimates both sides of a branch count, and a loop counts once.

    Args:
        machine: By default, `Machine.of(model)`.
        seconds: The table of `gl.profile`, or seconds by node id or name. The times of other
            nodes are estimated from `gl.costs`.
        shapes: Sizes by input or by name, such as `{"x": (8, 224, 224, 3)}` or `{"batch": 8}`.
        inputs: Values by feed name. The model is run on them once, for its tensors' shapes.
    """
    scenario = prepare(model, Workload(inputs, shapes, machine), seconds)
    return Schedule.of(
        scenario, simulate(scenario.tasks, scenario.hardware, scenario.placed.assigned)
    )


class Schedule(pd.DataFrame):
    """The nodes of a simulated run, in seconds from its start. A part of it is a plain table.

    `critical` marks the chain of nodes that ends the run, each held up by the one before it.
    `basis` says whether a node's time is "measured", "given", "estimated" or "unknown".
    """

    __all__ = (
        "control_edges",
        "devices",
        "lower_bound",
        "machine",
        "notes",
        "parallelism",
        "save_trace",
        "seconds",
        "summary",
        "transfers",
    )
    _internal_names_set = {*pd.DataFrame._internal_names_set, "scenario", "simulated"}  # type: ignore[attr-defined]  # noqa: RUF012
    scenario: Scenario
    simulated: SimulatedRun

    @classmethod
    def of(cls, scenario: Scenario, simulated: SimulatedRun) -> Schedule:
        tasks = np.flatnonzero(scenario.tasks.is_op)
        nodes, names = scenario.tasks.node[tasks], strings(scenario.hardware.names)
        table = cls(
            {
                **describe_nodes(scenario.model.graph, nodes),
                "device": text_column(names.take(simulated.device[tasks])),
                "start": simulated.start[tasks],
                "end": simulated.end[tasks],
                "critical": simulated.critical[tasks],
                "basis": text_column(strings(BASES).take(scenario.times.basis[nodes])),
            },
            index=pd.Index(nodes, name="id"),
        )
        del table["function"]
        table.scenario, table.simulated = scenario, simulated
        table.attrs = {
            "seconds": simulated.seconds,
            "basis": count_bases(scenario),
            "workload": scenario.run.workload.describe(),
            "notes": caveats(scenario, simulated),
        }
        return table

    @property
    def seconds(self) -> float:
        """How long the run takes, until its last result has arrived."""
        return self.simulated.seconds

    @property
    def machine(self) -> Machine:
        """The machine that the run was simulated on."""
        return self.scenario.machine

    @property
    def lower_bound(self) -> float:
        """What no placement beats: the longest path, or the work shared evenly by the devices."""
        return self.bounds.seconds

    @property
    def parallelism(self) -> float:
        """The work over the longest path: how many devices the graph could keep busy."""
        return self.bounds.parallelism

    @property
    def summary(self) -> str:
        """The time of the run and what it rests on, in words."""
        devices = counted(len(np.unique(self.simulated.device)), "device")
        pairs = counted(len(self.simulated.pairs.link), "transfer")
        return (
            f"One run takes an estimated {duration(self.seconds)} on {devices}, with "
            f"{pairs}. {self.describe_bases()}"
        )

    @property
    def transfers(self) -> pd.DataFrame:
        """One row for each Send/Recv pair, from when it leaves until it arrives."""
        tasks, simulated, pairs = self.scenario.tasks, self.simulated, self.simulated.pairs
        links, jobs = tasks.links[pairs.link], slice(len(tasks), None)
        return pd.DataFrame(
            {
                **self._describe(tasks.node[links.src]),
                "port": np.r_[tasks.tensors.port, CONTROL][links.tensor],
                "control": links.is_control,
                "src_device": self._device_names(pairs.src_device),
                "dst_device": self._device_names(pairs.dst_device),
                "bytes": pd.array(pairs.bytes, "Float64").astype("Int64"),
                "start": simulated.start[jobs],
                "end": simulated.end[jobs],
                "critical": simulated.critical[jobs],
                "id": tasks.node[links.src].astype(np.int64),
            }
        ).sort_values("start", kind="stable", ignore_index=True)

    @property
    def devices(self) -> pd.DataFrame:
        """Each device's load and peak memory. `unknown_size` counts the tensors left out of it."""
        tasks, hardware = self.scenario.tasks, self.scenario.hardware
        device, count = self.simulated.device, len(hardware.names)
        nodes = np.bincount(device[tasks.is_op], minlength=count)
        busy = np.bincount(device, tasks.work.on(hardware, device), count).astype(float)
        peak, tensors = peak_bytes(tasks, hardware, self.simulated), tasks.tensors
        unsized = tensors.task[np.isnan(tensors.sizes())]
        unknown = np.bincount(device[unsized], minlength=count)
        fits = pd.array(peak <= hardware.memory, "boolean")
        fits[(peak <= hardware.memory) & (unknown > 0) & np.isfinite(hardware.memory)] = pd.NA
        is_untold = ((peak == 0) & (unknown > 0)) | (peak >= 2**63)
        table = pd.DataFrame(
            {
                "nodes": nodes,
                "busy_seconds": busy,
                "load": busy / (self.seconds or 1),
                "peak_bytes": pd.array(np.where(is_untold, np.nan, peak), "Int64"),
                "unknown_size": unknown,
                "fits": fits,
            },
            index=pd.Index(hardware.names, name="device"),
        )
        return table[hardware.is_listed | (nodes > 0)]

    def control_edges(self, most: int = 20) -> pd.DataFrame:
        """Return the run's control edges, with how much sooner it would end without each.

        `waited` is how long the edge was all that `dst` still waited for. `seconds_saved` takes a
        simulation an edge, so only `most` have it: the critical ones first, by `waited`.
        """
        most, graph = whole_number("most", most, least=0), self.scenario.model.graph
        tasks = self.scenario.tasks
        rows, critical, waited = waits(tasks, self.simulated)
        order = np.lexsort((-waited, ~critical))
        saved = np.full(len(rows), np.nan)
        for row in order[:most].tolist():
            without = seconds_without(self.scenario, rows[[row]])
            saved[row] = self.seconds - without
        src, dst = tasks.node[tasks.links.src[rows]], tasks.node[tasks.links.dst[rows]]
        table = pd.DataFrame(
            {
                "src": src.astype(np.int64),
                "dst": dst.astype(np.int64),
                "src_name": text_column(graph.name.take(src)),
                "dst_name": text_column(graph.name.take(dst)),
                "critical": critical,
                "waited": waited,
                "seconds_saved": saved,
            }
        ).iloc[order]
        return table.sort_values("seconds_saved", ascending=False, kind="stable", ignore_index=True)

    def save_trace(self, path: str | PathLike[str]) -> None:
        """Write the run as a Chrome trace, a .json file that Perfetto opens."""
        save_chrome_trace(self.as_made, self.transfers, self.summary, path)

    def __repr__(self) -> str:
        return f"{printable_lines([self.summary, *self.notes])}\n{pd.DataFrame(self)!r}"

    def _repr_html_(self) -> str:
        notes = "".join(f"<li>{escape(note)}</li>" for note in self.notes)
        table = pd.DataFrame(self)._repr_html_()  # type: ignore[operator]
        words = f"<b>{escape(self.summary)}</b><ul>{notes}</ul>"
        return f'<div class="tex2jax_ignore mathjax_ignore">{words}{table or ""}</div>'

    def __reduce__(self) -> tuple[Any, ...]:
        return pd.DataFrame, (pd.DataFrame(self),)  # The model stays behind.

    @property
    def as_made(self) -> pd.DataFrame:
        """The table as it was made, whatever the user has changed in this one."""
        return Schedule.of(self.scenario, self.simulated)

    def describe_bases(self) -> str:
        return describe_bases(self.scenario)

    @property
    def notes(self) -> list[str]:
        """What the time leaves out, which sizes it is for, and what is assumed of the machine."""
        notes: list[str] = list(self.attrs.get("notes", []))
        if (workload := self.scenario.run.workload).gives_sizes:
            notes.append(Note("workload", "It is for {sizes}.", sizes=workload.describe()))
        if assumed := " ".join(self.machine.assumptions):
            notes.append(Note("assumed_machine", "Assumed: {figures}", figures=assumed))
        return notes

    @cached_property
    def bounds(self) -> Bounds:
        scenario = self.scenario
        return find_bounds(scenario.tasks, scenario.hardware, self.simulated.device)

    def _describe(self, nodes: Ids) -> dict[str, object]:
        described = describe_nodes(self.scenario.model.graph, nodes)
        return {column: described[column] for column in ("name", "op")}

    def _device_names(self, codes: Ids) -> Any:
        return text_column(strings(self.scenario.hardware.names).take(codes))


def count_bases(scenario: Scenario) -> dict[str, int]:
    counts = np.bincount(scenario.times.basis[scenario.timed], minlength=len(BASES))
    return dict(zip(BASES, counts.tolist(), strict=True))


def describe_bases(scenario: Scenario) -> str:
    counts = [f"{count:,} {basis}" for basis, count in count_bases(scenario).items() if count]
    return f"Times of nodes: {', '.join(counts) or 'none'}."


def too_little_is_known(run: Run, times: Times) -> Note | None:
    """An unknown time counts as next to nothing, so a search would ignore the largest nodes."""
    timed = run.executed & run.model.graph.ops
    unknown = int((timed & (times.basis == BASES.index("unknown"))).sum())
    working = int((timed & (times.work.seconds > 0)).sum())
    if not unknown:
        return None
    requests = ask_for_sizes(run)
    if unknown <= working * (0.1 if requests else 0.5):
        return None
    template = (
        "The time of {unknown:,} of the {working:,} nodes that do work is unknown, "
        "so any choice would be a guess."
    )
    remedy = Note("give_times", "A profile as {option:seconds} gives measured times.")
    refusal = Note("times_unknown", template, unknown=unknown, working=working)
    return join_notes(refusal, *requests, remedy)


def caveats(scenario: Scenario, simulated: SimulatedRun) -> list[str]:
    """Say what makes the simulated time less than the whole truth."""
    run, graph, tasks, placed = scenario.run, scenario.model.graph, scenario.tasks, scenario.placed
    notes: list[str] = []
    if unknown := count_bases(scenario)["unknown"]:
        template = (
            "The time of {nodes} is unknown in part or whole, so the run may take longer. "
            "Give {option:shapes}, or a profile as {option:seconds}."
        )
        notes += [Note("unknown_times", template, nodes=counted(unknown, "node"))]
        notes += [*run.typing.notes, *run.why_unsized]
    if unsized := int(np.isnan(simulated.pairs.bytes).sum()):
        template = "The size of {pairs} is unknown, so only latency counts."
        notes += [Note("unsized_transfers", template, pairs=counted(unsized, "transfer"))]
        notes += run.why_unsized
    ops = tasks.node[tasks.is_op]
    if len(displaced := ops[placed.why[ops] == NOT_LISTED]):
        template = (
            "The machine does not list the device of {nodes}, such as {node!r}. "
            "They count as on {devices}."
        )
        nodes, node = counted(len(displaced), "node"), graph.label(displaced[0])
        names = [scenario.hardware.names[code] for code in np.unique(placed.assigned[displaced])]
        notes += [Note("not_listed", template, nodes=nodes, node=node, devices=listing(names))]
    has_limits = np.isfinite(scenario.hardware.memory).any()
    if has_limits and (unsized := int(np.isnan(tasks.tensors.sizes()).sum())):
        template = "Memory limits are checked without {tensors} of unknown size."
        notes += [Note("unsized_tensors", template, tensors=counted(unsized, "tensor"))]
        notes += run.why_unsized
    if inside := int((scenario.timed & ~run.is_outermost).sum()):
        template = (
            "The work of {nodes} in functions counts as their callers', one node after another. "
            "Run inline_functions first to schedule them singly."
        )
        notes += [Note("calls_are_whole", template, nodes=counted(inside, "node"))]
    return list(dict.fromkeys(notes)) + unnamed_fetches(scenario.model)


def parallelism(
    models: Any,
    machine: Machine | None = None,
    seconds: Seconds = None,
    shapes: Shapes | None = None,
    *,
    inputs: Values | None = None,
) -> pd.DataFrame:
    """Return the work, the longest path, their ratio and the simulated time of each model.

    Args:
        models: A trace, for each of its steps, or a dict of models or traces by name.
        machine: By default, `Machine.of` the first model.
        seconds, shapes, inputs: As for `gl.schedule`. Ids are stable, so times serve every step.
    """
    named = _named_models(models)
    machine = machine_for(named[0][1], machine)
    require_same_nodes(named[0][1].graph, profiled_names(seconds))
    times, figures, workload = given_times(seconds), {}, Workload(shapes=shapes)
    workload.input_types(named[0][1])  # A name that it lacks is an error. A step may fix a size.
    for _, model in named:
        if model not in figures:  # A step that changes nothing hands on the same model.
            sizes = workload.fitted(model).shapes
            figures[model] = _figures(schedule(model, machine, times, sizes, inputs=inputs))
    table = pd.DataFrame([{"name": name, **figures[model]} for name, model in named])
    return table.set_index("name") if isinstance(models, Mapping) else table.rename_axis("step")


def _named_models(models: Any) -> list[tuple[str, Model]]:
    named: list[tuple[str, Any]] = []
    if isinstance(models, Mapping):
        named = [(str(name), getattr(value, "model", value)) for name, value in models.items()]
    elif type(models).__name__ == "Trace":  # Its class is in a higher layer.
        named = [(step.name, step.model) for step in models]
    if not named or not all(isinstance(model, Model) for _, model in named):
        raise UsageError("parallelism takes a trace, or a dict of models or traces by name.")
    return named


def _figures(run: Schedule) -> dict[str, float]:
    control = np.flatnonzero(run.scenario.tasks.links.is_control)
    return {
        "work": run.bounds.work,
        "longest_path": run.bounds.longest_path,
        "parallelism": run.parallelism,
        "seconds": run.seconds,
        "seconds_without_control": seconds_without(run.scenario, control),
        "unknown_times": run.attrs["basis"]["unknown"],
    }
