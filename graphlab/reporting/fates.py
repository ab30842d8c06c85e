"""What became of every node in each run, as the columns that the page searches.

A row is a node of the input, which all runs share, or a node that one run added. An event is one
decision with the rows that it is about, so a sentence is stored once however many nodes have it.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from graphlab.core.columns import NONE, Ids, Mask
from graphlab.core.editing.apply import FUNCTION_REMOVED
from graphlab.core.graph import Graph
from graphlab.core.reasons import Action, Decision
from graphlab.core.tables import names_or_blank
from graphlab.core.traits import Kind
from graphlab.pipeline.step import Step
from graphlab.pipeline.trace import Trace
from graphlab.reporting.tallies import standing

MOST_ROWS = 250_000

_TARGET_WORDS = {
    Action.MERGED: "Merged into",
    Action.BYPASSED: "Its readers now read",
    Action.REMOVED: "Absorbed by",
    Action.KEPT: "Blocked by",
}


class Fates(NamedTuple):
    table: dict[str, Any]
    nodes: int  # Of the input and added, listed or not.
    others: int  # Weights, inputs and the boundaries of functions.
    left_out: dict[str, int]  # Rows past the limit, by the last decision on each.


class _Rows(NamedTuple):
    """Some ids of one graph, which become consecutive rows."""

    graph: Graph
    ids: Ids


def fates(traces: Sequence[Trace]) -> Fates:
    blocks, row_of = _number_rows(traces)
    count = sum(len(block.ids) for block in blocks)
    events = [
        [(step, decision, rows[decision.nodes]) for step, decision in _decisions(trace)]
        for trace, rows in zip(traces, row_of, strict=True)
    ]
    every_event = [(decision, rows[rows != NONE]) for run in events for _, decision, rows in run]
    is_listed = _fair_share([rows for _, rows in every_event], count)
    position = np.append(np.where(is_listed, np.cumsum(is_listed) - 1, NONE), NONE)  # NONE stays.

    table: dict[str, Any] = {"name": [], "function": [], "op": [], "addedBy": []}
    start = 0
    for run, (graph, ids) in enumerate(blocks, -1):
        listed = ids[is_listed[start : start + len(ids)]]
        start += len(ids)
        table["name"] += graph.names_of(listed)
        table["function"] += names_or_blank(graph, graph.scope[listed]).to_pylist()
        table["op"] += graph.op.take(listed).to_pylist()
        table["addedBy"] += [run] * len(listed)
    table["events"] = [
        [_event(step, decision, position[rows]) for step, decision, rows in run] for run in events
    ]
    nodes = sum(int(graph.is_op(ids).sum()) for graph, ids in blocks)
    return Fates(table, nodes, count - nodes, _left_out(every_event, is_listed))


def target_words(action: Action) -> str:
    """Return what leads up to the name of a decision's target."""
    return _TARGET_WORDS.get(action, "See")


def _decisions(trace: Trace) -> Iterator[tuple[Step, Decision]]:
    """Arguments and results go with their function, and no pass records that."""
    yield from standing(trace)
    for earlier, step in pairwise(trace):
        boundaries = earlier.model.graph.of_kind(Kind.ARGUMENT, Kind.RESULT)
        gone = boundaries & ~step.model.graph.alive[: len(boundaries)]
        for decision in step.decided:
            gone[decision.nodes[decision.nodes < len(gone)]] = False
        if gone.any():
            yield step, Decision(np.flatnonzero(gone), Action.REMOVED, (FUNCTION_REMOVED,))


def _number_rows(traces: Sequence[Trace]) -> tuple[list[_Rows], list[Ids]]:
    """Return the input's rows and then each run's own, and for each run the row of every id."""
    first = max((trace[0].model.graph for trace in traces), key=lambda graph: graph.size)
    shared = min(trace[0].model.graph.size for trace in traces)
    in_any_input = np.logical_or.reduce([t[0].model.graph.alive[:shared] for t in traces])
    inputs = _listable(first, np.flatnonzero(in_any_input))
    blocks, row_of, count = [_Rows(first, inputs)], [], len(inputs)
    for trace in traces:
        last = trace.model.graph
        added = _listable(last, np.arange(shared, last.size))
        rows = np.full(last.size, NONE)
        rows[inputs] = np.arange(len(inputs))
        rows[added] = count + np.arange(len(added))
        blocks.append(_Rows(last, added))
        row_of.append(rows)
        count += len(added)
    return blocks, row_of


def _listable(graph: Graph, ids: Ids) -> Ids:
    """A function has no row, but shows beside its body's nodes."""
    listable: Ids = ids[graph.kind[ids] != Kind.FUNCTION]
    return listable


def _fair_share(groups: Sequence[Ids], count: int) -> Mask:
    """Select up to MOST_ROWS rows, one of each group in turn, so that rare reasons stay whole."""
    turn = np.full(count, count)
    for rows in groups:
        turn[rows] = np.minimum(turn[rows], np.arange(len(rows)))
    is_listed = np.zeros(count, bool)
    is_listed[np.argsort(turn, kind="stable")[:MOST_ROWS]] = True
    return is_listed


def _left_out(events: Sequence[tuple[Decision, Ids]], is_listed: Mask) -> dict[str, int]:
    counts: Counter[str] = Counter()
    is_counted = is_listed.copy()
    for decision, rows in reversed(events):
        counts[decision.action.value] += int((~is_counted[rows]).sum())
        is_counted[rows] = True
    counts["unchanged"] = int((~is_counted).sum())
    return dict((+counts).most_common())


def _event(step: Step, decision: Decision, rows: Ids) -> dict[str, Any]:
    is_listed = rows != NONE
    targets = decision.only(is_listed).targets
    graph = step.model.graph
    return {
        "step": step.index,
        "pass": step.name,
        "action": decision.action.value,
        "reasons": [[reason.name, reason.sentence] for reason in decision.reasons],
        "gaps": np.diff(rows[is_listed], prepend=0).tolist(),  # They compress better than rows.
        "targetWords": target_words(decision.action),
        "targets": [] if targets is None else names_or_blank(graph, targets).to_pylist(),
    }
