"""What would free a node. A remedy is only offered once it has been tried, and the node went."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from graphlab.analysis.retention import keepers
from graphlab.core.columns import NONE
from graphlab.core.model import Model
from graphlab.core.reasons import Action, Guard, Reason
from graphlab.core.traits import Trait
from graphlab.passes import DropTrainingRoots, FreezeVariables, Pass, PruneUnreachable
from graphlab.pipeline.lookahead import handle
from graphlab.pipeline.runner import run
from graphlab.pipeline.step import Step, cause_of
from graphlab.pipeline.trace import Trace
from graphlab.rewriting.base import PRESERVED, GuardedPass
from graphlab.support.errors import GraphlabError
from graphlab.support.notes import join_notes

_FREEZING = "Not tried: `inference` turns variables into constants, and removes their handling."


class Remedy(NamedTuple):
    sentence: str
    passes: list[Pass]
    fetch: list[str] | None = None  # If given, the passes start at the input, with these fetches.


class Advice(NamedTuple):
    remedies: list[Remedy]
    dead_ends: list[str]


def advise(trace: Trace, node: int) -> Advice:
    """Try dropping the node's root, and each pass whose guards held it in its last run."""
    found: list[Remedy | str] = [*_by_pruning(trace, node)]
    for step in {step.name: step for step in trace}.values():
        was_held = any(reason in step.guards for reason in _kept_for(step, node))
        needs_runtime = isinstance(step.pass_, FreezeVariables)  # Selecting must not start one.
        if was_held and isinstance(step.pass_, GuardedPass) and not needs_runtime:
            found.append(_by_guards(trace.model, step.pass_, node))
    if _is_for_variables(trace, node):  # Freezing may start a runtime, so it is not tried.
        found.append(_FREEZING)
    return Advice(
        [entry for entry in found if isinstance(entry, Remedy)],
        [entry for entry in found if isinstance(entry, str)],
    )


def _is_for_variables(trace: Trace, node: int) -> bool:
    """Tell whether the node is a variable or reads one, and freezing has not been tried."""
    graph = trace.model.graph
    near = [node, *graph.edges.src[graph.edges.into(node)]]
    was_tried = any(isinstance(step.pass_, FreezeVariables) for step in trace)
    return bool(graph.has(Trait.VARIABLE)[near].any()) and not was_tried


def _by_pruning(trace: Trace, node: int) -> Iterator[Remedy]:
    model, prune = trace.model, PruneUnreachable()
    keeper, is_shared = keepers(model)
    if keeper[node] == NONE:
        if _frees(model, [prune], node):
            yield Remedy("`prune_unreachable` removes it.", [prune])
        return
    if _frees(model, [DropTrainingRoots(), prune], node):
        sentence = "Only training needs it: `drop_training_roots`, then `prune_unreachable`."
        yield Remedy(sentence, [DropTrainingRoots(), prune])

    first = trace[0].model
    fetches = first.roots[first.roots["role"] == "fetch"]
    is_keeper = fetches["id"] == keeper[node]
    others = fetches["name"][~is_keeper].unique().tolist()
    can_drop = is_keeper.any() and others and not is_shared[node] and first.graph.holds(node)
    if can_drop and _frees(first, [prune], node, fetch=others):
        sentence = "Do without that fetch, then `prune_unreachable`. This starts a branch."
        yield Remedy(sentence, [prune], others)


def _by_guards(model: Model, original: GuardedPass, node: int) -> Remedy | str:
    """Switch guards off until the node goes. Some only speak once the others are off."""
    name, off = original.name, list[str]()
    while True:
        pass_ = replace(original, only=[handle(model, node)], disable=off)
        try:
            step = run(model, pass_)[-1]
        except GraphlabError as error:
            return join_notes(f"`{name}` cannot remove it.", cause_of(error))
        # A node that is folded keeps its row, as a constant.
        if not step.model.graph.holds(node) or _was_rewritten(step, node):
            guards = ", ".join(f"`{guard}`" for guard in off)
            unsafe = f"`{name}` with {guards} off, which is unsafe."
            verb = "rewrite" if step.model.graph.holds(node) else "remove"
            return Remedy(unsafe if off else f"`{name}` can now {verb} it.", [pass_])
        holding = [reason for reason in _kept_for(step, node) if reason.name not in off]
        if fixed := [reason for reason in holding if not _can_be_off(reason)]:
            return f"No option of `{name}` gets past `{fixed[0].name}`. {fixed[0].sentence}"
        if not holding:
            return f"`{name}` does not remove it alone, even with its guards off."
        off += dict.fromkeys(reason.name for reason in holding)


def _frees(model: Model, passes: list[Pass], node: int, fetch: list[str] | None = None) -> bool:
    try:
        start = model.with_roots(fetch) if fetch else model
        return not run(start, passes).model.graph.holds(node)
    except GraphlabError:
        return False


def _can_be_off(reason: Reason) -> bool:
    return isinstance(reason, Guard) and not reason.required and reason != PRESERVED


def _was_rewritten(step: Step, node: int) -> bool:
    return any(d.action is Action.REWRITTEN and node in d.nodes for d in step.decided)


def _kept_for(step: Step, node: int) -> list[Reason]:
    kept = (d for d in step.decided if d.action is Action.KEPT and node in d.nodes)
    return [reason for decision in kept for reason in decision.reasons]
