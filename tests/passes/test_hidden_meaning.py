"""Nodes that mean more than their op says: random draws, gradients and other implementations."""

import pytest

import graphlab as gl
from tests import graphs, oracle
from tests.graphs import verdict
from tests.notes import notes
from tests.oracle import tf, v1


@pytest.mark.parametrize("pool", [tf.nn.fractional_max_pool, tf.nn.fractional_avg_pool])
@pytest.mark.parametrize("in_function", [False, True])
def test_random_poolings_are_not_merged(pool, in_function):
    def pooled(x):
        return pool(x, [1, 1.4, 1.4, 1])[0]

    with tf.Graph().as_default() as graph:
        x = v1.placeholder(tf.float32, [1, 20, 20, 1])
        draw = tf.function(pooled, autograph=False) if in_function else pooled
        tf.subtract(draw(x), draw(x), name="y")
    model = gl.load(graph, fetch="y")
    for result in (gl.run(model).model, gl.run(model, "inference").model):
        assert result.edges.query("dst_name == 'y'")["src"].nunique() == 2


@pytest.mark.parametrize("attribute", ["api_implements", "_implements"])
def test_a_function_that_may_be_replaced_is_not_inlined(attribute):
    graph = graphs.graph_def("x = Placeholder(); y = f(x)")
    function = graph.library.function.add(signature={"name": "f"}, ret={"out": "a"})
    function.signature.input_arg.add(name="a", type="DT_FLOAT")
    function.signature.output_arg.add(name="out", type="DT_FLOAT")
    function.attr[attribute].s = b"lstm"
    trace = gl.run(gl.load(graph, fetch="y"), "inline_functions")
    assert verdict(trace, "y") == ("kept", "not_inlinable")


def warns_of_gradients(trace):
    return "gradients_removed" in notes(*trace.warnings)


def test_a_saved_custom_gradient_is_kept_or_its_loss_is_noted(tmp_path):
    @tf.custom_gradient
    def rounded(x):
        return tf.round(x), lambda upstream: upstream * 5

    module = tf.Module()
    module.f = tf.function(lambda x: rounded(x) * 3, [tf.TensorSpec([])], autograph=False)
    tf.saved_model.save(module, str(tmp_path / "in"))
    assert warns_of_gradients(gl.run(gl.load(tmp_path / "in")))

    trace = gl.run(gl.load(tmp_path / "in", non_differentiable_rewrites=False))
    loaded = tf.saved_model.load(str(gl.save(trace.model, tmp_path / "out")))
    x = tf.constant(0.3)
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = loaded.f(x)
    assert tape.gradient(y, x) == 15 and not warns_of_gradients(trace)


@pytest.mark.parametrize("pipeline", ["model_pruner", "dependency_optimizer", "debug_stripper"])
def test_an_overridden_gradient_is_kept_or_its_loss_is_noted(pipeline):
    op = "CheckNumerics" if pipeline == "debug_stripper" else "Identity"
    text = f"x = Placeholder(); i = {op}(x, _gradient_op_type='Neg'); y = Square(i)"
    assert warns_of_gradients(gl.run(graphs.model(text, fetch="y"), pipeline))

    trace = gl.run(graphs.model(text, fetch="y", non_differentiable_rewrites=False), pipeline)
    assert verdict(trace, "i") == ("kept", "custom_gradient")
    with oracle.session(trace.model) as session:
        x, y = map(session.graph.get_tensor_by_name, ("x:0", "y:0"))
        assert session.run(tf.gradients(y, x), {x: 3.0}) == [-6]


def test_a_function_with_a_gradient_of_its_own_is_kept_or_its_loss_is_noted():
    graph = graphs.graph_def("x = Placeholder(); y = f(x)")
    for name in ("f", "g"):
        function = graph.library.function.add(signature={"name": name}, ret={"out": "a"})
        function.signature.input_arg.add(name="a", type="DT_FLOAT")
        function.signature.output_arg.add(name="out", type="DT_FLOAT")
    graph.library.gradient.add(function_name="f", gradient_func="g")
    assert warns_of_gradients(gl.run(gl.load(graph, fetch="y"), "inline_functions"))
    careful = gl.load(graph, fetch="y", non_differentiable_rewrites=False)
    assert verdict(gl.run(careful, "inline_functions"), "y") == ("kept", "custom_gradient")
