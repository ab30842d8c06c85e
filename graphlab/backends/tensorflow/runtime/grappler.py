"""In the child process: one run of Grappler over a GraphDef."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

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


class GrapplerItem(NamedTuple):
    """What Grappler is told about a graph, by name."""

    fetches: Sequence[str]
    initializers: Sequence[str]
    kept: Sequence[str]
    feeds: Mapping[str, str | None]  # With their dtypes.
    functions: Collection[str]  # Those that must stay, though no node calls them.


def optimize(path: Path, optimizer: str | None, item: GrapplerItem) -> None:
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
