"""Running the two sides of a change by themselves, where the inputs did not put it to the test."""

from collections.abc import Sequence
from functools import cached_property
from typing import TypeAlias

from graphlab import ops
from graphlab.backends.running.base import Call, Failure, Value
from graphlab.backends.running.child import ChildLostError, RunError
from graphlab.backends.running.samples import tells_something
from graphlab.core.columns import NONE, Mask
from graphlab.core.graph import Tensor
from graphlab.core.pieces import Piece, cut_piece
from graphlab.core.traits import CONTROL_FLOW, Kind, Trait
from graphlab.core.types import Array, TensorType
from graphlab.core.walks import reach
from graphlab.support.errors import GraphlabError
from graphlab.support.notes import remark_of
from graphlab.verification.change import Change, Crossing
from graphlab.verification.comparison import Gap, Tolerance, compare, is_flat, worst
from graphlab.verification.experiment import Experiment
from graphlab.verification.sides import Side
from graphlab.workloads.critical_values import CriticalValues, limiters, of_all
from graphlab.workloads.inputs import Input, Inputs, choices_for, stored_dtype

_MOST_BODIES, _MOST_SINGLE_PIECES = 200, 40  # Each takes two runs, and a walk of the whole graph.

Outcome: TypeAlias = Gap | str
"""How the two values of a crossing differ, or why they could not be compared."""
Trials: TypeAlias = list[dict[Tensor, Array]]
"""Values for the inputs of two pieces, by the earlier model's tensors."""


