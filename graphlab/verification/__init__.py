"""`verify`: running a model before and after a change, in the real runtime."""

import inspect
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import pandas as pd

from graphlab.backends.loading import load
from graphlab.backends.registry import format_of
from graphlab.backends.running.base import Runtime
from graphlab.backends.running.child import MAX_SECONDS
from graphlab.backends.running.program import Engine
from graphlab.core.columns import TEXT
from graphlab.core.model import Model
from graphlab.core.tables import SentenceTable
from graphlab.passes import FreezeVariables
from graphlab.pipeline.trace import Trace
from graphlab.support.errors import UsageError
from graphlab.support.files import user_path
from graphlab.support.notes import Note, Option
from graphlab.support.progress import showing
from graphlab.verification.change import Change
from graphlab.verification.judge import Judge
from graphlab.verification.pairs import Pair
from graphlab.verification.sides import Side
from graphlab.verification.steps import Steps
from graphlab.verification.verdicts import Verdict, changed_interface
from graphlab.workloads.shapes import Shapes, input_types, plain_shapes
from graphlab.workloads.workload import Workload

__all__ = ["verify"]

_COLUMNS = {
    "step": "int64",
    "pass": TEXT,
    "verdict": TEXT,
    "tensor": TEXT,
    "max_error": "Float64",
    "culprit": TEXT,
    "detail": object,
    "changes": "Int64",
    "share_run": "Float64",
    "inner": TEXT,
}


def verify(
    trace: Any = None,
    after: Any = None,
    inputs: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
    *,
    before: Any = None,
    shapes: Shapes | None = None,
    seed: int = 0,
    batch_size: int = 2,
    tolerance: float = 1e-4,
    timeout: float = 60,
    allow_side_effects: bool = False,
    runtime_optimizer: bool = False,
    device: str = "cpu",
    on_step: Callable[[int], object] | None = None,
) -> pd.DataFrame:
    """Run the model before and after each step, and compare the results. One row a step.

    `verify(before, after)` compares any two models or paths of one format, in one row.

    The verdict is `equal`, `different`, `inconclusive` or `not_run`. `equal` means that every
    output was compared on values that tell something, and that every change was reached. That is
    evidence, not proof: `detail` says what was covered.

    Args:
        trace: The result of `run`, whose step 0 has no row; or the earlier of two models.
        after: The later of two models. A trace has none, so there `inputs` may come second.
        inputs: Values by feed name, or a list of such dicts, one a call. Others are made up.
        before: The earlier of two models, by keyword.
        shapes: Sizes to keep to, by input or by the name of a size.
        seed: For the inputs, variables and random draws that are made up.
        batch_size: The first guess for each open size.
        tolerance: The error allowed in a float, relative to its own size.
        timeout: Seconds that one model may take to load and to answer all its calls.
        allow_side_effects: Also run ops that write files, call Python or use the network.
        runtime_optimizer: Run both models with the runtime's own optimizer on, as deployed.
        device: Where a PyTorch program runs, such as "cuda:0".
        on_step: Called with each step's number once it is judged.
    """
    options = {
        "shapes": plain_shapes(shapes) or None,
        "seed": int(_within("seed", seed, Integral, 0, 2**63 - 1)),
        "batch_size": int(_within("batch_size", batch_size, Integral, 1, 2**31 - 1)),
        "tolerance": float(_within("tolerance", tolerance, Real, 0, 1)),
        "timeout": float(_within("timeout", timeout, Real, 0.001, MAX_SECONDS)),
        "allow_side_effects": bool(allow_side_effects),
        "runtime_optimizer": bool(runtime_optimizer),
        "device": device,
    }
    if isinstance(trace, Trace) and inputs is None and not isinstance(after, Model | Trace):
        after, inputs = None, after
    subject = _subject(before if trace is None else trace, after)
    first = subject[0].model if isinstance(subject, Trace) else subject.before
    input_types(first, shapes)  # Refuses what the model cannot take.
    runtime_type = format_of(first).runtime
    runtime_type.library.require(f"Verifying {first.name}")
    workload = Workload(
        inputs,
        shapes,
        engine=Engine(optimizes=runtime_optimizer, threads=1),
        timeout=float(timeout),
        seed=int(seed),
        allow_side_effects=allow_side_effects,
        device=device,
    )

    rows = []
    with showing("verify") as advance, tempfile.TemporaryDirectory(prefix="graphlab-") as folder:
        checkpoint = checkpoint_of(subject) if isinstance(subject, Trace) else None
        runtime = runtime_type(first, workload.settings(Path(folder), checkpoint))
        judge = partial(
            Judge, runtime=runtime, workload=workload, tolerance=tolerance, batch_size=batch_size
        )
        for number, name, verdict in _verdicts(subject, runtime, judge):
            rows.append((number, name, *verdict))
            advance(number / (len(subject) - 1) if isinstance(subject, Trace) else 1)
            if on_step is not None:
                on_step(number)
    table = SentenceTable(rows, columns=list(_COLUMNS), dtype=object).astype(_COLUMNS)
    defaults = inspect.signature(verify).parameters
    table.attrs["options"] = {k: v for k, v in options.items() if v != defaults[k].default}
    table.attrs["options"] |= {"inputs": True} if inputs is not None else {}
    return table


def _within(name: str, value: Any, kind: type, least: float, most: float) -> Any:
    if not (isinstance(value, kind) and least <= value <= most):  # type: ignore[operator]
        text = "{name} takes {wanted} from {least:,} to {most:,}, not {value!r}."
        wanted = "a whole number" if kind is Integral else "a number"
        facts = {"name": Option(name), "wanted": wanted, "least": least, "most": most}
        raise UsageError(Note("out_of_range", text, **facts, value=value))
    return value


def _subject(first: Any, after: Any) -> Trace | Pair:
    if isinstance(first, Trace) and after is None:
        return first
    if isinstance(first, Trace | None) or isinstance(after, Trace | Mapping | list | None):
        raise UsageError(
            "verify takes a trace, such as gl.run(model), or two models or paths, not a "
            f"{type(first).__name__}{'' if after is None else f' and a {type(after).__name__}'}."
        )
    return Pair(*(given if isinstance(given, Model) else load(given) for given in (first, after)))


def _verdicts(
    subject: Trace | Pair, runtime: Runtime, judge_of: Callable[[Sequence[Model]], Judge]
) -> Iterator[tuple[int, str, Verdict]]:
    if isinstance(subject, Trace):
        for step, verdict in Steps(subject, judge_of([step.model for step in subject])):
            yield step.index, step.name, verdict
        return
    before, after, folder = subject.before, subject.after, runtime.settings.folder / "later"
    folder.mkdir()
    own_runtime = runtime.for_other(after, replace(runtime.settings, folder=folder))
    later = Side(after, own_runtime, subject.names())
    judge = judge_of([before, later.renamed])
    if faults := subject.interface_changes(runtime):
        yield 1, after.name, changed_interface(faults)
    else:
        yield 1, after.name, judge.judge(Change(before, after, None), later)


def checkpoint_of(trace: Trace) -> Path | None:
    """A model that was frozen from a checkpoint is compared with one restored from it."""
    for step in trace:
        if isinstance(step.pass_, FreezeVariables) and step.pass_.checkpoint is not None:
            return user_path(step.pass_.checkpoint)
    return None
