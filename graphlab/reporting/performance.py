"""What a run costs and how long it takes, as plain values and as tables for the plots."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from graphlab.core.model import Model
from graphlab.core.tables import records
from graphlab.costing.overview import UNCOUNTED, Overview, fitting, overview
from graphlab.costing.run import MOST_NODES, is_large
from graphlab.pipeline.trace import Trace
from graphlab.placement.schedule import Schedule, schedule
from graphlab.support.errors import GraphlabError, UsageError
from graphlab.workloads.machine import Machine
from graphlab.workloads.shapes import Shapes, with_stated_shapes

_MOST_NODES_OF_ALL_STEPS = MOST_NODES // 2  # Past this, only the input and the result are counted.
_MOST_PEAK_TENSORS = 10
_BENCHMARK_COLUMNS = {"step", "name", "seconds", "change", "ratio", "ratio_low", "ratio_high"}
_BENCHMARK_COLUMNS |= {"low", "high", "load_seconds", "peak_bytes", "file_bytes", "detail"}


class Evidence(NamedTuple):
    """The tables that came from running a trace's models. A report makes none of them itself."""

    verification: pd.DataFrame | None = None
    benchmark: pd.DataFrame | None = None
    profile: pd.DataFrame | None = None

    @property
    def timed_shapes(self) -> Shapes | None:
        tables = (table for table in (self.benchmark, self.profile) if table is not None)
        return next(filter(None, (table.attrs.get("inputs") for table in tables)), None)


class PerformanceRecord:
    def __init__(self, trace: Trace, evidence: Evidence, shapes: Shapes | None) -> None:
        self.benchmark, self.profile = evidence.benchmark, evidence.profile
        self._changes = [step for step in trace if step.status in ("input", "changed")]
        self._trace, self._shapes = trace, shapes
        self._check()
        counted = self._changes
        if sum(step.model.graph.ops.sum() for step in counted) > _MOST_NODES_OF_ALL_STEPS:
            counted = [counted[0], counted[-1]]
        self._overviews: dict[int, Overview] = {
            step.index: overview(step.model, shapes) for step in dict.fromkeys(counted)
        }
        self.result = self._overviews[self._changes[-1].index]
        self.schedule_before, self.schedule = self._schedules()

    def by_step(self) -> list[dict[str, Any]]:
        """A step that changed nothing has the figures of the one before it."""
        timed = {} if self.benchmark is None else {r["step"]: r for r in records(self.benchmark)}
        rows: list[dict[str, Any]] = []
        for step in self._trace:
            if step.status not in ("input", "changed"):
                rows.append(rows[-1])
                continue
            lap = timed.get(step.index, {})
            speed = {"latency": lap.get("seconds"), "speed": lap.get("change")}
            figures = self._overviews.get(step.index, UNCOUNTED).figures
            rows.append(figures | speed | {"latency_ratio": lap.get("ratio")})
        return rows

    def values(self) -> dict[str, Any]:
        totals, table = self.result.totals, self.benchmark
        return {
            "costs": {
                "flops_by_op": self.result.flops_by_op,
                "peak_tensors": dict(list(totals.peak_tensors.items())[:_MOST_PEAK_TENSORS]),
                "notes": totals.notes,
            },
            "benchmark": None if table is None else {**_settings(table), "rows": records(table)},
            "profile": None if self.profile is None else _profile_values(self.profile),
            "schedule": self._schedule_values(),
        }

    def _check(self) -> None:
        table, steps = self.benchmark, [(step.index, step.name) for step in self._changes]
        if table is not None and not (
            set(table) >= _BENCHMARK_COLUMNS
            and [(row["step"], row["name"]) for row in records(table)] == steps
        ):
            raise UsageError("benchmark must be the table that gl.benchmark gave for this trace.")
        table, nodes = self.profile, np.flatnonzero(self._trace.model.graph.ops)
        if table is not None and not (
            set(table) >= {"name", "op", "function", "seconds", "calls"}
            and np.array_equal(table.index.sort_values(), nodes)
        ):
            raise UsageError("profile must be the table of gl.profile(trace.model).")

    def _schedules(self) -> tuple[Schedule | None, Schedule | None]:
        """Simulate both ends on one machine. A profile fits only the result."""
        first, last = self._trace[0].model, self._trace.model
        placed = [model for model in dict.fromkeys([first, last]) if model.has_devices]
        if not placed or (self._shapes is None and any(map(is_large, placed))):
            return None, None
        try:
            devices = list(dict.fromkeys(d for model in placed for d in Machine.of(model).devices))
            if len(devices) < 2:
                return None, None
            machine = Machine(devices)
            is_comparable = self.profile is None and len(self._changes) > 1
            before = self._simulate(first, machine) if is_comparable else None
            return before, self._simulate(last, machine)
        except GraphlabError:  # Such as a malformed graph, whose other figures still hold.
            return None, None

    def _simulate(self, model: Model, machine: Machine) -> Schedule:
        if self._shapes is None:
            return schedule(with_stated_shapes(model), machine, self.profile)
        return schedule(model, machine, self.profile, fitting(model, self._shapes))

    def _schedule_values(self) -> dict[str, Any] | None:
        if (run := self.schedule) is None:
            return None
        return {
            "seconds": run.seconds,
            "seconds_before": None
            if self.schedule_before is None
            else self.schedule_before.seconds,
            "lower_bound": run.lower_bound,
            "devices": int(run["device"].nunique()),
            "basis": run.attrs["basis"],
            "assumptions": list(run.machine.assumptions),
        }


def _settings(table: pd.DataFrame) -> dict[str, Any]:
    """A table that came from CSV has lost them."""
    keys = ("threads", "runtime_optimizer", "inputs", "left_out")
    return {key: table.attrs.get(key) for key in keys}


def _profile_values(table: pd.DataFrame) -> dict[str, Any]:
    by_op = table["seconds"].astype(float).groupby(table["op"]).sum()
    by_op = by_op.add(pd.Series(table.attrs.get("unmatched", {}), dtype=float), fill_value=0)
    by_op = by_op[by_op > 0].sort_values(ascending=False, kind="stable")
    return {
        **_settings(table),
        "seconds": table.attrs.get("seconds"),
        "seconds_by_op": by_op.to_dict(),
        "notes": table.attrs.get("notes", []),
    }
