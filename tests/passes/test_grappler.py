"""Real Grappler as a step. It ignores what it cannot match, so each optimizer gets its own bait."""

import numpy as np
import pytest

import graphlab as gl
from graphlab.backends.tensorflow.passes import DATA_OPTIMIZERS
from tests import graphs
from tests.graphs import lines, verdict
from tests.oracle import serve, tf, v1
from tests.training_graphs import BATCH

X = "x = Placeholder(shape=(2, 2)); k = Const(value=[[1.0, 2.0], [3.0, 4.0]]); "
PRODUCT = X + "m = MatMul(x, k) @/cpu:0; y = Neg(m) @/cpu:0"
GRAPHS = {
    "arithmetic": X + "a = Neg(x); b = Neg(a); y = Square(b)",
    "auto_mixed_precision_cpu": PRODUCT,
    "common_subgraph_elimination": X + "a = Neg(x); b = Neg(x); y = Mul(a, b)",
    "constfold": X + "s = Square(k); y = Mul(x, s)",
    "debug_stripper": X + "c = CheckNumerics(x); y = Neg(c)",
    "dependency": X + "n = NoOp(^x); y = Neg(x, ^n)",
    "loop": X
    + "p = Const(value=True); s = Switch(x, p); a = Neg(s); m = Merge(a, s:1); y = Neg(m)",
    "pruning": X + "i = Identity(x); y = Neg(i)",
    "remap": X
    + """b = Const(value=[1.0, 2.0]); m = MatMul(x, k) @/cpu:0
        a = BiasAdd(m, b) @/cpu:0; y = Neg(a)""",
    "shape": X
    + """s = Shape(x); z = Const(value=[0]); p = Prod(s, z, T="int32")
        y = Neg(p, T="int32")""",
}


def step(model, optimizer=None):
    if isinstance(model, str):
        model = graphs.model(model, fetch="y")
    return gl.run(model, gl.passes.Grappler(optimizer))


def assert_changed_soundly(trace):
    assert trace.steps["status"][1] == "changed"
    assert trace.decisions["reason"].str.startswith("inferred_").all()
    if trace.steps["safe"][1]:
        assert gl.verify(trace)["verdict"].tolist() == ["equal"]


@pytest.mark.parametrize("optimizer", GRAPHS)
def test_graph_optimizers(optimizer):
    assert_changed_soundly(step(GRAPHS[optimizer], optimizer))


def numbers():
    return tf.data.Dataset.range(6)


def no_records():
    files = tf.constant([], tf.string)
    records = tf.raw_ops.TFRecordDataset(filenames=files, compression_type="", buffer_size=1)
    return tf.data.experimental.from_variant(records, tf.TensorSpec([], tf.string))


def double(x):
    return x + x


def is_small(x):
    return x < 4


def in_parallel(dataset, function=double):
    return dataset.map(function, num_parallel_calls=tf.data.AUTOTUNE)


DATASETS = {
    "autotune_buffer_sizes": lambda: in_parallel(numbers()),
    "slack": lambda: numbers().prefetch(1),
    "batch_parallelization": lambda: numbers().batch(2),
    "disable_intra_op_parallelism": numbers,
    "disable_prefetch_legacy_autotune": lambda: numbers().prefetch(tf.data.AUTOTUNE),
    "enable_gradient_descent": lambda: tf.data.experimental.from_variant(
        tf.raw_ops.ModelDataset(
            input_dataset=numbers()._variant_tensor, output_types=[tf.int64], output_shapes=[[]]
        ),
        numbers().element_spec,
    ),
    "filter_fusion": lambda: numbers().filter(is_small).filter(is_small),
    "filter_parallelization": lambda: numbers().filter(is_small),
    "inject_io_prefetch": lambda: in_parallel(no_records()),
    "inject_prefetch": numbers,
    "make_deterministic": lambda: numbers().take(1).map(double, 2, deterministic=False),
    "make_sloppy": lambda: in_parallel(numbers()),
    "map_and_batch_fusion": lambda: numbers().map(double).batch(2),
    "map_and_filter_fusion": lambda: numbers().map(double).filter(is_small),
    "map_fusion": lambda: in_parallel(in_parallel(numbers())),
    "map_parallelization": lambda: numbers().map(double),
    "noop_elimination": lambda: numbers().map(lambda x: x).skip(0),
    "parallel_batch": lambda: numbers().batch(2),
    "replicate_on_split": numbers,
    "seq_interleave_prefetch": lambda: numbers().interleave(
        tf.data.Dataset.range, 2, num_parallel_calls=2, deterministic=True
    ),
    "shuffle_and_repeat_fusion": lambda: numbers().shuffle(1, seed=1).repeat(2),
    "use_private_thread_pool": numbers,
}


