from dataclasses import dataclass

from graphlab.core.editing.edit import Edit
from graphlab.core.model import Model
from graphlab.core.problems import Flaw
from graphlab.core.reasons import Reason
from graphlab.rewriting.base import Pass

METADATA_STRIPPED = Reason("metadata_stripped", "The file no longer says where it came from.")


@dataclass(frozen=True, repr=False)
class StripMetadata(Pass):
    """Drop the modules and stack traces that PyTorch's exporters write on each node.

    The file gets smaller, and names none of the exporter's folders.
    """

    reasons = (METADATA_STRIPPED,)
    tolerated_flaws = frozenset(Flaw)

    def propose(self, model: Model) -> Edit:
        return Edit(model).strip_provenance(METADATA_STRIPPED)
