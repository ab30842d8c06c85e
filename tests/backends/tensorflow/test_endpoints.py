"""A frozen SavedModel is called as the export was: by its endpoints, and in TFSMLayer."""

import numpy as np
import pytest

import graphlab as gl
from tests.backends.tensorflow.test_state import saved_runnable, stripped
from tests.oracle import tf, v1

keras = tf.keras
HAS_LAYER = hasattr(keras.layers, "TFSMLayer")  # Keras 2 has none.
X = np.linspace(-1, 1, 96, dtype="float32").reshape(2, 4, 4, 3)


def in_session(folder, signature, **inputs):
    """Run a signature as TensorFlow Serving does, which knows nothing of objects."""
    with v1.Session(graph=tf.Graph()) as session:
        described = v1.saved_model.load(session, ["serve"], str(folder)).signature_def[signature]
        feed = {described.inputs[key].name: value for key, value in inputs.items()}
        return session.run({key: info.name for key, info in described.outputs.items()}, feed)


def small_network(keras):
    x = keras.Input((4, 4, 3), name="x")
    return keras.Model(x, keras.layers.BatchNormalization()(keras.layers.Conv2D(2, 3)(x)))


def assert_serves_like(net, folder):
    loaded, expected = tf.saved_model.load(str(folder)), net(X)
    np.testing.assert_allclose(loaded.serve(X), expected, atol=1e-6)
    assert sorted(loaded.signatures) == ["serve", "serving_default"]
    for name, signature in loaded.signatures.items():
        np.testing.assert_allclose(signature(x=tf.constant(X))["output_0"], expected, atol=1e-6)
        np.testing.assert_allclose(in_session(folder, name, x=X)["output_0"], expected, atol=1e-6)
    if HAS_LAYER:
        layer = keras.layers.TFSMLayer(str(folder))
        np.testing.assert_allclose(layer(X), expected, atol=1e-6)
        assert layer(keras.Input((4, 4, 3))).shape == (None, 2, 2, 2)
    ops = gl.load(folder).nodes["op"]
    assert ((ops == "Conv2D").sum(), ops.str.contains("Var").sum()) == (1, 0)


def test_a_keras_export_keeps_its_endpoint_through_any_number_of_rounds(tmp_path):
    net = small_network(keras)
    model = gl.load(net)
    assert model.name == net.name
    for number, pipeline in enumerate(["inference", "cleanup", "inference,simplify"]):
        folder = saved_runnable(gl.run(model, pipeline).model, tmp_path / str(number))
        assert_serves_like(net, folder)
        model = gl.load(folder)


def test_a_tf_keras_model_loads_and_keeps_its_endpoint(tmp_path):
    net = small_network(pytest.importorskip("tf_keras"))
    assert_serves_like(net, saved_runnable(stripped(gl.load(net)), tmp_path / "out"))


def test_an_endpoint_keeps_the_order_and_nesting_of_its_arguments_and_results(tmp_path):
    module, z, a = tf.Module(), tf.TensorSpec([], name="z"), tf.TensorSpec([], name="a")
    module.w = tf.Variable(np.full(9999, 2, "float32"))
    module.many = tf.function(
        lambda pair: [pair[0] - pair[1] * module.w[n] * n for n in range(12)],
        input_signature=[(z, a)],
        autograph=False,
    )
    module.total = tf.function(
        lambda z: {"sum": tf.reduce_sum(module.w * z)}, input_signature=[z], autograph=False
    )
    folder = saved_runnable(stripped(gl.load(module)), tmp_path / "out")
    loaded = tf.saved_model.load(str(folder))
    assert list(map(float, loaded.many((100.0, 1.0)))) == list(range(100, 76, -2))
    assert loaded.total(z=1.0) == in_session(folder, "total", z=1) == {"sum": 19998}
    assert in_session(folder, "many", z=100, a=1)["output_10"] == 80
    assert (folder / "saved_model.pb").stat().st_size < 2 * 9999 * 4  # The weight is there once.


@pytest.mark.skipif(not HAS_LAYER, reason="It needs Keras 3.")
def test_an_endpoint_finds_its_tables_filled(tmp_path):
    words = keras.Input((1,), dtype="string", name="words")
    ids = keras.layers.StringLookup(vocabulary=["a", "b"])(words)
    net = keras.Model(words, keras.layers.Embedding(3, 2)(ids))
    folder = saved_runnable(stripped(gl.load(net)), tmp_path / "out")
    given = tf.constant([["b"], ["?"]])
    np.testing.assert_array_equal(keras.layers.TFSMLayer(str(folder))(given), net(given))
    served = in_session(folder, "serve", words=given.numpy())
    np.testing.assert_array_equal(served["output_0"], net(given))


@pytest.mark.parametrize(
    "step",
    [gl.passes.SetConstants({"serving_default_b": 1}), "set_shapes({'serving_default_a': [1]})"],
)
def test_a_changed_interface_leaves_only_signatures(tmp_path, step):
    module, specs = tf.Module(), [tf.TensorSpec([None], name="a"), tf.TensorSpec([], name="b")]
    module.run = tf.function(lambda a, b: a - b, input_signature=specs, autograph=False)
    model = gl.run(gl.load(module), [step, "inference"]).model
    loaded = tf.saved_model.load(str(gl.save(model, tmp_path / "out")))
    signature = loaded.signatures["serving_default"]
    given = {"a": tf.constant([3.0]), "b": tf.constant(1.0)}
    result = signature(**{key: given[key] for key in signature.structured_input_signature[1]})
    assert (result["output_0"], hasattr(loaded, "run")) == (2, False)


def test_a_module_whose_functions_are_methods_loads_and_stays_callable(tmp_path):
    class Scale(tf.Module):
        def __init__(self):
            self.w = tf.Variable(2.0)

        @tf.function(input_signature=[tf.TensorSpec([], name="x")], autograph=False)
        def __call__(self, x):
            return self.untyped(x)

        @tf.function(input_signature=[tf.TensorSpec([], name="x")], autograph=False)
        def inverse(self, x):
            return x / self.w

        @tf.function(autograph=False)
        def untyped(self, x):
            return x * self.w

    loaded = tf.saved_model.load(str(gl.save(stripped(gl.load(Scale())), tmp_path / "out")))
    assert (loaded(3.0), loaded.inverse(3.0)) == (6, 1.5)
    module = Scale()
    assert stripped(gl.load(module.inverse)).constant("truediv/ReadVariableOp/resource") == 2
