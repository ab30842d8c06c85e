"""The steps so far, and the controls that add to them."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import reduce
from operator import and_
from typing import Any

from graphlab.core.roots import USER
from graphlab.core.traits import Kind
from graphlab.drawing.labels import changed_by
from graphlab.pipeline.step import Step
from graphlab.pipeline.trace import Trace
from graphlab.reporting.findings import Verdicts
from graphlab.support.wording import shorten_apart, signed
from graphlab.widgets.controls import Widget, column, row, show_if
from graphlab.widgets.elements import Markup
from graphlab.widgets.next_step import next_step
from graphlab.widgets.pass_form import PassForm
from graphlab.widgets.view import View

_LONGEST = 44
_WORD = re.compile(r"[^\s,='()\[\]{}]+")


class Timeline(View):
    """Applies passes, and moves between steps and branches."""

    _speaks_for_session = True

    def _build(self) -> Sequence[Widget]:
        session = self.session
        self._is_folded = True
        self._headline, self._steps = Markup(self.handle_click), Markup(self.handle_click)
        self._form = form = PassForm(self._settings)
        apply = self.submit("Apply", lambda: session.apply(form.pipeline()), "Applying")
        self._one = self._button(
            "One node",
            lambda: session.apply_to_one(form.pipeline()),
            "Applying",
            tooltip="Apply the pass to the selected node, or else to the next one it can change",
        )
        self._back = self._button("Back", self._go_back, "Going back")
        self._forward = self._button("Forward", self._go_forward, "Going forward")
        form.choice.observe(lambda _: self._offer_one_node(), "value")
        self._offer_one_node()
        controls = row(
            form.choice, form.toggle, apply, self._one, form.summary, self._back, self._forward
        )
        entry = column(controls, form).add_class("gl-form")
        return [self._headline, entry, self._messages, self._steps]

    def _draw(self) -> None:
        session, trace = self.session, self.session.trace
        self._form.list_passes()
        self._back.disabled = session.step == 0
        self._forward.disabled = session.step == len(trace) - 1
        show_if(len(trace) > 1, self._back, self._forward)
        steps = [_counts(step) for step in trace]
        self._headline.fill(
            "headline",
            model=self.model,
            first=steps[0],
            now=steps[session.step],
            verdict=self._verdict(),
            next=next_step(session),
        )
        self._steps.fill(
            "timeline",
            steps=steps,
            change=_change,
            listed=self._listed_steps(),
            since=session.since,
            at=session.step,
            quiet=sum(map(_is_quiet, trace)),
            is_folded=self._is_folded,
            branches=branch_labels(session.branches),
            branch=session.branch,
        )

    def _settings(self) -> dict[str, object]:
        known, trace, step = self.session.performance, self.session.trace, self.session.step
        return {
            "machine": known.machine_for(trace, step),
            "shapes": known.shapes_for(self.model),
            "seconds": known.profile(trace, step),
        }

    def _verdict(self) -> str:
        """What is known of the shown step's outputs stays in sight, whatever the view."""
        trace = self.session.so_far
        verdicts = self.session.verdicts(trace)
        return "" if verdicts is None else Verdicts.of(trace, verdicts).outputs

    def _listed_steps(self) -> list[int]:
        """Steps that changed nothing fold away, unless one of them is shown by itself."""
        session = self.session
        alone = session.step if session.since == session.step - 1 else None
        return [
            step.index
            for step in session.trace
            if not (self._is_folded and _is_quiet(step)) or step.index == alone
        ]

    def _go_back(self) -> None:
        at = self.session.step
        self.session.step = max((step for step in self._listed_steps() if step < at), default=0)

    def _go_forward(self) -> None:
        if later := [step for step in self._listed_steps() if step > self.session.step]:
            self.session.step = later[0]
        else:
            self.session.show_whole_run()

    def _offer_one_node(self) -> None:
        show_if(self._form.can_narrow, self._one)

    def _clicked_next(self, label: str) -> None:
        session = self.session
        if (step := next_step(session)).label == label:  # Or else an earlier click has taken it.
            if session.step < len(session.trace) - 1:
                session.show_whole_run()
            session.show_tab(step.tab)
            session.progress(label)
            step.take()

    def _clicked_branch(self, branch: str) -> None:
        self.session.branch = int(branch)

    _clicked_whole = _clicked_branch

    def _clicked_fold(self, _: str) -> None:
        self._is_folded = True
        self._redraw()

    def _clicked_unfold(self, _: str) -> None:
        self._is_folded = False
        self._redraw()


def _is_quiet(step: Step) -> bool:
    return step.status in ("unchanged", "skipped")


def _counts(step: Step) -> dict[str, Any]:
    graph = step.model.graph
    return {
        "step": step,
        "nodes": int(graph.ops.sum()),
        "weights": int(graph.of_kind(Kind.WEIGHT).sum()),
        "control": int(graph.edges.control.sum()),
    }


def _change(earlier: dict[str, Any], later: dict[str, Any]) -> str:
    """Name what a step changed in number. Weights are named only where the nodes stayed."""
    nodes, weights, control = (later[key] - earlier[key] for key in ("nodes", "weights", "control"))
    parts = []
    if nodes or weights:
        parts.append(changed_by(nodes, "node") if nodes else changed_by(weights, "weight"))
    if control:
        parts.append(f"{signed(control)} control")
    return ", ".join(parts)


def describe_branch(trace: Trace) -> str:
    roots = trace[0].model.roots
    named = roots[roots["source"] == USER]
    ends = ", ".join(named["role"] + " " + named["name"])
    pipeline = trace.pipeline or "no passes"
    return f"{pipeline} [{ends}]" if ends else pipeline


def branch_labels(branches: Sequence[Trace]) -> list[tuple[str, str]]:
    """Return each branch's label and whole description.

    A long description loses its options. Those that then look alike get back the words that not
    all of them have, such as the one guard that is off.
    """
    texts = [describe_branch(trace) for trace in branches]
    alike = defaultdict(list)
    for text in texts:
        alike[_outline(text)].append(text)
    labels = {}
    for outline, group in alike.items():
        shared = reduce(and_, map(_words, group))
        for text, shortened in zip(group, shorten_apart(group, _LONGEST), strict=True):
            own = " ".join(_words(text) - shared)
            if len(text) <= _LONGEST:
                labels[text] = text
            elif len(group) == 1:
                labels[text] = outline
            else:
                labels[text] = f"{outline} {own}" if 0 < len(own) <= _LONGEST else shortened
    return [(labels[text], text) for text in texts]


def _outline(text: str) -> str:
    brief = re.sub(r"\(.*?\)", "(…)", text)
    return brief if len(brief) <= _LONGEST else f"{brief[: _LONGEST - 1]}…"


def _words(text: str) -> Counter[str]:
    return Counter(_WORD.findall(text))
