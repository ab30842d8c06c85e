"""Computing constant tensors with the format's own runtime."""

import hashlib
import math
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from graphlab.backends.running import RUNTIMES
from graphlab.backends.running.base import Call, Failure, Outputs, Value, piece_calls
from graphlab.backends.running.child import RunError, call
from graphlab.backends.running.memory import within_memory
from graphlab.core.graph import MAIN, Tensor
from graphlab.core.model import Model
from graphlab.core.pieces import Piece
from graphlab.core.source import Source
from graphlab.core.walks import reach

_MOST_CALLS = 40  # To find the tensors that the runtime cannot compute, by halving.
# By loaded file, and then by job and limits. A preset asks again in each of its rounds.
_failures: WeakKeyDictionary[Source, dict[tuple[bytes, float, int], Failure]] = WeakKeyDictionary()


class _Job(NamedTuple):
    content: bytes
    function: Callable[..., list[Outputs]]
    arguments: tuple[object, ...]


def evaluate(
    model: Model, tensors: Sequence[Tensor], timeout: float, most_bytes: int
) -> list[Value]:
    """Return an array or a `Failure` for each tensor. All that they read must be constant.

    If the call fails, the search for the tensors at fault gets another `timeout` in all.
    """
    values: dict[Tensor, Value] = {}
    pending, calls, deadline = [list(tensors)], 0, math.inf
    while pending and time.monotonic() < deadline:
        some = pending.pop()
        calls += 1
        try:
            found = _evaluate_together(model, some, timeout, most_bytes)
        except _TimeLimitError as error:
            found, calls = [Failure(str(error))] * len(some), _MOST_CALLS
        deadline = min(deadline, time.monotonic() + timeout)
        values.update(zip(some, found, strict=True))
        failed = [tensor for tensor in some if isinstance(values[tensor], Failure)]
        if len(failed) == len(some) > 1 and calls < _MOST_CALLS:
            pending += [failed[: len(failed) // 2], failed[len(failed) // 2 :]]
    return [values[tensor] for tensor in tensors]


class _TimeLimitError(Exception):
    pass


def _evaluate_together(
    model: Model, tensors: list[Tensor], timeout: float, most_bytes: int
) -> list[Value]:
    graph = model.graph
    data = graph.edges[graph.edges.data]
    nodes = reach(graph.mask([tensor.node for tensor in tensors]), data.dst, data.src)
    piece = Piece(MAIN, nodes, np.zeros_like(nodes), [], tensors)
    _, names, calls = piece_calls(piece, [[]])
    with tempfile.TemporaryDirectory(prefix="graphlab-") as folder:
        job = _JOBS[model.format](model, piece, calls[0], Path(folder, "piece"))
        key = hashlib.sha256(job.content).digest(), timeout, most_bytes
        failures = _failures.setdefault(model.source, {})
        if key not in failures:
            library = RUNTIMES[model.format].library
            try:
                [outputs] = call(
                    library, timeout, within_memory, most_bytes, job.function, *job.arguments
                )
                return [outputs[name] for name in names]
            except RunError as error:
                failures[key] = Failure(str(error))
    if "time limit" in failures[key].message:
        raise _TimeLimitError(failures[key].message)
    return [failures[key]] * len(tensors)


def _tensorflow(model: Model, piece: Piece, fetch: Call, path: Path) -> _Job:
    from graphlab.backends.tensorflow.runtime import pieces, session

    content = pieces.piece_graph(model, piece, [], fetch.fetches, b"")
    path.write_bytes(content)
    return _Job(content, session.run, (path, None, [], [fetch], False))


def _tflite(model: Model, piece: Piece, fetch: Call, path: Path) -> _Job:
    from graphlab.backends.tflite.pieces import save_piece
    from graphlab.backends.tflite.runtime import interpreter

    indices = dict(zip(fetch.fetches, save_piece(model, piece, path), strict=True))
    return _Job(path.read_bytes(), interpreter.run, (path, indices, {}, [fetch], 0, False, False))


def _onnx(model: Model, piece: Piece, fetch: Call, path: Path) -> _Job:
    from graphlab.backends.onnx.pieces import export_piece
    from graphlab.backends.onnx.runtime import session

    content, data_folder = export_piece(model, piece, {}, fetch.fetches)
    return _Job(content, session.run, (content, data_folder, [fetch], False))


_JOBS = {"tensorflow": _tensorflow, "tflite": _tflite, "onnx": _onnx}
