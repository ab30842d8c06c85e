"""What `tune` tries, and in which order."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from graphlab.core.model import Model
from graphlab.core.reasons import Action
from graphlab.core.walks import fan_in
from graphlab.passes import Fuse, Pass, Reformulate
from graphlab.pipeline.presets import Preset
from graphlab.pipeline.runner import run
from graphlab.pipeline.step import Step
from graphlab.pipeline.trace import Trace
from graphlab.rewriting.base import GuardedPass

TIDYING = "simplify"
_BLOCKED = ("activation_as_convolution", "shortcut_as_convolution")


class Form(NamedTuple):
    """One way to write some of a model's nodes."""

    name: str
    change: Pass | Preset
    then: Sequence[Pass] = ()  # For the nodes around those that it changes.
    wants_opset: bool = False  # It runs after `set_opset`, where the user allows that.

    def at(self, nodes: Sequence[int]) -> "Form":
        assert isinstance(self.change, GuardedPass)
        return self._replace(change=replace(self.change, only=nodes))


class FormCandidate(NamedTuple):
    form: Form
    trace: Trace
    step: int  # The first one that the form's own change made.
    nodes: tuple[int, ...]  # Where it applied.
    touched: tuple[int, ...]  # With the nodes that it absorbed.


class Group(NamedTuple):
    nodes: list[int]
    touched: list[int]


def _reformulation(name: str, *then: str) -> Form:
    return Form(name, Reformulate(rules=[name]), [Reformulate(rules=then)] if then else ())


def _fusion(name: str) -> Form:
    return Form(name, Fuse(rules=[name]), wants_opset=True)


def built_in() -> list[Form]:
    """The likeliest gains come first, and a form comes after those that it builds on."""
    return [
        _reformulation("rows_taken_first"),
        _reformulation("convolution_as_2d", "squeeze_moved_down"),
        _reformulation("neighbours_as_channels"),
        _reformulation("transposed_as_plain", "squeeze_moved_down"),
        Form("fuse", Fuse(), wants_opset=True),
        _reformulation("product_as_convolution")._replace(wants_opset=True),
        Form("blocked_layout", Reformulate(rules=_BLOCKED)),
        _reformulation("constant_of_full_rank"),
        _reformulation("head_by_head"),
        *map(_fusion, Fuse.rule_names()),
    ]


def apply(form: Form, start: Trace) -> FormCandidate | None:
    """Return None if the form applies nowhere. The result is not tidied yet."""
    trace = run(start, form.change)
    changed = [step for step in list(trace)[len(start) :] if step.status == "changed"]
    if not changed:
        return None
    size = start.model.graph.size
    touched = _decided(changed, size, set(Action) - {Action.KEPT})
    nodes = _decided(changed, size, {Action.REWRITTEN}) or touched
    return FormCandidate(form, trace, changed[0].index, nodes, touched)


def tidied(candidate: FormCandidate) -> FormCandidate:
    return candidate._replace(trace=run(candidate.trace, [*candidate.form.then, TIDYING]))


def _decided(steps: Sequence[Step], size: int, actions: set[Action]) -> tuple[int, ...]:
    found = {
        node
        for step in steps
        for decision in step.decided
        if decision.action in actions
        for node in decision.nodes.tolist()
    }
    return tuple(sorted(node for node in found if node < size))


def groups(model: Model, candidate: FormCandidate) -> list[Group]:
    """Group the nodes that do the same work, as those of a repeated layer do."""
    alike, graph = defaultdict(list), model.graph
    for node in candidate.nodes:
        sizes = [(known.dtype, known.numbers) for known in map(model.types, model.inputs(node))]
        alike[repr((graph.op[node], model.attributes(node), sizes))].append(node)
    absorbed = graph.mask(candidate.touched) & ~graph.mask(candidate.nodes)
    edges = graph.edges[absorbed[graph.edges.src]]
    return [
        Group(nodes, np.flatnonzero(fan_in(graph, graph.mask(nodes), edges)).tolist())
        for nodes in alike.values()
    ]
