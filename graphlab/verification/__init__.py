"""`verify`: running each step's model before and after, in the real runtime."""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import pandas as pd

from graphlab.core.tables import SentenceTable
from graphlab.passes import FreezeVariables
from graphlab.pipeline.trace import Trace
from graphlab.runtimes import RUNTIMES
from graphlab.runtimes.base import Settings
from graphlab.runtimes.child import MAX_SECONDS
from graphlab.support.arguments import takes
from graphlab.support.errors import UsageError
from graphlab.support.files import user_path
from graphlab.verification.inputs import Inputs
from graphlab.verification.judge import Judge

__all__ = ["verify"]

_COLUMNS = {
    "step": "int64",
    "pass": "str",
    "verdict": "str",
    "tensor": "str",
    "max_error": "Float64",
    "culprit": "str",
    "detail": "str",
}


@takes("Trace")
def verify(
    trace: Trace,
    inputs: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
    *,
    seed: int = 0,
    batch_size: int = 2,
    tolerance: float = 1e-4,
    timeout: float = 60,
    allow_side_effects: bool = False,
    on_step: Callable[[int], object] | None = None,
) -> pd.DataFrame:
    """Run the model before and after each step, and compare the outputs. One row a step.

    The verdict is `equal`, `different`, `inconclusive` (the earlier model differs from itself)
    or `not_run`. `equal` is evidence, not proof: `detail` says what was covered.

    Args:
        trace: The result of `run`. Step 0 is the input, and has no row.
        inputs: Values by feed name, or a list of such dicts, one a call. Others are made up.
        seed: For the inputs and variables that are made up.
        batch_size: The size of unknown dimensions.
        tolerance: The error allowed in a float, relative to its size plus the tensor's median.
        timeout: Seconds that one model may take to load and to answer all its calls.
        allow_side_effects: Also run ops that write files, call Python or use the network.
        on_step: Called with each step's number once it is judged.
    """
    for name, value, kind, least, most in (
        ("seed", seed, Integral, 0, 2**63 - 1),
        ("batch_size", batch_size, Integral, 1, 2**31 - 1),
        ("tolerance", tolerance, Real, 0, 1),
        ("timeout", timeout, Real, 0.001, MAX_SECONDS),
    ):
        if not (isinstance(value, kind) and least <= value <= most):
            wanted = "a whole number" if kind is Integral else "a number"
            raise UsageError(f"{name} takes {wanted} from {least:,} to {most:,}, not {value!r}.")
    first = trace[0].model
    runtime_type = RUNTIMES[first.format]
    runtime_type.library.require(f"Verifying {first.name}")

    rows = []
    with tempfile.TemporaryDirectory(prefix="graphlab-") as folder:
        settings = Settings(
            Path(folder), float(timeout), int(seed), allow_side_effects, _checkpoint(trace)
        )
        runtime = runtime_type(first, settings)
        judge = Judge(runtime, Inputs(trace, runtime, inputs, int(batch_size)), tolerance)
        for earlier, step in zip(trace, list(trace)[1:], strict=False):
            rows.append((step.index, step.name, *judge.step(earlier.model, step)))
            if on_step is not None:
                on_step(step.index)
    return SentenceTable(rows, columns=list(_COLUMNS)).astype(_COLUMNS)


def _checkpoint(trace: Trace) -> Path | None:
    """A model that was frozen from a checkpoint is compared with one restored from it."""
    for step in trace:
        if isinstance(step.pass_, FreezeVariables) and step.pass_.checkpoint is not None:
            return user_path(step.pass_.checkpoint)
    return None
