"""Declaring rules, and the pass that applies a group of them until none matches."""

import inspect
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cache
from typing import Any, ClassVar, TypeAlias

from graphlab.core.columns import NONE, Mask, int32
from graphlab.core.editing.absorption import ABSORBED, ANCHOR_ADDED
from graphlab.core.editing.edit import Edit
from graphlab.core.model import Model
from graphlab.core.reasons import Action, Guard, Reason
from graphlab.ops import Op, Operand
from graphlab.rewriting import rule_guards as guards
from graphlab.rewriting.base import GuardedPass, Stage
from graphlab.rewriting.driver import NEAR_MISS, Rule, StepTypes, run_round
from graphlab.rewriting.match import Refusal, Round
from graphlab.rewriting.patterns import Named, Variable, chains_of, last_ops, parts_of
from graphlab.support.errors import UsageError, did_you_mean
from graphlab.support.notes import Note

RuleFunction: TypeAlias = Callable[..., Any]
_NEVER_SETTLES = (
    "It still found matches after {rounds} rounds, and was stopped. A rule that matches its own "
    "result never settles."
)
_MOST_ROUNDS = 20
_MOST_GROWTH, _SPARE_ROWS = 20, 10_000


def rewrites(*kinds: Operand, exact: bool = True) -> Callable[[RuleFunction], Rule]:
    """Declare a rule. Its name and its docstring's first paragraph become the reason."""
    is_kind = [isinstance(k, str) or (isinstance(k, type) and issubclass(k, Op)) for k in kinds]
    is_pattern = is_kind == [False] and not callable(kinds[0])
    if not (is_pattern or (kinds and all(is_kind))):
        raise UsageError(
            "Say which ops the rule is for, as in @gl.rule(gl.ops.Add) or @gl.rule('Erf'), "
            "or give it one pattern."
        )

    def declare(function: RuleFunction) -> Rule:
        sentence = " ".join((inspect.getdoc(function) or "").partition("\n\n")[0].split())
        reason = Reason(function.__name__.strip("_<>"), sentence)
        if not is_pattern:
            return Rule(kinds, function, reason, exact)
        parts, parameters = list(parts_of(kinds[0])), tuple(inspect.signature(function).parameters)
        names = ["match", *(part.name for part in parts if isinstance(part, Variable | Named))]
        for name in set(parameters) - set(names):
            raise UsageError(
                f"{reason.name} takes {name!r}, which is no variable of its pattern."
                f"{did_you_mean(name, names)}"
            )
        # A sum or a product also matches in groupings that round differently.
        is_exact = exact and not any(isinstance(part, Op) and chains_of(part) for part in parts)
        return Rule(last_ops(kinds[0]), function, reason, is_exact, kinds[0], parameters)

    return declare


