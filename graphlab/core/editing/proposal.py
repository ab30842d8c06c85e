"""What an edit has recorded, in terms of the graph's columns."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from graphlab.core.columns import NONE, Edges, Ids, Mask, TracedEdges, int32
from graphlab.core.graph import AttributeChange, Tensor
from graphlab.core.reasons import Action, Decision
from graphlab.core.traits import Kind
from graphlab.support.notes import Note, code_of


class ForAnotherFormat(str):
    """Why a pass was skipped, if that leaves nothing to mend. Other notes are warnings."""


class WhyTheyStay(Note):
    """A note on nodes that a pass had to leave. It is no warning once later steps removed them."""

    nodes: Ids

    @classmethod
    def of(cls, nodes: Mask, text: str) -> Self:
        note = cls(code_of(text) or "nodes_stay", "{text}", text=text)
        note.nodes = int32(np.flatnonzero(nodes))
        return note


class NewNode(NamedTuple):
    name: str
    op: str
    device: str
    scope: int
    kind: int
    traits: int
    origin: int = NONE
    change: AttributeChange | None = None
    made_for: int = NONE


class Rewrite(NamedTuple):
    nodes: Ids
    op: str | None
    device: str | None
    kind: Kind | None
    change: AttributeChange | None


@dataclass(eq=False)
class Proposal:
    """`apply` is its only reader."""

    roots: pd.DataFrame
    decisions: list[Decision] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    skipped: bool = False
    strips_provenance: bool = False
    keeps_repeats: bool = False  # Rewired nodes keep control inputs that repeat another input.
    merges_twins: bool = False  # Each merged node has the op and the attributes of its target.
    added: list[NewNode] = field(default_factory=list)
    unneeded: list[Ids] = field(default_factory=list)  # Added, and made needless by the same edit.
    rewrites: list[Rewrite] = field(default_factory=list)
    retyped: list[Ids] = field(default_factory=list)  # What they compute may have another type now.
    left_in_place: list[Ids] = field(default_factory=list)  # Bypassed, but not removed.
    dropped_edges: list[Ids] = field(default_factory=list)
    new_edges: list[TracedEdges] = field(default_factory=list)
    new_calls: list[Edges] = field(default_factory=list)
    new_colocations: list[Edges] = field(default_factory=list)
    redirects: dict[Tensor, Tensor] = field(default_factory=dict)
    growth: int = 0  # The bytes by which folding makes the model larger.
    max_growth: float = 0  # A limit on growth that also holds for later steps, if it is higher.

    def nodes(self, action: Action) -> Ids:
        return join([decision.nodes for decision in self.decisions if decision.action is action])

    def copy(self) -> Self:
        values = ((entry.name, getattr(self, entry.name)) for entry in fields(self))
        return replace(self, **{k: v.copy() for k, v in values if isinstance(v, list | dict)})  # type: ignore[arg-type]


def join(parts: Sequence[Ids]) -> Ids:
    return np.concatenate(parts) if parts else int32([])
