"""`schedule`: a simulated run as tables."""

from __future__ import annotations

from functools import cached_property
from html import escape
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from graphlab.core.columns import CONTROL, Ids, strings, text_column
from graphlab.core.model import Model
from graphlab.core.tables import describe_nodes
from graphlab.placement.scheduling import wording
from graphlab.placement.scheduling.bounds import Bounds, find_bounds
from graphlab.placement.scheduling.chrome_trace import save_chrome_trace
from graphlab.placement.scheduling.control import seconds_without, waits
from graphlab.placement.scheduling.extraction import Problem, extract
from graphlab.placement.scheduling.memory import peak_bytes
from graphlab.placement.scheduling.simulation import Timeline, simulate
from graphlab.placement.scheduling.times import BASES, Seconds
from graphlab.support.arguments import takes, whole_number
from graphlab.support.terminal import printable_lines
from graphlab.support.wording import counted
from graphlab.workloads.machine import Machine, as_machine
from graphlab.workloads.types import Shapes


@takes("Model")
def schedule(
    model: Model,
    machine: Machine | None = None,
    seconds: Seconds = None,
    shapes: Shapes | None = None,
) -> Schedule:
    """Simulate one run of the fetches, and return when each node starts and ends, by id.

    A device runs one node at a time, in the order in which they become ready. A call is one node
    with its body's time. In estimates both sides of a branch count, and a loop counts once.

    Args:
        machine: By default, `Machine.of(model)`.
        seconds: The table of `gl.profile`, or seconds by node id or name. The times of other
            nodes are estimated from `gl.costs`.
        shapes: Sizes for inputs, by name, such as `{"x": (8, 224, 224, 3)}`.
    """
    machine = Machine.of(model) if machine is None else as_machine(machine)
    problem = extract(model, machine, seconds, shapes)
    return Schedule._of(problem, simulate(problem.tasks, problem.layout.hardware, problem.device))


