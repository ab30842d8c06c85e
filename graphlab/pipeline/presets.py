"""Named pipelines."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from itertools import cycle, islice
from typing import TypeAlias

from graphlab import passes
from graphlab.passes import Pass

Plan: TypeAlias = Generator[Pass, bool, None]
"""Yields passes, and is told after each whether it changed the model."""


@dataclass(frozen=True)
class Preset:
    name: str
    plan: Callable[[], Plan]

    @property
    def summary(self) -> str:
        return (self.plan.__doc__ or "").strip()

    def __repr__(self) -> str:
        return self.name


CLEANUP_PASSES = (
    passes.PruneUnreachable(),
    passes.RemoveUnusedOps(),
    passes.NoopElimination(),
    passes.ModelPruner(),
    passes.CommonSubgraphElimination(),
    passes.DependencyOptimizer(),
)
_MOST_ROUNDS = 50  # Real graphs settle in two to four.


def _until_stable(some: Sequence[Pass]) -> Plan:
    quiet = 0
    for pass_ in islice(cycle(some), len(some) * _MOST_ROUNDS):
        quiet = 0 if (yield pass_) else quiet + 1
        if quiet == len(some):
            return


def _cleanup() -> Plan:
    """Repeat the sound clean-up passes until none of them changes anything."""
    yield from _until_stable(CLEANUP_PASSES)


def _simplify() -> Plan:
    """Repeat clean-up, inlining, dead branches and folding until nothing changes. Roots stay."""
    yield passes.Functionalize()
    yield from _until_stable(
        (
            *CLEANUP_PASSES,
            passes.InlineFunctions(),
            passes.FoldShapes(),
            passes.FoldConstants(),
            passes.DeadBranches(),
            passes.ModelPruner(),  # Folding leaves identities, which would hide a rule's match.
            passes.FoldBatchNorms(),
            passes.SimplifyArithmetic(),
        )
    )


def _inference() -> Plan:
    """Strip a model for deployment: no training roots, debug ops, calls, variables or devices."""
    yield passes.DropTrainingRoots()
    yield passes.PruneUnreachable()
    yield passes.RemoveUnusedOps()
    yield passes.Functionalize()
    yield passes.DebugStripper()
    yield passes.InlineFunctions()
    # A training branch may write the variables, so it has to go before they are frozen.
    if (yield passes.DeadBranches()):
        yield passes.PruneUnreachable()
    if (yield passes.FreezeVariables(strict=False)):
        yield passes.DeadBranches()
    yield passes.DropTrainingRoots()  # Now for the inputs that only the removed parts read.
    yield passes.ClearDevices()
    yield from _cleanup()


PRESETS = {
    "cleanup": Preset("cleanup", _cleanup),
    "inference": Preset("inference", _inference),
    "simplify": Preset("simplify", _simplify),
}
