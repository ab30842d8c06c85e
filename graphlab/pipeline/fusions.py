"""Recording what a fused node absorbed, and which of those nodes a person knows it by.

When a batch norm is folded, its row becomes the convolution, so that its readers and its tensor's
name stay. The convolution is then its namesake. The map, the inspector and the report go by that.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from graphlab.core.columns import NONE
from graphlab.core.editing.absorption import ABSORBED
from graphlab.core.editing.apply import Outcome
from graphlab.core.graph import Fusion, Graph, Part
from graphlab.core.model import Model
from graphlab.core.traits import Trait
from graphlab.ops import Family
from graphlab.rewriting import external

_MOST_TELLING_FIRST = [*(f for f in Family if f is not Family.MOVEMENT), None, Family.MOVEMENT]


def with_fusions(model: Model, outcome: Outcome) -> Outcome:
    """Add to the outcome's graph what one stage fused."""
    before, after, table = model.graph, outcome.model.graph, model.source.dialect.table
    absorptions = [d for d in outcome.decisions if {ABSORBED, external.ABSORBED} & {*d.reasons}]
    if not absorptions and after.fusions is before.fusions:
        return outcome
    worked, works = (g.ops & ~g.has(Trait.CONSTANT | Trait.IDENTITY) for g in (before, after))
    members, helpers = defaultdict(list), defaultdict(list)
    for decision in absorptions:
        nodes, targets = decision.nodes, decision.targets
        assert targets is not None
        rows = worked[nodes] & works[targets] & (targets != NONE)
        for node, target in zip(nodes[rows].tolist(), targets[rows].tolist(), strict=True):
            members[target].append(node)
    for node in (before.size + np.flatnonzero(works[before.size :])).tolist():
        helpers[after.made_for.get(node)].append(node)

    def family(op: str) -> Family | None:
        return table[op].meaning.family if op in table else None

    fusions = dict(before.fusions)
    for target, absorbed in members.items():
        old = [target, *absorbed] if before.holds(target) else absorbed
        fusions |= _share_out(before, after, old, [target, *helpers[target]], family)
    if fusions == after.fusions:
        return outcome
    fused = outcome.model.with_same_types(graph=replace(after, fusions=fusions))
    return replace(outcome, model=fused)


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

    target, left, found = new[0], list(old), {}
    for node in new:
        # A helper is new, unless it is a layer, or the target's op has moved to it.
        is_layer = family(after.op[node]) is Family.LAYER
        among = [n for n in left if node == target or is_layer or n == target]
        if (namesake := resembled(node, among)) is not None:
            found[node] = fusion_of(namesake)
            left.remove(namesake)
        elif node == target:
            own = fusion_of(target) if target in left else Fusion(target, ())
            found[node] = own._replace(is_new_op=True)
            left = [other for other in left if other != target]

    main = min(new, key=lambda node: _rank(family(after.op[node])))
    fusion = found.get(main) or Fusion(main, (), is_new_op=True)
    parts = [*fusion.parts, *(part for node in left for part in fusion_of(node).parts)]
    parts.sort(key=lambda part: (_rank(family(part.op)), part.node))
    return found | {main: fusion._replace(parts=tuple(parts))}


def _rank(family: Family | None) -> int:
    return _MOST_TELLING_FIRST.index(family)
