import errno
import os

import numpy as np
import pytest
from google.protobuf import text_format
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

import graphlab as gl
from graphlab.backends.tensorflow import values
from tests import corpus, graphs, oracle
from tests.oracle import tf, v1

TENSORFLOW_SAMPLES = [
    name for name in gl.datasets.names() if not name.startswith(("onnx", "tflite", "torch"))
]
BATCH = np.ones((2, 16), "float32")


def parsed(path):
    if path.is_dir():
        return parsed(next(path.glob("saved_model.pb*")))
    kind = (
        SavedModel
        if path.stem == "saved_model"
        else v1.MetaGraphDef
        if path.suffix == ".meta"
        else v1.GraphDef
    )
    return (
        text_format.Parse(path.read_text(), kind())
        if path.suffix == ".pbtxt"
        else kind.FromString(path.read_bytes())
    )


def imports(path):
    """Tell whether TensorFlow builds the graph, with its collections and saver."""
    message = parsed(path)
    try:
        for meta in message.meta_graphs if isinstance(message, SavedModel) else [message]:
            with tf.Graph().as_default():
                if isinstance(meta, v1.GraphDef):
                    tf.import_graph_def(meta)
                else:
                    v1.train.import_meta_graph(meta)
    except (ValueError, KeyError, AttributeError, tf.errors.OpError):
        return False
    return True


@pytest.mark.parametrize("name", TENSORFLOW_SAMPLES)
def test_saving_without_a_pass_gives_an_equal_proto(tmp_path, name):
    path = gl.datasets.path(name)
    assert parsed(gl.save(gl.datasets.load(name), tmp_path / path.name)) == parsed(path)
    assert imports(gl.save(gl.run(gl.datasets.load(name)).model, tmp_path / path.name))


@pytest.mark.parametrize("entry", corpus.entries("events", "graphdef", "metagraph", "savedmodel"))
def test_public_models_survive_cleanup_and_saving(tmp_path, entry):
    model = gl.load(entry["path"])
    same = gl.save(model, tmp_path / f"same{model.source.suffix}")
    if not entry["file"].startswith("events"):
        assert parsed(same) == parsed(entry["path"])
    clean = gl.save(gl.run(model).model, tmp_path / f"clean{model.source.suffix}")
    assert imports(clean) or not imports(same)
    assert gl.load(clean).problems.empty


def test_a_cleaned_saved_model_restores_its_objects_and_variables(tmp_path):
    original = tf.saved_model.load(str(gl.datasets.path("keras_classifier")))
    trace = gl.run(gl.datasets.load("keras_classifier"))
    assert trace.steps["nodes"].is_monotonic_decreasing
    cleaned = tf.saved_model.load(str(gl.save(trace.model, tmp_path / "out")))
    np.testing.assert_array_equal(*(m.serve(BATCH)["probabilities"] for m in (cleaned, original)))


def test_assets_and_tables_come_along(tmp_path):
    (tmp_path / "words.txt").write_text("zero\none\n")
    module = tf.Module()
    module.table = tf.lookup.StaticHashTable(
        tf.lookup.TextFileInitializer(str(tmp_path / "words.txt"), tf.string, -2, tf.int64, -1), -1
    )
    look_up = tf.function(module.table.lookup, input_signature=[tf.TensorSpec([], tf.string)])
    tf.saved_model.save(module, str(tmp_path / "in"), signatures=look_up)
    (tmp_path / "words.txt").unlink()
    for pipeline in ("cleanup", "inference"):
        folder = gl.save(gl.run(gl.load(tmp_path / "in"), pipeline).model, tmp_path / pipeline)
        loaded = tf.saved_model.load(str(folder))
        assert loaded.signatures["serving_default"](tf.constant("one"))["output_0"] == 1


def test_a_checkpoint_becomes_a_saved_model_with_its_variables(tmp_path):
    model = gl.run(gl.datasets.load("dropout_checkpoint", fetch="probabilities")).model
    with v1.Session(graph=tf.Graph()) as session:
        meta = v1.saved_model.load(session, ["serve"], str(gl.save(model, tmp_path / "out")))
        assert set(meta.signature_def["serving_default"].inputs) == {"x", "training"}
        result = session.run("probabilities:0", {"x:0": BATCH, "training:0": False})
    np.testing.assert_allclose(result.sum(axis=1), 1, rtol=1e-5)


