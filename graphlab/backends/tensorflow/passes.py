"""The pass for TensorFlow alone: Grappler's optimizers."""

import tempfile
from collections.abc import Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from graphlab.backends.running.child import call
from graphlab.backends.tensorflow.document import Document
from graphlab.backends.tensorflow.graph_reader import read_graph, take_nodes
from graphlab.backends.tensorflow.meta_writer import repair
from graphlab.backends.tensorflow.runtime import TensorFlow
from graphlab.backends.tensorflow.schema import Message, shell
from graphlab.backends.tensorflow.source import TensorFlowSource
from graphlab.core.columns import NONE, int32
from graphlab.core.editing.apply import Outcome
from graphlab.core.editing.edit import Edit
from graphlab.core.editing.proposal import ForAnotherFormat
from graphlab.core.graph import MAIN, Graph, Tensor
from graphlab.core.model import Model
from graphlab.core.traits import Kind
from graphlab.core.walks import fan_in
from graphlab.rewriting.external import ExternalPass, adopt, align
from graphlab.support.errors import UsageError, did_you_mean
from graphlab.support.notes import Note

_CHANGE_RESULTS = ("auto_mixed_precision", "autoparallel", "make_sloppy")
_NEEDS = {
    "auto_mixed_precision": "a GPU",
    "auto_mixed_precision_onednn_bfloat16": "oneDNN",
    "layout": "a GPU",
}
GRAPH_OPTIMIZERS = (
    "arithmetic",
    "auto_mixed_precision",
    "auto_mixed_precision_cpu",
    "auto_mixed_precision_onednn_bfloat16",
    "autoparallel",
    "common_subgraph_elimination",
    "constfold",
    "debug_stripper",
    "dependency",
    "function",
    "layout",
    "loop",
    "memory",
    "pin_to_host",
    "pruning",
    "remap",
    "scoped_allocator",
    "shape",
)
DATA_OPTIMIZERS = (
    "autotune_buffer_sizes",
    "batch_parallelization",
    "disable_intra_op_parallelism",
    "disable_prefetch_legacy_autotune",
    "enable_gradient_descent",
    "filter_fusion",
    "filter_parallelization",
    "inject_io_prefetch",
    "inject_prefetch",
    "make_deterministic",
    "make_sloppy",
    "map_and_batch_fusion",
    "map_and_filter_fusion",
    "map_fusion",
    "map_parallelization",
    "noop_elimination",
    "parallel_batch",
    "replicate_on_split",
    "seq_interleave_prefetch",
    "shuffle_and_repeat_fusion",
    "slack",
    "use_private_thread_pool",
)


class _Item(NamedTuple):
    """What Grappler is told about a graph, by name."""

    fetches: Sequence[str]
    initializers: Sequence[str]
    kept: Sequence[str]
    feeds: Mapping[str, str | None]  # With their dtypes.
    functions: Collection[str]  # Those that must stay, though no node calls them.


@dataclass(frozen=True, repr=False)
class Grappler(ExternalPass):
    """Run TensorFlow's own optimizer, in a child process. Needs the `tensorflow` extra.

    Constant folding executes ops of the model. The decisions are inferred from a diff.
    """

    optimizer: str | None = None
    """One optimizer to run once, such as "constfold". The default is Grappler's whole pipeline."""
    _: KW_ONLY
    timeout: float = 600
    """Seconds that Grappler may take."""

    def __post_init__(self) -> None:
        self._require("optimizer", isinstance(self.optimizer, str | None), "a name")
        self._check_timeout(self.timeout)
        known = GRAPH_OPTIMIZERS + DATA_OPTIMIZERS
        if self.optimizer not in (None, *known):  # Grappler would silently do nothing.
            raise UsageError(
                f"Grappler has no optimizer {self.optimizer!r}."
                f"{did_you_mean(str(self.optimizer), known)} It has: {', '.join(known)}."
            )

    @property
    def safe(self) -> bool:
        return not (self.optimizer or "").startswith(_CHANGE_RESULTS)

    def _optimize(self, model: Model) -> Edit | Outcome:
        source = model.source
        if not isinstance(source, TensorFlowSource):
            return Edit(model).skip(ForAnotherFormat("Grappler only takes TensorFlow graphs."))
        if need := _NEEDS.get(str(self.optimizer)):  # It would report that nothing is to be done.
            return Edit(model).skip(f"This optimizer needs {need}. Grappler runs without, here.")
        TensorFlow.library.require("Running Grappler")
        with tempfile.TemporaryDirectory(prefix="graphlab-") as folder:
            path = Path(folder, "graph.pb")
            source.save(model, path)
            call(TensorFlow.library, self.timeout, optimize, path, self.optimizer, _item(model))
            after = _take_back(model, path.read_bytes())
        if len(model.graph.colocations) and not len(after.graph.colocations):
            return adopt(model, after, ("Grappler erased the colocation constraints.",))
        return adopt(model, after)


def _item(model: Model) -> _Item:
    graph, source, roots = model.graph, model.source, model.root_table
    if not model.in_role("fetch").any():
        raise UsageError(Note("no_fetch", "Grappler needs a fetch. Name one with {option:fetch}."))
    is_function = graph.of_kind(Kind.FUNCTION)
    fed = roots[roots["fed"]]
    feeds = {
        name: source.output_type(graph, Tensor(node, port)).dtype
        for name, node, port in zip(fed["name"], fed["id"], fed["port"], strict=True)
    }
    roots = roots[graph.scope[roots["id"]] == MAIN]
    functions = fan_in(graph, model.entry_points & is_function) & is_function
    return _Item(
        fetches=roots["name"][roots["role"] == "fetch"].unique().tolist(),
        initializers=roots["name"][roots["role"] == "init"].unique().tolist(),
        kept=roots["name"].unique().tolist(),
        feeds=feeds,
        functions=set(graph.names_of(np.flatnonzero(functions))),
    )


