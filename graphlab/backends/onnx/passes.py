"""The passes for ONNX alone."""

from collections.abc import Iterator
from dataclasses import dataclass

from graphlab.core.editing.apply import Outcome, apply
from graphlab.core.editing.edit import Edit
from graphlab.core.editing.proposal import ForAnotherFormat
from graphlab.core.model import Model
from graphlab.core.reasons import Reason
from graphlab.rewriting.base import Pass, Stage

CONVERTED = Reason("converted", "The new opset writes this op in another way.")


@dataclass(frozen=True, repr=False)
class SetOpset(Pass):
    """Convert an ONNX model to another opset, with ONNX's own converter.

    Nodes keep their ids, modules and source lines. If some cannot be converted, the error names
    them. Check that your runtime has the opset.
    """

    opset: int
    """The version of the standard domain. `fuse` has all its ops from 23 on."""

    reasons = (CONVERTED,)

    def __post_init__(self) -> None:
        self._require("opset", type(self.opset) is int and self.opset > 0, "a version, such as 23")

    def step_stages(self) -> Iterator[Stage]:
        yield self._convert

    def _convert(self, model: Model) -> Edit | Outcome:
        if model.format != "onnx":
            return Edit(model).skip(ForAnotherFormat("Only ONNX models have an opset."))
        from graphlab.backends.onnx.opsets import set_opset

        return apply(set_opset(model, self.opset, CONVERTED))
