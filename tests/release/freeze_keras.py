"""Take a live Keras model to a verified frozen model and a report, in the current folder."""

from pathlib import Path

import numpy as np
import tensorflow as tf

import graphlab as gl

layers = tf.keras.layers
network = tf.keras.Sequential(
    [
        tf.keras.Input((8, 8, 3)),
        layers.Conv2D(4, 3),
        layers.BatchNormalization(),
        layers.ReLU(),
        layers.Dropout(0.5),
        layers.Flatten(),
        layers.Dense(5, activation="softmax"),
    ]
)
random = np.random.default_rng(0)
network.set_weights([random.uniform(0.01, 0.1, weight.shape) for weight in network.get_weights()])

trace = gl.run(gl.load(network), "inference")
assert not trace.model.nodes["op"].str.contains("Var").any(), "A variable is left."
verdicts = gl.verify(trace)
assert set(verdicts["verdict"]) == {"equal"}, verdicts.to_string()

gl.report(trace, "report.html", verification=verdicts)
assert "outputs equal" in Path("report.html").read_text()
shapes = {trace.model.roots.query("role == 'feed'")["name"].iloc[0]: (2, 8, 8, 3)}
before, after = (gl.costs(step.model, shapes).attrs["flops"] for step in (trace[0], trace[-1]))
assert before == after > 0, (before, after)

gl.save(trace.model, "frozen")
images = random.normal(size=(2, 8, 8, 3)).astype("float32")
frozen = tf.saved_model.load("frozen")
[result] = frozen.signatures["serving_default"](tf.constant(images)).values()
np.testing.assert_allclose(result, network(images), rtol=1e-5)
