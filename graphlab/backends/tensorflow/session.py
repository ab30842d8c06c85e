"""In the child process: running a GraphDef in a session."""

import pickle
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from graphlab.backends.running.base import Call, Failure, Outputs, Value
from graphlab.backends.running.child import Library, brief
from graphlab.backends.running.samples import drift
from graphlab.core.types import Array

LIBRARY = Library("TensorFlow", "tensorflow", "tensorflow")
VARIABLE_OPS = ("Variable", "VariableV2", "VarHandleOp")
TABLE_OPS = (
    *("HashTable", "HashTableV2"),
    *("MutableHashTable", "MutableHashTableOfTensors", "MutableDenseHashTable"),
    *("MutableHashTableV2", "MutableHashTableOfTensorsV2", "MutableDenseHashTableV2"),
)
DATASET_ELEMENTS = 200
_MOST_SINGLE_RUNS = 200
_NOISE = 0.05


def run(
    path: Path, values: Path | None, setup: Sequence[Call], calls: Sequence[Call], optimizes: bool
) -> list[Outputs]:
    with started(
        read_graph(path, optimizes=optimizes), values, setup, optimizes=optimizes
    ) as runner:
        return [runner.call(call) for call in calls]


@contextmanager
def started(
    graph_def: Any, values: Path | None, setup: Sequence[Call], *, optimizes: bool = False
) -> Iterator["Runner"]:
    """Open a session, give the variables their values, and make the calls that a loader would."""
    with open_session(graph_def, optimizes=optimizes) as session:
        if values is not None and values.exists():
            assign(session, pickle.loads(values.read_bytes()))
        runner = Runner(session)
        failures = [
            f". Before that, {name!r} failed: {value.message}"
            for call in setup
            for name, value in runner.call(call).items()
            if isinstance(value, Failure)
        ]
        runner.postscript = "".join(failures[:1])
        yield runner


def infer_shapes(path: Path, names: Sequence[str]) -> list[tuple[int | None, ...] | None]:
    with open_session(read_graph(path)) as session:
        shapes = [graph_element(session.graph, name).shape for name in names]
    return [None if shape.rank is None else tuple(shape.as_list()) for shape in shapes]


def read_graph(path: Path, *, optimizes: bool = False) -> Any:
    """Parse a GraphDef, and make it one that a single CPU runs as it is written."""
    import tensorflow as tf

    graph_def = tf.compat.v1.GraphDef.FromString(path.read_bytes())
    config = session_config(optimizes).SerializeToString()
    for node in all_nodes(graph_def):
        node.device = ""
        if node.op.startswith("FusedBatchNormGrad"):  # TensorFlow 1 stated other spare outputs.
            node.attr.pop("_output_shapes", None)
        if node.op.endswith("PartitionedCall"):  # A call optimizes its body by its own options.
            node.attr["config_proto"].s = config
            node.attr.pop("config", None)
    for node in graph_def.node:
        if node.op == "_Retval":  # The end of a serialized dataset.
            node.op = "Identity"
            node.attr.pop("index", None)
    return graph_def


def all_nodes(graph_def: Any) -> Iterator[Any]:
    return chain(graph_def.node, *(function.node_def for function in graph_def.library.function))


def open_session(graph_def: Any, *, optimizes: bool = False) -> Any:
    import tensorflow as tf

    with tf.Graph().as_default() as graph:
        tf.import_graph_def(graph_def, name="")
    return tf.compat.v1.Session(graph=graph, config=session_config(optimizes))


def session_config(optimizes: bool) -> Any:
    import tensorflow as tf

    config = tf.compat.v1.ConfigProto(allow_soft_placement=True)
    if not optimizes:
        config.graph_options.rewrite_options.disable_meta_optimizer = True
        config.graph_options.optimizer_options.opt_level = tf.compat.v1.OptimizerOptions.L0
    return config


