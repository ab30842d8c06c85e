"""The one step that a model and the work on it call for next."""

from collections.abc import Callable
from typing import NamedTuple

from graphlab.core.graph import MAIN
from graphlab.core.model import Model
from graphlab.core.traits import Trait
from graphlab.passes import DropTrainingRoots
from graphlab.reporting.findings import Verdicts
from graphlab.support.errors import UsageError
from graphlab.support.wording import counted
from graphlab.widgets.session import Session
from graphlab.widgets.speed import tune_with_progress


class NextStep(NamedTuple):
    label: str
    why: str
    tab: str  # The view that shows what came of it.
    take: Callable[[], object] = lambda: None


def next_step(session: Session) -> NextStep:
    """What has changed is checked before anything else changes."""
    trace = session.trace
    table = session.verdicts(trace)
    verdicts = Verdicts([], [step.status for step in trace])
    if table is not None:
        verdicts = Verdicts.of(trace, table)
    rows = verdicts.rows or ()
    if wrong := next((row for row in rows if row["verdict"] == "different"), None):
        return NextStep(
            "Find the cause",
            f"The outputs change at step {wrong['step']}.",
            "Graph",
            lambda: _show_culprit(session, wrong["step"], wrong["culprit"]),
        )
    if not verdicts.is_whole:
        why = "Run it before and after, and compare the outputs."
        return NextStep("Verify", why, "Verify", session.verify)
    if trace.tuning is None:
        if rewrite := _rewrite(session):
            return rewrite
        if not _variables(trace.model) and all(row["verdict"] != "not_run" for row in rows):
            if not rows:  # Nothing has changed, so nothing has shown that the model runs.
                return NextStep("Verify", "Check that it runs.", "Verify", session.verify)
            why = "Time equivalent forms for a minute, and keep the fastest."
            return NextStep("Make it faster", why, "Speed", lambda: tune_with_progress(session))
    return NextStep("Export", "Save the model, or a report on it.", "Export")


def _rewrite(session: Session) -> NextStep | None:
    model, done = session.trace.model, session.trace.entries
    variables = _variables(model)

    def applying(label: str, why: str, pipeline: str) -> NextStep:
        return NextStep(
            label, f"{why} This applies {pipeline}.", "Graph", lambda: session.apply(pipeline)
        )

    if variables and "inference" not in done and model.source.variables(model, None) is not None:
        if _only_trains(model):
            return NextStep("Choose the outputs", "The file names only training steps.", "Model")
        why = f"It has {counted(variables, 'variable')} and a checkpoint."
        return applying("Freeze and simplify", why, "inference,simplify")
    if "simplify" in done:
        return None
    if variables:
        why = f"Its {counted(variables, 'variable')} cannot be frozen."
        return None if "cleanup" in done else applying("Clean up", why, "cleanup")
    return applying("Simplify", "Fold constants, and remove needless nodes.", "simplify")


def _variables(model: Model) -> int:
    """Count those whose values are not in the graph's own file."""
    graph = model.graph
    return int((graph.has(Trait.VARIABLE) & graph.ops & (graph.scope == MAIN)).sum())


def _only_trains(model: Model) -> bool:
    try:
        DropTrainingRoots().propose(model)
    except UsageError:
        return True
    return False


def _show_culprit(session: Session, step: int, culprit: str | None) -> None:
    session.step = step
    if culprit:
        session.selection = culprit