class Schedule(pd.DataFrame):
    """The nodes of a simulated run, in seconds from its start. A part of it is a plain table.

    `critical` marks the chain of nodes that ends the run, each held up by the one before it.
    `basis` says whether a node's time is "measured", "given", "estimated" or "unknown".
    """

    _internal_names_set = {*pd.DataFrame._internal_names_set, "_problem", "_timeline"}  # type: ignore[attr-defined]  # noqa: RUF012
    _problem: Problem
    _timeline: Timeline

    @classmethod
    def _of(cls, problem: Problem, timeline: Timeline) -> Schedule:
        tasks = np.flatnonzero(problem.tasks.is_op)
        nodes, names = problem.tasks.node[tasks], strings(problem.layout.hardware.names)
        table = cls(
            {
                **describe_nodes(problem.model.graph, nodes),
                "device": text_column(names.take(timeline.device[tasks])),
                "start": timeline.start[tasks],
                "end": timeline.end[tasks],
                "critical": timeline.critical[tasks],
                "basis": text_column(strings(BASES).take(problem.times.basis[nodes])),
            },
            index=pd.Index(nodes, name="id"),
        )
        del table["function"]
        table._problem, table._timeline = problem, timeline
        table.attrs = {
            "seconds": timeline.seconds,
            "basis": wording.count_bases(problem),
            "notes": wording.caveats(problem, timeline),
        }
        return table

    @property
    def seconds(self) -> float:
        """How long the run takes, until its last result has arrived."""
        return self._timeline.seconds

    @property
    def machine(self) -> Machine:
        """The machine that the run was simulated on."""
        return self._problem.machine

    @property
    def lower_bound(self) -> float:
        """What no placement beats: the longest path, or the work shared evenly by the devices."""
        return self._bounds.seconds

    @property
    def parallelism(self) -> float:
        """The work over the longest path: how many devices the graph could keep busy."""
        return self._bounds.parallelism

    @property
    def summary(self) -> str:
        """The time of the run and what it rests on, in words."""
        devices = counted(len(np.unique(self._timeline.device)), "device")
        pairs = counted(len(self._timeline.pairs.link), "transfer")
        return (
            f"One run takes an estimated {wording.duration(self.seconds)} on {devices}, with "
            f"{pairs}. {self._bases}"
        )

    @property
    def transfers(self) -> pd.DataFrame:
        """One row for each Send/Recv pair, from when it leaves until it arrives."""
        tasks, timeline, pairs = self._problem.tasks, self._timeline, self._timeline.pairs
        links, jobs = tasks.links[pairs.link], slice(len(tasks), None)
        return pd.DataFrame(
            {
                **self._describe(tasks.node[links.src]),
                "port": np.r_[tasks.tensors.port, CONTROL][links.tensor],
                "control": links.is_control,
                "src_device": self._device_names(pairs.src_device),
                "dst_device": self._device_names(pairs.dst_device),
                "bytes": pd.array(pairs.bytes, "Float64").astype("Int64"),
                "start": timeline.start[jobs],
                "end": timeline.end[jobs],
                "critical": timeline.critical[jobs],
                "id": tasks.node[links.src].astype(np.int64),
            }
        ).sort_values("start", kind="stable", ignore_index=True)

    @property
    def devices(self) -> pd.DataFrame:
        """Each device's load and peak memory. `unknown_size` counts the tensors left out of it."""
        tasks, hardware = self._problem.tasks, self._problem.layout.hardware
        device, count = self._timeline.device, len(hardware.names)
        nodes = np.bincount(device[tasks.is_op], minlength=count)
        busy = np.bincount(device, tasks.work.on(hardware, device), count).astype(float)
        peak, tensors = peak_bytes(tasks, hardware, self._timeline), tasks.tensors
        unsized = tensors.task[np.isnan(tensors.sizes(np.arange(len(tensors.task))))]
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
        most, graph = whole_number("most", most, least=0), self._problem.model.graph
        tasks, hardware = self._problem.tasks, self._problem.layout.hardware
        rows, critical, waited = waits(tasks, self._timeline)
        order = np.lexsort((-waited, ~critical))
        saved = np.full(len(rows), np.nan)
        for row in order[:most].tolist():
            without = seconds_without(tasks, hardware, self._timeline.device, rows[[row]])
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
        save_chrome_trace(self._nodes, self.transfers, self.summary, path)

    def __repr__(self) -> str:
        return f"{printable_lines([self.summary, *self._notes])}\n{pd.DataFrame(self)!r}"

    def _repr_html_(self) -> str:
        notes = "".join(f"<li>{escape(note)}</li>" for note in self._notes)
        table = pd.DataFrame(self)._repr_html_()  # type: ignore[operator]
        words = f"<b>{escape(self.summary)}</b><ul>{notes}</ul>"
        return f'<div class="tex2jax_ignore mathjax_ignore">{words}{table or ""}</div>'

    def __reduce__(self) -> tuple[Any, ...]:
        return pd.DataFrame, (pd.DataFrame(self),)  # The model stays behind.

    @property
    def _nodes(self) -> pd.DataFrame:
        """The table as it was made, whatever the user has changed in this one."""
        return Schedule._of(self._problem, self._timeline)

    @property
    def _bases(self) -> str:
        return wording.describe_bases(self._problem)

    @property
    def _notes(self) -> list[str]:
        assumed = self.machine.assumptions
        notes: list[str] = self.attrs.get("notes", [])
        return [*notes, f"Assumed: {' '.join(assumed)}"] if assumed else notes

    @cached_property
    def _bounds(self) -> Bounds:
        problem = self._problem
        return find_bounds(problem.tasks, problem.layout.hardware, self._timeline.device)

    def _describe(self, nodes: Ids) -> dict[str, object]:
        described = describe_nodes(self._problem.model.graph, nodes)
        return {column: described[column] for column in ("name", "op")}

    def _device_names(self, codes: Ids) -> Any:
        return text_column(strings(self._problem.layout.hardware.names).take(codes))
