"""`verify`: running a model before and after a change, in the real runtime."""

import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import wraps
from itertools import pairwise
from numbers import Integral, Real
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd

from graphlab.backends.loading import load
from graphlab.backends.registry import format_of
from graphlab.backends.running.base import Runtime, Settings
from graphlab.backends.running.child import MAX_SECONDS
from graphlab.core.columns import TEXT
from graphlab.core.model import Model
from graphlab.core.tables import SentenceTable
from graphlab.passes import FreezeVariables
from graphlab.pipeline.trace import Trace
from graphlab.support.errors import UsageError
from graphlab.support.files import user_path
from graphlab.verification.judge import Judge
from graphlab.verification.pairs import Pair, PairRuntime
from graphlab.verification.verdicts import changed_interface
from graphlab.workloads.inputs import Inputs

__all__ = ["verify"]

_COLUMNS = {
    "step": "int64",
    "pass": TEXT,
    "verdict": TEXT,
    "tensor": TEXT,
    "max_error": "Float64",
    "culprit": TEXT,
    "detail": TEXT,
    "changes": "Int64",
    "share_run": "Float64",
    "inner": TEXT,
}
_Row: TypeAlias = tuple[Any, ...]


def _or_two_models(function: Callable[..., pd.DataFrame]) -> Callable[..., pd.DataFrame]:
    """Let `verify(before, after, inputs)` stand beside `verify(trace, inputs)`."""

    @wraps(function)
    def call(*arguments: Any, **options: Any) -> pd.DataFrame:
        if "before" in options and not arguments:
            arguments = (options.pop("before"),)
        if len(arguments) > 1 and not isinstance(arguments[0], Trace):
            options["after"], arguments = arguments[1], (arguments[0], *arguments[2:])
        return function(*arguments, **options)

    return call


@_or_two_models
def verify(
    trace: Any,
    inputs: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
    *,
    after: Any = None,
    seed: int = 0,
    batch_size: int = 2,
    tolerance: float = 1e-4,
    timeout: float = 60,
    allow_side_effects: bool = False,
    runtime_optimizer: bool = False,
    on_step: Callable[[int], object] | None = None,
) -> pd.DataFrame:
    """Run the model before and after each step, and compare the results. One row a step.

    `verify(before, after)` compares any two models or paths of one format, in one row.

    The verdict is `equal`, `different`, `inconclusive` (there is a doubt that no output settles)
    or `not_run`. `equal` is evidence, not proof: `detail` says what was covered.

    Args:
        trace: The result of `run`, whose step 0 has no row; or the earlier of two models.
        inputs: Values by feed name, or a list of such dicts, one a call. Others are made up.
        after: The later of two models.
        seed: For the inputs and variables that are made up.
        batch_size: The size of unknown dimensions.
        tolerance: The error allowed in a float, relative to its own size.
        timeout: Seconds that one model may take to load and to answer all its calls.
        allow_side_effects: Also run ops that write files, call Python or use the network.
        runtime_optimizer: Run both models with the runtime's own optimizer on, as deployed.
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
    subject = _subject(trace, after)
    first = subject[0].model if isinstance(subject, Trace) else subject.before
    runtime_type = format_of(first).runtime
    runtime_type.library.require(f"Verifying {first.name}")

    rows = []
    with tempfile.TemporaryDirectory(prefix="graphlab-") as folder:
        checkpoint = _checkpoint(subject) if isinstance(subject, Trace) else None
        settings = Settings(
            Path(folder),
            float(timeout),
            int(seed),
            allow_side_effects,
            checkpoint,
            runtime_optimizer,
        )
        runtime = runtime_type(first, settings)
        judged = _judge_steps if isinstance(subject, Trace) else _judge_pair
        for row in judged(subject, runtime, inputs, int(batch_size), tolerance):
            rows.append(row)
            if on_step is not None:
                on_step(row[0])
    return SentenceTable(rows, columns=list(_COLUMNS)).astype(_COLUMNS)


def _subject(first: Any, after: Any) -> Trace | Pair:
    if isinstance(first, Trace) and after is None:
        return first
    if isinstance(first, Trace) or isinstance(after, Trace | Mapping | list | None):
        raise UsageError(
            "verify takes a trace, such as gl.run(model), or two models or paths, not a "
            f"{type(first).__name__}{'' if after is None else f' and a {type(after).__name__}'}."
        )
    return Pair(*(given if isinstance(given, Model) else load(given) for given in (first, after)))


def _judge_steps(
    trace: Any, runtime: Runtime, given: object, batch_size: int, tolerance: float
) -> Iterator[_Row]:
    inputs = Inputs([step.model for step in trace], runtime, given, batch_size)
    judge = Judge(runtime, inputs, tolerance)
    for earlier, step in pairwise(trace):
        yield (step.index, step.name, *judge.step(earlier.model, step))


def _judge_pair(
    pair: Any, earlier: Runtime, given: object, batch_size: int, tolerance: float
) -> Iterator[_Row]:
    runtime = PairRuntime(earlier, pair)
    inputs = Inputs([pair.before, runtime.stand_in], runtime, given, batch_size)
    if changes := pair.interface_changes(earlier):
        verdict = changed_interface(changes)
    else:
        verdict = Judge(runtime, inputs, tolerance).pair(pair.before, runtime.stand_in)
    yield (1, pair.after.name, *verdict)


def _checkpoint(trace: Trace) -> Path | None:
    """A model that was frozen from a checkpoint is compared with one restored from it."""
    for step in trace:
        if isinstance(step.pass_, FreezeVariables) and step.pass_.checkpoint is not None:
            return user_path(step.pass_.checkpoint)
    return None
