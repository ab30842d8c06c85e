"""Checking the options that `profile` and `benchmark` share."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

from graphlab.backends.onnx.runtime import OnnxRuntime
from graphlab.backends.onnx.runtime.program import available_providers, provider_name
from graphlab.backends.running.child import MAX_SECONDS, call
from graphlab.backends.running.program import Engine
from graphlab.core.model import Model
from graphlab.support.arguments import whole_number
from graphlab.support.errors import UsageError, did_you_mean, listing

_MOST_THREADS = 1024
_ANSWER_SECONDS = 60


def duration(option: str, value: Any) -> float:
    if not (isinstance(value, Real) and 0.001 <= float(value) <= MAX_SECONDS):
        raise UsageError(f"{option} takes a number from 0.001 to {MAX_SECONDS:,}, not {value!r}.")
    return float(value)


def engine_for(models: Sequence[Model], optimizes: bool, threads: int, providers: Any) -> Engine:
    if whole_number("threads", threads) > _MOST_THREADS:
        raise UsageError(f"threads takes at most {_MOST_THREADS:,}, not {threads:,}.")
    if providers is None:
        return Engine(bool(optimizes), int(threads))
    listed = [providers] if isinstance(providers, str) else providers
    if not (isinstance(listed, list | tuple) and listed):
        raise UsageError(
            f"providers takes a list such as ['CPUExecutionProvider'], not {providers!r:.100}."
        )
    if all(model.format != "onnx" for model in models):
        raise UsageError(f"providers is for ONNX models, and this one is {models[0].format}.")
    OnnxRuntime.library.require("Choosing providers")
    available = call(OnnxRuntime.library, _ANSWER_SECONDS, available_providers)
    for name in map(provider_name, listed):
        if name not in available:
            raise UsageError(
                f"This ONNX Runtime has no provider {name!r:.100}.{did_you_mean(name, available)} "
                f"It has: {listing(available)}."
            )
    is_default = list(listed) == ["CPUExecutionProvider"]
    return Engine(bool(optimizes), int(threads), None if is_default else tuple(listed))
