"""Recording what a fused node absorbed, and which of those nodes a person knows it by.

When a batch norm is folded, its row becomes the convolution, so that its readers and its tensor's
name stay. The convolution is then its namesake. The map, the inspector and the report go by that.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from graphlab.core.columns import NONE, Mask
from graphlab.core.editing.absorption import ABSORBED
from graphlab.core.editing.apply import Outcome
from graphlab.core.editing.proposal import join
from graphlab.core.graph import Fusion, Graph, Part
from graphlab.core.model import Model
from graphlab.core.reasons import Action, Decision
from graphlab.core.traits import Trait
from graphlab.ops import Family
from graphlab.rewriting import external

_MOST_TELLING_FIRST = [*(f for f in Family if f is not Family.MOVEMENT), None, Family.MOVEMENT]


def with_fusions(model: Model, outcome: Outcome) -> Outcome:
    """Add to the outcome's graph what one stage fused."""
    before, after, table = model.graph, outcome.model.graph, model.source.dialect.table
    if after.name is before.name:  # Whatever fuses also adds rows.
        return outcome

    def family(op: str) -> Family | None:
        return table[op].meaning.family if op in table else None

    absorbed, helpers = _absorbed(before, after, outcome.decisions), defaultdict(list)
    scope = after.scope
    for node in (before.size + np.flatnonzero(_works(after)[before.size :])).tolist():
        # A node in another body, as a copy in a new If's branch is, cannot take a box outside it.
        if (target := after.made_for.get(node)) is not None and scope[node] == scope[target]:
            helpers[target].append(node)
    fusions, has_bodies = dict(before.fusions), after.mask(after.calls.dst)
    for target, nodes in absorbed.items():
        old = [target, *nodes] if before.holds(target) else nodes
        is_divided = helpers[target] and not has_bodies[target]
        if nodes or (is_divided and family(before.op[target]) is Family.LAYER):
            fusions |= _share_out(before, after, old, [target, *helpers[target]], family)
    if fusions == after.fusions:
        return outcome
    fused = outcome.model.with_same_types(graph=replace(after, fusions=fusions))
    return replace(outcome, model=fused)


def _works(graph: Graph) -> Mask:
    return graph.ops & ~graph.has(Trait.CONSTANT | Trait.IDENTITY)


def _absorbed(before: Graph, after: Graph, decisions: Sequence[Decision]) -> dict[int, list[int]]:
    """By node that was rewritten or fused: the nodes whose work it has taken over."""
    worked, works = _works(before), _works(after)
    rewritten = join([d.nodes for d in decisions if d.action is Action.REWRITTEN])
    rewritten = rewritten[rewritten < before.size]
    found: dict[int, list[int]] = {node: [] for node in rewritten[works[rewritten]].tolist()}
    # Of several nodes that become one, all but the first only hand on its outputs.
    heir = np.arange(after.size)
    for node in rewritten[worked[rewritten] & after.has(Trait.IDENTITY)[rewritten]].tolist():
        if (source := after.edges.src[after.edges.into(node)][0]) in found:
            heir[node] = source
            found[source].append(node)
    for decision in decisions:
        if decision.targets is not None and {ABSORBED, external.ABSORBED} & {*decision.reasons}:
            nodes, targets = decision.nodes, heir[decision.targets]
            rows = worked[nodes] & works[targets] & (decision.targets != NONE)
            for node, target in zip(nodes[rows].tolist(), targets[rows].tolist(), strict=True):
                found.setdefault(target, []).append(node)
    return found


def _share_out(
    before: Graph,
    after: Graph,
    old: list[int],
    new: list[int],
    family: Callable[[str], Family | None],
) -> dict[int, Fusion]:
    """Give each new node the old one that it resembles, and the main one all the others."""

    def fusion_of(node: int) -> Fusion:
        parts = () if node in before.made_for else (Part(node, before.op[node]),)
        return before.fusions.get(node) or Fusion(node, parts)

    def resembled(node: int, among: list[int]) -> int | None:
        layers = [other for other in among if family(before.op[other]) is Family.LAYER]
        if len(layers) != 1 or family(after.op[node]) is not Family.LAYER:
            layers = []
        alike = [other for other in among if before.op[other] == after.op[node]]
        return next(iter(alike + layers), None)

    target, left, found, vacant = new[0], list(old), {}, new[0]
    for node in sorted(new, key=lambda node: family(after.op[node]) is not Family.LAYER):
        # A helper is new, unless it is a layer, or the target's op has moved to it.
        is_layer = family(after.op[node]) is Family.LAYER
        among = [n for n in left if n == target or not after.alive[n]]
        among = [n for n in among if node == target or is_layer or n == target]
        if (namesake := resembled(node, among)) is not None:
            found[node] = fusion_of(namesake)
            left.remove(namesake)
            vacant = node if namesake == target else vacant
        elif node == target:
            own = fusion_of(target) if target in left else Fusion(vacant, ())
            found[node] = own._replace(is_new_op=True)
            left = [other for other in left if other != target]

    main = min(new, key=lambda node: _rank(family(after.op[node])))
    fusion = found.get(main) or Fusion(main, (), is_new_op=True)
    parts = [*fusion.parts, *(part for node in left for part in fusion_of(node).parts)]
    if main != target and found[target].is_new_op:  # As a Split is, where a bias was added.
        parts += found[target].parts
        found[target] = found[target]._replace(parts=())
    parts.sort(key=lambda part: (_rank(family(part.op)), part.node))
    return found | {main: fusion._replace(parts=tuple(parts))}


def _rank(family: Family | None) -> int:
    return _MOST_TELLING_FIRST.index(family)
