"""LiteRT as a runtime. Only the child process imports its interpreter."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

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
    arrivals,
    piece_calls,
)
from graphlab.backends.running.child import RunError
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
from graphlab.backends.tflite.interpreter import (
    LIBRARY,
    by_key,
    invoke,
    make_room,
    open_interpreter,
    run,
)
from graphlab.backends.tflite.payload import TFLitePayload
from graphlab.backends.tflite.profiler import Operator, Profiler, timed_call
from graphlab.backends.tflite.saving import (
    PROFILED,
    operator_nodes,
    save_piece,
    save_to_profile,
    save_to_run,
)
from graphlab.backends.tflite.schema import items, text
from graphlab.backends.tflite.source import TFLiteSource
from graphlab.backends.tflite.values import type_of
from graphlab.core.columns import Mask
from graphlab.core.graph import MAIN, Tensor
from graphlab.core.model import Model
from graphlab.core.pieces import Piece
from graphlab.core.traits import Kind, Trait
from graphlab.core.types import Array, TensorType
from graphlab.core.walks import reach


class LiteRT(Runtime):
    library = LIBRARY

    def run(self, model: Model, calls: Sequence[Call]) -> list[Outputs]:
        return self._run(model, calls, is_watching=False)

    def watch(
        self, model: Model, calls: Sequence[Call], nodes: Mask, inlets: Sequence[Inlet]
    ) -> Observations:
        """Only the main graph's tensors can be read. They also tell which bodies ran."""
        graph, signatures = model.graph, other_signatures(self.first)
        names = {
            inlet: model.source.tensor_name(graph, inlet.source(graph))
            for inlet in inlets
            if graph.scope[inlet.node] == MAIN
        }
        telltales = _telltales(model) if nodes.any() else {}
        more = [*names.values(), *(name for some in telltales.values() for name in some)]
        calls = [
            call if call.signature in signatures else call._replace(fetches=[*call.fetches, *more])
            for call in calls
        ]
        results = self._run(model, calls, is_watching=True)

        entered, values = [], []
        for call, outputs in zip(calls, results, strict=True):
            is_main = call.signature not in signatures
            values.append(arrivals(outputs, names) if is_main else {})
            if is_main:
                entered += _entered(model, telltales, outputs)
            elif not any(isinstance(value, Failure) for value in outputs.values()):
                entered += model.root_table["id"][
                    model.root_table["source"] == call.signature
                ].tolist()
        return Observations(nodes & _bound_to_run(model, graph.mask(entered)), values)

    def run_piece(
        self, model: Model, piece: Piece, trials: Sequence[Sequence[Array]], *, whole: bool = False
    ) -> list[list[Value]]:
        path = self.settings.folder / "piece.tflite"
        inputs, outputs, calls = piece_calls(piece, trials)
        indices = dict(
            zip(inputs + outputs, save_piece(model, _payload(model), piece, path), strict=True)
        )
        results = self._in_child(run, path, indices, {}, calls, False, not whole)
        return [list(result.values()) for result in results]

    @staticmethod
    def constants_job(model: Model, piece: Piece, fetch: Call, path: Path) -> Job:
        indices = dict(
            zip(fetch.fetches, save_piece(model, _payload(model), piece, path), strict=True)
        )
        return Job(path.read_bytes(), run, (path, indices, {}, [fetch], False, False))

    def seed_attributes(self, model: Model, node: int, seed: int) -> Mapping[str, object] | None:
        if model.graph.op[node] not in ("RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL", "MULTINOMIAL"):
            return None
        given = model.attributes(node)
        return None if given.get("seed") or given.get("seed2") else {"seed": 1, "seed2": seed}

    def other_inputs(self, model: Model) -> dict[tuple[str, str], TensorType]:
        document, others = _payload(model).document, other_signatures(model)
        return {
            (text(signature.signatureKey), text(entry.name)): type_of(
                document.subgraphs[signature.subgraphIndex].tensors[entry.tensorIndex]
            )
            for signature in document.signatures
            if text(signature.signatureKey) in others
            for entry in items(signature.inputs)
        }

    def _run(self, model: Model, calls: Sequence[Call], *, is_watching: bool) -> list[Outputs]:
        payload, path = _payload(model), self.settings.folder / "model.tflite"
        if payload.document.external:
            raise RunError("some of its weights are in other files, which graphlab does not open")
        signatures = other_signatures(self.first)
        in_main = [call for call in calls if call.signature not in signatures]
        names = {name for call in in_main for name in (*call.feeds, *call.fetches)}
        indices = save_to_run(model, payload, path, names)
        optimizes = self.settings.optimizes and not is_watching
        return self._in_child(run, path, indices, signatures, calls, optimizes, is_watching)


