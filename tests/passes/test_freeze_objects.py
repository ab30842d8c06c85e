"""Freezing the weights of Python objects, as TensorFlow saves them."""

import numpy as np
import pytest
from packaging.version import Version

import graphlab as gl
from tests import oracle

tf = pytest.importorskip("tensorflow")
keras = pytest.importorskip("keras")

X = np.float32([[1, 2, 3]])


def traced(function):
    return tf.function(function, [tf.TensorSpec([None, 3], name="x")], autograph=False)


@pytest.mark.parametrize("is_saved", [False, True])
def test_keras_weights_in_a_module_freeze(is_saved, tmp_path):
    module, random = tf.Module(), np.random.default_rng(0)
    layers = [keras.layers.Dense(3), keras.layers.BatchNormalization(), keras.layers.Dense(3)]
    module.net = keras.Sequential([keras.Input((3,)), *layers])
    module.net.set_weights([random.uniform(0.5, 1, weight.shape) for weight in module.net.weights])
    module.scale = tf.Variable(2.0)
    module.serve = traced(lambda x: module.net(x) * module.scale)
    if is_saved:
        tf.saved_model.save(module, str(tmp_path / "saved"), signatures=module.serve)
    trace = gl.run(gl.load(tmp_path / "saved" if is_saved else module), "inference")
    assert "VarHandleOp" not in set(trace.model.nodes["op"])
    found = oracle.serve(gl.save(trace.model, tmp_path / "frozen"), x=X)
    np.testing.assert_allclose(found, module.serve(X), rtol=1e-6)
    if is_saved:
        assert set(gl.verify(trace)["verdict"]) == {"equal"}


@pytest.mark.parametrize("in_loop", [False, True])
def test_a_frozen_variable_is_initialized(in_loop, tmp_path):
    module = tf.Module()
    module.w = tf.Variable([2.0, 3.0, 4.0])

    def scaled(x):
        return x * module.w * tf.cast(module.w.is_initialized(), tf.float32)

    def looped(x):
        return tf.while_loop(lambda i, _: i < 1, lambda i, y: (i + 1, scaled(y)), [0, x])[1]

    module.serve = traced(looped if in_loop else scaled)
    model = gl.run(gl.load(module), "inference").model
    assert not model.nodes["op"].str.startswith("Var").any()
    assert oracle.serve(gl.save(model, tmp_path / "frozen"), x=X).tolist() == [[2, 6, 12]]


@pytest.mark.skipif(
    Version(keras.__version__) < Version("3.11"), reason="Earlier versions have no int4."
)
def test_a_keras_layer_in_int4_stays_packed(tmp_path):
    network = keras.Sequential([keras.Input((512,), name="x"), keras.layers.Dense(64)])
    network.quantize("int4")
    frozen = gl.run(gl.load(network), "inference").model
    models = frozen, gl.run(frozen, "simplify").model
    before, after = (gl.save(model, tmp_path / "m.pb").stat().st_size for model in models)
    assert after <= before
