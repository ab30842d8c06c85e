"""Folding the ops that only TensorFlow has, checked by running it."""

import numpy as np
import pytest

import graphlab as gl
from tests import graphs

tf = pytest.importorskip("tensorflow")
from tests import oracle  # noqa: E402

v1 = tf.compat.v1
RANDOM = np.random.default_rng(0)


def floats(*shape):
    return RANDOM.uniform(0.5, 2, shape).astype(np.float32)


def ops(model):
    return sorted(model.nodes.query("kind == 'op' and op not in ('Const', 'Placeholder')")["op"])


def evaluate(model, fetch, feed):
    """Not every CPU has kernels for channels that come first, so TensorFlow may transpose."""
    config = v1.ConfigProto()
    options = config.graph_options.rewrite_options
    options.cpu_layout_conversion, options.min_graph_nodes = options.NCHW_TO_NHWC, -1
    with v1.Graph().as_default(), v1.Session(config=config) as session:
        v1.import_graph_def(oracle.saved_graph_def(model), name="")
        return session.run(fetch, feed)


def biased_convolution(follow, bias_layout="NCHW"):
    """All axes after the batch have one size, so a bias along the wrong one would still run."""
    with tf.Graph().as_default() as graph:
        x = v1.placeholder(tf.float32, [None, 3, 3, 3], "x")
        conv = tf.nn.conv2d(x, floats(2, 2, 3, 3), 1, "SAME", "NCHW")
        tf.identity(follow(tf.nn.bias_add(conv, floats(3), bias_layout)), "y")
    return gl.load(graph, fetch="y")


def normalized(x):
    return v1.nn.fused_batch_norm(x, *floats(4, 3), data_format="NCHW", is_training=False)[0]


@pytest.mark.parametrize("follow", [normalized, lambda x: x * floats(3, 1, 1) - floats(3, 1, 1)])
def test_a_layer_folds_through_a_bias_whose_channels_come_first(follow):
    model, feed = biased_convolution(follow), {"x:0": floats(2, 3, 3, 3)}
    folded = gl.run(model, "simplify").model
    assert ops(folded) == ["BiasAdd", "Conv2D", "Identity"]
    expected = evaluate(model, "y:0", feed)
    np.testing.assert_allclose(evaluate(folded, "y:0", feed), expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("follow", "bias_layout"), [(normalized, "NHWC"), (lambda x: x * floats(3), "NCHW")]
)
def test_a_constant_along_another_axis_than_the_channels_does_not_fold(follow, bias_layout):
    trace = gl.run(biased_convolution(follow, bias_layout), "fold_batch_norms")
    assert trace[1].status == "unchanged"
    assert trace.decisions["reason"].tolist() == ["not_by_channel"]


def measured(*shapes, out_type=tf.int32, fetch="y"):
    with tf.Graph().as_default() as graph:
        inputs = [v1.placeholder(tf.float32, shape, f"x{i}") for i, shape in enumerate(shapes)]
        found = tf.raw_ops.ShapeN(input=inputs, out_type=out_type, name="shapes")
        tf.identity(tf.concat(found, 0), "y")
    return gl.load(graph, fetch=fetch)


@pytest.mark.parametrize("out_type", [tf.int32, tf.int64])
@pytest.mark.parametrize(
    ("first", "second", "left"),
    [
        ([2, 3], [5], ["Identity"]),
        ([None, 3], [5], ["ConcatV2", "Identity", "Shape"]),
        ([2, 3], None, ["ConcatV2", "Identity", "Shape"]),
        ([None, 3], [None], ["ConcatV2", "Identity", "ShapeN"]),
    ],
)
def test_shape_n_folds_if_at_most_one_shape_is_dynamic(first, second, left, out_type):
    trace = gl.run(measured(first, second, out_type=out_type), "fold_shapes,fold_constants")
    assert ops(trace.model) == left
    assert ("dynamic_size" in set(trace.why("shapes")["reason"])) == ("ShapeN" in left)
    found = oracle.evaluate(trace.model, "y:0", {"x0:0": floats(2, 3), "x1:0": floats(5)})
    assert (found.tolist(), found.dtype) == ([2, 3, 5], out_type.as_numpy_dtype)


def test_a_shape_n_that_is_fetched_stays():
    trace = gl.run(measured([2], [3], fetch="shapes:1"), "fold_shapes")
    assert trace.decisions["reason"].tolist() == ["named_outputs"]


def test_each_part_of_a_shape_n_is_dead_if_any_input_is():
    with tf.Graph().as_default() as graph:
        x, flag = v1.placeholder(tf.float32, [None], "x"), v1.placeholder(tf.bool, [], "flag")
        skipped, taken = tf.raw_ops.Switch(data=tf.zeros([4]), pred=flag)
        dynamic, fixed = tf.raw_ops.ShapeN(input=[x, taken], name="shapes")
        otherwise = tf.cast(skipped[:1], tf.int32)
        for name, shape in (("dynamic", dynamic), ("fixed", fixed)):
            tf.raw_ops.Merge(inputs=[shape, otherwise], name=name)
    folded = gl.run(gl.load(graph, fetch=["dynamic", "fixed"]), "fold_shapes").model
    assert "ShapeN" not in ops(folded)
    assert "^" in graphs.lines(folded)["shapes/Shape"]
    for flag, expected in ((True, [[2], [4]]), (False, [[0], [0]])):
        found = oracle.evaluate(folded, ["dynamic:0", "fixed:0"], {"x:0": [1, 1], "flag:0": flag})
        np.testing.assert_equal(found, expected)