class PieceTrials:
    """Cuts out what computes the old and the new value of crossings, and feeds both alike.

    A wide piece reaches back to the model's inputs or the body's arguments, so that its values
    have true shapes. A narrow one is only what changed, and all its inputs are made up.
    """

    def __init__(
        self, change: Change, experiment: Experiment, tolerance: Tolerance, batch_size: int
    ) -> None:
        self._change, self._tolerance, self._batch_size = change, tolerance, batch_size
        self._sides = (experiment.earlier, experiment.later)
        self._fed = _fed_values(experiment.earlier, experiment.calls)
        self._is_given = bool(experiment.inputs.given or experiment.fixed)
        self._cuts = {experiment.earlier.tensor(name): name for name in experiment.cuts}
        for tensor, name in self._cuts.items():
            self._fed[tensor] = [each[name] for each in experiment.expected if name in each]
        self._critical = [CriticalValues(change.before), CriticalValues(change.after)]
        self._lost: ChildLostError | None = None  # Each further try might take as long.

    def unseen(self, crossings: Sequence[Crossing]) -> dict[Crossing, Outcome]:
        """Try those of one body together, and then singly those that this did not settle.

        The most pressing come first.
        """
        by_scope: dict[int, list[Crossing]] = {}
        for crossing in crossings:
            by_scope.setdefault(self._scopes(crossing)[1], []).append(crossing)
        found: dict[Crossing, Outcome] = {}
        for some in list(by_scope.values())[:_MOST_BODIES]:
            found |= self._wide(some)
        failed = [crossing for crossing, outcome in found.items() if isinstance(outcome, str)]
        for crossing in failed[:_MOST_SINGLE_PIECES]:
            found |= self._attempt([crossing], is_wide=False)
            if isinstance(found[crossing], str) and len(by_scope[self._scopes(crossing)[1]]) > 1:
                found |= self._wide([crossing])
        return dict.fromkeys(crossings, f"only {_MOST_BODIES} bodies are tried") | found

    def masked(self, crossings: Sequence[Crossing]) -> dict[Crossing, Outcome]:
        """Try crossings that the inputs did reach, but with values that tell nothing."""
        some = crossings[:_MOST_SINGLE_PIECES]
        return {each: self._attempt([each], is_wide=False)[each] for each in some}

    def limited(self, crossings: Sequence[Crossing]) -> dict[Crossing, Outcome]:
        """Try those behind a clip or a comparison that changed: it may have run, but never bit."""
        change = self._change
        changed = change.before.graph.alive & ~self._kept, change.rebuilt
        behind = []
        for model, nodes in zip((change.before, change.after), changed, strict=True):
            edges = model.graph.edges[nodes[model.graph.edges.dst]]
            behind.append(reach(nodes & limiters(model), edges.src, edges.dst))
        some = [c for c in crossings if behind[0][c.old.node] or behind[1][c.new.node]]
        return {
            each: self._attempt([each], is_wide=False, at_limits=True)[each]
            for each in some[:_MOST_SINGLE_PIECES]
        }

    def _wide(self, crossings: Sequence[Crossing]) -> dict[Crossing, Outcome]:
        """A branch that the calls did not take may be meant for inputs of other sizes."""
        found = self._attempt(crossings, is_wide=True)
        if failed := [each for each in crossings if isinstance(found[each], str)]:
            again = self._attempt(failed, is_wide=True, resizes=True)
            found |= {each: gap for each, gap in again.items() if isinstance(gap, Gap)}
        return found

    def _attempt(
        self,
        crossings: Sequence[Crossing],
        *,
        is_wide: bool,
        resizes: bool = False,
        at_limits: bool = False,
    ) -> dict[Crossing, Outcome]:
        old_scope, new_scope = self._scopes(crossings[0])
        old_stops, new_stops = self._stops(is_wide, at_limits)
        old = cut_piece(self._change.before.graph, old_scope, [c.old for c in crossings], old_stops)
        new = cut_piece(self._change.after.graph, new_scope, [c.new for c in crossings], new_stops)
        try:
            if self._lost is not None:
                raise self._lost
            inputs = [old.inputs, list(map(self._as_earlier, new.inputs))]
            tensors = list(dict.fromkeys([*inputs[0], *inputs[1]]))
            trials, is_guess = self._trials(tensors, resizes, at_limits)
            if is_guess and not resizes and self._folds_a_shape(old, new):
                raise RunError("it depends on a shape that the model does not give")
            expected, actual = (
                side.runtime.run_piece(side.seeded, piece, [[t[i] for i in own] for t in trials])
                for side, piece, own in zip(self._sides, (old, new), inputs, strict=True)
            )
        except (RunError, GraphlabError) as error:
            self._lost = error if isinstance(error, ChildLostError) else None
            return dict.fromkeys(crossings, remark_of(error))
        # Two inputs that only one side reads each may be equal in every true run.
        is_fair = is_wide or set(inputs[1]) <= set(inputs[0])
        return {
            crossing: self._judge(
                [e[at] for e in expected], [a[at] for a in actual], is_guess, is_fair
            )
            for at, crossing in enumerate(crossings)
        }

    def _judge(
        self, expected: list[Value], actual: list[Value], is_guess: bool, is_fair: bool
    ) -> Outcome:
        """A guessed shape may suit only one side, so a trial counts if it suits both."""
        gaps, told, why = [], [], "it gives no value that can be compared"
        for old, new in zip(expected, actual, strict=True):
            if failures := [value for value in (old, new) if isinstance(value, Failure)]:
                why = failures[0].message
            elif old is not None and tells_something(old):
                gap = compare(old, new, self._tolerance)
                if (is_guess and gap.is_of_kind) or (gap.complaint and not is_fair):
                    why = f"on guessed inputs its result {gap.complaint}"
                else:
                    gaps.append(gap)
                    told.append(old)
        if not gaps:
            return why
        return worst(gaps)._replace(is_flat=is_flat(told))

    def _scopes(self, crossing: Crossing) -> tuple[int, int]:
        old, new = crossing.old_inlet or crossing.old, crossing.new_inlet or crossing.new
        before, after = self._change.before, self._change.after
        return int(before.graph.scope[old.node]), int(after.graph.scope[new.node])

    @cached_property
    def _kept(self) -> Mask:
        """The earlier nodes that are still there, as they were."""
        return self._change.in_earlier(self._change.after.graph.alive & ~self._change.rebuilt)

    def _stops(self, is_wide: bool, at_limits: bool) -> tuple[Mask, Mask]:
        """Select, in each model, the nodes whose values a piece is given."""
        change, graph = self._change, self._change.before.graph
        if is_wide:
            inner = graph.has(CONTROL_FLOW | Trait.STATEFUL) & ~graph.has(Trait.UNKNOWN)
        else:
            inner = graph.consumers(graph.edges.data) | graph.has(Trait.STATEFUL)
        if at_limits:  # A clip may rightly go because of what a Sigmoid or another clip gives it.
            ranged = ops.Unary, ops.Activation, ops.Bounded, ops.Maximum, ops.Minimum, ops.Softmax
            inner &= ~change.before.source.dialect.select(graph, *ranged)
        inner &= self._kept
        inner |= graph.mask([tensor.node for tensor in self._fed])
        old, new = (
            (g.of_kind(Kind.INPUT, Kind.ARGUMENT) | g.has(Trait.PLACEHOLDER))
            & ~g.has(Trait.OPTIONAL_INPUT)
            for g in (graph, change.after.graph)
        )
        return old | inner, new | change.in_later(inner)

    def _as_earlier(self, tensor: Tensor) -> Tensor:
        graph = self._change.after.graph
        for cut, name in self._cuts.items():
            if self._sides[1].tensor(name) == tensor:
                return cut
        if (node := int(self._change.difference.back[tensor.node])) == NONE:
            raise RunError(f"the step changed its input {graph.label(tensor.node)!r}")
        return Tensor(node, tensor.port)

    def _trials(
        self, tensors: Sequence[Tensor], resizes: bool, at_limits: bool
    ) -> tuple[Trials, bool]:
        """An input gets what the calls fed it, or made-up values. Tell if sizes are guessed."""
        model = self._change.before
        types = {tensor: model.source.output_type(model.graph, tensor) for tensor in tensors}
        fed = {t: self._fed[t] for t in tensors if t in self._fed}
        if at_limits and not self._is_given:
            fed = {t: values for t, values in fed.items() if values[0].dtype.kind != "f"}
        if resizes:
            if all(types[tensor].fixed_shape is not None for tensor in fed):
                raise RunError("it reads no input of open size")
            fed = {t: values for t, values in fed.items() if types[t].fixed_shape is not None}
        described = {
            str(t): self._describe(t, types[t], at_limits) for t in tensors if t not in fed
        }
        seed = self._sides[0].runtime.settings.seed
        inputs = Inputs(described, seed=seed, batch_size=self._batch_size)
        first, *others = inputs.guesses()
        rounds = inputs.value_rounds(first) + [r for g in others for r in inputs.plain_rounds(g)]
        made = list(map(inputs.values, rounds))
        return [
            {
                t: fed[t][at % len(fed[t])] if t in fed else made[at % len(made)][str(t)]
                for t in tensors
            }
            for at in range(max([len(made), *map(len, fed.values())]))
        ], bool(inputs.open_sizes)

    def _describe(self, tensor: Tensor, stated: TensorType, at_limits: bool) -> Input:
        """ONNX need not declare a dtype, and then float32 is tried."""
        model = self._change.before
        known = (
            stated if stated.fixed_shape is not None else stated.completed_by(model.types(tensor))
        )
        known = TensorType(known.dtype or "float32", known.numbers)
        if stored_dtype(known) is None:
            raise RunError(f"no value can be made up for {model.graph.label(tensor.node)!r}")
        by_model = [self._critical[0].of_values(tensor.node)]
        if (partner := int(self._change.difference.partner[tensor.node])) != NONE:
            by_model.append(self._critical[1].of_values(partner))
        marks = of_all(by_model)
        if at_limits:
            marks += [mark._replace(kind="match") for mark in marks if mark.kind == "threshold"]
        sets_a_size = self._critical[0].sets_a_size(tensor.node)
        return Input(known, choices_for("", known, marks, sets_a_size=sets_a_size))

    def _folds_a_shape(self, old: Piece, new: Piece) -> bool:
        """The step may know more about a shape than the file says."""
        before, after = (
            (model.source.dialect.select(model.graph, ops.Measure) & (p.nodes | p.bodies)).sum()
            for model, p in ((self._change.before, old), (self._change.after, new))
        )
        return bool(after < before)


def _fed_values(side: Side, calls: Sequence[Call]) -> dict[Tensor, list[Array]]:
    """The calls of a round share their values."""
    by_name: dict[str, dict[int, Array]] = {}
    for call in calls:
        for name, value in call.feeds.items():
            by_name.setdefault(name, {})[id(value)] = value
    others = {f"{source}/{key}" for source, key in side.runtime.other_inputs(side.model)}
    return {
        side.tensor(n): list(values.values()) for n, values in by_name.items() if n not in others
    }
