"""From a search to an ordinary trace, whose last step holds what was measured."""

import os
import platform
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib.metadata import packages_distributions, version
from pathlib import Path
from typing import Any

import numpy as np

from graphlab.backends.registry import format_of
from graphlab.core.columns import TEXT, int32
from graphlab.core.model import Model
from graphlab.core.reasons import Action, Decision, Guard, Measured
from graphlab.core.tables import SentenceTable, records
from graphlab.pipeline.step import Step
from graphlab.pipeline.trace import PipelinePart, Trace
from graphlab.rewriting.base import Pass
from graphlab.support.notes import Note, join_notes
from graphlab.tuning.races import Timing
from graphlab.tuning.search import Search, Trial

OUTCOMES = {
    "taken": "The whole model was faster with it.",
    "no_gain": "The model was not faster with it, beyond noise.",
    "slower": "The model was slower with it.",
    "unconfirmed": "The model seemed faster with it, but fresh timings did not show that.",
    "different": "The model was faster with it, but its outputs differ.",
    "undone": "It was built on a form whose outputs differ.",
    "fails": "The model did not run with it.",
    "undecided": "Too little time was left to tell whether it is faster.",
}
_COLUMNS = {
    "form": TEXT,
    "nodes": "Int64",
    "first": TEXT,
    "outcome": TEXT,
    "ratio": "Float64",
    "ratio_low": "Float64",
    "ratio_high": "Float64",
    "step": "Int64",
    "detail": object,
}


@dataclass(frozen=True, repr=False)
class Tune(Pass):
    """Stands for the search in a trace. It changes nothing, and is no part of the pipeline text."""

    guards = tuple(Guard(name, text, required=True) for name, text in OUTCOMES.items())


def recorded(given: Trace, search: Search, timed: Mapping[str, Any]) -> Trace:
    """Continue the given trace with the steps that were taken, and one for all that was tried."""
    best, offset = search.best, len(given) - 1
    steps = [*given, *(replace(step, index=step.index + offset) for step in list(best)[1:])]
    parts = [
        *given.parts,
        *(PipelinePart(part.text, part.last_step + offset) for part in best.parts),
    ]
    model, declined = best.model, []
    for trial in search.trials:
        reason, candidate = _reason(trial), trial.candidate
        if trial.outcome == "taken":
            at = candidate.step + offset
            steps[at] = _with_reason(steps[at], candidate.nodes, reason)
        else:
            nodes = [node for node in candidate.nodes if node < model.graph.size]
            declined.append(Decision(int32(nodes), Action.KEPT, (reason,)))

    rows = [_row(trial, offset) for trial in search.trials]
    table = SentenceTable(rows, columns=list(_COLUMNS), dtype=object).astype(_COLUMNS)
    table.attrs.update({**timed, **_machine(model), **_result(search)}.items())
    table.attrs |= {"from_step": offset, "to_step": len(steps)}
    if search.taken and search.verdicts is not None:
        verdicts = search.verdicts.assign(step=search.verdicts["step"] + offset)
        table.attrs["verification"] = records(verdicts)
    notes = tuple(dict.fromkeys([*search.notes, *_doubts(search)]))
    last = Step(
        len(steps),
        model,
        Tune(),
        "unchanged",
        search.budget.seconds - search.budget.left,
        notes,
        tuple(decision for decision in declined if len(decision.nodes)),
        tuning=table,
    )
    return Trace((*steps, last), (*parts, PipelinePart("", last.index)))


def _with_reason(step: Step, nodes: tuple[int, ...], reason: Measured) -> Step:
    decided = [
        replace(decision, reasons=(*decision.reasons, reason))
        if decision.action is not Action.KEPT and set(decision.nodes.tolist()) & set(nodes)
        else decision
        for decision in step.decided
    ]
    return replace(step, decided=tuple(decided))


def _figures(timing: Timing | None) -> dict[str, float | None]:
    """One load gives no interval."""
    loads = len(timing.own) if timing else 0
    return {
        "ratio": timing.ratio if timing and loads else None,
        "ratio_low": timing.interval().low if timing and loads > 1 else None,
        "ratio_high": timing.interval().high if timing and loads > 1 else None,
    }


def _reason(trial: Trial) -> Measured:
    ratio, name = _figures(trial.timing)["ratio"], trial.candidate.form.name
    tried = f"The form {name} was tried here"
    tried += "." if ratio is None else f", and a run took {ratio:.2f} times as long."
    sentence = join_notes(tried, OUTCOMES[trial.outcome], _detail(trial))
    return Measured(trial.outcome, sentence, ratio)


def _detail(trial: Trial) -> str:
    if trial.outcome == "fails":
        return Note("did_not_run", "It did not run: {why}.", why=trial.detail)
    return trial.detail


def _row(trial: Trial, offset: int) -> dict[str, object]:
    candidate = trial.candidate
    graph = candidate.trace.model.graph
    return {
        "form": candidate.form.name,
        "nodes": len(candidate.nodes),
        "first": graph.label(candidate.nodes[0]) if candidate.nodes else "",
        "outcome": trial.outcome,
        **_figures(trial.timing),
        "step": candidate.step + offset if trial.outcome == "taken" else None,
        "detail": _detail(trial),
    }


def _result(search: Search) -> dict[str, Any]:
    timing = search.confirmation if search.taken else None
    before = float(np.median(np.concatenate(timing.reference))) if timing else None
    return {
        "change": "faster" if timing else "unconfirmed" if search.taken else "same",
        **_figures(timing),
        "seconds_before": before,
        "seconds": before * timing.ratio if timing and before else None,
        "verdict": _doubtful(search)[0],
        "verification": [],
    }


def _doubtful(search: Search) -> tuple[str | None, str]:
    """Return the weakest verdict on the steps that were taken, and why."""
    if search.verdicts is None or not search.taken:
        return None, ""
    doubts = search.verdicts[search.verdicts["verdict"] != "equal"]
    return ("equal", "") if doubts.empty else (doubts["verdict"].iloc[0], doubts["detail"].iloc[0])


def _doubts(search: Search) -> list[str]:
    verdict, why = _doubtful(search)
    if not search.taken or verdict == "equal":
        return []
    if verdict is None:
        return [Note("not_verified", "The result has not been verified.")]
    return [Note("unsure", "Verification is {verdict}. {why}", verdict=verdict, why=why)]


def _machine(model: Model) -> dict[str, str]:
    processor = platform.processor() or platform.machine()
    with suppress(OSError, IndexError):
        processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    library = format_of(model).runtime.library
    packages = packages_distributions().get(library.module.partition(".")[0], [])
    return {
        "machine": f"{processor}, {os.cpu_count()} cores",
        "runtime": " ".join([library.title, *map(version, packages[:1])]),
    }
