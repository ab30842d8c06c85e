"""Judging the steps of a trace with few runs: several at once, in halves if that finds fault."""

from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np

from graphlab.core.graph import Graph, Tensor
from graphlab.core.model import Model
from graphlab.core.traits import Kind, Trait
from graphlab.core.types import Array
from graphlab.passes import ExposeState, SetConstants, SetShapes
from graphlab.pipeline.step import Step
from graphlab.pipeline.trace import Trace
from graphlab.support.notes import Note, code_of, join_notes
from graphlab.verification import verdicts
from graphlab.verification.change import Change
from graphlab.verification.judge import Judge
from graphlab.verification.pairs import reordered_outputs
from graphlab.verification.verdicts import Verdict
from graphlab.workloads.workload import convert

_HOMES_OF_PASSES = ("graphlab.passes.", "graphlab.backends.")
_OF_THE_MODEL = ("left_out", "no_fetch", "earlier_varies")  # Doubts that no step is to blame for.


class Steps:
    def __init__(self, trace: Trace, judge: Judge) -> None:
        self._trace, self._judge = trace, judge
        self._of_model: dict[Graph, Verdict] = {}

    def __iter__(self) -> Iterator[tuple[Step, Verdict]]:
        steps = list(self._trace)[1:]
        for is_routine, group in groupby(steps, self._is_routine):
            for span in [list(group)] if is_routine else [[step] for step in group]:
                yield from zip(span, self._span(span), strict=True)

    def _is_routine(self, step: Step) -> bool:
        """A later step could undo or crop away a fault, so any that is likely to have one, or
        that changes what callers see, is judged alone."""
        before, after = self._before(step), step.model
        if after is before:
            return True
        is_built_in = type(step.pass_).__module__.startswith(_HOMES_OF_PASSES)
        has_same_ends = _ends(before) == _ends(after) and not isinstance(step.pass_, SetShapes)
        return is_built_in and step.safe and before.source is after.source and has_same_ends

    def _span(self, span: Sequence[Step]) -> Iterator[Verdict]:
        changed = [step for step in span if step.model is not self._before(step)]
        if not changed:
            yield from [self._unchanged(span[0].model)] * len(span)
            return
        verdict = self._together(changed)
        is_shared = verdict.verdict == "equal" or code_of(verdict.detail) in _OF_THE_MODEL
        if code_of(verdict.detail) == "cannot_run":  # A step may have removed what is in the way.
            is_shared = self._unchanged(span[-1].model).verdict == "not_run"
        if is_shared:
            yield from _shared(verdict, span, changed)
            if verdict.verdict == "equal":
                self._of_model[span[-1].model.graph] = _UNCHANGED
        elif len(changed) == 1:
            for step in span:
                yield verdict if step is changed[0] else self._unchanged(step.model)
        else:
            middle = span.index(changed[len(changed) // 2])
            found = [*self._span(span[:middle]), *self._span(span[middle:])]
            if verdict.verdict == "different" and all(v.verdict != "different" for v in found):
                # A model in between may refuse the inputs that showed the difference.
                doubtful = (at for at, each in enumerate(found) if each.verdict != "equal")
                found[next(doubtful, span.index(changed[-1]))] = verdict
            yield from found

    def _together(self, changed: Sequence[Step]) -> Verdict:
        before, last = self._before(changed[0]), changed[-1]
        if isinstance(last.pass_, ExposeState):
            after = last.pass_.with_state_stored(before, last.model)
            return self._judge.judge(Change(before, after, last.decided), inspects=False)
        faults = [] if isinstance(last.pass_, SetShapes) else _narrowed_inputs(before, last.model)
        if self._judge.runtime.orders_outputs:
            faults += reordered_outputs(before, last.model)
        if faults:
            return verdicts.changed_interface(faults)
        decisions = [each for step in changed for each in step.decided]
        change = Change(before, last.model, decisions, is_routine=self._is_routine(last))
        return self._judge.judge(change, fixed=_fixed(before, last), explains=len(changed) == 1)

    def _unchanged(self, model: Model) -> Verdict:
        if model.graph not in self._of_model:
            verdict = self._judge.judge(Change(model, model, []))
            self._of_model[model.graph] = _UNCHANGED if verdict.verdict == "equal" else verdict
        return self._of_model[model.graph]

    def _before(self, step: Step) -> Model:
        return self._trace[step.index - 1].model


_UNCHANGED = Verdict(
    "equal", None, 0.0, None, Note("unchanged", "The graph is unchanged, and runs.")
)


def _shared(verdict: Verdict, span: Sequence[Step], changed: Sequence[Step]) -> Iterator[Verdict]:
    """The counts of changed nodes are the whole span's, so only its last change shows them."""
    if len(changed) > 1 and verdict.verdict != "not_run":
        first, last = changed[0].index, changed[-1].index
        together = f"Steps {first} to {last} were compared as one."
        verdict = verdict._replace(detail=join_notes(verdict.detail, together))
    for step in span:
        if step is changed[-1]:
            yield verdict
        elif step in changed or verdict.verdict != "equal":
            yield verdict._replace(changes=None, share_run=None)
        else:
            yield _UNCHANGED


def _ends(model: Model) -> list[tuple[str, str]]:
    return [(root.name, root.role) for root in model.root_rows if root.role in ("feed", "fetch")]


def _fixed(before: Model, step: Step) -> dict[str, Array]:
    """Return the inputs that the step made constants, to be fed to the earlier model."""
    if not isinstance(step.pass_, SetConstants):
        return {}
    graph, source = before.graph, before.source
    names = [source.tensor_name(graph, source.find_tensor(graph, key)) for key in step.pass_.values]
    values = step.pass_.values.values()
    return {name: convert(before, name, value) for name, value in zip(names, values, strict=True)}


def _narrowed_inputs(before: Model, after: Model) -> list[tuple[str, str]]:
    """Return each input that now refuses values it took, with a sentence."""
    old, new = (
        m.in_role("feed") & (m.graph.has(Trait.PLACEHOLDER) | m.graph.of_kind(Kind.INPUT))
        for m in (before, after)
    )
    found = []
    for node in np.flatnonzero(old & new[: len(old)]).tolist():
        was, now = (m.source.output_type(m.graph, Tensor(node)) for m in (before, after))
        if was.contradicts(now) or was.completed_by(now).numbers != was.numbers:
            name = before.graph.label(node)
            found.append((name, f"The input {name!r} is {now} instead of {was}"))
    return found
