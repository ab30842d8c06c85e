"""The verdicts, and the sentences that say what each rests on."""

from typing import NamedTuple, TypeAlias

from graphlab.core.model import Model
from graphlab.runtimes.base import Failure, Outputs
from graphlab.support.errors import listing
from graphlab.support.wording import counted
from graphlab.verification.comparison import Gap, says_nothing
from graphlab.verification.experiment import Experiment

REPEATS = 5  # A random output, such as a sampled class, can come out the same by chance.

Slot: TypeAlias = tuple[int, str]
"""One output of one call."""


class Verdict(NamedTuple):
    verdict: str
    tensor: str | None
    max_error: float | None
    culprit: str | None
    detail: str


def telling_slots(experiment: Experiment, expected: list[Outputs]) -> list[Slot]:
    return [
        (call, name)
        for call, outputs in enumerate(expected)
        for name, value in outputs.items()
        if not (isinstance(value, Failure) or says_nothing(value))
        and (name not in experiment.cuts or name in experiment.fetches)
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
        was_fed = name not in experiment.skipped and any(call.feeds for call in experiment.calls)
        remedy = "; if the inputs are at fault, give others with inputs=" * was_fed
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
            f"one did in {REPEATS + 1} runs: by chance, or because the step lost an order"
        )
    if steady := len(slots) - len(differing):
        detail += f"; {steady:,} of {len(slots):,} results agree"
    return Verdict("inconclusive", name, None, None, f"{detail}.")


def different(
    experiment: Experiment, slot: Slot, gap: Gap, culprit: str | None, before: Model, after: Model
) -> Verdict:
    call, name = slot
    turn = call * experiment.rounds // len(experiment.calls) + 1
    detail = f"In round {turn} of {experiment.rounds}, {name!r} {gap.complaint}"
    feeds = before._roots[before._roots["role"] == "feed"]
    if lost := feeds["name"][~after._graph.alive[feeds["id"]]].unique().tolist():
        detail += f"; the step removed the feed {listing(list(map(repr, lost)), most=3)}"
    if culprit is not None:
        detail += f"; changing {culprit!r} caused it"
    return Verdict("different", name, gap.error, culprit, f"{detail}.")


def coverage(
    opening: str, experiment: Experiment, expected: list[Outputs], slots: list[Slot]
) -> str:
    names = {name for _, name in slots}
    rounds = {call * experiment.rounds // len(expected) for call, _ in slots}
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
    values = [expected[call][name] for call, name in slots]
    if failed := sum(
        isinstance(value, Failure)
        for outputs in expected
        for name, value in outputs.items()
        if name in names
    ):
        text += f"; the earlier model refused the inputs for {failed:,} of "
        text += f"{len(values) + failed:,} results"
    return f"{text}."
