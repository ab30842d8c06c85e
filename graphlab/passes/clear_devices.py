from dataclasses import dataclass

from graphlab.core.editing.edit import Edit
from graphlab.core.model import Model
from graphlab.core.problems import Flaw
from graphlab.core.reasons import Reason
from graphlab.rewriting.base import GuardedPass

DEVICE_CLEARED = Reason("device_cleared", "It named a device, and now leaves that to the runtime.")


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
