"""Why a pass changed a node, or left it alone."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import StrEnum

from graphlab.core.columns import Ids, Mask
from graphlab.core.model import Model


class Action(StrEnum):
    REMOVED = "removed"
    BYPASSED = "bypassed"
    MERGED = "merged"
    REWRITTEN = "rewritten"
    ADDED = "added"
    KEPT = "kept"


@dataclass(frozen=True)
class Reason:
    """A name for tables, and one plain sentence for people."""

    name: str
    sentence: str = ""


@dataclass(frozen=True)
class Measured(Reason):
    """What `tune` found."""

    ratio: float | None = None  # The model's time with the change, over its time without.


@dataclass(frozen=True)
class Guard(Reason):
    """A reason to keep a node, which users can switch off.

    `holds` returns a boolean array by node id. A guard without it is judged inside a pass's
    worklist, where the answer depends on the nodes that went before.
    """

    holds: Callable[[Model], Mask] | None = field(default=None, compare=False, repr=False)
    required: bool = False  # Without it the result could not be written down, so it stays on.

    def __reduce__(self) -> tuple[type[Reason], tuple[str, str]]:
        return Reason, (self.name, self.sentence)  # Stored decisions need no predicate.


@dataclass(frozen=True, eq=False)
class Decision:
    """One action, taken on many nodes for the same reasons."""

    nodes: Ids
    action: Action
    reasons: tuple[Reason, ...]
    targets: Ids | None = None  # Where each node went.

    def only(self, rows: Mask) -> Decision:
        targets = None if self.targets is None else self.targets[rows]
        return Decision(self.nodes[rows], self.action, self.reasons, targets)
