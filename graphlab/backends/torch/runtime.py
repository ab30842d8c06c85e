"""PyTorch as a runtime. Only the child process imports it."""

import json
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from graphlab.backends.format import Job
from graphlab.backends.running.base import (
    Call,
    Failure,
    Inlet,
    Observations,
    Outputs,
    Runtime,
    Value,
    piece_calls,
)
from graphlab.backends.running.child import Library, RunError
from graphlab.backends.running.program import (
    WARM_UP_RUNS,
    Engine,
    Program,
    Recording,
    Run,
    TimedCall,
    profiled_runs,
)
from graphlab.backends.torch import session
from graphlab.backends.torch.saving import package_to_run
from graphlab.backends.torch.source import TorchSource
from graphlab.backends.torch.values import SCALARS
from graphlab.backends.torch.writer import ProgramInterface
from graphlab.core.columns import Mask
from graphlab.core.graph import MAIN, Tensor
from graphlab.core.model import Model
from graphlab.core.pieces import Piece
from graphlab.core.traits import Kind
from graphlab.core.types import Array
from graphlab.core.walks import fan_in


class PyTorch(Runtime):
    """It runs a program eagerly, as `torch.export.load(path).module()` does."""

    library = Library("PyTorch", "torch.export.pt2_archive", "torch")
    uses_gpus = True

    def run(self, model: Model, calls: Sequence[Call]) -> list[Outputs]:
        refusals = [refusal(model, call) for call in calls]
        taken = [call for call, why in zip(calls, refusals, strict=True) if why is None]
        results: Iterator[Outputs] = iter([])
        if taken:
            with self._scratch_file() as path:
                staged = stage(model, taken, self.settings.device, path)
                results = iter(self._in_child(session.run, staged, taken, self.settings.seed))
        return [
            next(results) if why is None else dict.fromkeys(call.fetches, Failure(why))
            for call, why in zip(calls, refusals, strict=True)
        ]

    def watch(
        self, model: Model, calls: Sequence[Call], nodes: Mask, inlets: Sequence[Inlet]
    ) -> Observations:
        graph = model.graph
        sources = {inlet: inlet.source(graph) for inlet in inlets}
        with self._scratch_file() as path:
            staged = stage(model, calls, self.settings.device, path)
            ran, seen = self._in_child(session.watch, staged, calls, self.settings.seed, sources)
        # Rows that are no ops, and ops without outputs, run with their body.
        return Observations(nodes & np.isin(graph.scope, [MAIN, *graph.scope[[*ran]]]), seen)

    def run_piece(
        self, model: Model, piece: Piece, trials: Sequence[Sequence[Array]], *, whole: bool = False
    ) -> list[list[Value]]:
        inputs, outputs, calls = piece_calls(piece, trials)
        with self._scratch_file() as path:
            staged, _ = _stage_piece(model, piece, inputs, outputs, self.settings.device, path)
            return self._in_child(session.run_piece, staged, calls, self.settings.seed, whole)

    def example_sizes(self, model: Model) -> Mapping[str, int]:
        return _source(model).sizes.example

    @staticmethod
    def constants_job(model: Model, piece: Piece, fetch: Call, path: Path) -> Job:
        staged, content = _stage_piece(model, piece, [], fetch.fetches, "cpu", path)
        return Job(content, session.run, (staged, [fetch], 0))

    @contextmanager
    def _scratch_file(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(dir=self.settings.folder) as folder:
            yield Path(folder, "model")


def _source(model: Model) -> TorchSource:
    assert isinstance(model.source, TorchSource)
    return model.source


def refusal(model: Model, call: Call) -> str | None:
    """The staged program has no guards, so they are checked here."""
    source = _source(model)
    shapes = {name: value.shape for name, value in call.feeds.items()}
    return source.sizes.refusal(source.given_shapes(model.graph) | shapes)


def stage(model: Model, calls: Sequence[Call], device: str, path: Path) -> session.Staged:
    """Write all that the calls' fetches need, with those for outputs."""
    graph, source = model.graph, model.source
    roots = model.tensors_in("fetch")
    names = [*dict.fromkeys(name for call in calls for name in call.fetches)]
    outputs = [roots.get(name) or source.find_tensor(graph, name) for name in names]
    nodes = fan_in(graph, model.with_pinned(graph.mask([tensor.node for tensor in outputs])))
    inputs = np.flatnonzero(nodes & graph.of_kind(Kind.INPUT))
    piece = Piece(
        MAIN, nodes & (graph.scope == MAIN), nodes, [*map(Tensor, inputs.tolist())], outputs
    )
    return _stage_piece(model, piece, graph.names_of(inputs), names, device, path)[0]


def _stage_piece(
    model: Model,
    piece: Piece,
    inputs: Sequence[str],
    outputs: Sequence[str],
    device: str,
    path: Path,
) -> tuple[session.Staged, bytes]:
    """Also returns bytes that are equal for pieces that compute the same."""
    source, graph = _source(model), model.graph
    interface = ProgramInterface(piece.nodes, piece.inputs, piece.outputs)
    package = package_to_run(source, model, interface, device)
    for name, weight in package.weights.items():
        if weight.type.elements and not weight.stored_bytes:  # PyTorch would take zeros.
            raise RunError(f"the file has no values for {name!r}, as on the meta device")
    package.write(path := path.with_suffix(source.suffix))
    dtypes: dict[str, str | None] = {}
    for name, tensor in zip(inputs, piece.inputs, strict=True):
        stored = source.stored_value(graph, tensor)
        is_number = stored is not None and stored.kind in SCALARS
        dtypes[name] = None if is_number else model.types(tensor).dtype or "float32"
    content = json.dumps([package.program, [*map(hash, package.weights.values())]]).encode()
    return session.Staged(path, device, dtypes, outputs), content


class TorchProgram(Program):
    """Timing a program. Only the constructor runs in the parent."""

    def __init__(
        self, runtime: Runtime, model: Model, calls: Sequence[Call], engine: Engine, folder: Path
    ) -> None:
        if why := next(filter(None, (refusal(model, call) for call in calls)), None):
            raise RunError(why)
        self.library, self.engine, self._calls = runtime.library, engine, calls
        self._staged = stage(model, calls, runtime.settings.device, folder / "model")
        rows = np.flatnonzero(model.graph.ops).tolist()
        self._ops: Mapping[int, str] = {row: model.graph.op[row] for row in rows}

    @contextmanager
    def load(self) -> Iterator[Run]:
        with self._session() as loaded:
            given = [loaded.inputs(call.feeds) for call in self._calls]
            yield lambda: [loaded.run(inputs) for inputs in given]

    def record(self) -> list[Recording]:
        with self._session() as loaded:
            spans = loaded.record_spans(self._ops)

            def timed(call: Call) -> TimedCall:
                inputs = loaded.inputs(call.feeds)
                spans.clear()
                start = time.perf_counter()
                loaded.run(inputs)
                return TimedCall(start, time.perf_counter(), [*spans])

            for call in [*self._calls] * WARM_UP_RUNS:
                timed(call)
            return [[*map(timed, self._calls)] for _ in profiled_runs()]

    @contextmanager
    def _session(self) -> Iterator[session.LoadedProgram]:
        import torch

        threads = torch.get_num_threads()
        torch.set_num_threads(self.engine.threads)
        try:
            yield session.LoadedProgram(self._staged)
        finally:
            torch.set_num_threads(threads)