@dataclass(frozen=True, repr=False)
class RulePass(GuardedPass):
    """A pass that applies a group of rules until none of them matches.

    Subclass it as `class Tidy(gl.RulePass, of=[gelu, rms_norm])`. Rules listed in `on_request=`
    run only where the option `rules` names them.
    """

    __all__ = ("rule_names",)  # type: ignore[assignment]

    _rules: ClassVar[tuple[Rule, ...]] = ()
    _on_request: ClassVar[tuple[Rule, ...]] = ()
    _own_guards: ClassVar[tuple[Guard, ...]] = ()
    _further_growth: ClassVar[int] = 0  # Bytes that its constants may add, beyond the shared limit.

    _: KW_ONLY
    rules: Sequence[str] | None = None
    """Apply these rules alone, by the names of their reasons."""

    def __init_subclass__(
        cls, of: "Sequence[type[RulePass]]" = (), on_request: "Sequence[type[RulePass]]" = ()
    ) -> None:
        super().__init_subclass__()
        if not all(isinstance(r, type) and issubclass(r, RulePass) for r in (*of, *on_request)):
            raise UsageError(f"{cls.__name__} takes a list of rules, each made by @gl.rule.")
        cls._rules += tuple(rule for each in of for rule in each.usual_rules())
        cls._on_request += tuple(rule for each in on_request for rule in each.usual_rules())
        rules = (*cls._rules, *cls._on_request)
        own = [*cls._own_guards, *(guard for rule in rules for guard in rule.guards)]
        own += [NEAR_MISS for rule in rules if rule.pattern is not None]
        cls.reasons = (*(rule.reason for rule in rules), ABSORBED, ANCHOR_ADDED)
        cls.guards = (*dict.fromkeys(own), *guards.ALL)
        cls.exact = all(rule.exact for rule in rules)

    @classmethod
    def usual_rules(cls) -> tuple[Rule, ...]:
        return cls._rules

    @classmethod
    def rule_names(cls) -> list[str]:
        """Return the names that the option `rules` takes."""
        return [rule.reason.name for rule in (*cls._rules, *cls._on_request)]

    def __post_init__(self) -> None:
        super().__post_init__()
        self._as_tuple("rules", str)
        for name in set(self.rules or ()) - set(known := self.rule_names()):
            raise UsageError(
                f"{self.name} has no rule {name!r}.{did_you_mean(name, known)} "
                f"It has: {', '.join(known)}."
            )

    def _candidates(self, model: Model) -> Mask:
        by_op = self._rules_by_op(model)
        return model.graph.op.where(by_op) & model.graph.ops & self.chosen_nodes(model)

    def _rules_by_op(self, model: Model) -> Callable[[str], list[Rule]]:
        decoders, rules = model.source.dialect.decoders, self._rules
        if self.rules is not None:
            rules = tuple(r for r in (*rules, *self._on_request) if r.reason.name in self.rules)

        def fits(op: str, kind: type[Op] | str) -> bool:
            if isinstance(kind, str):
                return op == kind
            return op in decoders and issubclass(decoders[op].meaning, kind)

        return cache(lambda op: [r for r in rules if any(fits(op, k) for k in r.kinds)])

    def propose(self, model: Model) -> Edit:
        return self._round(model, StepTypes(model))

    def step_stages(self) -> Iterator[Stage]:
        rounds = _Rounds(self._round)
        while not rounds.is_settled:
            yield rounds

    def _round(self, model: Model, types: StepTypes) -> Edit:
        edit, candidates = Edit(model), self._candidates(model)
        if candidates.any():
            edit.builder.draft.use_types(types.at(model.graph))
            shared = Round(edit.builder.draft, self.disable, types.model)
            shared.room += self._further_growth
            self._record(edit, run_round(edit, shared, candidates, self._rules_by_op(model)), types)
        return edit

    def _record(self, edit: Edit, refusals: dict[int, Refusal], types: StepTypes) -> None:
        is_users = not type(self).__module__.startswith("graphlab.")
        kept: dict[Reason, list[tuple[int, int]]] = defaultdict(list)
        for node, refusal in refusals.items():
            kept[refusal.guard].append((node, NONE if refusal.blocker == node else refusal.blocker))
            # An answer of a user's that cannot be built may be a mistake.
            if is_users and refusal.__cause__ and not types.has_explained:
                types.has_explained = True
                label, cause = edit.model.graph.label(node), refusal.__cause__
                text = "It cannot replace {node!r}. {cause}"
                edit.note(Note("cannot_replace", text, node=label, cause=str(cause)))
        for guard, pairs in kept.items():
            nodes, blockers = int32(pairs).reshape(-1, 2).T
            edit.decide(nodes, Action.KEPT, guard, blockers)
        for note in types.notes:
            edit.note(note)


def rule(
    *kinds: Operand, exact: bool = True, guards: Sequence[Reason] = ()
) -> Callable[[RuleFunction], type[RulePass]]:
    """Make a pass of a function that returns what can take a node's place.

    That is a tensor, an array, or ops to add. None leaves the node alone.

    Args:
        kinds: One pattern, whose variables and `match` the function takes by name. Or, for a
            function `(op, match)`, classes of `gl.ops` or the format's own names of ops, for which
            it gets a `gl.ops.Node`. A commutative op is tried both ways round.
        exact: False if results can differ by rounding, which the step then says. A pattern then
            also matches across casts to a wider float.
        guards: Those given to `match.unless` that `disable=` may switch off.
    """
    declare = rewrites(*kinds, exact=exact)
    own = tuple(g if isinstance(g, Guard) else Guard(g.name, g.sentence) for g in guards)

    def make_pass(function: RuleFunction) -> type[RulePass]:
        declared = declare(function)._replace(guards=own)
        members = {
            "name": declared.reason.name,
            "_rules": (declared,),
            **{key: getattr(function, key) for key in ("__doc__", "__module__", "__qualname__")},
        }
        return type(function.__name__, (RulePass,), members)

    return make_pass


class _Rounds:
    """The stage of a rule pass. Types are inferred once a step, since no rule changes them."""

    def __init__(self, one_round: Callable[[Model, StepTypes], Edit]) -> None:
        self._one_round, self._count = one_round, 0
        self._types: StepTypes | None = None
        self.is_settled = False

    def __call__(self, model: Model) -> Edit:
        self._types = self._types or StepTypes(model)
        most_rows = _MOST_GROWTH * self._types.model.graph.size + _SPARE_ROWS
        if self._count == _MOST_ROUNDS or model.graph.size > most_rows:
            self.is_settled = True
            return Edit(model).note(Note("never_settles", _NEVER_SETTLES, rounds=self._count))
        edit = self._one_round(model, self._types)
        self._count += 1
        self.is_settled = not edit.builder.replacements
        return edit
