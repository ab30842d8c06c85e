"""Real TensorFlow, as the reference for what graphs compute and what Grappler does to them."""

import tempfile
import warnings
from pathlib import Path

import pytest

import graphlab as gl

tf = pytest.importorskip("tensorflow")
v1 = tf.compat.v1


def save_quietly(model, path):
    """Save a model whose variables the test is going to initialize itself."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*does not run as it is")
        return gl.save(model, path)


def saved_graph_def(model):
    """Return the GraphDef that graphlab writes for a model."""
    with tempfile.TemporaryDirectory() as folder:
        return v1.GraphDef.FromString(save_quietly(model, Path(folder, "graph.pb")).read_bytes())


def unoptimized_config(cpus=2):
    config = v1.ConfigProto(device_count={"CPU": cpus}, allow_soft_placement=True)
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    config.graph_options.optimizer_options.opt_level = v1.OptimizerOptions.L0
    config.operation_timeout_in_ms = 20_000
    return config


def session(model):
    """Open a session on the saved model, with all of TensorFlow's optimizers off."""
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(saved_graph_def(model), name="")
    return v1.Session(graph=graph, config=unoptimized_config())


def evaluate(model, fetch, feed=None):
    with session(model) as running:
        return running.run(fetch, feed)


def serve(folder, **inputs):
    signature = tf.saved_model.load(str(folder)).signatures["serving_default"]
    specs = signature.structured_input_signature[1]  # TensorFlow 2.15 takes tensors only.
    outputs = signature(**{k: tf.convert_to_tensor(v, specs[k].dtype) for k, v in inputs.items()})
    return next(iter(outputs.values())).numpy()


def grappler(meta_graph, *optimizers):
    """Run these Grappler optimizers once each, and no others, on a MetaGraph."""
    from tensorflow.python.grappler import tf_optimizer

    config = v1.ConfigProto()
    config.graph_options.rewrite_options.MergeFrom(
        type(config.graph_options.rewrite_options)(
            optimizers=optimizers,
            meta_optimizer_iterations="ONE",
            min_graph_nodes=-1,
            fail_on_optimizer_errors=True,
            disable_tfg_optimizer=True,
        )
    )
    return tf_optimizer.OptimizeGraph(config, meta_graph, verbose=False)


def public_meta_graph(path):
    """Read a MetaGraph, and name for Grappler the iterators that graphlab keeps by itself."""
    meta = v1.MetaGraphDef.FromString(path.read_bytes())
    starts = [node.name for node in meta.graph_def.node if node.op == "MakeIterator"]
    meta.collection_def["iterator_initializers"].node_list.value.extend(starts)
    return meta


def meta_graph(graph_def, fetch):
    meta = v1.MetaGraphDef(graph_def=v1.GraphDef.FromString(graph_def.SerializeToString()))
    meta.collection_def["train_op"].node_list.value.extend(fetch)
    return meta
