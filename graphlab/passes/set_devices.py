"""Setting and clearing the devices that nodes ask for."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphlab.core.columns import Mask, strings
from graphlab.core.devices import Device, canonical_device
from graphlab.core.editing.edit import Edit
from graphlab.core.model import Model
from graphlab.core.problems import Flaw
from graphlab.core.reasons import Reason
from graphlab.rewriting.base import GuardedPass
from graphlab.support.errors import UsageError
from graphlab.workloads.placer import colocation_groups

DEVICE_SET = Reason("device_set", "You asked for it on this device.")
DEVICE_CLEARED = Reason("device_cleared", "It named a device, and now leaves that to the runtime.")


@dataclass(frozen=True, repr=False)
class SetDevices(GuardedPass):
    """Request a device for nodes, to see what that does to transfers and to other passes.

    A node must match every selector that is given. With none, all nodes move.
    """

    device: str
    """A device name, such as /gpu:1 or /job:ps/task:0."""
    scope: str | None = None
    """A module or name scope, such as model.layers.3 or tower_1."""
    pattern: str | None = None
    """A regular expression to search for in node names."""
    ops: Sequence[str] | None = None
    """Op types."""

    reasons = (DEVICE_SET,)
    tolerated_flaws = frozenset(Flaw)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._as_tuple("ops", str)
        self._require("device", isinstance(self.device, str), "a device name")
        Device.parse(self.device)
        for option in ("scope", "pattern"):
            self._require(option, isinstance(getattr(self, option), str | None), "text")
        try:
            pc.match_substring_regex(strings([""]), self.pattern or "")
        except (pa.ArrowInvalid, UnicodeError) as error:
            raise UsageError(f"{self.name}: the pattern cannot be used. {error}.") from error

    def propose(self, model: Model) -> Edit:
        graph, edit, device = model.graph, Edit(model), canonical_device(self.device)
        selected = self._selected(model)
        if not selected.any():
            raise UsageError("No node matches. Check the selectors against model.nodes.")
        is_there = graph.device.where(lambda name: canonical_device(name) == device) & graph.alive
        if is_there.any():  # Passes compare device strings as written, so keep to the graph's.
            device = graph.device.values[np.bincount(graph.device.codes[is_there]).argmax()]
        moving = selected & ~is_there
        group = colocation_groups(model)
        left_behind = graph.mask(group[moving])[group] & ~selected & graph.ops
        if left_behind.any():
            edit.note(
                f"{left_behind.sum():,} nodes that were not selected, such as "
                f"{graph.label(int(left_behind.argmax()))!r}, must share a device with nodes that "
                "were. gl.analysis.placement shows where each group ends up."
            )
        if not model.source.has_devices:
            edit.note("This format stores no devices: the what-if is not saved with the model.")
        return edit.rewrite(moving, DEVICE_SET, device=device)

    def _selected(self, model: Model) -> Mask:
        graph = model.graph
        selected = graph.ops & self.chosen_nodes(model)
        if scope := (self.scope or "").rstrip("/"):
            selected &= model.provenance.inside(scope) | np.asarray(pc.equal(graph.name, scope))
        if self.pattern:
            selected &= np.asarray(pc.match_substring_regex(graph.name, self.pattern))
        if self.ops is not None:
            selected &= graph.op.where(self.ops.__contains__)
        return selected


@dataclass(frozen=True, repr=False)
class ClearDevices(GuardedPass):
    """Remove device requests, so that the model runs anywhere. Colocation stays."""

    reasons = (DEVICE_CLEARED,)
    tolerated_flaws = frozenset(Flaw)

    def propose(self, model: Model) -> Edit:
        source = model.source
        # Where a file holds no requests, its devices say where its tensors are.
        fixed = {"", *(() if source.has_devices else source.original.device.values)}
        placed = ~model.graph.device.where(fixed.__contains__) & self.chosen_nodes(model)
        return Edit(model).rewrite(placed, DEVICE_CLEARED, device="")
