"""The sizes and values of constants and variables."""

import numpy as np
import pytest

import graphlab as gl
from graphlab.backends.tensorflow import values
from graphlab.backends.tensorflow.schema import full
from tests import corpus, graphs, oracle
from tests.oracle import tf, v1


def test_freezing_is_no_growth():
    model = gl.datasets.load("keras_classifier")
    sizes = gl.run(model, "inference").steps["weight_bytes"]
    assert sizes.iloc[0] >= sizes.iloc[-1] > 1000


def test_merged_initializers_are_no_saving_and_slots_are_no_parameters():
    with tf.Graph().as_default() as graph:
        weights = [v1.Variable(np.zeros((50, 50), "float32"), name=name) for name in "ab"]
        v1.train.AdamOptimizer().minimize(tf.reduce_sum(weights[0] @ weights[1]))
        model = gl.load(v1.train.export_meta_graph(graph=graph))
    sizes = gl.run(model).steps["weight_bytes"]
    assert 60_000 <= sizes.min() <= sizes.max() < 60_200
    summary = gl.analysis.summary(model)
    assert (summary.parameters, summary.optimizer_slots) == (5002, 10_000)
    assert "parameters: 5,002, and 10,000 in optimizer slots" in repr(summary)


def test_the_slots_of_a_tf2_optimizer_are_set_apart(tmp_path):
    module = tf.Module()
    module.weight, module.optimizer = tf.Variable(tf.ones(7)), tf.keras.optimizers.Adam()
    module.optimizer.build([module.weight])
    tf.saved_model.save(module, str(tmp_path))
    summary = gl.analysis.summary(gl.load(tmp_path))
    assert (summary.parameters, summary.optimizer_slots) == (7, 16)


def test_bert_has_a_third_of_its_variables_as_parameters():
    summary = gl.analysis.summary(gl.load(corpus.path("metagraph/bert-train-17k.meta")))
    assert (summary.parameters // 10**6, round(summary.optimizer_slots / 10**6)) == (109, 219)


@pytest.mark.parametrize("dtype", ["DT_FLOAT8_E4M3FN", "DT_FLOAT8_E5M2", "DT_INT4", "DT_UINT4"])
def test_low_bit_constants_take_a_byte_each(dtype):
    graph = graphs.graph_def("c = Const(value=np.ones(3)); w = Const(value=np.ones(100))")
    graph.node[0].attr["value"].tensor.MergeFrom(
        full("TensorProto")(dtype=dtype, tensor_content=b"\1\1\1")
    )
    assert gl.run(gl.load(graph), []).steps["weight_bytes"][0] == 403


def test_packed_strings_decode():
    names = [b"", b"short", b"long" * 100]
    model = gl.load(tf.data.TFRecordDataset(names))
    constants = model.nodes.index[model.nodes["op"] == "Const"]
    assert names in [model.constant(node).tolist() for node in constants]
    for damaged in (b"\x05\x01ab", b"\xff" * 12, b"\x01"):
        tensor = full("TensorProto")(
            dtype="DT_STRING", tensor_shape={"dim": [{"size": 2}]}, tensor_content=damaged
        )
        assert values.decode_tensor(tensor) is None


@pytest.mark.parametrize("value", [[5, 6, 7], np.array([5.0, 6.0, 7.0])])
def test_a_rewritten_constant_is_saved_in_its_own_dtype(value):
    def rewrite(model):
        return gl.Edit(model).rewrite(["w"], "scaled", attributes={"value": value})

    model = graphs.model("w = Const(value=[1.0], _output_shapes=[(1,)]); y = Neg(w)")
    result = oracle.evaluate(gl.run(model, rewrite).model, "y:0")
    assert (result.dtype, result.tolist()) == ("float32", [-5, -6, -7])


@pytest.mark.parametrize("name", ["tflite_classifier", "onnx_branches"])
def test_a_rewritten_weight_is_saved_in_the_other_formats(tmp_path, name):
    model = gl.datasets.load(name)
    weights = model.nodes.query("kind == 'weight' and function == ''")["name"]
    weight = next(name for name in weights if model.constant(name).dtype == "float32")
    new = np.full(model.constant(weight).shape, 5)
    trace = gl.run(model, lambda m: gl.Edit(m).rewrite([weight], "set", attributes={"value": new}))
    saved = gl.load(gl.save(trace.model, tmp_path / gl.datasets.path(name).name)).constant(weight)
    assert (saved.dtype, saved.tolist()) == ("float32", new.tolist())


@pytest.mark.parametrize("name", ["x.csv", "x.HTML", "x.json", "x.h5", "x.csv.gz"])
def test_a_name_that_is_no_models_is_refused(tmp_path, name):
    with pytest.raises(gl.FormatError, match=r"another kind of file\. Use a name such as x\.pb"):
        gl.save(gl.datasets.load("control_gates"), tmp_path / name)
    assert list(tmp_path.iterdir()) == []
