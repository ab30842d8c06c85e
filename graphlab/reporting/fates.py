"""What became of every node in each run: counted by reason, and as the columns of the page's list.

Every count rests on `standing`, so all agree. A row is a node of the input, which all runs share,
or a node that one run added. An event is one decision with the rows that it is about, so a sentence
is stored once however many nodes have it.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from graphlab.core.columns import NONE, Ids, Mask
from graphlab.core.editing.apply import FUNCTION_REMOVED
from graphlab.core.graph import Graph, Tensor
from graphlab.core.model import Model
from graphlab.core.reasons import Action, Decision
from graphlab.core.source import Source
from graphlab.core.tables import names_or_blank
from graphlab.core.traits import Kind
from graphlab.pipeline.step import Step
from graphlab.pipeline.trace import Trace
from graphlab.rewriting.base import PRESERVED

MOST_ROWS = 250_000
_MOST_PARTS = 8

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
    """Some ids of one model, which become consecutive rows."""

    model: Model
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

    table: dict[str, Any] = defaultdict(list)
    start = 0
    for run, (model, ids) in enumerate(blocks, -1):
        listed = ids[is_listed[start : start + len(ids)]]
        start += len(ids)
        for column, values in _columns(model, listed).items():
            table[column] += values
        table["addedBy"] += [run] * len(listed)
    table["events"] = [
        [_event(step, decision, position[rows]) for step, decision, rows in run] for run in events
    ]
    table["fusions"] = [
        _fusions(trace.model.graph, position[rows])
        for trace, rows in zip(traces, row_of, strict=True)
    ]
    nodes = sum(int(model.graph.is_op(ids).sum()) for model, ids in blocks)
    return Fates(dict(table), nodes, count - nodes, _left_out(every_event, is_listed))


def target_words(action: Action) -> str:
    """Return what leads up to the name of a decision's target."""
    return _TARGET_WORDS.get(action, "See")


def _columns(model: Model, ids: Ids) -> dict[str, list[str]]:
    graph, names = model.graph, model.graph.names_of(ids)
    return {
        "name": names,
        "function": names_or_blank(graph, graph.scope[ids]).to_pylist(),
        "op": graph.op.take(ids).to_pylist(),
        "module": model.provenance.module.take(ids).to_pylist(),
        "source": model.provenance.source.take(ids).to_pylist(),
        "tensors": _own_tensor_names(model, ids),
    }


def _own_tensor_names(model: Model, ids: Ids) -> list[str]:
    """Return the names of each node's outputs, where the format does not take them from its own."""
    graph, source = model.graph, model.source
    if type(source).tensor_name is Source.tensor_name:
        return [""] * len(ids)
    edges, fetches = graph.edges[graph.edges.data], model.root_table.query("role == 'fetch'")
    read = zip([*edges.src, *fetches["id"]], [*edges.src_port, *fetches["port"]], strict=True)
    found = defaultdict(list)
    for node, port in dict.fromkeys(read):
        found[node].append(source.tensor_name(graph, Tensor(int(node), int(port))))
    return [" ".join(found[node]) for node in ids.tolist()]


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
    first = max((trace[0].model for trace in traces), key=lambda model: model.graph.size)
    shared = min(trace[0].model.graph.size for trace in traces)
    in_any_input = np.logical_or.reduce([t[0].model.graph.alive[:shared] for t in traces])
    inputs = _listable(first.graph, np.flatnonzero(in_any_input))
    blocks, row_of, count = [_Rows(first, inputs)], [], len(inputs)
    for trace in traces:
        last = trace.model.graph
        was_held = np.zeros(last.size, bool)  # A pass may add a row and drop it in one step.
        for step in trace:
            was_held[: step.model.graph.size] |= step.model.graph.alive
        added = _listable(last, shared + np.flatnonzero(was_held[shared:]))
        rows = np.full(last.size, NONE)
        rows[inputs] = np.arange(len(inputs))
        rows[added] = count + np.arange(len(added))
        blocks.append(_Rows(trace.model, added))
        row_of.append(rows)
        count += len(added)
    return blocks, row_of


def _listable(graph: Graph, ids: Ids) -> Ids:
    """A function has no row, but shows beside its body's nodes. Ops come before weights."""
    listable = ids[graph.kind[ids] != Kind.FUNCTION]
    ordered: Ids = listable[np.argsort(~graph.is_op(listable), kind="stable")]
    return ordered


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


