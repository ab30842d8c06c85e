"""What `profile`, `benchmark` and `tune` share: options, and the record of what was timed."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

from graphlab.backends.registry import format_of
from graphlab.backends.running.base import Call
from graphlab.backends.running.child import MAX_SECONDS
from graphlab.backends.running.node_times import KernelTime
from graphlab.backends.running.program import Engine, provider_name
from graphlab.core.model import Model
from graphlab.support.arguments import whole_number
from graphlab.support.errors import UsageError, listing
from graphlab.support.notes import Note
from graphlab.workloads.signatures import roots_of_one_run
from graphlab.workloads.workload import Workload

_MOST_THREADS = 1024


def checked_seconds(option: str, value: Any) -> float:
    if not (isinstance(value, Real) and 0.001 <= float(value) <= MAX_SECONDS):
        raise UsageError(f"{option} takes a number from 0.001 to {MAX_SECONDS:,}, not {value!r}.")
    return float(value)


def engine_for(models: Sequence[Model], optimizes: bool, threads: int, providers: Any) -> Engine:
    if whole_number("threads", threads) > _MOST_THREADS:
        raise UsageError(f"threads takes at most {_MOST_THREADS:,}, not {threads:,}.")
    if providers is not None:
        checks = (format_of(model).checked_providers for model in models)
        if (check := next(filter(None, checks), None)) is None:
            raise UsageError(f"providers is for ONNX models, and this one is {models[0].format}.")
        providers = check(providers)
    return Engine(bool(optimizes), int(threads), providers)


def what_was_timed(workload: Workload, model: Model, calls: Sequence[Call]) -> dict[Any, Any]:
    """Return the `attrs` that say what a table of times is for."""
    fed = {name: value.shape for call in calls for name, value in call.feeds.items()}
    # Sizes that the file leaves open were made up, so they are not "its own".
    sizes = listing([f"{name} {list(shape)}" for name, shape in fed.items()], most=3)
    return {
        "workload": workload.describe() if workload.shapes or workload.inputs or not fed else sizes,
        "inputs": fed,
        "left_out": left_out(model, calls),
        "threads": workload.engine.threads,
        "runtime_optimizer": workload.engine.optimizes,
        "device": workload.device,
    }


def provider_notes(engine: Engine, kernels: Sequence[KernelTime]) -> list[str]:
    """Say what the provider that was asked for first left to others."""
    if not engine.providers:
        return []
    asked = provider_name(engine.providers[0])
    left = sorted((k for k in kernels if k.provider != asked), key=lambda k: -k.seconds)
    if not left:
        return []
    others = listing(list(dict.fromkeys(kernel.provider for kernel in left)))
    if len(left) == len(kernels):
        text = "{asked} took no node, so these are the times of {others}."
        return [Note("provider_unused", text, asked=asked, others=others)]
    share = sum(k.seconds for k in left) / (sum(k.seconds for k in kernels) or 1)
    ops = listing(list(dict.fromkeys(kernel.op for kernel in left)))
    text = "{asked} left {share:.0%} of the kernels' time to {others}: {ops}."
    return [Note("provider_partial", text, asked=asked, share=share, others=others, ops=ops)]


def left_out(model: Model, calls: Sequence[Call]) -> list[str]:
    """Return the fetches that the calls do not make."""
    made, roots = {name for call in calls for name in call.fetches}, roots_of_one_run(model)
    return [name for name in roots["name"][roots["role"] == "fetch"].unique() if name not in made]


def left_out_notes(model: Model, calls: Sequence[Call]) -> list[str]:
    missing, text = left_out(model, calls), "Left out, as they fail or must not run: {fetches}."
    return [Note("left_out", text, fetches=listing(missing))] if missing else []
