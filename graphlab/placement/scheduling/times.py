"""How long each node takes: as given, or estimated from its costs."""

from collections.abc import Mapping
from os import PathLike
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from graphlab.core.columns import Floats, Ids, Mask
from graphlab.core.dataflow import COPIES_INPUT
from graphlab.core.graph import MAIN, Graph
from graphlab.core.model import Model
from graphlab.core.names import find_all
from graphlab.core.traits import CONTROL_FLOW, Trait
from graphlab.core.walks import reach, topological_rank
from graphlab.placement.scheduling.arrays import Work
from graphlab.placement.scheduling.estimates import estimate
from graphlab.support.errors import FormatError, UsageError
from graphlab.support.files import user_path
from graphlab.workloads.machine import MOST_FIGURE
from graphlab.workloads.types import Shapes

Seconds: TypeAlias = pd.Series | pd.DataFrame | Mapping[Any, Any] | str | PathLike[str] | None

BASES = ("measured", "given", "estimated", "unknown")
_MEASURED, _GIVEN, _ESTIMATED, _UNKNOWN = range(4)

_TAKES_NO_TIME = (
    (COPIES_INPUT & ~Trait.DEBUG_TAP)
    | CONTROL_FLOW
    | Trait.NO_OP
    | Trait.CONSTANT
    | Trait.PLACEHOLDER
    | Trait.VARIABLE
)


class Times(NamedTuple):
    """Columns by node id. A caller's work includes that of its functions."""

    work: Work
    calls: Floats
    basis: Ids  # Indexes BASES.
    notes: list[str]
    has_inferred: bool  # The estimates took the shapes of inference.


def time_nodes(model: Model, runs: Mask, seconds: Seconds, shapes: Shapes | None) -> Times:
    graph, table = model.graph, given_times(seconds)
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
    notes: list[str] = []
    has_inferred = False
    if len(missing):
        amounts[missing], is_unknown, notes, has_inferred = estimate(model, missing, shapes)
        basis[missing[is_unknown]] = _UNKNOWN
    amounts[~runs] = 0
    _charge_callers(graph, runs, amounts)
    return Times(Work(*amounts.T), calls, basis, notes, has_inferred)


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
    try:
        table = pd.read_csv(user_path(path).absolute(), index_col="id")
        return table[["seconds", "calls"] if "calls" in table else ["seconds"]]
    except (OSError, ValueError, KeyError) as error:
        raise FormatError(
            f"Cannot read times from {path}: {error}. It takes CSV with the columns id and seconds."
        ) from error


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
