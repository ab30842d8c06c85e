"""How long each node takes: as given, or estimated from its costs."""

import csv
import re
from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from graphlab.core.columns import (
    Floats,
    Ids,
    Mask,
)
from graphlab.core.dataflow import COPIES_INPUT
from graphlab.core.graph import MAIN, Graph
from graphlab.core.names import find_all
from graphlab.core.traits import CONTROL_FLOW, Trait
from graphlab.core.walks import reach, topological_rank
from graphlab.costing.call_sites import inlining_helps
from graphlab.costing.costs import costs_of
from graphlab.costing.counts import count_flops
from graphlab.costing.run import Run, as_floats
from graphlab.support.errors import FormatError, UsageError
from graphlab.support.files import user_path
from graphlab.workloads.machine import MOST_FIGURE, Hardware

Seconds: TypeAlias = pd.Series | pd.DataFrame | Mapping[Any, Any] | str | PathLike[str] | None

BASES = ("measured", "given", "estimated", "unknown")
_MEASURED, _GIVEN, _ESTIMATED, _UNKNOWN = range(4)

_MOST_TITLE_LINES = 20
_GROUPED_DIGITS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")  # "1.000" may be 1 or 1000.
_LAUNCH_SECONDS = 1e-6  # Added to the estimate of each node that does any work.
_TAKES_NO_TIME = (
    (COPIES_INPUT & ~Trait.DEBUG_TAP)
    | CONTROL_FLOW
    | Trait.NO_OP
    | Trait.CONSTANT
    | Trait.PLACEHOLDER
    | Trait.VARIABLE
)


@dataclass(frozen=True, eq=False)
class Work:
    """Columns by node or task. A time is linear in them, so a call's is its body's sum."""

    seconds: Floats
    flops: Floats
    bytes: Floats

    def on(self, hardware: Hardware, device: Ids | int) -> Floats:
        computing = self.flops / hardware.flops[device]
        moving = self.bytes / hardware.memory_bandwidth[device]
        return (self.seconds + computing + moving) / hardware.speed[device]


class Times(NamedTuple):
    """Columns by node id. A caller's work includes that of its functions."""

    work: Work
    calls: Floats
    basis: Ids  # Indexes BASES.


def time_nodes(run: Run, seconds: Seconds) -> Times:
    graph, runs, table = run.model.graph, run.executed, given_times(seconds)
    ids = _ids(graph, table.index)
    require_same_nodes(graph, profiled_names(seconds))
    amounts, calls = np.zeros((graph.size, 3)), np.ones(graph.size)
    amounts[ids, 0] = table["seconds"]
    basis = np.full(graph.size, _ESTIMATED)
    basis[ids] = _MEASURED if "calls" in table else _GIVEN
    if "calls" in table:
        calls[ids] = table["calls"].clip(lower=1)

    is_given = graph.mask(ids)
    covered = _covered_by_caller(graph, is_given)
    basis[covered] = _MEASURED if "calls" in table else _GIVEN
    missing = np.flatnonzero(runs & graph.ops & ~(is_given | covered | graph.has(_TAKES_NO_TIME)))
    if len(missing):
        run.infers = run.infers or not run.states_most_shapes(missing)
        amounts[missing], is_unknown = estimate(run, missing)
        basis[missing[is_unknown]] = _UNKNOWN
    amounts[~runs] = 0
    _charge_callers(graph, runs, amounts)
    return Times(Work(*amounts.T), calls, basis)


