"""`tune`: the fastest form of a model on this machine, found by measuring."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from graphlab.backends.running.child import RunError
from graphlab.core.model import Model
from graphlab.measuring.timing import checked_seconds, engine_for, what_was_timed
from graphlab.passes import SetOpset
from graphlab.pipeline.runner import Pipeline, resolve, run
from graphlab.pipeline.trace import Trace
from graphlab.support.errors import UsageError
from graphlab.support.notes import Note
from graphlab.support.progress import showing
from graphlab.tuning.forms import Form
from graphlab.tuning.races import Budget, Racetrack
from graphlab.tuning.record import recorded
from graphlab.tuning.search import Search
from graphlab.workloads.calls import running
from graphlab.workloads.shapes import Shapes
from graphlab.workloads.workload import Workload

__all__ = ["tune"]

_LEAST_TIMEOUT = 60  # For the first run, without which nothing can be said.
_INTERRUPTED = Note("interrupted", "It was interrupted. This is the best form so far.")


def tune(
    model: Model | Trace,
    inputs: Mapping[str, Any] | None = None,
    shapes: Shapes | None = None,
    opset: int | None = None,
    threads: int = 1,
    seconds: float = 60,
    *,
    rules: Pipeline = (),
    device: str = "cpu",
    allow_side_effects: bool = False,
    progress: bool | Callable[[float], object] = True,
) -> Trace:
    """Search equivalent forms of a model for the fastest on this machine, and return the steps.

    A form stays only if the whole model is faster with it, beyond noise. The result is verified,
    and then timed afresh against the input. If that shows no gain, the input is returned.
    `trace.tuning` lists what was tried, and `trace.pipeline` repeats the steps without measuring.
    An interrupt returns the best so far.

    Args:
        model: The input, or a trace to continue.
        inputs: Values by feed name. Others are made up.
        shapes: Sizes to time it at, by input or by name. The result is right at all others too.
        opset: An ONNX opset that the result may have instead of its own. Attention needs 23.
        threads: How many threads the runtime may use.
        seconds: About how long it may take in all.
        rules: Your own rules or passes, each of which is tried as one more form.
        device: Where PyTorch runs the model, such as "cuda:0".
        allow_side_effects: Also run ops that write files, call Python or use the network.
        progress: False shows none. A function is called with the share that is done.
    """
    if not isinstance(model, Model | Trace):
        raise UsageError(
            f"tune takes a model from gl.load, or a trace, not a {type(model).__name__}."
        )
    given = run(model, [])
    first, seconds = given.model, checked_seconds("seconds", seconds)
    if opset is not None:
        SetOpset(opset)  # Refuses what is no version.
    own = [Form(entry.name, entry) for entry in resolve(rules)]
    engine = engine_for([first], True, threads, None)
    options: dict[str, Any] = {"allow_side_effects": allow_side_effects, "device": device}
    workload = Workload(inputs, shapes, timeout=max(seconds, _LEAST_TIMEOUT), **options)
    options |= {"inputs": inputs, "shapes": shapes}

    with showing("tune", progress) as report:
        budget = Budget(seconds, report)
        try:
            with running(first, workload) as (runtime, (calls, _)):
                track = Racetrack(runtime, calls, engine, budget)
                search = Search(run(first, []), track, budget, opset, options, threads)
                try:
                    search.go(own)
                except KeyboardInterrupt:
                    search.notes.append(_INTERRUPTED)
        except RunError as error:
            text = "Cannot tune {model}, which does not run: {error}."
            raise UsageError(Note("cannot_tune", text, model=first.name, error=error)) from error
        report(1.0)
    return recorded(given, search, what_was_timed(replace(workload, engine=engine), first, calls))
