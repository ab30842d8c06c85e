"""Running a TFLite file. This is the child's side."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from graphlab.backends.running.base import Call, Failure, Outputs, Value
from graphlab.backends.running.child import brief
from graphlab.backends.running.samples import condensed
from graphlab.core.types import Array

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
