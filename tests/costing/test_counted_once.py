"""What a file holds twice is counted and timed once, so that dropping it reads as no gain."""

import graphlab as gl
from tests.oracle import tf, v1


def test_a_repeated_signature_is_no_part_of_a_run():
    net = tf.keras.Sequential([tf.keras.Input((8,), name="x"), tf.keras.layers.Dense(4)])
    trace = gl.run(gl.load(net), "drop_training_roots")
    assert trace[0].model.roots.query("role == 'fetch'")["name"].nunique() == 2
    shapes = {"serving_default_x": (3, 8)}
    for step in trace:
        assert gl.costs(step.model, shapes).attrs["flops"] == 2 * 3 * 8 * 4 + 3 * 4
        assert gl.profile(step.model, shapes=shapes).query("op == 'MatMul'")["calls"].max() == 1
    # With two sizes, the shared function is inlined to be counted.
    both = gl.costs(trace[0].model, shapes | {"serve_x": (5, 8)})
    assert both.attrs["flops"] == 2 * 3 * 8 * 4 + 3 * 4
    table = gl.benchmark(trace, shapes=shapes, seconds=0.01, progress=False)
    assert table["seconds"].notna().all()
    assert table["detail"].tolist() == ["", ""]


def test_first_values_are_no_parameters():
    with tf.Graph().as_default() as graph:
        weight = v1.Variable([[1.0, 2.0], [3.0, 4.0]], use_resource=False)
        loss = tf.reduce_sum(tf.matmul(v1.placeholder("float32", (1, 2)), weight))
        v1.train.MomentumOptimizer(0.1, 0.9).minimize(loss, name="train")
        v1.global_variables_initializer()
    costs = gl.costs(gl.load(graph.as_graph_def(), fetch=["train", "init"]))
    assert costs.query("op == 'Assign'")["parameters"].tolist() == [0, 0]
    assert costs.attrs["parameters"] == 4
