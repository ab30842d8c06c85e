"""Running rules: which nodes they are tried on, and what becomes of their answers.

Rules on one node visit producers first, and each sees the replacements made before it. So a chain
of overlapping matches collapses in one round. Patterns visit consumers first, so that of two
matches, one inside the other, the larger wins.
"""

import inspect
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import cache
from itertools import islice
from typing import Any, ClassVar, NamedTuple, TypeAlias

import numpy as np

from graphlab.core.columns import NONE, Mask, int32
from graphlab.core.editing.absorption import ABSORBED, ANCHOR_ADDED
from graphlab.core.editing.edit import Edit
from graphlab.core.graph import Graph, Tensor
from graphlab.core.meaning.dialect import Types
from graphlab.core.meaning.draft import Draft
from graphlab.core.meaning.sweep import with_symbols
from graphlab.core.model import Model
from graphlab.core.reasons import Action, Guard, Reason
from graphlab.core.traits import Trait
from graphlab.core.types import UNKNOWN, TensorType
from graphlab.core.walks import execution_order
from graphlab.ops import Binary, Node, Op, Operand
from graphlab.rewriting import rule_guards as guards
from graphlab.rewriting.base import GuardedPass, Stage
from graphlab.rewriting.match import Match, NoMatch, Refusal, Round
from graphlab.rewriting.patterns import Named, Variable, chains_of, last_ops, parts_of
from graphlab.rewriting.reading import DecodedOps, FormulaReader
from graphlab.rewriting.search import MatchSearch, PartialMatch, nearness
from graphlab.support.errors import GraphlabError, PassError, UsageError, did_you_mean
from graphlab.support.notes import Note, code_of, remark_of

RuleFunction: TypeAlias = Callable[..., Any]

ROUNDING = "It changes the order of floating-point operations, so outputs can differ by rounding."
NEAR_MISS = Guard("near_miss", "It matches a rule's pattern but for one thing.", required=True)
_NEVER_SETTLES = (
    "It still found matches after {rounds} rounds, and was stopped. A rule that matches its own "
    "result never settles."
)
_MOST_ROUNDS = 20
_MOST_TRIES = 4  # On one node in one round.
_MOST_MATCHES = 64  # Of one pattern at one node, which a sum of n variables has n! of.
_MOST_GROWTH, _SPARE_ROWS = 20, 10_000


# The types that rules see: proved ones only, in which every open size has a symbol.


