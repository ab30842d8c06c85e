"""The passes for ONNX alone."""

import tempfile
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Literal

from graphlab.backends.onnx import runtime as onnx
from graphlab.backends.onnx.session import LEVELS, optimize
from graphlab.backends.running.child import call
from graphlab.core.editing.apply import Outcome, apply
from graphlab.core.editing.edit import Edit
from graphlab.core.editing.proposal import ForAnotherFormat
from graphlab.core.model import Model
from graphlab.core.reasons import Guard, Reason
from graphlab.rewriting.base import Pass, Stage
from graphlab.rewriting.external import ABSORBED, ExternalPass, adopt, align
from graphlab.support.errors import quoted

CONVERTED = Reason("converted", "The new opset writes this op in another way.")
SKIPS_EMPTY = Reason("skips_empty", "The attention now runs only if it has queries and keys.")
NOT_PLAIN = Guard(
    "not_plain", "It has settings or outputs whose result for no keys is not known.", required=True
)
_NOTES = {
    "extended": "The result may have fused ops that only ONNX Runtime knows.",
    **dict.fromkeys(
        ["layout", "all"], "The result may run only in ONNX Runtime, on this kind of processor."
    ),
}


@dataclass(frozen=True, repr=False)
class SetOpset(Pass):
    """Convert an ONNX model to another opset, with ONNX's own converter.

    Nodes keep their ids, modules and source lines. If some cannot be converted, or would no longer
    run in ONNX Runtime, the error names them.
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


@dataclass(frozen=True, repr=False)
class SkipEmptyAttention(Pass):
    """Let an ONNX model with fused attention run on an empty batch or sequence.

    ONNX Runtime's Attention stops with an error there. So each one with open sizes goes into an If,
    whose other branch gives the result without it. `tune` ends with this pass where it has fused.
    """

    reasons = (SKIPS_EMPTY,)
    guards = (NOT_PLAIN,)

    def step_stages(self) -> Iterator[Stage]:
        yield from (self._branch, self._answer)

    def _branch(self, model: Model) -> Edit:
        if model.format != "onnx":
            return Edit(model).skip(ForAnotherFormat("Only ONNX has such an op."))
        from graphlab.backends.onnx.empty_attention import branch

        return branch(model, SKIPS_EMPTY, NOT_PLAIN)

    def _answer(self, model: Model) -> Edit:
        if model.format != "onnx":
            return Edit(model)
        from graphlab.backends.onnx.empty_attention import answer

        return answer(model, SKIPS_EMPTY)


@dataclass(frozen=True, repr=False)
class OnnxRuntime(ExternalPass):
    """Run ONNX Runtime's own optimizer, in a child process. Needs the `onnx` extra.

    Constant folding executes ops of the model. The decisions are inferred from a diff, and
    name the node that absorbed each fused one.
    """

    level: Literal["basic", "extended", "layout", "all"] = "basic"
    """Each level includes those before it. Only "basic" keeps to standard ops."""
    _: KW_ONLY
    timeout: float = 600
    """Seconds that ONNX Runtime may take."""

    reasons = (*ExternalPass.reasons, ABSORBED)

    def __post_init__(self) -> None:
        self._require("level", self.level in LEVELS, f"one of {', '.join(map(repr, LEVELS))}")
        self._check_timeout(self.timeout)

    def _optimize(self, model: Model) -> Edit | Outcome:
        if model.format != "onnx":
            return Edit(model).skip(ForAnotherFormat("ONNX Runtime only takes ONNX models."))
        from graphlab.backends.onnx.exchange import annotated_tensors, export_to_optimize, take_back
        from graphlab.backends.onnx.plans import absorbers

        library = onnx.OnnxRunner.library
        library.require("Running ONNX Runtime's optimizer")
        with tempfile.TemporaryDirectory(prefix="graphlab-") as folder:
            path = Path(folder, "optimized.onnx")
            given, data_folder = export_to_optimize(model)
            call(library, self.timeout, optimize, given, data_folder, self.level, path)
            optimized = path.read_bytes()
            after = take_back(model, optimized, align)
        notes = [_NOTES[self.level]] if self.level in _NOTES else []
        if lost := sorted(annotated_tensors(model) - annotated_tensors(after)):
            names = quoted(lost)
            notes.append(f"ONNX Runtime dropped the quantization annotation of {names}.")
        return adopt(model, after, tuple(notes), absorbers(model, after.graph, given, optimized))