def estimate(run: Run, nodes: Ids) -> tuple[Floats, Mask]:
    """Return the nodes' seconds, FLOPs and bytes as `costs` counts them, and which lack one."""
    graph, buffers = run.model.graph, run.buffers
    distinct, example_of = np.unique(run.cost_examples()[nodes], return_inverse=True)
    figures = [
        (count_flops(run.draft, node)[0], buffers.bytes_read(node), buffers.bytes_written(node))
        for node in distinct.tolist()
    ]
    flops, read, written = (as_floats(column)[example_of] for column in zip(*figures, strict=True))
    repeats = run.repeats[nodes]
    if run.infers and inlining_helps(run, nodes[np.isnan(flops)].tolist()):
        table = costs_of(run).loc[nodes, ["flops", "bytes_read", "bytes_written", "calls"]]
        flops, read, written, calls = table.to_numpy(float, na_value=np.nan).T
        repeats = np.where(np.isnan(calls), repeats, calls)
    is_unknown = (
        np.isnan(flops + read + written) & ~graph.mask(graph.calls.dst)[nodes] & (repeats > 0)
    )
    flops, moved = np.nan_to_num(flops), np.nan_to_num(read) + np.nan_to_num(written)
    launch = np.where(is_unknown | (flops + moved > 0), _LAUNCH_SECONDS, 0)
    return np.column_stack([launch, flops, moved]) * repeats[:, None], is_unknown


def given_times(seconds: Seconds) -> pd.DataFrame:
    """Return checked `seconds` by node, with `calls` if they come from a profile."""
    if isinstance(seconds, str | PathLike):
        seconds = _read_csv(seconds)
    if isinstance(seconds, pd.DataFrame) and "seconds" in seconds:
        table = seconds.filter(["seconds", "calls"])
    elif isinstance(seconds, pd.Series):
        table = seconds.to_frame("seconds")
    elif isinstance(seconds, Mapping) and isinstance(seconds.get("seconds"), Mapping):
        table = pd.DataFrame(dict(seconds), dtype=object).filter(["seconds", "calls"])
    elif isinstance(seconds, Mapping | None):
        table = pd.Series(dict(seconds or {}), dtype=object).to_frame("seconds")
    else:
        raise UsageError(
            "seconds takes the table of gl.profile, or a Series or dict of seconds by node id, "
            f"not {seconds!r:.100}."
        )
    try:
        table = table.astype("Float64").astype(float)
    except (TypeError, ValueError, OverflowError) as error:
        raise UsageError(f"seconds must hold numbers: {error}.") from error
    if "calls" in table:  # A node that a profile shows no call of took no time.
        table.loc[table["seconds"].isna() & (table["calls"] == 0), "seconds"] = 0.0
    table = table[table["seconds"].notna()].fillna(1.0)
    for column, values in table.items():
        for node, value in values[~values.between(0, MOST_FIGURE)].head(1).items():
            raise UsageError(
                f"seconds gives node {node!r} {value:g} {column}. "
                f"That must be finite, 0 or more, and at most {MOST_FIGURE}."
            )
    return table


def profiled_names(seconds: Seconds) -> dict[int, str]:
    """Return the names that a table of times gives its ids, if it has both."""
    if not (isinstance(seconds, pd.DataFrame) and "name" in seconds and seconds.index.name == "id"):
        return {}
    return dict(zip(seconds.index.tolist(), seconds["name"].tolist(), strict=True))


def require_same_nodes(graph: Graph, names: Mapping[int, str]) -> None:
    """Ids are stable along a trace, but any other model has the same ids for other nodes."""
    ids = np.array([node for node in names if node in range(graph.size)], np.int64)
    for node, own in zip(ids.tolist(), graph.names_of(ids), strict=True):
        if names[node] != own:
            raise UsageError(
                f"The times are of another model: their node {node} is {names[node]!r}, and this "
                f"model's is {own!r}. Profile this model, or an earlier step of its trace."
            )