class StepTypes:
    """The types at the start of a step, inferred on first use, and those of nodes added since."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.notes: tuple[str, ...] = ()
        self.has_explained = False  # The step has said why an answer could not be built.

    def at(self, graph: Graph) -> Types:
        def type_of(tensor: Tensor) -> TensorType:
            if tensor.node < self.model.graph.size:
                proved, self.notes = self.model.types.proved
                return with_symbols(tensor, proved(tensor))
            outputs = graph.changes[tensor.node].outputs or ()
            return with_symbols(tensor, dict(enumerate(outputs)).get(tensor.port, UNKNOWN))

        return type_of


# Running rules: which nodes they are tried on, and what becomes of their answers.


class Rule(NamedTuple):
    kinds: tuple[type[Op] | str, ...]
    function: RuleFunction
    reason: Reason
    exact: bool
    pattern: Operand | None = None
    parameters: tuple[str, ...] = ()  # Of a pattern's function: variables, and perhaps `match`.
    guards: tuple[Guard, ...] = ()


class EachOutput(NamedTuple):
    """The answer of a rule for a node with several outputs, which then goes."""

    by_port: Sequence[Operand]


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
        graph, edit = model.graph, Edit(model)
        candidates = self._candidates(model)
        if not candidates.any():
            return edit
        edit.builder.draft.use_types(types.at(graph))
        shared = Round(edit.builder.draft, self.disable, types.model)
        shared.room += self._further_growth
        rules, order = self._rules_by_op(model), execution_order(graph)
        nodes = order[candidates[order]].tolist()
        by_node = cache(lambda op: [rule for rule in rules(op) if rule.pattern is None])
        by_pattern = cache(lambda op: [rule for rule in rules(op) if rule.pattern is not None])

        patterns = _PatternRound(edit, shared)
        for node in reversed(nodes) if NEAR_MISS in self.guards else ():
            patterns.try_at(node, by_pattern(graph.op[node]))
        refusals: dict[int, Refusal] = {}
        for node in nodes:
            try:
                for _ in range(0 if node in patterns.taken else _MOST_TRIES):
                    is_changed = _try_rules(edit, shared, node, by_node(shared.draft.op_name(node)))
                    if not is_changed or edit.builder.replacements[node].stand_ins:
                        break
            except Refusal as refusal:
                refusals[node] = refusal
        self._record(edit, patterns.refusals() | refusals, types)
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


class _PatternRound:
    """Applies patterns, and collects the matches that a guard held back or that missed."""

    def __init__(self, edit: Edit, shared: Round) -> None:
        self._edit, self._shared, self._decoded = edit, shared, DecodedOps(shared.draft)
        self._held: dict[int, tuple[Refusal, PartialMatch]] = {}
        self._unmatched: list[tuple[int, Rule, MatchSearch]] = []
        self.taken: set[int] = set()  # The nodes of the matches that were replaced.

    def try_at(self, node: int, rules: Sequence[Rule]) -> None:
        for rule in () if node in self.taken else rules:
            search, found = (
                MatchSearch(FormulaReader(self._decoded, Tensor(node), exact=rule.exact)),
                None,
            )
            for found in islice(search.matches(rule.pattern), _MOST_MATCHES):
                try:
                    if self._apply(rule, found, node):
                        self.taken.update(found.nodes)
                        return
                except Refusal as refusal:
                    self._held.setdefault(node, (refusal, found))
            if found is None:
                self._unmatched.append((node, rule, search))

    def _apply(self, rule: Rule, found: PartialMatch, node: int) -> bool:
        match = Match(self._shared, node)
        given = {**found.bound, "match": match}
        answer = _ask(rule, match, **{name: given.get(name) for name in rule.parameters})
        if answer is None:
            return False
        match.absorb_all(found.nodes, {p.node for p in parts_of(answer) if isinstance(p, Tensor)})
        return _replace(self._edit, match, answer, rule)

    def refusals(self) -> dict[int, Refusal]:
        """Tell of the last round alone, and not of what overlaps a match or a nearer miss."""
        refusals: dict[int, Refusal] = {}
        spoken_for: set[int] = set()
        if self._edit.builder.replacements:
            return refusals
        for node, (refusal, found) in self._held.items():
            if spoken_for.isdisjoint(found.nodes):
                refusals[node] = refusal
                spoken_for.update(found.nodes)
        misses = [
            (node, rule, near)
            for node, rule, search in self._unmatched
            if node not in spoken_for and (near := search.near_miss(rule.pattern))
        ]
        for node, rule, near in sorted(misses, key=lambda miss: -nearness(miss[2])):
            if near.miss and spoken_for.isdisjoint(near.nodes):
                what, text = near.miss.what(), "It would match the rule {rule}, but {what}."
                why = Note(what.code, text, rule=rule.reason.name, what=what)
                refusals[node] = Refusal(replace(NEAR_MISS, sentence=why), near.miss.node)
                spoken_for.update(near.nodes)
        return refusals


def _try_rules(edit: Edit, shared: Round, node: int, rules: Sequence[Rule]) -> bool:
    """Apply the first rule that fits. If only refused ones do, raise the first refusal."""
    draft, refusals = shared.draft, []
    name, meanings = draft.op_name(node), _meanings(draft, node) if rules else []
    for rule in rules:
        for subject in [draft.node(node)] if name in rule.kinds else meanings:
            match = Match(shared, node)
            try:
                answer = _ask(rule, match, subject, match)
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


def _ask(rule: Rule, match: Match, /, *arguments: object, **variables: object) -> Any:
    try:
        return rule.function(*arguments, **variables)
    except NoMatch:
        return None
    except (Refusal, GraphlabError):
        raise
    except Exception as error:
        label = match.draft.graph.label(match.node)
        raise PassError(f"The rule failed on {label!r}: {type(error).__name__}: {error}") from error


def _replace(edit: Edit, match: Match, answer: Any, rule: Rule) -> bool:
    """Build a rule's answer, and put it in the node's place. Returns False if it is the same."""
    builder, shared, node = edit.builder, match.round, match.node
    draft = builder.draft
    if not isinstance(answer, Tensor | Op | Node | np.ndarray | np.generic):
        raise PassError(
            f"A rule returns a tensor, an op, an array or None. For {draft.graph.label(node)!r} "
            f"it returned {answer!r:.100}."
        )
    is_itself = isinstance(answer, Node) and (answer.id, answer.op) == (node, draft.op_name(node))
    shared.check((*(() if is_itself else [guards.OTHER_OUTPUTS]), *guards.OF_ANY_NODE), node)
    shared.refuse_if(draft.graph.scope[node] in shared.failing_scopes, guards.BRANCH_FAILS, node)
    match.check_quantization(node)
    with builder.all_or_nothing() as added:
        try:
            tensor = builder.expression(answer, rule.reason, node)
        except PassError as error:
            if isinstance(answer, Node):  # The rule chose this op itself, so the fault is its own.
                raise
            why = remark_of(error) if code_of(error) else guards.INEXPRESSIBLE.sentence
            raise Refusal(replace(guards.INEXPRESSIBLE, sentence=why), node) from error
        is_other_type = draft.type(match.output).contradicts(draft.type(tensor))
        shared.refuse_if(is_other_type, guards.CHANGES_TYPE, node)
        for new in added():
            is_lost = match.loses_kernel(draft.op_name(new), draft.inputs(new))
            shared.refuse_if(is_lost, guards.NO_KERNEL, node)
        read = [tensor, *(each for new in added() for each in draft.inputs(new) if each)]
        growth = match.check_growth(_constant_bytes(draft, added()), read)
    is_changed = builder.replace(node, tensor, rule.reason)
    if is_changed:
        for port, other in enumerate(match.further_outputs, 1):
            if other is not None:
                builder.replace(other.node, Tensor(node, port), rule.reason)
        shared.room -= growth
        edit.proposal.growth += growth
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