def variables(graph: Any) -> list[Any]:
    return [op for op in graph.get_operations() if op.type in VARIABLE_OPS]


def read_variable(op: Any) -> Any:
    import tensorflow as tf

    if op.type != "VarHandleOp":
        return op.outputs[0]
    return tf.raw_ops.ReadVariableOp(resource=op.outputs[0], dtype=op.get_attr("dtype"))


def _read_table(op: Any) -> Any:
    import tensorflow as tf

    export = (
        tf.raw_ops.LookupTableExportV2 if op.type.endswith("V2") else tf.raw_ops.LookupTableExport
    )
    dtypes = {"Tkeys": op.get_attr("key_dtype"), "Tvalues": op.get_attr("value_dtype")}
    return list(export(table_handle=op.outputs[0], **dtypes))


def _array(value: Any) -> Value:
    return (
        None if value is None else np.asarray(value, object if isinstance(value, bytes) else None)
    )


def assign(session: Any, values: Mapping[str, Array]) -> None:
    import tensorflow as tf

    feeds, assignments = {}, []
    for op in variables(session.graph):
        if op.name in values:
            value = tf.compat.v1.placeholder(op.get_attr("dtype"))
            feeds[value] = values[op.name]
            if op.type == "VarHandleOp":
                assignments.append(tf.raw_ops.AssignVariableOp(resource=op.outputs[0], value=value))
            else:
                assign = tf.raw_ops.Assign(ref=op.outputs[0], value=value, validate_shape=False)
                assignments.append(assign.op)
    session.run(assignments, feeds)


def graph_element(graph: Any, name: str) -> Any:
    """Return the tensor of this name, or the op if it has no output."""
    found = graph.as_graph_element(name)
    return found.outputs[0] if getattr(found, "outputs", None) else found


class Runner:
    def __init__(self, session: Any) -> None:
        self._session = session
        self._reads: dict[str, Any] = {}
        self._last_state: Outputs = {}
        self.postscript = ""  # For the message of each failure.
        self.on_attempt: Callable[[bool], None] = lambda succeeded: None

    def call(self, call: Call) -> Outputs:
        """Fetch everything at once. If that fails, find out which fetches are to blame."""
        try:
            outputs = (
                self._state(call.fetches)
                if call.reads_state
                else self._run(call.feeds, call.fetches)
            )
        except Exception as error:
            self.on_attempt(False)
            outputs = dict.fromkeys(call.fetches, Failure(brief(error) + self.postscript))
            for name in call.fetches[:_MOST_SINGLE_RUNS] if len(call.fetches) > 1 else ():
                outputs |= self.call(call._replace(fetches=[name]))
        else:
            self.on_attempt(True)
        return outputs

    def _state(self, names: Sequence[str]) -> Outputs:
        """Return what happened to variables and tables since they were last read."""
        ops = map(self._session.graph.get_operation_by_name, names)
        outputs: Outputs = {}
        for name, found in self._session.run({op.name: self._read(op) for op in ops}).items():
            keys, value = found if isinstance(found, list) else (None, _array(found))
            if keys is not None:  # A table lists its entries in no set order.
                order = sorted(range(len(keys)), key=keys.tolist().__getitem__)
                keys, value = keys[order], value[order]
            change = drift(value, self._last_state.get(name))
            outputs[name] = change if keys is None else [keys, change]
            self._last_state[name] = value.copy()  # It may share the variable's own buffer.
        return outputs

    def _read(self, op: Any) -> Any:
        if op.name not in self._reads:
            self._reads[op.name] = _read_table(op) if op.type in TABLE_OPS else read_variable(op)
        return self._reads[op.name]

    def _run(self, given: Mapping[str, Array], names: Sequence[str]) -> Outputs:
        graph = self._session.graph
        feeds = {graph_element(graph, name): value for name, value in given.items()}
        elements = {name: graph_element(graph, name) for name in names}
        datasets = {name: op for name, found in elements.items() if (op := _dataset_op(found))}
        fetches = {name: self.fetchable(elements[name]) for name in names if name not in datasets}
        outputs = {name: _array(value) for name, value in self._session.run(fetches, feeds).items()}
        for name, op in datasets.items():
            outputs[name] = self._elements(elements[name], op, feeds)
        return outputs

    def fetchable(self, element: Any) -> Any:
        if not hasattr(element, "dtype"):
            return element
        if element.op.type in VARIABLE_OPS:
            return self._read(element.op)
        is_handle = element.dtype.base_dtype.name in ("resource", "variant")
        return element.op if is_handle or element.op.type == "IteratorToStringHandle" else element

    def _elements(self, dataset: Any, op: Any, feeds: Mapping[Any, Array]) -> Value:
        import tensorflow as tf

        dtypes, shapes = _structure(op)
        structure = {"output_types": dtypes, "output_shapes": shapes}
        options = tf.data.Options()  # Making an iterator would run tf.data's own optimizer.
        options.autotune.enabled = False
        options.experimental_optimization.apply_default_optimizations = False
        serialized = options._to_proto().SerializeToString()
        dataset = tf.raw_ops.OptionsDataset(
            input_dataset=dataset, serialized_options=serialized, **structure
        )
        name = self._session.graph.unique_name("graphlab_iterator")
        iterator = tf.raw_ops.IteratorV2(shared_name=name, container="", **structure)
        start = tf.raw_ops.MakeIterator(dataset=dataset, iterator=iterator)
        following = tf.raw_ops.IteratorGetNext(iterator=iterator, **structure)
        fetches = [self.fetchable(component) for component in following]
        self._session.run(start, feeds)
        elements: list[Value] = []
        while len(elements) < DATASET_ELEMENTS:
            try:
                components = self._session.run(fetches)
            except tf.errors.OutOfRangeError:
                break
            elements.append([None if part is None else np.asarray(part) for part in components])
        return elements