@pytest.mark.parametrize("optimizer", DATA_OPTIMIZERS)
def test_dataset_optimizers(optimizer):
    if optimizer in ("map_fusion", "seq_interleave_prefetch"):  # 2.15 has no rule for their bait.
        pytest.importorskip("tensorflow", minversion="2.19")
    trace = step(gl.load(DATASETS[optimizer]()._as_serialized_graph().numpy()), optimizer)
    assert_changed_soundly(trace)
    assert lines(trace.model)["dataset"].startswith("_Retval(")


def test_function():
    double = tf.function(lambda x: x * 2.0)
    forward = tf.function(lambda x: -double(x), input_signature=[tf.TensorSpec([2])])
    trace = step(gl.load(forward.get_concrete_function()), "function")
    assert_changed_soundly(trace)
    assert set(trace.model.nodes["function"]) == {""}


def test_memory():
    assert step(gl.datasets.load("two_towers"), "memory").steps["status"][1] == "changed"


def test_autoparallel():
    trace = step(gl.datasets.load("queue_training"), "autoparallel")
    assert not trace.steps["safe"][1]
    assert trace.model.nodes["name"].str.startswith("AutoParallel-Replica-1/").any()


@pytest.mark.parametrize("optimizer", ["pin_to_host", "scoped_allocator"])
def test_a_graph_with_nothing_to_do_is_unchanged(optimizer):
    assert step(gl.datasets.load("two_towers"), optimizer).steps["status"][1] == "unchanged"


@pytest.mark.parametrize(
    "optimizer", ["auto_mixed_precision", "auto_mixed_precision_onednn_bfloat16", "layout"]
)
def test_an_optimizer_for_other_hardware_says_so(optimizer):
    trace = step(PRODUCT, optimizer)
    assert trace.steps["status"][1] == "skipped"
    assert "needs" in trace[1].notes[0]


def test_the_result_and_decisions_are_grapplers():
    trace = step(GRAPHS["pruning"], "pruning")
    assert lines(trace.model) == {"x": "Placeholder()", "y": "Neg(x)"}
    assert verdict(trace, "k") == ("removed", "inferred_gone")
    assert trace.why("i")[["action", "target"]].to_numpy().tolist() == [["bypassed", "x"]]
    assert trace.model.nodes.index.tolist() == [0, 3]
    folded = step(GRAPHS["constfold"], "constfold")
    assert verdict(folded, "s") == ("rewritten", "inferred_changed")
    assert folded.model.constant("s").tolist() == [[1, 4], [9, 16]]


def test_a_feed_is_not_folded_and_an_unread_one_stays():
    model = graphs.model(GRAPHS["constfold"] + "; z = Placeholder()", fetch="y", feed=["k", "z"])
    after = lines(step(model).model)
    assert (after["s"], after["z"]) == ("Square(k)", "Placeholder()")


def test_the_default_pipeline_leaves_a_saved_model_that_serves(tmp_path):
    trace = gl.run(gl.datasets.load("keras_classifier"), "grappler,inference,grappler")
    assert set(gl.verify(trace)["verdict"]) == {"equal"}
    expected = serve(gl.datasets.path("keras_classifier"), x=BATCH)
    for index in (1, -1):
        folder = gl.save(trace[index].model, tmp_path / str(index))
        np.testing.assert_allclose(serve(folder, x=BATCH), expected, atol=1e-6)


def test_the_default_pipeline_leaves_a_checkpoint_that_restores(tmp_path):
    path = gl.datasets.path("dropout_checkpoint")
    trace = step(gl.load(path, fetch="probabilities"))
    assert_changed_soundly(trace)
    with v1.Session(graph=tf.Graph()) as session:
        saver = v1.train.import_meta_graph(str(gl.save(trace.model, tmp_path / "out.meta")))
        saver.restore(session, str(path.with_suffix("")))
        assert session.run("probabilities:0", {"x:0": BATCH, "training:0": False}).any()


def test_an_unknown_name_is_refused():
    with pytest.raises(gl.UsageError, match="Did you mean 'constfold'"):
        gl.passes.Grappler("constfolding")


def test_a_failure_is_an_error_with_grapplers_message():
    with pytest.raises(gl.PassError, match=r"autoparallel.* failed: No variables"):
        step(PRODUCT, "autoparallel")


def test_another_format_is_skipped():
    pytest.importorskip("onnx")
    assert step(gl.datasets.load("onnx_branches")).steps["status"][1] == "skipped"
