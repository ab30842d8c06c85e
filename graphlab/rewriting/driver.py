"""Running rules: which nodes they are tried on, and what becomes of their answers.

Nodes are visited producers first, and each rule sees the replacements made before it. So a chain
of overlapping matches collapses in one round.
"""

import inspect
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, ClassVar, NamedTuple, TypeAlias

import numpy as np

from graphlab.core.columns import NONE, Mask, int32
from graphlab.core.editing.absorption import ABSORBED, ANCHOR_ADDED
from graphlab.core.editing.edit import Edit
from graphlab.core.graph import Graph, Tensor
from graphlab.core.meaning.draft import Draft
from graphlab.core.model import Model
from graphlab.core.reasons import Action, Guard, Reason
from graphlab.core.traits import Trait
from graphlab.core.walks import execution_order
from graphlab.ops import Binary, Node, Op, Operand
from graphlab.rewriting import rule_guards as guards
from graphlab.rewriting.base import GuardedPass, Stage
from graphlab.rewriting.match import Match, NoMatch, Refusal, Round
from graphlab.rewriting.step_types import StepTypes
from graphlab.support.errors import GraphlabError, PassError, UsageError

RuleFunction: TypeAlias = Callable[[Any, Match], Any]

ROUNDING = "It changes the order of floating-point operations, so outputs can differ by rounding."
_MOST_ROUNDS = 20
_MOST_TRIES = 4  # On one node in one round.
_MOST_GROWTH, _SPARE_ROWS = 20, 10_000


class Rule(NamedTuple):
    kinds: tuple[type[Op] | str, ...]
    function: RuleFunction
    reason: Reason
    exact: bool


class EachOutput(NamedTuple):
    """The answer of a rule for a node with several outputs, which then goes."""

    by_port: Sequence[Operand]


def rewrites(*kinds: type[Op] | str, exact: bool = True) -> Callable[[RuleFunction], Rule]:
    """Declare a rule. Its name and its docstring's first paragraph become the reason."""
    is_valid = all(isinstance(k, str) or (isinstance(k, type) and issubclass(k, Op)) for k in kinds)
    if not (kinds and is_valid):
        raise UsageError(
            "Say which ops the rule is for, as in @gl.rule(gl.ops.Add) or @gl.rule('Erf')."
        )

    def declare(function: RuleFunction) -> Rule:
        sentence = " ".join((inspect.getdoc(function) or "").partition("\n\n")[0].split())
        return Rule(kinds, function, Reason(function.__name__.strip("_<>"), sentence), exact)

    return declare


@dataclass(frozen=True, repr=False)
class RulePass(GuardedPass):
    """A pass that applies its `_rules` until none of them matches."""

    _rules: ClassVar[tuple[Rule, ...]] = ()
    _own_guards: ClassVar[tuple[Guard, ...]] = ()
    _is_users: ClassVar[bool] = False  # Then an answer that cannot be built may be a mistake.

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.reasons = (*(rule.reason for rule in cls._rules), ABSORBED, ANCHOR_ADDED)
        cls.guards = (*cls._own_guards, *guards.ALL)
        cls.exact = all(rule.exact for rule in cls._rules)

    def _candidates(self, model: Model) -> Mask:
        by_op = self._rules_by_op(model)
        return model.graph.op.where(by_op) & model.graph.ops & self.chosen_nodes(model)

    def _rules_by_op(self, model: Model) -> Callable[[str], list[Rule]]:
        decoders = model.source.dialect.decoders

        def fits(op: str, kind: type[Op] | str) -> bool:
            if isinstance(kind, str):
                return op == kind
            return op in decoders and issubclass(decoders[op].meaning, kind)

        return cache(lambda op: [r for r in self._rules if any(fits(op, k) for k in r.kinds)])

    def propose(self, model: Model) -> Edit:
        return self._round(model, StepTypes(model))

    def step_stages(self) -> Iterator[Stage]:
        rounds = _Rounds(self)
        while not rounds.is_settled:
            yield rounds

    def _round(self, model: Model, types: StepTypes) -> Edit:
        graph, edit = model.graph, Edit(model)
        candidates = self._candidates(model)
        if not candidates.any():
            return edit
        edit.builder.draft.use_types(types.at(graph))
        shared = Round(edit.builder.draft, self.disable, types.model)
        rules = self._rules_by_op(model)
        kept: dict[Reason, list[tuple[int, int]]] = defaultdict(list)
        order = execution_order(graph)
        for node in order[candidates[order]].tolist():
            try:
                for _ in range(_MOST_TRIES):
                    is_changed = _try_rules(edit, shared, node, rules(shared.draft.op_name(node)))
                    if not is_changed or edit.builder.replacements[node].stand_ins:
                        break
            except Refusal as refusal:
                if self._is_users and refusal.__cause__ and not types.has_explained:
                    types.has_explained = True
                    edit.note(f"It cannot replace {graph.label(node)!r}. {refusal.__cause__}")
                kept[refusal.guard].append(
                    (node, NONE if refusal.blocker == node else refusal.blocker)
                )
        for guard, pairs in kept.items():
            nodes, blockers = int32(pairs).reshape(-1, 2).T
            edit.decide(nodes, Action.KEPT, guard, blockers)
        for note in types.notes:
            edit.note(note)
        return edit