def _dataset_op(element: Any) -> Any:
    """Return the op that makes a dataset tensor, or None for any other tensor."""
    if not hasattr(element, "dtype") or element.dtype.name != "variant":
        return None
    op = element.op
    while op.type == "Identity":
        op = op.inputs[0].op
    return op if "Dataset" in op.type else None


def _structure(op: Any) -> tuple[list[Any], list[Any]]:
    import tensorflow as tf

    attr = op.node_def.attr
    for key in ("output_types", "Toutput_types"):
        if key in attr:
            dtypes = op.get_attr(key)
            return dtypes, [tf.TensorShape(None)] * len(dtypes)
    return [tf.string], [tf.TensorShape(None)]  # The readers of lines and records declare nothing.


# Choosing the values from which every model of a trace starts.


def choose_values(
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

    graph_def = read_graph(path)
    for node in all_nodes(graph_def):
        if "seed2" in node.attr and not node.attr["seed2"].i:
            node.attr["seed"].i, node.attr["seed2"].i = seed, zlib.crc32(node.name.encode()) + 1

    with open_session(graph_def) as session:
        runner = Runner(session)
        results = [] if restore is None else list(runner.call(restore).values())
        is_restored = bool(results) and not isinstance(results[0], Failure)
        unset = variables(session.graph)
        if is_restored:
            unset = _those(session, unset, initialized=False)
        values = _restored_as_copies(session, unset) if is_restored else {}
        values |= _stored(checkpoint, unset) if checkpoint else {}
        unset = [op for op in unset if op.name not in values]

        with suppress(tf.errors.OpError):  # What stays unset is made up below.
            session.run([session.graph.get_operation_by_name(n) for n in initializers if unset])
        made = _those(session, unset, initialized=True)
        initial = session.run({op.name: read_variable(op) for op in made})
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
    return dict(session.run({name: read_variable(op) for name, op in restored.items()}))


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