def _read_csv(path: str | PathLike[str]) -> pd.DataFrame:
    """Read a table as spreadsheets save it: under a title, with any delimiter and decimal mark."""
    try:
        lines = user_path(path).read_text("utf-8-sig", errors="replace").splitlines(keepends=True)
        start, delimiter, header = _find_header(lines)
        columns = [name for name in ("id", "seconds", "calls") if name in header]
        reader = csv.reader(lines[start + 1 :], delimiter=delimiter, skipinitialspace=True)
        rows = []
        for written in reader:
            line, cells = start + 1 + reader.line_num, [cell.strip() for cell in written]
            if any(cells[len(header) :]):
                raise ValueError(f"line {line} has more cells than the header")
            if any(cells):
                row = dict(zip(header, cells, strict=False))
                rows.append([_number(row.get(c, ""), c, line, delimiter) for c in columns])
    except (OSError, ValueError, csv.Error) as error:
        raise FormatError(
            f"Cannot read times from {path}: {error}. It takes CSV with the columns id and seconds."
        ) from error
    return pd.DataFrame(rows, columns=columns).astype({"id": "int64"}).set_index("id")


def _find_header(lines: list[str]) -> tuple[int, str, list[str]]:
    for number, line in enumerate(lines[:_MOST_TITLE_LINES]):
        for delimiter in ",;\t|":
            header = [cell.strip(' "\r\n').lower() for cell in line.split(delimiter)]
            if "id" in header and "seconds" in header:
                return number, delimiter, header
    raise ValueError("it has no header in UTF-8 that names both columns")


def _number(text: str, column: str, line: int, delimiter: str) -> float:
    refusal = f"line {line} has {text!r:.40} for {column}"
    if column != "seconds" and _GROUPED_DIGITS.fullmatch(text):
        raise ValueError(f"{refusal}, which may hold a thousands separator")
    try:
        number = float((text if delimiter == "," else text.replace(",", ".")) or "nan")
    except ValueError:
        raise ValueError(refusal) from None
    if column == "id" and not (number.is_integer() and abs(number) < 2**53):
        raise ValueError(refusal)
    return number


def _ids(graph: Graph, index: pd.Index) -> Ids:
    if pd.api.types.is_integer_dtype(index):
        ids = index.to_numpy(np.int64)
        for stray in ids[(ids < 0) | (ids >= graph.size)][:1]:
            raise UsageError(f"seconds names the id {stray}, which this model does not have.")
    else:
        in_main = np.flatnonzero(graph.ops & (graph.scope == MAIN))
        known = (
            dict(zip(graph.names_of(in_main), in_main.tolist(), strict=True)) if len(index) else {}
        )
        ids = np.array([known[n] if n in known else find_all(graph, n)[0] for n in index], np.int64)
    for repeated in np.flatnonzero(graph.count(ids) > 1)[:1]:
        raise UsageError(f"seconds has more than one time for {graph.label(repeated)!r}.")
    return ids


def _covered_by_caller(graph: Graph, is_given: Mask) -> Mask:
    """Select the bodies without times of their own, whose callers have one for the whole."""
    calls, has_times = graph.calls, graph.mask(graph.scope[is_given & (graph.scope != MAIN)])
    if not len(calls):
        return np.zeros(graph.size, bool)
    untimed = calls[~has_times[calls.src]]
    nested = untimed[graph.scope[untimed.dst] != MAIN]
    whole = graph.mask(untimed.src[is_given[untimed.dst]])
    return graph.inside(reach(whole, graph.scope[nested.dst], nested.src))


def _charge_callers(graph: Graph, runs: Mask, amounts: Floats) -> None:
    """Share the work of each function evenly among its callers, innermost functions first."""
    inside = np.flatnonzero(runs & graph.ops & (graph.scope != MAIN))
    np.add.at(amounts, graph.scope[inside], amounts[inside])
    calls = graph.calls[runs[graph.calls.dst]]
    outer, callers = graph.scope[calls.dst], graph.count(calls.src)
    rank = topological_rank(graph.size, calls.src[outer != MAIN], outer[outer != MAIN])
    for row in np.argsort(rank[calls.src]).tolist():
        share = amounts[calls.src[row]] / callers[calls.src[row]]
        amounts[calls.dst[row]] += share
        if outer[row] != MAIN:
            amounts[outer[row]] += share
