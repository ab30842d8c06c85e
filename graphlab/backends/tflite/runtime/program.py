"""Timing a TFLite model. Only the constructor runs in the parent."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from graphlab.backends.running.base import Call, Runtime
from graphlab.backends.running.program import (
    WARM_UP_RUNS,
    Engine,
    Kernel,
    Plan,
    Program,
    Recording,
    Run,
    profiled_runs,
)
from graphlab.backends.tflite.runtime.events import Operator, timed_call
from graphlab.backends.tflite.runtime.profiler import Profiler
from graphlab.backends.tflite.runtime.runtime import LiteRT, by_key, other_signatures
from graphlab.backends.tflite.saving import PROFILED, operator_nodes, save_to_profile, save_to_run
from graphlab.backends.tflite.source import TFLiteSource
from graphlab.core.model import Model
from graphlab.core.types import Array


class LiteRTProgram(Program):
    library = LiteRT.library

    def __init__(
        self, runtime: Runtime, model: Model, calls: Sequence[Call], engine: Engine, folder: Path
    ) -> None:
        source, others = model.source, other_signatures(runtime.first)
        assert isinstance(source, TFLiteSource)
        self.engine, self._path = engine, folder / "model.tflite"
        self._others = [call for call in calls if call.signature in others]
        # One invocation of the main graph computes all its outputs.
        self._main = next((call for call in calls if call.signature not in others), None)
        names = [] if self._main is None else self._main.feeds
        self._indices = save_to_run(model, source.payload, source.original, self._path, names)
        self._profiled = folder / "profiled.tflite"
        save_to_profile(model, source.payload, source.original, self._profiled)
        graph = model.graph
        self._subgraphs = [
            [Operator(n, graph.op[n], [t.node for t in graph.ports(n) if t]) for n in nodes]
            for nodes in operator_nodes(graph)
        ]

    @contextmanager
    def load(self) -> Iterator[Run]:
        interpreter = self._open()
        calls: list[Run] = []
        if self._main is not None:
            feeds = {self._indices[name]: value for name, value in self._main.feeds.items()}
            inputs = {}
            for detail in interpreter.get_input_details():
                value = inputs[detail["index"]] = feeds[detail["index"]]
                if value.shape != tuple(detail["shape"]):
                    interpreter.resize_tensor_input(
                        detail["index"], np.array(value.shape, np.int32)
                    )
            interpreter.allocate_tensors()
            calls.append(partial(_invoke, interpreter, inputs))
        for call in self._others:
            calls.append(partial(_invoke_signature, interpreter, call.signature, by_key(call)))
        yield lambda: [call() for call in calls]

    def record(self) -> list[Recording]:
        with Profiler() as profiler:
            profiler.open(self._profiled, self.engine)
            calls = []
            if self._main is not None:
                feeds = {str(self._indices[name]): v for name, v in self._main.feeds.items()}
                calls.append(profiler.bind(PROFILED, feeds))
            calls += [profiler.bind(call.signature, by_key(call)) for call in self._others]
            for call in calls * WARM_UP_RUNS:
                call()
            events = [[call() for call in calls] for _ in profiled_runs()]
        runs = [[timed_call(some, self._subgraphs) for some in run] for run in events]
        kernels = dict.fromkeys((span.node, span.op) for call in runs[0] for span in call.spans)
        if all(node is not None for node, _ in kernels):
            helpers = ("Convert", "Pack LH")
            self.plan = Plan([Kernel("", op, n, is_helper=op in helpers) for n, op in kernels], {})
        return list(runs)

    def _open(self) -> Any:
        from ai_edge_litert.interpreter import Interpreter, OpResolverType

        plain = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        return Interpreter(
            model_path=str(self._path),
            experimental_op_resolver_type=OpResolverType.AUTO if self.engine.optimizes else plain,
            num_threads=self.engine.threads,
        )


def _invoke(interpreter: Any, inputs: dict[int, Array]) -> None:
    """A run may overwrite its inputs, so they are set each time."""
    for index, value in inputs.items():
        interpreter.set_tensor(index, value)
    interpreter.invoke()


def _invoke_signature(interpreter: Any, signature: str, inputs: dict[str, Array]) -> None:
    """The runner is not kept, since the main graph refuses to run while one exists."""
    interpreter.get_signature_runner(signature)(**inputs)
