"""What the child process does with LiteRT's interpreter."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from graphlab.backends.running.base import (
    Call,
    Failure,
    Outputs,
    Value,
)
from graphlab.backends.running.child import Library, brief
from graphlab.backends.running.samples import condensed
from graphlab.core.types import Array

LIBRARY = Library("LiteRT", "ai_edge_litert.interpreter", "tflite")
_REFUSALS = (RuntimeError, ValueError)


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
    interpreter = open_interpreter(path, optimizes=optimizes)
    boundary = interpreter.get_input_details() + interpreter.get_output_details()
    if set(indices.values()) - {detail["index"] for detail in boundary}:
        interpreter = open_interpreter(
            path, keep_tensors=True
        )  # Else later tensors reuse their memory.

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
        open_interpreter(path).allocate_tensors()
    return results


def open_interpreter(
    path: Path, *, keep_tensors: bool = False, optimizes: bool = False, threads: int | None = None
) -> Any:
    """The default delegate is what optimizes: it fuses operators, and so rounds differently."""
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    plain = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    return Interpreter(
        model_path=str(path),
        experimental_op_resolver_type=OpResolverType.AUTO if optimizes else plain,
        experimental_preserve_all_tensors=keep_tensors,
        num_threads=threads,
    )


def _call_main(interpreter: Any, indices: Mapping[str, int], call: Call) -> Outputs:
    invoke(interpreter, make_room(interpreter, indices, call))
    return {name: _read(interpreter, indices[name]) for name in call.fetches}


def make_room(interpreter: Any, indices: Mapping[str, int], call: Call) -> dict[int, Array]:
    """Size the main graph for a call, and return the values of its inputs by index."""
    given = {indices[name]: value for name, value in call.feeds.items()}
    values = {}
    for detail in interpreter.get_input_details():
        if (index := detail["index"]) not in given:
            raise ValueError(f"there is no value for the input {detail['name']!r}")
        values[index] = given[index]
        if values[index].shape != tuple(detail["shape"]):
            interpreter.resize_tensor_input(index, np.array(values[index].shape, np.int32))
    interpreter.allocate_tensors()  # It does nothing, and keeps the state, unless a size changed.
    return values


def invoke(interpreter: Any, inputs: Mapping[int, Array]) -> None:
    """A run may overwrite its inputs, so they are set each time."""
    for index, value in inputs.items():
        interpreter.set_tensor(index, value)
    interpreter.invoke()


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


def prepare(path: Path, inputs: Mapping[int, Sequence[int]]) -> dict[int, tuple[int, ...]]:
    """Return shapes by tensor index, for the tensors whose size does not depend on the data."""
    interpreter = open_interpreter(path)
    for index, shape in inputs.items():
        interpreter.resize_tensor_input(index, np.array(shape, np.int32))
    interpreter.allocate_tensors()
    shapes = {}
    for detail in interpreter.get_tensor_details():
        with suppress(ValueError):  # The others get no memory until they are computed.
            if isinstance(view := interpreter.tensor(detail["index"])(), np.ndarray):
                shapes[detail["index"]] = view.shape
    return shapes