def test_a_cleaned_meta_graph_still_trains(tmp_path):
    path = gl.save(gl.run(gl.datasets.load("while_rnn")).model, tmp_path / "out.meta")
    with v1.Session(graph=tf.Graph()) as session:
        v1.train.import_meta_graph(str(path))
        session.run(v1.global_variables_initializer())
        feed = {"x:0": np.ones((2, 8, 16)), "labels:0": [0, 1]}
        before = session.run(v1.trainable_variables())
        session.run(v1.get_collection("train_op"), feed)
        assert not np.array_equal(before[0], session.run(v1.trainable_variables())[0])


@pytest.mark.parametrize("name", ["m.pb", "m.PBTXT", "m.meta", "m", "m.pb.gz", "m.bin"])
def test_each_container_reads_back(tmp_path, name):
    model = gl.datasets.load("control_gates")
    assert graphs.lines(gl.load(gl.save(model, tmp_path / name))) == graphs.lines(model)


def test_colocation_is_repaired_and_reported():
    text = """x = Placeholder(); r = Identity(x); a = Square(r, _class=["loc:@r"])
        y = Neg(a, _class=["loc:@r"])"""
    trace = gl.run(graphs.model(text, fetch="y"), "model_pruner")
    assert graphs.verdict(trace, "a") == ("rewritten", "colocation_repaired")
    assert trace.model.attributes("y")["_class"] == ["loc:@a"]
    assert oracle.evaluate(trace.model, "y:0", {"x:0": 3.0}) == -9


def test_unknown_fields_survive_on_a_rewired_node(tmp_path):
    graph = graphs.graph_def("x = Placeholder(); i = Identity(x); y = Neg(i)")
    from_the_future = b"\xfa\x07\x05later"
    graph.node[2].MergeFromString(from_the_future)
    model = gl.run(gl.load(graph)).model
    assert from_the_future in gl.save(model, tmp_path / "m.pb").read_bytes()
    with pytest.raises(gl.FormatError, match="text would lose them"):
        gl.save(model, tmp_path / "m.pbtxt")


@pytest.mark.parametrize(
    "dtype", ["float16", "bfloat16", "float64", "int8", "uint64", "bool", "complex64", "string"]
)
@pytest.mark.parametrize("listed", [[1], [0, 1, 1]])
def test_tensors_decode_and_encode_as_tensorflow_does(dtype, listed):
    items = (
        [str(item).encode() for item in listed]
        if dtype == "string"
        else [bool(i) for i in listed]
        if dtype == "bool"
        else listed
    )
    proto = tf.make_tensor_proto(items, tf.as_dtype(dtype), shape=[3])
    decoded = values.decode_tensor(proto)
    assert decoded.tolist() == tf.make_ndarray(proto).tolist()
    assert tf.make_ndarray(values.encode_tensor(decoded, dtype)).tolist() == decoded.tolist()


@pytest.mark.parametrize("name", ["m.pb", "folder"])
@pytest.mark.parametrize(
    "failure", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()]
)
def test_a_failed_save_leaves_the_earlier_output_whole(tmp_path, monkeypatch, name, failure):
    def files():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    def fail(_):
        raise failure

    model = gl.datasets.load("keras_classifier")
    gl.save(model, tmp_path / name)
    before = files()
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(gl.FormatError if isinstance(failure, OSError) else KeyboardInterrupt):
        gl.save(gl.run(model).model, tmp_path / name)
    assert files() == before


def test_saving_a_folder_loses_none_of_the_users_files(tmp_path):
    folder = gl.save(gl.datasets.load("keras_classifier"), tmp_path / "model")
    (folder / "notes.txt").write_text("mine")
    gl.save(gl.run(gl.load(folder)).model, folder)
    assert (folder / "notes.txt").read_text() == "mine"
    assert (folder / "variables" / "variables.index").is_file()
    with pytest.raises(gl.FormatError, match="holds other files"):
        gl.save(gl.load(folder), tmp_path)


def test_there_is_no_conversion(tmp_path):
    with pytest.raises(gl.FormatError, match="does not convert"):
        gl.save(gl.datasets.load("control_gates"), tmp_path / "m.onnx")
