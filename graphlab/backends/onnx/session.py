"""What the child process does with ONNX Runtime."""

import ctypes
import re
import secrets
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from graphlab.backends.running.base import Call, Failure, Outputs, Value
from graphlab.backends.running.child import brief
from graphlab.backends.running.samples import condensed
from graphlab.core.types import Array, bfloat16_bits, from_bfloat16_bits

LEVELS = ("basic", "extended", "layout", "all")
_FATAL_ONLY = 4
_BFLOAT16, _BFLOAT16_CODE = "tensor(bfloat16)", 16


def run(
    model: bytes, data_folder: Path | None, calls: Sequence[Call], optimizes: bool
) -> list[Outputs]:
    _reseed()
    session = _open(model, data_folder, "ORT_ENABLE_ALL" if optimizes else "ORT_DISABLE_ALL")
    return [_call(session, call) for call in calls]


def watch(
    model: bytes, data_folder: Path | None, calls: Sequence[Call], profile: Path | None
) -> tuple[list[Outputs], list[int]]:
    """Return condensed outputs and, given a place for a profile, the ids of the nodes that ran."""
    _reseed()
    session = _open(model, data_folder, "ORT_DISABLE_ALL", profile=profile)
    results = [
        {name: condensed(value) for name, value in _call(session, call).items()} for call in calls
    ]
    if profile is None:
        return results, []
    path = Path(session.end_profiling())
    rows = set(re.findall(rb'#(\d+)#[^"#]*_kernel_time', path.read_bytes()))
    path.unlink()
    return results, list(map(int, rows))


def _reseed() -> None:
    """Else a random op without a seed would look repeatable, and moving it like a fault."""
    import onnxruntime

    onnxruntime.set_seed(secrets.randbits(31))


def optimize(model: bytes, data_folder: Path | None, level: str, path: Path) -> None:
    """Write the optimized model. The weights that it leaves alone stay in `data_folder`."""
    _open(model, data_folder, f"ORT_ENABLE_{level.upper()}", path)


def _open(
    model: bytes,
    data_folder: Path | None,
    level: str,
    result: Path | None = None,
    profile: Path | None = None,
) -> Any:
    options = session_options(data_folder, level, result, profile)
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # CI shares its cores.
    options.use_deterministic_compute = True
    options.enable_cpu_mem_arena = False  # It doubles as it grows, and never shrinks.
    return open_session(model, options, ["CPUExecutionProvider"])


def session_options(
    data_folder: Path | None, level: str, result: Path | None, profile: Path | None
) -> Any:
    """`result` is where the optimized model goes, and `profile` starts the profile's name."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
    options.log_severity_level = _FATAL_ONLY
    if result is not None:
        options.optimized_model_filepath = str(result)
    if profile is not None:
        options.enable_profiling, options.profile_file_prefix = True, str(profile)
    if data_folder is not None:
        key = "session.model_external_initializers_file_folder_path"
        options.add_session_config_entry(key, str(data_folder))
    return options


def open_session(model: bytes, options: Any, providers: Sequence[Any]) -> Any:
    """It takes bytes, since from a path it would look for external data beside that."""
    import onnxruntime

    return onnxruntime.InferenceSession(
        model, options, providers=providers, enable_fallback=False, read_config_from_model=False
    )


def _call(session: Any, call: Call) -> Outputs:
    try:
        feeds = {name: as_feed(value) for name, value in call.feeds.items()}
        ends = (*session.get_inputs(), *session.get_outputs())
        if narrow := {end.name for end in ends if end.type == _BFLOAT16}:
            values = _run_with_bfloat16(session, call.fetches, feeds, narrow)
        else:
            values = session.run(list(call.fetches), feeds)
        return dict(zip(call.fetches, map(_plain, values), strict=True))
    except Exception as error:  # Its error classes share no other base.
        return dict.fromkeys(call.fetches, Failure(brief(error)))


def _run_with_bfloat16(
    session: Any, fetches: Sequence[str], feeds: Mapping[str, Array], narrow: Collection[str]
) -> list[Array]:
    from onnxruntime import OrtValue

    def packed(name: str) -> Any:
        if name not in narrow:
            return OrtValue.ortvalue_from_numpy(feeds[name])
        return OrtValue.ortvalue_from_numpy_with_onnx_type(bits[name], _BFLOAT16_CODE)

    def unpacked(value: Any) -> Array:
        if value.data_type() != _BFLOAT16:
            return np.asarray(value.numpy())
        data = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
        return from_bfloat16_bits(np.frombuffer(data, np.uint16)).reshape(value.shape())

    # The runtime borrows these arrays, so they must outlive the run.
    bits = {name: bfloat16_bits(value) for name, value in feeds.items() if name in narrow}
    results = session.run_with_ort_values(list(fetches), {name: packed(name) for name in feeds})
    return list(map(unpacked, results))


def as_feed(value: Array) -> Array:
    """ONNX Runtime would take the `repr` of bytes for their text."""
    if value.dtype != object:
        return value
    return np.array([item.decode() for item in value.flat], object).reshape(value.shape)


def _plain(value: Any) -> Value:
    """Turn sequences, maps and empty optionals into lists."""
    if isinstance(value, np.ndarray):
        return value
    if isinstance(value, dict):
        return [np.array(list(value)), np.array(list(value.values()))]
    if isinstance(value, list | None):
        return [_plain(item) for item in value or ()]
    raise TypeError(f"graphlab cannot compare a {type(value).__name__}")
