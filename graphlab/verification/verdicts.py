"""The verdicts, and the sentences that say what each rests on."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from graphlab.support.errors import listing, quoted
from graphlab.support.notes import Note, join_notes
from graphlab.support.wording import counted, percent
from graphlab.verification.comparison import Gap
from graphlab.verification.experiment import Experiment, Slot
from graphlab.verification.inspection import Findings

_MOST_REASONS = 5


class Verdict(NamedTuple):
    verdict: str
    tensor: str | None
    max_error: float | None
    culprit: str | None
    detail: str
    changes: int | None = None
    share_run: float | None = None
    inner: str | None = None


def about(
    verdict: str, tensor: str | None, code: str, template: str, /, **facts: object
) -> Verdict:
    """Return a verdict that has only a sentence. In it, `{tensor}` is the tensor."""
    return Verdict(verdict, tensor, None, None, Note(code, template, tensor=tensor, **facts))


def unloadable(why: str) -> Verdict:
    return about(
        "different", None, "unloadable", "The later model no longer loads: {why}.", why=why
    )


def changed_interface(changes: Sequence[tuple[str, str]]) -> Verdict:
    shown = [f"{sentence}." for _, sentence in changes[:3]]
    if len(changes) > len(shown):
        shown.append(f"The interface has {counted(len(changes) - len(shown), 'more change')}.")
    return about("different", changes[0][0], "other_interface", "{text}", text=" ".join(shown))


def barred(experiment: Experiment) -> Verdict:
    name, why = next(iter(experiment.barred.items()))
    text = "The earlier model can compute {tensor!r}, but in the later one {why}."
    return about("inconclusive", name, "barred", text, why=why)


def left_out(verdict: str, reasons: Mapping[str, str]) -> Verdict:
    """Give each output that was not compared its reason. Some may share one."""
    if not reasons:
        return about(
            verdict, None, "no_fetch", "The model has no fetch; name one with {option:fetch}."
        )
    by_reason: dict[str, list[str]] = {}
    for name, why in reasons.items():
        by_reason.setdefault(why, []).append(repr(name))
    notes: list[str] = [
        Note(
            "left_out", "{names} cannot be compared: {why}.", names=listing(names, most=3), why=why
        )
        for why, names in list(by_reason.items())[:_MOST_REASONS]
    ]
    if rest := sum(map(len, list(by_reason.values())[_MOST_REASONS:])):
        notes.append(f"Nor can {counted(rest, 'more output')}, for other reasons.")
    return Verdict(verdict, next(iter(reasons)), None, None, join_notes(*notes))


def different(experiment: Experiment, slot: Slot, gap: Gap, cause: str = "") -> Verdict:
    is_state = experiment.calls[slot.call].reads_state
    note = Note(
        "difference",
        "In round {number} of {count}, {subject} {complaint}{cause}.",
        number=max(experiment.round_of[slot.call], 1),
        count=experiment.round_of[-1],
        subject=f"the state of {slot.name!r}" if is_state else repr(slot.name),
        complaint=gap.complaint,
        cause=cause,
    )
    return Verdict("different", slot.name, gap.error, None, note)


def with_culprit(
    verdict: Verdict, culprit: str | None, how: str = "Changing {!r} caused it."
) -> Verdict:
    if culprit is None:
        return verdict
    return verdict._replace(culprit=culprit, detail=join_notes(verdict.detail, how.format(culprit)))


def equal(experiment: Experiment, error: float | None, magnified: str | None) -> Verdict:
    names = {slot.name for slot in experiment.slots}
    fetches = len(names.intersection(experiment.fetches) - set(experiment.left_out))
    what = f"{fetches:,} {'fetch' if fetches == 1 else 'fetches'}"
    if state := names.intersection(experiment.state) - set(experiment.fetches):
        what += f" and {counted(len(state), 'variable')}"
    text = f"Compared {what} over {counted(experiment.round_of[-1], 'round')} of inputs"
    for listed, how in (
        (experiment.fixed, "fed to the earlier model"),
        (experiment.cuts, "as the earlier model computed it"),
    ):
        if listed:
            text += f", with {quoted(listed, most=3)} {how}"
    if refused := len(experiment.found.rounds) - experiment.round_of[-1]:
        text += f"; the earlier model refused {refused:,} more"
    notes = [Note("compared", "{text}.", text=text)]
    if why := experiment.found.blew_up:
        text = "Some made-up inputs blew up, and tamer ones were used: {why}."
        notes.append(Note("blew_up", text, why=why))
    if magnified is not None:
        text = "{name!r} is past the tolerance, but moves about as much when inputs and weights"
        notes.append(Note("magnified", f"{text} change in their last bit.", name=magnified))
    return Verdict("equal", None, error, None, join_notes(*notes))


def with_findings(verdict: Verdict, found: Findings) -> Verdict:
    """Add what was seen at the change. A doubt there outweighs outputs that agree."""
    sentences = [verdict.detail]
    if found.doubts:
        name, doubt = found.doubts[0]
        more = f" ({len(found.doubts) - 1:,} more like it)" if len(found.doubts) > 1 else ""
        agreed = ", but no output shows it" if verdict.verdict == "equal" and found.inner else ""
        sentences.insert(0, Note(doubt.code, "{all}.", all=join_notes(doubt, more, agreed, by="")))
        verdict = verdict._replace(verdict="inconclusive", tensor=name, max_error=None)
    if found.changes:
        sentences.append(_share(found))
    return verdict._replace(
        culprit=found.culprit,
        detail=join_notes(*sentences),
        changes=found.changes,
        share_run=found.ran / found.changes if found.changes else None,
        inner=found.inner,
    )


def _share(found: Findings) -> Note:
    subject = f"Of the {counted(found.changes, 'changed node')} that they depend on"
    text = f"{subject}, {found.ran:,} ran ({percent(found.ran, found.changes)})"
    if found.ran_alone:
        text += f"; {found.ran_alone:,} ran alone, on made-up values"
    if (rest := found.changes - found.ran - found.ran_alone) and not found.doubts:
        text += f"; {rest:,} did not, but the graph shows that they cannot change these results"
    return Note("share_run", "{text}.", text=text, alone=found.ran_alone, not_run=rest)
