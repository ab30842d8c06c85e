"""What a run costs and how long it takes: as plain values, as tables, and as sentences."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from graphlab.core.model import Model
from graphlab.core.tables import records
from graphlab.costing.costs import UNCOUNTED, Overview, fitting, overview
from graphlab.costing.run import MOST_NODES, is_large
from graphlab.measuring.profile import ops_as_run
from graphlab.pipeline.trace import Trace
from graphlab.placement.schedule import Schedule, schedule
from graphlab.reporting.figures import FLOPS, PEAK, Row, code, joined, time_change
from graphlab.support.errors import GraphlabError, UsageError, listing
from graphlab.support.wording import byte_size, counted, coverage, duration, percent, short_count
from graphlab.workloads.machine import Machine
from graphlab.workloads.shapes import Shapes, with_stated_shapes

_MOST_NODES_OF_ALL_STEPS = MOST_NODES // 2  # Past this, only the input and the result are counted.
_MOST_PEAK_TENSORS = 10
_BENCHMARK_COLUMNS = {"step", "name", "seconds", "change", "ratio", "ratio_low", "ratio_high"}
_BENCHMARK_COLUMNS |= {"low", "high", "load_seconds", "peak_bytes", "file_bytes", "detail"}
_WIDEST_SAME = 1.1  # An interval that reaches further cannot tell that the speed is the same.
_MOST_OPS = 3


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
    by_op = table["seconds"].astype(float).groupby(ops_as_run(table)).sum()
    by_op = by_op.add(pd.Series(table.attrs.get("unmatched", {}), dtype=float), fill_value=0)
    by_op = by_op[by_op > 0].sort_values(ascending=False, kind="stable")
    return {
        **_settings(table),
        "seconds": table.attrs.get("seconds"),
        "seconds_by_op": by_op.to_dict(),
        "kernels": _kernels(table) if "kernel" in table else [],
        "folded": int(table["fate"].eq("folded").sum()) if "fate" in table else 0,
        "notes": table.attrs.get("notes", []),
    }


def _kernels(table: pd.DataFrame) -> list[dict[str, Any]]:
    """One row for each kind of kernel that a provider ran, the slowest first."""
    ran = table.dropna(subset="kernel").fillna({"provider": ""}).astype({"op": str})
    kinds = ran.groupby(["ran_as", "provider"], observed=True).agg(
        kernels=("kernel", "nunique"), seconds=("seconds", "sum")
    )
    rows = records(kinds.sort_values("seconds", ascending=False, kind="stable").reset_index())
    ops = ran.groupby(["ran_as", "provider"], observed=True)["op"].value_counts()
    return [row | {"nodes_by_op": ops[row["ran_as"], row["provider"]].to_dict()} for row in rows]


# Sentences on what a run costs and how long it takes, from its figures.


def speed_words(row: Row) -> str:
    """Put a row of a benchmark in a few words."""
    if row["change"] is None:
        return "speed unknown"
    if row["change"] != "same":
        return f"{row['change']} ({time_change(row['ratio'])} time)"
    is_narrow = row["ratio_low"] >= 1 / _WIDEST_SAME and row["ratio_high"] <= _WIDEST_SAME
    return "the same speed" if is_narrow else "no clear change in speed"


def interval(row: Row) -> str:
    return f"{time_change(row['ratio_low'])} to {time_change(row['ratio_high'])}"


def measured_gain(run: Row) -> str:
    timing, tuning = run["benchmark"] and run["benchmark"]["rows"][-1], run["tuning"]
    is_changed = [step["status"] == "changed" for step in run["steps"]]
    if not timing and tuning and tuning["change"] == "faster":
        timing = not any(is_changed[tuning["to_step"] :]) and tuning
    if not timing:
        return ""
    words = speed_words(timing)
    if timing["change"] == "faster":
        words = f"{1 / timing['ratio']:.2f} times as fast"
    if timing is tuning and any(is_changed[: tuning["from_step"] + 1]):
        words += " as before tuning"  # It was not timed against the input.
    return f"{words} in the part that ran" if left_out(run) else words


def estimated_gains(run: Row) -> Iterator[str]:
    """Name what changed by a hundredth or more, of the figures that are wholly known."""
    first, last = run["steps"][0], run["steps"][-1]
    for figure, less, noun in ((FLOPS, "fewer", "FLOPs"), (PEAK, "less", "estimated peak memory")):
        before, after = first[figure.key], last[figure.key]
        if figure.compares(first, last) and before and abs(after - before) >= before / 100:
            share = percent(abs(after - before), before)
            yield f"{share} {less if after < before else 'more'} {noun}"


def left_out(run: Row) -> str:
    """Name the outputs that the measured times do not cover."""
    timings = filter(None, (run["benchmark"], run["profile"]))
    names = list(dict.fromkeys(name for timing in timings for name in timing["left_out"] or ()))
    return f"{listing([code(name, 60) for name in names], most=2)} did not run" if names else ""


def measurements(run: Row) -> Iterator[str]:
    if missing := left_out(run):
        yield f"{missing}, so the times are for the rest of the model alone."
    if run["benchmark"]:
        yield _latency(run["benchmark"])
    if run["tuning"]:
        yield run["tuning"]["summary"]
    if run["profile"]:
        yield _profile(run["profile"])


def timing_remarks(run: Row) -> Iterator[str]:
    for last in (run["benchmark"]["rows"] if run["benchmark"] else [])[-1:]:
        if last["seconds"] is not None and last["detail"]:
            yield f"Of the timing: {code(last['detail'], 300)}"


def estimates(run: Row) -> Iterator[str]:
    yield from _costs(run["steps"][-1], run["costs"])
    if run["schedule"]:
        yield _schedule(run["schedule"])


def leaders(amounts: Mapping[str, float]) -> str:
    """Name the first few, as long as each has a hundredth of the whole."""
    whole, parts = sum(amounts.values()), 10**12
    first = list(amounts.items())[:_MOST_OPS]
    first[1:] = [(op, n) for op, n in first[1:] if n >= whole / 100]
    return joined(
        [f"{code(op, 40)} ({percent(round(n / whole * parts), parts)})" for op, n in first]
    )


def _latency(benchmark: Row) -> str:
    rows = benchmark["rows"]
    first, last = rows[0], rows[-1]
    for row, subject in ((last, "result"), (first, "input")):
        if row["seconds"] is None:
            return f"The {subject} could not be timed: {code(row['detail'] or '', 300)}"
    sentence = f"One run was measured at {duration(last['seconds'])}"
    if len(rows) == 1:
        return f"{sentence}."
    sentence += (
        f", and at {duration(first['seconds'])} before: {speed_words(last)}, with a 95% interval "
        f"of {interval(last)}."
    )
    return sentence


def _profile(profile: Row) -> str:
    if not profile["seconds_by_op"]:
        return "The runtime gave no times by op."
    how = " with the runtime's optimizer off" if profile["runtime_optimizer"] is False else ""
    return f"Measured{how}, most of the time goes to {leaders(profile['seconds_by_op'])}."


def _costs(step: Row, costs: Row) -> Iterator[str]:
    flops, peak, sentences = step["flops"], step["peak_bytes"], []
    if flops:
        sentence = f"One run takes an estimated {short_count(flops)} arithmetic operations (FLOPs)"
        sentences.append(f"{sentence}, most in {leaders(costs['flops_by_op'])}.")
        if step["flops_share"] < 1:
            sentences.append(
                f"That covers {coverage(step['flops_share'])} of the nodes that compute."
            )
        if step["counted_once"]:
            sentences.append("Each branch and loop counts once.")
    if peak:
        size = f"{'an estimated' if step['peak_share'] == 1 else 'at least'} {byte_size(peak)}"
        sentences.append(f"Intermediate values need {size}.")
    if sentences:
        yield " ".join(sentences)


def _schedule(schedule: Row) -> str:
    unknown = schedule["basis"]["unknown"]
    sentence = (
        f"A simulation on an assumed machine estimates one run at {'no less than ' * bool(unknown)}"
        f"{duration(schedule['seconds'])} "
        f"on {counted(schedule['devices'], 'device')}"
    )
    if schedule["seconds_before"] is not None:
        sentence += f" ({duration(schedule['seconds_before'])} before)"
    if unknown:
        sentence += f". That leaves out {counted(unknown, 'node')} whose time is unknown"
    return f"{sentence}."
