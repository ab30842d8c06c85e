"""In the child process: choosing the values from which every model of a trace starts."""

import pickle
import zlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from graphlab.backends.running.base import Call, Failure
from graphlab.backends.tensorflow.runtime import session as sessions
from graphlab.core.types import Array

_NOISE = 0.05


def choose(
    path: Path,
    restore: Call | None,
    checkpoint: str | None,
    initializers: Sequence[str],
    local: Sequence[str],
    earlier: Path | None,
    seed: int,
    target: Path,
) -> bool:
    """Write a value for each variable that `restore` leaves unset. Return whether it worked.

    A value comes from the checkpoint's entry of that name, else the initializer, else the file
    that was chosen for an `earlier` model, else the seed.
    """
    import tensorflow as tf

    graph_def = sessions.read_graph(path)
    for node in sessions.all_nodes(graph_def):
        if "seed2" in node.attr and not node.attr["seed2"].i:
            node.attr["seed"].i, node.attr["seed2"].i = seed, zlib.crc32(node.name.encode()) + 1

    with sessions.open_session(graph_def) as session:
        runner = sessions.Runner(session)
        results = [] if restore is None else list(runner.call(restore).values())
        is_restored = bool(results) and not isinstance(results[0], Failure)
        unset = sessions.variables(session.graph)
        if is_restored:
            unset = _those(session, unset, initialized=False)
        values = _restored_as_copies(session, unset) if is_restored else {}
        values |= _stored(checkpoint, unset) if checkpoint else {}
        unset = [op for op in unset if op.name not in values]

        with suppress(tf.errors.OpError):  # What stays unset is made up below.
            session.run([session.graph.get_operation_by_name(n) for n in initializers if unset])
        made = _those(session, unset, initialized=True)
        initial = session.run({op.name: sessions.read_variable(op) for op in made})
        inherited = pickle.loads(earlier.read_bytes()) if earlier and earlier.exists() else {}
        for op in unset:
            generator = np.random.default_rng([seed, zlib.crc32(op.name.encode())])
            if op.name in local and op.name in initial:  # Freezing takes this very value.
                values[op.name] = initial[op.name]
            elif op.name not in initial and _holds(op, inherited.get(op.name)):
                values[op.name] = inherited[op.name]
            elif (value := _telling(op, initial.get(op.name), generator)) is not None:
                values[op.name] = value
    with target.open("wb") as file:
        pickle.dump(values, file, pickle.HIGHEST_PROTOCOL)
    return is_restored


def _those(session: Any, variables: list[Any], *, initialized: bool) -> list[Any]:
    import tensorflow as tf

    tests = [
        tf.raw_ops.VarIsInitializedOp(resource=op.outputs[0])
        if op.type == "VarHandleOp"
        else tf.raw_ops.IsVariableInitialized(ref=op.outputs[0])
        for op in variables
    ]
    answers = session.run(tests)
    return [op for op, answer in zip(variables, answers, strict=True) if answer == initialized]


def _restored_as_copies(session: Any, unset: list[Any]) -> dict[str, Array]:
    """In a tf.Module, a Keras 3 weight is restored into a variable that starts as its copy."""
    copies = {
        weight.name: assign.inputs[0].op
        for weight in unset
        for read in weight.outputs[0].consumers()
        if read.type == "ReadVariableOp"
        for assign in read.outputs[0].consumers()
        if assign.type == "AssignVariableOp" and assign.inputs[0].op.type == "VarHandleOp"
    }
    restored = {name: copy for name, copy in copies.items() if copy not in unset}
    return dict(session.run({name: sessions.read_variable(op) for name, op in restored.items()}))


def _stored(checkpoint: str, variables: list[Any]) -> dict[str, Array]:
    import tensorflow as tf

    reader = tf.train.load_checkpoint(checkpoint)
    return {op.name: reader.get_tensor(op.name) for op in variables if reader.has_tensor(op.name)}


def _holds(variable: Any, value: Any) -> bool:
    import tensorflow as tf

    if value is None:
        return False
    spec = tf.TensorSpec(variable.get_attr("shape"), variable.get_attr("dtype"))
    return bool(spec.is_compatible_with(tf.constant(value)))


def _telling(op: Any, initial: Any, generator: np.random.Generator) -> Any:
    """Return a first value that is not all zeros, which would hide the loss of a bias."""
    import tensorflow as tf

    dtype, shape = op.get_attr("dtype"), tf.TensorShape(op.get_attr("shape"))
    if initial is None:
        if not (dtype.is_numpy_compatible and shape.is_fully_defined()):
            return None
        initial = np.full(shape.as_list(), b"" if dtype == tf.string else 0, dtype.as_numpy_dtype)
    if dtype.is_floating and not np.any(initial):
        noise = generator.random(np.shape(initial), np.float32) * _NOISE
        return np.asarray(noise, dtype.as_numpy_dtype)
    return initial