def _payload(model: Model) -> TFLitePayload:
    assert isinstance(model.source, TFLiteSource)
    return model.source.payload


def _telltales(model: Model) -> dict[int, list[str]]:
    """Name, in the main graph, each branch's selector, and each loop's inputs and outputs."""
    graph, tensors = model.graph, {}
    choosers = graph.has(Trait.BRANCH | Trait.LOOP) & (graph.scope == MAIN)
    for node in np.flatnonzero(choosers).tolist():
        inputs = graph.inputs(node)
        outputs = [Tensor(node, port) for port in range(len(inputs))]
        tensors[node] = inputs[:1] if graph.node_has(node, Trait.BRANCH) else inputs + outputs
    return {
        node: [model.source.tensor_name(graph, tensor) for tensor in some]
        for node, some in tensors.items()
    }


def _entered(model: Model, telltales: dict[int, list[str]], outputs: Outputs) -> list[int]:
    """Return the bodies that one call is seen to have run. A loop that iterated changed a value."""
    graph, entered = model.graph, []
    for node, names in telltales.items():
        values, callees = [outputs[name] for name in names], graph.callees(node)
        if graph.node_has(node, Trait.BRANCH):
            if isinstance(values[0], np.ndarray):
                selector = model.source.selector(graph, node, values[0])
                entered += [row for key, row in callees.items() if key == selector]
            continue
        half = len(values) // 2
        if any(
            isinstance(first, np.ndarray) and not np.array_equal(first, last)
            for first, last in zip(values[:half], values[half:], strict=True)
        ):
            entered += callees.values()
    return entered


def _bound_to_run(model: Model, entered: Mask) -> Mask:
    """Select the bodies that were entered, and those that they or the main graph always call."""
    graph = model.graph
    calls = graph.calls[~graph.has(Trait.BRANCH | Trait.LOOP)[graph.calls.dst]]
    in_main = graph.scope[calls.dst] == MAIN
    nested = calls[~in_main]
    functions = reach(entered | graph.mask(calls.src[in_main]), graph.scope[nested.dst], nested.src)
    return graph.inside(functions)


def other_signatures(model: Model) -> dict[str, dict[str, str]]:
    """For each signature that is not the main graph's: the key of each output, by name."""
    roots = model.root_table[model.graph.of_kind(Kind.FUNCTION)[model.root_table["id"]]]
    return {
        str(signature): dict(zip(outputs["name"], outputs["key"], strict=True))
        for signature, outputs in roots.groupby("source")
    }


# Timing a TFLite model. Only the constructor runs in the parent.


class LiteRTProgram(Program):
    library = LiteRT.library

    def __init__(
        self, runtime: Runtime, model: Model, calls: Sequence[Call], engine: Engine, folder: Path
    ) -> None:
        payload, others = _payload(model), other_signatures(runtime.first)
        self.engine, self._path = engine, folder / "model.tflite"
        self._others = [call for call in calls if call.signature in others]
        # One invocation of the main graph computes all its outputs.
        self._main = next((call for call in calls if call.signature not in others), None)
        names = [] if self._main is None else self._main.feeds
        self._indices = save_to_run(model, payload, self._path, names)
        self._profiled = folder / "profiled.tflite"
        save_to_profile(model, payload, self._profiled)
        graph = model.graph
        self._subgraphs = [
            [Operator(n, graph.op[n], [t.node for t in graph.ports(n) if t]) for n in nodes]
            for nodes in operator_nodes(graph)
        ]

    @contextmanager
    def load(self) -> Iterator[Run]:
        engine = self.engine
        interpreter = open_interpreter(
            self._path, optimizes=engine.optimizes, threads=engine.threads
        )
        calls: list[Run] = []
        if self._main is not None:
            inputs = make_room(interpreter, self._indices, self._main)
            calls.append(partial(invoke, interpreter, inputs))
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
            helpers = ("Convert", "Pack LH", "Static Reshape", "Copy", "Transpose")
            self.plan = Plan([Kernel("", op, n, is_helper=op in helpers) for n, op in kernels], {})
        return list(runs)


def _invoke_signature(interpreter: Any, signature: str, inputs: dict[str, Array]) -> None:
    """The runner is not kept, since the main graph refuses to run while one exists."""
    interpreter.get_signature_runner(signature)(**inputs)