def _copies(graph: Graph, nodes: Ids) -> Ids:
    """Return a copy that inlining made of each node, or NONE."""
    copies = np.flatnonzero(graph.alive & (graph.origin != NONE))
    copy_of = np.full(graph.size, NONE)
    copy_of[graph.origin[copies]] = copies
    found: Ids = np.where(graph.origin[nodes] == nodes, copy_of[nodes], NONE)
    return found


def _fusions(graph: Graph, row_of: Ids) -> list[dict[str, Any]]:
    """List the result's fused nodes: the row of each, and that of the node it is known as."""
    return [
        {
            "row": int(row_of[node]),
            "namesake": int(row_of[fusion.namesake]),
            "name": graph.name_of(node),
            "op": graph.op[node],
            "absorbed": [
                [part.op, graph.name_of(part.node)] for part in fusion.absorbed[:_MOST_PARTS]
            ],
            "more": len(fusion.absorbed[_MOST_PARTS:]),
        }
        for node, fusion in graph.fusions.items()
        if graph.alive[node] and fusion.parts
    ]


def _event(step: Step, decision: Decision, rows: Ids) -> dict[str, Any]:
    is_listed = rows != NONE
    listed, graph = decision.only(is_listed), step.model.graph
    targets, words = listed.targets, target_words(decision.action)
    if FUNCTION_REMOVED in decision.reasons and targets is None:
        targets, words = _copies(graph, listed.nodes), "It was inlined, and lives on as"
    is_rewritten = decision.action is Action.REWRITTEN
    return {
        "step": step.index,
        "pass": step.name,
        "action": decision.action.value,
        "reasons": [[reason.name, reason.sentence] for reason in decision.reasons],
        "gaps": np.diff(rows[is_listed], prepend=0).tolist(),  # They compress better than rows.
        "ops": graph.op.take(listed.nodes).to_pylist() if is_rewritten else [],
        "targetWords": words,
        "targets": [] if targets is None else names_or_blank(graph, targets).to_pylist(),
    }


def reasons(trace: Trace, since: int = 0) -> list[dict[str, Any]]:
    """Count the nodes by pass, action and reason. A node held by two guards counts for both.

    A change counts once, so that the rows add up to the trace's.
    """
    counts: Counter[tuple[str, str, str, str]] = Counter()
    for step, decision in standing(trace, since):
        for reason in decision.reasons[: None if decision.action is Action.KEPT else 1]:
            key = step.name, decision.action.value, reason.name, reason.sentence
            counts[key] += _nodes(trace, step, decision)
    ranked = sorted(counts.most_common(), key=lambda entry: entry[0][1] == Action.KEPT)
    columns = ("pass", "action", "reason", "sentence", "nodes")
    return [dict(zip(columns, (*key, count), strict=True)) for key, count in ranked if count]


def blockers(trace: Trace) -> list[dict[str, Any]]:
    """Count the nodes of the result that each guard holds, and those that it holds `alone`."""
    found: dict[tuple[str, str], dict[str, Any]] = {}
    for step, decision in standing(trace):
        nodes = _nodes(trace, step, decision)
        if nodes and decision.action is Action.KEPT and PRESERVED not in decision.reasons:
            for guard in filter(step.guards.__contains__, decision.reasons):
                blank = {"pass": step.name, "guard": guard.name, "nodes": 0, "alone": 0}
                row = found.setdefault(
                    (step.name, guard.name), blank | {"sentence": guard.sentence}
                )
                row["nodes"] += nodes
                row["alone"] += nodes if len(decision.reasons) == 1 else 0
    return sorted(found.values(), key=lambda row: (-row["nodes"], -row["alone"]))


def standing(trace: Trace, since: int = 0) -> Iterator[tuple[Step, Decision]]:
    """Yield every change, and the "kept" verdicts of each pass's last run that still hold.

    A root would stay whatever the other guards said, so it counts as `preserved` alone.
    """
    steps = list(trace)[since + 1 :]
    last_runs, alive = {step.name: step for step in steps}, trace.model.graph.alive
    for step in steps:
        for decision in step.decided:
            if decision.action is not Action.KEPT:
                yield step, decision
            elif last_runs[step.name] is step and alive[decision.nodes].any():
                held = decision.only(alive[decision.nodes])
                is_root = PRESERVED in held.reasons
                yield step, replace(held, reasons=(PRESERVED,), targets=None) if is_root else held


def _nodes(trace: Trace, step: Step, decision: Decision) -> int:
    """A node that is folded becomes a weight, and still counts."""
    before, is_op = trace[step.index - 1].model.graph, step.model.graph.is_op(decision.nodes)
    is_old = decision.nodes < before.size
    is_op[is_old] |= before.is_op(decision.nodes[is_old])
    return int(is_op.sum())
