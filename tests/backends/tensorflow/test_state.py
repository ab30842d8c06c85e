"""State that is not a plain variable: a saved model runs, or the save says what it needs."""

import gc
import shutil
import warnings
from contextlib import contextmanager

import numpy as np
import pytest

import graphlab as gl
from tests import graphs, oracle, training_graphs
from tests.notes import notes
from tests.oracle import serve, tf, v1


def needs(model, path):
    """Save a model, and return the warning that says what it needs."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        gl.save(model, path)
    return " ".join(str(warning.message) for warning in caught if warning.category is UserWarning)


def saved_runnable(model, path):
    assert needs(model, path) == ""
    return path


def exported(folder, forward, *specs, **members):
    module = tf.Module()
    for name, member in members.items():
        setattr(module, name, member)
    signature = tf.function(forward, input_signature=specs, autograph=False)
    tf.saved_model.save(module, str(folder / "in"), signatures=signature)
    return gl.load(folder / "in")


@contextmanager
def checkpointed(prefix, **options):
    """Build a graph with the input `x`, then initialize and save it."""
    with v1.Session(graph=tf.Graph()) as session:
        yield v1.placeholder(tf.float32, [], name="x")
        session.run(v1.global_variables_initializer())
        v1.train.Saver(**options).save(session, str(prefix))


def stripped(model):
    return gl.run(model, "inference").model


def test_a_table_from_an_asset_serves_from_a_folder_and_a_graph_def_says_what_it_lacks(tmp_path):
    (tmp_path / "words.txt").write_text("zero\none\n")
    words = tf.lookup.TextFileInitializer(str(tmp_path / "words.txt"), tf.string, -2, tf.int64, -1)
    table = tf.lookup.StaticHashTable(words, -1)
    model = exported(tmp_path, table.lookup, tf.TensorSpec([], tf.string, "x"), table=table)
    trace = gl.run(model, "inference")
    assert [warning for warning in trace.warnings if "frozen" in warning] == [
        "Step 7, freeze_variables: Assets are not frozen: 'words.txt'. Save the model as a "
        "SavedModel folder, which holds them."
    ]
    assert serve(saved_runnable(trace.model, tmp_path / "out"), x=tf.constant("one")) == 1
    said = needs(trace.model, tmp_path / "out.pb")
    assert "Run 'NoOp' first, to fill 'hash_table'" in said
    assert "asset 'words.txt': feed" in said
    (tmp_path / "in" / "assets" / "words.txt").unlink()
    assert "'words.txt' was not found" in needs(gl.load(tmp_path / "in"), tmp_path / "out")


@pytest.mark.parametrize("scaled", [True, False])
def test_a_mutable_table_keeps_its_contents(tmp_path, scaled):
    table, weight = tf.lookup.experimental.MutableHashTable(tf.int64, tf.int32, -1), tf.Variable(3)
    table.insert(tf.constant(4, tf.int64), 7)
    forward = (lambda x: table.lookup(x) * weight) if scaled else table.lookup
    model = exported(tmp_path, forward, tf.TensorSpec([], tf.int64, "x"), table=table, w=weight)
    trace = gl.run(model, "inference")
    folder = saved_runnable(trace.model, tmp_path / "out")
    assert serve(folder, x=tf.constant(4, tf.int64)) == (21 if scaled else 7)
    assert list(tf.saved_model.load(str(folder)).signatures) == ["serving_default"]
    assert "no values for 'MutableHashTable'" in needs(trace.model, tmp_path / "out.pb")
    assert trace.steps["weight_bytes"].iloc[-1] <= trace.steps["weight_bytes"].iloc[0]


def test_a_v1_mutable_table_keeps_its_saver_and_its_loss_is_told(tmp_path):
    with v1.Session(graph=tf.Graph()) as session:
        table = tf.lookup.experimental.MutableHashTable(tf.int32, tf.int32, -1, name="table")
        tf.identity(table.lookup(v1.placeholder(tf.int32, [], "x")), "y")
        session.run(table.insert(4, 7))
        v1.train.Saver().save(session, str(tmp_path / "c"))
        bare = gl.load(session.graph, fetch="y")
    folder = saved_runnable(stripped(gl.load(tmp_path / "c", fetch="y")), tmp_path / "out")
    with v1.Session(graph=tf.Graph()) as session:
        v1.saved_model.load(session, ["serve"], str(folder))
        assert session.run("y:0", {"x:0": 4}) == 7
    assert "Nothing that a loader runs fills 'table'" in needs(stripped(bare), tmp_path / "out.pb")


def iterator_graph(count=1):
    with tf.Graph().as_default() as graph:
        iterator = v1.data.Iterator.from_structure(tf.int64, [None, 3])
        for start in range(count):
            rows = tf.data.Dataset.range(start, 99).batch(3, drop_remainder=True).batch(2)
            iterator.make_initializer(rows, name=f"start{start}")
        tf.reduce_sum(iterator.get_next(name="next"), name="y")
    return graph


@pytest.mark.parametrize("pipeline", ["cleanup", "inference"])
def test_an_iterator_keeps_its_initializer_and_a_saved_model_runs_it(tmp_path, pipeline):
    model = gl.run(gl.load(iterator_graph(), fetch="y"), pipeline).model
    assert "Run 'start0' first" in needs(model, tmp_path / "out.pb")
    with v1.Session(graph=tf.Graph()) as session:
        v1.saved_model.load(session, ["serve"], str(saved_runnable(model, tmp_path / "out")))
        assert session.run("y:0") == 15


def test_a_loader_does_not_start_what_only_training_reads(tmp_path):
    with v1.Session(graph=tf.Graph()) as session:
        x = v1.placeholder(tf.float32, [], name="x")
        files = tf.data.Dataset.list_files(str(tmp_path / "absent*"))
        v1.add_to_collection("train_op", v1.data.make_initializable_iterator(files).get_next())
        v1.saved_model.simple_save(session, str(tmp_path / "in"), {"x": x}, {"y": -tf.identity(x)})
    model = gl.run(gl.load(tmp_path / "in")).model
    assert "MakeIterator" in set(model.nodes["op"]) - set(stripped(model).nodes["op"])
    assert serve(saved_runnable(model, tmp_path / "out"), x=tf.constant(1.0)) == -1


def test_a_graph_defs_table_is_filled_once_it_is_a_saved_model(tmp_path):
    with tf.Graph().as_default() as graph:
        table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer([4], [7]), -1)
        tf.identity(table.lookup(v1.placeholder(tf.int32, [], name="x")), name="y")
    folder = saved_runnable(gl.load(graph, fetch="y"), tmp_path / "out")
    assert serve(folder, x=tf.constant(4)) == 7


def test_of_two_initializers_the_user_runs_one(tmp_path):
    model = stripped(gl.load(iterator_graph(2), fetch="y"))
    assert "Run an initializer of 'IteratorV2'" in needs(model, tmp_path / "out")
    with oracle.session(model) as session:
        session.run("start1")
        assert session.run("y:0") == 21


def test_a_cut_has_the_shape_that_the_op_declares_and_needs_no_initializer(tmp_path):
    model = stripped(gl.load(iterator_graph().as_graph_def(), fetch="y", feed="next"))
    assert model.attributes("next")["shape"] == (None, 3)
    assert sorted(model.nodes["op"]) == ["Const", "Placeholder", "Sum"]
    saved_runnable(model, tmp_path / "out.pb")
    with tf.Graph().as_default() as graph:
        queue = v1.FIFOQueue(9, [tf.int32, tf.float32], [[], [5]], name="queue")
        tf.negative(queue.dequeue_many(2, name="batch")[1], name="y")
    model = gl.load(graph.as_graph_def(), fetch="y")
    assert "fills 'queue'" in needs(model, tmp_path / "out.pb")
    cut = stripped(model.with_roots(feed="batch:1"))
    assert cut.attributes("batch/input_1")["shape"] == (None, 5)


@pytest.mark.parametrize("resource", [True, False])
def test_local_variables_are_frozen_or_keep_their_initializers(tmp_path, resource):
    local = {"collections": ["local_variables"], "use_resource": resource}
    with checkpointed(tmp_path / "c") as x:
        weight = v1.get_variable("w", initializer=3.0, use_resource=resource)
        fixed = v1.Variable(4.0, name="fixed", **local)
        ones = v1.Variable(tf.ones([2000]), name="ones", **local)
        derived = v1.Variable(0.0, name="derived", **local)
        derived._initializer_op = v1.assign(derived, weight * 2, name="derive")
        tf.add(x * weight * fixed, tf.reduce_sum(ones), name="y")
        tf.multiply(x, derived, name="z")
    model = stripped(gl.load(tmp_path / "c", fetch="y"))
    saved_runnable(model, tmp_path / "out.pb")
    assert oracle.evaluate(model, "y:0", {"x:0": 1}) == 2012
    model = stripped(gl.load(tmp_path / "c", fetch="z"))
    assert "to fill 'derived'" in needs(model, tmp_path / "out.pb")
    with v1.Session(graph=tf.Graph()) as session:
        v1.saved_model.load(session, ["serve"], str(saved_runnable(model, tmp_path / "out")))
        assert session.run("z:0", {"x:0": 1}) == 6


def test_a_local_variable_that_the_init_op_sets_is_frozen(tmp_path):
    with v1.Session(graph=tf.Graph()) as session:
        x = v1.placeholder(tf.float32, [], name="x")
        y = tf.multiply(x, v1.Variable(4.0, collections=["local_variables"]), name="y")
        builder = v1.saved_model.Builder(str(tmp_path / "in"))
        signatures = {"serving_default": v1.saved_model.predict_signature_def({"x": x}, {"y": y})}
        init = v1.local_variables_initializer()
        builder.add_meta_graph_and_variables(session, ["serve"], signatures, main_op=init)
        builder.save()
    model = stripped(gl.load(tmp_path / "in"))
    assert oracle.evaluate(model, "y:0", {"x:0": 2}) == 8
    assert serve(saved_runnable(model, tmp_path / "out"), x=tf.constant(2.0)) == 8


@pytest.mark.parametrize("sharded", [True, False])
def test_a_saver_can_be_chosen(tmp_path, sharded):
    with v1.Session(graph=tf.Graph()) as session:
        weight = v1.get_variable("w", initializer=1.0)
        tf.multiply(v1.placeholder(tf.float32, [], name="x"), weight, name="y")
        average = tf.train.ExponentialMovingAverage(0.5)
        average.apply([weight])
        for_averages = v1.train.Saver(average.variables_to_restore(), sharded=sharded)
        session.run(v1.global_variables_initializer())
        session.run(weight.assign(7.0))
        prefix = v1.train.Saver().save(session, str(tmp_path / "c"))
    trace = gl.run(gl.load(prefix, fetch="y"), "inference")
    assert oracle.evaluate(trace.model, "y:0", {"x:0": 1}) == 7
    assert "'save'" in notes(*trace.warnings)["other_savers"]
    model = gl.load(prefix, fetch="y", saver="save")
    assert oracle.evaluate(stripped(model), "y:0", {"x:0": 1}) == 1
    assert serve(saved_runnable(gl.run(model).model, tmp_path / "out"), x=tf.constant(1.0)) == 1
    written = v1.MetaGraphDef.FromString(gl.save(model, tmp_path / "c.meta").read_bytes()).saver_def
    assert written.save_tensor_name == for_averages.saver_def.save_tensor_name
    with pytest.raises(gl.UsageError, match="has: 'save', 'save_1'"):
        gl.load(prefix, saver="ema")


@pytest.mark.parametrize("sharded", [True, False])
def test_a_v1_checkpoint_is_found_frozen_and_carried(tmp_path, sharded):
    with checkpointed(tmp_path / "c", write_version=1, sharded=sharded) as x:
        tf.multiply(x, v1.get_variable("w", initializer=3.0, use_resource=False), name="y")
    model = gl.load(tmp_path / "c", fetch="y")
    assert oracle.evaluate(stripped(model), "y:0", {"x:0": 1}) == 3
    with v1.Session(graph=tf.Graph()) as session:
        v1.saved_model.load(session, ["serve"], str(saved_runnable(model, tmp_path / "out")))
        assert session.run("y:0", {"x:0": 1}) == 3


def test_variables_without_their_checkpoint_are_told(tmp_path):
    model = gl.datasets.load("dropout_checkpoint", fetch="probabilities")
    for name in ("out.pb", "out.meta"):
        assert "run 'save/restore_all' with the prefix of the" in needs(model, tmp_path / name)
    assert "no values for" in needs(gl.load(tmp_path / "out.meta"), tmp_path / "folder")
    assert "initialize or restore" in needs(gl.load(tmp_path / "out.pb"), tmp_path / "again.pb")
    assert needs(model, tmp_path / "folder") == ""


def test_ops_that_the_file_cannot_bring_along_are_told(tmp_path):
    text = "x = Placeholder(); c = Custom(x); y = PyFuncStateless(c); unread = Other(x)"
    said = needs(graphs.model(text, fetch="y"), tmp_path / "out.pb")
    assert said.endswith("can run 'y'. Load the library that defines 'Custom'.")


@pytest.mark.parametrize("is_read", [False, True])
def test_a_seed_goes_only_if_no_output_reads_it(tmp_path, is_read):
    generator, weight = tf.random.Generator.from_seed(1), tf.Variable(2.0)

    def forward(x):
        noise = generator.normal([])
        return x * weight + (noise if is_read else 0.0)

    model = exported(tmp_path, forward, tf.TensorSpec([], name="x"), g=generator, w=weight)
    assert ("no values" in needs(stripped(model), tmp_path / "out.pb")) == is_read
    folder = saved_runnable(stripped(model), tmp_path / "out")
    assert serve(folder, x=tf.constant(1.0)) == serve(tmp_path / "in", x=tf.constant(1.0))


def test_a_keras_rnn_with_dropout_is_frozen_as_one_network_with_both_signatures(tmp_path):
    net = tf.keras.Sequential(
        [tf.keras.Input((4, 3), name="x"), tf.keras.layers.LSTM(2, dropout=0.2)]
    )
    trace, x = gl.run(gl.load(net), "inference"), np.ones((1, 4, 3), "float32")
    assert trace.model.nodes["op"].str.contains("Var|While").sum() == 1
    saved_runnable(trace.model, tmp_path / "out.pb")
    loaded = tf.saved_model.load(str(saved_runnable(trace.model, tmp_path / "out")))
    assert sorted(loaded.signatures) == ["serve", "serving_default"]
    for signature in loaded.signatures.values():
        np.testing.assert_allclose(signature(x=tf.constant(x))["output_0"], net(x), atol=1e-6)
    if hasattr(tf.keras.layers, "TFSMLayer"):  # Keras 2 has none.
        layer = tf.keras.layers.TFSMLayer(str(tmp_path / "out"))
        np.testing.assert_allclose(layer(x), net(x), atol=1e-6)


def test_signatures_that_differ_keep_their_own_networks(tmp_path):
    module, specs = tf.Module(), [tf.TensorSpec([], name="a"), tf.TensorSpec([], name="b")]
    module.first = tf.function(lambda a, b: a - b, input_signature=specs, autograph=False)
    module.second = tf.function(lambda a, b: b - a, input_signature=specs, autograph=False)
    loaded = tf.saved_model.load(str(gl.save(stripped(gl.load(module)), tmp_path / "out")))
    given = {"a": tf.constant(3.0), "b": tf.constant(1.0)}
    assert {key: float(f(**given)["output_0"]) for key, f in loaded.signatures.items()} == {
        "first": 2,
        "second": -2,
    }


def test_what_an_in_place_op_overwrites_does_not_become_constant(tmp_path):
    weight, bias = tf.Variable([1.0, 2.0]), tf.Variable(5.0)

    def forward(x):
        return tf.raw_ops.InplaceAdd(x=weight * 2.0, i=[1], v=x[None]) + bias

    model = exported(tmp_path, forward, tf.TensorSpec([], name="x"), w=weight, b=bias)
    trace = gl.run(model, "inference")
    decisions = trace.decisions["reason"].value_counts()
    assert (decisions["overwritten"], decisions["frozen"]) == (1, 1)
    served = tf.saved_model.load(str(saved_runnable(trace.model, tmp_path / "out"))).signatures
    for _ in range(3):
        assert served["serving_default"](x=tf.constant(1.0))["output_0"].numpy().tolist() == [7, 10]
    with tf.Graph().as_default() as graph:
        tf.raw_ops.InplaceAdd(x=v1.placeholder(tf.float32, [2], "start") * 2, i=[1], v=[1.0])
    with pytest.raises(gl.UsageError, match="in-place"):
        gl.run(gl.load(graph), gl.passes.SetConstants({"start": 1}))


@pytest.mark.parametrize("functional", [True, False])
def test_a_gather_with_batch_dims_is_frozen_inside_a_loop(tmp_path, functional):
    with training_graphs.control_flow(functional=functional), checkpointed(tmp_path / "c") as x:
        table = v1.Variable(np.arange(8.0, dtype="f").reshape(2, 4), use_resource=True)

        def step(i, total):
            row = tf.raw_ops.ResourceGather(
                resource=table.handle, indices=tf.fill([2, 1], i), dtype=tf.float32, batch_dims=1
            )
            return i + 1, total + tf.reduce_sum(row)

        tf.identity(tf.while_loop(lambda i, _: i < 2, step, (0, x))[1], name="y")
    model = stripped(gl.load(tmp_path / "c", fetch="y"))
    assert oracle.evaluate(model, "y:0", {"x:0": 0}) == 0 + 4 + 1 + 5


def test_a_function_brings_what_it_captures_and_keeps_its_names(tmp_path):
    weight, offset = tf.Variable(2.0), tf.constant(np.ones(999, "float32"))
    forward = tf.function(
        lambda x: tf.multiply(x, weight, name="scaled") + tf.reduce_sum(offset),
        input_signature=[tf.TensorSpec([], name="x")],
        autograph=False,
    )
    model = gl.load(forward)
    weight.assign(0.0)
    assert (model.path, model.roots.query("role == 'feed'")["name"].tolist()) == (None, ["x"])
    assert oracle.evaluate(stripped(model.with_roots(fetch="scaled")), "scaled:0", {"x:0": 3}) == 6
    for step in (model, stripped(model)):
        assert serve(saved_runnable(step, tmp_path / "out"), x=tf.constant(3.0)) == 1005


def test_the_copy_of_a_live_objects_weights_goes_with_the_model():
    weight = tf.Variable(2.0)
    model = gl.load(tf.function(lambda: weight * 2, input_signature=[], autograph=False))
    scratch = model.source.document.path.parent
    assert scratch.exists()
    del model
    gc.collect()
    assert not scratch.exists()


def test_an_object_that_cannot_be_traced_says_so():
    with pytest.raises(gl.UsageError, match="input_signature"):
        gl.load(tf.Module())
    with pytest.raises(gl.UsageError, match="input_signature"):
        gl.load(tf.function(tf.negative))
    with pytest.raises(gl.UsageError, match=r"(?s)cannot export this Sequential.*keras\.Input"):
        gl.load(tf.keras.Sequential([tf.keras.layers.Dense(1)]))


def test_a_new_signature_keeps_the_keys_of_its_tensors(tmp_path):
    with v1.Session(graph=tf.Graph()) as session:
        x = v1.placeholder(tf.float32, [], name="tensor_x")
        outputs = {"low": tf.negative(x, "tensor_low"), "high": tf.exp(tf.square(x, "inner"))}
        v1.saved_model.simple_save(session, str(tmp_path / "in"), {"pixels": x}, outputs)
    model = stripped(gl.load(tmp_path / "in", fetch=["tensor_low", "inner"]))
    served = tf.saved_model.load(str(gl.save(model, tmp_path / "out"))).signatures
    results = served["serving_default"](pixels=tf.constant(3.0))
    assert {key: float(value) for key, value in results.items()} == {"low": -3, "inner": 9}


@pytest.mark.parametrize("change", ["remove", "rewrite"])
def test_side_files_that_changed_after_loading_are_refused(tmp_path, change):
    source, target = tmp_path / "in", tmp_path / "out"
    gl.save(gl.datasets.load("keras_classifier"), source)
    (source / "assets").mkdir(exist_ok=True)
    (source / "assets" / "words.txt").write_text("one")
    model = gl.load(source)
    for _ in range(2):  # Saving over the source changes nothing that it needs.
        gl.save(model, source)
    gl.save(model, target)
    before = {path: path.read_bytes() for path in target.rglob("*") if path.is_file()}
    for file in (source / "assets" / "words.txt", *(source / "variables").iterdir()):
        shutil.copyfile(file, tmp_path / "backup")
        file.unlink() if change == "remove" else file.write_bytes(file.read_bytes()[::-1])
        with pytest.raises(gl.FormatError, match=f"{file.name} (is gone|has changed)"):
            gl.save(model, target)
        if file.parent.name == "variables":
            with pytest.raises(gl.FormatError, match="since the model was loaded"):
                stripped(model)
        shutil.copyfile(tmp_path / "backup", file)
    assert {path: path.read_bytes() for path in target.rglob("*") if path.is_file()} == before
    gl.save(model, target)


def test_a_variable_does_not_take_the_value_that_another_is_saved_under_its_name(tmp_path):
    with v1.Session(graph=tf.Graph()) as session:
        unsaved, saved = v1.Variable(2.0, name="a"), v1.Variable(5.0, name="b")
        tf.add(unsaved, saved, name="y")
        session.run(v1.global_variables_initializer())
        v1.train.Saver({"a": saved}).save(session, str(tmp_path / "c"))
    trace = gl.run(gl.load(tmp_path / "c", fetch="y"), "inference")
    assert "'a'" in notes(*trace.warnings)["nodes_stay"]
    with oracle.session(trace.model) as session:
        session.run("a/Assign")
        assert session.run("y:0") == 7


def test_a_checkpoint_that_lacks_a_shard_is_told(tmp_path):
    with v1.Session(graph=tf.Graph(), config=oracle.unoptimized_config()) as session:
        with tf.device("/cpu:1"):
            far = v1.Variable(2.0)
        with tf.device("/cpu:0"):
            tf.add(far, v1.Variable(5.0), name="y")
        session.run(v1.global_variables_initializer())
        v1.train.Saver(sharded=True).save(session, str(tmp_path / "c"))
    for is_whole in (True, False):
        model = gl.load(tmp_path / "c", fetch="y")
        for name in ("out", "c.meta"):
            assert ("no values" not in needs(model, tmp_path / name)) == is_whole
        (tmp_path / "c.data-00001-of-00002").unlink(missing_ok=True)


def test_a_vocabulary_that_is_not_where_the_graph_says_is_told(tmp_path):
    (file := tmp_path / "words.txt").write_text("zero\none\n")
    with tf.Graph().as_default() as graph:
        words = tf.lookup.TextFileInitializer(str(file), tf.string, -2, tf.int64, -1)
        x = v1.placeholder(tf.string, [], name="x")
        tf.identity(tf.lookup.StaticHashTable(words, -1).lookup(x), name="y")
    model = stripped(gl.load(graph, fetch="y"))
    assert serve(saved_runnable(model, tmp_path / "out"), x=tf.constant("one")) == 1
    file.unlink()
    assert "words.txt', which is not there" in needs(model, tmp_path / "out")


@pytest.mark.parametrize("mutable", [True, False])
def test_an_anonymous_table_is_told_once_its_python_object_is_gone(tmp_path, mutable):
    if mutable:
        table = tf.lookup.experimental.MutableHashTable(
            tf.int32, tf.int32, -1, experimental_is_anonymous=True
        )
        table.insert(4, 7)
    else:
        contents = tf.lookup.KeyValueTensorInitializer([4], [7])
        table = tf.lookup.StaticHashTable(contents, -1, experimental_is_anonymous=True)
    model = exported(tmp_path, table.lookup, tf.TensorSpec([], tf.int32, "x"), table=table)
    assert serve(saved_runnable(gl.run(model).model, tmp_path / "out"), x=tf.constant(4)) == 7
    assert "anonymous table" in needs(stripped(model), tmp_path / "out")


def test_a_dense_table_keeps_its_contents(tmp_path):
    table = tf.lookup.experimental.DenseHashTable(tf.int64, tf.int64, -1, -2, -3)
    key, weight = tf.constant([4], tf.int64), tf.Variable(3, dtype=tf.int64)
    table.insert(key, key + 3)
    spec = tf.TensorSpec([1], tf.int64, "x")
    model = exported(tmp_path, lambda x: table.lookup(x) * weight, spec, t=table, w=weight)
    assert serve(saved_runnable(stripped(model), tmp_path / "out"), x=key) == 21
    assert "no values for" in needs(stripped(model), tmp_path / "out.pb")
