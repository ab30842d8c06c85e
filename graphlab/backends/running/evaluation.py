"""Computing constant tensors with the format's own runtime."""

import hashlib
import math
import tempfile
import time
from collections.abc import Sequence
from copy import copy
from pathlib import Path
from weakref import WeakKeyDictionary

import numpy as np

from graphlab.backends.registry import format_of
from graphlab.backends.running.base import Failure, Value, piece_calls
from graphlab.backends.running.child import RunError, TimeLimitError, call
from graphlab.core.graph import MAIN, Tensor
from graphlab.core.model import Model
from graphlab.core.pieces import Piece
from graphlab.core.source import Source
from graphlab.core.walks import reach
from graphlab.support.errors import FormatError
from graphlab.support.notes import remark_of

_MOST_CALLS = 40  # To find the tensors that the runtime cannot compute, by halving.
# By loaded file, and then by job and limits. A preset asks again in each of its rounds.
_failures: WeakKeyDictionary[Source, dict[tuple[bytes, float, int], RunError]] = WeakKeyDictionary()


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
        except (RunError, FormatError) as error:  # The second: a weight's file is gone, or changed.
            found = [Failure(remark_of(error))] * len(some)
            calls = _MOST_CALLS if isinstance(error, TimeLimitError) else calls
        deadline = min(deadline, time.monotonic() + timeout)
        values.update(zip(some, found, strict=True))
        failed = [tensor for tensor in some if isinstance(values[tensor], Failure)]
        if len(failed) == len(some) > 1 and calls < _MOST_CALLS:
            pending += [failed[: len(failed) // 2], failed[len(failed) // 2 :]]
    return [values[tensor] for tensor in tensors]


def _evaluate_together(
    model: Model, tensors: list[Tensor], timeout: float, most_bytes: int
) -> list[Value]:
    graph = model.graph
    data = graph.edges[graph.edges.data]
    nodes = reach(graph.mask([tensor.node for tensor in tensors]), data.dst, data.src)
    piece = Piece(MAIN, nodes, np.zeros_like(nodes), [], tensors)
    file_format = format_of(model)
    _, names, calls = piece_calls(piece, [[]])
    with tempfile.TemporaryDirectory(prefix="graphlab-") as folder:
        job = file_format.constants_job(model, piece, calls[0], Path(folder, "piece"))
        key = hashlib.sha256(job.content).digest(), timeout, most_bytes
        failures = _failures.setdefault(model.source, {})
        if key in failures:
            raise copy(failures[key])
        library = file_format.runtime.library
        try:
            [outputs] = call(library, timeout, job.function, *job.arguments, most_bytes=most_bytes)
        except RunError as error:
            failures[key] = copy(error)  # Without its traceback, which holds the model.
            raise
    return [outputs[name] for name in names]