class _Rounds:
    """The stage of a rule pass. Types are inferred once a step, since no rule changes them."""

    def __init__(self, pass_: RulePass) -> None:
        self._pass, self._count = pass_, 0
        self._types: StepTypes | None = None
        self.is_settled = False

    def __call__(self, model: Model) -> Edit:
        self._types = self._types or StepTypes(model)
        most_rows = _MOST_GROWTH * self._types.model.graph.size + _SPARE_ROWS
        if self._count == _MOST_ROUNDS or model.graph.size > most_rows:
            self.is_settled = True
            return Edit(model).note(
                f"It still found matches after {self._count} rounds, and was stopped. A rule that "
                "matches its own result never settles."
            )
        edit = self._pass._round(model, self._types)
        self._count += 1
        self.is_settled = not edit.builder.replacements
        return edit


def _try_rules(edit: Edit, shared: Round, node: int, rules: Sequence[Rule]) -> bool:
    """Apply the first rule that fits. If only refused ones do, raise the first refusal."""
    draft, refusals = shared.draft, []
    name, meanings = draft.op_name(node), _meanings(draft, node) if rules else []
    for rule in rules:
        for subject in [draft.node(node)] if name in rule.kinds else meanings:
            match = Match(shared, node)
            try:
                answer = _ask(rule, subject, match, shared.graph)
                if isinstance(answer, EachOutput):
                    _replace_outputs(edit, match, answer, rule)
                    return True
                if answer is not None and _replace(edit, match, answer, rule):
                    return True
            except Refusal as refusal:
                refusals.append(refusal)
    if refusals:
        raise refusals[0]
    return False


def _meanings(draft: Draft, node: int) -> Sequence[Op | Node]:
    """Return the node's meaning, if it has one, and a commutative op's mirror image."""
    op = draft.op(node)
    is_commutative = draft.traits(node) & Trait.COMMUTATIVE.value
    if isinstance(op, Binary) and is_commutative and draft.type(op.a).dtype != "string":
        return [op, replace(op, a=op.b, b=op.a)]
    return [] if op is None else [op]


def _ask(rule: Rule, subject: Op | Node, match: Match, graph: Graph) -> Any:
    try:
        return rule.function(subject, match)
    except NoMatch:
        return None
    except (Refusal, GraphlabError):
        raise
    except Exception as error:
        raise PassError(
            f"The rule failed on {graph.label(match.node)!r}: {type(error).__name__}: {error}"
        ) from error


def _replace(edit: Edit, match: Match, answer: Any, rule: Rule) -> bool:
    """Build a rule's answer, and put it in the node's place. Returns False if it is the same."""
    builder, shared, node = edit.builder, match.round, match.node
    draft = builder.draft
    if not isinstance(answer, Tensor | Op | Node | np.ndarray | np.generic):
        raise PassError(
            f"A rule returns a tensor, an op, an array or None. For {draft.graph.label(node)!r} "
            f"it returned {answer!r:.100}."
        )
    shared.check((guards.OTHER_OUTPUTS, *guards.OF_ANY_NODE), node)
    shared.refuse_if(draft.graph.scope[node] in shared.failing_scopes, guards.BRANCH_FAILS, node)
    match.check_quantization(node)
    with builder.all_or_nothing() as added:
        try:
            tensor = builder.expression(answer, rule.reason, node)
        except PassError as error:
            if isinstance(answer, Node):  # The rule chose this op itself, so the fault is its own.
                raise
            raise Refusal(guards.INEXPRESSIBLE, node) from error
        is_other_type = draft.type(match.output).contradicts(draft.type(tensor))
        shared.refuse_if(is_other_type, guards.CHANGES_TYPE, node)
        shared.refuse_if(
            match.is_too_large(_constant_bytes(draft, added())), guards.TOO_LARGE, node
        )
    is_changed = builder.replace(node, tensor, rule.reason)
    if is_changed and not rule.exact and ROUNDING not in edit.proposal.notes:
        edit.note(ROUNDING)
    return is_changed


def _replace_outputs(edit: Edit, match: Match, answer: EachOutput, rule: Rule) -> None:
    builder, node = edit.builder, match.node
    match.round.check((guards.NAMED_OUTPUTS, *guards.OF_ANY_NODE), node)
    tensors = [builder.expression(operand, rule.reason, node) for operand in answer.by_port]
    builder.replace_outputs(node, tensors, rule.reason)


def _constant_bytes(draft: Draft, added: range) -> int:
    constants = [node for node in added if draft.traits(node) & Trait.CONSTANT.value]
    return sum(map(draft.stored_bytes, constants))


def rule(
    *kinds: type[Op] | str, exact: bool = True, guards: Sequence[Reason] = ()
) -> Callable[[RuleFunction], type[GuardedPass]]:
    """Make a pass of a function `(op, match)` that returns what can take a node's place.

    That is a tensor, an array, or ops to add. None leaves the node alone.

    Args:
        kinds: Classes of `gl.ops`, or the format's own names of ops, for which the function gets
            a `gl.ops.Node`. A commutative op is tried both ways round.
        exact: False if results can differ by rounding, which the step then says.
        guards: Those given to `match.unless` that `disable=` may switch off.
    """
    declare = rewrites(*kinds, exact=exact)

    def make_pass(function: RuleFunction) -> type[GuardedPass]:
        declared = declare(function)
        members = {
            "name": declared.reason.name,
            "_rules": (declared,),
            "_is_users": True,
            "_own_guards": tuple(Guard(guard.name, guard.sentence) for guard in guards),
            **{key: getattr(function, key) for key in ("__doc__", "__module__", "__qualname__")},
        }
        return type(function.__name__, (RulePass,), members)

    return make_pass
