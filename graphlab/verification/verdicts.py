"""The verdicts, and the sentences that say what each rests on."""

from itertools import pairwise
from typing import NamedTuple, TypeAlias

import numpy as np

from graphlab.backends.running.base import Failure, Outputs
from graphlab.backends.running.samples import Drift
from graphlab.core.model import Model
from graphlab.core.types import type_of_array
from graphlab.support.errors import listing
from graphlab.support.wording import counted, percent
from graphlab.verification.comparison import Gap, is_blank, says_nothing
from graphlab.verification.experiment import Experiment
from graphlab.verification.inspection import Findings

Slot: TypeAlias = tuple[int, str]
"""One output of one call."""


class Verdict(NamedTuple):
    verdict: str
    tensor: str | None
    max_error: float | None
    culprit: str | None
    detail: str
    changes: int | None = None
    share_run: float | None = None
    inner: str | None = None


def telling_slots(experiment: Experiment, expected: list[Outputs]) -> list[Slot]:
    """A call that fails stops at no set place, so the state that it leaves tells nothing."""
    after_failure = {
        call + 1
        for call, outputs in enumerate(expected[:-1])
        if experiment.calls[call + 1].reads_state
        and all(isinstance(value, Failure) for value in outputs.values())
    }
    return [
        (call, name)
        for call, outputs in enumerate(expected)
        if call not in after_failure
        for name, value in outputs.items()
        if not (isinstance(value, Failure) or says_nothing(value))
        and (name not in experiment.cuts or name in experiment.fetches)
        and name not in experiment.lost_variables
    ]


def _left_out(experiment: Experiment, expected: list[Outputs]) -> dict[str, str]:
    """Return the fetches of which no result was compared, and why."""
    compared = {name for _, name in telling_slots(experiment, expected)}
    reasons = dict(experiment.skipped)
    for outputs in expected:
        for name, value in outputs.items():
            if name not in compared and name in experiment.fetches:
                is_failure = isinstance(value, Failure)
                why = f"fails ({value.message})" if is_failure else "gives only NaN"
                reasons.setdefault(name, f"on these inputs the earlier model {why}")
    return reasons


def not_run(experiment: Experiment, expected: list[Outputs]) -> Verdict:
    for name, why in _left_out(experiment, expected).items():
        feeds = next((call.feeds for call in experiment.calls if name in call.fetches), {})
        fed = listing([f"{key!r} is {type_of_array(value)}" for key, value in feeds.items()])
        remedy = f"; if the inputs are at fault ({fed}), give others with inputs=" if feeds else ""
        return Verdict("not_run", name, None, None, f"{name!r} cannot be compared: {why}{remedy}.")
    return Verdict("not_run", None, None, None, "The model has no fetch; name one with fetch=.")


def inconclusive(
    experiment: Experiment, slots: list[Slot], differing: list[Slot], by_itself: set[Slot]
) -> Verdict:
    _, name = min(by_itself or differing, key=lambda s: (s[1] not in experiment.fetches, s))
    detail = f"The earlier model does not always give the same {name!r}"
    if not by_itself:
        detail = (
            f"The later model does not always give the same {name!r}, though the earlier "
            "one did in every run: by chance, or because the step lost an order"
        )
    if steady := len(slots) - len(differing):
        detail += f"; {steady:,} of {len(slots):,} results agree"
    return Verdict("inconclusive", name, None, None, f"{detail}.")


def different(
    experiment: Experiment, slot: Slot, gap: Gap, culprit: str | None = None, cause: str = ""
) -> Verdict:
    call, name = slot
    subject = f"the state of {name!r}" if experiment.calls[call].reads_state else repr(name)
    turn, rounds = experiment.turns[call] + 1, experiment.turns[-1] + 1
    detail = f"In round {turn} of {rounds}, {subject} {gap.complaint}{cause}"
    if culprit is not None:
        detail += f"; changing {culprit!r} caused it"
    return Verdict("different", name, gap.error, culprit, f"{detail}.")


def lost_feeds(before: Model, after: Model) -> str:
    feeds = before.root_table[before.root_table["role"] == "feed"]
    if lost := feeds["name"][~after.graph.alive[feeds["id"]]].unique().tolist():
        return f"; the step removed the feed {listing(list(map(repr, lost)), most=3)}"
    return ""


