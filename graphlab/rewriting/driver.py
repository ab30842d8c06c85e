"""Running rules: which nodes they are tried on, and what becomes of their answers.

Rules on one node visit producers first, and each sees the replacements made before it. So a chain
of overlapping matches collapses in one round. Patterns visit consumers first, so that of two
matches, one inside the other, the larger wins.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from graphlab.core.columns import Mask
from graphlab.core.editing.edit import Edit
from graphlab.core.graph import Graph, Tensor
from graphlab.core.meaning.dialect import Types
from graphlab.core.meaning.draft import Draft
from graphlab.core.meaning.sweep import with_symbols
from graphlab.core.model import Model
from graphlab.core.reasons import Guard, Reason
from graphlab.core.traits import Trait
from graphlab.core.types import UNKNOWN, TensorType
from graphlab.core.walks import execution_order
from graphlab.ops import Binary, Node, Op, Operand
from graphlab.rewriting import rule_guards as guards
from graphlab.rewriting.match import Match, NoMatch, Refusal, Round
from graphlab.rewriting.patterns import parts_of
from graphlab.rewriting.reading import DecodedOps, FormulaReader
from graphlab.rewriting.search import MatchSearch, PartialMatch, nearness
from graphlab.support.errors import GraphlabError, PassError
from graphlab.support.notes import Note, code_of, remark_of

ROUNDING = "It changes the order of floating-point operations, so outputs can differ by rounding."
NEAR_MISS = Guard("near_miss", "It matches a rule's pattern but for one thing.", required=True)
_MOST_TRIES = 4  # On one node in one round.
_MOST_MATCHES = 64  # Of one pattern at one node, which a sum of n variables has n! of.


class StepTypes:
    """The types at the start of a step, inferred on first use, and those of nodes added since.

    Rules see proved ones only, in which every open size has a symbol.
    """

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


class Rule(NamedTuple):
    kinds: tuple[type[Op] | str, ...]
    function: Callable[..., Any]
    reason: Reason
    exact: bool
    pattern: Operand | None = None
    parameters: tuple[str, ...] = ()  # Of a pattern's function: variables, and perhaps `match`.
    guards: tuple[Guard, ...] = ()


class EachOutput(NamedTuple):
    """The answer of a rule for a node with several outputs, which then goes."""

    by_port: Sequence[Operand]


def run_round(
    edit: Edit, shared: Round, candidates: Mask, rules: Callable[[str], Sequence[Rule]]
) -> dict[int, Refusal]:
    """Try each candidate's `rules`, by its op. Return why some nodes were left as they are."""
    graph = edit.model.graph
    order = execution_order(graph)
    nodes = order[candidates[order]].tolist()
    by_node = cache(lambda op: [rule for rule in rules(op) if rule.pattern is None])
    by_pattern = cache(lambda op: [rule for rule in rules(op) if rule.pattern is not None])

    patterns = _PatternRound(edit, shared)
    for node in reversed(nodes):
        if some := by_pattern(graph.op[node]):
            patterns.try_at(node, some)
    refusals: dict[int, Refusal] = {}
    for node in nodes:
        try:
            for _ in range(0 if node in patterns.taken else _MOST_TRIES):
                is_changed = _try_rules(edit, shared, node, by_node(shared.draft.op_name(node)))
                if not is_changed or edit.builder.replacements[node].stand_ins:
                    break
        except Refusal as refusal:
            refusals[node] = refusal
    return patterns.refusals() | refusals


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
