"""What `tune` tries, and in which order."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from graphlab.core.editing.absorption import ABSORBED
from graphlab.core.model import Model
from graphlab.core.reasons import Action
from graphlab.passes import Fuse, Pass, Reformulate
from graphlab.pipeline.presets import Preset
from graphlab.pipeline.runner import run
from graphlab.pipeline.step import Step
from graphlab.pipeline.trace import Trace
from graphlab.rewriting.base import GuardedPass

TIDYING = "simplify"


class Form(NamedTuple):
    """One way to write some of a model's nodes."""

    name: str
    change: Pass | Preset
    then: Sequence[Pass] = ()  # For the nodes around those that it changes.
    wants_opset: bool = False  # It runs after `set_opset`, where the user allows that.

    def at(self, nodes: Sequence[int]) -> "Form":
        assert isinstance(self.change, GuardedPass)
        return self._replace(change=replace(self.change, only=nodes))


class Candidate(NamedTuple):
    form: Form
    trace: Trace
    step: int  # The first one that the form's own change made.
    nodes: tuple[int, ...]  # Where it applied.
    touched: tuple[int, ...]  # With the nodes that it absorbed.


def _reformulation(name: str, *then: str) -> Form:
    return Form(name, Reformulate(rules=[name]), [Reformulate(rules=then)] if then else ())


def _fusion(name: str) -> Form:
    return Form(name, Fuse(rules=[name]), wants_opset=True)


def built_in() -> list[list[Form]]:
    """Return groups of rivals, which apply to the same nodes. The likeliest gains come first."""
    return [
        [_reformulation("rows_taken_first")],
        [Form("fuse", Fuse(), wants_opset=True)],
        [_reformulation(f"columns_as_{count}_channels") for count in (32, 64)],
        [_reformulation("convolution_as_2d", "squeeze_moved_down")],
        *([_fusion(name)] for name in Fuse.rule_names()),
    ]


def apply(form: Form, start: Trace) -> Candidate | None:
    """Return None if the form applies nowhere. The result is not tidied yet."""
    trace = run(start, form.change)
    changed = [step for step in list(trace)[len(start) :] if step.status == "changed"]
    if not changed:
        return None
    size = start.model.graph.size
    nodes = _decided(changed, size, without=ABSORBED.name)
    return Candidate(form, trace, changed[0].index, nodes, _decided(changed, size))


def tidied(candidate: Candidate) -> Candidate:
    return candidate._replace(trace=run(candidate.trace, [*candidate.form.then, TIDYING]))


def _decided(steps: Sequence[Step], size: int, without: str = "") -> tuple[int, ...]:
    found = {
        node
        for step in steps
        for decision in step.decided
        if decision.action is not Action.KEPT and decision.reasons[0].name != without
        for node in decision.nodes.tolist()
    }
    return tuple(sorted(node for node in found if node < size))


def alike(model: Model, nodes: Sequence[int]) -> Iterator[tuple[int, ...]]:
    """Group the nodes that do the same work, as those of a repeated layer do."""
    groups = defaultdict(list)
    for node in nodes:
        types = [model.types(tensor) for tensor in model.inputs(node)]
        sizes = [(known.dtype, known.numbers) for known in types]
        groups[repr((model.graph.op[node], model.attributes(node), sizes))].append(node)
    return map(tuple, groups.values())