def unloadable(why: str) -> Verdict:
    return Verdict("different", None, None, None, f"The later model no longer loads: {why}.")


def changed_interface(changes: list[tuple[str, str]]) -> Verdict:
    shown = [f"{sentence}." for _, sentence in changes[:3]]
    if len(changes) > len(shown):
        shown.append(f"The interface has {counted(len(changes) - len(shown), 'more change')}.")
    return Verdict("different", changes[0][0], None, None, " ".join(shown))


def barred(experiment: Experiment) -> Verdict:
    name, why = next(iter(experiment.barred.items()))
    detail = f"The earlier model can compute {name!r}, but in the later one {why}."
    return Verdict("inconclusive", name, None, None, detail)


def unconfirmed(
    experiment: Experiment, expected: list[Outputs], slots: list[Slot]
) -> Verdict | None:
    """Return a reason why results that agree do not show the models to be equal."""
    if experiment.barred:
        return barred(experiment)
    for results, state in pairwise(expected):
        if any(value is not None for value in results.values()):
            continue  # Its values answer for the state that matters.
        for name in experiment.lost_variables:
            if isinstance(drift := state.get(name), Drift) and np.any(drift.change):
                detail = (
                    f"{next(iter(results))!r} gives no value but writes {name!r}, and the later "
                    "model has no variable of that name to compare."
                )
                return Verdict("inconclusive", name, None, None, detail)
    if all(is_blank(expected[call][name]) for call, name in slots):
        detail = "Every result is empty or infinite; give other inputs with inputs=."
        return Verdict("inconclusive", slots[0][1], None, None, detail)
    return None


def with_findings(verdict: Verdict, found: Findings) -> Verdict:
    """Add what was seen at the edit. A doubt there outweighs outputs that agree."""
    sentences = [verdict.detail]
    if found.doubts:
        name, doubt = found.doubts[0]
        more = f" ({len(found.doubts) - 1:,} more like it)" if len(found.doubts) > 1 else ""
        agreed = ", but no output shows it" if verdict.verdict == "equal" and found.inner else ""
        sentences.insert(0, f"{doubt}{more}{agreed}.")
        verdict = verdict._replace(verdict="inconclusive", tensor=name, max_error=None)
    if found.changes:
        sentences.append(_share(found))
    share = found.ran / found.changes if found.changes else None
    return verdict._replace(
        detail=" ".join(sentences), changes=found.changes, share_run=share, inner=found.inner
    )


def _share(found: Findings) -> str:
    subject = f"Of the {counted(found.changes, 'changed node')} that they depend on"
    text = f"{subject}, {found.ran:,} ran ({percent(found.ran, found.changes)})"
    if found.ran_alone:
        text += f"; {found.ran_alone:,} ran alone, on made-up values"
    if (rest := found.changes - found.ran - found.ran_alone) and not found.doubts:
        text += f"; {rest:,} did not, but the graph shows that the change keeps values and order"
    return f"{text}."


def coverage(
    opening: str, experiment: Experiment, expected: list[Outputs], slots: list[Slot]
) -> str:
    names = {name for _, name in slots}
    rounds = {experiment.turns[call] for call, name in slots if name in experiment.fetches}
    fetches = len(names.intersection(experiment.fetches))
    what = f"{fetches:,} {'fetch' if fetches == 1 else 'fetches'}"
    if variables := names.intersection(experiment.variables):
        what += f" and {counted(len(variables), 'variable')}"
    text = f"{opening} {what} over {counted(len(rounds), 'round')} of inputs"
    for listed, how in (
        (experiment.flags, "both true and false"),
        (experiment.fixed, "fed to the earlier model"),
        (experiment.cuts, "as the earlier model computed it"),
    ):
        if listed:
            text += f", with {listing(list(map(repr, listed)), most=3)} {how}"
    left_out = _left_out(experiment, expected)
    for name, why in list(left_out.items())[:1]:
        others = f" and {len(left_out) - 1:,} more" if len(left_out) > 1 else ""
        text += f"; left out {name!r}{others}, as {why}"
    failures = [
        isinstance(value, Failure)
        for call, outputs in zip(experiment.calls, expected, strict=True)
        for name, value in outputs.items()
        if name in names and not call.reads_state
    ]
    if any(failures):
        text += f"; the earlier model refused the inputs for {sum(failures):,} of "
        text += f"{len(failures):,} results"
    return f"{text}."
