"""Preparing TFLite models for the child process."""

from collections.abc import Mapping, Sequence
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
    arrivals,
    piece_calls,
)
from graphlab.backends.running.child import Library, RunError
from graphlab.backends.tflite.pieces import save_piece
from graphlab.backends.tflite.runtime import interpreter
from graphlab.backends.tflite.saving import save_to_run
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
    library = Library("LiteRT", "ai_edge_litert.interpreter", "tflite")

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
        indices = dict(zip(inputs + outputs, save_piece(model, piece, path), strict=True))
        results = self._in_child(interpreter.run, path, indices, {}, calls, False, not whole)
        return [list(result.values()) for result in results]

    @staticmethod
    def constants_job(model: Model, piece: Piece, fetch: Call, path: Path) -> Job:
        indices = dict(zip(fetch.fetches, save_piece(model, piece, path), strict=True))
        return Job(path.read_bytes(), interpreter.run, (path, indices, {}, [fetch], False, False))

    def seed_attributes(self, model: Model, node: int, seed: int) -> Mapping[str, object] | None:
        if model.graph.op[node] not in ("RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL", "MULTINOMIAL"):
            return None
        given = model.attributes(node)
        return None if given.get("seed") or given.get("seed2") else {"seed": 1, "seed2": seed}

    def other_inputs(self, model: Model) -> dict[tuple[str, str], TensorType]:
        source, others = model.source, other_signatures(model)
        assert isinstance(source, TFLiteSource)
        return {
            (text(signature.signatureKey), text(entry.name)): type_of(
                source.document.subgraphs[signature.subgraphIndex].tensors[entry.tensorIndex]
            )
            for signature in source.document.signatures
            if text(signature.signatureKey) in others
            for entry in items(signature.inputs)
        }

    def _run(self, model: Model, calls: Sequence[Call], *, is_watching: bool) -> list[Outputs]:
        source, path = model.source, self.settings.folder / "model.tflite"
        assert isinstance(source, TFLiteSource)
        if source.document.external:
            raise RunError("some of its weights are in other files, which graphlab does not open")
        signatures = other_signatures(self.first)
        in_main = [call for call in calls if call.signature not in signatures]
        names = {name for call in in_main for name in (*call.feeds, *call.fetches)}
        indices = save_to_run(model, source.payload, source.original, path, names)
        optimizes = self.settings.optimizes and not is_watching
        return self._in_child(
            interpreter.run, path, indices, signatures, calls, optimizes, is_watching
        )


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
