"""Running TFLite models: preparing them here, and LiteRT's interpreter in the child process."""

from collections.abc import Mapping, Sequence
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
from graphlab.backends.running.child import Library, RunError, brief
from graphlab.backends.running.samples import condensed
from graphlab.backends.tflite.pieces import save_piece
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

_REFUSALS = (RuntimeError, ValueError)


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
        results = self._in_child(run, path, indices, {}, calls, False, not whole)
        return [list(result.values()) for result in results]

    @staticmethod
    def constants_job(model: Model, piece: Piece, fetch: Call, path: Path) -> Job:
        indices = dict(zip(fetch.fetches, save_piece(model, piece, path), strict=True))
        return Job(path.read_bytes(), run, (path, indices, {}, [fetch], False, False))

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
        return self._in_child(run, path, indices, signatures, calls, optimizes, is_watching)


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


# Running a TFLite file. This is the child's side.


def run(
    path: Path,
    indices: Mapping[str, int],
    signatures: Mapping[str, Mapping[str, str]],
    calls: Sequence[Call],
    optimizes: bool,
    condenses: bool,
) -> list[Outputs]:
    """Make all calls on one interpreter, so that each sees the state that the last one left.

    `indices` locates the main graph's tensors. `signatures` has the output keys of the others.
    """
    interpreter = _open(path, keep_tensors=False, optimizes=optimizes)
    boundary = interpreter.get_input_details() + interpreter.get_output_details()
    if set(indices.values()) - {detail["index"] for detail in boundary}:
        interpreter = _open(path, keep_tensors=True)  # Else later tensors reuse their memory.

    results, has_run = [], False
    for call in calls:
        try:
            if (keys := signatures.get(call.signature)) is None:
                outputs = _call_main(interpreter, indices, call)
            else:
                outputs = _call_signature(interpreter, keys, call)
            has_run = True
        except _REFUSALS as error:
            outputs = dict.fromkeys(call.fetches, Failure(brief(error)))
        results.append({n: condensed(v) for n, v in outputs.items()} if condenses else outputs)
    if not has_run:  # If this raises too, as for a custom op, the inputs are not to blame.
        _open(path, keep_tensors=False).allocate_tensors()
    return results


def _open(path: Path, *, keep_tensors: bool, optimizes: bool = False) -> Any:
    """The default delegate is what optimizes: it fuses operators, and so rounds differently."""
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    plain = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    return Interpreter(
        model_path=str(path),
        experimental_op_resolver_type=OpResolverType.AUTO if optimizes else plain,
        experimental_preserve_all_tensors=keep_tensors,
    )


def _call_main(interpreter: Any, indices: Mapping[str, int], call: Call) -> Outputs:
    given = {indices[name]: value for name, value in call.feeds.items()}
    values = {}
    for detail in interpreter.get_input_details():
        if (index := detail["index"]) not in given:
            raise ValueError(f"there is no value for the input {detail['name']!r}")
        values[index] = given[index]
        if values[index].shape != tuple(detail["shape"]):
            interpreter.resize_tensor_input(index, np.array(values[index].shape, np.int32))
    interpreter.allocate_tensors()  # It does nothing, and keeps the state, unless a size changed.
    for index, value in values.items():
        interpreter.set_tensor(index, value)
    interpreter.invoke()
    return {name: _read(interpreter, indices[name]) for name in call.fetches}


def _read(interpreter: Any, index: int) -> Value:
    try:
        return np.asarray(interpreter.get_tensor(index))
    except _REFUSALS as error:  # A resource or a variant has no value in Python.
        return Failure(brief(error))


def _call_signature(interpreter: Any, keys: Mapping[str, str], call: Call) -> Outputs:
    outputs = interpreter.get_signature_runner(call.signature)(**by_key(call))
    return {
        name: np.asarray(outputs[keys[name]]) if keys[name] in outputs else None
        for name in call.fetches
        if name in keys
    }


def by_key(call: Call) -> dict[str, Array]:
    """Return the feeds of a call to a signature that is not the main graph's."""
    start = f"{call.signature}/"
    return {n.removeprefix(start): value for n, value in call.feeds.items() if n.startswith(start)}
