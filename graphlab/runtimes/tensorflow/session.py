"""In the child process: running a GraphDef in a session whose optimizers are off."""

import pickle
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from graphlab.core.types import Array
from graphlab.runtimes.base import Call, Failure, Outputs, Value
from graphlab.runtimes.child import brief

VARIABLE_OPS = ("Variable", "VariableV2", "VarHandleOp")
DATASET_ELEMENTS = 200
_VARIABLE_SAMPLE = 1 << 16
_MOST_SINGLE_RUNS = 200


def run(path: Path, values: Path, setup: Sequence[Call], calls: Sequence[Call]) -> list[Outputs]:
    with open_session(read_graph(path)) as session:
        if values.exists():
            _assign(session, pickle.loads(values.read_bytes()))
        runner = Runner(session)
        failures = [
            f" Before that, {name!r} failed: {value.message}"
            for call in setup
            for name, value in runner.call(call).items()
            if isinstance(value, Failure)
        ]
        return [
            {
                name: Failure(f"{value.message}.{failures[0]}")
                if failures and isinstance(value, Failure)
                else value
                for name, value in runner.call(call).items()
            }
            for call in calls
        ]


def infer_shapes(path: Path, names: Sequence[str]) -> list[tuple[int | None, ...] | None]:
    with open_session(read_graph(path)) as session:
        shapes = [_element(session.graph, name).shape for name in names]
    return [None if shape.rank is None else tuple(shape.as_list()) for shape in shapes]


def read_graph(path: Path) -> Any:
    """Parse a GraphDef, and make it one that a single CPU runs as it is written."""
    import tensorflow as tf

    graph_def = tf.compat.v1.GraphDef.FromString(path.read_bytes())
    config = _config().SerializeToString()
    for node in all_nodes(graph_def):
        node.device = ""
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


def open_session(graph_def: Any) -> Any:
    import tensorflow as tf

    with tf.Graph().as_default() as graph:
        tf.import_graph_def(graph_def, name="")
    return tf.compat.v1.Session(graph=graph, config=_config())


def _config() -> Any:
    import tensorflow as tf

    config = tf.compat.v1.ConfigProto(allow_soft_placement=True)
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


def _assign(session: Any, values: Mapping[str, Array]) -> None:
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


def _element(graph: Any, name: str) -> Any:
    """Return the tensor of this name, or the op if it has no output."""
    found = graph.as_graph_element(name)
    return found.outputs[0] if getattr(found, "outputs", None) else found


class Runner:
    def __init__(self, session: Any) -> None:
        self._session = session
        self._reads: dict[str, Any] = {}

    def call(self, call: Call) -> Outputs:
        """Fetch everything at once. If that fails, find out which fetches are to blame."""
        try:
            return self._run(call.feeds, call.fetches)
        except Exception as error:
            failure = Failure(brief(error))
        outputs: Outputs = dict.fromkeys(call.fetches, failure)
        for name in call.fetches[:_MOST_SINGLE_RUNS] if len(call.fetches) > 1 else ():
            outputs |= self.call(Call(call.feeds, [name]))
        return outputs

    def _run(self, given: Mapping[str, Array], names: Sequence[str]) -> Outputs:
        graph = self._session.graph
        feeds = {_element(graph, name): value for name, value in given.items()}
        elements = {name: _element(graph, name) for name in names}
        datasets = {name: op for name, found in elements.items() if (op := _dataset_op(found))}
        fetches = {name: self._fetchable(elements[name]) for name in names if name not in datasets}
        outputs: Outputs = {}
        for name, value in self._session.run(fetches, feeds).items():
            if value is not None:
                value = np.asarray(value, object if isinstance(value, bytes) else None)
                if elements[name].op.type in VARIABLE_OPS and value.size > _VARIABLE_SAMPLE:
                    value = value.flat[:: value.size // _VARIABLE_SAMPLE | 1]
            outputs[name] = value
        for name, op in datasets.items():
            outputs[name] = self._elements(elements[name], op, feeds)
        return outputs

    def _fetchable(self, element: Any) -> Any:
        if not hasattr(element, "dtype"):
            return element
        if element.op.type in VARIABLE_OPS:
            if element.name not in self._reads:
                self._reads[element.name] = read_variable(element.op)
            return self._reads[element.name]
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
        fetches = [self._fetchable(component) for component in following]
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