def _take_back(model: Model, data: bytes) -> Model:
    """Read an optimized GraphDef. Its nodes get the ids that they have in `model`."""
    source, graph_def = model.source, shell("GraphDef").FromString(data)
    assert isinstance(source, TensorFlowSource)
    nodes = take_nodes(graph_def, source.payload.label)
    read = read_graph(nodes, graph_def.library)
    graph = align(model.graph, read)
    document = _document(model, source, graph, graph_def)
    new_source = TensorFlowSource(document, nodes.payload, read, from_log=False)
    new_source.container = source.container
    return replace(model, graph=graph, source=new_source, well_formed=False)


def _document(model: Model, source: TensorFlowSource, graph: Graph, graph_def: Message) -> Document:
    """Put the new graph in the old container, which then names only what is left.

    The new source knows nothing of the nodes that are gone, so it could not repair this later.
    """
    document, meta, old = source.document, source.document.meta, model.graph
    origin = int32(np.r_[old.origin, np.full(graph.size - old.size, NONE)])
    survivors = replace(graph, origin=origin, changes=old.changes)
    if graph.alive[model.root_table["id"]].all():
        repair(meta, replace(model, graph=survivors), source.original, document.signature)
    meta.graph_def.CopyFrom(graph_def)
    if document.kind != "SavedModel":
        return replace(document, message=meta.graph_def if document.is_graph_def else meta)
    message = type(document.message)()
    message.CopyFrom(document.message)
    message.meta_graphs[document.index].CopyFrom(meta)
    return replace(document, message=message)


# In the child process: one run of Grappler over a GraphDef.


def optimize(path: Path, optimizer: str | None, item: _Item) -> None:
    """Replace the file by Grappler's output."""
    import tensorflow as tf
    from tensorflow.python.grappler import tf_optimizer

    meta = tf.compat.v1.MetaGraphDef()
    meta.graph_def.ParseFromString(path.read_bytes())
    # A dataset optimizer takes a graph that ends in _Retval for a function, and leaves it alone.
    ends = {n.name: n for n in meta.graph_def.node if n.op == "_Retval"}
    ends = ends if optimizer in DATA_OPTIMIZERS else {}
    for node in ends.values():
        node.op = "Identity"
    indices = {name: node.attr.pop("index").i for name, node in ends.items()}

    # Only a fetch keeps its outputs. But these optimizers take each fetch for the graph's purpose.
    is_literal = optimizer in (*DATA_OPTIMIZERS, "autoparallel")
    fetches = (list(ends) or item.fetches) if is_literal else item.kept
    meta.collection_def["train_op"].node_list.value.extend(fetches)
    meta.collection_def["table_initializer"].node_list.value.extend(item.initializers)
    meta.collection_def["kept"].node_list.value.extend(item.kept)
    for name, dtype in item.feeds.items():
        info = meta.signature_def["feeds"].inputs[name]
        info.name, info.dtype = name, tf.as_dtype(dtype or "float32").as_datatype_enum
    for node in meta.graph_def.node:
        if node.op == "Placeholder" and "shape" not in node.attr:  # Grappler insists on one.
            node.attr["shape"].shape.unknown_rank = True

    result = tf_optimizer.OptimizeGraph(_config(optimizer), meta, verbose=False)
    for node in result.node:
        if node.name in ends:
            node.op, node.attr["index"].i = "_Retval", indices[node.name]
    present = {function.signature.name for function in result.library.function}
    result.library.function.extend(
        function
        for function in meta.graph_def.library.function
        if function.signature.name in item.functions and function.signature.name not in present
    )
    if not result.library.registered_gradients:
        result.library.registered_gradients.extend(
            entry
            for entry in meta.graph_def.library.registered_gradients
            if entry.gradient_func in item.functions
        )
    path.write_bytes(result.SerializeToString(deterministic=True))


def _config(optimizer: str | None) -> Any:
    import tensorflow as tf

    config = tf.compat.v1.ConfigProto()
    options = config.graph_options.rewrite_options
    options.min_graph_nodes = -1  # Small graphs would be skipped.
    options.fail_on_optimizer_errors = True  # A failure would return the input.
    if optimizer is None:
        return config
    options.meta_optimizer_iterations = options.ONE
    options.disable_tfg_optimizer = True
    if optimizer in DATA_OPTIMIZERS and optimizer != "replicate_on_split":
        # Named directly, they cannot see into functions. But their driver ignores that one.
        options.optimizers.append("tf_data_meta_optimizer")
        driver = options.custom_optimizers.add(name="tf_data_meta_optimizer")
        driver.parameter_map["optimizers"].list.s.append(optimizer.encode())
        driver.parameter_map["optimizer_configs"].list.s.extend(
            [f"{optimizer}:autotune:true".encode(), b"slack:slack_period:1"]
        )
    else:
        options.optimizers.append(optimizer)
    options.auto_parallel.num_replicas = 2 * (optimizer == "autoparallel")
    return config