def test_a_reader_of_a_shape_n_is_rewritten_in_the_same_round():
    with tf.Graph().as_default() as graph:
        x, w = v1.placeholder(tf.float32, [None, 6], "x"), v1.placeholder(tf.float32, [3, 2], "w")
        own, other = tf.raw_ops.ShapeN(input=[x, w])
        tf.reshape(x, tf.concat([own[:1], other], 0), "y")
    trace = gl.run(gl.load(graph, fetch="y"), "simplify")
    assert ops(trace.model) == ["Reshape"]
    assert oracle.evaluate(trace.model, "y:0", {"x:0": floats(4, 6)}).shape == (4, 3, 2)


def test_the_gradient_of_a_convolution_verifies_without_its_shape_n():
    with tf.Graph().as_default() as graph:
        x = v1.placeholder(tf.float32, [None, 4, 4, 2], "x")
        w = v1.placeholder(tf.float32, [2, 2, 2, 3], "w")
        gradients = tf.gradients(tf.square(tf.nn.conv2d(x, w, 1, "SAME")), [x, w])
    trace = gl.run(gl.load(graph, fetch=[g.name for g in gradients]), "fold_shapes")
    assert "ShapeN" in ops(trace[0].model)
    assert "ShapeN" not in ops(trace.model)
    assert set(gl.verify(trace)["verdict"]) == {"equal"}


def test_a_saved_models_python_functions_stay_beside_their_inlined_copies(tmp_path):
    module = tf.Module()
    spec = [tf.TensorSpec([2], tf.float32, "x")]
    module.f = tf.function(lambda x: tf.sin(tf.cos(x)), spec, autograph=False)
    tf.saved_model.save(module, str(tmp_path / "given"), signatures=module.f)
    model, x = gl.load(tmp_path / "given"), floats(2)
    kept, deployed = (gl.run(model, text).model for text in ("simplify", "inference,simplify"))
    assert [ops(each).count("Sin") for each in (model, kept, deployed)] == [1, 3, 1]
    loaded = tf.saved_model.load(str(gl.save(kept, tmp_path / "kept")))
    for found in (loaded.f(x), *loaded.signatures["serving_default"](x=x).values()):
        np.testing.assert_allclose(found, np.sin(np.cos(x)), rtol=1e-6)


def test_a_dynamic_size_is_followed_through_the_ops_that_hand_it_on():
    with tf.Graph().as_default() as graph:
        x = v1.placeholder(tf.float32, [None, 1, None], "x")
        restored = tf.expand_dims(tf.squeeze(tf.tanh(x), 1), 1)
        tf.negative(tf.reshape(restored, tf.shape(x)), "y")
    result = gl.run(gl.load(graph, fetch="y"), "simplify").model
    assert ops(result) == ["Neg", "Tanh"]
    given = floats(2, 1, 3)
    found = oracle.evaluate(result, "y:0", {"x:0": given})
    np.testing.assert_allclose(found, -np.tanh(given), rtol=1e-5)


def test_two_reads_of_a_variable_do_not_share_a_dynamic_size():
    with tf.Graph().as_default() as graph:
        variable = tf.raw_ops.VariableV2(shape=None, dtype=tf.float32)
        variable.set_shape([None])
        reads = [v1.placeholder(tf.float32, [None], "x")]
        for _ in range(2):
            longer = tf.concat([reads[-1]] * 2, 0)
            with tf.control_dependencies([v1.assign(variable, longer, validate_shape=False)]):
                reads.append(tf.tanh(variable))
        tf.subtract(tf.shape(reads[2]), tf.shape(reads[1]), "y")
    model = gl.load(graph.as_graph_def(add_shapes=True), fetch="y")
    for each in (model, gl.run(model, "simplify").model):
        assert oracle.evaluate(each, "y:0", {"x:0": floats(3)}).tolist() == [6]


def test_two_calls_of_a_function_do_not_share_a_dynamic_size():
    spec = [tf.TensorSpec([None, 2])]
    body = tf.function(lambda v: tf.reshape(tf.reshape(v * 1, [-1, 1, 2]), [-1]), spec, False)
    with tf.Graph().as_default() as graph:
        a, b = (body(v1.placeholder(tf.float32, [None, 2], name)) for name in "ab")
        tf.equal(tf.shape(a), tf.shape(b), "y")
    result = gl.run(gl.load(graph, fetch="y"), "simplify_arithmetic,simplify").model
    found = oracle.evaluate(result, "y:0", {"a:0": floats(1, 2), "b:0": floats(3, 2)})
    assert found.tolist() == [False]
